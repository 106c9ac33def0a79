"""Simple proofs that a user's route problem is infeasible."""

import numpy as np

from dispatchlab.policies.routes.request import RouteRequest
from dispatchlab.policies.routes.scoring import compute_shortest_times
from dispatchlab.runtime.cache import Array
from dispatchlab.sim.loads import LOAD_TOLERANCE
from dispatchlab.sim.records import TIME_TOLERANCE_S


class InfeasibilityChecker:
    """Finds necessary conditions for feasibility that `request` violates."""

    def __init__(self, request: RouteRequest) -> None:
        self.request = request
        self.stops = request.stops
        size = len(request.stops)
        self.shortest_s: Array = np.empty((size, size))
        compute_shortest_times(request.to_problems(), 0, self.shortest_s.ravel())
        self.earliest_start_s = np.zeros(size)  # A lower bound on each node's service start.
        self.earliest_departure_s = np.full(size, request.header["start_s"])
        for node in sorted(range(1, size), key=lambda node: len(request.get_precedence_chain(node))):
            stop = self.stops[node]
            origin = max(self.stops["after"][node], 0)
            self.earliest_start_s[node] = max(
                self.earliest_departure_s[origin] + self.shortest_s[origin, node], stop["earliest_s"]
            )
            self.earliest_departure_s[node] = self.earliest_start_s[node] + stop["service_s"]

    def explain_node(self, node: int) -> str | None:
        """Return why `node` and its predecessors cannot be on any route, or None if no reason is found."""
        chain = self.request.get_precedence_chain(node)
        capacity = self.request.header["capacity"]
        for chain_node in chain:
            if reason := self._explain_missed_window(chain_node):
                return reason
        initial_load, changes = self.request.compute_loads(self.request.build_mask(chain))
        # An explicit `initial_load` may be dropped off earlier, so it does not count here.
        start_load = initial_load if self.request.initial_load is None else 0
        if (load := max(start_load, changes[chain].max())) > capacity + LOAD_TOLERANCE:
            return f"node {node} needs a load of {load:g} aboard, and the capacity is {capacity:g}"
        return None

    def _explain_missed_window(self, node: int) -> str | None:
        start_s = self.earliest_start_s[node]
        latest_s = self.stops["latest_s"]
        end_s = self.earliest_departure_s[node] + self.shortest_s[node, 0]
        if end_s == np.inf:
            return f"there is no way {'to' if start_s == np.inf else 'back from'} node {node}"
        if start_s > latest_s[node] + TIME_TOLERANCE_S:
            window_text = f"its window closes at {latest_s[node]:.12g}"
            return f"node {node} cannot be reached before {start_s:.12g}, and {window_text}"
        if end_s > latest_s[0] + TIME_TOLERANCE_S:
            window_text = f"node 0's window closes at {latest_s[0]:.12g}"
            return f"a route through node {node} cannot end before {end_s:.12g}, and {window_text}"
        return None

    def explain_route(self) -> str | None:
        """Return why no route can serve every node, or None if no reason is found."""
        size = len(self.stops)
        capacity = self.request.header["capacity"]
        if reason := next(filter(None, map(self.explain_node, range(1, size))), None):
            return reason
        initial_load, changes = self.request.compute_loads(np.ones(size, bool))
        for verb, load in (("starts", initial_load), ("ends", initial_load + changes.sum())):
            if load > capacity + LOAD_TOLERANCE:
                return f"the vehicle {verb} with a load of {load:g}, and the capacity is {capacity:g}"
        cannot_precede = (
            self.earliest_departure_s[:, None] + self.shortest_s > self.stops["latest_s"] + TIME_TOLERANCE_S
        )[1:, 1:]
        if (conflicts := np.argwhere(np.triu(cannot_precede & cannot_precede.T, 1)) + 1).size:
            return "nodes {} and {} cannot both be reached within their windows".format(*conflicts[0])
        return None
