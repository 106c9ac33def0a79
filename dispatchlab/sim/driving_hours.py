"""Limits on driving hours. Any sufficiently long standstill counts as a break, or as the daily rest."""

import math
from typing import NamedTuple

from dispatchlab.runtime.compiled import inline_kernel
from dispatchlab.sim.records import TIME_TOLERANCE_S


class DrivingLimits(NamedTuple):
    """Maximum driving times, and the durations of the rests that reset them."""

    drive_s: float = math.inf  # Maximum driving time between two breaks.
    break_s: float = 0.0
    daily_s: float = math.inf  # Maximum driving time between two daily rests.
    rest_s: float = 0.0


NO_DRIVING_LIMITS = DrivingLimits()


@inline_kernel
def has_driving_limits(limits: DrivingLimits) -> bool:
    """Return True if `limits` has a finite maximum driving time."""
    return min(limits.drive_s, limits.daily_s) < math.inf


@inline_kernel
def apply_standstill(
    limits: DrivingLimits, driven_s: float, today_s: float, standstill_s: float
) -> tuple[float, float]:
    """Return `driven_s` and `today_s` after a standstill of `standstill_s` under `limits`.

    A negative value means that rests were taken in advance.
    """
    if standstill_s >= limits.rest_s - TIME_TOLERANCE_S and limits.daily_s < math.inf:
        return min(driven_s, 0.0), min(today_s, 0.0)
    return min(driven_s, 0.0) if standstill_s >= limits.break_s - TIME_TOLERANCE_S else driven_s, today_s


@inline_kernel
def compute_rest_time(
    limits: DrivingLimits, driven_s: float, today_s: float, drive_s: float
) -> tuple[float, float, float]:
    """Return the rest time that `limits` require during `drive_s`, and the new `driven_s` and `today_s`."""
    rested_s = 0.0
    while True:
        remaining_s = max(0.0, min(limits.drive_s - driven_s, limits.daily_s - today_s))
        if drive_s <= remaining_s + TIME_TOLERANCE_S:
            return rested_s, driven_s + drive_s, today_s + drive_s
        drive_s = drive_s - remaining_s
        driven_s = 0.0
        today_s = today_s + remaining_s
        if today_s >= limits.daily_s - TIME_TOLERANCE_S:
            rested_s = rested_s + limits.rest_s
            today_s = 0.0
        else:
            rested_s += limits.break_s
