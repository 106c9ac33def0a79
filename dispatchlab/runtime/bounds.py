"""Checks on array arguments. Kernels check no index, and loop over each hour of a duration."""

import numpy as np
from numpy.typing import ArrayLike

from dispatchlab.runtime.cache import Array

MAX_TIME_S = 1e9  # Since the first midnight: about 32 years.
MAX_DURATION_S = 366 * 86_400.0  # Of one predicted drive or stage.


def check_indices(values: ArrayLike, count: int, name: str) -> Array:
    """Return `values` as int64, or raise IndexError for parameter `name` unless all are in range(`count`)."""
    array = np.asarray(values)
    if array.dtype.kind not in "iu" and array.size and not _are_whole_floats(array):
        raise IndexError(f"{name} must be integer indices, not {values!r:.80}")
    indices = array.astype(np.int64, copy=False)
    # A negative index is a very large unsigned one, so one reduction checks both bounds.
    if indices.size and indices.view(np.uint64).max() >= count:
        raise IndexError(f"{name} run from 0 to {count - 1}, not {array.min()} to {array.max()}")
    return indices


def _are_whole_floats(values: Array) -> bool:
    return bool(values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and not (values % 1).any())


def check_range(values: ArrayLike, name: str, maximum: float = MAX_TIME_S, minimum: float = 0) -> Array:
    """Return `values` as float64, or raise ValueError for `name` unless all are in [`minimum`, `maximum`]."""
    numbers = np.asarray(values, float)
    is_valid = (numbers >= minimum) & (numbers <= maximum)
    if not is_valid.all():
        raise ValueError(f"{name} must be from {minimum:,.0f} to {maximum:,.0f}, not {numbers[~is_valid][0]}")
    return numbers


def check_times(values: ArrayLike, name: str) -> Array:
    """As `check_range`, for simulation times, which are negative in a lead-in that precedes time zero."""
    return check_range(values, name, MAX_TIME_S, -MAX_TIME_S)


def check_equal_lengths(**arrays: ArrayLike | None) -> None:
    """Raise ValueError unless the `arrays` that are not None are one-dimensional and of equal length."""
    shapes = {name: np.shape(array) for name, array in arrays.items() if array is not None}
    if len(set(shapes.values())) > 1 or any(len(shape) != 1 for shape in shapes.values()):
        description = ", ".join(f"{name} has shape {shape}" for name, shape in shapes.items())
        raise ValueError(f"expected one-dimensional arrays of equal length, but {description}")
