"""Extreme but valid values must not overflow, hang or give NaN."""

import math

import pytest

import dispatchlab
from tests.support.scenario_factory import make_scenario
from tests.support.setting_effect_cases import DISTRICT, HISTORY, LOG


def test_short_forecast_memory_runs_on_a_fleet_shared_with_a_later_service():
    scenario = {
        "network": {"city": {"size_km": 3}},
        "predictors": {"demand": {"memory": "30s"}},
        "rides": {
            "demand": {"generate": {"requests": 20}, "start": "08:00", "end": "09:00"},
            "fleet": {"size": 5},
        },
        "meals": {
            "demand": {"generate": {"requests": 10, "restaurants": 10}, "start": "18:00", "end": "19:00"},
            "fleet": {"shared_with": "rides"},
        },
    }
    assert dispatchlab.run(scenario).metrics["meals"]["delivered"] == 10


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("service", "overrides"),
    [
        ("rides", LOG | HISTORY | {"predictors.demand.memory": "366d"}),
        ("rides", {"predictors.demand.memory": "0.1s"}),
        ("rides", {"rides.riders.max_wait": "366d"}),
        ("rides", {"seed": 10**30}),
        ("rides", DISTRICT | {"rides.demand.generate.districts.0.radius_m": 1}),
        ("rides", DISTRICT | {"rides.demand.generate.districts.0.radius_m": 10**7}),
        ("meals", {"meals.policy": {"name": "bundle", "drive_weight": 10**6, "late_weight": 10**6}}),
        ("meals", {"meals.customers.promise": "366d"}),
        ("freight", {"freight.windows.pickup": "366d"}),
    ],
)
def test_extreme_value_gives_finite_metrics(service, overrides):
    metrics = dispatchlab.run(make_scenario(service, overrides).values).metrics[service]
    assert metrics["delivered"] > 0
    assert math.isfinite(metrics["cost_per_job"])


@pytest.mark.parametrize(
    "overrides",
    [
        DISTRICT | {"meals.demand.generate.districts.0.radius_m": 1e300},
        {"meals.policy": {"name": "bundle", "late_weight": 1e12}},
    ],
)
def test_value_that_would_overflow_is_refused(overrides):
    with pytest.raises(dispatchlab.InputError, match="less than or equal to"):
        make_scenario("meals", overrides).validate()
