"""The destination predictor: rider history, a location ranker and a confidence threshold."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from dispatchlab.predictors.destination.bayes import BayesModel
from dispatchlab.predictors.destination.calibration import GuessOutcomes, fit_calibration, select_threshold
from dispatchlab.predictors.destination.candidates import CANDIDATE_COUNT, select_candidates
from dispatchlab.predictors.destination.guesses import HIT_RADIUS_M, Guesses
from dispatchlab.predictors.destination.history import (
    NO_LOCATION,
    NO_RIDER,
    Journeys,
    RiderHistory,
    TripStarts,
    select_complete_trips,
)
from dispatchlab.predictors.destination.learners import Scorer, fit_scorer, load_scorer
from dispatchlab.predictors.destination.places import to_degrees
from dispatchlab.roads.geometry import compute_distance_m
from dispatchlab.runtime.bounds import check_equal_lengths
from dispatchlab.runtime.cache import Array

__all__ = ["HIT_RADIUS_M", "MODELS", "DestinationModel", "Guesses", "Journeys"]

MODELS = ("boosted", "bayes", "logistic")

_CUTOFF_DECILES = range(1, 10)
_HELD_OUT_DECILES = (4, 6, 8)  # In tenths of the log.
_MAX_BACKTEST_TRIPS = 250_000
_MAX_TRIPS_PER_FOLD = 12_000
_BATCH_ROWS = 8192


@dataclass(frozen=True, eq=False)
class Ranker:
    """Ranks a rider's locations by uncalibrated scores."""

    name: str
    features: str
    history: RiderHistory
    parameters: Array

    @cached_property
    def _bayes_model(self) -> BayesModel:
        return BayesModel.fit(self.history, self.features)

    @cached_property
    def _scorer(self) -> Scorer:
        return load_scorer(self.name, self.parameters)

    def rank_locations(self, starts: TripStarts) -> tuple[Array, Array]:
        """Return the 3D points of the candidates for each of `starts`, and the top score. NaN if none."""
        riders = self.history.find_riders(starts.rider)
        known_rows = np.flatnonzero(riders != NO_RIDER)
        known_rows = known_rows[np.argsort(riders[known_rows])]  # Improves CPU cache locality.
        points = np.full((len(riders), CANDIDATE_COUNT, 3), np.nan)
        scores = np.full(len(riders), np.nan)
        for batch_start in range(0, len(known_rows), _BATCH_ROWS):
            rows = known_rows[batch_start : batch_start + _BATCH_ROWS]
            locations, probabilities = self._rank_known_riders(starts.take(rows), riders[rows])
            points[rows] = np.where(
                locations[..., None] == NO_LOCATION, np.nan, self.history.centre[locations]
            )
            scores[rows] = probabilities[:, 0]
        return points, scores

    def _rank_known_riders(self, starts: TripStarts, riders: Array) -> tuple[Array, Array]:
        if self.name == "bayes":
            return self._bayes_model.rank_locations(self.history, starts, riders)
        locations, features = select_candidates(self.history, starts, riders)
        probabilities = self._scorer(features.reshape(locations.size, -1)).reshape(locations.shape)
        order = np.argsort(np.where(locations == NO_LOCATION, 1, -probabilities), axis=1, kind="stable")
        return np.take_along_axis(locations, order, 1), np.take_along_axis(probabilities, order, 1)


@dataclass(frozen=True, eq=False)
class DestinationModel:
    """Guesses the destinations of trips, and decides which guesses are confident enough to show."""

    ranker: Ranker
    calibration: Array  # Scores, and the confidence at each.
    threshold: float  # The minimum confidence of a shown guess.

    @classmethod
    def fit(cls, name: str, journeys: Journeys, precision: float = 0.9, features: str = "both") -> Self:
        """Fit the model `name`, one of MODELS, to `journeys`, so that shown guesses reach `precision`.

        `features` selects the inputs of the `bayes` model.
        """
        check_equal_lengths(**journeys._asdict())
        starts, destination = select_complete_trips(journeys)
        ranker = Ranker(name, features, RiderHistory.from_trips(starts, destination), np.zeros(0))
        folds = list(_generate_folds(starts, destination))
        samples = [] if name == "bayes" else [training_fold.build_samples() for training_fold in folds]

        def train_ranker(cutoff: float) -> Ranker:
            if not samples:
                return ranker
            trip_indices, inputs, is_correct = map(np.concatenate, zip(*samples, strict=True))
            return replace(
                ranker,
                parameters=fit_scorer(name, inputs[trip_indices < cutoff], is_correct[trip_indices < cutoff]),
            )

        fold_outcomes = (
            fold.evaluate_ranker(train_ranker(fold.cutoff))
            for fold in folds
            if fold.decile in _HELD_OUT_DECILES
        )
        outcomes = GuessOutcomes(*map(np.concatenate, zip(*fold_outcomes, strict=True)))
        calibration = fit_calibration(outcomes.score, outcomes.is_correct)
        min_confidence = select_threshold(np.interp(outcomes.score, *calibration), outcomes, precision)
        return cls(train_ranker(np.inf), calibration, min_confidence)

    def guess(self, journeys: Journeys) -> Guesses:
        """Return the most probable destination of each of `journeys`."""
        return self.guess_with_candidates(journeys)[0]

    def guess_with_candidates(self, journeys: Journeys) -> tuple[Guesses, Array]:
        """Return the guesses for `journeys`, and the 3D points of each trip's candidates, best first."""
        check_equal_lengths(**journeys._asdict())
        rows = np.flatnonzero(np.isfinite(journeys.time_s + journeys.origin_lon + journeys.origin_lat))
        trip_count = len(journeys.time_s)
        points = np.full((trip_count, CANDIDATE_COUNT, 3), np.nan)
        scores = np.full(trip_count, np.nan)
        points[rows], scores[rows] = self.ranker.rank_locations(TripStarts.from_journeys(journeys.take(rows)))
        confidence = np.interp(scores, *self.calibration)
        return Guesses(*to_degrees(points[:, 0]), confidence, confidence >= self.threshold), points

    def to_arrays(self) -> dict[str, Array]:
        """Return the arrays to store in a model directory."""
        ranker = self.ranker
        values = {
            "name": ranker.name,
            "features": ranker.features,
            "learnt": ranker.parameters,
            "calibration": self.calibration,
            "threshold": self.threshold,
            **ranker.history._asdict(),
        }
        return {name: np.asarray(value) for name, value in values.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """Restore a model from the `arrays` that `to_arrays` returned."""
        history = RiderHistory(*(arrays[field] for field in RiderHistory._fields))
        ranker = Ranker(str(arrays["name"]), str(arrays["features"]), history, arrays["learnt"])
        return cls(ranker, arrays["calibration"], float(arrays["threshold"]))


def is_hit(points: Array, destination: Array) -> Array:
    """Return by [trip, candidate] whether `points` lie within HIT_RADIUS_M of the trip's `destination`."""
    return compute_distance_m(points, destination[:, None]) <= HIT_RADIUS_M


class _BacktestFold(NamedTuple):
    """The history before a cutoff, and the trips of known riders after it."""

    decile: int
    cutoff: int
    history: RiderHistory
    trip_indices: Array  # Row indices in the log, as is `cutoff`.
    starts: TripStarts
    destination: Array

    def build_samples(self) -> tuple[Array, Array, Array]:
        """Return each candidate's trip index, its features, and whether it is correct."""
        locations, features = select_candidates(
            self.history, self.starts, self.history.find_riders(self.starts.rider)
        )
        is_correct = is_hit(self.history.centre[locations], self.destination)
        exists = locations != NO_LOCATION
        return self.trip_indices[exists.nonzero()[0]], features[exists], is_correct[exists]

    def evaluate_ranker(self, ranker: Ranker) -> GuessOutcomes:
        points, score = replace(ranker, history=self.history).rank_locations(self.starts)
        rider_day = self.starts.rider ^ pd.util.hash_array(np.floor(self.starts.day))
        is_latest = np.full(len(score), self.decile == _HELD_OUT_DECILES[-1])
        return GuessOutcomes(score, is_hit(points, self.destination)[:, 0], rider_day, is_latest)


def _generate_folds(starts: TripStarts, destination: Array) -> Iterator[_BacktestFold]:
    """Yield a fold at each decile of the log, tested on the next fifth. A long log is sampled by rider."""
    if len(destination) > _MAX_BACKTEST_TRIPS:
        is_sampled = starts.rider <= np.partition(starts.rider, _MAX_BACKTEST_TRIPS)[_MAX_BACKTEST_TRIPS]
        starts = starts.take(is_sampled)
        destination = destination[is_sampled]
    rng = np.random.default_rng(0)
    trip_count = len(destination)
    for decile in _CUTOFF_DECILES:
        cutoff = trip_count * decile // 10
        end = min(trip_count * (decile + 2) // 10, trip_count)
        history = RiderHistory.from_trips(starts.take(slice(cutoff)), destination[:cutoff])
        test_rows = cutoff + np.flatnonzero(history.find_riders(starts.rider[cutoff:end]) != NO_RIDER)
        test_rows = np.sort(rng.permutation(test_rows)[:_MAX_TRIPS_PER_FOLD])
        yield _BacktestFold(
            decile, cutoff, history, test_rows, starts.take(test_rows), destination[test_rows]
        )
