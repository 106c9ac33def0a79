"""Small simulations whose outcomes can be calculated by hand.

Streets are driven at 36 km/h, so a block of 1,000 m takes 100 s. Node ids count from 0, and times are seconds
since midnight.
"""

import math
from dataclasses import replace
from itertools import pairwise

import networkx as nx
import numpy as np
import pandas as pd

import dispatchlab
from dispatchlab.inputs.trips import Trips
from dispatchlab.predictors.demand import DemandForecast, RecentDemand
from dispatchlab.roads.building import build_road_network, load_streets
from dispatchlab.services.rides.riders import (
    Fares,
    Riders,
    build_ride_jobs,
    draw_bookings,
    draw_rider_cutoffs,
    get_opening_order,
)
from dispatchlab.sim.audit import audit_log
from dispatchlab.sim.inputs import Fleet, Inputs, Window
from dispatchlab.sim.policy_api import Predictors
from dispatchlab.sim.random_streams import RandomStreams
from dispatchlab.sim.shifts import merge_shifts
from dispatchlab.sim.simulation import Service, Simulation
from dispatchlab.sim.traffic import DRAW_COUNT, LINK, create_traffic

POLICIES = ("nearest", "batch", "pool")
MIDNIGHT = pd.Timestamp("2025-03-04")
NO_LIMITS = {"max_wait": "none", "max_delay": "none", "boarding": "0s"}


# Maps


def get_node_position(node):
    """Return the (lon, lat) of `node`, in rows of ten about 1 km apart. Roads have explicit lengths."""
    return 10 + node % 10 / 100, 20 + node // 10 / 100


def build_street_graph(one_way=(), two_way=()):
    """Return a graph of the (tail, head, metres) roads in `one_way` and `two_way`."""
    graph = nx.MultiDiGraph(crs="epsg:4326")
    reversed_roads = [(head, tail, length_m) for tail, head, length_m in two_way]
    graph.add_weighted_edges_from([*one_way, *two_way, *reversed_roads], weight="length")
    for node, data in graph.nodes.items():
        data["x"], data["y"] = get_node_position(node)
    return graph


def build_line_graph(node_count=10, block_m=1000):
    """Return a two-way street of `node_count` nodes, `block_m` apart."""
    return build_street_graph(two_way=[(*ends, block_m) for ends in pairwise(range(node_count))])


def build_ring_graph(node_count):
    """Return a one-way ring of `node_count` nodes, 1 km apart."""
    return build_street_graph(one_way=[(node, (node + 1) % node_count, 1000) for node in range(node_count)])


def build_grid_graph(rows=10, block_m=300):
    """Return a two-way grid of `row_count` rows of ten nodes, `block_m` apart."""
    blocks = nx.grid_2d_graph(rows, 10).edges
    return build_street_graph(two_way=[(10 * a[0] + a[1], 10 * b[0] + b[1], block_m) for a, b in blocks])


def build_random_graph(seed, node_count):
    """Return a one-way ring of `node_count` nodes with random shortcuts, some of them parallel.

    An odd `seed` gives round lengths, and so many ties.
    """
    generator = np.random.default_rng(seed)
    ends = [
        *pairwise([*range(node_count), 0]),
        *generator.integers(node_count, size=(2 * node_count, 2)).tolist(),
    ]
    ends += ends[::3]
    lengths_m = (
        generator.integers(1, 12, len(ends)) * 100 if seed % 2 else generator.uniform(5, 1200, len(ends))
    )
    return build_street_graph(
        one_way=[(*pair, length_m) for pair, length_m in zip(ends, lengths_m, strict=True)]
    )


def build_test_network(graph, table=None):
    """Return the 36 km/h network of `graph`. `table` selects a travel-time table or a hierarchy."""
    return build_road_network(load_streets(graph), speed_kph=36, table=table)


def get_node_indices(network, ids):
    """Return the indices in `network` of the map's node `ids`."""
    return pd.Index(network.node_ids).get_indexer(np.ravel(ids)).reshape(np.shape(ids))


# Scenarios, as users give them


def to_timestamp(time_s):
    """Return the timestamp `time_s` after MIDNIGHT."""
    return MIDNIGHT + pd.to_timedelta(time_s, "s")


def build_trip_log(trips, **columns):
    """Return a log of (request time, origin, destination) `trips` with extra `columns`. Ids count from 0."""
    time_s, origin, destination = np.array(trips).T
    log = {"order_id": np.arange(len(time_s)), "request_time": to_timestamp(time_s)}
    log["pickup_lon"], log["pickup_lat"] = get_node_position(origin)
    log["dropoff_lon"], log["dropoff_lat"] = get_node_position(destination)
    return pd.DataFrame(log | columns)


def build_roster_table(starts, **columns):
    """Return a roster of vehicles at the nodes `starts`, with extra `columns`."""
    lon, lat = get_node_position(np.array(starts))
    return pd.DataFrame({"driver_id": np.arange(len(starts)), "start_lon": lon, "start_lat": lat, **columns})


def build_ride_scenario(graph, trips, cars, policy="nearest", **riders):
    """Return a one-hour scenario of `trips` on `graph` under `policy`, with no limits but those in `riders`.

    `cars` is a roster or a list of start nodes.
    """
    log = trips if isinstance(trips, pd.DataFrame) else build_trip_log(trips)
    return {
        "network": {"file": graph, "speed_kph": 36},
        "traffic": "none",
        "rides": {
            "demand": {"file": log, "start": "00:00", "end": "01:00", "drain": "1h"},
            "fleet": {"file": cars if isinstance(cars, pd.DataFrame) else build_roster_table(cars)},
            "riders": NO_LIMITS | riders,
            "policy": policy,
            "rebalancing": False,
        },
    }


def run_ride_scenario(*arguments, overrides=None, **riders):
    """Run `build_ride_scenario(*arguments, **riders)` with `overrides`."""
    return dispatchlab.run(build_ride_scenario(*arguments, **riders), overrides=overrides)


def list_driven_legs(run):
    """Return the origin, destination, departure and arrival of each leg of `run`."""
    return list(
        run.legs[["origin", "destination", "depart_s", "arrive_s"]].itertuples(index=False, name=None)
    )


def build_queue_scenario(cars, per_hour, mean_trip_s, hours, seed=0):
    """Return an M/M/c queue of `cars` servers, with `per_hour` requests for `hours`, drawn from `seed`.

    Requests are Poisson at one hub, trips are exponential with mean `mean_trip_s`, returns are instant, and
    there are no limits. Trips go to 100 destinations, one for each percentile of the exponential. In a
    replication the requests are still Poisson, since each is jittered over the whole window.
    """
    destination_count = 100
    request_count = round(per_hour * hours)
    generator = np.random.default_rng(seed)
    survival = np.linspace(1, 1e-300, destination_count + 1)
    outbound_s = np.append(0, np.diff(survival * (np.log(survival) - 1)) * destination_count * mean_trip_s)
    ids = np.arange(destination_count + 1)
    origin, destination = (ends.ravel() for ends in np.meshgrid(ids, ids, indexing="ij"))
    time_s = np.sort(generator.uniform(0, hours * 3600, request_count)).round(3)
    ends = 1 + generator.permutation(request_count) % destination_count
    demand = {"start": "00:00", "end": f"{to_timestamp(hours * 3600):%Y-%m-%d %H:%M}", "jitter": f"{hours}h"}
    return {
        "network": {
            "points": pd.DataFrame(
                {"point_id": ids, "lon": get_node_position(ids)[0], "lat": get_node_position(ids)[1]}
            ),
            "matrix": pd.DataFrame(
                {"origin": origin, "destination": destination, "time_s": outbound_s[destination]}
            ),
        },
        "traffic": "none",
        "rides": {
            "demand": {
                "file": build_trip_log(np.column_stack([time_s, 0 * ends, ends])),
                "jitter_m": 0,
                **demand,
            },
            "fleet": {"size": cars},
            "riders": NO_LIMITS,
            "policy": "nearest",
            "rebalancing": False,
        },
    }


def compute_erlang_c(cars, load):
    """Return the probability of waiting in an M/M/c queue with `cars` servers and `load` erlangs."""
    queue_term = load**cars / math.factorial(cars) * cars / (cars - load)
    return queue_term / (
        queue_term + sum(load**busy_count / math.factorial(busy_count) for busy_count in range(cars))
    )


# Simulation inputs, built without a scenario


def build_test_fleet(network, starts, capacity=4, slowness=1, shifts=None):
    """Return a fleet at the nodes `starts` of `network`, with `capacity` and `slowness`.

    `shifts` are (vehicle, start, end) rows. By default every vehicle is always on shift.
    """
    vehicle_count = len(starts)
    shifts = shifts or [(vehicle, 0, math.inf) for vehicle in range(vehicle_count)]
    return Fleet(
        np.arange(vehicle_count),
        np.full(vehicle_count, "car"),
        get_node_indices(network, starts),
        *(np.full(vehicle_count, value, float) for value in (capacity, slowness, 0.3, 20)),
        merge_shifts(*map(np.array, zip(*shifts, strict=True))),
    )


def build_ride_inputs(network, trips, fleet, sizes=1, seed=0, start_s=0.0, **riders):
    """Return inputs for (ready time, origin, destination) `trips` of `sizes`, on `network` with `fleet`.

    The window is one hour from `start_s`, plus an hour's drain. `riders` are rider settings, drawn from
    `seed`.
    """
    window = Window(start_s, start_s, start_s + 3600, start_s + 7200)
    streams = RandomStreams(seed)
    settings = Riders(**NO_LIMITS | riders)
    ids = np.arange(len(trips))
    time_s, *ends = np.array(trips, float).T
    requests = Trips(
        ids, ids, *get_node_indices(network, ends), np.full(len(ids), sizes, float), time_s, time_s
    )
    requests = draw_bookings(requests, settings.bookings, window, streams)
    requests = requests.take(get_opening_order(requests, settings.bookings, window))
    jobs = build_ride_jobs(requests, settings, Fares(), network, window)
    cutoffs = draw_rider_cutoffs(requests, jobs, settings, streams)
    return Inputs(network, window, fleet, jobs, requests.ids, streams, cutoffs)


def apply_slowdown(inputs, slowdown):
    """Return `inputs` with deterministic traffic that multiplies each road's time by `slowdown`."""
    links = np.zeros(len(inputs.network.router.edges) or len(inputs.network), LINK)
    links["slowdown"] = slowdown
    draws = np.repeat([0, 1], [DRAW_COUNT, DRAW_COUNT + len(inputs.fleet.ids)])
    return replace(inputs, traffic=create_traffic(links, np.ones((1, 1)), draws))


def build_line_inputs(trips, cars, **settings):
    """Return inputs for `trips` on a line graph, with `cars` at the given nodes and further `settings`."""
    network = build_test_network(build_line_graph())
    return build_ride_inputs(network, trips, build_test_fleet(network, cars), **settings)


def generate_random_trips(seed, count, nodes, within_s=3600):
    """Return `count` (time, origin, destination) rows for `nodes` nodes and `within_s`, from `seed`."""
    generator = np.random.default_rng(seed)
    time_s = np.sort(generator.uniform(0, within_s, count)).round(3)
    return np.column_stack([time_s, generator.integers(nodes, size=(count, 2))])


def run_simulation(inputs, *policies):
    """Simulate `inputs` under `policies`, and return the audited log."""
    forecast = RecentDemand(DemandForecast(), len(inputs.network), inputs.window.lead_in_start_s)
    log = Simulation(inputs, Service(policies, Predictors(forecast))).run()
    audit_log(log)
    return log


class ScriptedPolicy:
    """A policy whose `script` maps multiples of `every` seconds to decisions, or to functions of the view."""

    def __init__(self, script, every=10):
        self.script = script
        self.every = every

    def decide(self, view):
        step = self.script.get(view.now_s)
        return step(view) if callable(step) else step
