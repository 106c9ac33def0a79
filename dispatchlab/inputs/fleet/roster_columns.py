"""A roster's columns that its headers alone do not identify, and those that a default would replace."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from dispatchlab.inputs.fleet.shifts import SHIFT_COLUMNS
from dispatchlab.inputs.settings import MAX_VEHICLES, FleetSettings
from dispatchlab.io.columns import ROSTER, normalize_header, split_header_words
from dispatchlab.io.coordinate_pairs import contains_pairs
from dispatchlab.io.tables import FALSE_STRINGS, TRUE_STRINGS, Table, read_table
from dispatchlab.io.used_columns import record_used_columns
from dispatchlab.runtime.errors import InputError

# The normalised labels in each group name one kind of vehicle.
_TYPE_SYNONYMS = (
    ("foot", "walking", "walk", "walker", "onfoot", "byfoot", "pedestrian"),
    (
        "bicycle",
        "bike",
        "cycle",
        "cycling",
        "cyclist",
        "pushbike",
        "ebike",
        "electricbike",
        "electricbicycle",
    ),
    ("scooter", "motorcycle", "motorbike", "moped", "moto", "escooter", "electricscooter"),
    ("car", "automobile", "sedan"),
    ("truck", "lorry"),
)
_ID_OR_TYPE_HEADERS = ("vehicle", "truck", "car", "vehiclename")
_AMBIGUOUS_TYPE_HEADERS = ("mode", "transport", "equipment")
_FLAG_PATTERN = rf"(?i)^({'|'.join(TRUE_STRINGS + FALSE_STRINGS)})$"
_CLOCK_PATTERN = r"\d\d?:[0-5]\d(?::[0-5]\d)?(?:\s*[AaPp][Mm])?"
_CLOCK_RANGE_PATTERN = rf"^({_CLOCK_PATTERN})\s*(?:[-\N{{EN DASH}}~]|to)\s*({_CLOCK_PATTERN})$"
_AUDIT_HEADER = re.compile(r"creat|updat|modif|hire|join|regist|expir|export|last")
_CAPACITY_HEADER = re.compile(
    r"(?!.*(batt|fuel|tank|engine|kwh|volume|m3|pallet)).*(capacit|payload|seats).*"
)


def read_roster_table(settings: FleetSettings) -> Table:
    """Return the roster in `settings.file`, with a row for each shift of each vehicle."""
    table = read_table(settings.file, ROSTER, settings.KEY, settings.columns, keep_original=True)
    if not len(table):
        return table
    table = _drop_misidentified_shifts(table, settings)
    table = _drop_misidentified_types(table, settings)
    table = _find_vehicle_column(table, settings)
    table = _split_shift_ranges(table)
    _reject_unread_columns(table, settings)
    record_used_columns(settings.file, table.headers.values())
    return _expand_counts(table)


def match_type_names(labels: pd.Series, type_names: list[str]) -> pd.Series:
    """Return the item of `type_names` that each of `labels` means, or NaN. An exact name takes precedence."""
    by_label = {normalize_header(name): name for name in type_names}
    for synonyms in _TYPE_SYNONYMS:
        if name := next((by_label[label] for label in synonyms if label in by_label), None):
            by_label = dict.fromkeys(synonyms, name) | by_label
    exact = {name.casefold(): name for name in type_names}
    return labels.map(
        {
            label: exact.get(label.casefold(), by_label.get(normalize_header(label)))
            for label in labels.unique()
        }
    )


def _get_unused_columns(table: Table) -> dict[str, pd.Series]:
    """Return the trimmed text of each column of the file that `table` does not use, by header."""
    assert table.original is not None
    columns = {str(header).strip(): cells for header, cells in table.original.loc[table.cells.index].items()}
    return {
        header: cells.astype("str").fillna("").str.strip()
        for header, cells in columns.items()
        if header not in table.headers.values()
    }


def _add_column(table: Table, name: str, header: str, cells: pd.Series) -> Table:
    return replace(table, cells=table.cells.assign(**{name: cells}), headers={**table.headers, name: header})


def _matches_most_cells(text: pd.Series, pattern: str) -> bool:
    """Return True if `pattern` occurs in over half of the cells of `text` that are not empty."""
    return bool(text[text != ""].str.count(pattern).gt(0).mean() > 0.5)


def _drop_misidentified_shifts(table: Table, settings: FleetSettings) -> Table:
    """Return `table` without shift columns that hold no times, such as a `login` of user names."""
    present = table.find_columns(SHIFT_COLUMNS)
    for name in present:
        text = table.parse_text(name)
        is_flag = len(present) == 1 and _matches_most_cells(text, _FLAG_PATTERN)
        has_times = _matches_most_cells(text, r"^\d" if len(present) == 1 else r"\d") and not is_flag
        if has_times or name in settings.columns or "shift" in normalize_header(table.headers[name]):
            return table
    if len(present) == 2 and [normalize_header(table.headers[name]) for name in present] != ["from", "to"]:
        return table
    return _drop_columns(table, present)


def _drop_misidentified_types(table: Table, settings: FleetSettings) -> Table:
    """Return `table` without a column such as `equipment` if it names none of `settings.types`."""
    is_ambiguous = normalize_header(table.headers.get("vehicle_type")) in _AMBIGUOUS_TYPE_HEADERS
    if not is_ambiguous or not settings.types or "vehicle_type" in settings.columns:
        return table
    is_type = match_type_names(table.parse_text("vehicle_type"), list(settings.types)).notna()
    return table if is_type.any() else _drop_columns(table, ["vehicle_type"])


def _drop_columns(table: Table, names: list[str]) -> Table:
    return replace(
        table, headers={name: header for name, header in table.headers.items() if name not in names}
    )


def _find_vehicle_column(table: Table, settings: FleetSettings) -> Table:
    """Return `table` with the type or id that an unknown header, or an ambiguous one, holds."""
    for header, text in _get_unused_columns(table).items():
        labels = text[text != ""]
        if labels.empty or (_matches_most_cells(labels, _FLAG_PATTERN) and not labels.str.isdigit().all()):
            continue
        is_type = match_type_names(labels, list(settings.types)).notna() & ~labels.str.isdigit()
        is_ambiguous = normalize_header(header) in _ID_OR_TYPE_HEADERS
        if is_type.mean() >= 0.5 or (is_ambiguous and not _matches_most_cells(labels, r"\d")):
            name = "vehicle_type"
        elif is_ambiguous:
            name = "driver_id"
        else:
            continue
        if name not in table:
            table = _add_column(table, name, header, text)
    return table


def _split_shift_ranges(table: Table) -> Table:
    """Return `table` with the shifts that one column gives as `06:00-14:00`, if it has no others."""
    if table.find_columns(SHIFT_COLUMNS):
        return table
    columns = {
        header: text
        for header, text in _get_unused_columns(table).items()
        if "break" not in normalize_header(header) and _matches_most_cells(text, _CLOCK_RANGE_PATTERN)
    }
    if len(columns) > 1:
        raise InputError(
            f"{table.source_name} has shifts in the columns {', '.join(columns)}. "
            "Write one row for each shift, with its date, shift_start and shift_end."
        )
    for header, text in columns.items():
        boundaries = text.str.extract(_CLOCK_RANGE_PATTERN)
        table = _add_column(table, "shift_start", header, boundaries[0].fillna(text))
        table = _add_column(table, "shift_end", header, boundaries[1].fillna(text))
    return table


def _reject_unread_columns(table: Table, settings: FleetSettings) -> None:
    """Raise InputError for a column of `table` that seems to hold what `settings` leaves to a default."""
    has_shifts = table.find_columns(SHIFT_COLUMNS) or settings.shifts
    has_starts = table.find_columns(["start_lon", "start_lat", "start_node"]) or settings.depots
    has_capacity = (
        table.find_columns(ROSTER.exclusive_columns)
        or settings.capacity != type(settings).model_fields["capacity"].default
        or ("vehicle_type" in table and settings.types)
    )
    for header, text in _get_unused_columns(table).items():
        name = normalize_header(header)
        if _AUDIT_HEADER.search(name) or (text == "").all():
            continue
        words = set(split_header_words(header))
        is_coordinate = words & {*ROSTER.spellings["start_lon"], *ROSTER.spellings["start_lat"]} - {"x", "y"}
        if not has_shifts and (name == "shift" or _matches_most_cells(text, _CLOCK_PATTERN)):
            expected = "shift_start and shift_end"
        elif not has_starts and (
            (is_coordinate and _matches_most_cells(text, r"\d[.,]\d")) or contains_pairs(text)
        ):
            expected = "start_lon and start_lat"
        elif not has_capacity and _CAPACITY_HEADER.fullmatch(name) and _matches_most_cells(text, r"\d"):
            expected = "capacity"
        else:
            continue
        raise InputError(
            f"{table.source_name}: the column {header!r} is not read, so a default would replace {expected}. "
            f"Give {expected}, name their headers in {settings.KEY}.columns, or remove the column."
        )


def _expand_counts(table: Table) -> Table:
    """Return `table` with each row repeated as often as its `vehicle_count` says."""
    if "vehicle_count" not in table:
        return table
    counts = np.where(table.is_blank("vehicle_count"), 1, table.parse_numbers("vehicle_count"))
    if "driver_id" in table:
        remedy = f"A row with an id is one vehicle. Remove this column or {table.headers['driver_id']}."
        table.reject_cells("vehicle_count", counts != 1, remedy)
    is_valid = (counts >= 0) & (np.floor(counts) == counts) & (np.cumsum(counts) <= MAX_VEHICLES)
    table.reject_cells(
        "vehicle_count", ~is_valid, f"Write whole numbers that add up to at most {MAX_VEHICLES:,}."
    )
    return table.take(np.repeat(np.arange(len(table)), counts.astype(int)))
