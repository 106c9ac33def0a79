"""The truck-push tree published in Logistics Technology (2017)."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from dispatchlab.predictors.id3.features import Feature
from dispatchlab.predictors.id3.tree import LEAF, NODE, Tree, sum_subtrees

CATEGORIES = {
    "waybills": ("many", "medium", "few"),
    "return_trip": ("yes", "no"),
    "familiarity": ("familiar", "somewhat", "unfamiliar"),
    "stars": ("5", "4", "3 or fewer"),
}
_CLASSES = ("no", "yes")

# A split is its column name, followed by the subtree for each of that column's categories.
_SOMEWHAT = ("return_trip", ("waybills", "yes", "yes", "no"), ("stars", "yes", "yes", "no"))
_UNFAMILIAR = ("stars", "yes", ("return_trip", "yes", "no"), ("waybills", "yes", "no", "no"))
_ROOT = ("familiarity", "yes", _SOMEWHAT, _UNFAMILIAR)


def list_combinations() -> pd.DataFrame:
    """Return a row for each combination of CATEGORIES."""
    return pd.DataFrame(product(*CATEGORIES.values()), columns=list(CATEGORIES))


def paper_tree() -> Tree:
    """Return the paper's tree of 13 rules.

    The paper's rows are not published, so the counts are those of the 54 combinations.
    """
    nodes = []
    counts = []
    queue: list[tuple[Any, int, int, int, int]] = [(_ROOT, 0, 0, 0, len(list_combinations()))]
    for node, (subtree, parent, branch, depth, row_count) in enumerate(queue):
        is_leaf = subtree in _CLASSES
        nodes.append((parent, branch, depth, LEAF if is_leaf else list(CATEGORIES).index(subtree[0]), 0))
        counts.append([row_count * (subtree == name) for name in _CLASSES])
        children = () if is_leaf else subtree[1:]
        queue += [
            (child, node, child_branch, depth + 1, row_count // len(children))
            for child_branch, child in enumerate(children)
        ]
    features = tuple(Feature(name, "categories", values) for name, values in CATEGORIES.items())
    records = np.array(nodes, NODE)
    return Tree(features, _CLASSES, records, sum_subtrees(records, np.array(counts)))
