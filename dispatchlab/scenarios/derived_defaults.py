"""Defaults that depend on other keys, and the record that keeps them derived in a run's scenario.yaml."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from dispatchlab.policies.loading import BUILT_IN, fill_defaults, get_settings_model
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import DAY_S, Settings, validate_settings
from dispatchlab.scenarios.schema import SERVICES, Scenario
from dispatchlab.services.meals.behaviour import Customers
from dispatchlab.services.meals.settings import MealFleet, Meals
from dispatchlab.services.rides.riders import Riders

_MAX_EXTRA_DRAIN_S = 7 * DAY_S  # Traffic is drawn for the whole drain, in use or not.
_MAX_BUNDLE_ORDERS = 8
_TRAFFIC_MARGIN = "2min"
_DISTANCE_OBJECTIVE = {"wait_weight": 0, "delay_weight": 0}  # As published instances are scored.
_ABSENT = object()

# The keys for which leaving a default unset differs from writing it out. `*` is any name in a map.
_DERIVED_KEYS = (
    "network.speed_kph",
    "rides.riders.max_wait",
    "rides.riders.max_delay",
    "rides.demand.generate.party_sizes",
    "meals.customers.max_click_to_door",
    "meals.demand.generate.party_sizes",
    *(f"{service}.fleet.{name}" for service in SERVICES for name in ("capacity", "start")),
    "meals.fleet.types",
    "meals.fleet.types.*.capacity",
    "meals.fleet.types.*.speed_factor",
    "freight.demand.generate.trucks_wanted",
    "freight.windows.pickup",
    *(f"{service}.demand.drain" for service in SERVICES),
    *(f"{section}.policy.*" for section in (*SERVICES, "charging")),
)


def apply_derived_defaults(scenario: Scenario) -> Scenario:
    """Return `scenario` with each default limit raised so that it tightens no limit that was set."""
    sections: dict[str, Any] = {}
    if rides := scenario.rides:
        riders = _derive_rider_limits(rides.riders)
        rides = rides.model_copy(update={"riders": riders})
        if rides.is_timetabled and (rides.instance or scenario.traffic):
            defaults = _DISTANCE_OBJECTIVE if rides.instance else {"margin": _TRAFFIC_MARGIN}
            rides = rides.model_copy(update={"policy": rides.policy | defaults | rides.policy})
        sections["rides"] = _derive_drain(rides, riders.max_delay)
    if meals := scenario.meals:
        customers = _derive_click_to_door(meals)
        meals = meals.model_copy(update={"customers": customers, "policy": _derive_bundle_size(meals)})
        sections["meals"] = _derive_drain(meals, customers.max_click_to_door)
    if freight := scenario.freight:
        if freight.policy["name"] == "depot-routes" and freight.fleet.is_from_log:
            # A van serves only the pickups where it starts. A `start` that counts as set replaces the log's.
            fleet = freight.fleet.model_copy(update={"start": freight.fleet.start})
            freight = freight.model_copy(update={"fleet": fleet})
        sections["freight"] = _derive_drain(freight, freight.windows.pickup + freight.windows.delivery_slack)
    return scenario.model_copy(update=sections)


def _raise_default[S: Settings](settings: S, name: str, minimum: float) -> S:
    """Return `settings` with `name` at its default or `minimum`, unless set. It stays unset."""
    if name in settings.model_fields_set:
        return settings
    raised = settings.model_copy(update={name: max(type(settings).model_fields[name].default, minimum)})
    raised.model_fields_set.discard(name)
    return raised


def _derive_rider_limits(riders: Riders) -> Riders:
    """Return `riders` with default limits at which `max_delay` covers the wait, boarding and detour."""
    defaults = Riders()
    detour_s = riders.max_detour if math.isfinite(riders.max_detour) else 0
    margin_s = max(defaults.max_delay - defaults.max_wait, riders.boarding + detour_s)
    has_delay_limit = "max_delay" in riders.model_fields_set and math.isfinite(riders.max_delay)
    min_wait_s = max(riders.bookings.window, riders.max_delay - margin_s if has_delay_limit else 0)
    riders = _raise_default(riders, "max_wait", min_wait_s)
    return _raise_default(riders, "max_delay", riders.max_wait + margin_s)


def _derive_click_to_door(meals: Meals) -> Customers:
    customers = meals.customers
    if isinstance(customers.promise, str) or math.isinf(customers.promise):
        return customers
    defaults = Customers()
    extra_promise_s = meals.overload.extra_promise if meals.overload else 0
    margin_s = max(defaults.max_click_to_door - float(defaults.promise), extra_promise_s)
    return _raise_default(customers, "max_click_to_door", customers.promise + margin_s)


def _derive_bundle_size(meals: Meals) -> dict[str, Any]:
    """Return the policy of `meals`, with a default `max_orders` that fills the largest capacity set."""
    fleet = meals.fleet.drop_extra_dimensions()
    if meals.policy["name"] != "bundle" or "max_orders" in meals.policy:
        return meals.policy
    default_types = MealFleet.model_validate({"types": dict.fromkeys(fleet.types)}).types
    capacities = (
        vehicle_type.capacity or fleet.capacity
        for name, vehicle_type in fleet.types.items()
        if vehicle_type.capacity is None or vehicle_type.capacity != default_types[name].capacity
    )
    max_orders = min(max(capacities, default=0), _MAX_BUNDLE_ORDERS)
    if max_orders <= get_settings_model("bundle").model_fields["max_orders"].default:
        return meals.policy
    return meals.policy | {"max_orders": max_orders}


def _derive_drain(section: Any, limit_s: float) -> Any:
    """Return `section` with a default drain that leaves half of itself for the drive after `limit_s`."""
    if math.isinf(limit_s):
        return section
    default_s = type(section.demand).model_fields["drain"].default
    drain_s = min(limit_s + default_s / 2, default_s + _MAX_EXTRA_DRAIN_S)
    return section.model_copy(update={"demand": _raise_default(section.demand, "drain", drain_s)})


def list_derived_defaults(
    given: Mapping[str, Any], filled: Mapping[str, Any], fitted_keys: Iterable[str]
) -> dict[str, Any]:
    """Return each derived default by dotted key: those that `filled` has and `given` leaves unset.

    The values at `fitted_keys` were derived from a log.
    """
    derived: dict[str, Any] = {}
    for pattern in (*fitted_keys, *_DERIVED_KEYS):
        for path in _expand_pattern(filled, pattern.split(".")):
            value = _get_value(filled, path)
            given_value = _get_value(given, path)
            is_unset = given_value is _ABSENT or (given_value in (None, {}) and given_value != value)
            is_in_derived_map = any(".".join(path[:depth]) in derived for depth in range(len(path)))
            if is_unset and not is_in_derived_map and path[-2:] != ["policy", "name"]:
                derived[".".join(path)] = value
    return derived


def remove_derived_defaults(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` without each key that still has the value recorded for it under `derived`."""
    values = _migrate_unrecorded(values) if _is_unrecorded_result(values) else dict(values)
    if isinstance(derived := values.get("derived"), Mapping):
        del values["derived"]
        for key, recorded in derived.items():
            path = str(key).split(".")
            if _get_value(values, path) == recorded:
                values = _remove_value(values, path)
    return values


def _is_unrecorded_result(values: Mapping[str, Any]) -> bool:
    """Return True for the scenario.yaml of a 0.1.0 run, which has every default and no `derived`."""
    signature = ("format", "network.matrix", "predictors.value.half_life", "predictors.plugins")
    return "derived" not in values and all(
        _get_value(values, key.split(".")) is not _ABSENT for key in signature
    )


def _migrate_unrecorded(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `values` of a 0.1.0 run without each key whose derived default has the same value."""
    values = {**values, "unused": ["*"]}
    if (expected := _resolve_or_none(values)) is None:
        return values
    for pattern in _DERIVED_KEYS:
        for path in list(_expand_pattern(values, pattern.split("."))):
            if _resolve_or_none(reduced := _remove_value(values, path)) == expected:
                values = reduced
    return values


def _resolve_or_none(values: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return `values` with every default filled in, or None if they are invalid. No plug-in is loaded."""

    def fill_policy(policy: dict[str, Any], key: str) -> dict[str, Any]:
        return fill_defaults(policy, "the scenario", key) if policy["name"] in BUILT_IN else policy

    with suppress(InputError):
        scenario = apply_derived_defaults(validate_settings(Scenario, values, "the scenario"))
        return scenario.map_policies(fill_policy).model_dump()
    return None


def _expand_pattern(section: object, pattern: list[str]) -> Iterator[list[str]]:
    if not pattern:
        yield []
    elif isinstance(section, Mapping):
        for name in section:
            if pattern[0] in (name, "*") and "." not in name:
                yield from ([name, *rest] for rest in _expand_pattern(section[name], pattern[1:]))


def _get_value(section: Any, path: list[str]) -> Any:
    for name in path:
        section = section.get(name, _ABSENT) if isinstance(section, Mapping) else _ABSENT
    return section


def _remove_value(section: Mapping[str, Any], path: list[str]) -> dict[str, Any]:
    if len(path) > 1:
        return {**section, path[0]: _remove_value(section[path[0]], path[1:])}
    return {name: value for name, value in section.items() if name != path[0]}
