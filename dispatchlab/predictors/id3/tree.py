"""A fitted decision tree: prediction and serialisation."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd

from dispatchlab.predictors.id3.features import Feature
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError

LEAF = -1
UP_TO, ABOVE, NO_NUMBER = range(3)  # The branches of a split on numbers.

NODE = np.dtype(
    [
        ("parent", "i8"),
        ("branch", "i8"),  # The branch from the parent: UP_TO, ABOVE, NO_NUMBER or a category index.
        ("depth", "i4"),
        ("column", "i4"),  # The index of the split's feature, or LEAF.
        ("cut", "f8"),  # The inclusive upper bound of UP_TO, in a numeric split.
    ]
)


@dataclass(frozen=True, eq=False)
class Tree:
    """A decision tree. A row's deciding node is its leaf, or a split that has no branch for its value."""

    features: tuple[Feature, ...]
    classes: tuple[str, ...]
    nodes: Array  # NODE records, level by level and in order of their parents. The root is its own parent.
    counts: Array  # Training rows by [node, class].

    @property
    def columns(self) -> tuple[str, ...]:
        """The feature names."""
        return tuple(feature.name for feature in self.features)

    @property
    def used_features(self) -> list[Feature]:
        """The features that the tree splits on."""
        return [self.features[column] for column in np.unique(self.nodes["column"]) if column != LEAF]

    @property
    def leaves(self) -> Array:
        """The indices of the leaf nodes."""
        return np.flatnonzero(self.nodes["column"] == LEAF)

    def predict_proba(self, frame: pd.DataFrame) -> Array:
        """Return the share of each of `classes` for each row of `frame`.

        `frame` must have a column for each of `used_features`, in any order.
        """
        counts = self.counts[self.find_deciding_nodes(frame)]
        return counts / counts.sum(axis=1, keepdims=True)

    def predict(self, frame: pd.DataFrame) -> Array:
        """Return the index in `classes` of the most probable class of each row of `frame`."""
        return self.counts.argmax(axis=1)[self.find_deciding_nodes(frame)]

    def find_deciding_nodes(self, frame: pd.DataFrame) -> Array:
        """Return the deciding node of each row of `frame`."""
        if missing := [feature.name for feature in self.used_features if feature.name not in frame]:
            raise InputError(f"The tree splits on {missing[0]!r}, and the table has no such column. Add it.")
        get_values = cache(
            lambda column: self.features[column].encode_cells(frame[self.features[column].name])
        )
        return self.route_rows(np.arange(len(frame)), get_values)

    def route_rows(self, rows: Array, get_values: Callable[[int], Array]) -> Array:
        """Return the deciding node of each of `rows`. `get_values` maps a column index to encoded values."""
        end_nodes = np.zeros(len(rows), np.int64)
        active = np.arange(len(rows))
        while len(active):
            current_nodes = end_nodes[active]
            columns = self.nodes["column"][current_nodes]
            branches = np.full(len(current_nodes), -1)
            for column in set(pd.unique(columns).tolist()) - {LEAF}:
                selected = np.flatnonzero(columns == column)
                values = get_values(column)[rows[active[selected]]]
                if self.features[column].kind == "numbers":
                    values = np.where(
                        np.isnan(values), NO_NUMBER, values > self.nodes["cut"][current_nodes[selected]]
                    )
                branches[selected] = values
            children = self._branch_index.get_indexer(_encode_branch(current_nodes, branches)) + 1
            active = active[children > 0]
            end_nodes[active] = children[children > 0]
        return end_nodes

    @cached_property
    def _branch_index(self) -> pd.Index:
        return pd.Index(_encode_branch(self.nodes["parent"][1:], self.nodes["branch"][1:]))

    @cached_property
    def _first_child(self) -> list[int]:
        return list((np.searchsorted(self.nodes["parent"][1:], np.arange(len(self.nodes) + 1)) + 1).tolist())

    def get_children(self, node: int) -> list[int]:
        """Return the children of `node`, sorted by branch."""
        return sorted(range(*self._first_child[node : node + 2]), key=self.nodes["branch"].__getitem__)

    def to_arrays(self) -> dict[str, Array]:
        """Return the arrays to store in a model directory."""
        # As JSON, since an array of text would pad every name to the length of the longest.
        names = json.dumps({"features": list(map(asdict, self.features)), "classes": self.classes})
        return {"names": np.array(names.encode()), "nodes": self.nodes, "counts": self.counts}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """Restore a tree from the `arrays` that `to_arrays` returned."""
        names = json.loads(arrays["names"].item())
        features = (
            Feature(fields["name"], fields["kind"], tuple(fields["values"])) for fields in names["features"]
        )
        return cls(tuple(features), tuple(names["classes"]), arrays["nodes"], arrays["counts"])


def _encode_branch(node: Array, branch: Array) -> Array:
    return np.asarray(node * 2**32 + branch)


def get_level_slices(nodes: Array) -> list[slice]:
    """Return the slice of `nodes` at each depth below the root."""
    starts = np.searchsorted(nodes["depth"], np.arange(1, nodes["depth"][-1] + 2))
    return [slice(*bounds) for bounds in pairwise(starts)]


def sum_subtrees(nodes: Array, values: Array) -> Array:
    """Return for each of `nodes` the sum of `values` over the node and its descendants."""
    total = values.copy()
    for level in reversed(get_level_slices(nodes)):
        np.add.at(total, nodes["parent"][level], total[level].copy())
    return total


def count_rows_by_node(nodes: Array, end_nodes: Array, labels: Array, class_count: int) -> Array:
    """Return row counts by [node visited, class], for `nodes` and `class_count` classes.

    `end_nodes` and `labels` hold each row's deciding node and class index.
    """
    terminal_counts = np.bincount(end_nodes * class_count + labels, minlength=len(nodes) * class_count)
    return sum_subtrees(nodes, terminal_counts.reshape(-1, class_count))
