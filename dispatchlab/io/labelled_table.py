"""Tables with arbitrary columns, read for training or applying a decision tree."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype

from dispatchlab.io.columns import normalize_header, split_header_words
from dispatchlab.io.tables import Table, read_all_columns
from dispatchlab.io.timestamps import TimeRules, contains_numbers, is_undated, is_unix_time, read_times
from dispatchlab.predictors.id3.features import is_high_cardinality
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError

_ID_HEADER = re.compile(r"\b(id|unnamed)\b|\b(no|nr|num|number|index|row|key)$")
_TIME_WORDS = {"time", "date", "datetime", "timestamp", "at", "when", "created", "posted"}


def read_labelled_table(source: Path | pd.DataFrame, key: str, known_headers: Iterable[str]) -> Table:
    """Read all columns of `source`, without empty rows and totals. A row of only NA or None is kept.

    `key` names the table in error messages, and `known_headers` identify the header row.
    """
    table = read_all_columns(source, key, known_headers)
    assert table.original is not None
    all_cells = table.original.rename(columns=lambda header: str(header).strip())[list(table.headers)]
    dropped = replace(table, cells=all_cells.drop(table.cells.index))
    is_footer = ~np.all([dropped.is_blank(column) for column in table.headers], axis=0)
    is_empty = [not "".join(row).strip() for row in dropped.cells.astype("str").fillna("").to_numpy()]
    return replace(table, cells=all_cells.drop(dropped.cells.index[is_footer | np.array(is_empty, bool)]))


def find_column(table: Table, name: str) -> str | None:
    """Return the header of `table` that equals `name`, or else the only one that does once normalised."""
    if name.strip() in table:
        return name.strip()
    matches = [header for header in table.headers if normalize_header(header) == normalize_header(name) != ""]
    return matches[0] if len(matches) == 1 else None


def describe_columns(table: Table) -> str:
    """Return a sentence that lists the headers of `table`, for error messages."""
    return f"Its columns are: {', '.join(table.headers):.1000}."


def is_continuous(table: Table, column: str) -> bool:
    """Return True if `column` of `table` has many distinct numbers, in any number format."""
    cells = table.cells[column]
    distinct_values = (cells.astype("str") if cells.dtype == object else cells).dropna().drop_duplicates()
    if isinstance(cells.dtype, pd.CategoricalDtype) or not is_high_cardinality(
        len(distinct_values), len(table)
    ):
        return False
    sample = replace(table, cells=distinct_values.head(100).to_frame())
    return bool(np.isfinite(sample.parse_numbers(column, may_reach_thousands=True, decimal=".")).mean() > 0.7)


def detect_decimal_mark(table: Table, column: str) -> str:
    """Return the decimal mark that `column` of `table` is parsed with, or "" for integers."""
    cells = table.cells[column]
    if is_numeric_dtype(cells):
        return "." if (cells % 1 > 0).any() else ""
    return table.detect_decimal_mark(column) or (
        "." if table.parse_text(column).str.contains(r"\.\d").any() else ""
    )


def parse_numeric_column(table: Table, column: str, decimal: str = "") -> pd.Series:
    """Return `column` of `table` as numbers. A non-numeric cell keeps its text, since it may be a code.

    `decimal` is the decimal mark for ambiguous cells.
    """
    cells = table.cells[column]
    values = pd.Series(table.parse_numbers(column, may_reach_thousands=True, decimal=decimal), cells.index)
    is_text = values.isna() & ~table.is_blank(column)
    return values.astype(object).mask(is_text, cells) if is_text.any() else values


def check_numeric_cells(table: Table, column: str, is_needed: Array, decimal: str) -> None:
    """Raise InputError for a cell such as `12 kg` in `column` of `table`, which must not count as blank.

    Only the rows in `is_needed` are checked. `decimal` is the decimal mark for ambiguous cells.
    """
    has_digit = table.parse_text(column).str.contains(r"\d").to_numpy()
    is_unparsed = (
        is_needed
        & has_digit
        & np.isnan(table.parse_numbers(column, may_reach_thousands=True, decimal=decimal))
    )
    table.reject_cells(column, is_unparsed, "Write a plain number, in the unit that the training log used.")


def is_row_id(header: str, values: pd.Series) -> bool:
    """Return True if `header` names an id and `values` are unique integers."""
    has_id_header = _ID_HEADER.search(" ".join(split_header_words(header)))
    return bool(has_id_header and values.dtype == float and (values % 1 == 0).all() and values.is_unique)


def find_time_order(table: Table, label: str, rules: TimeRules) -> tuple[str | None, Array]:
    """Return the first timestamp column of `table` other than `label`, and the row indices sorted by it.

    Timestamps are parsed by `rules`. With no such column, return None and the table's own order.
    """
    for column in table.headers:
        if (
            column != label
            and _TIME_WORDS & {*split_header_words(column)}
            and _may_be_dates(table, column, rules)
        ):
            with suppress(InputError):  # The order only selects the test rows, and the report names it.
                times = read_times(_add_midnight_times(table, column), [column], rules, "train")[column]
                if times.notna().mean() > 0.9 and not is_undated(times):
                    return column, times.sort_values(kind="stable", na_position="first").index.to_numpy()
    return None, np.arange(len(table))


def _add_midnight_times(table: Table, column: str) -> Table:
    """Return a table of only `column`, with 00:00 appended to each date that has no time."""
    cells = table.cells[column]
    if not is_datetime64_any_dtype(cells) and not contains_numbers(table, column):
        cells = table.parse_text(column)
        cells = cells.where(cells.str.contains(":"), cells + " 00:00")
    return Table(cells.to_frame(), table.source_name, {column: column})


def _may_be_dates(table: Table, column: str, rules: TimeRules) -> bool:
    is_typed = is_datetime64_any_dtype(table.cells[column])
    if is_typed or rules.dates == "spreadsheet":
        return True
    return not contains_numbers(table, column) or is_unix_time(table, column, rules)
