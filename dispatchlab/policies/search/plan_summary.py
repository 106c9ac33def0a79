"""A plan's cost, and its gaps: a compact, contiguous summary from which insertions are bounded.

A summary stays valid while its vehicle keeps to schedule, so a search times few plans.
"""

import math
from typing import Any

from dispatchlab.policies.search.objective import (
    compute_lateness_s,
    get_drive_cost,
    get_time_weight,
    get_visit_cost,
)
from dispatchlab.policies.search.working_solution import (
    MIN_GAP_CAPACITY,
    WorkingSolution,
    get_mask_bit,
    is_modified,
    load_plan,
)
from dispatchlab.roads.routing import compute_pace_range
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.loads import add_loads, get_load, get_load_change, set_load
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import NONE, TIME_TOLERANCE_S
from dispatchlab.sim.rules import TIME_LIMIT, VALID
from dispatchlab.sim.schedule import estimate_arrival_s, get_latest_start_s, recompute_plan

_GAPS_PER_VEHICLE = 24  # Older summaries are discarded beyond this, so that the rest stay in the CPU's cache.
_PACE_MARGIN_S = 1800.0  # How much an insertion is assumed to lengthen a plan, at most.


@kernel
def evaluate_plan(
    platform: PlatformState, solution: WorkingSolution, vehicle_index: int, plan: Array, now_s: float
) -> tuple[float, int]:
    """Time `plan` for `vehicle_index` of `platform` at `now_s`. Return its cost and its count of late stops.

    The cost follows the objective of `solution`, and is infinite if the engine would refuse the plan.
    """
    vehicle = platform.vehicles[vehicle_index]
    objective = solution.objective
    recompute_plan(platform, vehicle, plan, len(plan), now_s)
    drive_cost = get_drive_cost(platform, objective, vehicle, now_s)
    cost = 0.0
    late_count = 0
    for stop in plan:
        cost += (
            drive_cost * stop.drive_base_s * stop.eta_ratio
            + get_time_weight(objective, stop) * stop.planned_s
        )
        cost += objective.late * max(0.0, compute_lateness_s(platform, objective, stop))
        if stop.starts_visit:
            cost += get_visit_cost(solution.visit_costs, stop.node)
        if stop.rule != VALID:
            cost += objective.violation if stop.rule == TIME_LIMIT else math.inf
            late_count += 1
    return cost, late_count


@inline_kernel
def get_plan_summary(
    platform: PlatformState, solution: WorkingSolution, vehicle_index: int, now_s: float
) -> Any:
    """Return the PLAN record of `vehicle_index` in `solution`, with gaps that are valid at `now_s`."""
    vehicle = platform.vehicles[vehicle_index]
    summary = solution.plans[vehicle_index]
    leave_s = max(now_s, vehicle.at_s)
    arrival_s = estimate_arrival_s(platform, vehicle, leave_s, vehicle.remaining_base_s)
    is_current = (
        summary.generation == solution.counters[0].generation and summary.plan_version == vehicle.plan_version
    )
    if not is_current or abs(summary.arrival_s - arrival_s) > TIME_TOLERANCE_S / 10:
        _summarise_plan(platform, solution, vehicle_index, now_s)
        summary.arrival_s = arrival_s
    elif summary.costed_s != now_s and not is_modified(solution, vehicle_index):
        gap = solution.gaps[summary.first_gap]
        gap.leave_s = leave_s
        if gap.node != vehicle.node:
            gap.node = vehicle.node
            gap.drive_base_s = vehicle.remaining_base_s if summary.stop_count else 0.0
    return summary


@inline_kernel
def get_plan_cost(
    platform: PlatformState, solution: WorkingSolution, vehicle_index: int, now_s: float
) -> float:
    """Return the cost at `now_s` of the plan of `vehicle_index` in `solution`. Overwrites `solution.plan`."""
    summary = get_plan_summary(platform, solution, vehicle_index, now_s)
    if summary.costed_s != now_s:
        plan = solution.plan[: load_plan(platform, solution, vehicle_index, solution.plan)]
        summary.cost, summary.late_count = evaluate_plan(platform, solution, vehicle_index, plan, now_s)
        summary.costed_s = now_s
    return float(summary.cost)


@inline_kernel
def find_gap(
    platform: PlatformState, solution: WorkingSolution, vehicle_index: int, time_s: float, now_s: float
) -> int:
    """Return the index in `solution.gaps` of the gap in which `vehicle_index` is at `time_s`."""
    summary = get_plan_summary(platform, solution, vehicle_index, now_s)
    low = int(summary.first_gap)
    high = low + summary.gap_count - 1
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if solution.gaps[middle].leave_s <= time_s else (low, middle - 1)
    return low


@inline_kernel
def get_min_visit_cost(solution: WorkingSolution, vehicle_index: int, node: int) -> float:
    """Return the cost in `solution` of a visit to `node`, or 0 if `vehicle_index` might visit it already."""
    summary = solution.plans[vehicle_index]
    is_current = summary.generation == solution.counters[0].generation
    is_new_visit = is_current and not summary.node_mask & get_mask_bit(node)
    return get_visit_cost(solution.visit_costs, node) if is_new_visit else 0.0


@kernel
def _summarise_plan(
    platform: PlatformState, solution: WorkingSolution, vehicle_index: int, now_s: float
) -> None:
    vehicle = platform.vehicles[vehicle_index]
    summary = solution.plans[vehicle_index]
    counters = solution.counters[0]
    plan = solution.plan[: load_plan(platform, solution, vehicle_index, solution.plan)]
    summary.cost, summary.late_count = evaluate_plan(platform, solution, vehicle_index, plan, now_s)
    capacity = min(
        len(solution.gaps), _GAPS_PER_VEHICLE * (len(solution.plans) + len(plan)) + MIN_GAP_CAPACITY
    )
    if counters.gap_count + len(plan) >= capacity:
        counters.generation += 1
        counters.gap_count = 0
    summary.generation = counters.generation
    summary.plan_version = vehicle.plan_version
    summary.costed_s = now_s
    summary.stop_count = len(plan)
    summary.first_gap = counters.gap_count
    summary.gap_count = _describe_gaps(platform, vehicle, plan, solution.gaps[summary.first_gap :], now_s)
    counters.gap_count += summary.gap_count
    gaps = solution.gaps[summary.first_gap : counters.gap_count]
    summary.node_mask = 0
    for gap in gaps:
        summary.node_mask |= get_mask_bit(gap.node)
    summary.min_pace, max_pace = compute_pace_range(
        platform.router.pace, now_s, gaps[-1].leave_s + _PACE_MARGIN_S
    )
    summary.min_delay_ratio = summary.min_pace / max_pace
    _describe_delays(platform, solution, vehicle, plan, gaps)


@inline_kernel
def _describe_gaps(platform: PlatformState, vehicle: Any, plan: Array, gaps: Array, now_s: float) -> int:
    """Fill `gaps` with the vehicle's state before each visit of `plan` and at its end. Return their count."""
    node = vehicle.node
    docked_node = node if vehicle.docked else NONE
    leave_s = max(now_s, vehicle.at_s)
    load = get_load(vehicle)
    gap_count = 0
    for position in range(len(plan) + 1):
        is_end = position == len(plan)
        if is_end or position == 0 or plan[position].starts_visit:
            gap = gaps[gap_count]
            gap.position = position
            gap.node = node
            gap.docked_node = docked_node
            gap.next_node = NONE if is_end else plan[position].node
            gap.leave_s = leave_s
            gap.drive_base_s = 0.0 if is_end else plan[position].drive_base_s * plan[position].eta_ratio
            set_load(gap, load)
            gap_count += 1
        if not is_end:
            stop = plan[position]
            node = stop.node
            docked_node = node if platform.has_docks and stop.job != NONE else NONE
            leave_s = stop.planned_s + stop.service_s
            load = add_loads(load, get_load_change(stop))
    return gap_count


@inline_kernel
def _describe_delays(
    platform: PlatformState, solution: WorkingSolution, vehicle: Any, plan: Array, gaps: Array
) -> None:
    """Set the cost and the slack of a delay in each of `gaps`, from the later stops of `plan`."""
    objective = solution.objective
    summary = solution.plans[vehicle.index]
    summary.wait_s = 0.0
    delay_cost = 0.0
    slack_s = due_slack_s = math.inf
    position = len(plan)
    for gap in gaps[::-1]:
        for stop in plan[gap.position : position][::-1]:
            delay_cost += get_time_weight(objective, stop)
            lateness_s = compute_lateness_s(platform, objective, stop)
            if lateness_s > 0:
                delay_cost += objective.late
            else:
                due_slack_s = min(due_slack_s, -lateness_s)
            due_slack_s += stop.wait_s
            if stop.planned_s <= stop.earliest_s:
                delay_cost = 0.0
            if stop.rule == VALID:
                own_slack_s = get_latest_start_s(vehicle, stop) - stop.planned_s + 2 * TIME_TOLERANCE_S
                slack_s = min(slack_s, own_slack_s / summary.min_delay_ratio)
            slack_s += stop.wait_s / summary.min_delay_ratio
            summary.wait_s += stop.wait_s
        gap.delay_cost = delay_cost
        gap.slack_s = slack_s
        gap.due_slack_s = due_slack_s
        position = gap.position
