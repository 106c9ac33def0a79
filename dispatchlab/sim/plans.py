"""Copying a plan between its stored form, a linked list of stops, and a contiguous array."""

from typing import Any

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import NONE, get_dropoff, get_pickup


@inline_kernel
def copy_stops(stops: Array, first_stop_id: int, plan: Array) -> int:
    """Copy the linked list of `stops` from `first_stop_id` into `plan`, and return its length."""
    stop_count = 0
    stop_id = first_stop_id
    while stop_id != NONE:
        stop = stops[stop_id]
        stop_id = stop.next
        plan[stop_count] = stop
        stop_count += 1
    return stop_count


@inline_kernel
def copy_plan(platform: PlatformState, vehicle: Any, plan: Array) -> int:
    """Copy the remaining stops of `vehicle` from `platform` into `plan`, and return their count."""
    stop_count = copy_stops(platform.stops, vehicle.first_stop, plan)
    if stop_count:
        plan[0].previous_node = vehicle.node
        plan[0].drive_base_s = vehicle.remaining_base_s
    return stop_count


@inline_kernel
def store_plan(plan: Array, stop_count: int, stops: Array) -> int:
    """Store the first `stop_count` stops of `plan` as a linked list in `stops`, and return its first id."""
    first_stop_id = NONE
    for position in range(stop_count - 1, -1, -1):
        stop_id = plan[position].id
        stops[stop_id] = plan[position]
        stops[stop_id].next = first_stop_id
        first_stop_id = stop_id
    return first_stop_id


@inline_kernel
def append_job_stops(platform: PlatformState, job_index: int, plan: Array, stop_count: int) -> int:
    """Write the stops of `job_index` from `platform` at `plan[stop_count]`, and return the new count."""
    plan[stop_count] = get_pickup(platform.stops, job_index)
    plan[stop_count + 1] = get_dropoff(platform.stops, job_index)
    return stop_count + 2


@kernel
def append_assignments(
    platform: PlatformState, pairs: Array, first_pairs: Array, next_pairs: Array, rows: Array
) -> int:
    """Write (vehicle, stop) `rows`: the plans of `platform`, and then the (vehicle, job) `pairs`.

    Returns the row count, or NONE if a vehicle does not exist. `first_pairs`, by vehicle, is all NONE and is
    left so. `next_pairs` is scratch.
    """
    for vehicle_index in pairs[:, 0]:
        if not 0 <= vehicle_index < len(first_pairs):
            return NONE
    for pair in range(len(pairs) - 1, -1, -1):
        next_pairs[pair] = first_pairs[pairs[pair, 0]]
        first_pairs[pairs[pair, 0]] = pair
    row_count = 0
    for vehicle_index in pairs[:, 0]:
        pair = first_pairs[vehicle_index]
        first_pairs[vehicle_index] = NONE
        first_row = row_count
        stop_id = NONE if pair == NONE else platform.vehicles[vehicle_index].first_stop
        while stop_id != NONE:
            rows[row_count, 1] = stop_id
            row_count += 1
            stop_id = platform.stops[stop_id].next
        while pair != NONE:
            rows[row_count, 1] = 2 * pairs[pair, 1]  # The job's pickup, and then its drop-off.
            rows[row_count + 1, 1] = 2 * pairs[pair, 1] + 1
            row_count += 2
            pair = next_pairs[pair]
        for row in range(first_row, row_count):
            rows[row, 0] = vehicle_index
    return row_count
