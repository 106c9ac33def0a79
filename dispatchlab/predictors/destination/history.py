"""A snapshot of riders' past trips and locations, in arrays that kernels can read."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from dispatchlab.predictors.destination.clock import hours_to_vectors
from dispatchlab.predictors.destination.places import cluster_points, sum_by_group
from dispatchlab.roads.geometry import convert_to_cartesian
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import DAY_S, HOUR_S

MAX_TRIPS_PER_RIDER = 300  # The latest trips are kept. This bounds the cost of a guess.
NO_RIDER = NO_LOCATION = -1
SATURDAY = 5


class Journeys(NamedTuple):
    """Trips, as columns. A rider named "" is anonymous."""

    rider: Array
    time_s: Array  # Local, since the start of any one Monday.
    origin_lon: Array
    origin_lat: Array
    destination_lon: Array  # NaN where it is to be guessed.
    destination_lat: Array

    def take(self, rows: Array | slice) -> Journeys:
        """Return the trips at the indices, mask or slice `rows`."""
        return Journeys(*(column[rows] for column in self))


class TripStarts(NamedTuple):
    """The attributes of trips that are known when the app opens."""

    rider: Array  # A hash of the name.
    day: Array  # Since that Monday, with its fraction.
    weekday: Array
    time_vector: Array  # The time of day, as a unit vector.
    origin: Array  # 3D Cartesian coordinates.

    @classmethod
    def from_journeys(cls, journeys: Journeys) -> Self:
        """Return the attributes of `journeys` that do not depend on the destination."""
        time_s = np.asarray(journeys.time_s, float)
        return cls(
            pd.util.hash_array(np.asarray(journeys.rider, object)),
            time_s / DAY_S,
            (time_s // DAY_S % 7).astype(np.int8),
            hours_to_vectors(time_s % DAY_S / HOUR_S).astype(np.float32),
            convert_to_cartesian(journeys.origin_lon, journeys.origin_lat).astype(np.float32),
        )

    def take(self, rows: Array | slice) -> TripStarts:
        """Return the trips at the indices, mask or slice `rows`."""
        return TripStarts(*(column[rows] for column in self))


class RiderHistory(NamedTuple):
    """Past trips and clustered locations, grouped by rider. The field names are keys of stored models."""

    # By rider.
    riders: Array  # Sorted hashes.
    first_trip: Array  # Offsets, with a final entry for the end of the last rider's trips.
    first_place: Array
    last_day: Array
    # By trip, each rider's latest first.
    weekday: Array
    hand: Array
    origin: Array
    from_place: Array
    to_place: Array
    # By location.
    centre: Array
    visits: Array
    days_visited: Array
    spread_m: Array

    @classmethod
    def from_trips(cls, starts: TripStarts, destination: Array) -> Self:
        """Return the history of the trips from `starts` to `destination`, which must be sorted by time."""
        riders, first_trip, kept_rows = _select_latest_trips(starts.rider)
        starts = starts.take(kept_rows)
        destination = destination[kept_rows]
        end_points = np.stack([destination, starts.origin], axis=1, dtype=np.float32).reshape(-1, 3)
        point_locations, first_location = cluster_points(end_points, 2 * first_trip)
        to_location = point_locations[::2].copy()
        from_location = point_locations[1::2].copy()
        location_count = first_location[-1]

        # Drop-off points determine a location's centre. Pickup points matter only if it has no drop-off.
        weights = np.tile([1.0, 1e-3], len(kept_rows))
        centre = sum_by_group(point_locations, end_points * weights[:, None], location_count)
        centre /= np.bincount(point_locations, weights, location_count)[:, None]
        visits = np.bincount(to_location, minlength=location_count)
        squares_m2 = np.bincount(
            to_location, ((destination - centre[to_location]) ** 2).sum(axis=1), location_count
        )
        is_first_of_day = (
            ~pd.DataFrame({"place": to_location, "day": np.floor(starts.day)}).duplicated().to_numpy()
        )
        return cls(
            *(riders, first_trip, first_location, starts.day[first_trip[:-1]]),
            *(starts.weekday, starts.time_vector, starts.origin, from_location, to_location),
            centre.astype(np.float32),
            visits.astype(np.int16),
            np.bincount(to_location[is_first_of_day], minlength=location_count).astype(np.int16),
            np.sqrt(squares_m2 / np.maximum(visits, 1)).astype(np.float32),
        )

    def find_riders(self, riders: Array) -> Array:
        """Return the index of each of the hashes `riders`, or NO_RIDER."""
        if not len(self.riders):
            return np.full(len(riders), NO_RIDER)
        indices = np.searchsorted(self.riders, riders).clip(max=len(self.riders) - 1)
        return np.where(self.riders[indices] == riders, indices, NO_RIDER)


def _select_latest_trips(rider: Array) -> tuple[Array, Array, Array]:
    order = len(rider) - 1 - np.argsort(rider[::-1], kind="stable")
    riders, first_rows, counts = np.unique(rider[order], return_index=True, return_counts=True)
    is_kept = np.arange(len(order)) - np.repeat(first_rows, counts) < MAX_TRIPS_PER_RIDER
    return riders, np.append(0, np.cumsum(np.minimum(counts, MAX_TRIPS_PER_RIDER))), order[is_kept]


def select_complete_trips(journeys: Journeys) -> tuple[TripStarts, Array]:
    """Return the start and destination of each of `journeys` that has no missing value, sorted by time."""
    rows = np.flatnonzero(np.isfinite(sum(journeys[1:])) & (journeys.rider != ""))
    journeys = journeys.take(rows[np.argsort(journeys.time_s[rows], kind="stable")])
    destination = convert_to_cartesian(journeys.destination_lon, journeys.destination_lat)
    return TripStarts.from_journeys(journeys), destination
