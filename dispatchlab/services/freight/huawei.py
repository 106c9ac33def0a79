"""Reader of Huawei's dynamic pickup and delivery instances (ICAPS 2021), run under this simulator's rules."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
lazy from scipy.sparse.csgraph import connected_components, csgraph_from_dense, shortest_path

from dispatchlab.inputs.demand.recorded import RecordedDemand
from dispatchlab.inputs.fleet.builder import Roster
from dispatchlab.inputs.time_span import Span
from dispatchlab.inputs.trips import Trips
from dispatchlab.io.columns import ColumnSchema, normalize_header
from dispatchlab.io.tables import Table, read_table
from dispatchlab.io.timestamps import UNDATED, TimeRules, read_times
from dispatchlab.roads.building import TABLE_MAX_NODES, build_matrix_network
from dispatchlab.roads.network import OFF_MAP, Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import DAY_S
from dispatchlab.services.freight.loads import ITEM_SIZES, Loads
from dispatchlab.sim.inputs import Window
from dispatchlab.sim.random_streams import mix_keys
from dispatchlab.sim.shifts import merge_shifts

SETUP_S = 1800.0
_KEY = "freight.instance"
_ITEM_COLUMNS = ("q_standard", "q_small", "q_box")
_TIME_COLUMNS = ("creation_time", "committed_completion_time")
_SITE_COLUMNS = ("factory_id", "longitude", "latitude", "port_num")
_ROUTE_COLUMNS = ("start_factory_id", "end_factory_id", "distance", "time")
_ORDER_COLUMNS = (
    "order_id",
    *_ITEM_COLUMNS,
    *_TIME_COLUMNS,
    "load_time",
    "unload_time",
    "pickup_id",
    "delivery_id",
)
_TRUCK_COLUMNS = ("car_num", "capacity")


class HuaweiInstance(NamedTuple):
    """The fleet and sites of an instance."""

    roster: Roster
    capacities: dict[str, float]  # By type of truck.
    docks: Array  # By node.
    reachable: Array  # The nodes where a truck may start.


def _read_instance_file(files: list[Path], name: str, directory: Path, headers: tuple[str, ...]) -> Table:
    if len(files) != 1:
        raise InputError(
            f"{_KEY}.path is {directory}, which has {len(files)} {name}. Give an instance's folder, with one "
            "file of orders and one of vehicles, and factory_info.csv and route_info.csv in or beside it."
        )
    columns = ColumnSchema(
        {header: (normalize_header(header),) for header in headers}, tuple((header,) for header in headers)
    )
    table = read_table(files[0], columns, _KEY)
    if not len(table):
        raise InputError(f"{table.source_name} has a header but 0 rows. Add some.")
    if headers != _ROUTE_COLUMNS:
        table.reject_cells(
            headers[0], table.parse_text(headers[0]).duplicated().to_numpy(), "Give each row its own id."
        )
    return table


def _read_tables(directory: Path) -> list[Table]:
    shared_files = {"factory_info.csv": _SITE_COLUMNS, "route_info.csv": _ROUTE_COLUMNS}
    tables = [
        _read_instance_file(
            [parent / name for parent in (directory, directory.parent) if (parent / name).is_file()][:1],
            name,
            directory,
            headers,
        )
        for name, headers in shared_files.items()
    ]
    instance_files = [file for file in sorted(directory.glob("[!.]*.csv")) if file.name not in shared_files]
    truck_files = [file for file in instance_files if file.name.startswith("vehicle")]
    order_files = [file for file in instance_files if file not in truck_files]
    return [
        *tables,
        _read_instance_file(order_files, "files of orders", directory, _ORDER_COLUMNS),
        _read_instance_file(truck_files, "files of vehicles", directory, _TRUCK_COLUMNS),
    ]


def _parse_numbers(
    table: Table, column: str, minimum: float = 0, maximum: float = 1e6, whole: bool = False
) -> Array:
    values = table.parse_numbers(column)
    is_valid = (values >= minimum) & (values <= maximum) & ((np.floor(values) == values) | (not whole))
    table.reject_cells(
        column, ~is_valid, f"Write a {'whole ' * whole}number from {minimum:g} to {maximum:,.0f}."
    )
    return values


def _parse_site_indices(table: Table, column: str, ids: Array) -> Array:
    sites = pd.Index(ids).get_indexer(table.parse_text(column))
    table.reject_cells(column, sites < 0, "Use a factory_id from factory_info.csv.")
    return np.asarray(sites)


def _build_network(sites: Table, routes: Table, ids: Array) -> tuple[Network, Array]:
    """Return the network of `sites`, and a mask of its largest strongly connected component.

    A pair with no row in `routes` uses the shortest path through other sites.
    """
    if len(ids) > TABLE_MAX_NODES:
        raise InputError(
            f"{sites.source_name} has {len(ids):,} sites, and the limit is {TABLE_MAX_NODES:,}. Split it."
        )
    ends = tuple(_parse_site_indices(routes, column, ids) for column in _ROUTE_COLUMNS[:2])
    matrices = []
    for values in (_parse_numbers(routes, "time"), 1000 * _parse_numbers(routes, "distance")):
        matrix = np.full((len(ids), len(ids)), np.inf)
        matrix[ends] = values
        np.fill_diagonal(matrix, 0)
        graph = csgraph_from_dense(matrix, null_value=np.inf)
        completed = (
            matrix if np.isfinite(matrix).all() else np.where(np.isinf(matrix), shortest_path(graph), matrix)
        )
        matrices.append(np.where(np.isinf(completed), values.max(), completed))
    components = connected_components(graph, connection="strong")[1]
    lon = _parse_numbers(sites, "longitude", -180, 180)
    lat = _parse_numbers(sites, "latitude", -90, 90)
    return build_matrix_network(ids, lon, lat, *matrices), components == np.bincount(components).argmax()


def _parse_clock_times_s(orders: Table) -> list[Array]:
    times = read_times(orders, _TIME_COLUMNS, TimeRules(), _KEY)
    for column in _TIME_COLUMNS:
        orders.reject_cells(column, times[column].isna().to_numpy(), "Write a time such as 07:30:00.")
    return [
        (times[column] - times[column].dt.normalize()).dt.total_seconds().to_numpy()
        for column in _TIME_COLUMNS
    ]


def read_huawei(directory: Path, drain_s: float) -> tuple[Network, RecordedDemand, HuaweiInstance]:
    """Read the network, demand and fleet of the instance in `directory`, with a drain of `drain_s`."""
    sites, routes, orders, trucks = _read_tables(directory)
    site_ids = sites.parse_text("factory_id").to_numpy(str)
    ids = orders.parse_text("order_id").to_numpy(str)
    network, is_reachable = _build_network(sites, routes, site_ids)
    nodes = pd.Index(network.node_ids).get_indexer(site_ids)

    ends = np.array(
        [_parse_site_indices(orders, column, site_ids) for column in ("pickup_id", "delivery_id")]
    )
    items = np.column_stack([_parse_numbers(orders, column, whole=True) for column in _ITEM_COLUMNS]).astype(
        int
    )
    orders.reject_cells(_ITEM_COLUMNS[0], items.sum(axis=1) == 0, "Give each order at least one item.")
    created_s, due_s = _parse_clock_times_s(orders)
    loads = Loads.create_with_defaults(
        len(ids),
        pickup_by_s=np.full(len(ids), math.inf),
        due_s=(due_s - created_s) % DAY_S,
        loading_s=_parse_numbers(orders, "load_time"),
        unloading_s=_parse_numbers(orders, "unload_time"),
        items=items,
        is_unreachable=~is_reachable[ends].all(axis=0),
    )
    keys = mix_keys(pd.util.hash_array(ids.astype(object)), 0)
    unrecorded = np.full(len(ids), np.nan)
    demand = RecordedDemand(
        span=Span(UNDATED, Window(0.0, 0.0, DAY_S, DAY_S + drain_s)),
        rows=Trips(
            ids, keys, nodes[ends[0]], nodes[ends[1]], items @ ITEM_SIZES, created_s, created_s, details=loads
        ),
        lon=network.lon[nodes[ends]],
        lat=network.lat[nodes[ends]],
        pickup_s=unrecorded,
        dropoff_s=unrecorded,
        skipped={},
    )

    capacity = _parse_numbers(trucks, "capacity", 0.25)
    truck_count = len(trucks)
    types = np.array([f"{size:g} pallets" for size in capacity.tolist()])
    shifts = merge_shifts(
        np.arange(truck_count), np.zeros(truck_count), np.full(truck_count, DAY_S + drain_s + 1)
    )
    roster = Roster(trucks.parse_text("car_num").to_numpy(str), types, np.full(truck_count, OFF_MAP), shifts)
    docks = _parse_numbers(sites, "port_num", 1, whole=True).astype(int)[np.argsort(nodes)]
    capacities = dict(zip(types.tolist(), capacity.tolist(), strict=True))
    return network, demand, HuaweiInstance(roster, capacities, docks, nodes[is_reachable])
