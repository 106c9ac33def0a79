"""Cheapest insertion: an upper bound for the exact search, and an initial route for the other solvers."""

import numpy as np

from dispatchlab.policies.routes.problems import Problems, Route, route_of
from dispatchlab.policies.routes.scoring import extend_route, finish_route, start_route
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel


@inline_kernel
def move_stop(order: Array, source: int, target: int) -> None:
    """Move the stop at position `source` of `order` to position `target`, shifting the stops between."""
    stop = order[source]
    step = 1 if target > source else -1
    for position in range(source, target, step):
        order[position] = order[position + step]
    order[target] = stop


@kernel
def insert_last_stop(problems: Problems, problem_index: int, order: Array) -> None:
    """Move the last stop of `order` to the position with the smallest violation, and then the lowest cost.

    `order` lists stops of problem `problem_index` of `problems`.
    """
    route = route_of(problems, problem_index)
    last = len(order) - 1
    stop = order[last]
    progress = start_route(route)
    is_allowed = route.stops[stop].after <= 0
    best_position = last
    min_violation = np.inf
    min_cost = np.inf
    for position in range(last):
        if position:
            progress = extend_route(route, progress, order[position - 1], order[position])
        is_allowed |= order[position] == route.stops[stop].after
        if is_allowed:
            end = finish_route(
                route, extend_route(route, progress, order[position], stop), stop, order[position + 1 : last]
            )
            if end.violation < min_violation or (end.violation == min_violation and end.cost < min_cost):
                best_position = position + 1
                min_violation = end.violation
                min_cost = end.cost
    move_stop(order, last, best_position)


@inline_kernel
def _select_next_stop(route: Route, order: Array, inserted_count: int) -> int:
    """Return the position in `order` of the stop to insert after the first `inserted_count`.

    This is a stop whose pickup is inserted, or else the stop whose window closes first.
    """
    best_position = inserted_count
    for position in range(inserted_count, len(order)):
        stop = route.stops[order[position]]
        if stop.after > 0:
            for earlier in range(inserted_count):
                if order[earlier] == stop.after:
                    return position
        elif (
            route.stops[order[best_position]].after > 0
            or stop.latest_s < route.stops[order[best_position]].latest_s
        ):
            best_position = position
    if route.stops[order[best_position]].after > 0:
        raise ValueError("A route problem's `after` fields form a loop, or name a stop that it lacks.")
    return best_position


@kernel
def construct_route(problems: Problems, problem_index: int, order: Array) -> None:
    """Fill `order` with a route for problem `problem_index` of `problems`.

    The route satisfies every precedence in `after`, but may violate other constraints.
    """
    route = route_of(problems, problem_index)
    for position in range(len(order)):
        order[position] = position
    for inserted_count in range(1, len(order)):
        move_stop(order, _select_next_stop(route, order, inserted_count), inserted_count)
        insert_last_stop(problems, problem_index, order[: inserted_count + 1])
