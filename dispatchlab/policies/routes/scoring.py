"""The cost and constraint violation of a route. Every solver evaluates routes with `extend_route`."""

from typing import Any, NamedTuple

import numpy as np

from dispatchlab.policies.routes.problems import FOUND, Problems, Route, get_leg, route_of
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.driving_hours import NO_DRIVING_LIMITS
from dispatchlab.sim.loads import Load, compute_overload, get_load, set_load
from dispatchlab.sim.records import TIME_TOLERANCE_S
from dispatchlab.sim.transition import VehicleState, compute_service_start_s, visit_stop

_MISSING_LEG_VIOLATION = 1e4  # The violation of a leg that does not exist.


class RouteProgress(NamedTuple):
    """The state of a vehicle on leaving a stop."""

    free_s: float
    load: Load
    cost: float
    violation: float  # The total violation of hard constraints: zero on a feasible route.


@inline_kernel
def start_route(route: Route) -> RouteProgress:
    """Return the vehicle's state at stop 0 of `route`."""
    header = route.header[0]
    return RouteProgress(header.start_s, get_load(header), 0.0, compute_overload(get_load(header), header))


@inline_kernel
def load_progress(record: Any, violation: float) -> RouteProgress:
    """Return the state that is stored in `record`, with `violation`."""
    return RouteProgress(record.free_s, get_load(record), record.cost, violation)


@inline_kernel
def store_progress(record: Any, progress: RouteProgress) -> None:
    """Store `progress`, except its violation, in `record`."""
    record.free_s = progress.free_s
    set_load(record, progress.load)
    record.cost = progress.cost


@inline_kernel
def compute_time_cost(stop: Any, time_s: float) -> float:
    """Return the cost of starting `stop` at `time_s`. The solvers require it to be non-decreasing in time."""
    cost: float = stop.time_weight * time_s + stop.late_weight * max(0.0, time_s - stop.due_s)
    return cost


@inline_kernel
def extend_route(route: Route, before: RouteProgress, origin: int, destination: int) -> RouteProgress:
    """Return the state after driving from `origin` to `destination` of `route` and serving it.

    `before` is the state on leaving `origin`.
    """
    header = route.header[0]
    stop = route.stops[np.uint64(destination)]
    violation = before.violation
    drive_s, distance = get_leg(route, origin, destination)
    if drive_s == np.inf:
        drive_s = 0.0
        distance = 0.0
        violation = violation + _MISSING_LEG_VIOLATION
    state = VehicleState(before.free_s, before.load, 0.0, 0.0, 0.0)
    visit = visit_stop(
        NO_DRIVING_LIMITS, header, state, stop, before.free_s + drive_s, -np.inf, stop.latest_s
    )
    # Nagata's time warp: resetting the time counts a missed window once, not at each later stop.
    start_s = stop.latest_s if visit.start_s > stop.latest_s + TIME_TOLERANCE_S else visit.start_s
    cost = before.cost + header.drive_weight * distance + header.wait_weight * visit.wait_s
    cost += compute_time_cost(stop, start_s)
    return RouteProgress(start_s + stop.service_s, visit.state.load, cost, violation + visit.violation)


@inline_kernel
def finish_route(route: Route, progress: RouteProgress, last_stop: int, order: Array) -> RouteProgress:
    """Return the state at the end of `route`, continuing from `progress` at `last_stop` through `order`."""
    for position in range(len(order) + 1):
        stop = order[position] if position < len(order) else 0
        progress = extend_route(route, progress, last_stop, stop)
        last_stop = stop
    return progress


@kernel
def evaluate_order(problems: Problems, problem_index: int, order: Array) -> tuple[float, float]:
    """Return the violation and cost of `order` for problem `problem_index` of `problems`.

    `order` starts at stop 0 and may omit stops. Precedences are not checked.
    """
    route = route_of(problems, problem_index)
    end = finish_route(route, start_route(route), 0, order[1:])
    return end.violation, end.cost


@kernel
def update_incumbent(problems: Problems, problem_index: int, order: Array) -> None:
    """Make `order` the result of problem `problem_index` of `problems` if it is feasible and cheaper."""
    route = route_of(problems, problem_index)
    violation, cost = evaluate_order(problems, problem_index, order)
    if violation > 0 or not cost < route.header[0].cost:
        return
    route.header[0].cost = cost
    route.header[0].status = FOUND
    progress = start_route(route)
    for position in range(len(order)):
        origin = order[position]
        destination = order[position + 1] if position + 1 < len(order) else 0
        stop = route.stops[destination]
        route.order[position] = origin
        stop.planned_s = compute_service_start_s(
            stop, progress.free_s + get_leg(route, origin, destination)[0]
        )
        progress = extend_route(route, progress, origin, destination)


@kernel
def compute_shortest_times(problems: Problems, problem_index: int, shortest_s: Array) -> None:
    """Fill `shortest_s` with the minimum time from leaving each stop to arriving at each other stop.

    It has the layout of the matrix of problem `problem_index` of `problems`. A user's matrix need not obey
    the triangle inequality, so a path through other stops may be faster than the direct leg.
    """
    route = route_of(problems, problem_index)
    size = len(route.stops)
    for origin in range(size):
        for destination in range(size):
            direct_s = 0.0 if origin == destination else get_leg(route, origin, destination)[0]
            shortest_s[origin * size + destination] = direct_s
    for via in range(1, size):
        onward_s = shortest_s[via * size : (via + 1) * size]
        for origin in range(size):
            row_s = shortest_s[origin * size : (origin + 1) * size]
            through_s = row_s[via] + route.stops[via].approach_s + route.stops[via].service_s
            for destination in range(size):
                row_s[destination] = min(row_s[destination], through_s + onward_s[destination])
