"""Exact dynamic programming over (stops visited, last stop), one layer per stop.

A label is one partial route to a state. A state keeps each label that no other dominates in both time and
cost, as in Dumas, Desrosiers, Gelinas and Solomon (1995), so soft windows and time costs stay exact.
"""

from typing import Any, NamedTuple

import numpy as np

from dispatchlab.policies.routes.construction import construct_route
from dispatchlab.policies.routes.problems import (
    IMPOSSIBLE,
    NOT_FOUND,
    OPTIMAL,
    Problems,
    Route,
    get_leg,
    route_of,
)
from dispatchlab.policies.routes.scoring import (
    RouteProgress,
    compute_shortest_times,
    compute_time_cost,
    extend_route,
    load_progress,
    start_route,
    store_progress,
    update_incumbent,
)
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.loads import list_load_fields
from dispatchlab.sim.records import NONE, TIME_TOLERANCE_S
from dispatchlab.sim.transition import compute_service_start_s

MAX_SIZE = 63  # A set of stops is a bit mask in one integer.
_MIN_PRUNING_SIZE = 6  # In a smaller problem, computing bounds takes longer than it saves.

LABEL = np.dtype(
    [
        ("visited", "i8"),
        ("free_s", "f8"),
        *list_load_fields("load"),
        ("cost", "f8"),
        ("parent", "i4"),
        ("next", "i4"),  # In its hash bucket.
        ("last", "i4"),  # NONE once another label dominates it.
    ],
    align=True,
)

_STOP_BOUNDS = np.dtype(
    [
        ("predecessors", "i8"),  # A bit mask of the stops that must precede this one.
        ("min_drive_cost", "f8"),
        ("min_cost", "f8"),  # Driving and time, from the label being extended.
    ]
)


class LabelTable(NamedTuple):
    """Working memory of the dynamic program."""

    labels: Array
    buckets: Array
    bounds: Array
    shortest_s: Array
    order: Array


def create_label_table(label_count: int) -> LabelTable:
    """Allocate a table with a capacity of `label_count` labels."""
    buckets = np.empty(1 << (label_count.bit_length() - 1), np.int32)
    per_stop = np.empty(MAX_SIZE, _STOP_BOUNDS), np.empty(MAX_SIZE**2), np.empty(MAX_SIZE, np.int32)
    return LabelTable(np.empty(label_count, LABEL), buckets, *per_stop)


@kernel
def solve_batch(problems: Problems, count: int, table: LabelTable) -> int:
    """Solve each of the first `count` of `problems` that fits in `table`, and return the unsolved count."""
    unsolved_count = 0
    for problem_index in range(count):
        header = problems.headers[problem_index]
        header.status = NOT_FOUND
        header.cost = np.inf
        if _MIN_PRUNING_SIZE <= header.size <= MAX_SIZE:
            construct_route(problems, problem_index, table.order[: header.size])
            update_incumbent(problems, problem_index, table.order[: header.size])
        unsolved_count += not solve_problem(problems, problem_index, table)
    return unsolved_count


@kernel
def solve_problem(problems: Problems, problem_index: int, table: LabelTable) -> bool:
    """Solve problem `problem_index` of `problems` exactly, with its current cost as an upper bound.

    Return False if `table` is too small.
    """
    route = route_of(problems, problem_index)
    labels = table.labels
    size = len(route.stops)
    if size > MAX_SIZE:
        return False
    if size >= _MIN_PRUNING_SIZE:
        compute_shortest_times(problems, problem_index, table.shortest_s)
    last_opening_s = _compute_stop_bounds(route, table)
    _write_label(labels[0], start_route(route), 1, 0, NONE)
    first = 0
    label_count = 1
    for _ in range(size - 1):
        first, label_count = label_count, _extend_layer(route, table, first, label_count, last_opening_s)
        if label_count == NONE:
            return False
    best_index = _find_best_final_label(route, labels, first, label_count)
    if best_index != NONE:
        for position in range(size - 1, -1, -1):
            table.order[position] = labels[best_index].last
            best_index = labels[best_index].parent
        update_incumbent(problems, problem_index, table.order[:size])
    route.header[0].status = OPTIMAL if route.header[0].cost < np.inf else IMPOSSIBLE
    return True


@inline_kernel
def _compute_stop_bounds(route: Route, table: LabelTable) -> float:
    """Set the label-independent bounds in `table`, and return the time after which `route` has no waiting."""
    size = len(route.stops)
    last_opening_s = route.header[0].start_s
    for stop_index in range(size):
        stop = route.stops[stop_index]
        bounds = table.bounds[stop_index]
        last_opening_s = max(last_opening_s, stop.earliest_s)
        bounds.predecessors = 1 << max(stop.after, 0)
        bounds.min_drive_cost = np.inf
        bounds.min_cost = 0.0
        if size < _MIN_PRUNING_SIZE:
            continue
        free_s = (
            compute_service_start_s(stop, route.header[0].start_s + table.shortest_s[stop_index])
            + stop.service_s
        )
        for other in range(size):
            if other == stop_index:
                continue
            drive_s, distance = get_leg(route, other, stop_index)
            if drive_s < np.inf:
                bounds.min_drive_cost = min(bounds.min_drive_cost, route.header[0].drive_weight * distance)
            if _misses_window(route.stops[other], free_s + table.shortest_s[stop_index * size + other]):
                bounds.predecessors |= 1 << other
    return float(last_opening_s)


@inline_kernel
def _misses_window(stop: Any, arrival_s: float) -> bool:
    # Twice the tolerance: a bound sums legs in another order, and must not prune a feasible route.
    return bool(compute_service_start_s(stop, arrival_s) > stop.latest_s + 2 * TIME_TOLERANCE_S)


@inline_kernel
def _bound_remaining_cost(route: Route, table: LabelTable, label: Any) -> float:
    """Return a lower bound on the cost of completing `label`, or infinity if a stop is unreachable."""
    size = len(route.stops)
    total = 0.0
    for stop_index in range(size):
        if stop_index and label.visited >> stop_index & 1:
            continue
        stop = route.stops[stop_index]
        bounds = table.bounds[stop_index]
        arrival_s = label.free_s + table.shortest_s[label.last * size + stop_index]
        if arrival_s == np.inf or _misses_window(stop, arrival_s):
            return np.inf
        bounds.min_cost = bounds.min_drive_cost + compute_time_cost(
            stop, compute_service_start_s(stop, arrival_s)
        )
        total += bounds.min_cost
    return total


@inline_kernel
def _extend_layer(route: Route, table: LabelTable, first: int, end: int, last_opening_s: float) -> int:
    """Extend labels `first` to `end` by one stop. Return the new label count, or NONE if `table` is full."""
    size = len(route.stops)
    label_count = end
    bucket_count = 4
    while bucket_count < min(4 * (end - first), len(table.buckets)):
        bucket_count *= 2
    buckets = table.buckets[:bucket_count]
    buckets.fill(NONE)
    for parent in range(first, end):
        label = table.labels[parent]
        if label.last == NONE:
            continue
        remaining_cost = _bound_remaining_cost(route, table, label) if size >= _MIN_PRUNING_SIZE else 0.0
        if label.cost + remaining_cost >= route.header[0].cost:
            continue
        for stop in range(1, size):
            bounds = table.bounds[stop]
            if label.visited >> stop & 1 or bounds.predecessors & ~label.visited:
                continue
            progress = extend_route(route, load_progress(label, 0.0), label.last, stop)
            if (
                progress.violation > 0
                or progress.cost + remaining_cost - bounds.min_cost >= route.header[0].cost
            ):
                continue
            if label_count == len(table.labels):
                return NONE
            _write_label(table.labels[label_count], progress, label.visited | 1 << stop, stop, parent)
            label_count += _insert_label(
                table.labels, buckets, label_count, route.header[0].wait_weight, last_opening_s
            )
    return label_count


@inline_kernel
def _insert_label(
    labels: Array, buckets: Array, label_index: int, wait_weight: float, last_opening_s: float
) -> bool:
    """Link label `label_index` into its state unless it is dominated, and unlink the labels it dominates."""
    label = labels[label_index]
    key = np.uint64(label.visited ^ label.last << 57) * np.uint64(0x9E3779B97F4A7C15)
    key = (key ^ key >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    bucket = key & np.uint64(len(buckets) - 1)
    index = buckets[bucket]
    previous_index = NONE
    while index != NONE:
        other = labels[index]
        if other.visited == label.visited and other.last == label.last:
            # The earlier label may still wait for the whole time difference, at `wait_weight` per second.
            lead_s = min(label.free_s, last_opening_s) - min(other.free_s, last_opening_s)
            other_cost = other.cost + wait_weight * lead_s
            if other.free_s <= label.free_s and other_cost <= label.cost:
                return False
            if label.free_s <= other.free_s and label.cost <= other_cost:
                other.last = NONE
        if other.last != NONE:
            previous_index = index
        elif previous_index == NONE:
            buckets[bucket] = other.next
        else:
            labels[previous_index].next = other.next
        index = other.next
    label.next = buckets[bucket]
    buckets[bucket] = label_index
    return True


@inline_kernel
def _find_best_final_label(route: Route, labels: Array, first: int, end: int) -> int:
    best_index = NONE
    min_cost = np.inf
    for index in range(first, end):
        if labels[index].last != NONE:
            progress = extend_route(route, load_progress(labels[index], 0.0), labels[index].last, 0)
            if progress.violation == 0 and progress.cost < min_cost:
                best_index = index
                min_cost = progress.cost
    return best_index


@inline_kernel
def _write_label(label: Any, progress: RouteProgress, visited: int, last: int, parent: int) -> None:
    store_progress(label, progress)
    label.visited = visited
    label.last = last
    label.parent = parent
