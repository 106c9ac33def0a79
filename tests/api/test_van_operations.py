"""Depot and paratransit logs, from `init` to `capacity` and the reports."""

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab.scenarios.scenario_file import ScenarioFile
from tests.support.operation_factory import make_depot_log, make_line_scenario
from tests.support.scenario_factory import CENTRE, make_log

HOUR_S = 3600
SHIFT = {"shifts": [{"start": "09:00", "end": "21:00"}], "return_to_depot": True}


def propose_scenario(log, directory):
    path = dispatchlab.init(log, out=directory / "scenario.yaml")
    return ScenarioFile.open(path).validate().section, dispatchlab.run(path)


@pytest.mark.parametrize(
    "headers",
    [
        ("pickup_lon", "pickup_lat", "delivery_window_start", "delivery_window_end", "volume_m3"),
        ("Store Lng", "Store Lat", "Slot Start", "Slot End", "Volume (m³)"),
    ],
)
def test_init_proposes_depot_vans_for_orders_with_slots(headers, tmp_path):
    start = pd.Timestamp("2025-03-04 10:00") + pd.to_timedelta(np.arange(30) % 3 * 2, "h")
    columns = dict(zip(headers, (*CENTRE.values(), start, start + pd.Timedelta("2h"), 0.1), strict=True))
    log = make_log()[["request_time", "dropoff_lon", "dropoff_lat"]].assign(weight_kg=20, **columns)
    section, run = propose_scenario(log, tmp_path)
    fleet = section.fleet
    assert section.policy["name"] == "depot-routes"
    assert (fleet.capacity, fleet.size) == ({"weight_t": 1, "volume_m3": 6}, 1)
    assert [dict(depot) for depot in fleet.depots] == [CENTRE]
    assert [(str(shift.start), str(shift.end)) for shift in fleet.shifts] == [("09:00", "17:00")]
    assert run.metrics["freight"]["on_time_share"] == 1


def test_init_keeps_trucks_for_heavy_loads(tmp_path):
    section, _ = propose_scenario(make_depot_log(0), tmp_path)
    assert (section.policy["name"], section.fleet.capacity) == ("consolidate", 24)


@pytest.mark.parametrize(("notice", "policy"), [("26h", "dial-a-ride"), ("20min", "pool")])
def test_init_proposes_accessible_vans_for_paratransit(notice, policy, tmp_path):
    log = make_log().drop(columns="weight_t")
    appointment = log["request_time"] + pd.Timedelta("1h")
    columns = {"Appointment Time": appointment, "Wheelchair": ["yes", "no", ""] * 10}
    section, run = propose_scenario(
        log.assign(request_time=appointment - pd.Timedelta(notice), **columns), tmp_path
    )
    assert section.policy["name"] == policy
    assert section.fleet.capacity == {"seats": 8, "wheelchairs": 2}
    assert 3 <= section.fleet.size <= 12
    assert run.jobs.query("job_id >= 0")["size_wheelchairs"].sum() == 10
    assert run.metrics["rides"]["served_share"] > 0.8


def make_slot_scenario(order_day, **fleet):
    """Return two vans at 10 an hour, and orders of `order_day` for the 14th from 10:00 to 16:00."""
    jobs = {
        "request_time": f"2025-03-{order_day} 07:00",
        "dropoff_node": [5, 10],
        "delivery_start_time": ["2025-03-14 10:00", "2025-03-14 14:00"],
        "promised_time": ["2025-03-14 12:00", "2025-03-14 16:00"],
    }
    costs = {"size": 2, "cost_per_km": 0, "cost_per_hour": 10, "cost_per_day": 100}
    return make_line_scenario("freight", jobs, SHIFT | costs | fleet, policy="depot-routes")


@pytest.mark.parametrize("order_day", [14, 12])
def test_paid_time_and_timeline_cover_delivery_slots(order_day):
    run = dispatchlab.run(make_slot_scenario(order_day))
    metrics = run.metrics["freight"]
    assert metrics["on_time_share"] == 1
    assert metrics["vehicle_hours"] == 2 * 7  # From the shift's start until the last slot closes.
    assert metrics["cost"] == 2 * (70 + 100)
    timeline = run.timeline
    assert timeline["end_s"].max() % (24 * HOUR_S) == 16 * HOUR_S
    busy_s = (timeline["carrying"] + timeline["fetching"]) @ (timeline["end_s"] - timeline["start_s"])
    assert busy_s == pytest.approx(metrics["utilisation"] * 14 * HOUR_S)
    assert busy_s > 0


@pytest.mark.parametrize("command", ["run", "compare", "capacity"])
def test_own_fleet_report_has_cost_per_load_and_no_pushes(command, tmp_path):
    study = {"replications": 2, "growth": [], "targets": ["freight.served_share >= 0.5"]}
    scenario = make_slot_scenario(14) | {
        "study": study,
        "variants": {"a": {}, "b": {"freight.fleet.size": 1}},
    }
    scenario["freight"]["demand"]["scale"] = 5
    options = {} if command == "run" else {"workers": 1}
    result = getattr(dispatchlab, command)(scenario, out=tmp_path, **options)
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Cost per served load" in text
    assert not any(
        word in text for word in ("Pushed", "Trucks hired", "Trucks pushed", "Shippers", "Fill rate")
    )
    if command == "capacity":
        assert (result.fleet_size, result.capacity["roster"]) == (1, None)
        assert (
            f"{result.capacity['means']['freight.cost_per_job']:.2f} currency units per served load" in text
        )


@pytest.mark.parametrize(("name", "service"), [("grocery", "freight"), ("microtransit", "rides")])
def test_built_in_scenario_serves_most_jobs_on_time(name, service):
    assert dispatchlab.run(name).metrics[service]["on_time_share"] > 0.85
