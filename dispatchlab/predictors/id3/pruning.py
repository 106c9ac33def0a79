"""Cost-complexity pruning: a split is kept if it lowers the loss by more than the penalty for its leaves.

The loss is the squared error of the class shares (the Brier score). The misclassification count would remove
every split that leaves the majority class unchanged, although such splits distinguish low probabilities.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from dispatchlab.predictors.id3.tree import LEAF, Tree, get_level_slices
from dispatchlab.runtime.cache import Array

_LEAF_PENALTIES = 2 ** np.arange(-4, 12, 0.5)


def select_leaf_penalty(folds: Iterable[tuple[Tree, Array]]) -> float:
    """Return the leaf penalty with the minimum held-out loss over `folds`.

    Each fold is a tree and the counts of its held-out rows by [node visited, class].
    """
    losses = np.sum([_compute_held_out_losses(*fold) for fold in folds], axis=0).round(6)
    best_penalties = _LEAF_PENALTIES[losses == losses.min()]
    return float(best_penalties[len(best_penalties) // 2])


def _compute_held_out_losses(tree: Tree, held_out_counts: Array) -> Array:
    """Return the loss of `tree` on `held_out_counts` for each of _LEAF_PENALTIES."""
    losses = np.empty(len(_LEAF_PENALTIES))
    for index, leaf_penalty in enumerate(_LEAF_PENALTIES):
        tree, is_kept = prune_tree(tree, leaf_penalty)
        held_out_counts = held_out_counts[is_kept]
        terminal_counts = held_out_counts.copy()
        np.subtract.at(terminal_counts, tree.nodes["parent"][1:], held_out_counts[1:])
        losses[index:] = _compute_node_losses(tree, terminal_counts).sum()
        if len(tree.nodes) == 1:
            break
    return losses


def prune_tree(tree: Tree, leaf_penalty: float) -> tuple[Tree, Array]:
    """Return the subtree of `tree` that minimises loss plus `leaf_penalty` per leaf, and its node mask."""
    nodes = tree.nodes.copy()
    leaf_cost = _compute_node_losses(tree, tree.counts) + leaf_penalty
    split_cost = np.where(nodes["column"] == LEAF, np.inf, 0)
    for level in reversed(get_level_slices(nodes)):
        np.add.at(split_cost, nodes["parent"][level], np.minimum(leaf_cost[level], split_cost[level]))
    nodes["column"][leaf_cost <= split_cost] = LEAF
    is_kept = np.ones(len(nodes), bool)
    for level in get_level_slices(nodes):
        parents = nodes["parent"][level]
        is_kept[level] = is_kept[parents] & (nodes["column"][parents] != LEAF)
    nodes["parent"] = (np.cumsum(is_kept) - 1)[nodes["parent"]]
    return replace(tree, nodes=nodes[is_kept], counts=tree.counts[is_kept]), is_kept


def _compute_node_losses(tree: Tree, row_counts: Array) -> Array:
    """Return the loss at each node of `tree` on `row_counts`, which is indexed by [node, class]."""
    shares = tree.counts / tree.counts.sum(axis=1, keepdims=True)
    return (row_counts * (1 - 2 * shares + (shares**2).sum(axis=1, keepdims=True))).sum(axis=1)
