"""The reordering operator: the route planner proposes another order for one plan's stops."""

import math

from dispatchlab.policies.routes.problems import Problems, route_of
from dispatchlab.policies.search.route_problem import (
    RouteWeights,
    build_route_problem,
    get_route_start,
    group_stops,
    set_visit_legs,
)
from dispatchlab.policies.search.transaction import replace_plan
from dispatchlab.policies.search.working_solution import WorkingSolution, load_plan
from dispatchlab.runtime.compiled import kernel
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.schedule import recompute_plan

_MIN_GROUP_COUNT = 3
_MAX_STOP_COUNT = 256  # Grouping takes quadratic time.


@kernel
def build_reordering_problem(
    platform: PlatformState, solution: WorkingSolution, problems: Problems, vehicle_index: int, now_s: float
) -> bool:
    """Write the plan of `vehicle_index` in `solution` to `problems`, as a route that starts at `now_s`.

    Return False if it has too few stops to reorder, or too many for `problems`.
    """
    vehicle = platform.vehicles[vehicle_index]
    objective = solution.objective
    plan = solution.plan[: load_plan(platform, solution, vehicle_index, solution.plan)]
    if platform.has_docks:
        recompute_plan(platform, vehicle, plan, len(plan), now_s)
    if len(plan) > _MAX_STOP_COUNT or not _MIN_GROUP_COUNT <= group_stops(platform, plan) < len(
        problems.stops
    ):
        return False
    # The planner takes no negative weight, so it may count some waiting as time aboard.
    weights = RouteWeights(
        objective.drive, objective.late, 0.0, max(0.0, objective.pickup), objective.dropoff
    )
    build_route_problem(
        platform, weights, problems, 0, get_route_start(vehicle, plan[:0], now_s), plan, platform.has_docks
    )
    if platform.has_docks:
        set_visit_legs(route_of(problems, 0), vehicle, solution.visit_costs)
    return True


@kernel
def apply_reordering(
    platform: PlatformState, solution: WorkingSolution, problems: Problems, vehicle_index: int, now_s: float
) -> None:
    """Give `vehicle_index` the order that is solved in `problems`, if it differs, as an uncommitted change.

    `solution.plan` must be as `build_reordering_problem` left it. The planner ignores detour limits, rests
    and queues, which `commit_or_rollback` checks.
    """
    route = route_of(problems, 0)
    if route.header[0].cost == math.inf:
        return
    plan = solution.plan[: load_plan(platform, solution, vehicle_index, solution.trial)]
    stop_count = 0
    is_changed = False
    for group_index in route.order[1:]:
        for position, stop in enumerate(plan):
            if stop.next == group_index:
                solution.trial[stop_count] = stop
                is_changed |= position != stop_count
                stop_count += 1
    if is_changed:
        replace_plan(platform, solution, vehicle_index, stop_count, now_s)
