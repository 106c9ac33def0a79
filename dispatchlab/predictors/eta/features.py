"""Model inputs: current road conditions, link features and drive features."""

import math
from typing import NamedTuple

import numpy as np

from dispatchlab.predictors.eta.drives import Drives, get_link_zones, get_period
from dispatchlab.predictors.eta.link_times import LinkTimes
from dispatchlab.roads.tags import CLASS_INDEX, ROAD_CLASSES
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import kernel
from dispatchlab.runtime.settings import DAY_S

DRIVE_FEATURE_COUNT = 27
# The columns of `compute_link_features` that describe length, speed and road type.
LENGTH_COLUMNS = slice(0, 2)
SPEED_COLUMNS = slice(2, 4)
ROAD_TYPE_COLUMNS = slice(4, 8 + len(ROAD_CLASSES))
LINK_FEATURE_COUNT = ROAD_TYPE_COLUMNS.stop

_TRUNK = CLASS_INDEX["trunk"]
_SECONDARY = CLASS_INDEX["secondary"]
# (zone count, observed driving time at which a deviation gets half weight) for the city, zones and links.
_ZONE_PRIORS_S = ((1, 2000.0), (256, 500.0), (None, 400.0))


class RoadConditions(NamedTuple):
    """The platform's estimate of the current state of the roads."""

    links: Array
    times: LinkTimes  # Multiplied by the ratio of recently observed to expected times.
    live_log_ratio: Array  # The logarithm of that ratio.


def estimate_conditions(
    links: Array, times: LinkTimes, observations: Array | None = None, period: int = 0
) -> RoadConditions:
    """Return the conditions of `links` in `period`, from the link `times` and recent `observations`.

    `observations` holds one EDGE_OBSERVATION record per edge. The estimate for a link with few observations
    is shrunk to that of its zone.
    """
    if observations is None or not len(observations):
        return RoadConditions(links, times, np.zeros(len(links)))
    expected_s = observations["traversal_count"] * times.time_s * times.hourly[period, links["group"]]
    ratio = np.ones(len(links))
    for zone_count, prior_s in _ZONE_PRIORS_S:
        zone = get_link_zones(links, zone_count) if zone_count else np.arange(len(links))
        observed_s, predicted_s = (
            np.bincount(zone, time_s) + prior_s for time_s in (observations["duration_s"], expected_s * ratio)
        )
        ratio = ratio * (observed_s / predicted_s)[zone]
    return RoadConditions(links, times._replace(time_s=times.time_s * ratio), np.log(ratio))


def compute_link_features(conditions: RoadConditions) -> Array:
    """Return LINK_FEATURE_COUNT features for each link under `conditions`."""
    links = conditions.links
    time_s = conditions.times.time_s
    features = np.zeros((len(links), LINK_FEATURE_COUNT), "f4")
    columns = (
        *(np.log1p(links["length_m"]) - 4.5, np.log1p(time_s) - 3),
        *(2 * np.log(time_s / links["typical_s"]), 4 * conditions.live_log_ratio),
        *(links["lanes"] / 2, links["has_signal"], np.cos(links["heading"]), np.sin(links["heading"])),
    )
    features[:, : len(columns)] = np.column_stack(columns)
    features[np.arange(len(links)), len(columns) + links["road_class"]] = 1
    return features


def compute_drive_features(conditions: RoadConditions, drives: Drives) -> tuple[Array, Array]:
    """Return the features and the route sum of each of `drives` under `conditions`."""
    drive_count = len(drives.departures)
    features = np.empty((drive_count, DRIVE_FEATURE_COUNT), "f4")
    sum_s = np.empty(drive_count)
    fill_drive_features(conditions, drives, features, sum_s)
    return features, sum_s


@kernel
def fill_drive_features(conditions: RoadConditions, drives: Drives, features: Array, sum_s: Array) -> None:
    """Write the `features` and the route sums `sum_s` of `drives` under `conditions` in place."""
    times = conditions.times
    edges, start = drives.routes
    for row in range(len(sum_s)):
        departure = drives.departures[row]
        hourly = times.hourly[get_period(departure.week_s)]
        heading = np.nan
        total_s = unscaled_s = typical_s = live_s = 0.0
        length_m = fast_m = main_m = 0.0
        signal_count = left_turns = right_turns = 0.0
        for edge in edges[start[row] : start[row + 1]]:
            link = conditions.links[edge]
            time_s = times.time_s[edge]
            total_s += time_s * hourly[link.group]
            unscaled_s += time_s
            typical_s += link.typical_s
            length_m += link.length_m
            signal_count += link.has_signal
            fast_m += link.length_m * (link.road_class <= _TRUNK)
            main_m += link.length_m * (link.road_class <= _SECONDARY)
            live_s += time_s * conditions.live_log_ratio[edge]
            turn = link.heading - heading
            heading = link.heading
            turn += 2 * math.pi * ((turn < -math.pi) - np.float64(turn > math.pi))
            left_turns += turn > 0.8
            right_turns += turn < -0.8

        ends = departure.ends_km
        day_fraction = departure.week_s % DAY_S / DAY_S
        east_km = ends[2] - ends[0]
        north_km = ends[3] - ends[1]
        route_km = length_m / 1000 + 0.05
        straight_km = math.hypot(east_km, north_km) + 0.05
        sum_s[row] = total_s + times.overhead_s
        values = (
            math.log(sum_s[row] / 600),
            math.log(route_km),
            math.log(straight_km),
            math.log(route_km / straight_km),
            math.log((total_s + 1) / (typical_s + 1)),
            math.log((total_s + 1) / route_km / 200),
            math.log((total_s + 1) / (unscaled_s + 1)),
            4 * live_s / (unscaled_s + 1),
            math.log(start[row + 1] - start[row] + 1.0),
            left_turns / 2,
            right_turns / 2,
            signal_count / route_km / 10,
            fast_m / route_km / 1000,
            main_m / route_km / 1000,
            east_km / straight_km,
            north_km / straight_km,
            *(ends[0] / 1.0, ends[1] / 1.0, ends[2] / 1.0, ends[3] / 1.0),
            day_fraction,
            math.sin(2 * math.pi * day_fraction),
            math.cos(2 * math.pi * day_fraction),
            departure.week_s // DAY_S % 7 / 7,
            1.0 * departure.is_pickup,
            4 * times.drivers[departure.driver],
            4 * times.weathers[departure.weather],
        )
        for column in range(DRIVE_FEATURE_COUNT):
            features[row, column] = values[column]
