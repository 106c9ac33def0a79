"""Formatting of a tree as IF-THEN rules or as a text outline."""

from collections.abc import Iterator

import numpy as np

from dispatchlab.predictors.id3.tree import ABOVE, NO_NUMBER, UP_TO, Tree


def list_leaves(tree: Tree) -> list[int]:
    """Return the leaves of `tree` in depth-first order."""
    return [node for node, _ in _walk_tree(tree) if not tree.get_children(node)]


def get_majority_class(tree: Tree, node: int) -> str:
    """Return the most frequent training class at `node` of `tree`."""
    return tree.classes[int(tree.counts[node].argmax())]


def format_rule(tree: Tree, leaf: int) -> str:
    """Return the IF-THEN rule for `leaf` of `tree`, with only the tightest bound on each side."""
    path = []
    node = leaf
    while node:
        path.append(node)
        node = tree.nodes["parent"][node]
    last_by_branch = {
        (_get_parent_column(tree, step), tree.nodes["branch"][step]): step for step in reversed(path)
    }
    conditions = " AND ".join(format_condition(tree, step) for step in last_by_branch.values())
    return f"IF {conditions or 'any row'} THEN {get_majority_class(tree, leaf)}"


def format_condition(tree: Tree, node: int) -> str:
    """Return the condition on the branch that leads to `node` of `tree`, such as `weather = sunny`."""
    feature = tree.features[_get_parent_column(tree, node)]
    branch = int(tree.nodes["branch"][node])
    if feature.kind == "numbers":
        cut = np.format_float_positional(tree.nodes["cut"][tree.nodes["parent"][node]], trim="-")
        comparison = {UP_TO: f"<= {cut}", ABOVE: f"> {cut}", NO_NUMBER: "has no number"}[branch]
    else:
        comparison = f"= {feature.values[branch]}" if feature.values[branch] else "is blank"
    return f"{feature.name} {comparison}"


def format_outline(tree: Tree) -> Iterator[str]:
    """Yield a line for each node of `tree`. A leaf's line has its class and its training row counts."""
    for node, prefix in _walk_tree(tree):
        line = prefix + (format_condition(tree, node) if node else "any row")
        counts = tree.counts[node]
        leaf_summary = f": {get_majority_class(tree, node)} ({counts.max():,} of {counts.sum():,})"
        yield line if tree.get_children(node) else line + leaf_summary


def _get_parent_column(tree: Tree, node: int) -> int:
    return int(tree.nodes["column"][tree.nodes["parent"][node]])


def _walk_tree(tree: Tree) -> Iterator[tuple[int, str]]:
    """Yield each node of `tree` depth first, with its line prefix in an outline."""
    stack = [(0, "")]
    while stack:
        node, prefix = stack.pop()
        yield node, prefix
        indent = prefix.replace("├─", "│ ").replace("└─", "  ")
        for index, child in enumerate(reversed(tree.get_children(node))):
            stack.append((child, indent + ("├─ " if index else "└─ ")))
