"""On a timer: insert open requests as `pool` does, and then review the riders who are due."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from dispatchlab.policies.reoptimise.review import create_review, improve_solution, list_waiting_jobs
from dispatchlab.policies.search.inserter import Inserter
from dispatchlab.policies.search.objective import Objective
from dispatchlab.policies.search.working_solution import ETAS_REQUESTED, SearchLimits
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import specialise_kernel
from dispatchlab.runtime.pinned import pin_tuple
from dispatchlab.runtime.settings import Amount, Period
from dispatchlab.sim.policy_api import Decisions, View
from dispatchlab.sim.records import NONE, TIME_TOLERANCE_S

# The minimum interval between reviews, as a share of the job's age. It bounds the cost per job of a long
# queue.
_REVIEW_BACKOFF_SHARE = 0.1
_LATE_COST = 1800.0  # The penalty for a stop that misses a limit because of traffic.


@dataclass
class Reoptimise:
    """The `reoptimise` policy: insertion, followed by relocate, swap and reordering moves."""

    CHOOSES_STOPS = True
    wake_s = -np.inf

    every: Period = 10
    review: Period = 30
    wait_weight: Amount = 1.5
    ride_weight: Amount = 3.5
    candidates: Annotated[int, Field(ge=1, le=10**9)] = 60
    swaps: Annotated[int, Field(ge=0, le=10**6)] = 4

    def __post_init__(self) -> None:
        self._reviewer: _Reviewer | None = None

    def decide(self, view: View) -> Decisions | None:
        if self._reviewer is None:
            self._reviewer = _Reviewer(view, self)
        decisions = self._reviewer.decide(view)
        self.wake_s = self._reviewer.wake_s
        return decisions


class _Reviewer:
    def __init__(self, view: View, settings: Reoptimise) -> None:
        # Ride time is drop-off time minus pickup time, so the pickup's weight is reduced by `ride_weight`.
        objective = Objective(
            1.0, settings.wait_weight - settings.ride_weight, settings.ride_weight, violation=_LATE_COST
        )
        self._inserter = Inserter(view, objective, SearchLimits(settings.candidates))
        self._review = create_review(view.board, self._inserter.solution, settings.swaps)
        self.wake_s = -np.inf
        self._review_interval_s = settings.review
        self._due_s = np.full(len(view.board.jobs), -np.inf)
        self._pinned_arguments = pinned_arguments = view.pinned_platform, pin_tuple(self._review)
        self._list_waiting = specialise_kernel(list_waiting_jobs, *pinned_arguments, 0)
        self._improve = specialise_kernel(improve_solution, *pinned_arguments, self._review.waiting, 0.0)

    def decide(self, view: View) -> Decisions | None:
        review = self._review
        job_vehicle = review.solution.job_vehicle
        self._due_s[view.new_jobs] = -np.inf
        open_jobs = self._select_due_jobs(view, view.open_jobs)
        job_vehicle[open_jobs] = NONE
        self._inserter.insert_jobs(view, open_jobs, final=False)
        waiting = review.waiting[: self._list_waiting(*self._pinned_arguments, view.policy_index)]
        jobs = np.concatenate(
            [open_jobs[job_vehicle[open_jobs] == NONE], self._select_due_jobs(view, waiting)]
        )
        age_s = view.now_s - view.board.jobs["open_s"][jobs]
        self._due_s[jobs] = view.now_s + np.maximum(self._review_interval_s, _REVIEW_BACKOFF_SHARE * age_s)
        self.wake_s = self._due_s[np.append(waiting, jobs)].min(initial=np.inf) - TIME_TOLERANCE_S
        while (row_count := self._improve(*self._pinned_arguments, jobs, view.now_s)) == ETAS_REQUESTED:
            view.resolve_eta_requests()
        return Decisions(review.solution.rows[:row_count]) if row_count else None

    def _select_due_jobs(self, view: View, jobs: Array) -> Array:
        return np.asarray(jobs[self._due_s[jobs] <= view.now_s + TIME_TOLERANCE_S])
