"""A file of zones: their polygons in degrees, and the field that holds their ids."""

import json
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
import shapely

from dispatchlab.io.columns import normalize_header
from dispatchlab.io.file_content import check_archive
from dispatchlab.io.projections import WGS84_CRS
from dispatchlab.io.used_columns import record_used_columns
from dispatchlab.runtime.errors import InputError, suggest_correction

_SUFFIXES = (".shp", ".geojson", ".gpkg", ".json")
_ID_FIELDS = ("zoneid", "locationid", "tazid", "taz", "zone")
_ROW_NUMBER_FIELDS = ("objectid", "fid", "ogcfid", "index", "cartodbid")  # These match small ids by chance.
_REMEDY = "Give GeoJSON, a GeoPackage, or a shapefile with its side files, in a directory or a zip."


class ZoneSettings(Protocol):
    """The source of the zones, the field with their ids, and their CRS if they state none."""

    @property
    def KEY(self) -> str: ...

    @property
    def zones(self) -> Any: ...

    @property
    def zone_id(self) -> str | None: ...

    @property
    def crs(self) -> str | None: ...


def normalise_zone_label(value: object) -> str:
    """Return the canonical form of the zone id `value`.

    A spreadsheet drops leading zeros, and a column with missing values adds `.0`.
    """
    return re.sub(r"^0*(\d+)(\.0*)?$", r"\1", "" if pd.isna(value) else str(value).strip().casefold())


def read_shapes(settings: ZoneSettings, label_counts: pd.Series) -> pd.Series:
    """Return the polygons in `settings.zones`, in degrees and indexed by label. Labels may repeat.

    `label_counts` has the occurrences of each label in the log, and is used to identify the id field.
    """
    source = settings.zones
    source_name = str(source) if isinstance(source, Path) else f"{settings.KEY}.zones"
    zones: Any = read_geometry_file(source) if isinstance(source, Path) else source
    if not getattr(zones, "active_geometry_name", None):
        raise InputError(f"{source_name} has no polygons. {_REMEDY}")
    zones = zones[~(zones.geometry.isna() | zones.geometry.is_empty)]
    if not len(zones):
        raise InputError(f"{source_name} has 0 zones. {_REMEDY}")
    fields = pd.DataFrame(zones.drop(columns=zones.active_geometry_name))
    fields = fields.reset_index(drop=fields.index.name is None or fields.index.name in fields)
    labels = _select_id_field(
        fields.astype("str").map(normalise_zone_label), label_counts, settings, source_name
    )
    record_used_columns(source, [labels.name, zones.active_geometry_name])
    return pd.Series(convert_to_degrees(zones.geometry, settings, source_name).to_numpy(), labels.to_numpy())


def read_geometry_file(path: Path, subject: str = "zones") -> Any:
    """Return the features at `path` as a GeoDataFrame. Error messages call them `subject`."""
    import geopandas

    try:
        if path.suffix.lower() == ".parquet":
            return geopandas.read_parquet(path)
        file: Path | zipfile.Path
        if path.suffix.lower() == ".zip" and not path.is_dir():
            check_archive(path)
            with zipfile.ZipFile(path) as archive:
                member = _select_zone_file(path, archive.namelist(), subject)
            name = f"/vsizip/{path}/{member}"
            file = zipfile.Path(path, member)
        elif path.is_dir():
            name = str(
                file := path / _select_zone_file(path, (entry.name for entry in path.iterdir()), subject)
            )
        else:
            name = str(file := path.with_name(_select_zone_file(path, [path.name], subject)))
        if not name.lower().endswith("json"):
            return geopandas.read_file(name)
        # With driver auto-detection, GDAL would follow references to other files or to URLs.
        zones = geopandas.read_file(f"GeoJSON:{name}", fid_as_index=True)
        return zones if _has_numbered_features(file.read_bytes()) else zones.reset_index(drop=True)
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, zipfile.BadZipFile, shapely.errors.ShapelyError) as error:
        raise InputError(f"{path} cannot be read as {subject} ({error}). {_REMEDY}") from None


def _has_numbered_features(geojson: bytes) -> bool:
    """Return True if every feature in `geojson` has an integer `id`.

    GDAL creates no field for a numeric `id`, and generates its own numbers where there is none.
    """
    content = json.loads(geojson.decode("utf-8-sig", errors="replace"), strict=False)
    return all(isinstance(feature.get("id"), int) for feature in content.get("features", [content]))


def _select_zone_file(path: Path, names: Iterable[str], subject: str) -> str:
    visible = sorted(name for name in names if not Path(name).name.startswith("."))
    for suffix in _SUFFIXES:
        matches = [name for name in visible if name.lower().endswith(suffix)]
        if len(matches) > 1:
            raise InputError(
                f"{path} holds both {matches[0]} and {matches[1]}. Give the one with the {subject}."
            )
        if matches:
            return matches[0]
    raise InputError(f"{path} is not a file of {subject}, and contains none. {_REMEDY}")


def convert_to_degrees(polygons: Any, settings: ZoneSettings, source_name: str) -> Any:
    """Return the GeoSeries `polygons` of `source_name` in degrees. `settings.crs` is a fallback CRS."""
    # GeoJSON is reported as geographic unless it names another CRS, whatever its coordinates are.
    if polygons.crs is None or polygons.crs.is_geographic:
        is_in_degree_range = (np.abs(polygons.total_bounds) <= (180, 90, 180, 90)).all()
        if not (is_in_degree_range or settings.crs):
            raise InputError(
                f"{source_name} is not in degrees, and has no CRS. "
                f"Set {settings.KEY}.crs, as in EPSG:2263, or put the shapefile's .prj beside it."
            )
        crs = (polygons.crs or WGS84_CRS) if is_in_degree_range else settings.crs
        polygons = polygons.set_crs(crs, allow_override=True)
    return polygons.to_crs(WGS84_CRS).make_valid()


def _select_id_field(
    fields: pd.DataFrame, label_counts: pd.Series, settings: ZoneSettings, source_name: str
) -> pd.Series:
    key = f"{settings.KEY}.zone_id"
    names = list(map(str, fields.columns))
    fields = fields.set_axis(names, axis=1)
    if settings.zone_id is not None:
        matches = [name for name in names if normalize_header(name) == normalize_header(settings.zone_id)]
        if not matches:
            remedy = suggest_correction(settings.zone_id, names)
            raise InputError(f"{key} is {settings.zone_id!r}, but {source_name} has no such field. {remedy}")
        return fields[matches[0]]
    match_counts = {name: label_counts[label_counts.index.isin(fields[name])].sum() for name in names}
    candidates = [
        name
        for name in names
        if match_counts[name] and match_counts[name] >= 0.8 * max(match_counts.values())
    ]
    if not candidates:
        raise InputError(
            f"{source_name}: none of the fields {', '.join(names):.300} holds the log's zones, such as "
            f"{next(iter(label_counts.index), '')!r}. Give the zones that the log was recorded with."
        )
    best, *others = (
        [name for name in candidates if normalize_header(name) in _ID_FIELDS]
        or [name for name in candidates if normalize_header(name) not in _ROW_NUMBER_FIELDS]
        or candidates
    )
    if conflicts := [name for name in others if not fields[name].equals(fields[best])]:
        raise InputError(
            f"{source_name}: the ids could be in {best!r} or in {conflicts[0]!r}. Set {key} to one."
        )
    return fields[best]
