"""A batch of single-vehicle problems in flat arrays, which a policy's kernel fills and reads.

A problem's stops are numbered from 1. Stop 0 is where the vehicle starts, and its times and weights apply to
the route's end: the return if the route is closed, or else the end of the last service.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numba
import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel
from dispatchlab.sim.loads import NO_LOAD, list_load_fields, set_load, set_load_change
from dispatchlab.sim.records import NONE

# OPTIMAL and IMPOSSIBLE are proved. FOUND may be suboptimal, and NOT_FOUND may still be feasible.
NOT_FOUND, FOUND, OPTIMAL, IMPOSSIBLE = range(4)

PROBLEM = np.dtype(
    [
        ("size", "i8"),  # Stops, stop 0 included.
        ("first_stop", "i8"),
        ("first_time", "i8"),
        ("first_distance", "i8"),  # The same as `first_time` unless it has a matrix of its own.
        ("start_s", "f8"),
        *list_load_fields("load"),
        *list_load_fields("capacity"),
        ("drive_weight", "f8"),  # Per unit of distance. No weight may be negative.
        ("wait_weight", "f8"),  # Per second that the vehicle waits for a stop's `earliest_s`.
        ("closed", "?"),
        ("kind", "i4"),  # The vehicle's type, or NONE.
        ("status", "i4"),  # Result.
        ("cost", "f8"),  # Result: infinite if there is no route.
    ],
    align=True,
)

ROUTE_STOP = np.dtype(
    [
        ("id", "i4"),  # `id`, `node` and `kind` are the caller's own: no solver needs them.
        ("node", "i4"),
        ("kind", "i4"),
        ("after", "i4"),  # The stop that must come earlier, or NONE.
        ("earliest_s", "f8"),
        ("latest_s", "f8"),
        ("due_s", "f8"),
        ("late_weight", "f8"),  # Per second that `planned_s` is past `due_s`.
        ("time_weight", "f8"),  # Per second of `planned_s` itself, which must then not be negative.
        ("approach_s", "f8"),
        ("service_s", "f8"),
        *list_load_fields("load_change"),
        ("planned_s", "f8"),  # Result: when service begins, at max(arrival + approach_s, earliest_s).
    ],
    align=True,
)


class Problems(NamedTuple):
    """A batch: PROBLEM records, and the concatenated stops, matrices and visiting orders of all problems."""

    headers: Array
    stops: Array
    legs: Array  # Square matrices in row-major order. An infinite time marks a missing leg.
    orders: Array


class Route(NamedTuple):
    """One problem's slice of each array."""

    header: Array  # One record: Numba cannot return a bare record inside a tuple.
    stops: Array
    times_s: Array
    distances: Array
    order: Array  # Result: stop numbers in visiting order, starting with 0.


def _compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` into each caller, so that it follows the caller's reference counting.

    An `inline_kernel` counts no references, so a plug-in's kernel would free the arrays that it returns.
    """
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))


def new_problems(count: int, stops: int, distances: bool = False) -> Problems:
    """Allocate a batch for `count` problems of `stops` stops each, besides stop 0. Sizes may be mixed.

    With `distances`, each problem has capacity for a distance matrix as well as a time matrix.
    """
    size = stops + 1
    return Problems(
        np.zeros(count, PROBLEM),
        np.zeros(count * size, ROUTE_STOP),
        np.zeros(count * size * size * (1 + distances)),
        np.zeros(count * size, np.int32),
    )


@_compile_inline
def route_of(problems: Problems, number: int) -> Route:
    """Return views of the arrays of the problem at index `number` in `problems`."""
    if not 0 <= number < len(problems.headers):
        raise IndexError("route_of: number is not the index of a problem in the batch.")
    header = problems.headers[number]
    first = header.first_stop
    last = header.first_stop + header.size
    leg_count = header.size * header.size
    return Route(
        problems.headers[number : number + 1],
        problems.stops[first:last],
        problems.legs[header.first_time : header.first_time + leg_count],
        problems.legs[header.first_distance : header.first_distance + leg_count],
        problems.orders[first:last],
    )


@inline_kernel
def _get_used_sizes(problems: Problems, count: int) -> tuple[int, int]:
    """Return the number of stops and legs that the first `count` of `problems` occupy."""
    if count == 0:
        return 0, 0
    last = problems.headers[count - 1]
    return last.first_stop + last.size, last.first_distance + last.size * last.size


@_compile_inline
def has_room(problems: Problems, count: int, stops: int, distances: bool = False) -> bool:
    """Return True if a problem of `stops` stops fits after the first `count` of `problems`.

    With `distances`, the problem needs a distance matrix too.
    """
    if count < 0 or stops < 0:
        raise IndexError("A route problem's count and stops must not be negative.")
    if count >= len(problems.headers) or stops >= len(problems.stops):
        return False
    (used_stops, used_legs) = _get_used_sizes(problems, count)
    size = stops + 1
    leg_count = size * size * (1 + distances)
    return used_stops + size <= len(problems.stops) and used_legs + leg_count <= len(problems.legs)


@_compile_inline
def add_problem(problems: Problems, count: int, stops: int, start_s: float, distances: bool = False) -> Route:
    """Initialise the problem at index `count` of `problems`, with `stops` stops and a start at `start_s`.

    The returned route is open and unconstrained, and its cost is its driving. With `distances`, it has a
    separate distance matrix. The caller must set every leg.
    """
    if not has_room(problems, count, stops, distances):
        raise IndexError("The batch of route problems is full. Ask has_room before add_problem.")
    header = problems.headers[count]
    size = stops + 1
    header.first_stop, header.first_time = _get_used_sizes(problems, count)
    header.size = size
    header.first_distance = header.first_time + size * size * distances
    header.start_s = start_s
    set_load(header, NO_LOAD)
    header.capacity = header.capacity_2 = header.capacity_3 = np.inf
    header.kind = NONE
    header.closed = False
    header.drive_weight = 1.0
    header.wait_weight = 0.0
    header.status = NOT_FOUND
    header.cost = np.inf
    route = route_of(problems, count)
    for stop_index in range(size):
        stop = route.stops[stop_index]
        stop.id = stop.node = stop.kind = stop.after = NONE
        stop.earliest_s = -np.inf
        stop.latest_s = np.inf
        stop.due_s = np.inf
        stop.planned_s = np.nan
        stop.late_weight = stop.time_weight = stop.approach_s = stop.service_s = 0.0
        set_load_change(stop, NO_LOAD)
    return route


@inline_kernel
def _get_leg_index(route: Route, origin: int, destination: int) -> int:
    """Return the index of the leg from stop `origin` to stop `destination` in the matrices of `route`."""
    size = len(route.stops)
    if not (0 <= origin < size and 0 <= destination < size):
        raise IndexError("A leg's origin and destination must be stop numbers of its route.")
    return origin * size + destination


@_compile_inline
def set_time(route: Route, origin: int, destination: int, time_s: float) -> None:
    """Set the travel time of `route` from stop `origin` to stop `destination` to `time_s`.

    The diagonal is never read, nor are the legs to stop 0 of an open route.
    """
    route.times_s[_get_leg_index(route, origin, destination)] = time_s


@_compile_inline
def set_distance(route: Route, origin: int, destination: int, distance: float) -> None:
    """Set the `distance` of `route` from stop `origin` to stop `destination`.

    Use it only for a problem added with `distances`. In any other, a leg's distance is its time.
    """
    route.distances[_get_leg_index(route, origin, destination)] = distance


@inline_kernel
def get_leg(route: Route, origin: int, destination: int) -> tuple[float, float]:
    """Return the time and distance of `route` from stop `origin` to stop `destination`."""
    if destination == 0 and (origin == 0 or not route.header[0].closed):
        return 0.0, 0.0
    index = np.uint64(origin * len(route.stops) + destination)  # Unsigned, to skip the check for negatives.
    return route.times_s[index], route.distances[index]
