"""Putting fitted values into validated settings, wherever the user has set none."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import BaseModel, TypeAdapter

from dispatchlab.inputs.outcomes.fitting import DirectFit, FittedValue, name_vehicle_types
from dispatchlab.inputs.settings import FleetSettings, VehicleType


def replace_settings[Model: BaseModel](settings: Model, values: Mapping[str, object]) -> Model:
    """Return a copy of `settings` with `values`, which are written as in a scenario file, by dotted key.

    Only those values are validated, so no file is opened.
    """
    for key, value in values.items():
        name, _, rest = key.partition(".")
        section = getattr(settings, name)
        new_value: object
        if not rest:
            new_value = _get_field_adapter(type(settings), name).validate_python(value)
        elif isinstance(section, dict):  # A policy. Another name has other settings.
            new_value = {rest: value} if rest == "name" else section | {rest: value}
        else:
            new_value = replace_settings(section, {rest: value})
        settings = settings.model_copy(update={name: new_value})
    return settings


@cache
def _get_field_adapter(model: type[BaseModel], name: str) -> TypeAdapter[Any]:
    return TypeAdapter(model.model_fields[name].rebuild_annotation())


def is_set(settings: BaseModel, key: str) -> bool:
    """Return True if the scenario states the dotted `key` of `settings`."""
    name, _, rest = key.partition(".")
    return is_set(getattr(settings, name), rest) if rest else name in settings.model_fields_set


def select_fitted_values(section: Any, fit: DirectFit) -> dict[str, FittedValue]:
    """Return those values of `fit` that a service's `section` leaves unset."""
    values = {key: value for key, value in fit.values.items() if not is_set(section, key)}
    if types := _fit_vehicle_types(section.fleet, fit):
        values["fleet.types"] = FittedValue(types, "the trips of each vehicle type in the log")
    return values


def apply_fitted_values[Model: BaseModel](settings: Model, values: Mapping[str, FittedValue]) -> Model:
    """Return `settings` with the fitted `values`, by dotted key."""
    return replace_settings(settings, {key: fitted.value for key, fitted in values.items()})


def _fit_vehicle_types(fleet: FleetSettings, fit: DirectFit) -> dict[str, Any] | None:
    """Return the types of `fleet` with the speeds in `fit`, and with its mix if the scenario states none."""
    has_own_mix = "types" in fleet.model_fields_set or fleet.file is not None
    if not fit.speed_factors or getattr(fleet, "shared_with", None) or (has_own_mix and not fleet.types):
        return None
    types = {name: vehicle_type.model_dump(exclude_none=True) for name, vehicle_type in fleet.types.items()}
    unchanged = {name: dict(settings) for name, settings in types.items()}
    if not has_own_mix:
        for settings in types.values():
            settings["share"] = 0
    for label, speed_factor in fit.speed_factors.items():
        name = str(name_vehicle_types([label], fleet.types)[0])
        settings = types.setdefault(name, VehicleType(share=0).model_dump(exclude_none=True))
        stated = fleet.types.get(name, VehicleType())
        if not (stated.speed_kph or is_set(stated, "speed_factor")):
            settings["speed_factor"] = speed_factor
        if not has_own_mix:
            settings["share"] += fit.type_shares[label]
    return None if types == unchanged else types
