"""A scenario's `rides` section. docs/scenario.md explains the keys."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from dispatchlab.inputs.settings import (
    Demand,
    FleetSettings,
    Generator,
    Pluggable,
    PolicyChoice,
    ServiceSettings,
    check_instance_overrides,
)
from dispatchlab.io.setting_types import File, Name, SourceOrDirectory, Switchable
from dispatchlab.policies.loading import BUILT_IN
from dispatchlab.policies.rebalance import Rebalancing
from dispatchlab.policies.surge import Surge
from dispatchlab.runtime.settings import Count, Settings, Share
from dispatchlab.services.dispatch_timing import DispatchSettings
from dispatchlab.services.rides.app_sessions import App
from dispatchlab.services.rides.drivers import Drivers
from dispatchlab.services.rides.riders import Fares, Riders
from dispatchlab.services.rides.stops import StopSettings


class RideGenerator(Generator):
    people: Annotated[Count, Field(ge=1, le=5_000_000)] | None = None  # With none, nobody rides twice.
    load_shares: dict[Name, Share] = {}  # The share of requests that need one unit of each load dimension.


class RideDemand(Demand):
    MAY_BE_EMPTY: ClassVar[bool] = True

    generate: RideGenerator | None = None


class RideFleet(FleetSettings):
    MAY_BE_EMPTY: ClassVar[bool] = True


class RideInstanceSettings(Settings):
    format: Literal["cordeau"]
    path: File


class Rides(ServiceSettings):
    instance: RideInstanceSettings | None = None
    demand: RideDemand = RideDemand()
    fleet: RideFleet = RideFleet()
    riders: Riders = Riders()
    stops: Annotated[StopSettings | None, Switchable] = None
    service_area: Annotated[SourceOrDirectory | None, Switchable] = None
    fares: Fares = Fares()
    app: Annotated[App | None, Switchable] = None
    drivers: Annotated[Drivers | None, Switchable] = None
    surge: Annotated[Surge | None, Switchable, Pluggable] = None
    dispatch: DispatchSettings = DispatchSettings()
    policy: PolicyChoice = {"name": "nearest"}
    rebalancing: Annotated[Rebalancing | None, Switchable, Pluggable] = Rebalancing()

    @property
    def is_timetabled(self) -> bool:
        """Whether the policy schedules whole shifts."""
        return bool(self.policy["name"] == "dial-a-ride")

    @property
    def confirms_bookings(self) -> bool:
        """Whether each request is accepted with a pickup window, or refused, when it is made."""
        confirm = self.riders.bookings.confirm
        return confirm == "at_booking" if confirm else self.is_timetabled and not self.instance

    @model_validator(mode="after")
    def _check_sources(self) -> Self:
        if self.instance:
            if (
                "rebalancing" not in self.model_fields_set
            ):  # It would add to the distance, and foresee nothing.
                object.__setattr__(self, "rebalancing", None)
            costs = {"cost_per_km", "cost_per_hour", "cost_per_day"}
            check_instance_overrides(self, {"demand": {"drain"}, "fleet": {"size", *costs}, "riders": ()})
            if self.app:
                raise ValueError("an instance knows every request in advance. Remove 'app'")
            if self.stops or self.service_area is not None:
                raise ValueError("an instance defines its own locations. Remove 'stops' and 'service_area'")
        elif self.demand.file is None and self.demand.generate is None:
            raise ValueError(
                "it needs a trip log as 'demand.file', 'demand.generate: {requests: N}' or an 'instance'. "
                "Add one"
            )
        elif self.fleet.is_empty:
            raise ValueError(
                "it needs a 'fleet.size', a roster as 'fleet.file', or 'fleet.from_log'. Add one"
            )
        return self

    @model_validator(mode="after")
    def _check_policy(self) -> Self:
        name = self.policy["name"]
        if self.confirms_bookings and name in BUILT_IN and not self.is_timetabled:
            raise ValueError(
                f"the policy {name!r} cannot keep the promises of 'riders.bookings.confirm: at_booking'. "
                "Choose dial-a-ride, or remove that key"
            )
        if self.is_timetabled and self.drivers:
            raise ValueError(
                f"the policy {name!r} cannot schedule drivers who may decline. Choose another, or remove "
                "'drivers'"
            )
        return self

    @model_validator(mode="after")
    def _check_load_shares(self) -> Self:
        for name in self.demand.generated_load_shares:
            if name not in self.fleet.extra_dimensions:
                raise ValueError(
                    f"'demand.generate.load_shares' has {name!r}, which is no extra dimension of the fleet. "
                    f"Give it a capacity such as {{seats: 8, {name}: 2}}"
                )
        return self
