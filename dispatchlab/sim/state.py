"""The state that simulation kernels operate on: the platform's state and the hidden ground truth."""

from typing import Any, NamedTuple

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.runtime.prefetch import create_aligned_records, create_padded_dtype
from dispatchlab.sim.arrival_tree import create_arrival_tree
from dispatchlab.sim.driving_hours import DrivingLimits
from dispatchlab.sim.eta_cache import create_eta_cache
from dispatchlab.sim.inputs import Cutoff, Fleet, Inputs
from dispatchlab.sim.linked_lists import create_linked_lists
from dispatchlab.sim.loads import (
    DIMENSION_SUFFIXES,
    NO_LOAD,
    add_loads,
    are_within_capacity,
    get_size,
    set_load_change,
    stack_loads,
)
from dispatchlab.sim.notifications import Notifications, create_notifications
from dispatchlab.sim.platform_state import PlatformState, QueueForecast
from dispatchlab.sim.records import (
    ASSIGNED,
    DROPOFF,
    EDGE_OBSERVATION,
    ENTRY,
    EXPIRED,
    MAX_STORED_DECLINES,
    NONE,
    OPEN,
    PICKUP,
    REASONS,
    REJECTED,
    STOP,
    VEHICLE,
    get_dropoff,
    get_pickup,
)
from dispatchlab.sim.traffic import Traffic

ROUTE_WINDOW = 128  # Edges kept per vehicle. The rest of a longer route is found again when it is needed.
WHEEL_SLOTS = 4096
SLOTS_PER_S = 32
JOURNAL_BATCH = 2**16
POOLED_STOPS_PER_VEHICLE = 8

# The first cache line has all that changes at a junction, unless edges are observed.
MOTION = create_padded_dtype(
    [
        ("due_s", "f8"),  # The true time at which it can leave its node.
        ("at_node_s", "f8"),  # The true time at which it reaches its node, or ends its last stop there.
        ("step", "i8"),  # The next edge in its route window.
        ("leg", ENTRY),
        ("arrive_s", "f8"),  # The true time at which it will reach its target.
        ("busy_since_s", "f8"),
        ("unobserved_s", "f8"),  # The duration of its current edge, until the platform observes it.
        ("unobserved_edge", "i8"),
        ("goal", "i8"),  # Its destination. Its target is an earlier node if it must rest on the way.
        ("plan_decision", "i8"),  # The last decision that gave it a plan.
    ]
)

# The time at which a job is closed with `status` and `reason`, unless it has passed `last_status`.
_CUTOFF = np.dtype(
    [("time_s", "f8"), ("job", "i4"), ("reason", "i2"), ("status", "i1"), ("last_status", "i1")]
)

# Indices in SimulationState.counters.
(
    ENTRY_COUNT,
    OPENED_JOB_COUNT,
    CLOSED_JOB_COUNT,
    CUTOFF_COUNT,
    WHEEL_TICK,
    DECISION_COUNT,
    ERROR_VEHICLE,
    ERROR_JOB,
) = range(8)


class SimulationState(NamedTuple):
    """All mutable arrays of one run. Policies see only `platform`."""

    platform: PlatformState
    traffic: Traffic
    truth: Array  # TRUTH records, or none if no job time is hidden.
    breaks: Array  # ROSTERED_BREAK records.
    motion: Array
    routes: Array
    arrivals: Array  # A tree of the times at which vehicles next reach a stop or end a move.
    cutoffs: Array  # In order of time.
    fits_fleet: Array  # By job: whether any vehicle is large enough.
    has_queues: bool  # Whether a stop may need a resource.
    notifications: Notifications
    now_s: Array  # One element: the time of the last event.
    wheel: Array  # A timing wheel: linked lists of moving vehicles, by the time of their next junction.
    journal: Array  # ENTRY records that the simulation has not yet flushed.
    counters: Array
    stop_decisions: Array  # For each stop, the last decision that listed it.
    stop_owner: Array  # For each stop with no job, the vehicle that may have it in its plan, or NONE.
    route: Array  # Scratch.
    plan: Array  # Scratch.
    released: Array  # Scratch.
    due_vehicles: Array  # Scratch.


def create_simulation_state(
    inputs: Inputs, policy_count: int, has_eta: bool, reasons: dict[str, int]
) -> SimulationState:
    """Return the initial state for `inputs` and `policy_count` policies, with an ETA cache if `has_eta`.

    `reasons` has the code of each reason for closing a job, and gains those of the cutoffs.
    """
    network = inputs.network
    fleet = inputs.fleet
    jobs = inputs.jobs.copy()
    vehicles = _create_vehicle_records(fleet)
    stops = np.zeros(2 * len(jobs) + POOLED_STOPS_PER_VEHICLE * len(vehicles), STOP)
    stops["job"][2 * len(jobs) :] = NONE
    fill_stops(jobs, stops, np.arange(len(jobs)))
    platform = PlatformState(
        router=network.router,
        cells=network.cells,
        jobs=jobs,
        stops=stops,
        vehicles=vehicles,
        queues=create_linked_lists(len(jobs), policy_count),
        nearby=create_linked_lists(len(vehicles), 2 * len(network.cells.nearest)),
        edge_observations=np.zeros(
            len(network.router.edges) * (has_eta or inputs.streams.is_training_replication), EDGE_OBSERVATION
        ),
        declined_by=np.empty((len(jobs), MAX_STORED_DECLINES), np.int32),
        eta_cache=create_eta_cache(len(vehicles) if has_eta else None),
        queue_forecast=QueueForecast(np.empty(0), np.empty(0, np.int64), np.empty(0)),
        hours=DrivingLimits(*map(float, inputs.hours)),
        min_slowness=float(vehicles["slowness"].min()) if len(vehicles) else 1.0,
        strict=inputs.strict,
        has_docks=inputs.has_docks,
        has_duty_limits=fleet.returns_to_depot or len(fleet.breaks) > 0,
    )
    state = SimulationState(
        platform=platform,
        traffic=inputs.traffic,
        truth=inputs.truth.copy(),
        breaks=fleet.breaks.copy(),
        motion=create_aligned_records(len(vehicles), MOTION),
        routes=np.zeros((len(vehicles), ROUTE_WINDOW), np.int32),
        arrivals=create_arrival_tree(len(vehicles)),
        cutoffs=_merge_cutoffs(inputs, reasons),
        fits_fleet=check_fleet_capacity(jobs, fleet),
        has_queues=bool(inputs.resources),
        notifications=create_notifications(
            np.bincount(jobs["policy_index"], minlength=policy_count) > 0, len(vehicles), inputs.window.end_s
        ),
        now_s=np.full(1, inputs.window.lead_in_start_s, float),
        wheel=create_linked_lists(len(vehicles), WHEEL_SLOTS),
        # No kernel writes more than one leg and one busy period per vehicle.
        journal=np.zeros(JOURNAL_BATCH + 2 * len(vehicles), ENTRY),
        counters=np.zeros(ERROR_JOB + 1, np.int64),
        stop_decisions=np.zeros(len(stops), np.int64),
        stop_owner=np.full(len(stops), NONE, np.int32),
        route=np.zeros(len(network), np.int32),
        plan=np.empty(len(stops), STOP),
        due_vehicles=np.empty(len(vehicles), np.int64),
        released=np.zeros(len(jobs), np.int32),
    )
    start_s = min(inputs.window.lead_in_start_s, 0.0)  # A simulated lead-in may precede time zero.
    state.counters[WHEEL_TICK] = np.floor(start_s * SLOTS_PER_S)
    state.motion[["due_s", "at_node_s", "busy_since_s"]] = start_s
    vehicles[["at_s", "free_s", "stopped_s"]] = start_s
    return state


def _merge_cutoffs(inputs: Inputs, reasons: dict[str, int]) -> Array:
    parts = []
    for cutoff in (*inputs.cutoffs, Cutoff(inputs.jobs["pickup_by_s"], REJECTED, REASONS[EXPIRED])):
        jobs = np.flatnonzero(np.isfinite(cutoff.at_s))
        part = np.empty(len(jobs), _CUTOFF)
        part["time_s"] = cutoff.at_s[jobs]
        part["job"] = jobs
        part["reason"] = reasons.setdefault(cutoff.reason, len(reasons))
        part["status"] = cutoff.status
        part["last_status"] = ASSIGNED if cutoff.even_if_assigned else OPEN
        parts.append(part)
    cutoffs = np.concatenate(parts)
    return cutoffs.take(np.argsort(cutoffs["time_s"], kind="stable"))


def check_fleet_capacity(jobs: Array, fleet: Fleet) -> Array:
    """Return whether each of `jobs` fits some vehicle of `fleet` in every dimension."""
    sizes = stack_loads(jobs, "size")
    fits = np.zeros(len(jobs), bool)
    for capacity in set(map(tuple, fleet.capacities.tolist())):
        fits |= are_within_capacity(sizes, np.array(capacity))
    return fits


def _create_vehicle_records(fleet: Fleet) -> Array:
    vehicles = create_aligned_records(len(fleet.ids), VEHICLE)
    vehicles["index"] = np.arange(len(vehicles))
    vehicles["node"] = vehicles["free_node"] = fleet.start_nodes
    vehicles["target"] = vehicles["first_stop"] = vehicles["reserved_node"] = NONE
    vehicles["slowness"] = fleet.slowness
    vehicles["depot"] = fleet.start_nodes if fleet.returns_to_depot else NONE
    vehicles["break_s"] = np.inf
    vehicles["break_duration_s"] = fleet.break_duration_s
    vehicle_indices, break_indices = np.unique(fleet.breaks["vehicle"], return_index=True)
    vehicles["break_index"][vehicle_indices] = break_indices
    vehicles["break_s"][vehicle_indices] = fleet.breaks["due_s"][break_indices]
    vehicles["kind"] = np.searchsorted(fleet.kinds, fleet.type_names)
    for suffix, capacity in zip(DIMENSION_SUFFIXES, fleet.capacities.T, strict=True):
        vehicles["capacity" + suffix] = capacity
    return vehicles


@kernel
def reset_stop(stop: Any, stop_id: int, kind: int, node: int, job_index: int) -> None:
    """Make `stop` an unplanned stop with `stop_id`, `kind`, `node` and `job_index`. Its times are not set."""
    stop.id = stop_id
    stop.kind = kind
    stop.node = node
    stop.job = job_index
    stop.next = stop.site = stop.previous_node = stop.quoted_from = NONE
    stop.starts_visit = True
    stop.is_delayed = False
    stop.eta_ratio = 1.0
    stop.planned_s = np.nan
    stop.max_detour_s = np.inf


@kernel
def fill_stops(jobs: Array, stops: Array, job_indices: Array) -> None:
    """Initialise the two `stops` of each of `job_indices` from `jobs`. These jobs must be in no plan."""
    for job_index in job_indices:
        job = jobs[job_index]
        pickup = get_pickup(stops, job_index)
        dropoff = get_dropoff(stops, job_index)
        reset_stop(pickup, 2 * job_index, PICKUP, job.origin, job_index)
        reset_stop(dropoff, pickup.id + 1, DROPOFF, job.destination, job_index)
        pickup.site = job.site
        pickup.approach_s = job.pickup_approach_s
        dropoff.approach_s = job.dropoff_approach_s
        pickup.earliest_s = job.ready_s
        dropoff.earliest_s = max(job.ready_s, job.dropoff_from_s)
        pickup.latest_s = job.pickup_by_s
        dropoff.latest_s = job.dropoff_by_s
        dropoff.max_detour_s = job.max_detour_s
        pickup.service_s = job.loading_s
        dropoff.service_s = job.unloading_s
        set_load_change(pickup, get_size(job))
        set_load_change(dropoff, add_loads(NO_LOAD, get_size(job), -1.0))


@inline_kernel
def allocate_journal_entry(state: SimulationState) -> int:
    """Reserve the next entry in the journal of `state`, and return its index."""
    entry_index: int = state.counters[ENTRY_COUNT]
    state.counters[ENTRY_COUNT] += 1
    return entry_index
