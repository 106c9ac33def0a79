"""State transitions of jobs and vehicles: one kernel for each kind of event."""

import math
from typing import Any

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.announcements import announce_freed
from dispatchlab.sim.arrival_tree import set_arrival_time
from dispatchlab.sim.duties import perform_due_duty, set_duty_timer, skip_missed_breaks
from dispatchlab.sim.linked_lists import insert_in_order, unlink_item
from dispatchlab.sim.loads import NO_LOAD, add_loads, get_load, get_load_change, set_load
from dispatchlab.sim.motion import (
    advance_fleet,
    end_leg,
    finish_leg,
    set_vehicle_destination,
    update_spatial_index,
)
from dispatchlab.sim.plans import copy_plan, store_plan
from dispatchlab.sim.records import (
    ABOARD,
    ASSIGNED,
    BOOKED,
    BUSY_PERIOD,
    DELIVERED,
    DROPOFF,
    JOB_LEG,
    MOVE_LEG,
    NONE,
    OPEN,
    OUT_OF_TIME,
    PICKUP,
    UNFINISHED,
    get_dropoff,
)
from dispatchlab.sim.schedule import compute_detour_deadline_s, is_same_visit, recompute_plan
from dispatchlab.sim.state import CLOSED_JOB_COUNT, SimulationState, allocate_journal_entry
from dispatchlab.sim.transition import compute_service_start_s


@inline_kernel
def _end_busy_period(state: SimulationState, vehicle_index: int, now_s: float) -> None:
    motion = state.motion[vehicle_index]
    period = state.journal[allocate_journal_entry(state)]
    period.kind = BUSY_PERIOD
    period.service = state.platform.vehicles[vehicle_index].service
    period.vehicle = vehicle_index
    period.start_s = motion.busy_since_s
    period.end_s = max(now_s, motion.busy_since_s)
    motion.busy_since_s = period.end_s


@kernel
def _drive_to_first_stop(state: SimulationState, vehicle_index: int, now_s: float) -> None:
    vehicle = state.platform.vehicles[vehicle_index]
    stop = state.platform.stops[vehicle.first_stop]
    arrive_s = set_vehicle_destination(
        state, vehicle_index, stop.node, JOB_LEG if vehicle.job_count else MOVE_LEG, now_s
    )
    since_s = state.motion[vehicle_index].at_node_s if vehicle.node == stop.node else arrive_s
    if vehicle.target != stop.node:  # It must rest on the way.
        set_arrival_time(state.arrivals, vehicle_index, arrive_s)
    elif state.platform.has_docks:  # The approach begins only once it has a dock.
        set_arrival_time(state.arrivals, vehicle_index, max(arrive_s, stop.earliest_s - stop.approach_s))
    else:
        set_arrival_time(
            state.arrivals, vehicle_index, max(arrive_s, _get_actual_start_s(state, stop, since_s))
        )


@inline_kernel
def _get_actual_start_s(state: SimulationState, stop: Any, at_node_s: float) -> float:
    """Return when `stop` begins for a vehicle that has been there since `at_node_s`.

    A visit begins when all its jobs are truly ready, and the driver is done at the counter for each.
    """
    if not len(state.truth) or stop.kind != PICKUP:
        return compute_service_start_s(stop, at_node_s)
    start_s = at_node_s
    while True:
        truth = state.truth[stop.job]
        arrived_s = _get_actual_arrival_s(state, stop.job, at_node_s)
        parked_s = max(arrived_s, at_node_s + truth.response_s + truth.parking_s)
        start_s = max(start_s, truth.ready_s, parked_s + truth.counter_s)
        if stop.next == NONE or not is_same_visit(stop, state.platform.stops[stop.next]):
            return start_s
        stop = state.platform.stops[stop.next]


@inline_kernel
def _get_actual_arrival_s(state: SimulationState, job_index: int, at_node_s: float) -> float:
    """Return when the driver is at the pickup for `job_index`, if the drive there ends at `at_node_s`."""
    response_s = state.truth[job_index].response_s if len(state.truth) else 0.0
    return float(max(at_node_s, state.platform.jobs[job_index].assigned_s) + response_s)


@kernel
def adopt_plan(state: SimulationState, vehicle_index: int, stop_count: int, now_s: float) -> None:
    """Assign the first `stop_count` stops of `state.plan` to `vehicle_index` at `now_s`."""
    platform = state.platform
    vehicle = state.platform.vehicles[vehicle_index]
    plan = state.plan
    was_busy = vehicle.job_count > 0
    recompute_plan(platform, vehicle, plan, stop_count, now_s)
    vehicle.first_stop = store_plan(plan, stop_count, platform.stops)
    vehicle.plan_version += 1
    vehicle.job_count = 0
    for stop in plan[:stop_count]:
        if stop.kind == DROPOFF:
            if not vehicle.job_count:
                vehicle.service = platform.jobs[stop.job].service
            vehicle.job_count += 1
    if stop_count:
        vehicle.free_node = plan[stop_count - 1].node
        vehicle.free_s = plan[stop_count - 1].planned_s + plan[stop_count - 1].service_s
        _drive_to_first_stop(state, vehicle_index, now_s)
    else:
        vehicle.free_node = vehicle.node
        vehicle.free_s = vehicle.at_s
        end_leg(state, vehicle_index)
        if platform.has_duty_limits:
            set_duty_timer(state, vehicle_index, now_s)
    if vehicle.job_count and not was_busy:
        state.motion[vehicle_index].busy_since_s = max(now_s, state.motion[vehicle_index].busy_since_s)
    elif was_busy and not vehicle.job_count:
        _end_busy_period(state, vehicle_index, now_s)
    update_spatial_index(state, vehicle_index)


@inline_kernel
def _transfer_job(state: SimulationState, vehicle_index: int, stop: Any, now_s: float) -> None:
    """Load or unload the job of `stop`, and reveal its hidden time."""
    platform = state.platform
    vehicle = platform.vehicles[vehicle_index]
    motion = state.motion[vehicle_index]
    job = platform.jobs[stop.job]
    if stop.kind == PICKUP:
        job.status = ABOARD
        job.pickup_s = now_s
        job.arrived_s = min(now_s, _get_actual_arrival_s(state, stop.job, motion.at_node_s))
        job.dropoff_by_s = min(job.dropoff_by_s, compute_detour_deadline_s(platform, vehicle, job, now_s))
        get_dropoff(platform.stops, stop.job).latest_s = job.dropoff_by_s
        vehicle.aboard += 1
        if len(state.truth):
            job.ready_s = state.truth[stop.job].ready_s
    else:
        job.status = DELIVERED
        job.dropoff_s = now_s
        state.counters[CLOSED_JOB_COUNT] += 1
        vehicle.aboard -= 1
        vehicle.job_count -= 1
        if len(state.truth):
            job.unloading_s = state.truth[stop.job].unloading_s
            motion.due_s = now_s + job.unloading_s
    set_load(vehicle, add_loads(get_load(vehicle), get_load_change(stop)) if vehicle.aboard else NO_LOAD)


@kernel
def reach_stop(state: SimulationState, vehicle_index: int, now_s: float) -> None:
    """End the move of `vehicle_index` in `state` at `now_s`, or serve its first stop."""
    platform = state.platform
    vehicle = state.platform.vehicles[vehicle_index]
    motion = state.motion[vehicle_index]
    finish_leg(state, vehicle_index)
    if vehicle.first_stop == NONE:
        vehicle.at_s = now_s
        if vehicle.node != motion.goal:  # It has stopped only to rest.
            set_arrival_time(
                state.arrivals,
                vehicle_index,
                set_vehicle_destination(state, vehicle_index, motion.goal, MOVE_LEG, now_s),
            )
        elif platform.has_duty_limits:
            perform_due_duty(state, vehicle_index, now_s)
        return
    if vehicle.node != motion.goal:
        _drive_to_first_stop(state, vehicle_index, now_s)
        return

    stop = platform.stops[vehicle.first_stop]
    vehicle.at_s = motion.due_s = now_s + stop.service_s
    vehicle.plan_version += 1
    if stop.job == NONE:
        state.stop_owner[stop.id] = NONE
    else:
        _transfer_job(state, vehicle_index, stop, now_s)
    vehicle.first_stop = stop.next
    if stop.next != NONE and is_same_visit(stop, platform.stops[stop.next]):
        set_arrival_time(state.arrivals, vehicle_index, now_s)
        return
    motion.at_node_s = motion.due_s
    is_last_dropoff = stop.kind == DROPOFF and not vehicle.job_count
    if is_last_dropoff:
        _end_busy_period(state, vehicle_index, motion.due_s)
        update_spatial_index(state, vehicle_index)
    if stop.next == NONE:
        vehicle.free_s = vehicle.at_s
        if platform.has_duty_limits:
            set_duty_timer(state, vehicle_index, now_s)
    else:
        _drive_to_first_stop(state, vehicle_index, now_s)
        # Update the planned times with the observed delay.
        if len(state.truth) or len(state.traffic.links) or platform.has_docks or stop.job == NONE:
            adopt_plan(state, vehicle_index, copy_plan(platform, vehicle, state.plan), now_s)
    if vehicle.on_shift and (is_last_dropoff or stop.next == NONE):
        announce_freed(state, vehicle_index)


@kernel
def set_job_hidden(state: SimulationState, job_index: int, is_hidden: bool) -> bool:
    """Remove `job_index` from its policy's queue in `state` if `is_hidden`, or else restore it.

    Returns True if its status changed.
    """
    job = state.platform.jobs[job_index]
    if job.status != (OPEN if is_hidden else BOOKED):
        return False
    job.status = BOOKED if is_hidden else OPEN
    if is_hidden:
        unlink_item(state.platform.queues, job_index)
    else:
        insert_in_order(state.platform.queues, job.policy_index, job_index)
    return True


@inline_kernel
def close_job(state: SimulationState, job_index: int, status: int, reason: int) -> None:
    """Give `job_index` its final `status` and `reason` in `state`."""
    job = state.platform.jobs[job_index]
    job.status = status
    job.reason = reason
    unlink_item(state.platform.queues, job_index)
    state.counters[CLOSED_JOB_COUNT] += 1


@kernel
def withdraw_job(state: SimulationState, job_index: int, status: int, reason: int, now_s: float) -> None:
    """Close `job_index`, which is not picked up, with `status` and `reason` in `state` at `now_s`."""
    platform = state.platform
    job = state.platform.jobs[job_index]
    plan = state.plan
    was_assigned = job.status == ASSIGNED
    close_job(state, job_index, status, reason)
    if not was_assigned:
        return
    advance_fleet(state, now_s)
    vehicle = platform.vehicles[job.vehicle]
    kept_count = 0
    for position in range(copy_plan(platform, vehicle, plan)):
        stop = plan[position]
        if stop.job != job_index:
            # An earlier pickup could meet slower traffic, and exceed the detour limit.
            if stop.kind == PICKUP and platform.jobs[stop.job].max_detour_s < math.inf:
                stop.earliest_s = stop.planned_s
                stop.is_delayed = False
            plan[kept_count] = stop
            kept_count += 1
    adopt_plan(state, job.vehicle, kept_count, now_s)
    announce_freed(state, job.vehicle)


@kernel
def change_shifts(state: SimulationState, vehicle_indices: Array, ends_s: Array, now_s: float) -> None:
    """Start a shift of each of `vehicle_indices` in `state` until `ends_s`, or end one if that is `now_s`.

    A vehicle still completes its assigned jobs.
    """
    advance_fleet(state, now_s)
    for index, vehicle_index in enumerate(vehicle_indices):
        vehicle = state.platform.vehicles[vehicle_index]
        vehicle.on_shift = ends_s[index] > now_s
        vehicle.shift_end_s = ends_s[index]
        vehicle.plan_version += 1
        if not vehicle.on_shift:
            skip_missed_breaks(state, vehicle_index, now_s)
        if vehicle.on_shift and vehicle.target == NONE:
            vehicle.at_s = max(vehicle.at_s, now_s)
            state.motion[vehicle_index].at_node_s = max(state.motion[vehicle_index].at_node_s, now_s)
        if vehicle.first_stop == NONE:
            adopt_plan(state, vehicle_index, 0, now_s)
        update_spatial_index(state, vehicle_index)
        if vehicle.on_shift:
            announce_freed(state, vehicle_index)


@kernel
def end_run(state: SimulationState, now_s: float) -> None:
    """Stop every vehicle of `state` at `now_s`, and close the remaining jobs as unfinished."""
    advance_fleet(state, now_s)
    for index in range(len(state.platform.vehicles)):
        adopt_plan(state, index, 0, now_s)
    for index in range(len(state.platform.jobs)):
        if state.platform.jobs[index].status < DELIVERED:
            close_job(state, index, UNFINISHED, OUT_OF_TIME)
        if len(state.truth):
            state.platform.jobs[index].ready_s = state.truth[index].ready_s
