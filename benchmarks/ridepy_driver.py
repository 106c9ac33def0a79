"""Time RidePy's C++ back end on a problem from ridepy_problem.py. Runs in RidePy's own environment.

python ridepy_driver.py PROBLEM.json CPU_SECONDS
"""

import json
import sys
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ridepy.data_structures_cython import TransportationRequest
from ridepy.fleet_state import SlowSimpleFleetState
from ridepy.util.dispatchers_cython import BruteForceTotalTravelTimeMinimizingDispatcher
from ridepy.util.spaces_cython import Graph
from ridepy.vehicle_state_cython import VehicleState


def generate_requests(problem: dict[str, Any], space: Graph) -> Iterator[TransportationRequest]:
    """Yield the requests of `problem`, with time windows from the travel times of `space`."""
    for index, request in enumerate(problem["requests"]):
        ready_s = request["ready_s"]
        origin = request["origin"]
        destination = request["destination"]
        yield TransportationRequest(
            request_id=index,
            creation_timestamp=ready_s,
            origin=origin,
            destination=destination,
            pickup_timewindow_min=ready_s,
            pickup_timewindow_max=ready_s + problem["max_wait_s"],
            delivery_timewindow_min=ready_s,
            delivery_timewindow_max=ready_s + space.t(origin, destination) + problem["max_delay_s"],
        )


def simulate_problem(problem: dict[str, Any], limit_cpu_s: float) -> dict[str, Any]:
    """Simulate the requests of `problem` in order for `limit_cpu_s` CPU seconds, and return the counts.

    Building the graph and the fleet is not timed.
    """
    space = Graph(problem["nodes"], problem["roads"], problem["lengths_m"], problem["speed_kph"] / 3.6)
    fleet = SlowSimpleFleetState(  # Despite its name, the only fleet that RidePy has.
        initial_locations=dict(enumerate(problem["starts"])),
        vehicle_state_class=VehicleState,
        space=space,
        dispatcher=BruteForceTotalTravelTimeMinimizingDispatcher(space.loc_type),
        seat_capacities=problem["seats"],
    )
    # dispatchlab's all-pairs table is not timed either, so RidePy first fills its route cache.
    for node in problem["nodes"]:
        space.d(node, problem["nodes"][0])
    answered_s = [0.0]
    accepted_count = 0
    started_s = time.process_time()
    for event in fleet.simulate(generate_requests(problem, space)):
        if event["event_type"] in ("RequestAcceptanceEvent", "RequestRejectionEvent"):
            accepted_count += event["event_type"] == "RequestAcceptanceEvent"
            answered_s.append(time.process_time() - started_s)
            if answered_s[-1] >= limit_cpu_s:
                break
    request_count = len(answered_s) - 1
    return {
        "version": version("ridepy"),
        "requests": request_count,
        "accepted": accepted_count,
        "simulated_s": problem["requests"][request_count - 1]["ready_s"],
        "cpu_s": answered_s[-1],
        "later_half_rate": (request_count - request_count // 2)
        / (answered_s[-1] - answered_s[request_count // 2]),
    }


if __name__ == "__main__":
    print(json.dumps(simulate_problem(json.loads(Path(sys.argv[1]).read_bytes()), float(sys.argv[2]))))
