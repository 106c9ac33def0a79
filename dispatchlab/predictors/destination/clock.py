"""Circular statistics of times of day, in hours."""

import numpy as np
from numpy.typing import ArrayLike

from dispatchlab.runtime.cache import Array

_RADIANS_PER_HOUR = np.pi / 12


def hours_to_vectors(hours: ArrayLike) -> Array:
    """Return a unit vector for each of `hours`."""
    angles = np.asarray(hours, float) * _RADIANS_PER_HOUR
    return np.column_stack([np.cos(angles), np.sin(angles)])


def vectors_to_hours(vectors: Array) -> Array:
    """Return the time of day that each of `vectors` points to."""
    return _wrap_hours(np.arctan2(vectors[..., 1], vectors[..., 0]) / _RADIANS_PER_HOUR)


def exact_mean(hours: ArrayLike) -> float:
    """Return a time that minimises the sum of squared clock distances to `hours`.

    If the circle is cut opposite that time, it is the arithmetic mean. Each gap between neighbouring times is
    therefore evaluated as the cut, with running sums. The sort makes this O(n log n).
    """
    times = np.sort(np.asarray(hours, float) % 24)
    if not len(times):
        return np.nan
    shifted_count = np.arange(len(times))  # The number of earliest times that are shifted by one day.
    sums = times.sum() + 24 * shifted_count
    added_squares = 48 * (np.cumsum(times) - times) + 24**2 * shifted_count
    return float(_wrap_hours(sums[np.argmin(added_squares - sums**2 / len(times))] / len(times)))


def vector_mean(hours: ArrayLike) -> float:
    """Return the direction of the summed unit vectors of `hours`, or NaN if they cancel."""
    vectors = hours_to_vectors(hours)
    total = vectors.sum(axis=0)
    return float(vectors_to_hours(total)) if np.hypot(*total) > 1e-9 * len(vectors) else np.nan


def _wrap_hours(hours: Array) -> Array:
    """Return `hours` modulo 24, rounded first so that a rounding error at midnight does not give 24."""
    return np.round(hours, 9) % 24
