"""The day of each row in a log that has times of day and no dates."""

import numpy as np
import pandas as pd

from dispatchlab.inputs.settings import Demand
from dispatchlab.io.timestamps import (
    UNDATED,
    is_undated,
    localize_times,
    to_clock_seconds,
)
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import DAY_S, HOUR_S

# A log runs overnight if its longest gap lasts this long, and this many times its gap across midnight.
_MIN_DAYTIME_GAP_S = 8 * HOUR_S
_MIN_GAP_RATIO = 4


def assign_days(times: pd.DataFrame, settings: Demand, is_usable: Array) -> pd.DataFrame:
    """Return `times` on the day that the window starts, or on the next where the log runs past midnight.

    Args:
        times: A log's `ready` timestamps, and any others. They are returned unchanged if they have dates.
        settings: The demand, for its `start` and `end`.
        is_usable: The rows from which an overnight log is recognised.
    """
    if not is_undated(times["ready"]):
        return times
    clock_s = to_clock_seconds(times["ready"])
    days = (clock_s < _find_rollover_s(clock_s[is_usable], settings)).astype(int)
    if settings.start and settings.start.date:
        days += (pd.Timestamp(settings.start.date) - UNDATED).days
    offsets = pd.to_timedelta(days, unit="D")
    return times.apply(lambda column: localize_times(column.dt.tz_localize(None) + offsets, column.dt.tz))


def _find_rollover_s(clock_s: Array, settings: Demand) -> float:
    """Return the time of day before which a row of `clock_s` is on the second day, or 0 if none is."""
    start = settings.start
    end = settings.end
    if start and end:
        if start.date and end.date:
            end_s = end.clock_s + (end.date - start.date).days * DAY_S
        else:
            end_s = end.clock_s + DAY_S * (end.clock_s <= start.clock_s)
        return max(0.0, min(start.clock_s, end_s - DAY_S))
    rollover_s = _find_daytime_gap_s(clock_s)
    if start:
        return rollover_s if clock_s[clock_s < rollover_s].max(initial=-1) < start.clock_s else 0.0
    return 0.0 if end and rollover_s < end.clock_s <= DAY_S else rollover_s


def _find_daytime_gap_s(clock_s: Array) -> float:
    """Return the time at which an overnight log resumes after its longest gap, or 0 for any other log."""
    ordered_s = np.sort(clock_s)
    gaps_s = np.diff(ordered_s, prepend=ordered_s[-1] - DAY_S)
    is_overnight = gaps_s[0] > 0 and gaps_s.max() >= max(_MIN_DAYTIME_GAP_S, _MIN_GAP_RATIO * gaps_s[0])
    return float(ordered_s[gaps_s.argmax()]) if is_overnight else 0.0
