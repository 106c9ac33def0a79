"""The roster of breaks within shifts."""

import numpy as np
import pandas as pd

from dispatchlab.inputs.settings import MAX_JOBS, FleetSettings
from dispatchlab.roads.paths import repeat_rows
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.sim.inputs import Window
from dispatchlab.sim.records import ROSTERED_BREAK


def build_breaks(settings: FleetSettings, shifts: Array, window: Window) -> Array:
    """Return ROSTERED_BREAK records in `shifts`: the fewest that `settings.breaks` allows, from `window` on.

    The vehicles on one shift are staggered, as far as that needs no further break.
    """
    if settings.breaks is None:
        return np.empty(0, ROSTERED_BREAK)
    after_s = settings.breaks.after
    duration_s = settings.breaks.duration
    period_s = after_s + duration_s
    length_s = shifts["end_s"] - shifts["start_s"]
    counts = np.ceil((length_s - after_s) / period_s).clip(0).astype(int)
    if counts.sum() > MAX_JOBS:
        raise InputError(
            f"{settings.KEY}.breaks makes {counts.sum():,} breaks, and the limit is {MAX_JOBS:,}. "
            "Raise its 'after', or shorten the drain."
        )
    # A shift that covers the whole run stands for continuous operation, and has no end to fit breaks to.
    is_continuous = (shifts["start_s"] <= window.lead_in_start_s) & (shifts["end_s"] > window.drain_end_s)
    spread_s = np.where(
        is_continuous, after_s, np.minimum(after_s + counts * period_s - length_s, after_s / 2)
    )
    groups = pd.DataFrame(shifts).groupby(["start_s", "end_s"])["vehicle"]
    first_s = (
        shifts["start_s"] + after_s - spread_s * (groups.cumcount() / groups.transform("size")).to_numpy()
    )
    rows, positions = repeat_rows(counts + is_continuous)
    due_s = first_s[rows] + positions * period_s
    breaks = np.empty(len(rows), ROSTERED_BREAK)
    breaks["vehicle"] = shifts["vehicle"][rows]
    breaks["due_s"] = np.where(
        is_continuous[rows], due_s, np.minimum(due_s, shifts["end_s"][rows] - duration_s)
    )
    breaks[["start_s", "end_s"]] = np.nan
    return breaks[breaks["due_s"] >= window.lead_in_start_s]
