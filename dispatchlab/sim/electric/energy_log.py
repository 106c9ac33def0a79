"""The energy side of a run's log: sessions, and what each leg and standstill used."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dispatchlab.roads.routing import Router, get_base_time_s
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import kernel
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.sim.electric.consumption import compute_leg_kwh
from dispatchlab.sim.electric.curves import integrate_charging
from dispatchlab.sim.electric.records import ElectricFleet, EnergyState
from dispatchlab.sim.electric.sessions import SEGMENT, SESSION, Sessions
from dispatchlab.sim.electric.view import get_hourly_prices
from dispatchlab.sim.log import EXPENSE, Log
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import SHIFT
from dispatchlab.sim.shifts import clip_intervals, compute_time_on_shift_s

METER_PERIOD_S = 60.0

# Energy that enters a battery, or leaves it if it is negative, evenly over an interval.
_FLOW = np.dtype([("vehicle", "i8"), ("start_s", "f8"), ("end_s", "f8"), ("energy_kwh", "f8")])


@dataclass(frozen=True, eq=False, kw_only=True)
class EnergyLog:
    """The sessions of a fleet, and by vehicle, how its battery ended."""

    fleet: ElectricFleet
    state: EnergyState  # At the end of the run.
    router: Router
    vehicles: Array
    start_s: float  # Of the run.
    legs: Array  # Of all the fleet's services.
    sessions: Array  # SESSION records in order of vehicle and time.
    segments: Array
    final_kwh: Array  # As the engine accounted for it.
    stranded_s: Array  # Infinite unless the vehicle ran out.
    residual_kwh: Array  # What a stranded vehicle then had, which did not last to the next junction.
    refused_job_count: int

    @property
    def closed_s(self) -> float:
        """When the demand had ended, and with it the idle draw and the charging on shift."""
        return float(self.state.closed_s[0])

    @property
    def charges(self) -> Array:
        """The sessions that had a plug."""
        return np.asarray(self.sessions[~np.isnan(self.sessions["start_s"])])

    @property
    def stays(self) -> Array:
        """The time that each session spent at its station, as SHIFT records."""
        sessions = self.sessions[~np.isnan(self.sessions["arrive_s"])]
        return _create_intervals(sessions["vehicle"], sessions["arrive_s"], sessions["end_s"])

    def list_outages(self) -> list[Array]:
        """Return SHIFT records of the times at which vehicles had a charging order, or were stranded."""
        stranded = np.flatnonzero(np.isfinite(self.stranded_s))
        return [
            _create_intervals(self.sessions["vehicle"], self.sessions["depart_s"], self.sessions["end_s"]),
            _create_intervals(stranded, self.stranded_s[stranded], np.inf),
        ]

    def compute_leg_kwh(self, legs: Array) -> Array:
        """Return the energy of each of `legs`, which is 0 for a vehicle with no battery."""
        leg_kwh = np.empty(len(legs))
        _fill_leg_energies(self.state, self.router, self.vehicles, legs, leg_kwh)
        return leg_kwh

    @cached_property
    def flows(self) -> Array:
        """Every change of a battery's charge, from the legs, shifts and sessions alone.

        The idle draw is one flow for each shift, which is given back during legs and at stations.
        """
        idle_kw = self.fleet.batteries["idle_kw"]
        shifts = self.state.shifts
        shifts = clip_intervals(
            shifts, self.start_s, np.minimum(self.closed_s, self.stranded_s)[shifts["vehicle"]]
        )

        def compute_idle_kwh(intervals: Array) -> Array:
            on_shift_s = compute_time_on_shift_s(
                shifts, intervals["vehicle"], intervals["start_s"], intervals["end_s"]
            )
            return np.asarray(idle_kw[intervals["vehicle"]] * on_shift_s / HOUR_S)

        stranded = np.flatnonzero(np.isfinite(self.stranded_s))
        stranded_s = self.stranded_s[stranded]
        parts = [
            (shifts, -idle_kw[shifts["vehicle"]] * (shifts["end_s"] - shifts["start_s"]) / HOUR_S),
            (self.legs, compute_idle_kwh(self.legs) - self.compute_leg_kwh(self.legs)),
            (stays := self.stays, compute_idle_kwh(stays)),
            (self.segments, self.segments["end_kwh"] - self.segments["start_kwh"]),
            (_create_intervals(stranded, stranded_s, stranded_s), -self.residual_kwh[stranded]),
        ]
        flows = np.empty(sum(len(intervals) for intervals, _ in parts), _FLOW)
        for name in ("vehicle", "start_s", "end_s"):
            flows[name] = np.concatenate([intervals[name] for intervals, _ in parts])
        flows["energy_kwh"] = np.concatenate([energy_kwh for _, energy_kwh in parts])
        return flows

    def compute_levels_kwh(self, times_s: Array) -> Array:
        """Return the charge as [time, vehicle] at the ascending `times_s`. Sessions are taken as linear."""
        changes_kwh = np.zeros((len(times_s), len(self.final_kwh)))
        _accumulate_flows(self.flows, times_s, changes_kwh)
        return np.asarray(self.fleet.batteries["energy_kwh"] + changes_kwh.cumsum(axis=0))

    @cached_property
    def meter_readings(self) -> tuple[Array, Array]:
        """The start of each minute up to the last session, and the energy that the fleet charged in it."""
        first_s = math.floor(self.start_s / METER_PERIOD_S) * METER_PERIOD_S
        last_s = self.segments["end_s"].max(initial=first_s)
        starts_s = first_s + METER_PERIOD_S * np.arange(1 + int((last_s - first_s) / METER_PERIOD_S))
        energy_kwh = np.zeros(len(starts_s))
        _meter_segments(self.state, self.segments, first_s, energy_kwh)
        return starts_s, energy_kwh

    def list_expenses(self, log: Log) -> Array:
        """Return an EXPENSE record for each minute of charging, at the price by the clock of `log`."""
        starts_s, energy_kwh = self.meter_readings
        expenses = np.empty(len(starts_s), EXPENSE)
        expenses["time_s"] = starts_s
        expenses["amount"] = energy_kwh * get_hourly_prices(self.fleet.prices, log.inputs.clock, starts_s)
        return np.asarray(expenses[expenses["amount"] != 0])


def create_energy_log(log: Log, platform: PlatformState, sessions: Sessions, **outcomes: Any) -> EnergyLog:
    """Return the energy log for `log`, from its run's `platform` and `sessions`, with `outcomes`."""
    assert log.inputs.fleet.electric is not None
    records = np.array(sessions.records, SESSION)
    return EnergyLog(
        fleet=log.inputs.fleet.electric,
        state=platform.energy,
        router=platform.router,
        vehicles=platform.vehicles,
        start_s=log.inputs.window.lead_in_start_s,
        legs=log.legs,
        sessions=records[np.argsort(records["vehicle"], kind="stable")],
        segments=np.array(sessions.segments, SEGMENT),
        **outcomes,
    )


def _create_intervals(vehicles: Array, start_s: Array, end_s: Array | float) -> Array:
    intervals = np.empty(len(vehicles), SHIFT)
    intervals["vehicle"] = vehicles
    intervals["start_s"] = start_s
    intervals["end_s"] = end_s
    return intervals


@kernel
def _fill_leg_energies(
    energy: EnergyState, router: Router, vehicles: Array, legs: Array, leg_kwh: Array
) -> None:
    for index, leg in enumerate(legs):
        base_s = get_base_time_s(router, leg.origin, leg.destination)
        leg_kwh[index] = compute_leg_kwh(
            energy, router, vehicles[leg.vehicle], leg, leg.distance_m, base_s, leg.end_s
        )


@kernel
def _accumulate_flows(flows: Array, times_s: Array, changes_kwh: Array) -> None:
    """Add each of `flows` to `changes_kwh`, whose rows are the periods that end at `times_s`."""
    for flow in flows:
        previous_share = 0.0
        for row in range(np.searchsorted(times_s, flow.start_s), len(times_s)):
            is_complete = times_s[row] >= flow.end_s
            share = 1.0 if is_complete else (times_s[row] - flow.start_s) / (flow.end_s - flow.start_s)
            changes_kwh[row, flow.vehicle] += (share - previous_share) * flow.energy_kwh
            previous_share = share
            if is_complete:
                break


@kernel
def _meter_segments(energy: EnergyState, segments: Array, first_s: float, energy_kwh: Array) -> None:
    """Add the energy of `segments` to `energy_kwh`, whose items are the minutes from `first_s`."""
    for segment in segments:
        battery = energy.batteries[segment.vehicle]
        level_kwh = segment.start_kwh
        time_s = segment.start_s
        minute = int((time_s - first_s) / METER_PERIOD_S)
        while time_s < segment.end_s:
            end_s = min(segment.end_s, first_s + (minute + 1) * METER_PERIOD_S)
            next_kwh = integrate_charging(
                energy.curves, battery, segment.plug_kw, level_kwh, segment.end_kwh, end_s - time_s
            )[0]
            energy_kwh[minute] += next_kwh - level_kwh
            level_kwh = next_kwh
            time_s = end_s
            minute += 1
