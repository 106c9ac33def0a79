"""Conversion of an OSMnx or NetworkX graph to Streets."""

import math
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pyproj
import shapely

from dispatchlab.roads import tags
from dispatchlab.roads.barriers import split_at_barriers
from dispatchlab.roads.cells import CELL_DEPTH
from dispatchlab.roads.edge_directions import Edge, get_edge_direction, is_edge_drivable, list_directed_edges
from dispatchlab.roads.geometry import (
    compute_distance_m,
    compute_spatial_order,
    convert_to_cartesian,
    is_valid_coordinate,
)
from dispatchlab.roads.ids import compact_ids
from dispatchlab.roads.speed_limits import get_speed_limit_kph, parse_speed_limit_kph
from dispatchlab.roads.streets import MAX_NODES, ROAD, Streets
from dispatchlab.roads.tags import parse_number
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError


def build_streets(graph: nx.MultiDiGraph, source_name: str) -> Streets:
    """Return the largest strongly connected component of the drivable roads in `graph`.

    `source_name` identifies the map in error messages.
    """
    if not graph.is_directed():
        raise InputError(
            f"{source_name}: the graph is undirected, so the direction of its one-way streets is lost. "
            "Save the directed graph that OSMnx downloads, without converting it to undirected."
        )
    edges = list_directed_edges(graph)
    drivable = [edge for edge in edges if is_edge_drivable(edge[2])]
    drivable, dead_ends = split_at_barriers(drivable, graph.nodes)
    if dead_ends:
        # Only the nodes are read below, and the caller's graph must not change.
        graph = nx.create_empty_copy(graph)
        graph.add_nodes_from(dead_ends.items())
    drivable_graph = nx.DiGraph([edge[:2] for edge in drivable])
    connected: set[Any] = max(nx.strongly_connected_components(drivable_graph), key=len, default=set())
    _check_map_size(len(connected), len(drivable), source_name)

    nodes = sorted(connected, key=str)
    positions = _convert_to_degrees(
        graph, np.array([_get_node_position(graph, node, source_name) for node in nodes]), source_name
    )
    order = compute_spatial_order(convert_to_cartesian(*positions.T), CELL_DEPTH)
    nodes = [nodes[rank] for rank in order]
    positions = positions[order]
    node_indices = {node: rank for rank, node in enumerate(nodes)}
    connected_edges = [edge for edge in drivable if edge[0] in node_indices and edge[1] in node_indices]
    connected_edges.sort(key=lambda edge: (node_indices[edge[0]], node_indices[edge[1]]))

    shape_start, shape = _build_shapes(graph, connected_edges, source_name)
    return Streets(
        node_ids=compact_ids([str(node) for node in nodes]),
        lon=positions[:, 0].copy(),
        lat=positions[:, 1].copy(),
        has_signal=np.array([tags.is_traffic_signal(graph.nodes[node]) for node in nodes]),
        roads=_build_roads(connected_edges, node_indices, shape_start, shape),
        shape_start=shape_start,
        shape=shape,
        dropped=np.array([len(edges) - len(drivable), len(drivable_graph) - len(nodes)]),
        cut_off=_get_known_positions(
            graph, [node for node in drivable_graph if node not in connected], source_name
        ),
    )


def _check_map_size(node_count: int, road_count: int, source_name: str) -> None:
    if node_count < 2:
        raise InputError(
            f"{source_name}: no two junctions are joined both ways by its {road_count} drivable roads. "
            "Use a map of public streets, such as OSMnx's network_type='drive'."
        )
    if node_count > MAX_NODES:
        raise InputError(
            f"{source_name}: the map has {node_count:,} junctions, and the limit is {MAX_NODES:,}. "
            "Cut it to the service area, for example with 'osmium extract'."
        )


def _get_node_position(graph: nx.MultiDiGraph, node: object, source_name: str) -> tuple[float, float]:
    x = graph.nodes[node].get("x")
    y = graph.nodes[node].get("y")
    if not math.isfinite(parse_number(x) + parse_number(y)):
        raise InputError(
            f"{source_name}: node {node} has no coordinates (x is {x}, y is {y}). "
            "Give each node its longitude as x and its latitude as y, as osmnx.save_graphml does."
        )
    return parse_number(x), parse_number(y)


def _get_known_positions(graph: nx.MultiDiGraph, nodes: list[Any], source_name: str) -> Array:
    """Return a (lon, lat) row for each of `nodes` that has coordinates in `graph`."""
    points = np.array(
        [[parse_number(graph.nodes[node].get(axis)) for axis in "xy"] for node in nodes]
    ).reshape(-1, 2)
    return _convert_to_degrees(graph, points[np.isfinite(points).all(axis=1)], source_name)


def _convert_to_degrees(graph: nx.MultiDiGraph, points: Array, source_name: str) -> Array:
    crs = str(graph.graph.get("crs", "epsg:4326"))
    try:
        # Early OSMnx wrote the CRS as {'init': 'epsg:4326'} or +init=epsg:4326.
        source_crs = pyproj.CRS(crs[crs.lower().index("epsg:") :].strip("'} ") if "init" in crs else crs)
    except pyproj.exceptions.CRSError, ValueError:
        raise InputError(
            f"{source_name}: the graph's crs is {crs!r}. Set it to one such as 'epsg:4326'."
        ) from None
    if source_crs.is_projected:
        points = np.column_stack(
            pyproj.Transformer.from_crs(source_crs, 4326, always_xy=True).transform(*points.T)
        )
    if len(invalid_points := points[~is_valid_coordinate(*points.T)]):
        raise InputError(
            f"{source_name}: the point {invalid_points[0].tolist()} is not a longitude and a latitude. "
            "Set the graph's crs to the projection that it uses."
        )
    return points


def _build_shapes(graph: nx.MultiDiGraph, edges: list[Edge], source_name: str) -> tuple[Array, Array]:
    """Return `Streets.shape_start` and `Streets.shape` for `edges`. An edge with no geometry is straight."""
    lines = np.fromiter((attributes.get("geometry") for *_, attributes in edges), object)
    is_text = ~shapely.is_valid_input(lines)
    lines[is_text] = shapely.from_wkt([str(line) for line in lines[is_text]], on_invalid="ignore")
    straight_indices = np.flatnonzero(shapely.get_num_points(lines) < 2)
    if len(straight_indices):
        ends = [
            [_get_node_position(graph, node, source_name) for node in edges[road_index][:2]]
            for road_index in straight_indices
        ]
        lines[straight_indices] = shapely.linestrings(ends)
    start = np.concatenate([[0], np.cumsum(shapely.get_num_points(lines))])
    return start, _convert_to_degrees(graph, shapely.get_coordinates(lines), source_name)


def _build_roads(edges: list[Edge], node_indices: dict[Any, int], shape_start: Array, shape: Array) -> Array:
    """Return ROAD records for `edges`. An edge with no valid length gets that of its `shape`."""
    roads = np.zeros(len(edges), ROAD)
    roads[:] = [
        (
            node_indices[tail],
            node_indices[head],
            parse_number(attributes.get("length")),
            tags.get_road_class(attributes.get("highway")),
            _get_limit_kph(attributes),
            tags.parse_lane_count(attributes.get("lanes")),
        )
        for tail, head, attributes in edges
    ]
    points = convert_to_cartesian(*shape.T)
    along_m = np.concatenate([[0], np.cumsum(compute_distance_m(points[1:], points[:-1]))])
    shape_length_m = along_m[shape_start[1:] - 1] - along_m[shape_start[:-1]]
    has_length = np.isfinite(roads["length_m"]) & (roads["length_m"] >= 0)
    roads["length_m"] = np.where(has_length, roads["length_m"], shape_length_m)
    return roads


def _get_limit_kph(attributes: dict[str, Any]) -> float:
    """Return the speed limit in an edge's `attributes`, or NaN.

    A free-flow speed is used only on an edge with no road class, since OSMnx's imputed ones are unreliable.
    """
    limit_kph = get_speed_limit_kph(attributes, get_edge_direction(attributes))
    if math.isnan(limit_kph) and not tags.parse_tag_words(attributes.get("highway")):
        return parse_speed_limit_kph(attributes.get("speed_kph", attributes.get("speed_kmph")))
    return limit_kph


def write_graphml(graph: nx.MultiDiGraph, path: Path) -> None:
    """Write `graph` to `path` with every attribute as text, as OSMnx does.

    GraphML cannot store lists or shapes.
    """
    copy = nx.MultiDiGraph(graph)
    for attributes in (copy.graph, *copy.nodes.values(), *copy.edges.values()):
        attributes.update({key: str(value) for key, value in attributes.items()})
    for defaults in ("node_default", "edge_default"):
        copy.graph.pop(defaults, None)
    nx.write_graphml(copy, path)
