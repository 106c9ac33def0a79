"""A linear model of the residuals near one point, which gives Gauss-Newton steps and standard errors."""

import numpy as np
lazy from scipy.optimize import lsq_linear

from dispatchlab.runtime.cache import Array
from dispatchlab.studies.calibration.loss import PARAMETER_COST, PRIOR_SD, compute_robust_weights


class LocalModel:
    """The model near `centre` of parameters whose positions, from 0 to 1, begin at `starts`.

    It is regressed on the `residuals` of the `samples` within about `radius`, which averages out their noise.
    """

    def __init__(self, centre: Array, starts: Array, samples: Array, residuals: Array, radius: float) -> None:
        self._centre = centre
        self._starts = starts
        self._radius = radius
        offsets = samples - centre
        weights = np.exp(-np.sum(offsets**2, axis=1) / (2 * radius) ** 2)
        design = np.column_stack([np.ones(len(samples)), offsets]) * weights[:, None]
        self._operator = np.linalg.pinv(design, 1e-3) * weights
        coefficients = self._operator @ residuals
        self._residuals = coefficients[0]
        self._slopes = coefficients[1:]

    def minimise(
        self, axes: list[int], max_step: float, residuals: Array | None = None
    ) -> tuple[float, Array]:
        """Return the least squared error, and its positions, with only `axes` away from their starts.

        Each of them stays within `max_step` of the centre. `residuals` replaces the model's at the centre.
        """
        residuals = self._residuals if residuals is None else residuals
        weights = compute_robust_weights(residuals)
        jacobian = np.vstack([(self._slopes * weights).T, np.eye(len(self._starts)) / PRIOR_SD])
        at_centre = np.append(residuals * weights, (self._centre - self._starts) / PRIOR_SD)
        at_starts = at_centre + jacobian @ (self._starts - self._centre)
        offsets = np.zeros(len(self._starts))
        if axes:
            bounds = [
                ((self._centre + step).clip(0, 1) - self._starts)[axes] for step in (-max_step, max_step)
            ]
            offsets[axes] = lsq_linear(jacobian[:, axes], -at_starts, bounds, "bvls").x.round(4)
        return float(np.sum((at_starts + jacobian @ offsets) ** 2)), (self._starts + offsets).clip(0, 1)

    def reset_unneeded(self) -> Array:
        """Return the best positions with only the parameters that are worth their cost moved.

        Otherwise a mechanism for which the log has no evidence would absorb noise, and distort predictions.
        """

        def compute_cost(axes: list[int]) -> float:
            return self.minimise(axes, self._radius)[0] + PARAMETER_COST * len(axes)

        axes = list(range(len(self._starts)))
        while axes:
            subset = min(([axis for axis in axes if axis != dropped] for dropped in axes), key=compute_cost)
            if compute_cost(subset) > compute_cost(axes):
                break
            axes = subset
        return self.minimise(axes, self._radius)[1]

    def compute_standard_errors(self, repeated_residuals: Array) -> Array:
        """Return each position's standard error. `repeated_residuals` are the centre's on several draws."""
        weights = compute_robust_weights(repeated_residuals.mean(axis=0))
        slopes = self._slopes * weights
        # Noise in the slopes would pass for information.
        noise_variance = np.sum(repeated_residuals.var(axis=0, ddof=1) * weights**2)
        noise = noise_variance * self._operator[1:] @ self._operator[1:].T
        eigenvalues, vectors = np.linalg.eigh(slopes @ slopes.T - noise)
        information = vectors * eigenvalues.clip(0) @ vectors.T + np.eye(len(slopes)) / PRIOR_SD**2
        return np.asarray(np.diag(np.linalg.inv(information)) ** 0.5)
