"""A run's tables as the columns that templates/replay_*.js read.

Times are whole seconds. Rows are grouped by vehicle, and a column of counts, such as `legs`, delimits the
groups. A column that ends in `Step` holds differences between rows, which compress better.
"""

import math

import numpy as np
import pandas as pd

from dispatchlab.roads.drawing import NetworkDrawing
from dispatchlab.roads.geometry import EARTH_RADIUS_M
from dispatchlab.roads.tags import CLASS_INDEX
from dispatchlab.runtime.cache import Array
from dispatchlab.studies.runs import Run

type Columns = dict[str, Array]

_CARRYING, _FETCHING, _REBALANCING = range(3)
_MAX_SHAPE_POINTS = 500_000
_NEVER_S = 2**30
_JOB_COLUMNS = ["service", "vehicle_id", "origin", "size", "ready_s", "assigned_s", "pickup_s", "dropoff_s"]
_UNLOADING_COLUMNS = ["unloading_s", "handover_s"]  # Of freight and of meals.


def encode_roads(drawing: NetworkDrawing) -> Columns:
    """Return the columns on the nodes and roads of `drawing`."""
    roads = drawing.roads
    shape = drawing.shape
    sizes = np.diff(drawing.shape_start)
    is_bend = np.full(len(shape), len(shape) <= _MAX_SHAPE_POINTS)
    is_bend[drawing.shape_start[:-1]] = is_bend[drawing.shape_start[1:] - 1] = False
    lon = np.append(drawing.lon, shape[is_bend, 0])
    lat = np.append(drawing.lat, shape[is_bend, 1])
    east_m = np.radians(lon - lon.min()) * math.cos(math.radians(lat.mean())) * EARTH_RADIUS_M
    south_m = np.radians(lat.max() - lat) * EARTH_RADIUS_M
    return {
        # Nodes, and then each road's bends.
        "xStep": np.diff(east_m.round().astype(int), prepend=0),
        "yStep": np.diff(south_m.round().astype(int), prepend=0),
        "bends": (sizes - 2) * is_bend.any(),
        "exits": np.bincount(roads["tail"], minlength=len(drawing.lon)),
        "headStep": roads["head"] - roads["tail"],
        "ticks": drawing.ticks,
        "major": roads["road_class"] <= CLASS_INDEX["secondary"],
    }


def build_vehicle_keys(run: Run, table: pd.DataFrame) -> pd.MultiIndex:
    """Return the (fleet, vehicle id) key of each row of `table`, since two rosters may use the same ids."""
    return pd.MultiIndex.from_arrays([_get_fleet_indices(run, table), table["vehicle_id"]])


def _get_fleet_indices(run: Run, table: pd.DataFrame) -> pd.Series:
    fleets = run.about["fleets"].values()
    return table["service"].map({service: index for index, fleet in enumerate(fleets) for service in fleet})


def _round_times(times_s: pd.Series) -> Array:
    return np.asarray(times_s.fillna(_NEVER_S).round(), np.int64)


class ColumnEncoder:
    """Encodes the rows of `run` that concern `vehicles`, which are keys from `build_vehicle_keys`.

    `node_indices` has the page's index for each node of the run's map.
    """

    def __init__(self, run: Run, vehicles: pd.MultiIndex, node_indices: Array) -> None:
        self._run = run
        self._vehicles = vehicles
        self._node_indices = node_indices
        self._node_ids = pd.Index(run.map.node_ids)

    def encode_shifts(self) -> Columns:
        """Return the columns on the vehicles, their shifts and their breaks."""
        shifts = self._select_rows(self._run.shifts, "start_s")
        first_shifts = shifts.drop_duplicates("vehicle")
        # A stored result has no columns for a table with no rows.
        breaks = self._select_rows(self._run.breaks, "start_s") if len(self._run.breaks) else shifts[:0]
        return {
            "fleet": self._vehicles.get_level_values(0).to_numpy(int),
            "startNode": self._encode_nodes(first_shifts["start_node"]),
            "capacity": first_shifts["capacity"].to_numpy(float),
            "shifts": self._count_rows(shifts),
            "shiftStart": _round_times(shifts["start_s"]),
            "shiftEnd": _round_times(shifts["end_s"]),
            "breaks": self._count_rows(breaks),
            "breakStart": _round_times(breaks["start_s"]),
            "breakEnd": _round_times(breaks["end_s"]),
        }

    def encode_legs(self) -> Columns:
        """Return the columns on the drives. Each starts where the vehicle's previous one ended."""
        legs = self._select_rows(self._run.legs, "depart_s", "arrive_s")
        depart_s = _round_times(legs["depart_s"])
        arrive_s = _round_times(legs["arrive_s"])
        columns = {
            "legs": self._count_rows(legs),
            "destination": self._encode_nodes(legs["destination"]),
            "pause": depart_s - np.append(0, arrive_s)[:-1],
            "duration": arrive_s - depart_s,
            "state": np.select([legs["load"] > 0, legs["rebalancing"]], [_CARRYING, _REBALANCING], _FETCHING),
        }
        if "energy_kwh" in legs:
            columns["legEnergyWh"] = (1000 * legs["energy_kwh"].fillna(0)).round().to_numpy(int)
        return columns

    def encode_jobs(self, stride: int) -> Columns:
        """Return the columns on the jobs that were picked up, and on one in `stride` of the others."""
        all_jobs = self._run.jobs
        unloading_s = all_jobs.reindex(columns=_UNLOADING_COLUMNS).sum(axis=1)
        all_jobs = all_jobs[_JOB_COLUMNS].assign(unloaded_s=all_jobs["dropoff_s"] + unloading_s)
        is_lost = all_jobs["pickup_s"].isna()
        jobs = self._select_rows(all_jobs[~is_lost], "pickup_s")
        lost_jobs = all_jobs[is_lost].sort_values("ready_s", kind="stable")[::stride]
        ready_s = _round_times(jobs["ready_s"])
        pickup_s = _round_times(jobs["pickup_s"])
        dropoff_s = _round_times(jobs["dropoff_s"])
        return {
            "jobs": self._count_rows(jobs),
            "jobNode": self._encode_nodes(jobs["origin"]),
            "jobSize": jobs["size"].to_numpy(float),
            "jobPickupStep": np.diff(pickup_s, prepend=0),
            "jobWait": pickup_s - ready_s,
            "jobAssignmentDelay": _round_times(jobs["assigned_s"]) - ready_s,
            "jobRide": dropoff_s - pickup_s,
            "jobUnloading": _round_times(jobs["unloaded_s"]) - dropoff_s,
            "lostNode": self._encode_nodes(lost_jobs["origin"]),
            "lostFleet": _get_fleet_indices(self._run, lost_jobs).to_numpy(int),
            "lostReadyStep": np.diff(_round_times(lost_jobs["ready_s"]), prepend=0),
        }

    def encode_charging(self, stations: pd.DataFrame) -> Columns:
        """Return the columns on the batteries, their sessions and `stations`. No battery is 0 kWh."""
        batteries = self._select_rows(self._run.batteries).set_index("vehicle")
        batteries = batteries.reindex(range(len(self._vehicles)))
        sessions = self._select_rows(self._run.charging, "arrive_s")
        station_ids = pd.Index(stations["station_id"].astype(str))
        return {
            "stationNode": self._encode_nodes(stations["node"]),
            "stationPlugs": stations["plug_count"].to_numpy(int),
            **{
                f"{name}Kwh": batteries[f"{name}_kwh"].fillna(0).to_numpy(float)
                for name in ("capacity", "initial", "final")
            },
            "strandedAt": _round_times(batteries["stranded_s"]),
            "sessions": self._count_rows(sessions),
            "sessionStation": station_ids.get_indexer(pd.Index(sessions["station_id"].astype(str))),
            "sessionArrive": _round_times(sessions["arrive_s"]),
            "sessionStart": _round_times(sessions["start_s"]),
            "sessionEnd": _round_times(sessions["end_s"]),
            "sessionStartSoc": sessions["start_soc"].to_numpy(float),
            "sessionEndSoc": sessions["end_soc"].to_numpy(float),
        }

    def _select_rows(self, table: pd.DataFrame, *time_columns: str) -> pd.DataFrame:
        """Return the vehicles' rows of `table`, with a `vehicle` index, sorted by it and `time_columns`."""
        vehicle_indices = self._vehicles.get_indexer(build_vehicle_keys(self._run, table))
        order = np.lexsort([*(table[name] for name in reversed(time_columns)), vehicle_indices])
        return table.assign(vehicle=vehicle_indices).iloc[order[vehicle_indices[order] >= 0]]

    def _count_rows(self, table: pd.DataFrame) -> Array:
        return np.bincount(table["vehicle"], minlength=len(self._vehicles))

    def _encode_nodes(self, node_ids: pd.Series) -> Array:
        return np.asarray(self._node_indices[self._node_ids.get_indexer(pd.Index(node_ids))])
