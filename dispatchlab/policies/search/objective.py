"""The cost of a plan. Policies that share the optimiser differ in these weights."""

import math
from typing import Any, NamedTuple

from dispatchlab.roads.routing import compute_arrival_s, get_pace
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import DROPOFF, NONE, PICKUP, get_pickup


class Objective(NamedTuple):
    """The cost of each second of driving, of each stop's start time, and of lateness."""

    drive: float
    pickup: float = 0.0
    dropoff: float = 0.0
    late: float = 0.0  # For each second past a drop-off's `due_s`, or past another stop's time window.
    violation: float = 0.0  # For each stop that misses a time limit.


@inline_kernel
def get_drive_cost(platform: PlatformState, objective: Objective, vehicle: Any, now_s: float) -> float:
    """Return the cost under `objective` of one base second that `vehicle` of `platform` drives at `now_s`."""
    return float(objective.drive * get_pace(platform.router.pace, now_s) * vehicle.slowness)


@inline_kernel
def get_time_weight(objective: Objective, stop: Any) -> float:
    """Return the cost under `objective` of each second until `stop` begins."""
    if stop.job == NONE:
        return 0.0
    return objective.pickup if stop.kind == PICKUP else objective.dropoff


@inline_kernel
def compute_lateness_s(platform: PlatformState, objective: Objective, stop: Any) -> float:
    """Return how late `stop` of `platform` is: negative if early, and -inf if `objective` ignores it."""
    if not objective.late:
        return -math.inf
    due_s = platform.jobs[stop.job].due_s if stop.kind == DROPOFF else stop.latest_s
    return float(stop.planned_s - due_s)


@inline_kernel
def compute_ideal_dropoff_s(platform: PlatformState, job_index: int) -> float:
    """Return the drop-off time of `job_index` of `platform` with no wait or delay, in the fastest vehicle."""
    pickup = get_pickup(platform.stops, job_index)
    base_s = platform.jobs[job_index].direct_base_s * platform.min_slowness
    return compute_arrival_s(platform.router.pace, pickup.earliest_s + pickup.service_s, base_s)


@inline_kernel
def compute_ideal_cost(platform: PlatformState, objective: Objective, job_index: int) -> float:
    """Return the time cost of `job_index` with no wait or delay. Insertion costs exclude it."""
    pickup_cost = objective.pickup * get_pickup(platform.stops, job_index).earliest_s
    return float(pickup_cost + objective.dropoff * compute_ideal_dropoff_s(platform, job_index))


@inline_kernel
def get_visit_cost(visit_costs: Array, node: int) -> float:
    """Return the cost of a visit to `node` from `visit_costs`, which is empty if visits are free."""
    return float(visit_costs[node]) if len(visit_costs) else 0.0
