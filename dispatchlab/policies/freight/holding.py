"""Selection of the prefix of each tour to commit as a plan. The rest stays open, and may gain loads."""

from typing import Any, NamedTuple

from dispatchlab.policies.search.plan_summary import evaluate_plan
from dispatchlab.policies.search.ruin_recreate import is_movable
from dispatchlab.policies.search.working_solution import WorkingSolution, load_plan, write_plan_rows
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.loads import NO_LOAD, add_loads, compute_overload, get_load_change
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import DROPOFF, NONE, PICKUP
from dispatchlab.sim.schedule import get_latest_start_s

_FULL_SHARE = 0.9  # A truck above this fraction of its capacity does not wait for more loads.


class HoldSettings(NamedTuple):
    """The `every`, `margin` and `hold` settings of `consolidate` in seconds, and its policy index."""

    every_s: float
    margin_s: float
    hold_s: float
    policy_index: int


@kernel
def write_due_plans(
    platform: PlatformState, solution: WorkingSolution, settings: HoldSettings, trucks: Array, now_s: float
) -> int:
    """Write to `solution.rows` the stops of each of `trucks` to commit at `now_s`, and return the row count.

    A truck is omitted if those stops already are its plan in `platform`. `settings` limits how long stops are
    deferred.
    """
    row_count = 0
    for truck_index in trucks:
        truck = platform.vehicles[truck_index]
        tour = solution.plan[: load_plan(platform, solution, truck_index, solution.plan)]
        evaluate_plan(platform, solution, truck_index, tour, now_s)
        due_count = _count_due_stops(platform, settings, truck, tour, now_s)
        stop_id = truck.first_stop
        position = 0
        while position < due_count and stop_id == tour[position].id:
            stop_id = platform.stops[stop_id].next
            position += 1
        if position < due_count or stop_id != NONE:
            row_count = write_plan_rows(solution.rows, row_count, truck_index, tour[:due_count])
    return row_count


@inline_kernel
def _count_due_stops(
    platform: PlatformState, settings: HoldSettings, truck: Any, tour: Array, now_s: float
) -> int:
    """Return the number of stops of the timed `tour` to commit at `now_s`.

    A trip starts and ends with an empty truck. It is deferred until it is under way or must start.
    """
    fixed_count = 0
    for position, stop in enumerate(tour):
        if not is_movable(platform, stop.job, settings.policy_index, now_s):
            fixed_count = position + 1
    aboard = truck.aboard
    leave_s = max(now_s, truck.at_s)
    for position, stop in enumerate(tour):
        is_under_way = position == 0 and stop.node == platform.queue_forecast.vehicle_node[truck.index]
        if stop.starts_visit and not aboard and position >= fixed_count and not is_under_way:
            is_next = leave_s < now_s + settings.every_s
            if not (is_next and _is_urgent(platform, settings, truck, tour[position:], now_s)):
                return position
        aboard += int(stop.kind == PICKUP) - int(stop.kind == DROPOFF)
        leave_s = stop.planned_s + stop.service_s
    return len(tour)


@inline_kernel
def _is_urgent(
    platform: PlatformState, settings: HoldSettings, truck: Any, stops: Array, now_s: float
) -> bool:
    """Return True if the first trip of `stops` is full, or any has little slack or is deferred too long."""
    load = NO_LOAD
    aboard = 0
    visit_count = 0
    is_first_trip = True
    is_full = False
    wait_s = 0.0  # For loads that are not ready.
    first_wait_s = 0.0
    for stop in stops:
        visit_count += stop.starts_visit
        is_first_trip &= not (stop.starts_visit and visit_count > 1 and aboard == 0)
        aboard += 1 if stop.kind == PICKUP else -1
        load = add_loads(load, get_load_change(stop), 1 / _FULL_SHARE)
        is_full |= is_first_trip and compute_overload(load, truck) > 0
        wait_s += stop.wait_s if stop.planned_s <= stop.earliest_s else 0.0
        first_wait_s = wait_s if visit_count == 1 else first_wait_s
        limit_s = get_latest_start_s(truck, stop) if stop.kind == PICKUP else platform.jobs[stop.job].due_s
        has_low_slack = limit_s - stop.planned_s + wait_s < settings.margin_s + settings.every_s
        if has_low_slack or (stop.kind == PICKUP and now_s >= stop.earliest_s + settings.hold_s):
            return True
    return is_full and first_wait_s < settings.every_s
