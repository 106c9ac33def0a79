"""Capacities in several dimensions, service times by load, and the served share by load."""

from urllib.parse import quote

import numpy as np
import pytest

import dispatchlab
from dispatchlab import InputError
from tests.support.operation_factory import (
    PRIMARY_DIMENSIONS,
    SERVICE_POLICIES,
    list_minutes,
    make_depot_log,
    make_line_scenario,
    run_line,
    run_policy,
)

VAN = {"capacity": {"seats": 8, "wheelchairs": 1}}


def test_second_wheelchair_waits_for_free_space():
    jobs = {"order_id": ["a", "b", "c"], "dropoff_node": [5, 6, 5], "wheelchairs": ["yes", 1, ""]}
    result = run_line("rides", jobs, VAN).jobs
    assert list_minutes(result["pickup_s"]) == [0, 10, 0]
    assert result["size_wheelchairs"].tolist() == [1, 1, 0]


def test_results_show_served_share_by_party_size_and_load(tmp_path):
    jobs = {"dropoff_node": [1, 2, 3, 4], "party_size": [1, 1, 2, 9], "wheelchairs": [0, 2, 0, 0]}
    dispatchlab.run(make_line_scenario("rides", jobs, VAN), out=tmp_path)
    run = dispatchlab.load(tmp_path)
    assert run.by_load[["dimension", "max_load", "jobs", "delivered"]].to_numpy().tolist() == [
        ["seats", 1, 2, 1],
        ["seats", 2, 1, 1],
        ["seats", 9, 1, 0],
        ["wheelchairs", 0, 3, 2],
        ["wheelchairs", 2, 1, 0],
    ]
    assert quote("wheelchairs: 2,1,0.0%", safe=",:") in (tmp_path / "report.html").read_text("utf-8")
    assert dispatchlab.run(tmp_path / "scenario.yaml").jobs.equals(run.jobs)


def test_type_without_dimension_has_no_capacity_in_it():
    fleet = VAN | {"types": {"car": {"capacity": 4}, "van": {}}, "size": 2}
    run = run_line("rides", {"dropoff_node": [5, 6], "wheelchairs": 1}, fleet)
    assert set(run.jobs["vehicle_id"]) == set(run.shifts.query("vehicle_type == 'van'")["vehicle_id"])


@pytest.mark.parametrize(
    ("service", "service_time_s", "expected_dropoff", "expected_end"),
    [
        ("rides", None, 11, 17),
        ("rides", 60, 6, 7),
        ("meals", None, 5, 11),
        ("meals", 60, 5, 6),
        ("freight", None, 11, 17),
        ("freight", 60, 11, 12),
    ],
)
def test_service_time_follows_load_or_log(service, service_time_s, expected_dropoff, expected_end):
    jobs = {"dropoff_node": [5], "crates": 2, "service_time_s": service_time_s}
    run = run_line(service, jobs, {"capacity": {"crates": 3}, "handling_per_unit": {"crates": "3min"}})
    assert list_minutes(run.jobs["dropoff_s"]) == [expected_dropoff]
    assert run.metrics[service]["vehicle_hours"] * 60 == pytest.approx(expected_end)


def test_freight_is_split_by_its_binding_dimension():
    jobs = {"dropoff_node": [1, 2], "weight_t": [0.6, 1.5], "volume_m3": [7.5, 1]}
    result = run_line("freight", jobs, {"capacity": {"weight_kg": 1000, "volume_m3": 3}}).jobs
    assert result["size"].tolist() == pytest.approx([0.2] * 3 + [0.75] * 2)
    assert result["size_volume_m3"].tolist() == [2.5] * 3 + [0.5] * 2
    assert (result["status"] == "delivered").all()


def test_rows_of_one_load_add_up_in_every_dimension():
    jobs = {"order_id": "a", "dropoff_node": 1, "weight_t": [1, 2], "volume_m3": [0.5, 2]}
    result = run_line("freight", jobs, {"capacity": {"volume_m3": 3}}).jobs
    assert result[["size", "size_volume_m3"]].to_numpy().tolist() == [[3, 2.5]]


def test_variants_read_their_own_dimensions():
    scenario = make_line_scenario("rides", {"dropoff_node": [1, 2, 3, 4, 5], "WC": 2})
    with_column = {"rides.fleet.capacity": {"wc": 1}}
    variants = {"plain": {}, "limited": with_column}
    study = dispatchlab.compare(scenario | {"variants": variants}, replications=2, workers=1)
    assert study.replications.groupby("variant")["rides.served_share"].mean().to_dict() == {
        "plain": 1,
        "limited": 0,
    }


@pytest.mark.parametrize(
    ("fleet", "wheelchairs", "expected_message"),
    [
        ({"capacity": {"wheelchair": 1}}, 0, "capacity for 'wheelchair', but the demand has no column"),
        ({"capacity": {"passengers": 8}}, 0, "Name the main dimension seats"),
        ({"capacity": {"seats": 0}}, 0, r"capacity\.seats is 0"),
        ({"capacity": {"wheelchairs": -1}}, 0, r"capacity\.wheelchairs is -1"),
        ({"capacity": {"a": 1, "b": 1, "c": 1}}, 0, "limit is 2 dimensions besides seats"),
        ({"handling_per_unit": {"seat": "5s"}}, 0, "'seat', which no capacity names"),
        (VAN, "manual", "wheelchairs is 'manual'. Write a number"),
    ],
)
def test_invalid_dimension_is_refused(fleet, wheelchairs, expected_message):
    with pytest.raises(InputError, match=expected_message):
        run_line("rides", {"dropoff_node": [1], "wheelchairs": wheelchairs}, fleet)


@pytest.mark.parametrize(("service", "policy"), SERVICE_POLICIES)
def test_no_policy_exceeds_capacity_in_any_dimension(service, policy):
    random = np.random.default_rng(1)
    log = make_depot_log(1).assign(a=random.integers(0, 3, 30), b=random.integers(0, 2, 30))
    primary = PRIMARY_DIMENSIONS[service]
    capacities = {"x": {primary: 4, "a": 4, "b": 1}, "y": {primary: 6, "a": 2, "b": 2}}
    fleet = {"types": {name: {"capacity": capacity} for name, capacity in capacities.items()}}
    run = run_policy(service, policy, log, fleet)
    jobs = run.jobs.query("status == 'delivered'")
    assert len(jobs) >= 10
    type_names = run.shifts.set_index("vehicle_id")["vehicle_type"]
    for job in jobs.itertuples():
        is_aboard = (jobs["pickup_s"] <= job.pickup_s) & (jobs["dropoff_s"] > job.pickup_s)
        loads = jobs.loc[
            is_aboard & (jobs["vehicle_id"] == job.vehicle_id), ["size", "size_a", "size_b"]
        ].sum()
        assert (loads.to_numpy() <= list(capacities[type_names[job.vehicle_id]].values())).all()


def test_check_counts_jobs_that_are_too_large_in_any_dimension():
    scenario = make_line_scenario("rides", {"dropoff_node": [1, 2], "wheelchairs": [1, 2]}, VAN)
    assert dispatchlab.check(scenario).demand["too_large"].tolist() == [1]
