"""The calendar days of a run, and each service's metrics on any of them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from dispatchlab.inputs.time_span import Span
from dispatchlab.inputs.weekdays import WEEKDAYS
from dispatchlab.roads.paths import repeat_rows
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import DAY_S
from dispatchlab.scenarios.runner import ScenarioRunner
from dispatchlab.scenarios.service_builder import ServiceBuilder
from dispatchlab.sim.log import Log
from dispatchlab.sim.metrics import Metrics


class DayGroup(NamedTuple):
    """One date, or all dates with the same weekday."""

    labels: dict[str, Any]  # The columns that identify it in a table.
    day_indices: list[int]


class Calendar(NamedTuple):
    """The local calendar days that a window covers."""

    dates: tuple[str, ...]  # In ISO format or, if the demand has none, "day 1" and so on.
    weekdays: tuple[str, ...]  # Of each date. Empty if the demand has no dates.
    edges_s: tuple[float, ...]  # The window's start, each midnight within it, and its end.

    @classmethod
    def from_runner(cls, runner: ScenarioRunner) -> Self | None:
        """Return the days of the demand of `runner`, or None if it lasts one day or less."""
        span = merge_spans(runner)
        window = span.window
        if window.is_single_day:
            return None
        start_s, end_s = span.clock.to_clock_s([window.start_s, window.end_s])
        days = np.arange(math.floor(start_s / DAY_S), math.ceil(end_s / DAY_S))
        edges_s = (window.start_s, *span.to_elapsed_s(days[1:] * DAY_S).tolist(), window.end_s)
        if not span.is_dated:
            return cls(tuple(f"day {day + 1}" for day in days), (), edges_s)
        dates = span.get_date(0) + pd.to_timedelta(days, "D")
        return cls(
            tuple(dates.strftime("%Y-%m-%d")), tuple(WEEKDAYS[day] for day in dates.day_of_week), edges_s
        )

    def find_day_indices(self, time_s: Array) -> Array:
        """Return the day of each `time_s`. The first day includes the lead-in, and the last the drain."""
        return np.searchsorted(self.edges_s[1:-1], time_s, "right")

    def list_groups(self, kind: str) -> list[DayGroup]:
        """Return a group for each date if `kind` is "day", or for each weekday from Monday if "weekday"."""
        if kind == "day":
            weekdays = self.weekdays or [""] * len(self.dates)
            return [
                DayGroup({"date": date, "weekday": weekday}, [index])
                for index, (date, weekday) in enumerate(zip(self.dates, weekdays, strict=True))
            ]
        return [
            DayGroup({"weekday": weekday, "days": len(indices)}, indices)
            for weekday in WEEKDAYS
            if (indices := [index for index, other in enumerate(self.weekdays) if other == weekday])
        ]


def merge_spans(runner: ScenarioRunner) -> Span:
    """Return the span that covers the demand of every service of `runner`."""
    return Span.from_spans([builder.span for builder in runner.builders.values()])


@dataclass(frozen=True, eq=False)
class DailyLog:
    """A log whose legs, busy periods and shifts are split at each midnight of a calendar."""

    log: Log
    day_indices: Mapping[str, Array]  # Of each row of the log's tables, by name.
    combined: DailyLog | None

    @classmethod
    def from_log(cls, log: Log, calendar: Calendar) -> Self:
        """Split `log` at the midnights of `calendar`. A job belongs to the day of its request."""
        legs, leg_days = _split_intervals(log.legs, calendar)
        busy_periods, busy_days = _split_intervals(log.busy_periods, calendar)
        shifts, shift_days = _split_intervals(log.inputs.fleet.shifts, calendar)
        inputs = replace(log.inputs, fleet=log.inputs.fleet._replace(shifts=shifts))
        job_days = calendar.find_day_indices(log.jobs[log.inputs.timed_by])
        return cls(
            replace(log, inputs=inputs, legs=legs, busy_periods=busy_periods),
            {
                "jobs": job_days,
                "legs": leg_days,
                "busy_periods": busy_days,
                "shifts": shift_days,
                "outside_area_s": calendar.find_day_indices(log.inputs.outside_area_s),
                "expenses": calendar.find_day_indices(log.expenses["time_s"]),
            },
            cls.from_log(log.combined_log, calendar) if log.combined_log else None,
        )

    def select_days(self, day_indices: list[int], builder: ServiceBuilder | None = None) -> Log:
        """Return the part of the log on `day_indices`, with the service's records if `builder` is given."""
        log = self.log
        inputs = log.inputs
        rows = {name: np.flatnonzero(np.isin(days, day_indices)) for name, days in self.day_indices.items()}
        per_job_names = ("jobs", "job_ids", *(inputs.PER_JOB if builder else ()))
        return Log(
            replace(
                inputs,
                fleet=inputs.fleet._replace(shifts=inputs.fleet.shifts[rows["shifts"]]),
                outside_area_s=inputs.outside_area_s[rows["outside_area_s"]],
                walking=inputs.walking._replace(
                    walks=log.walks[rows["jobs"]] if len(log.walks) else log.walks
                ),
                **{name: _take_rows(getattr(inputs, name), rows["jobs"]) for name in per_job_names},
            ),
            log.jobs[rows["jobs"]],
            log.planned_s[rows["jobs"]],
            log.reasons,
            log.legs[rows["legs"]],
            log.busy_periods[rows["busy_periods"]],
            (builder.select_records(log, rows["jobs"]),) if builder else (),
            self.combined.select_days(day_indices) if self.combined else None,
            expenses=log.expenses[rows["expenses"]],
        )

    def compute_metrics(
        self, day_indices: list[int], builder: ServiceBuilder, job_outcomes: pd.DataFrame
    ) -> tuple[Metrics, pd.DataFrame]:
        """Return the metrics of the service of `builder` on `day_indices`, and those days' `job_outcomes`."""
        outcomes = job_outcomes[np.isin(self.day_indices["jobs"][self.log.measured], day_indices)]
        return builder.compute_service_metrics(self.select_days(day_indices, builder), outcomes), outcomes


def _take_rows(column: Any, rows: Array) -> Any:
    """Return `rows` of `column`, which is an array, a named tuple of columns, or None."""
    if isinstance(column, tuple):
        return column._make(_take_rows(part, rows) for part in column)  # type: ignore[attr-defined]
    return None if column is None else column[rows]


def _split_intervals(intervals: Array, calendar: Calendar) -> tuple[Array, Array]:
    """Return `intervals` split at the midnights of `calendar`, and each part's day.

    A distance is divided in proportion to time.
    """
    midnights_s = np.array([-np.inf, *calendar.edges_s[1:-1], np.inf])
    first_days = calendar.find_day_indices(intervals["start_s"])
    last_days = np.searchsorted(midnights_s[1:-1], intervals["end_s"])
    rows, offsets = repeat_rows(np.maximum(last_days - first_days, 0) + 1)
    days = first_days[rows] + offsets
    parts = intervals[rows]
    whole_s = parts["end_s"] - parts["start_s"]
    parts["start_s"] = np.maximum(parts["start_s"], midnights_s[days])
    parts["end_s"] = np.minimum(parts["end_s"], midnights_s[days + 1])
    if "distance_m" in (parts.dtype.names or ()):
        part_s = parts["end_s"] - parts["start_s"]
        parts["distance_m"] *= np.divide(part_s, whole_s, out=np.ones(len(parts)), where=whole_s > 0)
    return parts, days


def summarise_days(
    runner: ScenarioRunner, logs: Mapping[str, Log], job_outcomes: Mapping[str, pd.DataFrame]
) -> dict[str, pd.DataFrame]:
    """Return the tables `by_day` and `by_weekday` of one run of `runner`, from `logs` and `job_outcomes`."""
    if not (calendar := Calendar.from_runner(runner)):
        return {}
    daily_logs = {service: DailyLog.from_log(log, calendar) for service, log in logs.items()}
    return {
        f"by_{kind}": pd.DataFrame(
            {
                "service": service,
                **group.labels,
                **log.compute_metrics(group.day_indices, runner.builders[service], job_outcomes[service])[0],
            }
            for service, log in daily_logs.items()
            for group in calendar.list_groups(kind)
        )
        for kind in ("day", "weekday")
    }
