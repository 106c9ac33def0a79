"""Components of the destination models: circular means, clustering, information and calibration."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import mutual_info_score

from dispatchlab.predictors.destination.bayes import BayesModel
from dispatchlab.predictors.destination.calibration import (
    GuessOutcomes,
    _compute_design_effect,
    fit_calibration,
    select_threshold,
)
from dispatchlab.predictors.destination.clock import exact_mean, vector_mean
from dispatchlab.predictors.destination.history import (
    Journeys,
    RiderHistory,
    TripStarts,
    select_complete_trips,
)
from dispatchlab.predictors.destination.information import compute_mutual_information, rank_features
from dispatchlab.predictors.destination.places import cluster_points
from dispatchlab.roads.geometry import SYNTHETIC_ORIGIN, offset_coordinates
from tests.support.habit_logs import simulate_journeys


@pytest.mark.parametrize(
    ("hours", "means"),
    [
        ((8, 9, 10), {9}),
        ((23, 0, 1), {0}),
        ((3, 22, 23), {0}),
        ((3, 15, 21), {21}),
        ((0, 0, 3), {1}),
        ((0, 12), {6, 18}),
    ],
)
def test_exact_mean_matches_published_values(hours, means):
    assert exact_mean(hours) in means


def test_vector_mean_matches_published_values():
    assert (vector_mean([8, 9, 10]), vector_mean([23, 0, 1])) == (9, 0)
    assert round(vector_mean([0, 0, 3]) * 3600) == 58 * 60 + 33
    assert np.isnan([vector_mean([0, 12]), vector_mean([]), exact_mean([])]).all()


@given(st.lists(st.floats(0, 24) | st.integers(0, 23), min_size=1, max_size=20))
def test_exact_mean_minimises_squared_distance(hours):
    def compute_cost(times):
        gaps = np.abs(np.subtract.outer(times, hours))
        return (np.minimum(gaps, 24 - gaps) ** 2).sum(axis=-1)

    assert 0 <= exact_mean(hours) < 24
    assert compute_cost(exact_mean(hours)) <= compute_cost(np.arange(1440) / 60).min() + 1e-6


def build_collinear_points(*metres):
    return np.outer(metres, [1, 0, 0]).astype(np.float32)


def test_clusters_do_not_span_riders():
    point_locations, first_location = cluster_points(
        build_collinear_points(0, 3000, 90, 3100, 10, 0), np.array([0, 5, 6])
    )
    assert (point_locations.tolist(), first_location.tolist()) == ([0, 1, 0, 1, 0, 2], [0, 2, 3])


def test_evenly_spaced_points_are_not_chained_into_one_cluster():
    metres = np.arange(0, 5000, 50)
    point_locations, _ = cluster_points(build_collinear_points(*metres), np.array([0, len(metres)]))
    assert max(np.ptp(metres[point_locations == location]) for location in set(point_locations)) < 900


def test_mutual_information_is_rider_weighted_mean_and_zero_for_noise():
    rider, noise, feature = np.random.default_rng(0).integers(0, [200, 12, 2], (6000, 3)).T
    destination = feature * 2 + np.random.default_rng(1).integers(0, 2, 6000)
    raw, bias = compute_mutual_information(noise, destination, rider)
    by_rider = [
        (rider == rider_id).mean()
        * mutual_info_score(noise[rider == rider_id], destination[rider == rider_id])
        for rider_id in range(200)
    ]
    assert raw == pytest.approx(sum(by_rider) / np.log(2))
    assert raw > 0.5
    assert abs(raw - bias) < 0.03
    assert np.subtract(*compute_mutual_information(feature, destination, rider)) == pytest.approx(1, abs=0.12)


def test_feature_that_determines_destination_ranks_first():
    trips = simulate_journeys(riders=40)
    east_m = np.where(trips.time_s // 86400 % 7 >= 5, 5000.0, 0)
    lon, lat = offset_coordinates(*SYNTHETIC_ORIGIN, east_m, 0 * east_m)
    ranking = rank_features(
        RiderHistory.from_trips(
            *select_complete_trips(trips._replace(destination_lon=lon, destination_lat=lat))
        )
    )
    assert ranking["feature"][0] == "day type"
    assert len(ranking) == 7


@pytest.mark.parametrize("features", ["time", "origin", "both"])
def test_bayes_posteriors_match_scipy_densities(features):
    rng = np.random.default_rng(0)
    location = np.repeat([0, 1], [12, 8])
    hours = (np.array([23.5, 3])[location] + rng.normal(0, 1.5, 20)) % 24
    origins = rng.multivariate_normal([0, 0], [[9e5, 6e5], [6e5, 9e5]], 20) + 900 * location[:, None]
    ends = offset_coordinates(*SYNTHETIC_ORIGIN, 1e4 + 5e3 * location, 0.0 * location)
    trips = Journeys(
        np.full(20, "a"), hours * 3600, *offset_coordinates(*SYNTHETIC_ORIGIN, *origins.T), *ends
    )

    def compute_density(is_selected):
        mean = np.exp(1j * hours[is_selected] * np.pi / 12).sum() / (is_selected.sum() + 0.3)
        kappa = abs(mean) * (2 - abs(mean) ** 2) / (1 - abs(mean) ** 2)
        time = stats.vonmises(kappa, np.angle(mean)).pdf(hours * np.pi / 12) * 2 * np.pi
        spread = (np.cov(origins[is_selected].T, ddof=0) * is_selected.sum() + 700**2 * np.eye(2)) / (
            is_selected.sum() + 1
        )
        origin = stats.multivariate_normal(origins[is_selected].mean(axis=0), spread).pdf(origins) * 1e8
        return {"time": time, "origin": origin, "both": time * origin}[features]

    densities = np.array([compute_density(location == 0), compute_density(location == 1)]).T
    visits = np.array([12, 8])
    expected = densities * (visits - 0.9) / (densities @ visits + 1)[:, None]
    history = RiderHistory.from_trips(*select_complete_trips(trips))
    _, posteriors = BayesModel.fit(history, features).rank_locations(
        history, TripStarts.from_journeys(trips), np.zeros(20, int)
    )
    assert posteriors[:, :2] == pytest.approx(-np.sort(-expected), abs=2e-3)


def build_independent_outcomes(confidence, is_correct):
    rows = np.arange(len(is_correct))
    return GuessOutcomes(confidence, is_correct, rows, rows >= len(rows) * 2 // 3)


def test_calibration_recovers_true_probability():
    score, draw = np.random.default_rng(0).random((2, 20_000))
    knots = fit_calibration(score, draw < score**3)
    grid = np.linspace(0.05, 0.95, 50)
    assert np.interp(grid, *knots) == pytest.approx(grid**3, abs=0.04)
    assert (np.diff(knots) >= 0).all()


def test_threshold_is_slightly_above_true_threshold():
    confidence, draw = np.random.default_rng(0).random((2, 50_000))
    assert (
        0.8
        < select_threshold(confidence, build_independent_outcomes(confidence, draw < confidence), 0.9)
        < 0.83
    )


@pytest.mark.parametrize("rows", [20, 200, 2000])
def test_threshold_rarely_accepts_insufficient_precision(rows):
    draws = np.random.default_rng(rows).random((100, 2, rows))
    thresholds = [
        select_threshold(0.8 + score / 5, build_independent_outcomes(score, draw < 0.86), 0.9)
        for score, draw in draws
    ]
    assert np.isfinite(thresholds).sum() <= 2


def test_design_effect_equals_variance_ratio_between_rider_days():
    rng = np.random.default_rng(0)
    rider_day = rng.integers(0, 20, 300)
    is_correct = rng.random(300) < rng.random(20)[rider_day]
    actual = _compute_design_effect(is_correct, rider_day, np.cumsum(is_correct) / np.arange(1, 301))
    for rows in (100, 300):
        residuals = is_correct[:rows] - is_correct[:rows].mean()
        assert actual[rows - 1] == pytest.approx(
            (np.bincount(rider_day[:rows], residuals) ** 2).sum() / (residuals**2).sum()
        )
