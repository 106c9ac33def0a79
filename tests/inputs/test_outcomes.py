"""Reading a log's outcomes, and the fleet that they imply."""

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab.scenarios.runner import create_builder
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.sim.records import CANCELLED, DELIVERED, REJECTED, UNFINISHED

NAN = np.nan


def build_log(rows, day="2025-03-03", **columns):
    """Return a log with a row for each (driver, request, pickup, drop-off) of `rows`, in minutes."""
    drivers, *minutes = zip(*rows, strict=True)
    times = {
        name: pd.Timestamp(day) + pd.to_timedelta(values, unit="min")
        for name, values in zip(("request_time", "pickup_time", "dropoff_time"), minutes, strict=True)
    }
    offsets = 0.001 * np.arange(len(rows))
    ends = {"pickup_lon": 10 + offsets, "pickup_lat": 45, "dropoff_lon": 10.02, "dropoff_lat": 45 + offsets}
    return pd.DataFrame({"driver_id": drivers, **times, **ends, **columns})


def create(log, service="rides", fleet=None, **demand):
    section = {"demand": {"file": log, **demand}, "fleet": fleet or {"size": 1}}
    return create_builder(ScenarioFile.open({service: section}).validate())


def list_shifts(builder):
    ids = builder.roster.ids
    return [
        (ids[vehicle], round(start / 60), round(end / 60)) for vehicle, start, end in builder.roster.shifts
    ]


def test_statuses_are_read_as_people_write_them():
    labels = ["Completed", " DELIVERED ", "no_driver", "Cancelled by rider", "failed", "", ""]
    log = build_log(
        [("a", 600 + index, 610, 620) for index in range(6)] + [("", 606, NAN, NAN)], status=labels
    )
    outcomes = create(log).data.demand.outcomes
    expected = [DELIVERED, DELIVERED, REJECTED, CANCELLED, UNFINISHED, DELIVERED, UNFINISHED]
    assert outcomes.status.tolist() == expected
    assert np.isnan(outcomes.pickup_s[2:5]).all()
    assert outcomes.pickup_s[:2].tolist() == [600, 540]


def test_status_column_about_something_else_is_ignored():
    log = build_log([("a", 600, 610, 620), ("", 601, NAN, NAN)], status=["paid", "refunded"])
    assert create(log).data.demand.outcomes.status.tolist() == [DELIVERED, UNFINISHED]


def test_time_far_before_previous_event_is_missing():
    outcomes = create(build_log([("a", 600, 610, 20), ("a", 700, 699, 720)])).data.demand.outcomes
    np.testing.assert_array_equal(outcomes.dropoff_s, [NAN, 1200])
    assert outcomes.pickup_s.tolist() == [600, -60]


def test_log_of_driving_times_has_no_outcomes():
    log = build_log([("a", 600, 610, 620)]).drop(columns="request_time")
    assert not create(log).data.demand.has_outcomes


def test_ride_hailing_columns_need_no_mapping(shared):
    scenario = {
        "rides": {
            "demand": {"file": shared / "cases/parquet/fhvhv.parquet", "zones": shared / "data/nyc/zones"},
            "fleet": {"size": 20},
        }
    }
    recorded = dispatchlab.run(scenario).backtest.set_index("metric")["recorded"]
    stages = ["rides.wait_mean_s", "rides.to_arrival_mean_s", "rides.transit_mean_s"]
    assert recorded[stages].tolist() == [240, 240, 600]


@pytest.mark.parametrize(("extra", "ready_s"), [({}, 3600), ({"status": "delivered"}, 0)])
def test_load_pickup_time_is_its_ready_time_unless_the_table_has_outcomes(extra, ready_s):
    log = build_log([("a", 600, 660, 720)], weight_t=5, **extra).drop(columns="driver_id")
    demand = create(log, "freight").data.demand
    assert (demand.rows.ready_s - demand.rows.requested_s).tolist() == [ready_s]
    assert demand.has_outcomes == bool(extra)


def test_shifts_and_types_are_inferred_from_jobs():
    rows = [("ann", 600, 610, 620), ("ann", 700, 705, 730), ("ann", 1000, 1010, 1020), ("bo", 630, 640, 650)]
    log = build_log(rows, vehicle_type=["Bike", "Bike", "car", "walker"])
    builder = create(log, "meals", {"from_log": True, "idle_margin": "5min"})
    assert list_shifts(builder) == [("ann", 595, 735), ("ann", 995, 1025), ("bo", 625, 655)]
    assert builder.roster.type_names.tolist() == ["bike", "foot"]


def test_other_days_repeat_the_logged_shifts_of_their_weekday():
    week = build_log([(f"d{day}", 1440 * day + 600, 1440 * day + 610, 1440 * day + 620) for day in range(7)])
    later = build_log([("", 600, NAN, NAN), ("", 2000, NAN, NAN)], "2025-03-19")  # A Wednesday.
    builder = create(later.iloc[:, [1, 4, 5, 6, 7]], fleet={"from_log": week, "idle_margin": "0s"})
    assert list_shifts(builder) == [("d2", 600, 620), ("d3", 2040, 2060)]


def test_size_resamples_logged_drivers_and_stated_shifts_replace_theirs():
    log = build_log([(f"d{index}", 600 + index, 620, 640) for index in range(6)])
    assert len(create(log, fleet={"from_log": True, "size": 4}).roster.ids) == 4
    builder = create(log, fleet={"from_log": True, "shifts": [{"start": "08:00", "end": "12:00"}]})
    assert {shift[1:] for shift in list_shifts(builder)} == {(480, 720)}


def test_logged_vehicle_fits_the_party_that_it_carried():
    log = build_log([("van", 600, 610, 620), ("car", 600, 610, 620)], party_size=[6, 2])
    fleet = create(log, fleet={"from_log": True}).build_inputs().fleet
    assert dict(zip(fleet.ids, fleet.capacity, strict=True)) == {"van": 6, "car": 4}


def test_from_log_without_drivers_names_the_column():
    with pytest.raises(dispatchlab.InputError, match=r"rides\.fleet\.from_log needs a log with a driver_id"):
        create(build_log([("a", 600, 610, 620)]).drop(columns="driver_id"), fleet={"from_log": True})


@pytest.mark.parametrize("source", ["part*.csv", ["part0.csv", "part1.csv", "part0.csv"]])
def test_several_files_are_one_log(tmp_path, source):
    log = build_log([("a", 600 + 30 * index, 610 + 30 * index, 620 + 30 * index) for index in range(4)])
    log[:1].to_csv(tmp_path / "part0.csv", index=False)
    log[1:].to_csv(tmp_path / "part1.csv", index=False, sep=";")
    path = tmp_path / "scenario.yaml"
    path.write_text(
        f"rides: {{demand: {{file: {source!r}}}, fleet: {{size: 1}}}}\nvariants: {{a: {{}}, b: {{}}}}"
    )
    expected = dispatchlab.run({"rides": {"demand": {"file": log}, "fleet": {"size": 1}}}).jobs
    dispatchlab.compare(path, out=tmp_path / "out", replications=2, workers=1, report=False)
    for scenario in (path, tmp_path / "out/scenario.yaml"):
        pd.testing.assert_frame_equal(dispatchlab.run(scenario).jobs, expected)


def test_shared_fleet_has_the_drivers_of_both_logs():
    scenario = {
        "rides": {
            "demand": {"file": build_log([("a", 600, 610, 620), ("b", 700, 710, 720)])},
            "fleet": {"from_log": True},
        },
        "meals": {
            "demand": {"file": build_log([("a", 640, 650, 660), ("c", 610, 620, 630)])},
            "fleet": {"shared_with": "rides"},
        },
    }
    builder = create_builder(ScenarioFile.open(scenario).validate())
    assert list_shifts(builder) == [("a", 590, 670), ("b", 690, 730), ("c", 600, 640)]


@pytest.mark.parametrize(("has_drivers", "required"), [(True, ""), (False, "van")])
def test_load_vehicle_type_is_required_unless_the_table_has_outcomes(has_drivers, required):
    log = build_log([("a", 600, 660, 720)], weight_t=5, vehicle_type="van")
    demand = create(log if has_drivers else log.drop(columns="driver_id"), "freight").data.demand
    assert demand.rows.details.truck_type.tolist() == [required]
