"""A grid whose true road times are known, and simulated logs of trips across it."""

from functools import cache

import numpy as np
import pandas as pd

from dispatchlab.roads.building import build_road_network, load_streets
from dispatchlab.roads.paths import find_fastest_routes
from tests.support import simulation_factory


@cache
def get_graph():
    return simulation_factory.build_grid_graph(block_m=1000)


@cache
def get_network():
    return build_road_network(load_streets(get_graph()))


def get_true_times_s():
    """Return each road's true time: 100 s per block, or 250 s in the three western columns."""
    return np.where(get_network().node_ids[get_network().streets.roads["tail"]] % 10 < 3, 250.0, 100.0)


def simulate_trip_log(row_count, seed=0, noise=0.05):
    """Return `row_count` trips from 06:00 to 12:00, sorted by time and determined by `seed`.

    Trips that depart from 08:00 to 09:00 take 50% longer. `noise` is the standard deviation of the logarithm
    of each duration.
    """
    rng = np.random.default_rng(seed)
    departure_s = np.sort(rng.uniform(6 * 3600, 12 * 3600, row_count)).round()
    ends = rng.integers(100, size=row_count), rng.integers(100, size=row_count)
    routes = find_fastest_routes(
        get_network(), *(simulation_factory.get_node_indices(get_network(), end) for end in ends)
    )
    duration_s = routes.sum_edge_values(get_true_times_s()) * np.where(departure_s // 3600 == 8, 1.5, 1)
    duration_s = (duration_s * np.exp(rng.normal(0, noise, row_count))).round()
    log = simulation_factory.build_trip_log(np.column_stack([departure_s, *ends])).rename(
        columns={"request_time": "pickup_time"}
    )
    return log.assign(dropoff_time=log["pickup_time"] + pd.to_timedelta(duration_s, "s"))


def compute_mape(log, eta_s):
    """Return the mean absolute percentage error of `eta_s` on the trips in `log` of positive duration."""
    duration_s = (log["dropoff_time"] - log["pickup_time"]).dt.total_seconds()
    return (abs(eta_s - duration_s) / duration_s)[duration_s > 0].mean()
