"""The speeds that the platform plans by: the network's, scaled for each hour of a weekday and a weekend."""

import numpy as np

from dispatchlab.inputs.traffic.calendar import get_hour_periods
from dispatchlab.inputs.traffic.timed_trips import TimedTrips
from dispatchlab.runtime.cache import Array

# Travel times in each hour period, as percentages of the base time. Assumed, not measured.
_WEEKDAY = "78 75 74 74 75 80 90 108 120 115 105 103 105 105 107 113 120 125 118 105 95 90 87 82"
_WEEKEND = "85 82 80 77 75 75 77 80 85 92 98 103 107 108 107 106 106 106 104 100 95 92 90 88"
TYPICAL_PACE = np.array([*_WEEKDAY.split(), *_WEEKEND.split()], float) / 100

# Prior standard deviations of the effects on the logarithm of the pace.
_LEVEL_SD = 10.0
_PROFILE_AMPLITUDE_SD = 0.7
_DAY_TYPE_SD = 0.15
_HOUR_SD = 0.15
_PERIOD_SD = 0.08
_HOUR_CORRELATION_HOURS = 3.0


def get_trip_periods(trips: TimedTrips, base_s: Array) -> Array:
    """Return the hour period in the middle of each of `trips`, whose base times are `base_s`."""
    return get_hour_periods(trips.week_s + base_s * trips.duration_s.sum() / base_s.sum() / 2)


def fit_pace(trips: TimedTrips, base_s: Array, prior_pace: Array = TYPICAL_PACE) -> Array:
    """Return recorded time over base time in each of the 48 hour periods, by Gaussian process regression.

    A period with many trips gets their own ratio. One with few or none is interpolated from the other
    periods and from `prior_pace`.

    Args:
        trips: Trips with recorded durations.
        base_s: Each trip's base time.
        prior_pace: The assumed profile over the periods. Its level is irrelevant.
    """
    periods, period_index = np.unique(get_trip_periods(trips, base_s), return_inverse=True)
    total_base_s = np.bincount(period_index, base_s)
    overall_pace = trips.duration_s.sum() / base_s.sum()
    ratios = np.bincount(period_index, trips.duration_s) / total_base_s

    # The sampling variance of each period's ratio, from the scatter within all periods.
    residuals_s = trips.duration_s - ratios[period_index] * base_s
    variance_per_s = (residuals_s**2 / base_s).sum() / max(len(base_s) - len(periods), 1)
    noise = variance_per_s / total_base_s / overall_pace**2 + 1e-9

    profile = np.log(prior_pace)
    covariance = _build_covariance(profile)
    observed = np.log(np.maximum(ratios / overall_pace, 0.1)) - profile[periods]
    weights = np.linalg.solve(covariance[np.ix_(periods, periods)] + np.diag(noise), observed)
    pace = np.exp(profile + covariance[:, periods] @ weights)
    return np.asarray(pace * trips.duration_s.sum() / (pace[periods] @ total_base_s))


def _build_covariance(profile: Array) -> Array:
    day_type, hour = np.divmod(np.arange(len(profile)), 24)
    hours_apart = abs((hour[:, None] - hour + 12) % 24 - 12)
    return np.asarray(
        _LEVEL_SD**2
        + _PROFILE_AMPLITUDE_SD**2 * np.outer(profile, profile)
        + _DAY_TYPE_SD**2 * (day_type[:, None] == day_type)
        + _HOUR_SD**2 * np.exp(-hours_apart / _HOUR_CORRELATION_HOURS)
        + _PERIOD_SD**2 * np.eye(len(profile))
    )
