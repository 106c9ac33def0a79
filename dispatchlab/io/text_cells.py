"""Vectorised parsing of columns of text."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dispatchlab.runtime.cache import Array


def is_typed(cells: pd.Series) -> bool:
    """Return True if `cells` have a numeric or a timestamp dtype, and so need no parsing."""
    return bool(pd.api.types.is_numeric_dtype(cells) or pd.api.types.is_datetime64_any_dtype(cells))


def extract_groups(text: pd.Series, pattern: str) -> pd.DataFrame:
    """Return a column for each named group of the RE2 `pattern` in `text`, with "" where none matches."""
    return pa.Table.from_struct_array(pc.extract_regex(pa.array(text), pattern)).to_pandas().fillna("")


def parse_floats(text: pd.Series) -> Array:
    """Return `text`, which holds only plain numbers, as floats. An empty or missing cell is NaN."""
    return np.asarray(text.replace("", None).astype("float64[pyarrow]"), float)
