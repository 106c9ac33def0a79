"""The kernels that replace those of `sim/energy_hooks.py`, which documents their parameters."""

from typing import Any

from dispatchlab.roads.routing import Router, get_base_time_s, get_route_step
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.sim.electric.consumption import (
    bound_energy_kwh,
    compute_energy_kwh,
    compute_idle_kwh,
    compute_leg_kwh,
    compute_required_kwh,
    estimate_route_kwh,
    is_held,
)
from dispatchlab.sim.electric.curves import integrate_charging
from dispatchlab.sim.electric.records import ENERGY_TOLERANCE_KWH, NO_ORDER, EnergyState
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import CHARGE, NONE
from dispatchlab.sim.rules import TIME_LIMIT, VALID
from dispatchlab.sim.schedule import estimate_arrival_s
from dispatchlab.sim.state import SimulationState
from dispatchlab.sim.traffic import compute_true_base_s


@inline_kernel
def find_station(energy: EnergyState, node: int) -> int:
    """Return the most powerful station of `energy` that has a plug at `node`, or NONE."""
    best_index = NONE
    for index, station in enumerate(energy.stations):
        is_better = best_index == NONE or station.power_kw > energy.stations[best_index].power_kw
        if station.node == node and station.plug_count and is_better:
            best_index = index
    return best_index


@inline_kernel
def _is_well_in_range(
    energy: EnergyState, router: Router, vehicle: Any, base_s: float, end_node: int, end_s: float
) -> bool:
    """Return True if a quick bound shows that `vehicle` can drive `base_s` to `end_node` by `end_s`."""
    battery = energy.batteries[vehicle.index]
    drive_kwh = base_s * energy.max_base_speed_mps * battery.max_kwh_per_m
    spare_kwh = bound_energy_kwh(battery, end_s) - drive_kwh
    return bool(spare_kwh >= compute_required_kwh(energy, router, vehicle, end_node))


@kernel
def _is_plan_in_range(
    energy: EnergyState, platform: PlatformState, vehicle: Any, plan: Array, now_s: float
) -> bool:
    """Return True if `vehicle` keeps its reserve at each stop of the timed `plan`, and as far as a plug."""
    router = platform.router
    battery = energy.batteries[vehicle.index]
    free_s = max(now_s, vehicle.at_s)
    energy_kwh = compute_energy_kwh(energy, vehicle, free_s)
    node = int(vehicle.node)
    load = vehicle.load
    has_job = False  # A vehicle may use its reserve to reach a plug.
    for stop in plan:
        energy_kwh -= estimate_route_kwh(energy, router, vehicle, (node, int(stop.node)), free_s, load)
        arrival_s = estimate_arrival_s(platform, vehicle, free_s, stop.drive_base_s)
        free_s = stop.planned_s + stop.service_s
        node = int(stop.node)
        load += stop.load_change
        has_job |= stop.job != NONE
        station_index = find_station(energy, node) if stop.kind == CHARGE else NONE
        energy_kwh -= compute_idle_kwh(
            energy, battery, arrival_s, free_s if station_index == NONE else stop.planned_s
        )
        if energy_kwh < battery.reserve_kwh * has_job - ENERGY_TOLERANCE_KWH:
            return False
        if station_index != NONE:
            station = energy.stations[station_index]
            plug_kw = min(station.power_kw, station.site_power_kw / station.plug_count)
            energy_kwh = integrate_charging(
                energy.curves, battery, plug_kw, energy_kwh, battery.capacity_kwh, stop.service_s
            )[0]
    return bool(energy_kwh >= compute_required_kwh(energy, router, vehicle, node) - ENERGY_TOLERANCE_KWH)


@inline_kernel
def _is_new_job(platform: PlatformState, vehicle: Any, stop: Any) -> bool:
    return bool(stop.job != NONE and platform.jobs[stop.job].vehicle != vehicle.index)


@kernel
def is_plan_refused(
    energy: EnergyState, platform: PlatformState, vehicle: Any, plan: Array, now_s: float
) -> bool:
    """Return True if the battery of `vehicle` does not allow the timed `plan`.

    Its current plan, or a part of it, is always allowed.
    """
    if not energy.batteries[vehicle.index].capacity_kwh:
        return False
    has_new_job = False
    base_s = 0.0
    current_id = vehicle.first_stop
    for stop in plan:
        has_new_job |= _is_new_job(platform, vehicle, stop)
        base_s += stop.drive_base_s
        while current_id != NONE and current_id != stop.id:
            current_id = platform.stops[current_id].next
    if current_id != NONE or not len(plan):
        return False
    if has_new_job and is_held(energy, vehicle):
        return True
    last_stop = plan[-1]
    end_s = last_stop.planned_s + last_stop.service_s
    return not (
        _is_well_in_range(energy, platform.router, vehicle, base_s, last_stop.node, end_s)
        or _is_plan_in_range(energy, platform, vehicle, plan, now_s)
    )


@inline_kernel
def check_plan_range(
    energy: EnergyState, platform: PlatformState, vehicle: Any, plan: Array, now_s: float
) -> bool:
    """Range is a limit like a time window: plans keep it, and traffic may still break it.

    The last stop of a new job is marked, so that a policy that drops late jobs drops them one at a time.
    """
    if not is_plan_refused(energy, platform, vehicle, plan, now_s):
        return True
    last_valid = last_new = NONE
    for position, stop in enumerate(plan):
        if stop.rule == VALID:
            last_valid = position
            last_new = position if _is_new_job(platform, vehicle, stop) else last_new
    if last_valid != NONE:
        plan[last_valid if last_new == NONE else last_new].rule = TIME_LIMIT
    return False


@kernel
def is_job_out_of_range(energy: EnergyState, router: Router, vehicle: Any, job: Any) -> bool:
    """Only a vehicle with no plan is tested in full, since a plan may have a charge stop."""
    battery = energy.batteries[vehicle.index]
    if not battery.capacity_kwh or job.vehicle == vehicle.index:
        return False
    if is_held(energy, vehicle):
        return True
    now_s = energy.now_s[0]
    base_s = get_base_time_s(router, vehicle.node, job.origin) + job.direct_base_s
    if vehicle.first_stop != NONE or _is_well_in_range(
        energy, router, vehicle, base_s, job.destination, now_s
    ):
        return False
    origin = int(job.origin)
    energy_kwh = (
        compute_energy_kwh(energy, vehicle, now_s)
        - estimate_route_kwh(energy, router, vehicle, (int(vehicle.node), origin), now_s, 0.0)
        - estimate_route_kwh(energy, router, vehicle, (origin, int(job.destination)), now_s, job.size)
    )
    return energy_kwh < compute_required_kwh(energy, router, vehicle, job.destination) - ENERGY_TOLERANCE_KWH


@kernel
def is_move_prevented(energy: EnergyState, router: Router, vehicle: Any, node: int) -> bool:
    """A move must leave the range to reach a plug with the reserve.

    A reserved vehicle makes no detour, since its timetable may need all of its charge.
    """
    battery = energy.batteries[vehicle.index]
    is_diverted = vehicle.reserved_node != NONE and node != vehicle.reserved_node and node != vehicle.depot
    if not battery.capacity_kwh or battery.phase != NO_ORDER or is_diverted:
        return bool(battery.capacity_kwh)
    now_s = energy.now_s[0]
    if _is_well_in_range(energy, router, vehicle, get_base_time_s(router, vehicle.node, node), node, now_s):
        return False
    drive_kwh = estimate_route_kwh(energy, router, vehicle, (int(vehicle.node), node), now_s, 0.0)
    energy_kwh = compute_energy_kwh(energy, vehicle, now_s) - drive_kwh
    return energy_kwh < compute_required_kwh(energy, router, vehicle, node) - ENERGY_TOLERANCE_KWH


@kernel
def is_return_postponed(energy: EnergyState, router: Router, vehicle: Any) -> bool:
    """The return cuts charging short only where a job could, and once the depot is in range."""
    if energy.batteries[vehicle.index].phase == NO_ORDER:
        return False
    energy_kwh = compute_energy_kwh(energy, vehicle, energy.now_s[0])
    is_low = energy_kwh < compute_required_kwh(energy, router, vehicle, vehicle.node)
    return bool(is_low or not vehicle.on_shift or is_held(energy, vehicle))


@inline_kernel
def is_charging_event(energy: EnergyState, platform: PlatformState, vehicle_index: int) -> bool:
    """It handles a vehicle that has an order, runs out, or reaches a charge stop."""
    battery = energy.batteries[vehicle_index]
    stop_id = platform.vehicles[vehicle_index].first_stop
    is_charge_stop = stop_id != NONE and platform.stops[stop_id].kind == CHARGE
    return bool(battery.phase != NO_ORDER or battery.runs_out or is_charge_stop)


@kernel
def limit_leg_to_range(energy: EnergyState, state: SimulationState, vehicle: Any, route: Array) -> None:
    """The true times of the hops decide, since consumption depends on them."""
    router = state.platform.router
    battery = energy.batteries[vehicle.index]
    motion = state.motion[vehicle.index]
    battery.runs_out = False
    if not (battery.capacity_kwh and len(route)):
        return
    energy_kwh = compute_energy_kwh(energy, vehicle, motion.leg.start_s) + ENERGY_TOLERANCE_KWH
    max_drive_kwh = vehicle.remaining_base_s * energy.max_base_speed_mps * battery.max_kwh_per_m
    if energy_kwh >= max_drive_kwh + battery.idle_kw * (motion.arrive_s - motion.leg.start_s) / HOUR_S:
        return
    node = int(vehicle.node)
    time_s = motion.due_s
    distance_m = total_base_s = 0.0
    for edge in route:
        head, base_s, length_m = get_route_step(router, node, edge, vehicle.target)
        true_s = compute_true_base_s(state.traffic, node, edge, base_s, vehicle.index, time_s)
        end_s = estimate_arrival_s(state.platform, vehicle, time_s, true_s)
        distance_m += length_m
        total_base_s += base_s
        if compute_leg_kwh(energy, router, vehicle, motion.leg, distance_m, total_base_s, end_s) > energy_kwh:
            battery.runs_out = True
            vehicle.target = node
            motion.arrive_s = time_s
            return
        node = head
        time_s = end_s


@inline_kernel
def record_leg_progress(energy: EnergyState, vehicle: Any, leg: Any) -> None:
    """The end time is the platform's estimate, since policies can read the battery."""
    own_leg = energy.batteries[vehicle.index].leg
    own_leg.start_s = leg.start_s
    own_leg.end_s = vehicle.at_s
    own_leg.distance_m = leg.distance_m
    own_leg.load = leg.load


@kernel
def record_leg_end(energy: EnergyState, router: Router, vehicle: Any, leg: Any) -> None:
    """The standstill before the leg is accounted for too."""
    battery = energy.batteries[vehicle.index]
    base_s = get_base_time_s(router, leg.origin, leg.destination)
    battery.energy_kwh -= compute_idle_kwh(energy, battery, battery.updated_s, leg.start_s)
    battery.energy_kwh -= compute_leg_kwh(energy, router, vehicle, leg, leg.distance_m, base_s, leg.end_s)
    battery.updated_s = leg.end_s
    battery.leg.distance_m = 0.0
