"""Two methods that estimate from a candidate's features the probability that it is correct.

The fitted parameters of each are one array. An empty array is an untrained model, which returns the base
score.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import expit, logit

from dispatchlab.predictors.destination.candidates import BASE_SCORE, FEATURES, WEIGHTINGS
from dispatchlab.runtime.cache import Array

Scorer = Callable[[Array], Array]

_MIN_CLASS_SIZE = 10  # Of correct and of incorrect candidates.
_SHARE_COLUMNS = [
    column for column, name in enumerate(FEATURES) if name.endswith(("_share", "novelty", "rival_score"))
]
_AMOUNT_COLUMNS = [column for column in range(len(FEATURES)) if column not in (*_SHARE_COLUMNS, BASE_SCORE)]
_DISTANCE_BINS_M = (250, 500, 1000)
_BOOSTING_ROUNDS = 60
_TREE_PARAMETERS = {
    "objective": "binary:logistic",
    "base_score": 0.5,
    "max_depth": 4,
    "eta": 0.15,
    "min_child_weight": 10,
    "lambda": 20,
    "colsample_bynode": 0.5,
    "max_bin": 64,
    # The score of a location never decreases with its votes.
    "monotone_constraints": tuple(int(column < len(WEIGHTINGS) - 2) for column in range(len(FEATURES))),
    "nthread": 1,
}


def fit_scorer(name: str, features: Array, is_correct: Array) -> Array:
    """Return the parameters of the learner `name`, fitted to `features` and the labels `is_correct`."""
    if min(is_correct.sum(), (~is_correct).sum()) < _MIN_CLASS_SIZE:
        return np.zeros(0)
    fit = {"boosted": _fit_trees, "logistic": _fit_logistic}[name]
    return fit(features, is_correct)


def load_scorer(name: str, parameters: Array) -> Scorer:
    """Return the scoring function of the learner `name` with the fitted `parameters`."""
    if not len(parameters):
        return lambda features: features[:, BASE_SCORE]
    return _load_trees(parameters) if name == "boosted" else partial(_predict_logistic, parameters)


def _compute_base_log_odds(features: Array) -> Array:
    return np.asarray(logit(features[:, BASE_SCORE].clip(1e-4, 1 - 1e-4)))


def _fit_trees(features: Array, is_correct: Array) -> Array:
    """Fit trees that correct the base score, so that a short log still gives a usable model."""
    import xgboost

    matrix = xgboost.QuantileDMatrix(
        features, is_correct, base_margin=_compute_base_log_odds(features), max_bin=64, nthread=1
    )
    return np.asarray(xgboost.train(_TREE_PARAMETERS, matrix, _BOOSTING_ROUNDS).save_raw("ubj"))


def _load_trees(content: Array) -> Scorer:
    from dispatchlab.predictors.boosting import load_trees

    trees = load_trees(content)
    return lambda features: trees.inplace_predict(features, base_margin=_compute_base_log_odds(features))


def _expand_features(features: Array) -> Array:
    """Return shares, log amounts and distance bins, their squares and their interaction terms.

    The interactions are with the base log odds and with the novelty.
    """
    log_odds = _compute_base_log_odds(features)[:, None]
    is_within = features[:, [FEATURES.index("distance_m")]] < _DISTANCE_BINS_M
    terms = np.hstack(
        [features[:, _SHARE_COLUMNS], np.log1p(features[:, _AMOUNT_COLUMNS]) / 4, is_within, log_odds / 4]
    )
    return np.hstack(
        [terms, terms**2, terms * log_odds / 4, terms * features[:, [FEATURES.index("novelty")]]]
    )


def _fit_logistic(features: Array, is_correct: Array) -> Array:
    from sklearn.linear_model import LogisticRegression

    regression = LogisticRegression(solver="newton-cholesky").fit(
        _expand_features(features).astype(float), is_correct
    )
    return np.append(regression.coef_, regression.intercept_)


def _predict_logistic(weights: Array, features: Array) -> Array:
    # Not a matrix product, whose rounding would depend on the other rows.
    return np.asarray(expit(np.einsum("ij,j", _expand_features(features), weights[:-1]) + weights[-1]))
