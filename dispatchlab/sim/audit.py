"""Invariants of every simulation, checked on the log alone after each run."""

from collections.abc import Iterator

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.runtime.errors import AuditError
from dispatchlab.sim.duty_audit import check_duties
from dispatchlab.sim.loads import DIMENSION_SUFFIXES, get_size
from dispatchlab.sim.log import Log
from dispatchlab.sim.records import DELIVERED, NO_REASON, NONE, UNFINISHED
from dispatchlab.sim.shifts import find_active_shifts
from dispatchlab.sim.traffic import MIN_SLOWDOWN

_TOLERANCE = 1e-4

RuleViolations = Iterator[tuple[str, Array]]


def audit_log(log: Log) -> None:
    """Raise AuditError for the first invariant that `log` violates."""
    fleet_ids = log.inputs.fleet.ids
    for violations, subject, get_id in (
        (_check_jobs(log), "job", log.inputs.job_ids.__getitem__),
        (_check_legs(log), "a leg of vehicle", lambda leg: fleet_ids[log.legs["vehicle"][leg]]),
        (_check_stops_and_loads(log), "vehicle", fleet_ids.__getitem__),
        (check_duties(log), "vehicle", fleet_ids.__getitem__),
    ):
        for rule, is_violated in violations:
            if is_violated.any():
                raise AuditError(f"The log is unsound: {subject} {get_id(is_violated.argmax())} {rule}.")


def _check_jobs(log: Log) -> RuleViolations:
    jobs = log.jobs
    # A field that is read several times is copied, since each read would otherwise load every record.
    status, vehicle, assigned_s, pickup_s, dropoff_s = (
        jobs[field].copy() for field in ("status", "vehicle", "assigned_s", "pickup_s", "dropoff_s")
    )
    delivered = status == DELIVERED
    picked_up = ~np.isnan(pickup_s)
    yield "has no final status", (status < DELIVERED) | (status > UNFINISHED)
    yield "has a drop-off time that belies its status", delivered == np.isnan(dropoff_s)
    yield "has a pickup time that belies its status", (picked_up != delivered) & (status != UNFINISHED)
    yield "has a reason that belies its status", delivered != (jobs["reason"] == NO_REASON)
    yield "has no vehicle", (picked_up | ~np.isnan(assigned_s)) & (vehicle == NONE)
    yield "was assigned before its request", assigned_s < jobs["requested_s"]
    yield "was picked up before it was assigned", picked_up & ~(assigned_s <= pickup_s)
    yield "was picked up before it was ready", pickup_s < jobs["ready_s"]
    yield "was picked up before its confirmed window", pickup_s < jobs["confirmed_from_s"] - _TOLERANCE
    yield "was dropped off before its slot opened", dropoff_s < jobs["dropoff_from_s"] - _TOLERANCE
    yield "was dropped off before it was loaded", dropoff_s < pickup_s + jobs["loading_s"] - _TOLERANCE

    assigned_indices = np.flatnonzero(vehicle != NONE)
    off_shift = np.zeros(len(jobs), bool)
    off_shift[assigned_indices] = (
        find_active_shifts(log.inputs.fleet.shifts, vehicle[assigned_indices], assigned_s[assigned_indices])
        == NONE
    )
    yield "was given to a vehicle off shift", off_shift
    kinds = np.append(np.searchsorted(log.inputs.fleet.kinds, log.inputs.fleet.type_names), NONE)[vehicle]
    yield (
        "has the wrong type of vehicle",
        (vehicle != NONE) & (jobs["needs"] != NONE) & (jobs["needs"] != kinds),
    )
    is_too_large = np.zeros(len(jobs), bool)
    for suffix, capacity in zip(DIMENSION_SUFFIXES, log.inputs.fleet.capacities.T, strict=True):
        is_too_large |= jobs["size" + suffix] > np.append(capacity + _TOLERANCE, np.inf)[vehicle]
    yield "is larger than its vehicle", is_too_large


def _check_legs(log: Log) -> RuleViolations:
    legs = log.legs
    fleet = log.inputs.fleet
    network = log.inputs.network
    vehicle = legs["vehicle"].astype(np.intp)
    is_first = np.diff(vehicle, prepend=NONE) != 0
    previous_nodes = np.where(is_first, fleet.start_nodes[vehicle], np.roll(legs["destination"], 1))
    yield "starts where the vehicle was not", legs["origin"] != previous_nodes
    yield (
        "starts before the last one ended",
        ~is_first & (legs["start_s"] < np.roll(legs["end_s"], 1) - _TOLERANCE),
    )
    base_s = network.get_base_time_s(legs["origin"], legs["destination"]) * fleet.slowness[vehicle]
    min_arrival_s = network.compute_arrival_s(
        legs["start_s"], base_s * (MIN_SLOWDOWN if len(log.inputs.traffic.links) else 1)
    )
    yield "is faster than the roads allow", ~(legs["end_s"] >= min_arrival_s - _TOLERANCE)
    yield "has a negative length", ~(legs["distance_m"] >= 0)
    yield "carries more than its capacity", legs["load"] > fleet.capacity[vehicle] + _TOLERANCE


def _check_stops_and_loads(log: Log) -> RuleViolations:
    legs = log.legs
    fleet = log.inputs.fleet
    vehicle = legs["vehicle"].astype(np.intp)
    first_leg = np.searchsorted(vehicle, np.arange(len(fleet.ids) + 1))
    has_missed_stop = np.zeros(len(fleet.ids), bool)
    load_changes = np.zeros((len(DIMENSION_SUFFIXES), len(legs) + 1))
    _trace_jobs(
        log.jobs, legs, first_leg, np.array(fleet.start_nodes, np.int64), has_missed_stop, load_changes
    )
    yield "served a stop from somewhere else", has_missed_stop
    # A leg of zero duration has no defined order relative to the stops at that instant.
    has_duration = legs["end_s"] > legs["start_s"]
    loads = np.cumsum(load_changes, axis=1, out=load_changes)[:, :-1]
    differs = has_duration & (np.abs(loads[0] - legs["load"]) > _TOLERANCE)
    yield "carried a load that its jobs do not add up to", np.bincount(vehicle[differs]) > 0
    for load, capacity in zip(loads, fleet.capacities.T + _TOLERANCE, strict=True):
        is_overloaded = has_duration & (load > capacity[vehicle])
        yield "carried more than its capacity", np.bincount(vehicle[is_overloaded]) > 0


@kernel
def _trace_jobs(
    jobs: Array,
    legs: Array,
    first_leg: Array,
    start_nodes: Array,
    has_missed_stop: Array,
    load_changes: Array,
) -> None:
    """Locate the stops of `jobs` among `legs`, and accumulate each change of load in `load_changes`.

    `first_leg` and `start_nodes` have an entry per vehicle. `has_missed_stop` is set for a vehicle that was
    not at a stop's node.
    """
    for job_index in range(len(jobs)):
        job = jobs[job_index]
        if np.isnan(job.pickup_s):
            continue
        leg_offset = first_leg[job.vehicle]
        start_node = start_nodes[job.vehicle]
        vehicle_legs = legs[leg_offset : first_leg[job.vehicle + 1]]
        pickup_leg = _find_leg_after_stop(vehicle_legs, start_node, job.origin, job.pickup_s, job.loading_s)
        dropoff_leg = len(vehicle_legs)
        if not np.isnan(job.dropoff_s):
            dropoff_leg = _find_leg_after_stop(
                vehicle_legs, start_node, job.destination, job.dropoff_s, job.unloading_s
            )
        if pickup_leg == NONE or dropoff_leg == NONE:
            has_missed_stop[job.vehicle] = True
        else:
            for dimension, size in enumerate(get_size(job)):
                load_changes[dimension, leg_offset + pickup_leg] += size
                load_changes[dimension, leg_offset + dropoff_leg] -= size


@inline_kernel
def _find_leg_after_stop(legs: Array, start_node: int, node: int, time_s: float, service_s: float) -> int:
    """Return the index in `legs` before which the vehicle was at `node` from `time_s` for `service_s`, or
    NONE.
    """
    low = 0
    high = len(legs)
    while low < high:
        middle = (low + high) // 2
        low, high = (
            (middle + 1, high) if legs[middle].start_s < time_s + service_s - _TOLERANCE else (low, middle)
        )
    for leg_index in range(low, len(legs) + 1):
        if leg_index and legs[leg_index - 1].end_s > time_s + _TOLERANCE:
            break
        if node == (legs[leg_index - 1].destination if leg_index else start_node):
            return leg_index
    return NONE
