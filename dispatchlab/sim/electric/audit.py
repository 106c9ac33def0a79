"""Invariants of batteries and stations. Each mask has an entry per vehicle."""

from collections.abc import Iterator

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.sim.electric.energy_log import EnergyLog
from dispatchlab.sim.log import Log
from dispatchlab.sim.shifts import compute_time_on_shift_s

_TOLERANCE = 1e-4
_RELATIVE_TOLERANCE = 1e-9  # Of a battery's capacity.


def check_energy(log: Log, energy: EnergyLog) -> Iterator[tuple[str, Array]]:
    """Yield each rule on the `energy` of `log`, and a mask of the vehicles that violate it."""
    batteries = energy.fleet.batteries
    capacity_kwh = batteries["capacity_kwh"]
    tolerance_kwh = _TOLERANCE + _RELATIVE_TOLERANCE * capacity_kwh
    flows = energy.flows
    balance_kwh = batteries["energy_kwh"] + np.bincount(flows["vehicle"], flows["energy_kwh"], len(batteries))
    yield (
        "has a charge that its log does not add up to",
        ~(abs(balance_kwh - energy.final_kwh) <= tolerance_kwh),
    )
    yield "ended with a negative charge", energy.final_kwh < -tolerance_kwh
    yield (
        "drove after it was stranded",
        _mark_vehicles(log.legs, log.legs["end_s"] > energy.stranded_s[log.legs["vehicle"]] + _TOLERANCE),
    )

    charges = energy.charges
    vehicles = charges["vehicle"]
    stations = energy.fleet.stations[charges["station"]]
    yield "reached a plug with a negative charge", _mark_vehicles(charges, charges["start_kwh"] < -_TOLERANCE)
    yield (
        "was charged beyond its capacity",
        _mark_vehicles(charges, charges["end_kwh"] > (capacity_kwh + tolerance_kwh)[vehicles]),
    )
    segments = energy.segments
    gain_kwh = segments["end_kwh"] - segments["start_kwh"]
    session_kwh = np.bincount(vehicles, charges["end_kwh"] - charges["start_kwh"], len(batteries))
    yield (
        "has sessions that its plugs did not supply",
        abs(session_kwh - np.bincount(segments["vehicle"], gain_kwh, len(batteries))) > tolerance_kwh,
    )
    nodes = log.get_last_leg_field(
        "destination", vehicles, charges["arrive_s"] + _TOLERANCE, log.inputs.fleet.start_nodes[vehicles]
    )
    yield "charged from somewhere else", _mark_vehicles(charges, nodes != stations["node"])
    stays = energy.stays
    driven_s = compute_time_on_shift_s(log.legs, stays["vehicle"], stays["start_s"], stays["end_s"])
    yield "drove while it was at a station", _mark_vehicles(stays, driven_s > 10 * _TOLERANCE)
    plugged_counts = _sum_concurrent(charges, np.ones(len(charges)))
    yield (
        "charged at a station with no free plug",
        _mark_vehicles(charges, plugged_counts > stations["plug_count"]),
    )

    stations = energy.fleet.stations[segments["station"]]
    max_kw = np.minimum(segments["plug_kw"], stations["power_kw"]).clip(
        max=batteries["max_charge_kw"][segments["vehicle"]]
    )
    max_kwh = max_kw * (segments["end_s"] - segments["start_s"]) / HOUR_S + tolerance_kwh[segments["vehicle"]]
    yield "charged faster than it or its plug can", _mark_vehicles(segments, gain_kwh > max_kwh)
    site_kw = _sum_concurrent(segments, segments["plug_kw"])
    yield (
        "drew more than its site can supply",
        _mark_vehicles(segments, site_kw > stations["site_power_kw"] + _TOLERANCE),
    )


def _mark_vehicles(records: Array, is_violated: Array) -> Array:
    return np.bincount(records["vehicle"][is_violated]) > 0


def _sum_concurrent(records: Array, weights: Array) -> Array:
    """Return the total of `weights` at the station of each of `records`, once that record has started."""
    changes = np.append(-weights, weights)
    times_s = np.append(records["end_s"], records["start_s"])
    order = np.lexsort((changes, times_s, np.tile(records["station"], 2)))
    totals = np.empty(len(changes))
    totals[order] = changes[order].cumsum()
    return totals[len(records) :]
