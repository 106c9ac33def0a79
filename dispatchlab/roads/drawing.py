"""The part of a network that is stored with a result, to draw it and to reconstruct routes on it."""

import math
from typing import NamedTuple, Self

import numpy as np

from dispatchlab.roads.geometry import EARTH_RADIUS_M
from dispatchlab.roads.network import Network
from dispatchlab.roads.streets import ROAD
from dispatchlab.runtime.cache import Array

CELL_M = 250
CELL_DEGREES = math.degrees(CELL_M / EARTH_RADIUS_M)  # Of latitude.


class NetworkDrawing(NamedTuple):
    """A network's nodes and road shapes. The field names are the keys of a result's map.npz."""

    node_ids: Array
    lon: Array
    lat: Array
    roads: Array  # ROAD records. Empty on a network with no map.
    ticks: Array  # Each road's base time.
    shape_start: Array
    shape: Array

    def split_road_shapes(self) -> list[Array]:
        """Return each road's (lon, lat) points."""
        return np.split(self.shape, self.shape_start[1:-1]) if len(self.roads) else []

    def get_cell_size(self) -> tuple[float, float]:
        """Return the degrees of longitude and of latitude in a grid cell, at least CELL_M each way."""
        # A whole degree, so that the grid reveals nothing about the outermost node.
        latitude = min(math.ceil(np.abs(self.lat).max()), 89)
        return CELL_DEGREES / math.cos(math.radians(latitude)), CELL_DEGREES

    def coarsen_points(self, lon: Array, lat: Array) -> tuple[Array, Array]:
        """Return `lon` and `lat` as a report may show them.

        With no roads, nodes are addresses and not junctions, so each point moves to the centre of its cell.
        """
        if len(self.roads):
            return lon, lat
        lon_step, lat_step = self.get_cell_size()
        return np.rint(lon / lon_step) * lon_step, np.rint(lat / lat_step) * lat_step

    def merge_nodes(self) -> tuple[Self, Array]:
        """Return this drawing with one node for each coarsened point, and each old node's index in it."""
        if len(self.roads):
            return self, np.arange(len(self.lon))
        lon, lat = self.coarsen_points(self.lon, self.lat)
        cells, cell_indices = np.unique(lon + 1j * lat, return_inverse=True)
        return self._replace(node_ids=np.arange(len(cells)), lon=cells.real, lat=cells.imag), cell_indices


def create_drawing(network: Network) -> NetworkDrawing:
    """Return the nodes, roads and base times of `network` as a drawing."""
    streets = network.streets
    nodes = (network.node_ids, network.lon, network.lat)
    if streets is None:
        return NetworkDrawing(
            *nodes, np.empty(0, ROAD), np.empty(0, np.int32), np.zeros(1, int), np.empty((0, 2))
        )
    return NetworkDrawing(
        *nodes, streets.roads, network.router.edges["ticks"], streets.shape_start, streets.shape
    )
