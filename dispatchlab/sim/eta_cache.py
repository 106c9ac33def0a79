"""The cache through which kernels request ETAs from the predictor and read the results.

A kernel cannot call a predictor. It requests the legs that it needs, and they are predicted in one batch.
Until the next decision, it then reads each leg's ETA ratio: the predicted time divided by the network's time.
"""

from typing import Any, NamedTuple

import numpy as np

from dispatchlab.roads.routing import Router, compute_arrival_s, get_base_time_s
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel
from dispatchlab.sim.records import LEG

_CACHE_ENTRY = np.dtype([("key", "i8"), ("generation", "i8"), ("eta_ratio", "f8")])
_COUNTERS = np.dtype(
    [
        ("generation", "i8"),
        ("entry_count", "i8"),
        ("request_count", "i8"),
        ("mean_ratio", "f8"),
        ("quoted_s", "f8"),
    ]
)
_AVERAGING_WINDOW_S = 50_000.0  # The predicted driving time over which the mean ratio is averaged.


class EtaCache(NamedTuple):
    """Requested legs and their ETA ratios. With no predictor it has no entries, and every ratio is 1."""

    entries: Array  # A hash table. An entry of an earlier generation is free.
    requests: Array  # LEG records.
    counters: Array


def create_eta_cache(vehicle_count: int | None) -> EtaCache:
    """Return a cache sized for one decision on `vehicle_count` vehicles, or a disabled one for None.

    Legs beyond its capacity get the mean ratio.
    """
    size = 0 if vehicle_count is None else 1 << max(13, (32 * vehicle_count).bit_length())
    return EtaCache(
        np.zeros(size, _CACHE_ENTRY), np.zeros(size // 2, LEG), np.array([(1, 0, 0, 1.0, 0.0)], _COUNTERS)
    )


@inline_kernel
def is_eta_cache_enabled(eta_cache: EtaCache) -> bool:
    """Return True if `eta_cache` is backed by a predictor."""
    return len(eta_cache.entries) > 0


@inline_kernel
def invalidate_eta_cache(eta_cache: EtaCache) -> None:
    """Free every entry of `eta_cache` by starting a new generation."""
    eta_cache.counters[0].generation += 1
    eta_cache.counters[0].entry_count = 0


@inline_kernel
def _pack_key(origin: int, destination: int) -> int:
    return origin << 32 | destination


@inline_kernel
def _find_entry(eta_cache: EtaCache, origin: int, destination: int) -> Any:
    """Return the entry for `origin` and `destination`, or the free entry that they would occupy."""
    key = _pack_key(origin, destination)
    slot = (origin * 40_503 + destination * 2_654_435_761) & len(eta_cache.entries) - 1
    while (
        eta_cache.entries[slot].generation == eta_cache.counters[0].generation
        and eta_cache.entries[slot].key != key
    ):
        slot = (slot + 1) & len(eta_cache.entries) - 1
    return eta_cache.entries[slot]


@inline_kernel
def get_eta_ratio(eta_cache: EtaCache, origin: int, destination: int) -> float:
    """Return the ratio from `origin` to `destination` in `eta_cache`, or the mean ratio if not requested."""
    if not is_eta_cache_enabled(eta_cache):
        return 1.0
    entry = _find_entry(eta_cache, origin, destination)
    return float(
        entry.eta_ratio
        if entry.generation == eta_cache.counters[0].generation
        else eta_cache.counters[0].mean_ratio
    )


@inline_kernel
def request_eta(
    eta_cache: EtaCache,
    vehicles: Array,
    vehicle_index: int,
    ends: tuple[int, int],
    is_pickup: bool,
    depart_s: float,
) -> None:
    """Add a request to `eta_cache` for the leg between `ends`, departing at `depart_s`, unless it has one.

    The first request for a leg sets `is_pickup` and the vehicle, `vehicles[vehicle_index]`, for all later
    ones.
    """
    counters = eta_cache.counters[0]
    entry = _find_entry(eta_cache, *ends)
    key = _pack_key(*ends)
    if (
        entry.generation == counters.generation
        or ends[0] == ends[1]
        or counters.entry_count == len(eta_cache.requests)
    ):
        return
    entry.key = key
    entry.generation = counters.generation
    entry.eta_ratio = counters.mean_ratio
    leg = eta_cache.requests[counters.request_count]
    leg.origin, leg.destination = ends
    leg.vehicle = vehicle_index
    leg.is_pickup = is_pickup
    leg.depart_s = depart_s
    leg.slowness = vehicles[vehicle_index].slowness
    counters.entry_count = counters.entry_count + 1
    counters.request_count = counters.request_count + 1


@inline_kernel
def store_eta_ratios(eta_cache: EtaCache, router: Router, eta_s: Array) -> None:
    """Store in `eta_cache` the ratio of each pending request's `eta_s` to its time according to `router`."""
    counters = eta_cache.counters[0]
    for index in range(counters.request_count):
        leg = eta_cache.requests[index]
        base_s = get_base_time_s(router, leg.origin, leg.destination) * leg.slowness
        table_s = compute_arrival_s(router.pace, leg.depart_s, base_s) - leg.depart_s
        if table_s > 0:
            eta_ratio = _find_entry(eta_cache, leg.origin, leg.destination).eta_ratio = eta_s[index] / table_s
            counters.quoted_s = min(counters.quoted_s, _AVERAGING_WINDOW_S) + table_s
            counters.mean_ratio += (eta_ratio - counters.mean_ratio) * table_s / counters.quoted_s
    counters.request_count = 0
