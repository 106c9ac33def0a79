"""Training and applying the destination predictor through the API and the CLI."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import dispatchlab
from dispatchlab.cli import app
from dispatchlab.runtime.errors import InputError
from tests.support.habit_logs import (
    is_hit,
    simulate_journeys,
    split_frequent_riders,
    split_journeys,
    to_trip_table,
)

LOG, TEST_LOG = map(to_trip_table, split_journeys(simulate_journeys(riders=60, loyalty=(0.9, 1))))
ADDED_COLUMNS = ["guess_lon", "guess_lat", "confidence", "shown"]


def is_correct(table):
    return is_hit(table.guess_lon, table.guess_lat, table.dropoff_lon, table.dropoff_lat)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    model_directory = tmp_path_factory.mktemp("destination") / "model"
    return model_directory, dispatchlab.train("destination", LOG, out=model_directory)


def test_accuracy_matches_model_trained_on_first_four_fifths(trained, tmp_path):
    train_count = len(LOG) * 4 // 5
    dispatchlab.train("destination", LOG[:train_count], out=tmp_path, report=False)
    table = dispatchlab.predict(tmp_path, LOG[train_count:]).table
    row = trained[1].accuracy.iloc[0]
    assert row.shown_share == table.shown.mean() > 0.3
    assert row.precision_share == pytest.approx(is_correct(table)[table.shown].mean())
    assert row.top3_share > row.top1_share == pytest.approx(is_correct(table).mean())
    assert row.top1_share > row.favourite_top1_share > 0.3
    page = (trained[0] / "report.html").read_text(encoding="utf-8")
    assert f"{row.precision_share:.1%} of those were right" in page
    assert page.count("<figure") == 2


def test_prediction_is_independent_of_outcome_and_other_rows(trained):
    all_rows = dispatchlab.predict(trained[0], TEST_LOG).table
    subset = dispatchlab.predict(trained[0], TEST_LOG.iloc[::-7, :4]).table
    assert list(all_rows) == [*TEST_LOG, *ADDED_COLUMNS]
    pd.testing.assert_frame_equal(subset[ADDED_COLUMNS], all_rows[ADDED_COLUMNS].iloc[::-7])


def test_rows_without_prediction_are_kept_counted_and_not_shown(trained):
    table = TEST_LOG[:6].copy()
    table.loc[0, "user_id"] = "new"
    table.loc[1, "pickup_lon"] = np.nan
    table.loc[2, "pickup_lat"] = 5.0
    table.loc[3] = None
    table.loc[4, "user_id"] = None
    prediction = dispatchlab.predict(trained[0], table)
    assert prediction.table.confidence.isna().tolist() == [True] * 5 + [False]
    assert prediction.table.shown.dtype == bool
    assert not prediction.table.shown[:5].any()
    assert prediction.blank_rows == {
        "no usable coordinates": 1,
        "far from the training log's area": 1,
        "rider has no history": 2,
        "no values": 1,
    }


def test_anonymous_trips_are_not_one_rider(tmp_path):
    log = LOG.assign(user_id=LOG.user_id.where(LOG.index % 3 == 0, "NULL"))
    training = dispatchlab.train("destination", log, out=tmp_path, model="bayes", report=False)
    assert training.about["inputs"]["Skipped"] == f"no rider: {(log.user_id == 'NULL').sum():,}"
    assert dispatchlab.predict(tmp_path, log[1:3]).table.confidence.isna().all()


def test_cli_reads_custom_headers(tmp_path):
    headers = {"user_id": "Who", "request_time": "Pickup Datetime", "pickup_lon": "Start Lng"}
    LOG.rename(columns=headers).to_csv(tmp_path / "log.csv", sep=";", index=False)
    log, model, out = (str(tmp_path / name) for name in ("log.csv", "model", "out.csv"))
    options = "--model", "bayes", "--features", "time", "--precision", "80%", "--columns", "{user_id: Who}"
    result = CliRunner().invoke(app, ["train", "destination", log, "--out", model, "--no-report", *options])
    assert "at least 80%" in " ".join(result.output.split())
    assert CliRunner().invoke(app, ["predict", model, log, "--out", out]).exit_code == 0
    table = pd.read_csv(out)
    assert is_correct(table)[table.shown].mean() > 0.8


@pytest.mark.parametrize("rows", [1, 40])
def test_report_states_that_short_log_shows_no_prediction(rows, tmp_path):
    dispatchlab.train("destination", LOG[LOG.user_id == "r1"][:rows], out=tmp_path)
    assert "shows no guess" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (LOG, {"precision": 90}, "--precision is 90. .* 0.9 or 90%"),
        (LOG, {"precision": "high"}, "--precision is 'high'"),
        (LOG, {"precision": "100%"}, "below 1"),
        (LOG, {"features": "time"}, "Add --model bayes"),
        (LOG, {"model": "bayes", "features": "orign"}, "origin"),
        (LOG.drop(columns="user_id"), {}, "no column for 'user_id'.*--columns"),
        (LOG.drop(columns="dropoff_lat"), {}, "no column for 'dropoff_lat'"),
        (LOG.assign(user_id=""), {}, "user_id is empty, as in every usable row"),
        (LOG.assign(dropoff_lon=500), {}, "no usable coordinates.*dropoff_lon=500"),
        (LOG[:0], {}, "0 rows"),
    ],
)
def test_invalid_input_error_names_cause(log, options, message):
    with pytest.raises(InputError, match=message):
        dispatchlab.train("destination", log, **options)


def test_real_log_meets_didi_precision_and_coverage_targets(shared, tmp_path):
    earlier, latest = split_frequent_riders(pd.read_csv(shared / "data/meals/sendy-deliveries.csv"))
    dispatchlab.train("destination", earlier, out=tmp_path, report=False)
    table = dispatchlab.predict(tmp_path, latest).table
    assert table.shown.mean() >= 0.3
    assert is_correct(table)[table.shown].mean() >= 0.9
