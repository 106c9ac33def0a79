"""The policy's settings, and the order of the steps in one decision."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Annotated, ClassVar, Protocol

import numpy as np
from pydantic import Field

from dispatchlab.policies.dial_a_ride import timetable
from dispatchlab.policies.dial_a_ride.release import release_plans
from dispatchlab.policies.dial_a_ride.stops import place_walking_jobs
from dispatchlab.policies.search import neighbourhood_search
from dispatchlab.policies.search.objective import Objective
from dispatchlab.policies.search.working_solution import SearchLimits, create_working_solution
from dispatchlab.runtime.cache import Array, make_read_only
from dispatchlab.runtime.compiled import bind_kernel
from dispatchlab.runtime.pinned import pin_tuple
from dispatchlab.runtime.settings import Amount, Duration
from dispatchlab.sim.inputs import Fleet
from dispatchlab.sim.policy_api import Decisions, View
from dispatchlab.sim.records import ABOARD, EXPIRED, NONE, OPEN, REASONS

# Iterations for each new job. A batch leaves more to decide than one job does, so it is searched more deeply.
_MIN_ITERATIONS = 5
_ITERATIONS_PER_OTHER_JOB = 20
_MAX_ITERATIONS = 300
_RETRY_ITERATIONS = 15  # For each that still has no vehicle.
_TEMPERATURE = 0.2  # In a batch of all the jobs, as a share of their mean direct drive.
_NO_JOBS = np.empty(0, np.int64)


class _Notices(Protocol):
    fleet: Fleet
    confirms_bookings: bool


@dataclass
class DialARide:
    """Schedules whole shifts by large neighbourhood search. docs/dial-a-ride.md explains the settings."""

    SERVICES: ClassVar = ("rides",)
    CHOOSES_STOPS = True
    PLANS_WHOLE_SHIFTS = True
    wake_s = math.inf

    wait_weight: Amount = 0.3
    delay_weight: Amount = 0.3
    margin: Duration = 0
    effort: Annotated[Amount, Field(le=1000)] = 1
    candidates: Annotated[int, Field(ge=1, le=10**6)] = 12

    def __post_init__(self) -> None:
        self._scheduler: _Scheduler | None = None

    def decide(self, view: View[_Notices]) -> Decisions:
        """Schedule the new jobs of `view`, answer their riders, and return the plans that are due."""
        self._scheduler = self._scheduler or _Scheduler(view, self)
        decisions, self.wake_s = self._scheduler.decide(view)
        return decisions


class _Scheduler:
    def __init__(self, view: View[_Notices], settings: DialARide) -> None:
        self._effort = settings.effort
        self._unanswered: deque[int] = deque()
        self._jobs = _NO_JOBS  # Those that have been answered, and are not yet picked up.
        self._answered_jobs = _NO_JOBS  # In the last decision.
        fleet = view.notices.fleet
        self._has_breaks = len(fleet.breaks) > 0
        self._timetable = table = timetable.create_timetable(
            view.board, fleet, settings.margin, view.policy_index
        )
        planning = view.board._replace(
            vehicles=make_read_only(table.vehicles), stops=make_read_only(table.stops), has_duty_limits=False
        )
        if view.charging:  # Each shift is planned on a copy of its vehicle's battery.
            self._batteries = view.charging.forecast_batteries(fleet.shifts, view.now_s)
            planning = planning._replace(
                energy=planning.energy._replace(batteries=make_read_only(self._batteries))
            )
        objective = Objective(1.0, settings.wait_weight, settings.delay_weight)
        self._solution = solution = create_working_solution(
            planning, objective, SearchLimits(settings.candidates, gaps_per_vehicle=len(table.stops))
        )
        workspace = neighbourhood_search.create_neighbourhood_workspace(
            solution, view.policy_index, view.dice.derive_keys("dial-a-ride", 0)
        )._replace(is_changed=table.is_changed)

        plans = pin_tuple(planning), pin_tuple(solution)
        search = *plans, pin_tuple(workspace)
        pinned_table = pin_tuple(table)
        state = view.pinned_platform, *plans, pinned_table
        timetable.start_plans(plans[1], pinned_table)
        self._copy_job_stops = bind_kernel(timetable.copy_job_stops, (state[0], pinned_table), _NO_JOBS)
        self._update_plans = bind_kernel(timetable.update_plans, state, True, 0.0)
        self._relocate_breaks = bind_kernel(timetable.relocate_breaks, state[1:], 0.0)
        self._compute_pickup_times = bind_kernel(
            timetable.compute_pickup_times, plans, _NO_JOBS, np.empty(0), 0.0
        )
        self._place_jobs = bind_kernel(neighbourhood_search.place_jobs, search, _NO_JOBS, 0.0)
        self._place_walking_jobs = None
        if len(view.board.walking.walks):
            self._place_walking_jobs = bind_kernel(
                place_walking_jobs, (state[0], pinned_table, *search), _NO_JOBS, 0.0
            )
        self._search = bind_kernel(neighbourhood_search.search_neighbourhoods, search, _NO_JOBS, 0, 0.0, 0.0)
        self._release_plans = bind_kernel(release_plans, state, 0.0)

    def decide(self, view: View[_Notices]) -> tuple[Decisions, float]:
        """Return the decisions for `view`, and when the next are due."""
        now_s = view.now_s
        job_shifts = self._solution.job_vehicle
        self._mark_stale_plans(view)
        if view.charging:
            self._batteries[:] = view.charging.forecast_batteries(view.notices.fleet.shifts, now_s)
        new_jobs = self._take_new_jobs(view)
        if late_count := self._update_plans(len(new_jobs) > 0, now_s):
            self._place_jobs(self._timetable.late_jobs[:late_count], now_s)
        jobs = np.append(self._jobs[job_shifts[self._jobs] == NONE], new_jobs)
        self._jobs = np.append(self._jobs, new_jobs)
        decisions = Decisions()
        if len(new_jobs) or (len(jobs) and view.notices.confirms_bookings):
            self._schedule_jobs(view, jobs, len(new_jobs))
            if view.notices.confirms_bookings:
                self._answer_bookings(view, jobs, decisions)
        if self._has_breaks:
            self._relocate_breaks(now_s)
        row_count, move_count, reservation_count, wake_s = self._release_plans(now_s)
        decisions.reservations = {
            vehicle_index: None if node == NONE else (node, time_s)
            for vehicle_index, node, time_s in self._timetable.reservations[:reservation_count].tolist()
        }
        decisions.plans = self._solution.rows[:row_count] if row_count else None
        decisions.moves = self._timetable.moves[:move_count] if move_count else None
        return decisions, math.nextafter(now_s, math.inf) if self._unanswered else wake_s

    def _mark_stale_plans(self, view: View[_Notices]) -> None:
        """Mark the plans with a job that has been confirmed, picked up or closed since the last decision."""
        job_shifts = self._solution.job_vehicle
        is_done = view.jobs["status"][self._jobs] >= ABOARD
        shifts = job_shifts[np.append(self._jobs[is_done], self._answered_jobs)]
        self._timetable.shifts["is_stale"][shifts[shifts != NONE]] = True
        self._jobs = self._jobs[~is_done]
        self._answered_jobs = _NO_JOBS

    def _take_new_jobs(self, view: View[_Notices]) -> Array:
        """Return the jobs to schedule now. Bookings from before the run are answered in their own order."""
        records = view.jobs
        requested_s = records["requested_s"]
        self._unanswered.extend(sorted(view.new_jobs, key=requested_s.item))
        jobs: list[int] = []
        while self._unanswered and not (
            jobs
            and view.notices.confirms_bookings
            and requested_s[self._unanswered[0]] > requested_s[jobs[0]]
        ):
            jobs.append(self._unanswered.popleft())
        return np.array([job for job in jobs if records["status"][job] == OPEN], np.int64)

    def _schedule_jobs(self, view: View[_Notices], jobs: Array, new_count: int) -> None:
        """Insert `jobs`, of which the last `new_count` are new, and improve the plans around them."""
        now_s = view.now_s
        if self._place_walking_jobs:
            self._place_walking_jobs(jobs, now_s)
        else:
            self._copy_job_stops(jobs)
            self._place_jobs(jobs, now_s)
        if self._has_breaks:
            self._relocate_breaks(now_s)
        iterations_per_job = min(
            _MAX_ITERATIONS, _MIN_ITERATIONS + _ITERATIONS_PER_OTHER_JOB * (new_count - 1)
        )
        # The new jobs' share of the schedule is the part of it that may be given up for a better one.
        temperature = _TEMPERATURE * view.jobs["direct_base_s"][jobs].sum() / len(self._jobs)
        self._search(jobs, math.ceil(self._effort * iterations_per_job * new_count), temperature, now_s)
        new_jobs = jobs[len(jobs) - new_count :]
        if len(unplanned_jobs := new_jobs[self._solution.job_vehicle[new_jobs] == NONE]):
            iteration_count = math.ceil(self._effort * _RETRY_ITERATIONS * len(unplanned_jobs))
            self._search(unplanned_jobs, iteration_count, 0.0, now_s)

    def _answer_bookings(self, view: View[_Notices], jobs: Array, decisions: Decisions) -> None:
        """Add to `decisions` a refusal for each of `jobs` with no plan, and a confirmation for a new one."""
        is_planned = self._solution.job_vehicle[jobs] != NONE
        self._answered_jobs = jobs[is_planned & np.isnan(view.jobs["confirmed_from_s"][jobs])]
        pickup_s = np.empty(len(self._answered_jobs))
        self._compute_pickup_times(self._answered_jobs, pickup_s, view.now_s)
        decisions.confirmations = dict(zip(self._answered_jobs.tolist(), pickup_s.tolist(), strict=True))
        decisions.rejections = dict.fromkeys(jobs[~is_planned].tolist(), REASONS[EXPIRED])
