"""Capacities by load dimension. A service has a primary dimension, and a scenario may name others."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, PlainValidator, TypeAdapter

from dispatchlab.io.setting_types import Name
from dispatchlab.runtime.settings import Amount
from dispatchlab.sim.loads import DIMENSION_SUFFIXES

MAX_EXTRA_DIMENSIONS = len(DIMENSION_SUFFIXES) - 1
TONNES_PER_UNIT = {"weight_t": 1.0, "weight_kg": 1e-3, "weight_lb": 0.45359237e-3}

_ExtraCapacity = Annotated[Amount, Field(le=1e9)]


def make_capacity_validator(primary_type: Any, primary_dimension: str) -> PlainValidator:
    """Return a validator of a number of `primary_type`, or of a map from dimension names to capacities.

    In a map, the entry `primary_dimension` has `primary_type`. A weight in any unit is converted to tonnes.
    """

    def validate_capacity(value: object) -> object:
        if not isinstance(value, Mapping):
            return TypeAdapter(primary_type).validate_python(value)
        capacities = TypeAdapter(dict[Name, _ExtraCapacity]).validate_python(value)
        units = TONNES_PER_UNIT if primary_dimension in TONNES_PER_UNIT else {primary_dimension: 1}
        primary_names = [name for name in units if name in capacities]
        if len(primary_names) > 1:
            raise ValueError(f"it has both '{primary_names[0]}' and '{primary_names[1]}'. Keep one")
        for name in primary_names:
            primary = {primary_dimension: capacities.pop(name) * units[name]}
            capacities = TypeAdapter(dict[str, primary_type]).validate_python(primary) | capacities
        return capacities

    return PlainValidator(validate_capacity, json_schema_input_type=primary_type | dict[str, _ExtraCapacity])
