"""The kernels through which the charging controller reads and changes a simulation."""

import math

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import kernel
from dispatchlab.sim.announcements import announce_freed
from dispatchlab.sim.duties import set_duty_timer, start_move
from dispatchlab.sim.electric.consumption import compute_energy_kwh, compute_required_kwh, is_held
from dispatchlab.sim.electric.curves import integrate_charging, interpolate_curve
from dispatchlab.sim.electric.hooks import is_plan_refused
from dispatchlab.sim.electric.records import INBOUND, STRANDED
from dispatchlab.sim.events import close_job
from dispatchlab.sim.loads import NO_LOAD, set_load
from dispatchlab.sim.motion import advance_fleet
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import ABOARD, DROPOFF, NONE, UNFINISHED
from dispatchlab.sim.schedule import recompute_plan
from dispatchlab.sim.state import SimulationState


@kernel
def drive_to_station(state: SimulationState, vehicle_index: int, now_s: float) -> None:
    """Send `vehicle_index` of `state`, which has no plan, to the station of its order at `now_s`."""
    energy = state.platform.energy
    advance_fleet(state, now_s)
    start_move(state, vehicle_index, energy.stations[energy.batteries[vehicle_index].station].node, now_s)
    vehicle = state.platform.vehicles[vehicle_index]
    if vehicle.reserved_node != NONE:  # The policy that reserved it must plan its departure again.
        vehicle.plan_version += 1
        announce_freed(state, vehicle_index)


@kernel
def settle_battery(state: SimulationState, vehicle_index: int, now_s: float) -> float:
    """Bring the battery of `vehicle_index`, which stands in `state`, up to `now_s`. Return its charge."""
    vehicle = state.platform.vehicles[vehicle_index]
    battery = state.platform.energy.batteries[vehicle_index]
    battery.energy_kwh = compute_energy_kwh(state.platform.energy, vehicle, now_s)
    battery.updated_s = now_s
    return float(battery.energy_kwh)


@kernel
def compute_remaining_s(state: SimulationState, vehicle_index: int, target_kwh: float) -> float:
    """Return how long the settled battery of `vehicle_index` in `state` takes to reach `target_kwh`."""
    energy = state.platform.energy
    battery = energy.batteries[vehicle_index]
    return integrate_charging(
        energy.curves, battery, battery.plug_kw, battery.energy_kwh, target_kwh, math.inf
    )[1]


@kernel
def release_vehicle(state: SimulationState, vehicle_index: int, now_s: float) -> None:
    """Tell the policies of `state` that `vehicle_index` may take a job at `now_s`, and resume its duties."""
    vehicle = state.platform.vehicles[vehicle_index]
    if state.platform.has_duty_limits and vehicle.first_stop == NONE and vehicle.target == NONE:
        set_duty_timer(state, vehicle_index, now_s)
    if vehicle.on_shift:
        announce_freed(state, vehicle_index)


@kernel
def abandon_load(state: SimulationState, vehicle_index: int, reason: int) -> None:
    """Close the jobs aboard `vehicle_index` in `state` as unfinished, with `reason`."""
    platform = state.platform
    vehicle = platform.vehicles[vehicle_index]
    stop_id = vehicle.first_stop
    while stop_id != NONE:
        stop = platform.stops[stop_id]
        if stop.kind == DROPOFF and platform.jobs[stop.job].status == ABOARD:
            close_job(state, stop.job, UNFINISHED, reason)
        stop_id = stop.next
    vehicle.aboard = 0
    set_load(vehicle, NO_LOAD)


@kernel
def review_plan_rows(
    state: SimulationState, rows: Array, is_refused: Array, leaving: Array, now_s: float
) -> tuple[int, int]:
    """Review the plans in the unvalidated (vehicle, stop) `rows` for `state` at `now_s`.

    `is_refused` is set for the rows of a plan that its battery does not allow. `leaving` receives the
    vehicles that a plan takes away from a station, or from the drive to one. Returns the counts of both.
    """
    platform = state.platform
    refused_count = leaving_count = 0
    end = 0
    while end < len(rows):
        start = end
        vehicle_index = rows[start, 0]
        stop_count = 0
        while end < len(rows) and rows[end, 0] == vehicle_index:
            if 0 <= rows[end, 1] < len(platform.stops) and stop_count < len(state.plan):
                state.plan[stop_count] = platform.stops[rows[end, 1]]
                stop_count += 1
            end += 1
        if not 0 <= vehicle_index < len(platform.vehicles):
            continue
        vehicle = platform.vehicles[vehicle_index]
        battery = platform.energy.batteries[vehicle_index]
        keeps_stop = battery.planned_stop != NONE and battery.planned_stop == rows[start, 1]
        if INBOUND <= battery.phase < STRANDED and not keeps_stop:
            leaving[leaving_count] = vehicle_index
            leaving_count += 1
        if battery.phase == STRANDED or (
            not recompute_plan(platform, vehicle, state.plan, stop_count, now_s)
            and is_plan_refused(platform.energy, platform, vehicle, state.plan[:stop_count], now_s)
        ):
            refused_count += 1
            for row in range(start, end):
                is_refused[row] = True
    return refused_count, leaving_count


@kernel
def fill_charge_levels(platform: PlatformState, energy_kwh: Array, required_kwh: Array, held: Array) -> None:
    """Fill the arrays with each vehicle's charge now, its need after its plan, and whether it is held."""
    energy = platform.energy
    for vehicle in platform.vehicles:
        energy_kwh[vehicle.index] = compute_energy_kwh(energy, vehicle, energy.now_s[0])
        required_kwh[vehicle.index] = compute_required_kwh(
            energy, platform.router, vehicle, vehicle.free_node
        )
        held[vehicle.index] = is_held(energy, vehicle)


@kernel
def fill_max_powers(platform: PlatformState, energy_kwh: Array, max_kw: Array) -> None:
    """Fill `max_kw` with the power that each battery of `platform` accepts when it holds `energy_kwh`."""
    for index, battery in enumerate(platform.energy.batteries):
        if battery.capacity_kwh:
            curve = platform.energy.curves[battery.charge_curve[0] : battery.charge_curve[1]]
            max_kw[index] = battery.max_charge_kw * interpolate_curve(
                curve, energy_kwh[index] / battery.capacity_kwh
            )
