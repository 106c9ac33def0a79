"""Checks that a stored model was not trained on the outcomes that a run replays.

Times are local clock seconds since `MONDAY`, on which a log with no dates falls on the day `UNDATED`.
"""

import numpy as np
import pandas as pd

from dispatchlab.inputs.demand.recorded import RecordedDemand
from dispatchlab.inputs.time_span import Span
from dispatchlab.io.timestamps import MONDAY, UNDATED
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import HOUR_S

_TIME_TOLERANCE_S = 1e-3


def get_midnight_s(span: Span) -> float:
    """Return the clock time of 00:00 on the first day of `span`."""
    return float((span.get_date(0) - MONDAY).total_seconds())


def is_dated(time_s: float) -> bool:
    """Return True if the clock time `time_s` comes from a log that has dates."""
    return bool(_to_timestamp(time_s).year > UNDATED.year)


def compute_hourly_intervals_s(times_s: Array) -> Array:
    """Return a row for each clock hour that has any of `times_s`, with the first and last of them."""
    return np.asarray(pd.Series(times_s).groupby(times_s // HOUR_S).agg(["min", "max"]), float)


def check_trained_before(demand: RecordedDemand, last_training_s: float, model_name: str) -> None:
    """Raise InputError unless `last_training_s` precedes every measured request of `demand`.

    `model_name` starts the message. A dated model and an undated log cannot be compared, and pass.
    """
    start_s, _ = _get_replayed_interval_s(demand)
    if is_dated(last_training_s) == demand.span.is_dated and last_training_s >= start_s:
        _refuse_model(demand, last_training_s, model_name, "from before")


def check_trained_outside(demand: RecordedDemand, training_intervals_s: Array, model_name: str) -> None:
    """Raise InputError if one of `training_intervals_s` overlaps the measured requests of `demand`.

    `model_name` starts the message.
    """
    start_s, end_s = _get_replayed_interval_s(demand)
    first_s, last_s = training_intervals_s.T
    is_overlapping = (last_s >= start_s) & (first_s <= end_s)
    if is_overlapping.any():
        _refuse_model(demand, last_s[is_overlapping][0], model_name, "of other days, or from before")


def _get_replayed_interval_s(demand: RecordedDemand) -> tuple[float, float]:
    """Return the clock times between which the measured jobs of `demand` were requested."""
    window = demand.span.window
    requested_s = demand.rows.requested_s[demand.rows.ready_s >= window.start_s]
    elapsed_s = [requested_s.min(initial=window.start_s), requested_s.max(initial=window.start_s)]
    start_s, end_s = get_midnight_s(demand.span) + demand.span.clock.to_clock_s(elapsed_s)
    return start_s - _TIME_TOLERANCE_S, end_s + _TIME_TOLERANCE_S


def _refuse_model(demand: RecordedDemand, training_s: float, model_name: str, allowed_rows: str) -> None:
    start_s, _ = _get_replayed_interval_s(demand)
    if not demand.span.is_dated:
        raise InputError(
            f"{model_name}, whose training log has no dates and may be the log being replayed. "
            "If it is another day's, give this day's date in demand.start."
        )
    start = _to_timestamp(start_s)
    raise InputError(
        f"{model_name}, whose training log has a request at {_to_timestamp(training_s)}, and the run replays "
        f"requests from {start}. The model would know their outcomes in advance. "
        f"Train it on requests {allowed_rows} {start}."
    )


def _to_timestamp(time_s: float) -> pd.Timestamp:
    return MONDAY + pd.Timedelta(seconds=round(time_s))
