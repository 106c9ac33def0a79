"""Confidence intervals and sample sizes. The sampling unit is always a replication."""

import math
from bisect import bisect_left
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import nctdtrinc, stdtrit

from dispatchlab.sim.measures import get_metric_range

POWER = 0.8
_MAX_REPLICATIONS = 10**6
_MAX_T_VALUE = 1e3  # Beyond it, SciPy's inverse of the noncentral t distribution is slow or fails.


class Estimate(NamedTuple):
    """A sample mean with its confidence interval and standard deviation."""

    mean: float
    ci_low: float
    ci_high: float
    sd: float
    replications: int

    @property
    def sign(self) -> int:
        """1 or -1 if the whole interval lies on that side of zero, and otherwise 0."""
        return int(self.ci_low > 0) - int(self.ci_high < 0)

    @property
    def half_width(self) -> float:
        """The distance from the mean to the further bound."""
        return max(self.ci_high - self.mean, self.mean - self.ci_low)

    def clip_interval(self, metric: str, is_difference: bool = False) -> Self:
        """Return a copy whose interval has only values that `metric`, or a difference in it, can have."""
        low, high = clip_bounds(metric, self.mean, self.ci_low, self.ci_high, is_difference)
        return self._replace(ci_low=low, ci_high=high)


def clip_bounds(
    metric: str, mean: float, low: float, high: float, is_difference: bool = False
) -> tuple[float, float]:
    """Return `low` and `high` within the range of `metric` or, if `is_difference`, of a difference in it.

    The true value lies in that range, so the interval keeps its coverage. A detour or a delay can fall only
    slightly below zero, and so its interval stops there unless its `mean` does not. A NaN stays NaN.
    """
    lowest, highest = get_metric_range(metric)
    if is_difference:
        lowest, highest = lowest - highest, highest - lowest
    elif metric.endswith("_s") and mean >= 0:
        lowest = 0.0
    return max(low, min(lowest, mean)), min(high, max(highest, mean))


def correct_confidence(confidence: float, comparison_count: int) -> float:
    """Return the level at which `comparison_count` intervals jointly have `confidence` (Bonferroni)."""
    return 1 - (1 - confidence) / max(comparison_count, 1)


def convert_one_sided_confidence(confidence: float) -> float:
    """Return the two-sided level whose bounds each have the one-sided `confidence`."""
    return 2 * confidence - 1


def estimate_mean(samples: ArrayLike, confidence: float) -> Estimate:
    """Return the mean of the finite `samples`, with its t interval at `confidence`.

    With no variance, or at a `confidence` of 0, the interval is one point.
    """
    values = np.asarray(samples, float)
    values = values[np.isfinite(values)]
    count = len(values)
    if count < 2:
        mean = float(values[0]) if count else math.nan
        sd = math.nan
    elif (values == values[0]).all():
        mean = float(values[0])
        sd = 0.0
    else:
        mean = float(values.mean())
        sd = float(values.std(ddof=1))
    half_width = compute_half_width(sd, count, confidence)
    return Estimate(mean, mean - half_width, mean + half_width, sd, count)


def compute_half_width(sd: float, count: int, confidence: float) -> float:
    """Return the half-width of a t interval at `confidence`, for `count` samples with the deviation `sd`."""
    return float(stdtrit(count - 1, (1 + confidence) / 2)) * sd / math.sqrt(count or 1) if confidence else 0.0


def compute_required_replications(sd: float, effect: float, confidence: float, power: float = POWER) -> float:
    """Return the replications needed for an interval at `confidence` to exclude zero.

    That has the probability `power` if the mean is `effect` and the standard deviation is `sd`. At a `power`
    of 0.5, it is the count that narrows the half-width to `effect`. Returns NaN if a million are too few.
    """

    def is_sufficient(count: int) -> bool:
        return compute_half_width(sd, count, confidence) + compute_half_width(
            sd, count, convert_one_sided_confidence(power)
        ) <= abs(effect)

    count = bisect_left(range(_MAX_REPLICATIONS), True, lo=2, key=is_sufficient)
    return count if count < _MAX_REPLICATIONS else math.nan


def estimate_effect_size(estimate: Estimate, confidence: float) -> tuple[float, float]:
    """Return the interval at `confidence` of the absolute mean of `estimate`, in standard deviations.

    It inverts the noncentral t distribution, and so covers the error of the deviation too.
    """
    root_count = math.sqrt(estimate.replications)
    t_value = min(abs(estimate.mean) * root_count / estimate.sd if estimate.sd else math.inf, _MAX_T_VALUE)
    low, high = nctdtrinc(estimate.replications - 1, [(1 + confidence) / 2, (1 - confidence) / 2], t_value)
    return float(low / root_count), float(high / root_count)


def compute_pairing_gain(baseline: ArrayLike, variant: ArrayLike) -> float:
    """Return the factor by which independent draws would widen the interval of `variant` - `baseline`."""
    independent_sd = math.hypot(*(estimate_mean(samples, 0).sd for samples in (baseline, variant)))
    paired_sd = estimate_mean(np.subtract(variant, baseline), 0).sd
    return independent_sd / paired_sd if paired_sd else math.nan
