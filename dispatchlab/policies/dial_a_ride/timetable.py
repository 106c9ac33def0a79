"""The plan of every rostered shift, as the shared optimiser sees it, and its updates from the engine.

Each shift is a vehicle of its own in a *planning state*: a copy of the real one once it has begun, and
until then an empty one at the depot. A break is a pair of stops that fills the vehicle, so it is taken
empty. A stop at the depot ends a shift in the same way.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from dispatchlab.policies.search.plan_summary import get_plan_cost, get_plan_summary
from dispatchlab.policies.search.ruin_recreate import is_movable
from dispatchlab.policies.search.transaction import commit_steps, replace_plan, roll_back_steps
from dispatchlab.policies.search.working_solution import WorkingSolution, load_plan, set_job_vehicle, set_plan
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.runtime.prefetch import create_aligned_records
from dispatchlab.sim.inputs import Fleet
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import (
    ABOARD,
    BREAK,
    DELIVERED,
    DEPOT,
    NONE,
    PICKUP,
    STOP,
    TIME_TOLERANCE_S,
    VEHICLE,
    get_dropoff,
    get_pickup,
)
from dispatchlab.sim.rules import VALID
from dispatchlab.sim.schedule import recompute_plan
from dispatchlab.sim.shifts import find_active_shifts
from dispatchlab.sim.state import reset_stop

_SHIFT_STATE = np.dtype(
    [
        ("vehicle", "i4"),
        ("plan_version", "i4"),  # Of the real vehicle, when the plan was last refreshed.
        ("start_s", "f8"),
        ("end_s", "f8"),
        ("release_s", "f8"),  # When the engine must be given more of the plan.
        ("first_duty", "i4"),  # The stops of its breaks and its end are `stops[first_duty:end_duty]`.
        ("end_duty", "i4"),
        ("is_stale", "?"),  # Whether one of its jobs has changed since.
    ],
    align=True,
)
_RESERVATION = np.dtype([("vehicle", "i8"), ("node", "i8"), ("time_s", "f8")])


class Timetable(NamedTuple):
    """The writable arrays of a planning state, and the progress of each shift."""

    shifts: Array  # In order of vehicle and time.
    vehicles: Array  # A VEHICLE record for each shift.
    stops: Array  # The stops of jobs, with `margin_s` taken from their limits, and then the duties.
    current_shift: Array  # By real vehicle: its first shift that is not finished, or NONE.
    is_changed: Array  # By shift: whether the engine may have to be told.
    late_jobs: Array  # Scratch.
    moves: Array  # Scratch (vehicle, node) rows.
    reservations: Array  # Scratch.
    margin_s: float
    policy_index: int


def create_timetable(platform: PlatformState, fleet: Fleet, margin_s: float, policy_index: int) -> Timetable:
    """Return a timetable with no jobs for the shifts of `fleet` on `platform`, owned by `policy_index`.

    Each limit on a stop's time is planned `margin_s` early.
    """
    shifts = np.zeros(len(fleet.shifts), _SHIFT_STATE)
    for field in ("vehicle", "start_s", "end_s"):
        shifts[field] = fleet.shifts[field]
    shifts["plan_version"] = NONE
    vehicles = create_aligned_records(len(shifts), VEHICLE)
    for field in ("slowness", "kind", *(name for name in VEHICLE.names or () if name.startswith("capacity"))):
        vehicles[field] = platform.vehicles[field][shifts["vehicle"]]
    vehicles["index"] = np.arange(len(shifts))
    vehicles["node"] = fleet.start_nodes[shifts["vehicle"]]
    vehicles["first_stop"] = vehicles["target"] = NONE
    vehicles["on_shift"] = True
    vehicles["at_s"] = shifts["start_s"]
    vehicles["shift_end_s"] = shifts["end_s"]

    duties, duty_shifts = _build_duty_stops(fleet, vehicles)
    job_stop_count = 2 * len(platform.jobs)
    bounds = job_stop_count + np.searchsorted(duty_shifts, np.arange(len(shifts) + 1))
    shifts["first_duty"] = bounds[:-1]
    shifts["end_duty"] = bounds[1:]
    current_shift = np.full(len(platform.vehicles), NONE)
    rostered, first_shifts = np.unique(shifts["vehicle"], return_index=True)
    current_shift[rostered] = first_shifts
    return Timetable(
        shifts=shifts,
        vehicles=vehicles,
        stops=np.append(np.zeros(job_stop_count, STOP), duties).astype(STOP),
        current_shift=current_shift,
        is_changed=np.zeros(len(shifts), bool),
        late_jobs=np.empty(len(platform.jobs), np.int64),
        moves=np.empty((len(platform.vehicles), 2), np.int64),
        reservations=np.empty(len(platform.vehicles), _RESERVATION),
        margin_s=float(margin_s),
        policy_index=policy_index,
    )


def _build_duty_stops(fleet: Fleet, vehicles: Array) -> tuple[Array, Array]:
    """Return the stops for the breaks and the ends of the shifts `vehicles`, in order, and each one's shift.

    A shift that another follows ends at the depot, since the next one is planned from there.
    """
    break_shifts = find_active_shifts(fleet.shifts, fleet.breaks["vehicle"], fleet.breaks["due_s"])
    due_s = fleet.breaks["due_s"][break_shifts != NONE]
    break_shifts = break_shifts[break_shifts != NONE]
    has_next = np.diff(fleet.shifts["vehicle"], append=NONE) == 0
    end_shifts = np.flatnonzero(has_next | fleet.returns_to_depot)
    shift_indices = np.concatenate([break_shifts, break_shifts, end_shifts])
    stops = np.zeros(len(shift_indices), STOP)
    _, ends, depots = np.split(stops, [len(due_s), 2 * len(due_s)])
    stops["kind"] = BREAK
    depots["kind"] = DEPOT
    stops["node"] = vehicles["node"][shift_indices]
    stops["load_change"] = vehicles["capacity"][shift_indices]
    ends["load_change"] *= -1
    stops["earliest_s"] = np.concatenate([due_s, due_s, fleet.shifts["end_s"][end_shifts]])
    stops["latest_s"] = stops["earliest_s"]
    ends["latest_s"] = math.inf
    ends["service_s"] = fleet.break_duration_s
    order = np.lexsort((stops["earliest_s"], shift_indices))
    return stops[order], shift_indices[order]


@kernel
def start_plans(solution: WorkingSolution, timetable: Timetable) -> None:
    """Give each shift of `timetable` a plan in `solution` that has only its duties."""
    for shift_index, shift in enumerate(timetable.shifts):
        duties = timetable.stops[shift.first_duty : shift.end_duty]
        for index, stop in enumerate(duties):
            reset_stop(stop, shift.first_duty + index, stop.kind, stop.node, NONE)
        set_plan(solution, shift_index, duties, len(duties))


@inline_kernel
def _copy_job_stop(platform: PlatformState, timetable: Timetable, stop_id: int) -> None:
    timetable.stops[stop_id] = platform.stops[stop_id]
    stop = timetable.stops[stop_id]
    stop.previous_node = NONE
    stop.latest_s = max(stop.latest_s - timetable.margin_s, min(stop.earliest_s, stop.latest_s))


@kernel
def copy_job_stops(platform: PlatformState, timetable: Timetable, jobs: Array) -> None:
    """Copy the stops of `jobs` from `platform` to `timetable`."""
    for job_index in jobs:
        _copy_job_stop(platform, timetable, get_pickup(platform.stops, job_index).id)
        _copy_job_stop(platform, timetable, get_dropoff(platform.stops, job_index).id)


@kernel
def update_plans(
    platform: PlatformState,
    planning: PlatformState,
    solution: WorkingSolution,
    timetable: Timetable,
    checks_all: bool,
    now_s: float,
) -> int:
    """Bring `planning`, `solution` and `timetable` up to date with `platform` at `now_s`.

    Plans that have changed, or with `checks_all` all that are under way, are checked for delays. Returns the
    number of movable jobs that are late, which are listed in `timetable.late_jobs`.
    """
    for vehicle in platform.vehicles:
        _follow_vehicle(planning, solution, timetable, vehicle, now_s)
    late_count = 0
    for shift_index, shift in enumerate(timetable.shifts):
        is_stale = shift.is_stale
        if is_stale:
            _refresh_plan(platform, planning, solution, timetable, shift_index)
        is_checked = is_stale or (checks_all and shift.start_s <= now_s)
        if (
            is_checked
            and now_s < shift.end_s
            and get_plan_summary(planning, solution, shift_index, now_s).late_count
        ):
            late_count = _accept_delays(planning, solution, timetable, shift_index, late_count, now_s)
    return late_count


@inline_kernel
def _follow_vehicle(
    planning: PlatformState, solution: WorkingSolution, timetable: Timetable, vehicle: Any, now_s: float
) -> None:
    """Copy the real `vehicle` to its current shift. A job that an ended shift did not serve is unplanned."""
    shifts = timetable.shifts
    shift_index = timetable.current_shift[vehicle.index]
    while shift_index != NONE and shifts[shift_index].end_s <= now_s and not vehicle.job_count:
        set_job_vehicle(
            solution, solution.plan[: load_plan(planning, solution, shift_index, solution.plan)], NONE
        )
        set_plan(solution, shift_index, solution.plan, 0)
        timetable.vehicles[shift_index].on_shift = False
        has_next = shift_index + 1 < len(shifts) and shifts[shift_index + 1].vehicle == vehicle.index
        shift_index = timetable.current_shift[vehicle.index] = shift_index + 1 if has_next else NONE
    if shift_index == NONE or now_s < shifts[shift_index].start_s:
        return
    shift = shifts[shift_index]
    shift_end_s = timetable.vehicles[shift_index].shift_end_s
    timetable.vehicles[shift_index] = vehicle
    copy = timetable.vehicles[shift_index]
    copy.index = shift_index
    copy.first_stop = NONE
    copy.remaining_base_s = 0.0
    copy.on_shift = now_s < shift.end_s
    copy.shift_end_s = shift_end_s
    shift.is_stale |= shift.plan_version != vehicle.plan_version
    shift.plan_version = vehicle.plan_version
    timetable.is_changed[shift_index] |= shift.release_s <= now_s


@inline_kernel
def _refresh_plan(
    platform: PlatformState,
    planning: PlatformState,
    solution: WorkingSolution,
    timetable: Timetable,
    shift_index: int,
) -> None:
    """Remove the stops that are done or cancelled from the plan of `shift_index`, and update the rest."""
    shift = timetable.shifts[shift_index]
    plan = solution.plan
    stop_count = 0
    for stop in plan[: load_plan(planning, solution, shift_index, plan)]:
        if stop.job == NONE:
            is_kept = stop.kind == DEPOT or stop.earliest_s >= platform.vehicles[shift.vehicle].break_s
            stop.latest_s = timetable.stops[stop.id].latest_s
            plan[stop_count] = stop
        else:
            is_kept = platform.jobs[stop.job].status < (ABOARD if stop.kind == PICKUP else DELIVERED)
            _copy_job_stop(platform, timetable, stop.id)
            plan[stop_count] = timetable.stops[stop.id]
        stop_count += is_kept
    set_plan(solution, shift_index, plan, stop_count)
    timetable.vehicles[shift_index].shift_end_s = shift.end_s
    timetable.is_changed[shift_index] = True
    shift.is_stale = False


@inline_kernel
def _accept_delays(
    planning: PlatformState,
    solution: WorkingSolution,
    timetable: Timetable,
    shift_index: int,
    late_count: int,
    now_s: float,
) -> int:
    """Move each missed limit in the plan of `shift_index` to its planned time, so that it gets no later.

    The jobs are listed after the first `late_count` late ones. Returns the new count.
    """
    vehicle = timetable.vehicles[shift_index]
    plan = solution.plan[: load_plan(planning, solution, shift_index, solution.plan)]
    recompute_plan(planning, vehicle, plan, len(plan), now_s)
    first_index = late_count
    for stop in plan:
        if stop.rule != VALID:
            stop.latest_s = max(stop.latest_s, stop.planned_s)
            stop.max_detour_s = math.inf
            if stop.kind == PICKUP:
                vehicle.shift_end_s = max(vehicle.shift_end_s, stop.planned_s)
            is_listed = stop.job in timetable.late_jobs[first_index:late_count]
            if not is_listed and is_movable(planning, stop.job, timetable.policy_index, now_s):
                timetable.late_jobs[late_count] = stop.job
                late_count += 1
    set_plan(solution, shift_index, plan, len(plan))
    return late_count


@kernel
def relocate_breaks(
    planning: PlatformState, solution: WorkingSolution, timetable: Timetable, now_s: float
) -> None:
    """Move each break of a changed plan to the stop before it, or else after it, if that adds no cost."""
    trial = solution.trial
    for shift_index, shift in enumerate(timetable.shifts):
        if not timetable.is_changed[shift_index] or shift.end_duty - shift.first_duty < 2:
            continue
        stop_count = load_plan(planning, solution, shift_index, trial)
        for position in range(stop_count - 1):
            if trial[position].kind == BREAK and trial[position].load_change > 0:
                previous_node = trial[position - 1].node if position else planning.vehicles[shift_index].node
                if not _try_break_node(planning, solution, shift_index, position, previous_node, now_s):
                    next_node = trial[min(position + 2, stop_count - 1)].node
                    _try_break_node(planning, solution, shift_index, position, next_node, now_s)


@kernel
def _try_break_node(
    planning: PlatformState,
    solution: WorkingSolution,
    shift_index: int,
    position: int,
    node: int,
    now_s: float,
) -> bool:
    """Take the break at `position` at `node`, if that is feasible and no dearer. Updates `solution.trial`."""
    trial = solution.trial
    max_cost = get_plan_cost(planning, solution, shift_index, now_s) + TIME_TOLERANCE_S
    stop_count = load_plan(planning, solution, shift_index, trial)
    for stop in trial[position : position + 2]:
        stop.node = node
        stop.previous_node = NONE
    replace_plan(planning, solution, shift_index, stop_count, now_s)
    is_accepted = (
        get_plan_cost(planning, solution, shift_index, now_s) <= max_cost
        and not solution.plans[shift_index].late_count
    )
    if not is_accepted:
        roll_back_steps(planning, solution, 1)
        load_plan(planning, solution, shift_index, trial)
    commit_steps(solution)
    return bool(is_accepted)


@kernel
def compute_pickup_times(
    planning: PlatformState, solution: WorkingSolution, jobs: Array, pickup_s: Array, now_s: float
) -> None:
    """Fill `pickup_s` with the planned pickup time at `now_s` of each of `jobs` in `solution`."""
    for index, job_index in enumerate(jobs):
        shift_index = int(solution.job_vehicle[job_index])
        plan = solution.plan[: load_plan(planning, solution, shift_index, solution.plan)]
        recompute_plan(planning, planning.vehicles[shift_index], plan, len(plan), now_s)
        for stop in plan:
            if stop.job == job_index and stop.kind == PICKUP:
                pickup_s[index] = stop.planned_s
