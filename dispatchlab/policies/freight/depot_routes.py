"""The `depot-routes` policy: waves of multi-stop trips from depots, planned by PyVRP."""

import math
from dataclasses import dataclass, field
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from dispatchlab.policies.freight.truck_history import TruckHistory
from dispatchlab.policies.quote_check import QuoteChecker
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import Amount, Duration, Period
from dispatchlab.sim.policy_api import Decisions, Stop, View
from dispatchlab.sim.records import NONE, dropoff, get_departure_nodes, pickup
lazy from dispatchlab.policies.freight.depot_problem import (
    DepotProblem,
    DistanceCache,
    Routes,
    Trip,
    WorkPeriod,
)

NO_DEPOT = "its pickup is not at a depot"
_MAX_PLANNED_JOBS = 1000  # For each depot. Those due first are planned.
_ITERATIONS_PER_JOB = 12


@dataclass
class _Depot:
    """What is kept between decisions for one depot."""

    vehicles: Array
    distances: DistanceCache
    routes: Routes = field(default_factory=dict)  # The trips that have not been dispatched.
    searched_jobs: set[int] = field(default_factory=set)
    searched_periods: set[tuple[int, float]] = field(default_factory=set)  # Each one's vehicle and end.


@dataclass
class DepotRoutes:
    """Plans the rest of each van's shift. A trip is dispatched, and so fixed, only when it is to start."""

    needs_open_jobs = True
    SERVICES: ClassVar = ("freight",)
    PLANS_WHOLE_SHIFTS = True

    every: Period = 300
    hold: Duration = 1800
    margin: Duration = 300
    effort: Annotated[Amount, Field(gt=0, le=1000)] = 1

    def __post_init__(self) -> None:
        self._depots: dict[int, _Depot] = {}
        self._checker: QuoteChecker | None = None

    def decide(self, view: View[TruckHistory]) -> Decisions | None:
        """Update each depot's routes with the open jobs in `view`, and return the trips that are due."""
        homes = view.notices.home
        job_indices = view.open_jobs
        origins = view.jobs["origin"][job_indices]
        is_at_depot = np.isin(origins, homes)
        plans: dict[int, list[int | Stop]] = {}
        for node in np.unique(origins[is_at_depot]).tolist():
            if node not in self._depots:
                self._depots[node] = _Depot(np.flatnonzero(homes == node), DistanceCache(view.network))
            depot = self._depots[node]
            self._update_routes(view, node, job_indices[origins == node])
            for vehicle_index, trip in self._find_due_trips(view, depot).items():
                if stops := self._build_plan(view, vehicle_index, trip):
                    plans[vehicle_index] = [*stops, Stop("depot", node)]
        return Decisions(
            plans or None, rejections=dict.fromkeys(job_indices[~is_at_depot].tolist(), NO_DEPOT)
        )

    def _update_routes(self, view: View, node: int, job_indices: Array) -> None:
        """Plan `job_indices` from the depot `node`, if a job or a work period is new, or a trip is due."""
        depot = self._depots[node]
        periods = _list_work_periods(view, depot.vehicles, node)
        if not periods:
            depot.routes = {}
            return
        job_indices = job_indices[
            np.argsort(view.jobs["due_s"][job_indices], kind="stable")[:_MAX_PLANNED_JOBS]
        ]
        period_keys = {(period.vehicle, period.end_s) for period in periods}
        new_job_count = len(set(job_indices.tolist()) - depot.searched_jobs)
        if not period_keys <= depot.searched_periods:
            planned_jobs = {job for trips in depot.routes.values() for trip in trips for job in trip.jobs}
            new_job_count = max(1, len(set(job_indices.tolist()) - planned_jobs))
        if new_job_count or self._find_due_trips(view, depot):
            problem = DepotProblem(view, job_indices, periods, depot.distances, self.margin)
            # A few new jobs among many still need a search that reaches their neighbours.
            iteration_count = self.effort * _ITERATIONS_PER_JOB * math.sqrt(new_job_count * len(job_indices))
            seed = int(view.dice.derive_keys("depot routes", node).item()) % 2**31
            depot.routes = problem.solve(depot.routes, math.ceil(iteration_count), seed)
            depot.searched_jobs = set(job_indices.tolist())
            depot.searched_periods = period_keys

    def _find_due_trips(self, view: View, depot: _Depot) -> dict[int, Trip]:
        """Return the next trip of each vehicle of `depot`, if it cannot wait for the next decision."""
        trips: dict[int, Trip] = {}
        for period, (trip, *_) in depot.routes.items():
            held_until_s = view.jobs["ready_s"][trip.jobs].min() + self.hold
            start_s = max(trip.start_s, min(held_until_s, trip.start_s + trip.slack_s))
            if (
                start_s - period.drive_s < view.now_s + self.every
                and period.start_s < view.vehicles["break_s"][period.vehicle]
            ):
                trips[period.vehicle] = trip
        return trips

    def _build_plan(self, view: View, vehicle_index: int, trip: Trip) -> list[int]:
        """Return the plan of `vehicle_index` with the jobs of `trip` that break no limit, or else []."""
        self._checker = self._checker or QuoteChecker(view)
        current_stops = view.plan(vehicle_index)
        loading_order = sorted(trip.jobs, key=view.jobs["ready_s"].item)
        stops = [*current_stops, *map(pickup, loading_order), *map(dropoff, trip.jobs)]
        rows = self._checker.remove_late_jobs(view, np.array([(vehicle_index, stop) for stop in stops]))
        kept_stops: list[int] = rows[rows[:, 1] != NONE, 1].tolist()
        return kept_stops if len(kept_stops) > len(current_stops) else []


def _list_work_periods(view: View, vehicle_indices: Array, node: int) -> list[WorkPeriod]:
    """Return when those of `vehicle_indices` that are on shift can work from the depot `node`.

    A vehicle has one period before its next break, and one after it.
    """
    vehicles = view.vehicles[vehicle_indices]
    vehicles = vehicles[vehicles["on_shift"]]
    has_plan = vehicles["first_stop"] != NONE
    if view.charging:  # The `free_s` of a vehicle that must go on charging is the end of its session.
        has_plan |= view.charging.is_held[vehicles["index"]]
    free_s = np.maximum(view.now_s, np.where(has_plan, vehicles["free_s"], vehicles["at_s"]))
    drives_s = view.eta_s(vehicles["index"], get_departure_nodes(vehicles), node, free_s, True)
    periods = []
    for vehicle, start_s, drive_s in zip(
        vehicles, (free_s + drives_s).tolist(), drives_s.tolist(), strict=True
    ):
        vehicle_index, break_s, break_duration_s, end_s = vehicle[
            ["index", "break_s", "break_duration_s", "shift_end_s"]
        ].item()
        periods.append(WorkPeriod(vehicle_index, start_s, min(break_s, end_s), drive_s))
        if break_s < end_s:
            periods.append(WorkPeriod(vehicle_index, max(start_s, break_s) + break_duration_s, end_s))
    return [period for period in periods if period.start_s < period.end_s]
