"""Records of the riders who walk to a pickup stop, and from a drop-off stop to their destination."""

from typing import NamedTuple

import numpy as np

from dispatchlab.runtime.cache import Array

# A stop within walking range of a door.
STOP_OPTION = np.dtype([("node", "i8"), ("walk_m", "f8"), ("walk_s", "f8")])

# A job's doors and walks. Its JOB record has the stops, and the times at which the rider is at them.
WALK = np.dtype(
    [
        ("origin", "i4"),  # This and the next three fields are those of the JOB record, at the doors.
        ("destination", "i4"),
        ("ready_s", "f8"),
        ("dropoff_by_s", "f8"),
        *((name, "i4") for name in ("first_pickup", "end_pickup", "first_dropoff", "end_dropoff")),
        ("uses_stops", "?"),  # False if it is served at its doors. Then its other fields are zero.
        ("may_change_stops", "?"),  # True until it is first assigned or confirmed.
        ("start_s", "f8"),  # When the rider leaves the door.
        ("pickup_walk_s", "f8"),
        ("dropoff_walk_s", "f8"),
        ("walk_m", "f8"),  # At both ends together.
    ],
    align=True,
)


class Walking(NamedTuple):
    """The stops that jobs may use."""

    walks: Array  # A WALK record for each job, or none if no job uses stops.
    options: Array  # STOP_OPTION records. A walk has a range of them for each end, nearest first.
    weight: float  # The cost of one second of walking, in seconds of driving.


NO_WALKING = Walking(np.empty(0, WALK), np.empty(0, STOP_OPTION), 0.0)


def compute_door_arrival_s(jobs: Array, walks: Array) -> Array:
    """Return the drop-off time of each of `jobs`, plus the walk from there in `walks`, which may be empty."""
    return np.asarray(jobs["dropoff_s"] + (walks["dropoff_walk_s"] if len(walks) else 0.0))


def get_door_values(jobs: Array, walks: Array, field: str) -> Array:
    """Return `field` of `jobs` as it was before stops were chosen. `walks` may be empty."""
    return np.where(walks["uses_stops"], walks[field], jobs[field]) if len(walks) else jobs[field]
