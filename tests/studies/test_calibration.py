"""Calibration on a log that was simulated with hidden settings."""

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab.runtime.settings import parse_duration
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.studies.calibration.local_model import LocalModel
from dispatchlab.studies.calibration.study import plan_calibration
from tests.support.simulated_logs import OUTCOME_COLUMNS, simulate_log

COMMON = {"network": {"city": {"size_km": 4}}, "traffic": "none"}
FLEET_SIZE = 9
# The operator states these, so that the search has few rules and the test is quick.
STATED = {"fleet": {"size": FLEET_SIZE}, "rebalancing": "off"}
HIDDEN = COMMON | {
    "rides": STATED
    | {
        "demand": {
            "generate": {"requests": 1500, "party_sizes": {1: 1}},
            "start": "2025-03-03 00:00",
            "end": "2025-03-06 00:00",
        },
        "riders": {"max_wait": "7min", "boarding": "45s"},
        "dispatch": {"delay": "60s"},
        "policy": {"name": "pool", "sharing": False},
    }
}


@pytest.fixture(scope="module")
def log():
    return simulate_log(HIDDEN).drop(columns="assigned_time")


@pytest.fixture(scope="module")
def scenario(log):
    demand = {"file": log, "start": "2025-03-03 00:00"}
    return COMMON | {"rides": STATED | {"demand": demand, "dispatch": {"timeout": "none"}}}


@pytest.fixture(scope="module")
def calibration(scenario, tmp_path_factory):
    """The result of a calibration that was interrupted after 40 simulations, and resumed."""
    out = tmp_path_factory.mktemp("calibration")
    fractions = []

    def interrupt(fraction):
        fractions.append(fraction)
        if len(fractions) == 40:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        dispatchlab.calibrate(scenario, out=out, workers=1, progress=interrupt)
    assert fractions == sorted(fractions)
    return dispatchlab.calibrate(scenario, out=out, workers=1)


def test_calibration_recovers_hidden_settings_and_predicts_another_fleet(calibration, log):
    parameters = calibration.parameters.set_index("key")
    fitted = parameters["fitted"]
    assert (fitted["rides.policy.name"], fitted["rides.policy.sharing"]) == ("pool", "false")
    assert parse_duration(fitted["rides.riders.boarding"]) == pytest.approx(45, abs=3)
    assert parse_duration(fitted["rides.riders.max_wait"]) == pytest.approx(420, rel=0.05)
    assert parse_duration(fitted["rides.dispatch.delay"]) == pytest.approx(60, abs=20)
    assert not parameters.loc["rides.policy.delay_weight", "identifiable"]
    assert not {"rides.rebalancing", "rides.dispatch.timeout"} & set(fitted.index)
    assert calibration.about["test_start"] == "2025-03-05 00:00"
    assert repr(calibration).startswith("The model matches the log")

    calibrated = calibration.folder / "calibrated.yaml"
    for size in (5, 16):
        expected, predicted = (
            dispatchlab.run(source, overrides={"rides.fleet.size": size}).metrics["rides"]
            for source in (HIDDEN, calibrated)
        )
        assert predicted["served_share"] == pytest.approx(expected["served_share"], abs=0.03)
        assert predicted["wait_mean_s"] == pytest.approx(expected["wait_mean_s"], rel=0.1)

    # The written scenario is the model that was tested, and a longer stop is not fitted away.
    later = {"rides.demand.start": calibration.about["test_start"]}
    pd.testing.assert_frame_equal(
        dispatchlab.backtest(calibrated, overrides=later, workers=1).backtest, calibration.backtest
    )
    transit_s = [
        dispatchlab.run(calibrated, overrides={"rides.riders.boarding": boarding}).backtest.set_index(
            "metric"
        )["simulated"]["rides.transit_mean_s"]
        for boarding in ("0s", "60s")
    ]
    assert transit_s[1] - transit_s[0] == pytest.approx(60, abs=10)

    # Earlier days, which have no outcomes, give the same service.
    other_days = log.drop(columns=OUTCOME_COLUMNS, errors="ignore")
    other_days["request_time"] -= pd.Timedelta(days=14)
    moved = dispatchlab.run(calibrated, overrides={"rides.demand.file": other_days})
    assert moved.metrics["rides"]["jobs"] == len(log)
    recorded_wait_s = (log["pickup_time"] - log["request_time"]).mean().total_seconds()
    assert moved.metrics["rides"]["wait_mean_s"] == pytest.approx(recorded_wait_s, rel=0.1)

    loaded = dispatchlab.load(calibration.folder)
    pd.testing.assert_frame_equal(loaded.parameters, calibration.parameters)
    assert "What was fitted" in (calibration.folder / "report.html").read_text()
    assert calibration.about["resumed"] == 40


def test_later_days_reach_neither_the_fit_nor_the_search(log, scenario):
    changed = log.copy()
    changed.loc[log["request_time"] >= "2025-03-05", ["pickup_time", "dropoff_time"]] += pd.Timedelta(hours=1)
    original, other = (
        plan_calibration(ScenarioFile.open(scenario).apply_overrides({"rides.demand.file": file}))
        for file in (log, changed)
    )
    pd.testing.assert_frame_equal(original.tests["training"][0].recorded, other.tests["training"][0].recorded)
    for name in original.runners:
        jobs = [plan.runners[name].simulate()["rides"].jobs for plan in (original, other)]
        np.testing.assert_array_equal(jobs[0]["pickup_s"], jobs[1]["pickup_s"])


def test_local_model_finds_the_minimum_and_what_is_identified():
    generator = np.random.default_rng(0)

    def compute_residuals(positions):
        """The first position is 0.6. Only the sum of the next two matters, and the last has no effect."""
        exact = np.column_stack([30 * (positions[:, 0] - 0.6), 30 * (positions[:, 1] + positions[:, 2] - 1)])
        return exact + generator.normal(0, 0.3, exact.shape)

    centre = np.full(4, 0.5)
    samples = centre + generator.uniform(-0.25, 0.25, (40, 4))
    model = LocalModel(centre, centre, samples, compute_residuals(samples), 0.25)
    assert model.reset_unneeded() == pytest.approx([0.6, 0.5, 0.5, 0.5], abs=0.01)
    errors = model.compute_standard_errors(compute_residuals(np.tile([0.6, 0.5, 0.5, 0.5], (4, 1))))
    assert errors[0] < 0.05
    assert (errors[1:] > 0.3).all()
