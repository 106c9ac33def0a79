"""A contraction hierarchy, stored as hub labels so that a kernel can query it without a search.

RoutingKit ranks the nodes by nested dissection. A node's label lists the nodes that an upward search from it
would reach by a shortest path, with their distances; the fastest route between two nodes passes through a hub
that both labels list. The labels are found by pruned searches (Akiba, Iwata and Yoshida, SIGMOD 2013).
"""

import heapq
from typing import Any

import numpy as np
import routingkit_cch
from scipy.sparse import csr_array

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import allocating_kernel

_INFINITE_TICKS = 2**40


def compute_hub_labels(graph: csr_array, lon: Array, lat: Array) -> tuple[Array, Array]:
    """Return `Router.label_start` and `Router.labels` for `graph`, whose weights are ticks.

    `lon` and `lat` are the node positions, which guide the dissection.
    """
    tails, heads = graph.nonzero()
    order = routingkit_cch.compute_order_inertial(
        len(lon), tails.tolist(), heads.tolist(), lat.tolist(), lon.tolist()
    )
    backward, forward = (
        (matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data.astype(np.int64))
        for matrix in (graph.T.tocsr(), graph)
    )
    return _label_all_nodes(np.array(order[::-1], np.int64), backward, forward)


@allocating_kernel
def _label_all_nodes(by_importance: Array, backward: Any, forward: Any) -> tuple[Array, Array]:
    node_count = len(by_importance)
    labels = [np.empty((16, 2), np.int32) for _ in range(2 * node_count)]
    sizes = np.zeros(2 * node_count, np.int64)
    hub_ticks = np.full(node_count, _INFINITE_TICKS)
    best_ticks = np.full(node_count, _INFINITE_TICKS)
    for hub, node in enumerate(by_importance):
        for inward, graph in enumerate((backward, forward)):
            root_label = labels[2 * node + 1 - inward][: sizes[2 * node + 1 - inward]]
            for entry in range(len(root_label)):
                hub_ticks[root_label[entry, 0]] = root_label[entry, 1]
            _run_pruned_search(hub, node, inward, graph, labels, sizes, hub_ticks, best_ticks)
            for entry in range(len(root_label)):
                hub_ticks[root_label[entry, 0]] = _INFINITE_TICKS

    start = np.zeros(2 * node_count + 1, np.int64)
    start[1:] = np.cumsum(sizes)
    packed = np.empty((start[-1], 2), np.int32)
    for label in range(2 * node_count):
        for entry in range(sizes[label]):
            for column in range(2):
                packed[start[label] + entry, column] = labels[label][entry, column]
    return start, packed


@allocating_kernel
def _run_pruned_search(
    hub: int,
    root: int,
    inward: int,
    graph: Any,
    labels: list[Array],
    sizes: Array,
    hub_ticks: Array,
    best_ticks: Array,
) -> None:
    """Run Dijkstra's search from `root`, adding `hub` to each label that no higher hub covers."""
    first_edge, heads, weights = graph
    frontier = [(0, root)]
    visited = [root]
    best_ticks[root] = 0
    while frontier:
        ticks, node = heapq.heappop(frontier)
        label = 2 * node + inward
        if ticks > best_ticks[node] or _is_covered(labels[label], sizes[label], hub_ticks, ticks):
            continue
        if sizes[label] == len(labels[label]):
            labels[label] = np.concatenate((labels[label], labels[label]))
        labels[label][sizes[label], 0] = hub
        labels[label][sizes[label], 1] = ticks
        sizes[label] += 1
        for edge in range(first_edge[node], first_edge[node + 1]):
            if ticks + weights[edge] < best_ticks[heads[edge]]:
                best_ticks[heads[edge]] = ticks + weights[edge]
                visited.append(heads[edge])
                heapq.heappush(frontier, (ticks + weights[edge], heads[edge]))
    for node in visited:
        best_ticks[node] = _INFINITE_TICKS


@allocating_kernel
def _is_covered(label: Array, size: int, hub_ticks: Array, ticks: int) -> bool:
    for entry in range(size):  # noqa: SIM110 (Numba has no generator expressions)
        if hub_ticks[label[entry, 0]] + label[entry, 1] <= ticks:
            return True
    return False
