"""Vehicle movement. Passing a junction is not an event: positions are updated lazily."""

import math
from typing import Any

from dispatchlab.roads.routing import find_route, get_base_time_s, get_route_step
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.runtime.prefetch import prefetch_element
from dispatchlab.sim.arrival_tree import set_arrival_time
from dispatchlab.sim.driving_hours import apply_standstill, compute_rest_time, has_driving_limits
from dispatchlab.sim.energy_hooks import limit_leg_to_range, record_leg_end, record_leg_progress
from dispatchlab.sim.eta_cache import invalidate_eta_cache, is_eta_cache_enabled
from dispatchlab.sim.linked_lists import NEXT, append_item, get_list_head, unlink_item
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import JOB_LEG, NONE, TIME_TOLERANCE_S
from dispatchlab.sim.schedule import estimate_arrival_s
from dispatchlab.sim.state import (
    ROUTE_WINDOW,
    SLOTS_PER_S,
    WHEEL_SLOTS,
    WHEEL_TICK,
    SimulationState,
    allocate_journal_entry,
)
from dispatchlab.sim.traffic import compute_true_base_s, simulate_route


@inline_kernel
def update_spatial_index(state: SimulationState, vehicle_index: int) -> None:
    """Move `vehicle_index` to the list for its cell in `state`, or remove it if it is off shift."""
    platform = state.platform
    vehicle = state.platform.vehicles[vehicle_index]
    if vehicle.on_shift:
        append_item(
            platform.nearby,
            2 * platform.cells.of_node[vehicle.node] + (vehicle.job_count > 0),
            vehicle_index,
        )
    else:
        unlink_item(platform.nearby, vehicle_index)


@inline_kernel
def _load_route(state: SimulationState, vehicle_index: int) -> int:
    vehicle = state.platform.vehicles[vehicle_index]
    step_count = find_route(state.platform.router, vehicle.node, vehicle.target, state.route)
    for step in range(min(step_count, ROUTE_WINDOW)):
        state.routes[vehicle_index, step] = state.route[step]
    state.motion[vehicle_index].step = 0
    return step_count


@inline_kernel
def _schedule_on_wheel(state: SimulationState, vehicle_index: int) -> None:
    append_item(
        state.wheel, math.floor(state.motion[vehicle_index].due_s * SLOTS_PER_S) % WHEEL_SLOTS, vehicle_index
    )


@inline_kernel
def _record_edge_observation(state: SimulationState, vehicle_index: int) -> None:
    """Add the edge that `vehicle_index` has just completed to the platform's observations in `state`."""
    motion = state.motion[vehicle_index]
    if motion.unobserved_s:
        state.platform.edge_observations[motion.unobserved_edge].traversal_count += 1
        state.platform.edge_observations[motion.unobserved_edge].duration_s += motion.unobserved_s
        motion.unobserved_s = 0.0


@inline_kernel
def _get_current_eta_ratio(platform: PlatformState, vehicle: Any) -> float:
    if vehicle.first_stop == NONE:
        return float(platform.eta_cache.counters[0].mean_ratio)
    return float(platform.stops[vehicle.first_stop].eta_ratio)


@inline_kernel
def advance_vehicle(state: SimulationState, vehicle_index: int, now_s: float) -> None:
    """Move `vehicle_index` in `state` past each junction that it reached before `now_s`."""
    platform = state.platform
    vehicle = state.platform.vehicles[vehicle_index]
    motion = state.motion[vehicle_index]
    cell = platform.cells.of_node[vehicle.node]
    while vehicle.target != NONE and vehicle.node != vehicle.target and motion.due_s < now_s:
        if motion.step == ROUTE_WINDOW:
            _load_route(state, vehicle_index)
        edge = state.routes[vehicle_index, motion.step]
        tail_node = vehicle.node
        depart_s = motion.due_s
        vehicle.node, base_s, length_m = get_route_step(platform.router, tail_node, edge, vehicle.target)
        vehicle.at_s = motion.due_s = estimate_arrival_s(platform, vehicle, depart_s, base_s)
        if len(state.traffic.links):
            true_s = compute_true_base_s(state.traffic, tail_node, edge, base_s, vehicle_index, depart_s)
            motion.due_s = estimate_arrival_s(platform, vehicle, depart_s, true_s)
        if is_eta_cache_enabled(platform.eta_cache):
            vehicle.at_s = estimate_arrival_s(
                platform, vehicle, depart_s, base_s * _get_current_eta_ratio(platform, vehicle)
            )
        if len(platform.edge_observations):
            _record_edge_observation(state, vehicle_index)
            motion.unobserved_edge = edge
            motion.unobserved_s = (motion.due_s - depart_s) / vehicle.slowness
        if has_driving_limits(platform.hours):
            vehicle.driven_s += motion.due_s - depart_s
            vehicle.driven_today_s += motion.due_s - depart_s
            vehicle.stopped_s = motion.due_s
        motion.at_node_s = motion.due_s
        vehicle.remaining_base_s -= base_s
        motion.leg.distance_m += length_m
        motion.step += 1
        record_leg_progress(platform.energy, vehicle, motion.leg)
    if platform.cells.of_node[vehicle.node] != cell:
        update_spatial_index(state, vehicle_index)


@inline_kernel
def _list_due_vehicles(state: SimulationState, first_tick: int, last_tick: int) -> int:
    """Fill `state.due_vehicles` from the wheel's slots `first_tick` to `last_tick`, and return the count."""
    vehicle_count = 0
    if last_tick - first_tick > len(state.motion):  # In sparse demand, there are fewer vehicles than slots.
        for vehicle in state.platform.vehicles:
            state.due_vehicles[vehicle_count] = vehicle.index
            vehicle_count += vehicle.target != NONE
        return vehicle_count
    for tick in range(first_tick, last_tick + 1):
        head = get_list_head(state.wheel, tick % WHEEL_SLOTS)
        vehicle_index = state.wheel[head, NEXT]
        while vehicle_index != head:
            prefetch_element(state.motion, vehicle_index)
            prefetch_element(state.platform.vehicles, vehicle_index)
            state.due_vehicles[vehicle_count] = vehicle_index
            vehicle_count += 1
            vehicle_index = state.wheel[vehicle_index, NEXT]
    return vehicle_count


@kernel
def advance_fleet(state: SimulationState, now_s: float) -> None:
    """Update all positions in `state` to `now_s`, visiting only the vehicles that have passed a junction."""
    tick_now = math.floor(now_s * SLOTS_PER_S)
    first_tick = max(state.counters[WHEEL_TICK], tick_now - WHEEL_SLOTS + 1)
    due_vehicles = state.due_vehicles[: _list_due_vehicles(state, first_tick, tick_now)]
    for vehicle_index in due_vehicles:
        prefetch_element(state.routes, vehicle_index * ROUTE_WINDOW + state.motion[vehicle_index].step)
    for vehicle_index in due_vehicles:
        vehicle = state.platform.vehicles[vehicle_index]
        if vehicle.target != NONE and state.motion[vehicle_index].step < ROUTE_WINDOW:
            prefetch_element(
                state.platform.router.edges, state.routes[vehicle_index, state.motion[vehicle_index].step]
            )
    for vehicle_index in due_vehicles:
        advance_vehicle(state, vehicle_index, now_s)
        vehicle = state.platform.vehicles[vehicle_index]
        if vehicle.target == NONE or vehicle.target == vehicle.node:
            unlink_item(state.wheel, vehicle_index)
        else:
            _schedule_on_wheel(state, vehicle_index)
    state.counters[WHEEL_TICK] = tick_now
    invalidate_eta_cache(state.platform.eta_cache)


@inline_kernel
def end_leg(state: SimulationState, vehicle_index: int) -> None:
    """End the leg of `vehicle_index` at its next junction, and write it to the journal of `state`."""
    vehicle = state.platform.vehicles[vehicle_index]
    motion = state.motion[vehicle_index]
    if vehicle.target != NONE and vehicle.node != motion.leg.origin:
        motion.leg.destination = vehicle.node
        motion.leg.end_s = motion.due_s
        state.journal[allocate_journal_entry(state)] = motion.leg
        record_leg_end(state.platform.energy, state.platform.router, vehicle, motion.leg)
    vehicle.target = NONE
    set_arrival_time(state.arrivals, vehicle_index, math.inf)


@kernel
def finish_leg(state: SimulationState, vehicle_index: int) -> None:
    """Move `vehicle_index` in `state` to the end of its leg, and end the leg."""
    advance_vehicle(state, vehicle_index, math.inf)
    _record_edge_observation(state, vehicle_index)
    end_leg(state, vehicle_index)


@kernel
def _find_furthest_node(
    state: SimulationState, vehicle_index: int, goal: int, remaining_s: float
) -> tuple[int, float]:
    """Return the last node towards `goal` within `remaining_s` of driving, and the next hop's duration."""
    platform = state.platform
    vehicle = state.platform.vehicles[vehicle_index]
    depart_s = state.motion[vehicle_index].due_s
    node = int(vehicle.node)
    time_s = depart_s
    for edge in state.route[: find_route(platform.router, node, goal, state.route)]:
        head, base_s, _ = get_route_step(platform.router, node, edge, goal)
        end_s = estimate_arrival_s(
            platform,
            vehicle,
            time_s,
            compute_true_base_s(state.traffic, node, edge, base_s, vehicle_index, time_s),
        )
        if end_s - depart_s > remaining_s + TIME_TOLERANCE_S:
            return node, end_s - time_s
        node = head
        time_s = end_s
    return node, 0.0


@kernel
def _rest_if_due(state: SimulationState, vehicle_index: int, goal: int) -> int:
    """Delay `vehicle_index` until it may drive. Returns the node of its next rest, or else `goal`."""
    limits = state.platform.hours
    vehicle = state.platform.vehicles[vehicle_index]
    motion = state.motion[vehicle_index]
    while True:
        driven_s, today_s = vehicle.driven_s, vehicle.driven_today_s = apply_standstill(
            limits, vehicle.driven_s, vehicle.driven_today_s, motion.due_s - vehicle.stopped_s
        )
        remaining_s = min(limits.drive_s - driven_s, limits.daily_s - today_s)
        node, hop_s = _find_furthest_node(state, vehicle_index, goal, remaining_s)
        if node != vehicle.node or node == goal:
            return node
        if hop_s > min(limits.drive_s, limits.daily_s):  # No node to stop at: take the rests in advance.
            rested_s, driven_s, today_s = compute_rest_time(limits, driven_s, today_s, hop_s)
            vehicle.driven_s = driven_s - hop_s
            vehicle.driven_today_s = today_s - hop_s
            vehicle.at_s = vehicle.stopped_s = motion.due_s = motion.due_s + rested_s
        else:
            rest_s = limits.rest_s if today_s + hop_s > limits.daily_s else limits.break_s
            vehicle.at_s = motion.due_s = vehicle.stopped_s + rest_s


@kernel
def set_vehicle_destination(
    state: SimulationState, vehicle_index: int, goal: int, kind: int, now_s: float
) -> float:
    """Send `vehicle_index` in `state` to `goal` on a leg of `kind`, turning at its next junction.

    Returns the true end time of the leg, which is `now_s` or later.
    """
    platform = state.platform
    vehicle = state.platform.vehicles[vehicle_index]
    motion = state.motion[vehicle_index]
    leg = motion.leg
    if vehicle.target == NONE or motion.goal != goal or leg.kind != kind:
        was_standing = vehicle.target == NONE
        end_leg(state, vehicle_index)
        motion.goal = goal
        motion.due_s = max(now_s, motion.due_s)
        vehicle.target = (
            _rest_if_due(state, vehicle_index, goal) if has_driving_limits(platform.hours) else goal
        )
        leg.kind = kind
        leg.service = vehicle.service * (kind == JOB_LEG)
        leg.vehicle = vehicle_index
        leg.origin = vehicle.node
        leg.start_s = motion.due_s
        leg.distance_m = 0.0
        leg.load = vehicle.load
        if was_standing and vehicle.target != vehicle.node:
            motion.due_s += state.traffic.start_delay_s
        route = state.route[: _load_route(state, vehicle_index)]
        ends = (vehicle.node, vehicle.target)
        motion.arrive_s, vehicle.remaining_base_s = simulate_route(
            platform.router, state.traffic, route, ends, vehicle_index, vehicle.slowness, motion.due_s
        )
        limit_leg_to_range(platform.energy, state, vehicle, route)
        if vehicle.target != goal:
            vehicle.remaining_base_s = get_base_time_s(platform.router, vehicle.node, goal)
        _schedule_on_wheel(state, vehicle_index)
    arrive_s: float = max(now_s, motion.arrive_s)
    return arrive_s
