"""A Gaussian-process model of one metric's mean, from points that have unequal numbers of replications."""

import warnings
from typing import Any, NamedTuple, Self

import numpy as np
lazy from scipy.special import stdtrit
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.gaussian_process import GaussianProcessRegressor
lazy from sklearn.gaussian_process.kernels import ConstantKernel, Matern

from dispatchlab.runtime.cache import Array

_MIN_VARIANCE = 1e-8  # Keeps the covariance matrix positive definite.
_EFFECT_QUANTILE = 0.9995  # High, since the extremes are chosen among many levels.
_MIN_SCALE_SDS = 6
_MAX_SCALED_COLUMNS = 24  # With more coordinates, all share one length scale.


class Compression(NamedTuple):
    """A transform that is linear within `scale` of `centre`, and logarithmic beyond.

    An overloaded fleet can have waits a thousand times the best, which would otherwise dominate a fit.
    """

    centre: float
    scale: float

    @classmethod
    def from_values(cls, values: Array, centre: float, sd: float) -> Self:
        """Return the transform about `centre` whose scale is the median distance of `values` from it.

        It stays linear over the noise, whose standard deviation between replications is `sd`.
        """
        distances = abs(values - centre)
        distances = distances[np.isfinite(distances) & (distances > 0)]
        median = float(np.median(distances)) if len(distances) else 1.0
        return cls(centre, max(median, _MIN_SCALE_SDS * sd))

    def apply(self, values: Array | float) -> Array:
        return np.asarray(np.arcsinh((values - self.centre) / self.scale))

    def invert(self, values: Array | float) -> Array:
        return np.asarray(self.centre + self.scale * np.sinh(values))


class Observations(NamedTuple):
    """The `values` of one metric, each at a point and in a replication. Both are indexed from 0."""

    point_indices: Array
    replication_indices: Array
    values: Array


class Surrogate:
    """A model of `observations` at the points with `coordinates`. Lower values are better.

    A replication that is busier than most shifts every point alike, so that shift is removed first. The
    hyperparameters of a `previous` model of the same points are kept.
    """

    def __init__(self, coordinates: Array, observations: Observations, previous: Surrogate | None) -> None:
        values = observations.values
        is_defined = np.isfinite(values)
        values = np.where(is_defined, values, values[is_defined].max(initial=0) + 1)
        means, self.noise_variance, self._noise_degrees = _remove_replication_effects(
            observations._replace(values=values)
        )
        self._mean_range = float(means.min()), float(means.max())
        self._offset = means.mean()
        self._scale = means.std() or 1.0
        targets = (means - self._offset) / self._scale
        counts = np.bincount(observations.point_indices)
        noise = self.noise_variance / self._scale**2 + _MIN_VARIANCE
        if previous and len(previous._process.X_train_) == len(coordinates):
            self._process: Any = GaussianProcessRegressor(previous._process.kernel_, optimizer=None)
        else:
            self._process = GaussianProcessRegressor(_create_kernel(coordinates.shape[1]))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self._process.set_params(alpha=noise / counts).fit(coordinates, targets)

    def predict_means(self, coordinates: Array) -> tuple[Array, Array]:
        """Return the mean at each of `coordinates`, and its standard error."""
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # A variance rounds below zero.
            means, errors = self._process.predict(coordinates, return_std=True)
        return self._offset + self._scale * means, self._scale * errors

    def predict_extremes(self, coordinates: Array) -> tuple[Array, bool]:
        """Return the lowest and the highest mean among `coordinates`, and whether noise cannot explain it."""
        means, covariance = self._process.predict(coordinates, return_cov=True)
        low = means.argmin()
        high = means.argmax()
        variance = max(covariance[low, low] + covariance[high, high] - 2 * covariance[low, high], 0)
        is_shown = means[high] - means[low] > stdtrit(self._noise_degrees, _EFFECT_QUANTILE) * variance**0.5
        return np.clip(self._offset + self._scale * means[[low, high]], *self._mean_range), bool(is_shown)


def _create_kernel(column_count: int) -> Any:
    """Return a kernel for `column_count` coordinates: a smooth term, and a rough one for kinks and steps."""
    length_scales = np.ones(column_count if column_count <= _MAX_SCALED_COLUMNS else 1)
    smooth_term = ConstantKernel(1, (1e-3, 1e3)) * Matern(length_scales, (0.15, 30), nu=2.5)
    return smooth_term + ConstantKernel(1e-2, (_MIN_VARIANCE, 1)) * Matern(0.1, "fixed", nu=0.5)


def _remove_replication_effects(observations: Observations) -> tuple[Array, float, int]:
    """Return each point's mean over all replications in a two-way additive fit.

    The residual variance and its degrees of freedom follow.
    """
    point_indices, replication_indices, values = observations
    counts = np.bincount(point_indices)
    indicators = np.eye(replication_indices.max() + 1)[replication_indices]
    indicator_means = np.zeros((len(counts), indicators.shape[1]))
    np.add.at(indicator_means, point_indices, indicators / counts[point_indices, None])
    means = np.bincount(point_indices, values) / counts
    design = indicators - indicator_means[point_indices]
    deviations = values - means[point_indices]
    effects, _, rank, _ = np.linalg.lstsq(design, deviations, 1e-9)  # The least-norm effects sum to zero.
    residuals = deviations - design @ effects
    degrees_of_freedom = len(values) - len(counts) - rank
    if degrees_of_freedom < 1:  # With one replicated point, all of its variation may be noise.
        return means - indicator_means @ effects, float(deviations @ deviations / max(int(rank), 1)), 1
    return (
        means - indicator_means @ effects,
        float(residuals @ residuals / degrees_of_freedom),
        int(degrees_of_freedom),
    )
