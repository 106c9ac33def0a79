"""When a vehicle must be free for its next break, and for the drive to its depot at the end of its shift."""

import math
from typing import Any

from dispatchlab.roads.routing import compute_pace_range, get_base_time_s, get_pace
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.driving_hours import compute_rest_time, has_driving_limits
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import NONE, TIME_TOLERANCE_S
from dispatchlab.sim.transition import VehicleState


@inline_kernel
def get_next_break_s(vehicle: Any) -> float:
    """Return when the next break in the current shift of `vehicle` is due, or infinity."""
    return float(vehicle.break_s if vehicle.break_s < vehicle.shift_end_s else math.inf)


@kernel
def compute_latest_return_s(
    platform: PlatformState, vehicle: Any, node: int, driven_s: float, driven_today_s: float
) -> float:
    """Return when `vehicle` of `platform` must leave `node` for its depot, or infinity if it need not.

    `driven_s` and `driven_today_s` determine its rests on the way. If the drive does not fit between its next
    break and the end of its shift, it must arrive before that break.
    """
    if vehicle.depot == NONE:
        return math.inf
    pace = platform.router.pace
    end_s = vehicle.shift_end_s
    base_s = get_base_time_s(platform.router, node, vehicle.depot) * vehicle.slowness
    drive_s = base_s * compute_pace_range(pace, end_s - 2 * base_s * get_pace(pace, end_s), end_s)[1]
    if has_driving_limits(platform.hours):
        drive_s += compute_rest_time(platform.hours, driven_s, driven_today_s, drive_s)[0]
    break_s = get_next_break_s(vehicle)
    if break_s < math.inf and break_s + vehicle.break_duration_s + drive_s > end_s + TIME_TOLERANCE_S:
        end_s = break_s
    return float(end_s - drive_s)


@inline_kernel
def exceeds_duty_limits(platform: PlatformState, vehicle: Any, node: int, state: VehicleState) -> bool:
    """Return True if `vehicle` of `platform`, in `state` at `node`, is late for its break or its depot."""
    if not platform.has_duty_limits:
        return False
    return_s = compute_latest_return_s(platform, vehicle, node, state.driven_s, state.driven_today_s)
    return state.free_s > min(get_next_break_s(vehicle), return_s) + TIME_TOLERANCE_S
