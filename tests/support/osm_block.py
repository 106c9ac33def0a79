"""One city block, whose direct road from node 1 through node 5 to node 2 carries the tags under test.

4 ----- 3 - 8
|       |     Each side is 1,000 m. Nodes 6, 7 and 8 end the spurs that make 1, 2 and 3 junctions.
1 - 5 - 2
|       |
6       7
"""

import json
from xml.etree import ElementTree

import numpy as np
import osmium

from dispatchlab.roads.building import build_road_network
from dispatchlab.roads.geometry import offset_coordinates
from tests.support.simulation_factory import get_node_indices

BLOCK_M = 1000
DETOUR_M = 3000


def parse_tags(text):
    """Return the tags in `text`, written as `key=value,key=value`."""
    return dict(pair.split("=") for pair in text.split(",") if pair)


def create_elements(way_tags="", node_tags="", node_share=0.5):
    """Return Overpass elements with node 5 at `node_share` of the direct road, which is the last element."""
    offsets = {1: (0, 0), 2: (1, 0), 3: (1, 1), 4: (0, 1), 5: (node_share, 0), 6: (0, -0.3), 7: (1, -0.3)}
    offsets[8] = (1.3, 1)
    elements = []
    for node_id, offset in offsets.items():
        lon, lat = offset_coordinates(10, 20, *np.multiply(offset, BLOCK_M))
        tags = parse_tags(node_tags) if node_id == 5 else {}
        elements.append({"type": "node", "id": node_id, "lon": float(lon), "lat": float(lat), "tags": tags})
    for way_id, node_ids in enumerate([[1, 4, 3, 2], [1, 6], [2, 7], [3, 8]], 1):
        elements.append({"type": "way", "id": way_id, "nodes": node_ids, "tags": {"highway": "residential"}})
    direct_tags = {"highway": "primary"} | parse_tags(way_tags)
    return [*elements, {"type": "way", "id": 5, "nodes": [1, 5, 2], "tags": direct_tags}]


def format_xml(elements, version="0.6"):
    """Return `elements` as OpenStreetMap XML of the given `version`."""
    root = ElementTree.Element("osm", version=version)
    for element in elements:
        attributes = {
            key: str(value) for key, value in element.items() if key not in ("type", "nodes", "tags")
        }
        child = ElementTree.SubElement(root, element["type"], attributes)
        for node_id in element.get("nodes", ()):
            ElementTree.SubElement(child, "nd", ref=str(node_id))
        for key, value in element.get("tags", {}).items():
            ElementTree.SubElement(child, "tag", k=key, v=value)
    return ElementTree.tostring(root, encoding="unicode")


def write_map(path, elements):
    """Write `elements` to `path` in the format that its suffix names, and return `path`."""
    if path.suffix == ".json":
        path.write_text(json.dumps({"version": 0.6, "elements": elements}))
    elif path.suffix == ".pbf":
        with osmium.SimpleWriter(str(path)) as writer:
            for element in osmium.FileProcessor(osmium.io.FileBuffer(format_xml(elements).encode(), "osm")):
                writer.add(element)
    else:
        path.write_text(format_xml(elements))
    return path


def get_distances_m(streets):
    """Return the route lengths in `streets` from node 1 to node 2, and back."""
    network = build_road_network(streets)
    return network.distance_m(*get_node_indices(network, [[1, 2], [2, 1]])).tolist()


def get_times_s(streets):
    """Return the travel times in `streets` from node 1 to node 2, and back."""
    network = build_road_network(streets)
    return network.travel_s(*get_node_indices(network, [[1, 2], [2, 1]])).tolist()
