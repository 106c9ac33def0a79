"""The `consolidate` policy: combine part loads, find return loads, and defer loads that have slack."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from dispatchlab.policies.freight import holding, tours
from dispatchlab.policies.freight.queues import (
    estimate_congestion_delays_s,
    estimate_visit_times,
    predict_queues,
)
from dispatchlab.policies.freight.truck_history import TruckHistory
from dispatchlab.policies.min_cost_flow import solve_min_cost_matching
from dispatchlab.policies.quote_check import QuoteChecker
from dispatchlab.policies.routes.planner import Planner, PlannerSettings, Solver
from dispatchlab.policies.routes.problems import new_problems
from dispatchlab.policies.search import reordering, ruin_recreate
from dispatchlab.policies.search.objective import Objective
from dispatchlab.policies.search.transaction import commit_or_rollback
from dispatchlab.policies.search.working_solution import SearchLimits, create_working_solution
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import bind_kernel
from dispatchlab.runtime.pinned import pin_tuple
from dispatchlab.runtime.settings import HOUR_S, Amount, Duration, Period
from dispatchlab.sim.platform_state import QueueForecast
from dispatchlab.sim.policy_api import Decisions, View
from dispatchlab.sim.records import ABOARD, DELIVERED, NONE, TIME_TOLERANCE_S

_ITERATIONS_PER_NEW_JOB = 20
_ITERATIONS_PER_JOB = 0.5
_MAX_EXTRA_COST = 1e7  # Keeps OR-Tools' integer costs from overflowing.
_MISSED_LIMIT_COST = 1e8
_CANDIDATE_COUNT = 50  # The most trucks that one iteration tries.
_MAX_REORDERED_GROUPS = 10  # A tour with more groups of stops keeps the order from the search.


@dataclass
class Consolidate:
    """Optimises the tours of a dedicated fleet by ruin and recreate.

    docs/freight.md explains the settings.
    """

    SERVICES: ClassVar = ("freight",)
    wake_s = -math.inf

    every: Period = 300
    late_weight: Annotated[Amount, Field(le=100)] = 30
    visit_cost: Duration = 300
    margin: Duration = 5400
    hold: Duration = 12 * HOUR_S
    effort: Annotated[Amount, Field(le=1000)] = 1
    solver: Solver = "auto"

    def __post_init__(self) -> None:
        self._planner = Planner(PlannerSettings(solver=self.solver))
        # The jobs that are not yet closed, among the first `_seen_count`.
        self._active_jobs = np.empty(0, np.int64)
        self._seen_count = 0

    def _initialise_state(self, view: View) -> None:
        node_count = len(view.network)
        truck_count = len(view.vehicles)
        self._forecast = QueueForecast(
            np.zeros(node_count), np.full(truck_count, NONE), np.zeros(truck_count)
        )
        platform = pin_tuple(view.board._replace(queue_forecast=self._forecast))
        objective = Objective(drive=1.0, late=self.late_weight, violation=_MISSED_LIMIT_COST)
        solution = create_working_solution(
            view.board, objective, SearchLimits(_CANDIDATE_COUNT, extends_late_plans=True)
        )
        self._solution = solution._replace(visit_costs=np.zeros(node_count))
        self._problems = new_problems(1, _MAX_REORDERED_GROUPS, distances=True)
        self._checker = QuoteChecker(view)
        workspace = ruin_recreate.create_ruin_workspace(
            solution, view.policy_index, view.dice.derive_keys("consolidate", 0)
        )
        hold_settings = holding.HoldSettings(
            float(self.every), float(self.margin), float(self.hold), view.policy_index
        )

        self._pinned = pinned = platform, pin_tuple(self._solution)
        search_arguments = (*pinned, pin_tuple(workspace))
        indices = np.empty(0, np.int64)
        self._sync_with_plans = bind_kernel(tours.sync_with_plans, (*pinned, view.policy_index), 0.0)
        self._insert_jobs = bind_kernel(ruin_recreate.insert_jobs, search_arguments, indices, 0.0)
        self._improve_tours = bind_kernel(ruin_recreate.ruin_and_recreate, search_arguments, indices, 0, 0.0)
        self._build_problem = bind_kernel(
            reordering.build_reordering_problem, (*pinned, self._problems), 0, 0.0
        )
        self._apply_order = bind_kernel(reordering.apply_reordering, (*pinned, self._problems), 0, 0.0)
        self._commit_or_rollback = bind_kernel(commit_or_rollback, (*pinned, TIME_TOLERANCE_S), 0.0)
        self._write_due_plans = bind_kernel(holding.write_due_plans, (*pinned, hold_settings), indices, 0.0)
        self._estimate_visit_times = bind_kernel(
            estimate_visit_times, (platform,), indices, np.empty(0), np.empty(0)
        )

    def decide(self, view: View[TruckHistory]) -> Decisions | None:
        """Update the tours with the jobs in `view`, and return the plans that are due."""
        if view.job_count and not self._seen_count:
            self._initialise_state(view)
        active_jobs = np.append(self._active_jobs, np.arange(self._seen_count, view.job_count))
        self._seen_count = view.job_count
        self._active_jobs = active_jobs = active_jobs[view.jobs["status"][active_jobs] < DELIVERED]
        self.wake_s = -math.inf if len(active_jobs) else math.inf
        if not len(active_jobs):
            return None
        predict_queues(view, self._forecast, self._estimate_visit_times)
        delays_s = estimate_congestion_delays_s(view, self._forecast, active_jobs)
        self._solution.visit_costs[:] = self.visit_cost + self.late_weight * delays_s
        self._sync_with_plans(view.now_s)
        self._improve_solution(view, active_jobs)
        self._match_new_tours(view)
        trucks = self._list_due_trucks(view, view.vehicles["on_shift"])
        for truck_index in trucks.tolist():
            if self._build_problem(truck_index, view.now_s):
                self._planner.solve(self._problems, 1)
                self._apply_order(truck_index, view.now_s)
                self._commit_or_rollback(view.now_s)
        rows = self._solution.rows[: self._write_due_plans(trucks, view.now_s)]
        return Decisions(self._checker.remove_late_jobs(view, rows)) if len(rows) else None

    def _improve_solution(self, view: View, active_jobs: Array) -> None:
        solution = self._solution
        jobs = view.open_jobs
        self._insert_jobs(jobs[solution.job_vehicle[jobs] == NONE], view.now_s)
        waiting_jobs = active_jobs[
            (view.jobs["status"][active_jobs] < ABOARD) & (solution.job_vehicle[active_jobs] != NONE)
        ]
        iteration_count = self.effort * (
            _ITERATIONS_PER_NEW_JOB * len(view.new_jobs) + _ITERATIONS_PER_JOB * len(waiting_jobs)
        )
        if len(waiting_jobs):
            self._improve_tours(waiting_jobs, math.ceil(iteration_count), view.now_s)

    def _match_new_tours(self, view: View) -> None:
        """Assign the tours that are about to start to the idle trucks in `view`, at minimum total cost."""
        solution = self._solution
        is_unplanned = view.vehicles["on_shift"] & (view.vehicles["first_stop"] == NONE)
        owners = self._list_due_trucks(view, is_unplanned)
        if len(owners) < 2:  # The search has already found the best truck for a single tour.
            return
        trucks = np.union1d(owners, np.flatnonzero(is_unplanned & (solution.plans["first_stop"] == NONE)))
        costs = np.empty((len(owners), len(trucks)))
        tours.compute_transfer_costs(*self._pinned, owners, trucks, view.now_s, costs)
        rows, columns = np.nonzero(np.isfinite(costs))
        extra_costs = (costs + (owners[:, None] != trucks))[rows, columns]
        matched = solve_min_cost_matching(rows, columns, extra_costs.clip(-_MAX_EXTRA_COST, _MAX_EXTRA_COST))
        tours.transfer_tours(self._pinned[1], owners[rows[matched]], trucks[columns[matched]])

    def _list_due_trucks(self, view: View, is_included: Array) -> Array:
        """Return those of the `is_included` trucks whose due stops differ from their plans."""
        rows = self._solution.rows[: self._write_due_plans(np.flatnonzero(is_included), view.now_s)]
        return np.flatnonzero(np.bincount(rows[:, 0]))
