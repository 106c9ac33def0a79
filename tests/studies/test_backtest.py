"""Direct fits and back-tests, on logs that were simulated with hidden settings and on real ones."""

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab.reports.verdicts import decide_verdict
from dispatchlab.runtime.settings import parse_duration
from dispatchlab.scenarios.runner import create_runner
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.studies.backtest import BASELINE, plan_backtest
from tests.support.simulated_logs import OUTCOME_COLUMNS, export_log

CITY = {"city": {"size_km": 4}}
DAY = {"start": "2025-03-03 08:00", "end": "2025-03-03 20:00"}
HIDDEN = {
    "rides": {
        "demand": {"generate": {"requests": 1200, "party_sizes": {1: 1}}, **DAY},
        "fleet": {"size": 25},
        "riders": {"boarding": "70s", "max_wait": "6min"},
        "dispatch": {"delay": "40s", "delay_spread": 0.5},
    },
    "meals": {
        "demand": {"generate": {"requests": 900}, **DAY},
        "fleet": {"size": 60, "types": {"scooter": {}, "bicycle": {"speed_factor": 0.55}}},
        "kitchens": {"cook": "20min", "capacity": 1000},
        "couriers": {"parking": "150s", "collecting": "100s"},
    },
    "freight": {
        "demand": {"generate": {"requests": 300, "trucks_wanted": {1: 1}}, **DAY},
        "fleet": {"size": 120},
        "sites": {"setup": "25min", "handling_per_tonne": "3min", "docks": 100},
    },
}


@pytest.fixture(scope="module")
def operations():
    """By service, a run with the hidden settings, and a scenario that has only its log and its fleet size."""
    operations = {}
    for service, section in HIDDEN.items():
        common = {"network": CITY, "traffic": "none"}
        run = dispatchlab.run(common | {service: section | {"policy": "nearest"}})
        known = {"demand": {"file": export_log(run)}, "fleet": {"size": section["fleet"]["size"]}}
        operations[service] = run, common | {service: known | {"policy": "nearest"}}
    return operations


def get_fitted(scenario, overrides=None):
    runner = create_runner(ScenarioFile.open(scenario).apply_overrides(overrides).validate())
    return {key: fitted.value for key, fitted in runner.fitted.items()}


@pytest.mark.parametrize(
    ("key", "expected_s", "tolerance"),
    [
        ("rides.riders.boarding", 70, 0.05),
        ("rides.riders.max_wait", 360, 0.01),
        ("rides.dispatch.delay", 40, 0.1),
        ("meals.kitchens.cook", 1200, 0.1),
        ("meals.couriers.parking", 150, 0.01),
        ("meals.couriers.collecting", 100, 0.1),
        ("freight.sites.setup", 1500, 0.05),
        ("freight.sites.handling_per_tonne", 180, 0.05),
    ],
)
def test_direct_fit_recovers_hidden_setting(operations, key, expected_s, tolerance):
    fitted = get_fitted(operations[key.partition(".")[0]][1])
    assert parse_duration(fitted[key]) == pytest.approx(expected_s, rel=tolerance)


def test_direct_fit_recovers_speeds_and_mix_of_vehicle_types(operations):
    types = get_fitted(operations["meals"][1])["meals.fleet.types"]
    assert types["bicycle"]["speed_factor"] / types["scooter"]["speed_factor"] == pytest.approx(0.5, abs=0.02)
    assert types["bicycle"]["share"] == pytest.approx(0.5, abs=0.1)


def test_stated_value_wins_even_if_it_is_the_default(operations):
    stated = {"meals.kitchens.cook": "12min", "meals.fleet.types": {"bicycle": {"speed_factor": 0.75}}}
    fitted = get_fitted(operations["meals"][1], stated)
    assert "meals.kitchens.cook" not in fitted
    assert fitted["meals.fleet.types"]["bicycle"]["speed_factor"] == 0.75
    assert not get_fitted(operations["meals"][1], {"meals.demand.fit.stages": False})


@pytest.mark.parametrize(
    ("service", "metrics"),
    [
        ("rides", ["served_share", "wait_mean_s", "wait_p90_s", "pooled_share"]),
        ("meals", ["served_share", "click_to_door_mean_s", "on_time_share", "store_wait_mean_s"]),
        ("freight", ["served_share", "on_time_share"]),
    ],
)
def test_recorded_metrics_equal_those_of_the_run_that_made_the_log(operations, service, metrics):
    original, scenario = operations[service]
    table = dispatchlab.run(scenario).backtest.set_index("metric")
    for metric in metrics:
        expected = original.metrics[service][metric]
        assert table.loc[f"{service}.{metric}", "recorded"] == pytest.approx(expected, rel=0.002)


@pytest.mark.parametrize("service", ["rides", "meals"])
def test_right_model_passes_and_wrong_model_fails(operations, service):
    scenario = operations[service][1]
    right = dispatchlab.backtest(scenario, workers=1, replications=4)
    # The log is one draw of the right model, so a gap may exceed its tolerance by chance.
    assert right.backtest.eval("within_tolerance or ci_low <= recorded <= ci_high").all()
    assert "does not match" not in repr(right)
    wrong = dispatchlab.backtest(scenario, workers=1, replications=2, overrides={f"{service}.fleet.size": 12})
    assert repr(wrong).startswith("The model does not match the log")
    assert wrong.by_hour["differs"].any()


def test_no_job_is_simulated_from_its_own_outcome(operations):
    scenario = operations["meals"][1]
    log = scenario["meals"]["demand"]["file"].assign(ready_time=lambda log: log["pickup_time"])

    def plan(file):
        return plan_backtest(ScenarioFile.open(scenario).apply_overrides({"meals.demand.file": file}))

    original = plan(log)
    tested = {fold: original.tests[fold][0].recorded.index for fold in ("fold 1", "fold 2")}
    assert sorted([*tested["fold 1"], *tested["fold 2"]]) == sorted(
        original.tests[BASELINE][0].recorded.index
    )
    changed = log.drop(columns="driver_id")
    is_tested = log["order_id"].astype(str).isin(tested["fold 1"])
    logs = [plan(changed).runners["fold 1"].simulate()["meals"]]
    changed.loc[is_tested, ["ready_time", "pickup_time", "dropoff_time"]] += pd.Timedelta(minutes=9)
    logs.append(plan(changed).runners["fold 1"].simulate()["meals"])
    np.testing.assert_array_equal(logs[0].jobs["dropoff_s"], logs[1].jobs["dropoff_s"])


@pytest.mark.parametrize("command", [dispatchlab.backtest, dispatchlab.calibrate])
def test_log_without_outcomes_gets_the_names_of_the_columns(operations, command):
    scenario = operations["rides"][1]
    log = scenario["rides"]["demand"]["file"].drop(columns=OUTCOME_COLUMNS, errors="ignore")
    with pytest.raises(dispatchlab.InputError, match="needs request_time, and pickup_time or dropoff_time"):
        command(scenario, overrides={"rides.demand.file": log})


def test_every_report_opens_with_the_verdict(operations, tmp_path):
    scenario = operations["rides"][1] | {"variants": {"small": {"rides.fleet.size": 8}, "today": {}}}
    dispatchlab.compare(scenario, out=tmp_path / "compare", replications=2, workers=1)
    dispatchlab.run(scenario, out=tmp_path / "run", overrides={"rides.fleet.size": 8})
    for name in ("compare", "run"):
        page = dispatchlab.report(tmp_path / name).read_text()
        assert page.index("The model does not match the log") < page.index("<h1>")
        columns = "metric,recorded,simulated,ci_low,ci_high,relative_error,within_tolerance"
        assert (tmp_path / name / "backtest.csv").read_text("utf-8-sig").startswith(columns)


def test_scenario_of_a_run_reproduces_it(operations, tmp_path):
    first = dispatchlab.run(operations["meals"][1], out=tmp_path, report=False)
    again = dispatchlab.run(tmp_path / "scenario.yaml")
    np.testing.assert_allclose(again.jobs["dropoff_s"], first.jobs["dropoff_s"])


def test_plain_run_of_jumpman_is_near_its_log(shared):
    table = dispatchlab.run(shared / "scenarios/jumpman.yaml").backtest.set_index("metric")
    assert table.loc["meals.click_to_door_mean_s", "recorded"] == pytest.approx(44.9 * 60, rel=0.01)
    assert table.loc["meals.store_wait_mean_s", "recorded"] == pytest.approx(18.3 * 60, rel=0.01)
    assert abs(table.loc["meals.click_to_door_mean_s", "relative_error"]) < 0.15
    assert abs(table.loc["meals.store_wait_mean_s", "relative_error"]) < 0.1


def test_init_maps_jumpman_outcomes_and_infers_the_fleet(shared, tmp_path):
    path = dispatchlab.init(shared / "data/meals/jumpman-2014-10-first-half.csv", out=tmp_path / "s.yaml")
    meals = ScenarioFile.open(path).values["meals"]
    expected = ScenarioFile.open(shared / "scenarios/jumpman.yaml").values["meals"]
    assert expected["demand"]["columns"].items() <= meals["demand"]["columns"].items()
    assert meals["fleet"] == expected["fleet"]
    assert "policy" not in meals


@pytest.mark.parametrize(("stay_s", "service"), [(40, "rides"), (500, "meals")])
def test_init_tells_meals_from_rides_by_the_time_at_the_pickup(operations, tmp_path, stay_s, service):
    log = operations["rides"][1]["rides"]["demand"]["file"]
    log = log.assign(arrived_at_pickup_time=log["pickup_time"])
    log[["pickup_time", "dropoff_time"]] += pd.Timedelta(seconds=stay_s)
    assert service in ScenarioFile.open(dispatchlab.init(log, out=tmp_path / "s.yaml")).values


@pytest.mark.parametrize(
    ("dropped", "expected"),
    [(["dropoff_time"], "does not match"), (["pickup_time", "dropoff_time"], "no pickup or drop-off times")],
)
def test_wrong_model_never_matches_a_log_without_headline_times(operations, dropped, expected):
    scenario = operations["meals"][1]
    log = scenario["meals"]["demand"]["file"].drop(columns=dropped)
    run = dispatchlab.run(scenario, overrides={"meals.demand.file": log, "meals.kitchens.cook": "2min"})
    assert expected in decide_verdict(run).headline


def test_order_released_by_its_own_ready_time_is_not_tested(operations):
    scenario = operations["meals"][1]
    log = scenario["meals"]["demand"]["file"].assign(ready_time=lambda log: log["pickup_time"])
    log.loc[:9, ["ready_time", "pickup_time", "dropoff_time"]] += pd.Timedelta(hours=2)
    run = dispatchlab.run(scenario, overrides={"meals.demand.file": log})
    assert run.about["backtest"]["jobs"] == len(log) - 10


def test_cancelled_trips_do_not_set_speeds(operations):
    scenario = operations["rides"][1]
    log = scenario["rides"]["demand"]["file"].copy()
    is_cancelled = log.index % 3 == 0
    log.loc[is_cancelled, "status"] = "cancelled"
    log.loc[is_cancelled, "dropoff_time"] -= (log["dropoff_time"] - log["pickup_time"]) / 2
    table = dispatchlab.run(scenario, overrides={"rides.demand.file": log}).backtest.set_index("metric")
    assert abs(table.loc["rides.transit_mean_s", "relative_error"]) < 0.03
