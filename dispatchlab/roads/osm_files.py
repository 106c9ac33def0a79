"""The nodes and highways of an OpenStreetMap file in XML, JSON or PBF."""

import json
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser

import osmium

from dispatchlab.roads.map_formats import open_decompressed

_CHUNK_BYTES = 2**16


class OsmNode(NamedTuple):
    """One version of an OpenStreetMap node."""

    id: int
    version: int
    location: tuple[float, float] | None  # (lon, lat). None if the node is deleted or has no coordinates.
    tags: dict[str, str]


class OsmWay(NamedTuple):
    """One version of an OpenStreetMap way."""

    id: int
    version: int
    node_ids: tuple[int, ...]  # Empty if the way is deleted.
    tags: dict[str, str]


class OsmReader(Protocol):
    """Ways are read before nodes, so that only the nodes of roads are held in memory."""

    def read_ways(self) -> Iterable[OsmWay]:
        """Return every version of every way. Ways with no highway tag may be omitted."""

    def read_nodes(self, node_ids: Container[int]) -> Iterable[OsmNode]:
        """Return every version of the nodes in `node_ids`."""


def check_overpass_remark(remark: str) -> None:
    """Raise ValueError if `remark` is the one with which Overpass ends an incomplete response."""
    if "runtime error" in remark:
        raise ValueError(f"Overpass sent only part of the map: {remark.strip()}")


class XmlReader(NamedTuple):
    """Not osmium, which rejects the `version="1"` of early OSMnx and ignores JOSM's `action="delete"`."""

    path: Path

    def read_ways(self) -> Iterator[OsmWay]:
        for element in self._read_elements():
            if element.tag == "remark":
                check_overpass_remark(element.text or "")
            elif element.tag == "way":
                references = [] if _is_deleted(element) else element.findall("nd")
                node_ids = tuple([int(reference.attrib["ref"]) for reference in references])
                yield OsmWay(int(element.attrib["id"]), _get_version(element), node_ids, _get_tags(element))

    def read_nodes(self, node_ids: Container[int]) -> Iterator[OsmNode]:
        for element in self._read_elements():
            if element.tag == "node" and (node_id := int(element.attrib["id"])) in node_ids:
                yield OsmNode(node_id, _get_version(element), _get_location(element), _get_tags(element))
            elif element.tag == "way":  # Overpass's "out geom" puts coordinates on the node references.
                for reference in element.findall("nd"):
                    if reference.get("lat") and (node_id := int(reference.attrib["ref"])) in node_ids:
                        yield OsmNode(node_id, 0, _get_location(reference), {})

    def _read_elements(self) -> Iterator[Element]:
        """Yield the children of the root element, and discard each afterwards."""
        builder = TreeBuilder()
        document = builder.start("document", {})
        parser = XMLParser(target=builder)
        with open_decompressed(self.path) as file:
            while chunk := file.read(_CHUNK_BYTES):
                parser.feed(chunk)
                for root in document:
                    yield from root[:-1]  # The last child may be incomplete.
                    del root[:-1]
        parser.close()
        yield from document[0]


def _is_deleted(element: Element) -> bool:
    return element.get("action") == "delete" or element.get("visible") == "false"


def _get_version(element: Element) -> int:
    return int(element.get("version", 0))


def _get_location(element: Element) -> tuple[float, float] | None:
    if _is_deleted(element) or element.get("lon") is None:
        return None
    return float(element.attrib["lon"]), float(element.attrib["lat"])


def _get_tags(element: Element) -> dict[str, str]:
    return {tag.attrib["k"]: tag.get("v", "") for tag in element.findall("tag")}


class JsonReader:
    """The JSON of Overpass and of the OpenStreetMap API."""

    def __init__(self, path: Path) -> None:
        with open_decompressed(path) as file:
            document = json.load(file)
        check_overpass_remark(document.get("remark", ""))
        self._ways = [element for element in document["elements"] if element["type"] == "way"]
        self._nodes = [element for element in document["elements"] if element["type"] == "node"]

    def read_ways(self) -> Iterator[OsmWay]:
        for way in self._ways:
            node_ids = tuple(way["nodes"]) if way.get("visible", True) else ()
            yield OsmWay(way["id"], way.get("version", 0), node_ids, way.get("tags", {}))

    def read_nodes(self, node_ids: Container[int]) -> Iterator[OsmNode]:
        for node in self._nodes:
            if node["id"] in node_ids:
                has_location = node.get("visible", True) and "lon" in node
                location = (float(node["lon"]), float(node["lat"])) if has_location else None
                yield OsmNode(node["id"], node.get("version", 0), location, node.get("tags", {}))
        for way in self._ways:  # Overpass's "out geom" puts coordinates on the ways.
            for node_id, point in zip(way.get("nodes", ()), way.get("geometry", ()), strict=False):
                if point and node_id in node_ids:
                    yield OsmNode(node_id, 0, (float(point["lon"]), float(point["lat"])), {})


class PbfReader:
    """Protocolbuffer Binary Format, including history files."""

    def __init__(self, path: Path) -> None:
        self._file = osmium.io.File(str(path), "pbf")

    def read_ways(self) -> Iterator[OsmWay]:
        processor = osmium.FileProcessor(self._file, osmium.osm.WAY)
        if not processor.header.has_multiple_object_versions:  # A deleted version has no tags.
            processor.with_filter(osmium.filter.KeyFilter("highway"))
        for way in processor:
            assert isinstance(way, osmium.osm.Way)
            node_ids = tuple([node.ref for node in way.nodes]) if way.visible else ()
            yield OsmWay(way.id, way.version, node_ids, dict(way.tags))

    def read_nodes(self, node_ids: Container[int]) -> Iterator[OsmNode]:
        for node in osmium.FileProcessor(self._file, osmium.osm.NODE):
            if node.id in node_ids:
                assert isinstance(node, osmium.osm.Node)
                point = node.location
                location = (point.lon, point.lat) if node.visible and point.valid() else None
                yield OsmNode(node.id, node.version, location, dict(node.tags) if len(node.tags) else {})
