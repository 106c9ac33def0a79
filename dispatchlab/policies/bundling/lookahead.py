"""Schedules of several trips for each courier, for when the last shifts are ending.

The matching gives a courier one trip, so it cannot see that a trip uses the only time left for another order.
Here simulated annealing sequences all open orders, and each courier is given only its first trip.
"""

import math
from typing import NamedTuple

import numpy as np

from dispatchlab.policies.bundling.commitment import DispatchTiming, commit_plan
from dispatchlab.policies.bundling.couriers import CourierPool
from dispatchlab.policies.bundling.offer_costs import SHIFT_END_MARGIN_S
from dispatchlab.policies.routes.annealing import draw_index
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.plans import copy_plan
from dispatchlab.sim.platform_state import PlatformState, is_vehicle_ineligible
from dispatchlab.sim.policy_api import View
from dispatchlab.sim.records import DROPOFF, NONE, get_dropoff, get_pickup
from dispatchlab.sim.schedule import recompute_plan

_MAX_COURIER_COUNT = 24
_MAX_ORDER_COUNT = 64
_MAX_REMAINING_S = 9600.0  # While any courier has more shift time left, the matching can catch up later.
# A courier counts as one order's capacity, or as a fraction if its remaining shift plus a last trip is
# shorter than the horizon.
_CAPACITY_HORIZON_S = 2400.0
_LAST_TRIP_S = 600.0
_ITERATIONS_PER_ORDER = 200
_INITIAL_TEMPERATURE_S = 500.0
_UNSCHEDULED_COST_S = 20_000.0
_BUSY_WEIGHT = 1.2  # Of a second of shift time, in seconds of one customer's wait.
_RETURN_SHARE = 0.7  # The drive to the next store, as a fraction of the last order's direct drive.
_ORDER = np.dtype([("vehicle", "i4"), ("position", "i4"), ("starts_trip", "?")], align=True)


class _Schedule(NamedTuple):
    """A sequence of orders in each row. The row after the last of `vehicles` has the unscheduled orders."""

    vehicles: Array
    sequences: Array
    lengths: Array
    costs: Array
    orders: Array  # By job. They are kept between dispatches, as the initial solution.
    rng_state: Array
    max_orders: int  # In one trip.


def is_fleet_short(view: View, order_count: int, courier_count: int) -> bool:
    """Return True if `order_count` exceeds the capacity of a small `courier_count` whose shifts end soon."""
    if courier_count > _MAX_COURIER_COUNT or order_count > _MAX_ORDER_COUNT:
        return False
    remaining_s = view.vehicles["shift_end_s"][view.vehicles["on_shift"]] - view.now_s
    if remaining_s.max() > _MAX_REMAINING_S:
        return False
    return bool(order_count > np.minimum(1, (remaining_s + _LAST_TRIP_S) / _CAPACITY_HORIZON_S).sum())


class Lookahead:
    """Dispatches the orders of `view` to `couriers`, in trips of up to `max_orders` from one store."""

    def __init__(self, view: View, couriers: CourierPool, max_orders: int) -> None:
        self._couriers = couriers
        row_count = _MAX_COURIER_COUNT + 1
        self._schedule = _Schedule(
            np.empty(0, np.int64),
            np.empty((row_count, _MAX_ORDER_COUNT), np.int64),
            np.empty(row_count, np.int64),
            np.empty(row_count),
            np.full(len(view.board.jobs), NONE, _ORDER),
            view.dice.derive_keys("bundle lookahead", 0),
            max_orders,
        )

    def dispatch_jobs(self, view: View, jobs: Array, rows: Array, timing: DispatchTiming) -> int:
        """Schedule `jobs` of `view`, write the plans urgent by `timing` to `rows`, and count the rows."""
        schedule = self._schedule._replace(vehicles=np.flatnonzero(view.vehicles["on_shift"]))
        schedule.lengths[:] = 0
        jobs = jobs[np.argsort(schedule.orders["position"][jobs], kind="stable")]
        return _dispatch_jobs(view.pinned_platform, self._couriers, schedule, jobs, rows, timing)


@kernel
def _dispatch_jobs(
    platform: PlatformState,
    couriers: CourierPool,
    schedule: _Schedule,
    jobs: Array,
    rows: Array,
    timing: DispatchTiming,
) -> int:
    _restore_schedule(platform, couriers.plan, schedule, jobs, timing.now_s)
    iteration_count = _ITERATIONS_PER_ORDER * len(jobs)
    for iteration in range(iteration_count):
        temperature_s = _INITIAL_TEMPERATURE_S * (1 - iteration / iteration_count) ** 2
        threshold_s = -temperature_s * math.log((1 + draw_index(schedule.rng_state, 1000)) / 1000)
        _try_move(platform, couriers.plan, schedule, len(jobs), threshold_s, timing.now_s)
    row_count = 0
    for row, vehicle_index in enumerate(schedule.vehicles):
        for position in range(schedule.lengths[row]):
            order = schedule.orders[schedule.sequences[row, position]]
            order.vehicle = vehicle_index
            order.position = position
        if schedule.lengths[row]:
            stop_count = _build_plan(platform, couriers.plan, schedule, row, True)
            row_count = commit_plan(platform, couriers, vehicle_index, stop_count, rows, row_count, timing)
    return row_count


@inline_kernel
def _restore_schedule(
    platform: PlatformState, plan: Array, schedule: _Schedule, jobs: Array, now_s: float
) -> None:
    """Append each of `jobs` to the sequence of its previous vehicle, unless that is no longer feasible."""
    last_row = len(schedule.vehicles)
    for job_index in jobs:
        row = 0
        while row < last_row and schedule.vehicles[row] != schedule.orders[job_index].vehicle:
            row += 1
        schedule.orders[job_index].vehicle = NONE
        _insert_order(schedule, row, schedule.lengths[row], job_index)
        if _compute_cost(platform, plan, schedule, row, now_s) == math.inf:
            schedule.lengths[row] -= 1
            _insert_order(schedule, last_row, 0, job_index)
    for row in range(last_row + 1):
        schedule.costs[row] = _compute_cost(platform, plan, schedule, row, now_s)


@inline_kernel
def _try_move(
    platform: PlatformState,
    plan: Array,
    schedule: _Schedule,
    job_count: int,
    threshold_s: float,
    now_s: float,
) -> None:
    """Relocate or swap one of the `job_count` orders, and undo that if it costs `threshold_s` or more."""
    rng_state = schedule.rng_state
    row, position = _draw_order(schedule, job_count)
    order = schedule.orders[schedule.sequences[row, position]]
    started_trip = order.starts_trip
    order.starts_trip = draw_index(rng_state, 4) == 0
    is_swap = draw_index(rng_state, 2) == 0
    if is_swap:
        new_row, new_position = _draw_order(schedule, job_count)
    else:
        new_row = draw_index(rng_state, len(schedule.vehicles))
        new_position = draw_index(rng_state, schedule.lengths[new_row] + (new_row != row))
    _move_order(schedule, (row, position), (new_row, new_position), is_swap)
    cost = new_row_cost = _compute_cost(platform, plan, schedule, new_row, now_s)
    if row != new_row and cost < math.inf:
        cost = _compute_cost(platform, plan, schedule, row, now_s)
    if cost + new_row_cost - schedule.costs[row] - schedule.costs[new_row] < threshold_s:
        schedule.costs[row] = cost
        schedule.costs[new_row] = new_row_cost
    else:
        order.starts_trip = started_trip
        _move_order(schedule, (new_row, new_position), (row, position), is_swap)


@inline_kernel
def _draw_order(schedule: _Schedule, job_count: int) -> tuple[int, int]:
    """Return the row and the position of a random one of the `job_count` orders."""
    row = 0
    position = draw_index(schedule.rng_state, job_count)
    while position >= schedule.lengths[row]:
        position -= schedule.lengths[row]
        row += 1
    return row, position


@inline_kernel
def _insert_order(schedule: _Schedule, row: int, position: int, job_index: int) -> None:
    for index in range(schedule.lengths[row], position, -1):
        schedule.sequences[row, index] = schedule.sequences[row, index - 1]
    schedule.sequences[row, position] = job_index
    schedule.lengths[row] += 1


@inline_kernel
def _move_order(schedule: _Schedule, source: tuple[int, int], target: tuple[int, int], is_swap: bool) -> None:
    """Move the order at the (row, position) `source` to `target`. If `is_swap`, exchange the two orders."""
    sequences = schedule.sequences
    job_index = sequences[source]
    if is_swap:
        sequences[source] = sequences[target]
        sequences[target] = job_index
        return
    row, position = source
    schedule.lengths[row] -= 1
    for index in range(position, schedule.lengths[row]):
        sequences[row, index] = sequences[row, index + 1]
    _insert_order(schedule, target[0], target[1], job_index)


@inline_kernel
def _build_plan(
    platform: PlatformState, plan: Array, schedule: _Schedule, row: int, is_one_trip: bool
) -> int:
    """Write to `plan` the vehicle's stops and then the trips of `row`, or its first, and return the count."""
    stop_count = copy_plan(platform, platform.vehicles[schedule.vehicles[row]], plan)
    jobs = schedule.sequences[row, : schedule.lengths[row]]
    start = 0
    while start < len(jobs) and not (start and is_one_trip):
        end = start + 1
        while (
            end < min(len(jobs), start + schedule.max_orders)
            and not schedule.orders[jobs[end]].starts_trip
            and platform.jobs[jobs[end]].site == platform.jobs[jobs[start]].site
        ):
            end += 1
        for job_index in jobs[start:end]:
            plan[stop_count] = get_pickup(platform.stops, job_index)
            plan[stop_count + end - start] = get_dropoff(platform.stops, job_index)
            stop_count += 1
        stop_count += end - start
        start = end
    return stop_count


@inline_kernel
def _compute_cost(platform: PlatformState, plan: Array, schedule: _Schedule, row: int, now_s: float) -> float:
    """Return the customers' waits and the shift time that `row` uses, or infinity if it is infeasible."""
    job_count: int = schedule.lengths[row]
    if row == len(schedule.vehicles):
        return _UNSCHEDULED_COST_S * job_count
    vehicle = platform.vehicles[schedule.vehicles[row]]
    for job_index in schedule.sequences[row, :job_count]:
        if is_vehicle_ineligible(platform, job_index, schedule.vehicles[row]):
            return math.inf
    stop_count = _build_plan(platform, plan, schedule, row, False)
    if not recompute_plan(platform, vehicle, plan, stop_count, now_s) and job_count:
        return math.inf
    cost = 0.0
    end_s = now_s
    for stop in plan[:stop_count]:
        if stop.kind == DROPOFF:
            cost += stop.planned_s - now_s
            end_s = stop.planned_s + stop.service_s + _RETURN_SHARE * platform.jobs[stop.job].direct_base_s
    return float(cost + _BUSY_WEIGHT * (min(end_s, vehicle.shift_end_s - SHIFT_END_MARGIN_S) - now_s))
