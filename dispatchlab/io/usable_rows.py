"""Reading a predictor's log, and selecting its usable rows with no map to validate them against."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from dispatchlab.io.columns import COORDINATE_COLUMNS, ColumnSchema
from dispatchlab.io.duplicates import DUPLICATE_COLUMNS, add_duplicate_columns, find_primary_rows
from dispatchlab.io.projections import read_degrees
from dispatchlab.io.read_options import ReadOptions
from dispatchlab.io.tables import Table, read_table
from dispatchlab.roads.geometry import is_valid_coordinate
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError

NO_TIME = "no readable time"
NO_COORDINATES = "no usable coordinates"
DUPLICATE = "the same job as another row"
OUTSIDE_EXTENT = "far from the training log's area"
_REMEDIES = {
    NO_TIME: "Write times such as 2025-03-14 07:30:00.",
    NO_COORDINATES: "Write longitudes and latitudes as decimal degrees, or give their --crs.",
    OUTSIDE_EXTENT: "Check that longitude and latitude are not swapped, or train on a log of this area.",
}
_MARGIN_DEGREES = 1.0  # Further than this outside the training log's area, a prediction is unreliable.


def read_predictor_table(
    source: Path | pd.DataFrame,
    schema: ColumnSchema,
    read_options: ReadOptions,
    training_headers: Mapping[str, str] | None,
    outcome_columns: Sequence[str],
) -> tuple[Table, str]:
    """Return the table of a predictor's log, and the command that names it in error messages.

    Args:
        source: The file or table.
        schema: The columns to match.
        read_options: Its column names.
        training_headers: For prediction, the training log's headers, which are tried first. None in training.
        outcome_columns: The columns that prediction does not need.
    """
    if training_headers is None:
        key = "train"
        table = read_table(source, add_duplicate_columns(schema), key, read_options.columns)
    else:
        key = "predict"
        unused_columns = (*outcome_columns, *DUPLICATE_COLUMNS)
        renames = {
            name: header for name, header in read_options.columns.items() if name not in unused_columns
        }
        table = read_table(source, schema.prefer_headers(training_headers), key, renames, keep_original=True)
    table.require_rows()
    return table, key


def read_coordinates(table: Table, end: str, crs: str | None) -> tuple[Array, Array]:
    """Return the longitudes and latitudes of `end` in `table`, converted from `crs`, or NaN if invalid."""
    is_given = f"{end}_lon" in table and f"{end}_lat" in table
    lon, lat = read_degrees(table, end, crs) if is_given else np.full((2, len(table)), np.nan)
    is_valid = is_valid_coordinate(lon, lat) & ((lon != 0) | (lat != 0))
    return np.where(is_valid, lon, np.nan), np.where(is_valid, lat, np.nan)


def compute_extent(coordinates: Array) -> Array:
    """Return the south-west and north-east corners of the bounding box of `coordinates`, with a margin."""
    return np.array(
        [coordinates.min(axis=(0, 2)) - _MARGIN_DEGREES, coordinates.max(axis=(0, 2)) + _MARGIN_DEGREES]
    )


def find_usable_rows(
    table: Table, time_columns: Sequence[str], time_s: Array, coordinates: Array, extent: Array | None
) -> tuple[Array, dict[str, int]]:
    """Return the usable row indices and the other rows' counts by reason. Raise InputError for too few.

    Args:
        table: The log.
        time_columns: The columns that may give a row's time, for the error message.
        time_s: Each row's time, or NaN.
        coordinates: [pickup and optionally drop-off, longitude or latitude, row].
        extent: The model's area, or None in training. There a job counts once, since its other rows would
            leak its outcome into its own history and the held-out part.
    """
    is_untimed = np.isnan(time_s)
    error_masks = {NO_TIME: is_untimed, NO_COORDINATES: ~is_untimed & np.isnan(coordinates).any(axis=(0, 1))}
    is_duplicate = np.zeros(len(table), bool)
    if extent is None:
        person_column = "user_id" if "user_id" in table else "driver_id"
        is_duplicate = find_primary_rows(table, time_s, person_column=person_column) != np.arange(len(table))
        error_masks = {reason: is_invalid & ~is_duplicate for reason, is_invalid in error_masks.items()}
    else:
        lower, upper = extent[..., None]
        is_outside = ((coordinates < lower) | (coordinates > upper)).any(axis=(0, 1))
        error_masks[OUTSIDE_EXTENT] = is_outside & ~is_untimed & ~error_masks[NO_COORDINATES]
    is_usable = ~np.logical_or.reduce([is_duplicate, *error_masks.values()])
    # Training on a minority of rows would silently give a poor model, whereas a blank prediction is visible.
    if not is_usable.any() or (extent is None and is_usable[~is_duplicate].mean() < 0.5):
        reason = max(error_masks, key=lambda reason: error_masks[reason].sum())
        row = table.cells.iloc[int(error_masks[reason].argmax())]
        time_column = table.find_columns(time_columns)[0]
        names = (time_column,) if reason == NO_TIME else COORDINATE_COLUMNS[: 2 * len(coordinates)]
        cells = ", ".join(f"{table.headers[name]}={row[name]}" for name in names)
        raise InputError(
            f"{table.source_name}: {(~is_usable).sum():,} of {len(is_usable):,} rows cannot be used. "
            f"The most common cause is '{reason}', as in row {row.name}: {cells}. {_REMEDIES[reason]}"
        )
    error_masks[DUPLICATE] = is_duplicate
    return np.flatnonzero(is_usable), {
        reason: int(mask.sum()) for reason, mask in error_masks.items() if mask.any()
    }
