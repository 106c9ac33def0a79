"""The behaviour of vehicles and riders."""

from dataclasses import replace

import numpy as np
import pytest

from dispatchlab import Decisions, dropoff, pickup
from dispatchlab.policies.nearest import Nearest
from dispatchlab.policies.pool import Pool
from dispatchlab.sim.inputs import Cutoff
from dispatchlab.sim.metrics import compute_common_metrics
from dispatchlab.sim.records import CANCELLED, DELIVERED
from tests.support import simulation_factory
from tests.support.simulation_factory import (
    POLICIES,
    ScriptedPolicy,
    build_line_graph,
    build_line_inputs,
    build_roster_table,
    build_trip_log,
    list_driven_legs,
    run_ride_scenario,
    run_simulation,
    to_timestamp,
)

every_policy = pytest.mark.parametrize("policy", POLICIES)


def list_legs(log):
    return log.build_leg_table()[["origin", "destination", "depart_s", "arrive_s"]].to_numpy().tolist()


def add_cancellations(inputs, *times_s):
    return replace(inputs, cutoffs=(Cutoff(np.array(times_s, float), CANCELLED, "changed plans", True),))


def test_vehicle_is_diverted_at_next_junction():
    run = run_ride_scenario(build_line_graph(), [(0, 0, 9), (250, 2, 8)], [0], "pool")
    assert list_driven_legs(run) == [(0, 3, 0, 300), (3, 2, 300, 400), (2, 8, 400, 1000), (8, 9, 1000, 1100)]


def test_idle_move_is_interrupted_by_assignment():
    inputs = build_line_inputs([(150, 1, 0)], [0])
    move_policy = ScriptedPolicy(
        {0: Decisions(moves=[(0, simulation_factory.get_node_indices(inputs.network, 9))])}
    )
    assert list_legs(run_simulation(inputs, Nearest(), move_policy)) == [
        [0, 2, 0, 200],
        [2, 1, 200, 300],
        [1, 0, 300, 400],
    ]


@pytest.mark.parametrize("table", [True, False], ids=["table", "hierarchy"])
def test_position_is_correct_on_route_longer_than_route_window(table):
    network = simulation_factory.build_test_network(build_line_graph(400, block_m=50), table)
    inputs = simulation_factory.build_ride_inputs(
        network, [(0, 0, 399), (1502, 300, 399)], simulation_factory.build_test_fleet(network, [0])
    )
    legs = [[0, 301, 0, 1505], [301, 300, 1505, 1510], [300, 399, 1510, 2005]]
    assert list_legs(run_simulation(inputs, Pool())) == legs


def test_slowdown_changes_actual_times_but_not_quoted_times():
    inputs = build_line_inputs([(0, 2, 5)], [0], max_wait="250s")
    log = run_simulation(simulation_factory.apply_slowdown(inputs, 1.5), Nearest())
    times = ["quoted_pickup_s", "quoted_dropoff_s", "planned_dropoff_s", "pickup_s", "dropoff_s"]
    assert log.build_job_table().loc[0, times].tolist() == [200, 500, 600, 300, 750]
    assert compute_common_metrics(log)["broken_promises"] == 1


def test_congestion_is_hidden_until_edge_is_completed():
    inputs = build_line_inputs([(0, 0, 4)], [0])
    node_ids = inputs.network.node_ids
    observations = {}
    is_congested = node_ids[inputs.network.router.edges["head"]] == 2

    def record_position(view):
        observations[view.now_s] = node_ids[view.vehicles["node"][0]], view.vehicles["at_s"][0]

    inputs = simulation_factory.apply_slowdown(inputs, np.where(is_congested, 3.0, 1.0))
    log = run_simulation(
        inputs, Nearest(), ScriptedPolicy({150: record_position, 350: record_position, 450: record_position})
    )
    assert observations == {150: (2, 200), 350: (2, 200), 450: (3, 500)}
    assert log.jobs["dropoff_s"].tolist() == [600]


def test_early_arrival_is_visible_to_platform():
    inputs = build_line_inputs([(60, 1, 2)], [0], max_wait="10s")
    move_policy = ScriptedPolicy(
        {0: Decisions(moves=[(0, simulation_factory.get_node_indices(inputs.network, 1))])}
    )
    log = run_simulation(simulation_factory.apply_slowdown(inputs, 0.5), Nearest(), move_policy)
    assert log.jobs["pickup_s"].tolist() == [60]


def test_cancellation_frees_vehicle_at_next_junction():
    log = run_simulation(
        add_cancellations(build_line_inputs([(0, 5, 9), (10, 1, 0)], [0]), 250, np.inf), Nearest()
    )
    assert log.jobs["status"].tolist() == [CANCELLED, DELIVERED]
    assert list_legs(log) == [[0, 3, 0, 300], [3, 1, 300, 500], [1, 0, 500, 600]]


def test_cancellation_is_ignored_after_pickup():
    assert (
        run_simulation(add_cancellations(build_line_inputs([(0, 1, 9)], [0]), 100), Nearest()).jobs["status"]
        == DELIVERED
    )


def test_reassigned_job_discards_previous_schedule():
    inputs = add_cancellations(
        build_line_inputs([(0, 1, 2), (0, 8, 9)], [0, 8], max_detour="1min"), 5, np.inf
    )
    script = {0: Decisions(assignments=[(0, 0), (0, 1)])}
    script[10] = Decisions(plans={0: [], 1: [pickup(1), dropoff(1)]})
    assert run_simulation(inputs, ScriptedPolicy(script)).jobs["pickup_s"][1] == 10


def test_rider_timeout_is_exponential_and_applies_only_before_assignment():
    unreachable_jobs = run_ride_scenario(
        build_line_graph(), [(0, 9, 0)] * 2000, [0], patience="5min", max_wait="5min"
    ).jobs
    assert (unreachable_jobs["reason"] == "ran out of patience").mean() == pytest.approx(
        1 - np.exp(-1), abs=0.035
    )
    assert (
        run_ride_scenario(build_line_graph(), [(0, 9, 0)], [0], patience="1s").jobs["status"][0]
        == "delivered"
    )


@every_policy
def test_booking_is_dispatched_ahead_and_picked_up_on_time(policy):
    run = run_ride_scenario(
        build_line_graph(), build_trip_log([(0, 3, 5)], ready_time=to_timestamp([1800])), [0], policy
    )
    assert run.jobs.loc[0, ["assigned_s", "pickup_s"]].tolist() == [1200, 1800]
    assert run.metrics["rides"]["wait_mean_s"] == 0


@every_policy
def test_jobs_are_assigned_only_during_shift(policy):
    cars = build_roster_table([0], shift_start=to_timestamp([600]), shift_end=to_timestamp([1200]))
    jobs = run_ride_scenario(
        build_line_graph(), [(500, 1, 2), (1150, 3, 4), (1200, 2, 3)], cars, policy, max_wait="10min"
    ).jobs
    assert jobs["status"].tolist() == ["delivered", "rejected", "rejected"]
    assert jobs["pickup_s"][0] == 700


@every_policy
def test_large_party_is_assigned_van_at_van_speed(policy):
    types = {"car": {"capacity": 4}, "van": {"capacity": 6, "speed_factor": 0.5}}
    log = build_trip_log([(0, 1, 2)], party_size=6)
    cars = build_roster_table([1, 4], vehicle_type=["car", "van"])
    run = run_ride_scenario(build_line_graph(), log, cars, policy, overrides={"rides.fleet.types": types})
    assert run.jobs.loc[0, ["vehicle_id", "pickup_s", "dropoff_s"]].tolist() == [1, 600, 800]
    assert run.metrics["rides"]["detour_mean_s"] == 0


@every_policy
def test_vehicle_freed_at_pickup_deadline_gets_job(policy):
    jobs = run_ride_scenario(build_line_graph(), [(0, 0, 3), (100, 3, 4)], [0], policy, max_wait="200s").jobs
    assert jobs["pickup_s"].tolist() == [0, 300]


def test_one_decision_covers_simultaneous_events():
    calls = []

    class RecordingPolicy(Nearest):
        def decide(self, view):
            calls.append((view.now_s, view.new_jobs, view.freed))
            return super().decide(view)

    run_simulation(build_line_inputs([(0, 0, 1), (100, 1, 2), (100, 9, 7)], [0, 9]), RecordingPolicy())
    assert calls == [(0, [0], [0, 1]), (100, [1, 2], [0]), (200, [], [0]), (300, [], [1])]


def test_two_policies_share_one_fleet():
    inputs = build_line_inputs([(0, 0, 2), (0, 2, 4), (0, 4, 6)], [0])
    inputs.jobs["policy_index"] = [1, 0, 1]
    assert run_simulation(inputs, Nearest(), Nearest()).jobs["pickup_s"].tolist() == [800, 200, 1200]
