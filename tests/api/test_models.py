"""Training and applying the delivery-time predictor, and the model directory."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

import dispatchlab
from dispatchlab import InputError
from dispatchlab.reports.delivery import render_training_summary
from dispatchlab.reports.predictions import render_prediction_summary
from tests.support.delivery_logs import simulate_delivery_table

OUTCOMES = ["at_store_time", "ready_time", "pickup_time", "at_customer_time", "dropoff_time"]
STAGES = ("to_store", "store_wait", "to_customer", "handover", "kitchen")
ADDED_COLUMNS = [stage + ending for stage in STAGES for ending in ("_s", "_p90_s")]


def read_text_table(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def make_single_stage_log(row_count):
    return simulate_delivery_table(row_count).drop(columns=OUTCOMES[1:])


def train_model(log, **options):
    return dispatchlab.train("delivery-time", log, **{"report": False} | options)


def render_summary(summary):
    console = Console(width=200)
    with console.capture() as capture:
        console.print(summary)
    return capture.get()


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    log = tmp_path_factory.mktemp("model") / "<b>log.csv"
    simulate_delivery_table(300).to_csv(log, index=False)
    train_model(log, out=log.parent / "model", report=True)
    return log.parent / "model"


@pytest.fixture
def orders():
    return simulate_delivery_table(8, seed=1)


def test_real_deliveries_meet_the_published_targets(shared, tmp_path):
    log = read_text_table(shared / "data/meals/sendy-deliveries.csv")
    train_log = log.iloc[: len(log) * 4 // 5]
    test_log = log.iloc[len(log) * 4 // 5 :]
    train_model(train_log, out=tmp_path)
    predicted = dispatchlab.predict(tmp_path, test_log.drop(columns=OUTCOMES, errors="ignore")).table
    times = test_log[["assigned_time", "at_store_time", "pickup_time", "dropoff_time"]].apply(pd.to_datetime)
    for index, (stage, limit_min) in enumerate(zip(STAGES, (7.0, 7.25, 8.0), strict=False)):
        duration_s = (times.iloc[:, index + 1] - times.iloc[:, index]).dt.total_seconds()
        assert (duration_s - predicted[f"{stage}_s"]).abs().mean(skipna=False) / 60 < limit_min
        assert 0.87 <= (duration_s <= predicted[f"{stage}_p90_s"]).mean() <= 0.93


def test_report_escapes_name_and_every_stage_beats_baseline(model_directory):
    page = (model_directory / "report.html").read_text(encoding="utf-8")
    accuracy = pd.read_csv(model_directory / "accuracy.csv")
    assert "&lt;b&gt;log.csv" in page
    assert "<b>log" not in page
    assert tuple(accuracy["stage"]) == STAGES
    assert (accuracy["mae_s"] < accuracy["constant_mae_s"]).all()


def test_model_files_are_independent_of_row_order(tmp_path):
    for name, step in (("a", 1), ("b", -1)):
        train_model(make_single_stage_log(100)[::step], out=tmp_path / name)
    assert all(
        file.read_bytes() == (tmp_path / "b" / file.name).read_bytes() for file in tmp_path.glob("a/*")
    )


def test_accuracy_uses_every_valid_row_of_latest_fifth():
    log = make_single_stage_log(100)
    duration_s = np.r_[np.full(97, 300), 30_300, -5, np.nan]
    log["at_store_time"] = pd.to_datetime(log["assigned_time"]) + pd.to_timedelta(duration_s, unit="s")
    training = train_model(log)
    expected = {"rows": 98, "unsound_rows": 2, "outliers": 1, "tested_rows": 18, "mae_s": 30_000 / 18}
    expected |= {"constant_mae_s": 30_000 / 18, "p90_coverage_share": 17 / 18}
    assert training.accuracy.loc[0, list(expected)].to_dict() == pytest.approx(expected)
    assert "27.78 min" in render_summary(render_training_summary(training))


def test_predict_preserves_input_and_counts_unusable_rows(model_directory, orders, tmp_path):
    orders = orders.assign(note="a, b", to_store_s="5", driver_id=["007", "NA", "=1+1", "", *"1234"])
    orders.loc[4, "request_time"] = orders.loc[4, "assigned_time"] = "soon"
    orders.loc[5, ["pickup_lon", "pickup_lat"]] = "0"
    orders.loc[6, ["pickup_lon", "pickup_lat"]] = "40"
    orders.loc[8] = dict.fromkeys(orders, "") | {"note": "only a note"}
    orders.to_csv(tmp_path / "orders.csv", index=False)
    prediction = dispatchlab.predict(model_directory, tmp_path / "orders.csv", out=tmp_path / "out.csv")
    written = read_text_table(tmp_path / "out.csv")
    expected = orders.rename(columns={"to_store_s": "to_store_s_2"}).replace("=1+1", "'=1+1")
    assert list(written) == [*expected, *ADDED_COLUMNS]
    pd.testing.assert_frame_equal(written[list(expected)], expected)
    assert list(np.flatnonzero(written["to_store_s"] == "")) == [4, 5, 6, 8]
    assert list(prediction.blank_rows.values()) == [1, 1, 1, 1]
    assert prediction.fallback_rows == {"driver_id": 1}
    assert "Predicted 5 of 9 rows" in render_summary(render_prediction_summary(prediction))


def test_prediction_is_independent_of_outcomes_and_other_rows(model_directory, orders):
    all_rows = dispatchlab.predict(model_directory, orders).table[ADDED_COLUMNS]
    for other in (orders.drop(columns=OUTCOMES), orders.assign(**dict.fromkeys(OUTCOMES, "01/02/2025 9:00"))):
        pd.testing.assert_frame_equal(
            dispatchlab.predict(model_directory, other.iloc[[5, 2]]).table[ADDED_COLUMNS],
            all_rows.iloc[[5, 2]],
        )


def test_predict_requires_only_time_and_coordinates(model_directory, orders):
    minimal_table = orders[["request_time", "pickup_lon", "pickup_lat", "dropoff_lon", "dropoff_lat"]]
    prediction = dispatchlab.predict(model_directory, minimal_table)
    assert (prediction.table[ADDED_COLUMNS] > 0).all(axis=None)
    assert prediction.fallback_rows["driver_id"] == prediction.fallback_rows["assigned_time"] == 8


def test_predict_reuses_training_read_options(tmp_path):
    clean = make_single_stage_log(100)
    custom_log = clean.rename(columns={"request_time": "t0", "driver_id": "who"})
    custom_log["t0"] = (
        pd.to_datetime(custom_log["t0"]).dt.strftime("%d/%m/%Y %H:%M:%S").str.replace("14/03", "14/3")
    )
    train_model(clean, out=tmp_path / "clean")
    train_model(
        custom_log,
        out=tmp_path / "own",
        columns={"request_time": "t0", "driver_id": "who"},
        dates="day-first",
    )
    first, second = (
        dispatchlab.predict(tmp_path / name, log).table
        for name, log in (("clean", clean), ("own", custom_log))
    )
    pd.testing.assert_series_equal(first["to_store_s"], second["to_store_s"])


@pytest.mark.parametrize(
    ("start", "end", "options"),
    [
        ("23:58:00", "00:03:00", {}),
        ("2025-03-14 23:58:00", "00:03:00", {}),
        ("2025-03-30 01:58:00", "2025-03-30 03:03:00", {"timezone": "Europe/Paris"}),
    ],
)
def test_stage_duration_is_correct_across_midnight_and_clock_change(start, end, options, tmp_path):
    log = (
        make_single_stage_log(20).drop(columns="request_time").assign(assigned_time=start, at_store_time=end)
    )
    training = train_model(log, out=tmp_path, **options)
    assert "too short" in render_summary(render_training_summary(training))
    assert (dispatchlab.predict(tmp_path, log).table[["to_store_s", "to_store_p90_s"]] == 300).all(axis=None)


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (make_single_stage_log(5), {}, "at least 20 rows.*has 5 for assigned_time to at_store_time"),
        (make_single_stage_log(30).head(0), {}, "0 rows"),
        (make_single_stage_log(30).drop(columns="at_store_time"), {}, "no stage is timed.*--columns"),
        (
            make_single_stage_log(30).assign(pickup_lat="512345"),
            {},
            "30 of 30 rows.*row 1: .*pickup_lat=512345",
        ),
        (make_single_stage_log(30).assign(request_time="01/02/2025 9:00"), {}, "Set --dates to day-first"),
        (make_single_stage_log(30), {"model": "xgbost"}, "Did you mean 'xgboost'"),
        (make_single_stage_log(30), {"timezone": "Paris"}, "timezone is 'Paris'"),
        ("absent.csv", {}, "no file absent.csv"),
    ],
)
def test_untrainable_log_raises_and_creates_no_directory(log, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train_model(log, out=tmp_path / "model", **options)
    assert not (tmp_path / "model").exists()


def test_unknown_kind_error_suggests_closest_name():
    with pytest.raises(InputError, match="Did you mean 'delivery-time'"):
        dispatchlab.train("delivery_time", make_single_stage_log(30))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.json", None, "not a model directory"),
        ("model.json", lambda content: content[:40], "model.json is damaged"),
        ("model.json", lambda _: b'{"learner": {}}', "not written by dispatchlab"),
        ("model.json", lambda _: b'{"format": 2, "kind": "delivery-time"}', "model format 2.*Upgrade"),
        ("model.json", lambda content: json.dumps(json.loads(content) | {"kind": "x"}).encode(), "kind 'x'"),
        ("model.npz", None, "model.npz is missing"),
        ("model.npz", lambda content: content[:-9], "model.npz is missing, damaged"),
    ],
)
def test_corrupt_foreign_or_newer_model_directory_is_rejected(
    model_directory, orders, tmp_path, name, change, message
):
    file = shutil.copytree(model_directory, tmp_path / "copy") / name
    if change:
        file.write_bytes(change(file.read_bytes()))
    else:
        file.unlink()
    with pytest.raises(InputError, match=f"copy.*{message}"):
        dispatchlab.predict(file.parent, orders)


def test_predict_replaces_only_an_earlier_prediction(model_directory, orders, tmp_path):
    table, other, out = (tmp_path / name for name in ("orders.csv", "other.csv", "new/out.csv"))
    orders.to_csv(table, index=False)
    before = shutil.copy(table, other).read_bytes()
    (tmp_path / "link.csv").symlink_to(table)
    for target in (table, tmp_path / "link.csv", other, model_directory / "model.json", tmp_path):
        with pytest.raises(InputError, match="--out is"):
            dispatchlab.predict(model_directory, table, out=target)
    assert table.read_bytes() == other.read_bytes() == before
    for rows in (8, 3):
        dispatchlab.predict(model_directory, orders.head(rows), out=out)
        assert len(read_text_table(out)) == rows
