"""Search of the fleet for the cheapest insertion of one job."""

import math
from typing import Any

from dispatchlab.policies.search.plan_insertion import (
    build_trial_plan,
    find_best_insertion,
    get_positions,
    set_request,
    try_insertion,
)
from dispatchlab.policies.search.vehicle_bound import bound_vehicle_cost, prepare_plan_bounds
from dispatchlab.policies.search.working_solution import (
    WorkingSolution,
    get_mask_bit,
    is_available,
    is_modified,
)
from dispatchlab.roads.routing import compute_arrival_s, get_pace, prefetch_drives
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.runtime.prefetch import prefetch_array, prefetch_element
from dispatchlab.sim.linked_lists import NEXT, get_list_head
from dispatchlab.sim.loads import add_loads, compute_overload, get_load
from dispatchlab.sim.platform_state import PlatformState, is_vehicle_ineligible
from dispatchlab.sim.records import NONE, TIME_TOLERANCE_S
from dispatchlab.sim.schedule import request_plan_etas

_FALLBACK_CANDIDATE_FACTOR = 8  # Multiplies the candidate limit until a feasible insertion is found.
_BATCH_SIZE = 16  # Candidates are collected and prefetched about this many at a time.
_MAX_MASKED_VEHICLES = 64
_PREFETCHED_CELL_COUNT = 32
_FINALIST_MARGIN_S = 45.0  # A finalist's cost is within this margin of the best.


@kernel
def search_cells(
    platform: PlatformState, solution: WorkingSolution, job: Array, max_cost: float, now_s: float
) -> None:
    """Store in `solution.best` the cheapest insertion of a job below `max_cost`, if one is found.

    `job` has its index as the only element. The vehicles of `platform` are tried nearest first at `now_s`,
    until the lower bound on the cost excludes the rest or the candidate limit is reached.
    """
    set_request(platform, solution, job, max_cost)
    cells = platform.cells
    best = solution.best[0]
    request = solution.request[0]
    limits = solution.limits
    wait_weight = solution.objective.pickup + solution.objective.dropoff
    drive_cost = solution.objective.drive * get_pace(platform.router.pace, now_s) * platform.min_slowness
    cell = cells.of_node[request.origin]
    prefetch_array(cells.nearest[cell, :_PREFETCHED_CELL_COUNT])
    prefetch_array(cells.bound_s[cell, :_PREFETCHED_CELL_COUNT])
    prepare_plan_bounds(platform, solution, now_s)
    modified_cell_mask = _mask_modified_cells(platform, solution)
    idle_count = 0
    busy_count = 0
    batch_size = 0
    for rank in range(cells.nearest.shape[1]):
        bound_s = cells.bound_s[cell, rank]
        earliest_s = compute_arrival_s(platform.router.pace, now_s, bound_s * platform.min_slowness)
        min_cost = wait_weight * max(0.0, earliest_s - request.ready_s)
        limit = limits.candidate_count * (_FALLBACK_CANDIDATE_FACTOR if best.cost == math.inf else 1)
        try_idle = (
            idle_count < limit and min_cost + drive_cost * (bound_s + request.direct_base_s) < best.cost
        )
        try_busy = limits.shares_vehicles and busy_count < limit and min_cost < best.cost
        if earliest_s > request.pickup_by_s or not (try_idle or try_busy):
            break
        idle_list = 2 * cells.nearest[cell, rank]
        # Vehicles in the idle list may have plans in `solution`, and so cost less than the idle lower bound.
        if try_idle or modified_cell_mask & get_mask_bit(cells.nearest[cell, rank]):
            added_count = _collect_candidates(
                platform, solution, idle_list, batch_size, limit - idle_count, not try_idle
            )
            idle_count += added_count
            batch_size += added_count
        if try_busy:
            added_count = _collect_candidates(
                platform, solution, idle_list + 1, batch_size, limit - busy_count, False
            )
            busy_count += added_count
            batch_size += added_count
        # Without sharing, the first vehicle found usually ends the search.
        if batch_size >= (min(_BATCH_SIZE, limits.candidate_count) if limits.shares_vehicles else 1):
            _try_candidates(platform, solution, solution.candidates[:batch_size], now_s)
            batch_size = 0
    _try_candidates(platform, solution, solution.candidates[:batch_size], now_s)


@inline_kernel
def _mask_modified_cells(platform: PlatformState, solution: WorkingSolution) -> int:
    """Return a Bloom filter of the cells whose idle lists have a vehicle with a plan in `solution`."""
    modified_count = solution.counters[0].modified_count
    if modified_count > _MAX_MASKED_VEHICLES:
        return ~0
    mask = 0
    for vehicle_index in solution.modified_vehicles[:modified_count]:
        vehicle = platform.vehicles[vehicle_index]
        if not vehicle.job_count:
            mask |= get_mask_bit(platform.cells.of_node[vehicle.node])
    return mask


@inline_kernel
def _collect_candidates(
    platform: PlatformState,
    solution: WorkingSolution,
    list_index: int,
    start: int,
    quota: int,
    only_modified: bool,
) -> int:
    """Write up to `quota` vehicles of list `list_index` to the candidates from `start`. Return the count.

    If `only_modified`, skip those that have no plan of their own in `solution`.
    """
    head = get_list_head(platform.nearby, list_index)
    size = get_load(solution.request[0])
    fits_all = max(add_loads(size, solution.min_capacity, -1.0)) <= 0  # Then no record is read yet.
    count = 0
    vehicle_index = platform.nearby[head, NEXT]
    while vehicle_index != head and count < quota:
        fits = fits_all or compute_overload(size, platform.vehicles[vehicle_index]) == 0
        if (
            fits
            and is_available(solution, vehicle_index)
            and (not only_modified or is_modified(solution, vehicle_index))
        ):
            prefetch_element(platform.vehicles, vehicle_index)
            prefetch_element(solution.plans, vehicle_index)
            solution.candidates[start + count] = vehicle_index
            count += 1
        vehicle_index = platform.nearby[vehicle_index, NEXT]
    return count


@kernel
def _try_candidates(
    platform: PlatformState, solution: WorkingSolution, vehicles: Array, now_s: float
) -> None:
    """Try those of `vehicles` whose lower bound is below the best cost, beginning with the lowest."""
    _prefetch_plans(platform, solution, vehicles)
    min_costs = solution.min_costs
    lowest_index = 0
    for index, vehicle_index in enumerate(vehicles):
        min_costs[index] = bound_vehicle_cost(platform, solution, vehicle_index, now_s)
        lowest_index = index if min_costs[index] < min_costs[lowest_index] else lowest_index
    if len(solution.finalists):  # Nearest first, so that near vehicles are among the finalists too.
        lowest_index = 0
    for rank in range(len(vehicles)):
        index = rank - (rank <= lowest_index) if rank else lowest_index
        if min_costs[index] < solution.best[0].cost - TIME_TOLERANCE_S:
            _try_vehicle(platform, solution, vehicles[index], now_s)


@inline_kernel
def _try_vehicle(
    platform: PlatformState, solution: WorkingSolution, vehicle_index: int, now_s: float
) -> None:
    request = solution.request[0]
    prefetch_element(platform.stops, platform.vehicles[vehicle_index].first_stop)
    start, end = _get_first_gap_range(solution.plans[vehicle_index])
    for gap in solution.gaps[start:end]:
        prefetch_drives(platform.router, gap.node, request.origin, gap.next_node)
        prefetch_drives(platform.router, gap.node, request.destination, gap.next_node)
    if not is_vehicle_ineligible(platform, solution.request_jobs[0], vehicle_index):
        find_best_insertion(platform, solution, vehicle_index, now_s)
        if len(solution.finalists) and solution.best[0].vehicle == vehicle_index:
            _add_finalist(solution)


@inline_kernel
def _prefetch_plans(platform: PlatformState, solution: WorkingSolution, vehicles: Array) -> None:
    """Prefetch what `bound_vehicle_cost` reads for each of `vehicles`, beyond its own records."""
    for vehicle_index in vehicles:
        vehicle = platform.vehicles[vehicle_index]
        summary = solution.plans[vehicle_index]
        if vehicle.first_stop != NONE:
            start, end = _get_first_gap_range(summary)
            prefetch_array(solution.gaps[start:end])
            if summary.plan_version != vehicle.plan_version:
                prefetch_array(platform.stops[vehicle.first_stop : vehicle.first_stop + 1])
        else:
            prefetch_drives(platform.router, vehicle.node, solution.request[0].origin, vehicle.node)


@inline_kernel
def _get_first_gap_range(summary: Any) -> tuple[int, int]:
    """Return the start and the end of the gaps to prefetch for the PLAN record `summary`."""
    return summary.first_gap, summary.first_gap + min(summary.gap_count, _BATCH_SIZE)


@kernel
def _add_finalist(solution: WorkingSolution) -> None:
    """Store the best insertion as a finalist, replacing the worst, and relax the bound by the margin."""
    best = solution.best[0]
    counters = solution.counters[0]
    finalists = solution.finalists
    rank = counters.finalist_count
    if rank == len(finalists):
        rank = 0
        for other_rank in range(len(finalists)):
            rank = other_rank if finalists[other_rank].cost > finalists[rank].cost else rank
    counters.finalist_count = max(counters.finalist_count, rank + 1)
    finalists[rank] = best
    min_cost = math.inf
    max_cost = -math.inf if counters.finalist_count == len(finalists) else math.inf
    for finalist in finalists[: counters.finalist_count]:
        min_cost = min(min_cost, finalist.cost)
        max_cost = max(max_cost, finalist.cost)
    best.cost = min(
        max_cost,
        min_cost
        + _FINALIST_MARGIN_S
        * (solution.objective.drive + solution.objective.pickup + solution.objective.dropoff),
    )


@kernel
def request_finalist_etas(platform: PlatformState, solution: WorkingSolution, now_s: float) -> None:
    """Request the ETAs, from `now_s`, of the plans that the finalists in `solution` would make."""
    for finalist in solution.finalists[: solution.counters[0].finalist_count]:
        stop_count = build_trial_plan(platform, solution, finalist.vehicle, get_positions(finalist))
        request_plan_etas(platform, finalist.vehicle, solution.trial, stop_count, now_s)


@kernel
def rescore_finalists(platform: PlatformState, solution: WorkingSolution, now_s: float) -> None:
    """Store in `solution.best` the best feasible finalist at `now_s`, timed with predicted ETAs."""
    solution.best[0].cost = math.inf
    solution.best[0].vehicle = NONE
    for finalist in solution.finalists[: solution.counters[0].finalist_count]:
        try_insertion(platform, solution, finalist.vehicle, get_positions(finalist), now_s)
