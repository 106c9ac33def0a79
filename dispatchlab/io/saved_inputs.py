"""Saving the DataFrames and graphs of a scenario as files, with only the data that was used."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from dispatchlab.io.output_directory import is_own_file
from dispatchlab.io.used_columns import flatten_index, select_used_columns
from dispatchlab.runtime.cache import compute_digest
lazy from dispatchlab.roads.attributes import select_road_attributes
lazy from dispatchlab.roads.graphs import write_graphml

_INPUT_PREFIX = "input-"
_PLUGIN_KEY = re.compile(
    r"\.((rides|meals|freight)\.(policy|rebalancing|surge)|charging\.policy|predictors\.plugins)\."
)


def save_inputs(values: Any, directory: Path, key: str = "") -> Any:
    """Return a scenario's `values` with each DataFrame and graph saved in `directory`, and named as there.

    An earlier result's saved input is copied, since it is deleted with that result. `key` is the dotted
    key of `values`.
    """
    if isinstance(values, Mapping):
        return {name: save_inputs(value, directory, f"{key}.{name}") for name, value in values.items()}
    if isinstance(values, list | tuple):
        return [save_inputs(value, directory, key) for value in values]
    if isinstance(values, pd.DataFrame) or hasattr(values, "edges"):
        # What a plug-in reads of its own settings is unknown.
        return write_input(values if _PLUGIN_KEY.search(key) else select_used_data(values), directory)
    is_input_path = isinstance(values, str | Path) and Path(values).name.startswith(_INPUT_PREFIX)
    if is_input_path and (path := Path(values)).is_absolute() and is_own_file(path):
        return shutil.copyfile(path, directory / path.name).name
    return values


def select_used_data(source: Any) -> Any:
    """Return the DataFrame or graph `source` without the columns or attributes that were not read."""
    return select_used_columns(source) if isinstance(source, pd.DataFrame) else select_road_attributes(source)


def write_input(source: Any, directory: Path) -> str:
    """Write the DataFrame or graph `source` in `directory`, and return the file's name."""
    temporary_path = directory / "input"
    if getattr(source, "active_geometry_name", None):
        suffix = ".parquet"
        source.astype(dict.fromkeys(source.columns[source.dtypes == "object"], "str")).to_parquet(
            temporary_path
        )
    elif isinstance(source, pd.DataFrame):
        suffix = ".csv"
        flatten_index(source).to_csv(temporary_path, index=False, date_format="%Y-%m-%d %H:%M:%S.%f%z")
    else:
        suffix = ".graphml"
        write_graphml(source, temporary_path)
    return temporary_path.replace(
        directory / f"{_INPUT_PREFIX}{compute_digest(temporary_path)[:8]}{suffix}"
    ).name
