"""Kernels that notify policies of events, and schedule their decisions."""

import math

from dispatchlab.runtime.compiled import kernel
from dispatchlab.sim.clock import DECISIONS
from dispatchlab.sim.records import NONE
from dispatchlab.sim.state import CLOSED_JOB_COUNT, OPENED_JOB_COUNT, SimulationState


@kernel
def request_decision(state: SimulationState, policy_index: int, time_s: float) -> None:
    """Make `policy_index` of `state` decide at `time_s` or on its next tick, unless it will do so earlier.

    Policies with jobs decide first. Their order rotates, or else the first would get every freed vehicle.
    """
    notifications = state.notifications
    policy = notifications.policies[policy_index]
    if policy.every_s and time_s < math.inf:
        tick = max(policy.next_tick, math.floor(time_s / policy.every_s))
        time_s = (tick + (tick * policy.every_s < time_s)) * policy.every_s
        has_jobs = policy.job_rank != NONE and state.counters[CLOSED_JOB_COUNT] < len(state.platform.jobs)
        if time_s > notifications.window_end_s and not has_jobs:
            return
    if time_s < policy.decision_s:
        policy.decision_s = time_s
        policy.priority = DECISIONS + notifications.job_policy_count + policy_index
        if policy.job_rank != NONE:
            rank = (policy.job_rank + state.counters[OPENED_JOB_COUNT]) % notifications.job_policy_count
            policy.priority = DECISIONS + rank


@kernel
def announce_job(state: SimulationState, job_index: int) -> None:
    """Tell the policy of `job_index` in `state` that it is a new job."""
    policy_index = state.platform.jobs[job_index].policy_index
    policy = state.notifications.policies[policy_index]
    state.notifications.new_jobs[policy_index, policy.new_job_count] = job_index
    policy.new_job_count += 1
    request_decision(state, policy_index, state.now_s[0])


@kernel
def announce_freed(state: SimulationState, vehicle_index: int) -> None:
    """Tell every policy in `state` that `vehicle_index` may be able to take a job."""
    for policy_index, policy in enumerate(state.notifications.policies):
        state.notifications.freed[policy_index, policy.freed_count] = vehicle_index
        policy.freed_count += 1
        request_decision(state, policy_index, state.now_s[0])
