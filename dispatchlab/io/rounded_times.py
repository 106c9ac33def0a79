"""Logs whose timestamps were rounded before publication, such as to the quarter hour."""

import numpy as np
import pandas as pd

from dispatchlab.io.timestamps import to_clock_seconds
from dispatchlab.runtime.cache import Array
from dispatchlab.sim.random_streams import RandomStreams

_RESOLUTIONS_S = (3600.0, 1800.0, 1200.0, 900.0, 600.0, 300.0)
_MAX_EXACT_SHARE = 0.05  # Of a rounded log's times, as in rows that were corrected by hand.
# A log that is smaller or sparser than this may have been written by hand, with exact times.
_MIN_ROW_COUNT = 100
_MIN_DISTINCT_TIME_COUNT = 4
_MIN_ROWS_PER_TIME = 3
_MIN_TIMETABLE_STEP_S = 1800.0


def find_resolution_s(times_s: Array) -> float:
    """Return the longest of the usual rounding steps that divides nearly all finite `times_s`, or 0."""
    times_s = times_s[np.isfinite(times_s)]
    max_exact_count = _MAX_EXACT_SHARE * len(times_s)
    if not len(times_s) or np.count_nonzero(times_s % _RESOLUTIONS_S[-1]) > max_exact_count:
        return 0.0
    return next(step_s for step_s in _RESOLUTIONS_S if np.count_nonzero(times_s % step_s) <= max_exact_count)


def detect_rounding_s(request_times: pd.Series) -> float:
    """Return the step to which `request_times` were rounded, or 0 if they are exact."""
    clock_s = to_clock_seconds(request_times)
    if len(clock_s) < _MIN_ROW_COUNT or not (resolution_s := find_resolution_s(clock_s)):
        return 0.0
    distinct_s = np.unique(clock_s[clock_s % resolution_s == 0])
    is_dense = _MIN_DISTINCT_TIME_COUNT <= len(distinct_s) <= len(clock_s) / _MIN_ROWS_PER_TIME
    is_adjacent = np.diff(distinct_s) == resolution_s
    if resolution_s >= _MIN_TIMETABLE_STEP_S:  # Isolated pairs, as at 06:00 and 07:00, are changes of shift.
        is_adjacent = is_adjacent[1:] & is_adjacent[:-1]
    return resolution_s if is_dense and is_adjacent.any() else 0.0


def spread_requests(times: pd.DataFrame, keys: Array, resolution_s: float) -> pd.DataFrame:
    """Return `times` with each request moved later by a whole number of seconds below `resolution_s`.

    Otherwise all the requests of one step would arrive in the same instant. Moving later keeps a row in its
    hour and on its day. A booking keeps its times.

    Args:
        times: A log's `requested` and `ready` timestamps, and any others, which are left as recorded.
        keys: The key of each row's random draw.
        resolution_s: The step to which the times were rounded.
    """
    delay_s = np.floor(resolution_s * RandomStreams(0).uniform("rounded time", keys))
    delay_s[(times["ready"] > times["requested"]).to_numpy()] = 0
    delay = pd.to_timedelta(delay_s, unit="s").as_unit("us")
    return times.assign(requested=times["requested"] + delay, ready=times["ready"] + delay)
