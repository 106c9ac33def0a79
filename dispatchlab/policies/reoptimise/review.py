"""One round of local search: a move is tried for each due job, and then each modified plan is reordered."""

from typing import NamedTuple

import numpy as np

from dispatchlab.policies.routes.exact import LabelTable, create_label_table, solve_batch
from dispatchlab.policies.routes.problems import Problems, new_problems
from dispatchlab.policies.search.moves import MAX_SWAP_DEPTH, MIN_GAIN, move_job
from dispatchlab.policies.search.reordering import apply_reordering, build_reordering_problem
from dispatchlab.policies.search.transaction import commit_or_rollback, request_step_etas
from dispatchlab.policies.search.working_solution import (
    ETAS_REQUESTED,
    WorkingSolution,
    flush_plans,
    is_modified,
)
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import kernel
from dispatchlab.sim.eta_cache import is_eta_cache_enabled
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import NONE, PICKUP

# A pickup later in a plan is not reviewed, which bounds the cost of long queues.
_MAX_REVIEW_DEPTH = 16
_MAX_REORDERED_STOPS = 12
_MAX_LABEL_COUNT = 4096  # A plan that needs more keeps the best order found so far.


class Review(NamedTuple):
    """The buffers and the progress of one round."""

    solution: WorkingSolution
    swap_jobs: Array
    problems: Problems
    table: LabelTable
    max_swap_count: int
    waiting: Array
    done_count: Array  # One element: the number of jobs, and then of plans, processed in this round.


def create_review(platform: PlatformState, solution: WorkingSolution, max_swap_count: int) -> Review:
    """Allocate a review that continues from the plans of `solution`, with `max_swap_count` swaps per job.

    It has no finalists, because an ETA predictor checks whole changes instead.
    """
    solution = solution._replace(finalists=solution.finalists[:0])
    return Review(
        solution,
        np.empty(MAX_SWAP_DEPTH, np.int64),
        new_problems(1, _MAX_REORDERED_STOPS, distances=True),
        create_label_table(_MAX_LABEL_COUNT),
        max_swap_count,
        np.empty(len(platform.jobs), np.int64),
        np.zeros(1, np.int64),
    )


@kernel
def list_waiting_jobs(platform: PlatformState, review: Review, policy_index: int) -> int:
    """List in `review.waiting` the reviewable jobs of `policy_index`, and return their count.

    Also record the vehicle of each of its jobs that is not yet picked up.
    """
    solution = review.solution
    waiting_count = 0
    for vehicle_index in range(len(platform.vehicles)):
        has_own_plan = is_modified(solution, vehicle_index)
        stops = solution.stops if has_own_plan else platform.stops
        stop_id = (
            solution.plans[vehicle_index].first_stop
            if has_own_plan
            else platform.vehicles[vehicle_index].first_stop
        )
        depth = 0
        while stop_id != NONE:
            stop = stops[stop_id]
            if stop.kind == PICKUP and platform.jobs[stop.job].policy_index == policy_index:
                review.waiting[waiting_count] = stop.job
                solution.job_vehicle[stop.job] = vehicle_index
                waiting_count += depth < _MAX_REVIEW_DEPTH
            stop_id = stop.next
            depth = depth + 1
    return waiting_count


@kernel
def improve_solution(platform: PlatformState, review: Review, jobs: Array, now_s: float) -> int:
    """Run one round of `review` over `jobs` at `now_s`, flush the solution, and return the row count.

    After returning ETAS_REQUESTED, the next call resumes the round.
    """
    solution = review.solution
    counters = solution.counters[0]
    while True:
        if counters.step_count:
            commit_or_rollback(platform, solution, MIN_GAIN, now_s)
        done_count = review.done_count[0]
        if done_count == len(jobs) + solution.counters[0].modified_count:
            review.done_count[0] = 0
            return flush_plans(platform, solution)
        review.done_count[0] += 1
        if done_count < len(jobs):
            job = jobs[done_count : done_count + 1]
            move_job(platform, solution, job, review.swap_jobs, review.max_swap_count, now_s)
        else:
            vehicle_index = solution.modified_vehicles[done_count - len(jobs)]
            if build_reordering_problem(platform, solution, review.problems, vehicle_index, now_s):
                solve_batch(review.problems, 1, review.table)
                apply_reordering(platform, solution, review.problems, vehicle_index, now_s)
        if counters.step_count and is_eta_cache_enabled(platform.eta_cache):
            request_step_etas(platform, solution, now_s)
            if platform.eta_cache.counters[0].request_count:
                return ETAS_REQUESTED
