"""Conversion of projected coordinates to longitude and latitude."""

from typing import Annotated

import numpy as np
from pydantic import BeforeValidator

from dispatchlab.io.tables import Table
from dispatchlab.roads.geometry import is_valid_coordinate
from dispatchlab.runtime.cache import Array

WGS84_CRS = "EPSG:4326"


def _validate_crs(name: object) -> str:
    from pyproj import CRS, exceptions

    text = f"EPSG:{name}" if str(name).isdigit() else str(name)
    try:
        crs = CRS(text)
    except exceptions.CRSError:
        crs = None
    if crs is None or not (crs.is_projected or crs.is_geographic):
        raise ValueError("name a coordinate reference system, such as EPSG:2263")
    return text


Crs = Annotated[str, BeforeValidator(_validate_crs)]


def read_degrees(table: Table, prefix: str, crs: str | None) -> tuple[Array, Array]:
    """Return the columns `prefix`_lon and `prefix`_lat of `table` in degrees.

    They are converted from `crs`, unless it is None or most of them are valid degrees already.
    """
    columns = f"{prefix}_lon", f"{prefix}_lat"
    east, north = map(table.parse_numbers, columns)
    is_zero = (east == 0) & (north == 0)
    if (
        crs is None
        or is_valid_coordinate(east, north)[~is_zero].sum() > np.isfinite(east[~is_zero]).sum() / 2
    ):
        return east, north
    from pyproj import Transformer

    east, north = (table.parse_numbers(column, may_reach_thousands=True) for column in columns)
    lon, lat = Transformer.from_crs(crs, WGS84_CRS, always_xy=True).transform(east, north)
    return np.where(is_zero, 0, lon), np.where(is_zero, 0, lat)
