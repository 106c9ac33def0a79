"""A scenario's fleet at another size, or on other shifts."""

from typing import NamedTuple

import numpy as np

from dispatchlab.inputs.fleet.builder import Roster
from dispatchlab.inputs.settings import FleetSettings, Shift
from dispatchlab.inputs.weekdays import WEEKDAYS
from dispatchlab.roads.paths import repeat_rows
from dispatchlab.runtime.errors import InputError
from dispatchlab.sim.random_streams import mix_keys


class Staffing(NamedTuple):
    """A fleet size, and optionally the shifts that its vehicles work."""

    size: int
    shifts: tuple[tuple[int, int, int], ...] = ()  # (start hour, hours, vehicles). If none, the scenario's.
    period_hours: int = 24  # After which the shifts repeat. For a week, start hours count from Monday.

    def apply_to_fleet(self, fleet: FleetSettings) -> FleetSettings:
        """Return a copy of `fleet` with this size and these shifts, and without a roster file."""
        shifts = tuple(
            Shift.model_validate(
                {
                    "start": f"{start % 24}:00",
                    "end": f"{start % 24 + hours}:00",
                    "share": vehicle_count,
                    "days": WEEKDAYS[start // 24] if self.period_hours > 24 else (),
                }
            )
            for start, hours, vehicle_count in self.shifts
        )
        return fleet.model_copy(update={"size": self.size, "file": None, "shifts": shifts or fleet.shifts})


def resize_roster(roster: Roster, size: int) -> Roster:
    """Return `roster` subsampled or repeated to `size` vehicles. A smaller size is a subset of a larger."""
    if not (count := len(roster.ids)):
        raise InputError("The roster has 0 vehicles, so it cannot be resized. Add rows to it.")
    source_indices = np.resize(np.argsort(mix_keys(np.arange(count), 0)), size)
    first, end = np.searchsorted(roster.shifts["vehicle"], [source_indices, source_indices + 1])
    vehicle_indices, shift_offsets = repeat_rows(end - first)
    shifts = roster.shifts[first[vehicle_indices] + shift_offsets]
    shifts["vehicle"] = vehicle_indices
    overrides = {key: values[source_indices] for key, values in roster.overrides.items()}
    return Roster(
        np.arange(size),
        roster.type_names[source_indices],
        roster.start_nodes[source_indices],
        shifts,
        0,
        overrides,
    )


def copy_vehicle_mix(source_roster: Roster, roster: Roster) -> Roster:
    """Return `roster` with the vehicle types and overrides of `source_roster`, in proportion.

    They are assigned in order of type, so that each shift has its share of each.
    """
    sample = resize_roster(source_roster, len(roster.ids))
    order = np.argsort(sample.type_names, kind="stable")
    return roster._replace(
        type_names=sample.type_names[order],
        overrides={key: values[order] for key, values in sample.overrides.items()},
    )
