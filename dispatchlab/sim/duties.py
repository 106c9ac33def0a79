"""What a vehicle with no plan does unprompted: it takes its breaks, and returns to its depot.

Its entry in the arrival tree is a timer for the next of these. A new plan or move replaces the timer.
"""

import math

from dispatchlab.roads.routing import get_base_time_s
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.announcements import announce_freed
from dispatchlab.sim.arrival_tree import set_arrival_time
from dispatchlab.sim.driving_hours import compute_rest_time, has_driving_limits
from dispatchlab.sim.duty_limits import compute_latest_return_s, exceeds_duty_limits, get_next_break_s
from dispatchlab.sim.energy_hooks import is_move_prevented, is_return_postponed
from dispatchlab.sim.loads import NO_LOAD
from dispatchlab.sim.motion import set_vehicle_destination
from dispatchlab.sim.records import MOVE_LEG, NONE, TIME_TOLERANCE_S
from dispatchlab.sim.schedule import estimate_arrival_s
from dispatchlab.sim.state import SimulationState
from dispatchlab.sim.transition import VehicleState


@kernel
def start_move(state: SimulationState, vehicle_index: int, node: int, now_s: float) -> None:
    """Send `vehicle_index` of `state`, which has no plan, to `node` at `now_s`."""
    state.platform.vehicles[vehicle_index].free_node = node
    arrive_s = set_vehicle_destination(state, vehicle_index, node, MOVE_LEG, now_s)
    set_arrival_time(state.arrivals, vehicle_index, arrive_s)


@kernel
def is_move_too_long(state: SimulationState, vehicle_index: int, node: int, now_s: float) -> bool:
    """Return True if a move to `node` at `now_s` makes `vehicle_index` late for its break or its depot.

    A move is also too long if the vehicle's battery prevents it.
    """
    platform = state.platform
    vehicle = platform.vehicles[vehicle_index]
    if is_move_prevented(platform.energy, platform.router, vehicle, node):
        return True
    if not (platform.has_duty_limits and vehicle.on_shift):
        return False
    depart_s = max(now_s, vehicle.at_s)
    end_s = estimate_arrival_s(
        platform, vehicle, depart_s, get_base_time_s(platform.router, vehicle.node, node)
    )
    rest_s, driven_s, today_s = 0.0, 0.0, 0.0
    if has_driving_limits(platform.hours):
        rest_s, driven_s, today_s = compute_rest_time(
            platform.hours, vehicle.driven_s, vehicle.driven_today_s, end_s - depart_s
        )
    return exceeds_duty_limits(
        platform, vehicle, node, VehicleState(end_s + rest_s, NO_LOAD, driven_s, today_s, end_s)
    )


@inline_kernel
def _get_return_s(state: SimulationState, vehicle_index: int) -> float:
    vehicle = state.platform.vehicles[vehicle_index]
    if vehicle.depot == NONE or vehicle.depot == vehicle.node:
        return math.inf
    if is_return_postponed(state.platform.energy, state.platform.router, vehicle):
        return math.inf
    if vehicle.is_recalled and not is_move_too_long(state, vehicle_index, vehicle.depot, state.now_s[0]):
        return -math.inf
    return compute_latest_return_s(
        state.platform, vehicle, vehicle.node, vehicle.driven_s, vehicle.driven_today_s
    )


@kernel
def set_duty_timer(state: SimulationState, vehicle_index: int, now_s: float) -> None:
    """Set the timer of `vehicle_index` in `state`, which has neither a plan nor a move at `now_s`."""
    vehicle = state.platform.vehicles[vehicle_index]
    motion = state.motion[vehicle_index]
    motion.goal = vehicle.node
    due_s = min(get_next_break_s(vehicle), _get_return_s(state, vehicle_index))
    set_arrival_time(state.arrivals, vehicle_index, max(due_s, now_s, motion.due_s))


@inline_kernel
def _select_next_break(state: SimulationState, vehicle_index: int) -> None:
    vehicle = state.platform.vehicles[vehicle_index]
    vehicle.break_index += 1
    has_more = (
        vehicle.break_index < len(state.breaks) and state.breaks[vehicle.break_index].vehicle == vehicle_index
    )
    vehicle.break_s = state.breaks[vehicle.break_index].due_s if has_more else math.inf
    vehicle.plan_version += 1


@kernel
def skip_missed_breaks(state: SimulationState, vehicle_index: int, now_s: float) -> None:
    """Drop the breaks of `vehicle_index` in `state` that were due before its shift ended at `now_s`."""
    while state.platform.vehicles[vehicle_index].break_s < now_s:
        _select_next_break(state, vehicle_index)


@kernel
def perform_due_duty(state: SimulationState, vehicle_index: int, now_s: float) -> None:
    """Start the break or the drive to the depot that is due for `vehicle_index` of `state` at `now_s`."""
    vehicle = state.platform.vehicles[vehicle_index]
    motion = state.motion[vehicle_index]
    if get_next_break_s(vehicle) <= now_s + TIME_TOLERANCE_S:
        record = state.breaks[vehicle.break_index]
        record.start_s = now_s
        record.end_s = now_s + vehicle.break_duration_s
        vehicle.at_s = vehicle.free_s = motion.due_s = motion.at_node_s = record.end_s
        _select_next_break(state, vehicle_index)
        announce_freed(state, vehicle_index)  # It can be given work for after the break.
    elif _get_return_s(state, vehicle_index) <= now_s + TIME_TOLERANCE_S:
        start_move(state, vehicle_index, vehicle.depot, now_s)
        return
    set_duty_timer(state, vehicle_index, now_s)


@kernel
def recall_fleet(state: SimulationState, now_s: float) -> None:
    """From `now_s`, send each vehicle of `state` to its depot as soon as it has no plan or move."""
    for vehicle in state.platform.vehicles:
        vehicle.is_recalled = True
        if vehicle.first_stop == NONE and vehicle.target == NONE:
            set_duty_timer(state, vehicle.index, now_s)
