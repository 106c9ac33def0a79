"""Validation of a batch of route problems, before a solver's kernels read it."""

import math

from dispatchlab.policies.routes.problems import Problems, Route, get_leg, route_of
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.records import NONE


@kernel
def check_problems(problems: Problems, count: int) -> None:
    """Raise IndexError or ValueError if one of the first `count` of `problems` has an invalid field."""
    for index in range(count):
        header = problems.headers[index]
        stop_capacity = min(len(problems.stops), len(problems.orders))
        last_start = len(problems.legs) - header.size * header.size
        if not (
            1 <= header.size <= stop_capacity
            and 0 <= header.first_stop <= stop_capacity - header.size
            and 0 <= header.first_time <= last_start
            and 0 <= header.first_distance <= last_start
        ):
            raise IndexError("A route problem is outside its batch. Call add_problem for each one to solve.")
        if not math.isfinite(header.start_s + header.load) or math.isnan(header.capacity):
            raise ValueError("A route problem's start_s, load or capacity is NaN or infinite.")
        if not (header.drive_weight >= 0 and header.wait_weight >= 0):
            raise ValueError("A route problem's drive_weight or wait_weight is negative or NaN.")
        _check_stops(route_of(problems, index))


@inline_kernel
def _check_stops(route: Route) -> None:
    size = len(route.stops)
    for origin in range(size):
        stop = route.stops[origin]
        if not NONE <= stop.after < size:
            raise IndexError("A route stop's `after` must be NONE or a stop number of its problem.")
        if math.isnan(stop.earliest_s) or math.isnan(stop.latest_s) or math.isnan(stop.load_change):
            raise ValueError("A route stop's earliest_s, latest_s or load_change is NaN.")
        if stop.late_weight > 0 and math.isnan(stop.due_s):
            raise ValueError("A route stop has a late_weight, and its due_s is NaN.")
        for value in (stop.approach_s, stop.service_s, stop.late_weight, stop.time_weight):
            if not value >= 0:
                raise ValueError("A route stop's approach_s, service_s or weight is negative or NaN.")
        for destination in range(size):
            time_s, distance = get_leg(route, origin, destination)
            if destination != origin and not (time_s >= 0 and distance >= 0):
                raise ValueError("A route leg's time or distance is negative or NaN.")
