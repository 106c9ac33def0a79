"""Make a scenario's raw values independent of the directory of its file."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dispatchlab.io.setting_types import expand_pattern, resolve_path
from dispatchlab.scenarios.schema import Scenario


def make_paths_absolute(values: Mapping[str, Any], scenarios: Iterable[Scenario]) -> dict[str, Any]:
    """Return `values` with absolute paths. The validated `scenarios` identify which strings are paths."""
    leaves = (leaf for scenario in scenarios for leaf in iterate_leaves(scenario.model_dump()))
    paths = {
        str(leaf) for leaf in leaves if isinstance(leaf, Path) or (isinstance(leaf, str) and ".py:" in leaf)
    }

    def convert_value(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: convert_value(item) for key, item in value.items()}
        if isinstance(value, list | tuple | range | set | np.ndarray | pd.Index | pd.Series):
            return [convert_value(item) for item in value]
        if isinstance(value, np.generic) and not isinstance(value, np.timedelta64):
            return value.item()
        is_path = isinstance(value, str | Path) and any(
            str(path) in paths for path in (resolve_path(value), *expand_pattern(value)[:1])
        )
        return str(resolve_path(value)) if is_path else value

    return dict(convert_value(values))


def iterate_leaves(value: object) -> Iterator[object]:
    """Yield each item of the nested mappings and lists in `value`."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from iterate_leaves(item)
    else:
        yield value
