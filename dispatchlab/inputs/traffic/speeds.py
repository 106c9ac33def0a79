"""The source of a scenario's speeds: stated, fitted to a log, or typical."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from dispatchlab.inputs.networks import STRAIGHT_KPH
from dispatchlab.inputs.time_span import Span
from dispatchlab.inputs.traffic.calendar import WEEK_S, TrafficCalendar, get_hour_periods
from dispatchlab.inputs.traffic.calibration_log import CalibrationLog, SpeedSources, read_calibration_log
from dispatchlab.inputs.traffic.model import (
    TrafficModel,
    build_typical_traffic_model,
    build_uniform_traffic_model,
    fit_traffic_model,
)
from dispatchlab.inputs.traffic.pace import TYPICAL_PACE, fit_pace, get_trip_periods
from dispatchlab.inputs.traffic.time_curve import fit_time_curve
from dispatchlab.inputs.traffic.timed_trips import MIN_TRIP_COUNT
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import HOUR_S

_MIN_TRIPS_FOR_HOLD_OUT = 100
_MIN_TRIPS_PER_PERIOD = 3  # With fewer, an hour's speed is reported as assumed.
_DAY_TYPES = "weekdays", "weekends"


class Speeds(NamedTuple):
    """The speeds that the platform plans by, and the model of the true traffic."""

    network: Network  # At the speeds that the platform plans by.
    source: str  # A description, for reports.
    calendar: TrafficCalendar = TrafficCalendar()
    model: TrafficModel | None = None  # None if there is no traffic.
    held_out: CalibrationLog | None = None  # Trips that were not fitted, to check the traffic against.
    pace_by_period: Array | None = None  # As fitted, for each hour of a weekday and then of a weekend.


def read_speeds(sources: SpeedSources, network: Network, span: Span, demand: object) -> Speeds:
    """Return the speeds that the scenario states, or else those fitted to a log, or else typical ones.

    Args:
        sources: The settings that say where speeds come from.
        network: The network at its base times.
        span: The time that all services cover.
        demand: The demand that `sources.demand` describes.
    """
    settings = sources.network
    traffic = sources.traffic
    calendar = TrafficCalendar(span.midnight.day_of_week, span.clock, traffic.day if traffic else None)
    if settings.speed_kph or settings.matrix is not None:
        source = (
            f"{settings.speed_kph:g} km/h everywhere, as the scenario says"
            if settings.speed_kph
            else "the travel times in the matrix"
        )
        return Speeds(network, source, calendar, build_uniform_traffic_model(network) if traffic else None)
    if log := read_calibration_log(sources, network, demand):
        return _fit_speeds(log, network, span, calendar, has_traffic=traffic is not None)

    source = "typical urban speeds by road class, with delays at junctions"
    if network.streets is None:
        source = f"{STRAIGHT_KPH:g} km/h, a default for straight lines in a city"
    if not traffic:
        return Speeds(network, source, calendar)
    day_types = [("weekday", "weekend")[index] for index in np.unique(_find_periods(span, calendar) // 24)]
    source += f", by the hours of a {' and a '.join(day_types)}"
    pace = network.router.pace * calendar.expand_pace(TYPICAL_PACE, span.window.drain_end_s)
    return Speeds(network.with_pace(pace), source, calendar, build_typical_traffic_model(network))


def _fit_speeds(
    log: CalibrationLog, network: Network, span: Span, calendar: TrafficCalendar, has_traffic: bool
) -> Speeds:
    simulated_periods = _find_periods(span, calendar)
    held_out = None
    # A rounded duration is right only on average, so it can check no percentile.
    if has_traffic and not log.resolution_s and len(log.trips.keys) >= _MIN_TRIPS_FOR_HOLD_OUT:
        is_held_out = log.trips.keys % 5 == 0
        is_simulated = np.isin(get_hour_periods(log.trips.week_s), simulated_periods)
        if len(checked_rows := np.flatnonzero(is_held_out & is_simulated)) >= MIN_TRIP_COUNT // 2:
            held_out = log.take(checked_rows)
            log = log.take(np.flatnonzero(~(is_held_out & is_simulated)))

    trips = log.trips
    prior_pace = TYPICAL_PACE if has_traffic else np.ones_like(TYPICAL_PACE)
    base_s = network.get_base_time_s(trips.origin, trips.destination)
    pace = fit_pace(trips, base_s, prior_pace)
    if network.streets is None:
        unpaced_s = trips.duration_s / pace[get_trip_periods(trips, base_s)]
        network = network.with_time_curve(fit_time_curve(base_s, unpaced_s))
        base_s = network.get_base_time_s(trips.origin, trips.destination)
        pace = fit_pace(trips, base_s, prior_pace)

    model = build_uniform_traffic_model(network) if has_traffic else None
    # Sampled locations and rounded times identify neither a road's speed nor the variance of a drive.
    if has_traffic and log.has_exact_locations and not log.resolution_s:
        weekly_pace = pace[get_hour_periods(np.arange(0, WEEK_S, HOUR_S))]
        model = fit_traffic_model(network.with_pace(weekly_pace), trips)
    source = _describe_fit(log, simulated_periods)
    network = network.with_pace(calendar.expand_pace(pace, span.window.drain_end_s))
    return Speeds(network, source, calendar, model, held_out, pace)


def _find_periods(span: Span, calendar: TrafficCalendar) -> Array:
    """Return the hour periods in which measured jobs arrive."""
    start_s = span.window.start_s
    elapsed_s = np.arange(start_s // HOUR_S * HOUR_S, max(span.window.end_s, start_s + 1), HOUR_S)
    return np.unique(get_hour_periods(calendar.to_week_s(elapsed_s)))


def _describe_fit(log: CalibrationLog, simulated_periods: Array) -> str:
    trip_counts = np.bincount(get_hour_periods(log.trips.week_s), minlength=len(TYPICAL_PACE))
    assumed = simulated_periods[trip_counts[simulated_periods] < _MIN_TRIPS_PER_PERIOD]
    trips = f"{len(log.trips.keys):,} trips in the log"
    if len(assumed) == len(simulated_periods):
        text = f"assumed for the simulated hours, which have too few of the {trips}; those set only the level"
    else:
        text = f"scaled, hour by hour, to the durations of {trips}"
        if len(assumed):
            text += f"; assumed for {_describe_periods(assumed)}, which have too few"
    if log.row_counts:
        text += f"; traffic.log has {log.row_counts.describe()}"
    if log.vehicle_description:
        text += f"; the log's vehicles are taken to be {log.vehicle_description}"
    if log.resolution_s:
        text += f"; its times are rounded to {log.resolution_s / 60:g} minutes, so only their means are used"
    return text


def _describe_periods(periods: Array) -> str:
    """Name each run of consecutive hour periods, as in `02:00 to 05:00 on weekdays`."""
    ranges = []
    for (day_type, _), items in groupby(enumerate(periods), lambda item: (item[1] // 24, item[1] - item[0])):
        hours = [period % 24 for _, period in items]
        ranges.append(f"{hours[0]:02}:00 to {hours[-1] + 1:02}:00 on {_DAY_TYPES[day_type]}")
    return ", ".join(ranges)
