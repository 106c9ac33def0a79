"""Large neighbourhood search over timetabled plans, with simulated annealing.

An iteration removes strings of stops that are close in time and space (Christiaens and Vanden Berghe, 2020),
may exchange the tails of two plans, and reinserts the jobs in random order. Every plan stays feasible.
"""

import math
from typing import NamedTuple

import numpy as np

from dispatchlab.policies.routes.annealing import draw_index, draw_uniform
from dispatchlab.policies.search.plan_summary import find_gap, get_plan_summary
from dispatchlab.policies.search.ruin_recreate import insert_lot, is_movable
from dispatchlab.policies.search.tail_exchange import exchange_tails
from dispatchlab.policies.search.transaction import can_add_step, commit_steps, remove_jobs, roll_back_steps
from dispatchlab.policies.search.working_solution import WorkingSolution, load_plan
from dispatchlab.roads.routing import get_base_time_s
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import NONE, STOP, TIME_TOLERANCE_S, get_pickup

_MAX_STRINGS = 4
_MAX_STRING_STOPS = 8
_TIME_SPREAD_S = 1800.0  # An iteration works at a time that is this close to its seed's pickup.
_UNPLANNED_SEED_SHARE = 0.3  # Of iterations, while a job has no vehicle.
_EXCHANGE_SHARE = 0.3  # Of iterations.
_FINAL_TEMPERATURE_RATIO = 0.05


class NeighbourhoodWorkspace(NamedTuple):
    """Preallocated arrays for the search."""

    removed_jobs: Array
    unplanned_jobs: Array
    is_optional: Array  # By job: whether it may be left without a vehicle, in exchange for another.
    is_changed: Array  # By vehicle. The search only sets it.
    fleet: Array  # Scratch vehicles.
    candidates: Array
    separation_s: Array  # For each of `candidates`.
    tails: Array  # Scratch stops, in two rows.
    rng_state: Array
    policy_index: int  # Only this policy's jobs move.


def create_neighbourhood_workspace(
    solution: WorkingSolution, policy_index: int, seed: Array
) -> NeighbourhoodWorkspace:
    """Allocate a workspace for moving the jobs of `policy_index` in `solution`, with the random `seed`."""
    job_count = len(solution.job_vehicle)
    vehicle_count = len(solution.plans)
    candidate_count = min(vehicle_count, solution.limits.candidate_count)
    return NeighbourhoodWorkspace(
        removed_jobs=np.empty(_MAX_STRINGS * _MAX_STRING_STOPS + 1, np.int64),
        unplanned_jobs=np.empty(job_count, np.int64),
        is_optional=np.zeros(job_count, bool),
        is_changed=np.zeros(vehicle_count, bool),
        fleet=np.empty(vehicle_count, np.int64),
        candidates=np.empty(candidate_count, np.int64),
        separation_s=np.empty(candidate_count),
        tails=np.empty((2, len(solution.stops)), STOP),
        rng_state=np.full(1, seed, np.uint64),
        policy_index=policy_index,
    )


@inline_kernel
def _list_vehicles(
    platform: PlatformState, workspace: NeighbourhoodWorkspace, start_s: float, end_s: float
) -> int:
    """List in `workspace.fleet` the vehicles that may pick up from `start_s` to `end_s`. Return the count."""
    vehicle_count = 0
    for vehicle in platform.vehicles:
        workspace.fleet[vehicle_count] = vehicle.index
        vehicle_count += vehicle.on_shift and vehicle.at_s <= end_s and vehicle.shift_end_s >= start_s
    return vehicle_count


@inline_kernel
def _finish_steps(
    platform: PlatformState, solution: WorkingSolution, workspace: NeighbourhoodWorkspace, is_accepted: bool
) -> None:
    """Commit the changes to `solution` if `is_accepted`, or else roll them back."""
    if not is_accepted:
        roll_back_steps(platform, solution, solution.counters[0].step_count)
    for step in solution.undo_steps[: solution.counters[0].step_count]:
        workspace.is_changed[step.vehicle] = True
    commit_steps(solution)


@kernel
def place_jobs(
    platform: PlatformState,
    solution: WorkingSolution,
    workspace: NeighbourhoodWorkspace,
    jobs: Array,
    now_s: float,
) -> None:
    """Give each of `jobs` its cheapest feasible position in `solution` at `now_s`, or leave it as it is."""
    for index, job_index in enumerate(jobs):
        job = jobs[index : index + 1]
        vehicle_index = int(solution.job_vehicle[job_index])
        if vehicle_index != NONE:
            remove_jobs(platform, solution, vehicle_index, job, now_s)
        pickup = get_pickup(platform.stops, job_index)
        vehicles = workspace.fleet[: _list_vehicles(platform, workspace, pickup.earliest_s, pickup.latest_s)]
        is_placed = insert_lot(platform, solution, job, vehicles, math.inf, now_s)
        _finish_steps(platform, solution, workspace, is_placed and _is_feasible(platform, solution, now_s))


@inline_kernel
def _is_feasible(platform: PlatformState, solution: WorkingSolution, now_s: float) -> bool:
    """Return True if no changed plan is late. A removal can move a ride into slower traffic."""
    for step in solution.undo_steps[: solution.counters[0].step_count]:
        if get_plan_summary(platform, solution, step.vehicle, now_s).late_count:
            return False
    return True


@kernel
def search_neighbourhoods(
    platform: PlatformState,
    solution: WorkingSolution,
    workspace: NeighbourhoodWorkspace,
    jobs: Array,
    iteration_count: int,
    temperature: float,
    now_s: float,
) -> None:
    """Run `iteration_count` iterations on `solution` at `now_s`, cooling from `temperature`.

    Each works near one of `jobs`. Those alone may be without a vehicle, and serving one more outweighs any
    cost.
    """
    unplanned_jobs = workspace.unplanned_jobs
    unplanned_count = 0
    for job_index in jobs:
        workspace.is_optional[job_index] = True
        unplanned_jobs[unplanned_count] = job_index
        unplanned_count += solution.job_vehicle[job_index] == NONE
    for iteration in range(iteration_count):
        seed_job = jobs[draw_index(workspace.rng_state, len(jobs))]
        if unplanned_count and draw_uniform(workspace.rng_state) < _UNPLANNED_SEED_SHARE:
            seed_job = unplanned_jobs[draw_index(workspace.rng_state, unplanned_count)]
        was_unplanned = solution.job_vehicle[seed_job] == NONE
        cooling = _FINAL_TEMPERATURE_RATIO ** (iteration / iteration_count)
        max_increase = -temperature * cooling * math.log(1 - draw_uniform(workspace.rng_state))
        unplanned_job = _run_iteration(platform, solution, workspace, seed_job, max_increase, now_s)
        if was_unplanned:
            index = 0
            while unplanned_jobs[index] != seed_job:
                index += 1
            unplanned_count -= unplanned_job == NONE
            unplanned_jobs[index] = (
                unplanned_jobs[unplanned_count] if unplanned_job == NONE else unplanned_job
            )
    for job_index in jobs:
        workspace.is_optional[job_index] = False


@kernel
def _run_iteration(
    platform: PlatformState,
    solution: WorkingSolution,
    workspace: NeighbourhoodWorkspace,
    seed_job: int,
    max_increase: float,
    now_s: float,
) -> int:
    """Rebuild the plans near `seed_job`, unless that raises the cost by more than `max_increase`.

    If `seed_job` has no vehicle, returns the job that has none afterwards, or NONE.
    """
    jobs = workspace.removed_jobs
    time_s = get_pickup(platform.stops, seed_job).earliest_s
    time_s += _TIME_SPREAD_S * (2 * draw_uniform(workspace.rng_state) - 0.5)
    candidates = workspace.candidates[
        : _select_candidates(platform, solution, workspace, seed_job, time_s, now_s)
    ]
    is_adding = solution.job_vehicle[seed_job] == NONE
    jobs[0] = seed_job
    job_count = int(is_adding)
    budget = max_increase - TIME_TOLERANCE_S
    for vehicle_index in candidates[: 1 + draw_index(workspace.rng_state, _MAX_STRINGS)]:
        start = job_count
        job_count = _select_string(platform, solution, workspace, vehicle_index, time_s, job_count, now_s)
        if job_count > start and can_add_step(solution):
            budget += remove_jobs(platform, solution, vehicle_index, jobs[start:job_count], now_s)
        else:
            job_count = start

    if len(candidates) > 1 and draw_uniform(workspace.rng_state) < _EXCHANGE_SHARE:
        budget += exchange_tails(
            platform, solution, candidates, workspace.tails, workspace.policy_index, time_s, now_s
        )

    unplanned_job = NONE
    is_accepted = budget > -math.inf
    for index in range(job_count * is_accepted):
        if index or not is_adding:
            other_index = index + draw_index(workspace.rng_state, job_count - index)
            jobs[index], jobs[other_index] = jobs[other_index], jobs[index]
        serves_more = is_adding and unplanned_job == NONE
        max_cost = math.inf if serves_more else budget
        if can_add_step(solution) and insert_lot(
            platform, solution, jobs[index : index + 1], candidates, max_cost, now_s
        ):
            budget -= solution.best[0].cost
        elif serves_more and index and workspace.is_optional[jobs[index]]:
            unplanned_job = jobs[index]
        else:
            is_accepted = False
            break
    is_accepted = is_accepted and (budget > 0 or (is_adding and unplanned_job == NONE))
    is_accepted = is_accepted and _is_feasible(platform, solution, now_s)
    _finish_steps(platform, solution, workspace, is_accepted)
    if is_adding and not is_accepted:
        solution.job_vehicle[seed_job] = NONE
        return seed_job
    return unplanned_job


@inline_kernel
def _select_candidates(
    platform: PlatformState,
    solution: WorkingSolution,
    workspace: NeighbourhoodWorkspace,
    seed_job: int,
    time_s: float,
    now_s: float,
) -> int:
    """List as candidates the vehicle of `seed_job`, then those near it at `time_s`. Return their count."""
    candidates = workspace.candidates
    separation_s = workspace.separation_s
    count = 0
    vehicle_count = _list_vehicles(platform, workspace, time_s - _TIME_SPREAD_S, time_s + _TIME_SPREAD_S)
    for vehicle_index in workspace.fleet[:vehicle_count]:
        own_separation_s = -1.0
        if vehicle_index != solution.job_vehicle[seed_job]:
            node = solution.gaps[find_gap(platform, solution, vehicle_index, time_s, now_s)].node
            own_separation_s = get_base_time_s(platform.router, node, platform.jobs[seed_job].origin) + 1
            own_separation_s *= 0.2 + draw_uniform(workspace.rng_state)
        rank = count
        count = min(count + 1, len(candidates))
        while rank and separation_s[rank - 1] > own_separation_s:
            if rank < count:
                candidates[rank] = candidates[rank - 1]
                separation_s[rank] = separation_s[rank - 1]
            rank -= 1
        if rank < count:
            candidates[rank] = vehicle_index
            separation_s[rank] = own_separation_s
    return count


@inline_kernel
def _select_string(
    platform: PlatformState,
    solution: WorkingSolution,
    workspace: NeighbourhoodWorkspace,
    vehicle_index: int,
    time_s: float,
    job_count: int,
    now_s: float,
) -> int:
    """List after `job_count` the movable jobs of consecutive stops around `time_s`. Return the new count."""
    position = solution.gaps[find_gap(platform, solution, vehicle_index, time_s, now_s)].position
    stop_count = load_plan(platform, solution, vehicle_index, solution.plan)
    length = 1 + draw_index(workspace.rng_state, _MAX_STRING_STOPS)
    start = max(0, min(position - draw_index(workspace.rng_state, length + 1), stop_count - length))
    for stop in solution.plan[start : min(start + length, stop_count)]:
        is_listed = stop.job in workspace.removed_jobs[:job_count]
        if not is_listed and is_movable(platform, stop.job, workspace.policy_index, now_s):
            workspace.removed_jobs[job_count] = stop.job
            job_count += 1
    return job_count
