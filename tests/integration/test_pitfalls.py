"""Regression tests for bugs that users of other simulators have reported."""

from itertools import permutations

import pytest

from dispatchlab import InputError
from tests.support.simulation_factory import (
    POLICIES,
    build_line_graph,
    build_ring_graph,
    build_street_graph,
    build_trip_log,
    list_driven_legs,
    run_ride_scenario,
)

every_policy = pytest.mark.parametrize("policy", POLICIES)


@every_policy
def test_oversized_party_is_rejected_with_reason(policy):
    log = build_trip_log([(0, 1, 2), (10, 1, 2)], party_size=[5, 4])
    jobs = run_ride_scenario(build_line_graph(), log, [0], policy).jobs
    assert jobs["status"].tolist() == ["rejected", "delivered"]
    assert jobs["reason"][0] == "larger than any vehicle"


@every_policy
def test_dead_end_does_not_trap_vehicles(policy):
    graph = build_street_graph(two_way=[(0, 1, 1000)], one_way=[(1, 2, 1000)])
    run = run_ride_scenario(graph, [(0, 1, 0), (1000, 1, 0)], [2, 0], policy)
    assert run.metrics["rides"]["served_share"] == 1
    assert set(run.shifts["start_node"]) == {0, 1}


@every_policy
def test_vehicle_follows_one_way_ring_to_upstream_dropoff(policy):
    run = run_ride_scenario(build_ring_graph(6), [(0, 3, 2)], [3], policy)
    assert list_driven_legs(run) == [(3, 2, 0, 500)]
    assert run.metrics["rides"]["vehicle_km"] == 5


@pytest.mark.parametrize(("request_s", "pickup_s"), [(199.5, 200), (200, 200), (200.5, 400)])
def test_request_at_instant_of_node_arrival_is_served_there(request_s, pickup_s):
    # Once past the junction, the car must go on to the next one and come back.
    run = run_ride_scenario(build_line_graph(), [(0, 0, 9), (request_s, 2, 9)], [0], "pool")
    assert run.jobs["pickup_s"].tolist() == [0, pickup_s]


@every_policy
def test_ride_may_have_same_origin_and_destination(policy):
    run = run_ride_scenario(build_line_graph(), [(0, 2, 2), (0, 2, 2)], [0], policy, boarding="15s")
    assert (run.jobs["dropoff_s"] >= run.jobs["pickup_s"] + 15).all()
    assert list_driven_legs(run) == [(0, 2, 0, 200)]


@pytest.mark.parametrize("gap_s", [0, 10])
def test_distance_is_independent_of_request_order_at_one_node(gap_s):
    for destinations in permutations([4, 6, 9]):
        trips = [(index * gap_s, 2, destination) for index, destination in enumerate(destinations)]
        assert run_ride_scenario(build_line_graph(), trips, [0], "pool").metrics["rides"]["vehicle_km"] == 9


def test_legs_are_independent_of_order_of_simultaneous_opposite_requests():
    runs = [
        run_ride_scenario(build_line_graph(), [(0, 4, end) for end in ends], [0, 9], "pool")
        for ends in permutations([1, 6, 9])
    ]
    assert all(list_driven_legs(run) == list_driven_legs(runs[0]) for run in runs)


def test_requests_in_adjacent_batches_share_one_pickup():
    run = run_ride_scenario(
        build_line_graph(), [(59, 3, 6), (61, 3, 6)], [0], {"name": "pool", "every": "60s"}
    )
    assert run.jobs["pickup_s"].tolist() == [360, 360]
    assert list_driven_legs(run) == [(0, 3, 60, 360), (3, 6, 360, 660)]


@pytest.mark.parametrize(("max_delay", "served"), [("90s", 1), ("120s", 2)])
def test_rider_is_not_inserted_if_boarding_violates_delay_limit(max_delay, served):
    # The first rider's own boarding takes 60 s of the limit. The second is on the way, and goes further.
    trips = [(0, 0, 5), (260, 2, 6)]
    limits = {"boarding": "60s", "alighting": "0s", "max_delay": max_delay}
    metrics = run_ride_scenario(build_line_graph(), trips, [0], "pool", **limits).metrics["rides"]
    assert (metrics["delivered"], metrics["broken_promises"]) == (served, 0)


@pytest.mark.parametrize(("max_detour", "detour_s"), [("60s", 0), ("none", 200)])
def test_unused_wait_does_not_become_detour(max_detour, detour_s):
    trips = [(0, 1, 9), (1, 0, 9)]
    graph = build_street_graph(two_way=[(0, 1, 500), (1, 2, 500), (2, 9, 9000)])
    jobs = run_ride_scenario(graph, trips, [1], "pool", max_wait="1h", max_detour=max_detour).jobs
    assert jobs["status"].tolist() == ["delivered"] * 2
    assert (jobs["dropoff_s"] - jobs["pickup_s"] - jobs["direct_s"]).tolist() == [detour_s, 0]


def test_wait_is_measured_from_request_not_batch():
    run = run_ride_scenario(build_line_graph(), [(59, 1, 2)], [0], {"name": "batch", "every": "60s"})
    assert run.jobs["assigned_s"][0] == 60
    assert run.metrics["rides"]["wait_mean_s"] == 101


@every_policy
def test_doubling_speeds_halves_wait_and_keeps_distance(policy):
    for speed_kph, wait_s in ((36, 300), (72, 150)):
        run = run_ride_scenario(
            build_line_graph(), [(0, 3, 7)], [0], policy, overrides={"network.speed_kph": speed_kph}
        )
        assert (run.metrics["rides"]["wait_mean_s"], run.metrics["rides"]["vehicle_km"]) == (wait_s, 7)


@every_policy
def test_empty_fleet_rejects_jobs_with_reason(policy):
    overrides = {"rides.fleet": {"size": 0}, "rides.rebalancing": True}
    run = run_ride_scenario(build_line_graph(), [(0, 1, 2)], [0], policy, overrides=overrides)
    assert run.metrics["rides"]["served_share"] == 0
    assert run.jobs["reason"].tolist() == ["no vehicles in the fleet"]


def test_log_without_usable_rows_raises_error_with_cause():
    with pytest.raises(InputError, match="too far from the map"):
        run_ride_scenario(build_line_graph(), [(0, 500, 600)], [0])


@every_policy
@pytest.mark.parametrize(("drain", "status", "share"), [("1h", "delivered", 1), ("0s", "unfinished", 0.5)])
def test_request_just_before_end_counts_in_served_share(policy, drain, status, share):
    run = run_ride_scenario(
        build_line_graph(), [(0, 0, 1), (3599, 2, 3)], [0], policy, overrides={"rides.demand.drain": drain}
    )
    assert run.jobs["status"].tolist() == ["delivered", status]
    assert run.metrics["rides"]["served_share"] == share


@every_policy
def test_unreachable_request_is_rejected_with_reason(policy):
    jobs = run_ride_scenario(
        build_line_graph(), [(0, 0, 1), (0, 9, 8), (0, 1, 2)], [0, 1], policy, max_wait="5min"
    ).jobs
    assert jobs["status"].tolist() == ["delivered", "rejected", "delivered"]
    assert jobs["reason"][1] == "no vehicle in time"
