"""Inference of the date of a timestamp that has only a time of day."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from dispatchlab.io.timestamp_formats import UNDATED

# In chronological order. Other columns keep their table's order.
_EVENT_COLUMNS = (
    *("request_time", "assigned_time", "at_store_time", "ready_time", "pickup_by_time", "promised_time"),
    *("delivery_start_time", "arrive_by_time", "pickup_time", "at_customer_time", "dropoff_time"),
)
# Later events may precede these.
_PROMISE_COLUMNS = ("pickup_by_time", "promised_time", "delivery_start_time", "arrive_by_time")
_HOUR = pd.Timedelta(hours=1)
_DAY = pd.Timedelta(days=1)


def is_undated(times: pd.Series) -> bool:
    """Return True if `times` are times of day with no date."""
    return bool(times.max().year <= UNDATED.year)


def infer_dates(
    times: Mapping[str, pd.Series],
    column_dates: Mapping[str, pd.Series],
    row_dates: pd.Series | None,
    deadline_columns: Collection[str],
) -> dict[str, pd.Series]:
    """Return the undated columns of `times`, with dates.

    A time takes its column's date, else its row's, else the previous event's. In the last two cases it
    advances by whole days if it is long before the previous event, or is a deadline before it.

    Args:
        times: The timestamps, by column.
        column_dates: The dates of the columns that have their own date column.
        row_dates: The date of each row, if the table has one.
        deadline_columns: The columns whose times never precede the previous event.
    """
    columns = sorted(times, key=(*_EVENT_COLUMNS, *times).index)
    clock_times = {column: times[column] - UNDATED for column in columns if is_undated(times[column])}
    if not clock_times:
        return {}
    stated = {
        column: column_dates[column] + clock_times[column] if column in clock_times else times[column]
        for column in columns
        if column in column_dates or column not in clock_times
    }
    dated = {}
    previous_times = pd.Series(pd.NaT, times[columns[0]].index, "datetime64[us]")
    previous_dates = previous_times
    for column in columns:
        dates = column_dates[column] if column in column_dates else times[column].dt.normalize()
        timestamps = stated.get(column)
        if column in clock_times:
            fallback_dates = previous_dates if row_dates is None else row_dates
            if row_dates is None and previous_times.isna().all():
                fallback_dates = _infer_first_event_day(clock_times[column], stated)
            inferred = _advance_by_days(
                fallback_dates + clock_times[column],
                previous_times - _get_tolerance(column, clock_times, deadline_columns),
            )
            dates = dates.fillna(fallback_dates) if column in column_dates else fallback_dates
            dated[column] = timestamps = inferred if timestamps is None else timestamps.fillna(inferred)
        if column not in _PROMISE_COLUMNS and timestamps is not None:
            previous_times = timestamps.where(~(timestamps < previous_times)).fillna(previous_times)
            previous_dates = dates.fillna(previous_dates)
    return dated


def _infer_first_event_day(clock_time: pd.Series, stated: Mapping[str, pd.Series]) -> pd.Series:
    """Return the last date on which `clock_time` is at most an hour after the next event in `stated`."""
    next_times = next((timestamps for timestamps in stated.values() if timestamps.notna().any()), None)
    if next_times is None:
        return pd.Series(UNDATED, clock_time.index, "datetime64[us]")
    return (next_times + _HOUR - clock_time).dt.normalize()


def _get_tolerance(
    column: str, clock_times: Mapping[str, pd.Series], deadline_columns: Collection[str]
) -> Any:
    """Return how long `column` may precede the previous event. A closed pickup window is the next day's."""
    if column == "ready_time" and "pickup_by_time" in clock_times:
        return ((clock_times["pickup_by_time"] - clock_times[column]) % _DAY).fillna(_DAY / 2)
    return _DAY * 0 if column in deadline_columns else _DAY / 2


def _advance_by_days(timestamps: pd.Series, earliest: pd.Series) -> pd.Series:
    day_counts = np.ceil((earliest - timestamps) / _DAY).clip(lower=0).fillna(0)
    return timestamps + pd.to_timedelta(day_counts.astype(int), unit="D")
