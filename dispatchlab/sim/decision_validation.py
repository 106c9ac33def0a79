"""Kernels that validate and apply a policy's plans and moves."""

import math
from typing import Any

from dispatchlab.roads.routing import get_base_time_s
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim import rules
from dispatchlab.sim.announcements import announce_freed, request_decision
from dispatchlab.sim.duties import is_move_too_long, start_move
from dispatchlab.sim.events import adopt_plan, close_job
from dispatchlab.sim.linked_lists import insert_in_order, unlink_item
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import (
    ABOARD,
    ASSIGNED,
    DROPOFF,
    EXPIRED,
    NONE,
    OPEN,
    PICKUP,
    REJECTED,
    get_dropoff,
    get_earliest_pickup_s,
    get_pickup,
    is_confirmed,
)
from dispatchlab.sim.schedule import estimate_arrival_s, is_same_visit, request_plan_etas
from dispatchlab.sim.state import DECISION_COUNT, ERROR_JOB, ERROR_VEHICLE, SimulationState


@inline_kernel
def _record_violation(state: SimulationState, rule: int, vehicle_index: int, job_index: int) -> int:
    """Store `vehicle_index` and `job_index` in the counters of `state`, and return `rule`."""
    state.counters[ERROR_VEHICLE] = vehicle_index
    state.counters[ERROR_JOB] = job_index
    return rule


@inline_kernel
def _release_jobs(state: SimulationState, vehicle_index: int, released_count: int) -> int:
    """Reopen the jobs that `vehicle_index` has not picked up, and return the updated `released_count`."""
    platform = state.platform
    stop_id = platform.vehicles[vehicle_index].first_stop
    while stop_id != NONE:
        stop = platform.stops[stop_id]
        if stop.kind == PICKUP:
            platform.jobs[stop.job].status = OPEN
            state.released[released_count] = stop.job
            released_count += 1
        stop_id = stop.next
    return released_count


@inline_kernel
def _assign_job(state: SimulationState, job_index: int, vehicle_index: int, assigned_s: float) -> None:
    job = state.platform.jobs[job_index]
    job.vehicle = vehicle_index
    job.assigned_s = assigned_s
    job.quoted_pickup_s = job.quoted_dropoff_s = math.nan
    # `withdraw_job` may have delayed the pickup.
    get_pickup(state.platform.stops, job_index).earliest_s = get_earliest_pickup_s(job)


@inline_kernel
def _assign_stop(state: SimulationState, vehicle_index: int, stop_id: int, service: int, now_s: float) -> int:
    """Assign `stop_id` to `vehicle_index` for `service`, and return VALID or the violated rule."""
    platform = state.platform
    stop = platform.stops[stop_id]
    if state.stop_decisions[stop_id] == state.counters[DECISION_COUNT]:
        return rules.GIVEN_TWICE
    state.stop_decisions[stop_id] = state.counters[DECISION_COUNT]
    if stop.job == NONE:
        return rules.VALID if state.stop_owner[stop_id] == vehicle_index else rules.NO_STOP
    job = platform.jobs[stop.job]
    is_assigned = job.status == ASSIGNED or job.status == ABOARD
    if not (is_assigned or job.status == OPEN):
        return rules.NOT_OPEN
    if job.service != service:
        return rules.OTHER_SERVICE
    if stop.kind == DROPOFF:
        return rules.VALID if is_assigned and job.vehicle == vehicle_index else rules.EARLY_DROPOFF
    if is_assigned:
        return rules.GIVEN_TWICE
    if job.vehicle != vehicle_index:
        if not platform.vehicles[vehicle_index].on_shift:
            return rules.OFF_SHIFT
        if job.needs != NONE and job.needs != platform.vehicles[vehicle_index].kind:
            return rules.WRONG_KIND
        _assign_job(state, stop.job, vehicle_index, now_s)
    job.status = ASSIGNED
    unlink_item(platform.queues, stop.job)
    return rules.VALID


@inline_kernel
def _set_plan(state: SimulationState, rows: Array, service: int, now_s: float) -> int:
    vehicle_index = rows[0, 0]
    vehicle = state.platform.vehicles[vehicle_index]
    aboard = vehicle.aboard
    stop_count = 0 if len(rows) == 1 and rows[0, 1] == NONE else len(rows)
    for position in range(stop_count):
        stop_id = rows[position, 1]
        if not 0 <= stop_id < len(state.platform.stops):
            return _record_violation(state, rules.NOT_OPEN, vehicle_index, stop_id // 2)
        stop = state.platform.stops[stop_id]
        rule = _assign_stop(state, vehicle_index, stop_id, service, now_s)
        if rule != rules.VALID:
            return _record_violation(state, rule, vehicle_index, stop.job)
        continues_visit = position > 0 and is_same_visit(stop, state.plan[position - 1])
        if state.platform.strict and stop.kind == PICKUP and aboard and not continues_visit:
            return _record_violation(state, rules.TWO_SITES, vehicle_index, stop.job)
        state.plan[position] = stop
        aboard += int(stop.kind == PICKUP) - int(stop.kind == DROPOFF)
    if aboard:
        return _record_violation(state, rules.NO_DROPOFF, vehicle_index, NONE)
    adopt_plan(state, vehicle_index, stop_count, now_s)
    for stop in state.plan[:stop_count]:
        if stop.rule != rules.VALID and (stop.rule != rules.TIME_LIMIT or state.platform.strict):
            return _record_violation(state, stop.rule, vehicle_index, stop.job)
        if stop.kind == PICKUP and math.isnan(state.platform.jobs[stop.job].quoted_pickup_s):
            job = state.platform.jobs[stop.job]
            job.quoted_pickup_s = stop.planned_s
            job.quoted_dropoff_s = get_dropoff(state.platform.stops, stop.job).planned_s
    return rules.VALID


@inline_kernel
def _requeue_job(state: SimulationState, job_index: int, now_s: float) -> None:
    job = state.platform.jobs[job_index]
    _assign_job(state, job_index, NONE, math.nan)
    if job.pickup_by_s < now_s and not is_confirmed(job):
        close_job(state, job_index, REJECTED, EXPIRED)
    else:
        insert_in_order(state.platform.queues, job.policy_index, job_index)
        if state.notifications.policies[job.policy_index].every_s:
            request_decision(state, job.policy_index, now_s)


@kernel
def request_etas_for_rows(state: SimulationState, rows: Array, now_s: float) -> None:
    """Request ETAs at `now_s` for the new legs of the unvalidated (vehicle, stop) `rows`, in the cache of
    `state`.
    """
    stop_count = 0
    for row in range(len(rows)):
        vehicle_index = rows[row, 0]
        stop_id = rows[row, 1]
        if 0 <= stop_id < len(state.platform.stops) and stop_count < len(state.plan):
            state.plan[stop_count] = state.platform.stops[stop_id]
            stop_count = stop_count + 1
        if row + 1 == len(rows) or rows[row + 1, 0] != vehicle_index:
            if 0 <= vehicle_index < len(state.motion):
                request_plan_etas(state.platform, vehicle_index, state.plan, stop_count, now_s)
            stop_count = 0


@kernel
def set_plans(state: SimulationState, rows: Array, service: int, now_s: float) -> int:
    """Replace plans in `state` with the (vehicle, stop) `rows` that `service` decided at `now_s`.

    Returns VALID or the violated rule.
    """
    state.counters[DECISION_COUNT] += 1
    released_count = 0
    for row in range(len(rows)):
        vehicle_index = rows[row, 0]
        if row and vehicle_index == rows[row - 1, 0]:
            continue
        if not 0 <= vehicle_index < len(state.motion):
            return _record_violation(state, rules.NO_VEHICLE, vehicle_index, NONE)
        if state.motion[vehicle_index].plan_decision == state.counters[DECISION_COUNT]:
            return _record_violation(state, rules.TWO_PLANS, vehicle_index, NONE)
        vehicle = state.platform.vehicles[vehicle_index]
        if vehicle.job_count and vehicle.service != service:
            return _record_violation(state, rules.OTHER_SERVICE, vehicle_index, NONE)
        state.motion[vehicle_index].plan_decision = state.counters[DECISION_COUNT]
        released_count = _release_jobs(state, vehicle_index, released_count)

    start = 0
    for end in range(1, len(rows) + 1):
        if end == len(rows) or rows[end, 0] != rows[start, 0]:
            rule = _set_plan(state, rows[start:end], service, now_s)
            if rule != rules.VALID:
                return rule
            start = end

    for position in range(released_count):
        if state.platform.jobs[state.released[position]].status == OPEN:
            _requeue_job(state, state.released[position], now_s)
    return rules.VALID


@kernel
def set_moves(state: SimulationState, rows: Array, now_s: float) -> int:
    """Start moves of idle vehicles in `state` at `now_s`, from (vehicle, node) `rows`.

    A move that would make a vehicle late for its break, its depot or its reservation is ignored.

    Returns VALID or the violated rule.
    """
    for row in range(len(rows)):
        vehicle_index = rows[row, 0]
        node = rows[row, 1]
        if not 0 <= vehicle_index < len(state.motion):
            return _record_violation(state, rules.NO_VEHICLE, vehicle_index, NONE)
        vehicle = state.platform.vehicles[vehicle_index]
        if not 0 <= node < len(state.route):
            return _record_violation(state, rules.NO_NODE, vehicle_index, NONE)
        if vehicle.first_stop != NONE or not vehicle.on_shift:
            return _record_violation(
                state, rules.NOT_IDLE if vehicle.on_shift else rules.OFF_SHIFT, vehicle_index, NONE
            )
        is_diverted = vehicle.reserved_node != NONE and vehicle.reserved_node != node
        if is_move_too_long(state, vehicle_index, node, now_s) or (
            is_diverted and _misses_reservation(state.platform, vehicle, node, now_s)
        ):
            continue
        start_move(state, vehicle_index, node, now_s)
        if is_diverted:  # The policy that reserved it must plan its departure again.
            vehicle.plan_version += 1
            announce_freed(state, vehicle_index)
    return rules.VALID


@inline_kernel
def _misses_reservation(platform: PlatformState, vehicle: Any, node: int, now_s: float) -> bool:
    base_s = get_base_time_s(platform.router, vehicle.node, node)
    base_s += get_base_time_s(platform.router, node, vehicle.reserved_node)
    return bool(estimate_arrival_s(platform, vehicle, max(now_s, vehicle.at_s), base_s) > vehicle.reserved_s)
