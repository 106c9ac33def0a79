"""The sections that every service's scenario has, with their defaults. docs/scenario.md explains them."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, GetPydanticSchema, model_validator
from pydantic_core import core_schema

from dispatchlab.inputs.battery_settings import Battery, TypeBattery, merge_type_batteries
from dispatchlab.inputs.load_dimensions import MAX_EXTRA_DIMENSIONS, make_capacity_validator
from dispatchlab.inputs.log_kinds import RIDES, LogKind
from dispatchlab.inputs.weekdays import Weekdays
from dispatchlab.io.file_content import check_map
from dispatchlab.io.projections import Crs
from dispatchlab.io.setting_types import (
    ClockTime,
    LogSource,
    LogSwitch,
    Name,
    Source,
    SourceOrDirectory,
    Sources,
    Switchable,
    TimeSetting,
    convert_input_error,
    resolve_path,
)
from dispatchlab.io.timestamps import TimeRules
from dispatchlab.policies.loading import ObjectName
from dispatchlab.roads.city import DistrictKind
from dispatchlab.runtime.errors import suggest_correction
from dispatchlab.runtime.settings import DAY_S, Amount, Count, Duration, Period, Positive, Settings, Share

MAX_VEHICLES = 200_000
MAX_JOBS = 20_000_000
CONTROLLER_KEYS = ("rebalancing", "surge")  # Of a service: the rules that run beside its dispatch policy.

Seats = Annotated[Count, Field(ge=1, le=1000)]
SeatCapacity = Annotated[Any, make_capacity_validator(Seats, RIDES.primary_dimension)]
SpeedFactor = Annotated[Positive, Field(ge=0.01, le=100)]
_Speed = Annotated[Positive, Field(ge=0.1, le=1000)]
Lon = Annotated[float, Field(ge=-180, le=180)]
Lat = Annotated[float, Field(ge=-90, le=90)]


def _check_mutually_exclusive(settings: Settings, *keys: str) -> list[str]:
    given = [key for key in keys if getattr(settings, key) is not None]
    if len(given) > 1:
        raise ValueError(f"it has both '{given[0]}' and '{given[1]}'. Keep one")
    return given


def check_instance_overrides(section: Settings, allowed_keys: Mapping[str, Collection[str]]) -> None:
    """Raise ValueError if `section` sets a key that its benchmark instance defines.

    `allowed_keys` maps each subsection that the instance defines to the keys that may still be set in it.
    """
    for key, allowed in allowed_keys.items():
        for name, default in type(section).model_fields[key].default:
            value = getattr(getattr(section, key), name)
            if name not in allowed and (value is not None if default is None else value != default):
                raise ValueError(f"an instance defines its own '{key}.{name}'. Remove that key")


class City(Settings):
    size_km: Annotated[Positive, Field(ge=2, le=60)] = 8
    seed: Count = 0


class Region(Settings):
    size_km: Annotated[Positive, Field(ge=20, le=1000)] = 200
    towns: Annotated[Count, Field(ge=2, le=50)] = 8
    seed: Count = 0


class NetworkSettings(Settings):
    """With no map and no points, vehicles travel in straight lines between the log's own locations."""

    file: Source | None = None
    place: str | None = None
    city: Annotated[City | None, Switchable] = None
    region: Annotated[Region | None, Switchable] = None
    points: Source | None = None
    matrix: Source | None = None
    speed_kph: _Speed | None = None
    calibrate: bool = True
    circuity: Annotated[Positive, Field(ge=1, le=10)] = 1
    max_snap_m: Positive = 500

    @property
    def is_from_logs(self) -> bool:
        """True if there is no map and no table of points."""
        return all(source is None for source in (self.file, self.place, self.city, self.region, self.points))

    @model_validator(mode="after")
    def _check_single_source(self) -> Self:
        _check_mutually_exclusive(self, "file", "place", "city", "region", "points")
        _check_mutually_exclusive(self, "matrix", "speed_kph")
        if self.matrix is not None and self.points is None:
            raise ValueError("a 'matrix' needs 'points', a table of point_id, lon and lat. Add it")
        if isinstance(self.file, Path):
            with convert_input_error():
                check_map(self.file, self.file.stat().st_mtime_ns)
        return self


class DistrictSettings(Settings):
    kind: DistrictKind
    lon: Lon
    lat: Lat
    radius_m: Annotated[Positive, Field(ge=1, le=10**7)] = 800


class Generator(Settings):
    requests: Annotated[Count, Field(ge=1, le=MAX_JOBS)]
    rhythm: Literal["weekday", "flat"] = "weekday"
    reach: Annotated[Duration, Field(gt=0)] = 600
    party_sizes: Annotated[dict[Seats, Positive], Field(min_length=1)] = {1: 0.72, 2: 0.18, 3: 0.06, 4: 0.04}
    districts: tuple[DistrictSettings, ...] = ()


class FitSettings(Settings):
    """The recorded jobs that speeds and stage times are fitted to. By default, all those of the demand."""

    stages: bool = True
    file: LogSource | None = None
    columns: dict[str, Name] = {}
    start: TimeSetting | None = None
    end: TimeSetting | None = None
    sample: tuple[Share, Share] = (0, 1)
    stops: dict[Literal["boarding", "parking", "collecting", "setup", "handling_per_tonne"], Duration] = {}

    @property
    def is_own_log(self) -> bool:
        """True if the fit has exactly the demand's jobs."""
        return self.file is None and not (self.start or self.end) and self.sample == (0, 1)

    @model_validator(mode="after")
    def _check_sample(self) -> Self:
        if self.sample[0] >= self.sample[1]:
            raise ValueError("'sample' is empty. Give a lower share and then a higher one, such as [0, 0.8]")
        return self


class Demand(TimeRules):
    KEY: ClassVar[str] = "rides.demand"
    LOG: ClassVar[LogKind] = RIDES
    TYPE_SPEED_FACTORS: ClassVar[Mapping[str, float]] = {"car": 1.0}  # By the `vehicle_type` in a log.
    # The vehicles that are assumed for a log with no such label, and their speed factor.
    REFERENCE_VEHICLES: ClassVar[tuple[str, float]] = "vehicles", 1.0
    MAY_BE_EMPTY: ClassVar[bool] = False

    file: LogSource | None = None
    generate: Generator | None = None
    columns: dict[str, Name] = {}
    crs: Crs | None = None
    zones: SourceOrDirectory | None = None
    zone_id: Name | None = None
    slot: Period | None = None
    time_resolution: Annotated[Duration, Field(le=DAY_S)] | None = None
    speed_factor: SpeedFactor | None = None
    history: Sources = ()
    start: TimeSetting | None = None
    end: TimeSetting | None = None
    lead_in: Duration = 1800
    drain: Duration = 6 * 3600
    scale: Annotated[Positive, Field(le=1000)] = 1
    jitter: Duration = 600
    jitter_m: Annotated[Amount, Field(le=100_000)] = 100
    party_size: Seats | None = None
    max_skipped_share: Share = 0.5
    fit: FitSettings = FitSettings()

    _extra_dimensions: tuple[str, ...] = ()

    @property
    def extra_dimensions(self) -> tuple[str, ...]:
        """The load dimensions of the service's fleet that are read from columns of their own."""
        return self._extra_dimensions

    @property
    def generated_load_shares(self) -> Mapping[str, float]:
        """The share of generated jobs that have one unit of load, by extra dimension."""
        return getattr(self.generate, "load_shares", {})

    def with_extra_dimensions(self, names: tuple[str, ...]) -> Self:
        """Return a copy that reads a load column for each of `names`."""
        demand = self.model_copy()
        demand._extra_dimensions = names
        return demand

    def describe_other_log(self, file: object, columns: Mapping[str, str], **changes: object) -> Self:
        """Return settings that read all of the log `file` as this demand's is read, but with `changes`.

        `columns` replaces the demand's, unless it is empty.
        """
        whole_log = {"file": file, "generate": None, "start": None, "end": None, "lead_in": 0}
        return self.model_copy(update=whole_log | {"columns": columns or self.columns} | changes)

    @model_validator(mode="after")
    def _check_single_source(self) -> Self:
        if not (_check_mutually_exclusive(self, "file", "generate") or self.MAY_BE_EMPTY):
            raise ValueError("it needs a trip log as 'file', or 'generate: {requests: N}'. Add one")

        return self


class VehicleType(Settings):
    """An unset key takes the fleet's value."""

    share: Amount = 1
    capacity: SeatCapacity | None = None
    speed_factor: SpeedFactor = 1
    speed_kph: _Speed | None = None
    cost_per_km: Amount | None = None
    cost_per_hour: Amount | None = None
    cost_per_day: Amount | None = None
    battery: TypeBattery = None

    @model_validator(mode="after")
    def _check_single_speed(self) -> Self:
        if self.speed_kph and self.speed_factor != 1:
            raise ValueError("it has both 'speed_kph' and 'speed_factor'. Keep one")
        return self


class Shift(Settings):
    start: ClockTime
    end: ClockTime
    share: Positive = 1
    days: Weekdays = ()


class Depot(Settings):
    lon: Lon
    lat: Lat


class Breaks(Settings):
    after: Annotated[Duration, Field(ge=600)]
    duration: Annotated[Duration, Field(gt=0)]

    @model_validator(mode="after")
    def _check_duration(self) -> Self:
        if self.duration > self.after:
            raise ValueError("its 'duration' is longer than 'after', the work between two breaks. Shorten it")
        return self


class FleetSettings(Settings):
    KEY: ClassVar[str] = "rides.fleet"
    PRIMARY_DIMENSION: ClassVar[str] = RIDES.primary_dimension
    MAY_BE_EMPTY: ClassVar[bool] = False

    size: Annotated[Count, Field(le=MAX_VEHICLES)] | None = None
    file: Source | None = None
    from_log: LogSwitch = False
    idle_margin: Duration = 600
    columns: dict[str, Name] = {}
    crs: Crs | None = None
    capacity: SeatCapacity = 4
    handling_per_unit: dict[Name, Duration] = {}
    cost_per_km: Amount = 0.3
    cost_per_hour: Amount = 20
    cost_per_day: Amount = 0
    types: dict[Name, VehicleType] = {}
    shifts: tuple[Shift, ...] = ()
    start: Literal["demand", "random"] = "demand"
    depots: tuple[Depot, ...] = ()
    return_to_depot: bool = False
    reload_time: Duration | None = None
    breaks: Annotated[Breaks | None, Switchable] = None
    battery: Annotated[Battery | None, Switchable] = None

    @model_validator(mode="before")
    @classmethod
    def _inherit_battery_keys(cls, values: object) -> object:
        return merge_type_batteries(values)

    @property
    def has_batteries(self) -> bool:
        """True if the fleet, or any of its types, has a battery."""
        return any(map(self.get_battery, self.types)) if self.types else self.battery is not None

    def get_battery(self, type_name: str) -> Battery | None:
        """Return the battery of the type `type_name`, which is the fleet's unless it has its own or none."""
        own_battery = self.types[type_name].battery if type_name in self.types else None
        return self.battery if own_battery is None else own_battery or None

    @property
    def is_from_log(self) -> bool:
        return self.from_log is not False

    @property
    def is_empty(self) -> bool:
        """True if nothing says which vehicles the fleet has."""
        return self.size is None and self.file is None and not self.is_from_log

    @property
    def extra_dimensions(self) -> tuple[str, ...]:
        """The names of the load dimensions after the primary one, in alphabetical order."""
        capacities = (self.capacity, *(vehicle_type.capacity for vehicle_type in self.types.values()))
        names = {name for capacity in capacities if isinstance(capacity, dict) for name in capacity}
        return tuple(sorted(names - {self.PRIMARY_DIMENSION}))

    @property
    def dimensions(self) -> tuple[str, ...]:
        """The names of all load dimensions, in the order of a load vector."""
        return self.PRIMARY_DIMENSION, *self.extra_dimensions

    def get_capacities(self, type_name: str | None = None) -> list[float]:
        """Return the capacity of the type `type_name`, or else of the fleet, in each of `dimensions`.

        A type's capacity replaces the fleet's. A dimension that it omits is 0, unless it is the primary one.
        """
        own_capacity = self.types[type_name].capacity if type_name in self.types else None
        primary = self.PRIMARY_DIMENSION
        capacities = {primary: type(self).model_fields["capacity"].default}
        for capacity in (self.capacity, own_capacity):
            if capacity is not None:
                stated = capacity if isinstance(capacity, dict) else {primary: capacity}
                capacities = {primary: capacities[primary]} | stated
        return [capacities.get(name, 0.0) for name in self.dimensions]

    def drop_extra_dimensions(self) -> Self:
        """Return a copy in which each capacity is a number, for the primary dimension."""
        changes: dict[str, object] = {
            "types": {
                name: vehicle_type.model_copy(update={"capacity": self.get_capacities(name)[0]})
                if isinstance(vehicle_type.capacity, dict)
                else vehicle_type
                for name, vehicle_type in self.types.items()
            }
        }
        if isinstance(self.capacity, dict):
            changes["capacity"] = self.get_capacities()[0]
        return self.model_copy(update=changes)

    @model_validator(mode="after")
    def _check_dimensions(self) -> Self:
        if len(self.extra_dimensions) > MAX_EXTRA_DIMENSIONS:
            raise ValueError(
                f"its capacities name {', '.join(self.extra_dimensions)}, and the limit is "
                f"{MAX_EXTRA_DIMENSIONS} dimensions besides {self.PRIMARY_DIMENSION}. Remove the others"
            )
        for name in self.handling_per_unit:
            if name not in self.dimensions:
                remedy = suggest_correction(name, self.dimensions).rstrip(".")
                raise ValueError(f"'handling_per_unit' has {name!r}, which no capacity names. {remedy}")
        return self

    @model_validator(mode="after")
    def _check_single_source(self) -> Self:
        _check_mutually_exclusive(self, "size", "file")
        if self.is_from_log and self.file is not None:
            raise ValueError("it has both 'file' and 'from_log'. Keep one")
        if self.is_empty and not self.MAY_BE_EMPTY:
            raise ValueError("it needs a 'size', a roster as 'file', or 'from_log: true'. Add one")
        if self.types and not any(vehicle_type.share for vehicle_type in self.types.values()):
            raise ValueError("every type has a share of 0. Give one of them more")
        return self


class ServiceSettings(Settings):
    """The base of a service's section, which has a `demand` and a `fleet`."""

    @model_validator(mode="after")
    def _pass_dimensions_to_demand(self: Any) -> Any:
        if names := self.fleet.extra_dimensions:
            object.__setattr__(self, "demand", self.demand.with_extra_dimensions(names))
        return self

    @property
    def controller_plugins(self) -> dict[str, dict[str, Any]]:
        """The plug-ins that replace the rules which run beside the dispatch policy, by key."""
        sections = {key: getattr(self, key, None) for key in CONTROLLER_KEYS}
        return {key: section for key, section in sections.items() if isinstance(section, dict)}


def _parse_policy_choice(value: object) -> dict[str, Any]:
    choice = value if isinstance(value, dict) else {"name": value}
    name = choice.get("name")
    if isinstance(name, int | float | list | None):
        raise ValueError("give the policy a name, as in {name: pool}")
    if isinstance(name, ObjectName):
        return choice
    if not isinstance(name, str):
        return {**choice, "name": ObjectName.from_object(name)}
    source, _, class_name = name.rpartition(":")
    if source.endswith(".py"):
        return {**choice, "name": f"{resolve_path(source, name)}:{class_name}"}
    return {**choice, "name": str(name)}


PolicyChoice = Annotated[dict[str, Any], BeforeValidator(_parse_policy_choice)]


def is_plugin_name(value: object) -> bool:
    """Return True if `value` is a plug-in's name, class or instance, as opposed to a section or a switch."""
    return ":" in value if isinstance(value, str) else hasattr(value, "decide")


def _parse_controller(value: object, parse_settings: Callable[[object], object]) -> object:
    has_name = isinstance(value, dict) and "name" in value
    if not (has_name or is_plugin_name(value)):
        return parse_settings(value)
    choice = _parse_policy_choice(value)
    if not (":" in choice["name"] or choice["name"].startswith("<")):
        raise ValueError("name a plug-in as my_file.py:MyClass, or remove 'name' for the built-in rule")
    return choice


def _serialise_controller(value: object, serialise_settings: Callable[[object], object]) -> Any:
    return dict(value) if isinstance(value, dict) else serialise_settings(value)


def _build_pluggable_schema(annotation: Any, handler: Any) -> Any:
    schema = handler(annotation)
    serialiser = core_schema.wrap_serializer_function_ser_schema(_serialise_controller, schema=schema)
    return core_schema.no_info_wrap_validator_function(_parse_controller, schema, serialization=serialiser)


Pluggable = GetPydanticSchema(_build_pluggable_schema)
"""Lets a section name a plug-in in place of its built-in rule. Its value is then a dict, as a policy's is."""
