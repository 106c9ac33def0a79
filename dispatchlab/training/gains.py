"""A model's gain over a baseline on the same held-out rows, with its confidence interval."""

import math

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import stdtrit

CONFIDENCE = 0.95
MIN_TESTED_ROWS = 30
GAIN_COLUMNS = ("gain", "gain_low", "gain_high")
_MAX_BATCH_COUNT = 20
_MIN_BATCH_SIZE = 5


def estimate_gain(errors: ArrayLike, baseline_errors: ArrayLike) -> dict[str, float]:
    """Return the mean by which `errors` are below `baseline_errors`, and its interval, as GAIN_COLUMNS.

    The rows are in time order. Neighbouring rows share their traffic and weather, so the t interval is over
    the means of consecutive batches. It is NaN for under MIN_TESTED_ROWS rows. Boolean errors are misses.
    """
    gains = np.asarray(baseline_errors, float) - np.asarray(errors, float)
    gain = float(gains.mean()) if len(gains) else math.nan
    half_width = math.nan
    if len(gains) >= MIN_TESTED_ROWS:
        batch_count = min(_MAX_BATCH_COUNT, len(gains) // _MIN_BATCH_SIZE)
        sd = np.std([batch.mean() for batch in np.array_split(gains, batch_count)], ddof=1)
        half_width = float(stdtrit(batch_count - 1, (1 + CONFIDENCE) / 2) * sd / math.sqrt(batch_count))
    limit = 1.0 if np.asarray(errors).dtype == bool else math.inf
    bounds = max(gain - half_width, -limit), min(gain + half_width, limit)
    return dict(zip(GAIN_COLUMNS, (gain, *bounds), strict=True))
