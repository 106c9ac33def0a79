"""The `study` section, with the settings of compare, sweep, tune and capacity. See docs/studies.md."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from itertools import product
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from dispatchlab.inputs.battery_settings import MAX_POWER_KW, Power
from dispatchlab.inputs.charging_settings import MAX_PLUGS
from dispatchlab.io.setting_types import Switchable, coerce_list
from dispatchlab.runtime.settings import (
    HOUR_S,
    Count,
    Duration,
    Period,
    Settings,
    format_timedelta,
    parse_duration,
)
from dispatchlab.sim.measures import is_share
lazy from dispatchlab.scenarios.value_ranges import parse_range

MAX_REPLICATIONS = 10_000
MAX_VARIANTS = 1000


class Quantity(NamedTuple):
    """A number in a metric's unit or, if it was written with %, a fraction of a reference value."""

    value: float
    is_percent: bool = False

    def to_absolute(self, reference: float) -> float:
        """Return the quantity in the metric's unit. A percentage is relative to `reference`."""
        return self.value * abs(reference) if self.is_percent else self.value


def _parse_quantity(value: object) -> Quantity:
    text = format_timedelta(value) if isinstance(value, timedelta | np.timedelta64) else str(value).strip()
    for parse in (float, parse_duration):
        with suppress(ValueError):
            if math.isfinite(number := parse(text.removesuffix("%"))):
                return Quantity(number / 100, True) if text.endswith("%") else Quantity(number)
    raise ValueError("write a number, a duration or a percentage, such as 0.01, 10s or 2%")


def _parse_tolerance(value: object) -> Quantity:
    if (quantity := _parse_quantity(value)).value < 0:
        raise ValueError("write a size of zero or more")
    return quantity


def _parse_effect(value: object) -> Quantity:
    if (quantity := _parse_quantity(value)).value <= 0:
        raise ValueError("write a size above zero")
    return quantity


def _parse_confidence(value: object) -> float:
    if not 0.5 <= (share := _parse_quantity(value).value) < 1:
        raise ValueError("write a share from 0.5 to just under 1, such as 0.95")
    return share


def _parse_growth(value: object) -> float:
    growth = _parse_quantity(value)
    if not -1 < growth.value <= (9 if growth.is_percent else 1):
        raise ValueError("write a change in demand above -100% and up to 900%, such as -20% or 50%")
    return growth.value


class Target(NamedTuple):
    """A lower bound (if `at_least`) or upper bound on a metric."""

    metric: str
    at_least: bool
    bound: float

    def compute_margin(self, value: float) -> float:
        """Return the distance from `value` to the bound, which is positive if `value` meets the target."""
        return value - self.bound if self.at_least else self.bound - value


def _parse_target(value: object) -> Target:
    text = str(value).replace("≥", ">=").replace("≤", "<=")
    if not (match := re.fullmatch(r"\s*([\w.]+)\s*([<>])=?(.+)", text)):
        raise ValueError("write a metric, then >= or <=, then a value, as in 'rides.on_time_share >= 0.95'")
    metric = match[1]
    bound = _parse_quantity(match[3])
    if is_share(metric) and bound.value >= 2:
        raise ValueError(f"a share runs from 0 to 1. Write {bound.value / 100:g} or {bound.value:g}%")
    if bound.is_percent and not is_share(metric):
        raise ValueError(f"{metric} is not a share. Write its bound without %")
    return Target(metric, match[2] == ">", bound.value)


def _coerce_guardrails(value: Any) -> object:
    return value if isinstance(value, dict) else dict.fromkeys(map(str, coerce_list(value)), 0)


def _check_range(values: list[Any]) -> list[Any]:
    parse_range(values)
    return values


def _list_values_or_ends(values: list[Any]) -> list[Any]:
    if value_range := parse_range(values):
        levels = value_range.list_levels(allows_fractions=False)
        return [levels[0], levels[-1]]
    return values


Effect = Annotated[Quantity, PlainValidator(_parse_effect)]
Replications = Annotated[Count, Field(ge=2, le=MAX_REPLICATIONS)]
AsList = BeforeValidator(coerce_list)


class ShiftRules(Settings):
    min_shift: Duration = 4 * HOUR_S
    max_shift: Duration = 8 * HOUR_S

    @property
    def hours(self) -> range:
        """The allowed shift lengths, in whole hours."""
        return range(max(1, math.ceil(self.min_shift / HOUR_S)), min(24, int(self.max_shift / HOUR_S)) + 1)

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if not self.hours:
            raise ValueError("no whole number of hours from 1 to 24 lies between min_shift and max_shift")
        return self


class SiteSearch(Settings):
    count: Annotated[Count, Field(ge=1, le=100)] = 3
    plug_count: Annotated[Count, Field(ge=1, le=MAX_PLUGS)] = 4
    power_kw: Annotated[Power, Field(le=MAX_POWER_KW)] = 50


class Study(Settings):
    replications: Replications = 10
    confidence: Annotated[float, PlainValidator(_parse_confidence)] = 0.95
    primary: str | None = None
    guardrails: Annotated[
        dict[str, Annotated[Quantity, PlainValidator(_parse_tolerance)]], BeforeValidator(_coerce_guardrails)
    ] = {}
    precision: Effect | None = None
    max_replications: Replications = 200
    smallest_effect: Effect = Quantity(0.02, is_percent=True)
    live_test: Annotated[str, BeforeValidator(str)] | None = None
    switch_every: Period | None = None
    vary: dict[str, Annotated[list[Any], Field(min_length=1), AsList, AfterValidator(_check_range)]] = {}
    minimize: str | None = None
    maximize: str | None = None
    trials: Annotated[Count, Field(ge=1, le=MAX_VARIANTS)] | None = None
    targets: Annotated[tuple[Annotated[Target, PlainValidator(_parse_target)], ...], AsList] = ()
    growth: Annotated[tuple[Annotated[float, PlainValidator(_parse_growth)], ...], AsList] = (-0.2, 0.2, 0.5)
    roster: Annotated[ShiftRules | None, Switchable] = ShiftRules()
    repeatable: bool | None = None  # By default, in the studies that make a plan.
    sites: SiteSearch = SiteSearch()

    @model_validator(mode="after")
    def _check_single_objective(self) -> Self:
        if self.minimize and self.maximize:
            raise ValueError(
                "it has both 'minimize' and 'maximize'. Keep one, and give a target for the other"
            )
        return self

    def iterate_points(self) -> Iterator[dict[str, Any]]:
        """Yield the overrides of each combination of the values in `vary`. A range gives its ends."""
        levels = map(_list_values_or_ends, self.vary.values())
        return (dict(zip(self.vary, values, strict=True)) for values in product(*levels))
