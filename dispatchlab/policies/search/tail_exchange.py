"""The 2-opt* operator: two vehicles that are empty at about the same time exchange their later jobs."""

import math

from dispatchlab.policies.search.plan_summary import find_gap, get_plan_cost
from dispatchlab.policies.search.ruin_recreate import is_movable
from dispatchlab.policies.search.transaction import can_add_step, replace_plan
from dispatchlab.policies.search.working_solution import WorkingSolution, load_plan
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.loads import LOAD_TOLERANCE
from dispatchlab.sim.platform_state import PlatformState, is_vehicle_ineligible
from dispatchlab.sim.records import NONE


@kernel
def exchange_tails(
    platform: PlatformState,
    solution: WorkingSolution,
    vehicles: Array,
    buffers: Array,
    policy_index: int,
    time_s: float,
    now_s: float,
) -> float:
    """Exchange the jobs of two `vehicles` from `time_s` until each one's next stop with no job.

    `buffers` has two rows of scratch stops. Returns the saving in `solution` at `now_s`, which is -inf if a
    job is not for `policy_index` to move or a plan becomes late. The caller commits or rolls back.
    """
    first, second = vehicles[0], vehicles[1]
    first_start, first_end = _copy_tail(platform, solution, first, buffers[0], time_s, now_s)
    second_start, second_end = _copy_tail(platform, solution, second, buffers[1], time_s, now_s)
    first_tail = buffers[0, first_start:first_end]
    second_tail = buffers[1, second_start:second_end]
    if not (
        first_start != NONE
        and second_start != NONE
        and _can_take_stops(platform, second, first_tail, policy_index, now_s)
        and _can_take_stops(platform, first, second_tail, policy_index, now_s)
    ):
        return -math.inf
    saving = get_plan_cost(platform, solution, first, now_s) + get_plan_cost(
        platform, solution, second, now_s
    )
    # A stop is in one plan at a time, so the first vehicle gives up its tail before it takes the other.
    if not (
        _splice_plan(platform, solution, first, first_start, first_end, first_tail[:0], now_s)
        and _splice_plan(platform, solution, second, second_start, second_end, first_tail, now_s)
        and _splice_plan(platform, solution, first, first_start, first_start, second_tail, now_s)
    ):
        return -math.inf
    for vehicle_index in vehicles[:2]:
        saving -= get_plan_cost(platform, solution, vehicle_index, now_s)
        if solution.plans[vehicle_index].late_count:
            return -math.inf
    return saving


@inline_kernel
def _copy_tail(
    platform: PlatformState,
    solution: WorkingSolution,
    vehicle_index: int,
    plan: Array,
    time_s: float,
    now_s: float,
) -> tuple[int, int]:
    """Load the plan of `vehicle_index` into `plan`. Return its tail's start and end, or NONE for both."""
    gap_index = find_gap(platform, solution, vehicle_index, time_s, now_s)
    summary = solution.plans[vehicle_index]
    stop_count = load_plan(platform, solution, vehicle_index, plan)
    for gap in solution.gaps[gap_index : summary.first_gap + summary.gap_count]:
        if gap.load <= LOAD_TOLERANCE:
            end = int(gap.position)
            while end < stop_count and plan[end].job != NONE:
                end += 1
            return int(gap.position), end
    return NONE, NONE


@inline_kernel
def _can_take_stops(
    platform: PlatformState, vehicle_index: int, stops: Array, policy_index: int, now_s: float
) -> bool:
    for stop in stops:
        is_free = is_movable(platform, stop.job, policy_index, now_s)
        if not is_free or is_vehicle_ineligible(platform, stop.job, vehicle_index):
            return False
    return True


@kernel
def _splice_plan(
    platform: PlatformState,
    solution: WorkingSolution,
    vehicle_index: int,
    start: int,
    end: int,
    stops: Array,
    now_s: float,
) -> bool:
    """Replace the stops of `vehicle_index` from `start` to `end` by `stops`, unless the undo log is full."""
    if not can_add_step(solution):
        return False
    plan = solution.plan[: load_plan(platform, solution, vehicle_index, solution.plan)]
    stop_count = 0
    for part in (plan[:start], stops, plan[end:]):
        for stop in part:
            solution.trial[stop_count] = stop
            stop_count += 1
    replace_plan(platform, solution, vehicle_index, stop_count, now_s)
    return True
