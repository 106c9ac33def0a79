"""The attributes of a graph that dispatchlab reads."""

import networkx as nx

from dispatchlab.roads.speed_limits import SPEED_LIMIT_KEYS
from dispatchlab.roads.tags import NODE_KEYS, WAY_KEYS

_NODE_ATTRIBUTES = {"x", "y", *NODE_KEYS}
_EDGE_ATTRIBUTES = {"length", "geometry", "reversed", "speed_kph", "speed_kmph", *WAY_KEYS, *SPEED_LIMIT_KEYS}


def select_road_attributes(graph: nx.MultiDiGraph) -> nx.MultiDiGraph:
    """Return a copy of `graph` without the attributes that make no difference to its streets."""
    copy = nx.MultiDiGraph(graph)
    for records, keys in (
        ([copy.graph], {"crs"}),
        (copy.nodes.values(), _NODE_ATTRIBUTES),
        (copy.edges.values(), _EDGE_ATTRIBUTES),
    ):
        for attributes in records:
            for key in attributes.keys() - keys:
                del attributes[key]
    return copy
