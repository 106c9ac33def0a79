"""Tours: the trucks' plans in a working solution that lasts between decisions, with their deferred stops."""

import math

from dispatchlab.policies.search.plan_summary import evaluate_plan, get_plan_cost
from dispatchlab.policies.search.working_solution import WorkingSolution, load_plan, set_job_vehicle, set_plan
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import kernel
from dispatchlab.sim.plans import copy_plan, copy_stops
from dispatchlab.sim.platform_state import PlatformState, is_vehicle_ineligible
from dispatchlab.sim.records import NONE, OPEN


@kernel
def sync_with_plans(
    platform: PlatformState, solution: WorkingSolution, policy_index: int, now_s: float
) -> None:
    """Reset each tour in `solution` to the truck's plan in `platform`, and evaluate it at `now_s`.

    Deferred stops are appended to it if their jobs are still open for `policy_index`, and the truck may still
    take them.
    """
    plan = solution.trial
    for truck_index in range(len(platform.vehicles)):
        tour = plan[: load_plan(platform, solution, truck_index, plan)]
        set_job_vehicle(solution, tour, NONE)
        deferred_count = 0
        for stop in tour:
            if (
                stop.job != NONE
                and platform.jobs[stop.job].status == OPEN
                and platform.jobs[stop.job].policy_index == policy_index
                and not is_vehicle_ineligible(platform, stop.job, truck_index)
            ):
                plan[deferred_count] = stop
                deferred_count += 1
        set_plan(
            solution, truck_index, plan, deferred_count if platform.vehicles[truck_index].on_shift else 0
        )
    for truck_index, truck in enumerate(platform.vehicles):
        if truck.on_shift:
            stop_count = copy_plan(platform, truck, plan)
            stop_count += load_plan(platform, solution, truck_index, plan[stop_count:])
            set_plan(solution, truck_index, plan, stop_count)
            get_plan_cost(platform, solution, truck_index, now_s)


@kernel
def compute_transfer_costs(
    platform: PlatformState,
    solution: WorkingSolution,
    owners: Array,
    trucks: Array,
    now_s: float,
    costs: Array,
) -> None:
    """Fill `costs` with the added cost of giving the tour of each of `owners` (rows) to each of `trucks`.

    The tours are those of `solution`, evaluated on `platform` at `now_s`. An ineligible truck costs infinity,
    but an owner may always keep its tour, so that a maximum matching leaves no tour without a truck.
    """
    for row, owner_index in enumerate(owners):
        own_cost = get_plan_cost(platform, solution, owner_index, now_s)
        tour = solution.trial[: load_plan(platform, solution, owner_index, solution.trial)]
        for column, truck_index in enumerate(trucks):
            costs[row, column] = evaluate_plan(platform, solution, truck_index, tour, now_s)[0] - own_cost
            for stop in tour:
                if truck_index != owner_index and is_vehicle_ineligible(platform, stop.job, truck_index):
                    costs[row, column] = math.inf


@kernel
def transfer_tours(solution: WorkingSolution, owners: Array, trucks: Array) -> None:
    """Give the tour of each of `owners` in `solution` to the one of `trucks` at the same index."""
    first_stops = solution.rows[: len(owners), 0]
    for index, owner_index in enumerate(owners):
        first_stops[index] = solution.plans[owner_index].first_stop
        set_plan(solution, owner_index, solution.trial, 0)
    for index, truck_index in enumerate(trucks):
        set_plan(
            solution,
            truck_index,
            solution.trial,
            copy_stops(solution.stops, first_stops[index], solution.trial),
        )
