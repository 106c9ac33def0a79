"""What each policy has yet to be told, and when it next decides."""

from typing import NamedTuple

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.sim.records import NONE

NOTIFICATION_BATCH = 1024  # A policy's buffers are moved to its view once either has this many entries.

_POLICY = np.dtype(
    [
        ("new_job_count", "i8"),
        ("freed_count", "i8"),
        ("job_rank", "i8"),  # Its index among the policies that have jobs, or NONE.
        ("priority", "i8"),  # Of its next decision.
        ("decision_s", "f8"),  # Infinite if none is scheduled.
        ("every_s", "f8"),  # Its timer's period, or 0 if it decides on each event.
        ("next_tick", "f8"),  # The first multiple of `every_s` that has not been used.
        ("wake_s", "f8"),  # It needs no tick before this, unless it has an open job or is notified.
        ("needs_next_tick", "?"),  # Its last tick has not yet been followed up.
        ("needs_open_jobs", "?"),  # It is not called while it has no open job.
        ("needs_admission", "?"),  # Its jobs pass through Python hooks as they open.
    ],
    align=True,
)


class Notifications(NamedTuple):
    """A record and two buffers for each policy."""

    policies: Array
    new_jobs: Array
    freed: Array
    job_policy_count: int  # How many policies have jobs.
    window_end_s: float


def create_notifications(has_jobs: Array, vehicle_count: int, window_end_s: float) -> Notifications:
    """Return empty buffers for `vehicle_count` vehicles, and for policies that each `has_jobs` or not.

    After `window_end_s`, timers tick only for policies that may still have jobs.
    """
    policies = np.zeros(len(has_jobs), _POLICY)
    policies["job_rank"] = np.where(has_jobs, np.cumsum(has_jobs) - 1, NONE)
    policies["decision_s"] = np.inf
    policies["next_tick"] = policies["wake_s"] = -np.inf
    # No kernel frees a vehicle twice between two checks of the buffers.
    new_jobs, freed = np.empty((2, len(has_jobs), NOTIFICATION_BATCH + vehicle_count), np.int64)
    return Notifications(policies, new_jobs, freed, int(has_jobs.sum()), float(window_end_s))
