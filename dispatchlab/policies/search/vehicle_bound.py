"""A lower bound on the cost of inserting one job anywhere in a vehicle's plan, in one pass over its gaps.

It omits service times and lateness, so it has few branches, and reads only the coarse table of travel times.
Most vehicles need no other test.
"""

import math
from typing import Any

import numpy as np

from dispatchlab.policies.search.objective import get_drive_cost
from dispatchlab.policies.search.plan_summary import get_plan_summary
from dispatchlab.policies.search.working_solution import WorkingSolution, is_modified
from dispatchlab.roads.routing import FROM_VIA, TO_VIA, compute_pace_range, get_base_time_s
from dispatchlab.runtime.compiled import inline_kernel
from dispatchlab.runtime.prefetch import preload_array
from dispatchlab.sim.loads import add_loads, compute_overload, get_load
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import NONE, TIME_TOLERANCE_S, get_pickup
from dispatchlab.sim.schedule import estimate_arrival_s

_MIN_PRELOAD_FLEET_SIZE = 100  # A smaller fleet reads too little of a table row to need all of it.
_EXCESS_COST = 1e12  # For each unit over a limit. A branch on the limit would often be mispredicted.


@inline_kernel
def _can_bound_plans(platform: PlatformState) -> bool:
    """Return True if `platform` has a coarse table and no docks, with which the bound would be too weak."""
    return len(platform.router.coarse_table) > 0 and not platform.has_docks


@inline_kernel
def prepare_plan_bounds(platform: PlatformState, solution: WorkingSolution, now_s: float) -> None:
    """Prepare `bound_vehicle_cost` for the request of `solution` on `platform` at `now_s`."""
    request = solution.request[0]
    if solution.limits.shares_vehicles and _can_bound_plans(platform):
        request.min_pace = compute_pace_range(platform.router.pace, now_s, request.dropoff_by_s)[0]
        if len(platform.vehicles) >= _MIN_PRELOAD_FLEET_SIZE:
            preload_array(platform.router.coarse_table[request.origin])
            preload_array(platform.router.coarse_table[request.destination])


@inline_kernel
def compute_min_wait_s(
    platform: PlatformState, vehicle: Any, pickup: Any, base_s: float, now_s: float
) -> float:
    """Return the wait at `pickup` if `vehicle`, `base_s` away, drove directly there from `now_s`.

    The result is infinite if that would exceed the pickup deadline.
    """
    time_s = estimate_arrival_s(platform, vehicle, max(now_s, vehicle.at_s), base_s)
    return max(0.0, time_s - pickup.earliest_s) if time_s <= pickup.latest_s + TIME_TOLERANCE_S else math.inf


@inline_kernel
def bound_vehicle_cost(
    platform: PlatformState, solution: WorkingSolution, vehicle_index: int, now_s: float
) -> float:
    """Return a lower bound at `now_s` on the cost of the request of `solution` in `vehicle_index`."""
    vehicle = platform.vehicles[vehicle_index]
    objective = solution.objective
    if vehicle.first_stop != NONE or is_modified(solution, vehicle_index):
        if not _can_bound_plans(platform):
            return -math.inf
        return _bound_plan_cost(platform, solution, vehicle_index, now_s)
    pickup = get_pickup(platform.stops, solution.request_jobs[0])
    base_s = get_base_time_s(platform.router, vehicle.node, pickup.node)
    wait_s = compute_min_wait_s(platform, vehicle, pickup, base_s, now_s)
    total_base_s: float = base_s + solution.request[0].direct_base_s
    drive_cost = get_drive_cost(platform, objective, vehicle, now_s)
    return (objective.pickup + objective.dropoff) * wait_s + drive_cost * total_base_s


@inline_kernel
def _bound_plan_cost(
    platform: PlatformState, solution: WorkingSolution, vehicle_index: int, now_s: float
) -> float:
    summary = get_plan_summary(platform, solution, vehicle_index, now_s)
    vehicle = platform.vehicles[vehicle_index]
    request = solution.request[0]
    objective = solution.objective
    # A negative weight on the pickup's time is a weight on the ride, which lasts at least the direct drive.
    ride_weight = max(0.0, -objective.pickup)
    if ride_weight and summary.wait_s:  # Then a gap's delay cost can be negative.
        return -math.inf
    pickup_weight = objective.pickup + ride_weight
    dropoff_weight = objective.dropoff - ride_weight
    eta_ratio = platform.eta_cache.counters[0].mean_ratio
    drive_cost = get_drive_cost(platform, objective, vehicle, now_s)
    own_pace = request.min_pace * vehicle.slowness
    delay_pace = summary.min_pace * vehicle.slowness
    direct_s = request.direct_base_s * eta_ratio
    unit_s = platform.router.coarse_unit_s[0] * eta_ratio
    via_origin = platform.router.coarse_table[request.origin]
    via_destination = platform.router.coarse_table[request.destination]
    min_cost = math.inf
    min_pickup_cost = math.inf  # Over the earlier gaps.
    for gap in solution.gaps[summary.first_gap : summary.first_gap + summary.gap_count]:
        if compute_overload(add_loads(get_load(gap), get_load(request)), vehicle):
            min_pickup_cost = math.inf
            continue
        node = np.uint32(gap.node)  # Unsigned skips a sign check.
        to_pickup_s = via_origin[node, TO_VIA] * unit_s
        to_dropoff_s = via_destination[node, TO_VIA] * unit_s
        from_pickup_s = from_dropoff_s = 0.0  # Each is net of the drive that the gap has now.
        if gap.next_node != NONE:
            from_pickup_s = via_origin[np.uint32(gap.next_node), FROM_VIA] * unit_s - gap.drive_base_s
            from_dropoff_s = via_destination[np.uint32(gap.next_node), FROM_VIA] * unit_s - gap.drive_base_s
        detour_cost = drive_cost + gap.delay_cost * delay_pace
        dropoff_cost = dropoff_weight * (gap.leave_s + to_dropoff_s * own_pace)
        min_cost = min(
            min_cost, min_pickup_cost + dropoff_cost + detour_cost * (to_dropoff_s + from_dropoff_s)
        )

        pickup_s = max(gap.leave_s + to_pickup_s * own_pace, request.ready_s)
        delay_s = (to_pickup_s + from_pickup_s) * delay_pace
        excess_s = max(0.0, pickup_s - request.pickup_by_s, delay_s - gap.slack_s)
        pickup_cost = pickup_weight * pickup_s + detour_cost * to_pickup_s + _EXCESS_COST * excess_s
        dropoff_cost = dropoff_weight * (pickup_s + direct_s * own_pace)
        min_cost = min(min_cost, pickup_cost + dropoff_cost + detour_cost * (direct_s + from_dropoff_s))
        carried_cost = dropoff_weight * max(0.0, delay_s * summary.min_delay_ratio - summary.wait_s)
        min_pickup_cost = min(min_pickup_cost, pickup_cost + detour_cost * from_pickup_s + carried_cost)
    return float(min_cost + ride_weight * direct_s * own_pace - request.ideal_cost)
