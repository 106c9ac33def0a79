"""A log's time windows at the drop-off: delivery slots, and arrive-by times."""

import numpy as np
import pandas as pd

from dispatchlab.inputs.log_kinds import ARRIVE_BY_TIME, SLOT_START_TIME
from dispatchlab.io.tables import Table
from dispatchlab.io.timestamps import compute_seconds_since
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import DAY_S

# Fields of `Trips.requirements`. Times are relative, so that they move with a copy of a row.
SLOT_START = "slot start"  # Seconds after the request.
ARRIVE_BY = "arrive by"  # Seconds after the ready time.
HAS_FREE_PICKUP = "has free pickup"  # 1 for an arrive-by booking that states no pickup time.

# Until speeds are known, such a booking is taken to be ready this long before its arrive-by time.
_NOMINAL_LEAD = pd.Timedelta(hours=1).as_unit("us")
_CLOCK_PATTERN = r"(?i)\d\d?([:.h]?\d\d){0,2}\s*([ap]m)?"


def read_time_windows(
    table: Table, parsed_times: pd.DataFrame, times: pd.DataFrame
) -> tuple[pd.Series, dict[str, Array]]:
    """Return the ready time of each row of `table`, and the requirement fields of its time windows.

    `parsed_times` has the table's time columns, and `times` each row's requested and ready time.
    """
    ready = times["ready"]
    fields = {}
    for column in table.find_columns([SLOT_START_TIME, ARRIVE_BY_TIME]):
        is_unreadable = (parsed_times[column].isna() & ready.notna()).to_numpy() & ~table.is_blank(column)
        table.reject_cells(column, is_unreadable, "Write a time such as 2025-03-14 07:30, or leave it empty.")
    if SLOT_START_TIME in table:
        fields[SLOT_START] = _read_slot_starts_s(table, parsed_times, times["requested"])
    if ARRIVE_BY_TIME in table:
        arrive_by = parsed_times[ARRIVE_BY_TIME]
        has_free_pickup = arrive_by.notna() & (ready == times["requested"])
        ready = ready.mask(has_free_pickup & (arrive_by - _NOMINAL_LEAD > ready), arrive_by - _NOMINAL_LEAD)
        fields[ARRIVE_BY] = compute_seconds_since(ready, arrive_by)
        fields[HAS_FREE_PICKUP] = has_free_pickup.to_numpy(float)
    return ready, fields


def _read_slot_starts_s(table: Table, parsed_times: pd.DataFrame, requested: pd.Series) -> Array:
    start_s = compute_seconds_since(requested, parsed_times[SLOT_START_TIME])
    end_s = np.full(len(table), np.nan)
    if "promised_time" in table:
        end_s = compute_seconds_since(requested, parsed_times["promised_time"])
    # A slot that is already open at the request has been given the next day's date.
    is_clock = table.parse_text(SLOT_START_TIME).str.fullmatch(_CLOCK_PATTERN).to_numpy()
    start_s = start_s - DAY_S * (is_clock & (start_s > end_s))
    remedy = "A slot needs a promised_time at or after its start. Correct one of them."
    table.reject_cells(SLOT_START_TIME, np.isfinite(start_s) & ~(start_s <= end_s), remedy)
    return np.asarray(start_s)
