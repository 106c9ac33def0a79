"""Each zone's supply and demand over the next minutes."""

from typing import NamedTuple

import numpy as np

from dispatchlab.roads.network import Zones
from dispatchlab.runtime.cache import Array
from dispatchlab.sim.policy_api import View


class ZoneForecast(NamedTuple):
    """Demand and supply within a horizon."""

    expected: Array  # The jobs expected to start in each zone, minus the vehicles that future jobs bring.
    supply: Array  # The vehicles that will be free in each zone, and stay on shift throughout.


def forecast_zones(view: View, zones: Zones, horizon_s: float) -> ZoneForecast:
    """Return the demand and supply of `view` in each of `zones` over the next `horizon_s`."""
    fleet = view.vehicles
    forecast = view.predictors.demand
    horizon_end_s = view.now_s + horizon_s
    zone_count = len(zones.centre)
    at_node = forecast.expected_jobs(view, horizon_s)
    available = fleet["on_shift"] & (fleet["shift_end_s"] > horizon_end_s)
    arrivals = forecast.expected_arrivals(view, horizon_s) if hasattr(forecast, "expected_arrivals") else 0
    net_demand = np.bincount(zones.of_node, at_node - arrivals, zone_count)
    free_nodes = fleet["free_node"][available & (fleet["free_s"] <= horizon_end_s)]
    return ZoneForecast(net_demand.clip(0), np.bincount(zones.of_node[free_nodes], minlength=zone_count))
