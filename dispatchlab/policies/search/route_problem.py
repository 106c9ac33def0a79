"""Conversion of a plan's stops to a problem for the route planner."""

from typing import Any, NamedTuple

from dispatchlab.policies.routes.problems import Problems, Route, add_problem, get_leg, set_distance, set_time
from dispatchlab.policies.search.objective import get_visit_cost
from dispatchlab.roads.routing import get_base_time_s, get_pace
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.eta_cache import get_eta_ratio
from dispatchlab.sim.loads import (
    Load,
    add_loads,
    get_capacity,
    get_load,
    get_load_change,
    set_load,
    set_load_change,
)
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import DROPOFF, NONE, PICKUP
from dispatchlab.sim.schedule import get_approach_s, get_latest_start_s, is_same_visit


class RouteWeights(NamedTuple):
    """Cost weights, in seconds of one customer's wait."""

    drive: float
    late: float  # Added for each second past the promise.
    busy: float  # For the vehicle's time, driving or not.
    pickup: float = 0.0  # For each second until a pickup.
    dropoff: float = 1.0  # For each second until a drop-off.


class RouteStart(NamedTuple):
    """The state of a vehicle at the start of a route."""

    node: int  # NONE if the vehicle starts at the route's first stop.
    time_s: float
    since_s: float  # The arrival time at `node`. Time since then counts towards an approach there.
    load: Load
    capacity: Load
    slowness: float
    shift_end_s: float
    kind: int


@inline_kernel
def get_route_start(vehicle: Any, kept_stops: Array, now_s: float) -> RouteStart:
    """Return the state of `vehicle` after the timed `kept_stops`, and no earlier than `now_s`."""
    node = vehicle.node
    since_s = vehicle.at_s
    load = get_load(vehicle)
    for stop in kept_stops:
        node = stop.node
        since_s = stop.planned_s + stop.service_s
        load = add_loads(load, get_load_change(stop))
    return RouteStart(
        int(node),
        max(now_s, since_s),
        since_s,
        load,
        get_capacity(vehicle),
        vehicle.slowness,
        vehicle.shift_end_s,
        int(vehicle.kind),
    )


@inline_kernel
def _find_pickup_group(plan: Array, position: int) -> int:
    for stop in plan[:position]:
        if stop.job == plan[position].job:
            return int(stop.next)
    return NONE


@kernel
def group_stops(platform: PlatformState, plan: Array) -> int:
    """Set the `next` field of each stop in `plan` to its number in a route, and return the group count.

    The pickups at one store are one group. So are the pickups of one visit to a dock, and its drop-offs that
    were picked up in one group.
    """
    group_count = 0
    visit_start = 0
    for position, stop in enumerate(plan):
        visit_start = position if stop.starts_visit or not platform.has_docks else visit_start
        stop.next = group_count + 1
        for earlier in range(position if stop.site == NONE else 0, position):
            if is_same_visit(stop, plan[earlier]):
                stop.next = plan[earlier].next
        for earlier in range(visit_start, position):
            if stop.kind == plan[earlier].kind and _find_pickup_group(plan, position) == _find_pickup_group(
                plan, earlier
            ):
                stop.next = plan[earlier].next
                break
        group_count = max(group_count, stop.next)
    return group_count


@kernel
def build_route_problem(
    platform: PlatformState,
    weights: RouteWeights,
    problems: Problems,
    problem_index: int,
    start: RouteStart,
    plan: Array,
    has_distances: bool = False,
) -> None:
    """Set entry `problem_index` of `problems` to the ordering of the stops of `plan` from `start`.

    Costs follow `weights`. Each group from `group_stops` becomes one stop. With `has_distances`, the caller
    must set the distances.
    """
    route = add_problem(problems, problem_index, group_stops(platform, plan), start.time_s, has_distances)
    header = route.header[0]
    set_load(header, start.load)
    header.capacity, header.capacity_2, header.capacity_3 = start.capacity
    header.kind = start.kind
    header.drive_weight = weights.drive
    route.stops[0].node = start.node
    route.stops[0].time_weight = weights.busy
    for position in range(len(plan)):
        _add_to_group(platform, weights, route.stops[plan[position].next], plan, position, start)

    pace = get_pace(platform.router.pace, start.time_s) * start.slowness
    for origin in range(len(route.stops)):
        for destination in range(1, len(route.stops)):
            ends = route.stops[origin].node, route.stops[destination].node
            base_s = (
                0.0
                if ends[0] == NONE
                else get_base_time_s(platform.router, *ends) * get_eta_ratio(platform.eta_cache, *ends)
            )
            set_time(route, origin, destination, base_s * pace)


@inline_kernel
def _add_to_group(
    platform: PlatformState, weights: RouteWeights, group: Any, plan: Array, position: int, start: RouteStart
) -> None:
    stop = plan[position]
    group.id = stop.id
    group.node = stop.node
    group.kind = stop.kind
    group.approach_s = get_approach_s(platform, stop)
    group.service_s += stop.service_s
    group.latest_s = min(group.latest_s, get_latest_start_s(start, stop))
    set_load_change(group, add_loads(get_load_change(group), get_load_change(stop)))
    if stop.kind == PICKUP:
        job = platform.jobs[stop.job]
        if stop.site != NONE:
            group.service_s = job.loading_s
        if stop.node == start.node and not platform.has_docks:
            group.approach_s = max(0.0, group.approach_s - (start.time_s - start.since_s))
        group.earliest_s = max(group.earliest_s, job.ready_s)
        group.time_weight += weights.pickup
    elif stop.kind == DROPOFF:
        group.after = _find_pickup_group(plan, position)
        group.earliest_s = max(group.earliest_s, platform.jobs[stop.job].dropoff_from_s)
        group.time_weight += weights.dropoff
        group.due_s = min(group.due_s, platform.jobs[stop.job].due_s)
        group.late_weight += weights.late
    else:
        group.earliest_s = stop.earliest_s


@inline_kernel
def set_visit_legs(route: Route, vehicle: Any, visit_costs: Array) -> None:
    """Move the approaches of `route` into its legs, so that consecutive stops at one dock share one.

    `vehicle` may already hold a dock. The legs' distances become their drives plus `visit_costs`.
    """
    for destination in range(1, len(route.stops)):
        group = route.stops[destination]
        for origin in range(len(route.stops)):
            drive_s = get_leg(route, origin, destination)[0]
            is_new_visit = route.stops[origin].node != group.node or (origin == 0 and not vehicle.docked)
            set_time(route, origin, destination, drive_s + is_new_visit * group.approach_s)
            set_distance(
                route, origin, destination, drive_s + is_new_visit * get_visit_cost(visit_costs, group.node)
            )
        group.approach_s = 0.0
