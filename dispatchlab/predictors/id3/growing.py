"""Kernels that build a tree. Entropy is in nats, summed over rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dispatchlab.predictors.id3.features import LOW_CARDINALITY, EncodedColumn
from dispatchlab.predictors.id3.tree import ABOVE, LEAF, NO_NUMBER, NODE, UP_TO
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel

_NO_CUT = -1
_TIE_TOLERANCE = 1e-12  # Per row. Closer gains differ only by rounding; the earlier column is chosen.


class SplitWorkspace(NamedTuple):
    """The encoded training rows, and preallocated arrays for counting them."""

    codes: Array  # [column, row]
    is_binned: Array
    has_many_categories: Array  # Whether a column has more than LOW_CARDINALITY categories.
    labels: Array
    n_log_n: Array
    seen_codes: Array  # The codes in `class_counts`, in order of first occurrence.
    sizes: Array  # Rows by code.
    class_counts: Array  # Rows by [code, class]. It and `sizes` are zero between uses.
    side_counts: Array  # Rows by [UP_TO or ABOVE, class].


def create_workspace(columns: Sequence[EncodedColumn], labels: Array, class_count: int) -> SplitWorkspace:
    """Return a workspace for the encoded `columns` and their `labels` of `class_count` classes."""
    codes = np.array([column.codes for column in columns], np.int32)
    width = max(int(codes.max()), NO_NUMBER) + 1
    counts = np.arange(len(labels) + 1)
    return SplitWorkspace(
        codes,
        np.array([column.feature.kind == "numbers" for column in columns]),
        np.array([len(column.feature.values) > LOW_CARDINALITY for column in columns]),
        labels.astype(np.int32),
        counts * np.log(np.maximum(counts, 1)),
        np.zeros(width, np.int64),
        np.zeros(width, np.int64),
        np.zeros((width, class_count), np.int64),
        np.zeros((2, class_count), np.int64),
    )


def compute_gains_bits(workspace: SplitWorkspace) -> Array:
    """Return the information gain of each column of `workspace` over all rows."""
    rows = np.arange(len(workspace.labels))
    class_counts = np.bincount(workspace.labels)
    entropy_before = workspace.n_log_n[len(rows)] - workspace.n_log_n[class_counts].sum()
    entropy_after = np.array(
        [_evaluate_split(workspace, column, rows)[0] for column in range(len(workspace.codes))]
    )
    return np.asarray(np.maximum(entropy_before - entropy_after, 0) / len(rows) / np.log(2))


def grow_nodes(workspace: SplitWorkspace, rows: Array) -> tuple[Array, Array]:
    """Build a tree on `rows` of `workspace`, and return its nodes and the leaf of each workspace row.

    The nodes are in breadth-first order, and each cut is a bin index.
    """
    nodes = np.zeros(2 * len(rows), NODE)
    spans = np.zeros((2 * len(rows), 2), np.int64)
    leaves = np.zeros(len(workspace.labels), np.int64)
    spans[0, 1] = len(rows)
    node_count = _fill_nodes(workspace, rows.copy(), np.empty_like(rows), nodes, spans, leaves)
    return nodes[:node_count].copy(), leaves


@kernel
def _fill_nodes(
    workspace: SplitWorkspace, rows: Array, scratch: Array, nodes: Array, spans: Array, leaves: Array
) -> int:
    """Fill `nodes` and return their count. Node n holds `rows[spans[n, 0] : spans[n, 1]]`."""
    node = 0
    node_count = 1
    while node < node_count:
        start = spans[node, 0]
        node_rows = rows[spans[node, 0] : spans[node, 1]]
        column, cut = _find_best_split(workspace, node_rows)
        nodes[node].column = column
        nodes[node].cut = cut
        if column == LEAF:
            for row in node_rows:
                leaves[row] = node
        else:
            for branch in workspace.seen_codes[
                : _partition_rows(workspace, workspace.codes[column], cut, node_rows, scratch)
            ]:
                child = nodes[node_count]
                end = spans[node, 0] + workspace.sizes[branch]
                child.parent = node
                child.branch = branch
                child.depth = nodes[node].depth + 1
                spans[node_count, 0] = start
                spans[node_count, 1] = end
                start = end
                node_count += 1
                workspace.sizes[branch] = 0
        node += 1
    return node_count


@inline_kernel
def _find_best_split(workspace: SplitWorkspace, rows: Array) -> tuple[int, int]:
    """Return the column and cut with minimum entropy, or LEAF if `rows` are pure or cannot be split."""
    best_column = LEAF
    best_cut = _NO_CUT
    min_entropy = np.inf
    if _is_pure(workspace.labels, rows):
        return best_column, best_cut
    for column in range(len(workspace.codes)):
        entropy, bias, cut = _evaluate_split(workspace, column, rows)
        if entropy + bias < min_entropy - _TIE_TOLERANCE * len(rows):
            best_column = column
            best_cut = cut
            min_entropy = entropy + bias
    return best_column, best_cut


@inline_kernel
def _is_pure(labels: Array, rows: Array) -> bool:
    equal_count = 1
    while equal_count < len(rows) and labels[rows[equal_count]] == labels[rows[0]]:
        equal_count += 1
    return equal_count == len(rows)


@kernel
def _evaluate_split(workspace: SplitWorkspace, column: int, rows: Array) -> tuple[float, float, int]:
    """Return the entropy after splitting `rows` on `column`, the bias of its gain, and the cut.

    A column with many values or cuts has a positive gain on random labels. Without the bias correction it
    would be preferred to informative columns.
    """
    codes = workspace.codes[column]
    code_count = 0
    for row in rows:
        code_count = _count_code(workspace, codes[row], code_count)
        workspace.class_counts[codes[row], workspace.labels[row]] += 1
    entropy = 0.0
    bias = 0.0
    cut = _NO_CUT
    if workspace.is_binned[column]:
        entropy, cut = _find_best_cut(workspace, workspace.seen_codes[:code_count])
        bias = np.log(max(code_count - 1, 1))
    else:
        for code in workspace.seen_codes[:code_count]:
            entropy += _compute_entropy(workspace, workspace.class_counts[code])
        bias = (
            workspace.has_many_categories[column] * (code_count - 1.0) * (workspace.class_counts.shape[1] - 1)
        )
    for code in workspace.seen_codes[:code_count]:
        workspace.sizes[code] = 0
        workspace.class_counts[code].fill(0)
    return entropy, bias if code_count > 1 else np.inf, cut


@inline_kernel
def _find_best_cut(workspace: SplitWorkspace, seen_codes: Array) -> tuple[float, int]:
    """Return the minimum entropy and its cut of `seen_codes`. Rows with no number form a third part."""
    up_to = workspace.side_counts[UP_TO]
    above = workspace.side_counts[ABOVE]
    workspace.side_counts.fill(0)
    first = len(workspace.sizes)
    last = 0
    for code in seen_codes:
        if code:
            first = min(first, code)
            last = max(last, code)
            _add_counts(above, workspace.class_counts[code], 1)
    min_entropy = _compute_entropy(workspace, above)
    cut = last
    previous_code = first
    for code in range(first + 1, last + 1):
        if workspace.sizes[code]:
            _add_counts(up_to, workspace.class_counts[previous_code], 1)
            _add_counts(above, workspace.class_counts[previous_code], -1)
            entropy = _compute_entropy(workspace, up_to) + _compute_entropy(workspace, above)
            if entropy < min_entropy or previous_code == first:
                min_entropy = entropy
                cut = (previous_code + code - 1) // 2
            previous_code = code
    return min_entropy + _compute_entropy(workspace, workspace.class_counts[0]), cut


@inline_kernel
def _partition_rows(workspace: SplitWorkspace, codes: Array, cut: int, rows: Array, scratch: Array) -> int:
    """Group `rows` by branch in place, and return the branch count.

    Afterwards `workspace.seen_codes` lists the branches, and `workspace.sizes` holds their end offsets.
    """
    branch_count = 0
    start = 0
    for row in rows:
        branch_count = _count_code(workspace, _get_branch(codes[row], cut), branch_count)
    for branch in workspace.seen_codes[:branch_count]:
        workspace.sizes[branch], start = start, start + workspace.sizes[branch]
    for row in rows:
        branch = _get_branch(codes[row], cut)
        scratch[workspace.sizes[branch]] = row
        workspace.sizes[branch] += 1
    for index in range(len(rows)):
        rows[index] = scratch[index]
    return branch_count


@inline_kernel
def _get_branch(code: int, cut: int) -> int:
    if cut == _NO_CUT:
        return code
    return NO_NUMBER if code == 0 else UP_TO if code <= cut else ABOVE


@inline_kernel
def _count_code(workspace: SplitWorkspace, code: int, code_count: int) -> int:
    workspace.sizes[code] += 1
    if workspace.sizes[code] > 1:
        return code_count
    workspace.seen_codes[code_count] = code
    return code_count + 1


@inline_kernel
def _add_counts(total: Array, counts: Array, sign: int) -> None:
    for label in range(len(counts)):
        total[label] += sign * counts[label]


@inline_kernel
def _compute_entropy(workspace: SplitWorkspace, counts: Array) -> float:
    row_count = 0
    class_terms = 0.0
    for count in counts:
        row_count += count
        class_terms += workspace.n_log_n[count]
    return float(workspace.n_log_n[row_count] - class_terms)
