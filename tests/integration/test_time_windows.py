"""Delivery slots and arrive-by bookings."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab import InputError
from dispatchlab.runtime.errors import AuditError
from dispatchlab.scenarios.runner import create_builder
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.sim.audit import audit_log
from tests.support.operation_factory import (
    SERVICE_POLICIES,
    list_minutes,
    make_depot_log,
    make_line_scenario,
    run_line,
    run_policy,
)

SLOT = {"dropoff_node": [5], "delivery_start_time": "08:20", "promised_time": "08:40"}


@pytest.mark.parametrize("service", ["meals", "freight"])
@pytest.mark.parametrize("request_time", ["08:00", "2025-03-14 08:00"])
@pytest.mark.parametrize(("slot_start", "expected_dropoff"), [("08:20", 20), ("07:30", 5), ("", 5)])
def test_early_vehicle_waits_for_slot(service, request_time, slot_start, expected_dropoff):
    run = run_line(service, SLOT | {"request_time": request_time, "delivery_start_time": slot_start})
    assert list_minutes(run.legs["arrive_s"]) == [5]
    assert list_minutes(run.jobs["dropoff_s"]) == [expected_dropoff]
    assert [run.metrics[service][name] for name in ("on_time_share", "early_share")] == [1, 0]


def test_preorder_is_released_for_start_of_its_slot():
    run = run_line("meals", SLOT | {"delivery_start_time": "10:00", "promised_time": "12:00"})
    assert list_minutes(run.jobs["dropoff_s"]) == [120]


@pytest.mark.parametrize("service", ["meals", "freight"])
def test_early_dropoff_fails_audit_and_is_not_on_time(service):
    builder = create_builder(ScenarioFile.open(make_line_scenario(service, SLOT)).validate())
    log = builder.simulate(builder.build_inputs())
    jobs = log.jobs.copy()
    jobs["dropoff_s"] -= 60
    log = replace(log, jobs=jobs)
    metrics = builder.compute_metrics(log, builder.compute_outcomes(log))
    assert [metrics["on_time_share"], metrics["early_share"]] == [0, 1]
    with pytest.raises(AuditError, match="before its slot opened"):
        audit_log(log)


@pytest.mark.parametrize(
    ("columns", "expected_message"),
    [
        ({"delivery_start_time": "2025-03-14 09:00", "promised_time": "2025-03-14 08:40"}, "at or after"),
        ({"promised_time": ""}, "A slot needs a promised_time"),
        ({"delivery_start_time": ["08:20", "08:20", "noonish"], "dropoff_node": [1, 2, 3]}, "Write a time"),
    ],
)
def test_invalid_slot_is_refused(columns, expected_message):
    with pytest.raises(InputError, match=expected_message):
        run_line("freight", SLOT | {"request_time": "2025-03-14 08:00"} | columns)


@pytest.mark.parametrize(
    ("columns", "expected_pickup"),
    [
        ({"arrive_by_time": "11:00"}, 150),  # Minus the drive of 10 minutes, and a max_delay of 20.
        ({"arrive_by_time": "08:15"}, 0),
        ({"arrive_by_time": "11:00", "ready_time": "09:00"}, 60),
        ({"arrive_by_time": "09:09", "ready_time": "09:00"}, np.nan),
    ],
)
def test_arrive_by_time_sets_pickup_and_limits_dropoff(columns, expected_pickup):
    jobs = run_line("rides", {"dropoff_node": [10]} | columns, riders={"boarding": "0s"}).jobs
    np.testing.assert_equal(list_minutes(jobs["pickup_s"]), [expected_pickup])


@pytest.mark.parametrize(("service", "policy"), SERVICE_POLICIES)
def test_every_policy_keeps_time_windows(service, policy):
    log = make_depot_log(2).assign(order_id=range(30))
    offsets = pd.to_timedelta(np.random.default_rng(2).integers(8, 40, 30), "min")
    times = log["request_time"] + offsets
    times_s = (times - times.dt.normalize()).dt.total_seconds()
    slots = {"delivery_start_time": times, "promised_time": times + pd.Timedelta("1h")}
    log = log.assign(**{"arrive_by_time": times} if service == "rides" else slots)
    jobs = run_policy(service, policy, log, {}).jobs.query("status == 'delivered'")
    lateness_s = jobs["dropoff_s"].to_numpy() - times_s[jobs["job_id"].astype(int)].to_numpy()
    assert len(jobs) >= 10
    assert (lateness_s <= 1e-3).all() if service == "rides" else (lateness_s >= -1e-3).all()


def test_report_on_own_fleet_has_nothing_about_pushes(tmp_path):
    dispatchlab.run(make_line_scenario("freight", SLOT), out=tmp_path)
    assert "pushed" not in (tmp_path / "report.html").read_text("utf-8").lower()
