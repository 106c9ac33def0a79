"""The decision tree of `push-id3`: the paper's, a saved model, or one trained on simulated earlier days."""

import math
from pathlib import Path

import numpy as np
import pandas as pd

from dispatchlab.io.columns import normalize_header
from dispatchlab.io.tables import TRUE_STRINGS
from dispatchlab.policies.freight.push import PushEligible
from dispatchlab.policies.freight.truck_history import Profiles
from dispatchlab.predictors.id3.paper import CATEGORIES, paper_tree
from dispatchlab.predictors.id3.tree import Tree
from dispatchlab.predictors.id3.values import normalize_text
from dispatchlab.predictors.storage import read_model_of_kind
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.scenarios.service_builder import ServiceBuilder

_KEY = "predictors.truck_push"
_HIRED_LABELS = (*TRUE_STRINGS, "hired", "push", "pushed")
_COLUMNS = {normalize_header(name): name for name in (*CATEGORIES, *Profiles._fields)}
_PAPER_SOURCE = "the paper's 13 rules"


class PushTree:
    """Applies `tree` to truck profiles. `source` describes its origin in reports."""

    def __init__(self, tree: Tree, source: str) -> None:
        self.tree = tree
        self.source = source
        self._uses_numeric_features = any(
            _COLUMNS[normalize_header(feature.name)] not in CATEGORIES for feature in tree.used_features
        )
        self._cache = np.full(math.prod(map(len, CATEGORIES.values())), np.nan)

    def predict_probabilities(self, profiles: Profiles) -> Array:
        """Return the hiring probability for each of `profiles`, cached by combination of categories."""
        if self._uses_numeric_features:
            return self._evaluate_tree(profiles)
        codes = profiles.encode_categories()
        if np.isnan(self._cache[codes]).any():
            self._cache[codes] = self._evaluate_tree(profiles)
        return np.asarray(self._cache[codes])

    def _evaluate_tree(self, profiles: Profiles) -> Array:
        table = profiles.table()
        frame = pd.DataFrame(
            {
                feature.name: table[_COLUMNS[normalize_header(feature.name)]]
                for feature in self.tree.used_features
            },
            table.index,
        )
        return np.asarray(self.tree.predict_proba(frame)[:, _find_hired_classes(self.tree)[0]])


def _find_hired_classes(tree: Tree) -> list[int]:
    return [index for index, name in enumerate(tree.classes) if normalize_text(name) in _HIRED_LABELS]


def build_push_tree(builder: ServiceBuilder) -> PushTree:
    """Load or train the tree that `predictors.truck_push` selects in the scenario of `builder`."""
    choice = builder.scenario.predictors.truck_push
    if isinstance(choice, Path):
        return PushTree(
            _validate_tree(Tree.from_arrays(read_model_of_kind(choice, "truck-push", _KEY)[1]), choice),
            f"the model in {choice.name}",
        )
    if choice == "paper":
        return PushTree(paper_tree(), _PAPER_SOURCE)
    arrays = builder.load_or_train_model("truck-push", lambda: _train_tree(builder))
    if not arrays:
        return PushTree(paper_tree(), f"{_PAPER_SOURCE}, since no truck was pushed on the earlier days")
    tree = Tree.from_arrays(arrays)
    return PushTree(
        tree,
        f"{len(tree.leaves):,} rules, learnt from {tree.counts[0].sum():,} pushes on simulated earlier days",
    )


def _validate_tree(tree: Tree, path: Path) -> Tree:
    if len(_find_hired_classes(tree)) != 1:
        raise InputError(
            f"{_KEY} is {path}, which predicts {', '.join(tree.classes):.200}. Label its rows yes or no."
        )
    for feature in tree.used_features:
        if (column := _COLUMNS.get(normalize_header(feature.name))) is None:
            raise InputError(
                f"{_KEY} is {path}, which splits on {feature.name!r}, and trucks have no such record. "
                f"Train it on some of the columns {', '.join(_COLUMNS.values())}."
            )
        allowed = CATEGORIES.get(column)
        if allowed and (
            feature.kind != "categories" or set(map(normalize_text, feature.values)) - {*allowed, ""}
        ):
            raise InputError(
                f"{_KEY} is {path}, whose column {feature.name!r} has values besides {', '.join(allowed)}. "
                f"Train it on those words, or on numbers in the columns {', '.join(Profiles._fields)}."
            )
    return tree


def _train_tree(builder: ServiceBuilder) -> dict[str, Array]:
    from dispatchlab.predictors.id3.training import fit_tree

    policy_options = {
        name: value
        for name, value in builder.policy_factory.keywords.items()
        if name in ("every", "list_per_truck")
    }
    logs = (
        builder.simulate(builder.build_inputs(replication), [PushEligible(**policy_options)])
        for replication in builder.training_replications
    )
    pushes = pd.concat([log.records.pushes for log in logs], ignore_index=True)
    if not len(pushes):
        return {}
    return fit_tree(pushes[list(CATEGORIES)], pushes["hired"].to_numpy(int), ("no", "yes")).tree.to_arrays()
