"""The service-specific columns and rules of a log, beyond times and locations."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dispatchlab.inputs.trips import RideDetails
from dispatchlab.io.columns import TRIP_LOG, ColumnSchema, join_words
from dispatchlab.io.tables import Table
from dispatchlab.io.timestamps import compute_seconds_since
from dispatchlab.runtime.cache import Array

SLOT_START_TIME = "delivery_start_time"
ARRIVE_BY_TIME = "arrive_by_time"
_ARRIVE_BY_SPELLINGS = join_words(("arriveby", "latestarrival"), ("time", "datetime", "at", ""))
_SLOT_START_SPELLINGS = join_words(
    ("deliverywindowstart", "deliveryslotstart", "deliveryfrom", "earliestdelivery", "deliveryearliest"),
    ("time", "datetime", ""),
)
_SLOT_END_SPELLINGS = join_words(
    ("deliverywindowend", "deliveryslotend", "arriveby"), ("time", "datetime", "")
)


def add_delivery_slot_columns(schema: ColumnSchema) -> ColumnSchema:
    """Return `schema`, which has a `promised_time`, with the columns that open and close a delivery slot."""
    promised_spellings = (*schema.spellings["promised_time"], *_SLOT_END_SPELLINGS)
    slot_columns = {"promised_time": promised_spellings, SLOT_START_TIME: _SLOT_START_SPELLINGS}
    return schema._replace(spellings={**schema.spellings, **slot_columns})


class LogKind(NamedTuple):
    """The columns of one service's log, and the rules for parsing and merging its rows."""

    columns: ColumnSchema
    accepts_bookings: bool  # Whether a ready time after the request is the requested pickup time.
    fixed_ends: tuple[int, ...]  # Ends that are never resampled: 0 for the pickup, 1 for the drop-off.
    # Each row's size, or NaN if it has none, and its details. It is given every time column, and `requested`.
    read_details: Callable[[Table, pd.DataFrame, Any], tuple[Array, Any]]
    invalid_size_error: tuple[str, str] = (
        "no readable party size",
        "Write whole numbers, or set {key}.party_size.",
    )
    max_distance_degrees: float = 10  # With no map, a point further from the medoid is an outlier.
    deadlines: tuple[str, ...] = ()  # Columns whose clock times are never before the job is ready.
    notice_s: float = 0  # How long before the first job is ready its work may begin, if it is known by then.
    merge_sizes: np.ufunc = np.maximum  # Combines the sizes of two rows of one job.
    job_columns: tuple[str, ...] = ()  # Further columns that are equal in all rows of one job.
    outcome_column: str | None = None  # A column that is equal or blank in all rows of one job.
    # Given the rows' details and slot starts, how long after its request each job's work begins.
    get_release_delay_s: Callable[[Any, Array | float], Array] | None = None
    # Given the rows' details and a mask, the details without the outcomes that a simulation would replay.
    hide_outcomes: Callable[[Any, Array], Any] | None = None
    primary_dimension: str = "seats"  # The name of a job's size in a map of capacities.


def read_labels(table: Table, column: str) -> Array:
    """Return the text in `column` of `table`, or empty strings if there is no such column."""
    return table.parse_text(column).to_numpy(str) if column in table else np.full(len(table), "")


def compute_request_offsets_s(times: pd.DataFrame, column: str) -> Array:
    """Return the seconds from each request to its time in `column` of `times`: at least 0, or NaN."""
    if column not in times:
        return np.full(len(times), np.nan)
    return compute_seconds_since(times["requested"], times[column]).clip(0)


def read_party_sizes(table: Table, settings: Any) -> Array:
    """Return the party size of each row of `table`, or NaN if invalid. `settings.party_size` overrides it."""
    if settings.party_size or "party_size" not in table:
        return np.full(len(table), float(settings.party_size or 1))
    size = table.parse_numbers("party_size")
    # Taxi meters record 0, or nothing, when the driver enters no count.
    size = np.where(table.is_blank("party_size") | (size == 0), 1, size)
    return np.where((size >= 1) & np.isfinite(size) & (np.floor(size) == size), size, np.nan)


def _read_ride_details(table: Table, _: pd.DataFrame, settings: Any) -> tuple[Array, RideDetails | None]:
    details = RideDetails(read_labels(table, "user_id")) if "user_id" in table else None
    return read_party_sizes(table, settings), details


RIDES = LogKind(
    TRIP_LOG._replace(spellings={**TRIP_LOG.spellings, ARRIVE_BY_TIME: _ARRIVE_BY_SPELLINGS}),
    True,
    (),
    _read_ride_details,
    deadlines=(ARRIVE_BY_TIME,),
    outcome_column="dropoff_time",
)
