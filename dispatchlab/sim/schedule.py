"""The schedule evaluator: the drives, visits, times and violations of a plan."""

import math
from typing import Any

from dispatchlab.roads.routing import compute_arrival_s, get_base_time_s
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.duty_limits import exceeds_duty_limits
from dispatchlab.sim.eta_cache import get_eta_ratio, is_eta_cache_enabled, request_eta
from dispatchlab.sim.loads import get_load
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import DROPOFF, NONE, PICKUP, TIME_TOLERANCE_S, get_earliest_pickup_s
from dispatchlab.sim.rules import TIME_LIMIT, VALID
from dispatchlab.sim.transition import VehicleState, compute_service_start_s, visit_stop

_MAX_DELAY_PASSES = 64


@inline_kernel
def get_approach_s(platform: PlatformState, stop: Any) -> float:
    """Return the full approach time of `stop` in `platform`, as if it shared no visit."""
    if stop.job == NONE:
        return 0.0
    job = platform.jobs[stop.job]
    return float(job.pickup_approach_s if stop.kind == PICKUP else job.dropoff_approach_s)


@inline_kernel
def is_same_visit(stop: Any, next_stop: Any) -> bool:
    """Return True if `stop` and `next_stop` are pickups at the same site."""
    return bool(stop.site != NONE and stop.site == next_stop.site)


@inline_kernel
def _merge_site_visits(platform: PlatformState, plan: Array, stop_count: int) -> None:
    """Merge consecutive pickups at one site in `plan`: one approach, a wait for the last job, one loading."""
    ready_s = 0.0
    for position in range(stop_count - 1, -1, -1):
        stop = plan[position]
        if stop.site != NONE:
            job = platform.jobs[stop.job]
            is_last = position == stop_count - 1 or not is_same_visit(stop, plan[position + 1])
            ready_s = job.ready_s if is_last else max(ready_s, job.ready_s)
            stop.earliest_s = ready_s
            stop.service_s = job.loading_s * is_last
            stop.approach_s = (
                0.0 if position and is_same_visit(stop, plan[position - 1]) else job.pickup_approach_s
            )


@inline_kernel
def _merge_dock_visits(platform: PlatformState, vehicle: Any, plan: Array, stop_count: int) -> None:
    """Keep an approach time only for the first stop of each visit in `plan`, unless `vehicle` is docked."""
    node = vehicle.node if vehicle.docked else NONE
    for stop in plan[:stop_count]:
        stop.starts_visit = stop.node != node or stop.job == NONE
        stop.approach_s = get_approach_s(platform, stop) if stop.starts_visit else 0.0
        node = NONE if stop.job == NONE else stop.node


@inline_kernel
def estimate_arrival_s(platform: PlatformState, vehicle: Any, depart_s: float, base_s: float) -> float:
    """Return when `platform` expects `vehicle` to end a drive of `base_s` that starts at `depart_s`."""
    return compute_arrival_s(platform.router.pace, depart_s, base_s * vehicle.slowness)


@inline_kernel
def compute_detour_deadline_s(platform: PlatformState, vehicle: Any, job: Any, pickup_s: float) -> float:
    """Return the latest drop-off within the detour limit of `job`, if `vehicle` picks it up at `pickup_s`."""
    direct_s = estimate_arrival_s(platform, vehicle, pickup_s + job.loading_s, job.direct_base_s)
    deadline_s: float = direct_s + job.max_detour_s
    return deadline_s


@inline_kernel
def get_latest_start_s(vehicle: Any, stop: Any) -> float:
    """Return the end of the time window of `stop` for `vehicle`, which picks up nothing after its shift."""
    return float(min(stop.latest_s, vehicle.shift_end_s) if stop.kind == PICKUP else stop.latest_s)


@inline_kernel
def _find_pickup_position(plan: Array, position: int) -> int:
    """Return the position of the pickup for the drop-off `plan[position]`, or NONE if the job is aboard."""
    for earlier_position in range(position - 1, -1, -1):
        if plan[earlier_position].job == plan[position].job:
            return earlier_position
    return NONE


@inline_kernel
def _compute_deadline_s(platform: PlatformState, vehicle: Any, plan: Array, position: int) -> float:
    """Return the latest start of `plan[position]`, given the planned times of the earlier stops."""
    stop = plan[position]
    latest_s = get_latest_start_s(vehicle, stop)
    pickup_position = _find_pickup_position(plan, position) if stop.max_detour_s < latest_s else NONE
    if pickup_position != NONE:
        pickup_s = plan[pickup_position].planned_s
        return min(latest_s, compute_detour_deadline_s(platform, vehicle, platform.jobs[stop.job], pickup_s))
    return latest_s


@inline_kernel
def _get_queue_free_s(platform: PlatformState, vehicle: Any, stop: Any, position: int, now_s: float) -> float:
    """Return when `vehicle` can expect a dock for `stop`, which is at `position` in its plan."""
    forecast = platform.queue_forecast
    if not (platform.has_docks and stop.starts_visit and stop.job != NONE):
        return -math.inf
    if not len(forecast.node_free_s):
        return now_s
    if position == 0 and stop.node == forecast.vehicle_node[vehicle.index]:
        return float(max(now_s, forecast.vehicle_free_s[vehicle.index]))
    return float(max(now_s, forecast.node_free_s[stop.node]))


@kernel
def evaluate_schedule(
    platform: PlatformState, vehicle: Any, plan: Array, stop_count: int, now_s: float
) -> bool:
    """Set the times and violated rules of `plan[:stop_count]`, for `vehicle` of `platform` at `now_s`.

    Returns True if no stop violates a rule.
    """
    state = VehicleState(
        max(now_s, vehicle.at_s),
        get_load(vehicle),
        vehicle.driven_s,
        vehicle.driven_today_s,
        vehicle.stopped_s,
    )
    is_feasible = True
    for position in range(stop_count):
        stop = plan[position]
        arrival_s = (
            vehicle.at_s
            if position == 0 and stop.node == vehicle.node
            else estimate_arrival_s(platform, vehicle, state.free_s, stop.drive_base_s * stop.eta_ratio)
        )
        queue_free_s = _get_queue_free_s(platform, vehicle, stop, position, now_s)
        latest_s = _compute_deadline_s(platform, vehicle, plan, position)
        visit = visit_stop(platform.hours, vehicle, state, stop, arrival_s, queue_free_s, latest_s)
        state = visit.state
        stop.planned_s = visit.start_s
        stop.wait_s = visit.wait_s
        stop.rule = visit.rule
        if visit.rule == VALID and exceeds_duty_limits(platform, vehicle, stop.node, state):
            stop.rule = TIME_LIMIT
        is_feasible &= stop.rule == VALID
    return is_feasible


@inline_kernel
def _delay_pickup(platform: PlatformState, vehicle: Any, plan: Array, position: int) -> bool:
    """Delay the pickup of the late drop-off `plan[position]` by the excess of its ride.

    Returns False if no later pickup can shorten the ride enough, since only waits on the way absorb a delay.
    """
    stop = plan[position]
    if stop.max_detour_s == math.inf or stop.planned_s > stop.latest_s + TIME_TOLERANCE_S:
        return False
    pickup_position = _find_pickup_position(plan, position)
    if pickup_position == NONE:
        return False
    pickup = plan[pickup_position]
    deadline_s = compute_detour_deadline_s(platform, vehicle, platform.jobs[stop.job], pickup.planned_s)
    excess_s = stop.planned_s - deadline_s
    slack_s = 0.0
    for later_stop in plan[pickup_position + 1 : position + 1]:
        slack_s += later_stop.wait_s
    slack_s = min(slack_s, get_latest_start_s(vehicle, pickup) - pickup.planned_s)
    if not TIME_TOLERANCE_S < excess_s <= slack_s + TIME_TOLERANCE_S:
        return False
    pickup.earliest_s = pickup.planned_s + excess_s
    pickup.is_delayed = True
    return True


@kernel
def _delay_pickups(platform: PlatformState, vehicle: Any, plan: Array, stop_count: int, now_s: float) -> bool:
    """Start pickups of `plan` later until no ride is too long, with the result of `evaluate_schedule`.

    Each delay is a necessary one, so a feasible plan ends with its earliest feasible times.
    """
    for _ in range(_MAX_DELAY_PASSES):
        is_changed = False
        for position in range(stop_count):
            if plan[position].rule != VALID:
                if not _delay_pickup(platform, vehicle, plan, position):
                    break
                is_changed = True
        if not is_changed:
            return False
        if evaluate_schedule(platform, vehicle, plan, stop_count, now_s):
            return True
    return False


@inline_kernel
def _is_quoted(vehicle: Any, stop: Any, position: int, node: int) -> bool:
    """Return True if the leg to `stop` has a valid ETA ratio: it starts at `node`, or is in progress."""
    is_in_progress = position == 0 and stop.id == vehicle.first_stop
    return bool(stop.quoted_from == node or (is_in_progress and stop.quoted_from != NONE))


@kernel
def request_plan_etas(
    platform: PlatformState, vehicle_index: int, plan: Array, stop_count: int, now_s: float
) -> None:
    """Request an ETA in `platform` for each unquoted leg among the first `stop_count` stops of `plan`.

    `vehicle_index` drives them, from `now_s` or later.
    """
    vehicle = platform.vehicles[vehicle_index]
    node = vehicle.node
    time_s = max(now_s, vehicle.at_s)
    aboard = vehicle.aboard
    for position in range(stop_count):
        stop = plan[position]
        eta_ratio = plan[position].eta_ratio
        if not _is_quoted(vehicle, stop, position, node):
            request_eta(
                platform.eta_cache, platform.vehicles, vehicle_index, (node, stop.node), aboard == 0, time_s
            )
            eta_ratio = get_eta_ratio(platform.eta_cache, node, stop.node)
        time_s = estimate_arrival_s(
            platform, vehicle, time_s, get_base_time_s(platform.router, node, stop.node) * eta_ratio
        )
        time_s = compute_service_start_s(stop, time_s) + stop.service_s
        node = stop.node
        aboard += int(stop.kind == PICKUP) - int(stop.kind == DROPOFF)


@inline_kernel
def _apply_eta_ratios(platform: PlatformState, vehicle: Any, plan: Array, stop_count: int) -> None:
    """Copy cached ETA ratios from `platform` to the unquoted legs of `vehicle` in `plan[:stop_count]`."""
    node = vehicle.node
    for position in range(stop_count if is_eta_cache_enabled(platform.eta_cache) else 0):
        stop = plan[position]
        if not _is_quoted(vehicle, stop, position, node):
            stop.eta_ratio = get_eta_ratio(platform.eta_cache, node, stop.node)
            stop.quoted_from = node
        node = stop.node


@kernel
def recompute_plan(platform: PlatformState, vehicle: Any, plan: Array, stop_count: int, now_s: float) -> bool:
    """Recompute the drives, visits and times of `plan[:stop_count]` after a change of order.

    The parameters and the result are those of `evaluate_schedule`.
    """
    node = vehicle.node
    for stop in plan[:stop_count]:
        if stop.previous_node != node:
            stop.previous_node = node
            stop.drive_base_s = get_base_time_s(platform.router, node, stop.node)
        if stop.is_delayed:
            stop.is_delayed = False
            stop.earliest_s = get_earliest_pickup_s(platform.jobs[stop.job])
        node = stop.node
    _merge_site_visits(platform, plan, stop_count)
    if platform.has_docks:
        _merge_dock_visits(platform, vehicle, plan, stop_count)
    _apply_eta_ratios(platform, vehicle, plan, stop_count)
    if evaluate_schedule(platform, vehicle, plan, stop_count, now_s):
        return True
    return _delay_pickups(platform, vehicle, plan, stop_count, now_s)
