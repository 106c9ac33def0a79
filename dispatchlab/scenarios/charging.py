"""Give a run's fleet the batteries, stations and charging policy of its scenario."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dispatchlab.inputs.battery_settings import Battery
from dispatchlab.inputs.stations import Stations, read_stations
from dispatchlab.policies.charging.planner import ChargingPlanner, OperatingContext
from dispatchlab.policies.loading import PluginFactory, create_policy_factory, fill_defaults
from dispatchlab.predictors.demand import DemandHistory
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError, suggest_correction
from dispatchlab.scenarios.schema import Scenario
from dispatchlab.sim.electric.records import BATTERY, ElectricFleet
from dispatchlab.sim.inputs import Inputs

_POLICY_KEY = "charging.policy"
_MIN_SERVABLE_SHARE = 0.05  # A log has a few trips of some metres, which any battery could serve.

BUILT_IN = {
    "forecast": "dispatchlab.policies.charging.forecast:Forecast",
    "threshold": "dispatchlab.policies.charging.threshold:Threshold",
}


@dataclass(frozen=True, eq=False)
class ChargingSetup:
    """The part of an electric fleet that is the same in every replication."""

    stations: Stations
    policy_factory: PluginFactory
    initial_kwh: Array | None = None  # By vehicle, in place of each battery's `initial_soc`.

    def add_batteries(self, inputs: Inputs, scenario: Scenario, history: DemandHistory | None) -> Inputs:
        """Return `inputs` with the batteries of the one service in `scenario`, whose demand has `history`."""
        type_names, type_indices = np.unique(inputs.fleet.type_names, return_inverse=True)
        settings = [scenario.section.fleet.get_battery(name) for name in type_names]
        batteries, curves = _build_batteries(settings)
        _check_range(batteries, inputs, scenario.section.fleet.KEY)
        batteries = batteries[type_indices]
        if self.initial_kwh is not None:
            batteries["energy_kwh"] = self.initial_kwh
        context = OperatingContext(inputs.fleet.shifts, inputs.window, inputs.clock, history)
        electric = ElectricFleet(
            batteries=batteries,
            curves=curves,
            stations=self.stations.records,
            station_ids=self.stations.ids,
            prices=np.full(24, scenario.charging.price_per_kwh, float),
            create_policy=partial(_create_policy, self.policy_factory, context),
            every_s=self.policy_factory.every_s,
        )
        return replace(inputs, fleet=inputs.fleet._replace(electric=electric))

    def describe(self, scenario: Scenario) -> dict[str, str]:
        """Return a description of the batteries and the charging of `scenario`, by subject."""
        fleet = scenario.section.fleet
        batteries = [
            f"{name}: " * bool(fleet.types)
            + f"{battery.capacity_kwh:g} kWh from {battery.initial_soc:.0%}, "
            + f"{battery.consumption_kwh_per_km:g} kWh/km, a reserve of {battery.reserve_soc:.0%}"
            for name in fleet.types or [""]
            if (battery := fleet.get_battery(name))
        ]
        stations = self.stations.records
        plug_count = stations["plug_count"].sum()
        low, high = (function(scenario.charging.price_per_kwh) for function in (np.min, np.max))
        prices = f"{low:g} to {high:g} a kWh" if low < high else f"{low:g} a kWh" if low else "no price"
        policy = Path(scenario.charging.policy["name"]).name
        return {
            "Batteries": "; ".join(batteries),
            "Charging": f"{policy}; {len(stations):,} station{'s' * (len(stations) != 1)} with "
            f"{plug_count:,} plug{'s' * int(plug_count != 1)}; {prices}"
            if len(stations)
            else "no station",
        }


def fill_charging_defaults(scenario: Scenario, source_name: str) -> Scenario:
    """Return `scenario` with the defaults of its charging policy. Error messages name `source_name`."""
    choice = scenario.charging.policy
    filled = fill_defaults(_resolve_policy_name(choice), source_name, _POLICY_KEY, has_timer=True)
    charging = scenario.charging.model_copy(update={"policy": filled | {"name": choice["name"]}})
    return scenario.model_copy(update={"charging": charging})


def _resolve_policy_name(choice: dict[str, Any]) -> dict[str, Any]:
    """Return the section `choice`, with a built-in name replaced by the name of its class."""
    name = choice["name"]
    if name not in BUILT_IN and name.isidentifier():
        raise InputError(
            f"{_POLICY_KEY} is {name!r}. {suggest_correction(name, BUILT_IN)} "
            "Name your own as my_file.py:MyPolicy."
        )
    return choice | {"name": BUILT_IN.get(name, name)}


def read_charging_setup(scenario: Scenario, service: str, network: Network) -> ChargingSetup:
    """Return the charging policy of `scenario`, and the stations on `network` for the fleet of `service`.

    Fleets are simulated apart, so several electric ones each get an equal part of every station.
    """
    choice = scenario.charging.policy
    factory = create_policy_factory(_resolve_policy_name(choice), key=_POLICY_KEY, has_timer=True)
    if choice["name"] in BUILT_IN:
        factory()  # It checks that its settings agree.
    stations = read_stations(scenario.charging, network, scenario.network)
    owners = [name for name in scenario.services if getattr(scenario, name).fleet.has_batteries]
    if len(owners) > 1:
        plug_counts = stations.records["plug_count"]
        # The plugs of all stations are dealt out in turn.
        dealt_counts = (np.append(0, plug_counts.cumsum()) + owners.index(service)) // len(owners)
        own_counts = np.diff(dealt_counts)
        stations.records["site_power_kw"] *= own_counts.clip(min=1) / plug_counts.clip(min=1)
        stations.records["plug_count"] = own_counts
    return ChargingSetup(stations, factory)


def _create_policy(factory: partial[Any], context: OperatingContext) -> Any:
    policy = factory()
    if isinstance(policy, ChargingPlanner):
        policy.context = context
    return policy


def _build_batteries(settings: list[Battery | None]) -> tuple[Array, Array]:
    """Return a BATTERY record for each of `settings`, and the rows of their curves."""
    records = np.zeros(len(settings), BATTERY)
    points: list[tuple[float, float]] = []
    for record, battery in zip(records, settings, strict=True):
        if battery is None:
            continue
        record["capacity_kwh"] = battery.capacity_kwh
        record["reserve_kwh"] = battery.reserve_soc * battery.capacity_kwh
        record["energy_kwh"] = battery.initial_soc * battery.capacity_kwh
        record["kwh_per_m"] = battery.consumption_kwh_per_km * battery.cold_factor / 1000
        max_speed_factor = max((factor for _, factor in battery.speed_curve), default=1)
        record["max_kwh_per_m"] = record["kwh_per_m"] * max_speed_factor * battery.full_load_factor
        for name in ("idle_kw", "full_load_factor", "max_charge_kw"):
            record[name] = getattr(battery, name)
        curve = battery.charge_curve
        whole_curve = sorted(({0.0: curve[0][1], 1.0: curve[-1][1]} | dict(curve)).items())
        for name, rows in (("charge_curve", whole_curve), ("speed_curve", battery.speed_curve)):
            record[name] = len(points), len(points) + len(rows)
            points += rows
    return records, np.array(points, float).reshape(-1, 2)


def _check_range(batteries: Array, inputs: Inputs, key: str) -> None:
    """Raise InputError if one of `batteries`, of the fleet `key`, is too small for nearly all `inputs`."""
    distances_m = inputs.jobs["direct_m"][inputs.jobs["direct_m"] > 0]
    if not len(distances_m):
        return
    short_trip_m = np.quantile(distances_m, _MIN_SERVABLE_SHARE, method="lower")
    for battery in batteries[batteries["kwh_per_m"] > 0]:
        range_m = (battery["capacity_kwh"] - battery["reserve_kwh"]) / battery["kwh_per_m"]
        if range_m < short_trip_m:
            extent = "any trip" if range_m < distances_m.min() else "nearly every trip"
            raise InputError(
                f"{key} has a battery with a capacity_kwh of {battery['capacity_kwh']:g}, which is too small "
                f"for {extent}: at {1000 * battery['kwh_per_m']:g} kWh/km it goes {range_m / 1000:.3g} km "
                f"above its reserve, and half of the trips exceed {np.median(distances_m) / 1000:.3g} km. "
                "Check capacity_kwh, consumption_kwh_per_km and reserve_soc."
            )
