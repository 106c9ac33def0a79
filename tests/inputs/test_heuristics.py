"""Ordinary tables that resemble duplicated, rounded or differently headed ones are read as written."""

import numpy as np
import pandas as pd
import pytest

from dispatchlab.scenarios.runner import create_builder
from dispatchlab.scenarios.scenario_file import ScenarioFile
from tests.support.sample_tables import DAY, make_periodic_log, make_trip_log, to_hours


def read_scenario(log, service="rides", fleet=None, **demand):
    section = {"demand": {"file": log, **demand}, "fleet": fleet or {"size": 1}}
    definition = {"network": {"speed_kph": 36}, "traffic": "none", service: section}
    return create_builder(ScenarioFile.open(definition).validate())


def read_demand(log, service="rides", **demand):
    return read_scenario(log, service, **demand).data.demand


@pytest.mark.parametrize("service", ["rides", "meals"])
@pytest.mark.parametrize("placeholder", [0, "1.23457E+15"])
def test_rows_with_a_placeholder_id_are_not_merged(service, placeholder):
    rows = [(f"08:{minute:02}:{second}", 0, 1 + minute / 10) for minute in range(30) for second in (10, 40)]
    assert len(read_demand(make_trip_log(*rows, order_id=placeholder), service).rows.ids) == 60


def test_lines_of_a_load_with_many_stops_are_merged():
    rows = [("08:00", 0, 1 + stop) for stop in range(30)] * 2
    demand = read_demand(make_trip_log(*rows, load_id="L", weight_t=0.25), "freight")
    assert demand.rows.size.tolist() == [0.5] * 30


@pytest.mark.parametrize(("second_dropoff", "job_count"), [("08:12", 2), ("08:10", 1), ("", 1)])
def test_rides_with_one_id_and_two_dropoff_times_are_two_jobs(second_dropoff, job_count):
    log = make_trip_log(("08:00", 0, 1), ("08:02", 0, 1), trip_id=7, dropoff_time=["08:10", second_dropoff])
    assert len(read_demand(log).rows.ids) == job_count


def test_refund_adds_no_weight_to_a_load():
    log = make_trip_log(*[("08:00", 0, 50)] * 3, load_id="L", weight_t=[4, 3, 4], price=[400, 300, -400])
    assert read_demand(log, "freight").rows.size.tolist() == [7]


def test_two_columns_of_totals_are_accepted():
    assert len(read_demand(make_periodic_log(3).assign(**{"Total": 1, "Total ($)": 2})).rows.ids) == 3


def test_scheduled_times_are_not_spread():
    log = make_periodic_log(200).rename(columns={"request_time": "scheduled_pickup_time"})
    log["scheduled_pickup_time"] = log["scheduled_pickup_time"].dt.floor("15min")
    assert not (read_demand(log).rows.ready_s % 900).any()


def test_requests_at_changes_of_shift_are_not_spread():
    log = make_trip_log(*[(time, 0, 1) for time in ("06:00", "07:00", "14:00", "15:00", "22:00")] * 30)
    assert set(read_demand(log).rows.ready_s / 3600) == {6, 7, 14, 15, 22}


def test_ride_booked_ahead_is_ready_at_its_recorded_pickup():
    log = make_trip_log(
        ("2025-03-12 17:00", 0, 1), ("09:00", 0, 1), pickup_time=[f"{DAY} 08:00", f"{DAY} 09:10"]
    )
    demand = read_demand(log.rename(columns={"request_time": "booked_at"}))
    ready = demand.span.midnight + pd.to_timedelta(demand.rows.ready_s, unit="s")
    assert ready.tolist() == [pd.Timestamp(f"{DAY} 08:00"), pd.Timestamp(f"{DAY} 09:00")]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Trip Seconds", ["600", "1,020", "1,200"]),
        ("duration", ["600", "1,020", "1,200"]),
        ("duration", ["10:00", "17:00", "20:00"]),
        ("duration", ["0:10", "0:17", "0:20"]),
        ("duration", ["00:10:00", "00:17:00", "00:20:00"]),
        ("duration", ["10 min", "17 mins", "20m"]),
        ("duration", ["10,0", "17", "20"]),
    ],
)
def test_common_duration_formats_are_parsed(header, cells):
    assert read_demand(make_periodic_log(3).assign(**{header: cells})).duration_s.tolist() == [
        600,
        1020,
        1200,
    ]


@pytest.mark.parametrize("duration", [0, 800])
def test_exact_timestamps_take_precedence_over_ambiguous_duration(duration):
    log = make_trip_log(("08:00", 0, 1), pickup_time="08:03:15", dropoff_time="08:13:20", duration=duration)
    assert read_demand(log).duration_s.tolist() == [605]


def test_early_morning_window_selects_second_day_of_night_log():
    demand = read_demand(make_periodic_log(8, f"{DAY} 20:00", "1h"), start="01:00", end="03:00", lead_in="0s")
    assert demand.span.midnight == pd.Timestamp("2025-03-15")
    assert to_hours(pd.Series(demand.rows.ready_s)) == [1, 2]


@pytest.mark.parametrize(
    "columns",
    [
        {"equipment": ["thermal bag", "box"]},
        {"mode": ["full-time", "part-time"]},
        {"car": ["yes", "no"]},
        {"online": [1, 1]},
        {"from": ["Queens", "Bronx"], "to": ["Bronx", "Queens"]},
    ],
)
def test_unrelated_roster_columns_are_ignored(columns):
    roster = pd.DataFrame({"driver_id": ["a", "b"]})
    expected = read_scenario(make_periodic_log(3), "meals", {"file": roster}).roster
    actual = read_scenario(make_periodic_log(3), "meals", {"file": roster.assign(**columns)}).roster
    np.testing.assert_array_equal(actual.type_names, expected.type_names)
    np.testing.assert_array_equal(actual.shifts, expected.shifts)


def test_rounding_is_detected_despite_one_exact_time():
    log = make_periodic_log(200)
    log.loc[2:, "request_time"] = log["request_time"].dt.floor("15min")
    assert read_demand(log).time_resolution_s == 900


@pytest.mark.parametrize("header", ["vehicle", "Type_of_vehicle"])
def test_order_log_gives_its_vehicle_types_under_other_headers(header):
    log = make_periodic_log(2).assign(**{header: ["foot", "scooter"]})
    assert read_demand(log, "meals").vehicle_types.tolist() == ["foot", "scooter"]
