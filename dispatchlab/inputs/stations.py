"""The charging stations of a scenario: read from a table or a list, and placed on the network."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dispatchlab.inputs.battery_settings import MAX_POWER_KW
from dispatchlab.inputs.charging_settings import MAX_PLUGS, ChargingSettings, Station
from dispatchlab.inputs.fleet.roster_file import MAX_START_SNAP_M
from dispatchlab.inputs.settings import NetworkSettings
from dispatchlab.io.columns import POINTS, ColumnSchema
from dispatchlab.io.tables import Table, read_table
from dispatchlab.roads.network import OFF_MAP, Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.sim.electric.records import STATION

MAX_STATIONS = 10_000
_ROAD_SNAP_RANGE_M = 1000, 2000  # `network.max_snap_m` applies within these bounds.

_COLUMNS = ColumnSchema(
    {
        "station_id": ("id", "station", "siteid", "site", "stationname", "name"),
        "lon": POINTS.spellings["lon"],
        "lat": POINTS.spellings["lat"],
        "plug_count": (
            "plugs",
            "chargercount",
            "chargers",
            "numplugs",
            "numberofplugs",
            "ports",
            "connectors",
        ),
        "power_kw": ("kw", "plugkw", "plugpowerkw", "chargerkw", "chargerpowerkw", "power"),
        "site_power_kw": ("sitekw", "sitelimitkw", "sitecapkw", "powercapkw", "gridlimitkw"),
    },
    (("lon",), ("lat",), ("plug_count",), ("power_kw",)),
)


class Stations(NamedTuple):
    """The ids of stations, and their STATION records."""

    ids: Array
    records: Array


def read_stations(
    settings: ChargingSettings, network: Network, network_settings: NetworkSettings
) -> Stations:
    """Return the stations of `settings` at their nearest nodes of `network`, with their plugs scaled."""
    table = _read_station_table(settings)
    if len(table) > MAX_STATIONS:
        raise InputError(
            f"{table.source_name} has {len(table):,} stations, and the limit is {MAX_STATIONS:,}. "
            "Keep those in the fleet's area."
        )
    ids = np.arange(1, len(table) + 1).astype(str)
    if "station_id" in table:
        names = table.parse_text("station_id")
        table.reject_cells(
            "station_id", names.duplicated() | (names == ""), "Give each row an id of its own."
        )
        ids = names.to_numpy(str)
    records = np.zeros(len(table), STATION)
    records["node"] = _locate_stations(table, ids, network, network_settings)
    plug_counts = table.parse_numbers("plug_count", may_reach_thousands=True)
    is_valid = (plug_counts >= 0) & (plug_counts <= MAX_PLUGS) & (np.floor(plug_counts) == plug_counts)
    table.reject_cells("plug_count", ~is_valid, "Write a whole number of plugs, zero or more.")
    scaled_counts = plug_counts * settings.plug_scale
    records["plug_count"] = np.maximum(np.floor(scaled_counts + 0.5), scaled_counts > 0)
    records["power_kw"] = power_kw = _parse_powers_kw(table, "power_kw")
    remedy = f"Write each plug's power in kW, above 0 and at most {MAX_POWER_KW:,}."
    table.reject_cells("power_kw", ~((power_kw > 0) & (power_kw <= MAX_POWER_KW)), remedy)
    records["site_power_kw"] = np.inf
    if "site_power_kw" in table:
        site_kw = np.where(table.is_blank("site_power_kw"), np.inf, _parse_powers_kw(table, "site_power_kw"))
        table.reject_cells(
            "site_power_kw", ~(site_kw > 0), "Write kW above 0, or leave it empty for no limit."
        )
        records["site_power_kw"] = site_kw
    return Stations(ids, records)


def _read_station_table(settings: ChargingSettings) -> Table:
    if settings.stations is None or isinstance(settings.stations, tuple):
        rows = [
            dict(station) | {"station_id": station.station_id or str(number)}
            for number, station in enumerate(settings.stations or (), 1)
        ]
        cells = pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1), list(Station.model_fields))
        return Table(cells, "charging.stations", {name: name for name in cells})
    table = read_table(settings.stations, _COLUMNS, "charging", settings.columns)
    table.require_rows()
    return table


def _parse_powers_kw(table: Table, column: str) -> Array:
    """Return `column` of `table` as numbers. A cell may end in its unit."""
    text = table.parse_text(column).str.replace(r"(?i)\s*kw$", "", regex=True)
    return Table(text.to_frame(column), table.source_name, table.headers).parse_numbers(column, True)


def _locate_stations(table: Table, ids: Array, network: Network, settings: NetworkSettings) -> Array:
    lon = table.parse_numbers("lon")
    lat = table.parse_numbers("lat")
    table.reject_cells("lon", ~(np.abs(lon) <= 180), "Write a longitude in decimal degrees.")
    table.reject_cells("lat", ~(np.abs(lat) <= 90), "Write a latitude in decimal degrees.")
    has_dense_roads = network.streets is not None and not settings.region
    max_snap_m = (
        float(np.clip(settings.max_snap_m, *_ROAD_SNAP_RANGE_M)) if has_dense_roads else MAX_START_SNAP_M
    )
    nodes = network.snap_points(lon, lat, max_snap_m)
    if (is_off_map := nodes == OFF_MAP).any():
        row = is_off_map.argmax()
        remedy = (
            f"With its latitude of {lat[row]:g}, station {str(ids[row])!r} is off the map, over "
            f"{max_snap_m / 1000:g} km from it. Check that longitude and latitude are not swapped."
        )
        table.reject_cells("lon", is_off_map, remedy)
    return nodes
