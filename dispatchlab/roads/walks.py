"""Walking distances between nodes: along streets in either direction or, with no map, in straight lines."""

import heapq

import numpy as np
lazy from scipy.spatial import KDTree

from dispatchlab.roads.geometry import EARTH_RADIUS_M, compute_distance_m
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import allocating_kernel


class WalkFinder:
    """Finds short walks on `network`. With no map, a walk is `circuity` times the straight line."""

    def __init__(self, network: Network, circuity: float) -> None:
        self._points = network.points
        self._circuity = circuity
        self._tree = None
        if network.streets is None:
            self._tree = KDTree(network.points)
            return
        roads = network.streets.roads
        tails = np.append(roads["tail"], roads["head"])
        order = np.argsort(tails, kind="stable")
        self._graph = (
            np.searchsorted(tails[order], np.arange(len(network) + 1)),
            np.append(roads["head"], roads["tail"])[order].astype(np.int64),
            np.tile(roads["length_m"], 2)[order],
        )

    def find_walks(self, node: int, max_walk_m: float) -> tuple[Array, Array]:
        """Return the nodes within `max_walk_m` of `node`, and the length of the walk to each."""
        if self._tree is None:
            return _search_streets(*self._graph, int(node), float(max_walk_m))
        nodes = np.array(self._tree.query_ball_point(self._points[node], max_walk_m / self._circuity))
        return nodes, self._circuity * compute_distance_m(self._points[nodes], self._points[node])

    def select_spaced_nodes(self, spacing_m: float) -> Array:
        """Return nodes that are a walk of over `spacing_m` apart, with every other node within it of one."""
        is_covered = np.zeros(len(self._points), bool)
        selected = []
        for node in range(len(is_covered)):
            if not is_covered[node]:
                selected.append(node)
                is_covered[self.find_walks(node, spacing_m)[0]] = True
        return np.array(selected)


@allocating_kernel
def _search_streets(
    first_road: Array, heads: Array, lengths_m: Array, source: int, max_walk_m: float
) -> tuple[Array, Array]:
    """Run Dijkstra's algorithm from `source` up to `max_walk_m`. Return the nodes and their distances."""
    settled_m = {source: 0.0}
    settled_m.clear()  # Numba infers the type from the first item.
    queue = [(0.0, source)]
    while queue:
        walk_m, node = heapq.heappop(queue)
        if node not in settled_m:
            settled_m[node] = walk_m
            for road in range(first_road[node], first_road[node + 1]):
                if walk_m + lengths_m[road] <= max_walk_m:
                    heapq.heappush(queue, (walk_m + lengths_m[road], heads[road]))
    return np.array(list(settled_m.keys())), np.array(list(settled_m.values()))


def create_grid_points(lon: Array, lat: Array, spacing_m: float) -> tuple[Array, Array]:
    """Return the distinct points of a fixed grid with `spacing_m` that surround each `lon` and `lat`."""
    step_degrees = np.degrees(spacing_m / EARTH_RADIUS_M)
    row_lat = (np.floor(lat / step_degrees) + np.array([0, 0, 1, 1])[:, None]) * step_degrees
    lon_step = step_degrees / np.cos(np.radians(row_lat))
    points = np.unique((np.floor(lon / lon_step) + np.array([0, 1, 0, 1])[:, None]) * lon_step + 1j * row_lat)
    return points.real, points.imag
