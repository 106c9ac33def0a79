"""Positions that a table gives as ids of the network's own nodes."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from dispatchlab.io.columns import COORDINATE_COLUMNS, normalize_header
from dispatchlab.io.tables import Table
from dispatchlab.roads.network import OFF_MAP, Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError

NODE_COLUMNS = ("pickup_node", "dropoff_node")
_ZONE_COLUMNS = ("pickup_zone", "dropoff_zone")
_ZONE_HEADER = re.compile(r"zone|locationid|taz|area|tract")


def has_node_ends(table: Table) -> bool:
    """Return True if the log `table` gives its trips' ends as node ids and not as coordinates."""
    return table.has_columns(NODE_COLUMNS) and not table.has_columns(COORDINATE_COLUMNS)


def relabel_zones_as_nodes(table: Table) -> Table:
    """Return `table` with its zone columns as node columns, if it has no other ends."""
    if table.find_columns(NODE_COLUMNS):
        return table
    names = dict(zip(_ZONE_COLUMNS, NODE_COLUMNS, strict=True))
    headers = {names.get(name, name): header for name, header in table.headers.items()}
    relabelled = replace(table, cells=table.cells.rename(columns=names), headers=headers)
    return relabelled if has_node_ends(relabelled) else table


def check_node_ends(table: Table, network: Network | None, key: str) -> None:
    """Raise InputError if the ids in `table` cannot be nodes of `network`. `key` is the demand's section."""
    header = table.headers["pickup_node"]
    if _ZONE_HEADER.search(normalize_header(header)) and (network is None or network.streets is not None):
        raise InputError(
            f"{table.source_name} has no column for 'pickup_lon', and {header} looks like a zone. "
            f"Give the zones' polygons as {key}.zones, or name the coordinates in {key}.columns."
        )
    if network is None:
        raise InputError(
            f"{table.source_name} has no column for 'pickup_lon', "
            f"and {header} looks like a zone or a node id. "
            f"Give the zones' polygons as {key}.zones, the nodes as network.file or network.points, "
            f"or name the coordinates in {key}.columns."
        )


def find_end_nodes(table: Table, network: Network, key: str) -> Array:
    """Return the nodes of `network` that `table` names, as [end, row]. `key` is the demand's section."""
    check_node_ends(table, network, key)
    return np.array([find_node_indices(network, table.parse_text(column)) for column in NODE_COLUMNS])


def find_node_indices(network: Network, node_ids: pd.Series | Array) -> Array:
    """Return the index in `network` of each of the text `node_ids`, or OFF_MAP for an unknown one."""
    indices = pd.Index(network.node_ids.astype(str), dtype="str").get_indexer(pd.Index(node_ids, dtype="str"))
    return np.where(indices < 0, OFF_MAP, indices).astype(np.int32)
