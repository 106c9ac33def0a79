"""Prediction of the dock queue at each site, from the trucks' next stops."""

import heapq
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from dispatchlab.policies.freight.truck_history import TruckHistory
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import kernel
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.sim.platform_state import PlatformState, QueueForecast
from dispatchlab.sim.policy_api import View
from dispatchlab.sim.records import ABOARD, NONE
from dispatchlab.sim.schedule import get_approach_s

_LONG_BACKLOG_S = 2 * HOUR_S
_MAX_LATENESS_SHARE = 0.2  # The share of a delay that counts as lateness, at a site with a long backlog.


def predict_queues(
    view: View[TruckHistory], forecast: QueueForecast, estimate_times: Callable[[Array, Array, Array], None]
) -> None:
    """Simulate each truck's next visit in `view` in arrival order, and store the dock times in `forecast`.

    `estimate_times` is `estimate_visit_times` bound to the platform state.
    """
    trucks = np.flatnonzero(view.vehicles["first_stop"] != NONE)
    first_stops = view.board.stops[view.vehicles["first_stop"][trucks]]
    vehicles = view.vehicles[trucks]
    arrival_s, dwell_s = np.empty((2, len(trucks)))
    estimate_times(trucks, arrival_s, dwell_s)
    forecast.vehicle_node[:] = NONE
    forecast.vehicle_node[trucks] = first_stops["node"]
    forecast.node_free_s[:] = 0

    release_times_s: dict[int, list[float]] = defaultdict(list)
    for row in np.lexsort((arrival_s, ~vehicles["docked"])).tolist():
        node = first_stops["node"].item(row)
        dock_s = max(view.now_s, arrival_s.item(row))
        if dock_s > view.now_s + HOUR_S:  # A truck that departs now may arrive before it.
            forecast.vehicle_free_s[trucks[row]] = forecast.node_free_s[node]
            continue
        heap = release_times_s[node]
        dock_count = view.notices.docks.item(node)
        if len(heap) == dock_count:
            dock_s = max(dock_s, heapq.heappop(heap))
        heapq.heappush(heap, dock_s + dwell_s.item(row))
        forecast.vehicle_free_s[trucks[row]] = dock_s
        forecast.node_free_s[node] = heap[0] * (len(heap) == dock_count)


@kernel
def estimate_visit_times(platform: PlatformState, trucks: Array, arrival_s: Array, dwell_s: Array) -> None:
    """Fill `arrival_s` and `dwell_s` with when each of `trucks` next needs a dock, and for how long.

    `trucks` are indices of vehicles in `platform` that have a plan.
    """
    for row in range(len(trucks)):
        truck = platform.vehicles[trucks[row]]
        first_stop = platform.stops[truck.first_stop]
        stop_id = truck.first_stop
        dwell_s[row] = 0.0 if truck.docked else get_approach_s(platform, first_stop)
        arrival_s[row] = (
            max(truck.at_s, first_stop.earliest_s - dwell_s[row])
            if truck.node == first_stop.node
            else first_stop.planned_s - dwell_s[row]
        )
        while stop_id != NONE and platform.stops[stop_id].node == first_stop.node:
            dwell_s[row] += platform.stops[stop_id].service_s
            stop_id = platform.stops[stop_id].next


def estimate_congestion_delays_s(
    view: View[TruckHistory], forecast: QueueForecast, active_jobs: Array
) -> Array:
    """Return the lateness that one more visit to each node would cause, given `forecast`.

    A set-up at a site with a backlog delays each of the `active_jobs` in `view` that still has to visit it.
    """
    jobs = view.jobs[active_jobs]
    node_count = len(forecast.node_free_s)
    dock_counts = view.notices.docks
    waiting = jobs[jobs["status"] != ABOARD]
    visit_nodes = np.append(waiting["origin"], jobs["destination"])
    work_s = (
        np.bincount(visit_nodes, np.append(waiting["loading_s"], jobs["unloading_s"]), node_count)
        / dock_counts
    )
    backlog_s = np.maximum(work_s, forecast.node_free_s - view.now_s)
    delay_s = np.bincount(visit_nodes, minlength=node_count) * jobs["pickup_approach_s"].mean() / dock_counts
    lateness_share = _MAX_LATENESS_SHARE * np.minimum(backlog_s / _LONG_BACKLOG_S, 1) ** 2
    return np.asarray(lateness_share * delay_s)
