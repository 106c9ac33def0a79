"""Returns to the depot, reloads and rostered breaks."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from dispatchlab import InputError
from dispatchlab.runtime.errors import AuditError
from dispatchlab.scenarios.runner import create_builder
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.sim.audit import audit_log
from tests.support.operation_factory import (
    EIGHT_S,
    SERVICE_POLICIES,
    list_minutes,
    make_depot_log,
    make_line_scenario,
    run_line,
    run_policy,
)
from tests.support.scenario_factory import make_scenario

SERVICES = ["rides", "meals", "freight"]
RETURN = {"return_to_depot": True, "shifts": [{"start": "08:00", "end": "08:30"}], "cost_per_km": 1}
BREAKS = {"breaks": {"after": "30min", "duration": "10min"}, "shifts": [{"start": "08:00", "end": "09:10"}]}


@pytest.mark.parametrize("service", SERVICES)
def test_vehicle_leaves_for_depot_at_last_moment(service):
    jobs = {
        "request_time": ["08:00", "08:12", "09:00"],
        "pickup_node": [0, 10, 0],
        "dropoff_node": [10, 15, 1],
    }
    run = run_line(service, jobs, RETURN)
    # The second job would end at 08:17, and 15 minutes from the depot.
    assert run.jobs["status"].tolist() == ["delivered", "rejected", "rejected"]
    assert list_minutes(run.legs["depart_s"]) == [0, 20]
    assert run.legs["destination"].tolist() == [10, 0]
    assert run.metrics[service]["overtime_hours"] == 0


def test_vehicle_returns_when_work_is_over_and_drive_is_charged():
    fleet = {"return_to_depot": True, "cost_per_km": 1, "cost_per_hour": 60}
    run = run_line("rides", {"dropoff_node": [10]}, fleet)
    assert list_minutes(run.legs["arrive_s"]) == [10, 20]
    assert run.metrics["rides"]["cost"] == pytest.approx(20 + 20)


def test_each_visit_to_depot_takes_one_reload_time():
    jobs = {"order_id": list("abc"), "dropoff_node": [3, 4, 9]}
    run = run_line("freight", jobs, {"capacity": 2, "reload_time": "15min"})
    assert sorted(list_minutes(run.jobs["pickup_s"])) == [15, 15, 15 + 8 + 15]


def test_courier_is_reloaded_at_depot():
    jobs = {"request_time": ["08:00", "08:20"], "dropoff_node": [10, 4]}
    fleet = {"reload_time": "5min", "shifts": [{"start": "08:00", "end": "10:00"}]}
    assert list_minutes(run_line("meals", jobs, fleet).jobs["pickup_s"]) == [5, 20 + 10 + 5]


@pytest.mark.parametrize("service", SERVICES)
def test_job_that_would_overlap_break_follows_it(service):
    jobs = {"request_time": ["08:20", "08:26"], "pickup_node": [0, 5], "dropoff_node": [5, 10]}
    run = run_line(service, jobs, BREAKS)
    assert list_minutes(run.jobs["pickup_s"]) == [20, 40]
    assert list_minutes(run.breaks.loc[0, ["start_s", "end_s"]].astype(float)) == [30, 40]
    assert run.metrics[service]["break_hours"] == pytest.approx(1 / 6)


def test_breaks_are_staggered_without_adding_one():
    fleet = {
        "size": 2,
        "breaks": {"after": "4h", "duration": "30min"},
        "shifts": [{"start": "08:00", "end": "15:30"}],
    }
    run = run_line("rides", {"request_time": ["08:00", "15:00"], "dropoff_node": 1}, fleet)
    assert list_minutes(run.breaks["start_s"]) == [240, 210]


def test_vehicle_returns_before_break_that_ends_its_shift():
    fleet = RETURN | BREAKS | {"shifts": [{"start": "08:00", "end": "08:45"}]}
    run = run_line("rides", {"request_time": ["08:00", "09:00"], "dropoff_node": 10}, fleet)
    assert list_minutes(run.legs["arrive_s"]) == [10, 30]
    assert list_minutes(run.breaks["start_s"]) == [30]


def test_return_needs_depot():
    with pytest.raises(InputError, match=r"return_to_depot is true.*the fleet has no depot"):
        make_scenario("rides", {"rides.fleet.return_to_depot": True}).validate()


@pytest.mark.parametrize(
    ("fault", "expected_message"),
    [
        ("return", "did not return to its depot"),
        ("reload", "less than its reload time"),
        ("short", "break that is too short"),
        ("driving", "drove during a break"),
        ("missed", "was idle and took no break"),
    ],
)
def test_audit_rejects_violated_duty(fault, expected_message):
    jobs = {"order_id": list("ab"), "dropoff_node": [3, 4]}
    scenario = make_line_scenario("freight", jobs, RETURN | BREAKS | {"capacity": 1, "reload_time": "1min"})
    builder = create_builder(ScenarioFile.open(scenario).validate())
    log = builder.simulate(builder.build_inputs())
    breaks = log.inputs.fleet.breaks.copy()
    break_times_s = {"short": (1800, 1900), "driving": (0, 600), "missed": (np.nan, np.nan)}
    breaks["start_s"], breaks["end_s"] = EIGHT_S + np.array(break_times_s.get(fault, (1800, 2400)))
    fleet = log.inputs.fleet._replace(breaks=breaks, reload_s=120 if fault == "reload" else 60)
    legs = log.legs[:-1] if fault == "return" else log.legs
    with pytest.raises(AuditError, match=expected_message):
        audit_log(replace(log, legs=legs, inputs=replace(log.inputs, fleet=fleet)))


@pytest.mark.parametrize(
    ("service", "policy", "traffic"),
    [
        *((*pair, "none") for pair in SERVICE_POLICIES),
        *(("rides", "pool", "on"), ("meals", "bundle", "on"), ("freight", "depot-routes", "on")),
    ],
)
def test_every_policy_keeps_breaks_and_returns(service, policy, traffic):
    log = make_depot_log(3)
    log["request_time"] += pd.to_timedelta(np.arange(30), "min")
    fleet = {
        "return_to_depot": True,
        "breaks": {"after": "35min", "duration": "8min"},
        "shifts": [{"start": "07:45", "end": "09:00"}],
        **({} if service == "rides" else {"reload_time": "2min"}),
    }
    exact_times = (
        {"meals.kitchens.cook": "3min", "predictors.delivery_time": "oracle"} if service == "meals" else {}
    )
    run = run_policy(service, policy, log, fleet, {"traffic": traffic} | exact_times)
    assert run.metrics[service]["delivered"] >= 8
    assert set(run.legs.groupby("vehicle_id")["destination"].last()) == set(run.shifts["start_node"])
    breaks = run.breaks[run.breaks["due_s"] < 9 * 3600]
    assert len(breaks) == 6
    overlaps = breaks.merge(run.legs, on="vehicle_id").query(
        "depart_s < end_s - 1e-3 and arrive_s > start_s + 1e-3"
    )
    assert overlaps.empty
    if traffic == "none":
        assert breaks["start_s"].tolist() == pytest.approx(breaks["due_s"].tolist(), abs=1e-3)
        assert run.legs["arrive_s"].max() <= 9 * 3600 + 1e-3


def test_result_describes_duties():
    run = run_line("freight", {"dropoff_node": [1]}, RETURN | BREAKS | {"reload_time": "5min"})
    expected = "shifts end at the depot; 5min to load at a depot; a break of 10min after at most 30min"
    assert run.about["inputs"]["Fleet"].endswith(expected)
