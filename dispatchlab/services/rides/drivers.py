"""A logit model of offer acceptance by pickup distance, fare and direction, with weights for each driver."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field
lazy from scipy.special import logit

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.runtime.settings import Amount, Duration, Settings, Share
from dispatchlab.sim.random_streams import RandomStreams
from dispatchlab.sim.records import NONE

OFFER_FEATURES = ("pickup_km", "fare", "homeward")  # What both the driver and the platform see of an offer.
_WEIGHT_SPREAD = 0.5
_TYPICAL_PICKUP_KM = 1.0

Weight = Annotated[Amount, Field(le=100)]


class Drivers(Settings):
    """Each weight moves the log-odds that the median driver accepts."""

    # For the reference fare, 1 km away, in a neutral direction.
    acceptance: Annotated[Share, Field(gt=0, lt=1)] = 0.7
    pickup_weight: Weight = 0.8  # For each km further.
    fare_weight: Weight = 0.7  # For each doubling.
    homeward_weight: Weight = 0.6  # For a trip straight towards home, and against one straight away.
    spread: Weight = 0.8  # The standard deviation between drivers.
    answer: Duration = 15


class OfferContext(NamedTuple):
    """The data from which an offer's features are computed. Policies may see all of it."""

    jobs: Array
    vehicles: Array
    points: Array
    homes: Array
    reference_fare: float


class DriverPreferences(NamedTuple):
    """The true model, hidden from policies. Weights are the same every day, but each offer has new noise."""

    intercepts: Array
    weights: Array  # [driver, feature]
    driver_keys: Array
    job_keys: Array


def draw_driver_preferences(
    drivers: Drivers, driver_count: int, job_keys: Array, streams: RandomStreams
) -> DriverPreferences:
    """Draw the preferences of `driver_count` drivers from `streams`, with the distribution in `drivers`.

    `job_keys` identify the jobs in the draws for each offer.
    """
    driver_streams = RandomStreams(streams.seed)
    driver_indices = np.arange(driver_count)
    weights = np.exp(
        _WEIGHT_SPREAD
        * np.column_stack([driver_streams.normal(feature, driver_indices) for feature in OFFER_FEATURES])
    )
    weights *= -drivers.pickup_weight, drivers.fare_weight, drivers.homeward_weight
    intercepts = logit(drivers.acceptance) + drivers.spread * driver_streams.normal(
        "keenness", driver_indices
    )
    low_bit = np.uint64(1)
    return DriverPreferences(
        intercepts - weights[:, 0] * _TYPICAL_PICKUP_KM,
        weights,
        streams.derive_keys("driver's mood", driver_indices) | low_bit,
        streams.derive_keys("job's appeal", job_keys) | low_bit,
    )


@inline_kernel
def _compute_displacement(points: Array, start: int, end: int) -> tuple[float, float, float]:
    return (
        points[end, 0] - points[start, 0],
        points[end, 1] - points[start, 1],
        points[end, 2] - points[start, 2],
    )


@inline_kernel
def _compute_dot_product(first: Any, second: Any) -> float:
    return float(first[0] * second[0] + first[1] * second[1] + first[2] * second[2])


@inline_kernel
def _compute_features(
    context: OfferContext, vehicle_index: int, job_index: int
) -> tuple[float, float, float]:
    """Return the OFFER_FEATURES. A busy driver's distance is from the nearer of its node and plan end."""
    job = context.jobs[job_index]
    vehicle = context.vehicles[vehicle_index]
    points = context.points
    current_offset = _compute_displacement(points, vehicle.node, job.origin)
    final_offset = (
        current_offset
        if vehicle.first_stop == NONE
        else _compute_displacement(points, vehicle.free_node, job.origin)
    )
    trip_offset = _compute_displacement(points, job.origin, job.destination)
    home_offset = _compute_displacement(points, job.origin, context.homes[vehicle_index])
    return (
        math.sqrt(
            min(
                _compute_dot_product(current_offset, current_offset),
                _compute_dot_product(final_offset, final_offset),
            )
        )
        / 1000,
        math.log2(max(job.fare / context.reference_fare, 1 / 64)),
        _compute_dot_product(trip_offset, home_offset)
        / max(
            math.sqrt(
                _compute_dot_product(trip_offset, trip_offset)
                * _compute_dot_product(home_offset, home_offset)
            ),
            1.0,
        ),
    )


@kernel
def compute_acceptance_probability(
    context: OfferContext, preferences: DriverPreferences, vehicle_index: int, job_index: int
) -> float:
    """Return the true probability, by `preferences`, that `vehicle_index` accepts `job_index`."""
    return 1 / (
        1
        + math.exp(
            -preferences.intercepts[vehicle_index]
            - _compute_dot_product(
                preferences.weights[vehicle_index], _compute_features(context, vehicle_index, job_index)
            )
        )
    )


@kernel
def will_accept(
    context: OfferContext, preferences: DriverPreferences, vehicle_index: int, job_index: int
) -> bool:
    """Return True if `vehicle_index` accepts `job_index`, by `preferences`.

    The top bits of the product of two odd keys are a uniform draw for the pair.
    """
    quantile = (
        preferences.driver_keys[vehicle_index] * preferences.job_keys[job_index] >> np.uint64(11)
    ) * 2.0**-53
    return bool(quantile < compute_acceptance_probability(context, preferences, vehicle_index, job_index))


@kernel
def fill_offer_features(context: OfferContext, vehicles: Array, jobs: Array, features: Array) -> None:
    """Write to each row of `features` the OFFER_FEATURES of that pair of `vehicles` and `jobs`."""
    for pair in range(len(features)):
        features[pair, 0], features[pair, 1], features[pair, 2] = _compute_features(
            context, vehicles[pair], jobs[pair]
        )
