"""The transition of a vehicle's state over one stop. Every per-stop constraint is written here, once.

The engine, insertion, local search, matching and the route solvers all call `visit_stop`. Its `vehicle` and
`stop` are VEHICLE and STOP records, or a route problem's header and stop, which have the same field names.
"""

from typing import Any, NamedTuple

from dispatchlab.runtime.compiled import inline_kernel
from dispatchlab.sim.driving_hours import (
    DrivingLimits,
    apply_standstill,
    compute_rest_time,
    has_driving_limits,
)
from dispatchlab.sim.loads import Load, add_loads, compute_overload, get_load_change
from dispatchlab.sim.records import TIME_TOLERANCE_S
from dispatchlab.sim.rules import OVERLOAD, TIME_LIMIT, VALID


class VehicleState(NamedTuple):
    """A vehicle on leaving a stop. The driving fields are those of a VEHICLE record."""

    free_s: float
    load: Load
    driven_s: float
    driven_today_s: float
    stopped_s: float


class StopVisit(NamedTuple):
    """The outcome of serving a stop."""

    state: VehicleState
    start_s: float  # When service begins.
    wait_s: float  # For the stop's `earliest_s`, or in a queue.
    rule: int  # VALID, or the rule that is violated. The engine refuses a plan for any but TIME_LIMIT.
    violation: float  # The total excess over all limits, which guides a search back to feasibility.


@inline_kernel
def compute_service_start_s(stop: Any, arrival_s: float) -> float:
    """Return when service begins at `stop` for a vehicle that arrives at `arrival_s`."""
    start_s: float = max(arrival_s + stop.approach_s, stop.earliest_s)
    return start_s


@inline_kernel
def visit_stop(
    limits: DrivingLimits,
    vehicle: Any,
    state: VehicleState,
    stop: Any,
    arrival_s: float,
    queue_free_s: float,
    latest_s: float,
) -> StopVisit:
    """Drive `vehicle` from `state` to `stop`, and serve it.

    Args:
        limits: The limits on driving hours, whose rests delay the arrival.
        vehicle: The record that has the vehicle's capacity and type.
        state: The state on leaving the previous stop.
        stop: The record that has the stop's node, times and load change.
        arrival_s: When the drive would end without rests.
        queue_free_s: When the queue at the stop lets the approach begin.
        latest_s: The latest start of service.
    """
    driven_s = state.driven_s
    today_s = state.driven_today_s
    stopped_s = state.stopped_s
    if has_driving_limits(limits) and arrival_s > state.free_s:
        driven_s, today_s = apply_standstill(limits, driven_s, today_s, state.free_s - stopped_s)
        rest_s, driven_s, today_s = compute_rest_time(limits, driven_s, today_s, arrival_s - state.free_s)
        arrival_s = stopped_s = arrival_s + rest_s
    start_s = max(compute_service_start_s(stop, max(arrival_s, queue_free_s)), state.free_s)
    load = add_loads(state.load, get_load_change(stop))

    rule = VALID
    violation = 0.0
    if start_s > latest_s + TIME_TOLERANCE_S:
        rule = TIME_LIMIT
        violation += start_s - latest_s
    overload = compute_overload(load, vehicle)
    if overload > 0:
        rule = OVERLOAD
        violation += overload
    next_state = VehicleState(start_s + stop.service_s, load, driven_s, today_s, stopped_s)
    return StopVisit(next_state, start_s, start_s - (arrival_s + stop.approach_s), rule, violation)
