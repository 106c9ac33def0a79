"""A default never tightens a limit that was set, and it stays derived in a run's scenario.yaml."""

import math

import pandas as pd
import pytest
from ruamel.yaml import YAML

import dispatchlab
from dispatchlab.scenarios.runner import create_builder
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.scenarios.yaml_format import to_yaml
from tests.support import simulation_factory
from tests.support.scenario_factory import CENTRE, make_log, make_scenario, make_timed_log


def make_distant_pickup(riders, block_m=15_000):
    """Return a scenario with one request at 08:00, `block_m` metres from the only car, at 10 m/s."""
    scenario = simulation_factory.build_ride_scenario(
        simulation_factory.build_line_graph(3, block_m), [(28_800, 1, 2)], [0], "nearest"
    )
    scenario["rides"]["riders"] = riders
    scenario["rides"]["demand"] = {"file": scenario["rides"]["demand"]["file"]}
    return scenario


@pytest.mark.parametrize("riders", [{"max_wait": "40min"}, {"max_wait": "none"}, {"max_delay": "40min"}])
def test_default_limit_does_not_reject_pickup_within_set_limit(riders):
    assert dispatchlab.run(make_distant_pickup(riders)).jobs["pickup_s"].tolist() == [30_300]


@pytest.mark.parametrize("riders", [{}, {"max_wait": "40min", "max_delay": "20min"}, {"max_delay": "none"}])
def test_tighter_limit_rejects_pickup(riders):
    assert dispatchlab.run(make_distant_pickup(riders)).jobs["status"].tolist() == ["rejected"]


def test_default_drain_outlasts_set_wait_limit():
    jobs = dispatchlab.run(make_distant_pickup({"max_wait": "8h"}, block_m=120_000)).jobs
    assert jobs["dropoff_s"].tolist() == [28_800 + 12_000 + 30 + 12_000]


@pytest.mark.parametrize(
    ("riders", "expected_minutes"),
    [
        ({}, (10, 20)),
        ({"max_wait": "5min"}, (5, 20)),
        ({"max_delay": "14min"}, (10, 14)),
        ({"max_wait": "40min"}, (40, 50)),
        ({"max_delay": "40min"}, (30, 40)),
        ({"max_wait": "none"}, (math.inf, math.inf)),
        ({"max_detour": "30min", "boarding": "1min"}, (10, 41)),
        ({"max_wait": "40min", "boarding": "15min"}, (40, 55)),
    ],
)
def test_rider_limits_are_derived(riders, expected_minutes):
    derived = make_scenario("rides", {"rides.riders": riders}).validate().rides.riders
    assert (derived.max_wait / 60, derived.max_delay / 60) == expected_minutes


@pytest.mark.parametrize(
    ("overrides", "expected_minutes"),
    [
        ({}, 90),
        ({"meals.customers.promise": "2h"}, 165),
        ({"meals.customers.promise": "predicted"}, 90),
        ({"meals.overload.extra_promise": "1h"}, 105),
        ({"meals.customers": {"promise": "2h", "max_click_to_door": "90min"}}, 90),
    ],
)
def test_click_to_door_limit_is_derived(overrides, expected_minutes):
    customers = make_scenario("meals", overrides).validate().meals.customers
    assert customers.max_click_to_door / 60 == expected_minutes


def test_order_that_takes_longer_than_default_limit_is_delivered_within_its_promise():
    overrides = {"meals.kitchens": {"cook": "100min", "store_spread": 0, "order_spread": 0, "capacity": 99}}
    values = make_scenario("meals", overrides | {"meals.customers.promise": "3h"}).values
    assert dispatchlab.run(values).metrics["meals"]["on_time_share"] == 1


@pytest.mark.parametrize(
    ("overrides", "expected_count"),
    [
        ({}, 4),
        ({"meals.fleet.capacity": 2}, 4),
        ({"meals.fleet.capacity": 7}, 7),
        ({"meals.fleet.types": {"van": {"capacity": 20}, "bike": {}}}, 8),
        ({"meals.fleet.capacity": 7, "meals.policy": {"name": "bundle", "max_orders": 4}}, 4),
    ],
)
def test_bundle_size_is_derived(overrides, expected_count):
    assert make_scenario("meals", overrides).validate().meals.policy["max_orders"] == expected_count


@pytest.mark.parametrize("policy", ["lane", "consolidate"])
@pytest.mark.parametrize(("windows", "expected_status"), [({}, "delivered"), ({"pickup": "4h"}, "rejected")])
def test_default_pickup_window_stays_open_for_own_due_time(policy, windows, expected_status):
    loads = make_log()[:1].assign(promised_time=pd.Timestamp("2025-03-05 18:00"))
    overrides = {
        "freight.demand": {"file": loads},
        "freight.fleet.shifts": [{"start": "14:00", "end": "22:00"}],
        "freight.windows": windows,
        "freight.policy": policy,
    }
    jobs = dispatchlab.run(make_scenario("freight", overrides).values).jobs
    assert jobs["status"].tolist() == [expected_status]


def test_init_leaves_delay_limit_derived(tmp_path):
    make_log().drop(columns="weight_t").to_csv(tmp_path / "trips.csv", index=False)
    path = dispatchlab.init(tmp_path / "trips.csv", out=tmp_path / "scenario.yaml")
    scenario = ScenarioFile.open(path).apply_overrides({"rides.riders.max_wait": "40min"}).validate()
    assert scenario.rides.riders.max_delay == 3000


def reopen_as_written(file, directory):
    path = directory / "scenario.yaml"
    path.write_text(to_yaml(file.fill_defaults(file.validate()), str), encoding="utf-8")
    return ScenarioFile.open(path)


@pytest.mark.parametrize(
    ("service", "original", "overrides"),
    [
        ("meals", {}, {}),
        ("meals", {}, {"meals.fleet.capacity": 1}),
        ("meals", {}, {"meals.fleet.capacity": 8}),
        ("meals", {}, {"meals.fleet.types.car.share": 1}),
        ("meals", {"meals.fleet.types": {"bike": None, "car": {"capacity": 6}}}, {"meals.fleet.capacity": 1}),
        ("meals", {"meals.fleet.capacity": 4}, {"meals.fleet.types": {"bike": {}}}),
        ("meals", {}, {"meals.customers.promise": "9h"}),
        ("meals", {}, {"meals.policy.name": "batch"}),
        ("rides", {}, {"rides.riders.max_wait": "9h"}),
        ("rides", {}, {"rides.riders.max_delay": "40min", "rides.riders.boarding": "1min"}),
        ("rides", {"rides.riders.max_wait": "40min"}, {"rides.riders.max_wait": "5min"}),
        ("rides", {"rides.riders.max_delay": "20min"}, {"rides.riders.max_wait": "40min"}),
        ("rides", {}, {"rides.demand.generate.party_sizes.2": 1}),
        ("rides", {"rides.policy": "batch"}, {"rides.policy.name": "pool"}),
        ("rides", {"rides.policy": "pool"}, {"rides.policy.name": "reoptimise"}),
        ("rides", {"rides.policy": {"name": "batch", "every": "20s"}}, {"rides.policy.name": "pool"}),
        ("freight", {"network": {}}, {"network.city": "on"}),
        ("freight", {"network": {"speed_kph": 50}}, {"network.city": "on"}),
        ("freight", {}, {"freight.policy.name": "consolidate"}),
    ],
)
def test_override_has_same_effect_on_written_scenario(service, original, overrides, tmp_path):
    file = make_scenario(service, original)
    expected = file.apply_overrides(overrides).validate().model_dump()
    written = reopen_as_written(file, tmp_path)
    assert written.apply_overrides(overrides).validate().model_dump() == expected
    assert reopen_as_written(written, tmp_path).apply_overrides(overrides).validate().model_dump() == expected


def test_written_pickup_window_stays_derived(tmp_path):
    loads = make_log()[:1].assign(promised_time=pd.Timestamp("2025-03-05 18:00"))
    loads.to_csv(tmp_path / "loads.csv", index=False)
    file = make_scenario("freight", {"freight.demand": {"file": tmp_path / "loads.csv"}})
    (job,) = create_builder(reopen_as_written(file, tmp_path).validate()).build_inputs().jobs
    assert job["pickup_by_s"] - job["ready_s"] > 24 * 3600


def test_run_writes_every_default_and_keeps_derived_ones_derived(tmp_path):
    values = make_scenario("meals").values
    first = dispatchlab.run(values, out=tmp_path, report=False)
    path = tmp_path / "scenario.yaml"
    written = YAML(typ="safe").load(path.read_text(encoding="utf-8"))
    assert written["meals"]["fleet"]["types"]["bicycle"]["capacity"] == 3
    assert written["meals"]["customers"]["max_click_to_door"] == "90min"

    overrides = {"meals.fleet.capacity": 1}
    expected = dispatchlab.run(values, overrides=overrides).jobs
    assert not expected.equals(first.jobs)
    pd.testing.assert_frame_equal(dispatchlab.run(path, overrides=overrides).jobs, expected)

    written["meals"]["fleet"]["capacity"] = 1
    pd.testing.assert_frame_equal(dispatchlab.run(written).jobs, expected)


def test_fleet_from_log_reruns_from_written_scenario(tmp_path):
    log = make_timed_log().assign(driver_id=range(30), party_size=[6, 1] * 15)
    values = make_scenario("rides", {"rides.demand": {"file": log}, "rides.fleet": {"from_log": True}}).values
    first = dispatchlab.run(values, out=tmp_path, report=False)
    assert first.shifts["capacity"].max() == 6
    pd.testing.assert_frame_equal(dispatchlab.run(tmp_path / "scenario.yaml").shifts, first.shifts)


def test_charging_policy_defaults_are_filled_and_stay_derived(tmp_path):
    stations = [CENTRE | {"plug_count": 1, "power_kw": 50}]
    file = make_scenario("rides", {"rides.fleet.battery": {}, "charging.stations": stations})
    policy = file.apply_overrides({"charging.policy.buffer": "2h"}).validate().charging.policy
    assert (policy["name"], policy["buffer"], policy["target_soc"]) == ("forecast", "2h", 0.95)
    written = reopen_as_written(file, tmp_path).apply_overrides({"charging.policy.name": "threshold"})
    assert written.validate().charging.policy["target_soc"] == 0.8


def test_defaults_written_by_first_release_are_derived(shared):
    file = ScenarioFile.open(shared / "released/0.1.0/results/run/scenario.yaml")
    overrides = {"meals.fleet.capacity": 1, "rides.riders.max_wait": "40min", "rides.policy.name": "batch"}
    scenario = file.apply_overrides(overrides).validate()
    assert {vehicle_type.capacity for vehicle_type in scenario.meals.fleet.types.values()} == {None}
    assert scenario.rides.riders.max_delay == 3000
    assert scenario.rides.policy["every"] == "20s"
    assert file.validate().meals.fleet.types["bicycle"].capacity == 3
