"""Trips whose durations are recorded, and the selection of those that speeds can be fitted to."""

from typing import NamedTuple

import numpy as np

from dispatchlab.roads.network import Network
from dispatchlab.roads.paths import Routes
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import HOUR_S

MIN_TRIP_COUNT = 20
_MIN_BASE_S = 20.0
_MIN_DURATION_S = 60.0
_MAX_DURATION_S = 4 * HOUR_S
_MAX_RATIO = 4.0  # Between a trip's duration and the expected one, in either direction.


class TimedTrips(NamedTuple):
    """Trips whose durations are known."""

    keys: Array
    origin: Array
    destination: Array
    week_s: Array  # The departure, in local time since the start of Monday.
    duration_s: Array
    traced_routes: Routes | None = None  # The map-matched routes.

    def take(self, rows: Array) -> TimedTrips:
        """Return the trips at the indices `rows`."""
        return TimedTrips._make(
            [*(column[rows] for column in self[:5]), self.traced_routes and self.traced_routes.take(rows)]
        )


def select_calibration_rows(trips: TimedTrips, network: Network, resolution_s: float = 0.0) -> Array:
    """Return the indices of the trips that measure speed, without round trips and implausible durations.

    Args:
        trips: Trips with recorded durations.
        network: The network that gives their base times.
        resolution_s: The step to which the durations were rounded, or 0. A duration that rounding alone could
            explain is kept, even one of zero, since only then is the mean unbiased.
    """
    base_s = network.get_base_time_s(trips.origin, trips.destination)
    min_duration_s = -resolution_s if resolution_s else _MIN_DURATION_S
    max_duration_s = np.maximum(_MAX_DURATION_S, _MAX_RATIO * base_s)
    rows = np.flatnonzero(
        (trips.duration_s >= min_duration_s) & (trips.duration_s <= max_duration_s) & (base_s >= _MIN_BASE_S)
    )
    if not len(rows):
        return rows
    duration_s = trips.duration_s[rows]
    base_s = base_s[rows]
    expected_s = base_s * (
        duration_s.sum() / base_s.sum() if resolution_s else np.median(duration_s / base_s)
    )
    is_plausible = (duration_s + resolution_s > expected_s / _MAX_RATIO) & (
        duration_s - resolution_s < expected_s * _MAX_RATIO
    )
    return rows[is_plausible & (expected_s > 0)]
