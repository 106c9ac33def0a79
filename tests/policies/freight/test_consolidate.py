"""Policies for a dedicated fleet, `lane` and `consolidate`, and Huawei's instances."""

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab import InputError
from dispatchlab.inputs.fleet.staffing import Staffing
from dispatchlab.scenarios.runner import create_builder
from dispatchlab.scenarios.scenario_file import ScenarioFile
from tests.support import freight_factory, freight_rule_checker, simulation_factory
from tests.support.freight_factory import HOUR_S, make_instance_scenario, run_scenario, write_instance

TWO_WAY_ROUTES = [("A", "B", 10), ("B", "A", 10)]


def test_split_order_has_expected_times(tmp_path):
    directory = write_instance(tmp_path, [(17, 1, 2, "22:30:00", "02:30:00", "A", "B")], TWO_WAY_ROUTES)
    run = dispatchlab.run(make_instance_scenario(directory, "lane"))
    jobs = run.jobs
    start_s = 22.5 * HOUR_S + 1200 * (run.shifts["start_node"][0] == "B")
    assert jobs[["job_id", "parent_id", "size"]].values.tolist() == [
        ["0000/1", "0000", 15],
        ["0000/2", "0000", 3],
    ]
    assert list(jobs["promised_s"]) == [26.5 * HOUR_S] * 2
    first_s = start_s + 1800 + 3600 + 1200
    last_s = first_s + 1800 + 3600 + 1200 + 1800 + 720 + 1200
    assert list(jobs["at_dropoff_s"]) == [first_s, last_s]
    assert run.metrics["freight"]["total_lateness_s"] == last_s - 26.5 * HOUR_S


def test_disconnected_site_is_rejected_and_missing_pair_uses_shortest_path(tmp_path):
    routes = [*TWO_WAY_ROUTES, ("B", "C", 5), ("C", "B", 5), ("A", "D", 1)]
    orders = [(1, 0, 0, "08:00:00", "12:00:00", "A", site) for site in "CDE"]
    run = dispatchlab.run(make_instance_scenario(write_instance(tmp_path, orders, routes)))
    assert list(run.jobs["reason"].fillna("")) == ["", "no road reaches it", "no road reaches it"]
    assert run.legs["distance_m"].iloc[-1] == 15_000


def test_instance_trucks_keep_capacity_under_new_staffing(tmp_path):
    directory = write_instance(tmp_path, [(1, 0, 0, "08:00:00", "12:00:00", "A", "B")], TWO_WAY_ROUTES)
    builder = create_builder(ScenarioFile.open(make_instance_scenario(directory)).validate())
    assert list(builder.apply_staffing(Staffing(2, ((6, 8, 2),))).build_inputs().fleet.capacity) == [15, 15]


def test_invalid_instance_error_names_cause(tmp_path):
    directory = write_instance(tmp_path, [(1, 0, 0, "08:00:00", "noon", "A", "B")], TWO_WAY_ROUTES)
    with pytest.raises(InputError, match="committed_completion_time is 'noon'"):
        dispatchlab.run(make_instance_scenario(directory))
    with pytest.raises(InputError, match="has 0 files of orders"):
        dispatchlab.run(make_instance_scenario(tmp_path))
    with pytest.raises(InputError, match=r"defines its own 'sites\.docks'"):
        dispatchlab.run(make_instance_scenario(directory), overrides={"freight.sites.docks": 2})


def test_lane_waits_one_hour_or_until_truck_is_full():
    loads = [(0, 1, 4), (1800, 1, 4), (4000, 1, 4), (100, 2, 5), (200, 2, 5)]
    run = run_scenario(loads, [0, 3, 9], "lane", weight_t=[5, 5, 5, 12, 8])
    jobs = run.jobs.sort_values("job_id")
    assert list(jobs["assigned_s"]) == [3600, 3600, 7560, 240, 240]
    assert list(jobs["vehicle_id"])[:2] == [0, 0]


@pytest.mark.parametrize("solver", ["auto", "dp", "annealing", "ortools"])
def test_consolidate_combines_part_loads_and_takes_return_load(solver):
    loads = [(0, 0, 9), (1500, 2, 7), (2000, 9, 0), (2500, 1, 8)]
    policy = {"name": "consolidate", "solver": solver}
    run = run_scenario(loads, [0, 0, 0], policy, weight_t=[6, 6, 15, 6], overrides={"windows.pickup": "8h"})
    assert [leg[1] for leg in simulation_factory.list_driven_legs(run)] == [1, 2, 7, 8, 9, 0]
    assert run.metrics["freight"]["on_time_share"] == 1


def test_consolidate_defers_load_only_while_it_has_slack():
    due = simulation_factory.to_timestamp([4 * HOUR_S, 1800])
    jobs = run_scenario([(0, 0, 2), (0, 9, 7)], [0, 9], "consolidate", promised_time=due, weight_t=2).jobs
    assert 2 * HOUR_S < jobs["assigned_s"][0] < 3 * HOUR_S
    assert jobs["assigned_s"][1] == 0
    assert (jobs["dropoff_s"] <= jobs["promised_s"]).all()


def test_consolidate_dispatches_load_without_deadline_after_hold():
    assert (
        run_scenario([(0, 0, 2)], [0], "consolidate", overrides={"windows.pickup": "none"}).jobs[
            "assigned_s"
        ][0]
        == 12 * HOUR_S
    )


def test_consolidate_drives_less_than_lane_with_sampled_candidates():
    lane, consolidate = (
        dispatchlab.run(freight_factory.make_congested_scenario(2, policy, truck_count=150)).metrics[
            "freight"
        ]
        for policy in ("lane", "consolidate")
    )
    assert consolidate["served_share"] == 1
    assert consolidate["vehicle_km"] < 0.8 * lane["vehicle_km"]


def test_consolidate_is_deterministic():
    first, second = (
        dispatchlab.run(freight_factory.make_congested_scenario(1, "consolidate")).legs for _ in range(2)
    )
    pd.testing.assert_frame_equal(first, second)


def verify_and_measure(run, directory):
    """Verify `run` against the instance in `directory`.

    Return its km and its arrival and drop-off lateness.
    """
    orders = pd.read_csv(next(directory.glob("[0-9]*.csv")), dtype={"order_id": str}).set_index("order_id")
    routes = pd.read_csv(directory.parent / "route_info.csv").set_index(
        ["start_factory_id", "end_factory_id"]
    )
    driven_routes = routes.loc[list(zip(run.legs["origin"], run.legs["destination"], strict=True))]
    assert np.allclose(run.legs["arrive_s"] - run.legs["depart_s"], driven_routes["time"])
    assert run.legs["load"].max() <= 15

    jobs = run.jobs.assign(order=run.jobs["parent_id"].fillna(run.jobs["job_id"]))
    job_orders = orders.loc[jobs["order"]]
    assert (jobs["status"] == "delivered").all()
    assert jobs.groupby("order")["size"].sum().to_dict() == orders["demand"].to_dict()
    assert (jobs["parent_id"].notna() == (job_orders["demand"].to_numpy() > 15)).all()
    assert np.allclose(jobs[["loading_s", "unloading_s"]].T, 240 * jobs["size"])
    assert (
        jobs[["origin", "destination"]].values.tolist()
        == job_orders[["pickup_id", "delivery_id"]].values.tolist()
    )
    assert freight_rule_checker.compute_max_docked(run, 1800) <= 6

    due_s = pd.to_timedelta(orders["creation_time"]).dt.total_seconds() + 4 * HOUR_S
    last_s = jobs.groupby("order")[["at_dropoff_s", "dropoff_s"]].max()
    return driven_routes["distance"].sum(), *last_s.sub(due_s, axis=0).clip(lower=0).sum()


@pytest.mark.parametrize("number", [1, 17, 33, 57])
def test_consolidate_drives_20_percent_less_than_lane_without_more_lateness(shared, number):
    directory = shared / f"data/freight/huawei/instance_{number}"
    runs = [dispatchlab.run(make_instance_scenario(directory, policy)) for policy in ("lane", "consolidate")]
    (lane_km, *lane_late_s), (km, *late_s) = (verify_and_measure(run, directory) for run in runs)
    assert km <= 0.8 * lane_km
    assert np.all(np.array(late_s) <= lane_late_s)
    metrics = runs[1].metrics["freight"]
    assert (metrics["vehicle_km"], metrics["total_lateness_s"]) == pytest.approx((km, late_s[0]))


def test_huawei_scenario_serves_all_loads(shared):
    metrics = dispatchlab.run(shared / "scenarios/huawei.yaml").metrics["freight"]
    assert (metrics["loads"], metrics["served_share"]) == (1000, 1)
