"""A day from Grubhub's meal delivery instances, under the rules of Reyes et al. (2018)."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from dispatchlab.inputs.demand.recorded import RecordedDemand
from dispatchlab.inputs.fleet.builder import Roster
from dispatchlab.inputs.time_span import Span
from dispatchlab.inputs.trips import Trips
from dispatchlab.io.columns import ColumnSchema, normalize_header
from dispatchlab.io.tables import Table, read_table
from dispatchlab.io.timestamps import UNDATED
from dispatchlab.predictors.stages import OrderAttributes
from dispatchlab.roads.building import build_planar_network
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.services.meals.behaviour import Couriers, Customers, Pay
from dispatchlab.sim.inputs import Window
from dispatchlab.sim.random_streams import mix_keys
from dispatchlab.sim.shifts import merge_shifts

_FILES = {
    "restaurants": ("restaurant", "x", "y"),
    "orders": ("order", "x", "y", "placement_time", "restaurant", "ready_time"),
    "couriers": ("courier", "x", "y", "on_time", "off_time"),
    "instance_parameters": (
        *("meters_per_minute", "pickup service minutes", "dropoff service minutes"),
        *("target click-to-door", "maximum click-to-door", "pay per order", "guaranteed pay per hour"),
    ),
}


class GrubhubInstance(NamedTuple):
    """The fleet and the rules of an instance. Half of a service time precedes its pickup or drop-off."""

    roster: Roster
    customers: Customers
    couriers: Couriers
    dropoff_approach_s: float
    pay: Pay


def _read_instance_table(directory: Path, name: str) -> Table:
    if not (path := directory / f"{name}.txt").is_file():
        raise InputError(
            f"meals.instance.path is {directory}, which has no {path.name}. Give an instance's folder."
        )
    headers = _FILES[name]
    columns = ColumnSchema(
        {header: (normalize_header(header),) for header in headers}, tuple((header,) for header in headers)
    )
    table = read_table(path, columns, "meals.instance")
    if not len(table):
        raise InputError(f"{table.source_name} has a header but 0 rows. Add some.")
    if name != "instance_parameters":
        table.reject_cells(
            headers[0], table.parse_text(headers[0]).duplicated().to_numpy(), "Give each row its own id."
        )
    return table


def _parse_numbers(table: Table, column: str, min_value: float = 0) -> Array:
    values = table.parse_numbers(column)
    remedy = "Write a number" + (f" of at least {min_value:g}." if min_value >= 0 else ".")
    table.reject_cells(column, ~((values >= min_value) & (values < 1e6)), remedy)
    return values


def read_grubhub(directory: Path, drain_s: float) -> tuple[Network, RecordedDemand, GrubhubInstance]:
    """Read the instance in `directory`. Its window is followed by a drain of `drain_s`."""
    stores, orders, couriers, parameters = tables = [_read_instance_table(directory, name) for name in _FILES]
    speed, *minutes, per_order, per_hour = (
        _parse_numbers(parameters, header, min_value=header == "meters_per_minute")[0]
        for header in parameters.headers
    )
    pickup_s, dropoff_s, target_s, max_s = 60 * np.array(minutes)
    ids = [
        table.parse_text(_FILES[name][0]).to_numpy(str)
        for table, name in zip(tables[:3], _FILES, strict=False)
    ]
    east_m, north_m = (
        np.concatenate([_parse_numbers(table, axis, -1e6) for table in tables[:3]]) for axis in "xy"
    )
    network = build_planar_network(np.arange(len(east_m)), east_m, north_m, speed)
    store_nodes, customer_nodes, start_nodes = np.split(
        np.argsort(network.node_ids), np.cumsum([len(stores), len(orders)])
    )
    network = replace(network, node_ids=np.concatenate(ids)[network.node_ids])

    store = pd.Index(ids[0]).get_indexer(orders.parse_text("restaurant"))
    orders.reject_cells("restaurant", store < 0, "Use a restaurant from restaurants.txt.")
    placed_s, ready_s = (60 * _parse_numbers(orders, column) for column in ("placement_time", "ready_time"))
    on_s, off_s = (60 * _parse_numbers(couriers, column) for column in ("on_time", "off_time"))
    end_s = max(placed_s.max(), off_s.max())
    ends = np.array([store_nodes[store], customer_nodes])
    unrecorded = np.full(len(orders), np.nan)
    keys = mix_keys(pd.util.hash_array(ids[1].astype(object)), 0)
    details = OrderAttributes(ids[0][store], ids[1], np.maximum(ready_s - placed_s, 0), unrecorded)
    demand = RecordedDemand(
        span=Span(UNDATED, Window(0.0, 0.0, end_s, end_s + drain_s)),
        rows=Trips(ids[1], keys, ends[0], ends[1], np.ones(len(orders)), placed_s, placed_s, details=details),
        lon=network.lon[ends],
        lat=network.lat[ends],
        pickup_s=unrecorded,
        dropoff_s=unrecorded,
        skipped={},
    )
    roster = Roster(
        ids[2],
        np.full(len(start_nodes), "courier"),
        start_nodes,
        merge_shifts(np.arange(len(start_nodes)), on_s, off_s),
    )
    instance = GrubhubInstance(
        roster,
        Customers.model_construct(promise=target_s, max_click_to_door=max_s, handover=dropoff_s / 2),
        Couriers.model_construct(
            parking=pickup_s / 2, collecting=pickup_s / 2, decline_share=0, decline_per_km=0
        ),
        dropoff_s / 2,
        Pay(per_order=per_order, per_km=0, hourly_guarantee=per_hour),
    )
    return network, demand, instance
