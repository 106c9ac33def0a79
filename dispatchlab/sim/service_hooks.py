"""Extension points through which a service models its customers, drivers and sites."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.sim.clock import JOBS, Clock
from dispatchlab.sim.inputs import Inputs
from dispatchlab.sim.policy_api import Decisions, Terms, View
from dispatchlab.sim.policy_runner import PolicyRunner
from dispatchlab.sim.records import (
    MAX_STORED_DECLINES,
    NONE,
    OPEN,
    PICKUP,
    REJECTED,
    TIME_TOLERANCE_S,
    dropoff,
    pickup,
)
from dispatchlab.sim.state import SimulationState


class JobClosure(NamedTuple):
    """The final status and the reason of a job that is closed without delivery."""

    status: int
    reason: str


class SimulationInterface(Protocol):
    """The part of a simulation that hooks may use."""

    clock: Clock
    state: SimulationState

    def close_job(self, job_index: int, closure: JobClosure) -> None:
        """Close `job_index`, which has not been picked up, with `closure`."""

    def announce_job(self, job_index: int) -> None:
        """Show the open job `job_index` to its policy as a new job."""


class ServiceHooks:
    """Default hooks for `inputs`, under which every job is admitted and every offer accepted.

    Each service overrides the methods for the behaviour that it models.
    """

    notices: Any = None  # What policies see as `view.notices`.
    admits_all_jobs = True  # Whether `admit_job` need not be called. Terms may change it.
    may_decline = False  # Whether `is_offer_accepted` is ever false.
    answer_s = 0.0  # The delay until a decline is known. Meanwhile the job cannot be offered again.
    decline_timeout_s = 120.0  # A job's declines expire if it has no vehicle this long after the last answer.

    def __init__(self, inputs: Inputs) -> None:
        self._network = inputs.network
        self.holds_jobs = bool(inputs.dispatch_delay_s.any())  # Whether `get_hold_s` is ever positive.
        self._visible_s = inputs.jobs["open_s"] + inputs.dispatch_delay_s if self.holds_jobs else None
        self._terms: Terms | None = None
        self._timeout_started_s: dict[int, float] = {}  # The time of each job's last decline.

    def attach_simulation(self, simulation: SimulationInterface) -> None:
        """Store `simulation`. Called once, before the clock starts."""
        self._simulation = simulation
        self._platform = simulation.state.platform

    def build_records(self, is_own_job: Array) -> Any:
        """Return the service's records for the log. `is_own_job` marks its jobs among the simulation's."""
        return None

    # Customers

    def admit_job(self, job_index: int, now_s: float) -> JobClosure | None:
        """Return a closure if `job_index`, which opens at `now_s`, is lost before its policy sees it."""
        return None

    def get_hold_s(self, job_index: int, now_s: float) -> float:
        """Return how long to hide `job_index` from its policy before asking again, or 0 to show it."""
        hold_s = 0.0 if self._visible_s is None else self._visible_s.item(job_index) - now_s
        return hold_s if hold_s > TIME_TOLERANCE_S else 0.0

    def update_estimates(self, view: View) -> None:
        """Update the platform's estimates before a policy decides on `view`."""

    def confirm_bookings(self, policy_runner: PolicyRunner, pickups: list[tuple[int, float]]) -> None:
        """Promise a window around each (job, pickup time) of `pickups`, which `policy_runner` decided."""
        policy_runner.raise_error(
            "it confirmed bookings, which needs rides.riders.bookings.confirm: at_booking"
        )

    def review_plans(self, rows: Array) -> None:
        """Handle the (vehicle, stop) `rows`, which have just become plans."""

    def apply_controls(
        self, policy_runner: PolicyRunner, decisions: Decisions
    ) -> list[tuple[int, float, float]]:
        """Apply the terms and call-ins of `decisions`, and return the new (vehicle, start, end) shifts.

        Invalid controls raise an error through `policy_runner`.
        """
        if decisions.call_ins is not None:
            policy_runner.raise_error("it called vehicles in, which only meals have")
        policy_runner.raise_error("it set terms, which only rides and meals have")

    def _set_terms(self, policy_runner: PolicyRunner, terms: Terms) -> None:
        self.admits_all_jobs = False
        try:
            self._terms = Terms(
                *(np.broadcast_to(np.array(term, float), len(self._network)) for term in terms)
            )
        except TypeError, ValueError:
            policy_runner.raise_error(f"its terms are {terms!r:.80}. Give one value, or one for each node")
        if not all(np.all(np.asarray(term) >= 0) for term in self._terms):
            policy_runner.raise_error("a term is negative or NaN. Give values of zero or more")

    def _compute_fare(self, job: Any, terms: Terms) -> float | JobClosure:
        """Return the fare of `job` under `terms`, or a closure if it is outside their radius."""
        _, radius_m, fee, surge = (np.asarray(term).item(job["origin"]) for term in terms)
        if math.dist(*self._network.points[[job["origin"], job["destination"]]]) > radius_m:
            return JobClosure(REJECTED, "outside the delivery radius")
        return float(job["fare"] * surge + fee)

    # Drivers

    def is_offer_accepted(self, vehicle_index: int, job_index: int) -> bool:
        """Return True if the driver of `vehicle_index` accepts `job_index`."""
        return True

    def filter_declined_jobs(self, rows: Array) -> tuple[Array, dict[int, list[int]]]:
        """Return the (vehicle, stop) `rows` without the declined jobs, and the jobs that each vehicle
        declined.

        A driver accepts or declines all the new jobs of a plan together, based on the first.
        """
        status = self._platform.jobs["status"]
        vehicle_count = len(self._platform.vehicles)
        stops = self._platform.stops
        offers: dict[int, list[int]] = {}
        for vehicle_index, stop_id in rows.tolist():
            # `set_plans` reports a vehicle or a stop that does not exist.
            is_in_range = 0 <= vehicle_index < vehicle_count and 0 <= stop_id < len(stops)
            if (
                is_in_range
                and stops["kind"].item(stop_id) == PICKUP
                and status.item(job_index := stops["job"].item(stop_id)) == OPEN
            ):
                offers.setdefault(vehicle_index, []).append(job_index)
        declined = {
            vehicle_index: jobs
            for vehicle_index, jobs in offers.items()
            if not self.is_offer_accepted(vehicle_index, jobs[0])
        }
        for vehicle_index, jobs in declined.items():
            self.record_declines([vehicle_index], jobs)
        if declined:
            declined_rows = {
                (vehicle_index, stop_id)
                for vehicle_index, jobs in declined.items()
                for stop_id in (*map(pickup, jobs), *map(dropoff, jobs))
            }
            rows = rows[[tuple(row) not in declined_rows for row in rows.tolist()]]
            # An emptied plan still replaces the old one.
            is_busy = self._platform.vehicles["first_stop"] != NONE
            emptied = [
                (vehicle_index, NONE)
                for vehicle_index in declined
                if is_busy[vehicle_index] and vehicle_index not in rows[:, 0]
            ]
            rows = np.vstack([rows, *emptied])
        return rows, declined

    def resolve_offers(self, view: View, offers: Array) -> list[tuple[int, int]]:
        """Return the accepted pairs among the (vehicle, job) `offers` that were decided on `view`.

        Every driver responds, and gets at most one job.
        """
        vehicle_by_job: dict[int, int] = {}
        matched_vehicles = set()
        for vehicle_index, job_index in offers.tolist():
            if not self.is_offer_accepted(vehicle_index, job_index):
                self.record_declines([vehicle_index], [job_index])
            elif job_index not in vehicle_by_job and vehicle_index not in matched_vehicles:
                vehicle_by_job[job_index] = vehicle_index
                matched_vehicles.add(vehicle_index)
        return [(vehicle_index, job_index) for job_index, vehicle_index in vehicle_by_job.items()]

    def record_declines(self, vehicles: Iterable[int], jobs: Iterable[int]) -> None:
        """Make each of `vehicles` ineligible for each of `jobs`, until the job's declines expire."""
        declines = self._platform.jobs["declines"]
        for job_index in jobs:
            for vehicle_index in vehicles:
                self._platform.declined_by[job_index, declines[job_index] % MAX_STORED_DECLINES] = (
                    vehicle_index
                )
                declines[job_index] += 1
            self._timeout_started_s[job_index] = now_s = self._simulation.clock.now
            expiry_s = now_s + self.answer_s + self.decline_timeout_s
            self._simulation.clock.call_at(expiry_s, JOBS, self._expire_declines, job_index, now_s)

    def _expire_declines(self, job_index: int, started_s: float) -> None:
        if self._timeout_started_s.get(job_index) != started_s:
            return
        del self._timeout_started_s[job_index]
        if self._platform.jobs["status"].item(job_index) == OPEN:
            self._platform.declined_by[job_index] = NONE
            self.reset_answers(job_index)
            self._simulation.announce_job(job_index)

    def reset_answers(self, job_index: int) -> None:
        """Make the answers to later offers of `job_index` independent of the earlier ones."""

    def check_moves(self, policy_runner: PolicyRunner, rows: Array) -> None:
        """Raise an error through `policy_runner` if the (vehicle, node) `rows` violate a service rule."""

    # Sites

    def record_queued_stop(self, vehicle_index: int, stop: Any, queued_s: float, wait_s: float) -> None:
        """Handle `stop`, which `vehicle_index` now starts after queueing from `queued_s` for `wait_s`."""
