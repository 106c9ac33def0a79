"""Small inputs whose results can be worked out by hand."""

import math

import networkx as nx
import pandas as pd
import pytest

import dispatchlab

LON = -74.0
LAT = 40.7
KM = math.degrees(1000 / 6_371_009)  # Of latitude.
DAY = "2025-03-14"


def make_trip_log(*rows, **columns):
    """Return a log with `columns`, from (time, pickup, drop-off) `rows`. Locations are km north of LAT."""
    times, pickups, dropoffs = zip(*rows, strict=True)
    return pd.DataFrame(
        {
            "request_time": [f"{DAY} {time}" if len(str(time)) in (5, 8) else time for time in times],
            "pickup_lon": LON,
            "pickup_lat": [LAT + km * KM for km in pickups],
            "dropoff_lon": LON,
            "dropoff_lat": [LAT + km * KM for km in dropoffs],
            **columns,
        }
    )


def make_periodic_log(count, start=f"{DAY} 08:00", every="1min"):
    """Return a log of `count` trips from `start`, at intervals of `every`."""
    times = pd.date_range(start, periods=count, freq=every)
    return make_trip_log(*((time, index % 4, (index + 2) % 5) for index, time in enumerate(times)))


def make_street_graph(length_km=5):
    """Return a two-way street of `length_km`, with a junction every kilometre, numbered from 100."""
    graph = nx.MultiDiGraph(crs="epsg:4326")
    for km in range(length_km + 1):
        graph.add_node(100 + km, x=LON, y=LAT + km * KM)
    for node in range(100, 100 + length_km):
        graph.add_edges_from([(node, node + 1), (node + 1, node)], length=1000.0, highway="residential")
    return graph


def make_location(km):
    """Return the coordinates of the point `km` north of (LON, LAT)."""
    return {"lon": LON, "lat": LAT + km * KM}


def make_scenario(log, network=None, fleet=None, **demand):
    """Return a rides scenario for `log`, with the sections `network`, `fleet` and `demand`.

    By default one car drives straight lines at 10 m/s, and boarding takes no time.
    """
    return {
        "network": {"speed_kph": 36} if network is None else network,
        "traffic": "none",
        "rides": {
            "demand": demand if log is None else {"file": log, **demand},
            "fleet": {"size": 1} if fleet is None else fleet,
            "riders": {"boarding": "0s"},
            "rebalancing": "off",
        },
    }


def run_log(log, network=None, fleet=None, **demand):
    """Run the scenario that `make_scenario` returns for `log`, `network`, `fleet` and `demand`."""
    return dispatchlab.run(make_scenario(log, network, fleet, **demand))


def get_input_error(*arguments, **settings):
    """Return the message of the InputError that `run_log` raises for `arguments` and `settings`."""
    with pytest.raises(dispatchlab.InputError) as error_info:
        run_log(*arguments, **settings)
    return str(error_info.value)


def find_missing_parts(message, *parts):
    """Return those of `parts` that `message` does not contain."""
    return [part for part in parts if part not in message]


def to_hours(seconds):
    """Convert the Series or DataFrame `seconds` to a list of hours."""
    return (seconds / 3600).to_numpy().tolist()
