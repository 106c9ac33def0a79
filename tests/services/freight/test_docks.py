"""Docks, driving hours and load splitting, against worked examples and an independent checker."""

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab import Decisions
from tests.support import freight_factory, freight_rule_checker, simulation_factory
from tests.support.freight_factory import HOUR_S, run_scenario

SHORT_DRIVING_LIMIT = {"drivers": {"max_drive": "250s", "short_rest": "1000s", "go_home_after": "none"}}


def test_single_load_has_expected_times_and_metrics():
    run = run_scenario(
        [(0, 2, 7)],
        [0],
        promised_time=simulation_factory.to_timestamp([1300]),
        overrides={"fleet.cost_per_hour": 0},
    )
    job = run.jobs.iloc[0]
    metrics = run.metrics["freight"]
    assert (job.at_pickup_s, job.pickup_s, job.at_dropoff_s, job.dropoff_s) == (200, 800, 1400, 2000)
    expected = {
        "loads": 1,
        "fill_rate": 1,
        "time_to_fill_mean_s": 0,
        "vehicle_km": 7,
        "empty_km_share": 2 / 7,
        "load_factor": 0.5,
        "tonne_km": 50,
        "cost_per_tonne_km": 0.8 * 7 / 50,
        "revenue": 120 + 0.2 * 50,
        "on_time_share": 0,
        "lateness_mean_s": 100,
        "total_lateness_s": 100,
        "broken_promises": 1,
        "dock_wait_mean_s": 0,
        "trucks_pushed": 0,
        "break_hours": 0,
        "early_share": 0,
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_load_is_on_time_if_truck_arrives_by_due_time():
    metrics = run_scenario([(0, 2, 7)], [0], promised_time=simulation_factory.to_timestamp([1400])).metrics[
        "freight"
    ]
    assert (metrics["on_time_share"], metrics["broken_promises"]) == (1, 0)


@pytest.mark.parametrize(
    ("docks", "pickups_s", "wait_s"), [(1, [700, 1400, 2100], 600), (2, [700, 800, 1400], 500 / 3)]
)
def test_trucks_queue_for_dock_in_arrival_order(docks, pickups_s, wait_s):
    run = run_scenario([(0, 3, 9), (0, 3, 8), (0, 3, 7)], [2, 1, 0], overrides={"sites.docks": docks})
    assert sorted(run.jobs["pickup_s"]) == pickups_s
    assert run.metrics["freight"]["dock_wait_mean_s"] == pytest.approx(wait_s)


def test_consecutive_stops_share_one_setup():
    run = run_scenario([(0, 1, 4), (0, 1, 4)], [0], {"name": "lane", "hold": "0s"})
    assert list(run.jobs["pickup_s"]) == [700, 800]
    assert list(run.jobs["dropoff_s"]) == [1800, 1900]


def test_early_truck_does_not_block_dock():
    run = run_scenario(
        [(0, 1, 4), (60, 1, 5)], [0, 0], ready_time=simulation_factory.to_timestamp([HOUR_S, 60])
    )
    assert list(run.jobs["pickup_s"]) == [HOUR_S, 760]


class AssignInPairs:
    def decide(self, view):
        return Decisions(assignments=[(job // 2, job) for job in view.new_jobs])


def test_truck_releases_dock_until_next_load_is_ready():
    loads = [(0, 0, 1), (0, 1, 2), (1500, 1, 3)]
    ready = simulation_factory.to_timestamp([0, 2 * HOUR_S, 1500])
    run = run_scenario(loads, [0, 1], f"{__name__}:AssignInPairs", ready_time=ready)
    assert list(run.jobs["pickup_s"]) == [600, 2 * HOUR_S, 2100]


class RecallTruck:
    """Sends three trucks to one dock, and unassigns the job of `truck` after five minutes."""

    every = 300

    def __init__(self, truck: int):
        self.truck = truck

    def decide(self, view):
        if view.now_s == 0:
            return Decisions(assignments=[(0, 0), (1, 1), (2, 2)])
        if view.now_s == 300:
            return Decisions(
                plans={self.truck: []}, rejections={self.truck: "recalled"}, moves=[(self.truck, 9)]
            )
        return None


@pytest.mark.parametrize(("truck", "leaves_s", "pickups_s"), [(0, 600, [1200, 1900]), (1, 300, [600, 1300])])
def test_recalled_truck_leaves_queue_immediately_and_dock_after_setup(truck, leaves_s, pickups_s):
    run = run_scenario(
        [(0, 3, 4), (0, 3, 5), (0, 3, 6)], [3, 2, 1], {"name": f"{__name__}:RecallTruck", "truck": truck}
    )
    assert list(run.jobs["pickup_s"].dropna()) == pickups_s
    assert run.legs.loc[run.legs["rebalancing"], "depart_s"].tolist() == [leaves_s]


def test_driver_rests_at_last_node_within_limit():
    run = run_scenario([(0, 0, 5)], [0], overrides=SHORT_DRIVING_LIMIT)
    assert simulation_factory.list_driven_legs(run) == [
        (0, 2, 700, 900),
        (2, 4, 1900, 2100),
        (4, 5, 3100, 3200),
    ]
    assert run.jobs["quoted_dropoff_s"][0] == 700 + 500 + 1000 + 600  # The quote ignores node positions.


def test_daily_rest_follows_daily_driving_limit():
    limits = {"max_drive": "200s", "short_rest": "50s", "max_daily_drive": "400s", "daily_rest": "2h"}
    run = run_scenario([(0, 0, 5)], [0], overrides={"drivers": limits | {"go_home_after": "none"}})
    assert simulation_factory.list_driven_legs(run) == [
        (0, 2, 700, 900),
        (2, 4, 950, 1150),
        (4, 5, 8350, 8450),
    ]
    assert run.jobs["quoted_dropoff_s"][0] == run.jobs["dropoff_s"][0]


def test_edge_longer_than_driving_limit_includes_rests():
    run = run_scenario(
        [(0, 0, 1)], [0], graph=simulation_factory.build_line_graph(3, 6000), overrides=SHORT_DRIVING_LIMIT
    )
    assert run.jobs["at_dropoff_s"][0] == 700 + 600 + 2 * 1000


def test_long_edge_after_short_edge_adds_no_extra_rest():
    graph = simulation_factory.build_street_graph(two_way=[(0, 1, 1000), (1, 2, 3500)])
    run = run_scenario([(0, 0, 2)], [0], graph=graph, overrides=SHORT_DRIVING_LIMIT)
    assert run.jobs["at_dropoff_s"][0] == 700 + 450 + 1000


def make_shippers_hire(policy):
    """Return the overrides under which shippers hire any truck, if `policy` gives them the choice."""
    return {"shippers.fussiness": -100} if policy.startswith("push") else {}


@pytest.mark.parametrize("policy", ["push-eligible", "lane"])
def test_load_posted_days_ahead_does_not_block_truck(policy):
    ready = simulation_factory.to_timestamp([48 * HOUR_S, 600])
    overrides = make_shippers_hire(policy) | {"demand.end": "2025-03-08 00:00"}
    run = run_scenario(
        [
            (0, 0, 1),
            (600, 0, 1),
        ],
        [0],
        policy,
        ready_time=ready,
        overrides=overrides,
    )
    assert run.jobs["status"].tolist() == ["delivered"] * 2
    assert run.jobs["assigned_s"][0] == 44 * HOUR_S


def test_idle_truck_returns_home():
    run = run_scenario([(0, 1, 4)], [0], overrides={"drivers.go_home_after": "1h"})
    assert simulation_factory.list_driven_legs(run)[-1] == (4, 0, 5400, 5800)  # Free at 1800 s.


class ReassignRandomly:
    """Unassigns the jobs that three random trucks have not picked up, and reassigns them at random."""

    every = 500

    def decide(self, view):
        rng = np.random.default_rng(int(view.now_s))
        if view.now_s > 20 * HOUR_S:
            return Decisions(assignments=[(job % len(view.vehicles), job) for job in view.open_jobs])
        trucks = rng.choice(len(view.vehicles), 3, replace=False).tolist()
        stops = {truck: view.plan(truck) for truck in trucks}
        movable_jobs = [stop // 2 for plan in stops.values() for stop in plan if stop % 2 == 0]
        plans = {
            truck: [stop for stop in plan if stop // 2 not in movable_jobs] for truck, plan in stops.items()
        }
        for job in rng.permutation([*movable_jobs, *view.open_jobs]).astype(int).tolist():
            plans[rng.choice(trucks)] += [2 * job, 2 * job + 1]
        return Decisions(plans)


@pytest.mark.parametrize("traffic", ["none", {}], ids=["still", "traffic"])
@pytest.mark.parametrize(
    "policy",
    ["nearest", "batch", "pool", "lane", "consolidate", "push-eligible", f"{__name__}:ReassignRandomly"],
)
def test_every_policy_respects_dock_and_driving_limits(policy, traffic):
    for seed in range(2):
        run = dispatchlab.run(
            freight_factory.make_congested_scenario(seed, policy) | {"traffic": traffic, "seed": seed}
        )
        assert run.metrics["freight"]["served_share"] > 0.3
        assert run.metrics["freight"]["unfinished"] == 0
        assert freight_rule_checker.compute_max_docked(run, 600) == 1
        assert 40 * 60 < freight_rule_checker.compute_max_driving_s(run, 20 * 60) <= 50 * 60 + 1e-3
        assert 100 * 60 < freight_rule_checker.compute_max_driving_s(run, 3 * HOUR_S) <= 2 * HOUR_S + 1e-3


def test_loads_are_split_by_requested_truck_count_and_capacity():
    run = run_scenario([(0, 1, 2)] * 3, [0] * 6, weight_t=[30, 50, 20], trucks_wanted=[3, 2, 1])
    assert list(run.jobs["job_id"]) == ["0/1", "0/2", "0/3", "1/1", "1/2", "1/3", "2"]
    assert list(run.jobs["parent_id"].fillna("")) == [*"000111", ""]
    assert list(run.jobs["size"]) == pytest.approx([10] * 3 + [50 / 3] * 3 + [20])
    assert (run.metrics["freight"]["jobs"], run.metrics["freight"]["loads"]) == (7, 3)


@pytest.mark.parametrize("policy", ["push-eligible", "lane", "consolidate"])
def test_infeasible_load_is_rejected_with_reason(policy):
    roads = simulation_factory.build_street_graph(
        one_way=[(9, 19, 1000)], two_way=[*((n, n + 1, 1000) for n in range(9)), (50, 51, 1000)]
    )
    loads = [(0, 1, 2), (0, 1, 2), (0, 1, 2), (0, 50, 2), (0, 1, 19), (0, 9, 8), (0, 1, 2)]
    columns = {
        "weight_t": [30, 9, 5, 5, 5, 5, 5],
        "splittable": ["no", "No", *["yes"] * 5],
        "truck_type": ["", "Tanker", "crane", "", "", "", "TANKER"],
        "pickup_by_time": simulation_factory.to_timestamp([*[9000] * 5, 60, 9000]),
    }
    trucks = simulation_factory.build_roster_table([0, 0], vehicle_type=["van", "tanker"])
    overrides = {"fleet.types": {"van": {}, "tanker": {"capacity": 8}}} | make_shippers_hire(policy)
    run = run_scenario(loads, trucks, policy, roads, overrides=overrides, **columns)
    assert list(run.jobs["reason"].fillna("")) == [
        *["too heavy for any truck, and cannot be split"] * 2,
        *(
            "no truck of the type it needs",
            "no road reaches it",
            "no road reaches it",
            "no vehicle in time",
            "",
        ),
    ]
    assert list(run.jobs["status"]) == ["rejected"] * 6 + ["delivered"]
    assert run.jobs["vehicle_id"].iloc[-1] == 1


@pytest.mark.parametrize("policy", ["push-id3", "lane", "consolidate"])
def test_empty_fleet_serves_no_loads(policy):
    run = run_scenario(
        [(0, 1, 2)], [0], policy, overrides={"fleet": {"size": 0}, "predictors.training_days": 1}
    )
    assert run.metrics["freight"]["fill_rate"] == 0
    assert list(run.jobs["reason"]) == ["no vehicles in the fleet"]


@pytest.mark.parametrize("policy", ["push-eligible", "consolidate"])
def test_later_loads_do_not_affect_earlier_legs(policy):
    full = freight_factory.make_congested_scenario(3, policy)
    truncated = freight_factory.make_congested_scenario(3, policy)
    table = full["freight"]["demand"]["file"]
    truncated["freight"]["demand"]["file"] = table[
        table["request_time"] < simulation_factory.to_timestamp(6 * HOUR_S)
    ]
    legs = [
        dispatchlab.run(scenario).legs.query("arrive_s < 21600").reset_index(drop=True)
        for scenario in (full, truncated)
    ]
    assert len(legs[0]) > 10
    pd.testing.assert_frame_equal(*legs)
