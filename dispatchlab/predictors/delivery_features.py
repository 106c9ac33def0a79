"""The inputs and event times of deliveries, and the features computed from the inputs."""

from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from dispatchlab.roads.geometry import EARTH_RADIUS_M
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import DAY_S, HOUR_S


class Deliveries(NamedTuple):
    """The columns known at assignment. Ids are integers or text. NaN or an empty id is a missing value."""

    requested_s: Array  # On a single clock that continues across days.
    pickup_lon: Array
    pickup_lat: Array
    dropoff_lon: Array
    dropoff_lat: Array
    hour: Array | None = None  # Local time of day. By default, `requested_s` 0 is midnight.
    weekday: Array | None = None
    customer: Array | None = None
    store: Array | None = None
    store_load: Array | None = None
    temperature: Array | None = None
    rain: Array | None = None
    unassigned_s: Array | None = None  # From the request to the assignment.
    courier: Array | None = None
    vehicle_type: Array | None = None
    courier_lon: Array | None = None
    courier_lat: Array | None = None

    def take(self, rows: Array) -> Deliveries:
        """Return the deliveries at the indices or mask `rows`."""
        return Deliveries._make(None if column is None else column[rows] for column in self)

    def drop_assignment(self) -> Deliveries:
        """Return a copy without the columns that are unknown until assignment."""
        return self._replace(
            unassigned_s=None, courier=None, vehicle_type=None, courier_lon=None, courier_lat=None
        )


class Timeline(NamedTuple):
    """Event times, on the clock of `Deliveries.requested_s`. NaN where an event was not recorded."""

    requested_s: Array | None = None
    assigned_s: Array | None = None
    at_store_s: Array | None = None
    ready_s: Array | None = None
    pickup_s: Array | None = None
    at_customer_s: Array | None = None
    dropoff_s: Array | None = None

    def take(self, rows: Array) -> Timeline:
        """Return the event times at the indices or mask `rows`."""
        return Timeline._make(None if column is None else column[rows] for column in self)

    def censor_at(self, now_s: float) -> Timeline:
        """Return a copy in which every time at or after `now_s` is NaN."""
        return Timeline._make(None if at_s is None else np.where(at_s < now_s, at_s, np.nan) for at_s in self)

    def compute_durations_s(self) -> dict[str, Array]:
        """Return durations by stage, with NaN where times are missing, reversed or over a day apart."""
        durations_s = {}
        for stage, events in STAGES.items():
            start_s, end_s = (getattr(self, event) for event in events)
            if start_s is not None and end_s is not None:
                span_s = end_s - start_s
                durations_s[stage] = np.where((span_s >= 0) & (span_s <= DAY_S), span_s, np.nan)
        return durations_s


# The events that start and end each stage. The hand-over is the last part of to_customer.
STAGES = {
    "to_store": ("assigned_s", "at_store_s"),
    "store_wait": ("at_store_s", "pickup_s"),
    "to_customer": ("pickup_s", "dropoff_s"),
    "handover": ("at_customer_s", "dropoff_s"),
    "kitchen": ("requested_s", "ready_s"),
}

# Stored models depend on these columns and keys, so changing either requires a new model format.
OPTIONAL_FEATURES = ("weekday", "unassigned_s", "store_load", "temperature", "rain", "approach_m")
FEATURES = (
    *OPTIONAL_FEATURES,
    *("hour", "distance_m", "east_m", "north_m"),
    *("pickup_lon", "pickup_lat", "dropoff_lon", "dropoff_lat"),
)
ID_GROUPS = ("courier", "vehicle_type", "customer", "store")
GROUPS = (*ID_GROUPS, "site", "pickup_area", "dropoff_area", "route")
NO_KEY = np.iinfo(np.int64).min

_DEGREE_M = EARTH_RADIUS_M * np.pi / 180
# Cells of about 10 m, 1 km and 2 km, for the pickup and then the drop-off.
_CELLS_PER_DEGREE = np.array([10_000, 100, 50])[:, None, None]
_CELL_STRIDE = 4_000_037  # More than the finest cells from pole to pole.
_ROUTE_STRIDE = 1_000_000_007


def compute_delivery_features(deliveries: Deliveries) -> Array:
    """Return a matrix with one row for each of `deliveries` and one column for each of FEATURES."""
    lon = deliveries.pickup_lon
    lat = deliveries.pickup_lat
    lon_degree_m = _DEGREE_M * np.cos(np.radians(lat))
    east_m = (deliveries.dropoff_lon - lon) * lon_degree_m
    north_m = (deliveries.dropoff_lat - lat) * _DEGREE_M
    named_columns = deliveries._asdict() | {
        "distance_m": np.hypot(east_m, north_m),
        "east_m": east_m,
        "north_m": north_m,
    }
    if deliveries.hour is None:
        named_columns["hour"] = deliveries.requested_s % DAY_S / HOUR_S
    if deliveries.courier_lon is not None and deliveries.courier_lat is not None:
        named_columns["approach_m"] = np.hypot(
            (deliveries.courier_lon - lon) * lon_degree_m, (deliveries.courier_lat - lat) * _DEGREE_M
        )
    columns = np.full((len(FEATURES), len(lon)), np.nan, np.float32)
    for column, name in zip(columns, FEATURES, strict=True):
        if named_columns.get(name) is not None:
            column[:] = named_columns[name]
    return columns.T


def compute_group_keys(deliveries: Deliveries) -> Array:
    """Return a key for each of `deliveries` and each of GROUPS. No two groups share a key."""
    keys = np.full((len(GROUPS), len(deliveries.pickup_lon)), NO_KEY)
    for column, group in zip(keys, ID_GROUPS, strict=False):
        if (ids := getattr(deliveries, group)) is not None:
            column[:] = _encode_ids(ids)
    lon = np.array([deliveries.pickup_lon, deliveries.dropoff_lon])
    lat = np.array([deliveries.pickup_lat, deliveries.dropoff_lat])
    cells = np.rint(lon * _CELLS_PER_DEGREE) * _CELL_STRIDE + np.rint(lat * _CELLS_PER_DEGREE)
    sites, areas, districts = np.where(np.isfinite(cells), cells, 0).astype(np.int64)
    keys[len(ID_GROUPS) :] = sites[0], *areas, districts[0] * _ROUTE_STRIDE + districts[1]
    return np.where(keys.T == NO_KEY, NO_KEY, keys.T * len(GROUPS) + np.arange(len(GROUPS)))


def _encode_ids(ids: Array) -> Array:
    if ids.dtype.kind in "iu":
        return ids
    texts = ids.tolist()
    key_by_text = {text: _encode_id(str(text)) for text in set(texts)}
    return np.fromiter(map(key_by_text.__getitem__, texts), np.int64, len(texts))


def _encode_id(text: str) -> int:
    """Return the key of the id `text`.

    7, "7" and "7.0" (as saved from a column with missing values) have one key. "007" has another.
    """
    integer_text = text.removesuffix(".0")
    if (
        integer_text.removeprefix("-").isdecimal()
        and len(integer_text) < 19
        and str(int(integer_text)) == integer_text
    ):
        return int(integer_text)
    if not text:
        return NO_KEY
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "little", signed=True)
