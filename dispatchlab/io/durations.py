"""Trip durations, from a column of durations or from two columns of timestamps."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from dispatchlab.io.columns import normalize_header
from dispatchlab.io.tables import Table
from dispatchlab.runtime.cache import Array

_UNITS_S = np.array([1.0, 60.0, 1e-3])  # The units that a column of durations may have.
_MAX_DISAGREEMENT = 1.5  # Ratio between the two sources beyond which they measure different things.


def read_durations_s(table: Table, elapsed_s: Array | None, named_columns: Mapping[str, str]) -> Array | None:
    """Return each row's duration in seconds, or None if the table gives none.

    A `duration_s` column takes precedence, since published timestamps are often rounded.

    Args:
        table: The log.
        elapsed_s: Each row's drop-off time minus its pickup time, or None if either column is absent.
        named_columns: The columns that the user mapped. One that is mapped overrides one that was detected.
    """
    is_overridden = "dropoff_time" in named_columns and "duration_s" not in named_columns
    if "duration_s" not in table or (is_overridden and elapsed_s is not None):
        return elapsed_s
    header = normalize_header(table.headers["duration_s"])
    # Such a column may include the wait or be rounded to minutes, so timestamps with seconds are better.
    is_imprecise = "duration_s" not in named_columns and (
        header in ("duration", "rideduration") or "min" in header
    )
    if is_imprecise and elapsed_s is not None and np.nan_to_num(elapsed_s % 60).any():
        return elapsed_s
    stated_s = _parse_durations_s(table)
    if elapsed_s is None:
        return stated_s
    scale = _find_unit_scale(stated_s, elapsed_s)
    states_seconds = header.endswith(("seconds", "secs", "sec", "durations"))
    if scale is None and "duration_s" not in named_columns and not states_seconds:
        return elapsed_s
    return np.where(np.isnan(stated_s), elapsed_s, stated_s * (scale or 1.0))


def _parse_durations_s(table: Table) -> Array:
    """Parse numbers, or text such as `00:12:30`. With no unit in the header, a median below 60 is minutes."""
    cells = table.cells["duration_s"]
    if pd.api.types.is_timedelta64_dtype(cells):
        return np.asarray(cells.dt.total_seconds())
    decimal = ""
    if not pd.api.types.is_numeric_dtype(cells):
        text = table.parse_text("duration_s")
        if text.str.contains(r":|\d\s*[hms]", case=False).sum() > text.str.fullmatch(r"[\d.,]+").sum():
            return _parse_duration_text_s(text)
        decimal = "." if text.str.contains(",").any() else ""  # `1,010` seconds is never just over one.
    header = normalize_header(table.headers["duration_s"])
    if "min" in header:
        return table.parse_numbers("duration_s") * 60
    if header.endswith("duration") and _is_below_a_minute(
        values := table.parse_numbers("duration_s", decimal=decimal)
    ):
        return values * 60
    return table.parse_numbers("duration_s", may_reach_thousands=True, decimal=decimal)


def _parse_duration_text_s(text: pd.Series) -> Array:
    """Parse `text` such as `00:12:30` or `12 min`. `12:30` is `mm:ss`, or `hh:mm` if that is too short."""
    fields = text.str.extract(r"^(\d+):([0-5]\d)$").astype(float)
    short_form_s = (60 * fields[0] + fields[1]).to_numpy()
    if _is_below_a_minute(short_form_s):
        short_form_s = short_form_s * 60
    has_unit = text.str.contains(r"[:a-z]", case=False)
    normalized_text = text.str.lower().str.replace(r"(min|sec|hr)s\b", r"\1", regex=True).where(has_unit)
    long_form_s = pd.to_timedelta(normalized_text, errors="coerce").dt.total_seconds()
    return np.asarray(np.where(np.isnan(short_form_s), long_form_s, short_form_s))


def _is_below_a_minute(durations_s: Array) -> bool:
    """Return True if most of `durations_s` are under 60, as they are if their unit is really minutes."""
    return bool((durations_s < 60).sum() > (durations_s >= 60).sum())


def _find_unit_scale(stated_s: Array, elapsed_s: Array) -> float | None:
    """Return the factor that makes `stated_s` agree with `elapsed_s`, or None if no unit does."""
    is_comparable = (stated_s > 0) & (elapsed_s >= 0)
    if not elapsed_s[is_comparable].any():
        return 1.0
    # Means are unbiased by rounding. The cap limits the effect of outliers.
    stated_mean_s, elapsed_mean_s = (
        np.minimum(times_s, np.quantile(times_s, 0.95)).mean()
        for times_s in (stated_s[is_comparable], elapsed_s[is_comparable])
    )
    agrees = abs(elapsed_mean_s / (stated_mean_s * _UNITS_S) - 1) < _MAX_DISAGREEMENT - 1
    return float(_UNITS_S[agrees.argmax()]) if agrees.any() else None
