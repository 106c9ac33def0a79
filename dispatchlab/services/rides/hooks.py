"""Simulation hooks for rides: riders accept or refuse a fare and a wait, and drivers an offer."""

from dataclasses import dataclass

import numpy as np

from dispatchlab.predictors.acceptance import OfferResponses
from dispatchlab.runtime.cache import Array, make_read_only
from dispatchlab.runtime.compiled import specialise_kernel
from dispatchlab.runtime.pinned import pin_tuple
from dispatchlab.services.rides.app_sessions import Apps, Ordering, Sessions
from dispatchlab.services.rides.drivers import (
    OFFER_FEATURES,
    Drivers,
    OfferContext,
    compute_acceptance_probability,
    draw_driver_preferences,
    fill_offer_features,
    will_accept,
)
from dispatchlab.services.rides.riders import Riders
from dispatchlab.sim.clock import JOBS
from dispatchlab.sim.inputs import Fleet, Inputs
from dispatchlab.sim.policy_api import Decisions
from dispatchlab.sim.policy_runner import PolicyRunner
from dispatchlab.sim.random_streams import mix_keys
from dispatchlab.sim.records import ASSIGNED, CANCELLED, FARE_REJECTED, NONE, PICKUP, REASONS, pickup
from dispatchlab.sim.service_hooks import JobClosure, ServiceHooks, SimulationInterface

REFUSALS = _FARE_REASON, _WAIT_REASON = REASONS[FARE_REJECTED], "put off by the wait"
_TOLERANCE_SPREAD = 0.5


@dataclass(frozen=True, eq=False, kw_only=True)
class RideInputs(Inputs):
    """Simulation inputs, with each rider's random key, expected fare and app session."""

    keys: Array
    usual_fares: Array  # What each rider expects to pay.
    reference_fare: float  # The fare of a short urban ride, with which drivers compare an offer.
    ordering: Ordering | None = None
    sessions: Sessions | None = None
    confirmed_window_s: float | None = None  # The length of a promised pickup window, if bookings get one.

    PER_JOB = ("keys", "usual_fares")

    @property
    def job_keys(self) -> Array:
        return self.keys


class RideNotices:
    """What a ride policy finds in `view.notices`."""

    apps: Apps | None = None
    offer_context: OfferContext
    fleet: Fleet  # The roster: start nodes, shifts and breaks.
    confirms_bookings: bool  # Whether riders expect `Decisions.confirmations`.

    def traits(self, vehicles: Array, jobs: Array) -> Array:
        """Return the features of each offer of `jobs` to `vehicles`, as a [pair, feature] array.

        They are the km to the pickup, log2 of the fare over the reference fare, and the cosine towards home.
        """
        fill_offer_features(
            self.offer_context, vehicles, jobs, traits := np.empty((len(jobs), len(OFFER_FEATURES)))
        )
        return traits


class RideHooks(ServiceHooks):
    """Applies the behaviour of `riders`, and of `drivers` if given, to a run on `inputs`."""

    def __init__(self, inputs: RideInputs, riders: Riders, drivers: Drivers | None) -> None:
        super().__init__(inputs)
        self._inputs = inputs
        self._riders = riders
        self._drivers = drivers
        self.notices = RideNotices()
        self.notices.fleet = Fleet._make(
            make_read_only(field) if isinstance(field, np.ndarray) else field for field in inputs.fleet
        )
        self.notices.confirms_bookings = inputs.confirmed_window_s is not None
        self.may_decline = drivers is not None
        self.answer_s = drivers.answer if drivers else 0.0
        self._answers: list[tuple[int, int, bool]] = []
        self._features = [np.empty((0, len(OFFER_FEATURES)))]
        self.admits_all_jobs = not (inputs.jobs["fare"] > inputs.usual_fares).any()
        # The share who pay r times the usual fare is r to the power of minus the elasticity.
        with np.errstate(all="ignore"):
            self._max_fare = inputs.usual_fares * np.exp(
                inputs.streams.exponential("pays", inputs.keys) / riders.fare_elasticity
            )
        self._max_wait_s = None
        if riders.wait_tolerance < np.inf:
            self._max_wait_s = riders.wait_tolerance * inputs.streams.draw_factors(
                "waits", inputs.keys, _TOLERANCE_SPREAD
            )

    def attach_simulation(self, simulation: SimulationInterface) -> None:
        super().attach_simulation(simulation)
        inputs = self._inputs
        platform = self._platform
        if inputs.sessions:
            self.notices.apps = Apps(inputs.sessions, simulation.clock)
        homes = inputs.fleet.start_nodes.astype(np.int64)
        self.notices.offer_context = OfferContext(
            platform.jobs, platform.vehicles, inputs.network.points, homes, inputs.reference_fare
        )
        if self._drivers:
            preferences = draw_driver_preferences(self._drivers, len(homes), inputs.keys, inputs.streams)
            self._job_keys = preferences.job_keys
            self._pinned = pin_tuple(self.notices.offer_context), pin_tuple(preferences)
            self._will_accept = specialise_kernel(will_accept, *self._pinned, 0, 0)

    def build_records(self, is_own_job: Array) -> OfferResponses | None:
        if not self._drivers:
            return None
        vehicle_indices, job_indices, accepted = np.array(self._answers, np.int64).reshape(-1, 3).T
        is_measured = self._platform.jobs["ready_s"][job_indices] >= self._inputs.window.start_s
        return OfferResponses(vehicle_indices, accepted > 0, is_measured, np.concatenate(self._features))

    # Riders

    def admit_job(self, job_index: int, now_s: float) -> JobClosure | None:
        record = self._platform.jobs[job_index]
        if isinstance(
            price := self._compute_fare(record, self._terms) if self._terms else record["fare"], JobClosure
        ):
            return price
        record["fare"] = price
        return JobClosure(CANCELLED, _FARE_REASON) if price > self._max_fare[job_index] else None

    def confirm_bookings(self, policy_runner: PolicyRunner, pickups: list[tuple[int, float]]) -> None:
        """Centre a window on each (job, time) of `pickups`, as far as the job's own limits allow.

        An error is raised through `policy_runner` if riders expect no confirmation.
        """
        if (window_s := self._inputs.confirmed_window_s) is None:
            return super().confirm_bookings(policy_runner, pickups)
        for job_index, pickup_s in pickups:
            job = self._platform.jobs[job_index]
            stop = self._platform.stops[pickup(job_index)]
            start_s = max(job["ready_s"], min(pickup_s - window_s / 2, job["pickup_by_s"] - window_s))
            job["confirmed_from_s"] = stop["earliest_s"] = start_s
            job["pickup_by_s"] = stop["latest_s"] = min(job["pickup_by_s"], start_s + window_s)
            job["quoted_pickup_s"] = pickup_s
        if self._max_wait_s is not None:  # Riders answer once the rest of the decision has been applied.
            clock = self._simulation.clock
            clock.call_at(clock.now, JOBS, self._review_quotes, [job_index for job_index, _ in pickups])
        return None

    def review_plans(self, rows: Array) -> None:
        """Cancel each job in the (vehicle, stop) `rows` whose quoted wait exceeds its tolerance."""
        if self._max_wait_s is not None:
            jobs = self._platform.jobs
            stops = self._platform.stops[rows[rows[:, 1] != NONE, 1]]
            job_indices = stops["job"][stops["kind"] == PICKUP]
            self._review_quotes(job_indices[np.isnan(jobs["confirmed_from_s"][job_indices])].tolist())

    def _review_quotes(self, job_indices: list[int]) -> None:
        assert self._max_wait_s is not None
        jobs = self._platform.jobs
        for job_index in job_indices:
            wait_s = jobs["quoted_pickup_s"].item(job_index) - jobs["ready_s"].item(job_index)
            if wait_s > self._max_wait_s[job_index] and jobs["status"].item(job_index) <= ASSIGNED:
                self._simulation.close_job(job_index, JobClosure(CANCELLED, _WAIT_REASON))

    def apply_controls(
        self, policy_runner: PolicyRunner, decisions: Decisions
    ) -> list[tuple[int, float, float]]:
        if decisions.terms is None or decisions.call_ins is not None:
            return super().apply_controls(policy_runner, decisions)
        self._set_terms(policy_runner, decisions.terms)
        if np.any(decisions.terms.extra_promise_s):
            policy_runner.raise_error("it lengthened the promised time, which only meals have")
        return []

    # Drivers

    def is_offer_accepted(self, vehicle_index: int, job_index: int) -> bool:
        if not self._drivers:
            return True
        self._answers.append(
            (vehicle_index, job_index, accepted := self._will_accept(*self._pinned, vehicle_index, job_index))
        )
        if self._inputs.streams.is_training_replication:
            self._features.append(self.notices.traits(np.array([vehicle_index]), np.array([job_index])))
        return accepted

    def reset_answers(self, job_index: int) -> None:
        self._job_keys[job_index] = mix_keys(self._job_keys[job_index], 0)[0] | np.uint64(1)

    def compute_true_probabilities(self, vehicles: Array, jobs: Array) -> Array:
        """Return the true acceptance probability of each offer of `jobs` to `vehicles`."""
        pairs = zip(vehicles.tolist(), jobs.tolist(), strict=True)
        return np.array([compute_acceptance_probability(*self._pinned, *pair) for pair in pairs])
