"""Dates and times in input tables. All time columns of a table are parsed by one set of rules."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd
from pydantic import AfterValidator, model_validator

from dispatchlab.io.columns import EVENT_DATES, get_date_column, normalize_header
from dispatchlab.io.date_inference import infer_dates
from dispatchlab.io.date_inference import is_undated as is_undated
from dispatchlab.io.numeric_times import parse_clock_seconds
from dispatchlab.io.tables import Table
from dispatchlab.io.time_zones import (
    convert_to_timezone,
    get_offsets_s,
    infer_timezone,
    is_foreign_abbreviation,
    resolve_zone_names,
)
from dispatchlab.io.time_zones import localize_times as localize_times
from dispatchlab.io.timestamp_formats import NUMERIC_DATE, parse_dates, parse_iso_times, split_timestamps
from dispatchlab.io.timestamp_formats import UNDATED as UNDATED
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import DAY_S, Settings

MONDAY = UNDATED - pd.Timedelta(days=UNDATED.day_of_week)
_SPREADSHEET_DAYS = 36_526, 55_000  # 2000 to 2050, counted from 30 December 1899.
_SPREADSHEET_ORIGIN = "1899-12-30"
_MIN_UNIX_TIME = 1e8
_COMPACT_FORMATS = {"%Y%m%d%H%M": 1e8, "%Y%m%d%H%M%S": 1e10}  # As Unix time, these would be in the 1970s.


def _validate_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise ValueError("name a time zone such as America/New_York") from None
    return name


TimeZoneName = Annotated[str, AfterValidator(_validate_timezone)]


class TimeRules(Settings):
    timezone: TimeZoneName | None = None
    recorded_in: TimeZoneName | None = None
    dates: Literal["day-first", "month-first", "spreadsheet", "seconds"] | None = None

    @model_validator(mode="after")
    def _validate_timezones(self) -> Self:
        if self.recorded_in and not self.timezone:
            raise ValueError("'recorded_in' needs the city's own 'timezone'. Add it")
        return self


def read_times(
    table: Table, columns: Sequence[str], rules: TimeRules, key: str, deadlines: Collection[str] = ()
) -> pd.DataFrame:
    """Return the `columns` of `table` as timestamps, with NaT for each cell that holds none.

    Args:
        table: The table to read.
        columns: The names of its time columns.
        rules: The date format and time zones. With no `timezone`, clock times are local whatever their
            offset, and a time zone is inferred from offsets that show a clock change.
        key: The section that holds `rules`, for error messages.
        deadlines: The columns whose clock times are never before the preceding event. See `infer_dates`.
    """
    times, offsets_s = _parse_time_columns(table, columns, rules, key)
    if any(map(is_undated, times.values())):
        instants = {
            name: convert_to_timezone(times[name], offset_s, rules.timezone, rules.recorded_in)
            for name, offset_s in offsets_s.items()
            if not is_undated(times[name])
        }
        times |= _add_dates(table, times | instants, rules, key, deadlines)
    for name in [name for name in offsets_s if is_undated(times[name])]:
        is_utc = offsets_s.pop(name) == 0
        if rules.timezone and not rules.recorded_in:
            remedy = f"A UTC time needs a date. Add one, or set {key}.recorded_in to the clock's time zone."
            table.reject_cells(name, is_utc, remedy)
    timezone = rules.timezone or _find_timezone(table, times, offsets_s, key)
    return pd.DataFrame(
        {
            name: convert_to_timezone(times[name], offsets_s.get(name), timezone, rules.recorded_in)
            for name in columns
        }
    )


def _find_timezone(
    table: Table, times: Mapping[str, pd.Series], offsets_s: Mapping[str, Array], key: str
) -> str | None:
    """Return a time zone that explains the differing `offsets_s` of `times`, or None if they are all equal.

    Offsets that fit no single time zone raise InputError for `table`, and name the setting under `key`.
    """
    offsets_s = {name: np.where(times[name].isna(), np.nan, offset_s) for name, offset_s in offsets_s.items()}
    distinct_s = [
        value for offset_s in offsets_s.values() for value in pd.unique(offset_s) if not np.isnan(value)
    ]
    if len(set(distinct_s)) < 2:
        return None
    if timezone := infer_timezone(times, offsets_s):
        return timezone
    remedy = f"The table's UTC offsets differ, and fit no single time zone. Set {key}.timezone to the city's."
    for name, offset_s in offsets_s.items():
        table.reject_cells(name, np.isfinite(offset_s) & (offset_s != distinct_s[0]), remedy)
    return None


def _add_dates(
    table: Table, times: Mapping[str, pd.Series], rules: TimeRules, key: str, deadlines: Collection[str]
) -> dict[str, pd.Series]:
    undated_columns = [column for column in times if is_undated(times[column])]
    text_parts = {
        name: split_timestamps(table.parse_text(name))
        for name in table.find_columns([*map(get_date_column, undated_columns), "date"])
    }
    day_first = _is_day_first(table, text_parts, rules, key)
    parsed_dates = {
        name: _parse_date_column(table, name, parts["date"], day_first) for name, parts in text_parts.items()
    }
    valid_dates = {name: day for name, day in parsed_dates.items() if day.notna().any()}
    if not valid_dates and len(undated_columns) == len(times):
        for name, parts in text_parts.items():
            if parts["date"].nunique() > 1:  # One label, such as Monday, is no more than one day.
                table.reject_cells(name, True, "Write a date such as 2025-03-14.")
    column_dates = {
        column: valid_dates[get_date_column(column)]
        for column in undated_columns
        if get_date_column(column) in valid_dates
    }
    is_common = not column_dates or normalize_header(table.headers.get("date")) not in EVENT_DATES
    zone = rules.recorded_in or rules.timezone
    local_times = {
        column: column_times
        if column_times.dt.tz is None
        else column_times.dt.tz_convert(zone).dt.tz_localize(None)
        for column, column_times in times.items()
    }
    return infer_dates(local_times, column_dates, valid_dates.get("date") if is_common else None, deadlines)


def _parse_date_column(table: Table, column: str, dates: pd.Series, day_first: bool) -> pd.Series:
    numbers = table.parse_numbers(column) if contains_numbers(table, column) else np.zeros(1)
    if _SPREADSHEET_DAYS[0] < np.nanmedian(numbers) < _SPREADSHEET_DAYS[1]:
        return _add_seconds(_SPREADSHEET_ORIGIN, np.floor(numbers) * DAY_S)
    return parse_dates(dates, day_first).mask(dates == "")


def _parse_time_columns(
    table: Table, columns: Sequence[str], rules: TimeRules, key: str
) -> tuple[dict[str, pd.Series], dict[str, Array]]:
    """Return `columns` as written, and the UTC offsets of those that have any. Only Unix times get a zone."""
    times = {}
    offsets_s = {}
    text_parts = {}
    numeric_columns = []
    for column in columns:
        values = table.cells[column]
        if pd.api.types.is_datetime64_any_dtype(values):
            timestamps = pd.DatetimeIndex(values)
            times[column] = pd.Series(timestamps.tz_localize(None))
            if timestamps.tz is not None:
                offsets_s[column] = get_offsets_s(pd.Series(timestamps))
        elif contains_numbers(table, column):
            if (parsed_times := _parse_numeric_times(table, column, rules, key)) is None:
                numeric_columns.append(column)
            else:
                times[column] = parsed_times
        elif iso_result := parse_iso_times(text := table.parse_text(column)):
            times[column], offset_s = iso_result
            offsets_s[column] = np.broadcast_to(offset_s, len(table))
        else:
            text_parts[column] = split_timestamps(text)
    if numeric_columns:
        seconds = parse_clock_seconds(table, numeric_columns, key)
        times |= {column: _add_seconds(UNDATED, column_times) for column, column_times in seconds.items()}
    day_first = _is_day_first(table, text_parts, rules, key)
    for column, parts in text_parts.items():
        clock = pd.to_timedelta(parts["clock_s"].to_numpy(), unit="s").round("us")
        times[column] = parse_dates(parts["date"], day_first) + clock.as_unit("us")
        offsets_s[column] = resolve_zone_names(times[column], parts["zone"], parts["offset_s"].to_numpy())
        if rules.timezone and not rules.recorded_in:
            names = parts["zone"].mask(np.isfinite(offsets_s[column]), "")
            foreign_names = [name for name in names.unique() if is_foreign_abbreviation(name, rules.timezone)]
            remedy = (
                f"{rules.timezone} does not use that abbreviation. Set {key}.recorded_in to its time zone."
            )
            table.reject_cells(column, names.isin(foreign_names), remedy)
    for column in columns:
        if normalize_header(table.headers[column]).endswith("utc") and times[column].dt.tz is None:
            if rules.timezone is None:
                remedy = f"That is UTC, which gives no local hour. Set {key}.timezone."
                table.reject_cells(column, times[column].notna(), remedy)
            offsets_s[column] = np.nan_to_num(offsets_s.get(column, np.zeros(len(table))))
    offsets_s = {column: offset_s for column, offset_s in offsets_s.items() if np.isfinite(offset_s).any()}
    return {column: times[column] for column in columns}, offsets_s


def contains_numbers(table: Table, column: str) -> bool:
    """Return True if most of the first 50 non-blank cells in `column` of `table` are numbers."""
    sample = table.take(slice(50))
    if sample.is_blank(column).any():
        sample = table.take(np.flatnonzero(~table.is_blank(column))[:50])
    return bool(np.isfinite(sample.parse_numbers(column)).sum() > len(sample) / 2)


def _is_day_first(table: Table, text_parts: dict[str, pd.DataFrame], rules: TimeRules, key: str) -> bool:
    if rules.dates in ("day-first", "month-first"):
        return rules.dates == "day-first"
    matches = [
        (column, match)
        for column, parts in text_parts.items()
        for date in parts["date"].unique()
        if (match := NUMERIC_DATE.fullmatch(date)) and int(match[1]) != int(match[3])
    ]
    day_first, month_first = (any(int(match[group]) > 12 for _, match in matches) for group in (1, 3))
    if day_first != month_first or all(match[2] == "." for _, match in matches):
        return not month_first
    column, match = matches[0]
    problem = "This table has dates in both orders" if day_first else "That could be day or month first"
    remedy = f"{problem}. Set {key}.dates to day-first or month-first."
    table.reject_cells(column, text_parts[column]["date"] == match[0], remedy)
    return False


def _detect_compact_format(median: float) -> str | None:
    for time_format, year_scale in _COMPACT_FORMATS.items():
        if 1990 <= median / year_scale < 2100:
            return time_format
    return None


def is_unix_time(table: Table, column: str, rules: TimeRules) -> bool:
    """Return True if `column` of `table` holds Unix times under `rules`."""
    if pd.api.types.is_datetime64_any_dtype(table.cells[column]) or not contains_numbers(table, column):
        return False
    median = np.nanmedian(table.parse_numbers(column))
    return bool(median >= _MIN_UNIX_TIME and rules.dates != "seconds" and not _detect_compact_format(median))


def _parse_numeric_times(table: Table, column: str, rules: TimeRules, key: str) -> pd.Series | None:
    """Parse Unix time in any unit, spreadsheet day numbers, compact digits, or seconds if `rules` say so.

    Return None if `column` is in none of these formats.
    """
    values = table.parse_numbers(column)
    is_finite = np.isfinite(values)
    finite_values = values[is_finite]
    median = np.median(finite_values)
    if time_format := _detect_compact_format(median):
        return pd.to_datetime(
            table.parse_text(column).reset_index(drop=True), format=time_format, errors="coerce"
        )
    if is_unix_time(table, column, rules):
        if rules.timezone is None:
            table.reject_cells(
                column, is_finite, f"That is Unix time, which gives no local hour. Set {key}.timezone."
            )
        ticks_per_s = 1000 ** int(np.log10(median / 1e7) // 3)
        return _add_seconds("1970-01-01T00:00Z", values / ticks_per_s)
    if rules.dates == "seconds":
        return _add_seconds(UNDATED, values)
    if rules.dates == "spreadsheet":
        return _add_seconds(UNDATED if median <= 1 else _SPREADSHEET_ORIGIN, np.round(values * DAY_S))
    if not (_SPREADSHEET_DAYS[0] < median < _SPREADSHEET_DAYS[1] and np.ptp(finite_values) < 367):
        return None
    has_fractions = (finite_values % 1).any()
    has_date_header = "date" in normalize_header(table.headers[column])
    if _are_whole_seconds(finite_values) or (has_fractions and has_date_header):
        return _add_seconds(_SPREADSHEET_ORIGIN, np.round(values * DAY_S))
    if has_fractions or has_date_header:
        remedy = (
            f"That could be seconds or a spreadsheet's day number. Set {key}.dates to seconds or spreadsheet."
        )
        table.reject_cells(column, is_finite, remedy)
    return None


def _are_whole_seconds(day_numbers: Array) -> bool:
    """Return True if `day_numbers` are all whole seconds, and several have long fractions.

    Long fractions would not be whole seconds by chance.
    """
    decimal_residuals, second_residuals = (
        abs(day_numbers * unit - np.round(day_numbers * unit)) for unit in (1e4, DAY_S)
    )
    return bool((decimal_residuals > 1e-3).sum() >= 2 and (second_residuals < 0.005).all())


def _add_seconds(origin: str | pd.Timestamp, seconds: Array) -> pd.Series:
    microseconds = np.where((seconds >= 0) & (seconds < 9e9), np.round(seconds * 1e6), np.nan)
    return pd.Timestamp(origin).as_unit("us") + pd.Series(
        pd.to_timedelta(microseconds, unit="us")
    ).dt.as_unit("us")


def to_clock_seconds(times: pd.Series, midnight: pd.Timestamp = UNDATED) -> Array:
    """Return the local clock time of `times` as seconds since `midnight`, which has no time zone."""
    return compute_seconds_since(midnight, times.dt.tz_localize(None))


def to_week_seconds(times: pd.Series) -> Array:
    """Return `times` as local seconds since Monday 00:00. An undated time falls on a Thursday, as UNDATED."""
    return to_clock_seconds(times, MONDAY) % (7 * DAY_S)


def compute_seconds_since(start: pd.Timestamp | pd.Series, times: pd.Series) -> Array:
    """Return the seconds from `start`, which is one timestamp or one for each row, to each of `times`."""
    return np.asarray((times - start).dt.total_seconds())
