"""Minimum-cost flow by OR-Tools, guarded against its silent failures."""

import numpy as np
from ortools.graph.python.min_cost_flow import SimpleMinCostFlow

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import kernel
from dispatchlab.runtime.errors import SolverError

_COST_UNITS = 1000  # OR-Tools truncates a float, so costs go in as whole thousandths.


def solve_min_cost_flow(
    tails: Array, heads: Array, capacities: Array, costs: Array, supplies: Array
) -> Array:
    """Return the flow on each arc in a maximum flow of minimum cost.

    The arcs run from `tails` to `heads`, with `capacities` and unit `costs`. `supplies` is by node.
    """
    solver = SimpleMinCostFlow()
    arcs = solver.add_arcs_with_capacity_and_unit_cost(
        tails.astype(np.int32, copy=False),
        heads.astype(np.int32, copy=False),
        capacities.astype(np.int64, copy=False),
        np.rint(costs * _COST_UNITS).astype(np.int64),
    )
    solver.set_nodes_supplies(np.arange(len(supplies), dtype=np.int32), supplies.astype(np.int64))
    status = solver.solve_max_flow_with_min_cost()
    if status != solver.OPTIMAL:  # Reading flows now would crash the process.
        raise SolverError(f"OR-Tools' min-cost flow ended as {status.name} on {len(tails)} arcs.")
    return np.asarray(solver.flows(arcs))


def solve_min_cost_matching(rows: Array, columns: Array, costs: Array) -> Array:
    """Return a mask of the (`rows`, `columns`) pairs in a maximum matching of minimum total `costs`."""
    if not len(rows):
        return np.zeros(0, bool)
    tails = np.empty(len(rows), np.int32)
    heads = np.empty(len(rows), np.int32)
    row_count = _number_nodes(np.asarray(rows, np.int64), rows.argsort(), 0, tails)
    supplies = np.ones(
        _number_nodes(np.asarray(columns, np.int64), columns.argsort(), row_count, heads), np.int64
    )
    supplies[row_count:] = -1
    return solve_min_cost_flow(tails, heads, np.ones(len(rows), np.int64), costs, supplies) > 0


@kernel
def _number_nodes(ids: Array, order: Array, first_node: int, nodes: Array) -> int:
    """Number the distinct `ids`, which `order` sorts, from `first_node` into `nodes`. Return the next number.

    `np.unique` takes longer than the solver does on a small matching.
    """
    node = first_node
    for rank, index in enumerate(order):
        node += rank > 0 and ids[index] != ids[order[rank - 1]]
        nodes[index] = node
    return node + 1
