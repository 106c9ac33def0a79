"""A left-to-right tree layout. A large tree shows the splits with the most rows, and collapses the rest."""

from heapq import heappop, heappush
from typing import NamedTuple

from dispatchlab.predictors.id3 import rules
from dispatchlab.predictors.id3.tree import LEAF, Tree, sum_subtrees
from dispatchlab.reports import figures

_MAX_DEPTH = 5
_MAX_LINES = 45
_MAX_BRANCHES = 13
_COLOURS = figures.SERIES_COLOURS[:5]  # For the most frequent labels.


class NodeBox(NamedTuple):
    """The displayed content of one node."""

    condition: str
    decision: str | None  # None unless it is a leaf.
    row_count: int
    shares: dict[str, float]  # Of its rows, by colour.
    collapsed_rule_count: int  # The number of collapsed rules below it.
    children: list[NodeBox]


class TreeLayout(NamedTuple):
    """The displayed nodes of a tree, and its legend."""

    root: NodeBox
    legend: dict[str, str]  # The label of each colour.
    is_complete: bool


def build_tree_layout(tree: Tree) -> TreeLayout:
    """Return the layout of `tree`."""
    is_leaf = tree.nodes["column"] == LEAF
    expanded = _select_expanded_nodes(tree)
    leaf_counts = sum_subtrees(tree.nodes, is_leaf.astype(int))
    label_by_colour = dict(zip(_COLOURS, (-tree.counts[0]).argsort(kind="stable"), strict=False))

    def build_box(node: int) -> NodeBox:
        counts = tree.counts[node]
        children = expanded.get(node, [])
        return NodeBox(
            rules.format_condition(tree, node) if node else "all rows",
            rules.get_majority_class(tree, node) if is_leaf[node] else None,
            int(counts.sum()),
            {colour: counts[label] / counts.sum() for colour, label in label_by_colour.items()},
            int(leaf_counts[node] - leaf_counts[children].sum() - is_leaf[node]),
            list(map(build_box, children)),
        )

    legend = {colour: tree.classes[label] for colour, label in label_by_colour.items()}
    other_labels = {figures.GREY: "other labels"} if len(tree.classes) > len(legend) else {}
    return TreeLayout(
        build_box(0), legend | other_labels, sum(map(len, expanded.values())) == len(tree.nodes) - 1
    )


def _select_expanded_nodes(tree: Tree) -> dict[int, list[int]]:
    """Return the splits of `tree` to show, with their children. Those with the most rows have priority."""
    row_counts = tree.counts.sum(axis=1)
    line_count = 1
    expanded = {}
    heap = [(0, 0)]
    while heap:
        node = heappop(heap)[1]
        children = tree.get_children(node)
        largest = set(sorted(children, key=lambda child: -row_counts[child])[:_MAX_BRANCHES])
        if (
            children
            and line_count + len(largest) - 1 <= _MAX_LINES
            and tree.nodes["depth"][node] < _MAX_DEPTH
        ):
            expanded[node] = [child for child in children if child in largest]
            line_count += len(largest) - 1
            for child in largest:
                heappush(heap, (-row_counts[child], child))
    return expanded
