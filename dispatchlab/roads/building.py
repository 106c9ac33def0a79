"""Construction of a Network from streets, a travel-time matrix or points."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from dispatchlab.roads import routing
from dispatchlab.roads.cells import CELL_DEPTH, Cells, compute_cell_starts, rank_cells
from dispatchlab.roads.city import CityPlan
from dispatchlab.roads.geometry import (
    SYNTHETIC_ORIGIN,
    compute_distance_m,
    compute_spatial_order,
    convert_to_cartesian,
    offset_coordinates,
    split_evenly,
)
from dispatchlab.roads.network import Network
from dispatchlab.roads.region import RegionPlan
from dispatchlab.roads.routing import BASE_SPEED_MPS, EDGE, MAX_TICKS, TICK_S, Router
from dispatchlab.roads.streets import Streets, compute_urban_time_s
from dispatchlab.runtime.cache import (
    Array,
    compute_digest,
    hash_sources,
    load_or_build_arrays,
    make_read_only,
)
from dispatchlab.runtime.errors import InputError

TABLE_MAX_NODES = 6000  # Two tables of 144 MB, and 108 MB of coarse times and exits.
_MAX_TABLE_EXITS = 256  # The edges from one node, whose index is one byte.
_COARSE_RANGE = 1.25  # The longest time in the coarse table, divided by the mean.

GeneratedPlan = CityPlan | RegionPlan


def load_streets(source: Path | str | GeneratedPlan | Any) -> Streets:
    """Return the streets of `source`: an OSMnx graph, a map file, a place name or a generated plan.

    All but a graph are cached.
    """
    if not isinstance(source, Path | str | GeneratedPlan):
        from dispatchlab.roads.graphs import build_streets

        return build_streets(source, "network")
    return Streets(
        **load_or_build_arrays(_make_cache_key("streets", source), lambda: _import_streets(source)._asdict())
    )


def _import_streets(source: Path | str | GeneratedPlan) -> Streets:
    from dispatchlab.roads.graphs import build_streets

    if isinstance(source, GeneratedPlan):
        return build_streets(source.build_graph(), "network")
    from dispatchlab.roads.importers import download_place, read_map

    return build_streets(
        read_map(source) if isinstance(source, Path) else download_place(source), str(source)
    )


def build_road_network(
    streets: Streets, speed_kph: float | None = None, *, table: bool | None = None
) -> Network:
    """Return a network on `streets`, at urban speeds or at a uniform `speed_kph`.

    `table` selects the routing method, as in `build_routed_network`.
    """
    base_s = streets.roads["length_m"] / BASE_SPEED_MPS if speed_kph else compute_urban_time_s(streets)
    edges = build_edges(streets.roads, np.maximum(_convert_to_ticks(base_s), 1))
    return build_routed_network(streets, edges, _compute_pace(speed_kph) if speed_kph else 1.0, table=table)


def build_edges(roads: Array, ticks: Array) -> Array:
    """Return EDGE records for the ROAD records `roads`, whose base times are `ticks`."""
    edges = np.zeros(len(roads), EDGE)
    edges[["head", "length_m"]] = roads[["head", "length_m"]]
    edges["ticks"] = ticks
    return edges


def build_routed_network(
    streets: Streets, edges: Array, pace: Array | float, *, table: bool | None = None
) -> Network:
    """Return a network on `streets` with the EDGE records `edges` and the given `pace`.

    `table` selects an all-pairs table (True) or a contraction hierarchy (False). By default, a map of up to
    TABLE_MAX_NODES nodes gets a table.
    """
    node_count = len(streets.node_ids)
    first_edge = np.searchsorted(streets.roads["tail"], np.arange(node_count + 1)).astype(np.int32)
    use_table = node_count <= TABLE_MAX_NODES if table is None else table
    use_table &= bool(np.diff(first_edge).max() <= _MAX_TABLE_EXITS)
    key = _make_cache_key("routes", use_table, first_edge, edges, streets.lon, streets.lat)
    arrays = load_or_build_arrays(key, lambda: _prepare_routes(streets, first_edge, edges, use_table))
    cells = Cells(*(arrays.pop(field) for field in Cells._fields))
    router = _create_router(
        routing.TABLE if use_table else routing.HIERARCHY, first_edge=first_edge, edges=edges, **arrays
    )
    return Network(streets.node_ids, streets.lon, streets.lat, router, cells, streets).with_pace(pace)


def _prepare_routes(streets: Streets, first_edge: Array, edges: Array, use_table: bool) -> dict[str, Array]:
    """Return the routing and cell arrays for `streets` and a Router's `first_edge` and `edges`.

    They are tables if `use_table`, or else hub labels.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    node_count = len(streets.node_ids)
    ticks = edges["ticks"]
    tails = streets.roads["tail"]
    heads = streets.roads["head"]
    # SciPy would sum the weights of parallel roads, so keep only the fastest of each.
    by_speed = np.argsort(ticks, kind="stable")
    fastest = by_speed[
        np.unique((tails.astype(np.int64) * node_count + heads)[by_speed], return_index=True)[1]
    ]
    graph = csr_array(
        (ticks[fastest].astype(float), (tails[fastest], heads[fastest])), shape=(node_count, node_count)
    )
    backward = graph.T.tocsr()
    # Raises InputError if an upper bound on the longest drive overflows the tick range.
    _convert_to_ticks((dijkstra(graph, indices=0).max() + dijkstra(backward, indices=0).max()) * TICK_S)

    if use_table:
        blocks = np.array_split(np.arange(node_count), node_count // 256 + 1)
        table = np.concatenate([dijkstra(backward, indices=block).astype(np.int32) for block in blocks])
        exits = np.empty(table.shape, np.uint8)
        routing.fill_exits(
            _create_router(routing.TABLE, first_edge=first_edge, edges=edges, table=table), exits
        )
        return {
            "exits": exits,
            "table": table,
            "table_from": table.T,
            **_build_coarse_table(table),
            **_build_cells_from_table(table)._asdict(),
        }

    from dispatchlab.roads.hierarchy import compute_hub_labels

    label_start, labels = compute_hub_labels(graph, streets.lon, streets.lat)
    starts = compute_cell_starts(node_count)
    to_cells = (dijkstra(backward, indices=np.arange(*cell), min_only=True) for cell in pairwise(starts))
    min_time_s = np.array([np.minimum.reduceat(to_cell, starts[:-1]) for to_cell in to_cells]) * TICK_S
    return {"label_start": label_start, "labels": labels, **rank_cells(node_count, min_time_s)._asdict()}


def build_matrix_network(
    node_ids: Array, lon: Array, lat: Array, time_s: Array, length_m: Array | None = None
) -> Network:
    """Return a network of the points `node_ids` at `lon` and `lat`, with the travel times `time_s`.

    `time_s` and `length_m` are indexed [origin, destination]. Without `length_m`, distances are straight
    lines.
    """
    points = convert_to_cartesian(lon, lat)
    order = compute_spatial_order(points, CELL_DEPTH)
    if length_m is None:
        length_m = np.array([compute_distance_m(points, point) for point in points])
    table, table_m = (
        matrix.T[np.ix_(order, order)] for matrix in (_convert_to_ticks(time_s), length_m.astype(float))
    )
    np.fill_diagonal(table, 0)
    router = _create_router(routing.MATRIX, table=table, table_from=table.T, table_m=table_m)
    return Network(node_ids[order], lon[order], lat[order], router, _build_cells_from_table(table))


def build_straight_network(
    node_ids: Array, lon: Array, lat: Array, speed_kph: float, circuity: float = 1.0
) -> Network:
    """Return a network of the points `node_ids` at `lon` and `lat`, with no roads.

    Vehicles cover `circuity` times the straight-line distance at `speed_kph`.
    """
    order = compute_spatial_order(convert_to_cartesian(lon, lat), CELL_DEPTH)
    points = convert_to_cartesian(lon[order], lat[order]) * circuity
    router = _create_router(routing.STRAIGHT, points=points)
    cells = _build_cells_from_points(points, BASE_SPEED_MPS)
    return Network(node_ids[order], lon[order], lat[order], router, cells).with_pace(_compute_pace(speed_kph))


def build_planar_network(
    node_ids: Array, east_m: Array, north_m: Array, metres_per_minute: float, rounds_up: bool = True
) -> Network:
    """Return a network of the points `node_ids` on a plane, at `east_m` and `north_m`.

    Each drive is a straight line at `metres_per_minute`, which lasts whole minutes if `rounds_up`.
    """
    points = np.column_stack([east_m, north_m, np.zeros(len(east_m))])
    order = compute_spatial_order(points, _get_point_cell_depth(len(points)))
    router = _create_router(routing.STRAIGHT, points=points[order])
    router = router._replace(metres_per_minute=float(metres_per_minute * rounds_up))
    lon, lat = offset_coordinates(*SYNTHETIC_ORIGIN, east_m[order], north_m[order])
    cells = _build_cells_from_points(points[order], metres_per_minute / 60 if rounds_up else BASE_SPEED_MPS)
    network = Network(node_ids[order], lon, lat, router, cells)
    return network if rounds_up else network.with_pace(_compute_pace(metres_per_minute * 60 / 1000))


def _get_point_cell_depth(point_count: int) -> int:
    """Return the depth that splits `point_count` points into cells of 16 or more.

    Ranking smaller cells takes longer than a small simulation.
    """
    return min(CELL_DEPTH, max(0, point_count.bit_length() - 5))


def _build_cells_from_points(points: Array, speed_mps: float) -> Cells:
    starts = split_evenly(len(points), 2 ** _get_point_cell_depth(len(points)))[:-1]
    low = np.minimum.reduceat(points, starts)
    high = np.maximum.reduceat(points, starts)
    gap = np.maximum(0, np.maximum(low[:, None] - high[None], low[None] - high[:, None]))
    return rank_cells(len(points), np.linalg.norm(gap, axis=2) / speed_mps)


def _build_coarse_table(table: Array) -> dict[str, Array]:
    """Return the Router's coarse arrays for `table`. The rare longest drives saturate, for a finer unit."""
    unit_ticks = 1 + int(_COARSE_RANGE * table.mean() / 255)
    coarse = np.empty(table.shape, np.uint8)
    np.floor_divide(
        np.minimum(table, min(255 * unit_ticks, MAX_TICKS)), unit_ticks, out=coarse, casting="unsafe"
    )
    return {
        "coarse_table": np.stack([coarse, coarse.T], -1),
        "coarse_unit_s": np.full(1, unit_ticks * TICK_S),
    }


def _build_cells_from_table(table: Array) -> Cells:
    starts = compute_cell_starts(len(table))[:-1]
    min_ticks = np.minimum.reduceat(np.minimum.reduceat(table, starts, axis=0), starts, axis=1)
    return rank_cells(len(table), min_ticks * TICK_S)


def _convert_to_ticks(time_s: Array) -> Array:
    if np.max(time_s) >= MAX_TICKS * TICK_S:
        raise InputError(
            f"network: a drive takes up to {np.max(time_s) / 3600:,.0f} hours, and the limit is 72. "
            "Check that lengths are in metres and times in seconds."
        )
    return np.asarray(np.rint(time_s / TICK_S), np.int32)


def _compute_pace(speed_kph: float) -> float:
    return BASE_SPEED_MPS * 3.6 / speed_kph


def _create_router(kind: int, **arrays: Array) -> Router:
    """Return a Router of `kind` with read-only `arrays`. Its other arrays are empty."""
    defaults: dict[str, Array] = {
        "pace": np.ones(1),
        "first_edge": np.empty(0, np.int32),
        "edges": np.empty(0, EDGE),
        "table": np.empty((0, 0), np.int32),
        "table_from": np.empty((0, 0), np.int32),
        "coarse_table": np.empty((0, 0, 2), np.uint8),
        "coarse_unit_s": np.empty(0),
        "exits": np.empty((0, 0), np.uint8),
        "table_m": np.empty((0, 0)),
        "label_start": np.empty(0, np.int64),
        "labels": np.empty((0, 2), np.int32),
        "points": np.empty((0, 3)),
        "time_curve": np.empty((0, 2)),
    }
    read_only_arrays = {
        name: make_read_only(np.ascontiguousarray(array)) for name, array in (defaults | arrays).items()
    }
    tick_cache = np.zeros((kind == routing.HIERARCHY) << routing.TICK_CACHE_BITS, np.int64)
    return Router(kind, **read_only_arrays, tick_cache=tick_cache, metres_per_minute=0.0)


def _make_cache_key(kind: str, *content: object) -> str:
    return f"{kind}-{compute_digest(hash_sources('roads/*.py', 'runtime/cache.py'), *content)}"
