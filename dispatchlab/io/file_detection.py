"""Inference of input files' roles, service and columns from their names, headers and values."""

import re
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dispatchlab.io.columns import PAIR_ORDERS, TRIP_LOG, ColumnSchema, normalize_header
from dispatchlab.io.coordinate_pairs import (
    contains_pairs,
    infer_order,
    list_pair_spellings,
    parse_pairs,
)
from dispatchlab.io.outcome_columns import add_outcome_columns
from dispatchlab.io.outcome_detection import infer_outcome_columns, infer_service_from_outcomes
from dispatchlab.io.partitions import is_partitioned_table
from dispatchlab.io.tables import Table
from dispatchlab.io.timestamps import TimeRules, is_undated, read_times
from dispatchlab.roads.map_formats import detect_map_format
from dispatchlab.roads.streets import Streets
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError

_ROLE_SUFFIXES = {
    "network": (".graphml", ".graphml.gz", ".osm", ".osm.gz", ".osm.bz2", ".pbf"),
    "zones": (".geojson", ".json", ".shp", ".gpkg"),
}
_SERVICE_HEADER_PATTERNS = {
    "freight": r"(gross)?weight(t|kgs?|lbs?|tonnes|tons)?|(order|total)weightkgs?|tonnes|payload.*"
    r"|truck(type|swanted)|shipper(id)?",
    "meals": r"(store(?!andf)|restaurant|merchant|courier|kitchen|food|preparation|itemname).*"
    r"|delivery(window|slot)start.*",
    "rides": r".*wheelchair.*|appointment.*",
}
_MARGIN_DEGREES = 0.1
_DURATION_HEADER = re.compile(r"duration|taken|took|howlong|elapsed|wait|length|spent|delay")
_MAX_EVENT_GAP = pd.Timedelta(hours=12)  # Between two events of one job.


def classify_files(files: Iterable[Any], known_roles: dict[str, Any]) -> dict[str, Any]:
    """Return `known_roles` with each of `files` added under its role: `network`, `zones` or `log`.

    A file is a path, a DataFrame or a graph.
    """
    roles = dict(known_roles)
    for file in files:
        if (role := _infer_role(file)) in roles:
            names = (
                source if isinstance(source, Path) else f"a {type(source).__name__}"
                for source in (roles[role], file)
            )
            raise InputError(
                f"Both {' and '.join(map(str, names))} look like the {role}. "
                "Give one, and name a roster with --roster."
            )
        roles[role] = file
    if "log" not in roles:
        raise InputError(
            "init needs a log of trips or orders. Give one, as in: dispatchlab init city.osm trips.csv"
        )
    if missing_paths := [file for file in roles.values() if isinstance(file, Path) and not file.exists()]:
        raise InputError(f"There is no file {missing_paths[0]}. Check its path.")
    return roles


def _infer_role(file: Any) -> str:
    """Return the role of `file`, which is a path, a DataFrame or a graph."""
    if not isinstance(file, Path):
        return "log" if isinstance(file, pd.DataFrame) else "network"
    if file.is_dir() and not is_partitioned_table(file):
        return "zones"
    if detect_map_format(file):
        return "network"
    for role, suffixes in _ROLE_SUFFIXES.items():
        if any(name.lower().endswith(suffixes) for name in _list_member_names(file)):
            return role
    return "log"


def _list_member_names(file: Path) -> list[str]:
    if file.suffix.lower() != ".zip" or not zipfile.is_zipfile(file):
        return [file.name]
    with zipfile.ZipFile(file) as archive:
        return archive.namelist()


def infer_service(sample: Table, renames: dict[str, str]) -> str:
    """Return the service whose typical headers `sample` has, or else the one that its outcomes suggest.

    `renames` has the headers that the user mapped, by canonical name.
    """
    names = list(map(normalize_header, sample.headers))
    for service, pattern in _SERVICE_HEADER_PATTERNS.items():
        if any(re.fullmatch(pattern, name) for name in names):
            return service
    schema = add_outcome_columns(TRIP_LOG)
    matched_headers = (
        match_known_headers(sample, schema) | infer_columns(sample, schema, renames, None) | renames
    )
    has_store_header = any(name.startswith(("atstore", "atrestaurant")) for name in names)
    by_outcomes = infer_service_from_outcomes(sample, _parse_timestamps(sample), matched_headers)
    return by_outcomes or ("meals" if has_store_header else "rides")


def match_known_headers(sample: Table, schema: ColumnSchema) -> dict[str, str]:
    """Return the header in `sample` of each column of `schema` that has a known spelling there."""
    return {
        column: header
        for column, spellings in schema.spellings.items()
        for header in sample.headers
        if normalize_header(header) in (normalize_header(column), *spellings)
    }


def infer_columns(
    sample: Table, schema: ColumnSchema, renames: dict[str, str], streets: Streets | None
) -> dict[str, str]:
    """Infer the required and outcome columns that match no known spelling. The first end is the pickup.

    Args:
        sample: Rows of the log, under its own headers.
        schema: The columns of the service's log.
        renames: The headers that the user mapped, by canonical name.
        streets: The map, if any, whose extent identifies the coordinate columns.
    """
    matched_headers = match_known_headers(sample, schema) | renames
    unmatched_headers = [
        header
        for header in sample.headers
        if normalize_header(header) not in map(normalize_header, matched_headers.values())
    ]
    inferred_headers: dict[str, str] = {}
    timestamps = _parse_timestamps(sample)
    if not matched_headers.keys() & {*schema.required[0], "trips"}:
        time_headers = [header for header in unmatched_headers if _contains_times(sample, header)]
        inferred_headers |= _infer_request_time(time_headers, timestamps)
    outcome_headers = infer_outcome_columns(
        timestamps, matched_headers | inferred_headers, list(sample.headers)
    )
    inferred_headers |= {
        column: header for column, header in outcome_headers.items() if column in schema.spellings
    }
    inferred_headers |= _infer_pair_columns(sample, schema, matched_headers, streets)
    if streets is not None and not matched_headers.keys() & {"pickup_zone", "pickup_node"}:
        candidates = {
            axis: [
                header
                for header in unmatched_headers
                if _contains_coordinates(sample, header, getattr(streets, axis))
            ]
            for axis in ("lon", "lat")
        }
        for axis, headers in candidates.items():
            missing_columns = [
                column for end in ("pickup", "dropoff") if (column := f"{end}_{axis}") not in matched_headers
            ]
            if len(headers) == len(missing_columns) and set(candidates["lon"]).isdisjoint(candidates["lat"]):
                inferred_headers |= dict(zip(missing_columns, headers, strict=True))
    return inferred_headers


def _parse_timestamps(sample: Table) -> dict[str, pd.Series]:
    """Return the values of each column of `sample` that holds dates with times, by header."""
    timestamps = {}
    rules = TimeRules(timezone="UTC", recorded_in="UTC", dates="day-first")
    for header in sample.headers:
        if _contains_times(sample, header):
            with suppress(InputError):
                table = Table(sample.cells, sample.source_name, {header: header})
                if not is_undated(times := read_times(table, [header], rules, "")[header]):
                    timestamps[header] = times
    return timestamps


def _infer_request_time(headers: list[str], all_timestamps: dict[str, pd.Series]) -> dict[str, str]:
    """Return the `request_time` among the time-like `headers`: one of `all_timestamps`, never a duration."""
    timestamps = {header: times for header, times in all_timestamps.items() if header in headers}
    if not timestamps:
        clock_headers = [
            header for header in headers if not _DURATION_HEADER.search(normalize_header(header))
        ]
        return {"request_time": clock_headers[0]} if clock_headers else {}
    earliest, *others = timestamps
    for header in others:
        if pd.Timedelta(0) < (timestamps[earliest] - timestamps[header]).median() < _MAX_EVENT_GAP:
            earliest = header
    return {"request_time": earliest}


def _infer_pair_columns(
    sample: Table, schema: ColumnSchema, matched_headers: dict[str, str], streets: Streets | None
) -> dict[str, str]:
    """Return the columns of coordinate pairs whose header or order the reader cannot infer by itself.

    Args:
        sample: Rows of the log, under its own headers.
        schema: The columns of the service's log.
        matched_headers: The headers that are matched already, by canonical name.
        streets: The map, if any. The order that puts the pairs on it is chosen.
    """
    prefixes = [
        prefix
        for prefix in schema.position_prefixes
        if not matched_headers.keys() & {prefix + name for name in ("lon", "lat", *PAIR_ORDERS)}
    ]
    if not prefixes:
        return {}
    headers = [header for header in sample.headers if contains_pairs(sample.cells[header])]
    known = {
        prefix: header
        for prefix in prefixes
        for header in headers
        if normalize_header(header) in list_pair_spellings(schema.spellings[f"{prefix}lon"])
    }
    unknown_prefixes = [prefix for prefix in prefixes if prefix not in known]
    unknown_headers = [
        header for header in headers if header not in (*known.values(), *matched_headers.values())
    ]
    positional_headers = {}
    if len(unknown_prefixes) == len(unknown_headers):
        positional_headers = dict(zip(unknown_prefixes, unknown_headers, strict=True))
    inferred_headers = {}
    for prefix, header in (known | positional_headers).items():
        pairs = parse_pairs(sample.cells[header])
        order = infer_order(header, [pairs])
        if order is None and streets is not None and (order := _find_order_on_map(pairs, streets)):
            inferred_headers[prefix + order] = header
        elif prefix in positional_headers:
            inferred_headers |= (
                {prefix + order: header} if order else {f"{prefix}lon": header, f"{prefix}lat": header}
            )
    return inferred_headers


def _find_order_on_map(pairs: pd.DataFrame, streets: Streets) -> str | None:
    """Return the only order of coordinates in which most `pairs` lie within `streets`, or None."""
    orders = [
        order
        for order in PAIR_ORDERS
        if all(
            _is_within(pairs[name].to_numpy(), getattr(streets, axis)).mean() > 0.5
            for name, axis in zip(("first", "second"), order.split("_"), strict=True)
        )
    ]
    return orders[0] if len(orders) == 1 else None


def _is_within(values: Array, degrees: Array) -> Array:
    """Return True for each of `values` that lies in the range of `degrees`, or near it."""
    return np.asarray((values > degrees.min() - _MARGIN_DEGREES) & (values < degrees.max() + _MARGIN_DEGREES))


def _contains_times(sample: Table, header: str) -> bool:
    is_typed = pd.api.types.is_datetime64_any_dtype(sample.cells[header])
    return bool(is_typed or sample.parse_text(header).str.contains(r"\d:[0-5]\d").mean() > 0.5)


def _contains_coordinates(sample: Table, header: str, degrees: Array) -> bool:
    values = sample.parse_numbers(header)
    return bool((_is_within(values, degrees) & (values % 1 != 0)).mean() > 0.5)
