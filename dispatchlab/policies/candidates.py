"""Spatial search for the few vehicles that could reach a job earliest."""

import math
from typing import NamedTuple

import numpy as np

from dispatchlab.roads.routing import compute_pace_range, get_base_time_s
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.driving_hours import NO_DRIVING_LIMITS
from dispatchlab.sim.duty_limits import exceeds_duty_limits
from dispatchlab.sim.eta_cache import get_eta_ratio, is_eta_cache_enabled, request_eta
from dispatchlab.sim.loads import NO_LOAD
from dispatchlab.sim.platform_state import PlatformState, is_vehicle_ineligible
from dispatchlab.sim.policy_api import View
from dispatchlab.sim.records import NONE, TIME_TOLERANCE_S, get_dropoff, get_pickup
from dispatchlab.sim.rules import VALID
from dispatchlab.sim.schedule import estimate_arrival_s, get_latest_start_s
from dispatchlab.sim.transition import VehicleState, visit_stop

_RESCORED_VEHICLE_COUNT = 3  # The vehicles for each job that the ETA predictor re-scores.
_SUPPLY_ENTRY = np.dtype([("next", "i4"), ("node", "i4"), ("free_s", "f8"), ("penalty_s", "f8")])


class Supply(NamedTuple):
    """The available vehicles, in one linked list per cell, by the node where they will be free."""

    first: Array  # By cell.
    min_free_s: Array  # By cell. Infinite if it has no vehicle.
    entries: Array  # By vehicle.


def create_supply(platform: PlatformState) -> Supply:
    """Allocate an empty supply for the cells and vehicles of `platform`."""
    cell_count = len(platform.cells.nearest)
    return Supply(
        np.full(cell_count, NONE, np.int32),
        np.full(cell_count, np.inf),
        np.zeros(len(platform.vehicles), _SUPPLY_ENTRY),
    )


@inline_kernel
def clear_supply(supply: Supply) -> None:
    """Remove all vehicles from `supply`."""
    for cell in range(len(supply.first)):
        supply.first[cell] = NONE
        supply.min_free_s[cell] = math.inf


@inline_kernel
def add_to_supply(
    platform: PlatformState, supply: Supply, vehicle_index: int, node: int, free_s: float
) -> None:
    """Add `vehicle_index` to `supply`, as free at `node` from `free_s`."""
    entry = supply.entries[vehicle_index]
    cell = platform.cells.of_node[node]
    entry.next = supply.first[cell]
    entry.node = node
    entry.free_s = free_s
    supply.first[cell] = vehicle_index
    supply.min_free_s[cell] = min(supply.min_free_s[cell], free_s)


@kernel
def fill_shortlist(
    platform: PlatformState, supply: Supply, job_index: int, vehicles: Array, reach_s: Array, now_s: float
) -> None:
    """Fill `vehicles` with those of `supply` that reach `job_index` earliest, in order of arrival.

    `reach_s` receives the arrival times. Unused slots get NONE.
    """
    cells = platform.cells
    last_slot = len(vehicles) - 1
    for slot in range(len(vehicles)):
        vehicles[slot] = NONE
        reach_s[slot] = math.inf
    cell = cells.of_node[platform.jobs[job_index].origin]
    deadline_s = platform.jobs[job_index].pickup_by_s + TIME_TOLERANCE_S
    # A predicted drive can be shorter than a cell's bound.
    latest_s = math.inf if is_eta_cache_enabled(platform.eta_cache) else deadline_s + TIME_TOLERANCE_S
    # Bounds use one pace for the whole drive, which is several times as fast as timing it hour by hour.
    min_pace = compute_pace_range(platform.router.pace, now_s, deadline_s)[0] * platform.min_slowness
    limit_s = latest_s
    for rank in range(cells.nearest.shape[1]):
        min_drive_s = cells.bound_s[cell, rank] * min_pace
        if now_s + min_drive_s > min(limit_s, deadline_s):
            break
        other_cell = cells.nearest[cell, rank]
        # When the fleet is busy, most vehicles are ruled out by when they will be free.
        if supply.min_free_s[other_cell] + min_drive_s >= limit_s:
            continue
        vehicle_index = supply.first[other_cell]
        while vehicle_index != NONE:
            if supply.entries[vehicle_index].free_s + min_drive_s < limit_s:
                time_s = _compute_reach_s(
                    platform, supply, vehicle_index, job_index, reach_s[last_slot], now_s
                )
                if time_s < reach_s[last_slot]:
                    _insert_into_shortlist(vehicles, reach_s, vehicle_index, time_s)
                    limit_s = min(latest_s, reach_s[last_slot])
            vehicle_index = supply.entries[vehicle_index].next


@inline_kernel
def _insert_into_shortlist(vehicles: Array, reach_s: Array, vehicle_index: int, time_s: float) -> None:
    """Insert `vehicle_index` and its `time_s` in the order of `reach_s`, and drop the last of `vehicles`."""
    slot = len(vehicles) - 1
    while slot and time_s < reach_s[slot - 1]:
        reach_s[slot] = reach_s[slot - 1]
        vehicles[slot] = vehicles[slot - 1]
        slot -= 1
    reach_s[slot] = time_s
    vehicles[slot] = vehicle_index


def predict_nearest_etas(view: View, supply: Supply, jobs: Array) -> None:
    """Run the ETA predictor of `view`, if any, on `jobs` and on their pickup drives from `supply`."""
    if view.predictors.eta:
        _request_nearest_etas(
            view.pinned_platform,
            supply,
            jobs,
            np.empty(_RESCORED_VEHICLE_COUNT, int),
            np.empty(_RESCORED_VEHICLE_COUNT),
            view.now_s,
        )
        view.resolve_eta_requests()


@kernel
def _request_nearest_etas(
    platform: PlatformState, supply: Supply, jobs: Array, shortlist: Array, reach_s: Array, now_s: float
) -> None:
    for job_index in jobs:
        job = platform.jobs[job_index]
        fill_shortlist(platform, supply, job_index, shortlist, reach_s, now_s)
        for vehicle_index in shortlist:
            if vehicle_index != NONE:
                entry = supply.entries[vehicle_index]
                request_eta(
                    platform.eta_cache,
                    platform.vehicles,
                    vehicle_index,
                    (entry.node, job.origin),
                    True,
                    max(now_s, entry.free_s),
                )
        if shortlist[0] != NONE:
            depart_s = max(reach_s[0] + job.pickup_approach_s, job.ready_s) + job.loading_s
            request_eta(
                platform.eta_cache,
                platform.vehicles,
                shortlist[0],
                (job.origin, job.destination),
                False,
                depart_s,
            )


@inline_kernel
def _compute_reach_s(
    platform: PlatformState, supply: Supply, vehicle_index: int, job_index: int, limit_s: float, now_s: float
) -> float:
    """Return the arrival of `vehicle_index` at `job_index` plus its penalty.

    It is infinite if the job is infeasible, or if it would not be before `limit_s`.
    """
    vehicle = platform.vehicles[vehicle_index]
    entry = supply.entries[vehicle_index]
    job = platform.jobs[job_index]
    base_s = get_base_time_s(platform.router, entry.node, job.origin) * get_eta_ratio(
        platform.eta_cache, entry.node, job.origin
    )
    direct_base_s = job.direct_base_s * get_eta_ratio(platform.eta_cache, job.origin, job.destination)
    reach_s = estimate_arrival_s(platform, vehicle, max(now_s, entry.free_s), base_s)
    pickup = get_pickup(platform.stops, job_index)
    is_too_late = reach_s + entry.penalty_s >= limit_s or reach_s > pickup.latest_s + TIME_TOLERANCE_S
    if is_too_late or is_vehicle_ineligible(platform, job_index, vehicle_index):
        return math.inf
    state = VehicleState(max(now_s, entry.free_s), NO_LOAD, 0.0, 0.0, 0.0)
    # A vehicle that is already at the origin has made its approach.
    arrival_s = -math.inf if entry.node == job.origin else reach_s
    for stop in (pickup, get_dropoff(platform.stops, job_index)):
        visit = visit_stop(
            NO_DRIVING_LIMITS, vehicle, state, stop, arrival_s, -math.inf, get_latest_start_s(vehicle, stop)
        )
        if visit.rule != VALID or exceeds_duty_limits(platform, vehicle, stop.node, visit.state):
            return math.inf
        state = visit.state
        arrival_s = estimate_arrival_s(platform, vehicle, state.free_s, direct_base_s)
    return float(reach_s + entry.penalty_s)
