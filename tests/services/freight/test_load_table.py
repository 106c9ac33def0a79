"""Loads from a user's table, with and without a map, and the studies that run on them."""

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab import InputError
from dispatchlab.scenarios.init_scenario import create_template
from tests.support import freight_factory, simulation_factory
from tests.support.freight_factory import HOUR_S, run_scenario

COORDINATES = "10.01,20,10.04,20"
HEADER = "Load ID,Posted At,Origin Lon,Origin Lat,Destination Lon,Destination Lat"


def run_csv(tmp_path, headers, *rows, posted="2025-03-04 08:00"):
    lines = [
        f"{HEADER},{headers}",
        *(f"L{index},{posted},{COORDINATES},{row}" for index, row in enumerate(rows)),
    ]
    (tmp_path / "loads.csv").write_text("\n".join(lines))
    return run_scenario([(0, 0, 0)], [0], overrides={"demand.file": tmp_path / "loads.csv"})


def test_alternative_headers_are_recognised(tmp_path):
    headers = "Weight (kg),Trucks,Earliest Pickup,Latest Pickup,Deliver By,Shipper,Equipment"
    run = run_csv(
        tmp_path, headers, "12500,,2025-03-04 09:00,2025-03-04 11:00,2025-03-05 06:00,Acme,any", "800,1,,,,,"
    )
    jobs = run.jobs[["job_id", "size", "ready_s", "pickup_by_s", "promised_s", "shipper_id"]].values.tolist()
    assert jobs[0] == ["L0", 12.5, 9 * HOUR_S, 11 * HOUR_S, 30 * HOUR_S, "Acme"]
    assert jobs[1] == ["L1", 0.8, 8 * HOUR_S, 12 * HOUR_S, 15 * HOUR_S + 8 + 300, "site 1"]


@pytest.mark.parametrize(
    ("posted", "due", "hours"),
    [
        ("2025-03-04 22:00", "02:00", 26),
        ("22:00", "14:00", 38),
        ("08:00", "14:00", 14),
    ],
)
def test_time_of_day_deadline_is_next_occurrence(tmp_path, posted, due, hours):
    assert run_csv(tmp_path, "tonnes,due", f"5,{due}", posted=posted).jobs["promised_s"][0] == hours * HOUR_S


def test_row_without_weight_is_skipped_and_counted(tmp_path):
    metrics = run_csv(tmp_path, "weight_lb", "2000", "", "1000").metrics["freight"]
    assert (metrics["jobs"], metrics["skipped_rows"]) == (2, 1)
    assert metrics["tonne_km"] == pytest.approx(3 * 3 * 0.45359237)


@pytest.mark.parametrize(
    ("headers", "row", "message"),
    [
        ("weight", "12000", "row 2: weight is '12000'. That is too much to be tonnes"),
        ("colour", "red", "no column for 'weight_t'"),
        ("tonnes,trucks", "5,1.5", "trucks is '1.5'. Write a whole number"),
        ("tonnes,splittable", "5,perhaps", "Write yes or no"),
        ("tonnes,due date", "5,2025-03-05", "Write a time such as"),
        ("tonnes,deadline", "5,soon", "deadline is 'soon'"),
        ("tonnes,ready,pickup by", "5,2025-03-04 12:00,2025-03-04 10:00", "before the load is ready"),
    ],
)
def test_invalid_cell_error_names_cause(tmp_path, headers, row, message):
    with pytest.raises(InputError, match=message):
        run_csv(tmp_path, headers, row)


def test_deadline_dates_without_times_are_rejected():
    with pytest.raises(InputError, match="the start of that day or its end"):
        run_scenario([(0, 1, 2)] * 2, [0], due=simulation_factory.to_timestamp([24 * HOUR_S, 48 * HOUR_S]))


def test_trucks_drive_at_highway_speed_without_map():
    table = simulation_factory.build_trip_log([(0, 0, 0)], weight_t=5, dropoff_lat=21.0)
    run = dispatchlab.run(
        {"traffic": "none", "freight": {"demand": {"file": table}, "fleet": {"size": 1}, "policy": "lane"}}
    )
    assert run.metrics["freight"]["vehicle_km"] == pytest.approx(2 * 111.2, abs=0.1)
    assert run.metrics["freight"]["mean_speed_kph"] == pytest.approx(50)


def test_smaller_scale_of_generated_loads_is_subset():
    scenario = {
        "network": {"city": {"size_km": 2}},
        "freight": {"demand": {"generate": {"requests": 40}}, "fleet": {"size": 9}},
    }
    full, half = (dispatchlab.run(scenario, overrides={"freight.demand.scale": scale}) for scale in (1, 0.5))
    assert (full.metrics["freight"]["loads"], half.metrics["freight"]["loads"]) == (40, 20)
    columns = ["job_id", "origin", "destination", "size", "requested_s"]
    assert len(pd.merge(half.jobs[columns], full.jobs[columns])) == len(half.jobs)


def test_freight_metrics_are_independent_of_rides():
    freight_only = freight_factory.make_congested_scenario(0, "push-eligible")
    rides = simulation_factory.build_ride_scenario(None, [(0, 1, 2)], [0])["rides"]
    assert (
        dispatchlab.run(freight_only | {"rides": rides}).metrics["freight"]
        == dispatchlab.run(freight_only).metrics["freight"]
    )


def test_compare_sweep_and_capacity_support_freight():
    scenario = freight_factory.make_congested_scenario(0, "lane", load_count=30)
    options = {"replications": 3, "workers": 1}
    variants = {"lane": {}, "twin": {}, "consolidate": {"freight.policy": "consolidate"}}
    study = dispatchlab.compare(
        scenario | {"variants": variants, "study": {"live_test": "consolidate"}}, **options
    )
    assert not np.any(study.comparison.query("variant == 'twin'")["difference"].dropna())
    assert (
        study.comparison.query("variant == 'consolidate' and metric == 'freight.vehicle_km'")[
            "difference"
        ].item()
        < 0
    )

    swept = dispatchlab.sweep(scenario, vary={"freight.sites.docks": [1, 3]}, **options).replications
    assert swept.groupby("variant")["freight.dock_wait_mean_s"].mean().is_monotonic_decreasing

    search = scenario | {"study": {"growth": [], "roster": "none"}}
    sized = dispatchlab.capacity(search, targets=["freight.fill_rate >= 0.9"], **options)
    assert 1 < sized.capacity["fleet_size"] < 15


def make_load_table(**columns):
    """Return a table with a load at 09:00 on each of three days, updated with `columns`."""
    coordinates = {"pickup_lon": 10.01, "pickup_lat": 20.5, "delivery_lon": 10.04, "delivery_lat": 20.5}
    days = {"ready_date": ["2025-03-17", "2025-03-18", "2025-03-19"], "ready_time": "09:00"}
    return pd.DataFrame(coordinates | days | {"Tonnes": 5} | columns)


def run_table(table, **demand):
    freight = {"demand": {"file": table, **demand}, "fleet": {"size": 2}, "policy": "lane"}
    return dispatchlab.run({"traffic": "none", "freight": freight})


def test_each_time_uses_its_date_column_with_and_without_init(tmp_path):
    dates = {
        "posted_date": "2025-03-17",
        "posted_time": "08:00",
        "due_date": "2025-03-21",
        "due_time": "10:00",
    }
    make_load_table(**dates, Gross=7000).to_csv(path := tmp_path / "loads.csv", index=False)
    init_columns = create_template({"log": path}, None, {"columns": {"weight_kg": "Gross"}}).values[
        "freight.demand.columns"
    ]
    for columns in ({"weight_kg": "Gross"}, init_columns):
        jobs = run_table(path, columns=columns).jobs
        times = jobs[["requested_s", "ready_s", "promised_s"]] / HOUR_S
        assert times.values.tolist() == [[8, 9, 106], [8, 33, 106], [8, 57, 106]]
        assert jobs["size"].tolist() == [7] * 3


@pytest.mark.parametrize("posted", ["08:00", "2025-03-04 08:00"])
def test_time_of_day_deadline_follows_ready_time(tmp_path, posted):
    jobs = run_csv(tmp_path, "tonnes,ready,pickup by,due", "5,20:00,09:00,10:00", posted=posted).jobs
    assert (jobs[["ready_s", "pickup_by_s", "promised_s"]] / HOUR_S).values.tolist() == [[20, 33, 34]]


@pytest.mark.parametrize(
    ("window", "hours"), [(("08:00", "10:00"), [32, 34]), (("02:00", "22:00"), [16, 22])]
)
def test_closed_pickup_window_moves_to_next_day(window, hours):
    jobs = run_table(
        make_load_table(posted_at="16:00", ready_time=window[0], pickup_by=[window[1], "", ""]).drop(
            columns="ready_date"
        )
    ).jobs.sort_values("job_id", ignore_index=True)
    assert (jobs.loc[0, ["ready_s", "pickup_by_s"]] / HOUR_S).tolist() == hours


def test_posting_time_does_not_affect_cost():
    friday, monday = (
        run_table(make_load_table(posted_at=f"2025-03-{day} 12:00")).metrics["freight"] for day in (14, 10)
    )
    assert friday["delivered"] == 3
    assert friday["vehicle_hours"] == pytest.approx(2 * (12 + 48), abs=2)
    assert friday["cost"] == pytest.approx(monday["cost"])


def test_load_posted_long_ahead_is_not_skipped_as_outlier():
    table = pd.concat([make_load_table()] * 4).assign(
        posted_at=["2024-12-01 12:00", *["2025-03-14 12:00"] * 11]
    )
    metrics = run_table(table).metrics["freight"]
    assert (metrics["jobs"], metrics["skipped_rows"]) == (12, 0)


def test_kilograms_with_dot_thousands_separator_need_decimal_comma(tmp_path):
    table = make_load_table(weight_kg=["9.900", "12.000", "1.250"]).drop(columns="Tonnes")
    path = tmp_path / "loads.csv"
    table.to_csv(path, sep=";", decimal=",", index=False)
    assert run_table(path).jobs["size"].tolist() == pytest.approx([9.9, 12, 1.25])
    table.to_csv(path, sep=";", index=False)
    with pytest.raises(InputError, match="thousands or decimals"):
        run_table(path)


def test_fleet_without_types_accepts_any_truck_type():
    run = run_table(make_load_table(equipment=["Reefer", "Van", "Van"]))
    assert run.metrics["freight"]["served_share"] == 1
    assert "any truck can take" in run.about["inputs"]["Truck types"]


def test_unit_column_converts_weights(tmp_path):
    run = run_csv(tmp_path, "Weight,Unit", "40,KG", "2,t", "1000,lbs")
    assert run.jobs["size"].tolist() == pytest.approx([0.04, 2, 0.45359237])
