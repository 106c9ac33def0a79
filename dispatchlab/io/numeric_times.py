"""Numeric time columns: seconds since midnight, or clock times such as 0730."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dispatchlab.io.tables import Table
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import DAY_S

# With a leading zero, these patterns are clock times. Each maps to the factor that converts it to HHMMSS.
_ZERO_PADDED_FORMATS = {r"\d{3,4}": 100, r"\d\d?[.,]\d\d": 10_000, r"\d{5,6}": 1}
_MIN_TYPICAL_HOUR = 5  # Few logs have an earlier median hour, while one in seconds may start from 0.
_MIN_DISTINCT_CLOCK_COUNT = 8  # This many distinct values are unlikely all to be valid HHMMSS by chance.


def parse_clock_seconds(table: Table, columns: Sequence[str], key: str) -> dict[str, Array]:
    """Return the numeric `columns` of `table` as seconds since midnight. All must share one format.

    An ambiguous format raises InputError, which names the setting under `key`.
    """
    values = {column: table.parse_numbers(column) for column in columns}
    finite_values = np.concatenate([numbers[np.isfinite(numbers)] for numbers in values.values()])
    for pattern, factor in _ZERO_PADDED_FORMATS.items():
        if _are_clock_times(finite_values * factor) and _are_zero_padded(table, values, pattern):
            return {
                column: _convert_hhmmss_to_seconds(np.round(numbers * factor))
                for column, numbers in values.items()
            }
    if alternative := _describe_ambiguity(finite_values, key):
        remedy = (
            f"That could be seconds since midnight, or {alternative}. "
            f"For seconds, set {key}.dates to seconds."
        )
        table.reject_cells(columns[0], np.isfinite(values[columns[0]]), remedy)
    return values


def _are_clock_times(digits: Array) -> bool:
    rounded = np.round(digits)
    is_clock = (rounded >= 0) & (rounded <= 240_000) & (rounded % 10_000 < 6000) & (rounded % 100 < 60)
    return bool((is_clock & (abs(digits - rounded) < 1e-6)).all())


def _are_zero_padded(table: Table, values: dict[str, Array], pattern: str) -> bool:
    text = pd.concat([table.parse_text(column)[np.isfinite(numbers)] for column, numbers in values.items()])
    return bool(text.str.fullmatch(pattern).all() and text.str.match(r"0\d").any())


def _convert_hhmmss_to_seconds(digits: Array) -> Array:
    return np.asarray(digits // 10_000 * 3600 + digits // 100 % 100 * 60 + digits % 100)


def _describe_ambiguity(finite_values: Array, key: str) -> str | None:
    median = np.median(finite_values)
    maximum = finite_values.max()
    has_fractions = (finite_values % 1).any()
    if 1990 <= median / 1e4 < 2100 and not has_fractions:
        return "a date with no time. Write a date and time such as 2025-03-14 07:30"
    if maximum <= 1 and has_fractions:
        return f"a spreadsheet's part of a day. For that, set {key}.dates to spreadsheet"
    if (
        (maximum <= 24 and (has_fractions or median > _MIN_TYPICAL_HOUR))
        or (median > 100 * _MIN_TYPICAL_HOUR and not has_fractions and _are_clock_times(finite_values * 100))
        or (
            maximum > DAY_S
            and _are_clock_times(finite_values)
            and len(np.unique(finite_values)) >= _MIN_DISTINCT_CLOCK_COUNT
        )
    ):
        return "an hour of the clock. Write that as 07:30"
    return None
