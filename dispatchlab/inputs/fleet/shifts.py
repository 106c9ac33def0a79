"""Vehicles' shifts: those that recur daily or weekly, and those of a roster."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from dispatchlab.inputs.settings import Demand, FleetSettings
from dispatchlab.inputs.time_span import Span
from dispatchlab.inputs.weekdays import WEEKDAYS, parse_weekdays
from dispatchlab.io.tables import Table
from dispatchlab.io.timestamps import (
    UNDATED,
    compute_seconds_since,
    contains_numbers,
    is_undated,
    read_times,
    to_clock_seconds,
)
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import DAY_S
from dispatchlab.sim.shifts import merge_shifts

SHIFT_COLUMNS = ("shift_start", "shift_end")


class RosterShifts(NamedTuple):
    """A roster's SHIFT records, and the shift in each of its rows."""

    records: Array
    start_s: Array
    end_s: Array
    in_run: Array  # Whether the row's shift overlaps the run.


def build_daily_shifts(
    vehicle_indices: Array, start_s: Array, end_s: Array, span: Span, is_working: Array | None = None
) -> Array:
    """Return SHIFT records for `vehicle_indices`, from `start_s` to `end_s` on the days of `span`.

    A shift that ends at or before its start runs overnight. `is_working` is a [shift, weekday] mask of the
    days on which each starts. By default, it is every day.
    """
    rows, start_s, end_s = _repeat_daily(start_s, end_s, span, is_working)
    return merge_shifts(vehicle_indices[rows], start_s, end_s)


def build_recurring_shifts(
    settings: FleetSettings, vehicle_indices: Array, shift_indices: Array, span: Span
) -> Array:
    """Return SHIFT records over `span`, for `vehicle_indices` on the `shift_indices` of `settings.shifts`.

    A shift with `days` starts only on those weekdays.
    """
    for index, shift in enumerate(settings.shifts):
        if shift.days and not span.is_dated:
            raise InputError(
                f"{settings.KEY}.shifts.{index}.days is [{', '.join(shift.days)}], but the demand has no "
                "dates. Give a log with dates, put a date in the demand's start, as in 2025-03-14 07:00, "
                "or remove days."
            )
    clock_s = np.array([(shift.start.clock_s, shift.end.clock_s) for shift in settings.shifts])
    is_working = np.array([np.isin(WEEKDAYS, shift.days or WEEKDAYS) for shift in settings.shifts])
    start_s, end_s = clock_s[shift_indices].T
    return build_daily_shifts(vehicle_indices, start_s, end_s, span, is_working[shift_indices])


def _repeat_daily(
    start_s: Array, end_s: Array, span: Span, is_working: Array | None
) -> tuple[Array, Array, Array]:
    """Return the index, start and end of each daily shift from `start_s` to `end_s` that overlaps `span`.

    `is_working` is as for `build_daily_shifts`.
    """
    window = span.window
    end_s = np.where(end_s <= start_s, start_s + DAY_S - (start_s - end_s) % DAY_S, end_s)
    days = np.arange(min(0, window.lead_in_start_s // DAY_S) - 2, window.end_s // DAY_S + 2).astype(int)
    days_s = days[:, None] * DAY_S
    start_s = span.to_elapsed_s(start_s + days_s)
    end_s = span.to_elapsed_s(end_s + days_s)
    in_run = _overlaps_run(start_s, end_s, span)
    if is_working is not None:
        in_run &= is_working.T[(span.midnight.day_of_week + days) % 7]
    return np.nonzero(in_run)[1], start_s[in_run], end_s[in_run]


def _overlaps_run(start_s: Array, end_s: Array, span: Span) -> Array:
    """Return True for each shift from `start_s` to `end_s` that overlaps `span`, its lead-in or its drain."""
    return (end_s > span.window.lead_in_start_s) & (start_s <= span.window.drain_end_s)


def read_roster_shifts(
    table: Table, vehicle_indices: Array, span: Span, demand_settings: Demand
) -> RosterShifts:
    """Read a shift from each row of `table`, on its date, its weekdays or else every day of `span`.

    A shift whose end equals its start is empty. `vehicle_indices` has each row's vehicle, and
    `demand_settings` supplies the time rules.
    """
    # A shift with no offset is in `timezone`. `recorded_in` applies only where it marks offsets as false.
    time_rules = (
        demand_settings
        if demand_settings.recorded_in == demand_settings.timezone
        else demand_settings.model_copy(update={"recorded_in": None})
    )
    if (is_working := _read_weekdays(table, span, demand_settings)) is not None:
        headers = {name: header for name, header in table.headers.items() if name != "date"}
        table = replace(table, headers=headers)
    times = read_times(table, SHIFT_COLUMNS, time_rules, demand_settings.KEY, deadlines=["shift_end"])
    ends_s = to_clock_seconds(times["shift_end"]) % DAY_S
    if (
        demand_settings.dates != "seconds"
        and contains_numbers(table, "shift_end")
        and ((ends_s > 0) & (ends_s <= 2400)).all()
    ):
        remedy = (
            "That could be an hour or seconds. "
            f"Write it as 07:30, or set {demand_settings.KEY}.dates to seconds."
        )
        table.reject_cells("shift_end", ends_s == table.parse_numbers("shift_end"), remedy)
    for column, values in times.items():
        table.reject_cells(column, values.isna(), "Write a time such as 07:30, or a date and time.")
    if is_undated(times["shift_start"]):
        start_s, end_s = (to_clock_seconds(values) for _, values in times.items())
        if not (is_nonempty := start_s != end_s).any():
            remedy = "Every shift ends as it starts. Write a whole day as 00:00 to 24:00."
            table.reject_cells("shift_end", ~is_nonempty, remedy)
        shifts = build_daily_shifts(
            vehicle_indices[is_nonempty],
            start_s[is_nonempty],
            end_s[is_nonempty],
            span,
            None if is_working is None else is_working[is_nonempty],
        )
        in_run = np.isin(np.arange(len(table)), _repeat_daily(start_s, end_s, span, is_working)[0])
        return RosterShifts(shifts, start_s, end_s, in_run)

    start_s, end_s = (_to_elapsed_s(values, span) for _, values in times.items())
    table.reject_cells("shift_end", end_s < start_s, "A shift must not end before it starts.")
    if not ((end_s > span.window.start_s) & (start_s <= span.window.end_s)).any():
        remedy = (
            f"The demand has no date. Put one in {demand_settings.KEY}.start, or give shifts as times alone."
            if span.midnight.year == UNDATED.year
            else f"No shift overlaps the demand of {span.midnight.date()}. Use its dates, or times alone."
        )
        table.reject_cells("shift_start", True, remedy)
    shifts = merge_shifts(vehicle_indices, start_s, end_s)
    return RosterShifts(shifts, start_s, end_s, _overlaps_run(start_s, end_s, span))


def _read_weekdays(table: Table, span: Span, demand_settings: Demand) -> Array | None:
    """Return a [row, weekday] mask if the `date` column of `table` has names of weekdays, or else None.

    For one day of demand in `span`, a single name is only a label. `demand_settings` is for error messages.
    """
    if "date" not in table:
        return None
    codes, labels = pd.factorize(table.parse_text("date"))
    is_working = np.zeros((len(labels), len(WEEKDAYS)), bool)
    for index, label in enumerate(labels):
        with suppress(ValueError):
            is_working[index] = np.isin(WEEKDAYS, parse_weekdays(label))
    has_several_dates = span.is_dated and span.window.end_s - span.window.start_s > DAY_S
    if not is_working.any() or (len(labels) == 1 and not has_several_dates):
        return None
    table.reject_cells("date", ~is_working.any(axis=1)[codes], "Write a weekday, such as sat, or mon-fri.")
    remedy = f"The demand has no dates. Give a log with dates, or put one in {demand_settings.KEY}.start."
    table.reject_cells("date", not span.is_dated, remedy)
    return np.asarray(is_working[codes])


def _to_elapsed_s(times: pd.Series, span: Span) -> Array:
    if times.dt.tz is not None and span.midnight.tz is not None:
        return compute_seconds_since(span.midnight, times)
    return span.to_elapsed_s(to_clock_seconds(times, span.midnight.tz_localize(None)))
