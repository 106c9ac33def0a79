"""Geographic points as three-dimensional coordinates in metres, which need no map projection."""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from dispatchlab.runtime.cache import Array

EARTH_RADIUS_M = 6_371_009.0
# The (lon, lat) of generated maps: in mid-Atlantic, so that they are not mistaken for real locations.
SYNTHETIC_ORIGIN = (-30.0, 40.0)


def convert_to_cartesian(lon: ArrayLike, lat: ArrayLike) -> Array:
    """Return an (x, y, z) row for each `lon` and `lat`. Within a region, chords approximate arcs."""
    lon = np.radians(lon)
    lat = np.radians(lat)
    unit_vectors = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    return np.asarray(EARTH_RADIUS_M * unit_vectors)


def compute_distance_m(first: Array, second: Array) -> Array:
    """Return the Euclidean distances between the Cartesian points `first` and `second`."""
    return np.asarray(np.linalg.norm(first - second, axis=-1))


def offset_coordinates(
    lon: Array | float, lat: Array | float, east_m: Array, north_m: Array
) -> tuple[Array, Array]:
    """Return `lon` and `lat` moved by `east_m` and `north_m`."""
    east_degrees = np.degrees(east_m / (EARTH_RADIUS_M * np.cos(np.radians(lat))))
    return lon + east_degrees, lat + np.degrees(north_m / EARTH_RADIUS_M)


def is_valid_coordinate(lon: Array, lat: Array) -> Array:
    """Return True where `lon` and `lat` are within the range of degrees."""
    return (np.abs(lon) <= 180) & (np.abs(lat) <= 90)


def compute_spatial_order(points: Array, depth: int) -> Array:
    """Return an order of `points` in which each half, quarter and so on is compact, for `depth` levels."""
    order = np.arange(len(points))
    for level in range(depth):
        boundaries = split_evenly(len(points), 2**level)
        for start, end in pairwise(boundaries):
            group = order[start:end]
            if len(group) > 1:
                centred = points[group] - points[group].mean(axis=0)
                longest_axis = np.linalg.eigh(centred.T @ centred)[1][:, -1]
                order[start:end] = group[np.argsort(centred @ longest_axis, kind="stable")]
    return order


def split_evenly(count: int, part_count: int) -> Array:
    """Return the boundaries that split `count` items into at most `part_count` equal, non-empty ranges."""
    return np.unique(np.arange(part_count + 1) * count // part_count)
