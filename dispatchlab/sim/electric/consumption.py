"""The energy of drives and of standing, and a battery's charge at any time."""

import math
from typing import Any

from dispatchlab.roads.routing import Router, compute_arrival_s, find_route, get_base_time_s, get_route_step
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.sim.electric.curves import integrate_charging, interpolate_curve
from dispatchlab.sim.electric.records import (
    DISTANCE_CACHE_BITS,
    ENERGY_TOLERANCE_KWH,
    NO_ORDER,
    PLUGGED,
    QUEUED,
    STRANDED,
    EnergyState,
)

_MIN_DELAY_S = 1e-3  # Less is rounding.
_NODE_BITS = 31


@inline_kernel
def compute_drive_kwh(
    energy: EnergyState, battery: Any, distance_m: float, duration_s: float, load_share: float
) -> float:
    """Return what `battery` of `energy` uses for `distance_m` in `duration_s`, with `load_share`."""
    kwh_per_m = battery.kwh_per_m * (1 + (battery.full_load_factor - 1) * min(load_share, 1.0))
    if battery.speed_curve[1] > battery.speed_curve[0] and distance_m > 0:
        curve = energy.curves[battery.speed_curve[0] : battery.speed_curve[1]]
        kwh_per_m *= interpolate_curve(curve, 3.6 * distance_m / duration_s)
    return float(distance_m * kwh_per_m)


@inline_kernel
def compute_leg_kwh(
    energy: EnergyState,
    router: Router,
    vehicle: Any,
    leg: Any,
    distance_m: float,
    base_s: float,
    end_s: float,
) -> float:
    """Return what `vehicle` uses on `leg`, if that covers `distance_m` and `base_s` of `router` by `end_s`.

    The time that traffic adds to the network's draws the idle power.
    """
    battery = energy.batteries[vehicle.index]
    delay_s = end_s - compute_arrival_s(router.pace, leg.start_s, base_s * vehicle.slowness)
    drive_kwh = compute_drive_kwh(
        energy, battery, distance_m, end_s - leg.start_s, leg.load / vehicle.capacity
    )
    return float(drive_kwh + (battery.idle_kw * delay_s / HOUR_S if delay_s > _MIN_DELAY_S else 0.0))


@inline_kernel
def compute_idle_kwh(energy: EnergyState, battery: Any, start_s: float, end_s: float) -> float:
    """Return what `battery` of `energy` uses while its vehicle stands from `start_s` to `end_s`."""
    end_s = min(end_s, energy.closed_s[0])
    idle_s = 0.0
    for shift in energy.shifts[battery.shifts[0] : battery.shifts[1]]:
        if shift.start_s >= end_s:
            break
        idle_s += max(0.0, min(end_s, shift.end_s) - max(start_s, shift.start_s))
    return float(battery.idle_kw * idle_s / HOUR_S)


@kernel
def compute_energy_kwh(energy: EnergyState, vehicle: Any, time_s: float) -> float:
    """Return the charge of `vehicle` in `energy` at `time_s` or, if it is moving, at its next junction."""
    battery = energy.batteries[vehicle.index]
    if battery.phase == PLUGGED:
        duration_s = max(0.0, time_s - battery.updated_s)
        return integrate_charging(
            energy.curves, battery, battery.plug_kw, battery.energy_kwh, battery.target_kwh, duration_s
        )[0]
    if battery.phase >= QUEUED:
        return float(battery.energy_kwh)
    leg = battery.leg
    if not leg.distance_m:
        return float(battery.energy_kwh - compute_idle_kwh(energy, battery, battery.updated_s, time_s))
    return float(
        battery.energy_kwh
        - compute_idle_kwh(energy, battery, battery.updated_s, leg.start_s)
        - compute_drive_kwh(
            energy, battery, leg.distance_m, leg.end_s - leg.start_s, leg.load / vehicle.capacity
        )
        - compute_idle_kwh(energy, battery, leg.end_s, time_s)
    )


@inline_kernel
def bound_energy_kwh(battery: Any, time_s: float) -> float:
    """Return a quick lower bound on the charge of `battery` at `time_s`."""
    idle_kwh = battery.idle_kw * max(0.0, time_s - battery.updated_s) / HOUR_S
    return float(battery.energy_kwh - idle_kwh - battery.leg.distance_m * battery.max_kwh_per_m)


@inline_kernel
def is_held(energy: EnergyState, vehicle: Any) -> bool:
    """Return True if `vehicle` may take no job now: it is stranded, or its charging may not be cut short."""
    battery = energy.batteries[vehicle.index]
    if battery.phase == NO_ORDER or battery.planned_stop >= 0:
        return False
    now_s = energy.now_s[0]
    if battery.phase == STRANDED or (battery.phase >= QUEUED and vehicle.at_s > now_s):  # On a break.
        return True
    if bound_energy_kwh(battery, now_s) >= battery.release_kwh or not battery.release_kwh:
        return False
    return bool(compute_energy_kwh(energy, vehicle, now_s) < battery.release_kwh - ENERGY_TOLERANCE_KWH)


@kernel
def get_distance_m(energy: EnergyState, router: Router, origin: int, destination: int) -> float:
    """Return the length of the route on `router` from `origin` to `destination`, cached in `energy`."""
    key = 1 + (origin << _NODE_BITS | destination)
    entry = energy.distance_cache[(origin * 40503 + destination) & (1 << DISTANCE_CACHE_BITS) - 1]
    if entry.key != key:
        entry.key = key
        entry.distance_m = 0.0
        for edge in energy.route[: find_route(router, origin, destination, energy.route)]:
            entry.distance_m += get_route_step(router, origin, edge, destination)[2]
    return float(entry.distance_m)


@kernel
def _find_nearest_plug(energy: EnergyState, router: Router, node: int) -> int:
    nearest_node = node
    min_base_s = math.inf
    for station in energy.stations:
        base_s = get_base_time_s(router, node, station.node)
        if station.plug_count and base_s < min_base_s:
            min_base_s = base_s
            nearest_node = station.node
    return nearest_node


@inline_kernel
def get_plug_distance_m(energy: EnergyState, router: Router, node: int) -> float:
    """Return the drive on `router` from `node` to the nearest plug of `energy`, or 0 if there is none."""
    if math.isnan(energy.plug_distance_m[node]):
        nearest_node = _find_nearest_plug(energy, router, node)
        energy.plug_distance_m[node] = get_distance_m(energy, router, node, nearest_node)
    return float(energy.plug_distance_m[node])


@inline_kernel
def get_onward_distance_m(energy: EnergyState, router: Router, vehicle: Any, node: int) -> float:
    """Return the range that `vehicle` needs at `node`: to a plug, both directly and by way of its depot."""
    distance_m = get_plug_distance_m(energy, router, node)
    if vehicle.depot < 0:
        return distance_m
    return_m = get_distance_m(energy, router, node, vehicle.depot)
    return max(distance_m, return_m + get_plug_distance_m(energy, router, vehicle.depot))


@kernel
def estimate_route_kwh(
    energy: EnergyState, router: Router, vehicle: Any, ends: tuple[int, int], depart_s: float, load: float
) -> float:
    """Return what `vehicle` is expected to use between `ends` on `router` from `depart_s`, with `load`."""
    base_s = get_base_time_s(router, ends[0], ends[1]) * vehicle.slowness
    return compute_drive_kwh(
        energy,
        energy.batteries[vehicle.index],
        get_distance_m(energy, router, ends[0], ends[1]),
        compute_arrival_s(router.pace, depart_s, base_s) - depart_s,
        load / vehicle.capacity,
    )


@inline_kernel
def compute_required_kwh(energy: EnergyState, router: Router, vehicle: Any, node: int) -> float:
    """Return the charge that `vehicle` must have at `node`, to reach a plug with its reserve.

    The drive there is costed at the least efficient speed.
    """
    battery = energy.batteries[vehicle.index]
    kwh_per_m = battery.max_kwh_per_m / max(1.0, battery.full_load_factor)
    return float(battery.reserve_kwh + kwh_per_m * get_onward_distance_m(energy, router, vehicle, node))
