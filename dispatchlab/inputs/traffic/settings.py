"""A scenario's `traffic` section. docs/traffic.md explains it."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from dispatchlab.inputs.settings import Lat, Lon
from dispatchlab.io.setting_types import Name, Source, TimeSetting
from dispatchlab.runtime.settings import Amount, Positive, Settings

DEFAULT_WEATHER_SLOWDOWNS = {"rain": 1.15, "fog": 1.1, "snow": 1.4}  # By kind.
MAX_DEMAND_FACTOR = 30

Spread = Annotated[Amount, Field(le=0.9)]
Slowdown = Annotated[Positive, Field(ge=0.5, le=100)]
DemandFactor = Annotated[Amount, Field(le=MAX_DEMAND_FACTOR)]


class TimeInterval(Settings):
    start: TimeSetting
    end: TimeSetting


class Weather(TimeInterval):
    kind: Literal["rain", "fog", "snow"] = "rain"
    slowdown: Slowdown | None = None
    demand_factor: DemandFactor = 1

    def describe(self) -> str:
        """Return a description for reports."""
        change = f", with {self.demand_factor:g} times the demand" * (self.demand_factor != 1)
        return f"{self.kind} from {self.start} to {self.end}{change}"


class Event(TimeInterval):
    """A change in demand: everywhere or, with `lon` and `lat`, for trips with an end within `radius_m`."""

    demand_factor: DemandFactor
    lon: Lon | None = None
    lat: Lat | None = None
    radius_m: Positive = 500
    trips: Literal["from", "to", "both"] = "both"

    @model_validator(mode="after")
    def _check_location(self) -> Self:
        if (self.lon is None) != (self.lat is None):
            raise ValueError("it has only one of 'lon' and 'lat'. Give both, or neither")
        for key in ("radius_m", "trips"):
            if self.lon is None and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"it has '{key}', but no location. Add 'lon' and 'lat'")
        return self

    def describe(self) -> str:
        """Return a description for reports."""
        extent = f" within {self.radius_m:,g} m" * (self.lon is not None)
        return (
            f"an event from {self.start} to {self.end}, with {self.demand_factor:g} times the demand{extent}"
        )


class Incident(TimeInterval):
    lon: Lon
    lat: Lat
    radius_m: Positive = 300
    slowdown: Slowdown = 3


class TrafficSettings(Settings):
    """A spread that is left unset is fitted to the log, or else is typical."""

    log: Source | None = None
    columns: dict[str, Name] = {}
    day: Literal["weekday", "weekend"] | None = None
    congestion: Spread | None = None
    drivers: Spread | None = None
    junctions: Spread | None = None
    weather: Annotated[tuple[Weather, ...], Field(max_length=1000)] = ()
    incidents: Annotated[tuple[Incident, ...], Field(max_length=50)] = ()
    events: Annotated[tuple[Event, ...], Field(max_length=1000)] = ()
