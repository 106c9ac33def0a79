"""An imported street map, as arrays."""

from typing import NamedTuple

import numpy as np

from dispatchlab.roads.tags import CLASS_INDEX, ROAD_CLASSES
from dispatchlab.runtime.cache import Array

MAX_NODES = 300_000
JUNCTION_DELAY_S = 4.0
SIGNAL_DELAY_S = 9.0

# Not aligned: results and models store these records, and padding would hold uninitialised memory.
ROAD = np.dtype(
    [
        ("tail", "i4"),
        ("head", "i4"),
        ("length_m", "f8"),
        ("road_class", "i1"),
        ("limit_kph", "f4"),
        ("lanes", "f4"),
    ]
)


class Streets(NamedTuple):
    """A strongly connected map, with nodes in spatial order and roads in order of their tail.

    The field names are keys of stored models.
    """

    node_ids: Array
    lon: Array
    lat: Array
    has_signal: Array
    roads: Array  # ROAD records, one per direction.
    shape_start: Array  # Road r runs through shape[shape_start[r] : shape_start[r + 1]].
    shape: Array  # (lon, lat) rows.
    dropped: Array  # Roads closed to cars, and nodes outside the largest strongly connected part.
    cut_off: Array  # (lon, lat) rows of those nodes.


def compute_urban_time_s(streets: Streets) -> Array:
    """Return the time on each road of `streets` in typical traffic: cruise time plus junction delay."""
    roads = streets.roads
    urban_kph, share_of_limit, max_kph = np.array([row[1:] for row in ROAD_CLASSES])[roads["road_class"]].T
    tagged_kph = np.minimum(roads["limit_kph"] * share_of_limit, max_kph)
    cruise_kph = np.where(np.isnan(tagged_kph), urban_kph, tagged_kph)

    neighbours = np.unique(np.sort(np.column_stack([roads["tail"], roads["head"]]), axis=1), axis=0)
    is_junction = np.bincount(neighbours.ravel(), minlength=len(streets.lon)) > 2
    delay_s = np.where(streets.has_signal, SIGNAL_DELAY_S, JUNCTION_DELAY_S * is_junction)[roads["head"]]
    is_free_flowing = (roads["road_class"] <= CLASS_INDEX["trunk"]) & ~streets.has_signal[roads["head"]]
    return np.asarray(roads["length_m"] / cruise_kph * 3.6 + np.where(is_free_flowing, 0, delay_s))
