"""Simulated trip logs of riders with regular or random destinations."""

import numpy as np
import pandas as pd

from dispatchlab.predictors.destination.history import Journeys
from dispatchlab.roads.geometry import (
    SYNTHETIC_ORIGIN,
    compute_distance_m,
    convert_to_cartesian,
    offset_coordinates,
)

MONDAY = pd.Timestamp("2025-03-03")


def simulate_journeys(riders=100, days=50, loyalty=(0.6, 1.0), fading=0.0, moving=0.0, city_m=20_000, seed=0):
    """Return round trips from home: to work on weekdays, and to one of two locations at weekends.

    The log has `riders` riders and `days` days in a square of side `city_m`, and is determined by `seed`. A
    rider takes the regular trip with a probability drawn from the range `loyalty`, which decreases by
    `fading` over the log, and otherwise goes to a random location. A share `moving` of riders change their
    workplace on a random day.
    """
    rng = np.random.default_rng(seed)
    rider, day = np.nonzero(rng.random((riders, days)) < rng.uniform(0.3, 1, (riders, 1)))
    row_count = len(rider)
    is_weekend = day % 7 >= 5
    locations = rng.uniform(0, city_m, (riders, 5, 2))
    has_moved = (rng.random(riders) < moving)[rider] & (day > rng.uniform(0, days, riders)[rider])
    home = locations[rider, 0]
    regular_destination = locations[rider, np.where(is_weekend, rng.integers(3, 5, row_count), 1 + has_moved)]
    regular_probability = rng.uniform(*loyalty, riders)[rider] - fading * day / days

    def randomise_location(location):
        return np.where(
            (rng.random(row_count) < regular_probability)[:, None],
            location,
            rng.uniform(0, city_m, (row_count, 2)),
        )

    outbound = randomise_location(regular_destination)
    departure_hours = (
        rng.uniform(6, 10, riders)[rider] + 3 * is_weekend + rng.triangular(-1, 0, 1.5, row_count)
    )
    hours = np.append(departure_hours, departure_hours + rng.uniform(6, 11, row_count))
    ends = np.hstack([np.vstack([home, outbound]), np.vstack([outbound, randomise_location(home)])])
    ends += rng.laplace(0, 40, ends.shape)
    time_s = (np.tile(day, 2) * 86400 + hours * 3600).round()
    journeys = Journeys(
        np.char.add("r", np.tile(rider, 2).astype(str)),
        time_s,
        *offset_coordinates(*SYNTHETIC_ORIGIN, ends[:, 0], ends[:, 1]),
        *offset_coordinates(*SYNTHETIC_ORIGIN, ends[:, 2], ends[:, 3]),
    )
    return journeys.take(np.argsort(time_s, kind="stable"))


def split_journeys(journeys, share=0.8):
    """Return the first `share` of `journeys`, and the remainder."""
    cutoff = int(len(journeys.rider) * share)
    return journeys.take(slice(cutoff)), journeys.take(slice(cutoff, None))


def is_hit(lon, lat, true_lon, true_lat):
    """Return whether each guess (`lon`, `lat`) is within 500 m of (`true_lon`, `true_lat`)."""
    return compute_distance_m(convert_to_cartesian(lon, lat), convert_to_cartesian(true_lon, true_lat)) <= 500


def to_trip_table(journeys):
    """Return `journeys` as a table with the columns of a trip log."""
    names = ("pickup_lon", "pickup_lat", "dropoff_lon", "dropoff_lat")
    return pd.DataFrame(
        {"user_id": journeys.rider, "request_time": MONDAY + pd.to_timedelta(journeys.time_s, unit="s")}
        | {name: column.round(6) for name, column in zip(names, journeys[2:], strict=True)}
    )


def split_frequent_riders(table):
    """Return the first four fifths and the rest of each rider's rows in `table`, if there are 30 or more."""
    table = table[table.groupby("user_id").user_id.transform("size") >= 30]
    riders = table.groupby("user_id").user_id
    is_earlier = riders.cumcount() < riders.transform("size") * 4 // 5
    return table[is_earlier], table[~is_earlier]
