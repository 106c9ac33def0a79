"""Whether each of a scenario's main inputs was fitted to a log, set in the scenario or left at a default."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from dispatchlab.inputs.demand.recorded import RecordedDemand
from dispatchlab.scenarios.applicability import ScenarioSettings
from dispatchlab.scenarios.fitted_settings import is_set
from dispatchlab.scenarios.runner import ScenarioRunner
from dispatchlab.scenarios.service_builder import ServiceBuilder

FITTED, SET, DEFAULT = "fitted", "set", "default"
CALIBRATED = "calibrated"  # Set in a scenario that `calibrate` wrote, and so possibly fitted.
_COMMON_KEYS = ("policy", "dispatch.delay", "fleet.capacity")
_COST_KEYS = ("fleet.cost_per_hour", "fleet.cost_per_km", "fleet.cost_per_day")
_PAY_KEYS = ("pay.per_order", "pay.per_km", "pay.hourly_guarantee")
_SERVICE_KEYS = {
    "rides": ("riders.max_wait", "riders.max_delay", "riders.patience", "riders.boarding"),
    "meals": (
        *("kitchens.cook", "couriers.parking", "couriers.collecting", "couriers.decline_share"),
        *("customers.handover", "customers.promise", "customers.patience"),
    ),
    "freight": ("windows.pickup", "windows.delivery_slack", "sites.setup", "sites.handling_per_tonne"),
}


class InputSource(NamedTuple):
    """The input at a dotted scenario `key`. Its `source` is FITTED, CALIBRATED, SET or DEFAULT."""

    key: str
    value: str  # Empty unless it is a single value.
    source: str
    is_cost_rate: bool = False


def list_input_sources(
    runner: ScenarioRunner, searched_keys: Iterable[str] | None = None
) -> list[InputSource]:
    """Return the speeds and the main settings of `runner`, and every fitted setting.

    `searched_keys` are those that a calibration fitted, beyond the direct fit.
    """
    scenario = runner.scenario
    first_builder = next(iter(runner.builders.values()))
    if scenario.instance:
        return [InputSource(f"{scenario.service}.instance", "", SET)]
    has_stated_speeds = is_set(scenario, "network.speed_kph") and scenario.network.speed_kph
    speed_source = SET if has_stated_speeds or scenario.network.matrix is not None else DEFAULT
    is_speed_fitted = first_builder.data.speeds.pace_by_period is not None
    sources = [InputSource("speeds", "", FITTED if is_speed_fitted else speed_source)]
    fitted_keys = dict.fromkeys(key.removesuffix(".name") for key in (*runner.fitted, *(searched_keys or ())))
    demands = {service: builder.data.demand for service, builder in runner.builders.items()}
    logs = {service: demand for service, demand in demands.items() if isinstance(demand, RecordedDemand)}
    settings = ScenarioSettings(scenario, logs)
    for service, builder in runner.builders.items():
        is_calibrated = searched_keys is None and builder.scenario.section.demand.fit.file is not None
        main_keys = (f"{service}.{key}" for key in _list_main_keys(builder))
        for key in dict.fromkeys((*main_keys, *(key for key in fitted_keys if key.startswith(service)))):
            if key in fitted_keys or not settings.find_broken_rule(key, in_study=True):
                entry = _describe_setting(builder, key, settings)
                if key in fitted_keys:
                    entry = entry._replace(source=FITTED)
                elif entry.source == SET and is_calibrated and not entry.is_cost_rate:
                    entry = entry._replace(source=CALIBRATED)
                if not (entry.is_cost_rate and entry.source == DEFAULT and entry.value == "0"):
                    sources.append(entry)
    return sources


def _list_main_keys(builder: ServiceBuilder) -> Iterator[str]:
    has_own_fleet = builder.scenario.get_fleet_owner(builder.service) == builder.service
    yield from _COMMON_KEYS
    yield from _SERVICE_KEYS[builder.service]
    if has_own_fleet:
        yield from _COST_KEYS + _PAY_KEYS * (builder.service == "meals")


def _describe_setting(builder: ServiceBuilder, key: str, settings: ScenarioSettings) -> InputSource:
    """Return the value in `settings` of the `key` of `builder`, as SET or DEFAULT."""
    section = builder.scenario.section
    name = key.partition(".")[2]
    is_cost_rate = name in _COST_KEYS + _PAY_KEYS
    if name == "policy":  # Validation fills it in, so it always counts as set.
        policy = Path(section.policy["name"]).name
        is_default = policy == type(section).model_fields["policy"].default["name"]
        return InputSource(key, policy, DEFAULT if is_default else SET)
    if name.startswith("policy."):
        return InputSource(key, str(section.policy.get(name.partition(".")[2], "")).lower(), SET)
    if _is_set_by_vehicle(builder, name):
        is_inferred = section.fleet.is_from_log and not (is_cost_rate or is_set(section, name))
        return InputSource(key, "", FITTED if is_inferred else SET, is_cost_rate)
    value = settings.by_key[key].text if key in settings.by_key else ""
    return InputSource(key, value, SET if is_set(section, name) else DEFAULT, is_cost_rate)


def _is_set_by_vehicle(builder: ServiceBuilder, name: str) -> bool:
    """Return True if the roster or the stated vehicle types of `builder` override the setting `name`."""
    section_name, _, field_name = name.partition(".")
    fleet = builder.scenario.section.fleet
    return section_name == "fleet" and (
        field_name in builder.roster.overrides
        or (
            is_set(fleet, "types")
            and any(getattr(each, field_name, None) is not None for each in fleet.types.values())
        )
    )
