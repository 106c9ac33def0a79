"""The check that a policy's new jobs will be quoted within their limits, and violate no other rule.

Searches use approximate times. This check times a plan as the engine will when it quotes: with the ETA
predictor's answer for every leg, driving-hour limits and dock set-ups.
"""

from collections.abc import Callable

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import kernel, specialise_kernel
from dispatchlab.sim.plans import append_job_stops, copy_plan
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.policy_api import View
from dispatchlab.sim.records import NONE, STOP
from dispatchlab.sim.rules import VALID
from dispatchlab.sim.schedule import recompute_plan, request_plan_etas


class QuoteChecker:
    """Finds the jobs in a decision that would be quoted beyond a pickup, drop-off or detour limit."""

    def __init__(self, view: View) -> None:
        self._plan = np.empty(len(view.board.stops), STOP)
        example = view.pinned_platform, np.empty((0, 2), np.int64), self._plan, True, 0.0, np.empty(0, bool)
        self._mark_late_rows = specialise_kernel(_mark_late_rows, *example, True)

    def _find_late_rows(self, view: View, rows: Array, are_assignments: bool) -> Array:
        is_late = np.zeros(len(rows), bool)
        arguments = view.pinned_platform, rows, self._plan, are_assignments, view.now_s, is_late
        if view.predictors.eta:
            self._mark_late_rows(*arguments, True)
            view.resolve_eta_requests()
        self._mark_late_rows(*arguments, False)
        return is_late

    def select_assignments(
        self, view: View, vehicles: Array, jobs: Array, select: Callable[[Array], Array]
    ) -> Array:
        """Return the (vehicle, job) rows that `select` picks, after excluding late pairs.

        Args:
            view: The policy's view.
            vehicles: The vehicle index of each candidate pair.
            jobs: The job index of each candidate pair. It would be appended to the vehicle's plan.
            select: Takes the indices of the remaining pairs, and returns a mask or indices into them.
        """
        pairs = np.column_stack([vehicles, jobs])
        remaining = np.arange(len(pairs))
        while True:
            selected = remaining[select(remaining)]
            rows = pairs[selected]
            is_late = self._find_late_rows(view, rows, are_assignments=True)
            if not is_late.any():
                return np.asarray(rows)
            remaining = np.setdiff1d(remaining, selected[is_late], assume_unique=True)

    def remove_late_jobs(self, view: View, rows: Array) -> Array:
        """Return the (vehicle, stop) `rows` of whole plans, without the new jobs that would be late.

        A plan that loses all its stops is returned as one row whose stop is NONE.
        """
        while (is_late := self._find_late_rows(view, rows, are_assignments=False)).any():
            jobs = np.where(rows[:, 1] == NONE, NONE, view.board.stops["job"][rows[:, 1]])
            is_removed = np.isin(jobs, jobs[is_late])
            emptied = np.setdiff1d(rows[is_removed, 0], rows[~is_removed, 0])
            rows = np.vstack([rows[~is_removed], np.column_stack([emptied, np.full(len(emptied), NONE)])])
        return rows


@kernel
def _mark_late_rows(
    platform: PlatformState,
    rows: Array,
    plan: Array,
    are_assignments: bool,
    now_s: float,
    is_late: Array,
    is_eta_request: bool,
) -> None:
    """Set `is_late` for `rows` or, if `is_eta_request` is true, only request the ETAs of their legs."""
    first_row = 0
    while first_row < len(rows):
        vehicle_index = rows[first_row, 0]
        vehicle = platform.vehicles[vehicle_index]
        end_row = first_row + 1
        if are_assignments:
            stop_count = append_job_stops(
                platform, rows[first_row, 1], plan, copy_plan(platform, vehicle, plan)
            )
        else:
            while end_row < len(rows) and rows[end_row, 0] == vehicle_index:
                end_row += 1
            stop_count = 0 if rows[first_row, 1] == NONE else end_row - first_row
            for index in range(stop_count):
                plan[index] = platform.stops[rows[first_row + index, 1]]
        if is_eta_request:
            request_plan_etas(platform, vehicle_index, plan, stop_count, now_s)
        elif not recompute_plan(platform, vehicle, plan, stop_count, now_s):
            for index, stop in enumerate(plan[:stop_count]):
                if (
                    stop.rule != VALID
                    and stop.job != NONE
                    and platform.jobs[stop.job].vehicle != vehicle_index
                ):
                    is_late[first_row + index * (not are_assignments)] = True
        first_row = end_row
