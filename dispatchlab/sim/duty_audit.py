"""Invariants of rostered breaks, reloads and returns to the depot. Each mask has an entry per vehicle."""

from collections.abc import Iterator

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.sim.log import Log
from dispatchlab.sim.records import NONE
from dispatchlab.sim.shifts import compute_time_on_shift_s, find_active_shifts, merge_shifts

_TOLERANCE_S = 1e-3


def check_duties(log: Log) -> Iterator[tuple[str, Array]]:
    """Yield each rule that applies to the fleet of `log`, and a mask of the vehicles that violate it."""
    fleet = log.inputs.fleet
    if len(fleet.breaks):
        yield from _check_breaks(log)
    if fleet.returns_to_depot:
        yield "did not return to its depot after a shift", _find_unreturned_vehicles(log)
    if fleet.reload_s is not None:
        jobs = log.jobs[~np.isnan(log.jobs["pickup_s"]) & np.isin(log.jobs["origin"], fleet.depots)]
        arrived_s = log.get_last_leg_field("end_s", jobs["vehicle"], jobs["pickup_s"], -np.inf)
        is_too_soon = jobs["pickup_s"] < arrived_s + fleet.reload_s - _TOLERANCE_S
        yield "was loaded at a depot in less than its reload time", _mark_vehicles(jobs[is_too_soon])


def _mark_vehicles(records: Array) -> Array:
    return np.bincount(records["vehicle"]) > 0


def _merge_intervals(*intervals: Array) -> Array:
    """Return the union of the record arrays `intervals`, as SHIFT records."""
    fields = ("vehicle", "start_s", "end_s")
    return merge_shifts(*(np.concatenate([part[field] for part in intervals]) for field in fields))


def _merge_work(log: Log) -> Array:
    """Return the intervals in which a vehicle of `log` was occupied, and so could not begin a duty."""
    outages = log.energy.list_outages() if log.energy else ()
    return _merge_intervals(log.legs, log.busy_periods, log.taken_breaks, *outages)


def _sum_overlap_s(intervals: Array, records: Array) -> Array:
    return compute_time_on_shift_s(intervals, records["vehicle"], records["start_s"], records["end_s"])


def _check_breaks(log: Log) -> Iterator[tuple[str, Array]]:
    fleet = log.inputs.fleet
    taken = log.taken_breaks
    is_short = taken["end_s"] - taken["start_s"] < fleet.break_duration_s - _TOLERANCE_S
    yield "took a break that is too short", _mark_vehicles(taken[is_short])
    has_driven = _sum_overlap_s(_merge_intervals(log.legs), taken) > _TOLERANCE_S
    yield "drove during a break", _mark_vehicles(taken[has_driven])
    jobs = log.jobs[~np.isnan(log.jobs["pickup_s"])]
    unloaded_s = np.nan_to_num(jobs["dropoff_s"] + jobs["unloading_s"], nan=log.inputs.window.drain_end_s)
    has_carried = (
        _sum_overlap_s(merge_shifts(jobs["vehicle"], jobs["pickup_s"], unloaded_s), taken) > _TOLERANCE_S
    )
    yield "had a job aboard during a break", _mark_vehicles(taken[has_carried])

    # Only work that is under way can delay a break.
    missed = fleet.breaks[
        np.isnan(fleet.breaks["start_s"]) & (fleet.breaks["due_s"] < log.inputs.window.drain_end_s)
    ]
    work = _merge_work(log)
    was_idle = find_active_shifts(work, missed["vehicle"], missed["due_s"]) == NONE
    if not _has_rests(log):
        yield "was idle and took no break", _mark_vehicles(missed[was_idle])


def _has_rests(log: Log) -> bool:
    """Return True if a standstill in `log` may be a rest within a move, which the log does not record."""
    hours = log.inputs.hours
    driven_s = np.bincount(log.legs["vehicle"], log.legs["end_s"] - log.legs["start_s"])
    return bool(driven_s.max(initial=0) > min(hours.drive_s, hours.daily_s) / 2)


def _find_unreturned_vehicles(log: Log) -> Array:
    """Mark the vehicles of `log` that stand idle away from their depots when the time after a shift ends."""
    fleet = log.inputs.fleet
    shifts = fleet.shifts
    end_s = log.inputs.window.drain_end_s
    has_next = np.append(np.diff(shifts["vehicle"]) == 0, False)[: len(shifts)]
    check_s = np.minimum(np.where(has_next, np.roll(shifts["start_s"], -1), np.inf), end_s) - _TOLERANCE_S
    vehicles = shifts["vehicle"]
    depots = fleet.start_nodes[vehicles]
    is_away = log.get_last_leg_field("destination", vehicles, check_s, depots) != depots
    work = _merge_work(log)
    if _has_rests(log):
        work["end_s"] += max(log.inputs.hours.rest_s, log.inputs.hours.break_s)
    is_idle = find_active_shifts(work, vehicles, check_s) == NONE
    return _mark_vehicles(shifts[(shifts["end_s"] < check_s) & is_away & is_idle])
