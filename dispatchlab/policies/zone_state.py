"""Kernels that summarise a view by zone for an agent, and turn its action into moves."""

from typing import NamedTuple

import numpy as np

from dispatchlab.policies.rebalance import select_target_node, sum_zone
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.runtime.settings import DAY_S
from dispatchlab.sim.policy_api import View
from dispatchlab.sim.records import ABOARD, DELIVERED, NONE, OPEN

FEATURES = ("parked", "arriving", "open", "requested", "unserved", "expected", "day_fraction")
_PARKED, _ARRIVING, _OPEN, _REQUESTED, _UNSERVED, _EXPECTED, _DAY_FRACTION = range(len(FEATURES))
TOTALS = ("jobs", "picked_up", "delivered", "unserved", "revenue", "wait_s", "move_s")
_JOBS, _PICKED_UP, _DELIVERED, _UNSERVED_TOTAL, _REVENUE, _WAIT_S, _MOVE_S = range(len(TOTALS))
HORIZON_S = 600.0


class ZoneState(NamedTuple):
    """The arrays of one agent in one run."""

    service: int
    jobs: Array
    vehicles: Array
    zone_of_node: Array
    first_node: Array  # Zone z has the nodes from first_node[z] to first_node[z + 1].
    quantile: Array  # By zone: the quantile of its demand at which its last target node was.
    base_s: Array  # Between the zones' centres.
    pairs: Array  # (source, target) rows of zones, nearest first.
    seen_status: Array  # By job: its status at the last observation, or NONE.
    first_unclosed: Array  # One job index, before which all jobs were closed at the last observation.
    is_measured: Array  # By job: whether it counts in `totals`.
    observation: Array  # By zone and by each of FEATURES.
    totals: Array  # Of each of TOTALS, since they were last reset.
    first_parked: Array  # By zone: the head of a linked list of its parked vehicles.
    next_parked: Array  # By vehicle.
    flows: Array  # By zone: the vehicles that it is still to get or, if negative, to send.
    moves: Array  # (vehicle, node) rows.


def create_zone_state(view: View, zone_count: int) -> ZoneState:
    """Return the state for the run of `view`, in up to `zone_count` zones."""
    zones = view.network.create_zones(zone_count)
    zone_count = len(zones.centre)
    base_s = np.asarray(view.network.get_base_time_s(zones.centre[:, None], zones.centre), float)
    job_count = len(view.board.jobs)
    return ZoneState(
        service=view.service,
        jobs=view.board.jobs,
        vehicles=view.vehicles,
        zone_of_node=zones.of_node,
        first_node=np.searchsorted(zones.of_node, np.arange(zone_count + 1)),
        quantile=np.zeros(zone_count),
        base_s=base_s,
        pairs=np.column_stack(np.divmod(np.argsort(base_s, axis=None, kind="stable"), zone_count)),
        seen_status=np.full(job_count, NONE),
        first_unclosed=np.zeros(1, np.int64),
        is_measured=np.ones(job_count, bool),
        observation=np.zeros((zone_count, len(FEATURES)), np.float32),
        totals=np.zeros(len(TOTALS)),
        first_parked=np.empty(zone_count, np.int64),
        next_parked=np.empty(len(view.vehicles), np.int64),
        flows=np.empty(zone_count, np.int64),
        moves=np.empty((len(view.vehicles), 2), np.int64),
    )


@kernel
def observe_zones(state: ZoneState, expected_jobs: Array, job_count: int, now_s: float) -> None:
    """Fill the observation of `state` at `now_s`, from `job_count` jobs and the `expected_jobs` by node."""
    observation = state.observation
    for zone in range(len(observation)):
        for feature in range(observation.shape[1]):
            observation[zone, feature] = 0
        observation[zone, _EXPECTED] = sum_zone(state, expected_jobs, zone)
        observation[zone, _DAY_FRACTION] = now_s % DAY_S / DAY_S
        state.first_parked[zone] = NONE
    for vehicle_index in range(len(state.vehicles) - 1, -1, -1):
        vehicle = state.vehicles[vehicle_index]
        if not vehicle.on_shift:
            continue
        zone = state.zone_of_node[vehicle.free_node]
        if vehicle.target == NONE and vehicle.first_stop == NONE:
            observation[zone, _PARKED] += 1
            state.next_parked[vehicle_index] = state.first_parked[zone]
            state.first_parked[zone] = vehicle_index
        elif vehicle.first_stop == NONE or vehicle.free_s <= now_s + HORIZON_S:
            observation[zone, _ARRIVING] += 1
    for job_index in range(state.first_unclosed[0], job_count):
        is_own = state.jobs[job_index].service == state.service
        if is_own:
            _count_job(state, job_index)
        if job_index == state.first_unclosed[0] and (not is_own or state.seen_status[job_index] >= DELIVERED):
            state.first_unclosed[0] += 1


@inline_kernel
def _count_job(state: ZoneState, job_index: int) -> None:
    """Add what has happened to `job_index` since the last observation to the counts in `state`."""
    job = state.jobs[job_index]
    previous = state.seen_status[job_index]
    state.seen_status[job_index] = job.status
    zone = state.zone_of_node[job.origin]
    weight = state.is_measured[job_index]
    state.observation[zone, _OPEN] += job.status == OPEN
    if previous == NONE:
        state.observation[zone, _REQUESTED] += 1
        state.totals[_JOBS] += weight
    if previous < ABOARD and not np.isnan(job.pickup_s):
        state.totals[_PICKED_UP] += weight
        state.totals[_WAIT_S] += weight * (job.pickup_s - job.ready_s)
    if previous < DELIVERED and job.status == DELIVERED:
        state.totals[_DELIVERED] += weight
        state.totals[_REVENUE] += weight * job.fare
    elif previous < DELIVERED < job.status:
        state.observation[zone, _UNSERVED] += 1
        state.totals[_UNSERVED_TOTAL] += weight


@kernel
def plan_zone_moves(state: ZoneState, action: Array, expected_jobs: Array) -> int:
    """Write the moves for `action` to `state.moves`, and return their count.

    A zone with a negative action sends that share of its parked vehicles. The others get them in proportion
    to their actions, at nodes in proportion to `expected_jobs`.
    """
    sent_count = 0
    total_weight = 0.0
    for zone in range(len(action)):
        state.flows[zone] = -int(min(max(-action[zone], 0.0), 1.0) * state.observation[zone, _PARKED] + 0.5)
        sent_count -= state.flows[zone]
        total_weight += min(max(action[zone], 0.0), 1.0)
    if not (sent_count and total_weight):
        return 0
    cumulative_weight = 0.0
    shared_count = 0
    for zone in range(len(action)):
        if action[zone] > 0:  # Rounding the running total keeps the sum exact.
            cumulative_weight += min(action[zone], 1.0)
            state.flows[zone] = int(sent_count * cumulative_weight / total_weight + 0.5) - shared_count
            shared_count += state.flows[zone]
    move_count = 0
    for pair_index in range(len(state.pairs)):
        source = state.pairs[pair_index, 0]
        target = state.pairs[pair_index, 1]
        while state.flows[source] < 0 < state.flows[target]:
            state.flows[source] += 1
            state.flows[target] -= 1
            state.moves[move_count, 0] = state.first_parked[source]
            state.moves[move_count, 1] = select_target_node(state, expected_jobs, target)
            state.first_parked[source] = state.next_parked[state.first_parked[source]]
            state.totals[_MOVE_S] += state.base_s[source, target]
            move_count += 1
        if move_count == sent_count:
            break
    return move_count
