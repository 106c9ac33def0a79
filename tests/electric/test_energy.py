"""Consumption, the range limit and stranding, against cases that are worked by hand."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab.policies.freight.consolidate import Consolidate
from dispatchlab.runtime.errors import AuditError
from dispatchlab.scenarios.runner import create_runner
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.sim.audit import audit_log
from dispatchlab.sim.plans import copy_stops
from tests.support import simulation_factory
from tests.support.electric_factory import (
    BATTERY,
    make_electric_line,
    make_station,
    run_electric_line,
    use_orders,
)
from tests.support.operation_factory import list_minutes, make_depot_log, run_policy
from tests.support.scenario_factory import CENTRE, make_log

ONE_TRIP = {"pickup_node": [4], "dropoff_node": [10]}
CITY_STATIONS = [CENTRE | {"plug_count": 1, "power_kw": 20}]
POLICIES = [
    *(("rides", name) for name in ("nearest", "batch", "pool", "reoptimise", "dial-a-ride")),
    ("meals", "bundle"),
    *(("freight", name) for name in ("push-eligible", "lane", "consolidate", "depot-routes")),
]


class AssignsBlindly:
    def decide(self, view):
        return dispatchlab.Decisions(assignments=[(0, job) for job in view.new_jobs])


class ChargesOnTheWay:
    def decide(self, view):
        stop = dispatchlab.Stop("charge", int(np.flatnonzero(view.network.node_ids == 10)[0]), 900)
        plan = [dispatchlab.pickup(0), stop, dispatchlab.dropoff(0)]
        return dispatchlab.Decisions({0: plan}) if view.new_jobs else None


@pytest.mark.parametrize(
    ("battery", "expected_kwh"),
    [
        ({}, [4, 6]),
        ({"cold_factor": 1.5}, [6, 9]),
        ({"full_load_factor": 1.4}, [4, 6 * 1.1]),  # One seat of four.
        ({"speed_curve": {40: 1, 80: 1.5}}, [4 * 1.25, 6 * 1.25]),
    ],
)
def test_leg_energy_follows_distance_and_factors(battery, expected_kwh):
    run = run_electric_line(ONE_TRIP, battery)
    assert run.legs["energy_kwh"].tolist() == pytest.approx(expected_kwh)
    assert run.metrics["rides"]["final_soc_mean"] == pytest.approx(1 - sum(expected_kwh) / 40)


def test_idle_draw_applies_while_standing_on_shift():
    run = run_electric_line(ONE_TRIP, {"idle_kw": 3}, {"shifts": [{"start": "08:00", "end": "10:00"}]})
    assert run.metrics["rides"]["consumed_kwh"] == pytest.approx(10 + 3 * 110 / 60)


@pytest.mark.parametrize("policy", ["pool", "batch", f"{__name__}:AssignsBlindly"])
@pytest.mark.parametrize(("initial_kwh", "expected_status"), [(24.1, "delivered"), (23.9, "rejected")])
def test_job_needs_range_to_plug_with_reserve(policy, initial_kwh, expected_status):
    """It takes 10 kWh, the drive back to the plug another 10, and the reserve is 4."""
    run = run_electric_line(ONE_TRIP, {"initial_soc": initial_kwh / 40, "reserve_soc": "10%"}, policy=policy)
    assert run.jobs["status"].tolist() == [expected_status]
    is_refused = expected_status == "rejected" and ":" in policy
    assert (run.metrics["rides"]["range_refusals"] > 0) == is_refused


def test_vehicle_without_battery_takes_job_beyond_range():
    fleet = {
        "size": 2,
        "types": {"electric": {"battery": {"initial_soc": 0.2}}, "diesel": {"battery": "none"}},
    }
    run = run_electric_line(ONE_TRIP, fleet=fleet)
    assert run.jobs["vehicle_id"].tolist() == [1]
    assert run.legs["energy_kwh"].tolist() == [0, 0]
    assert run.batteries[["capacity_kwh", "final_kwh"]].to_numpy().tolist() == [[40, 8]]


def test_planned_charge_stop_extends_range():
    run = run_electric_line(
        {"dropoff_node": [20]},
        {"initial_soc": 0.4},
        charging={"stations": [make_station(10)]},
        policy=f"{__name__}:ChargesOnTheWay",
    )
    assert list_minutes(run.jobs["dropoff_s"]) == [35]
    assert run.charging["energy_kwh"].tolist() == pytest.approx([15])
    assert run.batteries["final_kwh"].tolist() == pytest.approx([16 + 15 - 20])


def test_vehicle_that_runs_out_in_traffic_is_stranded_with_its_rider():
    """At half the planned speed a kilometre takes 2 kWh, so 9 kWh last to the fourth junction."""
    graph = simulation_factory.build_line_graph()
    scenario = simulation_factory.build_ride_scenario(graph, [(0, 0, 8), (1500, 4, 5)], [0])
    scenario["rides"]["fleet"]["battery"] = BATTERY | {"capacity_kwh": 9, "speed_curve": {18: 2, 36: 1}}
    builder = create_runner(ScenarioFile.open(scenario).validate()).builders["rides"]
    log = builder.simulate(simulation_factory.apply_slowdown(builder.build_inputs(), 2))
    jobs = log.build_job_table()
    assert jobs["status"].tolist() == ["unfinished", "unfinished"]
    assert jobs["reason"][0] == "its vehicle ran out of charge"
    assert np.isnan(jobs["assigned_s"][1])
    assert log.build_leg_table()[["destination", "energy_kwh"]].to_numpy().ravel() == pytest.approx([4, 8])
    metrics = builder.compute_metrics(log, builder.compute_outcomes(log))
    assert (metrics["stranded_vehicles"], metrics["min_soc"]) == (1, 0)
    assert metrics["consumed_kwh"] == pytest.approx(9)


def test_idle_draw_strands_vehicle_that_is_never_charged():
    run = run_electric_line(ONE_TRIP | {"request_time": ["11:00"]}, {"idle_kw": 19})
    assert list_minutes(run.batteries["stranded_s"]) == [127]  # The next minute after 40 / 19 hours.
    assert run.metrics["rides"]["delivered"] == 0


@pytest.mark.parametrize(("service", "policy"), POLICIES)
def test_every_policy_keeps_reserve_and_balances_energy(service, policy):
    battery = {"capacity_kwh": 4, "consumption_kwh_per_km": 0.3, "initial_soc": 0.4, "idle_kw": 0}
    log = make_depot_log(1) if service == "freight" else make_log(1)
    run = run_policy(service, policy, log, {"battery": battery}, {"charging.stations": CITY_STATIONS})
    metrics = run.metrics[service]
    assert metrics["delivered"] > 0
    assert metrics["charged_kwh"] > 0
    assert metrics["min_soc"] >= 0.1 - 1e-6
    assert metrics["range_refusals"] == 0
    used_kwh = run.legs["distance_m"].sum() * 0.0003
    assert 6 * 4 * (metrics["final_soc_mean"] - 0.4) == pytest.approx(
        run.charging["energy_kwh"].sum() - used_kwh
    )


@pytest.mark.parametrize(("service", "policy"), [POLICIES[1], POLICIES[2], POLICIES[5], POLICIES[8]])
@pytest.mark.parametrize("charging_policy", ["forecast", "threshold"])
def test_huge_battery_gives_log_of_fleet_without(service, policy, charging_policy):
    log = make_depot_log(2) if service == "freight" else make_log(2)
    fleet = {"shifts": [{"start": "07:00", "end": "08:15"}, {"start": "08:00", "end": "12:00"}]}
    charging = {"stations": CITY_STATIONS, "policy": charging_policy, "price_per_kwh": list(range(24))}
    expected = run_policy(service, policy, log, fleet, {"traffic": "on"})
    actual = run_policy(
        service,
        policy,
        log,
        fleet | {"battery": {"capacity_kwh": 1e4}},
        {"traffic": "on", "charging": charging},
    )
    pd.testing.assert_frame_equal(actual.jobs, expected.jobs, check_exact=True)
    pd.testing.assert_frame_equal(actual.legs.drop(columns="energy_kwh"), expected.legs, check_exact=True)


@pytest.mark.parametrize(
    ("field", "change", "message"),
    [
        ("final_kwh", lambda energy: energy.final_kwh + 0.01, "does not add up"),
        ("sessions", lambda energy: np.repeat(energy.sessions, 2), "did not supply"),
        (
            "fleet",
            lambda energy: energy.fleet._replace(stations=_set_field(energy.fleet.stations, "plug_count", 1)),
            "no free plug",
        ),
        (
            "fleet",
            lambda energy: energy.fleet._replace(stations=_set_field(energy.fleet.stations, "power_kw", 50)),
            "faster than",
        ),
        (
            "fleet",
            lambda energy: energy.fleet._replace(
                stations=_set_field(energy.fleet.stations, "site_power_kw", 99)
            ),
            "more than its site",
        ),
    ],
)
def test_audit_rejects_corrupted_energy_log(field, change, message):
    charging = {"stations": [make_station(plug_count=2)], "policy": use_orders({60: [(0, 0, 1), (1, 0, 1)]})}
    scenario = make_electric_line(ONE_TRIP, {"initial_soc": 0.6}, {"size": 2}, charging)
    log = create_runner(ScenarioFile.open(scenario).validate()).simulate()["rides"]
    with pytest.raises(AuditError, match=message):
        audit_log(replace(log, energy=replace(log.energy, **{field: change(log.energy)})))


def _set_field(records, name, value):
    records = records.copy()
    records[name] = value
    return records


def test_run_without_batteries_imports_no_charging_code():
    script = (
        "import sys, dispatchlab\n"
        "from tests.support.scenario_factory import make_scenario\n"
        "dispatchlab.run(make_scenario('rides').values)\n"
        "print([name for name in sys.modules if '.electric' in name or name.endswith('.charging')])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_consolidate_moves_deferred_loads_from_truck_that_must_charge(monkeypatch):
    """An unmatched tour was overwritten, and the search then read beyond the plan that lacked its loads."""
    match_new_tours = Consolidate._match_new_tours

    def check_matching(policy, view):
        expected = count_tour_stops(policy)
        match_new_tours(policy, view)
        assert count_tour_stops(policy) == expected

    def count_tour_stops(policy):
        solution = policy._solution
        first_stops = solution.plans["first_stop"]
        return sum(
            copy_stops(solution.stops, int(first), solution.plan) for first in first_stops[first_stops >= 0]
        )

    monkeypatch.setattr(Consolidate, "_match_new_tours", check_matching)
    stations = [
        {"lon": -30, "lat": 40, "plug_count": 2, "power_kw": 50},
        {"lon": -29.99, "lat": 40.01, "plug_count": 1, "power_kw": 22, "site_power_kw": 15},
    ]
    fleet = {
        "size": 8,
        "battery": {"capacity_kwh": 6},
        "shifts": [{"start": "06:00", "end": "13:00"}, {"start": "12:00", "end": "20:00"}],
        "depots": [{"lon": -30, "lat": 40}],
    }
    demand = {"generate": {"requests": 40, "sites": 6}, "start": "07:00", "end": "17:00"}
    scenario = {
        "seed": 189,
        "network": {"city": {"size_km": 4}},
        "charging": {"stations": stations, "price_per_kwh": 0.2},
        "freight": {"demand": demand, "fleet": fleet, "policy": "consolidate"},
    }
    assert dispatchlab.run(scenario).metrics["freight"]["delivered"] > 0
