"""Conversion of hourly vehicle requirements to shifts."""

from collections.abc import Sequence

import numpy as np

from dispatchlab.inputs.fleet.staffing import Staffing
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import SolverError

_SAFETY_STAFFING_FACTOR = 2.0  # Idle vehicles for each square root of the busy ones.


def compute_hourly_profile(load: Array) -> Array:
    """Return the staffing for each hour's `load` as a share of the peak.

    It follows the square-root staffing rule (Halfin and Whitt, 1981).
    """
    required = load + _SAFETY_STAFFING_FACTOR * np.sqrt(load)
    return np.asarray(required / required.max())


def find_cheapest_roster(
    required_counts: Sequence[int], first_hour: int, lengths: range, period_hours: int = 24
) -> Staffing:
    """Return the shifts that cover `required_counts` in the fewest vehicle-hours, then fewest drivers.

    `required_counts` has one value for each hour from `first_hour`. With `period_hours` values the period
    repeats, and a shift may span its end. `lengths` are the allowed shift lengths, in hours.
    """
    from ortools.sat.python import cp_model

    hour_count = len(required_counts)
    model = cp_model.CpModel()
    shifts = {
        (start, length): model.new_int_var(0, max(required_counts), "")
        for start in range(hour_count)
        for length in lengths
        if hour_count == period_hours or start + length <= hour_count
    }
    for hour, required_count in enumerate(required_counts):
        model.add(
            sum(count for (start, length), count in shifts.items() if (hour - start) % period_hours < length)
            >= required_count
        )
    model.minimize(
        sum((length * (sum(required_counts) + 1) + 1) * count for (_, length), count in shifts.items())
    )

    solver = cp_model.CpSolver()
    # One thread and a limit on work, not time, give the same roster on every machine.
    solver.parameters.num_workers = 1
    solver.parameters.max_deterministic_time = 0.5
    solver.parameters.linearization_level = 2
    solver.parameters.catch_sigint_signal = False  # Otherwise CP-SAT leaves SIGINT without Python's handler.
    if (status := solver.solve(model)) not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        raise SolverError(
            f"CP-SAT ended as {solver.status_name(status)} on a roster for {list(required_counts)}."
        )
    selected_shifts = tuple(
        ((first_hour + start) % period_hours, length, solver.value(count))
        for (start, length), count in shifts.items()
        if solver.value(count)
    )
    return Staffing(sum(count for *_, count in selected_shifts), selected_shifts, period_hours)


def count_on_shift(staffing: Staffing, hour: int) -> int:
    """Return the number of vehicles that `staffing` has on shift in `hour` of its period."""
    return sum(
        count for start, length, count in staffing.shifts if (hour - start) % staffing.period_hours < length
    )
