"""Commitment of plans to couriers, at the last dispatch that causes no delay."""

from typing import Any, NamedTuple

from dispatchlab.policies.bundling.couriers import CourierPool
from dispatchlab.policies.bundling.offers import Offers
from dispatchlab.policies.routes.problems import Route, route_of
from dispatchlab.policies.search.working_solution import write_plan_rows
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.plans import copy_plan
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import NONE, PICKUP, get_pickup
from dispatchlab.sim.schedule import estimate_arrival_s, is_same_visit, recompute_plan


class DispatchTiming(NamedTuple):
    """The inputs of the test of whether a plan can wait for the next dispatch."""

    now_s: float
    next_s: float  # The next dispatch.
    caution: float  # The margin by which a courier should be early, as a multiple of the order's `doubt_s`.


@kernel
def commit_offers(
    platform: PlatformState,
    couriers: CourierPool,
    offers: Offers,
    matched_offers: Array,
    rows: Array,
    row_count: int,
    timing: DispatchTiming,
) -> int:
    """Append the plans of `matched_offers` that are urgent by `timing` to the first `row_count` of `rows`.

    Mark their `couriers` as matched, urgent or not, and return the new row count. `matched_offers` holds
    indices into `offers`.
    """
    for offer_index in matched_offers:
        offer = offers.records[offer_index]
        if offer.kept_count == NONE:
            continue
        copy_plan(platform, platform.vehicles[offer.vehicle], couriers.plan)
        stop_count = _append_route_stops(
            platform, route_of(offers.problems, offer.problem), couriers.plan, offer.kept_count
        )
        row_count = commit_plan(platform, couriers, offer.vehicle, stop_count, rows, row_count, timing)
    return row_count


@inline_kernel
def commit_plan(
    platform: PlatformState,
    couriers: CourierPool,
    vehicle_index: int,
    stop_count: int,
    rows: Array,
    row_count: int,
    timing: DispatchTiming,
) -> int:
    """Mark `vehicle_index` as matched, and append `couriers.plan[:stop_count]` to `rows` if it is urgent.

    The other parameters and the result are those of `commit_offers`.
    """
    vehicle = platform.vehicles[vehicle_index]
    couriers.records[vehicle_index].is_matched = True
    plan = couriers.plan[:stop_count]
    is_feasible = recompute_plan(platform, vehicle, plan, stop_count, timing.now_s)
    if is_feasible and _is_urgent(platform, vehicle, plan, timing):
        return write_plan_rows(rows, row_count, vehicle_index, plan)
    return row_count


@inline_kernel
def _append_route_stops(platform: PlatformState, route: Route, plan: Array, stop_count: int) -> int:
    """Write the stops of solved `route` after the first `stop_count` of `plan`, and return the new count."""
    for group_index in route.order[1:]:
        for stop_index, stop in enumerate(route.stops):
            if stop.after == group_index:  # The visit picks up the job of each drop-off that follows it.
                plan[stop_count] = get_pickup(platform.stops, platform.stops[stop.id].job)
                stop_count += 1
            elif stop_index == group_index and stop.kind != PICKUP:
                plan[stop_count] = platform.stops[stop.id]
                stop_count += 1
    return stop_count


@inline_kernel
def _is_urgent(platform: PlatformState, vehicle: Any, plan: Array, timing: DispatchTiming) -> bool:
    """Return True if `vehicle` would be delayed by receiving `plan` only at the next dispatch."""
    old_stop_id = vehicle.first_stop
    for index in range(len(plan)):
        stop = plan[index]
        if stop.id != old_stop_id:
            if old_stop_id != NONE and (index == 0 or is_same_visit(stop, plan[index - 1])):
                return True
            free_s = plan[index - 1].planned_s + plan[index - 1].service_s if index else timing.now_s
            drive_s = (
                estimate_arrival_s(platform, vehicle, free_s, stop.drive_base_s * stop.eta_ratio) - free_s
            )
            early_s = timing.caution * platform.jobs[stop.job].doubt_s
            leave_s = stop.planned_s - stop.approach_s - drive_s - early_s if old_stop_id == NONE else free_s
            return bool(max(leave_s, free_s) < timing.next_s)
        old_stop_id = platform.stops[old_stop_id].next
    return True
