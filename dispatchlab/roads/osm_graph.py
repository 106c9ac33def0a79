"""A directed graph of junctions and the roads between them, from OpenStreetMap nodes and ways."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import shapely

from dispatchlab.roads import tags
from dispatchlab.roads.barriers import split_at_barriers
from dispatchlab.roads.geometry import compute_distance_m, convert_to_cartesian
from dispatchlab.roads.osm_files import OsmNode, OsmReader, OsmWay
from dispatchlab.roads.speed_limits import get_speed_limit_kph
from dispatchlab.roads.streets import MAX_NODES
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError

# A longer way keeps its ends as nodes even where one other way continues it, so that stops can snap there.
_LONG_WAY_M = 1000.0
# On a one-way road, a signal this soon after a junction is on that junction's exit...
_EXIT_SIGNAL_M = 25.0
# ...unless it is this near the next junction.
_STOP_LINE_M = 50.0


class _DirectedWay(NamedTuple):
    id: int
    direction: tags.Direction
    highway: str
    limit_kph: float
    lanes: str | None


class _Segment(NamedTuple):
    """One direction of a way, between two consecutive nodes."""

    tail: int
    head: int
    way: _DirectedWay
    length_m: float


type _Nodes = dict[int, dict[str, Any]]  # Each node's x, y and tags.
type _Ways = dict[tuple[int, tuple[int, ...]], list[_DirectedWay]]  # By way id and node ids.
type _Road = list[_Segment]  # Consecutive segments from one junction to the next.


def build_osm_graph(reader: OsmReader, source_name: str) -> nx.MultiDiGraph:
    """Return the roads from `reader` that cars may use, in their legal directions, as OSMnx lays out a graph.

    `source_name` identifies the map in error messages.
    """
    ways = _select_drivable_ways(reader.read_ways())
    way_counts = Counter(node_id for _, node_ids in ways for node_id in node_ids)
    if (shared_count := sum(way_count > 1 for way_count in way_counts.values())) > 2 * MAX_NODES:
        raise InputError(
            f"{source_name}: roads meet at {shared_count:,} points, and the limit is {MAX_NODES:,} "
            "junctions. Cut the map to the service area, for example with 'osmium extract'."
        )
    nodes = _select_located_nodes(reader.read_nodes(way_counts))
    segments = _build_segments(ways, nodes)
    if not segments:
        raise InputError(
            f"{source_name}: the map has 0 drivable roads. Export an area with streets and their nodes."
        )
    return _build_graph(list(_merge_segments(segments)), nodes)


def _select_drivable_ways(
    ways: Iterable[OsmWay],
) -> _Ways:
    """Return the drivable directions of the latest version of each of `ways`, by (way id, node ids).

    Extracts that were concatenated repeat the ways on their borders, each clipped differently.
    """
    versions: dict[int, int] = {}
    pieces: dict[int, dict[tuple[int, ...], list[_DirectedWay]]] = {}
    for way in ways:
        is_highway = "highway" in way.tags
        if way.node_ids and not is_highway and way.id not in versions:
            continue
        if way.id not in versions or way.version > versions[way.id]:
            versions[way.id] = way.version
            pieces[way.id] = {}
        if is_highway and way.version == versions[way.id] and (directed_ways := _get_directed_ways(way)):
            pieces[way.id][way.node_ids] = directed_ways
    return {
        (way_id, node_ids): directed_ways
        for way_id, way_pieces in pieces.items()
        for node_ids, directed_ways in way_pieces.items()
    }


def _get_directed_ways(way: OsmWay) -> list[_DirectedWay]:
    """Return one entry for each direction in which a car may drive along `way`."""
    return [
        _DirectedWay(
            way.id,
            direction,
            way.tags["highway"],
            get_speed_limit_kph(way.tags, direction),
            way.tags.get("lanes"),
        )
        for direction in tags.DIRECTIONS
        if tags.is_drivable(way.tags, direction)
    ]


def _select_located_nodes(nodes: Iterable[OsmNode]) -> _Nodes:
    """Return the latest version of each of `nodes` that has a location. Overpass repeats some, untagged."""
    latest: dict[int, OsmNode] = {}
    for node in nodes:
        previous = latest.get(node.id)
        if previous is None or (node.version, len(node.tags)) >= (previous.version, len(previous.tags)):
            latest[node.id] = node
    return {
        node.id: node.tags | {"x": node.location[0], "y": node.location[1]}
        for node in latest.values()
        if node.location and abs(node.location[0]) <= 180 and abs(node.location[1]) <= 90
    }


def _build_segments(ways: _Ways, nodes: _Nodes) -> list[_Segment]:
    """Return the segments of `ways` within `nodes`. Dead ends at barriers are added to `nodes`."""
    unique_edges = {
        (first, second, way) if way.direction == "forward" else (second, first, way): None
        for (_, node_ids), directed_ways in ways.items()
        for first, second in pairwise(node_ids)
        if first != second and first in nodes and second in nodes
        for way in directed_ways
    }
    edges, dead_ends = split_at_barriers(list(unique_edges), nodes)
    nodes.update(dead_ends)
    tail_points = convert_to_cartesian(*_get_positions([tail for tail, _, _ in edges], nodes).T)
    head_points = convert_to_cartesian(*_get_positions([head for _, head, _ in edges], nodes).T)
    lengths_m = compute_distance_m(tail_points, head_points).tolist()
    return [_Segment(*edge, length_m) for edge, length_m in zip(edges, lengths_m, strict=True)]


def _get_positions(node_ids: list[int], nodes: _Nodes) -> Array:
    """Return one (lon, lat) row for each of `node_ids` in `nodes`."""
    return np.column_stack([[nodes[node_id][axis] for node_id in node_ids] for axis in "xy"])


def _merge_segments(segments: list[_Segment]) -> Iterator[_Road]:
    """Yield `segments` chained through every node at which a road merely continues."""
    outgoing = defaultdict(list)
    predecessors = defaultdict(list)
    way_lengths_m: defaultdict[tuple[int, str], float] = defaultdict(float)
    for segment in segments:
        outgoing[segment.tail].append(segment)
        predecessors[segment.head].append(segment)
        way_lengths_m[segment.way.id, segment.way.direction] += segment.length_m
    long_way_ids = {way_id for (way_id, _), length_m in way_lengths_m.items() if length_m > _LONG_WAY_M}
    interior_nodes = {
        node for node, leaving in outgoing.items() if _is_interior(predecessors[node], leaving, long_way_ids)
    }
    for segment in segments:
        if segment.tail in interior_nodes:
            continue
        road = [segment]
        while (last := road[-1]).head in interior_nodes:
            leaving = outgoing[last.head]
            road.append(leaving[0] if leaving[0].head != last.tail else leaving[1])
        yield road


def _is_interior(incoming: list[_Segment], outgoing: list[_Segment], long_way_ids: set[int]) -> bool:
    """Return True if a node's `incoming` and `outgoing` segments are one road passing through it.

    The end of a way in `long_way_ids` is never interior.
    """
    tails = {segment.tail for segment in incoming}
    heads = {segment.head for segment in outgoing}
    if not (len(incoming) == len(outgoing) == len(tails) == len(heads) and len(tails | heads) == 2):
        return False
    way_ids = {segment.way.id for segment in (*incoming, *outgoing)}
    return len(way_ids) == 1 or way_ids.isdisjoint(long_way_ids)


def _build_graph(roads: list[_Road], nodes: _Nodes) -> nx.MultiDiGraph:
    """Return a graph with one edge for each of `roads`, and the positions and signals from `nodes`."""
    graph = nx.MultiDiGraph(crs="epsg:4326", simplified=True)
    paths = [[road[0].tail, *(segment.head for segment in road)] for road in roads]
    lines = shapely.linestrings(
        _get_positions([node for path in paths for node in path], nodes),
        indices=np.repeat(np.arange(len(paths)), [len(path) for path in paths]),
    )
    for road, line in zip(roads, np.asarray(lines), strict=True):
        graph.add_edge(road[0].tail, road[-1].head, geometry=line, **_merge_attributes(road))
    for node, attributes in graph.nodes.items():
        attributes.update(x=nodes[node]["x"], y=nodes[node]["y"])
    nx.set_node_attributes(
        graph, dict.fromkeys(_find_signal_junctions(roads, nodes), "traffic_signals"), "highway"
    )
    return graph


def _merge_attributes(road: _Road) -> dict[str, Any]:
    """Return the edge attributes of `road`. Its maxspeed is the harmonic mean over its length."""
    ways = {segment.way for segment in road}
    highways = sorted({way.highway for way in ways})
    length_m = sum(segment.length_m for segment in road)
    limit_kph = road[0].way.limit_kph
    if len(ways) > 1 and length_m > 0 and not all(math.isnan(way.limit_kph) for way in ways):
        road_class = tags.ROAD_CLASSES[tags.get_road_class(highways)]
        untagged_kph = road_class.urban_kph / road_class.share_of_limit
        limit_kph = length_m / sum(
            segment.length_m / (untagged_kph if math.isnan(segment.way.limit_kph) else segment.way.limit_kph)
            for segment in road
        )
    return {
        "length": length_m,
        "highway": highways,
        "maxspeed": round(limit_kph, 6),
        "lanes": sorted({way.lanes for way in ways if way.lanes}),
    }


def _find_signal_junctions(roads: list[_Road], nodes: _Nodes) -> set[int]:
    """Return the ends of `roads` that have a signal in `nodes`, on the junction itself or at a stop line."""
    signals = {node for node, attributes in nodes.items() if tags.is_traffic_signal(attributes)}
    approach_counts = Counter(segment.head for road in roads for segment in road if segment.head in signals)
    junctions = set()
    motorway_nodes = set()
    for road in roads:
        ends = (road[0].tail, road[-1].head)
        if road[0].way.highway == "motorway":
            motorway_nodes.add(ends[0])
        distances_m = list(accumulate(segment.length_m for segment in road))
        for segment, behind_m in zip(road[:-1], distances_m, strict=False):
            if segment.head not in signals:
                continue
            ahead_m = distances_m[-1] - behind_m
            if direction := tags.get_signal_direction(nodes[segment.head]):
                if direction == segment.way.direction:
                    junctions.add(ends[1])
            elif approach_counts[segment.head] == 1:
                is_on_exit = behind_m <= _EXIT_SIGNAL_M and ahead_m > _STOP_LINE_M
                junctions.add(ends[0] if is_on_exit else ends[1])
            elif ahead_m <= behind_m:
                junctions.add(ends[1])
    # A signal on a ramp does not stop the motorway that the ramp joins.
    return signals | (junctions - motorway_nodes)
