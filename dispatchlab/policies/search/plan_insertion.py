"""The cheapest insertion of a request into one vehicle's plan.

A request is one job, or several that travel together. Each pair of gaps for its pickup and its drop-off has a
cheap lower bound on the cost. Pairs go to the schedule evaluator in order of that bound.
"""

import math
from typing import Any, NamedTuple

from dispatchlab.policies.search.objective import (
    compute_ideal_cost,
    compute_ideal_dropoff_s,
    get_drive_cost,
    get_visit_cost,
)
from dispatchlab.policies.search.plan_summary import (
    evaluate_plan,
    get_min_visit_cost,
    get_plan_cost,
    get_plan_summary,
)
from dispatchlab.policies.search.working_solution import WorkingSolution, load_plan
from dispatchlab.roads.routing import get_base_time_from_s, get_base_time_s
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.loads import (
    LOAD_TOLERANCE,
    NO_LOAD,
    add_loads,
    compute_overload,
    get_load,
    get_size,
    set_load,
)
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import NONE, TIME_TOLERANCE_S, get_dropoff, get_pickup
from dispatchlab.sim.schedule import estimate_arrival_s

# The search of one plan ends once its feasible trials add up to this many stops, or after this many trials.
_MAX_FEASIBLE_STOPS = 128
_MAX_TRIALS = 128


class _Pair(NamedTuple):
    """Gaps for the pickup and the drop-off, with a lower bound on their cost. Pairs sort by that bound."""

    min_cost: float
    pickup_gap: int
    dropoff_gap: int


class _Detour(NamedTuple):
    """Lower bounds on the cost of one more visit, and on the delay to later stops."""

    cost: float
    delay_s: float


class _Rates(NamedTuple):
    """What one base second of a new drive amounts to."""

    eta_ratio: float
    cost: float
    min_delay_s: float
    min_delay_ratio: float


@kernel
def set_request(platform: PlatformState, solution: WorkingSolution, jobs: Array, max_cost: float) -> None:
    """Start a search in `solution` for an insertion of `jobs` of `platform` that costs under `max_cost`."""
    request = solution.request[0]
    first_job = platform.jobs[jobs[0]]
    request.job_count = len(jobs)
    request.origin = first_job.origin
    request.destination = first_job.destination
    request.direct_base_s = first_job.direct_base_s
    request.setup_s = (
        min(first_job.pickup_approach_s, first_job.dropoff_approach_s) if platform.has_docks else 0.0
    )
    request.ready_s = request.pickup_by_s = request.dropoff_by_s = math.inf
    request.due_s = request.ideal_dropoff_s = -math.inf
    request.loading_s = request.unloading_s = request.ideal_cost = 0.0
    size = NO_LOAD
    for index, job_index in enumerate(jobs):
        job = platform.jobs[job_index]
        solution.request_jobs[index] = job_index
        size = add_loads(size, get_size(job))
        request.ready_s = min(request.ready_s, get_pickup(platform.stops, job_index).earliest_s)
        request.pickup_by_s = min(request.pickup_by_s, job.pickup_by_s + TIME_TOLERANCE_S)
        request.dropoff_by_s = min(request.dropoff_by_s, job.dropoff_by_s + TIME_TOLERANCE_S)
        request.due_s = max(request.due_s, job.due_s if solution.objective.late else math.inf)
        request.loading_s += job.loading_s if job.site == NONE else 0.0  # A store's orders share one loading.
        request.unloading_s += job.unloading_s
        request.ideal_dropoff_s = max(request.ideal_dropoff_s, compute_ideal_dropoff_s(platform, job_index))
        request.ideal_cost += compute_ideal_cost(platform, solution.objective, job_index)
    set_load(request, size)
    solution.best[0].cost = max_cost
    solution.best[0].vehicle = NONE
    solution.counters[0].finalist_count = 0


@kernel
def find_best_insertion(
    platform: PlatformState, solution: WorkingSolution, vehicle_index: int, now_s: float
) -> None:
    """Update `solution.best` with any cheaper insertion of the request into the plan of `vehicle_index`."""
    summary = get_plan_summary(platform, solution, vehicle_index, now_s)
    if summary.late_count and not solution.limits.extends_late_plans:
        return
    best = solution.best[0]
    gaps = solution.gaps[summary.first_gap : summary.first_gap + summary.gap_count]
    while len(gaps) and _bound_dropoff_cost(solution, gaps[-1].leave_s) >= best.cost:
        gaps = gaps[:-1]
    # Skip the gaps in which waiting for the request would make a later stop late.
    while len(gaps) > 1 and gaps[1].leave_s + gaps[1].slack_s < solution.request[0].ready_s:
        gaps = gaps[1:]
    pair = _Pair(-math.inf, NONE, NONE)
    feasible_stop_count = 0
    for _ in range(_MAX_TRIALS):
        pair, next_min_cost = _find_next_pair(platform, solution, vehicle_index, gaps, pair, now_s)
        if pair.pickup_gap == NONE:
            return
        positions = int(gaps[pair.pickup_gap].position), int(gaps[pair.dropoff_gap].position)
        if try_insertion(platform, solution, vehicle_index, positions, now_s):
            feasible_stop_count += summary.stop_count
        if next_min_cost >= best.cost - TIME_TOLERANCE_S or feasible_stop_count >= _MAX_FEASIBLE_STOPS:
            return


@inline_kernel
def _bound_dropoff_cost(solution: WorkingSolution, dropoff_s: float) -> float:
    """Return a lower bound on the request's own cost if it is dropped off at `dropoff_s` or later."""
    request = solution.request[0]
    objective = solution.objective
    if dropoff_s > request.dropoff_by_s:
        return math.inf
    cost = (objective.dropoff + min(0.0, objective.pickup)) * max(0.0, dropoff_s - request.ideal_dropoff_s)
    return float(request.job_count * (cost + objective.late * max(0.0, dropoff_s - request.due_s)))


@inline_kernel
def _find_next_pair(
    platform: PlatformState,
    solution: WorkingSolution,
    vehicle_index: int,
    gaps: Array,
    previous: _Pair,
    now_s: float,
) -> tuple[_Pair, float]:
    """Return the first pair after `previous` that may beat the best insertion, and the next one's bound."""
    vehicle = platform.vehicles[vehicle_index]
    summary = solution.plans[vehicle_index]
    request = solution.request[0]
    objective = solution.objective
    options = solution.dropoff_options
    eta_ratio = platform.eta_cache.counters[0].mean_ratio
    drive_cost = get_drive_cost(platform, objective, vehicle, now_s)
    rates = _Rates(eta_ratio, drive_cost, summary.min_pace * vehicle.slowness, summary.min_delay_ratio)
    direct_base_s = request.direct_base_s * eta_ratio
    first = _Pair(solution.best[0].cost - TIME_TOLERANCE_S, NONE, NONE)
    max_cost = first.min_cost  # The bound of the second pair.
    pickup_by_s = min(request.pickup_by_s, vehicle.shift_end_s + TIME_TOLERANCE_S)
    min_dropoff_cost = get_min_visit_cost(solution, vehicle_index, request.destination) * (
        request.origin != request.destination
    )
    are_dropoffs_measured = False
    for pickup_gap in range(len(gaps)):
        gap = gaps[pickup_gap]
        if gap.leave_s > pickup_by_s:
            break
        if _is_full(solution, vehicle, gap):
            continue
        pickup_ends = gap.docked_node, request.origin
        if (
            platform.has_docks
            and _price_detour(platform, solution, rates, gap, pickup_ends, 0.0, request.loading_s).cost
            >= max_cost - min_dropoff_cost
        ):
            continue  # The visit alone costs too much.
        to_pickup_s = get_base_time_s(platform.router, gap.node, request.origin) * eta_ratio
        arrival_s = estimate_arrival_s(platform, vehicle, gap.leave_s, to_pickup_s)
        queue_s = _estimate_queue_s(platform, gap, pickup_ends, arrival_s)
        setup_s = request.setup_s * (gap.docked_node != request.origin)
        pickup_s = max(arrival_s + queue_s + setup_s, request.ready_s)
        own_cost = request.job_count * (objective.pickup + objective.dropoff) * (pickup_s - request.ready_s)
        own_cost += min_dropoff_cost
        if objective.late:
            own_cost += (
                request.job_count * objective.late * max(0.0, pickup_s + request.loading_s - request.due_s)
            )
        if pickup_s > pickup_by_s or own_cost >= max_cost:
            continue
        onward_s = _get_onward_base_s(platform, request.origin, gap) * eta_ratio
        added_s = to_pickup_s + onward_s - gap.drive_base_s
        stay_s = pickup_s - arrival_s - setup_s + request.loading_s
        pickup = _price_detour(platform, solution, rates, gap, pickup_ends, added_s, stay_s)
        if pickup.delay_s > gap.slack_s or own_cost + pickup.cost >= max_cost:
            continue
        if not are_dropoffs_measured:
            _measure_dropoffs(platform, solution, vehicle, rates, gaps, pickup_gap + 1)
            are_dropoffs_measured = True

        pickup_cost = pickup.cost + request.job_count * objective.pickup * pickup_s - request.ideal_cost
        direct_s = estimate_arrival_s(platform, vehicle, pickup_s + request.loading_s, direct_base_s)
        carried_delay_s = max(0.0, pickup.delay_s * rates.min_delay_ratio - summary.wait_s)
        carried_cost = request.job_count * objective.dropoff * carried_delay_s
        for dropoff_gap in range(pickup_gap, len(gaps)):
            if dropoff_gap == pickup_gap:
                added_s = (
                    direct_base_s
                    + _get_onward_base_s(platform, request.destination, gap) * eta_ratio
                    - onward_s
                )
                ends = request.origin, request.destination
                dropoff_s, dropoff = _price_dropoff(platform, solution, rates, gap, ends, added_s, direct_s)
            else:
                option = options[dropoff_gap]
                if pickup_cost + carried_cost + option.min_later_cost >= max_cost or _is_full(
                    solution, vehicle, gaps[dropoff_gap]
                ):
                    break
                dropoff = _Detour(option.cost, option.delay_s)
                dropoff_s = max(direct_s, option.start_s + carried_delay_s)
            time_cost = objective.dropoff * dropoff_s + objective.late * max(0.0, dropoff_s - request.due_s)
            pair = _Pair(pickup_cost + dropoff.cost + request.job_count * time_cost, pickup_gap, dropoff_gap)
            is_on_time = (
                dropoff_s <= request.dropoff_by_s
                and carried_delay_s + dropoff.delay_s <= gaps[dropoff_gap].slack_s
            )
            if is_on_time and pair.min_cost < max_cost and pair > previous:
                max_cost = max(pair.min_cost, first.min_cost)
                first = pair if pair.min_cost < first.min_cost else first
    return first, max_cost


@inline_kernel
def _is_full(solution: WorkingSolution, vehicle: Any, gap: Any) -> bool:
    if gap.load > LOAD_TOLERANCE and not solution.limits.shares_rides:
        return True
    return compute_overload(add_loads(get_load(gap), get_load(solution.request[0])), vehicle) > 0


@inline_kernel
def _estimate_queue_s(platform: PlatformState, gap: Any, ends: Any, arrival_s: float) -> float:
    """Return the forecast wait for a dock from `arrival_s`, for a stop in `gap` that shares no visit."""
    docked_node, node = ends
    node_free_s = platform.queue_forecast.node_free_s
    if not len(node_free_s) or node == docked_node or node == gap.next_node:
        return 0.0
    return float(max(0.0, node_free_s[node] - arrival_s))


@inline_kernel
def _get_onward_base_s(platform: PlatformState, node: int, gap: Any) -> float:
    return 0.0 if gap.next_node == NONE else get_base_time_from_s(platform.router, node, gap.next_node)


@inline_kernel
def _price_detour(
    platform: PlatformState,
    solution: WorkingSolution,
    rates: _Rates,
    gap: Any,
    ends: Any,
    added_base_s: float,
    stay_s: float,
) -> _Detour:
    """Price a stop in `gap`. `ends` are the node where the vehicle holds a dock, and the stop's node."""
    cost = rates.cost * added_base_s
    if platform.has_docks:
        docked_node, node = ends
        own_visit_count = int(node != docked_node)
        next_visit_count = (
            0 if gap.next_node == NONE else int(gap.next_node != node) - int(gap.next_node != docked_node)
        )
        stay_s += solution.request[0].setup_s * (own_visit_count + next_visit_count)
        cost += own_visit_count * get_visit_cost(solution.visit_costs, node)
        cost += next_visit_count * get_visit_cost(solution.visit_costs, gap.next_node)
    delay_s = rates.min_delay_s * added_base_s + rates.min_delay_ratio * stay_s
    cost += gap.delay_cost * delay_s + solution.objective.late * max(0.0, delay_s - gap.due_slack_s)
    return _Detour(cost, delay_s)


@inline_kernel
def _price_dropoff(
    platform: PlatformState,
    solution: WorkingSolution,
    rates: _Rates,
    gap: Any,
    ends: Any,
    added_base_s: float,
    arrival_s: float,
) -> tuple[float, _Detour]:
    """Return when a drop-off in `gap` starts after `arrival_s`, and its detour as in `_price_detour`."""
    request = solution.request[0]
    queue_s = _estimate_queue_s(platform, gap, ends, arrival_s)
    detour = _price_detour(platform, solution, rates, gap, ends, added_base_s, queue_s + request.unloading_s)
    return arrival_s + queue_s + request.setup_s * (ends[0] != ends[1]), detour


@inline_kernel
def _measure_dropoffs(
    platform: PlatformState,
    solution: WorkingSolution,
    vehicle: Any,
    rates: _Rates,
    gaps: Array,
    first_gap: int,
) -> None:
    """Fill the drop-off options of `solution` for `gaps` from `first_gap` on."""
    request = solution.request[0]
    node = request.destination
    min_later_cost = math.inf
    for gap_index in range(len(gaps) - 1, first_gap - 1, -1):
        gap = gaps[gap_index]
        option = solution.dropoff_options[gap_index]
        to_dropoff_s = get_base_time_s(platform.router, gap.node, node) * rates.eta_ratio
        added_s = to_dropoff_s + _get_onward_base_s(platform, node, gap) * rates.eta_ratio - gap.drive_base_s
        arrival_s = estimate_arrival_s(platform, vehicle, gap.leave_s, to_dropoff_s)
        ends = gap.docked_node, node
        option.start_s, (option.cost, option.delay_s) = _price_dropoff(
            platform, solution, rates, gap, ends, added_s, arrival_s
        )
        min_later_cost = min(
            min_later_cost, option.cost + request.job_count * solution.objective.dropoff * option.start_s
        )
        option.min_later_cost = min_later_cost


@kernel
def build_trial_plan(
    platform: PlatformState, solution: WorkingSolution, vehicle_index: int, positions: tuple[int, int]
) -> int:
    """Write the plan of `vehicle_index` to `solution.trial` with the request inserted, and return its length.

    The pickups and the drop-offs go before the stops that are now at the two `positions`.
    """
    trial = solution.trial
    job_count = solution.request[0].job_count
    pickup_position, dropoff_position = positions
    stop_count = load_plan(platform, solution, vehicle_index, trial)
    for position in range(stop_count - 1, pickup_position - 1, -1):
        trial[position + job_count * (1 + (position >= dropoff_position))] = trial[position]
    for index, job_index in enumerate(solution.request_jobs[:job_count]):
        trial[pickup_position + index] = get_pickup(platform.stops, job_index)
        trial[dropoff_position + job_count + index] = get_dropoff(platform.stops, job_index)
    return int(stop_count + 2 * job_count)


@kernel
def try_insertion(
    platform: PlatformState,
    solution: WorkingSolution,
    vehicle_index: int,
    positions: tuple[int, int],
    now_s: float,
) -> bool:
    """Make the insertion at `positions` in `vehicle_index` the best of `solution`, if cheaper at `now_s`.

    Return True if it is feasible: it makes no further stop late.
    """
    best = solution.best[0]
    trial = solution.trial[: build_trial_plan(platform, solution, vehicle_index, positions)]
    cost, late_count = evaluate_plan(platform, solution, vehicle_index, trial, now_s)
    if late_count > solution.plans[vehicle_index].late_count * solution.limits.extends_late_plans:
        return False
    cost -= get_plan_cost(platform, solution, vehicle_index, now_s) + solution.request[0].ideal_cost
    if cost < best.cost - TIME_TOLERANCE_S:
        best.cost = cost
        best.vehicle = vehicle_index
        best.pickup_position, best.dropoff_position = positions
    return bool(cost < math.inf)


@inline_kernel
def get_positions(insertion: Any) -> tuple[int, int]:
    """Return the pickup's and the drop-off's positions in the INSERTION record `insertion`."""
    return insertion.pickup_position, insertion.dropoff_position
