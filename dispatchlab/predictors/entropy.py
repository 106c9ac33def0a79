"""The entropy of columns of discrete values."""

import numpy as np
import pandas as pd

from dispatchlab.runtime.cache import Array


def encode_combinations(*columns: Array) -> Array:
    """Return a code from 0 upwards for each combination of the values in `columns`."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        column_codes, values = pd.factorize(column, use_na_sentinel=False)
        codes = pd.factorize(codes * len(values) + column_codes)[0]
    return codes


def compute_entropy_bits(*columns: Array) -> float:
    """Return the joint entropy of `columns`."""
    shares = np.bincount(encode_combinations(*columns)) / len(columns[0])
    return float(-(shares * np.log2(shares)).sum())
