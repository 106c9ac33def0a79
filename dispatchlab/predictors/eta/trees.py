"""The `gbdt` model: boosted trees that predict a factor on a drive's route sum from its features."""

from collections.abc import Callable, Mapping

import numpy as np

from dispatchlab.predictors.boosting import load_trees, predict_nonnegative
from dispatchlab.predictors.eta.drives import Drives
from dispatchlab.predictors.eta.examples import TrainingExamples
from dispatchlab.predictors.eta.features import RoadConditions, compute_drive_features
from dispatchlab.predictors.quantile_boosting import QuantileBoosting, Samples
from dispatchlab.runtime.cache import Array

_MEDIAN = QuantileBoosting(
    level=0.5,
    learning_rate=0.03,
    tree_parameters={"max_depth": 6, "min_child_weight": 40, "colsample_bynode": 0.5},
    row_share=0.7,
)
_MAX_TREES = 600
_STOPPING_ROUNDS = 50


def fit_model(examples: TrainingExamples, _: str, progress: Callable[[float], None]) -> dict[str, Array]:
    """Fit the trees to `examples` and return their arrays. `progress` receives the completed fraction."""
    features, sum_s = examples.features_and_sums
    factor = examples.recorded.duration_s / sum_s
    # With these weights, the absolute error in the factor is the percentage error in the time.
    samples = Samples(features, factor, weights=1 / factor)
    training, validation = map(samples.select_rows, examples.split)
    tree_count, _predictions = _MEDIAN.select_tree_count(training, validation, _MAX_TREES, _STOPPING_ROUNDS)
    progress(0.5)
    trees = _MEDIAN.fit_trees(samples, tree_count)
    return {"trees": np.asarray(trees.save_raw("ubj"))}


class TrainedModel:
    """The boosted trees, restored from `arrays`."""

    def __init__(self, _: str, arrays: Mapping[str, Array], links: Array) -> None:
        self._trees = load_trees(arrays["trees"])

    def update(self, conditions: RoadConditions) -> Callable[[Drives], Array]:
        """Return the function that predicts seconds for drives under `conditions`."""

        def predict(drives: Drives) -> Array:
            features, sum_s = compute_drive_features(conditions, drives)
            return sum_s * np.maximum(predict_nonnegative(self._trees, features), 0.1)

        return predict
