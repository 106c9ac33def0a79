"""Cheapest insertion: add each job to the vehicle plan where it costs least, within every limit."""

import math
from typing import Any, NamedTuple

import numpy as np

from dispatchlab.policies.search.fleet_search import (
    request_finalist_etas,
    rescore_finalists,
    search_cells,
)
from dispatchlab.policies.search.objective import Objective
from dispatchlab.policies.search.plan_insertion import build_trial_plan, get_positions
from dispatchlab.policies.search.stop_search import choose_stops
from dispatchlab.policies.search.vehicle_bound import compute_min_wait_s
from dispatchlab.policies.search.working_solution import (
    ETAS_REQUESTED,
    SearchLimits,
    WorkingSolution,
    create_working_solution,
    flush_plans,
    is_available,
    set_plan,
)
from dispatchlab.roads.routing import get_base_time_from_s
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel, specialise_kernel
from dispatchlab.runtime.pinned import pin_tuple
from dispatchlab.sim.linked_lists import NEXT, get_list_head
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.policy_api import Decisions, View
from dispatchlab.sim.records import NONE, OPEN, get_pickup
from dispatchlab.sim.stop_choice import may_change_stops

_FINALIST_COUNT = 3  # How many insertions an ETA predictor re-scores.

_NO_INDICES = np.empty(0, np.int64)

_CURSOR = np.dtype(
    [
        ("job", "i8"),  # The job being inserted, or NONE between decisions.
        ("waiting", "i8"),  # The next job in the queue.
        ("new_count", "i8"),  # New jobs tried.
    ]
)


class _InsertionState(NamedTuple):
    """A working solution and the progress of the insertion into it."""

    solution: WorkingSolution
    cursor: Array
    job: Array  # The cursor's job, as an array of one index.
    is_new: Array  # By job. A declined job is new again, but keeps its queue position.


class Inserter:
    """Inserts a view's new jobs, and any waiting job that a newly freed vehicle could reach."""

    def __init__(self, view: View, objective: Objective, limits: SearchLimits) -> None:
        self.solution = create_working_solution(
            view.board, objective, limits, _FINALIST_COUNT if view.predictors.eta else 0
        )
        state = _InsertionState(
            self.solution,
            np.full(1, NONE, _CURSOR),
            np.zeros(1, np.int64),
            np.zeros(len(view.board.jobs), bool),
        )
        self._pinned = pin_tuple(state)
        self._insert = specialise_kernel(
            _insert_jobs, view.pinned_platform, self._pinned, 0, _NO_INDICES, _NO_INDICES, 0.0, True
        )

    def decide(self, view: View) -> Decisions | None:
        """Insert the new jobs of `view`, and return the changed plans, or None."""
        row_count = self.insert_jobs(view, np.array(view.new_jobs, np.int64), True)
        return Decisions(self.solution.rows[:row_count]) if row_count else None

    def insert_jobs(self, view: View, new_jobs: Array, final: bool) -> int:
        """Insert `new_jobs` and the waiting jobs of `view` into the solution.

        If `final` is true, flush the plans and return their row count. Otherwise return 0.
        """
        freed = np.array(view.freed, np.int64) if view.freed else _NO_INDICES
        arguments = view.pinned_platform, self._pinned, view.policy_index, new_jobs, freed, view.now_s, final
        while (row_count := self._insert(*arguments)) == ETAS_REQUESTED:
            view.resolve_eta_requests()
        return row_count


@kernel
def _insert_jobs(
    platform: PlatformState,
    state: _InsertionState,
    policy_index: int,
    new_jobs: Array,
    freed: Array,
    now_s: float,
    final: bool,
) -> int:
    """Implement `Inserter.insert_jobs`. After ETAS_REQUESTED, the next call resumes at the cursor."""
    solution = state.solution
    cursor = state.cursor[0]
    if cursor.job == NONE:
        cursor.waiting = platform.queues[get_list_head(platform.queues, policy_index), NEXT]
        cursor.new_count = 0
        _sort_jobs(platform, new_jobs, solution.limits.shares_vehicles)
        _set_flags(state.is_new, new_jobs, True)
    else:
        rescore_finalists(platform, solution, now_s)
        _apply_best_insertion(platform, solution)
    while _advance_to_next_job(platform, state, new_jobs, freed, now_s):
        state.job[0] = cursor.job
        if may_change_stops(platform, cursor.job):
            choose_stops(platform, solution, state.job, now_s)
        search_cells(platform, solution, state.job, math.inf, now_s)
        if solution.counters[0].finalist_count:
            request_finalist_etas(platform, solution, now_s)
            return ETAS_REQUESTED
        _apply_best_insertion(platform, solution)
    _set_flags(state.is_new, new_jobs, False)
    return flush_plans(platform, solution) if final else 0


@inline_kernel
def _set_flags(flags: Array, jobs: Array, value: bool) -> None:
    for job_index in jobs:
        flags[job_index] = value


@inline_kernel
def _advance_to_next_job(
    platform: PlatformState, state: _InsertionState, new_jobs: Array, freed: Array, now_s: float
) -> bool:
    """Move the cursor to the oldest remaining new or waiting job. Return False if there is none."""
    cursor = state.cursor[0]
    while cursor.new_count < len(new_jobs):
        job_index = new_jobs[cursor.new_count]
        if _advance_to_waiting_job(platform, state, job_index, freed, now_s):
            return True
        cursor.job = job_index
        cursor.new_count = cursor.new_count + 1
        if platform.jobs[job_index].status == OPEN:
            return True
    return _advance_to_waiting_job(platform, state, len(platform.jobs), freed, now_s)


@inline_kernel
def _advance_to_waiting_job(
    platform: PlatformState, state: _InsertionState, end_job_index: int, freed: Array, now_s: float
) -> bool:
    """Move the cursor to the next waiting job below `end_job_index` that a `freed` vehicle can reach.

    A job that had no feasible insertion can only have one now in a vehicle freed since.
    """
    solution = state.solution
    cursor = state.cursor[0]
    # The head's index exceeds every job index.
    while cursor.waiting < end_job_index and _is_any_available(solution, freed):
        cursor.job = cursor.waiting
        cursor.waiting = platform.queues[cursor.waiting, NEXT]
        if not state.is_new[cursor.job] and _is_any_in_range(platform, solution, freed, cursor.job, now_s):
            return True
    cursor.job = NONE
    return False


@inline_kernel
def _is_any_available(solution: WorkingSolution, vehicles: Array) -> bool:
    for vehicle_index in vehicles:  # noqa: SIM110 (Numba has no generator expressions)
        if is_available(solution, vehicle_index):
            return True
    return False


@inline_kernel
def _is_any_in_range(
    platform: PlatformState, solution: WorkingSolution, vehicles: Array, job_index: int, now_s: float
) -> bool:
    pickup = get_pickup(platform.stops, job_index)
    for vehicle_index in vehicles:
        vehicle = platform.vehicles[vehicle_index]
        base_s = get_base_time_from_s(platform.router, vehicle.node, pickup.node)
        if may_change_stops(platform, job_index):
            walk = platform.walking.walks[job_index]
            for option in platform.walking.options[walk.first_pickup : walk.end_pickup]:
                base_s = min(base_s, get_base_time_from_s(platform.router, vehicle.node, option.node))
        if compute_min_wait_s(platform, vehicle, pickup, base_s, now_s) < math.inf and is_available(
            solution, vehicle_index
        ):
            return True
    return False


@inline_kernel
def _sort_jobs(platform: PlatformState, jobs: Array, shared: bool) -> None:
    """Sort `jobs` oldest first. If `shared`, ties go longest first, so that the input order has no effect."""
    gap = len(jobs)
    while gap > 1:  # Shell's sort, since a kernel cannot allocate.
        gap = (gap + 1) // 3
        for end in range(gap, len(jobs)):
            for index in range(end, gap - 1, -gap):
                first_job_index = jobs[index - gap]
                second_job_index = jobs[index]
                if (
                    _get_sort_key(platform.jobs[first_job_index])
                    <= _get_sort_key(platform.jobs[second_job_index])
                    if shared
                    else first_job_index <= second_job_index
                ):
                    break
                jobs[index - gap] = second_job_index
                jobs[index] = first_job_index


@inline_kernel
def _get_sort_key(job: Any) -> tuple[float, float, int, int, float]:
    return job.open_s, -job.direct_base_s, job.origin, job.destination, job.size


@inline_kernel
def _apply_best_insertion(platform: PlatformState, solution: WorkingSolution) -> None:
    best = solution.best[0]
    if best.vehicle != NONE:
        stop_count = build_trial_plan(platform, solution, best.vehicle, get_positions(best))
        set_plan(solution, best.vehicle, solution.trial, stop_count)
