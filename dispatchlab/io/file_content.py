"""Reading a file as bytes or text, with early rejection past the limits in docs/limits.md."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import charset_normalizer

from dispatchlab.io.partitions import list_part_files
from dispatchlab.roads.map_formats import (
    READ_ERRORS,
    MapFormat,
    detect_map_format,
    get_map_suffix,
    open_decompressed,
)
from dispatchlab.roads.streets import MAX_NODES
from dispatchlab.runtime.errors import InputError

MAX_BYTES = 4_000_000_000
MAX_ROWS = 20_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 1_000_000_000
_RATIO_EXEMPT_BYTES = 250_000_000
_MAX_COMPRESSION_RATIO = 100  # Real tables compress to a third or a tenth of their size.

# The map formats that are parsed whole in memory, and the text that occurs once for each junction.
_JUNCTION_MARKERS = {MapFormat.GRAPHML: b"<node ", MapFormat.NODE_LINK: b'"x":', MapFormat.OSM_JSON: None}


def decode_text(content: bytes | bytearray) -> str:
    """Decode `content` as UTF-8, UTF-16 or Windows-1252, or raise UnicodeError."""
    # An empty sample turns off the heuristics, which misread valid UTF-8. The first valid encoding is taken.
    match = charset_normalizer.from_bytes(
        content, steps=1, chunk_size=0, cp_isolation=["utf_8", "utf_16", "cp1252"], preemptive_behaviour=False
    ).best()
    if match is None:
        raise UnicodeError("it is not UTF-8 text")
    return str(match)


def check_size(path: Path, uncompressed_bytes: int = 0) -> None:
    """Raise InputError if the file or directory at `path`, or its `uncompressed_bytes`, exceeds the limit."""
    stored_bytes = sum(file.stat().st_size for file in (list_part_files(path) if path.is_dir() else [path]))
    limit = min(MAX_BYTES, max(_RATIO_EXEMPT_BYTES, _MAX_COMPRESSION_RATIO * stored_bytes))
    if max(stored_bytes, uncompressed_bytes) > limit:
        raise InputError(
            f"{path} holds over {limit // 10**6:,} MB, which is the limit. Keep only the part that you need."
            if limit == MAX_BYTES
            else f"{path} holds over {limit // 10**6:,} MB, which is the limit for a compressed file of "
            "its size. Decompress it first."
        )


def check_archive(path: Path) -> None:
    """Check the member sizes that the zip at `path` declares. No member is read beyond its declared size."""
    with zipfile.ZipFile(path) as archive:
        check_size(path, sum(member.file_size for member in archive.infolist()))


def check_shape(source_name: object, row_count: int, column_count: int) -> None:
    """Raise InputError if `row_count`, `column_count` or their product exceeds a limit for `source_name`."""
    for count, limit, unit in (
        (row_count, MAX_ROWS, "rows"),
        (column_count, MAX_COLUMNS, "columns"),
        (row_count * column_count, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise InputError(
                f"{source_name} has over {limit:,} {unit}, which is the limit. "
                "Keep only the days and columns that you need."
            )


@cache
def check_map(path: Path, _modified_ns: int) -> None:
    """Check the size of the map at `path` without parsing it, which takes minutes past the limit."""
    if path.is_dir():
        raise InputError(f"{path} is a directory. Give the path of a map file.")
    map_format = MapFormat.GRAPHML if get_map_suffix(path) == ".graphml" else detect_map_format(path)
    if map_format not in _JUNCTION_MARKERS:
        return
    marker = _JUNCTION_MARKERS[map_format]
    byte_count = 0
    node_count = 0
    with suppress(*READ_ERRORS), open_decompressed(path) as file:  # The map reader reports these.
        while chunk := file.read(2**22):
            byte_count += len(chunk)
            node_count += chunk.count(marker) if marker else 0
            check_size(path, byte_count)
            if node_count > MAX_NODES:
                raise InputError(
                    f"{path} has over {MAX_NODES:,} junctions, which is the limit. "
                    "Cut it to the service area, and to OSMnx's network_type='drive'."
                )


def read_utf8(path: Path) -> tuple[bytes | bytearray, int]:
    """Return the text file at `path`, decompressed and in UTF-8, and its line count after the first line."""
    check_size(path)
    content = bytearray()
    line_count = -1
    with _open_table_file(path) as file:
        while chunk := file.read(2**22):
            content += chunk
            line_count += chunk.count(b"\n") or chunk.count(b"\r")
            check_size(path, len(content))
            check_shape(path, line_count, 1)
    return content if content.isascii() else decode_text(content).encode(), line_count


@contextmanager
def _open_table_file(path: Path) -> Iterator[Any]:
    if path.suffix.lower() != ".zip":
        with open_decompressed(path) as file:
            yield file
        return
    with zipfile.ZipFile(path) as archive:
        names = [
            name
            for name in archive.namelist()
            if name.lower().endswith((".csv", ".tsv")) and not Path(name).name.startswith(".")
        ] or archive.namelist()
        if len(names) != 1:
            raise InputError(f"{path} holds {len(names)} files. Extract it, and give the path of one.")
        with archive.open(names[0]) as file:
            yield file
