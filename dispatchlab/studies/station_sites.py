"""Proposing sites for charging stations, as variants that a comparison then checks."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dispatchlab.inputs.charging_settings import Station
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.scenarios.runner import create_runner
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.sim.electric.metrics import build_station_table
from dispatchlab.sim.log import Log
from dispatchlab.sim.records import JOB_LEG

_ZONE_COUNT = 512  # Demand is summed by zone, and each zone offers one candidate.
_SESSION_SOC = 0.5  # The share of a battery that a session is assumed to charge.


class SiteProposal(NamedTuple):
    """The proposed sites, and the scenario whose variants compare them with the present stations."""

    sites: pd.DataFrame
    file: ScenarioFile


def propose_sites(file: ScenarioFile) -> SiteProposal:
    """Simulate `file` once, and return the sites of its `study.sites` that save the most time in charging."""
    scenario = file.validate()
    settings = scenario.study.sites
    runner = create_runner(scenario)
    if len(services := [service for service, builder in runner.builders.items() if builder.charging]) != 1:
        raise InputError(
            f"{file.source_name} has {len(services)} fleets with a battery, and sites are proposed for one. "
            f"Set {scenario.service}.fleet.battery, and no other."
        )
    log = runner.select_fleet(services[0]).simulate()[services[0]]
    assert log.energy is not None
    network = log.inputs.network
    nodes, demand_kwh = _sum_demand_by_zone(log, network)
    if len(nodes) < settings.count:
        raise InputError(
            f"study.sites.count is {settings.count}, but electric vehicles end trips in only {len(nodes)} "
            "areas. Ask for fewer sites, or add demand."
        )
    batteries = log.energy.fleet.batteries
    batteries = batteries[batteries["capacity_kwh"] > 0]

    def estimate_visits_s(station_nodes: Array, power_kw: Array | float) -> Array:
        drives_s = network.get_base_time_s(nodes[:, None], station_nodes)
        drives_s += network.get_base_time_s(station_nodes, nodes[:, None])
        session_kw = np.minimum(power_kw, batteries["max_charge_kw"].mean())
        session_s = HOUR_S * _SESSION_SOC * batteries["capacity_kwh"].mean() / session_kw
        return np.asarray(drives_s * network.router.pace.mean() + session_s)

    stations = log.energy.fleet.stations
    usage = build_station_table(log, log.energy)
    present_s = estimate_visits_s(stations["node"], stations["power_kw"]) + usage["wait_mean_s"].to_numpy()
    present_s = present_s[:, stations["plug_count"] > 0].min(axis=1, initial=np.inf)
    visits_s = estimate_visits_s(nodes, settings.power_kw)
    chosen = solve_p_median(visits_s, demand_kwh, present_s, settings.count)
    nearest = np.column_stack([visits_s[:, chosen], present_s]).argmin(axis=1)
    prefix = "new-" * (1 + max((name.count("new-") for name in usage["station_id"]), default=0))
    sites = pd.DataFrame(
        {
            "station_id": [f"{prefix}{number}" for number in range(1, len(chosen) + 1)],
            "lon": network.lon[nodes[chosen]],
            "lat": network.lat[nodes[chosen]],
            "plug_count": settings.plug_count,
            "power_kw": settings.power_kw,
            "demand_share": np.bincount(nearest, demand_kwh, len(chosen) + 1)[:-1] / demand_kwh.sum(),
        }
    )
    usage["site_power_kw"] = np.where(
        np.isfinite(stations["site_power_kw"]), stations["site_power_kw"], np.nan
    )
    table = pd.concat([sites.assign(is_proposed=True), usage.assign(is_proposed=False)], ignore_index=True)
    overrides: dict[str, Any] = {"variants": _build_variants(usage, sites), "study.live_test": None}
    primary = scenario.study.primary or runner.builders[services[0]].primary_metric
    if len(scenario.services) > 1 and "." not in primary:  # The comparison is about the electric fleet.
        overrides["study.primary"] = f"{services[0]}.{primary}"
    return SiteProposal(
        table[[*Station.model_fields, "is_proposed", "demand_share"]],
        file.apply_overrides(overrides),
    )


def _sum_demand_by_zone(log: Log, network: Network) -> tuple[Array, Array]:
    """Return the busiest node of each zone of `network`, and the energy of the legs of `log` that end there.

    A battery is likely to run low at the end of a leg in proportion to the leg's energy. Unlike the origins
    of sessions, this does not depend on where the present stations are.
    """
    assert log.energy is not None
    legs = log.energy.legs[log.energy.legs["kind"] == JOB_LEG]
    node_kwh = np.bincount(legs["destination"], log.energy.compute_leg_kwh(legs), len(network))
    by_node = pd.Series(node_kwh).groupby(network.create_zones(_ZONE_COUNT).of_node)
    zone_kwh = by_node.sum().to_numpy()
    return by_node.idxmax().to_numpy()[zone_kwh > 0], zone_kwh[zone_kwh > 0]


def solve_p_median(costs: Array, weights: Array, present_costs: Array, count: int) -> list[int]:
    """Return `count` columns of `costs`, for a low sum over its rows of `weights` times the least cost.

    A row costs at most its item of `present_costs`. Columns are added greedily, and then exchanged one
    at a time while that lowers the sum.
    """

    def compute_totals(others: list[int]) -> Array:
        least_costs = np.minimum(present_costs, costs[:, others].min(axis=1, initial=np.inf))
        totals = weights @ np.minimum(costs, least_costs[:, None])
        totals[others] = np.inf
        return np.asarray(totals)

    chosen: list[int] = []
    for _ in range(count):
        chosen.append(int(compute_totals(chosen).argmin()))
    is_improved = True
    while is_improved:
        is_improved = False
        for position in range(count):
            totals = compute_totals(chosen[:position] + chosen[position + 1 :])
            if totals.min() < totals[chosen[position]] * (1 - 1e-9):
                chosen[position] = int(totals.argmin())
                is_improved = True
    return chosen


def _build_variants(usage: pd.DataFrame, sites: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Return variants with the stations in `usage`, with `sites` too, and with their plugs at the busiest."""

    def build_overrides(additions: pd.DataFrame) -> dict[str, Any]:
        rows = pd.concat([usage, additions])[list(Station.model_fields)].to_dict("records")
        stations = [{key: value for key, value in row.items() if pd.notna(value)} for row in rows]
        return {"charging.stations": stations, "charging.plug_scale": 1, "charging.columns": {}}

    variants = {"present stations": {}, "proposed sites": build_overrides(sites)}
    if len(usage):
        busiest = np.resize(np.argsort(-usage["utilisation"].to_numpy(), kind="stable"), len(sites))
        positions = {axis: usage[axis].to_numpy()[busiest] for axis in ("lon", "lat")}
        variants["same plugs at present stations"] = build_overrides(sites.assign(**positions))
    return variants
