"""The interface between the simulation and a policy: `decide(view) -> decisions`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from dispatchlab.roads.network import Network
from dispatchlab.runtime.bounds import check_indices, check_times
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import specialise_kernel
from dispatchlab.runtime.pinned import pin_tuple
from dispatchlab.sim.platform_state import (
    PlatformState,
    copy_job_queue,
    mark_ineligible_pairs,
    store_predicted_etas,
)
from dispatchlab.sim.random_streams import RandomStreams
from dispatchlab.sim.records import LEG, NONE
from dispatchlab.sim.stop_choice import set_job_stops
from dispatchlab.sim.walking import WALK

Pairs = Iterable[tuple[int, int]] | Array


class Terms(NamedTuple):
    """Terms for new customers. Each field has one value, or one for each origin node."""

    extra_promise_s: Array | float = 0.0
    radius_m: Array | float = np.inf
    fee: Array | float = 0.0
    surge: Array | float = 1.0  # Multiplies the fare.


@dataclass(frozen=True, slots=True)
class Stop:
    """A stop with no job, for a plan: the vehicle drives to `node` and stays for `duration_s`."""

    kind: Literal["depot", "break", "charge"]
    node: int
    duration_s: float = 0.0
    earliest_s: float = -np.inf
    latest_s: float = np.inf


class Charge(NamedTuple):
    """An order for `vehicle` to drive to `station` once it has no plan, and to charge to `target_soc`.

    From `release_soc` on, a job may cut the charging short. By default none may. A `station` of None cancels
    the vehicle's order.
    """

    vehicle: int
    station: int | None
    target_soc: float = 0.8
    release_soc: float = 1.0


@dataclass(slots=True)
class Decisions:
    """The actions that a policy requests. They are applied in the order of these fields."""

    plans: Mapping[int, Sequence[int | Stop]] | Array | None = None
    """Replacement plans: each vehicle's stops, or (vehicle, stop) rows. An omitted job is reopened."""
    assignments: Pairs | None = None
    """(vehicle, job) pairs. The job's pickup and drop-off are appended to the vehicle's plan."""
    offers: Pairs | None = None
    """(vehicle, job) pairs. A job goes to the first of them who accepts, or whom its shipper hires."""
    moves: Pairs | None = None
    """(vehicle, node) pairs, for vehicles with no job."""
    rejections: Mapping[int, str] | None = None
    """Open jobs to reject, each with a reason for the log."""
    terms: Terms | None = None
    """Rides and meals: what new customers are offered from now on."""
    call_ins: Iterable[int] | None = None
    """Meals: vehicles that are on call, to start a shift."""
    confirmations: Mapping[int, float] | None = None
    """Rides, applied first: open jobs to promise a pickup window, each with its expected pickup time."""
    reservations: Mapping[int, tuple[int, float] | None] | None = None
    """Applied first: the (node, time) at which each vehicle is needed after its plan, or None for nowhere.

    A move that would make the vehicle late is ignored, and any other is reported in `View.freed`.
    """
    charges: Iterable[Charge] | None = None
    """Electric fleets: vehicles to send to stations. An order replaces the vehicle's earlier one."""


class DemandPredictor(Protocol):
    """Forecasts demand at each node."""

    def expected_jobs(self, view: View, horizon_s: float) -> Array:
        """Return the expected number of jobs that start at each node of `view` within `horizon_s`.

        A predictor may also define `expected_arrivals`: how many of those jobs end at each node within
        `horizon_s`.
        """


class AcceptancePredictor(Protocol):
    """Predicts whether drivers accept offers."""

    def chances(self, view: View, vehicles: Array, jobs: Array) -> Array:
        """Return the probability that each of `vehicles` of `view` accepts its item of `jobs`."""


class ValuePredictor(Protocol):
    """Estimates a vehicle's future earnings."""

    def worth(self, nodes: Array, time_s: Array, since_s: float) -> Array:
        """Return the future earnings of a vehicle that is free at `nodes` at `time_s`, discounted to
        `since_s`.
        """

    def discounted(self, fares: Array, start_s: Array, end_s: Array, since_s: float) -> Array:
        """Return `fares`, earned uniformly from `start_s` to `end_s`, discounted to `since_s`."""


class StageTimes(NamedTuple):
    """Predicted durations in seconds, with one value per order."""

    kitchen_s: Array  # From `open_s` until it is ready.
    doubt_s: Array  # The typical error of `kitchen_s`.
    handover_s: Array
    promise_s: Array | None = None  # The 90th percentile of the time from `open_s` to drop-off.


class DeliveryPredictor(Protocol):
    """Predicts the duration of each stage of a meal delivery."""

    def stage_times(self, view: View, jobs: Array, promise: bool) -> StageTimes:
        """Return the times of `jobs`, newly opened in `view`. `promise_s` is required if `promise`."""


class EtaPredictor(Protocol):
    """Predicts travel times."""

    def travel_s(self, view: View, legs: Array) -> Array:
        """Return the predicted duration of each LEG record in `legs`, given `view`."""


class Predictors(NamedTuple):
    """The predictors that are available to a service's policies."""

    demand: DemandPredictor
    delivery_time: DeliveryPredictor | None = None
    eta: EtaPredictor | None = None  # With none, the network's own times are used.
    # These are present only for a policy that lists them in its `needs`.
    acceptance: AcceptancePredictor | None = None
    value: ValuePredictor | None = None
    truck_push: Any = None


class View[Notices = Any]:
    """The platform's current state. Its arrays are live and read-only: copy what you keep."""

    def __init__(
        self,
        platform: PlatformState,
        policy_index: int,
        network: Network,
        predictors: Predictors,
        streams: RandomStreams,
        notices: Notices,
    ) -> None:
        self.board = platform
        self.pinned_platform = pin_tuple(platform)
        """`board` as a pinned tuple, which is much faster to pass to kernels."""
        self.policy_index = policy_index
        self.service = 0
        """The `service` of this policy's jobs. Where a fleet is shared, `jobs` has another's too."""
        self.notices = notices
        """Public service data: open apps for rides, trucks' records for freight."""
        self.charging: Any = None
        """The states of charge and the stations' queues, or None if no vehicle has a battery."""
        self.network = network
        self.predictors = predictors
        self.dice = streams
        self.vehicles = platform.vehicles
        self.now_s = 0.0
        self.job_count = 0
        self.new_jobs: list[int] = []
        """This policy's jobs that have opened since it last decided."""
        self.freed: list[int] = []
        """Vehicles that have since started a shift, ended a plan, or lost or declined a job."""
        self._open_job_buffer = np.empty(len(platform.jobs), np.int64)
        self._copy_job_queue = specialise_kernel(
            copy_job_queue, self.pinned_platform, 0, self._open_job_buffer
        )
        self._get_request_count = platform.eta_cache.counters["request_count"].item
        if predictors.eta:
            self._store_predicted_etas = specialise_kernel(
                store_predicted_etas, self.pinned_platform, np.empty(0)
            )

    @property
    def jobs(self) -> Array:
        """Every job so far, closed ones included."""
        return self.board.jobs[: self.job_count]

    @property
    def open_jobs(self) -> Array:
        """This policy's jobs that have no vehicle, oldest first."""
        job_count = self._copy_job_queue(self.pinned_platform, self.policy_index, self._open_job_buffer)
        return self._open_job_buffer[:job_count].copy()

    @property
    def idle_vehicles(self) -> Array:
        """Vehicles on shift with no job. Some may be moving. Those that must go on charging are left out."""
        is_idle = self.vehicles["on_shift"] & (self.vehicles["job_count"] == 0)
        return np.flatnonzero(is_idle & ~self.charging.is_held if self.charging else is_idle)

    def may_take(self, vehicles: ArrayLike, jobs: ArrayLike) -> Array:
        """Return whether each of `vehicles` is eligible for each of `jobs`. Arguments broadcast.

        An eligible vehicle has the job's type and capacity, serves no other service, has not declined the
        job, and has the charge for it.
        """
        vehicles = check_indices(vehicles, len(self.vehicles), "vehicles")
        pairs = np.broadcast_arrays(vehicles, check_indices(jobs, self.job_count, "jobs"))
        is_ineligible = np.empty(pairs[0].shape, bool)
        mark_ineligible_pairs(
            self.pinned_platform, pairs[0].flatten(), pairs[1].flatten(), is_ineligible.reshape(-1)
        )
        return ~is_ineligible

    def plan(self, vehicle: int) -> list[int]:
        """Return the ids of the remaining stops of `vehicle`."""
        if not 0 <= vehicle < len(self.vehicles):
            raise IndexError(f"vehicles run from 0 to {len(self.vehicles) - 1}, not {vehicle}")
        stops = []
        next_stop_ids = self.board.stops["next"]
        stop_id = self.vehicles["first_stop"].item(vehicle)
        while stop_id != NONE:
            stops.append(stop_id)
            stop_id = next_stop_ids.item(stop_id)
        return stops

    def list_stop_options(self, job: int) -> tuple[Array, Array]:
        """Return the pickup stops and the drop-off stops that `job` may be given, nearest first.

        Each has a `node`, `walk_m` and `walk_s`. There are none for a job that is served at its doors, or
        that has ever been assigned or confirmed.
        """
        walk = self._get_walk(job)
        options = self.board.walking.options
        if not walk["may_change_stops"]:
            return options[:0], options[:0]
        return (
            options[walk["first_pickup"] : walk["end_pickup"]],
            options[walk["first_dropoff"] : walk["end_dropoff"]],
        )

    def set_stops(self, job: int, pickup_node: int, dropoff_node: int) -> None:
        """Move the ends of `job` to `pickup_node` and `dropoff_node`, two different stops among its options.

        Its record changes at once. The rider leaves the door now, or when ready if that is later.
        """
        pickups, dropoffs = (options["node"].tolist() for options in self.list_stop_options(job))
        if pickup_node not in pickups or dropoff_node not in dropoffs or pickup_node == dropoff_node:
            raise ValueError(
                f"job {job} may be picked up at the nodes {pickups} and dropped off at another of "
                f"{dropoffs}, not at {pickup_node!r} and {dropoff_node!r}"
            )
        walk = self._get_walk(job)
        indices = (
            int(walk["first_pickup"]) + pickups.index(pickup_node),
            int(walk["first_dropoff"]) + dropoffs.index(dropoff_node),
        )
        set_job_stops(self.pinned_platform, int(job), indices, float(self.now_s))

    def _get_walk(self, job: int) -> Any:
        job = int(check_indices(job, self.job_count, "jobs"))
        walks = self.board.walking.walks
        return walks[job] if len(walks) else np.zeros((), WALK)

    def reach_s(self, vehicles: ArrayLike, nodes: ArrayLike) -> Array:
        """Return when each of `vehicles` would reach its item of `nodes` if it were sent now."""
        records = self.vehicles[check_indices(vehicles, len(self.vehicles), "vehicles")]
        depart_s = np.maximum(self.now_s, records["at_s"])
        return np.asarray(
            depart_s + self.eta_s(vehicles, records["node"], nodes, depart_s, records["aboard"] == 0)
        )

    def eta_s(
        self,
        vehicles: ArrayLike,
        origins: ArrayLike,
        destinations: ArrayLike,
        depart_s: ArrayLike,
        empty: ArrayLike = False,
    ) -> Array:
        """Return the predicted duration of each drive, from the scenario's ETA predictor.

        `vehicles` drive from `origins` to `destinations` at `depart_s`. `empty` is true for a drive with
        nothing aboard. Arguments broadcast.
        """
        slowness = self.vehicles["slowness"][check_indices(vehicles, len(self.vehicles), "vehicles")]
        depart_s = check_times(depart_s, "depart_s")
        base_s = self.network.get_base_time_s(origins, destinations) * slowness
        table_s = self.network.compute_arrival_s(depart_s, base_s) - depart_s
        if self.predictors.eta is None or not table_s.size:
            return np.asarray(table_s)
        legs = np.zeros(table_s.shape, LEG)
        for field, values in zip(
            LEG.names or (), (origins, destinations, vehicles, empty, slowness, depart_s), strict=True
        ):
            legs[field] = values
        return np.where(
            table_s > 0,
            self._predict_travel_s(self.predictors.eta, legs.ravel()).reshape(legs.shape),
            table_s,
        )

    def resolve_eta_requests(self) -> None:
        """Predict the legs that kernels have requested in `board.eta_cache`, and store the results."""
        if (request_count := self._get_request_count()) and (predictor := self.predictors.eta):
            self._store_predicted_etas(
                self.pinned_platform,
                self._predict_travel_s(predictor, self.board.eta_cache.requests[:request_count]),
            )

    def _predict_travel_s(self, predictor: EtaPredictor, legs: Array) -> Array:
        return np.array(predictor.travel_s(self, legs), float)


class Policy(Protocol):
    """Called on each new job and each freed vehicle or, if it has an `every` in seconds, at that period.

    It may also define `on_run_start(view)` and `on_run_end(view)`, which are each called once in a run.
    """

    def decide(self, view: View) -> Decisions | None:
        """Return the decisions for the state in `view`, or None to change nothing."""
