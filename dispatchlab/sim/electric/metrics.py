"""The metrics and tables of a fleet's energy. They cover the whole run, so that they balance."""

import numpy as np
import pandas as pd

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.sim.electric.energy_log import METER_PERIOD_S, EnergyLog
from dispatchlab.sim.electric.overnight import compute_morning_kwh
from dispatchlab.sim.electric.view import get_hourly_prices
from dispatchlab.sim.log import Log
from dispatchlab.sim.metrics import Metrics, compute_ratio
from dispatchlab.sim.shifts import compute_mean_concurrency


def compute_energy_metrics(log: Log, energy: EnergyLog) -> Metrics:
    """Return the metrics of the `energy` of `log`."""
    batteries = energy.fleet.batteries
    capacity_kwh = batteries["capacity_kwh"]
    is_electric = capacity_kwh > 0
    charges = energy.charges
    charged_kwh = float((charges["end_kwh"] - charges["start_kwh"]).sum())
    final_soc = energy.final_kwh[is_electric] / capacity_kwh[is_electric]
    lowest_soc = np.append(final_soc, charges["start_kwh"] / capacity_kwh[charges["vehicle"]])
    morning_kwh = compute_morning_kwh(energy, (log.combined_log or log).inputs.working_window)
    return {
        "consumed_kwh": charged_kwh - float(energy.flows["energy_kwh"].sum()),
        "charged_kwh": charged_kwh,
        "energy_cost": float(log.expenses["amount"].sum()),
        "peak_charging_kw": float(energy.meter_readings[1].max()) * HOUR_S / METER_PERIOD_S,
        "charging_sessions": len(charges),
        "charger_wait_mean_s": float((charges["start_s"] - charges["arrive_s"]).sum()) / max(len(charges), 1),
        "initial_soc_mean": compute_ratio(
            (batteries["energy_kwh"][is_electric] / capacity_kwh[is_electric]).sum(), len(final_soc)
        ),
        "final_soc_mean": compute_ratio(final_soc.sum(), len(final_soc)),
        "min_soc": max(0.0, float(lowest_soc.min())) if len(lowest_soc) else np.nan,
        "overnight_shortfall_kwh": max(0.0, round(float((batteries["energy_kwh"] - morning_kwh).sum()), 6)),
        "stranded_vehicles": int(np.isfinite(energy.stranded_s).sum()),
        "range_refusals": energy.refused_job_count,
    }


def build_session_table(log: Log, energy: EnergyLog) -> pd.DataFrame:
    """Return a row for each session of the `energy` of `log` that had a plug."""
    charges = energy.charges
    capacity_kwh = energy.fleet.batteries["capacity_kwh"][charges["vehicle"]]
    return pd.DataFrame(
        {
            "vehicle_id": log.inputs.fleet.ids[charges["vehicle"]],
            "station_id": energy.fleet.station_ids[charges["station"]],
            **{name: charges[name] for name in ("arrive_s", "start_s", "end_s")},
            "energy_kwh": charges["end_kwh"] - charges["start_kwh"],
            "start_soc": charges["start_kwh"] / capacity_kwh,
            "end_soc": charges["end_kwh"] / capacity_kwh,
        }
    )


def build_battery_table(log: Log, energy: EnergyLog) -> pd.DataFrame:
    """Return the energy balance of each vehicle of `log` that has a battery in `energy`."""
    batteries = energy.fleet.batteries
    charges = energy.charges
    flows = energy.flows
    charged_kwh = np.bincount(charges["vehicle"], charges["end_kwh"] - charges["start_kwh"], len(batteries))
    table = pd.DataFrame(
        {
            "vehicle_id": log.inputs.fleet.ids,
            "capacity_kwh": batteries["capacity_kwh"],
            "initial_kwh": batteries["energy_kwh"],
            "consumed_kwh": charged_kwh - np.bincount(flows["vehicle"], flows["energy_kwh"], len(batteries)),
            "charged_kwh": charged_kwh,
            "final_kwh": energy.final_kwh,
            "stranded_s": np.where(np.isfinite(energy.stranded_s), energy.stranded_s, np.nan),
        }
    )
    return table[batteries["capacity_kwh"] > 0]


def build_station_table(log: Log, energy: EnergyLog) -> pd.DataFrame:
    """Return the use of each station in the `energy` of `log`."""
    stations = energy.fleet.stations
    charges = energy.charges
    network = log.inputs.network

    def sum_by_station(values: Array | None) -> Array:
        return np.bincount(charges["station"], values, len(stations))

    session_counts = sum_by_station(None)
    duration_s = charges["end_s"].max(initial=energy.closed_s) - energy.start_s
    plug_s = stations["plug_count"].clip(min=1) * max(duration_s, 1.0)
    return pd.DataFrame(
        {
            "station_id": energy.fleet.station_ids,
            "lon": network.lon[stations["node"]],
            "lat": network.lat[stations["node"]],
            "node": network.node_ids[stations["node"]],
            "plug_count": stations["plug_count"],
            "power_kw": stations["power_kw"],
            "sessions": session_counts,
            "energy_kwh": sum_by_station(charges["end_kwh"] - charges["start_kwh"]),
            "utilisation": sum_by_station(charges["end_s"] - charges["start_s"]) / plug_s,
            "wait_mean_s": sum_by_station(charges["start_s"] - charges["arrive_s"])
            / session_counts.clip(min=1),
        }
    )


def build_energy_timeline(log: Log, energy: EnergyLog, edges_s: Array) -> pd.DataFrame:
    """Return the charge in the `energy` of `log` after each step between `edges_s`, and the power in it."""
    capacity_kwh = energy.fleet.batteries["capacity_kwh"]
    is_electric = capacity_kwh > 0
    soc = (energy.compute_levels_kwh(edges_s[1:])[:, is_electric] / capacity_kwh[is_electric]).clip(0, 1)
    soc = soc if soc.size else np.full((len(soc), 1), np.nan)
    starts_s, energy_kwh = energy.meter_readings
    energy_kwh = np.where(starts_s < edges_s[-1], energy_kwh, 0)  # A histogram's last bin includes its end.
    charges = energy.charges
    stays = energy.stays
    charging = compute_mean_concurrency(charges["start_s"], charges["end_s"], edges_s)
    at_stations = compute_mean_concurrency(stays["start_s"], stays["end_s"], edges_s)
    return pd.DataFrame(
        {
            "start_s": edges_s[:-1],
            "end_s": edges_s[1:],
            "soc_mean": soc.mean(axis=1),
            "soc_min": soc.min(axis=1),
            **{f"soc_p{percent}": np.percentile(soc, percent, axis=1) for percent in (10, 90)},
            "charging_kw": np.histogram(starts_s, edges_s, weights=energy_kwh)[0] * HOUR_S / np.diff(edges_s),
            "price_per_kwh": get_hourly_prices(energy.fleet.prices, log.inputs.clock, edges_s[:-1]),
            "charging": charging.clip(min=0),
            "queueing": (at_stations - charging).clip(min=0),
        }
    )
