"""Setting the stops of a job whose rider walks.

An open job's stops are provisional: nothing depends on them until an assignment or a confirmation fixes
them. So a policy may change them in place, through these kernels only. Numba can set the fields of a record
in a read-only array.
"""

from dispatchlab.roads.routing import get_base_time_s
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import NONE, get_dropoff, get_pickup

type StopPair = tuple[int, int]  # The indices of a pickup and a drop-off in `Walking.options`.

NO_PAIR = NONE, NONE


@inline_kernel
def may_change_stops(platform: PlatformState, job_index: int) -> bool:
    """Return True if `job_index` of `platform` uses stops, and they are not yet fixed."""
    walks = platform.walking.walks
    return len(walks) > 0 and bool(walks[job_index].may_change_stops)


@kernel
def set_job_stops(platform: PlatformState, job_index: int, pair: StopPair, now_s: float) -> None:
    """Give `job_index` of `platform` the pickup and the drop-off of `pair`.

    `may_change_stops` must be True. The rider leaves the door when ready, or at `now_s` if that is later.
    """
    job = platform.jobs[job_index]
    walk = platform.walking.walks[job_index]
    pickup_option = platform.walking.options[pair[0]]
    dropoff_option = platform.walking.options[pair[1]]
    walk.start_s = max(walk.ready_s, now_s)
    walk.pickup_walk_s = pickup_option.walk_s
    walk.dropoff_walk_s = dropoff_option.walk_s
    walk.walk_m = pickup_option.walk_m + dropoff_option.walk_m

    pickup = get_pickup(platform.stops, job_index)
    dropoff = get_dropoff(platform.stops, job_index)
    job.origin = pickup.node = pickup_option.node
    job.destination = dropoff.node = dropoff_option.node
    job.ready_s = pickup.earliest_s = dropoff.earliest_s = walk.start_s + walk.pickup_walk_s
    job.dropoff_by_s = dropoff.latest_s = walk.dropoff_by_s - walk.dropoff_walk_s
    job.direct_base_s = get_base_time_s(platform.router, job.origin, job.destination)


@kernel
def set_nearest_stops(platform: PlatformState, job_index: int, now_s: float) -> None:
    """Give `job_index` of `platform` the two different stops with the least walking, from `now_s`."""
    walk = platform.walking.walks[job_index]
    options = platform.walking.options
    pickup_index = int(walk.first_pickup)
    dropoff_index = int(walk.first_dropoff)
    if options[pickup_index].node == options[dropoff_index].node:
        if dropoff_index + 1 == walk.end_dropoff or (
            pickup_index + 1 < walk.end_pickup
            and options[pickup_index + 1].walk_m + options[dropoff_index].walk_m
            <= options[pickup_index].walk_m + options[dropoff_index + 1].walk_m
        ):
            pickup_index += 1
        else:
            dropoff_index += 1
    set_job_stops(platform, job_index, (pickup_index, dropoff_index), now_s)


@inline_kernel
def set_next_stops(platform: PlatformState, job_index: int, pair: StopPair, now_s: float) -> StopPair:
    """Give `job_index` of `platform` the pair of stops after `pair`, and return it. NO_PAIR starts and ends.

    A pickup stop that the rider cannot reach in time from `now_s` is skipped.
    """
    walk = platform.walking.walks[job_index]
    options = platform.walking.options
    max_walk_s = platform.jobs[job_index].pickup_by_s - max(now_s, walk.ready_s)
    dropoff_count = walk.end_dropoff - walk.first_dropoff
    last_rank = NONE
    if pair[0] != NONE:
        last_rank = (pair[0] - walk.first_pickup) * dropoff_count + pair[1] - walk.first_dropoff
    for rank in range(last_rank + 1, (walk.end_pickup - walk.first_pickup) * dropoff_count):
        pair = walk.first_pickup + rank // dropoff_count, walk.first_dropoff + rank % dropoff_count
        if options[pair[0]].walk_s <= max_walk_s and options[pair[0]].node != options[pair[1]].node:
            set_job_stops(platform, job_index, pair, now_s)
            return pair
    return NO_PAIR


@inline_kernel
def set_best_stops(platform: PlatformState, job_index: int, pair: StopPair, now_s: float) -> None:
    """Give `job_index` of `platform` the stops `pair` from `now_s`, or its nearest if that is NO_PAIR."""
    if pair[0] == NONE:
        set_nearest_stops(platform, job_index, now_s)
    else:
        set_job_stops(platform, job_index, pair, now_s)


@kernel
def initialise_stops(platform: PlatformState) -> None:
    """Give each job of `platform` that uses stops its nearest ones, as from its request."""
    for job_index in range(len(platform.jobs)):
        if may_change_stops(platform, job_index):
            set_nearest_stops(platform, job_index, platform.jobs[job_index].requested_s)
