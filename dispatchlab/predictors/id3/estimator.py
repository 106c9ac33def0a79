"""ID3 as a scikit-learn classifier."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from dispatchlab.predictors.id3 import rules
from dispatchlab.predictors.id3.training import fit_tree
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError


class ID3Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A decision tree that splits by information gain, with a branch for each category.

    Columns may hold text, numbers or blanks, and need no encoding. A column of over 12 distinct numbers
    is binned, and split in two at a bin edge. A blank is a category. A row whose value has no branch gets
    the majority class of the node that it has reached.

    Args:
        prune: Whether to prune the tree, with the leaf penalty that has the lowest loss on a held-out third
            of the rows. A tree fitted to fewer than 30 rows is not pruned.
        random_state: The seed that selects the held-out rows.

    Attributes:
        tree_: The fitted `Tree`.
        classes_: The labels, in the order of `predict_proba`'s columns.
    """

    def __init__(self, prune: bool = True, random_state: Any = 0) -> None:
        self.prune = prune
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the tree to the rows `X` and their labels `y`."""
        frame = self._validate_frame(X, y=y, reset=True)
        labels, self.classes_ = _encode_classes(y)
        check_consistent_length(frame, labels)
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        self.tree_, self._gains, _ = fit_tree(frame, labels, tuple(map(str, self.classes_)), self.prune, seed)
        return self

    def predict(self, X: Any) -> Array:
        """Return the most probable label for each row of `X`."""
        check_is_fitted(self)
        return self.classes_[self.tree_.predict(self._validate_frame(X))]

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each of `classes_` for each row of `X`."""
        check_is_fitted(self)
        return self.tree_.predict_proba(self._validate_frame(X))

    def gain_table(self) -> pd.DataFrame:
        """Return each column's `kind` and its `gain` in bits over all training rows, highest first."""
        check_is_fitted(self)
        return self._gains.copy()

    def rules(self) -> list[str]:
        """Return an IF-THEN rule for each leaf."""
        check_is_fitted(self)
        return [rules.format_rule(self.tree_, leaf) for leaf in rules.list_leaves(self.tree_)]

    def draw(self) -> str:
        """Return the tree as printable text."""
        check_is_fitted(self)
        return "\n".join(rules.format_outline(self.tree_))

    def _validate_frame(self, X: Any, reset: bool = False, **target: Any) -> pd.DataFrame:
        cells = X
        if not isinstance(X, pd.DataFrame) or X.empty:
            # NumPy would turn a list's numbers and blanks into text if any cell is text.
            dtype = object if isinstance(X, list) else None
            cells = check_array(X, dtype=dtype, ensure_all_finite=False, estimator=self)
        validate_data(self, X, **target, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{column}" for column in range(self.n_features_in_)])
        return pd.DataFrame(cells).set_axis(names, axis=1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def _encode_classes(y: Any) -> tuple[Array, Array]:
    """Return the class index of each label in `y`, and the sorted classes."""
    labels, classes = pd.factorize(column_or_1d(y, warn=True), sort=True)
    if (labels < 0).any():
        raise InputError(f"y is NaN or blank at position {labels.argmin()}. Label that row, or leave it out.")
    check_classification_targets(np.repeat(classes, 2))  # Repeated to avoid a warning about unique labels.
    return labels, classes
