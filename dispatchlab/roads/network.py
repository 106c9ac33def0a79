"""The common interface to every kind of network."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from dispatchlab.roads import routing
from dispatchlab.roads.cells import Cells, round_bounds_down
from dispatchlab.roads.geometry import (
    compute_distance_m,
    convert_to_cartesian,
    is_valid_coordinate,
    split_evenly,
)
from dispatchlab.roads.routing import Router
from dispatchlab.roads.snapping import BoxTree
from dispatchlab.roads.streets import Streets
from dispatchlab.runtime.bounds import MAX_TIME_S, check_indices
from dispatchlab.runtime.cache import Array, make_read_only

OFF_MAP = -1


class Zones(NamedTuple):
    """Compact areas with equal numbers of nodes."""

    of_node: Array
    centre: Array  # Each zone's most central node.


@dataclass(frozen=True, eq=False)
class Network:
    """Nodes, indexed from 0, and the fastest route between any two. Arguments broadcast as in NumPy."""

    node_ids: Array  # The map's own ids.
    lon: Array
    lat: Array
    router: Router
    cells: Cells
    streets: Streets | None = None
    address_nodes: Array | None = None  # The nodes that points are snapped to, if the others are only stops.

    def __len__(self) -> int:
        return len(self.node_ids)

    def with_pace(self, pace: ArrayLike) -> Self:
        """Return this network with base times multiplied by `pace`: one factor, or one per elapsed hour."""
        factors = np.array(pace, float, ndmin=1)
        if factors.ndim > 1 or not factors.size or not (np.isfinite(factors) & (factors > 0)).all():
            raise ValueError(f"pace must be one or more positive numbers, not {pace!r:.80}")
        return replace(self, router=self.router._replace(pace=make_read_only(factors)))

    def with_time_curve(self, time_curve: Array) -> Self:
        """Return this straight-line network with base times that are a concave function of distance.

        Args:
            time_curve: (intercept, slope) rows, the first with an intercept of 0. A drive's new base time is
                the lowest of these lines at its present one, so no detour is ever faster than a direct drive.
        """
        if np.shape(time_curve)[1:] != (2,) or not np.isfinite(time_curve).all():
            raise ValueError(f"time_curve must be finite (intercept, slope) rows, not {time_curve!r:.80}")
        lines_s = (intercept_s + slope * self.cells.bound_s for intercept_s, slope in time_curve)
        bound_s = round_bounds_down(reduce(np.minimum, lines_s))
        return replace(
            self,
            router=self.router._replace(time_curve=make_read_only(np.array(time_curve, float, order="C"))),
            cells=self.cells._replace(bound_s=bound_s),
        )

    def get_base_time_s(self, origins: ArrayLike, destinations: ArrayLike) -> Array:
        """Return the base times from `origins` to `destinations`, before the pace is applied."""
        return _broadcast_kernel(
            routing.fill_base_times, (self.router,), *self._check_nodes(origins, destinations)
        )

    def compute_arrival_s(self, depart_s: ArrayLike, base_s: ArrayLike) -> Array:
        """Return the arrival times of drives that leave at `depart_s` and have the base times `base_s`."""
        times = np.asarray(depart_s, float), np.asarray(base_s, float)
        # The kernel takes one step for each hour of a drive, and gives NaN for a time that is not finite.
        total_s = np.asarray(np.abs(times[0]) + np.abs(times[1]))
        longest_s = total_s.max(initial=0, where=total_s < np.inf)
        if longest_s > 2 * MAX_TIME_S:
            raise ValueError(f"depart_s and base_s must be at most {MAX_TIME_S:,.0f}, not {longest_s}")
        return _broadcast_kernel(routing.fill_arrivals, (self.router.pace,), *times)

    def travel_s(self, origins: ArrayLike, destinations: ArrayLike, depart_s: ArrayLike = 0.0) -> Array:
        """Return the seconds on the fastest routes from `origins` to `destinations`, from `depart_s`."""
        arrive_s = self.compute_arrival_s(depart_s, self.get_base_time_s(origins, destinations))
        return np.asarray(arrive_s - np.asarray(depart_s))

    def distance_m(self, origins: ArrayLike, destinations: ArrayLike) -> Array:
        """Return the lengths of the fastest routes from `origins` to `destinations`."""
        route = np.empty(len(self), np.int32)
        return _broadcast_kernel(
            routing.fill_distances, (self.router, route), *self._check_nodes(origins, destinations)
        )

    def snap_points(self, lon: Array, lat: Array, max_snap_m: float = np.inf) -> Array:
        """Return the node nearest each `lon` and `lat`, or OFF_MAP if none is within `max_snap_m`."""
        nodes = np.full(len(lon), OFF_MAP, np.int32)
        is_valid = is_valid_coordinate(lon, lat)
        points = convert_to_cartesian(lon[is_valid], lat[is_valid])
        nodes[is_valid] = self._tree.find_nearest(points, max_snap_m + 1e-6, OFF_MAP)
        if self.address_nodes is not None:
            nodes[nodes != OFF_MAP] = self.address_nodes[nodes[nodes != OFF_MAP]]
        return nodes

    def create_zones(self, count: int) -> Zones:
        """Return at most `count` zones. A power of two gives the most compact ones."""
        if count < 1:
            raise ValueError(f"count must be 1 or more, not {count}")
        starts = split_evenly(len(self), min(count, len(self)))
        sizes = np.diff(starts)
        of_node = np.repeat(np.arange(len(sizes)), sizes)
        centroids = np.add.reduceat(self.points, starts[:-1]) / sizes[:, None]
        by_centrality = np.lexsort((compute_distance_m(self.points, centroids[of_node]), of_node))
        return Zones(of_node, by_centrality[starts[:-1]])

    @cached_property
    def points(self) -> Array:
        """The nodes' Cartesian coordinates, in metres."""
        return convert_to_cartesian(self.lon, self.lat)

    @cached_property
    def _tree(self) -> BoxTree:
        return BoxTree(self.points if self.address_nodes is None else self.points[self.address_nodes])

    def _check_nodes(self, *arguments: ArrayLike) -> list[Array]:
        """Return `arguments` as validated node indices, since kernels have no bounds checks."""
        return [check_indices(argument, len(self), "nodes") for argument in arguments]


def _broadcast_kernel(
    fill_kernel: Callable[..., None], fixed_arguments: tuple[object, ...], *arguments: Array
) -> Array:
    broadcast = np.broadcast_arrays(*arguments)
    result = np.empty(broadcast[0].shape)
    fill_kernel(*fixed_arguments, *(argument.flatten() for argument in broadcast), result.reshape(-1))
    return result
