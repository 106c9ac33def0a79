"""A forecast of the number of busy vehicles over the next day, from past requests alone."""

import numpy as np

from dispatchlab.policies.charging.planner import DISTANCE_PER_JOB, OperatingContext
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import DAY_S
from dispatchlab.sim.policy_api import View

_RECENT_S = 1800.0
_SAMPLE_JOB_COUNT = 500


def forecast_busy_vehicles(view: View, context: OperatingContext, edges_s: Array) -> Array:
    """Return the mean number of vehicles that requests will occupy in each slot between `edges_s`.

    The daily pattern is that of the day before in `view`, or else of the history in `context`, scaled to the
    requests so far. With neither, it is flat. The first slot is at least as busy as the last half hour.
    """
    jobs = view.jobs
    now_s = view.now_s
    if not len(jobs):
        return np.zeros(len(edges_s) - 1)
    sample = jobs[-_SAMPLE_JOB_COUNT:]
    drive_s = DISTANCE_PER_JOB * sample["direct_base_s"].mean() * view.network.router.pace.mean()
    work_s = drive_s + sample["loading_s"].mean() + sample["unloading_s"].mean()
    start_s = context.window.lead_in_start_s
    elapsed_s = max(now_s - start_s, _RECENT_S)
    open_s = jobs["open_s"]
    rates = np.full(len(edges_s) - 1, len(jobs) / elapsed_s)
    if elapsed_s >= DAY_S:
        rates = np.diff(np.searchsorted(open_s, edges_s - DAY_S)) / np.diff(edges_s)
    elif history := context.history:
        clock_s = context.clock.to_clock_s([now_s - elapsed_s, *edges_s])
        counts = np.diff([history.count_before(time_s) for time_s in clock_s.tolist()])
        if counts[0]:
            rates = counts[1:] / np.diff(edges_s) * len(jobs) / counts[0]
        else:
            rates = np.maximum(rates, counts[1:] / np.diff(edges_s))
    rates[0] = max(rates[0], (len(jobs) - np.searchsorted(open_s, now_s - _RECENT_S)) / _RECENT_S)
    return np.asarray(rates * work_s)
