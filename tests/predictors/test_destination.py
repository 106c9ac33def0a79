"""The destination models on simulated riders."""

from functools import cache

import numpy as np
import pytest

from dispatchlab.predictors.destination import model as module
from dispatchlab.predictors.destination.history import MAX_TRIPS_PER_RIDER
from dispatchlab.predictors.destination.model import MODELS, DestinationModel
from tests.support.habit_logs import is_hit, simulate_journeys, split_journeys

EARLIER, LATEST = split_journeys(simulate_journeys(riders=150, loyalty=(0.85, 1)))


@cache
def fit_model(name):
    return DestinationModel.fit(name, EARLIER)


def evaluate_guesses(model, trips):
    guesses = model.guess(trips._replace(destination_lon=trips.time_s * np.nan))
    return guesses, is_hit(guesses.lon, guesses.lat, *trips[4:])


@pytest.mark.parametrize("name", MODELS)
def test_shown_guesses_reach_precision_and_confidence_is_calibrated(name):
    guesses, hits = evaluate_guesses(fit_model(name), LATEST)
    assert guesses.shown.mean() > 0.3
    assert hits[guesses.shown].mean() > 0.89
    for tercile in np.array_split(np.argsort(guesses.confidence), 3):
        assert guesses.confidence[tercile].mean() == pytest.approx(hits[tercile].mean(), abs=0.08)


def test_default_model_is_more_accurate_than_bayes():
    assert (
        evaluate_guesses(fit_model("boosted"), LATEST)[1].mean()
        > evaluate_guesses(fit_model("bayes"), LATEST)[1].mean() + 0.03
    )


def test_higher_precision_shows_fewer_guesses():
    guesses, hits = evaluate_guesses(DestinationModel.fit("boosted", EARLIER, precision=0.93), LATEST)
    assert 0 < guesses.shown.sum() < fit_model("boosted").guess(LATEST).shown.sum()
    assert hits[guesses.shown].mean() > 0.93


@pytest.mark.parametrize(
    "settings",
    [
        {"riders": 5, "loyalty": (0.95, 1)},
        {"riders": 30, "loyalty": (0.85, 0.85)},
        {"riders": 60, "loyalty": (0.9, 1), "moving": 0.5},
        {"riders": 60, "loyalty": (0.97, 1), "fading": 0.05},
        {"riders": 30, "loyalty": (0, 0), "city_m": 1100},
    ],
)
def test_precision_holds_on_small_drifting_and_random_logs(settings):
    shown_hits = []
    for seed in range(3):
        earlier, latest = split_journeys(simulate_journeys(seed=seed, **settings))
        guesses, hits = evaluate_guesses(DestinationModel.fit("boosted", earlier), latest)
        shown_hits += hits[guesses.shown].tolist()
    assert sum(shown_hits) >= 0.88 * len(shown_hits)
    assert bool(shown_hits) == (settings["loyalty"][0] >= 0.9)


@pytest.mark.parametrize("name", MODELS)
def test_loaded_model_guesses_single_rows_as_in_batch(name, tmp_path):
    np.savez(tmp_path / "model.npz", allow_pickle=False, **fit_model(name).to_arrays())
    with np.load(tmp_path / "model.npz") as arrays:
        loaded = DestinationModel.from_arrays(arrays)
    batch = np.array(fit_model(name).guess(LATEST))
    for row in range(0, len(LATEST.rider), 97):
        np.testing.assert_array_equal(np.ravel(loaded.guess(LATEST.take([row]))), batch[:, row])


@pytest.mark.parametrize("name", MODELS)
def test_no_guess_without_history_time_or_origin(name):
    trips = LATEST.take(np.arange(5))._replace(rider=np.array(["new", "", "r1", "r1", "r1"]))
    trips.time_s[2] = trips.origin_lat[3] = np.nan
    guesses = fit_model(name).guess(trips)
    assert np.isnan(guesses[:3]).tolist() == [[True] * 4 + [False]] * 3
    assert not guesses.shown[:4].any()


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("trips", [0, 1, 2, 12])
def test_tiny_log_shows_no_guesses(name, trips):
    log = simulate_journeys(riders=1, loyalty=(1, 1))
    model = DestinationModel.from_arrays(DestinationModel.fit(name, log.take(slice(trips))).to_arrays())
    assert not model.guess(log).shown.any()
    assert np.isfinite(model.guess(log).lon).all() == (trips > 0)
    assert len(model.guess(log.take(slice(0))).lon) == 0


def test_long_history_keeps_latest_trips(monkeypatch):
    monkeypatch.setattr(module, "_MAX_BACKTEST_TRIPS", 500)
    old, new = (simulate_journeys(riders=2, days=600, loyalty=(1, 1), seed=seed) for seed in (1, 2))
    new = new._replace(time_s=new.time_s + 700 * 86400)
    model = DestinationModel.fit("boosted", type(old)(*map(np.concatenate, zip(new, old, strict=True))))
    assert len(model.ranker.history.to_place) == 2 * MAX_TRIPS_PER_RIDER
    guesses, hits = evaluate_guesses(model, new.take(slice(-100, None)))
    assert hits.mean() > 0.8
    assert guesses.shown.any()


def test_return_trip_to_past_origin_is_guessed():
    mornings = EARLIER.take((EARLIER.rider == "r3") & (EARLIER.time_s % 86400 < 11.6 * 3600))
    commute = mornings.take(mornings.time_s // 86400 % 7 < 5)
    return_trips = type(commute)(commute.rider, commute.time_s + 9 * 3600, *commute[4:], *commute[2:4])
    assert evaluate_guesses(DestinationModel.fit("boosted", commute), return_trips)[1].mean() > 0.8
