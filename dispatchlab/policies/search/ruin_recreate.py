"""The ruin and recreate operator (Schrimpf et al., 2000): remove related jobs, and reinsert them.

Jobs move in *lots*: those of one visit that have the same origin, destination and type of vehicle.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from dispatchlab.policies.routes.annealing import draw_index
from dispatchlab.policies.search.plan_insertion import find_best_insertion, set_request
from dispatchlab.policies.search.plan_summary import get_min_visit_cost
from dispatchlab.policies.search.transaction import (
    can_add_step,
    commit_steps,
    insert_request,
    remove_jobs,
    roll_back_steps,
)
from dispatchlab.policies.search.working_solution import WorkingSolution, load_plan
from dispatchlab.roads.routing import get_base_time_s
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.platform_state import PlatformState, is_vehicle_ineligible
from dispatchlab.sim.records import ASSIGNED, NONE, OPEN, TIME_TOLERANCE_S, get_dropoff, get_pickup

_MAX_PLAN_STOPS = 256  # A longer plan takes no more jobs.
_MAX_REMOVALS = 4
_SAMPLE_SIZE = 5  # Each further removal is at the nearest of this many sampled jobs.


class RuinWorkspace(NamedTuple):
    """Preallocated arrays for the operator."""

    removed_jobs: Array
    lots: Array  # The (start, end) of each lot in `removed_jobs`.
    fleet: Array  # Every vehicle.
    candidates: Array
    rng_state: Array
    policy_index: int  # Only this policy's jobs move.


def create_ruin_workspace(solution: WorkingSolution, policy_index: int, seed: Array) -> RuinWorkspace:
    """Allocate a workspace for moving the jobs of `policy_index` in `solution`, with the random `seed`."""
    job_count = len(solution.job_vehicle)
    fleet = np.arange(len(solution.plans))
    candidates = fleet[: solution.limits.candidate_count].copy()
    return RuinWorkspace(
        np.empty(job_count, np.int64),
        np.empty((job_count, 2), np.int64),
        fleet,
        candidates,
        np.full(1, seed, np.uint64),
        policy_index,
    )


@inline_kernel
def is_movable(platform: PlatformState, job_index: int, policy_index: int, now_s: float) -> bool:
    """Return True if `policy_index` may give `job_index` of `platform` to another vehicle at `now_s`.

    A job whose pickup window has closed may not move: it would be lost if it were unassigned.
    """
    if job_index == NONE:
        return False
    job = platform.jobs[job_index]
    is_free = job.status == OPEN or (job.status == ASSIGNED and job.pickup_by_s >= now_s)
    return bool(is_free and job.policy_index == policy_index)


@kernel
def insert_jobs(
    platform: PlatformState, solution: WorkingSolution, workspace: RuinWorkspace, jobs: Array, now_s: float
) -> None:
    """Insert each of `jobs` into `solution` at its cheapest feasible position in the fleet at `now_s`."""
    for index in range(len(jobs)):
        insert_lot(platform, solution, jobs[index : index + 1], workspace.fleet, math.inf, now_s)
        commit_steps(solution)


@kernel
def ruin_and_recreate(
    platform: PlatformState,
    solution: WorkingSolution,
    workspace: RuinWorkspace,
    jobs: Array,
    iteration_count: int,
    now_s: float,
) -> None:
    """Run `iteration_count` iterations on `solution` at `now_s`.

    Each moves lots near one of `jobs`, and is rolled back unless it lowers the cost.
    """
    lots = workspace.lots
    for _ in range(iteration_count):
        lot_count = 0
        budget = 0.0
        seed_job = jobs[draw_index(workspace.rng_state, len(jobs))]
        for removal_index in range(1 + draw_index(workspace.rng_state, _MAX_REMOVALS)):
            job_index = (
                _sample_related_job(platform, workspace, jobs, seed_job) if removal_index else seed_job
            )
            vehicle_index = int(solution.job_vehicle[job_index])
            if vehicle_index != NONE:
                first_lot = lot_count
                lot_count = _select_lots(platform, solution, workspace, job_index, lot_count, now_s)
                if lot_count > first_lot:
                    removed_jobs = workspace.removed_jobs[lots[first_lot, 0] : lots[lot_count - 1, 1]]
                    budget += remove_jobs(platform, solution, vehicle_index, removed_jobs, now_s)
        if len(workspace.candidates) < len(workspace.fleet):
            _select_candidates(platform, solution, workspace, jobs, seed_job)
        for remaining_count in range(lot_count, 0, -1):
            lot = lots[draw_index(workspace.rng_state, remaining_count)]
            lot_jobs = workspace.removed_jobs[lot[0] : lot[1]]
            if not (
                can_add_step(solution)
                and insert_lot(
                    platform, solution, lot_jobs, workspace.candidates, budget - TIME_TOLERANCE_S, now_s
                )
            ):
                roll_back_steps(platform, solution, solution.counters[0].step_count)
                break
            budget -= solution.best[0].cost
            lot[0] = lots[remaining_count - 1, 0]
            lot[1] = lots[remaining_count - 1, 1]
        commit_steps(solution)


@inline_kernel
def _sample_related_job(platform: PlatformState, workspace: RuinWorkspace, jobs: Array, seed_job: int) -> int:
    seed = platform.jobs[seed_job]
    nearest_job = seed_job
    min_separation_s = math.inf
    for _ in range(_SAMPLE_SIZE):
        job_index = jobs[draw_index(workspace.rng_state, len(jobs))]
        separation_s = get_base_time_s(platform.router, seed.origin, platform.jobs[job_index].origin)
        separation_s += get_base_time_s(
            platform.router, seed.destination, platform.jobs[job_index].destination
        )
        if separation_s < min_separation_s:
            nearest_job = job_index
            min_separation_s = separation_s
    return nearest_job


@inline_kernel
def _select_candidates(
    platform: PlatformState, solution: WorkingSolution, workspace: RuinWorkspace, jobs: Array, seed_job: int
) -> None:
    """Select the changed vehicles, then alternately one with a job near `seed_job` and a random one."""
    for index in range(len(workspace.candidates)):
        vehicle_index = NONE
        if index < solution.counters[0].step_count:
            vehicle_index = solution.undo_steps[index].vehicle
        elif index % 2:
            vehicle_index = solution.job_vehicle[_sample_related_job(platform, workspace, jobs, seed_job)]
        if vehicle_index == NONE:
            vehicle_index = draw_index(workspace.rng_state, len(workspace.fleet))
        workspace.candidates[index] = vehicle_index


@inline_kernel
def _is_same_lane(job: Any, other_job: Any) -> bool:
    return bool(
        job.origin == other_job.origin
        and job.destination == other_job.destination
        and job.needs == other_job.needs
    )


@inline_kernel
def _select_lots(
    platform: PlatformState,
    solution: WorkingSolution,
    workspace: RuinWorkspace,
    job_index: int,
    lot_count: int,
    now_s: float,
) -> int:
    """Add at random `job_index`, its lot in one of its visits, or that whole visit. Return the lot count."""
    plan = solution.plan[: load_plan(platform, solution, int(solution.job_vehicle[job_index]), solution.plan)]
    is_dropoff = draw_index(workspace.rng_state, 2)
    seed_stop = (
        get_dropoff(platform.stops, job_index) if is_dropoff else get_pickup(platform.stops, job_index)
    )
    removal_mode = draw_index(workspace.rng_state, 5)
    start = 0
    while plan[start].id != seed_stop.id:
        start += 1
    end = start + 1
    while removal_mode and start and plan[start - 1].node == seed_stop.node:
        start -= 1
    while removal_mode and end < len(plan) and plan[end].node == seed_stop.node:
        end += 1
    job_count = workspace.lots[lot_count - 1, 1] if lot_count else 0
    for lead_stop in plan[start:end]:
        if lead_stop.job != NONE and (removal_mode > 2 or lead_stop.id == seed_stop.id):
            lot_start = job_count
            for stop in plan[start:end]:
                if (
                    is_movable(platform, stop.job, workspace.policy_index, now_s)
                    and solution.job_vehicle[stop.job] != NONE
                    and _is_same_lane(platform.jobs[lead_stop.job], platform.jobs[stop.job])
                ):
                    workspace.removed_jobs[job_count] = stop.job
                    solution.job_vehicle[stop.job] = NONE
                    job_count += 1
            if job_count > lot_start:
                workspace.lots[lot_count, 0] = lot_start
                workspace.lots[lot_count, 1] = job_count
                lot_count += 1
    return lot_count


@kernel
def insert_lot(
    platform: PlatformState,
    solution: WorkingSolution,
    jobs: Array,
    vehicles: Array,
    max_cost: float,
    now_s: float,
) -> bool:
    """Insert `jobs` together at their cheapest position in `vehicles`, if that costs less than `max_cost`."""
    set_request(platform, solution, jobs, max_cost)
    request = solution.request[0]
    for vehicle_index in vehicles:
        min_cost = get_min_visit_cost(solution, vehicle_index, request.origin)
        if request.destination != request.origin:
            min_cost += get_min_visit_cost(solution, vehicle_index, request.destination)
        if (
            min_cost < solution.best[0].cost
            and platform.vehicles[vehicle_index].on_shift
            and solution.plans[vehicle_index].stop_count + 2 * len(jobs) <= _MAX_PLAN_STOPS
            and not is_vehicle_ineligible(platform, jobs[0], vehicle_index)
        ):
            find_best_insertion(platform, solution, vehicle_index, now_s)
    return insert_request(platform, solution, now_s)
