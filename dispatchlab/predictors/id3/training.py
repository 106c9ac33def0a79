"""Fitting of a tree to labelled rows, with the leaf penalty selected on held-out thirds."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dispatchlab.predictors.id3.features import EncodedColumn, encode_column
from dispatchlab.predictors.id3.growing import (
    SplitWorkspace,
    compute_gains_bits,
    create_workspace,
    grow_nodes,
)
from dispatchlab.predictors.id3.pruning import prune_tree, select_leaf_penalty
from dispatchlab.predictors.id3.tree import Tree, count_rows_by_node
from dispatchlab.runtime.cache import Array

MIN_ROWS_TO_PRUNE = 30  # With fewer rows, a held-out third reaches too few branches to evaluate them.
_MAX_CROSS_VALIDATION_ROWS = 30_000  # Up to this size, one fold is too noisy, so all three are used.


class FittedTree(NamedTuple):
    """A fitted tree and its training statistics."""

    tree: Tree
    gains: pd.DataFrame  # Each column's `kind` and its `gain` in bits over all rows, from the highest.
    unpruned_leaf_count: int  # Before any pruning.


def fit_tree(
    frame: pd.DataFrame, labels: Array, classes: tuple[str, ...], prune: bool = True, seed: int = 0
) -> FittedTree:
    """Fit a tree to `frame`, whose `labels` are indices into `classes`.

    If `prune` is True, the tree is pruned by validation on the folds that `seed` selects.
    """
    columns = [encode_column(name, cells, labels) for name, cells in frame.items()]
    workspace = create_workspace(columns, labels, len(classes))
    tree = unpruned = _grow_tree(workspace, columns, classes, np.arange(len(labels)))
    if prune and len(labels) >= MIN_ROWS_TO_PRUNE:
        folds = _assign_folds(labels, seed)
        held_out_folds = range(3 if len(labels) <= _MAX_CROSS_VALIDATION_ROWS else 1)
        tree, _ = prune_tree(
            unpruned,
            select_leaf_penalty(
                _evaluate_fold(workspace, columns, classes, folds == fold) for fold in held_out_folds
            ),
        )
    gains = pd.DataFrame(
        {"kind": [feature.kind for feature in tree.features], "gain": compute_gains_bits(workspace)},
        pd.Index(tree.columns, name="column"),
    )
    return FittedTree(tree, gains.sort_values("gain", ascending=False, kind="stable"), len(unpruned.leaves))


def _assign_folds(labels: Array, seed: int) -> Array:
    """Return a random fold from 0 to 2 for each row, stratified by `labels`."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    folds = np.empty(len(labels), int)
    folds[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(len(labels)) % 3
    return folds


def _evaluate_fold(
    workspace: SplitWorkspace, columns: list[EncodedColumn], classes: tuple[str, ...], is_held_out: Array
) -> tuple[Tree, Array]:
    """Return a tree built without the rows `is_held_out`, and those rows' counts by [node, class]."""
    tree = _grow_tree(workspace, columns, classes, np.flatnonzero(~is_held_out))
    end_nodes = tree.route_rows(np.flatnonzero(is_held_out), lambda column: columns[column].values)
    return tree, count_rows_by_node(tree.nodes, end_nodes, workspace.labels[is_held_out], len(classes))


def _grow_tree(
    workspace: SplitWorkspace, columns: list[EncodedColumn], classes: tuple[str, ...], rows: Array
) -> Tree:
    nodes, leaves = grow_nodes(workspace, rows)
    bins = nodes["cut"].astype(int)
    nodes["cut"] = 0
    for column_index, column in enumerate(columns):
        if column.feature.kind == "numbers":
            is_split_on_column = nodes["column"] == column_index
            nodes["cut"][is_split_on_column] = column.edges[bins[is_split_on_column] - 1]
    counts = count_rows_by_node(nodes, leaves[rows], workspace.labels[rows], len(classes))
    return Tree(tuple(column.feature for column in columns), classes, nodes, counts)
