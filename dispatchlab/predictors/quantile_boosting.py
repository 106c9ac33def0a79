"""Boosted trees for a quantile, with exact leaf values (Friedman, 2001).

XGBoost's own quantile and absolute losses are smoothed, and give a residual of zero thousands of times the
curvature of a large one. They therefore cannot fit a target that is constant on most rows. Here XGBoost
chooses each tree's splits from the pinball gradient, and each leaf takes the quantile of its residuals.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count, islice
from typing import NamedTuple

import numpy as np
import xgboost

from dispatchlab.runtime.cache import Array

_FIXED_PARAMETERS = {"max_bin": 64, "nthread": 1, "seed": 0}
_MIN_RELATIVE_GAIN = 1e-4  # A smaller fall in the validation loss does not count as progress.


class Samples(NamedTuple):
    """Training rows: a feature matrix, and a target and a weight for each row."""

    features: Array
    targets: Array
    weights: Array

    def select_rows(self, rows: Array | slice) -> Samples:
        """Return the samples at the indices, mask or slice `rows`."""
        return Samples._make(column[rows] for column in self)


@dataclass(frozen=True)
class QuantileBoosting:
    """Fits boosted trees to the quantile `level` of a target."""

    level: float  # 0.5 for the median.
    learning_rate: float
    tree_parameters: Mapping[str, float]  # XGBoost's. `min_child_weight` is a sum of sample weights.
    row_share: float = 1.0  # Of the samples that each tree is fitted to.

    def fit_trees(self, samples: Samples, tree_count: int) -> xgboost.Booster:
        """Return a booster of `tree_count` trees fitted to `samples`."""
        booster = self._create_booster(samples)
        node_values = list(islice(self._grow_trees(booster, samples), tree_count))
        model = json.loads(booster.save_raw("json"))
        trees = model["learner"]["gradient_booster"]["model"]["trees"]
        for tree, values in zip(trees, node_values, strict=True):
            for node_index, left_child in enumerate(tree["left_children"]):
                if left_child == -1:  # The format stores a leaf's value as its split condition.
                    tree["split_conditions"][node_index] = float(values[node_index])
        booster.load_model(bytearray(json.dumps(model), "ascii"))
        return booster

    def select_tree_count(
        self, training: Samples, validation: Samples, max_trees: int, stopping_rounds: int
    ) -> tuple[int, Array]:
        """Return the tree count with the least loss on `validation`, and that count's predictions for it.

        Trees are fitted to `training` until there are `max_trees`, or until `stopping_rounds` trees in a row
        have not lowered the loss.
        """
        booster = self._create_booster(training)
        matrix = xgboost.DMatrix(validation.features, nthread=1)
        predictions = np.full(len(validation.targets), self._compute_intercept(training))
        best_loss = np.inf
        best_count = 0
        best_predictions = predictions
        for tree_count, values in enumerate(islice(self._grow_trees(booster, training), max_trees), 1):
            predictions = predictions + values[_find_last_leaves(booster, matrix)]
            residuals = validation.targets - predictions
            loss = validation.weights @ (residuals * (self.level - (residuals < 0)))
            if loss < best_loss * (1 - _MIN_RELATIVE_GAIN):
                best_loss = loss
                best_count = tree_count
                best_predictions = predictions
            elif tree_count - best_count >= stopping_rounds:
                break
        return best_count, best_predictions

    def _compute_intercept(self, samples: Samples) -> float:
        return float(np.quantile(samples.targets, self.level, weights=samples.weights, method="inverted_cdf"))

    def _create_booster(self, samples: Samples) -> xgboost.Booster:
        model_parameters = {
            "base_score": self._compute_intercept(samples),
            "num_feature": samples.features.shape[1],
        }
        return xgboost.Booster({**_FIXED_PARAMETERS, **self.tree_parameters, **model_parameters})

    def _grow_trees(self, booster: xgboost.Booster, samples: Samples) -> Iterator[Array]:
        """Add one tree to `booster` for `samples` at each step, and yield its leaf values by node index."""
        matrix = xgboost.DMatrix(samples.features, nthread=1)
        residuals = samples.targets - self._compute_intercept(samples)
        rng = np.random.default_rng(0)
        node_count = 2 ** (int(self.tree_parameters["max_depth"]) + 1)
        for iteration in count():
            weights = samples.weights * (rng.random(len(residuals)) < self.row_share)
            gradients = (residuals < 0) * (1 - self.level) - (residuals > 0) * self.level
            booster.boost(matrix, iteration, grad=gradients * weights, hess=weights)
            leaves = _find_last_leaves(booster, matrix)
            quantiles = compute_group_quantiles(residuals, weights, leaves, node_count, self.level)
            values = self.learning_rate * quantiles
            residuals = residuals - values[leaves]
            yield values


def _find_last_leaves(booster: xgboost.Booster, matrix: xgboost.DMatrix) -> Array:
    """Return the node index that each row of `matrix` reaches in the last tree of `booster`."""
    last_tree = booster[booster.num_boosted_rounds() - 1]
    return last_tree.predict(matrix, pred_leaf=True).ravel().astype(np.int16)


def compute_group_quantiles(
    values: Array, weights: Array, groups: Array, group_count: int, level: float
) -> Array:
    """Return the weighted quantile `level` of `values` in each of `group_count` groups, or 0 with no weight.

    `weights` and `groups` give each value's weight and group index.
    """
    order = np.argsort(values)
    order = order[np.argsort(groups[order], kind="stable")]
    totals = np.bincount(groups, weights, group_count)
    cutoffs = np.cumsum(totals) - (1 - level) * totals
    indices = np.searchsorted(np.cumsum(weights[order]), cutoffs).clip(max=len(order) - 1)
    return np.where(totals > 0, values[order[indices]], 0)
