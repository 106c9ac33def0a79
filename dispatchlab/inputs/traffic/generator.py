"""One day's true traffic, drawn from the traffic model, with the scheduled weather and incidents."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from dispatchlab.inputs.time_span import Span
from dispatchlab.inputs.traffic.calendar import TrafficCalendar, resolve_interval_s
from dispatchlab.inputs.traffic.model import ZONE_COUNT, TrafficModel, TrafficNoise
from dispatchlab.inputs.traffic.settings import (
    DEFAULT_WEATHER_SLOWDOWNS,
    Event,
    Incident,
    TimeInterval,
    TrafficSettings,
    Weather,
)
from dispatchlab.inputs.traffic.speeds import Speeds
from dispatchlab.predictors.eta.drives import GROUP_COUNT, get_periods
from dispatchlab.roads.geometry import compute_distance_m, convert_to_cartesian
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import DAY_S
from dispatchlab.sim.random_streams import RandomStreams
from dispatchlab.sim.records import LEG
from dispatchlab.sim.traffic import DRAW_COUNT, LINK, SLOT_S, Traffic, compute_true_times_s, create_traffic

_CORRELATION_LENGTH_M = 500.0
_CORRELATION_TIME_S = 1200.0
_MOVING_AVERAGE_SLOTS = 12  # Of congestion.
# The share of the variance between drivers that is constant. The rest changes from one period to the next.
_PERSISTENT_VARIANCE_SHARE = 0.4
_MAX_VALIDATION_TRIPS = 5000


@dataclass(frozen=True, eq=False)
class TrafficGenerator:
    """A generator of the true traffic over `span`, from `model` and the events in `settings`."""

    settings: TrafficSettings
    speeds: Speeds
    model: TrafficModel
    span: Span

    @property
    def noise(self) -> TrafficNoise:
        """The model's noise levels, overridden by any in `settings`."""
        overrides = self.settings.model_dump(include=set(TrafficNoise._fields), exclude_none=True)
        return self.model.noise._replace(**overrides)

    def draw(self, streams: RandomStreams, vehicle_count: int) -> Traffic:
        """Draw one day's traffic for `vehicle_count` vehicles from `streams`.

        The earlier days that predictors are trained on have no incidents, and half of them have no weather.
        """
        model = self.model
        noise = self.noise
        links, groups = self._groups
        periods = get_periods(self.speeds.calendar.to_week_s(self._slots * SLOT_S))
        slowdowns = (
            model.hourly[periods][:, groups[:, 0] % GROUP_COUNT]
            * self._draw_congestion(streams)[:, groups[:, 0] // GROUP_COUNT]
        )
        for weather in self._select_weather(streams):
            slowdowns *= (
                1
                + ((weather.slowdown or DEFAULT_WEATHER_SLOWDOWNS[weather.kind]) - 1)
                * self._compute_overlap(weather)[:, None]
            )
        for is_affected, incident in zip(groups.T[1:], self.settings.incidents, strict=True):
            slowdowns *= 1 + (incident.slowdown - 1) * self._compute_overlap(incident)[
                :, None
            ] * is_affected * (not streams.is_training_replication)

        junction_delays = streams.exponential("junction", np.arange(DRAW_COUNT))
        persistent_sd, transient_sd = (
            noise.drivers * math.sqrt(share)
            for share in (_PERSISTENT_VARIANCE_SHARE, 1 - _PERSISTENT_VARIANCE_SHARE)
        )
        draws = (
            noise.junctions * (junction_delays / junction_delays.mean() - 1),
            streams.draw_factors("driver's spell", np.arange(DRAW_COUNT), transient_sd),
            # The drivers are the same in every replication.
            RandomStreams(streams.seed).draw_factors("driver", np.arange(vehicle_count), persistent_sd),
        )
        return create_traffic(links, slowdowns, np.concatenate(draws), model.start_delay_s)

    def get_weather_kinds(self, streams: RandomStreams) -> Array:
        """Return the weather in each slot of the day of `streams`. The platform can observe it."""
        kinds = np.full(len(self._slots), "", object)
        for weather in self._select_weather(streams):
            kinds[self._compute_overlap(weather) >= 0.5] = weather.kind
        return kinds

    def simulate_held_out_trips(self, streams: RandomStreams) -> pd.DataFrame:
        """Return the recorded and simulated durations of the held-out trips, using `streams`.

        Each departs at its recorded time, with no scheduled weather or incidents.
        """
        if (log := self.speeds.held_out) is None or self.speeds.pace_by_period is None:
            return pd.DataFrame()
        log = log.take(np.argsort(log.trips.keys)[:_MAX_VALIDATION_TRIPS])
        trips = log.trips
        calendar = TrafficCalendar(int(trips.week_s.min() // DAY_S))
        legs = np.zeros(len(trips.keys), LEG)
        legs["origin"] = trips.origin
        legs["destination"] = trips.destination
        legs["slowness"] = 1 / log.speed_factors
        legs["vehicle"] = np.arange(len(legs))
        legs["depart_s"] = trips.week_s - calendar.first_weekday * DAY_S
        end_s = legs["depart_s"].max() + DAY_S / 6
        network = self.speeds.network.with_pace(calendar.expand_pace(self.speeds.pace_by_period, end_s))
        unscheduled = replace(
            self,
            settings=self.settings.model_copy(update={"weather": (), "incidents": ()}),
            speeds=self.speeds._replace(calendar=calendar),
            span=self.span._replace(window=self.span.window._replace(drain_end_s=end_s)),
        )
        times_s = {
            "recorded_s": trips.duration_s / log.speed_factors,
            "simulated_s": compute_true_times_s(network, unscheduled.draw(streams, len(legs)), legs),
        }
        return pd.DataFrame(times_s).round(1).assign(hour=trips.week_s % DAY_S // 3600)

    def select_demand_periods(self, streams: RandomStreams) -> tuple[Weather | Event, ...]:
        """Return the weather and events of the day of `streams` that change demand.

        The earlier days that predictors are trained on have no events.
        """
        events = () if streams.is_training_replication else self.settings.events
        periods: tuple[Weather | Event, ...] = (*self._select_weather(streams), *events)
        return tuple(period for period in periods if period.demand_factor != 1)

    def _select_weather(self, streams: RandomStreams) -> tuple[Weather, ...]:
        return (
            ()
            if streams.is_training_replication and (streams.replication or 0) % 2 == 0
            else self.settings.weather
        )

    @cached_property
    def _slots(self) -> Array:
        return np.arange(math.ceil(self.span.window.drain_end_s / SLOT_S) + 1)

    @cached_property
    def _nodes(self) -> Array:
        """The node at which each link starts."""
        network = self.speeds.network
        return np.arange(len(network)) if network.streets is None else network.streets.roads["tail"]

    @cached_property
    def _zones(self) -> tuple[Array, Array]:
        """Each link's zone, and the weights that correlate the congestion of neighbouring zones."""
        zones = self.speeds.network.create_zones(ZONE_COUNT)
        centres = self.speeds.network.points[zones.centre]
        kernel = np.exp(-0.5 * (compute_distance_m(centres[:, None], centres) / _CORRELATION_LENGTH_M) ** 2)
        return zones.of_node[self._nodes], kernel / np.linalg.norm(kernel, axis=0)

    @cached_property
    def _groups(self) -> tuple[Array, Array]:
        """LINK records; and for each group, its combined zone and model group, then a flag per incident."""
        columns = [
            self._zones[0] * GROUP_COUNT + self.model.group,
            *map(self._find_affected_links, self.settings.incidents),
        ]
        links = np.zeros(len(self._nodes), LINK)
        groups, links["group"] = np.unique(np.column_stack(columns), axis=0, return_inverse=True)
        links["slowdown"] = self.model.slowdown
        return links, groups

    def _find_affected_links(self, incident: Incident) -> Array:
        network = self.speeds.network
        centre = convert_to_cartesian(incident.lon, incident.lat)
        is_near = compute_distance_m(network.points, centre) <= incident.radius_m
        if not is_near.any():
            raise InputError(
                f"traffic.incidents has lon={incident.lon} lat={incident.lat}, with no junction within "
                f"{incident.radius_m:g} m. Check that lon and lat are not swapped, or raise its radius_m."
            )
        return (
            is_near
            if network.streets is None
            else is_near[self._nodes] | is_near[network.streets.roads["head"]]
        )

    def _draw_congestion(self, streams: RandomStreams) -> Array:
        """Draw congestion factors from `streams`, as [slot, zone].

        They are a moving average of keyed noise, so a slot's value does not depend on the window.
        """
        zone, weights = self._zones
        slot_count = len(self._slots)
        spread = self.noise.congestion
        noise = streams.normal(
            "congestion", np.arange((slot_count + _MOVING_AVERAGE_SLOTS) * len(weights))
        ).reshape(-1, len(weights))
        decay = np.exp(-np.arange(_MOVING_AVERAGE_SLOTS)[::-1] * SLOT_S / _CORRELATION_TIME_S)
        smoothed = sum(
            share * noise[lag : lag + slot_count] for lag, share in enumerate(decay / np.linalg.norm(decay))
        )
        factors = np.exp(spread * (smoothed @ weights).round(5) - spread**2 / 2)
        if self.model.usage_s is None:
            return factors
        # The fit to the log already determines the citywide level, so normalise each slot to a mean of 1.
        usage_s = np.bincount(zone, self.model.usage_s, len(weights))
        return factors / np.average(factors, 1, usage_s, keepdims=True)

    def _compute_overlap(self, interval: TimeInterval) -> Array:
        """Return the share of each slot that `interval` covers."""
        start_s, end_s = resolve_interval_s(interval, self.span)
        covered = np.interp(
            np.arange(len(self._slots) + 1) * SLOT_S, *_compute_cumulative_coverage(start_s, end_s)
        )
        return np.asarray(np.diff(covered).clip(0, SLOT_S) / SLOT_S)


def _compute_cumulative_coverage(start_s: Array, end_s: Array) -> tuple[Array, Array]:
    """Return the vertices of the cumulative time within the consecutive intervals `start_s` to `end_s`."""
    covered_s = np.cumsum(end_s - start_s)
    return np.ravel([start_s, end_s], "F"), np.ravel([covered_s - (end_s - start_s), covered_s], "F")
