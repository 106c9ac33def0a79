"""A scenario's `charging` section. docs/electric.md explains it."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator, TypeAdapter

from dispatchlab.inputs.battery_settings import MAX_POWER_KW, Power
from dispatchlab.inputs.settings import Lat, Lon, PolicyChoice
from dispatchlab.io.setting_types import Name, Source
from dispatchlab.runtime.errors import suggest_correction
from dispatchlab.runtime.settings import Amount, Count, Settings

MAX_PLUGS = 1_000_000
_DEFAULT_POLICY = {"name": "forecast"}

_Price = Annotated[float, Field(ge=-1e9, le=1e9)]


class Station(Settings):
    station_id: Name | None = None
    lon: Lon
    lat: Lat
    plug_count: Annotated[Count, Field(le=MAX_PLUGS)]
    power_kw: Annotated[Power, Field(le=MAX_POWER_KW)]
    site_power_kw: Power | None = None


def _validate_stations(value: object) -> object:
    if value is None or (isinstance(value, str) and value.lower() == "none"):
        return None
    if isinstance(value, dict | list | tuple):
        rows = [value] if isinstance(value, dict) else value
        for key in (key for row in rows if isinstance(row, dict) for key in row):
            if key not in Station.model_fields:
                remedy = suggest_correction(key, Station.model_fields).rstrip(".")
                raise ValueError(f"a station has the unknown key {key!r}. {remedy}")
        return TypeAdapter(tuple[Station, ...]).validate_python(rows)
    return TypeAdapter(Source).validate_python(value)


def _parse_charging_policy(value: object) -> object:
    choice = _DEFAULT_POLICY | value if isinstance(value, dict) else value
    return TypeAdapter(PolicyChoice).validate_python(choice)


def _validate_prices(value: object) -> object:
    if isinstance(value, dict) or (isinstance(value, list | tuple) and len(value) != 24):
        raise ValueError("give one price, or a list of 24, for the hours from 00:00")
    return TypeAdapter(tuple[_Price, ...] if isinstance(value, list | tuple) else _Price).validate_python(
        value
    )


class ChargingSettings(Settings):
    stations: Annotated[
        Any, PlainValidator(_validate_stations, json_schema_input_type=str | list[Station] | None)
    ] = None
    columns: dict[str, Name] = {}
    plug_scale: Annotated[Amount, Field(le=10_000)] = 1
    price_per_kwh: Annotated[
        Any, PlainValidator(_validate_prices, json_schema_input_type=float | list[float])
    ] = 0
    policy: Annotated[dict[str, Any], BeforeValidator(_parse_charging_policy)] = _DEFAULT_POLICY

    def is_default(self) -> bool:
        """Return True if the scenario says nothing of charging."""
        return not self.model_fields_set
