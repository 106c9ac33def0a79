"""The hour of the week at each moment of a run, and the times of scheduled weather and events."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dispatchlab.inputs.time_span import Span
from dispatchlab.inputs.traffic.settings import TimeInterval
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import DAY_S, HOUR_S
from dispatchlab.sim.local_clock import LocalClock

WEEK_S = 7 * DAY_S
_WEDNESDAY = 2
_SATURDAY = 5


class TrafficCalendar(NamedTuple):
    """The mapping from a run's elapsed time to the time of the week.

    `first_weekday` is that of time zero, with 0 for Monday. `day_type` overrides the type of every day.
    """

    first_weekday: int = 0
    clock: LocalClock = LocalClock()
    day_type: str | None = None

    def to_week_s(self, elapsed_s: ArrayLike) -> Array:
        """Return the local time since the start of Monday at each `elapsed_s`."""
        week_s = (self.first_weekday * DAY_S + self.clock.to_clock_s(elapsed_s)) % WEEK_S
        if self.day_type is None:
            return week_s
        is_forced_weekend = self.day_type == "weekend"
        forced_s = (_SATURDAY if is_forced_weekend else _WEDNESDAY) * DAY_S + week_s % DAY_S
        return np.where(is_weekend(week_s) == is_forced_weekend, week_s, forced_s)

    def expand_pace(self, pace_by_period: Array, end_s: float) -> Array:
        """Return the pace in each elapsed hour until a day after `end_s`, from that of each hour period.

        The last 24 values are those of the day before time zero, where a negative hour index wraps to.
        """
        hour_indices = np.roll(np.arange(-24, 24 * math.ceil(end_s / DAY_S + 1)), -24)
        return pace_by_period[get_hour_periods(self.to_week_s((hour_indices + 0.5) * HOUR_S))]


def is_weekend(week_s: Array) -> Array:
    """Return True for each `week_s`, a time since the start of Monday, that is on a Saturday or Sunday."""
    return week_s % WEEK_S >= _SATURDAY * DAY_S


def get_hour_periods(week_s: Array) -> Array:
    """Return the hour period of each `week_s`: 0 to 23 on a weekday, and 24 to 47 on a weekend."""
    return np.asarray(week_s // HOUR_S % 24 + 24 * is_weekend(week_s), int)


def resolve_interval_s(interval: TimeInterval, span: Span) -> tuple[Array, Array]:
    """Return the start and end of each occurrence of `interval` in `span`. One without dates recurs daily."""
    window = span.window
    midnight = span.midnight.date()
    first_day = interval.start.date or interval.end.date or midnight
    clock_s = np.array(
        [
            ((time_setting.date or first_day) - midnight).days * DAY_S + time_setting.clock_s
            for time_setting in (interval.start, interval.end)
        ]
    )
    clock_s[1] += DAY_S * (clock_s[1] <= clock_s[0] and not interval.end.date)
    days = [0] if interval.start.date or interval.end.date else np.arange(-1, window.drain_end_s // DAY_S + 1)
    start_s, end_s = span.to_elapsed_s(clock_s[:, None] + np.multiply(days, DAY_S))
    if (np.maximum(start_s, window.lead_in_start_s) >= np.minimum(end_s, window.drain_end_s)).all():
        raise InputError(
            f"traffic: {interval.start} to {interval.end} is no time within the run. "
            "Correct it, or remove it."
        )
    return start_s, end_s
