"""Tiny scenarios, each with one service, and the tables that they read."""

from functools import cache

import geopandas
import numpy as np
import pandas as pd
import shapely

from dispatchlab.runtime.cache import compute_digest
from dispatchlab.scenarios.runner import create_runner
from dispatchlab.scenarios.scenario_file import ScenarioFile

CENTRE = {"lon": -30.0, "lat": 40.0}  # Of every generated city.
_ROW_COUNT = 30
_WINDOW = {"start": "08:00", "end": "08:30", "lead_in": "5min"}
_SECTIONS = {
    "rides": {"demand": {"generate": {"requests": 50}, **_WINDOW}, "fleet": {"size": 10}},
    "meals": {"demand": {"generate": {"requests": 25, "restaurants": 4}, **_WINDOW}, "fleet": {"size": 8}},
    "freight": {
        "demand": {
            "generate": {"requests": 12, "sites": 4, "notice": "20min", "tonnes": [1, 9]},
            "drain": "8h",
            **_WINDOW,
        },
        "fleet": {"size": 8},
    },
}


def make_scenario(service, overrides=None):
    """Return a ScenarioFile for half an hour of `service`, with `overrides` as if they were in the file."""
    values = {"network": {"city": {"size_km": 3}}, "traffic": "none", service: _SECTIONS[service]}
    keys = {key.replace("SERVICE", service): value for key, value in (overrides or {}).items()}
    return ScenarioFile.open(ScenarioFile.open(values).apply_overrides(keys).values)


def hash_outcome(scenario):
    """Return a hash of the legs, jobs and metrics of one run of the checked `scenario`."""
    runner = create_runner(scenario)
    logs = runner.simulate()
    outcomes = {service: runner.builders[service].compute_outcomes(log) for service, log in logs.items()}
    records = [array for log in logs.values() for array in (log.jobs, log.legs)]
    return compute_digest(
        *(array[field].tobytes() for array in records for field in array.dtype.names),
        repr(runner.compute_metrics(logs, outcomes)),
    )


@cache
def make_log(seed=0, day="2025-03-04"):
    """Return a table that is a valid log of every service. Its first rows precede 08:00."""
    random = np.random.default_rng(seed)
    request_s = np.sort(random.integers(7.8 * 3600, 8.5 * 3600, _ROW_COUNT))
    request_time = pd.Timestamp(day) + pd.to_timedelta(request_s, "s")
    coordinates = {
        f"{end}_{axis}": centre + random.uniform(-0.009, 0.009, _ROW_COUNT)
        for end in ("pickup", "dropoff")
        for axis, centre in CENTRE.items()
    }
    return pd.DataFrame({"request_time": request_time, **coordinates, "weight_t": 5})


@cache
def make_timed_log():
    """Return `make_log` with pickup and drop-off times, on which speeds can be calibrated."""
    pickup_time = make_log()["request_time"] + pd.Timedelta(minutes=1)
    return make_log().assign(pickup_time=pickup_time, dropoff_time=pickup_time + pd.Timedelta(seconds=701))


@cache
def make_zone_log():
    """Return `make_log` with zone ids instead of coordinates."""
    log = make_log()[["request_time", "weight_t"]]
    return log.assign(pickup_zone=np.arange(_ROW_COUNT) % 2 + 1, dropoff_zone=1)


def make_zones(offset_degrees=0.0):
    """Return two zones, which the fields `first` and `second` number in opposite orders."""
    lon = CENTRE["lon"] + offset_degrees
    lat = CENTRE["lat"]
    outlines = [shapely.box(west, lat - 0.008, west + 0.008, lat + 0.008) for west in (lon - 0.008, lon)]
    return geopandas.GeoDataFrame({"first": [1, 2], "second": [2, 1]}, geometry=outlines, crs=4326)


def make_points(count=12):
    """Return a table of `count` points on a line through CENTRE."""
    steps = np.linspace(-0.009, 0.009, count)
    return pd.DataFrame({"point_id": range(count), "lon": CENTRE["lon"] + steps, "lat": CENTRE["lat"]})


def make_matrix(time_s, count=12):
    """Return a matrix table with a travel time of `time_s` between all pairs of `count` points."""
    origin, destination = np.divmod(np.arange(count * count), count)
    return pd.DataFrame({"origin": origin, "destination": destination, "time_s": time_s})


def make_roster(count=6, **columns):
    """Return a roster of `count` drivers, with the additional `columns`."""
    return pd.DataFrame({"driver_id": range(count), **columns})
