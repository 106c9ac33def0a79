"""Loading of XGBoost models, and prediction with them."""

import numpy as np
import xgboost

from dispatchlab.runtime.cache import Array


def load_trees(content: Array) -> xgboost.Booster:
    """Return a single-threaded booster from its serialised bytes `content`."""
    trees = xgboost.Booster(model_file=bytearray(content))
    trees.set_param({"nthread": 1})
    return trees


def predict_nonnegative(trees: xgboost.Booster, inputs: Array) -> Array:
    """Return the predictions of `trees` for the rows of `inputs`, clipped at zero."""
    if not len(inputs):
        return np.zeros(0)
    return np.maximum(trees.inplace_predict(inputs, validate_features=False), 0, dtype=float)
