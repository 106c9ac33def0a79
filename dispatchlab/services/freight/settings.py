"""A scenario's `freight` section. docs/freight.md explains the keys."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from dispatchlab.inputs.load_dimensions import make_capacity_validator
from dispatchlab.inputs.settings import (
    MAX_JOBS,
    Demand,
    FleetSettings,
    PolicyChoice,
    ServiceSettings,
    VehicleType,
    check_instance_overrides,
)
from dispatchlab.io.setting_types import Directory, Name
from dispatchlab.runtime.settings import (
    DAY_S,
    HOUR_S,
    Amount,
    Count,
    Duration,
    Limit,
    Positive,
    Settings,
    Share,
)
from dispatchlab.services.dispatch_timing import DispatchSettings
from dispatchlab.services.freight.load_table import LOADS
from dispatchlab.services.freight.loads import MAX_PARTS, Rates, Sites, Windows
from dispatchlab.services.freight.shippers import Shippers
from dispatchlab.sim.driving_hours import DrivingLimits

Tonnes = Annotated[Positive, Field(ge=0.001, le=1e6)]
_TruckCapacity = Annotated[Any, make_capacity_validator(Tonnes, LOADS.primary_dimension)]
_DrivingLimit = Annotated[Limit, Field(ge=60)]


class LoadGenerator(Settings):
    requests: Annotated[Count, Field(ge=1, le=MAX_JOBS)]
    rhythm: Literal["weekday", "flat", "even"] = "weekday"
    sites: Annotated[Count, Field(ge=2, le=2000)] = 40
    shortest_km: Amount = 0
    trucks_wanted: Annotated[
        dict[Annotated[Count, Field(ge=1, le=MAX_PARTS)], Positive], Field(min_length=1)
    ] = {1: 0.8, 2: 0.15, 4: 0.05}
    tonnes: tuple[Tonnes, Tonnes] = (1, 20)
    truck_types: dict[Name, Share] = {}
    notice: Duration = 2 * HOUR_S

    @model_validator(mode="after")
    def _check_share_sum(self) -> Self:
        if sum(self.truck_types.values()) > 1 + 1e-9:
            raise ValueError("the shares in 'truck_types' add up to more than 1. Lower them")
        return self


class LoadDemand(Demand):
    KEY = "freight.demand"
    LOG = LOADS
    MAY_BE_EMPTY = True

    generate: LoadGenerator | None = None  # type: ignore[assignment]
    lead_in: Duration = 0
    drain: Duration = 14 * DAY_S

    @model_validator(mode="after")
    def _reject_ride_keys(self) -> Self:
        if self.party_size or self.history:
            raise ValueError("loads have no use for 'party_size' or 'history'. Remove it")
        return self


class TruckType(VehicleType):
    capacity: _TruckCapacity | None = None


class TruckFleet(FleetSettings):
    KEY = "freight.fleet"
    PRIMARY_DIMENSION = LOADS.primary_dimension
    MAY_BE_EMPTY = True

    capacity: _TruckCapacity = 24
    cost_per_km: Amount = 0.8
    cost_per_hour: Amount = 6
    types: dict[Name, TruckType] = {}  # type: ignore[assignment]


class TruckDrivers(Settings):
    """The limits are the European Union's, without their weekly ones."""

    max_drive: _DrivingLimit = 4.5 * HOUR_S
    short_rest: Annotated[Duration, Field(gt=0)] = 2700
    max_daily_drive: _DrivingLimit = 9 * HOUR_S
    daily_rest: Annotated[Duration, Field(gt=0)] = 11 * HOUR_S
    go_home_after: Limit = 4 * HOUR_S

    @property
    def hours(self) -> DrivingLimits:
        return DrivingLimits(self.max_drive, self.short_rest, self.max_daily_drive, self.daily_rest)

    @model_validator(mode="after")
    def _check_rest_order(self) -> Self:
        if self.daily_rest < self.short_rest:
            raise ValueError("'daily_rest' is shorter than 'short_rest'. Lengthen it")
        return self


UNLIMITED_DRIVERS = TruckDrivers.model_construct(
    max_drive=math.inf, max_daily_drive=math.inf, go_home_after=math.inf
)


class FreightInstanceSettings(Settings):
    format: Literal["huawei"]
    path: Directory


class Freight(ServiceSettings):
    rebalancing: ClassVar[None] = None  # Idle trucks go home instead.

    instance: FreightInstanceSettings | None = None
    demand: LoadDemand = LoadDemand()
    fleet: TruckFleet = TruckFleet()
    windows: Windows = Windows()
    sites: Sites = Sites()
    drivers: TruckDrivers = TruckDrivers()
    shippers: Shippers = Shippers()
    rates: Rates = Rates()
    dispatch: DispatchSettings = DispatchSettings()
    policy: PolicyChoice = {"name": "push-eligible"}

    @model_validator(mode="after")
    def _check_sources(self) -> Self:
        if self.instance:
            allowed_keys = {
                "demand": {"scale", "jitter", "drain"},
                "fleet": {"size", "cost_per_km", "cost_per_hour", "cost_per_day"},
            }
            check_instance_overrides(
                self, {**allowed_keys, **dict.fromkeys(("windows", "sites", "drivers"), ())}
            )
        elif self.demand.file is None and self.demand.generate is None:
            raise ValueError(
                "it needs a table of loads as 'demand.file', 'demand.generate' or an 'instance'. Add one"
            )
        elif self.fleet.is_empty:
            raise ValueError(
                "it needs a 'fleet.size', a roster as 'fleet.file', or 'fleet.from_log'. Add one"
            )
        return self
