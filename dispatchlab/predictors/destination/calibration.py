"""Calibration of scores, and selection of the confidence threshold, on held-out trips."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from dispatchlab.runtime.cache import Array

_BIN_ROWS = 100
_MAX_BINS = 40
_MIN_SLOPE = 0.02
_MARGIN_Z_SCORE = 1.28  # Standard errors: one-sided, at 90%.
_SIGNIFICANCE_Z_SCORE = 2.33  # At 99%, because many thresholds are tested and one may pass by chance.
_MAX_ERROR_RATIO = 4  # A guess's error probability, divided by the permitted error rate.


class GuessOutcomes(NamedTuple):
    """The top-ranked guess for each held-out trip."""

    score: Array
    is_correct: Array
    rider_day: Array  # An id of the rider and day. Errors within one are correlated.
    is_latest: Array


def fit_calibration(score: Array, is_correct: Array) -> Array:
    """Return the knots of an increasing map from `score` to the probability of `is_correct`.

    The map is fitted by isotonic regression on bins.
    """
    if not len(score):
        return np.array([[0.0, 1.0], [0.0, 1.0]])
    edges = np.quantile(score, np.linspace(0, 1, int(np.clip(len(score) // _BIN_ROWS, 1, _MAX_BINS)) + 1))
    bins = np.unique(np.searchsorted(edges[1:-1], score), return_inverse=True)[1]
    row_counts, score_sums, hit_counts = (np.bincount(bins, values) for values in (None, score, is_correct))
    means = score_sums / row_counts
    levels = isotonic_regression((hit_counts + 0.25) / (row_counts + 0.5), weights=row_counts).x
    end_levels = (
        levels[0] - min(means[0], levels[0] / 2),
        levels[-1] + min(1 - means[-1], (1 - levels[-1]) / 2),
    )
    knots, confidences = np.array([[0, *means, 1], [end_levels[0], *levels, end_levels[1]]])
    # The map is strictly increasing, so that confidence orders guesses as the score does.
    return np.array([knots, confidences + _MIN_SLOPE * (knots - confidences)])


def select_threshold(confidence: Array, outcomes: GuessOutcomes, precision: float) -> float:
    """Return the lowest `confidence` at which `outcomes` reach `precision` with a margin, or infinity."""
    # Exclude unlikely guesses even if confident ones offset them: another day may have fewer confident ones.
    eligible_rows = np.flatnonzero(1 - confidence <= _MAX_ERROR_RATIO * (1 - precision))
    order = eligible_rows[np.argsort(-confidence[eligible_rows], kind="stable")]
    confidence = confidence[order]
    _, is_correct, rider_day, is_latest = (column[order] for column in outcomes)
    shown_count = np.arange(1, len(order) + 1)
    hit_rate = np.cumsum(is_correct) / shown_count
    standard_error = np.sqrt(
        precision * (1 - precision) * _compute_design_effect(is_correct, rider_day, hit_rate) / shown_count
    )
    z_score = (hit_rate - _estimate_drift((confidence - is_correct)[is_latest]) - precision) / standard_error
    is_boundary = np.diff(confidence, append=-1) < 0
    # With a margin of one correct guess.
    holds_in_latest = np.cumsum(is_latest * (is_correct - precision)) >= 1
    passes = is_boundary & holds_in_latest & (z_score >= _MARGIN_Z_SCORE)
    return float(confidence[passes][-1]) if (z_score[passes] >= _SIGNIFICANCE_Z_SCORE).any() else np.inf


def _estimate_drift(shortfalls: Array) -> float:
    """Return the precision loss to allow for: twice the mean of `shortfalls` less its standard error.

    A shortfall in the latest guesses that exceeds sampling error indicates drift, which is assumed to
    continue by the same amount.
    """
    if not len(shortfalls):
        return 0.0
    return 2 * max(float(shortfalls.mean() - shortfalls.std() / np.sqrt(len(shortfalls))), 0)


def _compute_design_effect(is_correct: Array, rider_day: Array, hit_rate: Array) -> Array:
    """Return, for each prefix of the guesses, the variance of `hit_rate` relative to independent guesses.

    The values of `is_correct` are clustered by `rider_day`.
    """
    groups = pd.Series(is_correct.astype(float)).groupby(rider_day)
    prior_rows = groups.cumcount().to_numpy()
    prior_hits = groups.cumsum().to_numpy() - is_correct  # Excludes the current guess.
    # The sum over rider-days of (hits - hit_rate * rows) squared, accumulated one guess at a time.
    hits_hits, hits_rows, rows_rows = (
        np.cumsum(step)
        for step in (
            is_correct * (2 * prior_hits + 1),
            prior_hits + is_correct * (prior_rows + 1),
            2 * prior_rows + 1,
        )
    )
    shown_count = np.arange(1, len(is_correct) + 1)
    variance = hits_hits - 2 * hit_rate * hits_rows + hit_rate**2 * rows_rows
    independent_variance = shown_count * hit_rate * (1 - hit_rate)
    # If there is no error to estimate the variance from, each rider-day counts as one guess.
    return np.asarray(
        np.divide(
            variance, independent_variance, out=rows_rows / shown_count, where=independent_variance > 0
        ).clip(1)
    )
