"""What the night after a run can put back into the batteries."""

import heapq
import math

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import DAY_S, HOUR_S
from dispatchlab.sim.electric.curves import integrate_charging
from dispatchlab.sim.electric.energy_log import EnergyLog
from dispatchlab.sim.inputs import Window
from dispatchlab.sim.records import JOB_LEG


def compute_morning_kwh(energy: EnergyLog, window: Window) -> Array:
    """Return each vehicle's charge when the run of `energy`, over `window`, would next begin.

    The night lasts from the end of the vehicle's work until the time of day at which the window began. It
    replaces any charging in the drain. Emptiest first, vehicles take the plug that restores their initial
    charge soonest. The drives to the plugs are ignored.
    """
    batteries = energy.fleet.batteries
    segments = energy.segments
    duration_s = segments["end_s"] - segments["start_s"]
    night_share = ((segments["end_s"] - energy.closed_s) / duration_s).clip(0, 1)
    drain_kwh = night_share * (segments["end_kwh"] - segments["start_kwh"])
    levels_kwh = (energy.final_kwh - np.bincount(segments["vehicle"], drain_kwh, len(batteries))).clip(min=0)
    day_count = max(
        1, math.ceil((window.end_s - window.start_s - HOUR_S) / DAY_S)
    )  # A day may have 25 hours.
    morning_s = window.start_s + day_count * DAY_S
    stations = energy.fleet.stations[energy.fleet.stations["plug_count"] > 0]
    if morning_s <= energy.closed_s or not len(stations):
        return np.asarray(levels_kwh)

    ready_s = np.full(len(batteries), energy.closed_s)
    job_legs = energy.legs[(energy.legs["kind"] == JOB_LEG) & (energy.legs["end_s"] > energy.closed_s)]
    np.maximum.at(ready_s, job_legs["vehicle"], job_legs["end_s"])
    plug_counts = stations["plug_count"].clip(max=len(batteries))
    plug_kw = np.minimum(stations["power_kw"], stations["site_power_kw"] / plug_counts)
    free_times_s = [[energy.closed_s] * plug_count for plug_count in plug_counts.tolist()]  # Heaps.
    first_free_s = np.full(len(stations), energy.closed_s)
    missing_kwh = batteries["energy_kwh"] - levels_kwh
    for vehicle_index in np.argsort(-missing_kwh, kind="stable")[: (missing_kwh > 0).sum()].tolist():
        battery = batteries[vehicle_index]
        starts_s = np.maximum(first_free_s, ready_s[vehicle_index])
        ends_s = starts_s + HOUR_S * missing_kwh[vehicle_index] / np.minimum(
            plug_kw, battery["max_charge_kw"]
        )
        station = np.where(starts_s < morning_s, ends_s, np.inf).argmin()
        if starts_s[station] < morning_s:
            levels_kwh[vehicle_index], session_s = integrate_charging(
                energy.state.curves,
                battery,
                plug_kw[station],
                levels_kwh[vehicle_index],
                battery["energy_kwh"],
                morning_s - starts_s[station],
            )
            heapq.heapreplace(free_times_s[station], starts_s[station] + session_s)
            first_free_s[station] = free_times_s[station][0]
    return np.asarray(levels_kwh)
