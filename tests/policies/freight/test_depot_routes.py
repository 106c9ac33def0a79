"""The `depot-routes` policy."""

import pandas as pd
import pytest

import dispatchlab
from dispatchlab.policies.freight.depot_routes import NO_DEPOT
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.studies.calibration.space import list_rules
from dispatchlab.studies.calibration.study import plan_calibration
from tests.support.operation_factory import list_minutes, run_line

POLICY = {"name": "depot-routes", "hold": "0s", "margin": "0s"}


def test_trips_have_least_distance_within_capacity():
    jobs = {"dropoff_node": [2, 9, 3, 10], "volume_m3": 1.5}
    run = run_line("freight", jobs, {"capacity": {"volume_m3": 3}, "reload_time": "5min"}, policy=POLICY)
    assert run.metrics["freight"]["vehicle_km"] == 2 * 3 + 2 * 10
    assert run.metrics["freight"]["on_time_share"] == 1


def test_slots_set_order_of_stops_and_delay_departure():
    jobs = {
        "dropoff_node": [4, 10],
        "delivery_start_time": ["10:16", "10:10"],
        "promised_time": ["10:17", "10:11"],
    }
    run = run_line("freight", jobs, policy=POLICY)
    assert list_minutes(run.jobs["dropoff_s"]) == [136, 130]
    assert list_minutes(run.jobs["pickup_s"]) == [120, 120]


def test_later_order_joins_trip_that_has_not_started():
    jobs = {"request_time": ["08:00", "08:20"], "dropoff_node": [10, 5]}
    run = run_line("freight", jobs, policy=POLICY | {"hold": "30min"})
    assert list_minutes(run.jobs["pickup_s"]) == [30, 30]
    assert run.metrics["freight"]["vehicle_km"] == 20


def test_order_gets_type_of_truck_that_it_needs():
    jobs = {"dropoff_node": [5, 6], "truck_type": ["chilled", "dry"]}
    run = run_line("freight", jobs, {"size": 2, "types": {"dry": {}, "chilled": {}}}, policy=POLICY)
    type_names = run.shifts.set_index("vehicle_id")["vehicle_type"]
    assert type_names[run.jobs["vehicle_id"]].tolist() == ["chilled", "dry"]


def test_orders_that_cannot_be_served_are_rejected_with_reason():
    jobs = {"pickup_node": [0, 0, 3], "dropoff_node": [5, 30, 4], "promised_time": "08:20"}
    reasons = run_line("freight", jobs, policy=POLICY).jobs["reason"]
    assert reasons.fillna("").tolist() == ["", "no vehicle in time", NO_DEPOT]


def test_grocery_orders_are_delivered_in_their_slots(shared):
    run = dispatchlab.run(shared / "scenarios/grocery.yaml")
    orders = pd.read_csv(shared / "cases/operations/grocery.csv", index_col="order_id")
    jobs = run.jobs.set_index(run.jobs["job_id"].astype(int)).loc[orders.index]
    delivered = pd.Timestamp("2025-03-14") + pd.to_timedelta(jobs["dropoff_s"].round(3), "s")
    start, end = (pd.to_datetime(orders[f"delivery_window_{edge}"]) for edge in ("start", "end"))
    assert delivered.between(start, end).sum() == 200
    trips = orders[["weight_kg", "volume_m3"]].groupby([jobs["vehicle_id"], jobs["pickup_s"]]).sum()
    assert (trips.max() <= [1000, 3 + 1e-9]).all()
    assert set(run.legs.groupby("vehicle_id")["destination"].last()) == set(run.shifts["start_node"])
    assert run.legs["distance_m"].sum() <= 145_000


def test_cost_is_labelled_with_working_period():
    run = dispatchlab.run("grocery", overrides={"freight.policy.effort": 0.05})
    assert run.about["period_s"] == run.jobs["promised_s"].max() - run.jobs["requested_s"].min()


def simulate_grocery_log():
    """Return a quick run of the built-in scenario, and its orders with their simulated outcomes."""
    first = dispatchlab.run("grocery", overrides={"freight.policy.effort": 0.05})
    orders = pd.read_csv(ScenarioFile.open("grocery").validate().freight.demand.file, index_col="order_id")
    jobs = first.jobs.set_index(first.jobs["job_id"].astype(int))
    for event in ("pickup", "dropoff"):
        orders[f"{event}_time"] = pd.Timestamp("2025-03-14") + pd.to_timedelta(
            jobs[f"{event}_s"].round(), "s"
        )
    return first, orders.assign(driver_id=jobs["vehicle_id"])


def test_calibration_tries_depot_routes_for_fleet_with_depots():
    values = ScenarioFile.open("grocery").values
    section = {key: value for key, value in values["freight"].items() if key != "policy"}
    section["demand"] = {"file": simulate_grocery_log()[1]}
    plan = plan_calibration(ScenarioFile.open(values | {"freight": section}))
    rules = list_rules(plan.runners[plan.baseline], plan.tests[plan.baseline][0], section)
    assert "depot-routes" in [rule.settings["policy.name"] for rule in rules]


@pytest.mark.parametrize("has_drivers", [True, False])
def test_later_stops_of_logged_routes_do_not_slow_speeds(has_drivers):
    first, orders = simulate_grocery_log()
    overrides = {"freight.policy.effort": 0.05}
    if has_drivers:
        overrides |= {"freight.fleet": {"from_log": True, "capacity": 1}}
    else:
        del orders["driver_id"]
    second = dispatchlab.run("grocery", overrides=overrides | {"freight.demand.file": orders})
    assert second.metrics["freight"]["served_share"] > 0.8
    expected_kph = first.metrics["freight"]["mean_speed_kph"]
    assert second.metrics["freight"]["mean_speed_kph"] == pytest.approx(expected_kph, rel=0.15)
