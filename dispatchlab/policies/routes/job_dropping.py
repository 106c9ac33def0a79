"""Selection of the jobs to drop when no route serves them all.

A job is a node with no successor, together with its predecessors. A shared pickup is kept while any of its
jobs is.
"""

from collections.abc import Iterable
from itertools import combinations

import numpy as np

from dispatchlab.policies.routes.construction import insert_last_stop
from dispatchlab.policies.routes.infeasibility import InfeasibilityChecker
from dispatchlab.policies.routes.planner import Planner
from dispatchlab.policies.routes.request import RouteRequest
from dispatchlab.policies.routes.scoring import evaluate_order
from dispatchlab.runtime.cache import Array

_MAX_EXACT_JOBS = 10  # Up to this job count, every subset is evaluated.
_DEFAULT_DROP_REASON = "no route was found that serves it as well as the nodes that were kept"


def maximise_served_jobs(request: RouteRequest, planner: Planner) -> tuple[Array, dict[int, str]]:
    """Return an order for `request` with as many jobs as `planner` finds, and each dropped node's reason."""
    selector = _JobSelector(request, planner)
    checker = InfeasibilityChecker(request)
    reasons = {job: checker.explain_node(job) for job in selector.chains}
    jobs = [job for job, reason in reasons.items() if reason is None]
    order = selector.select_exactly(jobs) if len(jobs) <= _MAX_EXACT_JOBS else selector.select_greedily(jobs)
    is_kept = request.build_mask(order)
    dropped = {
        node: reasons[job] or _DEFAULT_DROP_REASON for job, chain in selector.chains.items() for node in chain
    }
    return order, {node: dropped[node] for node in sorted(dropped) if not is_kept[node]}


class _JobSelector:
    def __init__(self, request: RouteRequest, planner: Planner) -> None:
        self.request = request
        self.planner = planner
        self.problems = request.to_problems()
        jobs = np.setdiff1d(np.arange(1, len(request.stops)), request.stops["after"])
        self.chains = {job: request.get_precedence_chain(job) for job in jobs.tolist()}

    def select_exactly(self, jobs: list[int]) -> Array:
        """Return the cheapest order among the largest feasible subsets of `jobs`."""
        for count in range(len(jobs), 0, -1):
            orders = (self._solve_nodes(self._collect_nodes(subset)) for subset in combinations(jobs, count))
            if feasible := [order for order in orders if order is not None]:
                return min(feasible, key=self._evaluate_order)
        return self._collect_nodes([])

    def select_greedily(self, jobs: list[int]) -> Array:
        """Remove `jobs` from the least violating order until it is feasible, then reinsert any that fit."""
        nodes = self._collect_nodes(jobs)
        if len(jobs) < len(self.chains) and (solved_order := self._solve_nodes(nodes)) is not None:
            return solved_order
        order = nodes[
            self.planner.find_min_violation_order(self.request.select_nodes(nodes).to_problems(), 0)
        ]
        while len(order) > 1 and self._evaluate_order(order)[0] > 0:
            order = min(self._iterate_removals(order), key=self._evaluate_order)
        while True:
            solved_order = self._solve_nodes(np.sort(order))
            order = order if solved_order is None else min(order, solved_order, key=self._evaluate_order)
            served_count = len(order)
            for job in np.setdiff1d(jobs, order).tolist():
                extended_order = self._insert_job(order, job)
                order = extended_order if self._evaluate_order(extended_order)[0] == 0 else order
            if len(order) == served_count:
                return order

    def _collect_nodes(self, jobs: Iterable[int]) -> Array:
        return np.array(sorted({0}.union(*(self.chains[job] for job in jobs))), np.int32)

    def _solve_nodes(self, nodes: Array) -> Array | None:
        problems = self.request.select_nodes(nodes).to_problems()
        self.planner.solve(problems, 1)
        return nodes[problems.orders] if problems.headers["cost"][0] < np.inf else None

    def _set_loads(self, nodes: Array) -> None:
        loads = self.request.compute_loads(self.request.build_mask(nodes))
        self.problems.headers["load"], self.problems.stops["load_change"] = loads

    def _evaluate_order(self, order: Array) -> tuple[float, float]:
        self._set_loads(order)
        return evaluate_order(self.problems, 0, order)

    def _iterate_removals(self, order: Array) -> Iterable[Array]:
        chains = [self.chains[node] for node in order.tolist() if node in self.chains]
        use_counts = np.bincount(np.concatenate(chains), minlength=len(self.request.stops))
        return (order[~(self.request.build_mask(chain) & (use_counts == 1))[order]] for chain in chains)

    def _insert_job(self, order: Array, job: int) -> Array:
        missing = [node for node in self.chains[job] if node not in order]
        extended_order = np.array([*order, *missing], np.int32)
        self._set_loads(extended_order)
        for size in range(len(order) + 1, len(extended_order) + 1):
            insert_last_stop(self.problems, 0, extended_order[:size])
        return extended_order
