"""Queues for a resource at each node. A vehicle holds a server through all its consecutive stops there."""

import math
from collections.abc import Callable

import simpy

from dispatchlab.runtime.compiled import kernel, specialise_kernel
from dispatchlab.runtime.pinned import pin_tuple
from dispatchlab.sim.clock import STOPS, Clock, Process
from dispatchlab.sim.inputs import NodeResource
from dispatchlab.sim.motion import finish_leg
from dispatchlab.sim.records import NONE, PICKUP, TIME_TOLERANCE_S
from dispatchlab.sim.schedule import get_approach_s
from dispatchlab.sim.state import SimulationState


class NodeQueues:
    """The queues for `resource`. A plan may change at any time, so each step of a visit rereads it."""

    def __init__(
        self,
        resource: NodeResource,
        clock: Clock,
        state: SimulationState,
        serve_stop: Callable[[int, float, float], None],
    ) -> None:
        """Queue the vehicles of `state` on `clock`.

        `serve_stop` is called when the service of a stop starts, with the vehicle's index, the time at which
        it joined the queue, and its wait there.
        """
        self._resource = resource
        self._clock = clock
        self._serve_stop = serve_stop
        self._vehicles = state.platform.vehicles
        self._motion = state.motion
        self._stops = state.platform.stops
        self._state = pin_tuple(state)
        self._finish_leg = specialise_kernel(_finish_leg, self._state, 0)
        self._get_setup_s = specialise_kernel(_get_setup_s, self._state, 0)
        self._servers: dict[int, simpy.Resource] = {}
        # A token for each vehicle's current visit. A visit whose token has been replaced is cancelled.
        self._active_visits: dict[int, object] = {}

    def receive_vehicle(self, vehicle_index: int) -> bool:
        """Queue `vehicle_index` at the end of a leg. Return False unless its stop needs a server."""
        node = self._vehicles["target"].item(vehicle_index)
        if self._get_stop_id(vehicle_index, node) == NONE or not self._resource.server_counts.item(node):
            return False
        if self._finish_leg(self._state, vehicle_index) or vehicle_index not in self._active_visits:
            self._enqueue_vehicle(vehicle_index, node)
        return True

    def _enqueue_vehicle(self, vehicle_index: int, node: int) -> None:
        if node not in self._servers:
            self._servers[node] = simpy.Resource(self._clock, self._resource.server_counts.item(node))
        self._active_visits[vehicle_index] = visit = object()
        self._clock.start_process(self._run_visit(vehicle_index, node, visit))

    def _run_visit(self, vehicle_index: int, node: int, visit: object) -> Process:
        clock = self._clock
        queued_s = clock.now
        request = self._servers[node].request()
        yield request
        if self._active_visits.get(vehicle_index) is visit and self._is_due(vehicle_index, node):
            yield from self._occupy_server(vehicle_index, node, queued_s)
        self._servers[node].release(request)
        if self._active_visits.get(vehicle_index) is not visit:
            return
        del self._active_visits[vehicle_index]
        # The vehicle waits without a server, and then queues again.
        if (ready_s := self._get_ready_s(vehicle_index, node)) < math.inf:
            yield clock.wait_until(
                max(clock.now, ready_s - self._get_setup_s(self._state, vehicle_index)), STOPS
            )
            if vehicle_index not in self._active_visits and self._is_due(vehicle_index, node):
                self._enqueue_vehicle(vehicle_index, node)

    def _occupy_server(self, vehicle_index: int, node: int, queued_s: float) -> Process:
        clock = self._clock
        vehicle = self._vehicles[vehicle_index]
        motion = self._motion[vehicle_index]
        wait_s = clock.now - queued_s
        free_s = clock.now + self._get_setup_s(self._state, vehicle_index)
        vehicle["docked"] = PICKUP in self._resource.stop_kinds
        vehicle["at_s"] = motion["due_s"] = max(free_s, motion["due_s"])
        while True:
            yield clock.wait_until(free_s, STOPS)
            if not self._is_due(vehicle_index, node):
                break
            if (free_s := self._get_ready_s(vehicle_index, node)) <= clock.now:
                free_s = clock.now + self._stops["service_s"].item(vehicle["first_stop"])
                self._serve_stop(vehicle_index, queued_s, wait_s)
        vehicle["docked"] = False

    def _get_stop_id(self, vehicle_index: int, node: int) -> int:
        """Return the next stop of `vehicle_index` if it is at `node` and needs the resource, or else NONE."""
        stop_id: int = self._vehicles["first_stop"].item(vehicle_index)
        if stop_id == NONE or self._stops["node"].item(stop_id) != node:
            return NONE
        return stop_id if self._stops["kind"].item(stop_id) in self._resource.stop_kinds else NONE

    def _get_ready_s(self, vehicle_index: int, node: int) -> float:
        """Return when `vehicle_index` can start its next stop, or infinity unless both are at `node`."""
        stop_id = self._get_stop_id(vehicle_index, node)
        if stop_id == NONE or self._vehicles["node"].item(vehicle_index) != node:
            return math.inf
        return float(max(self._stops["earliest_s"].item(stop_id), self._motion["due_s"].item(vehicle_index)))

    def _is_due(self, vehicle_index: int, node: int) -> bool:
        """Return True if `vehicle_index` can start its next stop at `node` within one set-up time."""
        now_s = self._clock.now + TIME_TOLERANCE_S
        ready_s = self._get_ready_s(vehicle_index, node)
        has_arrived = self._motion["at_node_s"].item(vehicle_index) <= now_s
        return (
            has_arrived
            and ready_s < math.inf
            and ready_s <= now_s + self._get_setup_s(self._state, vehicle_index)
        )


@kernel
def _get_setup_s(state: SimulationState, vehicle_index: int) -> float:
    """Return the full approach time of the next stop of `vehicle_index`."""
    platform = state.platform
    return get_approach_s(platform, platform.stops[platform.vehicles[vehicle_index].first_stop])


@kernel
def _finish_leg(state: SimulationState, vehicle_index: int) -> bool:
    """End the leg of `vehicle_index` and clear its arrival event. Return True if it changed nodes."""
    finish_leg(state, vehicle_index)
    return bool(state.platform.vehicles[vehicle_index].node != state.motion[vehicle_index].leg.origin)
