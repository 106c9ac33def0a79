"""The charging policies, repeatable days, proposed sites and the reports."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import dispatchlab
from dispatchlab.policies.charging.schedule import SlotForecast, plan_purchases
from dispatchlab.studies.station_sites import solve_p_median
from tests.support.electric_factory import make_electric_line, make_station, run_electric_line
from tests.support.scenario_factory import CENTRE, make_log, make_scenario

SHUTTLE = {
    "request_time": [f"{hour:02}:{minute:02}" for hour in range(8, 12) for minute in (0, 30)],
    "pickup_node": [0, 4] * 4,
    "dropoff_node": [4, 0] * 4,
}


@pytest.mark.parametrize("seed", range(5))
def test_purchases_cost_as_little_as_linear_programme(seed):
    random = np.random.default_rng(seed)
    price, consumption_kwh, max_charge_kwh = random.uniform([[0.1], [0], [20]], [[0.5], [20], [40]], (3, 12))
    slots = SlotForecast(np.ones(12), price, consumption_kwh, max_charge_kwh, np.zeros(12))
    purchases_kwh = plan_purchases(slots, 10, 60)
    cumulative = np.tri(12)
    needed_kwh = consumption_kwh.cumsum() - 10
    expected = linprog(
        price,
        np.vstack([-cumulative, cumulative]),
        np.append(-needed_kwh, needed_kwh + 60),
        bounds=[(0, limit) for limit in max_charge_kwh],
    )
    assert purchases_kwh @ price == pytest.approx(expected.fun, rel=0.005)
    assert (purchases_kwh.cumsum() >= needed_kwh - 0.01).all()


def test_forecast_serves_more_than_threshold_at_lower_price():
    forecast, threshold = (
        dispatchlab.run("electric", overrides={"charging.policy": name}).metrics["rides"]
        for name in ("forecast", "threshold")
    )
    assert forecast["served_share"] > threshold["served_share"]
    assert (
        forecast["energy_cost"] / forecast["charged_kwh"]
        < threshold["energy_cost"] / threshold["charged_kwh"]
    )
    assert forecast["stranded_vehicles"] == threshold["stranded_vehicles"] == 0


def test_later_requests_change_no_earlier_session():
    def list_early_sessions(log):
        overrides = {
            "rides.demand": {"file": log, "start": "07:45", "end": "08:30", "lead_in": "0s"},
            "rides.fleet": {
                "size": 10,
                "depots": [CENTRE],
                "battery": {"capacity_kwh": 5, "initial_soc": 0.5},
            },
            "charging.stations": [CENTRE | {"plug_count": 2, "power_kw": 30}],
        }
        sessions = dispatchlab.run(make_scenario("rides", overrides).values).charging
        return sessions[sessions["end_s"] < 8.25 * 3600].reset_index(drop=True)

    log = make_log()
    expected = list_early_sessions(log)
    assert len(expected) > 2
    pd.testing.assert_frame_equal(
        list_early_sessions(log[log["request_time"] < "2025-03-04 08:15"]), expected
    )


@pytest.mark.parametrize(("power_kw", "expected_kwh"), [(1, 12), (2, 0)])
def test_night_refills_what_plug_can_supply(power_kw, expected_kwh):
    """The day uses 32 kWh, and the night lasts 20 hours."""
    run = run_electric_line(SHUTTLE, charging={"stations": [make_station(power_kw=power_kw)]})
    assert run.metrics["rides"]["overnight_shortfall_kwh"] == pytest.approx(expected_kwh)


@pytest.mark.parametrize(("power_kw", "is_feasible"), [(0.5, False), (3, True)])
def test_capacity_does_not_run_batteries_down(power_kw, is_feasible):
    """One charge covers the day, but a plug of 0.5 kW supplies a third of it, whatever the fleet."""
    scenario = make_electric_line(
        SHUTTLE, {"capacity_kwh": 60}, charging={"stations": [make_station(power_kw=power_kw)]}
    )
    scenario["rides"]["demand"] |= {"jitter": "0s", "jitter_m": 0}
    scenario["charging"]["policy"] = {"name": "threshold", "low_soc": 0, "every": "1h"}
    options = {"growth": [], "roster": False, "replications": 2, "workers": 1}
    study = dispatchlab.capacity(scenario, "served_share >= 0.8", **options)
    assert (study.fleet_size is not None) == is_feasible


def test_sweep_varies_battery_and_plugs():
    scenario = make_electric_line(SHUTTLE, charging={"policy": "threshold"})
    vary = {"rides.fleet.battery.capacity_kwh": [10, 40], "charging.plug_scale": [0, 1]}
    study = dispatchlab.sweep(scenario, vary, primary="served_share", replications=2, workers=1)
    served = study.replications.groupby("variant", sort=False)["rides.served_share"].mean().tolist()
    assert served[0] == served[2] == 0  # With no plug, no day can be repeated but one without charge.
    assert 0 < served[1] <= served[3]


@pytest.mark.parametrize("seed", range(5))
def test_p_median_is_close_to_brute_force(seed):
    random = np.random.default_rng(seed)
    points = random.uniform(size=(14, 2))
    costs = np.linalg.norm(points[:, None] - points, axis=2)
    weights = random.uniform(size=14)

    def compute_cost(columns):
        return weights @ costs[:, [0, *columns]].min(axis=1)

    expected = min(map(compute_cost, combinations(range(14), 3)))
    assert compute_cost(solve_p_median(costs, weights, costs[:, 0], 3)) <= 1.02 * expected


def test_proposed_site_is_among_trips_and_shortens_drives(tmp_path):
    scenario = make_electric_line(
        SHUTTLE, {"initial_soc": 0.6}, charging={"stations": [make_station(14)], "policy": "threshold"}
    )
    study = dispatchlab.sites(scenario, count=1, power_kw=60, replications=3, workers=1, out=tmp_path)
    assert study.sites.query("is_proposed")["lon"].item() <= 4 / 200
    distances_km = study.replications.groupby("variant")["rides.vehicle_km"].mean()
    assert distances_km.idxmin() == "proposed sites"
    assert "Proposed sites" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert len(dispatchlab.load(tmp_path).sites) == 2


def test_result_directory_keeps_charging_and_runs_again(tmp_path):
    stations = [make_station(station_id="<b>depot")]
    scenario = make_electric_line(
        SHUTTLE, {"initial_soc": 0.4}, charging={"policy": "forecast", "stations": stations}
    )
    run = dispatchlab.run(scenario, out=tmp_path)
    assert len(run.charging)
    pd.testing.assert_frame_equal(dispatchlab.load(tmp_path).charging, run.charging)
    pd.testing.assert_frame_equal(dispatchlab.run(tmp_path / "scenario.yaml").charging, run.charging)
    assert run.energy_timeline["soc_mean"].iloc[-1] == pytest.approx(run.metrics["rides"]["final_soc_mean"])
    assert "&lt;b&gt;depot" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_two_electric_fleets_divide_plugs():
    meals = make_scenario("meals", {"meals.fleet.battery": "on"}).values["meals"]
    stations = [CENTRE | {"plug_count": count, "power_kw": 50} for count in (3, 1, 4)]
    overrides = {"meals": meals, "rides.fleet.battery": "on", "charging.stations": stations}
    table = dispatchlab.run(make_scenario("rides", overrides).values).stations
    assert table.groupby("station_id")["plug_count"].sum().tolist() == [3, 1, 4]
    assert table.groupby("service")["plug_count"].sum().tolist() == [4, 4]


@pytest.mark.parametrize("policy", ["forecast", "threshold"])
def test_charging_breaks_no_confirmed_booking(policy):
    overrides = {
        "traffic": "none",
        "rides.fleet.battery": {"capacity_kwh": 40, "consumption_kwh_per_km": 0.2},
        "charging": {
            "policy": policy,
            "stations": [{"lon": -30, "lat": 40, "plug_count": 4, "power_kw": 50}],
        },
    }
    metrics = dispatchlab.run("microtransit", seed=1, overrides=overrides).metrics["rides"]
    assert metrics["charging_sessions"] > 20
    assert metrics["served_share"] == metrics["confirmed_share"] > 0.75
    assert metrics["broken_confirmations"] == metrics["range_refusals"] == 0


def test_sites_are_evaluated_on_service_of_electric_fleet():
    overrides = {"rides": make_scenario("rides").values["rides"], "meals.fleet.battery": {}}
    study = dispatchlab.sites(make_scenario("meals", overrides).values, count=1, replications=2, workers=1)
    assert study.about["primary"] == "meals.on_time_share"


def test_station_tables_are_labelled_in_given_order():
    tables = [pd.DataFrame([make_station(point)]) for point in (0, 4)]
    scenario = make_electric_line(SHUTTLE)
    study = dispatchlab.sweep(scenario, {"charging.stations": tables}, replications=2, workers=1)
    assert study.grid["charging.stations"].tolist() == ["DataFrame 1", "DataFrame 2"]
