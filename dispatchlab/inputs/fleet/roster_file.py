"""A roster file: each vehicle's id, type, attributes, shifts and start node."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from dispatchlab.inputs.fleet.roster_columns import match_type_names, read_roster_table
from dispatchlab.inputs.fleet.shifts import RosterShifts, read_roster_shifts
from dispatchlab.inputs.settings import MAX_VEHICLES, Demand, FleetSettings
from dispatchlab.inputs.time_span import Span
from dispatchlab.io.duplicates import make_ids_unique
from dispatchlab.io.node_ids import find_node_indices
from dispatchlab.io.projections import read_degrees
from dispatchlab.io.row_counts import RowCounts
from dispatchlab.io.tables import Table
from dispatchlab.roads.ids import compact_ids
from dispatchlab.roads.network import OFF_MAP, Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError, suggest_correction

MAX_START_SNAP_M = 20_000  # A driver may live off the map. A greater distance is a data error.
_MAX_OFF_MAP_SHARE = 0.01
_MAX_CAPACITY = 1000  # More is likely to be in kilograms.
_TONNES_PER_UNIT = {"capacity_kg": 1e-3, "capacity_lb": 0.45359237e-3}
_OVERRIDE_RANGES = {"cost_per_km": (0, 1e9), "cost_per_hour": (0, 1e9), "speed_factor": (0.01, 100)}


class ListedVehicles(NamedTuple):
    """The vehicles in a roster file. A field is None if the file has no column for it."""

    ids: Array
    start_nodes: Array
    is_off_map: Array  # Whether it starts over MAX_START_SNAP_M from the map.
    type_names: Array | None = None
    shifts: Array | None = None
    overrides: dict[str, Array] = {}  # By setting, such as `capacity`: each vehicle's own value, or NaN.
    row_counts: RowCounts | None = None


def read_roster(
    settings: FleetSettings, network: Network, span: Span, demand_settings: Demand
) -> ListedVehicles:
    """Read the roster in `settings.file`, with start nodes on `network` and shifts over `span`.

    Each row is a shift. A driver's rows with equal attributes are one vehicle, whose start node is that of
    its first row. `demand_settings` supplies the time rules and the default CRS.
    """
    table = read_roster_table(settings)
    for pair in (("start_lon", "start_lat"), ("shift_start", "shift_end")):
        if (pair[0] in table) != (pair[1] in table):
            raise InputError(
                f"{table.source_name} has only one of {pair[0]} and {pair[1]}. "
                f"Add the other, or name it in {settings.KEY}.columns."
            )
    if "driver_id" in table:
        table.reject_cells("driver_id", table.parse_text("driver_id") == "", "Give every row an id.")
    driver_indices, driver_ids = pd.factorize(
        table.parse_text("driver_id") if "driver_id" in table else np.arange(len(table))
    )
    attributes = _read_attributes(table, driver_indices, settings)
    keys = attributes.assign(driver=driver_indices)
    vehicle_indices = keys.groupby(list(keys.columns), sort=False, dropna=False).ngroup().to_numpy()
    first_row = np.unique(vehicle_indices, return_index=True)[1]
    ids = make_ids_unique(compact_ids(driver_ids)[driver_indices[first_row]], first_row)
    if len(ids) > MAX_VEHICLES:
        raise InputError(
            f"{table.source_name} has {len(ids):,} vehicles, and the limit is {MAX_VEHICLES:,}. "
            "Split the area."
        )
    type_names = attributes.pop("vehicle_type").to_numpy(str)[first_row] if "vehicle_type" in table else None
    overrides = {name: values.to_numpy()[first_row] for name, values in attributes.items()}
    shifts = (
        read_roster_shifts(table, vehicle_indices, span, demand_settings)
        if "shift_start" in table and len(table)
        else None
    )
    start_nodes, is_off_map = (
        column[first_row] for column in _read_start_nodes(table, network, settings.crs or demand_settings.crs)
    )
    row_counts = _count_rows(table, vehicle_indices, shifts, is_off_map[vehicle_indices])
    records = shifts.records if shifts else None
    return ListedVehicles(ids, start_nodes, is_off_map, type_names, records, overrides, row_counts)


def _count_rows(
    table: Table, vehicle_indices: Array, shifts: RosterShifts | None, is_off_map: Array
) -> RowCounts:
    """Count the rows of `table` by outcome, given their `vehicle_indices`, `shifts` and `is_off_map`."""
    rows = pd.DataFrame({"vehicle": vehicle_indices})
    conditions = {"a start over 20 km from the map": is_off_map}
    if shifts:
        rows = rows.assign(start_s=shifts.start_s, end_s=shifts.end_s)
        conditions |= {"an empty shift": shifts.start_s == shifts.end_s, "outside": ~shifts.in_run}
    conditions["merged"] = rows.duplicated()
    outcomes = np.select(list(conditions.values()), list(conditions), "used")
    # A row that represents several vehicles was repeated under its own row number.
    counts = Counter(outcomes[~table.cells.index.duplicated()].tolist())
    return RowCounts(counts.pop("used", 0), counts.pop("merged", 0), counts.pop("outside", 0), dict(counts))


def _read_attributes(table: Table, drivers: Array, settings: FleetSettings) -> pd.DataFrame:
    """Return each row's type and overrides of `settings`. A blank repeats a value within `drivers`."""
    attributes = pd.DataFrame(_read_overrides(table, settings), pd.RangeIndex(len(table)))
    groups = [drivers]
    if "vehicle_type" in table:
        labels = (
            table.parse_text("vehicle_type")
            .replace("", None)
            .groupby(drivers)
            .ffill()
            .groupby(drivers)
            .bfill()
        )
        type_names = _read_type_names(
            replace(table, cells=table.cells.assign(vehicle_type=labels.array)), settings
        )
        attributes["vehicle_type"] = type_names
        groups.append(type_names)
    for name in attributes.select_dtypes(float):
        attributes[name] = attributes[name].fillna(attributes[name].groupby(groups).transform("first"))
    return attributes


def get_default_type_name(settings: FleetSettings) -> str:
    """Return the type name of a vehicle in a fleet whose `settings` define no types."""
    return "truck" if settings.KEY == "freight.fleet" else "car"


def _read_type_names(table: Table, settings: FleetSettings) -> Array:
    labels = table.parse_text("vehicle_type")
    if not settings.types:
        return np.asarray(labels.replace("", get_default_type_name(settings)), str)
    type_names = match_type_names(labels, list(settings.types))
    if type_names.isna().any():
        remedy = (
            f"That is not in {settings.KEY}.types. "
            f"{suggest_correction(labels[type_names.isna()].iloc[0], settings.types)}"
        )
        table.reject_cells("vehicle_type", type_names.isna(), remedy)
    return np.asarray(type_names, str)


def _read_overrides(table: Table, settings: FleetSettings) -> dict[str, Array]:
    """Return the vehicle `settings` that `table` has a column for. NaN leaves one to the vehicle's type."""
    overrides = {}
    for name, (minimum, maximum) in _OVERRIDE_RANGES.items():
        if name in table:
            overrides[name] = table.parse_numbers(name)
            is_valid = table.is_blank(name) | ((overrides[name] >= minimum) & (overrides[name] <= maximum))
            table.reject_cells(name, ~is_valid, f"Write a number of at least {minimum:g}, with no unit.")
    weight_columns = _TONNES_PER_UNIT if settings.KEY == "freight.fleet" else {}
    for column in table.find_columns(["capacity", *weight_columns]):  # The reader keeps one at most.
        if column in weight_columns:
            table.reject_ambiguous_separator(column, ".")
            capacity = table.parse_numbers(column, True, ".") * weight_columns[column]
        else:
            capacity = table.parse_numbers(column)
        overrides["capacity"] = capacity
        is_valid = table.is_blank(column) | ((capacity > 0) & (capacity <= _MAX_CAPACITY))
        remedy = f"Write seats, orders or tonnes: above 0, and at most {_MAX_CAPACITY:,}."
        table.reject_cells(column, ~is_valid, remedy)
    return overrides


def _read_start_nodes(table: Table, network: Network, crs: str | None) -> tuple[Array, Array]:
    """Return each row's node in `network`, and whether it is off the map. Many such rows are an error."""
    if "start_node" in table and "start_lon" not in table:
        nodes = find_node_indices(network, table.parse_text("start_node"))
        remedy = "Write the id of a junction of the map, or a point_id from network.points."
        table.reject_cells("start_node", (nodes == OFF_MAP) & ~table.is_blank("start_node"), remedy)
        return nodes, np.zeros(len(table), bool)
    if "start_lon" not in table:
        return np.full(len(table), OFF_MAP), np.zeros(len(table), bool)
    lon, lat = read_degrees(table, "start", crs)
    nodes = network.snap_points(lon, lat, MAX_START_SNAP_M)
    has_position = ~(table.is_blank("start_lon") & table.is_blank("start_lat"))
    for column, degrees in (("start_lon", lon), ("start_lat", lat)):
        table.reject_cells(column, has_position & np.isnan(degrees), "Write it in decimal degrees.")
    remedy = (
        "That is not within 20 km of the map. Check that longitude and latitude are not swapped, "
        "and set the fleet's crs if they are projected."
    )
    if (is_off_map := has_position & (nodes == OFF_MAP)).sum() > _MAX_OFF_MAP_SHARE * len(table):
        table.reject_cells("start_lon", is_off_map, remedy)
    return nodes, is_off_map
