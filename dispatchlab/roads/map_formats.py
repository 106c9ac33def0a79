"""The format of a map file, detected from its content, since `.osm`, `.xml` and `.json` are ambiguous."""

import bz2
import gzip
import lzma
import re
import zlib
from compression import zstd
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import Any

MAP_SUFFIXES = (".graphml", ".osm", ".pbf", ".xml", ".json")
READ_ERRORS = (OSError, EOFError, zlib.error)
_HEADER_BYTES = 2**16
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": zstd.open}


class MapFormat(Enum):
    """A supported map format. The value is its name in error messages."""

    GRAPHML = "GraphML"
    NODE_LINK = "node-link JSON"
    OSM_XML = "OpenStreetMap XML"
    OSM_JSON = "OpenStreetMap JSON"
    OSM_PBF = "OpenStreetMap PBF"


# The first signature in a file decides. None marks GeoJSON and TopoJSON, whose properties may have any name.
_SIGNATURES = {
    rb"OSMHeader": MapFormat.OSM_PBF,
    rb"<osm[\s>]": MapFormat.OSM_XML,
    rb"<graphml[\s>]": MapFormat.GRAPHML,
    rb'"elements"\s*:': MapFormat.OSM_JSON,
    rb'"(?:directed|multigraph|nodes|links|edges)"\s*:': MapFormat.NODE_LINK,
    rb'"(?:features|geometry|properties|coordinates|objects)"\s*:': None,
}


def get_map_suffix(path: Path) -> str:
    """Return the lower-case suffix of `path`, ignoring a final `.gz` or `.bz2`."""
    return Path(re.sub(r"\.(gz|bz2)$", "", path.name.lower())).suffix


def open_decompressed(path: Path) -> Any:
    """Open `path` for binary reading, with decompression if its suffix names a compression format."""
    return _OPENERS.get(path.suffix.lower(), open)(path, "rb")


def detect_map_format(path: Path) -> MapFormat | None:
    """Return the format of `path`, or None if it is unreadable or not a map."""
    if get_map_suffix(path) not in MAP_SUFFIXES:
        return None
    with suppress(*READ_ERRORS), open_decompressed(path) as file:
        header = file.read(_HEADER_BYTES).replace(b"\0", b"")  # UTF-16 pads each ASCII character.
        if match := re.search(b"|".join(b"(%b)" % signature for signature in _SIGNATURES), header):
            assert match.lastindex is not None
            return list(_SIGNATURES.values())[match.lastindex - 1]
    return None
