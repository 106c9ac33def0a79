"""Construction of the network that a scenario specifies."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from dispatchlab.inputs.demand.trip_log import TripLog
from dispatchlab.inputs.settings import NetworkSettings
from dispatchlab.io.columns import MATRIX, POINTS
from dispatchlab.io.tables import read_table
from dispatchlab.roads.building import (
    TABLE_MAX_NODES,
    GeneratedPlan,
    build_matrix_network,
    build_road_network,
    build_straight_network,
    load_streets,
)
from dispatchlab.roads.city import CityPlan
from dispatchlab.roads.geometry import is_valid_coordinate
from dispatchlab.roads.ids import compact_ids
from dispatchlab.roads.network import Network
from dispatchlab.roads.region import RegionPlan
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError

type StopLister = Callable[[Array, Array], tuple[Array, Array]]  # From and to longitudes and latitudes.

STRAIGHT_KPH = 16.0  # About 21 km/h along roads that are 30% longer than the straight line.
_MEDOID_SAMPLE_SIZE = 255


def build_generated_plan(settings: NetworkSettings) -> GeneratedPlan | None:
    """Return the plan of the generated region or city in `settings`, or None if it has neither."""
    if region := settings.region:
        return RegionPlan(float(region.size_km), region.towns, region.seed)
    return CityPlan(float(settings.city.size_km), settings.city.seed) if settings.city else None


def build_network(
    settings: NetworkSettings, logs: list[TripLog], list_stops: StopLister | None = None
) -> Network:
    """Return the network that `settings` specifies.

    With no map or points, it has the points of `logs`, and the stops that `list_stops` gives for them.
    """
    source = settings.file if settings.file is not None else settings.place or build_generated_plan(settings)
    if hasattr(source, "columns"):
        raise InputError("network.file is a table. Give a map file or an OSMnx graph, or use network.points.")
    if source is not None:
        return build_road_network(load_streets(source), settings.speed_kph)
    if settings.points is not None:
        ids, lon, lat = _read_points(settings.points)
        if settings.matrix is not None:
            return build_matrix_network(compact_ids(ids), lon, lat, *_read_matrix(settings.matrix, ids))
        points = compact_ids(ids), lon, lat
    elif logs:
        points = ids, lon, lat = _collect_log_points(logs)
        if list_stops:
            lon, lat = np.hstack([(lon, lat), list_stops(lon, lat)])
            speed_kph = settings.speed_kph or STRAIGHT_KPH
            network = build_straight_network(np.arange(len(lon)), lon, lat, speed_kph, settings.circuity)
            return replace(network, address_nodes=np.flatnonzero(network.node_ids < len(ids)))
    else:
        raise InputError(
            "network: generated demand needs a network. Give a 'file', 'place', 'city', 'region' or 'points'."
        )
    return build_straight_network(*points, settings.speed_kph or STRAIGHT_KPH, settings.circuity)


def _collect_log_points(logs: list[TripLog]) -> tuple[Array, Array, Array]:
    """Return the ids, longitudes and latitudes of the points of `logs`, except outliers from the medoid."""
    lon, lat = np.concatenate([log.get_points() for log in logs], axis=1)
    points = np.unique(lon + 1j * lat) if len(lon) else np.array([1 + 1j])
    sample = np.sort(lon + 1j * lat)[:: 1 + len(lon) // _MEDOID_SAMPLE_SIZE] if len(lon) else points
    medoid = sample[_compute_distance_degrees(sample[:, None], sample).sum(axis=1).argmin()]
    points = points[
        _compute_distance_degrees(points, medoid) < max(log.kind.max_distance_degrees for log in logs)
    ]
    return np.arange(len(points)), points.real.copy(), points.imag.copy()


def _compute_distance_degrees(first: Array, second: Array) -> Array:
    """Return the distance in degrees between `first` and `second`, each longitude + 1j * latitude."""
    difference = first - second
    return np.asarray(np.hypot((difference.real + 180) % 360 - 180, difference.imag))


def _read_points(source: Path | pd.DataFrame) -> tuple[Array, Array, Array]:
    table = read_table(source, POINTS, "network.points")
    if not len(table):
        raise InputError(f"{table.source_name} has 0 points. Add rows of point_id, lon and lat.")
    ids = table.parse_text("point_id")
    lon = table.parse_numbers("lon")
    lat = table.parse_numbers("lat")
    table.reject_cells("point_id", ids.duplicated() | (ids == ""), "Give each point an id of its own.")
    table.reject_cells("lon", ~is_valid_coordinate(lon, np.zeros(1)), "Write a longitude in decimal degrees.")
    table.reject_cells("lat", ~is_valid_coordinate(lon, lat), "Write a latitude in decimal degrees.")
    return ids.to_numpy(str), lon, lat


def _read_matrix(source: Path | pd.DataFrame, ids: Array) -> list[Array]:
    """Return the times in `source`, and any distances, as [origin, destination] in the order of `ids`."""
    if len(ids) > TABLE_MAX_NODES:
        raise InputError(
            f"network.points has {len(ids):,} points, and a matrix may have {TABLE_MAX_NODES:,}. Use a map."
        )
    table = read_table(source, MATRIX, "network.matrix")
    origin, destination = (
        pd.Index(ids).get_indexer(table.parse_text(end)) for end in ("origin", "destination")
    )
    for end, points in (("origin", origin), ("destination", destination)):
        table.reject_cells(end, points < 0, "Use a point_id from network.points.")
    table.reject_cells(
        "origin", pd.Index(origin * len(ids) + destination).duplicated(), "Give each pair of points one row."
    )
    matrices = []
    for column in ("time_s", "distance_m") if "distance_m" in table else ("time_s",):
        values = table.parse_numbers(column, may_reach_thousands=True)
        table.reject_cells(column, ~(np.isfinite(values) & (values >= 0)), "Write a number, zero or more.")
        matrix = np.full((len(ids), len(ids)), np.nan)
        matrix[origin, destination] = values
        np.fill_diagonal(matrix, 0)
        if len(missing_pairs := np.argwhere(np.isnan(matrix))):
            raise InputError(
                f"{table.source_name} has no row from {ids[missing_pairs[0, 0]]} "
                f"to {ids[missing_pairs[0, 1]]}. Add every pair, both ways."
            )
        matrices.append(matrix)
    return matrices
