"""The schema of a scenario. docs/scenario.md explains the keys."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, StringConstraints, model_validator

from dispatchlab.inputs.charging_settings import ChargingSettings
from dispatchlab.inputs.settings import (
    NetworkSettings,
    PolicyChoice,
)
from dispatchlab.inputs.traffic.settings import TrafficSettings
from dispatchlab.io.setting_types import Name, Switchable, resolve_path
from dispatchlab.predictors.demand import DemandForecast
from dispatchlab.predictors.eta.models import MODELS
from dispatchlab.predictors.value import ValueSettings
from dispatchlab.runtime.errors import suggest_correction
from dispatchlab.runtime.settings import Count, Settings
from dispatchlab.scenarios.study_settings import Study
from dispatchlab.services.freight.settings import Freight
from dispatchlab.services.meals.settings import Meals
from dispatchlab.services.rides.settings import Rides

SERVICES = ("rides", "meals", "freight")
_NETWORK_SOURCES = ("file", "place", "city", "region", "points", "speed_kph")
_STRAIGHT_TRUCK_KPH = 50  # About 65 km/h along roads that are 30% longer than the straight line.
_CurrencyLabel = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=20)]


def _make_predictor_validator(*names: str) -> PlainValidator:
    """Return a validator that accepts one of `names` or a model directory."""

    def validate_choice(value: object) -> object:
        if isinstance(value, str) and value in names:
            return str(value)
        if not (isinstance(value, str | Path) and resolve_path(value).is_dir()):
            remedy = (
                "Name a class of your own under predictors.plugins"
                if ":" in str(value)[2:]
                else suggest_correction(value, names)
            )
            raise ValueError(f"that is neither a model directory nor a predictor. {remedy}".rstrip("."))
        return resolve_path(value)

    return PlainValidator(validate_choice, json_schema_input_type=Literal[names] | Path)


class PredictorSettings(Settings):
    demand: DemandForecast = DemandForecast()
    eta: Annotated[Any, _make_predictor_validator("table", *MODELS, "oracle")] = "table"
    delivery_time: Annotated[Any, _make_predictor_validator("constant", "xgboost", "oracle")] = "constant"
    destination: Annotated[
        Any, _make_predictor_validator("none", "boosted", "bayes", "logistic", "oracle")
    ] = "none"
    acceptance: Literal["logistic", "constant", "oracle"] = "logistic"
    truck_push: Annotated[Any, _make_predictor_validator("id3", "paper")] = "id3"
    value: ValueSettings = ValueSettings()
    history_days: Annotated[Count, Field(ge=1, le=365)] = 42
    training_days: Annotated[Count, Field(ge=1, le=365)] = 5
    plugins: dict[Literal["demand", "eta", "delivery_time", "acceptance"], PolicyChoice] = {}


class Scenario(Settings):
    format: Literal[1] = 1
    seed: Count = 0
    currency: _CurrencyLabel | None = Field(None, exclude_if=lambda label: label is None)
    network: NetworkSettings = NetworkSettings()
    traffic: Annotated[TrafficSettings | None, Switchable] = TrafficSettings()
    predictors: PredictorSettings = PredictorSettings()
    charging: ChargingSettings = Field(ChargingSettings(), exclude_if=ChargingSettings.is_default)
    rides: Rides | None = Field(None, exclude_if=lambda section: section is None)
    meals: Meals | None = Field(None, exclude_if=lambda section: section is None)
    freight: Freight | None = Field(None, exclude_if=lambda section: section is None)
    variants: dict[Name, dict[str, Any] | None] = Field({}, exclude=True)
    study: Study = Field(Study(), exclude=True)
    # A result's scenario.yaml records which defaults were derived, and which keys had no effect.
    derived: dict[str, Any] = Field({}, exclude=True)
    unused: tuple[str, ...] = Field((), exclude=True)

    @model_validator(mode="after")
    def _set_default_truck_speed(self) -> Self:
        """Give a freight-only scenario with no map or speeds a truck's speed, which does not count as set."""
        network = self.network
        has_speeds = any(
            getattr(network, key) is not None for key in {*_NETWORK_SOURCES, "matrix"} - {"points"}
        )
        has_traffic_log = self.traffic and self.traffic.log is not None
        if self.services == ["freight"] and not (self.instance or has_speeds or has_traffic_log):
            network = network.model_copy(update={"speed_kph": float(_STRAIGHT_TRUCK_KPH)})
            network.model_fields_set.discard("speed_kph")
            object.__setattr__(self, "network", network)
        return self

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if not self.services:
            raise ValueError(f"a scenario needs at least one service. Add one of: {', '.join(SERVICES)}")
        if len(self.services) > 1 and any(getattr(self, service).instance for service in self.services):
            raise ValueError(
                "an instance defines its own locations, which no other service can use. Run it alone"
            )
        if self.meals and self.meals.fleet.shared_with and not self.rides:
            raise ValueError("meals share the fleet of rides, and there is no 'rides' section. Add it")
        if self.meals and self.meals.fleet.shared_with and self.rides and self.rides.is_timetabled:
            raise ValueError("the policy 'dial-a-ride' cannot share its fleet. Give meals their own")
        if self.instance and any(value is not None for key, value in self.network if key in _NETWORK_SOURCES):
            raise ValueError("an instance defines its own locations and speeds. Remove the 'network' section")
        if self.instance and (
            self.predictors.eta != "table" or any(value for _, value in self.traffic or ())
        ):
            raise ValueError("an instance has no traffic to model. Remove 'traffic' and 'predictors.eta'")
        has_stated_speeds = self.network.speed_kph or self.network.matrix is not None
        if has_stated_speeds and self.traffic and self.traffic.log is not None:
            raise ValueError("speeds come from both 'network' and 'traffic.log'. Keep one")
        return self

    @property
    def services(self) -> list[str]:
        return [service for service in SERVICES if getattr(self, service)]

    def select_service(self, service: str) -> Self:
        """Return a copy with `service` as its only service."""
        return self.model_copy(update={other: None for other in SERVICES if other != service})

    def get_fleet_owner(self, service: str) -> str:
        """Return the service whose vehicles `service` uses."""
        return getattr(getattr(self, service).fleet, "shared_with", None) or service

    def map_policies(self, transform: Callable[[dict[str, Any], str], dict[str, Any]]) -> Self:
        """Return a copy with each policy and controller plug-in replaced by `transform(choice, key)`."""
        sections = {}
        for service in self.services:
            section = getattr(self, service)
            choices = {"policy": section.policy, **section.controller_plugins}
            sections[service] = section.model_copy(
                update={key: transform(choice, f"{service}.{key}") for key, choice in choices.items()}
            )
        return self.model_copy(update=sections)

    # The members below refer to the first service. The scenario of a ServiceBuilder has no other.

    @property
    def service(self) -> str:
        return self.services[0]

    @property
    def section(self) -> Rides | Meals | Freight:
        section: Rides | Meals | Freight = getattr(self, self.service)
        return section

    @property
    def instance(self) -> Any:
        return self.section.instance

    @property
    def true_traffic(self) -> TrafficSettings | None:
        return None if self.instance else self.traffic

    def replace_section(self, **changes: object) -> Self:
        """Return a copy with `changes` applied to the section of its first service."""
        return self.model_copy(update={self.service: self.section.model_copy(update=changes)})
