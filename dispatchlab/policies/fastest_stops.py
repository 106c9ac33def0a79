"""The choice of a walking rider's stops before a matching: the fastest trip in any available vehicle."""

import math

from dispatchlab.policies.candidates import Supply, fill_shortlist
from dispatchlab.roads.routing import get_base_time_s, get_pace
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import NONE
from dispatchlab.sim.stop_choice import NO_PAIR, may_change_stops, set_best_stops, set_job_stops


@kernel
def choose_fastest_stops(
    platform: PlatformState, supply: Supply, jobs: Array, vehicle: Array, reach_s: Array, now_s: float
) -> None:
    """Give each of `jobs` the stops with the least sum of its arrival time and its weighted walking time.

    Each pickup stop is timed with the vehicle of `supply` that reaches it first from `now_s`. A job that no
    vehicle can serve gets its nearest stops. `vehicle` and `reach_s` are scratch arrays of one element.
    """
    for job_index in jobs:
        if not may_change_stops(platform, job_index):
            continue
        job = platform.jobs[job_index]
        walk = platform.walking.walks[job_index]
        min_cost_s = math.inf
        best_pair = NO_PAIR
        for pickup_index in range(int(walk.first_pickup), int(walk.end_pickup)):
            dropoff_index, onward_s = _find_fastest_dropoff(platform, job_index, pickup_index, now_s)
            if dropoff_index != NONE:
                set_job_stops(platform, job_index, (pickup_index, dropoff_index), now_s)
                fill_shortlist(platform, supply, job_index, vehicle, reach_s, now_s)
                cost_s = max(reach_s[0] + job.pickup_approach_s, job.ready_s) + onward_s
                cost_s += platform.walking.weight * (walk.pickup_walk_s + walk.dropoff_walk_s)
                if cost_s < min_cost_s:
                    min_cost_s = cost_s
                    best_pair = pickup_index, dropoff_index
        set_best_stops(platform, job_index, best_pair, now_s)


@inline_kernel
def _find_fastest_dropoff(
    platform: PlatformState, job_index: int, pickup_index: int, now_s: float
) -> tuple[int, float]:
    """Return the drop-off option with the least time from `pickup_index` to the door, and that time."""
    walk = platform.walking.walks[job_index]
    options = platform.walking.options
    pickup_node = options[pickup_index].node
    pace = get_pace(platform.router.pace, now_s) * platform.min_slowness
    best_index = NONE
    min_onward_s = math.inf
    for index in range(int(walk.first_dropoff), int(walk.end_dropoff)):
        option = options[index]
        onward_s = pace * get_base_time_s(platform.router, pickup_node, option.node) + option.walk_s
        if option.node != pickup_node and onward_s < min_onward_s:
            best_index = index
            min_onward_s = onward_s
    return best_index, min_onward_s
