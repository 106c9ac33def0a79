"""Sessions, queues, power limits and prices, against numerical integration and queueing theory."""

import re

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab import InputError, PolicyError
from dispatchlab.scenarios.scenario_file import ScenarioFile
from tests.support.electric_factory import make_electric_line, make_station, run_electric_line, use_orders
from tests.support.operation_factory import list_minutes
from tests.support.simulation_factory import compute_erlang_c

LATE_TRIP = {"request_time": ["11:50"], "dropoff_node": [1]}
HEADER = "station_id,lon,lat,plug_count,power_kw\n"


class PoissonCharging:
    """Sends a new vehicle in a tenth of the calls, for an exponential energy with a mean of 1 kWh."""

    every = 3.0

    def __init__(self):
        self.random = np.random.default_rng(0)
        self.vehicle_count = 0

    def decide(self, view):
        vehicles = range(self.vehicle_count, self.vehicle_count + self.random.poisson(0.1))
        self.vehicle_count = vehicles.stop
        soc = view.charging.soc
        return dispatchlab.Decisions(
            charges=[
                (index % 200, 0, soc[index % 200] + self.random.exponential() / 1000) for index in vehicles
            ]
        )


def list_sessions(run):
    return [list_minutes(run.charging[column]) for column in ("arrive_s", "start_s", "end_s")]


@pytest.mark.parametrize("seed", range(6))
def test_charging_time_matches_integral_of_curve(seed):
    random = np.random.default_rng(seed)
    socs = np.sort(random.uniform(0, 1, 5))
    shares = random.uniform(0.2, 1, 5)
    plug_kw, start_soc, target_soc = random.uniform([25, 0, 0.6], [70, 0.4, 1])
    run = run_electric_line(
        LATE_TRIP,
        {"initial_soc": start_soc, "charge_curve": np.column_stack([socs, shares]).tolist()},
        charging={
            "stations": [make_station(power_kw=plug_kw)],
            "policy": use_orders({0: [(0, 0, target_soc)]}),
        },
    )
    grid = np.linspace(start_soc, target_soc, 100_001)
    expected_s = 3600 * 40 * np.trapezoid(1 / np.minimum(plug_kw, 60 * np.interp(grid, socs, shares)), grid)
    (session,) = run.charging.itertuples()
    assert session.end_s - session.start_s == pytest.approx(expected_s, rel=1e-6)
    assert session.end_soc == pytest.approx(target_soc)


def test_queue_agrees_with_erlang_c():
    """Arrivals are 2 a minute, a session has a mean of 1 minute, and there are 3 plugs."""
    charging = {"stations": [make_station(plug_count=3)], "policy": f"{__name__}:PoissonCharging"}
    scenario = make_electric_line(
        LATE_TRIP, {"capacity_kwh": 1000, "initial_soc": 0.1}, {"size": 200}, charging
    )
    run = dispatchlab.run(scenario, overrides={"rides.demand.end": "48:00"})
    wait_probability = compute_erlang_c(3, 2)
    waits_s = run.charging["start_s"] - run.charging["arrive_s"]
    assert (waits_s > 0).mean() == pytest.approx(wait_probability, abs=0.05)
    assert run.metrics["rides"]["charger_wait_mean_s"] == pytest.approx(60 * wait_probability, rel=0.25)


def test_vehicles_queue_in_order_of_arrival():
    orders = {0: [(0, 0, 1)], 1: [(2, 0, 1)], 2: [(1, 0, 1)]}
    charging = {"stations": [make_station(5)], "policy": use_orders(orders)}
    run = run_electric_line(LATE_TRIP, {"initial_soc": 0.5}, {"size": 3}, charging)
    assert list_sessions(run) == [[5, 7, 6], [5, 55, 30], [30, 80, 55]]
    assert run.metrics["rides"]["charger_wait_mean_s"] == pytest.approx(60 * (48 + 24) / 3)


def test_site_power_is_shared():
    """The first gains 10 kWh alone, and 10 more at half power. The second then gains its last 10 alone."""
    charging = {
        "stations": [make_station(plug_count=2, site_power_kw=60)],
        "policy": use_orders({0: [(0, 0, 1)], 10: [(1, 0, 1)]}),
    }
    run = run_electric_line(LATE_TRIP, {"initial_soc": 0.5}, {"size": 2}, charging)
    assert list_sessions(run) == [[0, 10], [0, 10], [30, 40]]
    assert run.metrics["rides"]["peak_charging_kw"] == pytest.approx(60)


def test_energy_is_priced_by_hour_and_counts_in_cost():
    charging = {"policy": use_orders({50: [(0, 0, 1)]}), "price_per_kwh": list(range(24))}
    fleet = {"cost_per_km": 0, "cost_per_hour": 0}
    metrics = run_electric_line(LATE_TRIP, {"initial_soc": 0.25}, fleet, charging).metrics["rides"]
    assert [metrics["energy_cost"], metrics["cost"]] == pytest.approx([10 * 8 + 20 * 9] * 2)


@pytest.mark.parametrize(("release_soc", "expected_minute"), [(0, 5), (0.5, 10), (1, 30)])
def test_job_cuts_charging_short_from_release_soc(release_soc, expected_minute):
    jobs = {"request_time": ["08:05"], "dropoff_node": [2]}
    charging = {"policy": use_orders({0: [(0, 0, 1, release_soc)]})}
    run = run_electric_line(jobs, {"initial_soc": 0.25}, charging=charging)
    assert list_minutes(run.jobs["pickup_s"]) == list_minutes(run.charging["end_s"]) == [expected_minute]
    assert run.charging["energy_kwh"].tolist() == pytest.approx([expected_minute])


def test_busy_vehicle_charges_after_its_plan():
    jobs = {"request_time": ["08:00", "08:04"], "pickup_node": [0, 6], "dropoff_node": [6, 7]}
    run = run_electric_line(jobs, charging={"policy": use_orders({2: [(0, 0, 1)]})})
    assert list_sessions(run) == [[12], [12], [24]]
    assert list_minutes(run.jobs["pickup_s"]) == [0, 30]


def test_charging_shares_break():
    fleet = {"shifts": [{"start": "08:00", "end": "10:00"}], "breaks": {"after": "1h", "duration": "20min"}}
    jobs = {"request_time": ["09:05"], "dropoff_node": [2]}
    run = run_electric_line(jobs, {"initial_soc": 0}, fleet, {"policy": use_orders({50: [(0, 0, 1, 0)]})})
    assert list_minutes(run.breaks["start_s"]) == [60]
    assert list_minutes(run.jobs["pickup_s"]) == [80]
    assert run.charging["energy_kwh"].tolist() == pytest.approx([30])


@pytest.mark.parametrize(("policy", "expected_minute"), [("threshold", 60), ("forecast", 300)])
def test_depot_charging_follows_shift(policy, expected_minute):
    """`forecast` waits for the cheap hours from 13:00."""
    fleet = {"shifts": [{"start": "08:00", "end": "09:00"}], "return_to_depot": True}
    charging = {"policy": policy, "price_per_kwh": [1] * 13 + [0.5] * 11}
    run = run_electric_line({"dropoff_node": [2]}, {"capacity_kwh": 70}, fleet, charging)
    assert list_minutes(run.charging["start_s"])[-1] == pytest.approx(expected_minute, abs=5)
    assert run.metrics["rides"]["final_soc_mean"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("order", "message"),
    [
        ((1, 0), "a vehicle that has a battery"),
        ((0, 1), "a station that has a plug"),
        ((0, 0, 80), "from 0 to 1"),
    ],
)
def test_invalid_order_is_refused(order, message):
    with pytest.raises(PolicyError, match=message):
        run_electric_line(LATE_TRIP, charging={"policy": use_orders({0: [order]})})


@pytest.mark.parametrize(
    ("plug_scale", "expected_counts"), [(0.1, [2, 1, 0]), (1.5, [30, 5, 0]), (0, [0, 0, 0])]
)
def test_station_table_is_read_and_scaled(tmp_path, plug_scale, expected_counts):
    path = tmp_path / "stations.csv"
    path.write_text(
        "Name;Longitude;Latitude;Plugs;Power (kW)\n007;0;1;20;7,2\nB;0,05;1;3;50 kW\nC;0;1;0;22\n"
    )
    stations = run_electric_line(LATE_TRIP, charging={"stations": path, "plug_scale": plug_scale}).stations
    expected = pd.DataFrame(
        {
            "station_id": ["007", "B", "C"],
            "node": [0, 10, 0],
            "plug_count": expected_counts,
            "power_kw": [7.2, 50, 22],
        }
    )
    pd.testing.assert_frame_equal(stations[list(expected)], expected, check_dtype=False)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,0,1,2,50\nb,0,1,two,50", "row 3: plug_count is 'two'. Write a whole number"),
        ("a,0,1,-1,50", "row 2: plug_count is '-1'"),
        ("a,0,1,1.5,50", "row 2: plug_count is '1.5'"),
        ("a,0,1,2,", "row 2: power_kw is empty"),
        ("a,0,1,2,7200", "power_kw is '7200'. Write each plug's power in kW"),
        ("a,,1,2,50", "lon is empty"),
        ("a,0,1,2,50\na,0,1,2,50", "row 3: station_id is 'a'. Give each row an id of its own"),
        ("a,0,1,2,50\nb,1,0,2,50", "station 'b' is off the map"),
        ("", "0 rows"),
    ],
)
def test_bad_station_row_is_named(tmp_path, rows, message):
    (tmp_path / "stations.csv").write_text(HEADER + rows)
    with pytest.raises(InputError, match=re.escape(message)):
        dispatchlab.check(make_electric_line(LATE_TRIP, charging={"stations": tmp_path / "stations.csv"}))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("rides.fleet.battery.capacity_kwh", 0.5, "too small for any trip"),
        ("rides.fleet.battery.initial_soc", 80, "Write 0.8 or 80%"),
        ("rides.fleet.battery.reserve_soc", "120%", "0% to 100%"),
        ("rides.fleet.battery.capacity_kwh", "50000 Wh", "write a number of kWh"),
        ("rides.fleet.battery.consumption_kwh_per_km", 140, "140 Wh/km is 0.14"),
        ("rides.fleet.battery.charge_curve", {0: 1, 1: 0}, "greater than 0"),
        ("rides.fleet.types.car.battery", {"capacity": 3}, "Did you mean 'capacity_kwh'"),
        ("rides.fleet.battery", "none", "no vehicle has a battery"),
        ("charging.price_per_kwh", [1, 2], "a list of 24"),
        ("charging.stations", [make_station(power_kw=0)], "charging.stations.0.power_kw is 0"),
        ("charging.stations", [make_station(plugs_count=1)], "Did you mean 'plug_count'"),
        ("charging.policy", "treshold", "Did you mean 'threshold'"),
        ("charging.policy", {"name": "threshold", "low_soc": 0.9}, "target above the threshold"),
    ],
)
def test_bad_setting_is_named(key, value, message):
    scenario = ScenarioFile.open(make_electric_line(LATE_TRIP)).apply_overrides({key: value}).values
    with pytest.raises(InputError, match=re.escape(message)):
        dispatchlab.check(scenario)
