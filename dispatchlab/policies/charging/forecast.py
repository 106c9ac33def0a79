"""The `forecast` policy: charge ahead of demand and at cheap hours, with the vehicles that can be spared."""

import math
from dataclasses import dataclass

import numpy as np

from dispatchlab.policies.charging.planner import (
    MEAN_POWER_SHARE,
    MIN_GAIN_SOC,
    ChargingPlanner,
    Snapshot,
    has_time_to_charge,
)
from dispatchlab.policies.charging.schedule import SlotForecast, plan_purchases
from dispatchlab.policies.charging.workload import forecast_busy_vehicles
from dispatchlab.policies.min_cost_flow import solve_min_cost_flow
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import HOUR_S, Duration, Period, Soc
from dispatchlab.sim.electric.records import NO_ORDER, PLUGGED, STRANDED
from dispatchlab.sim.policy_api import Charge, View
from dispatchlab.sim.records import NONE

_SLOT_COUNT = 24
_REPLAN_PERIOD_S = 1800.0
_BUSY_MARGIN = 1.2  # Vehicles that are kept in service, for each busy one.
_SESSION_H = 0.75  # A session is valued by what it charges in this time.
_DRIVE_WEIGHT = 3.0  # The cost of a drive to a station, as a multiple of its energy.
_RELEASE_H = 1.0  # A vehicle that ran low is held until it can drive this long.
_OFFERS_PER_PLUG = 3
_RECENT_JOB_COUNT = 100
_SESSION_MARGIN = 1.3  # On the duration of a session off shift.


@dataclass
class Forecast(ChargingPlanner):
    """Plans the fleet's power for the next day, and assigns idle vehicles to free plugs to draw it.

    A job may cut such a session short. A vehicle that runs low all the same is served first.
    """

    every: Period = 300
    target_soc: Soc = 0.95
    buffer: Duration = 8 * HOUR_S
    off_shift_soc: Soc = 1

    def __post_init__(self) -> None:
        self._replan_s = -math.inf
        self._power_kw = 0.0
        self._spare_count = 0.0
        self._price = math.inf
        self._access_s = np.empty(0)  # By station: how much further it is from recent pickups than the best.

    def order_on_shift(self, view: View, fleet: Snapshot) -> list[Charge]:
        phases = view.charging.batteries["phase"]
        is_working = view.vehicles["on_shift"] & (self.capacity_kwh > 0) & (phases != STRANDED)
        if not is_working.any():
            return []
        has_order = is_working & (phases != NO_ORDER)
        orders = []
        if view.now_s >= self._replan_s:
            previous_price = self._price
            self._plan_power(view, fleet, np.flatnonzero(is_working))
            if self._price > previous_price and not self._power_kw:
                orders += [
                    Charge(vehicle, None) for vehicle in np.flatnonzero(has_order & ~fleet.is_held).tolist()
                ]
        occupancy = self.count_orders(view)
        is_free = fleet.is_free & is_working
        if len(low_vehicles := self.find_low_vehicles(view, fleet, 0.0, self.target_soc)):
            orders += self._order_low_vehicles(view, fleet, low_vehicles, occupancy)
            is_free[low_vehicles] = False
        return orders + self._order_spare_vehicles(view, fleet, is_free, has_order, occupancy)

    def _get_remaining_h(self, view: View) -> Array:
        """Return the rest of each vehicle's shift. One that outlasts the run is taken to have no end."""
        end_s = view.vehicles["shift_end_s"]
        return np.where(
            end_s > self.context.window.drain_end_s, 10.0 * _SLOT_COUNT, (end_s - view.now_s) / HOUR_S
        )

    def _plan_power(self, view: View, fleet: Snapshot, vehicles: Array) -> None:
        """Decide the power that `vehicles`, those on shift, are to draw until the next plan."""
        now_s = view.now_s
        self._replan_s = (now_s // _REPLAN_PERIOD_S + 1) * _REPLAN_PERIOD_S
        edges_s = np.maximum(now_s, (now_s // HOUR_S + np.arange(_SLOT_COUNT + 1)) * HOUR_S)
        duration_h = np.diff(edges_s) / HOUR_S
        batteries = view.charging.batteries
        reserve_kwh = batteries["reserve_kwh"][vehicles]
        drive_kw = self.drive_kw[vehicles]
        max_stored_kwh = (self.target_soc * self.capacity_kwh[vehicles] - reserve_kwh).clip(min=0)
        remaining_h = self._get_remaining_h(view)[vehicles] - duration_h.cumsum()[:, None]
        counts = (remaining_h > -duration_h[:, None]).sum(axis=1)
        electric_share = len(vehicles) / view.vehicles["on_shift"].sum()
        busy_counts = np.minimum(electric_share * forecast_busy_vehicles(view, self.context, edges_s), counts)
        spare_counts = (counts - _BUSY_MARGIN * busy_counts - np.sqrt(busy_counts)).clip(min=0)
        idle_kw = batteries["idle_kw"][vehicles].mean()
        plug_kw = np.minimum(self.plug_kw, MEAN_POWER_SHARE * batteries["max_charge_kw"][vehicles].mean())
        order = np.argsort(-plug_kw, kind="stable")
        plug_counts = np.append(0, self.stations["plug_count"][order])
        total_kw = (plug_counts * np.append(0, plug_kw[order])).cumsum()
        slots = SlotForecast(
            duration_h=duration_h,
            price=view.charging.get_prices(edges_s[:-1]),
            consumption_kwh=(busy_counts * drive_kw.mean() + (counts - busy_counts) * idle_kw) * duration_h,
            max_charge_kwh=np.interp(spare_counts, plug_counts.cumsum(), total_kw) * duration_h,
            safety_stock_kwh=np.minimum(
                max_stored_kwh, drive_kw * remaining_h.clip(0, self.buffer / HOUR_S)
            ).sum(axis=1),
        )
        stored_kwh = (fleet.energy_kwh[vehicles] - reserve_kwh).clip(min=0).sum()
        self._power_kw = plan_purchases(slots, stored_kwh, max_stored_kwh.sum())[0] / duration_h[0]
        self._spare_count = spare_counts[0]
        self._price = slots.price[0]
        origins = view.jobs["origin"][-_RECENT_JOB_COUNT:]
        access_s = view.network.get_base_time_s(self.stations["node"][:, None], origins).sum(axis=1)
        self._access_s = (access_s - access_s.min()) * view.network.router.pace.mean() / max(len(origins), 1)

    def _order_low_vehicles(
        self, view: View, fleet: Snapshot, vehicles: Array, occupancy: Array
    ) -> list[Charge]:
        """Order `vehicles`, and add them to `occupancy`. At a full station, the fullest spare one leaves."""
        batteries = view.charging.batteries
        may_yield = (batteries["phase"] == PLUGGED) & ~fleet.is_held & view.vehicles["on_shift"]
        yielding_counts = np.bincount(batteries["station"][may_yield], minlength=len(view.charging.stations))
        job_kwh = 2 * self.total_direct_m / max(self.job_count, 1) * batteries["max_kwh_per_m"][vehicles]
        release_kwh = fleet.required_kwh[vehicles] + np.maximum(
            _RELEASE_H * self.drive_kw[vehicles], 2 * job_kwh
        )
        release_soc = (release_kwh / self.capacity_kwh[vehicles]).clip(max=self.target_soc)
        choices, _ = self.choose_stations(
            view,
            fleet,
            vehicles,
            release_soc * self.capacity_kwh[vehicles],
            occupancy - yielding_counts[self.station_indices],
        )
        orders = []
        for vehicle, choice, soc in zip(
            vehicles.tolist(), choices.tolist(), release_soc.tolist(), strict=True
        ):
            station = self.station_indices.item(choice)
            orders.append(Charge(vehicle, station, self.target_soc, soc))
            occupancy[choice] += 1
            is_rival = may_yield & (batteries["station"] == station)
            if occupancy[choice] > self.stations["plug_count"][choice] and is_rival.any():
                fullest = int(np.where(is_rival, fleet.energy_kwh, -1).argmax())
                orders.append(Charge(fullest, None))
                may_yield[fullest] = False
                occupancy[choice] -= 1
        return orders

    def _order_spare_vehicles(
        self, view: View, fleet: Snapshot, is_free: Array, has_order: Array, occupancy: Array
    ) -> list[Charge]:
        """Order those that `is_free` to free plugs, until they and those that `has_order` draw the plan."""
        records = view.vehicles
        batteries = view.charging.batteries
        is_candidate = is_free & (fleet.energy_kwh < (self.target_soc - MIN_GAIN_SOC) * self.capacity_kwh)
        is_candidate &= records["first_stop"] == NONE
        is_candidate &= has_time_to_charge(view)
        free_plugs = self.stations["plug_count"] - occupancy
        if not (is_candidate.any() and (free_plugs > 0).any()):
            return []
        needed_kwh = fleet.required_kwh + self.drive_kw * self._get_remaining_h(view)
        is_candidate &= fleet.energy_kwh < needed_kwh
        max_kw = view.charging.compute_max_kw(fleet.energy_kwh)
        missing_kw = self._power_kw - np.minimum(max_kw, batteries["plug_kw"])[has_order].sum()
        max_count = math.ceil(self._spare_count) - int(has_order.sum())
        orders = []
        # A vehicle that is about to take a break is out of service anyway.
        is_due = is_candidate & (
            records["break_s"] < np.minimum(view.now_s + 2 * self.every, records["shift_end_s"])
        )
        for vehicles, count, power_kw in (
            (np.flatnonzero(is_due & (self._power_kw > 0)), len(records), math.inf),
            (np.flatnonzero(is_candidate & ~is_due), max_count, missing_kw),
        ):
            if len(vehicles) and count > 0 and power_kw > 0:
                orders += self._assign_plugs(view, fleet, vehicles, free_plugs, count, power_kw)
        return orders

    def _assign_plugs(
        self, view: View, fleet: Snapshot, vehicles: Array, free_plugs: Array, max_count: int, power_kw: float
    ) -> list[Charge]:
        """Assign at most `max_count` of `vehicles` to `free_plugs`, which is updated, to draw `power_kw`.

        A minimum-cost flow maximises the value of the sessions: their energy, which counts for more in an
        emptier battery, less the drives to the stations and back towards the demand.
        """
        energy_kwh = fleet.energy_kwh[vehicles, None]
        capacity_kwh = self.capacity_kwh[vehicles, None]
        middle_kwh = (fleet.energy_kwh + self.target_soc * self.capacity_kwh) / 2
        session_kw = np.minimum(self.plug_kw, view.charging.compute_max_kw(middle_kwh)[vehicles, None])
        drives_s = self.compute_drives_s(view, vehicles)
        drive_kw = self.drive_kw[vehicles, None]
        gains_kwh = np.minimum(self.target_soc * capacity_kwh - energy_kwh, session_kw * _SESSION_H)
        values = gains_kwh * (2 - energy_kwh / capacity_kwh)
        values -= _DRIVE_WEIGHT * drive_kw * (drives_s + self._access_s) / HOUR_S
        is_in_range = drive_kw * drives_s / HOUR_S < (
            energy_kwh - view.charging.batteries["reserve_kwh"][vehicles, None]
        )
        values *= is_in_range & (free_plugs > 0)
        if not (is_useful := values > 0).any():
            return []
        count = math.ceil(min(power_kw / session_kw[is_useful].mean(), max_count, len(vehicles)))
        # Each station is offered only its best vehicles, which keeps the problem small.
        offer_counts = (_OFFERS_PER_PLUG * free_plugs).clip(1, min(2 * count, len(vehicles)))
        min_values = np.sort(values, axis=0)[-offer_counts, np.arange(len(free_plugs))]
        rows, columns = np.nonzero(is_useful & (values >= min_values))
        # The nodes are the vehicles, the stations, a source and a sink. One arc lets vehicles stay away.
        source = len(vehicles) + len(free_plugs)
        station_nodes = np.arange(len(vehicles), source)
        flows = solve_min_cost_flow(
            np.concatenate([rows, np.full(len(vehicles) + 1, source), station_nodes]),
            np.concatenate(
                [station_nodes[columns], np.arange(len(vehicles)), np.full(len(free_plugs) + 1, source + 1)]
            ),
            np.concatenate([np.ones(len(rows) + len(vehicles)), [count], free_plugs.clip(min=0)]),
            np.append(-values[rows, columns], np.zeros(source + 1)),
            np.append(np.zeros(source), [count, -count]),
        )
        is_chosen = flows[: len(rows)] > 0
        free_plugs -= np.bincount(columns[is_chosen], minlength=len(free_plugs))
        stations = self.station_indices[columns[is_chosen]]
        return [
            Charge(vehicle, station, self.target_soc, 0.0)
            for vehicle, station in zip(vehicles[rows[is_chosen]].tolist(), stations.tolist(), strict=True)
        ]

    def select_starting(self, view: View, durations_s: Array, available_s: Array) -> Array:
        """A session starts unless it would be cheaper from a later hour, and still end in time."""
        edges_s = np.maximum(view.now_s, (view.now_s // HOUR_S + np.arange(2 * _SLOT_COUNT)) * HOUR_S)
        total_prices = np.append(0, (view.charging.get_prices(edges_s[:-1]) * np.diff(edges_s)).cumsum())
        starts_s = edges_s[:_SLOT_COUNT]
        ends_s = starts_s + durations_s[:, None]
        costs = np.interp(ends_s, edges_s, total_prices) - total_prices[:_SLOT_COUNT]
        is_in_time = (
            starts_s + _SESSION_MARGIN * durations_s[:, None] + self.every
            <= view.now_s + available_s[:, None]
        )
        is_cheaper = costs < costs[:, :1] - 1e-6 * np.abs(costs[:, :1]) - 1e-6
        return np.asarray(~(is_in_time & is_cheaper).any(axis=1))
