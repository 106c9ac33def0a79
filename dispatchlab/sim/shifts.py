"""Arithmetic on shifts and other time intervals."""

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.sim.records import NONE, SHIFT


def merge_shifts(vehicles: Array, start_s: Array, end_s: Array) -> Array:
    """Return SHIFT records of `vehicles` from `start_s` to `end_s`, sorted by vehicle and time.

    Adjacent or overlapping shifts of a vehicle are merged.
    """
    merged: list[tuple[int, float, float]] = []
    for vehicle, start, end in sorted(zip(vehicles.tolist(), start_s.tolist(), end_s.tolist(), strict=True)):
        if merged and merged[-1][0] == vehicle and start <= merged[-1][2]:
            merged[-1] = vehicle, merged[-1][1], max(end, merged[-1][2])
        elif end > start:
            merged.append((vehicle, start, end))
    return np.array(merged, SHIFT)


def clip_intervals(intervals: Array, start_s: Array | float, end_s: Array | float) -> Array:
    """Return a copy of `intervals` with their times clipped to [`start_s`, `end_s`]."""
    clipped = intervals.copy()
    clipped["start_s"], clipped["end_s"] = (
        intervals[field].clip(start_s, end_s) for field in ("start_s", "end_s")
    )
    return clipped


def _find_latest_started(shifts: Array, vehicles: Array, time_s: Array) -> Array:
    # Complex numbers sort by their real part and then their imaginary part.
    shift_indices = (
        np.searchsorted(shifts["vehicle"] + 1j * shifts["start_s"], vehicles + 1j * time_s, "right") - 1
    )
    return np.where(np.append(shifts["vehicle"], NONE)[shift_indices] == vehicles, shift_indices, NONE)


def find_active_shifts(shifts: Array, vehicles: Array, time_s: Array) -> Array:
    """Return the index in `shifts` of the shift that each of `vehicles` is on at `time_s`, or NONE."""
    shift_indices = _find_latest_started(shifts, vehicles, time_s)
    return np.where(time_s < np.append(shifts["end_s"], -np.inf)[shift_indices], shift_indices, NONE)


def compute_time_on_shift_s(shifts: Array, vehicles: Array, start_s: Array, end_s: Array) -> Array:
    """Return the time from `start_s` to `end_s` that each of `vehicles` was on `shifts`, which must be
    finite.
    """
    length_s = np.append(shifts["end_s"] - shifts["start_s"], 0)
    cumulative_s = np.cumsum(length_s) - length_s
    shift_start_s = np.append(shifts["start_s"], 0)
    first_shift_indices = np.searchsorted(shifts["vehicle"], vehicles)

    def compute_worked_s(time_s: Array) -> Array:
        shift_indices = _find_latest_started(shifts, vehicles, time_s)
        worked_s = cumulative_s[shift_indices] + np.minimum(
            time_s - shift_start_s[shift_indices], length_s[shift_indices]
        )
        return np.asarray(np.where(shift_indices == NONE, cumulative_s[first_shift_indices], worked_s))

    return np.asarray(compute_worked_s(end_s) - compute_worked_s(start_s))


def compute_mean_concurrency(start_s: Array, end_s: Array, edges_s: Array) -> Array:
    """Return the mean number of active intervals (`start_s`, `end_s`) in each bin between `edges_s`."""

    def sum_elapsed_s(times_s: Array) -> Array:
        sorted_s = np.sort(times_s.clip(edges_s[0], edges_s[-1]))
        passed_counts = np.searchsorted(sorted_s, edges_s)
        return np.asarray(passed_counts * edges_s - np.concatenate([[0], np.cumsum(sorted_s)])[passed_counts])

    return np.asarray(np.diff(sum_elapsed_s(start_s) - sum_elapsed_s(end_s)) / np.diff(edges_s))
