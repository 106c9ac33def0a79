"""The time span that a run covers."""

import math
from datetime import timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from dispatchlab.inputs.settings import Demand
from dispatchlab.io.setting_types import TimePoint
from dispatchlab.io.timestamps import UNDATED, to_clock_seconds
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import DAY_S, HOUR_S
from dispatchlab.sim.inputs import Window
from dispatchlab.sim.local_clock import LocalClock

MAX_DAYS = 366


class Span(NamedTuple):
    """A run's time zero, and its window in seconds since then."""

    midnight: pd.Timestamp  # Of the first day: time zero.
    window: Window

    @classmethod
    def from_spans(cls, spans: list[Span]) -> Span:
        """Return the span that covers `spans`, which share a time zero, on the dates of any that has some."""
        dated = max(spans, key=lambda span: span.is_dated)
        return cls(dated.midnight, Window.enclose_windows([span.window for span in spans]))

    @property
    def is_dated(self) -> bool:
        """True if the span has a calendar date."""
        return bool(self.midnight.year > UNDATED.year)

    @property
    def clock(self) -> LocalClock:
        """The local clock, with every change within two days of the run."""
        if self.midnight.tz is None:
            return LocalClock()
        return _find_clock_changes(
            self.midnight, self.midnight.tz, math.ceil(self.window.drain_end_s / DAY_S)
        )

    def with_lead_in(self, lead_in_s: float) -> Span:
        """Return the span with a lead-in of `lead_in_s`. Time zero stays, so the lead-in may precede it."""
        return Span(self.midnight, self.window._replace(lead_in_start_s=self.window.start_s - lead_in_s))

    def get_date(self, time_s: float) -> pd.Timestamp:
        """Return the local calendar day at `time_s`, as a midnight with no time zone."""
        return (self.midnight + pd.Timedelta(seconds=time_s)).tz_localize(None).normalize()

    def to_elapsed_s(self, clock_s: Array) -> Array:
        """Convert the local times `clock_s` to seconds since time zero. They differ after a clock change."""
        return self.clock.to_elapsed_s(clock_s)


@lru_cache
def _find_clock_changes(midnight: pd.Timestamp, zone: tzinfo, day_count: int) -> LocalClock:
    """Return the local clock for `day_count` days from `midnight`.

    `zone` is part of the cache key, since one instant in two zones compares equal.
    """
    elapsed_s = np.arange(-2 * DAY_S, (day_count + 2) * DAY_S, 900)  # Clocks change on a quarter hour.
    instants = pd.Series(midnight + pd.to_timedelta(elapsed_s, unit="s")).dt.tz_convert(zone)
    first_date = midnight.tz_localize(None).normalize()  # A day whose midnight is skipped starts at 01:00.
    offsets_s = to_clock_seconds(instants, first_date) - elapsed_s
    changes = np.flatnonzero(np.diff(offsets_s)) + 1
    return LocalClock(tuple(elapsed_s[changes].tolist()), tuple(offsets_s[[0, *changes]].tolist()))


def compute_log_span(settings: Demand, times: pd.DataFrame) -> Span:
    """Return the span from `settings.start` to `settings.end`, by default the first and last of `times`.

    The lead-in extends back only as far as the log does.
    """
    first = times["ready"].min()
    last = times["ready"].max()
    start, end = _resolve_bounds(settings, first, last)
    if settings.LOG.notice_s and not settings.start:
        notice = pd.Timedelta(seconds=settings.LOG.notice_s)
        start = min(start, times["requested"].clip(lower=times["ready"] - notice).min())
    earliest = start - pd.Timedelta(seconds=settings.lead_in)
    requested = times["requested"][times["ready"] >= earliest].min()
    return _build_span(settings, max(earliest, min(start, requested)), start, end)


def detect_outlier_dates(settings: Demand, times: pd.Series) -> Array:
    """Return True for each of `times` whose wrong date would extend the run, distorting cost and utilisation.

    An end of the run that `settings` fixes is not checked.
    """
    clock_s = to_clock_seconds(times)
    ordered_s = np.sort(clock_s)
    first_s = -np.inf if settings.start and settings.start.date else -_find_last_inlier_s(-ordered_s[::-1])
    last_s = np.inf if settings.end else _find_last_inlier_s(ordered_s)
    return (clock_s < first_s) | (clock_s > last_s)


def _find_last_inlier_s(ordered_s: Array) -> float:
    """Return the last of `ordered_s` before a gap that is atypically long and has few rows after it."""
    gaps_s = np.diff(ordered_s)
    count = len(ordered_s)
    count_1_percent = count // 100
    count_10_percent = count // 10
    later_counts = np.arange(count - 1, 0, -1)
    max_inner_gap_s = gaps_s[count_1_percent : count - 1 - count_1_percent].max(initial=0)
    inner_range_s = ordered_s[-1 - count_10_percent] - ordered_s[count_10_percent]
    on_another_day = abs(ordered_s[1:]) // DAY_S != abs(ordered_s[-1 - count_1_percent]) // DAY_S
    breaks = np.flatnonzero(
        ((later_counts <= count_1_percent) & on_another_day & (gaps_s > max(6 * HOUR_S, 2 * max_inner_gap_s)))
        | ((later_counts <= count_10_percent) & (gaps_s > max(30 * DAY_S, 10 * inner_range_s)))
    )
    return float(ordered_s[breaks[0] if len(breaks) else -1])


def compute_generated_span(settings: Demand) -> Span:
    """Return the span from `settings.start` to `settings.end`, by default the midnights before and after."""
    dates = [
        time_setting.date
        for time_setting in (settings.start, settings.end)
        if time_setting and time_setting.date
    ]
    day = pd.Timestamp(dates[0]) if dates else UNDATED
    first_day = _resolve_timestamp(settings.start, day).normalize() if settings.start else day
    start, end = _resolve_bounds(settings, day, first_day + pd.Timedelta(days=1))
    return _build_span(settings, start, start, end).with_lead_in(settings.lead_in)


def _resolve_bounds(
    settings: Demand, first: pd.Timestamp, last: pd.Timestamp
) -> tuple[pd.Timestamp, pd.Timestamp]:
    start = _resolve_timestamp(settings.start, first) if settings.start else first
    if settings.start and settings.end and start > last:
        # The log begins after the midnight of an overnight window.
        start = _resolve_timestamp(settings.start, first, later_days=-1)
    if settings.end is None:
        return start, max(start, last)
    end = _resolve_timestamp(settings.end, start)
    may_run_overnight = not settings.end.date and (settings.start or last.date() > start.date())
    if end <= start and may_run_overnight:
        end = _resolve_timestamp(settings.end, start, later_days=1)
    if settings.start and not (settings.start.date or settings.end.date) and end <= first:
        # The window ends before the log begins, as an early-morning window does for a night log.
        next_start = _resolve_timestamp(settings.start, start, later_days=1)
        if next_start <= last:
            return _resolve_bounds(settings, next_start, last)
    if end <= start:
        raise InputError(
            f"{settings.KEY}.end is {settings.end}, but demand starts at {start}. Set a later end."
        )
    return start, end


def get_midnight(day: pd.Timestamp, later_days: int = 0) -> pd.Timestamp:
    """Return the first instant of the calendar day `later_days` after that of `day`, in its time zone."""
    return _resolve_timestamp(TimePoint(None, 0), day, later_days)


def _resolve_timestamp(
    time_setting: TimePoint, default_day: pd.Timestamp, later_days: int = 0
) -> pd.Timestamp:
    """Return `time_setting` on its own date, or else `later_days` calendar days after `default_day`."""
    date = time_setting.date or default_day.date() + timedelta(days=later_days)
    clock_time = pd.Timestamp(date) + pd.Timedelta(seconds=time_setting.clock_s)
    return clock_time.tz_localize(default_day.tz, ambiguous=True, nonexistent="shift_forward")


def _build_span(
    settings: Demand, lead_in_start: pd.Timestamp, start: pd.Timestamp, end: pd.Timestamp
) -> Span:
    if end - start > pd.Timedelta(days=MAX_DAYS):
        raise InputError(
            f"{settings.KEY} runs from {start} to {end}, and the limit is {MAX_DAYS} days. "
            f"If the log has stray dates, set {settings.KEY}.start and {settings.KEY}.end."
        )
    midnight = get_midnight(lead_in_start)
    # Not Timedelta.total_seconds, whose rounding differs from that of a column's.
    lead_in_start_s, start_s, end_s = (
        (pd.Series([lead_in_start, start, end]) - midnight).dt.total_seconds().tolist()
    )
    return Span(midnight, Window(lead_in_start_s, start_s, end_s, end_s + settings.drain))
