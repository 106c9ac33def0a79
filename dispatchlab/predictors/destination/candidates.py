"""Candidate destinations of a trip, and the features of each.

Each past trip of the rider votes for its destination under several weightings. The weight of a vote increases
with the past trip's similarity to the current one in the attributes that the weighting uses.
"""

from typing import NamedTuple

import numpy as np

from dispatchlab.predictors.destination.history import (
    MAX_TRIPS_PER_RIDER,
    NO_LOCATION,
    SATURDAY,
    RiderHistory,
    TripStarts,
)
from dispatchlab.roads.distance_kernels import compute_squared_distance_m2
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel

CANDIDATE_COUNT = 3
WEIGHTINGS = (
    "all",
    "recent",
    "area",
    "address",
    "area_recent",
    "hour",  # This and the next favour the same day type (weekday or weekend).
    "area_hour",
    "area_weekday",
    "return",  # A trip that ended here votes for its origin.
    "origin",  # Any trip votes for its origin.
)
_ALL, _RECENT, _AREA, _ADDRESS, _AREA_RECENT, _HOUR, _AREA_HOUR, _AREA_WEEKDAY, _RETURN, _ORIGIN = range(10)
_WEIGHTING_COUNT = len(WEIGHTINGS)
_TOTAL_WEIGHTINGS = (_ALL, _AREA, _ADDRESS, _HOUR, _AREA_HOUR)
FEATURES = (
    *(f"{weighting}_share" for weighting in WEIGHTINGS),
    *(f"{WEIGHTINGS[weighting]}_votes" for weighting in _TOTAL_WEIGHTINGS),
    *(
        "base_score",
        "rival_score",
        "days_visited",
        "spread_m",
        "distance_m",
        "novelty",
        "area_novelty",
        "absent_days",
    ),
)
BASE_SCORE = FEATURES.index("base_score")

_AREA_M = 350.0
_ADDRESS_M = 50.0
_HOUR_WIDTH = 1 - np.cos(np.pi / 12 * 1.5)
_OTHER_DAY_TYPE_WEIGHT = 0.15
_RECENCY_DECAY = 0.95
_AREA_RECENCY_DECAY = 0.2  # Applied per later trip, and per later trip from this area.
_NEW_LOCATION_VOTES = 0.5  # Added to every weighting for a new location.


class DestinationCandidates(NamedTuple):
    """The CANDIDATE_COUNT locations with the highest base scores for each trip."""

    location: Array  # [trip, candidate], or NO_LOCATION.
    features: Array  # [trip, candidate, feature]


class _VoteWorkspace(NamedTuple):
    """Preallocated arrays for the votes of one trip."""

    votes: Array  # [location of the rider, weighting]
    totals: Array
    inverse_totals: Array
    proximity: Array  # By location.
    base_scores: Array


def select_candidates(history: RiderHistory, starts: TripStarts, riders: Array) -> DestinationCandidates:
    """Return the candidates for `starts`. `riders` holds the index in `history` of each trip's rider."""
    candidates = DestinationCandidates(
        np.full((len(riders), CANDIDATE_COUNT), NO_LOCATION),
        np.zeros((len(riders), CANDIDATE_COUNT, len(FEATURES)), np.float32),
    )
    location_count = 2 * MAX_TRIPS_PER_RIDER
    workspace = _VoteWorkspace(
        np.zeros((location_count, _WEIGHTING_COUNT)),
        *np.zeros((2, _WEIGHTING_COUNT)),
        *np.zeros((2, location_count)),
    )
    _fill_candidates(history, starts, riders, workspace, candidates)
    return candidates


@kernel
def _fill_candidates(
    history: RiderHistory,
    starts: TripStarts,
    riders: Array,
    workspace: _VoteWorkspace,
    candidates: DestinationCandidates,
) -> None:
    for row, rider in enumerate(riders):
        first_location = history.first_place[rider]
        location_count = history.first_place[rider + 1] - first_location
        for location in range(location_count):
            distance_m2 = compute_squared_distance_m2(
                starts.origin, row, history.centre, first_location + location
            )
            workspace.proximity[location] = _compute_similarity(distance_m2, _AREA_M)
            workspace.votes[location].fill(0)
        _accumulate_votes(history, starts, row, rider, workspace)
        novelty, area_novelty = _sum_votes(history, first_location, location_count, workspace)
        _compute_base_scores(location_count, workspace)
        for rank in range(min(CANDIDATE_COUNT, location_count)):
            features = candidates.features[row, rank]
            location = pop_best_location(workspace.base_scores, location_count, features, BASE_SCORE)
            candidates.location[row, rank] = first_location + location
            for weighting in range(_WEIGHTING_COUNT):
                features[weighting] = (
                    workspace.votes[location, weighting] * workspace.inverse_totals[weighting]
                )
            for column, weighting in enumerate(_TOTAL_WEIGHTINGS):
                features[_WEIGHTING_COUNT + column] = workspace.totals[weighting]
            features[BASE_SCORE + 2] = history.days_visited[first_location + location]
            features[BASE_SCORE + 3] = history.spread_m[first_location + location]
            features[BASE_SCORE + 4] = np.sqrt(
                compute_squared_distance_m2(starts.origin, row, history.centre, first_location + location)
            )
            features[BASE_SCORE + 5] = novelty
            features[BASE_SCORE + 6] = area_novelty
            features[BASE_SCORE + 7] = abs(starts.day[row] - history.last_day[rider])
        for rank in range(CANDIDATE_COUNT):
            candidates.features[row, rank, BASE_SCORE + 1] = candidates.features[
                row, 1 if rank == 0 else 0, BASE_SCORE
            ]


@inline_kernel
def _compute_similarity(distance_m2: float, half_weight_m: float) -> float:
    return 1 / (1 + (distance_m2 * (1 / half_weight_m**2)) ** 2)


@inline_kernel
def _accumulate_votes(
    history: RiderHistory, starts: TripStarts, row: int, rider: int, workspace: _VoteWorkspace
) -> None:
    first_location = history.first_place[rider]
    votes = workspace.votes
    weekday = starts.weekday[row]
    recency = area_recency = 1.0
    for trip in range(history.first_trip[rider], history.first_trip[rider + 1]):
        distance_m2 = compute_squared_distance_m2(starts.origin, row, history.origin, trip)
        area_weight = _compute_similarity(distance_m2, _AREA_M)
        cosine = (
            starts.time_vector[row, 0] * history.hand[trip, 0]
            + starts.time_vector[row, 1] * history.hand[trip, 1]
        )
        hour_weight = 1 / (1 + (1 - cosine) * (1 / _HOUR_WIDTH)) ** 2
        hour_weight *= (
            1.0 if (weekday >= SATURDAY) == (history.weekday[trip] >= SATURDAY) else _OTHER_DAY_TYPE_WEIGHT
        )
        destination = history.to_place[trip] - first_location
        origin = history.from_place[trip] - first_location
        votes[destination, _ALL] += 1
        votes[destination, _RECENT] += recency
        votes[destination, _AREA] += area_weight
        votes[destination, _ADDRESS] += _compute_similarity(distance_m2, _ADDRESS_M)
        votes[destination, _AREA_RECENT] += area_weight * area_recency
        votes[destination, _HOUR] += hour_weight
        votes[destination, _AREA_HOUR] += area_weight * hour_weight
        votes[destination, _AREA_WEEKDAY] += area_weight * hour_weight * (weekday == history.weekday[trip])
        votes[origin, _RETURN] += workspace.proximity[destination]
        votes[origin, _ORIGIN] += 1
        recency *= _RECENCY_DECAY
        area_recency *= 1 - _AREA_RECENCY_DECAY * area_weight


@inline_kernel
def _sum_votes(
    history: RiderHistory, first_location: int, location_count: int, workspace: _VoteWorkspace
) -> tuple[float, float]:
    """Compute each weighting's total in `workspace`, and return the overall and the area novelty.

    Novelty is the share of trips to locations visited on only one day, which is the Good-Turing estimate of
    the probability of a new location.
    """
    votes, totals, inverse_totals, _, _ = workspace
    singleton_votes = area_singleton_votes = _NEW_LOCATION_VOTES
    totals.fill(0)
    for location in range(location_count):
        for weighting in range(_WEIGHTING_COUNT):
            totals[weighting] += votes[location, weighting]
        if history.days_visited[first_location + location] == 1:
            singleton_votes += votes[location, _ALL]
            area_singleton_votes += votes[location, _AREA]
    for weighting in range(_WEIGHTING_COUNT):
        inverse_totals[weighting] = 1 / (totals[weighting] + _NEW_LOCATION_VOTES)
    return singleton_votes * inverse_totals[_ALL], area_singleton_votes * inverse_totals[_AREA]


@inline_kernel
def _compute_base_scores(location_count: int, workspace: _VoteWorkspace) -> None:
    """Compute a heuristic probability for each location. Sparse weightings back off to broader ones."""
    votes, totals, inverse_totals, proximity, base_scores = workspace
    for location in range(location_count):
        global_score = (1 - 0.9 * proximity[location]) * (
            0.25 * votes[location, _RECENT] * inverse_totals[_RECENT]
            + 0.35 * votes[location, _HOUR] * inverse_totals[_HOUR]
            + 0.25 * votes[location, _RETURN] * inverse_totals[_RETURN]
            + 0.15 * votes[location, _ORIGIN] * inverse_totals[_ORIGIN]
        )
        area_score = (votes[location, _AREA] + 2 * votes[location, _AREA_RECENT] + 3 * global_score) / (
            totals[_AREA] + 2 * totals[_AREA_RECENT] + 4
        )
        base_scores[location] = (votes[location, _AREA_HOUR] + 2 * area_score) / (totals[_AREA_HOUR] + 2)


@inline_kernel
def pop_best_location(scores: Array, location_count: int, output: Array, column: int) -> int:
    """Return the index of the highest of the first `location_count` `scores`.

    The score is moved to `output[column]`, so that the next call returns the next highest.
    """
    best = int(scores[:location_count].argmax())
    output[column] = scores[best]
    scores[best] = -1.0
    return best
