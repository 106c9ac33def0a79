"""Simulated requests for the part of a lead-in that precedes a log, so that the fleet does not start idle."""

from typing import NamedTuple

import numpy as np

from dispatchlab.inputs.demand.slot_counts import Slots
from dispatchlab.inputs.settings import Demand
from dispatchlab.inputs.trips import Trips
from dispatchlab.io.duplicates import make_ids_unique
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.sim.inputs import Window
from dispatchlab.sim.random_streams import RandomStreams
from dispatchlab.sim.shifts import compute_mean_concurrency

_INITIAL_PERIOD_S = HOUR_S / 4  # The shortest period for measuring the initial rate.
_MIN_INITIAL_PERIOD_S = 300.0
_MIN_INITIAL_REQUEST_COUNT = 20  # Fewer give no meaningful rate.
# At the initial rate, a gap in which this many requests were expected has a probability of 0.1%.
_GAP_REQUEST_COUNT = 7
# The share of the initial request count that may precede the instant at which a log was cut.
_EARLY_OUTLIER_SHARE = 0.02
_MIN_UNCOVERED_SHARE = 0.1  # Of the lead-in. A shorter gap before a log's first row may be random.


class WarmUp(NamedTuple):
    """The requests to draw at the start of the lead-in."""

    recorded_s: float  # The length of the rest of the lead-in, which the log covers.
    mean_count: float  # At a scale of 1.
    rate_per_hour: float  # The window's initial rate, at a scale of 1.
    source_rows: Array  # The rows whose locations and details they are drawn from.
    source_weights: Array


def plan_warm_up(
    settings: Demand, window: Window, rows: Trips, slots: Slots | None, log_ready_s: Array
) -> WarmUp | None:
    """Return the warm-up for a log, or None if the log covers the lead-in or has no initial rate.

    Args:
        settings: The demand, for its `lead_in` and `start`.
        window: The measured period.
        rows: The usable rows in the window and its lead-in.
        slots: The count and length of each of `rows`, if they are counts.
        log_ready_s: The time of every usable row of the log, inside the window or not.
    """
    if not settings.lead_in or not (initial_period := _measure_initial_period(settings, window, rows, slots)):
        return None
    initial_s, initial_count = initial_period
    rate_per_s = initial_count / initial_s
    start_s = window.start_s - settings.lead_in
    earlier_s = np.sort(np.append(log_ready_s[log_ready_s < window.start_s], window.start_s))
    outlier_count = 0 if slots else int(_EARLY_OUTLIER_SHARE * initial_count)
    end_s = earlier_s[min(outlier_count, len(earlier_s) - 1)]
    if end_s - start_s < _MIN_UNCOVERED_SHARE * settings.lead_in:
        return None
    if settings.start and _starts_with_gap(window, rows, slots, rate_per_s):
        return None
    recorded_count = ((earlier_s >= start_s) & (earlier_s < end_s)).sum()
    return WarmUp(
        float(window.start_s - end_s),
        max(0.0, float(rate_per_s * (end_s - start_s) - recorded_count)),
        rate_per_s * HOUR_S,
        *_select_sources(rows, slots, window.start_s, window.start_s + initial_s),
    )


def thin_to_fleet(trips: Trips, shifts: Array, window: Window, streams: RandomStreams) -> Trips:
    """Return `trips` with those of the lead-in kept in proportion to the vehicles then on shift.

    Otherwise a fleet that starts work with the window would inherit a queue that the log does not have.

    Args:
        trips: Simulated requests. A log's own rows are never thinned.
        shifts: The fleet's SHIFT records.
        window: The measured period. Its start has the whole fleet that the requests' rate requires.
        streams: The run's random streams.
    """
    is_kept = trips.ready_s >= window.start_s
    if is_kept.all() or not len(shifts):
        return trips
    initial_edges_s = window.start_s + np.array([0, _INITIAL_PERIOD_S])
    initial_fleet_size = compute_mean_concurrency(shifts["start_s"], shifts["end_s"], initial_edges_s)[0]
    rows = np.flatnonzero(~is_kept)
    started, ended = (
        np.searchsorted(np.sort(shifts[edge]), trips.ready_s[rows], "right") for edge in ("start_s", "end_s")
    )
    is_kept[rows] = streams.uniform("warm-up kept", trips.keys[rows]) * initial_fleet_size < started - ended
    return trips if is_kept.all() else trips.take(np.flatnonzero(is_kept))


def append_warm_up(trips: Trips, warm_up: Trips) -> Trips:
    """Return `trips` followed by `warm_up`, whose ids -1, -2 and so on become ids that `trips` lack."""
    if trips.ids.dtype.kind == "i":
        ids = np.append(trips.ids, warm_up.ids + trips.ids.min(initial=0))
    else:
        ids = np.append(trips.ids, np.strings.add("warm-up ", (-warm_up.ids).astype(str)))
        ids = make_ids_unique(ids, np.arange(len(ids)))
    return Trips.concatenate([trips, warm_up._replace(ids=ids[len(trips.ids) :])])._replace(ids=ids)


def _count_requests(rows: Trips, slots: Slots | None, start_s: float, end_s: float) -> Array:
    """Return the requests of each of `rows` after `start_s` and up to `end_s`.

    Those at `start_s` itself are left out: they may be a backlog, and one of them may define `start_s`.
    """
    if slots is None:
        return np.asarray((rows.ready_s > start_s) & (rows.ready_s <= end_s), float)
    overlap_s = np.minimum(rows.ready_s + slots.length_s, end_s) - np.maximum(rows.ready_s, start_s)
    return np.asarray(slots.trips * overlap_s.clip(0) / slots.length_s)


def _measure_initial_period(
    settings: Demand, window: Window, rows: Trips, slots: Slots | None
) -> tuple[float, float] | None:
    """Return the length and request count of the shortest initial period that has a meaningful rate."""
    for length_s in (_INITIAL_PERIOD_S, 2 * _INITIAL_PERIOD_S, HOUR_S, max(2 * settings.lead_in, HOUR_S)):
        initial_s = min(length_s, window.end_s - window.start_s)
        count = _count_requests(rows, slots, window.start_s, window.start_s + initial_s).sum()
        if initial_s >= _MIN_INITIAL_PERIOD_S and count >= _MIN_INITIAL_REQUEST_COUNT:
            return initial_s, float(count)
    return None


def _starts_with_gap(window: Window, rows: Trips, slots: Slots | None, rate_per_s: float) -> bool:
    """Return True if the first request comes later after the window's start than `rate_per_s` allows."""
    max_gap_s = max(_MIN_INITIAL_PERIOD_S, _GAP_REQUEST_COUNT / rate_per_s)
    return not _count_requests(rows, slots, window.start_s - 1, window.start_s + max_gap_s).any()


def _select_sources(rows: Trips, slots: Slots | None, start_s: float, end_s: float) -> tuple[Array, Array]:
    """Return the `rows` from `start_s` to `end_s`, in an order independent of the file's, and their weights.

    Later rows would leak the future locations of demand to the demand forecast.
    """
    weights = _count_requests(rows, slots, start_s, end_s)
    sources = np.flatnonzero(weights)
    sources = sources[np.argsort(rows.keys[sources])]
    return sources, weights[sources]
