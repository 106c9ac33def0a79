"""Barrier nodes, split so that a car can drive up to one from each side but not through it."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import count
from typing import Any

from dispatchlab.roads.tags import is_blocked, parse_number

# Each dead end is moved this share of the way to its neighbour, so that a point snaps to its own side.
_SETBACK_SHARE = 0.001


def split_at_barriers[Data](
    edges: list[tuple[Any, Any, Data]], nodes: Mapping[Any, Mapping[str, Any]]
) -> tuple[list[tuple[Any, Any, Data]], dict[Any, dict[str, float]]]:
    """Return `edges` with one dead end for each neighbour of a blocked node, and the dead ends' x and y.

    `nodes` maps each id to its x, y and tags. The first dead end keeps the barrier's id, and the others
    take negative ids, as OpenStreetMap editors give new objects.
    """
    barriers = {node for node, attributes in nodes.items() if is_blocked(attributes)}
    if not barriers:
        return edges, {}
    neighbours = defaultdict(set)
    for tail, head, _ in edges:
        if tail in barriers:
            neighbours[tail].add(head)
        if head in barriers:
            neighbours[head].add(tail)

    unused_ids = (node for node in count(-1, -1) if node not in nodes and str(node) not in nodes)
    dead_end_ids = {}
    dead_ends = {}
    for barrier in sorted(neighbours, key=str):
        for index, neighbour in enumerate(sorted(neighbours[barrier], key=str)):
            dead_end = next(unused_ids) if index else barrier
            dead_end_ids[barrier, neighbour] = dead_end
            dead_ends[dead_end] = _interpolate_position(nodes[barrier], nodes[neighbour])
    split_edges = [
        (dead_end_ids.get((tail, head), tail), dead_end_ids.get((head, tail), head), data)
        for tail, head, data in edges
    ]
    return split_edges, dead_ends


def _interpolate_position(barrier: Mapping[str, Any], neighbour: Mapping[str, Any]) -> dict[str, float]:
    """Return the x and y of the dead end that lies between the nodes `barrier` and `neighbour`."""
    position = {}
    for axis in "xy":
        start = parse_number(barrier.get(axis))
        position[axis] = start + _SETBACK_SHARE * (parse_number(neighbour.get(axis)) - start)
    return position
