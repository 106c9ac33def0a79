"""A fleet's `battery` section. docs/electric.md explains it, and gives the source of each default."""

import re
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WrapValidator, model_validator

from dispatchlab.runtime.settings import Amount, Positive, Settings, Soc

MAX_POWER_KW = 5000  # More is likely to be in watts.
_MAX_KWH_PER_KM = 10  # More is likely to be in Wh/km or kWh/100 km.
_QUANTITY = re.compile(r"\s*([-+]?[\d.]+)\s*([A-Za-z].*?)\s*")
_OFF_WORDS = ("none", "off", "no", "false")


def accept_unit(unit: str) -> BeforeValidator:
    """Return a validator that removes `unit` from a value such as `50 kWh`, and refuses any other unit."""

    def parse_quantity(value: object) -> object:
        if not (isinstance(value, str) and (match := _QUANTITY.fullmatch(value))):
            return value
        if match[2].replace(" ", "").lower() != unit.lower():
            raise ValueError(f"write a number of {unit}")
        return match[1]

    return BeforeValidator(parse_quantity)


def _check_consumption(kwh_per_km: float) -> float:
    if kwh_per_km > _MAX_KWH_PER_KM:
        raise ValueError(
            f"write kWh per km, at most {_MAX_KWH_PER_KM}. {kwh_per_km:g} Wh/km is {kwh_per_km / 1000:g}, "
            f"and {kwh_per_km:g} kWh/100 km is {kwh_per_km / 100:g}"
        )
    return kwh_per_km


def _parse_curve(value: object) -> object:
    return list(value.items()) if isinstance(value, dict) else value


def _sort_curve(points: tuple[tuple[float, float], ...]) -> tuple[tuple[float, float], ...]:
    points = tuple(sorted(points))
    if any(first[0] == second[0] for first, second in pairwise(points)):
        raise ValueError("two of its points have the same first value. Keep one")
    return points


Power = Annotated[Positive, accept_unit("kW")]
_PowerShare = Annotated[Soc, Field(gt=0)]
_Factor = Annotated[Positive, Field(ge=0.1, le=10)]
_CURVE = BeforeValidator(_parse_curve), AfterValidator(_sort_curve)


class Battery(Settings):
    capacity_kwh: Annotated[Positive, accept_unit("kWh")] = 50
    consumption_kwh_per_km: Annotated[Amount, AfterValidator(_check_consumption), accept_unit("kWh/km")] = (
        0.14
    )
    idle_kw: Annotated[Amount, Field(le=100), accept_unit("kW")] = 0.8
    initial_soc: Soc = 0.8
    reserve_soc: Soc = 0.1
    max_charge_kw: Power = 50
    charge_curve: Annotated[tuple[tuple[Soc, _PowerShare], ...], Field(min_length=1), *_CURVE] = (
        (0, 0.8),
        (0.6, 0.92),
        (0.7, 0.6),
        (0.8, 0.36),
        (0.9, 0.11),
    )
    speed_curve: Annotated[tuple[tuple[Amount, _Factor], ...], *_CURVE] = ()
    full_load_factor: Annotated[_Factor, Field(ge=1)] = 1
    cold_factor: _Factor = 1

    @model_validator(mode="after")
    def _check_reserve(self) -> Self:
        if self.reserve_soc >= 1:
            raise ValueError("its 'reserve_soc' is the whole battery. Give a share such as 0.1")
        return self


def _parse_battery_switch(value: object) -> object:
    word = str(value).lower() if isinstance(value, bool | str) else ""
    return False if word in _OFF_WORDS else {} if word in ("on", "yes", "true") else value


def _validate_type_battery(value: Any, _: Any) -> object:
    """A union would report an error once for each of its members."""
    return value if value is None or value is False else Battery.model_validate(value)


TypeBattery = Annotated[
    Battery | Literal[False] | None,
    WrapValidator(_validate_type_battery),
    BeforeValidator(_parse_battery_switch),
]
"""A type's own battery, False for none, or None for the fleet's."""


def merge_type_batteries(fleet: Any) -> Any:
    """Return the raw values of `fleet`, with the keys of its battery as defaults for its types' batteries."""
    if not (
        isinstance(fleet, dict) and all(isinstance(fleet.get(key), dict) for key in ("battery", "types"))
    ):
        return fleet
    types = {
        name: values | {"battery": fleet["battery"] | values["battery"]}
        if isinstance(values, dict) and isinstance(values.get("battery"), dict)
        else values
        for name, values in fleet["types"].items()
    }
    return fleet | {"types": types}
