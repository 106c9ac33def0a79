"""Clustering of each rider's trip end points into locations."""

import numpy as np

from dispatchlab.roads.distance_kernels import compute_squared_distance_m2
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import allocating_kernel

_CORE_RADIUS_M = 200.0
_CLUSTER_RADIUS_M = 450.0


def cluster_points(points: Array, first_point: Array) -> tuple[Array, Array]:
    """Return the location index of each of `points`, and each rider's first location index.

    `first_point` holds the offset of each rider's points. In descending order of neighbour count, each
    unassigned point seeds a cluster of all unassigned points within _CLUSTER_RADIUS_M. Unlike single linkage,
    this cannot produce a cluster too wide for one guess to cover.
    """
    riders = np.repeat(np.arange(len(first_point) - 1), np.diff(first_point))
    neighbour_counts = _count_neighbours(points, first_point)
    density_order = np.argsort(
        riders * (neighbour_counts.max(initial=0) + 1) - neighbour_counts, kind="stable"
    )
    return _assign_clusters(points, first_point, density_order)


@allocating_kernel
def _count_neighbours(points: Array, first_point: Array) -> Array:
    counts = np.zeros(len(points), np.int64)
    for rider in range(len(first_point) - 1):
        for point in range(first_point[rider], first_point[rider + 1]):
            for other in range(first_point[rider], point):
                is_close = compute_squared_distance_m2(points, point, points, other) < _CORE_RADIUS_M**2
                counts[point] += is_close
                counts[other] += is_close
    return counts


@allocating_kernel
def _assign_clusters(points: Array, first_point: Array, order: Array) -> tuple[Array, Array]:
    point_locations = np.full(len(points), -1, np.int32)
    first_location = np.zeros(len(first_point), np.int64)
    location_count = 0
    for rider in range(len(first_point) - 1):
        start = first_point[rider]
        end = first_point[rider + 1]
        for order_index in range(start, end):
            seed_point = order[order_index]
            if point_locations[seed_point] < 0:
                for point in range(start, end):
                    if (
                        point_locations[point] < 0
                        and compute_squared_distance_m2(points, point, points, seed_point)
                        < _CLUSTER_RADIUS_M**2
                    ):
                        point_locations[point] = location_count
                location_count += 1
        first_location[rider + 1] = location_count
    return point_locations, first_location


def sum_by_group(groups: Array, values: Array, group_count: int) -> Array:
    """Return the sum of the rows of `values` in each of `group_count` groups, with indices `groups`."""
    return np.column_stack([np.bincount(groups, column, group_count) for column in values.T]).astype(float)


def to_degrees(points: Array) -> tuple[Array, Array]:
    """Return the longitudes and latitudes of the 3D `points`."""
    x, y, z = points.T
    return np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, np.hypot(x, y)))


def compute_tangent_axes(points: Array) -> tuple[Array, Array]:
    """Return the unit vectors to the east and to the north at each of `points`."""
    lon, lat = np.radians(to_degrees(points))
    east = np.column_stack([-np.sin(lon), np.cos(lon), np.zeros(len(lon))])
    return east, np.column_stack([-np.sin(lat) * np.cos(lon), -np.sin(lat) * np.sin(lon), np.cos(lat)])
