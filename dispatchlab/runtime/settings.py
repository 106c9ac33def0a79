"""Value types for settings, and the error messages for invalid values."""

import math
import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated, Any, get_args

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from dispatchlab.runtime.errors import InputError, suggest_correction

HOUR_S = 3600.0
DAY_S = 86400.0

_UNITS = {
    DAY_S: ("d", "day", "days"),
    HOUR_S: ("h", "hr", "hrs", "hour", "hours"),
    60.0: ("min", "mins", "minute", "minutes"),
    1.0: ("s", "sec", "secs", "second", "seconds"),
}
_UNIT_S = {spelling: unit_s for unit_s, spellings in _UNITS.items() for spelling in spellings}
_AMOUNT = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*([a-z]+)\s*")


def parse_duration(value: object) -> float:
    """Return the seconds in `value`: a timedelta, or text such as `1h 30min`. `none` is infinite."""
    if isinstance(value, timedelta | np.timedelta64):
        value = format_timedelta(value)
    text = str(value).strip().lower()
    if text in ("none", "never", "inf"):
        return math.inf
    if text in ("0", "0.0"):
        return 0.0
    parts = _AMOUNT.findall(text)
    if not parts or _AMOUNT.sub("", text) or any(unit not in _UNIT_S for _, unit in parts):
        raise ValueError("write a duration of zero or more with its unit, such as 90s, 7min or 2h")
    return sum(float(amount) * _UNIT_S[unit] for amount, unit in parts)


def format_duration(duration_s: float) -> str:
    """Return `duration_s` as text that `parse_duration` reads, in the largest unit that divides it."""
    if math.isinf(duration_s):
        return "none"
    whole_units = (unit_s for unit_s in _UNITS if duration_s >= unit_s and duration_s % unit_s == 0)
    unit_s = next(whole_units, 1.0)
    return f"{duration_s / unit_s:.9f}".rstrip("0").rstrip(".") + _UNITS[unit_s][0]


def format_timedelta(value: timedelta | np.timedelta64) -> str:
    """Return `value` as `format_duration` does. `parse_duration` refuses it if it is negative or NaT."""
    second = timedelta(seconds=1) if isinstance(value, timedelta) else np.timedelta64(1, "s")
    return format_duration(float(value / second))


def _check_max_duration(duration_s: float) -> float:
    if duration_s > 366 * DAY_S:
        raise ValueError("write a duration of at most a year, such as 90s, 7min or 2h")
    return duration_s


def _check_min_period(duration_s: float) -> float:
    if duration_s < 0.1:
        raise ValueError("write a duration of at least 0.1s")
    return duration_s


Limit = Annotated[
    float, Field(allow_inf_nan=True), BeforeValidator(parse_duration), PlainSerializer(format_duration)
]
"""A duration that may be `none`. Written with a unit, held in seconds."""
Duration = Annotated[Limit, AfterValidator(_check_max_duration)]
Period = Annotated[Duration, AfterValidator(_check_min_period)]


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("write a number")
    return value


Count = Annotated[int, Field(ge=0), BeforeValidator(_reject_boolean)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_reject_boolean)]
Positive = Annotated[Amount, Field(gt=0)]
Share = Annotated[Amount, Field(le=1)]


def _parse_percentage(value: object) -> object:
    if isinstance(value, str) and (match := re.fullmatch(r"\s*(\d+\.?\d*)\s*%\s*", value)):
        if float(match[1]) > 100:
            raise ValueError("write a share from 0 to 1, or from 0% to 100%")
        return float(match[1]) / 100
    if isinstance(value, int | float) and 1 < value <= 100:
        raise ValueError(f"a share runs from 0 to 1. Write {value / 100:g} or {value:g}%")
    return value


Soc = Annotated[Amount, Field(le=1), BeforeValidator(_parse_percentage)]
"""A state of charge, written as 0.8 or as 80%."""


class Settings(BaseModel):
    """Frozen and validated. An unknown key is an error."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", validate_by_name=False, serialize_by_alias=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _replace_null_section(cls, values: object) -> object:
        """YAML reads a section whose keys are all commented out as null."""
        return {} if values is None else values


def validate_settings[Model: BaseModel](
    model: type[Model], values: object, source_name: str, *keys: str, context: Any = None
) -> Model:
    """Return `values` as a `model`, or raise InputError with one line per validation error.

    `keys` is the path to `values` in `source_name`. `context` is passed to pydantic's validators.
    """
    try:
        return model.model_validate(values, context=context)
    except ValidationError as error:
        messages = (f"{source_name}: {_format_error(model, detail, keys)}" for detail in error.errors())
        raise InputError("\n".join(dict.fromkeys(messages))) from None


def _format_error(model: type[BaseModel], detail: ErrorDetails, keys: tuple[str, ...]) -> str:
    key = ".".join(str(part) for part in (*keys, *detail["loc"]) if part != "[key]") or "the top level"
    remedy = detail["msg"].removeprefix("Value error, ").replace("Input should be", "it should be")
    if detail["type"] in ("extra_forbidden", "invalid_key"):
        valid_keys = _list_keys(model, detail["loc"][:-1])
        remedy = suggest_correction(detail["loc"][-1], valid_keys) if valid_keys else "Remove it."
        return f"unknown key '{key}'. {remedy}"
    if detail["type"] == "missing":
        return f"'{key}' is missing. Add it."
    if detail["type"] in ("model_type", "dict_type"):
        remedy = "write it as 'key: value' pairs"
    if detail["type"] in ("tuple_type", "list_type"):
        remedy = "write it as a list, in square brackets or with a dash before each item"
    if isinstance(detail["input"], dict):
        return f"{key}: {remedy}."
    return f"{key} is {detail['input']!r:.200}: {remedy}."


def _list_keys(model: type[BaseModel], path: tuple[int | str, ...]) -> list[str]:
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    if not path:
        return list(fields)
    if path[0] not in fields:  # An index in a list, or a key in a mapping.
        return _list_keys(model, path[1:])
    return _list_keys(next(_find_models(fields[str(path[0])].annotation), model), path[1:])


def _find_models(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _find_models(argument)
