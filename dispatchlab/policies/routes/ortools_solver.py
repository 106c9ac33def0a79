"""OR-Tools' routing library with time windows: guided local search from a warm start."""

import math
import time
from typing import Any

import numpy as np
from ortools.constraint_solver.python.constraint_solver import SearchMonitor
from ortools.routing import enums_pb2
from ortools.routing.python.routing import IndexManager, Model, default_routing_search_parameters

from dispatchlab.policies.routes.problems import Problems
from dispatchlab.policies.routes.scoring import update_incumbent
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import SolverError
from dispatchlab.sim.loads import DIMENSION_SUFFIXES, LOAD_TOLERANCE
from dispatchlab.sim.records import TIME_TOLERANCE_S

# OR-Tools uses integers, so the longest time and the largest load are scaled to about this value.
_INTEGER_RANGE = 1e9
_WEIGHT_RANGE = 1e5
_CHECKS_PER_LEG = 10
_MAX_CHECKS = 150_000  # Both check limits are per solution.


def improve_route(problems: Problems, problem_index: int, solution_limit: int, timeout_s: float) -> None:
    """Improve the result of problem `problem_index` of `problems` by `solution_limit` local search steps.

    Raise SolverError if the search takes `timeout_s` seconds or returns no route.
    """
    model = _RoutingModel(problems, problem_index)
    parameters = default_routing_search_parameters()
    routing = model.routing
    stop_count = model.size - 1
    parameters.local_search_metaheuristic = enums_pb2.LocalSearchMetaheuristic.GUIDED_LOCAL_SEARCH
    parameters.solution_limit = solution_limit
    for limit in (parameters.time_limit, parameters.lns_time_limit):
        # Above `timeout_s`, because OR-Tools may stop 5% early.
        limit.FromMilliseconds(math.ceil(timeout_s * 1200))
    max_checks = solution_limit * min(_CHECKS_PER_LEG * model.size**2, _MAX_CHECKS)
    routing.close_model_with_parameters(parameters)
    started_s = time.monotonic()
    initial_solution = routing.read_assignment_from_routes([model.initial_order], True)
    work_limit = _WorkLimit(routing.solver, max_checks)
    routing.add_search_monitor(work_limit)
    solution = (
        None
        if initial_solution is None
        else routing.solve_from_assignment_with_parameters(initial_solution, parameters)
    )
    if time.monotonic() - started_s >= timeout_s:
        raise SolverError(
            f"OR-Tools was still routing {stop_count} stops after its fuse of {timeout_s:g} s, so its answer "
            "would depend on the machine. Lower the effort, lengthen the fuse or use the solver 'auto'."
        )
    if solution is None:
        status = enums_pb2.RoutingSearchStatus.Value.Name(routing.status())
        raise SolverError(f"OR-Tools gave no route for {stop_count} stops ({status}). Use the solver 'auto'.")
    order = [0]
    for _ in range(stop_count):
        order.append(solution.value(routing.next_var(order[-1])))
    update_incumbent(problems, problem_index, np.array(order, np.int32))


class _WorkLimit(SearchMonitor):  # type: ignore[misc]
    """Ends the search of `solver` after `max_checks` periodic checks, independently of the wall clock.

    A solution limit never ends a search that has no more solutions. OR-Tools makes a periodic check for
    each move that it tries, so the check count is a deterministic measure of its work. The count starts
    at the first solution, so that the warm start is always loaded.
    """

    def __init__(self, solver: Any, max_checks: int) -> None:
        super().__init__(solver)
        self._solver = solver
        self._max_checks = max_checks
        self._remaining_checks = math.inf

    def at_solution(self) -> bool:
        self._remaining_checks = min(self._remaining_checks, self._max_checks)
        return False  # The other monitors decide whether the search continues.

    def periodic_check(self) -> None:
        self._remaining_checks -= 1  # Calling `solver.fail()` in this callback aborts the process.

    def begin_next_decision(self, _decision_builder: object) -> None:
        if self._remaining_checks < 0:
            self._solver.finish_current_search()


def _compute_scale(max_value: float, target_range: float) -> float:
    return float(target_range / max_value) if max_value > 0 else 1.0


def _floor_to_int(values: Any) -> Any:
    """Round `values` down, so that OR-Tools rejects no feasible route.

    `update_incumbent` checks its result.
    """
    return np.floor(values).astype(np.int64).tolist()


class _RoutingModel:
    """One problem as an OR-Tools model. With one vehicle, a stop's routing index equals its index here."""

    def __init__(self, problems: Problems, problem_index: int) -> None:
        self.header = header = problems.headers[problem_index]
        self.size = size = int(header["size"])
        span = slice(header["first_stop"], header["first_stop"] + size)
        self.stops = stops = problems.stops[span]
        self.initial_order = problems.orders[span][1:].tolist()
        self.manager = IndexManager(size, 1, 0)
        self.routing = routing = Model(self.manager)
        self.indices = [routing.end(0), *range(1, size)]  # Stop 0's limits apply to the route's end.

        times_s = self._read_matrix(problems.legs[header["first_time"] :])
        distances = self._read_matrix(problems.legs[header["first_distance"] :])
        has_leg = np.isfinite(times_s)
        service_s = np.append(0.0, stops["service_s"][1:])
        self.transits_s = np.where(has_leg, times_s, 0) + service_s[:, None] + stops["approach_s"]
        last_opening_s = (stops["earliest_s"] - header["start_s"]).max(initial=0)
        self.time_scale = _compute_scale(last_opening_s + self.transits_s.max(axis=1).sum(), _INTEGER_RANGE)
        self._add_costs(header["drive_weight"] * np.where(has_leg, distances, 0))
        for suffix in DIMENSION_SUFFIXES:
            self._add_loads(suffix)
        self._add_precedences()
        for origin, destination in np.argwhere(~has_leg).tolist():
            routing.next_var(origin).remove_value(self.indices[destination])

    def _read_matrix(self, legs: Array) -> Array:
        matrix = legs[: self.size**2].reshape(self.size, self.size).copy()
        np.fill_diagonal(matrix, 0)
        if not self.header["closed"]:
            matrix[:, 0] = 0
        return matrix

    def _convert_to_ticks(self, times_s: Array) -> Any:
        return _floor_to_int(
            ((times_s - self.header["start_s"]) * self.time_scale).clip(0, 2 * _INTEGER_RANGE)
        )

    def _add_time_dimension(self, name: str) -> Any:
        transits = self.routing.register_transit_matrix(_floor_to_int(self.transits_s * self.time_scale))
        self.routing.add_dimension(transits, int(2 * _INTEGER_RANGE), int(2 * _INTEGER_RANGE), True, name)
        dimension = self.routing.get_dimension_or_die(name)
        window_starts = self._convert_to_ticks(self.stops["earliest_s"])
        window_ends = self._convert_to_ticks(self.stops["latest_s"] + 2 * TIME_TOLERANCE_S)
        for index, *window in zip(self.indices, window_starts, window_ends, strict=True):
            dimension.cumul_var(index).set_range(*window)
        return dimension

    def _add_costs(self, drive_costs: Array) -> None:
        late_weights = self.stops["late_weight"]
        time_weights = self.stops["time_weight"]
        wait_weight = self.header["wait_weight"]
        drive_weight = drive_costs.max() * self.time_scale / _INTEGER_RANGE
        weight_scale = _compute_scale(
            max(wait_weight, drive_weight, *late_weights, *time_weights), _WEIGHT_RANGE
        )
        costs = self.routing.register_transit_matrix(
            _floor_to_int(drive_costs * self.time_scale * weight_scale)
        )
        self.routing.set_arc_cost_evaluator_of_all_vehicles(costs)
        dimension = self._add_time_dimension("time")
        dimension.set_slack_cost_coefficient_for_vehicle(_floor_to_int(wait_weight * weight_scale), 0)
        self._add_soft_limits(
            dimension, self._convert_to_ticks(self.stops["due_s"]), late_weights * weight_scale
        )
        if time_weights.any():  # A dimension takes one soft limit per stop.
            self._add_soft_limits(
                self._add_time_dimension("elapsed"), [0] * self.size, time_weights * weight_scale
            )

    def _add_soft_limits(self, dimension: Any, limits: list[int], weights: Array) -> None:
        for index, limit, weight in zip(self.indices, limits, _floor_to_int(weights), strict=True):
            if weight and limit < 2 * _INTEGER_RANGE:
                dimension.set_cumul_var_soft_upper_bound(index, limit, weight)

    def _add_loads(self, suffix: str) -> None:
        changes = self.stops["load_change" + suffix]
        free_capacity = self.header["capacity" + suffix] - self.header["load" + suffix]
        if changes.clip(0).sum() <= free_capacity:
            return
        scale = _compute_scale(np.abs(changes).sum(), _INTEGER_RANGE)
        transits = self.routing.register_unary_transit_vector(_floor_to_int(changes * scale))
        load_offset = int(2 * _INTEGER_RANGE)  # OR-Tools allows no load below zero.
        self.routing.add_dimension(
            transits,
            0,
            load_offset + _floor_to_int((free_capacity + 2 * LOAD_TOLERANCE) * scale),
            False,
            "load" + suffix,
        )
        self.routing.get_dimension_or_die("load" + suffix).cumul_var(0).set_value(load_offset)

    def _add_precedences(self) -> None:
        pairs = [(after, stop) for stop, after in enumerate(self.stops["after"].tolist()) if after > 0]
        if not pairs:
            return
        self.routing.add_constant_dimension(1, self.size + 1, True, "rank")
        rank = self.routing.get_dimension_or_die("rank")
        use_counts = np.bincount(np.ravel(pairs))
        for pickup, dropoff in pairs:
            self.routing.solver.add(rank.cumul_var(pickup) < rank.cumul_var(dropoff))
            # OR-Tools' pair moves assume that a stop is in only one pair.
            if use_counts[pickup] == use_counts[dropoff] == 1:
                self.routing.add_pickup_and_delivery(pickup, dropoff)
