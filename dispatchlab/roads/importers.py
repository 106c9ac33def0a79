"""Map files and place names, read into graphs. Imported only when a map is not yet in the cache."""

import json
import re
import shutil
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch
from xml.etree.ElementTree import ParseError

import networkx as nx
import shapely

from dispatchlab.roads import tags
from dispatchlab.roads.map_formats import (
    MAP_SUFFIXES,
    READ_ERRORS,
    MapFormat,
    detect_map_format,
    get_map_suffix,
    open_decompressed,
)
from dispatchlab.roads.osm_files import (
    JsonReader,
    OsmNode,
    OsmReader,
    OsmWay,
    PbfReader,
    XmlReader,
    check_overpass_remark,
)
from dispatchlab.roads.osm_graph import build_osm_graph
from dispatchlab.roads.speed_limits import SPEED_LIMIT_KEYS
from dispatchlab.runtime.cache import compute_digest, get_cache_directory
from dispatchlab.runtime.errors import InputError

_PARSE_ERRORS = (*READ_ERRORS, ParseError, nx.NetworkXError, ValueError, LookupError, TypeError, RuntimeError)
_OSM_READERS: dict[MapFormat, Callable[[Path], OsmReader]] = {
    MapFormat.OSM_XML: XmlReader,
    MapFormat.OSM_JSON: JsonReader,
    MapFormat.OSM_PBF: PbfReader,
}
_REMEDIES = {
    MapFormat.GRAPHML: "Every attribute must be declared, and every node needs its coordinates as x and y. "
    "Save the map again with osmnx.save_graphml.",
    MapFormat.NODE_LINK: "It needs 'nodes', each with id, x and y, and 'edges' or 'links', each with source "
    "and target. Save the map again with networkx.node_link_data.",
}


def read_map(path: Path) -> nx.MultiDiGraph:
    """Return the graph in the map file `path`, or raise InputError with the reason it cannot be read."""
    if get_map_suffix(path) not in MAP_SUFFIXES:
        raise InputError(
            f"{path}: '{path.suffix}' is not a map format. Use a file that ends in "
            f"{', '.join(MAP_SUFFIXES)}. A text format may be compressed as .gz or .bz2."
        )
    map_format = detect_map_format(path)
    if map_format is None:
        with path.open("rb") as file:
            header = file.read(40)
        raise InputError(
            f"{path}: this is not GraphML, node-link JSON or OpenStreetMap XML, JSON or PBF: it starts with "
            f"{header!r}. Download or save the map again in one of those formats."
        )
    try:
        if map_format is MapFormat.GRAPHML:
            # Not osmnx.load_graphml, which refuses attribute values that other OSMnx versions wrote.
            with open_decompressed(path) as file:
                return nx.read_graphml(file, force_multigraph=True)
        if map_format is MapFormat.NODE_LINK:
            return _read_node_link(path)
        return build_osm_graph(_OSM_READERS[map_format](path), str(path))
    except InputError:
        raise
    except _PARSE_ERRORS as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        remedy = _REMEDIES.get(map_format, "Download the map again.")
        raise InputError(f"{path}: this is not complete {map_format.value} ({cause}). {remedy}") from None


def _read_node_link(path: Path) -> nx.MultiDiGraph:
    """Return the graph in `path`. NetworkX named its edge list `links` before 3.6, and `edges` since."""
    with open_decompressed(path) as file:
        document = json.load(file)
    edges_key = "links" if "links" in document else "edges"
    for edge in document[edges_key]:
        if isinstance(geometry := edge.get("geometry"), dict | list):
            coordinates = geometry["coordinates"] if isinstance(geometry, dict) else geometry
            edge["geometry"] = shapely.LineString(coordinates) if len(coordinates) > 1 else None
    return nx.node_link_graph(document | {"multigraph": True}, directed=True, edges=edges_key)


class _DownloadReader(NamedTuple):
    """An unsimplified OSMnx graph with one edge for each segment, as an OsmReader."""

    graph: nx.MultiDiGraph

    def read_ways(self) -> Iterator[OsmWay]:
        for tail, head, attributes in self.graph.edges(data=True):
            is_reversed = attributes.get("oneway") in ("-1", "reverse")  # OSMnx has reversed such a way.
            yield OsmWay(attributes["osmid"], 0, (head, tail) if is_reversed else (tail, head), attributes)

    def read_nodes(self, node_ids: Container[int]) -> Iterator[OsmNode]:
        for node_id, attributes in self.graph.nodes.items():
            if node_id in node_ids:
                yield OsmNode(node_id, 0, (attributes["x"], attributes["y"]), attributes)


def download_place(place_name: str) -> nx.MultiDiGraph:
    """Return the roads of `place_name`, from the servers in `osmnx.settings`."""
    import osmnx

    response_directory = get_cache_directory() / "downloads" / compute_digest(place_name)
    # Every setting that affects the graph is overridden. Those for servers, timeouts and logging are not.
    settings: dict[str, Any] = {
        "all_oneway": True,  # One edge for each segment, with the oneway tag unchanged.
        "cache_folder": response_directory,
        "cache_only_mode": False,
        "default_crs": "epsg:4326",
        "overpass_settings": "[out:json][timeout:{timeout}]{maxsize}",
        "requests_kwargs": osmnx.settings.requests_kwargs | {"hooks": {"response": _reject_partial_response}},
        "useful_tags_node": sorted(tags.NODE_KEYS),
        "useful_tags_way": sorted(tags.WAY_KEYS | SPEED_LIMIT_KEYS),
    }
    # Not network_type="drive", which omits a road such as access=private with motorcar=yes.
    way_filter = f'["highway"~"^({"|".join(sorted(tags.DRIVABLE_HIGHWAYS))})(_link)?$"]'
    try:
        with patch.multiple(osmnx.settings, **settings):
            graph = osmnx.graph_from_place(
                place_name, custom_filter=way_filter, simplify=False, retain_all=True
            )
    except (OSError, ValueError, TypeError) as error:
        shutil.rmtree(response_directory, ignore_errors=True)  # OSMnx would reuse the failed response.
        raise InputError(
            f"network.place is {place_name!r}, which could not be downloaded ({error}). "
            "Check the connection, name a town with its country, or give a map as network.file."
        ) from None
    return build_osm_graph(_DownloadReader(graph), place_name)


def _reject_partial_response(response: Any, **_: object) -> None:
    """Raise ValueError if `response` ends with Overpass's error remark, which OSMnx only logs."""
    if remark := re.search(rb'"remark":\s*"(.*)"', response.content[-1000:]):
        check_overpass_remark(remark[1].decode(errors="replace"))
