"""With no map, how driving time grows with distance: long trips use faster roads than short ones."""

import numpy as np
lazy from scipy.optimize import nnls

from dispatchlab.runtime.cache import Array

_MAX_KNOT_COUNT = 8
_TRIPS_PER_KNOT = 50
_KNOT_QUANTILES = 0.02, 0.98
_MAX_SPEEDUP = 6.0  # Of the last part of a long trip, over the mean speed of all trips.


def fit_time_curve(base_s: Array, duration_s: Array) -> Array:
    """Return a concave, piecewise linear fit of `duration_s` to `base_s`, for `Network.with_time_curve`.

    The curve is scaled to keep the sum of `base_s`, so the pace still sets the overall speed.
    """
    knot_count = min(_MAX_KNOT_COUNT, len(base_s) // _TRIPS_PER_KNOT)
    first_knot_s, last_knot_s = np.quantile(base_s, _KNOT_QUANTILES)
    knots_s = np.geomspace(first_knot_s, last_knot_s, knot_count)
    target_s = duration_s * base_s.sum() / duration_s.sum()
    # A sum of ramps that level off at the knots is concave if no coefficient is negative.
    ramps_s = np.minimum(base_s[:, None], [*knots_s, np.inf])
    min_slope = 1 / _MAX_SPEEDUP
    weights = base_s**-0.5  # The variance of a duration grows with its length.
    coefficients = nnls(ramps_s * weights[:, None], (target_s - min_slope * base_s) * weights)[0]
    coefficients[-1] += min_slope
    coefficients *= base_s.sum() / (ramps_s @ coefficients).sum()
    intercepts_s = np.cumsum([0, *(coefficients[:-1] * knots_s)])
    slopes = np.cumsum(coefficients[::-1])[::-1]
    return np.unique(np.column_stack([intercepts_s, slopes]), axis=0)
