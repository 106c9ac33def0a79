"""Batches of routes, as sequences of edges."""

from typing import NamedTuple

import numpy as np

from dispatchlab.roads.network import Network
from dispatchlab.roads.routing import Router, find_route
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import kernel


class Routes(NamedTuple):
    """Route n takes edges[start[n] : start[n + 1]]."""

    edges: Array
    start: Array

    @classmethod
    def concatenate(cls, routes: list[Array]) -> Routes:
        """Return a batch of `routes`, each an array of edges."""
        return cls(np.concatenate([np.empty(0, np.int32), *routes]), np.cumsum([0, *map(len, routes)]))

    @property
    def sizes(self) -> Array:
        """The number of edges in each route."""
        return np.diff(self.start)

    def get_edge_indices(self, rows: Array) -> Array:
        """Return the concatenated indices in `edges` of the routes at `rows`."""
        sizes = self.start[rows + 1] - self.start[rows]
        offsets = np.repeat(self.start[rows] - np.cumsum(sizes) + sizes, sizes)
        return np.asarray(offsets + np.arange(len(offsets)))

    def take(self, rows: Array) -> Routes:
        """Return the routes at `rows`."""
        sizes = self.start[rows + 1] - self.start[rows]
        return Routes(self.edges[self.get_edge_indices(rows)], np.append(0, np.cumsum(sizes)))

    def sum_edge_values(self, edge_values: Array) -> Array:
        """Return each route's sum of `edge_values`, which has one value for each edge of the network."""
        return np.diff(np.append(0, np.cumsum(edge_values[self.edges], dtype=float))[self.start])


def repeat_rows(counts: Array) -> tuple[Array, Array]:
    """Return each row's index as many times as `counts` says, and the index of each copy, from 0."""
    counts = counts.astype(int)
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)


def find_fastest_routes(network: Network, origins: Array, destinations: Array) -> Routes:
    """Return the fastest route on `network` from each of `origins` to the same row of `destinations`."""
    routes = Routes(np.empty(64 * len(origins) + len(network), np.int32), np.zeros(len(origins) + 1, int))
    ends = (origins.astype(np.int32), destinations.astype(np.int32))
    filled_count = 0
    while (filled_count := _fill_routes(network.router, *ends, routes, filled_count)) < len(origins):
        routes = routes._replace(edges=np.resize(routes.edges, 2 * len(routes.edges)))
    return routes._replace(edges=routes.edges[: routes.start[-1]].copy())


@kernel
def _fill_routes(
    router: Router, origins: Array, destinations: Array, routes: Routes, first_index: int
) -> int:
    """Fill `routes` from `first_index` on, and return the index of the first that may not fit."""
    for route_index in range(first_index, len(origins)):
        buffer = routes.edges[routes.start[route_index] :]
        if len(buffer) < len(router.first_edge):
            return route_index
        size = find_route(router, origins[route_index], destinations[route_index], buffer)
        routes.start[route_index + 1] = routes.start[route_index] + size
    return len(origins)
