"""Columns with both coordinates of a position in one cell, such as `45.1, 10.2` or `POINT (10.2 45.1)`."""

import re
from collections.abc import Mapping
from functools import cache

import numpy as np
import pandas as pd

from dispatchlab.io.columns import PAIR_ORDERS, normalize_header
from dispatchlab.io.text_cells import extract_groups, is_typed, parse_floats
from dispatchlab.runtime.cache import Array

_NUMBER = r"[+-]?\d+(?:\.\d+)?(?:e[+-]?\d+)?"
_KEY = r"""(?:["']?(?P<{name}>lat|lon|lng|x|y)[a-z]*["']?\s*[:=]\s*)?"""
_PAIR = (
    r"""(?i)^(?P<geometry>(?:srid=\d+;\s*)?point\s*z?|\{.*["']coordinates["']\s*:)?[\s(\[{]*"""
    rf"{_KEY.format(name='first_key')}(?P<first>{_NUMBER})(?:\s*[,;|/]\s*|\s+)"
    rf"{_KEY.format(name='second_key')}(?P<second>{_NUMBER})(?:\s+{_NUMBER}\))?[\s)\]}}]*$"
)
_HEADER_ORDERS = {"lat_lon": r"lat(itude)?(lon|lng)|yx$", "lon_lat": r"(lon|lng|long|longitude)lat|xy$"}
_HEADER_SUFFIXES = (
    *("latlon", "latlng", "latlong", "latitudelongitude", "lonlat", "lnglat", "longlat", "longitudelatitude"),
    *("xy", "coordinates", "coordinate", "coords", "coord", "geometry", "geom", "wkt"),
    *("point", "location", "position", "gps", ""),
)
_INHABITED_LATITUDES = (-56, 72)
_SAMPLE_ROW_COUNT = 200


@cache
def list_pair_spellings(longitude_spellings: tuple[str, ...]) -> tuple[str, ...]:
    """Return the normalised headers that may hold pairs, for a position with these `longitude_spellings`."""
    stems = [name.removesuffix("lon") for name in longitude_spellings if name.endswith("lon")]
    return tuple(stem + suffix for suffix in _HEADER_SUFFIXES for stem in stems if stem + suffix)


def parse_pairs(cells: pd.Series) -> pd.DataFrame:
    """Return each cell's `first` and `second` number, or NaN, and the `order` that its syntax states."""
    text = cells.astype("str").fillna("").str.strip().str.replace("\N{MINUS SIGN}", "-")
    text = text.str.replace(r"^(\W*\d+),(\d+\s*[;|/ ]\s*\W?\d+),(\d+\W*)$", r"\1.\2.\3", regex=True)
    groups = extract_groups(text, _PAIR)
    key = groups["first_key"].str.lower()
    is_lon_first = (groups["geometry"] != "") | key.isin(("lon", "lng", "x"))
    order = np.select([is_lon_first, key != ""], ["lon_lat", "lat_lon"], "")
    return pd.DataFrame({name: parse_floats(groups[name]) for name in ("first", "second")}).assign(
        order=order
    )


def contains_pairs(cells: pd.Series) -> bool:
    """Return True if most of the first `cells` that have digits are pairs of decimal coordinates."""
    if is_typed(cells):
        return False
    text = cells.dropna().head(100 * _SAMPLE_ROW_COUNT).astype("str")
    sample = text[text.str.contains(r"\d")].head(_SAMPLE_ROW_COUNT)
    if sample.empty:
        return False
    pairs = parse_pairs(sample)
    # Without a fraction, `45,12` is more likely one number with a decimal comma.
    is_coordinate = (pairs["first"] % 1 > 0) | (pairs["second"] % 1 > 0) | (pairs["order"] != "")
    return bool(pairs["first"].notna().mean() > 0.5 and is_coordinate.any())


def find_pair_columns(
    cells: pd.DataFrame,
    indices: Mapping[str, int],
    spellings: Mapping[str, tuple[str, ...]],
    renames: Mapping[str, str],
) -> dict[str, int]:
    """Return the index of each column of coordinate pairs, by the prefix of its position.

    Args:
        cells: The table under the file's headers.
        indices: The index in `cells` of each column that is matched already.
        spellings: The normalised headers that may hold each position's pairs.
        renames: The user's `columns` setting.
    """
    header_indices = {normalize_header(header): index for index, header in enumerate(cells.columns)}
    reserved = {index for name, index in indices.items() if name in renames}
    pair_indices = {}
    for prefix, names in spellings.items():
        stated = [indices[prefix + order] for order in PAIR_ORDERS if prefix + order in indices]
        axes = [indices[name] for name in (f"{prefix}lon", f"{prefix}lat") if name in indices]
        if stated or (len(axes) == 2 and axes[0] == axes[1] and contains_pairs(cells.iloc[:, axes[0]])):
            pair_indices[prefix] = (stated or axes)[0]
        elif not axes:
            for index in (header_indices[name] for name in names if name in header_indices):
                if index not in reserved and contains_pairs(cells.iloc[:, index]):
                    pair_indices[prefix] = index
                    break
    return pair_indices


def infer_order(header: str, pairs: list[pd.DataFrame]) -> str | None:
    """Return `lat_lon` or `lon_lat` for the column `header`, or None if both are possible.

    Args:
        header: The column's header, which may name the order.
        pairs: The result of `parse_pairs` for this column, and for the table's other columns of pairs.
    """
    own_pairs = pairs[0]
    if (own_pairs["order"] != "")[own_pairs["first"].notna()].all() and own_pairs["order"].any():
        return str(own_pairs["order"].max())
    for order, pattern in _HEADER_ORDERS.items():
        if re.search(pattern, normalize_header(header)):
            return order
    rows = pd.concat(pairs).dropna()
    is_first_latitude = rows["first"].between(*_INHABITED_LATITUDES).mean() > 0.5
    is_second_latitude = rows["second"].between(*_INHABITED_LATITUDES).mean() > 0.5
    if is_first_latitude == is_second_latitude:
        return None
    return "lat_lon" if is_first_latitude else "lon_lat"


def get_lon_lat(pairs: pd.DataFrame, order: str) -> tuple[Array, Array]:
    """Return the longitudes and latitudes in `pairs`. `order` applies to each cell that states none."""
    is_lat_first = pairs["order"].replace("", order) == "lat_lon"
    longitudes = np.where(is_lat_first, pairs["second"], pairs["first"])
    latitudes = np.where(is_lat_first, pairs["first"], pairs["second"])
    return longitudes, latitudes
