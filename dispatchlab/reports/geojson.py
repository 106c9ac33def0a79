"""A result's routes and areas as GeoJSON, for a GIS."""

import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from dispatchlab.roads.building import build_edges, build_routed_network
from dispatchlab.roads.drawing import NetworkDrawing
from dispatchlab.roads.paths import Routes, find_fastest_routes
from dispatchlab.roads.streets import Streets
from dispatchlab.runtime.cache import Array

_CHUNK_ROW_COUNT = 20_000
_DECIMALS = 6  # A tenth of a metre.


def write_features(path: Path, chunks: Iterable[tuple[pd.DataFrame, Array]]) -> None:
    """Write `chunks` of (rows, shapes) to `path`, one at a time: a day's routes may not fit in memory."""
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        separator = "\n"
        for rows, shapes in chunks:
            properties = rows.to_json(orient="records", lines=True).split("\n")
            for geometry, row_json in zip(shapely.to_geojson(shapes), properties, strict=False):
                file.write(
                    f'{separator}{{"type": "Feature", "properties": {row_json}, "geometry": {geometry}}}'
                )
                separator = ",\n"
        file.write("\n]}\n")


def _create_route_tracer(drawing: NetworkDrawing) -> Callable[[Array, Array], tuple[Array, Array]]:
    """Return a function from origins and destinations to (lon, lat) points and their route indices."""
    coordinates = np.column_stack([drawing.lon, drawing.lat])
    empty = np.empty(0)
    if not len(drawing.roads):
        return lambda *ends: (coordinates[np.ravel(ends, "F")], np.arange(2 * len(ends[0])) // 2)
    streets = Streets(**{name: getattr(drawing, name, empty) for name in Streets._fields})
    network = build_routed_network(streets, build_edges(drawing.roads, drawing.ticks), 1.0)
    shape_points = Routes(np.arange(len(drawing.shape)), drawing.shape_start)

    def trace_routes(origins: Array, destinations: Array) -> tuple[Array, Array]:
        routes = find_fastest_routes(network, origins, destinations)
        points = drawing.shape[shape_points.get_edge_indices(routes.edges)]
        drive_indices = np.repeat(
            np.repeat(np.arange(len(origins)), routes.sizes), shape_points.sizes[routes.edges]
        )
        is_new = np.append(True, np.diff(points, axis=0).any(axis=1) | (np.diff(drive_indices) != 0))
        is_new[np.append(np.diff(drive_indices) != 0, True)] = True  # A line needs two points, even if equal.
        return points[is_new], drive_indices[is_new]

    return trace_routes


def generate_route_features(
    legs: pd.DataFrame, drawing: NetworkDrawing
) -> Iterator[tuple[pd.DataFrame, Array]]:
    """Yield chunks of `legs`, with a line along the roads of `drawing` for each."""
    nodes = pd.Index(drawing.node_ids)
    trace_routes = _create_route_tracer(drawing)
    for start in range(0, len(legs), _CHUNK_ROW_COUNT):
        rows = legs.iloc[start : start + _CHUNK_ROW_COUNT]
        points, leg_indices = trace_routes(
            nodes.get_indexer(rows["origin"]), nodes.get_indexer(rows["destination"])
        )
        yield rows, shapely.linestrings(points.round(_DECIMALS), indices=leg_indices)


def compute_area_polygons(centres: Array, drawing: NetworkDrawing) -> Array:
    """Return the Voronoi cell of each of the distinct (lon, lat) `centres`, clipped to `drawing`."""
    axis_scale = np.array([math.cos(math.radians(drawing.lat.mean())), 1])
    hull = shapely.multipoints(np.column_stack([drawing.lon, drawing.lat]) * axis_scale).convex_hull.buffer(
        0.001, 2
    )
    points = shapely.multipoints(centres * axis_scale)
    cells = shapely.get_parts(shapely.voronoi_polygons(points, extend_to=hull.buffer(1), ordered=True))
    shapes = shapely.intersection(cells, hull) if len(centres) > 1 else np.array([hull])
    polygons: Array = shapely.orient_polygons(
        shapely.transform(shapes, lambda xy: (xy / axis_scale).round(_DECIMALS))
    )
    return polygons


def generate_area_features(
    by_area: pd.DataFrame, drawing: NetworkDrawing
) -> Iterator[tuple[pd.DataFrame, Array]]:
    """Yield each service's rows of `by_area`, with their Voronoi cells, clipped to `drawing`."""
    for _, rows in by_area.groupby("service", sort=False) if len(by_area) else ():
        yield rows, compute_area_polygons(rows[["lon", "lat"]].to_numpy(), drawing)


def pivot_areas(by_area: pd.DataFrame, service: str) -> pd.DataFrame:
    """Return `by_area` with a row per area of `service`, and a column per variant, metric and statistic."""
    statistics = ["baseline_mean", "mean", "difference", "ci_low", "ci_high", "change"]
    wide = by_area.pivot(index=["area", "lon", "lat"], columns=["variant", "metric"], values=statistics)
    names = [f"{variant}: {metric} {statistic}" for statistic, variant, metric in wide.columns]
    return wide.set_axis(names, axis=1).infer_objects().reset_index().assign(service=service)
