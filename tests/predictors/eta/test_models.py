"""Accuracy, training, storage and serving of the ETA models."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import dispatchlab
from dispatchlab import InputError
from dispatchlab.cli import app
from dispatchlab.inputs.traffic.drive_log import DriveLog
from dispatchlab.io.read_options import ReadOptions
from dispatchlab.predictors.eta import models
from dispatchlab.predictors.eta.drives import build_links
from dispatchlab.predictors.eta.examples import TrainingExamples
from dispatchlab.predictors.eta.features import compute_link_features, estimate_conditions
from dispatchlab.predictors.eta.models import MODELS, EtaModel
from dispatchlab.roads.graphs import write_graphml
from dispatchlab.sim.records import EDGE_OBSERVATION
from dispatchlab.training.eta import compute_accuracy, read_drives
from tests.support import eta_grid, simulation_factory

OUTCOME_COLUMNS = ["dropoff_time"]


def train_eta_model(log, model="gbdt", **options):
    return dispatchlab.train("eta", log, model=model, network=eta_grid.get_graph(), **options)


def read_recorded_drives(log):
    return read_drives(
        DriveLog.read(log, ReadOptions(), "train", requires_durations=True), eta_grid.get_network()
    )[0].recorded


@pytest.fixture(scope="module")
def examples():
    return TrainingExamples.from_recorded(
        build_links(eta_grid.get_network().streets), read_recorded_drives(eta_grid.simulate_trip_log(1200))
    )


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    train_eta_model(eta_grid.simulate_trip_log(1200), out=(out := tmp_path_factory.mktemp("eta") / "model"))
    return out


@pytest.mark.parametrize("name", MODELS)
def test_every_model_learns_road_and_hour_effects(examples, name):
    test_drives = read_recorded_drives(eta_grid.simulate_trip_log(400, seed=1))
    eta_s = EtaModel.fit(name, examples).predict_recorded(test_drives)
    # The noise alone gives 0.04, and a constant speed 0.3.
    assert np.mean(abs(eta_s / test_drives.duration_s - 1)) < 0.08


@pytest.mark.parametrize("name", ["gbdt", "wdr", "fma", "compact"])
def test_model_learns_effect_that_is_not_additive_over_links(name):
    """Every trip that ends in the north takes 40% longer, as if to search for parking."""
    log = eta_grid.simulate_trip_log(3000)
    log["dropoff_time"] += (
        0.4 * (log["dropoff_time"] - log["pickup_time"]) * (log["dropoff_lat"] > 20.045).astype(int)
    )
    mape = train_eta_model(log, name).accuracy.set_index("model")["mape"]
    assert mape[name] < 0.85 * mape["route"]


def test_compiled_compact_predictor_matches_torch(examples):
    model = EtaModel.fit("compact", examples)
    drives = examples.recorded.drives
    observations = np.zeros(len(model.links), EDGE_OBSERVATION)
    observations["traversal_count"] = 3
    observations["duration_s"] = np.random.default_rng(0).uniform(200, 900, len(observations))
    predictions = []
    for conditions in (
        estimate_conditions(model.links, model.times),
        estimate_conditions(model.links, model.times, observations, 20),
    ):
        predictions.append(model.update(conditions)(drives))
        np.testing.assert_allclose(
            predictions[-1],
            model.trained_model.predict_with_torch(conditions, compute_link_features(conditions), drives),
            rtol=1e-4,
        )
    assert np.median(predictions[1] / predictions[0]) > 1.1


def test_graph_attention_receptive_field_is_three_links(examples):
    import torch

    net = EtaModel.fit("compact", examples).trained_model.net
    links = examples.links
    features = torch.from_numpy(compute_link_features(estimate_conditions(links, examples.times)))
    perturbed = features.index_fill(0, torch.tensor([0]), 3.0)
    is_changed = (net.encode_links(perturbed) != net.encode_links(features)).any(1).numpy()
    is_in_range = np.arange(len(links)) == 0
    for _ in range(3):
        is_inner = is_in_range
        is_in_range = (
            is_in_range
            | np.isin(links["tail"], links["head"][is_in_range])
            | np.isin(links["head"], links["tail"][is_in_range])
        )
    assert is_changed[is_in_range & ~is_inner].any()
    assert not is_changed[~is_in_range].any()
    torch.testing.assert_close(
        net.encode_links(perturbed, torch.tensor([5]))[5], net.encode_links(perturbed)[5]
    )


def test_observed_slowdown_affects_link_and_its_neighbours(examples):
    links = examples.links
    times = examples.times
    observations = np.zeros(len(links), EDGE_OBSERVATION)
    observations[0] = 50, 50 * 2 * times.time_s[0] * times.hourly[20, links["group"][0]]
    slowdown = np.exp(estimate_conditions(links, times, observations, 20).live_log_ratio)
    assert slowdown[0] == pytest.approx(2, rel=0.02)
    assert slowdown[0] > slowdown[1] > slowdown[-1] > 1


def test_accuracy_metrics_match_hand_calculation():
    table = pd.DataFrame({"leg": "trip", "took_s": [100, 100, 1000, 400], "eta_s:m": [110, 160, 800, 400]})
    actual = compute_accuracy(pd.concat([table, table.head(1).assign(leg="pickup")])).set_index("leg")
    expected = [4, (0.1 + 0.6 + 0.2) / 4, 270 / 4, (43_700 / 4) ** 0.5, 0.75, 0.5, 0.25]
    assert actual.loc["trip"].iloc[1:].tolist() == pytest.approx(expected)
    assert actual.loc["pickup", "mape"] == pytest.approx(0.1)


def test_reported_accuracy_excludes_latest_fifth_from_training():
    log = eta_grid.simulate_trip_log(600)
    slower_log = log.assign(dropoff_time=log["dropoff_time"] + pd.to_timedelta(300 * (log.index >= 500), "s"))
    first, second = (
        train_eta_model(variant.sample(frac=1, random_state=0)).held_out for variant in (log, slower_log)
    )
    assert len(first) == pytest.approx(120, abs=4)
    assert first["eta_s:gbdt"].equals(second["eta_s:gbdt"])
    assert second["took_s"].sum() > first["took_s"].sum()


def test_prediction_is_independent_of_outcome_and_other_rows(model_directory):
    log = eta_grid.simulate_trip_log(200, seed=2)
    eta_s = dispatchlab.predict(model_directory, log.drop(columns=OUTCOME_COLUMNS)).table["eta_s"]
    assert eta_grid.compute_mape(log, eta_s) < 0.08
    assert dispatchlab.predict(model_directory, log[::-7]).table["eta_s"].equals(eta_s[::-7])


@pytest.mark.parametrize("name", ["route", "wdr", "fma", "compact"])
def test_edge_case_rows_get_number_or_counted_blank(name, tmp_path):
    train_eta_model(eta_grid.simulate_trip_log(200), name, out=tmp_path, report=False)
    table = simulation_factory.build_trip_log([(0, 5, 5), (0, 0, 99), (0, 1, 2)])
    table.loc[2, "pickup_lat"] = 60
    prediction = dispatchlab.predict(tmp_path, table)
    zero_length_s, diagonal_s, off_map_s = prediction.table["eta_s"]
    assert 0 < zero_length_s < 200 < 1000 < diagonal_s
    assert np.isnan(off_map_s)
    assert prediction.blank_rows == {"too far from the map": 1}
    assert dispatchlab.predict(tmp_path, table.head(1)).table["eta_s"][0] == pytest.approx(
        zero_length_s, abs=0.1
    )


def test_drivers_and_weather_are_learned():
    log = eta_grid.simulate_trip_log(1500).assign(
        driver_id=np.resize(["007", "7", "x"], 1500), weather=np.resize(["Rain", "dry"], 1500)
    )
    factor = np.where(log["driver_id"] == "007", 1.3, 1) * np.where(log["weather"] == "Rain", 1.2, 1)
    log["dropoff_time"] = log["pickup_time"] + factor * (log["dropoff_time"] - log["pickup_time"])
    mape = train_eta_model(log).accuracy.set_index("model")["mape"]
    assert mape["gbdt"] < 0.6 * mape["route"]


def test_model_directory_has_no_pickle_and_training_is_deterministic(model_directory, tmp_path):
    train_eta_model(eta_grid.simulate_trip_log(1200), out=tmp_path, report=False)
    assert {file.name for file in model_directory.glob("[!.]*")} == {
        "model.json",
        "model.npz",
        "accuracy.csv",
        "report.html",
    }
    with (
        np.load(model_directory / "model.npz", allow_pickle=False) as first,
        np.load(tmp_path / "model.npz") as second,
    ):
        assert all(first[name].tobytes() == second[name].tobytes() for name in ("trees", "times.time_s"))


def test_scenario_rejects_model_of_other_map_or_kind(model_directory):
    overrides = {"predictors.eta": model_directory}
    run = simulation_factory.run_ride_scenario(eta_grid.get_graph(), [(0, 4, 9)], [3], overrides=overrides)
    assert run.jobs["quoted_dropoff_s"][0] == pytest.approx(600, rel=0.3)
    with pytest.raises(InputError, match="another map"):
        simulation_factory.run_ride_scenario(
            simulation_factory.build_grid_graph(rows=9), [(0, 4, 9)], [3], overrides=overrides
        )
    with pytest.raises(InputError, match="train delivery-time"):
        dispatchlab.run("meals", overrides={"predictors.delivery_time": model_directory})


def test_neural_model_without_torch_raises_input_error(monkeypatch):
    monkeypatch.setattr(models, "find_spec", lambda _: None)
    with pytest.raises(InputError, match="'neural' extra"):
        train_eta_model(eta_grid.simulate_trip_log(100), "compact")
    assert train_eta_model(eta_grid.simulate_trip_log(100), "route").accuracy["mape"].notna().all()


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda log: log.drop(columns=OUTCOME_COLUMNS), "how long its trips took"),
        (lambda log: log.drop(columns="dropoff_lat"), "no column for 'dropoff_lat'"),
        (lambda log: log.head(20), "usable trips"),
        (
            lambda log: log.rename(columns=lambda name: name.replace("lon", "LAT").replace("_lat", "_lon")),
            "swapped",
        ),
    ],
)
def test_unusable_training_log_is_rejected(transform, message):
    with pytest.raises(InputError, match=message):
        train_eta_model(transform(eta_grid.simulate_trip_log(100)))


def test_gps_rows_and_trace_cells_give_same_model():
    log = eta_grid.simulate_trip_log(150).query("pickup_lon != dropoff_lon and pickup_lat != dropoff_lat")
    traces = []
    fixes = []
    for trip in log.itertuples():  # North or south first, and then east or west.
        lon = np.append(np.full(39, trip.pickup_lon), np.linspace(trip.pickup_lon, trip.dropoff_lon, 40))
        lat = np.append(np.linspace(trip.pickup_lat, trip.dropoff_lat, 40), np.full(39, trip.dropoff_lat))
        traces.append(json.dumps(np.column_stack([lon, lat]).tolist()))
        times = pd.date_range(trip.pickup_time, trip.dropoff_time, len(lon))
        fixes.append(
            pd.DataFrame({"trip_id": trip.order_id, "timestamp": times, "longitude": lon, "latitude": lat})
        )
    from_cells = train_eta_model(log[["pickup_time", "dropoff_time"]].assign(trace=traces), "route")
    from_rows = train_eta_model(pd.concat(fixes).sample(frac=1, random_state=0), "route")
    np.testing.assert_allclose(from_rows.arrays["times.time_s"], from_cells.arrays["times.time_s"])
    assert "GPS" in from_cells.about["inputs"]["Routes"]


def test_train_and_predict_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_graphml(eta_grid.get_graph(), tmp_path / "map.graphml")
    eta_grid.simulate_trip_log(300).rename(columns={"pickup_time": "Abfahrt"}).to_csv(
        "log.csv", sep=";", decimal=",", index=False
    )

    def run_command(line, *extra_arguments):
        return CliRunner().invoke(app, [*line.split(), *extra_arguments], catch_exceptions=False)

    without_network = run_command("train eta log.csv --out model")
    assert (without_network.exit_code, "--network" in without_network.output) == (2, True)
    trained = run_command(
        "train eta log.csv --out model --network map.graphml --columns", "{pickup_time: Abfahrt}"
    )
    assert (trained.exit_code, "MAPE" in trained.output) == (0, True)
    (tmp_path / "map.graphml").unlink()
    assert run_command("predict model log.csv --out eta.csv").exit_code == 0
    assert pd.read_csv("eta.csv")["eta_s"].notna().sum() == 300


def test_porto_gps_traces_train_model_that_beats_constant_speed(shared, tmp_path):
    options = {"network": shared / "data/maps/porto.osm", "out": tmp_path / "utc"}
    training = dispatchlab.train("eta", shared / "data/porto/gps-trips.csv", **options)
    mape = training.accuracy.set_index("model")["mape"]
    assert mape["gbdt"] < 0.7 * mape["one speed"]
    assert "could not be matched" in training.about["inputs"]["Skipped"]
    assert (
        dispatchlab.predict(tmp_path / "utc", shared / "data/porto/gps-trips.csv").table["eta_s"].count()
        > 1100
    )
    with pytest.raises(InputError, match="--timezone"):
        dispatchlab.run(
            "rides", overrides={"network": {"file": options["network"]}, "predictors.eta": options["out"]}
        )


@pytest.mark.parametrize(("name", "target"), [("2015-01-01-18h", 0.205), ("2013-03-01-morning", 0.233)])
def test_default_model_meets_mape_target_on_new_york_trips(shared, name, target):
    training = dispatchlab.train(
        "eta", shared / f"data/nyc/yellow-{name}.csv", network=shared / "data/maps/manhattan.graphml"
    )
    assert training.accuracy["mape"].iloc[-1] <= target


@pytest.mark.parametrize(
    ("columns", "column_mapping", "expected_s"),
    [
        ({"pickup_time": "08:00", "dropoff_time": "08:15", "Trip Seconds": 420}, {}, 420),
        ({"pickup_time": "08:00", "dropoff_time": "08:15", "duration_s": ""}, {}, 900),
        ({"pickup_time": "08:00", "Ende": "08:15", "duration_s": 7}, {"dropoff_time": "Ende"}, 900),
        ({"pickup_time": "23:55", "dropoff_time": "00:05", "date": "2025-03-14"}, {}, 600),
        ({"pickup_time": 20250314080000, "duration_s": 60}, {}, 60),
    ],
)
def test_trip_duration_is_read_from_duration_or_time_columns(columns, column_mapping, expected_s):
    table = simulation_factory.build_trip_log([(0, 1, 2)], **columns).drop(columns="request_time")
    log = DriveLog.read(table, ReadOptions(columns=column_mapping), "train", requires_durations=True)
    assert (log.duration_s.tolist(), log.assumes_utc) == ([expected_s], False)


def test_local_time_model_requires_timezone_for_unix_times(model_directory):
    table = simulation_factory.build_trip_log([(0, 1, 2)]).assign(request_time=1_741_000_000)
    with pytest.raises(InputError, match="--timezone"):
        dispatchlab.predict(model_directory, table)
    assert dispatchlab.predict(model_directory, table, timezone="Asia/Tokyo").table["eta_s"].notna().all()
