"""Rebalancing: whole runs, hand-worked decisions, and brute force."""

from itertools import combinations_with_replacement
from types import SimpleNamespace

import numpy as np
import pytest

from dispatchlab.policies.rebalance import Rebalancer, Rebalancing
from dispatchlab.sim.records import NONE, VEHICLE
from tests.support.simulation_factory import (
    POLICIES,
    build_grid_graph,
    build_line_graph,
    build_roster_table,
    build_test_network,
    build_trip_log,
    generate_random_trips,
    get_node_indices,
    run_ride_scenario,
    to_timestamp,
)

COLD_START = {"rides.demand.lead_in": "0s"}
REBALANCING_ON = {"rides.rebalancing": True}


def make_outbound_trips(seed, trip_count=150):
    """Return `trip_count` trips from one edge of the grid to the far half, where vehicles accumulate."""
    trips = generate_random_trips(seed, trip_count, nodes=50)
    return np.column_stack([trips[:, 0], trips[:, 1] % 10, trips[:, 2] + 50])


@pytest.mark.parametrize("policy", POLICIES)
def test_rebalancing_returns_vehicles_to_demand(policy):
    disabled, enabled = (
        run_ride_scenario(
            build_grid_graph(), make_outbound_trips(0), [5] * 40, policy, max_wait="2min", overrides=overrides
        ).metrics["rides"]
        for overrides in (COLD_START, COLD_START | REBALANCING_ON)
    )
    assert disabled["rebalancing_km_share"] == 0
    assert enabled["served_share"] > disabled["served_share"] + 0.3


def test_no_vehicle_moves_before_first_request():
    run = run_ride_scenario(
        build_grid_graph(), make_outbound_trips(0)[75:], [99] * 10, overrides=REBALANCING_ON
    )
    assert run.legs["depart_s"].min() == run.jobs["requested_s"].min()


def test_vehicle_near_shift_end_does_not_move():
    vehicles = build_roster_table(
        [9, 9], shift_start=to_timestamp([0, 0]), shift_end=to_timestamp([500, 3600])
    )
    run = run_ride_scenario(
        build_line_graph(), [(0, 0, 1)] * 20, vehicles, max_wait="1min", overrides=REBALANCING_ON
    )
    assert run.legs[["vehicle_id", "destination", "rebalancing"]].to_numpy().tolist() == [[1, 0, True]]


@pytest.mark.parametrize(("worth", "moves"), [("10min", 0), ("1h", 1)])
def test_vehicle_moves_only_if_gain_exceeds_drive(worth, moves):
    run = run_ride_scenario(
        build_line_graph(),
        [(0, 0, 1)] * 20,
        [9],
        max_wait="1min",
        overrides={"rides.rebalancing": {"worth": worth}},
    )
    assert len(run.legs) == moves


def test_history_positions_vehicles_before_daily_peak():
    def make_day(seed):
        background = generate_random_trips(seed, 300, nodes=5)
        peak = generate_random_trips(seed, 60, nodes=3, within_s=300)
        return np.concatenate([background, peak + np.array([2400, 97, 90])])

    def compute_peak_served_share(**demand):
        overrides = REBALANCING_ON | {f"rides.demand.{key}": value for key, value in demand.items()}
        jobs = run_ride_scenario(
            build_grid_graph(), make_day(0), [0] * 80, max_wait="2min", overrides=overrides
        ).jobs
        return (jobs["status"][jobs["job_id"] >= 300] == "delivered").mean()

    yesterday = build_trip_log(make_day(1) - [86400, 0, 0])
    assert compute_peak_served_share(history=[yesterday]) > compute_peak_served_share() + 0.2


# Single decisions


def create_view(demand, nodes, block_m=1000, idle_s=0, job_count=1000):
    """Return a view of a street with `demand` at each node, and vehicles parked at `nodes` for `idle_s`."""
    network = build_test_network(build_line_graph(len(demand), block_m))
    vehicles = np.zeros(len(nodes), VEHICLE)
    vehicles["free_node"] = get_node_indices(network, nodes)
    vehicles["target"] = vehicles["first_stop"] = NONE
    vehicles["on_shift"] = True
    vehicles["shift_end_s"] = np.inf
    forecast = SimpleNamespace(expected_jobs=lambda *_: np.array(demand, float)[network.node_ids])
    return SimpleNamespace(
        network=network,
        vehicles=vehicles,
        predictors=SimpleNamespace(demand=forecast),
        job_count=job_count,
        now_s=float(idle_s),
    )


def count_vehicles_after_moves(view, **settings):
    """Return the number of vehicles at each node of `view` after one decision with `settings`."""
    nodes = view.vehicles["free_node"].copy()
    if decisions := Rebalancer(Rebalancing(**settings)).decide(view):
        assert len(set(decisions.moves[:, 0])) == len(decisions.moves)
        nodes[decisions.moves[:, 0]] = decisions.moves[:, 1]
    return np.bincount(view.network.node_ids[nodes], minlength=len(view.network)).tolist()


@pytest.mark.parametrize("request_count", [100, 10_000])
def test_scarce_vehicles_are_divided_in_proportion_to_demand(request_count):
    """Each end expects more requests than there are vehicles, so none is spare by a count of its zone."""
    view = create_view([3 * request_count, 0, 0, request_count], [3] * 12, block_m=2000)
    assert count_vehicles_after_moves(view, worth="100h") == [9, 0, 0, 3]


@pytest.mark.parametrize(("idle_s", "expected_counts"), [(0, [0, 1, 1]), (600, [1, 1, 0])])
def test_idleness_moves_a_vehicle_that_a_low_demand_rate_does_not(idle_s, expected_counts):
    view = create_view([1e-3, 1e-3, 0], [1, 2], block_m=9000, idle_s=idle_s, job_count=2)
    assert count_vehicles_after_moves(view) == expected_counts


def test_first_request_attracts_few_vehicles():
    view = create_view([5, 0, 0, 0, 0, 0, 0, 0, 0, 0], [9] * 50, idle_s=86400, job_count=1)
    assert 1 <= count_vehicles_after_moves(view)[0] <= 3


def test_target_nodes_follow_demand_within_a_zone():
    view = create_view([30, 10, 0, 0], [3] * 20)
    first_count, second_count, *_ = count_vehicles_after_moves(view, zones=2, worth="100h")
    assert first_count + second_count == 20
    assert first_count == pytest.approx(15, abs=1)


@pytest.mark.parametrize(("node", "wake_s"), [(0, 600), (3, 0)])
def test_ticks_may_be_skipped_only_after_a_decision_with_no_move(node, wake_s):
    rebalancer = Rebalancer(Rebalancing())
    rebalancer.decide(create_view([5, 0, 0, 0], [node]))
    assert rebalancer.wake_s == wake_s


@pytest.mark.parametrize("seed", range(10))
def test_moves_are_near_brute_force_optimum_when_driving_is_free(seed):
    """The greedy search is not exact. A gap of 0.02 equals 2% less coverage of every zone."""
    demand = np.random.default_rng(seed).uniform(1, 9, 5)
    drive_s = 100 * np.abs(np.arange(5)[:, None] - np.arange(5))
    proximity = np.where(drive_s, np.exp(-drive_s / 120) / 4, 1)

    def compute_objective(counts):
        return np.log(counts @ proximity) @ demand / demand.sum()

    placements = combinations_with_replacement(range(5), 8)
    optimum = max(compute_objective(np.bincount(nodes, minlength=5)) for nodes in placements)
    counts = count_vehicles_after_moves(create_view(demand, [0] * 8), worth="1000h")
    assert compute_objective(np.array(counts)) == pytest.approx(optimum, abs=0.02)
