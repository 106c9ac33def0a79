"""The choice of a walking rider's stops: the pair whose insertion, trip time and walking cost least."""

import math

from dispatchlab.policies.search.fleet_search import search_cells
from dispatchlab.policies.search.objective import Objective, compute_ideal_cost
from dispatchlab.policies.search.working_solution import WorkingSolution
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import NONE
from dispatchlab.sim.stop_choice import NO_PAIR, set_best_stops, set_next_stops


@kernel
def choose_stops(platform: PlatformState, solution: WorkingSolution, job: Array, now_s: float) -> None:
    """Give a job the stops with the cheapest insertion into `solution` at `now_s`, or else its nearest.

    `job` has its index as the only element. It must be in no plan, and `may_change_stops` must be True.
    """
    job_index = job[0]
    min_cost = math.inf
    best_pair = NO_PAIR
    pair = set_next_stops(platform, job_index, NO_PAIR, now_s)
    while pair[0] != NONE:
        pair_cost = compute_stop_cost(platform, solution.objective, job_index)
        if pair_cost < min_cost:
            search_cells(platform, solution, job, min_cost - pair_cost, now_s)
            cost = pair_cost + _get_insertion_cost(solution)
            if cost < min_cost:
                min_cost = cost
                best_pair = pair
        pair = set_next_stops(platform, job_index, pair, now_s)
    set_best_stops(platform, job_index, best_pair, now_s)


@inline_kernel
def compute_stop_cost(platform: PlatformState, objective: Objective, job_index: int) -> float:
    """Return what the current stops of `job_index` of `platform` cost under `objective`, besides insertion.

    That is the trip with no wait or detour, as far as the door, and the effort of walking.
    """
    walk = platform.walking.walks[job_index]
    effort_cost = objective.drive * platform.walking.weight * (walk.pickup_walk_s + walk.dropoff_walk_s)
    trip_cost = compute_ideal_cost(platform, objective, job_index) + objective.dropoff * walk.dropoff_walk_s
    return float(trip_cost + effort_cost)


@inline_kernel
def _get_insertion_cost(solution: WorkingSolution) -> float:
    """Return the cost of the cheapest insertion that the last search of `solution` found, or infinity."""
    if solution.best[0].vehicle == NONE:
        return math.inf
    cost: float = solution.best[0].cost  # With finalists, this includes their margin.
    for finalist in solution.finalists[: solution.counters[0].finalist_count]:
        cost = min(cost, finalist.cost)
    return cost
