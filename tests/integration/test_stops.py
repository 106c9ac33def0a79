"""Stops and walking: hand-worked cases, brute force, and properties under every ride policy."""

import math
from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab import InputError
from dispatchlab.runtime.errors import AuditError
from dispatchlab.scenarios.runner import create_builder
from dispatchlab.sim.audit import audit_log
from tests.support.operation_factory import list_minutes, make_line_scenario, run_line, run_policy
from tests.support.scenario_factory import make_log, make_scenario

POLICIES = ("nearest", "batch", "pool", "reoptimise", "broadcast", "value", "dial-a-ride")
STEP_M = 6_371_009 * math.radians(0.005) * math.cos(math.radians(1))  # Between points of the line.
VAN = {"capacity": {"seats": 4, "wheelchairs": 1}}


def make_stops(*points, max_steps=2):
    """Return stops at `points` of the line. A step takes 2 minutes on foot, and 1 minute by road."""
    return {
        "file": pd.DataFrame({"lon": np.array(points) / 200, "lat": 1.0}),
        "max_walk_m": (max_steps + 0.1) * STEP_M,
        "walk_speed_kph": 3.6 * STEP_M / 120,
    }


def run_rider(origin, destination, stops, policy="pool", fleet=None, **columns):
    jobs = {"pickup_node": [origin], "dropoff_node": [destination], **columns}
    scenario = make_line_scenario("rides", jobs, fleet, stops=stops, policy=policy)
    training = {"predictors.training_days": 1, "rides.demand.end": "09:00"} if policy == "value" else {}
    return dispatchlab.run(scenario, overrides=training)


@pytest.mark.parametrize("policy", POLICIES)
def test_vehicle_waits_at_farther_pickup_stop_that_shortens_trip(policy):
    run = run_rider(5, 0, make_stops(0, 3, 6), policy)
    job = run.jobs.iloc[0]
    assert job[["door_origin", "origin", "destination"]].tolist() == [5, 3, 0]
    assert list_minutes(run.jobs["pickup_s"]) == [4]  # The vehicle needs 3 minutes.
    assert job["walk_m"] == pytest.approx(2 * STEP_M)
    metrics = run.metrics["rides"]
    actual = [metrics[f"{name}_mean_s"] for name in ("wait", "walk", "trip", "delay", "detour")]
    assert actual == pytest.approx([240, 240, 420, 120, 0], abs=1e-3)


@pytest.mark.parametrize("policy", POLICIES)
def test_farther_dropoff_stop_is_chosen_if_rider_arrives_sooner(policy):
    run = run_rider(0, 5, make_stops(0, 3, 6), policy)
    assert run.jobs["destination"].item() == 3
    assert list_minutes(run.jobs["door_arrival_s"]) == [7]


def test_high_walk_weight_selects_nearest_stop():
    assert run_rider(5, 0, make_stops(0, 3, 6) | {"walk_weight": 10}).jobs["origin"].item() == 6


def test_second_rider_walks_to_route_of_first():
    jobs = {"pickup_node": [0, 1], "dropoff_node": [10, 12]}
    run = run_line("rides", jobs, stops=make_stops(0, 3, 10, 13) | {"walk_weight": 0})
    assert run.jobs["destination"].tolist() == [10, 10]
    assert run.metrics["rides"]["vehicle_km"] == 10


def test_walk_begins_when_stop_is_assigned():
    run = run_rider(1, 10, make_stops(0, 10), fleet={"shifts": [{"start": "08:10", "end": "12:00"}]})
    assert list_minutes(run.jobs[["walk_start_s", "pickup_s"]].iloc[0]) == [10, 12]


@pytest.mark.parametrize(("arrive_by", "status"), [("08:12:01", "delivered"), ("08:11:59", "rejected")])
def test_arrive_by_time_applies_at_door(arrive_by, status):
    assert run_rider(0, 11, make_stops(0, 10), arrive_by_time=arrive_by).jobs["status"].item() == status


@pytest.mark.parametrize("policy", ["pool", "batch", "dial-a-ride"])
def test_wheelchair_user_is_served_at_door_with_no_stop_in_range(policy):
    run = run_rider(5, 20, make_stops(0, 6), policy, VAN, wheelchairs=1)
    assert run.jobs[["origin", "destination", "walk_s"]].iloc[0].tolist() == [5, 20, 0]


@pytest.mark.parametrize(
    ("origin", "destination", "reason"),
    [
        (5, 10, "no stop in walking range"),
        (0, 5, "no stop in walking range"),
        (9, 11, "both ends have the same only stop"),
    ],
)
def test_request_with_no_pair_of_stops_is_rejected(origin, destination, reason):
    run = run_rider(origin, destination, make_stops(0, 10))
    assert run.jobs["reason"].item() == reason
    assert run.metrics["rides"]["served_share"] == 0


def test_ends_with_same_nearest_stop_get_different_stops():
    job = run_rider(3, 4, make_stops(3, 6)).jobs.iloc[0]
    assert job[["origin", "destination"]].tolist() == [3, 6]


def test_policy_that_cannot_choose_stops_is_refused():
    with pytest.raises(InputError, match=r"'bundle', which cannot choose among rides\.stops"):
        run_rider(5, 0, make_stops(0, 3), "bundle")


class FirstVehicle:
    """Assigns every job to vehicle 0, at the stops `nodes` if they are given."""

    def __init__(self, nodes: tuple[int, ...] = ()):
        self.nodes = nodes

    def decide(self, view):
        for job in view.open_jobs if self.nodes else ():
            view.set_stops(job, *(view.network.node_ids.tolist().index(node) for node in self.nodes))
        for job in np.flatnonzero(view.jobs["vehicle"] == 0):
            assert not len(view.list_stop_options(job)[0])
        return dispatchlab.Decisions(assignments=[(0, job) for job in view.open_jobs])


@pytest.mark.parametrize(("nodes", "origin", "pickup_minute"), [([], 6, 6), ([3, 0], 3, 4)])
def test_plugin_gets_nearest_stops_unless_it_sets_others(nodes, origin, pickup_minute):
    run = run_rider(5, 0, make_stops(0, 3, 6), {"name": f"{__name__}:FirstVehicle", "nodes": nodes})
    assert run.jobs["origin"].item() == origin
    assert list_minutes(run.jobs["pickup_s"]) == [pickup_minute]


def test_plugin_cannot_set_stop_out_of_range():
    with pytest.raises(ValueError, match="may be picked up at the nodes"):
        run_rider(5, 0, make_stops(0, 3, 9), {"name": f"{__name__}:FirstVehicle", "nodes": [9, 0]})


def compute_street_walks_m(network, stop_nodes, max_walk_m):
    """Return the length of the walk from each of `stop_nodes` to each node in range, by NetworkX."""
    graph = nx.MultiGraph()
    graph.add_weighted_edges_from(network.streets.roads[["tail", "head", "length_m"]].tolist())
    return {stop: nx.single_source_dijkstra_path_length(graph, stop, max_walk_m) for stop in stop_nodes}


def test_pool_chooses_same_stops_as_brute_force():
    log = make_log().assign(request_time=pd.date_range("2025-03-04", periods=30, freq="40min"))
    overrides = {
        "network.speed_kph": 18,
        "rides": {"demand": {"file": log, "lead_in": "0s"}, "fleet": {"size": 1}, "policy": "pool"},
        "rides.riders": {"max_wait": "30min", "max_delay": "1h", "boarding": "0s"},
        "rides.demand.time_resolution": "0s",
        "rides.rebalancing": "off",
        "rides.stops": {"max_walk_m": 450},
    }
    builder = create_builder(make_scenario("rides", overrides).validate())
    inputs = builder.build_inputs()
    result = builder.simulate(inputs)
    walks_m = compute_street_walks_m(inputs.network, builder.stops.nodes.tolist(), 450)
    drive_s = inputs.network.travel_s
    node = inputs.fleet.start_nodes[0]
    nearest_count = 0
    for request, job in zip(inputs.jobs, result.jobs, strict=True):
        pickups, dropoffs = (
            {stop: 0.75 * walk_m[door] for stop, walk_m in walks_m.items() if door in walk_m}
            for door in request[["origin", "destination"]].item()
        )
        costs = {}
        for pickup, first_s in pickups.items():
            for dropoff, last_s in dropoffs.items():
                wait_s = max(first_s, drive_s(node, pickup))
                ride_s = drive_s(pickup, dropoff)
                cost = drive_s(node, pickup) + ride_s + wait_s + 0.6 * (ride_s + last_s)
                costs[pickup, dropoff] = cost + 0.5 * (first_s + last_s) if pickup != dropoff else math.inf
        assert costs[job["origin"], job["destination"]] == pytest.approx(min(costs.values()))
        nearest_count += job["origin"] == min(pickups, key=pickups.get)
        node = job["destination"]
    assert 5 < nearest_count < 25


def test_generated_stops_are_spaced_and_cover_every_junction():
    builder = create_builder(make_scenario("rides", {"rides.stops.spacing_m": 300}).validate())
    nodes = builder.stops.nodes.tolist()
    walks_m = compute_street_walks_m(builder.network, nodes, 300)
    assert all(walks_m[stop].keys() & nodes == {stop} for stop in nodes)
    assert len(set().union(*walks_m.values())) == len(builder.network)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("policy", POLICIES)
def test_stops_combine_with_wheelchairs_breaks_depots_and_arrive_by_times(policy, seed):
    random = np.random.default_rng(seed)
    log = make_log(seed).assign(wheelchairs=random.random(30) < 0.2)
    log["arrive_by_time"] = (log["request_time"] + pd.Timedelta("25min")).where(random.random(30) < 0.4)
    fleet = VAN | {
        "return_to_depot": True,
        "shifts": [{"start": "07:40", "end": "09:10"}],
        "breaks": {"after": "40min", "duration": "5min"},
    }
    run = run_policy("rides", policy, log, fleet, {"rides.stops": {"max_walk_m": 350}})
    jobs = run.jobs.query("status == 'delivered'")
    assert len(jobs) > 12
    assert run.metrics["rides"]["broken_promises"] == 0
    has_wheelchair = jobs["size_wheelchairs"] > 0
    is_at_doors = (jobs["origin"] == jobs["door_origin"]) & (jobs["destination"] == jobs["door_destination"])
    assert is_at_doors[has_wheelchair].all()
    assert (jobs["walk_m"] == 0).equals(is_at_doors)
    assert (jobs[["pickup_walk_s", "dropoff_walk_s"]] <= 350 * 0.75).all(axis=None)
    # These policies may give a rider another vehicle, but no other stops.
    told_s = jobs["requested_s" if policy in ("dial-a-ride", "reoptimise") else "assigned_s"]
    at_stop_s = np.maximum(jobs["ready_s"], told_s) + jobs["pickup_walk_s"]
    assert (jobs["pickup_s"] >= at_stop_s - 1e-6).all()
    arrive_by_s = (log["arrive_by_time"] - pd.Timestamp("2025-03-04")).dt.total_seconds()
    assert not (jobs["door_arrival_s"].to_numpy() > arrive_by_s[jobs["job_id"]].to_numpy() + 1e-3).any()
    assert run.metrics["rides"]["walk_mean_s"] == pytest.approx(jobs["walk_s"].mean())


def test_confirmed_rider_keeps_stops():
    overrides = {"rides.stops": "on", "rides.policy": "dial-a-ride", "rides.riders.bookings.share": 0.7}
    builder = create_builder(make_scenario("rides", overrides | {"traffic": "on"}).validate())
    policy = builder.policy_factory()
    promised = {}

    def record_stops(view, decide=policy.decide):
        decisions = decide(view)
        for job_index in decisions.confirmations or ():
            promised[job_index] = view.jobs[job_index][["origin", "destination"]].item()
        return decisions

    policy.decide = record_stops
    log = builder.simulate(builder.build_inputs(), [policy])
    assert len(promised) > 40
    assert log.jobs[list(promised)][["origin", "destination"]].tolist() == list(promised.values())


@pytest.mark.parametrize(
    "overrides",
    [
        {"meals": {"demand": {"generate": {"requests": 9}, "start": "08:00", "end": "08:30"}}}
        | {"meals.fleet": {"shared_with": "rides"}},
        {"traffic": "on", "predictors.eta": "oracle", "rides.policy": "reoptimise"},
        {"rides.drivers": "on", "rides.policy": "broadcast", "rides.riders.cancel_share": 0.2},
        {"rides.demand": {"generate": {"requests": 60}, "end": "48:00"}},
    ],
    ids=["shared fleet", "ETAs", "declines", "two days"],
)
def test_riders_walk_before_pickup_with_other_features(overrides):
    run = dispatchlab.run(make_scenario("rides", {"rides.stops": "on"} | overrides).values)
    jobs = run.jobs.query("service == 'rides' and status == 'delivered'")
    assert jobs["walk_s"].mean() > 60
    assert (jobs["pickup_s"] >= jobs["ready_s"] + jobs["pickup_walk_s"] - 1e-6).all()


def test_stops_with_no_map_leave_replicated_doors_unchanged():
    doors = []
    for stops in ("on", "off"):
        overrides = {"network": {}, "rides.demand": {"file": make_log()}, "rides.stops": stops}
        inputs = create_builder(make_scenario("rides", overrides).validate()).build_inputs(1)
        doors.append(inputs.network.lon[inputs.jobs["origin"]].tolist())
    assert doors[0] == doors[1]


def test_walk_with_no_map_is_straight_line_times_circuity():
    log = {
        "request_time": "08:00",
        "pickup_lon": 0.001,
        "pickup_lat": 1,
        "dropoff_lon": 0.05,
        "dropoff_lat": 1,
    }
    rides = {
        "demand": {"file": pd.DataFrame([log]), "lead_in": "0s"},
        "fleet": {"size": 1},
        "stops": {"file": pd.DataFrame({"lon": [0, 0.051], "lat": 1})},
    }
    run = dispatchlab.run({"network": {"circuity": 1.5}, "rides": rides})
    assert run.jobs["walk_m"].item() == pytest.approx(1.5 * 0.4 * STEP_M)


@pytest.mark.parametrize(
    ("field", "change", "finding"),
    [("start_s", 1e4, "before its rider reached the stop"), ("dropoff_walk_s", 1, "its door does not have")],
)
def test_audit_rejects_corrupted_walk(field, change, finding):
    builder = create_builder(make_scenario("rides", {"rides.stops": "on"}).validate())
    log = builder.simulate(builder.build_inputs())
    walks = log.walks.copy()
    walks[field] += change
    with pytest.raises(AuditError, match=finding):
        audit_log(replace(log, inputs=replace(log.inputs, walking=log.inputs.walking._replace(walks=walks))))
