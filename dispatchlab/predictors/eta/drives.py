"""Records of drives at departure, and of the links on their routes."""

from typing import NamedTuple

import numpy as np

from dispatchlab.roads.geometry import EARTH_RADIUS_M, split_evenly
from dispatchlab.roads.paths import Routes
from dispatchlab.roads.streets import Streets, compute_urban_time_s
from dispatchlab.roads.tags import CLASS_INDEX
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.runtime.settings import DAY_S

PERIOD_S = 1800.0
PERIOD_COUNT = 96  # The half-hours of a weekday, and then of a day at the weekend.
REGION_COUNT = 8
GROUP_COUNT = 2 * REGION_COUNT  # The side streets of each region, and its main roads.


DEPARTURE = np.dtype(
    [
        ("week_s", "f8"),  # Local time since the start of Monday.
        ("ends_km", "f4", (4,)),  # The origin, then the destination: east and north of the map's centre.
        ("driver", "i4"),  # 0 if it is unknown, as is the weather.
        ("weather", "i4"),
        ("is_pickup", "?"),
    ],
    align=True,
)

LINK = np.dtype(
    [
        ("tail", "i4"),
        ("head", "i4"),
        ("group", "i4"),
        ("road_class", "i4"),
        ("length_m", "f4"),
        ("typical_s", "f4"),  # At urban speeds.
        ("heading", "f4"),  # Radians anticlockwise from east.
        ("lanes", "f4"),
        ("has_signal", "f4"),
        ("middle_km", "f4", (2,)),
    ],
    align=True,
)


class Drives(NamedTuple):
    """A route and a DEPARTURE record for each drive."""

    routes: Routes
    departures: Array

    def take(self, rows: Array) -> Drives:
        """Return the drives at the indices `rows`."""
        return Drives(self.routes.take(rows), self.departures[rows])


NO_DRIVES = Drives(Routes.concatenate([]), np.empty(0, DEPARTURE))


class RecordedDrives(NamedTuple):
    """Completed drives, sorted by time."""

    drives: Drives
    duration_s: Array
    snapshot: Array  # The row of `observations` that was current at each departure.
    # [snapshot, edge]: EDGE_OBSERVATION records of the preceding minutes. A log has one row and no edges.
    observations: Array

    def take(self, rows: Array) -> RecordedDrives:
        """Return the drives at the indices `rows`, with all observation snapshots."""
        return RecordedDrives(
            self.drives.take(rows), self.duration_s[rows], self.snapshot[rows], self.observations
        )


@inline_kernel
def get_period(week_s: float) -> int:
    """Return the index of the half-hour period that contains the time of week `week_s`."""
    return int(week_s % DAY_S / PERIOD_S) + PERIOD_COUNT // 2 * (week_s % (7 * DAY_S) >= 5 * DAY_S)


@kernel
def _fill_periods(week_s: Array, periods: Array) -> None:
    for row in range(len(week_s)):
        periods[row] = get_period(week_s[row])


def get_periods(week_s: Array) -> Array:
    """Return the period index of each of `week_s`."""
    _fill_periods(np.array(week_s, float), periods := np.empty(len(week_s), int))
    return periods


def project_to_map_km(streets: Streets, lon: Array, lat: Array) -> Array:
    """Return `lon` and `lat` as (east, north) rows, relative to the centre of `streets`."""
    centre_lon = streets.lon.mean()
    centre_lat = streets.lat.mean()
    east = np.radians(lon - centre_lon) * np.cos(np.radians(centre_lat))
    return np.asarray(np.column_stack([east, np.radians(lat - centre_lat)]) * EARTH_RADIUS_M / 1000)


def get_link_zones(links: Array, zone_count: int) -> Array:
    """Return the zone of the tail of each of `links`, with the nodes split evenly into `zone_count` zones.

    Nodes are sorted spatially, so a range of indices is a compact zone.
    """
    tails = links["tail"]
    return np.searchsorted(split_evenly(int(tails[-1]) + 1, zone_count), tails, "right") - 1


def build_links(streets: Streets) -> Array:
    """Return a LINK record for each road of `streets`."""
    roads = streets.roads
    nodes_km = project_to_map_km(streets, streets.lon, streets.lat)
    links = np.zeros(len(roads), LINK)
    tail = roads["tail"]
    head = roads["head"]
    for field in ("tail", "head", "road_class", "length_m"):
        links[field] = roads[field]
    is_main = roads["road_class"] <= CLASS_INDEX["secondary"]
    links["group"] = 2 * get_link_zones(links, REGION_COUNT) + is_main
    links["typical_s"] = np.maximum(compute_urban_time_s(streets), 0.01)
    links["heading"] = np.arctan2(*(nodes_km[head] - nodes_km[tail]).T[::-1])
    links["lanes"] = np.nan_to_num(roads["lanes"])
    links["has_signal"] = streets.has_signal[head]
    links["middle_km"] = (nodes_km[tail] + nodes_km[head]) / 2
    return links


def find_junction_pairs(links: Array) -> tuple[Array, Array]:
    """Return the index pairs of `links` in which the second link starts at the head of the first."""
    node_offsets = np.searchsorted(links["tail"], np.arange(links["tail"][-1] + 2))
    outgoing = Routes(np.empty(0), node_offsets)
    heads = links["head"]
    return np.repeat(np.arange(len(links)), outgoing.sizes[heads]), outgoing.get_edge_indices(heads)
