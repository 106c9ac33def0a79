"""True travel times. Vehicles move according to them; the platform observes only its own vehicles' drives."""

import math
from typing import NamedTuple

import numpy as np

from dispatchlab.roads.network import Network
from dispatchlab.roads.routing import NO_EDGE, Router, compute_arrival_s, find_route, get_route_step
from dispatchlab.runtime.cache import Array, make_read_only
from dispatchlab.runtime.compiled import inline_kernel, kernel

SLOT_S = 300.0
MIN_SLOWDOWN = 0.1
DRAW_COUNT = 4096  # Per kind. A hash of the link or the driver, and of the time, selects one.
QUEUE_S = 30.0  # A junction's delay is redrawn at this period, with the variance of a road of this time.
_DRIVER_PERIOD_S = 1200.0

LINK = np.dtype([("slowdown", "f4"), ("group", "i4")])


class Traffic(NamedTuple):
    """Factors that multiply the network's travel times. With no links, there is no traffic."""

    links: Array  # LINK records: one for each edge or, on a network with no roads, for each origin node.
    field: Array  # [slot since midnight, group]: congestion, weather and incidents.
    draws: Array  # DRAW_COUNT junction delays (factors less 1), DRAW_COUNT period factors, each driver's.
    start_delay_s: float  # Added once to a drive that begins from a standstill.


def create_traffic(links: Array, field: Array, draws: Array, start_delay_s: float = 0.0) -> Traffic:
    """Return read-only traffic with the fields `links`, `field`, `draws` and `start_delay_s`."""
    field, draws = (make_read_only(np.ascontiguousarray(part, "f4")) for part in (field, draws))
    return Traffic(make_read_only(links), field, draws, start_delay_s)


NO_TRAFFIC = create_traffic(np.empty(0, LINK), np.empty((0, 0)), np.empty(0))


@inline_kernel
def _hash_to_draw_index(entity: int, period: int) -> int:
    bits = (np.uint64(entity) << np.uint64(32) ^ np.uint64(period)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9)
    return int(np.int64(bits >> np.uint64(52)))


@inline_kernel
def get_slot(time_s: float, slot_count: int) -> int:
    """Return the slot of `time_s`, clamped to range(`slot_count`)."""
    return min(max(int(time_s / SLOT_S), 0), slot_count - 1)


@inline_kernel
def _get_time_factor(traffic: Traffic, group: int, vehicle: int, time_s: float) -> float:
    """Return the part of the slowdown that varies with `time_s`, for the roads of `group` and `vehicle`."""
    factor = float(traffic.field[get_slot(time_s, len(traffic.field)), group])
    if vehicle >= 0:
        factor *= traffic.draws[DRAW_COUNT + _hash_to_draw_index(vehicle, int(time_s / _DRIVER_PERIOD_S))]
    return factor


@inline_kernel
def compute_true_base_s(
    traffic: Traffic, node: int, edge: int, base_s: float, vehicle: int, time_s: float
) -> float:
    """Return `base_s` adjusted by `traffic`, for a hop from `node` along `edge` that begins at `time_s`.

    A `vehicle` of -1 is an average one.
    """
    if not len(traffic.links):
        return base_s
    link_index = node if edge == NO_EDGE else edge
    draws = traffic.draws
    link = traffic.links[link_index]
    queueing = draws[_hash_to_draw_index(link_index, int(time_s / QUEUE_S))] * math.sqrt(
        QUEUE_S / max(QUEUE_S, base_s)
    )
    factor = _get_time_factor(traffic, link.group, vehicle, time_s)
    if base_s > _DRIVER_PERIOD_S:  # Average over a long hop, such as a whole drive with no map.
        sample_count = math.ceil(base_s / _DRIVER_PERIOD_S)
        for sample in range(1, sample_count):
            factor += _get_time_factor(traffic, link.group, vehicle, time_s + sample * _DRIVER_PERIOD_S)
        factor /= sample_count
    slowdown: float = link.slowdown * factor * (1 + queueing)
    if vehicle >= 0:
        slowdown *= draws[2 * DRAW_COUNT + vehicle]
    return base_s * max(slowdown, MIN_SLOWDOWN)


@inline_kernel
def simulate_route(
    router: Router,
    traffic: Traffic,
    route: Array,
    ends: tuple[int, int],
    vehicle: int,
    slowness: float,
    time_s: float,
) -> tuple[float, float]:
    """Return the true arrival time and the base time of `route`, the edges of `router` between `ends`.

    `vehicle` departs at `time_s` with `slowness`, in `traffic`.
    """
    total_s = 0.0
    for edge in route:
        base_s = get_route_step(router, ends[0], edge, ends[1])[1]
        time_s = compute_arrival_s(
            router.pace,
            time_s,
            compute_true_base_s(traffic, ends[0], edge, base_s, vehicle, time_s) * slowness,
        )
        total_s += base_s
    return time_s, total_s


def compute_true_times_s(network: Network, traffic: Traffic, legs: Array) -> Array:
    """Return the true duration of each LEG record in `legs`, on `network` in `traffic`."""
    _fill_true_times(
        network.router, traffic, np.empty(len(network), np.int32), legs, duration_s := np.empty(len(legs))
    )
    return duration_s


@kernel
def _fill_true_times(router: Router, traffic: Traffic, route: Array, legs: Array, duration_s: Array) -> None:
    for index in range(len(legs)):
        leg = legs[index]
        edges = route[: find_route(router, leg.origin, leg.destination, route)]
        ends = leg.origin, leg.destination
        moving_s = leg.depart_s + traffic.start_delay_s * (len(edges) > 0)
        arrive_s = simulate_route(router, traffic, edges, ends, leg.vehicle, leg.slowness, moving_s)[0]
        duration_s[index] = arrive_s - leg.depart_s
