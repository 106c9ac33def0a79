"""Absolute speeds by vehicle type, and fixed costs."""

import pytest

import dispatchlab
from dispatchlab import InputError
from dispatchlab.inputs.outcomes.fitting import DirectFit
from dispatchlab.scenarios.fitted_settings import apply_fitted_values, select_fitted_values
from tests.support.operation_factory import list_minutes, make_line_scenario, run_line
from tests.support.scenario_factory import make_scenario

FIXED_COST = {"cost_per_km": 0, "cost_per_hour": 0, "cost_per_day": 100}


@pytest.mark.parametrize("service", ["rides", "meals", "freight"])
def test_stated_speed_sets_drive_time(service, tmp_path):
    scenario = make_line_scenario(service, {"dropoff_node": [5]}, {"types": {"bicycle": {"speed_kph": 20}}})
    run = dispatchlab.run(scenario, out=tmp_path, report=False)
    assert list_minutes(run.jobs["dropoff_s"]) == [15]
    assert dispatchlab.run(tmp_path / "scenario.yaml").jobs.equals(run.jobs)


def test_stated_speed_is_mean_on_roads_of_several_speeds():
    overrides = {"rides.fleet.types": {"a": {"speed_kph": 12}}, "rides.fleet.size": 40}
    metrics = dispatchlab.run(make_scenario("rides", overrides).values).metrics["rides"]
    assert metrics["mean_speed_kph"] == pytest.approx(12, rel=0.08)


def test_stated_speed_is_not_replaced_by_fitted_one():
    meals = (
        make_scenario("meals", {"meals.fleet.types": {"bicycle": {"speed_kph": 14}, "car": {}}})
        .validate()
        .meals
    )
    fit = DirectFit(speed_factors={"bicycle": 0.5, "car": 1.3}, type_shares={"bicycle": 0.5, "car": 0.5})
    types = apply_fitted_values(meals, select_fitted_values(meals, fit)).fleet.types
    assert [(each.speed_kph, each.speed_factor) for each in types.values()] == [(14, 1), (None, 1.3)]


def test_two_speeds_are_refused():
    with pytest.raises(InputError, match="both 'speed_kph' and 'speed_factor'"):
        make_scenario("rides", {"rides.fleet.types": {"a": {"speed_kph": 9, "speed_factor": 2}}}).validate()


def test_night_is_one_day_for_every_vehicle():
    jobs = {"request_time": ["2025-03-14 23:00", "2025-03-15 01:00"], "dropoff_node": [1, 2]}
    fleet = FIXED_COST | {"size": 2, "types": {"car": {}, "van": {"cost_per_day": 150}}}
    assert run_line("rides", jobs, fleet).metrics["rides"]["cost"] == 250


def test_only_days_with_shift_are_charged():
    jobs = {"request_time": ["2025-03-14 09:00", "2025-03-17 09:00"], "dropoff_node": [1, 2]}
    run = run_line(
        "rides", jobs, FIXED_COST | {"shifts": [{"start": "08:00", "end": "12:00", "days": "mon-fri"}]}
    )
    assert run.by_day["cost"].tolist() == [100, 0, 0, 100]
    assert run.metrics["rides"]["cost"] == 200
