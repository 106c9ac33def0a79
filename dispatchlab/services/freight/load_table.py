"""The columns of a user's table of loads, and their parsers."""

from typing import Any

import numpy as np
import pandas as pd

from dispatchlab.inputs.load_dimensions import TONNES_PER_UNIT
from dispatchlab.inputs.log_kinds import (
    SLOT_START_TIME,
    LogKind,
    add_delivery_slot_columns,
    compute_request_offsets_s,
    read_labels,
)
from dispatchlab.io.columns import ORDER_LOG, TRIP_LOG, ColumnSchema
from dispatchlab.io.tables import FALSE_STRINGS, TRUE_STRINGS, Table
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.services.freight.loads import MAX_PARTS, Loads

_TONNES_BY_COLUMN = TONNES_PER_UNIT | {"weight": 1.0}
_MAX_TYPICAL_TONNES = 500
_TONNES_BY_UNIT = {
    unit: _TONNES_BY_COLUMN[f"weight_{units[0]}"]
    for units in (("t", "tonne", "ton"), ("kg", "kilogram"), ("lb", "pound"))
    for unit in units
}
_ANY_TYPE = ("any", "all", "none", "*")
_DEADLINES = ("pickup_by_time", "promised_time")


def _list_time_spellings(*stems: str) -> tuple[str, ...]:
    spellings = (stem + ending for stem in stems for ending in ("time", "datetime", "at", ""))
    return (*spellings, *(f"{stem}date" for stem in stems))


def _list_weight_spellings(*units: str) -> tuple[str, ...]:
    return (*(stem + unit for stem in ("weight", "grossweight", "load", "payload") for unit in units), *units)


_TRIP_SPELLINGS = TRIP_LOG.spellings
LOAD_TABLE = ColumnSchema(
    {
        "order_id": ("loadid", "shipmentid", "waybillid", *_TRIP_SPELLINGS["order_id"]),
        "date": _TRIP_SPELLINGS["date"],
        "request_time": (
            *_TRIP_SPELLINGS["request_time"],
            *_list_time_spellings("posted", "post", "creation"),
        ),
        "ready_time": (
            *_list_time_spellings(
                "ready", "earliestpickup", "pickupearliest", "pickupfrom", "pickupwindowstart", "available"
            ),
            *_TRIP_SPELLINGS["pickup_time"],
        ),
        "pickup_by_time": _list_time_spellings(
            "pickupby", "latestpickup", "pickuplatest", "pickupdeadline", "pickupwindowend"
        ),
        "promised_time": _list_time_spellings(
            *("promised", "due", "deadline", "deliverby", "deliveryby", "dropoffby", "latestdelivery"),
            *("deliverylatest", "deliverydeadline", "deliverywindowend"),
        ),
        **{name: _TRIP_SPELLINGS[name] for name in ("pickup_lon", "pickup_lat")},
        **{  # A load's customer is its shipper.
            name: tuple(spelling for spelling in ORDER_LOG.spellings[name] if "customer" not in spelling)
            for name in ("dropoff_lon", "dropoff_lat")
        },
        "weight_t": _list_weight_spellings("tonnes", "tonne", "tons", "t")[:-1],
        "weight_kg": _list_weight_spellings("kg", "kgs", "kilograms"),
        "weight_lb": _list_weight_spellings("lb", "lbs", "pounds"),
        "weight": ("grossweight", "payload", "size", "demand"),
        "weight_unit": ("unit", "uom", "weightuom"),
        "truck_type": ("vehicletype", "equipment", "equipmenttype", "trailertype"),
        "trucks_wanted": ("trucks", "trucksneeded", "numtrucks", "ntrucks", "truckcount", "numberoftrucks"),
        "splittable": ("cansplit", "maysplit", "split", "divisible"),
        "shipper_id": ("shipper", "userid", "customerid", "customer"),
    },
    (("request_time", "ready_time"), *TRIP_LOG.required[1:], tuple(_TONNES_BY_COLUMN)),
    exclusive_columns=tuple(_TONNES_BY_COLUMN),
)


def _parse_loads(table: Table, times: pd.DataFrame, _: Any) -> tuple[Array, Loads]:
    ready_s = np.nan_to_num(_parse_offsets_s(table, times, "ready_time"))
    pickup_by_s, due_s = (_parse_offsets_s(table, times, name) for name in _DEADLINES)
    if "pickup_by_time" in table:
        table.reject_cells(
            "pickup_by_time", pickup_by_s < ready_s, "That is before the load is ready. Correct one of them."
        )
    loads = Loads.create_with_defaults(
        len(table),
        shipper=read_labels(table, "shipper_id"),
        truck_type=_parse_truck_types(table),
        trucks=_parse_truck_counts(table),
        splittable=_parse_splittable(table),
        ready_s=ready_s,
        pickup_by_s=pickup_by_s,
        due_s=due_s,
    )
    return _parse_tonnes(table), loads


def _parse_offsets_s(table: Table, times: pd.DataFrame, column: str) -> Array:
    """Return the seconds from each request to `column`, or NaN for an empty cell.

    An unreadable or ambiguous cell is an error, so that it is not treated as empty.
    """
    if column in times:
        timestamps = times[column]
        is_usable = times["requested"].notna().to_numpy()
        is_unreadable = timestamps.isna().to_numpy() & ~table.is_blank(column) & is_usable
        table.reject_cells(column, is_unreadable, "Write a time such as 2025-03-14 07:30, or leave it empty.")
        local_times = timestamps.dropna().dt.tz_localize(None)
        if (
            column in _DEADLINES
            and local_times.nunique() > 1
            and (local_times == local_times.dt.normalize()).all()
        ):
            remedy = "That could mean the start of that day or its end. Add a time, such as 23:59."
            is_clock = table.parse_text(column).str.fullmatch(r"\d\d?[:.]?\d\d(:\d\d)?").to_numpy()
            table.reject_cells(column, timestamps.notna().to_numpy() & ~is_clock, remedy)
    return compute_request_offsets_s(times, column)


def _parse_small_unit_weights(table: Table, column: str) -> Array:
    """Parse `column` as kilograms or pounds. These rarely have three decimals, so `9.900` is never 9.9."""
    decimal = table.detect_decimal_mark(column) or table.detect_decimal_mark(
        "pickup_lat" if "pickup_lat" in table else column
    )
    if decimal != "," and not table.detect_decimal_mark(column):
        table.reject_ambiguous_separator(column, ".")
    return table.parse_numbers(column, may_reach_thousands=True, decimal="," if decimal == "," else "")


def _parse_tonnes_per_unit(table: Table) -> Array:
    unit_t = table.parse_text("weight_unit").str.lower().str.rstrip("s.").map(_TONNES_BY_UNIT).to_numpy(float)
    table.reject_cells("weight_unit", np.isnan(unit_t) & ~table.is_blank("weight"), "Write t, kg or lb.")
    return np.asarray(unit_t)


def _parse_tonnes(table: Table) -> Array:
    column = next(column for column in _TONNES_BY_COLUMN if column in table)
    unit_t = (
        _parse_tonnes_per_unit(table)
        if column == "weight" and "weight_unit" in table
        else np.array(_TONNES_BY_COLUMN[column])
    )
    tonnes = (
        _parse_small_unit_weights(table, column) if (unit_t < 1).any() else table.parse_numbers(column)
    ) * unit_t
    is_valid = (tonnes > 0) & np.isfinite(tonnes)
    if column == "weight" and is_valid.any() and np.median(tonnes[is_valid]) > _MAX_TYPICAL_TONNES:
        remedy = "That is too much to be tonnes. Head the column weight_kg, weight_lb or weight_t."
        table.reject_cells(column, tonnes > _MAX_TYPICAL_TONNES, remedy)
    return np.where(is_valid, tonnes, np.nan)


def _parse_truck_types(table: Table) -> Array:
    types = read_labels(table, "truck_type")
    if "truck_type" not in table:
        return types
    return np.where(table.is_blank("truck_type") | np.isin(np.strings.lower(types), _ANY_TYPE), "", types)


def _parse_truck_counts(table: Table) -> Array:
    if "trucks_wanted" not in table:
        return np.ones(len(table), int)
    counts = np.where(table.is_blank("trucks_wanted"), 1, table.parse_numbers("trucks_wanted"))
    is_valid = (counts >= 1) & (counts <= MAX_PARTS) & (np.floor(counts) == counts)
    table.reject_cells("trucks_wanted", ~is_valid, f"Write a whole number from 1 to {MAX_PARTS:,}.")
    return counts.astype(int)


def _parse_splittable(table: Table) -> Array:
    if "splittable" not in table:
        return np.ones(len(table), bool)
    values = table.parse_text("splittable").str.lower()
    table.reject_cells(
        "splittable",
        ~(values.isin(TRUE_STRINGS + FALSE_STRINGS).to_numpy() | table.is_blank("splittable")),
        "Write yes or no.",
    )
    return np.asarray(~values.isin(FALSE_STRINGS))


LOADS = LogKind(
    add_delivery_slot_columns(LOAD_TABLE),
    True,
    (0, 1),
    _parse_loads,
    ("no readable weight", "Write a number above 0, with no unit."),
    max_distance_degrees=45,
    deadlines=(*_DEADLINES, SLOT_START_TIME),
    notice_s=12 * HOUR_S,
    merge_sizes=np.add,
    job_columns=("shipper_id", "truck_type", "trucks_wanted", "splittable", *_DEADLINES, SLOT_START_TIME),
    primary_dimension="weight_t",
)
