"""The fleet needed with perfect foresight, no pooling and no waiting (Vazifeh et al., Nature 2018).

It is a minimum path cover of the jobs: their number, less a maximum matching of each job to one that the same
vehicle could do next. A day has billions of such pairs, so the search tests them on demand.
"""

from typing import NamedTuple

import numpy as np

from dispatchlab.roads.network import Network
from dispatchlab.roads.routing import Router, compute_arrival_s, get_base_time_from_s
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.records import NONE, TIME_TOLERANCE_S


class _Trips(NamedTuple):
    """Trips in order of start time."""

    origin: Array
    destination: Array
    start_s: Array
    end_s: Array
    first_later: Array  # The first trip to start after this one ends.


class _PathCover(NamedTuple):
    predecessor: Array  # The trip that the same vehicle does before this one, or NONE.
    successor: Array
    next_unvisited: Array  # Union-find links to the next trip that this round has not visited.
    path: Array  # The search's stack of (trip, candidate successor).


def compute_foresight_fleet_size(jobs: Array, network: Network) -> int:
    """Return the minimum number of vehicles that serve `jobs` on `network` with no waiting."""
    jobs = jobs[np.argsort(jobs["ready_s"], kind="stable")]
    job_count = len(jobs)
    start_s = jobs["ready_s"].copy()
    end_s = (
        network.compute_arrival_s(start_s + jobs["loading_s"], jobs["direct_base_s"]) + jobs["unloading_s"]
    )
    end_s += jobs["dropoff_approach_s"] + jobs["pickup_approach_s"]  # The next pickup's, which is the same.
    first_later = np.maximum(np.searchsorted(start_s, end_s - TIME_TOLERANCE_S), np.arange(job_count) + 1)
    trips = _Trips(jobs["origin"].copy(), jobs["destination"].copy(), start_s, end_s, first_later)
    cover = _PathCover(
        np.full(job_count, NONE),
        np.full(job_count, NONE),
        np.arange(job_count + 1),
        np.empty((job_count + 1, 2), int),
    )
    _build_greedy_chains(network.router, trips, cover, np.argsort(end_s, kind="stable"))
    while True:
        cover.next_unvisited[:] = np.arange(job_count + 1)
        if not _augment_matching(network.router, trips, cover):
            return int((cover.predecessor == NONE).sum())


@inline_kernel
def _take_next_successor(
    router: Router, trips: _Trips, next_unvisited: Array, trip: int, candidate: int
) -> int:
    """Visit and return the first unvisited trip from `candidate` on that can follow `trip`, or NONE."""
    while True:
        while next_unvisited[candidate] != candidate:
            next_unvisited[candidate] = candidate = next_unvisited[next_unvisited[candidate]]
        if candidate == len(trips.origin):
            return NONE
        base_s = get_base_time_from_s(router, trips.destination[trip], trips.origin[candidate])
        if (
            compute_arrival_s(router.pace, trips.end_s[trip], base_s)
            <= trips.start_s[candidate] + TIME_TOLERANCE_S
        ):
            next_unvisited[candidate] = candidate + 1
            return candidate
        candidate += 1


@kernel
def _build_greedy_chains(router: Router, trips: _Trips, cover: _PathCover, by_end: Array) -> None:
    for trip in by_end:
        successor = _take_next_successor(router, trips, cover.next_unvisited, trip, trips.first_later[trip])
        if successor != NONE:
            cover.successor[trip] = successor
            cover.predecessor[successor] = trip


@kernel
def _augment_matching(router: Router, trips: _Trips, cover: _PathCover) -> int:
    """Run one round of depth-first searches on `cover`, and return the number of augmenting paths."""
    path_count = 0
    path = cover.path
    for root in range(len(cover.successor)):
        depth = 0 if cover.successor[root] == NONE else NONE
        path[0, 0] = root
        path[0, 1] = trips.first_later[root]
        while depth != NONE:
            successor = path[depth, 1] = _take_next_successor(
                router, trips, cover.next_unvisited, path[depth, 0], path[depth, 1]
            )
            if successor == NONE:
                depth -= 1
            elif cover.predecessor[successor] != NONE:
                depth += 1
                path[depth, 0] = cover.predecessor[successor]
                path[depth, 1] = trips.first_later[path[depth, 0]]
            else:
                for step in range(depth + 1):
                    cover.successor[path[step, 0]] = path[step, 1]
                    cover.predecessor[path[step, 1]] = path[step, 0]
                path_count = path_count + 1
                depth = NONE
    return path_count
