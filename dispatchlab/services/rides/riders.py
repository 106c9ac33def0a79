"""Rider and fare settings, and the conversion of trips to ride jobs."""

import math
from typing import Literal

import numpy as np

from dispatchlab.inputs.demand.requirements import get_requirement
from dispatchlab.inputs.demand.time_windows import ARRIVE_BY, HAS_FREE_PICKUP
from dispatchlab.inputs.trips import Trips
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import Amount, Duration, Limit, Period, Settings, Share
from dispatchlab.services.cancellation import CancellationSettings
from dispatchlab.sim.inputs import Cutoff, Window
from dispatchlab.sim.random_streams import RandomStreams
from dispatchlab.sim.records import create_job_records


class Bookings(Settings):
    share: Share = 0
    notice: Duration = 3600
    dispatch_ahead: Duration = 600
    confirm: Literal["at_booking", "at_dispatch"] | None = None  # By default, as the policy does.
    window: Period = 600


class Tariff(Settings):
    base: Amount = 3.0
    per_km: Amount = 1.5
    per_minute: Amount = 0.35
    minimum: Amount = 6.0

    def compute_fare(self, km: Array | float, minutes: Array | float) -> Array:
        """Return the fare for a ride of `km` and `minutes`."""
        return np.asarray(np.maximum(self.minimum, self.base + self.per_km * km + self.per_minute * minutes))


class Fares(Tariff):
    commission: Share = 0.25  # The rest of a fare is the driver's.


class Riders(CancellationSettings):
    max_wait: Limit = 600
    max_delay: Limit = 1200
    max_detour: Limit = math.inf
    kerb_time: Duration = 0
    boarding: Duration = 30
    alighting: Duration | None = None
    bookings: Bookings = Bookings()
    usual_fares: Tariff | None = None  # Those at which the demand is as given. By default, the scenario's.
    fare_elasticity: Amount = 0.6
    wait_tolerance: Limit = math.inf  # The mean of the longest quoted wait that each will take.


def schedule_arrive_by_bookings(trips: Trips, riders: Riders, network: Network, window: Window) -> Trips:
    """Return `trips` with a pickup time for each booking that states only an arrive-by time.

    It leaves the longest delay that `riders` allows, beyond the direct drive on `network`. A measured booking
    stays within `window`.
    """
    if (has_free_pickup := get_requirement(trips, HAS_FREE_PICKUP)) is None:
        return trips
    arrive_by_s = trips.ready_s + trips.requirements[ARRIVE_BY]
    delay_s = riders.max_delay if math.isfinite(riders.max_delay) else Riders().max_delay
    pickup_s = arrive_by_s - network.travel_s(trips.origin, trips.destination, trips.ready_s) - delay_s
    earliest_s = np.where(trips.ready_s >= window.start_s, window.start_s, window.lead_in_start_s)
    ready_s = np.where(
        has_free_pickup, np.fmax(pickup_s, np.maximum(trips.requested_s, earliest_s)), trips.ready_s
    )
    requirements = trips.requirements.copy()
    requirements[ARRIVE_BY] = arrive_by_s - ready_s
    return trips._replace(ready_s=ready_s, requirements=requirements)


def draw_bookings(trips: Trips, bookings: Bookings, window: Window, streams: RandomStreams) -> Trips:
    """Return `trips` with a share requested in advance, as set by `bookings`, but within `window`."""
    is_booked = streams.uniform("books ahead", trips.keys) < bookings.share
    booked_s = np.minimum(
        trips.requested_s, np.maximum(trips.ready_s - bookings.notice, window.lead_in_start_s)
    )
    return trips._replace(requested_s=np.where(is_booked, booked_s, trips.requested_s))


def get_opening_order(trips: Trips, bookings: Bookings, window: Window) -> Array:
    """Return the indices of `trips` in the order in which policies see them, given `bookings`."""
    return np.argsort(_compute_open_s(trips, bookings, window), kind="stable")


def _compute_open_s(trips: Trips, bookings: Bookings, window: Window) -> Array:
    shown_s = np.maximum(trips.ready_s - bookings.dispatch_ahead, window.lead_in_start_s)
    return np.asarray(np.maximum(trips.requested_s, shown_s))


def build_ride_jobs(trips: Trips, riders: Riders, fares: Fares, network: Network, window: Window) -> Array:
    """Return the JOB records of `trips` on `network`, with the limits of `riders`, priced by `fares`."""
    jobs = create_job_records(len(trips.ids))
    for field in ("origin", "destination", "size", "requested_s", "ready_s"):
        jobs[field] = getattr(trips, field)
    jobs["open_s"] = _compute_open_s(trips, riders.bookings, window)
    jobs["direct_base_s"] = network.get_base_time_s(trips.origin, trips.destination)
    direct_arrival_s = network.compute_arrival_s(trips.ready_s, jobs["direct_base_s"])
    jobs["pickup_by_s"] = trips.ready_s + min(riders.max_wait, riders.max_delay)
    jobs["dropoff_by_s"] = direct_arrival_s + riders.max_delay
    if (arrive_by_s := get_requirement(trips, ARRIVE_BY)) is not None:
        jobs["dropoff_by_s"] = np.fmin(jobs["dropoff_by_s"], trips.ready_s + arrive_by_s)
    jobs["max_detour_s"] = riders.max_detour
    jobs["pickup_approach_s"] = riders.kerb_time
    jobs["loading_s"] = riders.boarding
    jobs["unloading_s"] = riders.boarding if riders.alighting is None else riders.alighting
    jobs["direct_m"] = network.distance_m(trips.origin, trips.destination)
    jobs["fare"] = compute_fares(jobs, fares, network)
    return jobs


def compute_fares(jobs: Array, tariff: Tariff, network: Network) -> Array:
    """Return the fare by `tariff` of the direct drive on `network` of each of `jobs`."""
    direct_s = network.compute_arrival_s(jobs["ready_s"], jobs["direct_base_s"]) - jobs["ready_s"]
    return tariff.compute_fare(jobs["direct_m"] / 1000, direct_s / 60)


def draw_rider_cutoffs(
    trips: Trips, jobs: Array, riders: Riders, streams: RandomStreams
) -> tuple[Cutoff, ...]:
    """Draw from `streams` the cancellation times of `jobs`, made from `trips`, as set by `riders`."""
    return riders.draw_cutoffs(trips.keys, jobs, streams, until_pickup=False)
