"""Fleets from a scenario or a roster: types, shifts and start nodes."""

from datetime import time, timedelta

import openpyxl
import pandas as pd
import pytest

import dispatchlab
from tests.support.sample_tables import (
    DAY,
    KM,
    LAT,
    LON,
    find_missing_parts,
    get_input_error,
    make_location,
    make_periodic_log,
    make_scenario,
    make_street_graph,
    make_trip_log,
    run_log,
    to_hours,
)

STREET = {"file": make_street_graph(), "speed_kph": 36}
WHOLE_DAY = {"start": "00:00", "end": "24:00", "drain": "0s"}
TYPES = {"car": {}, "van": {"capacity": 6, "speed_factor": 0.5, "cost_per_km": 2}}


def make_roster(**columns):
    return {"file": pd.DataFrame({"driver_id": ["a"], **columns})}


def get_shifts(fleet, **demand):
    table = run_log(make_periodic_log(2), STREET, fleet, **WHOLE_DAY, **demand).shifts.query(
        "end_s > start_s"
    )
    return to_hours(table[["start_s", "end_s"]])


def test_empty_fleet_serves_no_jobs_and_writes_report(tmp_path):
    values = make_scenario(make_periodic_log(3), fleet={"size": 0})
    metrics = dispatchlab.run(values, overrides={"rides.rebalancing": "on"}, out=tmp_path).metrics["rides"]
    assert (metrics["jobs"], metrics["served_share"], metrics["cost"]) == (3, 0, 0)


def test_vehicle_type_sets_capacity_speed_and_cost():
    fleet = {"size": 2, "types": TYPES, "cost_per_hour": 0}
    result = run_log(make_trip_log(("08:00", 0, 3), party_size=5), STREET, fleet)
    assert result.jobs["dropoff_s"][0] - result.jobs["pickup_s"][0] == pytest.approx(600, abs=0.01)
    assert result.metrics["rides"]["cost"] == pytest.approx(3 * 2)


def test_types_are_proportional_in_each_depot_and_shift():
    fleet = {
        "size": 32,
        "types": {"car": {"share": 3}, "van": {"share": 1}},
        "shifts": [{"start": "06:00", "end": "14:00"}, {"start": "14:00", "end": "22:00"}],
        "depots": [make_location(1), make_location(4)],
    }
    table = run_log(make_periodic_log(2), STREET, fleet, **WHOLE_DAY).shifts
    assert table.value_counts(["vehicle_type", "start_s", "start_node"]).to_dict() == {
        (kind, hour * 3600, node): count
        for kind, count in (("car", 6), ("van", 2))
        for hour in (6, 14)
        for node in (101, 104)
    }


@pytest.mark.parametrize(("start", "nodes"), [("demand", {102}), ("random", set(range(100, 106)))])
def test_start_setting_selects_start_nodes(start, nodes):
    assert (
        set(
            run_log(make_trip_log(("08:00", 2, 3)), STREET, {"size": 60, "start": start}).shifts["start_node"]
        )
        == nodes
    )


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [("06:00", "14:30", [[6, 14.5]]), ("22:00", "06:00", [[0, 6], [22, 24]]), ("00:00", "24:00", [[0, 24]])],
)
def test_undated_shift_recurs_daily(start, end, expected):
    assert get_shifts({"size": 1, "shifts": [{"start": start, "end": end}]}) == expected
    assert get_shifts(make_roster(shift_start=start, shift_end=end)) == expected


def test_equal_shift_times_are_full_day_in_scenario_and_empty_in_roster():
    assert get_shifts({"size": 1, "shifts": [{"start": "07:00", "end": "07:00"}]}) == [[0, 24]]
    rows = pd.DataFrame({"driver_id": 1, "shift_start": "07:00", "shift_end": ["07:00", "08:00"]})
    assert get_shifts({"file": rows}) == [[7, 8]]
    with pytest.raises(dispatchlab.InputError, match="00:00 to 24:00"):
        get_shifts({"file": rows.head(1)})


@pytest.mark.parametrize(
    "columns",
    [
        {"shift_start": "2025-03-13 22:00", "shift_end": f"{DAY} 09:00"},
        {"date": "2025-03-13", "shift_start": "22:00", "shift_end": "09:00"},
        {"shift_start": 0, "shift_end": 32_400},
    ],
)
@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_roster_shift_accepts_dates_and_seconds(columns, zone):
    assert get_shifts(make_roster(**columns), timezone=zone) == [[0, 9]]


def test_spreadsheet_time_cells_are_read_up_to_midnight(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (("Shift start", "Shift end"), (time(6), time(14)), (time(16), timedelta(hours=24))):
        workbook.active.append(row)
    workbook.save(tmp_path / "roster.xlsx")
    assert get_shifts({"file": tmp_path / "roster.xlsx"}) == [[6, 14], [16, 24]]


def test_roster_uses_local_time_when_log_is_in_utc():
    fleet = make_roster(shift_start="06:00", shift_end="14:00")
    assert get_shifts(fleet, timezone="Asia/Tokyo", recorded_in="UTC") == [[6, 14]]


def test_roster_sets_ids_types_start_nodes_and_split_shifts(tmp_path):
    (tmp_path / "roster.csv").write_text(
        "Fahrer;vehicle_type;start_lon;start_lat;shift_start;shift_end\n"
        f"007;Van;{LON};{LAT + 3 * KM};07:00;09:00\n"
        "Zoë;car;;;10:00;12:00\n"
        f"007;Van;{LON};{LAT + 3 * KM};15:00;17:00\n",
        encoding="utf-8",
    )
    fleet = {"file": tmp_path / "roster.csv", "columns": {"driver_id": "Fahrer"}, "types": TYPES}
    result = run_log(make_trip_log(*((f"{hour:02}:00", 1, 2) for hour in (8, 11, 13, 16))), STREET, fleet)
    assert result.jobs["vehicle_id"].fillna("").tolist() == ["007", "Zoë", "", "007"]
    assert result.shifts[["capacity", "start_node"]].to_numpy().tolist() == [[6, 103], [6, 103], [4, 101]]


@pytest.mark.parametrize(
    ("fleet", "parts"),
    [
        ({**make_roster(vehicle_type="vam"), "types": TYPES}, ["row 1", "'vam'", "Did you mean 'van'"]),
        (make_roster(driver_id=[""], vehicle_type="car"), ["row 1", "driver_id is empty"]),
        (make_roster(start_lon=LAT, start_lat=LON), ["row 1", "'40.7'", "swapped"]),
        (make_roster(start_lon=LON, start_lat="north"), ["start_lat is 'north'", "decimal degrees"]),
        (make_roster(shift_start="06:00"), ["shift_end", "Add the other"]),
        (make_roster(shift_start="06:00", shift_end="late"), ["shift_end is 'late'", "07:30"]),
        (make_roster(shift_start=6, shift_end=14), ["shift_start is '6'", "an hour of the clock"]),
        (make_roster(shift_start=f"{DAY} 09:00", shift_end=f"{DAY} 08:00"), ["end before it starts"]),
        (
            make_roster(shift_start="2024-01-01 09:00", shift_end="2024-01-01 17:00"),
            ["No shift overlaps", DAY],
        ),
        ({"size": 1, "depots": [{"lon": LAT, "lat": LON}]}, ["rides.fleet.depots", "lon=40.7", "swapped"]),
        ({"file": make_street_graph()}, ["rides.fleet", "MultiDiGraph", "DataFrame"]),
    ],
)
def test_invalid_fleet_error_names_source_value_and_remedy(fleet, parts):
    assert not find_missing_parts(get_input_error(make_periodic_log(2), STREET, fleet), *parts)
