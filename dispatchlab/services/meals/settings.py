"""A scenario's `meals` section. docs/scenario.md explains the keys."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ModelWrapValidatorHandler, model_validator

from dispatchlab.inputs.load_dimensions import make_capacity_validator
from dispatchlab.inputs.settings import (
    Demand,
    FleetSettings,
    Generator,
    Pluggable,
    PolicyChoice,
    Seats,
    ServiceSettings,
    VehicleType,
    check_instance_overrides,
)
from dispatchlab.io.setting_types import Directory, Name, Switchable
from dispatchlab.policies.overload import Overload
from dispatchlab.policies.rebalance import Rebalancing
from dispatchlab.runtime.settings import Amount, Count, Duration, Positive, Settings
from dispatchlab.services.dispatch_timing import DispatchSettings
from dispatchlab.services.meals.behaviour import Counter, Couriers, Customers, Kitchens, Pay, Reserve
from dispatchlab.services.meals.order_log import MEALS

_OrderCapacity = Annotated[Any, make_capacity_validator(Seats, MEALS.primary_dimension)]

# Courier modes: each one's names, share of a fleet, speed relative to a car, and capacity.
_MODES = {
    ("scooter", "motorcycle", "motorbike", "moped"): (0.5, 1.1, 4),
    ("bicycle", "bike"): (0.4, 0.75, 3),
    ("car",): (0.1, 1.0, 6),
    ("foot", "walking"): (0.0, 0.28, 2),
}


class MealGenerator(Generator):
    restaurants: Annotated[Count, Field(ge=1, le=1024)] = 100
    reach: Annotated[Duration, Field(gt=0)] = 240
    party_sizes: Annotated[dict[Seats, Positive], Field(min_length=1)] = {1: 1.0}


class MealDemand(Demand):
    KEY = "meals.demand"
    LOG = MEALS
    TYPE_SPEED_FACTORS = {name: speed for names, (_, speed, _) in _MODES.items() for name in names}
    REFERENCE_VEHICLES = (
        "the default mix of couriers",
        1 / sum(share / speed for share, speed, _ in _MODES.values()),
    )
    MAY_BE_EMPTY = True

    generate: MealGenerator | None = None


def _merge_type_settings(defaults: dict[str, Any], stated: dict[str, Any]) -> dict[str, Any]:
    """Return the `stated` keys of a type over its `defaults`, whose speed factor a `speed_kph` cancels."""
    return defaults | ({} if stated.get("speed_kph") is None else {"speed_factor": 1}) | stated


class CourierType(VehicleType):
    capacity: _OrderCapacity | None = None


class MealFleet(FleetSettings):
    KEY = "meals.fleet"
    PRIMARY_DIMENSION = MEALS.primary_dimension
    MAY_BE_EMPTY = True

    capacity: _OrderCapacity = 4
    cost_per_km: Amount = 0
    cost_per_hour: Amount = 0
    types: dict[Name, CourierType] = {}  # type: ignore[assignment]
    shared_with: Literal["rides"] | None = None

    @model_validator(mode="wrap")
    @classmethod
    def _apply_default_types(cls, values: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Give each type in `values` that is named for a mode that mode's default speed and capacity.

        These defaults do not count as set, so that a log's own speeds and mix replace them.
        """
        values = {} if values is None else values
        if not (isinstance(values, dict) and isinstance(given := values.get("types") or {}, dict)):
            return validate(values)
        defaults = {
            name: {"speed_factor": speed, **({} if "capacity" in values else {"capacity": capacity})}
            for names, (_, speed, capacity) in _MODES.items()
            for name in names
        }
        shares = {
            name: {"share": share * (name == names[0])}
            for names, (share, *_) in _MODES.items()
            for name in names
        }
        types = {
            name: _merge_type_settings(defaults.get(str(name).lower(), {}), type_settings or {})
            if isinstance(type_settings, dict | None)
            else type_settings
            for name, type_settings in (given or shares).items()
        }
        fleet = validate(values | {"types": types})
        if not given:
            fleet.model_fields_set.discard("types")
        for vehicle_type, own_settings in zip(fleet.types.values(), (given or shares).values(), strict=False):
            if "speed_factor" not in dict(own_settings or {}):
                vehicle_type.model_fields_set.discard("speed_factor")
        return fleet


class MealInstanceSettings(Settings):
    format: Literal["grubhub"]
    path: Directory


class Meals(ServiceSettings):
    instance: MealInstanceSettings | None = None
    demand: MealDemand = MealDemand()
    fleet: MealFleet = MealFleet()
    kitchens: Kitchens = Kitchens()
    counter: Counter = Counter()
    customers: Customers = Customers()
    couriers: Couriers = Couriers()
    pay: Pay = Pay()
    reserve: Reserve = Reserve()
    dispatch: DispatchSettings = DispatchSettings()
    policy: PolicyChoice = {"name": "bundle"}
    rebalancing: Annotated[Rebalancing | None, Switchable, Pluggable] = None
    overload: Annotated[Overload | None, Switchable] = None

    @model_validator(mode="after")
    def _check_sources(self) -> Self:
        if self.fleet.shared_with:
            shared_fleet = MealFleet.model_validate({"shared_with": "rides"})
            if self.instance or self.reserve.size or dict(self.fleet) != dict(shared_fleet):
                raise ValueError("a shared fleet has no other keys, no reserve and no instance. Remove them")
        if self.instance:
            adjustable = {"demand": {"scale", "jitter", "jitter_m", "drain"}, "fleet": {"size"}}
            fixed = dict.fromkeys(("kitchens", "counter", "customers", "couriers", "pay"), ())
            check_instance_overrides(self, {**adjustable, **fixed})
        elif self.demand.file is None and self.demand.generate is None:
            raise ValueError(
                "it needs an order log as 'demand.file', 'demand.generate' or an 'instance'. Add one"
            )
        elif self.fleet.is_empty and not self.fleet.shared_with:
            raise ValueError(
                "it needs a 'fleet.size', a roster as 'fleet.file', or 'fleet.from_log'. Add one"
            )
        return self
