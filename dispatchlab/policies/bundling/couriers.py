"""The state of each courier at a dispatch: when it will be free, and which stops may still be reordered."""

from typing import NamedTuple

import numpy as np

from dispatchlab.policies.candidates import Supply, add_to_supply, clear_supply, create_supply, fill_shortlist
from dispatchlab.policies.search.route_problem import get_route_start
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import kernel
from dispatchlab.sim.plans import copy_plan
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import DROPOFF, NONE, PICKUP, STOP
from dispatchlab.sim.schedule import evaluate_schedule, is_same_visit

COURIER = np.dtype(
    [
        ("stop_count", "i8"),
        ("fixed_count", "i8"),  # Leading stops that cannot be reordered around new orders.
        ("order_count", "i8"),  # Orders with a stop after the fixed ones.
        ("site", "i8"),  # The last store that it has yet to visit, or NONE.
        ("problem", "i8"),  # The problem of its reorderable stops alone, or NONE until it is needed.
        ("measured_node", "i8"),  # The node at which `remote_s` and `hub` were measured, or NONE.
        ("remote_s", "f8"),
        ("hub", "i8"),
        ("is_move_checked", "?"),  # A move has been considered since that measurement.
        ("is_matched", "?"),  # Matched to a bundle in this dispatch.
    ],
    align=True,
)


class CourierPool(NamedTuple):
    """The couriers' records, their spatial indices, and scratch arrays."""

    records: Array  # COURIER records.
    free: Supply  # By where their plans end.
    collecting: Supply  # By the last store in their plans.
    plan: Array  # Scratch.
    shortlist: Array  # Scratch, for one shortlist.
    reach_s: Array


def create_courier_pool(platform: PlatformState, candidate_count: int) -> CourierPool:
    """Allocate a pool for the vehicles of `platform`, with a shortlist of `candidate_count`."""
    records = np.zeros(len(platform.vehicles), COURIER)
    plan = np.empty(len(platform.stops), STOP)
    records["measured_node"] = NONE
    return CourierPool(
        records,
        create_supply(platform),
        create_supply(platform),
        plan,
        np.empty(candidate_count, int),
        np.empty(candidate_count),
    )


@kernel
def update_courier_pool(
    platform: PlatformState, couriers: CourierPool, reset_matches: bool, now_s: float
) -> tuple[int, int]:
    """Rebuild `couriers` from the unmatched couriers of `platform` that are on shift at `now_s`.

    If `reset_matches` is true, all are unmatched first. Return their count and their number of orders.
    """
    clear_supply(couriers.free)
    clear_supply(couriers.collecting)
    on_shift_count = 0
    assigned_count = 0
    plan = couriers.plan
    for vehicle_index in range(len(platform.vehicles) - 1, -1, -1):
        vehicle = platform.vehicles[vehicle_index]
        courier = couriers.records[vehicle_index]
        courier.is_matched &= not reset_matches
        if not vehicle.on_shift or courier.is_matched:
            continue
        courier.stop_count = copy_plan(platform, vehicle, plan)
        courier.problem = NONE
        on_shift_count = on_shift_count + 1
        assigned_count = assigned_count + vehicle.job_count
        if not evaluate_schedule(platform, vehicle, plan, courier.stop_count, now_s):
            continue  # The plan already exceeds a limit.
        end = get_route_start(vehicle, plan[: courier.stop_count], now_s)
        add_to_supply(platform, couriers.free, vehicle_index, end.node, end.time_s)

        last_pickup_index = courier.stop_count - 1
        while last_pickup_index >= 0 and plan[last_pickup_index].kind != PICKUP:
            last_pickup_index -= 1
        courier.site = NONE
        courier.fixed_count = courier.stop_count if platform.strict else 0
        courier.order_count = 0
        if last_pickup_index >= 0:
            add_to_supply(platform, couriers.collecting, vehicle_index, plan[last_pickup_index].node, now_s)
            while last_pickup_index and is_same_visit(plan[last_pickup_index], plan[last_pickup_index - 1]):
                last_pickup_index -= 1
            courier.site = plan[last_pickup_index].site
            courier.fixed_count = min(courier.fixed_count, last_pickup_index)
        for position in range(courier.fixed_count, courier.stop_count):
            courier.order_count += plan[position].kind == DROPOFF
            if plan[position].job == NONE:
                courier.fixed_count = position + 1
                courier.order_count = 0
    return on_shift_count, assigned_count


@kernel
def find_earliest_arrivals(
    platform: PlatformState, couriers: CourierPool, jobs: Array, earliest_s: Array, now_s: float
) -> None:
    """Set `earliest_s` to the earliest arrival of `couriers` at each of `jobs`, or `now_s` if none can."""
    for index in range(len(jobs)):
        fill_shortlist(
            platform, couriers.free, jobs[index], couriers.shortlist[:1], couriers.reach_s[:1], now_s
        )
        earliest_s[index] = now_s if couriers.shortlist[0] == NONE else couriers.reach_s[0]
