"""The relocate and swap operators for one job. Each leaves its changes uncommitted, or makes none."""

import math

from dispatchlab.policies.search.fleet_search import search_cells
from dispatchlab.policies.search.plan_insertion import find_best_insertion, set_request
from dispatchlab.policies.search.transaction import insert_request, remove_jobs, roll_back_steps
from dispatchlab.policies.search.vehicle_bound import compute_min_wait_s
from dispatchlab.policies.search.working_solution import WorkingSolution, is_modified, load_plan
from dispatchlab.roads.routing import compute_arrival_s, get_base_time_s
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.linked_lists import NEXT, get_list_head
from dispatchlab.sim.platform_state import PlatformState, is_vehicle_ineligible
from dispatchlab.sim.records import NONE, PICKUP, get_pickup

MIN_GAIN = 5.0  # A smaller gain does not justify changing a driver's plan.
# Only this many leading stops of a plan are swapped, which bounds the search of long plans.
MAX_SWAP_DEPTH = 8
_VEHICLES_PER_SWAP = 5  # Few nearby vehicles have a job that is worth replacing.
_OPEN_JOB_SWAP_FACTOR = 4  # Multiplies the swap limit for an open job.


@kernel
def move_job(
    platform: PlatformState,
    solution: WorkingSolution,
    job: Array,
    swap_jobs: Array,
    max_swap_count: int,
    now_s: float,
) -> None:
    """Move a job to a cheaper position in `solution` at `now_s`, or swap it with another job.

    `job` has its index as the only element, and `swap_jobs` is scratch space for MAX_SWAP_DEPTH indices. An
    open job is only tried in swaps. `max_swap_count` limits how many are tried.
    """
    old_vehicle_index = int(solution.job_vehicle[job[0]])
    budget = math.inf
    if old_vehicle_index == NONE:
        max_swap_count *= _OPEN_JOB_SWAP_FACTOR
    else:
        budget = remove_jobs(platform, solution, old_vehicle_index, job, now_s) - MIN_GAIN
        if budget > 0 and _relocate_job(platform, solution, job, budget, now_s):
            return
    if not (
        budget > 0
        and _swap_job(platform, solution, job, swap_jobs, old_vehicle_index, budget, max_swap_count, now_s)
    ):
        roll_back_steps(platform, solution, solution.counters[0].step_count)


@inline_kernel
def _relocate_job(
    platform: PlatformState, solution: WorkingSolution, job: Array, budget: float, now_s: float
) -> bool:
    search_cells(platform, solution, job, budget, now_s)
    return insert_request(platform, solution, now_s)


@inline_kernel
def _swap_job(
    platform: PlatformState,
    solution: WorkingSolution,
    job: Array,
    swap_jobs: Array,
    old_vehicle_index: int,
    budget: float,
    max_swap_count: int,
    now_s: float,
) -> bool:
    """Replace a waiting job of a nearby vehicle with `job`, if that job can be inserted elsewhere."""
    cells = platform.cells
    pickup = get_pickup(platform.stops, job[0])
    cell = cells.of_node[pickup.node]
    vehicle_quota = _VEHICLES_PER_SWAP * max_swap_count
    # Vehicles in the idle list may have jobs in `solution`.
    for list_rank in range(2 * cells.nearest.shape[1]):
        rank, busy = divmod(list_rank, 2)
        earliest_s = compute_arrival_s(
            platform.router.pace, now_s, cells.bound_s[cell, rank] * platform.min_slowness
        )
        if earliest_s > pickup.latest_s or not _is_within_budget(
            solution, earliest_s - pickup.earliest_s, budget
        ):
            break
        head = get_list_head(platform.nearby, 2 * cells.nearest[cell, rank] + busy)
        vehicle_index = int(platform.nearby[head, NEXT])
        while vehicle_index != head:
            if max_swap_count <= 0 or vehicle_quota == 0:
                return False
            has_jobs = busy == 1 or is_modified(solution, vehicle_index)
            if (
                has_jobs
                and vehicle_index != old_vehicle_index
                and _can_reach_pickup(platform, solution, job[0], vehicle_index, budget, now_s)
            ):
                tried_count, is_swapped = _try_swaps(
                    platform, solution, job, swap_jobs, vehicle_index, budget, now_s
                )
                if is_swapped:
                    return True
                max_swap_count -= tried_count
            vehicle_index = int(platform.nearby[vehicle_index, NEXT])
            vehicle_quota -= has_jobs
    return False


@inline_kernel
def _try_swaps(
    platform: PlatformState,
    solution: WorkingSolution,
    job: Array,
    swap_jobs: Array,
    vehicle_index: int,
    budget: float,
    now_s: float,
) -> tuple[int, bool]:
    """Return the number of jobs of `vehicle_index` whose reinsertion was tried, and whether one succeeded."""
    swap_count = 0
    for stop in solution.plan[
        : min(load_plan(platform, solution, vehicle_index, solution.plan), MAX_SWAP_DEPTH)
    ]:
        if stop.kind == PICKUP and platform.jobs[stop.job].policy_index == platform.jobs[job[0]].policy_index:
            swap_jobs[swap_count] = stop.job
            swap_count += 1
    tried_count = 0
    for index in range(swap_count):
        other_job = swap_jobs[index : index + 1]
        saving = remove_jobs(platform, solution, vehicle_index, other_job, now_s)
        set_request(platform, solution, job, budget)
        find_best_insertion(platform, solution, vehicle_index, now_s)
        is_replaced = insert_request(platform, solution, now_s)
        tried_count += is_replaced
        if is_replaced and _relocate_job(
            platform, solution, other_job, budget - solution.best[0].cost + saving, now_s
        ):
            return tried_count, True
        roll_back_steps(platform, solution, 1 + is_replaced)
    return tried_count, False


@inline_kernel
def _is_within_budget(solution: WorkingSolution, wait_s: float, budget: float) -> bool:
    return wait_s < math.inf and (solution.objective.pickup + solution.objective.dropoff) * wait_s < budget


@inline_kernel
def _can_reach_pickup(
    platform: PlatformState,
    solution: WorkingSolution,
    job_index: int,
    vehicle_index: int,
    budget: float,
    now_s: float,
) -> bool:
    vehicle = platform.vehicles[vehicle_index]
    pickup = get_pickup(platform.stops, job_index)
    wait_s = compute_min_wait_s(
        platform, vehicle, pickup, get_base_time_s(platform.router, vehicle.node, pickup.node), now_s
    )
    return _is_within_budget(solution, wait_s, budget) and not is_vehicle_ineligible(
        platform, job_index, vehicle_index
    )
