"""A model's gain over its strongest baseline, and the headline that reports it."""

import numpy as np
import pandas as pd
import pytest
from rich.console import Console
from scipy import stats

import dispatchlab
from dispatchlab.reports import delivery, destination, eta, trees
from dispatchlab.training.eta import compute_accuracy
from dispatchlab.training.gains import estimate_gain
from dispatchlab.training.model_results import Training
from tests.support.delivery_logs import simulate_delivery_table


def render_text(report_module, training):
    console = Console(width=1000)
    with console.capture() as capture:
        console.print(report_module.render_training_summary(training))
    return capture.get()


def create_training(accuracy, **about):
    rows = {"log": {"used": 500}}
    return Training(None, {}, accuracy, pd.DataFrame(), {"inputs": {}, "rows": rows, **about})


def test_gain_interval_is_t_interval_of_batch_means():
    gains = np.random.default_rng(0).normal(1, 3, 200)
    expected = stats.ttest_1samp(gains.reshape(20, 10).mean(axis=1), 0).confidence_interval()
    assert list(estimate_gain(np.zeros(200), gains).values()) == pytest.approx([gains.mean(), *expected])


def test_correlated_rows_rarely_show_false_gain():
    noise = np.random.default_rng(1).normal(size=(300, 100)).repeat(10, axis=1)
    estimates = pd.DataFrame(estimate_gain(row, np.zeros(len(row))) for row in noise)
    assert estimates.eval("gain_low > 0 or gain_high < 0").mean() < 0.09


def test_eta_headline_has_strongest_baseline_of_every_leg():
    true_s = np.full(200, 100.0)
    is_pickup = np.arange(200) < 100
    held_out = pd.DataFrame(
        {
            "leg": np.where(is_pickup, "pickup", "trip"),
            "took_s": true_s,
            "eta_s:one speed": np.where(is_pickup, 110, 150),
            "eta_s:route": true_s + 20,
            "eta_s:gbdt": true_s + 15,
        }
    )
    text = render_text(eta, create_training(compute_accuracy(held_out), model="gbdt", query_us=1))
    assert text.startswith(
        "On pickup legs, gbdt was off by 15.0% on average, and the strongest baseline, “one speed”, by "
        "10.0%: a loss beyond chance. On trip legs, gbdt was off by 15.0% on average, and the strongest "
        "baseline, “route”, by 20.0%: a gain beyond chance."
    )


def test_delivery_headline_has_every_stage_against_strongest_baseline():
    training = dispatchlab.train("delivery-time", simulate_delivery_table(200))
    accuracy = training.accuracy.set_index("stage")
    headline = render_text(delivery, training).splitlines()[0]
    assert accuracy.loc["to_customer", "baseline"] == "by distance"
    assert (accuracy["baseline_mae_s"] <= accuracy["constant_mae_s"]).all()
    assert len(accuracy) == 5
    for row in accuracy.itertuples():
        assert f"({row.mae_s / 60:.2f} against {row.baseline_mae_s / 60:.2f} min)" in headline


def test_tree_claims_no_accuracy_from_two_rows():
    table = pd.DataFrame({"x": list("ab") * 6, "y": list("uv") * 6})
    training = dispatchlab.train("truck-push", table, label="y")
    warning, _, headline, _, _, latest, *_ = render_text(trees, training).splitlines()
    assert training.accuracy["accuracy"][0] == 1
    assert warning.startswith("Too few rows")
    assert "%" not in headline + latest
    assert "2 of 2" in latest


def test_tree_on_noise_reports_gap_as_chance():
    table = pd.DataFrame(np.random.default_rng(0).choice(list("ab"), (400, 3)), columns=list("xzy"))
    text = render_text(trees, dispatchlab.train("truck-push", table, label="y", prune=False))
    assert text.splitlines()[0].count("could be chance") == 2


def test_destination_claims_no_precision_from_two_guesses():
    shares = {"guessed": 1, "shown": 0.02, "precision": 1, "top1": 0.5, "top3": 0.7, "favourite_top1": 0.48}
    row = {f"{name}_share": share for name, share in shares.items()}
    row |= {"tested_rows": 100, "calibration_error": 0, "gain": 0.02, "gain_low": -0.1, "gain_high": 0.14}
    text = render_text(destination, create_training(pd.DataFrame([row]), precision=0.9, threshold=0.9))
    assert text.splitlines()[0].strip() == (
        "The best guess was right on 50.0% of trips, and the rider's most visited place on 48.0%: a gap that "
        "could be chance. A guess was shown on 2 trips, too few to measure its precision."
    )
