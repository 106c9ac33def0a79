"""Tables of counts, in which a row represents the trips between two locations in one time slot."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from dispatchlab.inputs.settings import Demand
from dispatchlab.inputs.time_span import compute_generated_span
from dispatchlab.io.columns import normalize_header
from dispatchlab.io.tables import Table
from dispatchlab.io.time_zones import get_offsets_s, localize_times
from dispatchlab.io.timestamps import compute_seconds_since, contains_numbers, read_times, to_week_seconds
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import DAY_S, HOUR_S

# In order of precedence: a log of single trips may also have an `hour` column.
_START_COLUMNS = ("request_time", "pickup_time", "ready_time", "slot_start")
_END_COLUMNS = ("slot_end", "dropoff_time")
_SINGLE_JOB_COLUMNS = ("order_id", "user_id", "ready_time", "promised_time")
_MIN_INFERRED_SLOT_S = 300


class Slots(NamedTuple):
    """The trip count and the duration of each row's time slot."""

    trips: Array  # The mean count, or NaN.
    length_s: Array


def read_slots(table: Table, settings: Demand) -> tuple[pd.Series, Slots] | None:
    """Return the start times and the slots of `table`, or None if its rows are single trips.

    `settings` supplies the time rules, the column names and any explicit slot length.
    """
    if "trips" not in table:
        return None
    start_columns = ["slot_start"] if "slot_start" in settings.columns else table.find_columns(_START_COLUMNS)
    if not start_columns:
        starts, length_s = _build_window_slots(table, settings)
    else:
        start = start_columns[0]
        times = _read_slot_times(table, [start, *table.find_columns(_END_COLUMNS)[:1]], settings)
        starts = times[start]
        clock_s = to_week_seconds(starts.dropna().drop_duplicates())
        is_explicit = start == "slot_start" or "trips" in settings.columns or settings.slot
        if not is_explicit and _has_single_trip_rows(table, clock_s, settings):
            return None
        length_s = _compute_slot_lengths_s(table, times, settings)
    trips = np.where(table.is_blank("trips"), 0, table.parse_numbers("trips", may_reach_thousands=True))
    if not trips.any():
        table.reject_cells("trips", True, "No row has any trips. Give some a number above zero.")
    return starts, Slots(np.where((trips >= 0) & np.isfinite(trips), trips, np.nan), length_s)


def _has_single_trip_rows(table: Table, clock_s: Array, settings: Demand) -> bool:
    """Return True if the rows of `table` are single trips, whose count column is of pallets, for example."""
    if settings.zones is not None:
        return bool((clock_s % 60).any())
    is_ambiguous = "trip" not in normalize_header(table.headers["trips"])
    return bool(
        (clock_s % _MIN_INFERRED_SLOT_S).any() or (is_ambiguous and table.find_columns(_SINGLE_JOB_COLUMNS))
    )


def _build_window_slots(table: Table, settings: Demand) -> tuple[pd.Series, Array]:
    if not (settings.start and settings.end):
        raise InputError(
            f"{table.source_name} has counts but no times. Set {settings.KEY}.start and {settings.KEY}.end "
            f"to the hours that it covers, or name its slot_start in {settings.KEY}.columns."
        )
    midnight, window = compute_generated_span(settings)
    start = midnight + pd.Timedelta(seconds=window.start_s)
    starts = pd.Series(start, range(len(table))).dt.as_unit("us")
    return starts, np.full(len(table), window.end_s - window.start_s)


def _read_slot_times(table: Table, columns: list[str], settings: Demand) -> pd.DataFrame:
    hour_columns_s = {
        column: table.parse_numbers(column) * HOUR_S
        for column in columns
        if "hour" in normalize_header(table.headers[column]) and contains_numbers(table, column)
    }
    times = read_times(
        replace(table, cells=table.cells.assign(**hour_columns_s)), columns, settings, settings.KEY
    )
    if times[columns[0]].isna().all():
        table.reject_cells(columns[0], True, "Write the slot's start, such as 07:15.")
    return times


def _compute_slot_lengths_s(table: Table, times: pd.DataFrame, settings: Demand) -> Array:
    """Return the elapsed length of each slot of `table`. `times` has its start, and perhaps its end."""
    start, *end = times.columns
    starts = times[start]
    if settings.slot:
        return _compute_elapsed_lengths_s(starts, settings.slot)
    if end:
        length_s = compute_seconds_since(starts, times[end[0]])
        # A slot inside a skipped hour starts and ends at the clock change. Its trips follow the change.
        length_s = np.where((length_s == 0) & _is_at_clock_change(starts), HOUR_S, length_s)
        length_s = np.where(length_s <= 0, length_s + DAY_S, length_s)
        table.reject_cells(end[0], ~(length_s > 0) & starts.notna(), "Write when the slot ends.")
        return length_s
    remedy = f"Write starts such as 07:15, and add a slot_end column or set {settings.KEY}.slot."
    gaps_s = _compute_gaps_s(starts.dropna().drop_duplicates().sort_values())
    if not len(gaps_s) or gaps_s.min() < 60 or (gaps_s % gaps_s.min()).any():
        table.reject_cells(start, starts.notna(), f"The starts do not show a slot's length. {remedy}")
    return _compute_elapsed_lengths_s(starts, gaps_s.min())


def _is_at_clock_change(instants: pd.Series) -> Array:
    """Return True for each of `instants` at which the clocks go forward, as every skipped time is read."""
    if instants.dt.tz is None:
        return np.zeros(len(instants), bool)
    return get_offsets_s(instants) > get_offsets_s(instants - pd.Timedelta(seconds=1))


def _compute_gaps_s(starts: pd.Series) -> Array:
    """Return the seconds between the sorted, distinct `starts`, without gaps that a clock change distorts."""
    gaps_s = starts.diff().dt.total_seconds().to_numpy()[1:]
    if starts.dt.tz is None:
        return np.asarray(gaps_s)
    offset_changes_s = np.diff(get_offsets_s(starts))
    is_regular = (offset_changes_s == 0) & ~_is_at_clock_change(starts)[:-1]
    if is_regular.any():
        return np.asarray(gaps_s[is_regular])
    return np.asarray(np.where(gaps_s > HOUR_S, gaps_s + offset_changes_s, gaps_s))


def _compute_elapsed_lengths_s(starts: pd.Series, nominal_s: float) -> Array:
    """Return the elapsed length of slots that begin at `starts` and last `nominal_s` by the clock.

    A slot of over an hour that contains a clock change is shorter or longer, so that it meets the next one.
    """
    if starts.dt.tz is None or nominal_s <= HOUR_S:
        return np.full(len(starts), nominal_s)
    nominal = pd.Timedelta(seconds=nominal_s)
    clock_starts = starts.dt.tz_localize(None)
    # A start that was skipped has been moved forward, but its slot still ends on the same clock grid.
    is_regular = ~_is_at_clock_change(starts) & starts.notna()
    if is_regular.any():
        shifts = (clock_starts - clock_starts[is_regular].min()) % nominal
        clock_starts = clock_starts.where(
            is_regular | (shifts > pd.Timedelta(hours=1)), clock_starts - shifts
        )
    ends = starts + nominal
    ends = ends.where(ends.isin(starts), localize_times(clock_starts + nominal, starts.dt.tz))
    return np.asarray((ends - starts).dt.total_seconds().fillna(nominal_s))
