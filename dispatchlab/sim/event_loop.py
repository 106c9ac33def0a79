"""The kernel that processes, between two SimPy events, all the events that need no Python."""

import math

from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim import clock
from dispatchlab.sim.announcements import announce_job, request_decision
from dispatchlab.sim.arrival_tree import ROOT
from dispatchlab.sim.events import reach_stop, withdraw_job
from dispatchlab.sim.linked_lists import NEXT, append_item, get_list_head
from dispatchlab.sim.motion import advance_fleet
from dispatchlab.sim.notifications import NOTIFICATION_BATCH
from dispatchlab.sim.records import BOOKED, NO_FLEET, NONE, OPEN, REJECTED, TOO_LARGE, is_confirmed
from dispatchlab.sim.state import CUTOFF_COUNT, ENTRY_COUNT, JOURNAL_BATCH, OPENED_JOB_COUNT, SimulationState

type _Event = tuple[float, int, int]  # Its time, priority and index.

# Why `process_events` returns. The first three come with the index of a policy, a job and a vehicle.
DECISION_DUE, JOB_OPENED, STOP_REACHED, BUFFER_FULL, LIMIT_REACHED = range(5)


@kernel
def process_events(state: SimulationState, limit_s: float, limit_priority: int) -> tuple[int, int, float]:
    """Process the events of `state` that precede (`limit_s`, `limit_priority`), until one needs Python.

    Returns the reason for stopping, its index, and the time of the last event.
    """
    jobs = state.platform.jobs
    counters = state.counters
    policies = state.notifications.policies
    while counters[ENTRY_COUNT] < JOURNAL_BATCH:
        now_s = state.now_s[0]
        event = limit_s, limit_priority, NONE
        event = _get_earlier(event, (state.arrivals[ROOT].time_s, clock.STOPS, state.arrivals[ROOT].vehicle))
        if counters[OPENED_JOB_COUNT] < len(jobs):
            event = _get_earlier(
                event, (jobs[counters[OPENED_JOB_COUNT]].open_s, clock.JOBS, counters[OPENED_JOB_COUNT])
            )
        for policy_index, policy in enumerate(policies):
            if max(policy.new_job_count, policy.freed_count) >= NOTIFICATION_BATCH:
                return BUFFER_FULL, NONE, now_s
            if policy.needs_next_tick:
                policy.needs_next_tick = False
                is_due = policy.every_s and _has_open_jobs(state, policy_index)
                wake_s = now_s if is_due else max(now_s, policy.wake_s)
                request_decision(state, policy_index, wake_s)
            event = _get_earlier(event, (policy.decision_s, policy.priority, policy_index))
        if counters[CUTOFF_COUNT] < len(state.cutoffs):
            event = _get_earlier(
                event, (state.cutoffs[counters[CUTOFF_COUNT]].time_s, clock.CUTOFFS, counters[CUTOFF_COUNT])
            )
        time_s, priority, index = event
        if index == NONE or time_s == math.inf:
            return LIMIT_REACHED, NONE, now_s

        now_s = state.now_s[0] = max(now_s, time_s)
        if priority == clock.STOPS:
            if state.has_queues:
                return STOP_REACHED, index, now_s
            reach_stop(state, index, now_s)
        elif priority == clock.JOBS:
            if _open_job(state, index, now_s):
                return JOB_OPENED, index, now_s
        elif priority == clock.CUTOFFS:
            cutoff = state.cutoffs[index]
            counters[CUTOFF_COUNT] += 1
            job = jobs[cutoff.job]
            # A confirmed booking counts as assigned.
            if job.status <= cutoff.last_status and not (cutoff.last_status == OPEN and is_confirmed(job)):
                withdraw_job(state, cutoff.job, cutoff.status, cutoff.reason, now_s)
        elif _start_decision(state, index, now_s):
            return DECISION_DUE, index, now_s
    return BUFFER_FULL, NONE, state.now_s[0]


@inline_kernel
def _get_earlier(event: _Event, other_event: _Event) -> _Event:
    return other_event if other_event < event else event


@inline_kernel
def _open_job(state: SimulationState, job_index: int, now_s: float) -> bool:
    """Add `job_index` to its policy's queue, unless it is closed. Return True if hooks must admit it."""
    job = state.platform.jobs[job_index]
    policies = state.notifications.policies
    state.counters[OPENED_JOB_COUNT] += 1
    for policy_index, policy in enumerate(policies):
        if policy.every_s:
            request_decision(state, policy_index, now_s)
    if job.status != BOOKED:
        return False
    job.status = OPEN
    append_item(state.platform.queues, job.policy_index, job_index)
    if not state.fits_fleet[job_index]:
        withdraw_job(state, job_index, REJECTED, TOO_LARGE if len(state.motion) else NO_FLEET, now_s)
    elif policies[job.policy_index].needs_admission:
        return True
    else:
        announce_job(state, job_index)
    return False


@inline_kernel
def _start_decision(state: SimulationState, policy_index: int, now_s: float) -> bool:
    """Update positions for the pending decision of `policy_index`. Return False if it can be skipped."""
    policy = state.notifications.policies[policy_index]
    policy.decision_s = math.inf
    if policy.every_s:
        policy.next_tick = round(now_s / policy.every_s) + 1
        policy.needs_next_tick = True
    if policy.needs_open_jobs and not _has_open_jobs(state, policy_index):
        return False
    advance_fleet(state, now_s)
    return True


@inline_kernel
def _has_open_jobs(state: SimulationState, policy_index: int) -> bool:
    """Return True if the queue of `policy_index` in `state` is not empty."""
    head = get_list_head(state.platform.queues, policy_index)
    return bool(state.platform.queues[head, NEXT] != head)
