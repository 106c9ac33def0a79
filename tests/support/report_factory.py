"""A small result of each kind, and of each layout within a kind, for tests of its report."""

import numpy as np
import pandas as pd

import dispatchlab
from tests.support import eta_grid
from tests.support.city_scenario import build_city_scenario
from tests.support.delivery_logs import simulate_delivery_table
from tests.support.habit_logs import simulate_journeys, to_trip_table
from tests.support.simulated_logs import simulate_log

SCRIPT = "<script>document.title='ran'</script>$x^{$"
FORMULA = "=1+1"
LONG_NAME = "[bold]_few_" + 60 * "W"
VARIANTS = {"today": {}, SCRIPT: {"rides.policy": "pool"}, FORMULA: {}, LONG_NAME: {"rides.fleet.size": 5}}

_STUDY_OPTIONS = {"workers": 1, "replications": 3}
_ONE_DAY = {"rides.demand": {"generate": {"requests": 400}}}
_THREE_DAYS = {
    "rides.demand": {"generate": {"requests": 300}, "start": "2025-03-07 00:00", "end": "2025-03-10 00:00"},
    "rides.fleet.size": 4,
}
_MEALS = {"demand": {"generate": {"requests": 120}, "start": "08:00", "end": "11:00"}, "fleet": {"size": 14}}
_SETTINGS = {"rides.fleet.size": [0, 9, 30], "rides.policy": ["pool", "batch"]}


def _build_electric_scenario():
    station = {"station_id": SCRIPT, "lon": -30.0, "lat": 40.0, "plug_count": 1, "power_kw": 50}
    scenario = build_city_scenario() | {"currency": "EUR"}
    scenario["rides"]["fleet"] = {"size": 6, "battery": {"capacity_kwh": 12, "initial_soc": 0.6}}
    return scenario | {"charging": {"stations": [station], "price_per_kwh": [0.1] * 9 + [0.3] * 15}}


def _build_recorded_scenario(**overrides):
    scenario = build_city_scenario()
    scenario["rides"]["demand"] = {"file": simulate_log(build_city_scenario(), overrides)}
    return scenario


def _build_calibration_scenario():
    """Return a scenario that states most settings, so that the search is short."""
    scenario = _build_recorded_scenario(**_THREE_DAYS) | {"traffic": "none"}
    scenario["rides"]["fleet"] = {"size": 4, "start": "demand"}
    scenario["rides"]["riders"]["alighting"] = "0s"
    return scenario


def _build_labelled_table():
    values = np.random.default_rng(0).uniform(size=(300, 3))
    table = pd.DataFrame(values, columns=[FORMULA, SCRIPT, LONG_NAME])
    return table.assign(hired=np.where(values.sum(axis=1) > 1.5, "yes", "no"))


def _create_study_factory(study, *arguments, scenario=build_city_scenario, **options):
    return lambda out: study(scenario(), *arguments, out=out, **_STUDY_OPTIONS | options)


# Each writes into the directory `out`.
RESULT_FACTORIES = {
    "run": lambda out: dispatchlab.run(build_city_scenario(), out=out),
    "run-no-fleet": lambda out: dispatchlab.run(
        build_city_scenario(), out=out, overrides={"rides.fleet.size": 0}
    ),
    "run-services": lambda out: dispatchlab.run(build_city_scenario() | {"meals": _MEALS}, out=out),
    "run-days": lambda out: dispatchlab.run(build_city_scenario(), out=out, overrides=_THREE_DAYS),
    "run-batteries": lambda out: dispatchlab.run(_build_electric_scenario(), out=out),
    "run-no-roads": lambda out: dispatchlab.run(
        _build_recorded_scenario() | {"network": {"speed_kph": 20}}, out=out
    ),
    "backtest": _create_study_factory(dispatchlab.backtest, scenario=_build_recorded_scenario),
    "calibrate": _create_study_factory(dispatchlab.calibrate, scenario=_build_calibration_scenario),
    "compare": _create_study_factory(
        dispatchlab.compare, scenario=lambda: build_city_scenario(**VARIANTS), live_test=SCRIPT
    ),
    "compare-undefined": _create_study_factory(
        dispatchlab.compare,
        scenario=lambda: build_city_scenario(none={"rides.fleet.size": 0}, some={}),
        primary="wait_mean_s",
        overrides=_THREE_DAYS,
    ),
    "sites": _create_study_factory(dispatchlab.sites, scenario=_build_electric_scenario, count=1),
    "sweep": _create_study_factory(dispatchlab.sweep, _SETTINGS, replications=2),
    "tune": _create_study_factory(
        dispatchlab.tune, _SETTINGS, minimize="cost_per_job", targets="served_share >= 0.5"
    ),
    "capacity": _create_study_factory(
        dispatchlab.capacity,
        "served_share >= 0.8",
        overrides=_ONE_DAY | {"currency": "EUR"},
        growth=[0.2],
        replications=5,
    ),
    "capacity-infeasible": _create_study_factory(dispatchlab.capacity, "wait_mean_s <= 0"),
}
MODEL_FACTORIES = {
    "eta": lambda out: dispatchlab.train(
        "eta", eta_grid.simulate_trip_log(400), model="route", network=eta_grid.get_graph(), out=out
    ),
    "delivery": lambda out: dispatchlab.train("delivery-time", simulate_delivery_table(300), out=out),
    "destination": lambda out: dispatchlab.train(
        "destination", to_trip_table(simulate_journeys(riders=20)), model="bayes", out=out
    ),
    "trees": lambda out: dispatchlab.train("truck-push", _build_labelled_table(), label="hired", out=out),
}
