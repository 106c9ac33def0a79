"""A directory that holds one table as several part files, as Spark, Dask and Arrow write it."""

from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
lazy import pyarrow.parquet

from dispatchlab.runtime.errors import InputError

PARQUET_SUFFIXES = (".parquet", ".pq")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# The part files of these formats include rows that a transaction log has since replaced or deleted.
_TRANSACTION_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


def list_part_files(directory: Path) -> list[Path]:
    """Return the part files under `directory` in path order, without markers such as `_SUCCESS`."""
    for pattern, table_format in _TRANSACTION_LOGS.items():
        if any(directory.glob(pattern)):
            raise InputError(
                f"{directory} is a table in {table_format} format, whose part files may hold deleted rows. "
                "Export its current version as plain Parquet."
            )
    part_files: list[Path] = []
    for parent, subdirectories, names in directory.walk():
        subdirectories[:] = [name for name in subdirectories if "=" in name or name[0] not in "._"]
        part_files += [parent / name for name in names if _is_part_name(name)]
    return sorted(part_files)


def _is_part_name(name: str) -> bool:
    return name[0] not in "._" and (name.lower().endswith(PARQUET_SUFFIXES) or name.startswith("part-"))


def is_partitioned_table(path: Path) -> bool:
    """Return True if `path` is a directory of part files, other than GeoParquet polygons."""
    part_files = list_part_files(path) if path.is_dir() else []
    if not part_files:
        return False
    try:
        metadata = pyarrow.parquet.read_schema(part_files[0]).metadata or {}
    except pa.ArrowInvalid:
        return True
    return b"Polygon" not in metadata.get(b"geo", b"")


def get_partition_values(directory: Path, part_file: Path) -> dict[str, str]:
    """Return the columns that the `key=value` subdirectories of `directory` give to `part_file`."""
    segments = (segment.partition("=") for segment in part_file.relative_to(directory).parts[:-1])
    return {
        unquote(key): "" if value == _NULL_PARTITION else unquote(value)
        for key, separator, value in segments
        if separator
    }
