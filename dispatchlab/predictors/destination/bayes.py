"""DiDi's model: a location's frequency times the likelihood of the time and origin of trips to it."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import i0e

from dispatchlab.predictors.destination.candidates import CANDIDATE_COUNT, pop_best_location
from dispatchlab.predictors.destination.history import (
    MAX_TRIPS_PER_RIDER,
    NO_LOCATION,
    RiderHistory,
    TripStarts,
)
from dispatchlab.predictors.destination.places import compute_tangent_axes, sum_by_group
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel

FEATURE_SETS = ("both", "time", "origin")

# Each location gets pseudo-observations with a wide spread, so that two similar trips do not give a
# degenerate density.
_PRIOR_TIME_COUNT = 0.3
_PRIOR_ORIGIN_COUNT = 1.0
_PRIOR_ORIGIN_STD_M = 700.0
# A new location gets a fraction of one visit from each known location (Pitman and Yor's discount), plus
# pseudo-visits whose time and origin are uniform over the day and the city.
_DISCOUNT = 0.9
_NEW_LOCATION_VISITS = 1.0
_CITY_M2 = 1e8


class BayesModel(NamedTuple):
    """Density parameters by location. The density of a feature that is not selected is uniform."""

    log_scale: Array  # Log of the normalising constants, relative to the density for a new location.
    time_vector: Array  # The von Mises mean as a vector, whose length is the concentration.
    origin: Array  # The mean.
    whitening: Array  # [location, 2, 3]: maps a 3D offset to standard deviations in the tangent plane.

    @classmethod
    def fit(cls, history: RiderHistory, features: str) -> Self:
        """Fit the densities that `features`, one of FEATURE_SETS, selects to `history`."""
        location_count = len(history.visits)
        visits = history.visits.astype(float)
        log_scale = np.zeros(location_count)
        time_vector = np.zeros((location_count, 2))
        origin = np.zeros((location_count, 3))
        whitening = np.zeros((location_count, 2, 3))
        if features != "origin":
            mean = (
                sum_by_group(history.to_place, history.hand, location_count)
                / (visits + _PRIOR_TIME_COUNT)[:, None]
            )
            squared_length = (mean**2).sum(axis=1, keepdims=True)
            time_vector = mean * (2 - squared_length) / (1 - squared_length)  # Banerjee et al. (2005).
            concentration = np.hypot(*time_vector.T)
            log_scale -= np.log(i0e(concentration)) + concentration
        if features != "time":
            origin, whitening, area_m2 = _fit_origin_normals(history)
            log_scale += np.log(_CITY_M2 / area_m2)
        return cls(log_scale, time_vector, origin, whitening)

    def rank_locations(self, history: RiderHistory, starts: TripStarts, riders: Array) -> tuple[Array, Array]:
        """Return the most probable locations for each of `starts`, and their posteriors.

        `riders` holds the index in `history` of each trip's rider.
        """
        locations = np.full((len(riders), CANDIDATE_COUNT), NO_LOCATION)
        posteriors = np.zeros((len(riders), CANDIDATE_COUNT))
        _rank_locations(
            self, history, starts, riders, np.zeros(2 * MAX_TRIPS_PER_RIDER), locations, posteriors
        )
        return locations, posteriors


def _fit_origin_normals(history: RiderHistory) -> tuple[Array, Array, Array]:
    """Return each location's origin distribution: the mean, whitening matrix and inverse peak density."""
    destinations = history.to_place
    visits = history.visits[:, None]
    location_count = len(history.visits)
    mean = np.where(
        visits > 0,
        sum_by_group(destinations, history.origin, location_count) / visits.clip(1),
        history.centre,
    )
    east, north = compute_tangent_axes(mean)
    x, y = (
        ((history.origin - mean[destinations]) * axis[destinations]).sum(axis=1) for axis in (east, north)
    )
    prior_moments = _PRIOR_ORIGIN_COUNT * _PRIOR_ORIGIN_STD_M**2 * np.array([1, 0, 1])
    moments = (
        sum_by_group(destinations, np.column_stack([x * x, x * y, y * y]), location_count) + prior_moments
    )
    xx, xy, yy = np.hsplit(moments / (visits + _PRIOR_ORIGIN_COUNT), 3)
    east_std_m = np.sqrt(xx)
    residual_std_m = np.sqrt(yy - xy**2 / xx)
    whitening = np.stack([east / east_std_m, (north - xy / xx * east) / residual_std_m], axis=1)
    return mean, whitening, (2 * np.pi * east_std_m * residual_std_m).ravel()


@kernel
def _rank_locations(
    model: BayesModel,
    history: RiderHistory,
    starts: TripStarts,
    riders: Array,
    weights: Array,
    locations: Array,
    posteriors: Array,
) -> None:
    for row, rider in enumerate(riders):
        first_location = history.first_place[rider]
        location_count = history.first_place[rider + 1] - first_location
        total = _NEW_LOCATION_VISITS
        visited_count = 0
        for offset in range(location_count):
            visits = history.visits[first_location + offset]
            weights[offset] = -1.0
            if visits:
                density = np.exp(_compute_log_density(model, first_location + offset, starts, row))
                weights[offset] = (visits - _DISCOUNT) * density
                total += visits * density
                visited_count += 1
        for rank in range(min(CANDIDATE_COUNT, visited_count)):
            locations[row, rank] = first_location + pop_best_location(
                weights, location_count, posteriors[row], rank
            )
            posteriors[row, rank] /= total


@inline_kernel
def _compute_log_density(model: BayesModel, location: int, starts: TripStarts, row: int) -> float:
    log_density = model.log_scale[location]
    for axis in range(2):
        deviations = 0.0
        for dimension in range(3):
            offset_m = starts.origin[row, dimension] - model.origin[location, dimension]
            deviations += model.whitening[location, axis, dimension] * offset_m
        log_density += model.time_vector[location, axis] * starts.time_vector[row, axis] - deviations**2 / 2
    return float(log_density)
