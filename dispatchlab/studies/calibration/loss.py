"""The distance between a replay and its log."""

from collections.abc import Iterator

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.sim.measures import is_share
from dispatchlab.studies.replays import GROUP_COUNTS, Measurements, ReplayTest

PRIOR_SD = 0.5  # Of a parameter's position around its start. It keeps one with no evidence there.
PARAMETER_COST = 2.0  # In loss, of moving a parameter from its start, as in Akaike's criterion.
_HUBER_THRESHOLD = 2.0  # A residual that no setting can close must not outweigh the others.
_HOURS_PER_BAND = 3
# The residual of a metric that is off by its whole tolerance.
_HEADLINE_WEIGHT = 6.0
_OTHER_WEIGHT = 2.0


class ResidualCalculator:
    """Compares measurements with the log of `test`: each metric overall, and two by band of hours."""

    def __init__(self, test: ReplayTest) -> None:
        self._test = test
        self._metrics = test.list_metrics(with_diagnostics=True)
        job_counts = np.bincount(test.recorded["hour"].astype(int), minlength=GROUP_COUNTS["hour"])
        self._job_counts = job_counts.reshape(-1, _HOURS_PER_BAND)
        recorded = test.measure_table(test.recorded)
        self._recorded = self._summarise(recorded)
        self._scales = np.array(list(self._list_scales(recorded)))

    def compute_residuals(self, measurements: Measurements) -> Array:
        """Return the scaled differences of `measurements` from the log."""
        errors = np.nan_to_num(self._summarise(measurements)) - self._recorded
        return np.asarray(np.nan_to_num(errors / self._scales))

    def _summarise(self, measurements: Measurements) -> Array:
        counts = self._job_counts
        hourly = np.nan_to_num([measurements["hour"][name] for name in self._test.grouped_metrics])
        banded = (hourly.reshape(-1, *counts.shape) * counts).sum(axis=2) / counts.sum(axis=1).clip(1)
        return np.append([measurements["overall"][name][0] for name in self._metrics], banded)

    def _list_scales(self, recorded: Measurements) -> Iterator[float]:
        """Yield for each value of `_summarise` the error that counts as a residual of 1."""
        max_errors = {
            name: max(metric.get_max_error(recorded["overall"][name][0], self._test.job_duration_s), 1e-9)
            for name, metric in self._metrics.items()
        }
        for name, metric in self._metrics.items():
            yield max_errors[name] / (_HEADLINE_WEIGHT if metric.is_headline else _OTHER_WEIGHT)
        for name in self._test.grouped_metrics:
            value = recorded["overall"][name][0]
            job_sd = (value * (1 - value)) ** 0.5 if is_share(name) else value / 2
            yield from np.hypot(max_errors[name], 2 * job_sd / self._job_counts.sum(axis=1).clip(1) ** 0.5)


def compute_loss(residuals: Array, offsets: Array) -> float:
    """Return the pseudo-Huber loss of `residuals`, plus the prior's on the parameters' `offsets`."""
    misfit = 2 * _HUBER_THRESHOLD**2 * (np.hypot(1, residuals / _HUBER_THRESHOLD) - 1)
    return float(misfit.sum() + np.sum((offsets / PRIOR_SD) ** 2))


def compute_robust_weights(residuals: Array) -> Array:
    """Return the factors with which least squares on `residuals` has the gradient of `compute_loss`."""
    return np.asarray(np.hypot(1, residuals / _HUBER_THRESHOLD) ** -0.5)
