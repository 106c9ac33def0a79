"""Rows that repeat another row's job: the items of an order, the lines of a load, and refunds."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from dispatchlab.io.columns import TRIP_LOG, ColumnSchema, join_words
from dispatchlab.io.tables import Table
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import DAY_S

DUPLICATE_COLUMNS = ("order_id", "fare")
_MAX_ITEM_DELAY_S = 300.0  # Each item of an order may be timestamped when it is added.
_MAX_DAILY_JOBS_PER_ID = 20  # An id that more jobs share is a placeholder, such as 0 for a street hail.
_LOCATION_COLUMN = re.compile(r"(pickup|dropoff)(?!.*_(time|date))")
# Rows that differ in one of these are different jobs, whatever their id.
_IDENTITY_COLUMNS = ("user_id", "store_id", "leg", "trace")
_ID_SPELLINGS = join_words(
    ("order", "delivery", "trip", "booking", "load", "shipment"),
    ("id", "uuid", "no", "number", "ref", "reference"),
)
_FARE_SPELLINGS = ("totalamount", "fareamount", "basepassengerfare", "totalfare", "triptotal", "ordertotal")


def add_duplicate_columns(columns: ColumnSchema) -> ColumnSchema:
    """Return `columns` with `order_id` and `fare`, by which duplicates and refunds are recognised."""
    id_spellings = columns.spellings.get("order_id", TRIP_LOG.spellings["order_id"])
    # A bare `id` beside `delivery_id` numbers the rows, not the jobs.
    ranked_ids = sorted(dict.fromkeys((*id_spellings, *_ID_SPELLINGS)), key=lambda name: name == "id")
    fares = (*_FARE_SPELLINGS, "price", "amount", "total")
    return columns._replace(spellings={**columns.spellings, "order_id": tuple(ranked_ids), "fare": fares})


def find_primary_rows(
    table: Table,
    time_s: Array,
    job_columns: Sequence[str] = (),
    eligible: Array | bool = True,
    person_column: str | None = None,
    outcome_column: str | None = None,
) -> Array:
    """Return, for each row of `table`, the index of the row that represents its job.

    Args:
        table: The log. Rows of one job have the same `order_id`, locations and people.
        time_s: Each row's time, or NaN. Rows of one job lie within five minutes of each other.
        job_columns: Further columns that are equal in all rows of one job.
        eligible: The rows that may be merged. By default, all of them.
        person_column: In a table with no `order_id`, the id of someone who has at most one job an instant.
        outcome_column: A column that is equal or blank in all rows of one job, except in a refund.
    """
    primary = np.arange(len(table))

    timed = eligible & np.isfinite(time_s)
    is_refund = detect_refunds(table)
    id_column = "order_id" if "order_id" in table else person_column
    if id_column and id_column in table:
        ids = _encode_ids(table, id_column)
        repeated = (ids >= 0) & (np.bincount(ids + 1)[ids + 1] > 1)
        rows = np.flatnonzero(repeated & timed)
        groups = _group_rows(table, rows, ids, job_columns)
        if id_column == "order_id":
            is_job_id = ~_detect_placeholder_ids(ids[rows], groups, time_s[rows])
            rows = rows[is_job_id]
            groups = np.unique(groups[is_job_id], return_inverse=True)[1]
        jobs = groups
        if outcome_column and outcome_column in table:
            jobs = _split_groups(groups, _encode_ids(table.take(rows), outcome_column))
        max_delay_s = _MAX_ITEM_DELAY_S if id_column == "order_id" else 0.0
        primary[rows] = rows[_merge_by_time(jobs, time_s[rows], is_refund[rows], max_delay_s)]
        if id_column == "order_id":
            _merge_refunds(primary, rows, groups, is_refund)  # A refund may be timestamped days later.
            _merge_continuations(primary, table, np.flatnonzero(repeated), ids, eligible & ~timed)
    if is_refund.any():
        rows = np.flatnonzero(timed & np.isin(time_s, time_s[is_refund]))
        _merge_refunds(primary, rows, _group_rows(table, rows, time_s, ["dropoff_time"]), is_refund)
    return primary[primary]


def make_ids_unique(ids: Array, time_s: Array) -> Array:
    """Return `ids` with ` (2)`, ` (3)` and so on after each later use of an id, in order of `time_s`."""
    while not pd.Index(ids).is_unique:
        order = np.argsort(time_s, kind="stable")
        use_numbers = np.empty(len(ids), int)
        use_numbers[order] = pd.Series(order).groupby(ids[order], sort=False).cumcount()
        suffixes = np.array(["", *(f" ({number + 2})" for number in range(use_numbers.max()))])
        ids = np.strings.add(ids.astype(str), suffixes[use_numbers])
    return ids


def _encode_ids(table: Table, column: str) -> Array:
    """Return an integer for each distinct id in `column`, and -1 for a blank one."""
    cells = table.cells[column]
    codes = pd.factorize(cells if pd.api.types.is_numeric_dtype(cells) else table.parse_text(column))[0]
    return np.where(table.is_blank(column), -1, codes)


def detect_refunds(table: Table) -> Array:
    """Return True for each row of `table` whose `fare` is negative."""
    if "fare" not in table:
        return np.zeros(len(table), bool)
    fares = table.cells["fare"]
    if pd.api.types.is_numeric_dtype(fares):
        return np.asarray(fares.to_numpy(float) < 0)
    # With any currency symbol: -7.20, $-7.20, ($7.20) or 7.20-.
    return np.asarray(table.parse_text("fare").str.contains("^\\D*[-(\N{MINUS SIGN}].*[1-9]|[1-9].*-$"))


def _get_location_columns(table: Table) -> list[str]:
    return [column for column in table.headers if _LOCATION_COLUMN.match(column)]


def _group_rows(table: Table, rows: Array, key: Array, job_columns: Sequence[str]) -> Array:
    """Return a number for each of `rows`, equal where `key`, locations, people and `job_columns` are."""
    columns = [*_get_location_columns(table), *table.find_columns([*_IDENTITY_COLUMNS, *job_columns])]
    keys = table.cells[columns].iloc[rows].assign(key=key[rows])
    keys = keys.astype({column: "str" for column in columns if keys[column].dtype == object})  # Lists too.
    return np.asarray(keys.groupby(list(keys.columns), sort=False, dropna=False).ngroup())


def _detect_placeholder_ids(ids: Array, groups: Array, time_s: Array) -> Array:
    """Return True for each of `ids` that many `groups` share on one day.

    The stops of one load share its id too, but they also share its `time_s`.
    """
    rows = pd.DataFrame({"group": groups, "time_s": time_s})
    days = rows.groupby([ids, time_s // DAY_S], sort=False)
    is_shared = days["group"].transform("nunique") > _MAX_DAILY_JOBS_PER_ID
    is_spread = days["time_s"].transform("max") - days["time_s"].transform("min") > _MAX_ITEM_DELAY_S
    return np.isin(ids, ids[is_shared & is_spread])


def _split_groups(groups: Array, codes: Array) -> Array:
    """Return a number for each pair of `groups` and `codes`. A code of -1 takes a neighbouring row's."""
    filled = pd.Series(codes).mask(codes < 0).groupby(groups).ffill().groupby(groups).bfill()
    return np.asarray(filled.groupby([groups, filled.fillna(-1)], sort=False).ngroup())


def _merge_by_time(groups: Array, time_s: Array, is_refund: Array, max_delay_s: float) -> Array:
    """Return the index of each row's primary: the earliest of its group within `max_delay_s` before it."""
    order = np.lexsort((is_refund, time_s, groups))
    sorted_s = time_s[order]
    ranks = np.arange(len(order))
    delay_s = np.diff(sorted_s, prepend=-np.inf)
    starts_run = (np.diff(groups[order], prepend=-1) != 0) | (delay_s > max_delay_s)
    # A long run of rows at short intervals, as of a shuttle that keeps its id, is not one job.
    elapsed_s = sorted_s - sorted_s[np.maximum.accumulate(ranks * starts_run)]
    run_numbers = np.cumsum(starts_run)
    is_long_run = np.isin(run_numbers, run_numbers[elapsed_s > max_delay_s])
    starts_job = starts_run | (is_long_run & (delay_s > 0))
    primary = np.empty(len(order), int)
    primary[order] = order[np.maximum.accumulate(ranks * starts_job)]
    return primary


def _merge_refunds(primary: Array, rows: Array, groups: Array, is_refund: Array) -> None:
    """Point `primary` of each refund among `rows` at a paid row of the same one of `groups`, if any."""
    is_paid = ~is_refund[rows]
    paid_rows = np.full(len(rows), -1)
    paid_rows[groups[is_paid]] = primary[rows[is_paid]]
    is_matched = ~is_paid & (paid_rows[groups] >= 0) & is_refund[primary[rows]]
    primary[rows[is_matched]] = paid_rows[groups[is_matched]]


def _merge_continuations(primary: Array, table: Table, rows: Array, ids: Array, untimed: Array) -> None:
    """Point `primary` of each of `rows` with no time or location at the full row above it with its id.

    Some exports fill in an order's own columns on its first item only.
    """
    is_continuation = untimed[rows]
    for column in _get_location_columns(table):
        is_continuation &= table.take(rows).is_blank(column)
    full_rows = pd.Series(rows).mask(is_continuation).groupby(ids[rows]).ffill().to_numpy()
    is_matched = is_continuation & np.isfinite(full_rows)
    primary[rows[is_matched]] = primary[full_rows[is_matched].astype(int)]
