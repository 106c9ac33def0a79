"""Allocation of ids for the stops that have no job."""

import math
from numbers import Integral, Real

from dispatchlab.runtime.bounds import MAX_DURATION_S
from dispatchlab.sim.policy_api import Stop
from dispatchlab.sim.records import DEPOT, NONE, STOP_KINDS
from dispatchlab.sim.state import POOLED_STOPS_PER_VEHICLE, SimulationState, reset_stop


def allocate_stops(state: SimulationState, vehicle_index: int, plan: list[object]) -> list[object]:
    """Return `plan` with each Stop replaced by an id from the pool of `vehicle_index` in `state`.

    Raises ValueError if a Stop is invalid or the pool is exhausted.
    """
    first_id = 2 * len(state.platform.jobs) + POOLED_STOPS_PER_VEHICLE * vehicle_index
    free_ids = [
        stop_id for stop_id in range(first_id, first_id + POOLED_STOPS_PER_VEHICLE) if stop_id not in plan
    ]
    stop_ids = []
    for stop in plan:
        if isinstance(stop, Stop):
            _check_stop(stop, len(state.route))
            if not free_ids:
                raise ValueError(f"a plan may have at most {POOLED_STOPS_PER_VEHICLE} stops with no job")
            record = state.platform.stops[stop_id := free_ids.pop(0)]
            next_id = record["next"]  # The current plan stays linked until it is replaced.
            reset_stop(record, stop_id, STOP_KINDS.index(stop.kind), int(stop.node), NONE)
            record["next"] = next_id
            record["service_s"] = stop.duration_s
            record["earliest_s"] = stop.earliest_s
            record["latest_s"] = stop.latest_s
            state.stop_owner[stop_id] = vehicle_index
            stop = stop_id
        stop_ids.append(stop)
    return stop_ids


def _check_stop(stop: Stop, node_count: int) -> None:
    times_s = stop.duration_s, stop.earliest_s, stop.latest_s
    if stop.kind not in STOP_KINDS[DEPOT:]:
        raise ValueError(f"the kind of {stop} must be one of {', '.join(STOP_KINDS[DEPOT:])}")
    if not (isinstance(stop.node, Integral) and 0 <= stop.node < node_count):
        raise ValueError(f"the node of {stop} must be an integer from 0 to {node_count - 1}")
    if not (
        all(isinstance(time_s, Real) for time_s in times_s)
        and 0 <= stop.duration_s <= MAX_DURATION_S
        and stop.earliest_s <= stop.latest_s
        and stop.earliest_s < math.inf
    ):
        raise ValueError(
            f"{stop} needs a duration_s from 0 to {MAX_DURATION_S:g}, and earliest_s <= latest_s"
        )
