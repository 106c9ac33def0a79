"""What the built-in charging policies share: who must charge, at which station, and charging off shift."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from dispatchlab.predictors.demand import DemandHistory
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.sim.electric.records import NO_ORDER
from dispatchlab.sim.inputs import Window
from dispatchlab.sim.local_clock import LocalClock
from dispatchlab.sim.policy_api import Charge, Decisions, View
from dispatchlab.sim.records import NONE, get_departure_nodes

MIN_GAIN_SOC = 0.1  # No session is ordered for less.
MEAN_POWER_SHARE = 0.7  # Of a vehicle's peak power, over a session.
DISTANCE_PER_JOB = 1.5  # Times its direct distance, with the drives to its pickup and after it.
_RANGE_MARGIN = 1.3  # On a drive's energy, when that is estimated from its time.
_UNLIMITED_HOURS = 48  # A battery that holds this much continuous driving needs no charging overnight.
_DEPOT_DRIVE_S = 60.0
_MAX_REST_S = 12 * HOUR_S  # Assumed of a vehicle whose next shift is later, or not known.
_SAMPLE_SIZE = 16


class OperatingContext(NamedTuple):
    """What the platform knows in advance."""

    shifts: Array
    window: Window
    clock: LocalClock
    history: DemandHistory | None


class Snapshot(NamedTuple):
    """The fleet at one decision. Arrays are by vehicle."""

    energy_kwh: Array
    required_kwh: Array  # To reach a plug with its reserve.
    is_held: Array
    is_free: Array  # It has a battery, and no charging order.


def has_time_to_charge(view: View) -> Array:
    """Return whether each vehicle in `view` has no reservation within the next hour."""
    records = view.vehicles
    return np.asarray((records["reserved_node"] == NONE) | (records["reserved_s"] > view.now_s + HOUR_S))


class ChargingPlanner:
    """The base of the built-in charging policies. A subclass orders the vehicles that are on shift."""

    context: OperatingContext
    off_shift_soc: float
    job_count = 0
    total_direct_m = 0.0
    _is_prepared = False

    def order_on_shift(self, view: View, fleet: Snapshot) -> list[Charge]:
        """Return the orders for the vehicles of `view` that are on shift, in the state `fleet`."""
        raise NotImplementedError

    def select_starting(self, view: View, durations_s: Array, available_s: Array) -> Array:
        """Return which sessions off shift, of `durations_s` and due within `available_s`, start in `view`."""
        return np.ones(len(durations_s), bool)

    def decide(self, view: View) -> Decisions | None:
        if not view.charging.stations["plug_count"].any():
            return None
        if not self._is_prepared:
            self._prepare(view)
        new_jobs = view.jobs[self.job_count :]
        self.job_count = view.job_count
        self.total_direct_m += new_jobs["direct_m"].sum()
        is_free = (view.charging.batteries["phase"] == NO_ORDER) & (self.capacity_kwh > 0)
        fleet = Snapshot._make((*view.charging.compute_levels(), is_free))
        reserved_nodes = view.vehicles["reserved_node"]
        orders = [  # A hold could break a confirmed booking.
            order if reserved_nodes[order.vehicle] == NONE else order._replace(release_soc=0.0)
            for order in self.order_on_shift(view, fleet)
        ]
        orders += self._order_off_shift(view, fleet)
        return Decisions(charges=orders) if orders else None

    def _prepare(self, view: View) -> None:
        network = view.network
        batteries = view.charging.batteries
        nodes = network.create_zones(_SAMPLE_SIZE).centre
        duration_s = network.get_base_time_s(nodes[:, None], nodes).sum() * network.router.pace.mean()
        self.speed_mps = float(
            network.distance_m(nodes[:, None], nodes).sum() / duration_s if duration_s else 0
        )
        self.capacity_kwh: Array = batteries["capacity_kwh"].copy()
        self.drive_kw: Array = np.maximum(
            batteries["max_kwh_per_m"] * self.speed_mps * HOUR_S / view.vehicles["slowness"],
            batteries["idle_kw"],
        )
        self._is_prepared = True
        self._served_rests = np.full(len(batteries), NONE)  # The last period off shift that had an order.
        stations = view.charging.stations
        self.station_indices: Array = np.flatnonzero(stations["plug_count"])
        self.stations: Array = stations[self.station_indices]

    @cached_property
    def plug_kw(self) -> Array:
        """The power of a plug at each of `stations`, when all of them are in use."""
        stations = self.stations
        return np.asarray(
            np.minimum(stations["power_kw"], stations["site_power_kw"] / stations["plug_count"])
        )

    def find_low_vehicles(self, view: View, fleet: Snapshot, low_soc: float, target_soc: float) -> Array:
        """Return the free vehicles of `fleet` on shift in `view` that are under `low_soc`, emptiest first.

        So are those that lack the range for a mean job, if `target_soc` would change that. A timetable
        needs the idle draw until the end of the shift as well.
        """
        records = view.vehicles
        batteries = view.charging.batteries
        job_m = DISTANCE_PER_JOB * self.total_direct_m / max(self.job_count, 1)
        needed_kwh = fleet.required_kwh + job_m * batteries["max_kwh_per_m"]
        is_available = fleet.is_free & records["on_shift"]
        if (is_reserved := records["reserved_node"] != NONE).any():
            end_s = np.minimum(records["shift_end_s"], self.context.window.drain_end_s)
            needed_kwh += is_reserved * batteries["idle_kw"] * (end_s - view.now_s).clip(min=0) / HOUR_S
            is_available &= has_time_to_charge(view)
        low_kwh = np.maximum(
            low_soc * self.capacity_kwh,
            np.minimum(needed_kwh, (target_soc - MIN_GAIN_SOC) * self.capacity_kwh),
        )
        vehicles = np.flatnonzero(is_available & (fleet.energy_kwh < low_kwh))
        return vehicles[np.argsort(fleet.energy_kwh[vehicles], kind="stable")]

    def compute_drives_s(self, view: View, vehicles: Array) -> Array:
        """Return the drive from where each of `vehicles` of `view` is next free to each of `stations`."""
        records = view.vehicles[vehicles]
        pace = view.network.router.pace
        base_s = view.network.get_base_time_s(get_departure_nodes(records)[:, None], self.stations["node"])
        return np.asarray(
            base_s * (records["slowness"] * pace[int(view.now_s // HOUR_S) % len(pace)])[:, None]
        )

    def choose_stations(
        self,
        view: View,
        fleet: Snapshot,
        vehicles: Array,
        target_kwh: Array,
        occupancy: Array,
        available_s: Array | None = None,
    ) -> tuple[Array, Array]:
        """Give each of `vehicles` in turn the station in range that costs it the least time.

        Args:
            view: The policy's view.
            fleet: The state of the batteries.
            vehicles: Vehicle indices, in order of priority.
            target_kwh: The charge that each is to reach.
            occupancy: The number of vehicles ahead of them at each of `stations`.
            available_s: The time that each has free, in which queueing and charging cost nothing.

        Returns:
            For each vehicle, an index into `stations`, and the time until its session would end.
        """
        drives_s = self.compute_drives_s(view, vehicles)
        energy_kwh = fleet.energy_kwh[vehicles, None]
        drives_kwh = self.drive_kw[vehicles, None] * drives_s / HOUR_S
        # A busy vehicle's charge at the end of its plan is sure to cover only the nearest station.
        spare_kwh = np.where(
            view.vehicles["job_count"][vehicles, None], fleet.required_kwh[vehicles, None], np.inf
        )
        is_nearest = drives_s == drives_s.min(axis=1, keepdims=True)
        is_in_range = is_nearest | (_RANGE_MARGIN * drives_kwh < np.minimum(energy_kwh, spare_kwh))
        max_kw = view.charging.batteries["max_charge_kw"][vehicles, None]
        gains_kwh = (target_kwh[:, None] - energy_kwh + drives_kwh).clip(min=0)
        sessions_s = HOUR_S * gains_kwh / np.minimum(self.plug_kw, MEAN_POWER_SHARE * max_kw)
        detours_s = np.where(is_in_range, 2 * drives_s, np.inf)
        plug_counts = self.stations["plug_count"]
        queue_lengths = occupancy - plug_counts + 1.0
        choices = np.empty(len(vehicles), int)
        durations_s = np.empty(len(vehicles))
        for row in range(len(vehicles)):
            stays_s = sessions_s[row] * (1 + np.maximum(queue_lengths, 0) / plug_counts)
            lost_s = stays_s if available_s is None else np.maximum(stays_s - available_s[row], 0)
            choice = choices[row] = (detours_s[row] + lost_s).argmin()
            durations_s[row] = drives_s[row, choice] + stays_s[choice]
            queue_lengths[choice] += 1
        return choices, durations_s

    def count_orders(self, view: View) -> Array:
        """Return the number of vehicles in `view` that have an order for each of `stations`."""
        stations = view.charging.stations
        counts = stations["inbound_count"] + stations["queue_length"] + stations["charging_count"]
        return np.asarray(counts[self.station_indices])

    def _order_off_shift(self, view: View, fleet: Snapshot) -> list[Charge]:
        """Order each parked vehicle once between two shifts. Before its first, only where it stands."""
        records = view.vehicles
        is_resting = fleet.is_free & ~records["on_shift"]
        if not is_resting.any():
            return []
        is_resting &= (records["first_stop"] == NONE) & (records["target"] == NONE)
        is_resting &= fleet.energy_kwh < (self.off_shift_soc - MIN_GAIN_SOC / 2) * self.capacity_kwh
        is_resting &= fleet.energy_kwh < fleet.required_kwh + _UNLIMITED_HOURS * self.drive_kw
        shifts = self.context.shifts
        started_counts = np.bincount(
            shifts["vehicle"][shifts["start_s"] <= view.now_s], minlength=len(records)
        )
        vehicles = np.flatnonzero(is_resting & (started_counts != self._served_rests))
        if not len(vehicles):
            return []
        is_at_station = self.compute_drives_s(view, vehicles).min(axis=1) <= _DEPOT_DRIVE_S
        self._served_rests[vehicles[~is_at_station & (started_counts[vehicles] == 0)]] = 0
        vehicles = vehicles[is_at_station | (started_counts[vehicles] > 0)]
        vehicles = vehicles[np.argsort(fleet.energy_kwh[vehicles], kind="stable")]
        first_shifts, end_shifts = view.charging.batteries["shifts"][vehicles].T
        next_shifts = first_shifts + started_counts[vehicles]
        next_start_s = np.where(
            next_shifts < end_shifts, np.append(shifts["start_s"], 0)[next_shifts], np.inf
        )
        available_s = np.minimum(next_start_s, view.now_s + _MAX_REST_S) - view.now_s
        target_kwh = self.off_shift_soc * self.capacity_kwh[vehicles]
        choices, durations_s = self.choose_stations(
            view, fleet, vehicles, target_kwh, self.count_orders(view), available_s
        )
        # Vehicles at one station start together, since the last of its queue must finish in time too.
        station_durations_s = np.zeros(len(self.stations))
        np.maximum.at(station_durations_s, choices, durations_s)
        remaining_s = np.minimum(available_s, self.context.window.drain_end_s - view.now_s)
        is_starting = self.select_starting(view, station_durations_s[choices], remaining_s)
        vehicles = vehicles[is_starting]
        self._served_rests[vehicles] = started_counts[vehicles]
        stations = self.station_indices[choices[is_starting]]
        return [
            Charge(vehicle, station, self.off_shift_soc, 0.0)
            for vehicle, station in zip(vehicles.tolist(), stations.tolist(), strict=True)
        ]
