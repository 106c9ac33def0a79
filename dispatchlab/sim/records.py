"""NumPy record types for jobs, stops and vehicles, common to all services.

Times are seconds since midnight of the first day: NaN if the event has not happened, and infinite if there is
no limit. Nodes, jobs and vehicles are referred to by index.
"""

import math
from typing import Any

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel
from dispatchlab.runtime.prefetch import create_padded_dtype
from dispatchlab.sim.loads import list_load_fields

NONE = -1
TIME_TOLERANCE_S = 1e-6  # The rounding difference between two summations of one drive.
MAX_STORED_DECLINES = 32  # Per job. The latest are kept.

BOOKED, OPEN, ASSIGNED, ABOARD, DELIVERED, REJECTED, CANCELLED, UNFINISHED = range(8)
STATUS_NAMES = ("booked", "open", "assigned", "aboard", "delivered", "rejected", "cancelled", "unfinished")

NO_REASON, EXPIRED, TOO_LARGE, NO_FLEET, OUT_OF_TIME, FARE_REJECTED = range(6)
REASONS = (
    "",
    "no vehicle in time",
    "larger than any vehicle",
    "no vehicles in the fleet",
    "still open when the run ended",
    "put off by the fare",
)

JOB = np.dtype(
    [
        ("status", "i4"),
        ("vehicle", "i4"),
        ("origin", "i4"),
        ("destination", "i4"),
        ("policy_index", "i4"),  # The index of the policy that is responsible for it.
        ("reason", "i4"),
        ("site", "i4"),  # The store it comes from, or NONE. One visit there picks up several jobs.
        ("service", "i4"),  # The index of its service.
        ("needs", "i4"),  # The kind of vehicle that it must have, or NONE.
        ("declines", "i4"),  # How many times a driver, or its shipper, has declined.
        ("direct_m", "f8"),
        *list_load_fields("size"),
        ("direct_base_s", "f8"),
        ("fare", "f8"),
        ("requested_s", "f8"),
        ("open_s", "f8"),  # When policies first see it.
        ("ready_s", "f8"),  # With TRUTH records, this and the times at stops are estimates.
        ("doubt_s", "f8"),  # The typical error of the estimate of `ready_s`.
        ("dropoff_from_s", "f8"),  # When its delivery slot opens, or -inf. A vehicle that is early waits.
        ("due_s", "f8"),  # The promised drop-off. Unlike the limits that follow, plans may miss it.
        ("pickup_by_s", "f8"),
        ("dropoff_by_s", "f8"),
        ("max_detour_s", "f8"),
        ("pickup_approach_s", "f8"),  # From arriving until loading can begin.
        ("loading_s", "f8"),
        ("dropoff_approach_s", "f8"),
        ("unloading_s", "f8"),
        ("confirmed_from_s", "f8"),  # When the pickup window of a confirmed booking opens, or NaN.
        ("assigned_s", "f8"),
        ("quoted_pickup_s", "f8"),  # As planned when it was assigned.
        ("quoted_dropoff_s", "f8"),
        ("arrived_s", "f8"),  # When its vehicle was first at the pickup for it.
        ("pickup_s", "f8"),
        ("dropoff_s", "f8"),
    ],
    align=True,
)

PICKUP, DROPOFF, DEPOT, BREAK, CHARGE = range(5)
STOP_KINDS = ("pickup", "dropoff", "depot", "break", "charge")

# A plan is a linked list of stops. Each job has two, and stops with no job take ids from a pool after those.
STOP = np.dtype(
    [
        ("id", "i4"),
        ("job", "i4"),  # NONE unless it is a pickup or a drop-off.
        ("node", "i4"),
        ("next", "i4"),
        ("kind", "i1"),
        ("starts_visit", "?"),  # False if the vehicle still holds a dock from the previous stop.
        ("rule", "i1"),  # The rule that it violates when it begins at `planned_s`, or VALID.
        ("is_delayed", "?"),  # Whether the evaluator raised a pickup's `earliest_s` to shorten the ride.
        ("site", "i4"),  # A pickup's, or NONE.
        ("previous_node", "i4"),  # The start node for which `drive_base_s` is valid, or NONE.
        ("quoted_from", "i4"),  # The start node for which `eta_ratio` is valid, or NONE.
        ("eta_ratio", "f4"),  # The drive's ETA divided by the network's time.
        ("drive_base_s", "f8"),
        ("planned_s", "f8"),  # When the platform expects it to begin.
        ("wait_s", "f8"),  # The expected wait before that.
        ("earliest_s", "f8"),
        ("latest_s", "f8"),
        ("max_detour_s", "f8"),
        ("approach_s", "f8"),
        ("service_s", "f8"),
        *list_load_fields("load_change"),
    ],
    align=True,
)

# The first cache line has all that a search of the fleet reads, as far as the capacity.
VEHICLE = create_padded_dtype(
    [
        ("node", "i4"),  # Its current node or, if it is moving, the next junction, where it can turn.
        ("target", "i4"),  # The node it is driving to, or NONE.
        ("first_stop", "i4"),  # NONE if its plan is empty.
        ("plan_version", "i4"),  # Changes whenever its plan or shift does.
        ("at_s", "f8"),  # When the platform expects it to be able to leave `node`. May be in the past.
        ("remaining_base_s", "f8"),  # From `node` to `target`.
        ("slowness", "f8"),  # Its travel times divided by the network's.
        *list_load_fields("capacity"),
        ("index", "i4"),
        ("job_count", "i4"),  # The jobs in its plan, including those aboard. With none, it is idle.
        ("free_node", "i4"),  # Where its plan or move ends.
        ("aboard", "i4"),  # The number of jobs aboard, regardless of size.
        ("on_shift", "?"),
        ("on_call", "?"),  # Off shift, but willing to be called in.
        ("docked", "?"),  # Holds a dock at its node.
        ("service", "i1"),  # The service of its plan.
        ("kind", "i4"),  # Its type's index in `Fleet.kinds`.
        ("free_s", "f8"),  # When the platform expects its plan to end.
        *list_load_fields("load"),
        ("shift_end_s", "f8"),
        ("driven_s", "f8"),  # Since its last break, as it reaches `node`. Kept only where hours are limited.
        ("driven_today_s", "f8"),  # Since its last daily rest.
        ("stopped_s", "f8"),  # When it last ended a hop.
        ("break_s", "f8"),  # When its next rostered break is due, or infinity.
        ("break_duration_s", "f8"),
        ("break_index", "i4"),  # That break's index in `Fleet.breaks`.
        ("depot", "i4"),  # The node where its shifts must end, or NONE.
        ("is_recalled", "?"),  # Whether it returns there early, since no work is left.
        ("reserved_node", "i4"),  # Where a policy needs it after its plan, or NONE.
        ("reserved_s", "f8"),  # By when.
    ]
)

# The true times of a job, where they are hidden from the platform.
TRUTH = np.dtype(
    [
        ("ready_s", "f8"),
        ("unloading_s", "f8"),
        ("response_s", "f8"),  # What the driver adds to the way to the pickup.
        ("parking_s", "f8"),  # From reaching the pickup's node, even before the assignment.
        ("counter_s", "f8"),  # Follows both, while the job may still be getting ready.
    ],
    align=True,
)

# A drive whose duration is requested. Its vehicle may be NONE.
LEG = np.dtype(
    [
        ("origin", "i4"),
        ("destination", "i4"),
        ("vehicle", "i4"),
        ("is_pickup", "?"),  # Whether nothing is aboard.
        ("slowness", "f8"),
        ("depart_s", "f8"),
    ],
    align=True,
)

# The observed traversals of an edge since the run began: their count and their total duration.
EDGE_OBSERVATION = np.dtype([("traversal_count", "f8"), ("duration_s", "f8")])

SHIFT = np.dtype([("vehicle", "i4"), ("start_s", "f8"), ("end_s", "f8")], align=True)

# A rostered break. It has a start and an end once it is taken.
ROSTERED_BREAK = np.dtype(
    [("vehicle", "i4"), ("due_s", "f8"), ("start_s", "f8"), ("end_s", "f8")], align=True
)

# Journal entries: a leg driven for a job, a leg of an idle move, or a period with a job assigned.
JOB_LEG, MOVE_LEG, BUSY_PERIOD = range(3)
ENTRY = np.dtype(
    [
        ("kind", "i2"),
        ("service", "i2"),
        ("vehicle", "i4"),
        ("origin", "i4"),
        ("destination", "i4"),
        ("start_s", "f8"),
        ("end_s", "f8"),
        ("distance_m", "f8"),
        ("load", "f8"),
    ],
    align=True,
)


def pickup(job: int) -> int:
    """Return the id of the pickup stop of the job with index `job`."""
    return 2 * job


def dropoff(job: int) -> int:
    """Return the id of the drop-off stop of the job with index `job`."""
    return 2 * job + 1


@inline_kernel
def get_pickup(stops: Array, job_index: int) -> Any:
    """Return the record in `stops` whose id is `pickup(job_index)`."""
    return stops[2 * job_index]


@inline_kernel
def get_dropoff(stops: Array, job_index: int) -> Any:
    """Return the record in `stops` whose id is `dropoff(job_index)`."""
    return stops[2 * job_index + 1]


@inline_kernel
def is_confirmed(job: Any) -> bool:
    """Return True if the JOB record `job` has been promised a pickup window."""
    return not math.isnan(job.confirmed_from_s)


@inline_kernel
def get_earliest_pickup_s(job: Any) -> float:
    """Return the start of the pickup window of the JOB record `job`."""
    return float(job.confirmed_from_s if is_confirmed(job) else job.ready_s)


def create_job_records(count: int) -> Array:
    """Return `count` JOB records of size 1, with no limits and no event times."""
    template = np.zeros((), JOB)
    template["vehicle"] = template["site"] = template["needs"] = NONE
    template["size"] = 1
    template["dropoff_from_s"] = -np.inf
    template["confirmed_from_s"] = np.nan
    template[["due_s", "pickup_by_s", "dropoff_by_s", "max_detour_s"]] = np.inf
    template[["assigned_s", "quoted_pickup_s", "quoted_dropoff_s", "arrived_s", "pickup_s", "dropoff_s"]] = (
        np.nan
    )
    return np.full(count, template)


def create_leg_records(records: Array, depart_s: Array) -> Array:
    """Return LEG records with the nodes and vehicles of `records` (jobs or entries) and `depart_s`."""
    legs = np.zeros(len(records), LEG)
    for field in ("origin", "destination", "vehicle"):
        legs[field] = records[field]
    legs["depart_s"] = depart_s
    return legs


def get_departure_nodes(vehicles: Array) -> Array:
    """Return the node from which each of `vehicles` would start a new job.

    That is the end of its plan or, with no plan, its next junction, since an idle move is interrupted.
    """
    return np.where(vehicles["first_stop"] == NONE, vehicles["node"], vehicles["free_node"])
