"""Changes to a working solution that can be rolled back: the steps from which every operator is built."""

import math
from typing import Any

from dispatchlab.policies.search.objective import compute_ideal_cost
from dispatchlab.policies.search.plan_insertion import build_trial_plan, get_positions
from dispatchlab.policies.search.plan_summary import evaluate_plan, get_plan_cost
from dispatchlab.policies.search.working_solution import (
    MAX_UNDO_STEPS,
    UNMODIFIED,
    WorkingSolution,
    is_modified,
    load_plan,
    set_job_vehicle,
    set_plan,
)
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.plans import copy_plan
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import NONE, PICKUP, get_earliest_pickup_s
from dispatchlab.sim.schedule import request_plan_etas


@inline_kernel
def can_add_step(solution: WorkingSolution) -> bool:
    """Return True if the undo log of `solution` has room for any plan. It always has for four steps."""
    counters = solution.counters[0]
    has_stop_capacity = counters.saved_stop_count + len(solution.stops) <= len(solution.saved_stops)
    return bool(has_stop_capacity and counters.step_count < MAX_UNDO_STEPS)


@kernel
def replace_plan(
    platform: PlatformState, solution: WorkingSolution, vehicle_index: int, stop_count: int, now_s: float
) -> None:
    """Make `solution.trial[:stop_count]` the plan of `vehicle_index`, and log the old plan at `now_s`."""
    counters = solution.counters[0]
    get_plan_cost(platform, solution, vehicle_index, now_s)
    step = solution.undo_steps[counters.step_count]
    step.vehicle = vehicle_index
    step.first_saved_stop = counters.saved_stop_count
    solution.saved_plans[counters.step_count] = solution.plans[vehicle_index]
    counters.step_count += 1
    if is_modified(solution, vehicle_index):
        saved_stops = solution.saved_stops[step.first_saved_stop :]
        counters.saved_stop_count += load_plan(platform, solution, vehicle_index, saved_stops)
    set_plan(solution, vehicle_index, solution.trial, stop_count)


@kernel
def remove_jobs(
    platform: PlatformState, solution: WorkingSolution, vehicle_index: int, jobs: Array, now_s: float
) -> float:
    """Remove `jobs` from the plan of `vehicle_index`, and return the saving as an insertion cost."""
    saving = get_plan_cost(platform, solution, vehicle_index, now_s)
    kept_count = 0
    for stop in solution.trial[: load_plan(platform, solution, vehicle_index, solution.trial)]:
        if stop.job not in jobs:
            solution.trial[kept_count] = stop
            kept_count += 1
    replace_plan(platform, solution, vehicle_index, kept_count, now_s)
    for job_index in jobs:
        solution.job_vehicle[job_index] = NONE
        saving -= compute_ideal_cost(platform, solution.objective, job_index)
    return saving - get_plan_cost(platform, solution, vehicle_index, now_s)


@kernel
def insert_request(platform: PlatformState, solution: WorkingSolution, now_s: float) -> bool:
    """Apply the best insertion in `solution` at `now_s`. Return False if none was found."""
    best = solution.best[0]
    if best.vehicle != NONE:
        stop_count = build_trial_plan(platform, solution, best.vehicle, get_positions(best))
        replace_plan(platform, solution, best.vehicle, stop_count, now_s)
    return bool(best.vehicle != NONE)


@inline_kernel
def commit_steps(solution: WorkingSolution) -> None:
    """Keep every logged change to `solution`."""
    solution.counters[0].step_count = solution.counters[0].saved_stop_count = 0


@kernel
def roll_back_steps(platform: PlatformState, solution: WorkingSolution, step_count: int) -> None:
    """Undo the last `step_count` changes to `solution`. An open job keeps its stale `job_vehicle`."""
    counters = solution.counters[0]
    for _ in range(step_count):
        counters.step_count -= 1
        step = solution.undo_steps[counters.step_count]
        if solution.saved_plans[counters.step_count].first_stop == UNMODIFIED:
            counters.modified_count -= 1
            stop_count = copy_plan(platform, platform.vehicles[step.vehicle], solution.plan)
            set_job_vehicle(solution, solution.plan[:stop_count], step.vehicle)
        else:
            old_plan = solution.saved_stops[step.first_saved_stop : counters.saved_stop_count]
            set_plan(solution, step.vehicle, old_plan, len(old_plan))
        solution.plans[step.vehicle] = solution.saved_plans[counters.step_count]
        counters.saved_stop_count = step.first_saved_stop


@kernel
def _load_engine_plan(platform: PlatformState, solution: WorkingSolution, vehicle_index: int) -> int:
    """Load the plan of `vehicle_index` into `solution.trial`, with the records that the engine will use."""
    stop_count = load_plan(platform, solution, vehicle_index, solution.trial)
    for position in range(stop_count):
        solution.trial[position] = platform.stops[solution.trial[position].id]
        stop = solution.trial[position]
        if stop.kind == PICKUP and platform.jobs[stop.job].vehicle != vehicle_index:
            stop.earliest_s = get_earliest_pickup_s(platform.jobs[stop.job])
    return stop_count


@kernel
def request_step_etas(platform: PlatformState, solution: WorkingSolution, now_s: float) -> None:
    """Request the ETAs, from `now_s`, of the plans with uncommitted changes in `solution`."""
    for step in solution.undo_steps[: solution.counters[0].step_count]:
        stop_count = _load_engine_plan(platform, solution, step.vehicle)
        request_plan_etas(platform, step.vehicle, solution.trial, stop_count, now_s)


@kernel
def commit_or_rollback(
    platform: PlatformState, solution: WorkingSolution, min_gain: float, now_s: float
) -> None:
    """Commit the changes to `solution` if they gain more than `min_gain` at `now_s`, or else roll them back.

    Feasible changes that serve one more job are committed at any cost.
    """
    steps = solution.undo_steps[: solution.counters[0].step_count]
    gain = 0.0
    added_stop_count = 0
    for index, step in enumerate(steps):
        if not _changes_vehicle(steps[:index], step.vehicle):
            old = solution.saved_plans[index]
            plan = solution.trial[: _load_engine_plan(platform, solution, step.vehicle)]
            cost, late_count = evaluate_plan(platform, solution, step.vehicle, plan, now_s)
            may_stay_late = solution.limits.extends_late_plans or len(plan) < old.stop_count
            gain += old.cost - cost if late_count <= old.late_count * may_stay_late else -math.inf
            added_stop_count += len(plan) - old.stop_count
            set_plan(solution, step.vehicle, plan, len(plan))
    if gain > (-math.inf if added_stop_count else min_gain):
        commit_steps(solution)
    else:
        roll_back_steps(platform, solution, len(steps))


@inline_kernel
def _changes_vehicle(steps: Array, vehicle_index: Any) -> bool:
    for step in steps:  # noqa: SIM110 (Numba has no generator expressions)
        if step.vehicle == vehicle_index:
            return True
    return False
