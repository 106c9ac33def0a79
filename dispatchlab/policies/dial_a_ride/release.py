"""Handing the timetable to the engine: each run of rides when its vehicle has to leave for it."""

import math
from typing import Any

from dispatchlab.policies.dial_a_ride.timetable import Timetable
from dispatchlab.policies.search.working_solution import WorkingSolution, load_plan, write_plan_rows
from dispatchlab.roads.routing import compute_pace_range, get_base_time_s
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import ASSIGNED, DROPOFF, NONE, PICKUP
from dispatchlab.sim.schedule import estimate_arrival_s, recompute_plan

_LEAD_S = 30.0  # A vehicle leaves this much earlier than it must, besides the timetable's margin.


@kernel
def release_plans(
    platform: PlatformState,
    planning: PlatformState,
    solution: WorkingSolution,
    timetable: Timetable,
    now_s: float,
) -> tuple[int, int, int, float]:
    """Write the stops of `solution` that are due on `platform` at `now_s` to `solution.rows`.

    A drive to a break or the depot goes to `timetable.moves`, and each vehicle's next stop after those to
    `timetable.reservations`. Returns the three counts, and when more is due.
    """
    row_count = 0
    move_count = 0
    reservation_count = 0
    wake_s = math.inf
    for vehicle in platform.vehicles:
        shift_index = timetable.current_shift[vehicle.index]
        if shift_index == NONE or not (vehicle.on_shift and planning.vehicles[shift_index].on_shift):
            continue
        shift = timetable.shifts[shift_index]
        if timetable.is_changed[shift_index]:
            plan = solution.plan[: load_plan(planning, solution, shift_index, solution.plan)]
            recompute_plan(planning, planning.vehicles[shift_index], plan, len(plan), now_s)
            stop_count, shift.release_s = _count_due_stops(platform, timetable, vehicle, shift, plan, now_s)
            if not _is_current_plan(platform, vehicle, plan[:stop_count]):
                row_count = write_plan_rows(solution.rows, row_count, vehicle.index, plan[:stop_count])
            reservation = timetable.reservations[reservation_count]
            reservation.vehicle = vehicle.index
            reservation.node = NONE
            if stop_count < len(plan):
                reservation.node = plan[stop_count].node
                reservation.time_s = _compute_arrival_limit_s(timetable, plan[stop_count])
            reservation_count += reservation.node != vehicle.reserved_node or (
                reservation.node != NONE and reservation.time_s != vehicle.reserved_s
            )
            if shift.release_s <= now_s:  # The next stop is a duty.
                shift.release_s = math.inf
                if not stop_count and (vehicle.first_stop != NONE or vehicle.free_node != plan[0].node):
                    timetable.moves[move_count, 0] = vehicle.index
                    timetable.moves[move_count, 1] = plan[0].node
                    move_count += 1
        wake_s = min(wake_s, shift.release_s)
    timetable.is_changed[:] = False
    return row_count, move_count, reservation_count, wake_s


@inline_kernel
def _count_due_stops(
    platform: PlatformState, timetable: Timetable, vehicle: Any, shift: Any, plan: Array, now_s: float
) -> tuple[int, float]:
    """Return how many stops of `plan` the real `vehicle` needs at `now_s`, and when it needs the next.

    It can be given no job after `shift`.
    """
    aboard_count = vehicle.aboard
    for position, stop in enumerate(plan):
        if not aboard_count:
            is_moving = position == 0 and vehicle.first_stop == NONE and vehicle.target != NONE
            node = vehicle.free_node if is_moving else stop.previous_node
            release_s = _compute_departure_s(platform, timetable, vehicle, node, stop)
            release_s = min(release_s, shift.end_s - _LEAD_S)
            stopped_s = estimate_arrival_s(platform, vehicle, vehicle.at_s, vehicle.remaining_base_s)
            if (is_moving and stopped_s > release_s) or _is_assigned(platform, vehicle, stop):
                release_s = now_s
            if stop.job == NONE or release_s > now_s:
                return position, release_s
        aboard_count += int(stop.kind == PICKUP) - int(stop.kind == DROPOFF)
    return len(plan), math.inf


@inline_kernel
def _is_assigned(platform: PlatformState, vehicle: Any, stop: Any) -> bool:
    if stop.job == NONE:
        return False
    job = platform.jobs[stop.job]
    return bool(job.status == ASSIGNED and job.vehicle == vehicle.index)


@inline_kernel
def _compute_arrival_limit_s(timetable: Timetable, stop: Any) -> float:
    return float(stop.planned_s - stop.approach_s - timetable.margin_s - _LEAD_S)


@inline_kernel
def _compute_departure_s(
    platform: PlatformState, timetable: Timetable, vehicle: Any, node: int, stop: Any
) -> float:
    """Return when `vehicle` should leave `node` for `stop`, at the slowest pace of the hours before."""
    pace = compute_pace_range(platform.router.pace, stop.planned_s - 2 * HOUR_S, stop.planned_s)[1]
    base_s = get_base_time_s(platform.router, node, stop.node) * stop.eta_ratio
    return float(_compute_arrival_limit_s(timetable, stop) - base_s * vehicle.slowness * pace)


@inline_kernel
def _is_current_plan(platform: PlatformState, vehicle: Any, plan: Array) -> bool:
    stop_id = vehicle.first_stop
    for stop in plan:
        if stop.id != stop_id:
            return False
        stop_id = platform.stops[stop_id].next
    return bool(stop_id == NONE)
