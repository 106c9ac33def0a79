"""The working period of a fleet whose jobs are ordered in one window and delivered in later slots."""

import numpy as np

from dispatchlab.runtime.settings import DAY_S, HOUR_S
from dispatchlab.sim.inputs import Inputs

_PREPARATION_S = 4 * HOUR_S  # A shift may begin this long before a slot, even on the previous day.


def find_slot_period_s(inputs: Inputs) -> tuple[float, float] | None:
    """Return the window of `inputs`, extended until its last delivery slot closes, or None with no slot.

    If every job has a slot, the days before that of the first slot are left out.
    """
    jobs = inputs.jobs
    window = inputs.window
    if not (has_slot := np.isfinite(jobs["dropoff_from_s"])).any():
        return None
    end_s = min(max(window.end_s, float(jobs["due_s"][has_slot].max())), window.drain_end_s)
    if not has_slot.all():
        return window.start_s, end_s
    first_slot_s = jobs["dropoff_from_s"].min(keepdims=True)
    midnight_s = inputs.clock.to_elapsed_s(inputs.clock.to_clock_s(first_slot_s) // DAY_S * DAY_S)
    start_s = np.minimum(midnight_s, first_slot_s - _PREPARATION_S).item()
    return min(max(window.start_s, start_s), end_s), end_s
