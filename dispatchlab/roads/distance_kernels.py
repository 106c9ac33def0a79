"""Distances between Cartesian points, for kernels. `geometry` does not import Numba."""

import math

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel


@inline_kernel
def compute_squared_distance_m2(points: Array, row: int, others: Array, other_row: int) -> float:
    """Return the squared distance from `points[row]` to `others[other_row]`."""
    x = points[row, 0] - others[other_row, 0]
    y = points[row, 1] - others[other_row, 1]
    z = points[row, 2] - others[other_row, 2]
    return float(x * x + y * y + z * z)


@inline_kernel
def compute_separation_m(points: Array, first: int, second: int) -> float:
    """Return the distance between the rows `first` and `second` of `points`."""
    return math.sqrt(compute_squared_distance_m2(points, first, points, second))
