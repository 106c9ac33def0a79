"""The probability that a driver accepts an offer (Zhang et al., KDD 2017)."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
lazy from scipy.special import expit

from dispatchlab.runtime.cache import Array
from dispatchlab.sim.policy_api import View

_MAX_RESPONSES = 500_000


class OfferResponses(NamedTuple):
    """One row per offer that a driver answered. `traits` is recorded only on training days."""

    vehicle: Array
    accepted: Array
    measured: Array
    traits: Array


def fit_acceptance_model(days: Iterable[OfferResponses], driver_count: int) -> dict[str, Array]:
    """Fit a logistic regression on the offer traits of `days`, and return its arrays.

    Each of the `driver_count` drivers gets a regularised intercept, followed by one for unknown drivers.
    """
    from scipy.sparse import csr_array, hstack
    from sklearn.linear_model import LogisticRegression

    vehicle, accepted, _, traits = (
        np.concatenate(column)[-_MAX_RESPONSES:] for column in zip(*days, strict=True)
    )
    if accepted.all() or not accepted.any():
        odds = (accepted.sum() + 1) / ((~accepted).sum() + 1)
        return {"weights": np.zeros(traits.shape[1]), "drivers": np.full(driver_count + 1, np.log(odds))}
    driver_indicators = csr_array(
        (np.ones(len(vehicle)), (np.arange(len(vehicle)), vehicle)), (len(vehicle), driver_count + 1)
    )
    regression = LogisticRegression(max_iter=1000).fit(
        hstack([csr_array(traits), driver_indicators], "csr"), accepted
    )
    weights, driver_terms = np.split(regression.coef_[0], [traits.shape[1]])
    return {"weights": weights, "drivers": driver_terms + regression.intercept_[0]}


class LearnedAcceptance:
    """Predicts acceptance from the `arrays` that `fit_acceptance_model` returns."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._weights = arrays["weights"]
        self._drivers = arrays["drivers"]  # The last entry applies to unknown drivers.

    def chances(self, view: View, vehicles: Array, jobs: Array) -> Array:
        traits = view.notices.traits(vehicles, jobs)
        return np.asarray(expit(traits @ self._weights + self._drivers.take(vehicles, mode="clip")))


class ConstantAcceptance(NamedTuple):
    """Predicts the same `probability` for every offer."""

    probability: float

    def chances(self, view: View, vehicles: Array, jobs: Array) -> Array:
        return np.full(len(jobs), self.probability)


class OracleAcceptance(NamedTuple):
    """Predicts from the true driver preferences, but not from the random term of each offer.

    `get_probabilities` maps vehicle and job indices to the true acceptance probabilities.
    """

    get_probabilities: Callable[[Array, Array], Array]

    def chances(self, view: View, vehicles: Array, jobs: Array) -> Array:
        return self.get_probabilities(vehicles, jobs)
