"""A day that an electric fleet could repeat: it starts with no more charge than its own night leaves it."""

from dataclasses import replace

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.scenarios.runner import ScenarioRunner
from dispatchlab.sim.electric.overnight import compute_morning_kwh
from dispatchlab.sim.log import Log

_MAX_STEP_COUNT = 5
_CONSUMPTION_TOLERANCE = 0.02  # A shortfall under this share of the day's consumption is noise.
# One under this share of the capacity is too small for a policy to act on, and passes if plugs are ample.
_CAPACITY_TOLERANCE = 0.01


def simulate_repeatable_day(runner: ScenarioRunner, replication: int) -> dict[str, Log]:
    """Simulate `replication` of `runner`, again from emptier batteries for as long as they run down.

    The second run starts as the first night ends. Each later one doubles the step, and the last starts at the
    reserves.
    """
    logs = runner.simulate(replication)
    for step in range(_MAX_STEP_COUNT + 1):
        builders = dict(runner.builders)
        for service, builder in runner.builders.items():
            step_factor = 2.0**step if step < _MAX_STEP_COUNT else None
            if (
                builder.charging
                and (initial_kwh := _lower_initial_charge(logs[service], step_factor)) is not None
            ):
                builders[service] = replace(
                    builder, charging=replace(builder.charging, initial_kwh=initial_kwh)
                )
        if builders == runner.builders:
            break
        runner = replace(runner, builders=builders)
        logs = runner.simulate(replication)
    return logs


def _lower_initial_charge(log: Log, step_factor: float | None) -> Array | None:
    """Return each vehicle's charge for another run than `log`, or None if that one can be repeated.

    The fleet loses `step_factor` times its shortfall or, if that is None, all but its reserves.
    """
    assert log.energy is not None
    batteries = log.energy.fleet.batteries
    window = (log.combined_log or log).inputs.working_window
    reserve_kwh = np.minimum(batteries["reserve_kwh"], batteries["energy_kwh"])
    morning_kwh = np.maximum(compute_morning_kwh(log.energy, window), reserve_kwh)
    shortfall_kwh = batteries["energy_kwh"].sum() - morning_kwh.sum()
    charged_kwh = (log.energy.segments["end_kwh"] - log.energy.segments["start_kwh"]).sum()
    consumed_kwh = charged_kwh - log.energy.flows["energy_kwh"].sum()
    stations = log.energy.fleet.stations
    supply_kw = np.minimum(stations["plug_count"] * stations["power_kw"], stations["site_power_kw"]).sum()
    is_negligible = shortfall_kwh <= _CAPACITY_TOLERANCE * batteries["capacity_kwh"].sum()
    is_well_supplied = supply_kw * (window.end_s - window.start_s) / HOUR_S >= 2 * consumed_kwh
    if shortfall_kwh <= _CONSUMPTION_TOLERANCE * consumed_kwh or (is_negligible and is_well_supplied):
        return None
    usable_kwh = morning_kwh - reserve_kwh
    if step_factor is None or not usable_kwh.any():
        return np.asarray(reserve_kwh)
    kept_share = max(0.0, 1 - (step_factor - 1) * shortfall_kwh / usable_kwh.sum())
    return np.asarray(reserve_kwh + kept_share * usable_kwh)
