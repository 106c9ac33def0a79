"""A roster's columns are read or rejected, and never replaced by a default."""

import pandas as pd
import pytest

from dispatchlab import InputError
from dispatchlab.scenarios.runner import create_runner
from dispatchlab.scenarios.scenario_file import ScenarioFile
from tests.support.sample_tables import LAT, LON, make_periodic_log, make_street_graph


def read_fleet(columns, service="meals", **settings):
    section = {
        "demand": {"file": make_periodic_log(2).assign(weight_t=1), "start": "00:00", "end": "24:00"},
        "fleet": {"file": pd.DataFrame(columns), **settings},
    }
    scenario = ScenarioFile.open({"network": {"file": make_street_graph()}, service: section}).validate()
    return create_runner(scenario).builders[service].build_inputs().fleet


@pytest.mark.parametrize("header", ["vehicle", "Transport Mode", "Fahrzeug"])
def test_vehicle_type_is_read_under_any_header(header):
    fleet = read_fleet({"courier_id": range(4), header: ["walking", "Walker", "on foot", "E-Bike"]})
    assert fleet.capacity.tolist() == [2, 2, 2, 3]
    assert (1 / fleet.slowness).tolist() == pytest.approx([0.28, 0.28, 0.28, 0.75])


def test_vehicle_column_of_plates_is_the_id():
    fleet = read_fleet(
        {"vehicle": ["AB 12", "AB 12"], "start": ["06:00", "15:00"], "end": ["09:00", "18:00"]}
    )
    assert fleet.ids.tolist() == ["AB 12"]


@pytest.mark.parametrize(
    "columns",
    [{"clock_in": "06:00", "clock_out": "14:00"}, {"Shift": "06:00-14:00"}, {"hours": "6:00 to 2:00 PM"}],
)
def test_shift_is_read(columns):
    shift = read_fleet({"id": [1], **columns}, "rides").shifts[0]
    assert (shift["start_s"], shift["end_s"]) == (6 * 3600, 14 * 3600)


def test_counts_costs_and_weights_are_read():
    columns = {
        "truck_type": ["box", "semi"],
        "count": [2, 1],
        "payload_kg": ["7,500", ""],
        "cost_per_km": [0.5, None],
    }
    fleet = read_fleet(columns, "freight")
    assert fleet.type_names.tolist() == ["box", "box", "semi"]
    assert fleet.capacity.tolist() == [7.5, 7.5, 24]
    assert fleet.cost_per_km.tolist() == [0.5, 0.5, 0.8]


def test_start_node_equals_its_coordinates():
    by_node = read_fleet({"id": [1], "start_node": 100})
    assert by_node.start_nodes == read_fleet({"id": [1], "home_lon": LON, "home_lat": LAT}).start_nodes


def test_unrelated_columns_are_ignored():
    columns = {"id": [1], "login": "ann", "created_at": "2024-01-01 10:00", "battery_capacity": 60}
    assert read_fleet(columns, "rides").capacity.tolist() == [4]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"vehicle": "hovercraft"}, "not in meals.fleet.types"),
        ({"Beginn": "06:00", "Ende": "14:00"}, "'Beginn' is not read.*shift_start"),
        ({"shift": "morning"}, "'shift' is not read"),
        ({"yard_lat": LAT, "yard_lon": LON}, "'yard_lat' is not read.*start_lon"),
        ({"box capacity": 3}, "'box capacity' is not read"),
        ({"Mon": "06:00-14:00", "Tue": "07:00-15:00"}, "one row for each shift"),
        ({"start_node": 7}, "id of a junction"),
        ({"count": 3}, "one vehicle"),
    ],
)
def test_unreadable_column_is_rejected(columns, message):
    with pytest.raises(InputError, match=message):
        read_fleet({"id": [1], **columns})


def test_driver_with_two_types_has_two_vehicles():
    columns = {
        "id": "007",
        "vehicle_type": ["", "bicycle", "car"],
        "capacity": [None, 5, None],
        "shift": ["06:00-08:00", "09:00-11:00", "15:00-18:00"],
    }
    fleet = read_fleet(columns)
    assert fleet.ids.tolist() == ["007", "007 (2)"]
    assert fleet.capacity.tolist() == [5, 6]
    assert fleet.shifts["start_s"][fleet.shifts["vehicle"] == 1].tolist() == [15 * 3600]
