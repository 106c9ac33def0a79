"""Kitchen, customer and courier settings, and the conversion of orders to meal jobs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator

from dispatchlab.inputs.demand.requirements import set_slot_starts
from dispatchlab.inputs.outcomes.fitting import build_job_groups
from dispatchlab.inputs.outcomes.stage_durations import NO_PATTERN, DurationPattern
from dispatchlab.inputs.time_span import Span
from dispatchlab.inputs.trips import Trips
from dispatchlab.predictors.stages import OrderAttributes
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import (
    Amount,
    Count,
    Duration,
    Limit,
    Settings,
    Share,
    format_duration,
    parse_duration,
)
from dispatchlab.services.cancellation import CancellationSettings
from dispatchlab.services.dispatch_timing import Spread
from dispatchlab.services.meals.preorders import compute_latest_release_s, is_preorder
from dispatchlab.sim.inputs import Inputs, Window
from dispatchlab.sim.random_streams import RandomStreams
from dispatchlab.sim.records import create_job_records

MAX_KITCHEN_CAPACITY = 10_000
_LOCATION_STREAMS = RandomStreams(0)  # Store and address factors are the same for every seed and day.


def _parse_promise(value: Any) -> float | str:
    return "predicted" if str(value).lower() == "predicted" else parse_duration(value)


Promise = Annotated[
    float | Literal["predicted"],
    PlainValidator(_parse_promise),
    PlainSerializer(lambda value: value if isinstance(value, str) else format_duration(value)),
]


class Kitchens(Settings):
    capacity: Annotated[Count, Field(ge=1, le=MAX_KITCHEN_CAPACITY)] = 8
    cook: Duration = 720
    store_spread: Spread = 0.35
    order_spread: Spread = 0.25


class Counter(Settings):
    """Time at the store that begins only when the courier is there, such as to queue, order and pay."""

    time: Duration = 0
    store_spread: Spread = 0.3
    order_spread: Spread = 0.4


class Customers(CancellationSettings):
    promise: Promise = 2700.0
    max_click_to_door: Limit = 5400
    handover: Duration = 120
    address_spread: Spread = 0.5
    handover_spread: Spread = 0.2
    fare: Amount = 10
    fee_response: Share = 0.06
    promise_response: Share = 0.004


class Couriers(Settings):
    response: Duration = 0
    parking: Duration = 60
    collecting: Duration = 60
    decline_share: Share = 0.05
    decline_per_km: Share = 0.03


class Pay(Settings):
    per_order: Amount = 4
    per_km: Amount = 0.5
    hourly_guarantee: Amount = 12


class Reserve(Settings):
    """Couriers who work only if they are called in."""

    size: Annotated[Count, Field(le=100_000)] = 0
    notice: Duration = 600
    shift: Annotated[Duration, Field(gt=0)] = 7200
    bonus: Amount = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class MealInputs(Inputs):
    """Simulation inputs, with each order's random key, details and cooking time."""

    keys: Array
    orders: OrderAttributes
    cook_s: Array  # Once a kitchen begins the order.
    reserve_count: int  # The last vehicles of the fleet.
    parking_s: float  # The part of the time at a store that is not a wait.

    PER_JOB = ("keys", "orders", "cook_s")

    @property
    def job_keys(self) -> Array:
        return self.keys


def compute_release_s(trips: Trips, network: Network, window: Window) -> Array:
    """Return when each of `trips` reaches the kitchen and the policy: its request, unless it is a pre-order.

    A pre-order with a long drive and no recorded ready time is released before its `ready_s`, but not so
    early that it leaves its part of `window`.
    """
    orders: OrderAttributes = trips.details
    drive_s = network.travel_s(trips.origin, trips.destination, trips.ready_s)
    latest_s = compute_latest_release_s(trips.requested_s + orders.promise_s, drive_s)
    release_s = np.where(np.isnan(orders.kitchen_s), np.fmin(trips.ready_s, latest_s), trips.ready_s)
    earliest_s = np.where(trips.ready_s >= window.start_s, window.start_s, window.lead_in_start_s)
    return np.asarray(np.maximum(release_s, np.maximum(trips.requested_s, earliest_s)))


def build_meal_jobs(
    trips: Trips, orders: OrderAttributes, customers: Customers, couriers: Couriers, network: Network
) -> Array:
    """Return the JOB records of `trips` and their `orders` on `network`.

    Limits and service times come from `customers` and `couriers`.
    """
    jobs = create_job_records(len(trips.ids))
    jobs["origin"] = trips.origin
    jobs["destination"] = trips.destination
    jobs["size"] = trips.size
    jobs["requested_s"] = trips.requested_s
    jobs["open_s"] = jobs["ready_s"] = trips.ready_s
    jobs["site"] = np.unique(orders.store + np.strings.mod(" %d", trips.origin), return_inverse=True)[1]
    jobs["direct_base_s"] = network.get_base_time_s(trips.origin, trips.destination)
    jobs["direct_m"] = network.distance_m(trips.origin, trips.destination)
    jobs["pickup_approach_s"] = jobs["dropoff_approach_s"] = couriers.parking
    jobs["loading_s"] = couriers.collecting
    jobs["unloading_s"] = customers.handover
    jobs["fare"] = customers.fare
    default_promise_s = math.nan if isinstance(customers.promise, str) else customers.promise
    jobs["due_s"] = np.where(
        np.isnan(orders.promise_s), trips.ready_s + default_promise_s, trips.requested_s + orders.promise_s
    )
    set_slot_starts(jobs, trips)
    is_scheduled = is_preorder(orders.kitchen_s, orders.promise_s) | np.isfinite(jobs["dropoff_from_s"])
    limit_s = trips.ready_s + customers.max_click_to_door
    jobs["pickup_by_s"] = jobs["dropoff_by_s"] = np.where(
        is_scheduled, np.fmax(limit_s, jobs["due_s"]), limit_s
    )
    return jobs


class StageSampler(NamedTuple):
    """Draws from `streams` the true stage times of `trips` in `span`, by any fitted `patterns`."""

    trips: Trips
    span: Span
    patterns: Mapping[str, DurationPattern]
    streams: RandomStreams

    def draw_cooking_s(self, kitchens: Kitchens) -> Array:
        """Return each order's cooking time, as set by `kitchens`."""
        store_factors = self._compute_site_factors(
            "kitchens.cook", "origin", kitchens.store_spread, "store's pace"
        )
        return kitchens.cook * store_factors * self._draw_order_factors("cooking", kitchens.order_spread)

    def draw_response_s(self, couriers: Couriers) -> Array | float:
        """Return the time that each order's courier takes to set off, as set by `couriers`."""
        return couriers.response and couriers.response * self.streams.exponential("response", self.trips.keys)

    def draw_counter_s(self, counter: Counter) -> tuple[Array | float, Array | float]:
        """Return each order's time at the `counter`: as the platform expects it, and as it is."""
        if not counter.time:
            return 0.0, 0.0
        expected_factors, store_factors = (
            self._compute_site_factors("counter.time", "origin", counter.store_spread, purpose)
            for purpose in (None, "store's counter")
        )
        order_factors = self._draw_order_factors("counter", counter.order_spread)
        return counter.time * expected_factors, counter.time * store_factors * order_factors

    def draw_handover_s(self, customers: Customers) -> Array:
        """Return each order's hand-over time, as set by `customers`."""
        factors = self._compute_site_factors(
            "customers.handover", "destination", customers.address_spread, "address"
        )
        return customers.handover * factors * self._draw_order_factors("hand-over", customers.handover_spread)

    def _compute_site_factors(self, key: str, end: str, spread: float, purpose: str | None) -> Array:
        """Return the factors of the pattern `key` at each `end`: drawn for `purpose`, or else expected."""
        scores = None if purpose is None else _LOCATION_STREAMS.normal(purpose, getattr(self.trips, end))
        groups = build_job_groups(self.trips, self.span, end)
        return self.patterns.get(key, NO_PATTERN).compute_factors(groups, spread, scores)

    def _draw_order_factors(self, purpose: str, spread: float) -> Array:
        return self.streams.draw_factors(purpose, self.trips.keys, spread)
