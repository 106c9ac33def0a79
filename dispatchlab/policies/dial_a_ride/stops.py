"""Placing the jobs of riders who walk: each with the pair of stops that costs least in the timetable."""

import math

from dispatchlab.policies.dial_a_ride.timetable import Timetable, copy_job_stops
from dispatchlab.policies.search.neighbourhood_search import NeighbourhoodWorkspace, insert_job, place_jobs
from dispatchlab.policies.search.stop_search import compute_stop_cost
from dispatchlab.policies.search.transaction import roll_back_steps
from dispatchlab.policies.search.working_solution import WorkingSolution
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import kernel
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import NONE
from dispatchlab.sim.stop_choice import NO_PAIR, may_change_stops, set_best_stops, set_next_stops


@kernel
def place_walking_jobs(
    platform: PlatformState,
    timetable: Timetable,
    planning: PlatformState,
    solution: WorkingSolution,
    workspace: NeighbourhoodWorkspace,
    jobs: Array,
    now_s: float,
) -> None:
    """Choose the stops on `platform` of each of `jobs`, which have no plan, and place it in `solution`.

    `planning` is the planning state of `timetable` at `now_s`, and `workspace` is that of the search.
    """
    for index, job_index in enumerate(jobs):
        job = jobs[index : index + 1]
        if may_change_stops(platform, job_index):
            min_cost = math.inf
            best_pair = NO_PAIR
            pair = set_next_stops(platform, job_index, NO_PAIR, now_s)
            while pair[0] != NONE:
                copy_job_stops(platform, timetable, job)
                pair_cost = compute_stop_cost(platform, solution.objective, job_index)
                if insert_job(planning, solution, workspace, job, min_cost - pair_cost, now_s):
                    min_cost = pair_cost + solution.best[0].cost
                    best_pair = pair
                    roll_back_steps(planning, solution, 1)
                    solution.job_vehicle[job_index] = NONE
                pair = set_next_stops(platform, job_index, pair, now_s)
            set_best_stops(platform, job_index, best_pair, now_s)
        copy_job_stops(platform, timetable, job)
        place_jobs(planning, solution, workspace, job, now_s)
