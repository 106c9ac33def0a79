"""The plans that a policy has changed, and the buffers of the search that changes them."""

from typing import Any, NamedTuple

import numpy as np

from dispatchlab.policies.search.objective import Objective
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.runtime.prefetch import create_aligned_records, create_padded_dtype
from dispatchlab.sim.loads import Load, list_load_fields, stack_loads
from dispatchlab.sim.plans import copy_plan, copy_stops, store_plan
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import NONE, PICKUP, STOP

UNMODIFIED = -2
# A kernel returns this instead of a row count when ETA requests must be resolved before it resumes.
ETAS_REQUESTED = -1
MAX_UNDO_STEPS = 256
MIN_GAP_CAPACITY = 2**14

# A vehicle's plan in the solution, and a summary of it that is kept until it changes.
# The first cache line has all that a search of the fleet reads, as far as `costed_s`.
PLAN = create_padded_dtype(
    [
        ("first_stop", "i4"),  # In the solution's `stops`, or UNMODIFIED.
        ("first_gap", "i4"),
        ("gap_count", "i4"),
        ("stop_count", "i4"),
        ("generation", "i4"),  # The summary is valid only in this generation of `gaps`,
        ("plan_version", "i4"),  # for this version of the vehicle's own plan,
        ("arrival_s", "f8"),  # and while the vehicle is still due at its first stop at this time.
        ("wait_s", "f8"),  # In total. A wait absorbs delays.
        ("min_pace", "f8"),  # While the plan is driven.
        ("min_delay_ratio", "f8"),  # The least share of a delay that remains as the pace changes.
        ("costed_s", "f8"),  # The time for which `cost` is valid, since it includes the remaining drive.
        ("cost", "f8"),
        ("node_mask", "i8"),  # A Bloom filter of the nodes that it visits.
        ("late_count", "i4"),  # Stops that miss a time limit.
    ]
)

# A position in a plan where stops may be inserted: before a visit, or at the end.
GAP = np.dtype(
    [
        ("position", "i4"),  # Of the next stop.
        ("node", "i4"),
        ("docked_node", "i4"),  # Equal to `node` if the vehicle holds a dock there, or else NONE.
        ("next_node", "i4"),  # NONE at the end.
        ("leave_s", "f8"),
        ("drive_base_s", "f8"),  # Across the gap, times its ETA ratio.
        ("delay_cost", "f8"),  # Of each second by which the later stops are delayed.
        ("slack_s", "f8"),  # A longer delay makes a later stop miss its limit.
        ("due_slack_s", "f8"),  # A longer delay makes one more stop pass its due time.
        *list_load_fields("load"),
    ],
    align=True,
)

# The jobs being inserted, which have one origin and one destination, as if they were one.
_REQUEST = np.dtype(
    [
        *((name, "i8") for name in ("job_count", "origin", "destination")),
        *((name, "f8") for name in ("ready_s", "pickup_by_s", "dropoff_by_s", "due_s", "direct_base_s")),
        *((name, "f8") for name in ("setup_s", "loading_s", "unloading_s", "ideal_dropoff_s", "ideal_cost")),
        ("min_pace", "f8"),  # Until `dropoff_by_s`. `prepare_plan_bounds` sets it.
        *list_load_fields("load"),
    ]
)
# A drop-off in each gap: its time and its detour, if the pickup delayed nothing.
_DROPOFF_OPTION = np.dtype([(name, "f8") for name in ("start_s", "cost", "delay_s", "min_later_cost")])
INSERTION = np.dtype(
    [("cost", "f8"), ("vehicle", "i8"), ("pickup_position", "i8"), ("dropoff_position", "i8")]
)
_UNDO_STEP = np.dtype([("vehicle", "i8"), ("first_saved_stop", "i8")])
_COUNTERS = np.dtype(
    [
        (name, "i8")
        for name in (
            "modified_count",
            "finalist_count",
            "step_count",
            "saved_stop_count",
            "generation",
            "gap_count",
        )
    ]
)


class SearchLimits(NamedTuple):
    """Which vehicles a search tries."""

    candidate_count: int  # The number of nearest idle vehicles, and of busy ones.
    shares_vehicles: bool = True  # Whether a vehicle that has a job may take another.
    extends_late_plans: bool = False  # Whether a plan that already misses a limit may.
    shares_rides: bool = True  # Whether two jobs may be aboard at once.
    gaps_per_vehicle: int = 24  # Older summaries are discarded beyond this, so that the rest stay in cache.


class WorkingSolution(NamedTuple):
    """Plans that differ from the platform's, with an undo log and scratch space for the search."""

    objective: Objective
    limits: SearchLimits
    visit_costs: Array  # By node, or empty if visits are free.
    min_capacity: Load  # In each dimension, over the fleet.
    plans: Array  # PLAN records, by vehicle.
    stops: Array
    modified_vehicles: Array
    job_vehicle: Array  # By job: the vehicle whose modified plan has its pickup, or NONE.
    gaps: Array
    counters: Array
    undo_steps: Array
    saved_plans: Array  # The PLAN record before each step.
    saved_stops: Array
    request: Array  # One record.
    request_jobs: Array
    dropoff_options: Array
    best: Array  # One INSERTION record: the cheapest for the request so far.
    candidates: Array  # Scratch vehicles.
    min_costs: Array  # Scratch: a lower bound for each of `candidates`.
    finalists: Array  # The best insertions into different vehicles, for an ETA predictor to re-score.
    plan: Array  # Scratch stops.
    trial: Array  # Scratch stops.
    rows: Array


def create_working_solution(
    platform: PlatformState, objective: Objective, limits: SearchLimits, finalist_count: int = 0
) -> WorkingSolution:
    """Allocate a solution equal to `platform`, with `objective`, `limits` and `finalist_count` finalists."""
    stop_count = len(platform.stops)
    vehicle_count = len(platform.vehicles)
    plans = create_aligned_records(vehicle_count, PLAN)
    plans["first_stop"] = UNMODIFIED
    counters = np.zeros(1, _COUNTERS)
    counters["generation"] = 1
    return WorkingSolution(
        objective=Objective(*map(float, objective)),
        limits=limits,
        visit_costs=np.empty(0),
        min_capacity=tuple(stack_loads(platform.vehicles, "capacity").min(axis=0, initial=np.inf).tolist()),
        plans=plans,
        stops=np.empty(stop_count, STOP),
        modified_vehicles=np.empty(vehicle_count, np.int64),
        job_vehicle=np.full(len(platform.jobs), NONE, np.int32),
        gaps=np.empty(4 * stop_count + MIN_GAP_CAPACITY, GAP),
        counters=counters,
        undo_steps=np.empty(MAX_UNDO_STEPS, _UNDO_STEP),
        saved_plans=np.empty(MAX_UNDO_STEPS, PLAN),
        saved_stops=np.empty(4 * stop_count + 4096, STOP),
        request=np.zeros(1, _REQUEST),
        request_jobs=np.empty(len(platform.jobs), np.int64),
        dropoff_options=np.empty(stop_count + 1, _DROPOFF_OPTION),
        best=np.zeros(1, INSERTION),
        candidates=np.empty(vehicle_count, np.int64),
        min_costs=np.empty(vehicle_count),
        finalists=np.zeros(finalist_count, INSERTION),
        plan=np.empty(stop_count, STOP),
        trial=np.empty(stop_count, STOP),
        rows=np.empty((stop_count + vehicle_count, 2), np.int64),
    )


@inline_kernel
def get_mask_bit(index: int) -> int:
    """Return the bit for `index` in a 64-bit Bloom filter."""
    return 1 << (index & 63)


@inline_kernel
def is_modified(solution: WorkingSolution, vehicle_index: int) -> bool:
    """Return True if `solution` has its own plan for `vehicle_index`."""
    return bool(solution.plans[vehicle_index].first_stop != UNMODIFIED)


@inline_kernel
def is_available(solution: WorkingSolution, vehicle_index: int) -> bool:
    """Return True if `vehicle_index` may take another job in `solution`."""
    return solution.limits.shares_vehicles or not is_modified(solution, vehicle_index)


@kernel
def load_plan(platform: PlatformState, solution: WorkingSolution, vehicle_index: int, plan: Array) -> int:
    """Copy the plan of `vehicle_index` from `solution`, or else `platform`, to `plan`. Return its length."""
    if is_modified(solution, vehicle_index):
        return copy_stops(solution.stops, solution.plans[vehicle_index].first_stop, plan)
    return copy_plan(platform, platform.vehicles[vehicle_index], plan)


@kernel
def set_plan(solution: WorkingSolution, vehicle_index: int, plan: Array, stop_count: int) -> None:
    """Store `plan[:stop_count]` in `solution` as the plan of `vehicle_index`.

    Its stops must be in no other modified plan.
    """
    if not is_modified(solution, vehicle_index):
        solution.modified_vehicles[solution.counters[0].modified_count] = vehicle_index
        solution.counters[0].modified_count += 1
    solution.plans[vehicle_index].first_stop = store_plan(plan, stop_count, solution.stops)
    solution.plans[vehicle_index].generation = 0
    set_job_vehicle(solution, plan[:stop_count], vehicle_index)


@inline_kernel
def set_job_vehicle(solution: WorkingSolution, plan: Array, vehicle_index: Any) -> None:
    """Record `vehicle_index` in `solution` as the vehicle of each job that `plan` picks up."""
    for stop in plan:
        if stop.kind == PICKUP:
            solution.job_vehicle[stop.job] = vehicle_index


@inline_kernel
def write_plan_rows(rows: Array, row_count: int, vehicle_index: int, plan: Array) -> int:
    """Write `plan` of `vehicle_index` after the first `row_count` of `rows`, and return the new count."""
    for position in range(max(1, len(plan))):  # An empty plan has one row, with no stop.
        rows[row_count + position, 0] = vehicle_index
        rows[row_count + position, 1] = plan[position].id if len(plan) else NONE
    return row_count + max(1, len(plan))


@kernel
def flush_plans(platform: PlatformState, solution: WorkingSolution) -> int:
    """Write the modified plans to `solution.rows`, reset them to `platform`, and return the row count."""
    row_count = 0
    for vehicle_index in solution.modified_vehicles[: solution.counters[0].modified_count]:
        stop_count = load_plan(platform, solution, vehicle_index, solution.plan)
        row_count = write_plan_rows(solution.rows, row_count, vehicle_index, solution.plan[:stop_count])
        solution.plans[vehicle_index].first_stop = UNMODIFIED
        solution.plans[vehicle_index].generation = 0
    solution.counters[0].modified_count = 0
    return row_count
