"""The metrics that a back-test compares, and how far each may differ from the log."""

from typing import NamedTuple

from dispatchlab.sim.measures import is_share

JOBS_PER_DRIVER_HOUR = "jobs_per_driver_hour"
# A duration may always differ by this share of a job's whole time, so that a short stage needs no precision.
_MIN_TOLERANCE_SHARE = 0.02


class TestedMetric(NamedTuple):
    """A metric, and the JOB fields that a log must record for it."""

    name: str
    fields: tuple[str, ...]
    tolerance: float  # Absolute for a share, and otherwise relative.
    is_headline: bool = False

    def get_max_error(self, recorded: float, job_duration_s: float) -> float:
        """Return the largest accepted difference from `recorded`, where a job lasts `job_duration_s`."""
        if is_share(self.name):
            return self.tolerance
        is_short_stage = self.name.endswith("_s") and not self.is_headline
        return max(self.tolerance * abs(recorded), _MIN_TOLERANCE_SHARE * job_duration_s * is_short_stage)


_ASSIGNED, _ARRIVED, _PICKUP, _DROPOFF = ("assigned_s",), ("arrived_s",), ("pickup_s",), ("dropoff_s",)
_DRIVER = "vehicle", "dropoff_s"
_SERVED = TestedMetric("served_share", (), 0.02, True)
_BEFORE_PICKUP = (
    TestedMetric("to_assignment_mean_s", _ASSIGNED, 0.1),
    TestedMetric("to_arrival_mean_s", _ARRIVED, 0.1),
)
_AT_PICKUP = TestedMetric("at_pickup_mean_s", _ARRIVED + _PICKUP, 0.1)
_AFTER_PICKUP = (
    TestedMetric("transit_mean_s", _PICKUP + _DROPOFF, 0.1),
    TestedMetric("transit_p90_s", _PICKUP + _DROPOFF, 0.15),
    TestedMetric("pooled_share", _DRIVER + _PICKUP, 0.05),
    TestedMetric(JOBS_PER_DRIVER_HOUR, _DRIVER, 0.15),
)

# The first duration of each service that the log has is the one that is broken down.
TESTED_METRICS = {
    "rides": (
        _SERVED,
        TestedMetric("wait_mean_s", _PICKUP, 0.1, True),
        TestedMetric("wait_p50_s", _PICKUP, 0.15),
        TestedMetric("wait_p90_s", _PICKUP, 0.1, True),
        TestedMetric("wait_within_5min_share", _PICKUP, 0.05),
        TestedMetric("to_dropoff_mean_s", _DROPOFF, 0.1),
        *_BEFORE_PICKUP,
        _AT_PICKUP,
        *_AFTER_PICKUP,
    ),
    "meals": (
        _SERVED,
        TestedMetric("click_to_door_mean_s", _DROPOFF, 0.05, True),
        TestedMetric("click_to_door_p50_s", _DROPOFF, 0.1),
        TestedMetric("click_to_door_p90_s", _DROPOFF, 0.1, True),
        TestedMetric("on_time_share", (*_DROPOFF, "due_s"), 0.04, True),
        TestedMetric("to_pickup_mean_s", _PICKUP, 0.1),
        *_BEFORE_PICKUP,
        TestedMetric("store_wait_mean_s", _ARRIVED + _PICKUP, 0.1),
        *_AFTER_PICKUP,
    ),
    "freight": (
        _SERVED,
        TestedMetric("to_dropoff_mean_s", _DROPOFF, 0.05, True),
        TestedMetric("to_dropoff_p90_s", _DROPOFF, 0.1, True),
        TestedMetric("on_time_share", _ARRIVED + _DROPOFF, 0.04, True),
        TestedMetric("to_pickup_mean_s", _PICKUP, 0.1),
        TestedMetric("time_to_fill_mean_s", _ASSIGNED, 0.1),
        _BEFORE_PICKUP[1],
        _AT_PICKUP,
        *_AFTER_PICKUP,
    ),
}

# These tell dispatch rules apart, so a calibration uses them. A planner does not act on them.
DIAGNOSTIC_METRICS = (
    TestedMetric("cancelled_share", ("status",), 0.02),
    TestedMetric("queued_share", _DRIVER, 0.05),
    TestedMetric("deadhead_mean_s", _DRIVER, 0.15),
    TestedMetric("to_pickup_p10_s", _PICKUP, 0.1),
    TestedMetric("to_arrival_p90_s", _ARRIVED, 0.2),
)
