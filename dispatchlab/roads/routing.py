"""Travel times and routes, for kernels.

A *base time* is the time that the compiled network gives a drive. The *pace* scales it to elapsed time, hour
by hour. Base times are whole ticks, so their sums are exact and routes never depend on rounding.
"""

import math
from typing import NamedTuple

import numpy as np

from dispatchlab.roads.distance_kernels import compute_separation_m
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.runtime.prefetch import prefetch_array, prefetch_element
from dispatchlab.runtime.settings import HOUR_S

TICK_S = 2.0**-13
MAX_TICKS = 2**31 - 1
BASE_SPEED_MPS = 10.0  # The speed behind base times on networks that have one speed everywhere.

TABLE, HIERARCHY, MATRIX, STRAIGHT = range(4)
NO_EDGE = -1
TICK_CACHE_BITS = 21
_PREFETCH_MARGIN_NODES = 256
TO_VIA, FROM_VIA = range(2)
_NODE_BITS = 19  # A map has fewer than 2 ** 19 nodes.

EDGE = np.dtype([("head", "i4"), ("ticks", "i4"), ("length_m", "f8")], align=True)


class Router(NamedTuple):
    """The routing arrays of a network. All kinds share this type, and leave unused arrays empty."""

    kind: int
    pace: Array  # Elapsed seconds per base second: one value, or one for each elapsed hour, repeating.
    first_edge: Array  # Node n's edges are edges[first_edge[n] : first_edge[n + 1]].
    edges: Array
    table: Array  # TABLE and MATRIX: ticks, as [destination, origin].
    table_from: Array  # The same, as [origin, destination].
    # TABLE: base times as [via, node, TO_VIA or FROM_VIA], rounded down to one byte, which is an eighth of
    # the memory traffic of the two tables.
    coarse_table: Array
    coarse_unit_s: Array  # One element: the unit of `coarse_table`.
    exits: Array  # TABLE: [destination, origin]: the index, among the edges of origin, of the first to take.
    table_m: Array  # MATRIX: metres, as [destination, origin].
    label_start: Array  # HIERARCHY: node n's outward label is number 2n, and its inward label 2n + 1.
    labels: Array  # HIERARCHY: (hub, ticks) rows, in order of hub within each label.
    tick_cache: Array  # HIERARCHY: recent query results, packed by `_get_cached_ticks`.
    points: Array  # STRAIGHT: positions in metres, scaled up by the circuity.
    time_curve: Array  # STRAIGHT: (intercept, slope) rows. If any, the base time is their minimum.
    metres_per_minute: float  # STRAIGHT: unless it is 0, the speed, with each drive rounded up to minutes.


@inline_kernel
def _merge_label_ticks(router: Router, origin: int, destination: int) -> int:
    """Return the minimum ticks from `origin` to `destination` over the hubs in both of their labels."""
    labels = router.labels
    start = router.label_start
    outward = start[2 * origin]
    outward_end = start[2 * origin + 1]
    inward = start[2 * destination + 1]
    inward_end = start[2 * destination + 2]
    min_ticks = MAX_TICKS
    while outward < outward_end and inward < inward_end:
        outward_hub = labels[outward, 0]
        inward_hub = labels[inward, 0]
        if outward_hub == inward_hub:
            min_ticks = min(min_ticks, labels[outward, 1] + labels[inward, 1])
        outward += outward_hub <= inward_hub
        inward += inward_hub <= outward_hub
    return min_ticks


@inline_kernel
def _get_cached_ticks(router: Router, origin: int, destination: int) -> int:
    """Return the ticks from `origin` to `destination` through a direct-mapped cache.

    Policies repeat queries, and merging two labels is slow. Multiplying by an odd factor hashes the pairs one
    to one. The top bits select the slot, and the rest are its tag.
    """
    pair_hash = (origin << _NODE_BITS | destination) * 0x9E3779B1B & (1 << 2 * _NODE_BITS) - 1
    slot = pair_hash >> 2 * _NODE_BITS - TICK_CACHE_BITS
    tag = 1 + (pair_hash & (1 << 2 * _NODE_BITS - TICK_CACHE_BITS) - 1)
    entry: int = router.tick_cache[slot]
    if entry >> 32 != tag:
        entry = router.tick_cache[slot] = tag << 32 | _merge_label_ticks(router, origin, destination)
    return entry & MAX_TICKS


@inline_kernel
def _get_ticks(router: Router, origin: int, destination: int) -> int:
    if router.kind == HIERARCHY:
        return _get_cached_ticks(router, origin, destination)
    ticks: int = router.table[np.uint64(destination), np.uint64(origin)]  # Unsigned skips a sign check.
    return ticks


@inline_kernel
def _apply_time_curve(time_curve: Array, linear_s: float) -> float:
    min_time_s = math.inf
    for line_index in range(len(time_curve)):
        min_time_s = min(min_time_s, time_curve[line_index, 0] + time_curve[line_index, 1] * linear_s)
    return min_time_s


@inline_kernel
def get_base_time_s(router: Router, origin: int, destination: int) -> float:
    """Return the base time on `router` from `origin` to `destination`."""
    if router.kind == STRAIGHT:
        length_m = compute_separation_m(router.points, origin, destination)
        if router.metres_per_minute:
            return math.ceil(length_m / router.metres_per_minute) * 60.0
        if len(router.time_curve):
            return _apply_time_curve(router.time_curve, length_m / BASE_SPEED_MPS)
        return length_m / BASE_SPEED_MPS
    return _get_ticks(router, origin, destination) * TICK_S


@inline_kernel
def get_base_time_from_s(router: Router, origin: int, destination: int) -> float:
    """Return `get_base_time_s(router, origin, destination)`, with better locality if `origin` recurs."""
    if len(router.table_from):
        ticks: int = router.table_from[np.uint64(origin), np.uint64(destination)]
        return ticks * TICK_S
    return get_base_time_s(router, origin, destination)


@inline_kernel
def prefetch_drives(router: Router, origin: int, via: int, destination: int) -> None:
    """Prefetch the times on `router` to `via` from `origin`, and from `via` to `destination`."""
    prefetch_element(router.table, via * router.table.shape[1] + origin)
    prefetch_element(router.table_from, via * router.table_from.shape[1] + destination)


@inline_kernel
def _get_hour_index(time_s: float) -> int:
    return math.floor(time_s) // int(HOUR_S)  # An integer division by a constant is a fast multiplication.


@inline_kernel
def get_pace(pace: Array, time_s: float) -> float:
    """Return the factor in `pace` that applies at `time_s`."""
    hour_index = 0 if len(pace) == 1 else _get_hour_index(time_s)
    if not 0 <= hour_index < len(pace):  # The division is slow, and seldom needed.
        hour_index %= len(pace)
    value: float = pace[hour_index]
    return value


@inline_kernel
def compute_pace_range(pace: Array, start_s: float, end_s: float) -> tuple[float, float]:
    """Return the least and the greatest factor in `pace` from `start_s` to `end_s`, which may be infinite."""
    end_s = min(end_s, start_s + len(pace) * HOUR_S)
    min_pace = max_pace = get_pace(pace, end_s)
    for hour in range(math.ceil((end_s - start_s) / HOUR_S)):
        min_pace = min(min_pace, get_pace(pace, start_s + hour * HOUR_S))
        max_pace = max(max_pace, get_pace(pace, start_s + hour * HOUR_S))
    return min_pace, max_pace


@inline_kernel
def compute_arrival_s(pace: Array, depart_s: float, base_s: float) -> float:
    """Return when a drive with the base time `base_s` ends, if it leaves at `depart_s`.

    The factor from `pace` changes on the hour, during a drive too, so leaving later never arrives earlier.
    """
    if len(pace) == 1:
        return float(depart_s + base_s * pace[0])
    while True:
        factor = get_pace(pace, depart_s)
        arrival_s = depart_s + base_s * factor
        hour_end_s = (_get_hour_index(depart_s) + 1) * HOUR_S
        if arrival_s <= hour_end_s:
            return arrival_s
        base_s -= (hour_end_s - depart_s) / factor
        depart_s = hour_end_s


@inline_kernel
def _find_first_edge(router: Router, origin: int, destination: int) -> int:
    """Return the first edge of the fastest route from `origin` to `destination`. Ties go to the lowest."""
    ticks = _get_ticks(router, origin, destination)
    last_edge: int = router.first_edge[origin + 1] - 1
    for edge in range(router.first_edge[origin], last_edge):
        road = router.edges[edge]
        if road.ticks + _get_ticks(router, road.head, destination) == ticks:
            return edge
    return last_edge


@kernel
def fill_exits(router: Router, exits: Array) -> None:
    """Fill `exits`, as in a Router, from the table of `router`."""
    for destination in range(len(exits)):
        for origin in range(len(exits)):
            exits[destination, origin] = (
                _find_first_edge(router, origin, destination) - router.first_edge[origin]
            )


@inline_kernel
def find_route(router: Router, origin: int, destination: int, route: Array) -> int:
    """Write the fastest route from `origin` to `destination` into `route`, and return its edge count.

    If `router` has no roads, every route is the single step NO_EDGE.
    """
    if router.kind >= MATRIX:
        route[0] = NO_EDGE
        return int(origin != destination)
    node = origin
    edge_count = 0
    if router.kind == TABLE:  # Nodes are in spatial order, so much of the route lies between these two.
        first_node = max(0, min(origin, destination) - _PREFETCH_MARGIN_NODES)
        prefetch_array(
            router.exits[destination, first_node : max(origin, destination) + _PREFETCH_MARGIN_NODES]
        )
    while node != destination:
        if router.kind == TABLE:
            edge = router.first_edge[np.uint64(node)] + router.exits[np.uint64(destination), np.uint64(node)]
        else:
            edge = _find_first_edge(router, node, destination)
        route[edge_count] = edge
        node = router.edges[np.uint64(edge)].head
        edge_count += 1
    return edge_count


@inline_kernel
def get_route_step(router: Router, origin: int, edge: int, destination: int) -> tuple[int, float, float]:
    """Return the end node, base time and length in metres of `edge` on `router`.

    NO_EDGE denotes the direct step from `origin` to `destination`.
    """
    if edge != NO_EDGE:
        road = router.edges[edge]
        return np.int64(road.head), road.ticks * TICK_S, road.length_m  # type: ignore[return-value]
    base_s = get_base_time_s(router, origin, destination)
    length_m = (
        router.table_m[destination, origin]
        if router.kind == MATRIX
        else compute_separation_m(router.points, origin, destination)
    )
    return np.int64(destination), base_s, length_m  # type: ignore[return-value]


@kernel
def fill_base_times(router: Router, origins: Array, destinations: Array, base_s: Array) -> None:
    """Fill `base_s` with the base times on `router` from `origins` to `destinations`."""
    for pair in range(len(base_s)):
        base_s[pair] = get_base_time_s(router, origins[pair], destinations[pair])


@kernel
def fill_arrivals(pace: Array, depart_s: Array, base_s: Array, arrive_s: Array) -> None:
    """Fill `arrive_s` with `compute_arrival_s(pace, depart_s, base_s)`, or NaN for non-finite times."""
    for drive in range(len(arrive_s)):
        is_finite = math.isfinite(depart_s[drive] + base_s[drive])
        arrive_s[drive] = compute_arrival_s(pace, depart_s[drive], base_s[drive]) if is_finite else math.nan


@kernel
def fill_distances(
    router: Router, route: Array, origins: Array, destinations: Array, length_m: Array
) -> None:
    """Fill `length_m` with the route lengths on `router` from `origins` to `destinations`.

    `route` is a work buffer with one element for each node.
    """
    for pair in range(len(length_m)):
        length_m[pair] = 0.0
        for step in range(find_route(router, origins[pair], destinations[pair], route)):
            length_m[pair] += get_route_step(router, origins[pair], route[step], destinations[pair])[2]
