"""Hubs of expected orders, each courier's remoteness from them, and moves of idle couriers toward them.

A node's *remoteness* is a soft minimum of its drives to the expected orders, so the near ones count most.
"""

import math

import numpy as np

from dispatchlab.policies.bundling.couriers import CourierPool
from dispatchlab.roads.routing import get_base_time_from_s, get_pace
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import NONE

_HUB = np.dtype([("node", "i8"), ("share", "f8"), ("remote_s", "f8"), ("courier_count", "i8")])
_MIN_SAMPLE_COUNT = 32
_MAX_SAMPLE_COUNT = 256
_SOFTMIN_SCALE_S = 450.0
_HUB_RADIUS_S = 180.0
_MIN_REMAINING_SHIFT_S = 900.0  # A courier with less shift time left does not move.
# A move's gain is the remoteness that it saves, minus these costs.
_MOVE_COST_S = 30.0
_DRIVE_WEIGHT = 0.6
_CROWDING_S = 70.0


@inline_kernel
def _measure_remoteness(platform: PlatformState, hubs: Array, node: int, now_s: float) -> tuple[float, int]:
    """Return the remoteness of `node`, and the nearest of `hubs` within `_HUB_RADIUS_S`, or NONE."""
    pace = get_pace(platform.router.pace, now_s)
    proximity = 1e-300
    nearest_hub_index = NONE
    min_drive_s = _HUB_RADIUS_S
    for hub_index in range(len(hubs)):
        drive_s = get_base_time_from_s(platform.router, node, hubs[hub_index].node) * pace
        proximity += hubs[hub_index].share * math.exp(-drive_s / _SOFTMIN_SCALE_S)
        if drive_s <= min_drive_s:
            nearest_hub_index = hub_index
            min_drive_s = drive_s
    return -_SOFTMIN_SCALE_S * math.log(proximity), nearest_hub_index


def sample_hubs(expected: Array, courier_count: int) -> Array:
    """Return hubs from a systematic sample of `expected` orders by node, sized by `courier_count`.

    Nodes are in spatial order, so the sample is spread evenly.
    """
    cumulative = np.cumsum(expected)
    sample_count = min(_MAX_SAMPLE_COUNT, max(_MIN_SAMPLE_COUNT, courier_count // 4))
    sample_points = (np.arange(sample_count if cumulative[-1] else 0) + 0.5) / sample_count * cumulative[-1]
    nodes, draw_counts = np.unique(np.searchsorted(cumulative, sample_points), return_counts=True)
    hubs = np.zeros(len(nodes), _HUB)
    hubs["node"] = nodes
    hubs["share"] = draw_counts / sample_count
    return hubs


@kernel
def update_remoteness(
    platform: PlatformState, couriers: CourierPool, hubs: Array, has_new_hubs: bool, now_s: float
) -> None:
    """Update the remoteness of `couriers` whose last node changed, or of all if `has_new_hubs`.

    Also count the idle couriers at each of `hubs`.
    """
    for hub in hubs:
        hub.courier_count = 0
        if has_new_hubs:
            hub.remote_s = _measure_remoteness(platform, hubs, hub.node, now_s)[0]
    for vehicle_index in range(len(platform.vehicles)):
        vehicle = platform.vehicles[vehicle_index]
        courier = couriers.records[vehicle_index]
        if not vehicle.on_shift:
            courier.measured_node = NONE
            continue
        if has_new_hubs or courier.measured_node != vehicle.free_node:
            courier.remote_s, courier.hub = _measure_remoteness(platform, hubs, vehicle.free_node, now_s)
            courier.measured_node = vehicle.free_node
            courier.is_move_checked = False
        if vehicle.first_stop == NONE and courier.hub != NONE:
            hubs[courier.hub].courier_count += 1


@kernel
def plan_hub_moves(
    platform: PlatformState, couriers: CourierPool, hubs: Array, moves: Array, now_s: float, until_s: float
) -> int:
    """Write to `moves` each of `couriers` that gains by driving to one of `hubs`, and return the count.

    Only unmatched couriers that are parked before `until_s` are considered.
    """
    move_count = 0
    pace = get_pace(platform.router.pace, now_s)
    for vehicle_index in range(len(platform.vehicles)):
        vehicle = platform.vehicles[vehicle_index]
        courier = couriers.records[vehicle_index]
        is_parked = vehicle.on_shift and vehicle.target == NONE and vehicle.at_s < until_s
        if (
            not is_parked
            or courier.is_matched
            or courier.is_move_checked
            or vehicle.shift_end_s < now_s + _MIN_REMAINING_SHIFT_S
        ):
            continue
        courier.is_move_checked = True
        best_hub_index = NONE
        max_gain_s = _MOVE_COST_S
        for hub_index in range(len(hubs)):
            hub = hubs[hub_index]
            drive_s = get_base_time_from_s(platform.router, vehicle.node, hub.node) * pace
            crowding_s = _CROWDING_S * hub.courier_count / (hub.share * len(hubs))
            gain_s = courier.remote_s - hub.remote_s - _DRIVE_WEIGHT * drive_s - crowding_s
            if gain_s > max_gain_s:
                best_hub_index = hub_index
                max_gain_s = gain_s
        if best_hub_index != NONE:
            hubs[best_hub_index].courier_count += 1
            moves[move_count, 0] = vehicle_index
            moves[move_count, 1] = hubs[best_hub_index].node
            move_count = move_count + 1
    return move_count
