"""A table of stops: a user's own, or stops.txt of a GTFS feed."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

from dispatchlab.io.columns import POINTS, ColumnSchema, join_words
from dispatchlab.io.file_content import check_archive, decode_text
from dispatchlab.io.tables import Table, read_table
from dispatchlab.roads.geometry import is_valid_coordinate
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError

_GTFS_FILE = "stops.txt"
_PREFIXES = ("stop", "", "station")
_STOPS = ColumnSchema(
    {
        "stop_id": (),
        "lon": join_words(_PREFIXES, POINTS.spellings["lon"]),
        "lat": join_words(_PREFIXES, POINTS.spellings["lat"]),
        "location_type": (),
    },
    (("lon",), ("lat",)),
)
_GTFS_OTHER_TYPES = (1, 2, 3, 4)  # Stations, entrances, pathway nodes and boarding areas.


def read_stop_points(source: Path | pd.DataFrame, key: str) -> tuple[Array, Array]:
    """Return the longitudes and latitudes of the stops in `source`, which is the scenario's `key`.

    `source` is a table, or a GTFS feed as a zip file or a directory.
    """
    table = _read_stop_table(source, key)
    if "location_type" in table:
        table = table.take(np.flatnonzero(~np.isin(table.parse_numbers("location_type"), _GTFS_OTHER_TYPES)))
    if not len(table):
        raise InputError(f"{table.source_name} has 0 stops. Add rows of lon and lat, with no location_type.")
    lon = table.parse_numbers("lon")
    lat = table.parse_numbers("lat")
    table.reject_cells("lon", ~is_valid_coordinate(lon, np.zeros(1)), "Write a longitude in decimal degrees.")
    table.reject_cells("lat", ~is_valid_coordinate(lon, lat), "Write a latitude in decimal degrees.")
    return lon, lat


def _read_stop_table(source: Path | pd.DataFrame, key: str) -> Table:
    if isinstance(source, Path) and source.is_dir():
        if not (source / _GTFS_FILE).is_file():
            raise InputError(f"{key} is {source}, a directory with no {_GTFS_FILE}. Give a GTFS feed.")
        return read_table(source / _GTFS_FILE, _STOPS, key)
    if isinstance(source, Path) and source.suffix.lower() == ".zip":
        try:
            check_archive(source)
            with zipfile.ZipFile(source) as archive:
                for name in archive.namelist():
                    if Path(name).name.lower() == _GTFS_FILE:
                        text = io.StringIO(decode_text(archive.read(name)))
                        cells = pd.read_csv(text, dtype=str, index_col=False, skipinitialspace=True)
                        return read_table(cells, _STOPS, f"{source}/{name}")
        except InputError:
            raise
        except (ValueError, RuntimeError, zipfile.BadZipFile) as error:
            raise InputError(f"{source} cannot be read as a GTFS feed ({error}). Extract it.") from None
    return read_table(source, _STOPS, key)
