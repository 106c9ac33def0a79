"""The recorded trips that speeds are fitted to, and the vehicles that made them."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from dispatchlab.inputs.demand.recorded import RecordedDemand
from dispatchlab.inputs.fleet.roster_columns import match_type_names
from dispatchlab.inputs.settings import Demand, NetworkSettings
from dispatchlab.inputs.traffic.calendar import TrafficCalendar
from dispatchlab.inputs.traffic.drive_log import DriveLog
from dispatchlab.inputs.traffic.settings import TrafficSettings
from dispatchlab.inputs.traffic.timed_trips import MIN_TRIP_COUNT, TimedTrips, select_calibration_rows
from dispatchlab.io.read_options import ReadOptions
from dispatchlab.io.rounded_times import find_resolution_s
from dispatchlab.io.row_counts import RowCounts
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError


class SpeedSources(NamedTuple):
    """The settings that say where speeds come from."""

    network: NetworkSettings
    traffic: TrafficSettings | None
    demand: Demand  # Of the service whose log may be fitted.
    stops_s: Array | float  # The part of each duration in that log that was not driving, or NaN to omit it.
    type_speed_factors: Mapping[str, float]  # Those that the log shows.


class CalibrationLog(NamedTuple):
    """Trips to fit speeds to. `trips` have the durations of a vehicle with a speed factor of 1."""

    trips: TimedTrips
    speed_factors: Array  # Of the vehicle that made each trip.
    vehicle_description: str  # What those vehicles were taken to be, as text. Empty for the default.
    resolution_s: float  # The step to which the durations were rounded, or 0.
    has_exact_locations: bool
    row_counts: RowCounts | None = None  # Of a `traffic.log`.

    def take(self, rows: Array) -> CalibrationLog:
        """Return the log with only the trips at the indices `rows`."""
        return self._replace(trips=self.trips.take(rows), speed_factors=self.speed_factors[rows])


def read_calibration_log(sources: SpeedSources, network: Network, demand: object) -> CalibrationLog | None:
    """Return the trips of `traffic.log`, or else of the demand's log if it has enough with durations.

    Args:
        sources: The settings that say where speeds come from.
        network: The network that the trips are located on.
        demand: The demand that `sources.demand` describes.
    """
    traffic = sources.traffic
    if traffic and traffic.log is not None:
        return _read_traffic_log(sources, network)
    if not (sources.network.calibrate and isinstance(demand, RecordedDemand)) or demand.duration_s is None:
        return None
    calendar = TrafficCalendar(demand.span.midnight.day_of_week, demand.span.clock)
    rows = demand.rows
    week_s = calendar.to_week_s(np.where(np.isnan(demand.pickup_s), rows.ready_s, demand.pickup_s))
    trips = TimedTrips(rows.keys, rows.origin, rows.destination, week_s, demand.duration_s - sources.stops_s)
    resolution_s = _find_rounding_s(demand.duration_s, demand.pickup_s)
    settings = sources.demand
    log = CalibrationLog(trips, np.ones(len(week_s)), "", resolution_s, demand.zones is None)
    if settings.speed_factor:
        return _normalise_durations(log, network, None, {}, ("vehicles", settings.speed_factor))
    return _normalise_durations(
        log,
        network,
        demand.vehicle_types,
        {**settings.TYPE_SPEED_FACTORS, **sources.type_speed_factors},
        settings.REFERENCE_VEHICLES,
    )


def _read_traffic_log(sources: SpeedSources, network: Network) -> CalibrationLog:
    traffic = sources.traffic
    settings = sources.demand
    assert traffic is not None
    options = {name: getattr(settings, name) for name in ("timezone", "recorded_in", "dates", "crs")}
    read_options = ReadOptions(**options, columns=traffic.columns)
    drives = DriveLog.read(
        traffic.log, read_options, "traffic", requires_durations=True, rules_key=settings.KEY
    )
    trips, rows, skipped = drives.locate_trips(
        network, sources.network.max_snap_m, settings.max_skipped_share
    )
    labels = drives.read_labels("vehicle_type")[rows] if "vehicle_type" in drives.table else None
    log = CalibrationLog(
        trips, np.ones(len(rows)), "", _find_rounding_s(trips.duration_s, trips.week_s), True
    )
    normalised = _normalise_durations(log, network, labels, settings.TYPE_SPEED_FACTORS, ("vehicles", 1.0))
    if not normalised:
        raise InputError(
            f"traffic.log: {drives.table.source_name} has fewer than {MIN_TRIP_COUNT} usable trips. "
            "Give a longer log."
        )
    used_count = len(normalised.trips.keys)
    if used_count < len(rows):
        skipped["no plausible duration"] = len(rows) - used_count
    return normalised._replace(row_counts=RowCounts(used_count, skipped=skipped))


def _find_rounding_s(duration_s: Array, departure_s: Array) -> float:
    """Return the grid step that `duration_s` and `departure_s` share, or 0 if none or durations are equal."""
    if not (resolution_s := find_resolution_s(np.concatenate([duration_s, departure_s]))):
        return 0.0
    return resolution_s if len(np.unique(duration_s[np.isfinite(duration_s)])) > 1 else 0.0


def _normalise_durations(
    log: CalibrationLog,
    network: Network,
    labels: Array | None,
    known_factors: Mapping[str, float],
    reference: tuple[str, float],
) -> CalibrationLog | None:
    """Return the usable trips at a speed factor of 1, or None if they are too few.

    A label in `known_factors` has that factor. If the log has none, its most common label has the factor in
    `reference`. Any other label's factor is measured against those. The scenario's fleet has no effect.
    """
    groups = _group_by_label(labels, len(log.speed_factors), known_factors)
    groups = {
        label: rows[select_calibration_rows(log.trips.take(rows), network, log.resolution_s)]
        for label, rows in groups.items()
    }
    groups = {label: rows for label, rows in groups.items() if log.trips.duration_s[rows].sum() > 0}
    if sum(map(len, groups.values())) < MIN_TRIP_COUNT:
        return None
    stated = {label: known_factors[label] for label in groups if label in known_factors}
    stated = stated or {max(groups, key=lambda label: len(groups[label])): reference[1]}
    base_s = network.get_base_time_s(log.trips.origin, log.trips.destination)
    duration_s = log.trips.duration_s
    unit_pace = sum(duration_s[groups[label]].sum() * factor for label, factor in stated.items()) / sum(
        base_s[groups[label]].sum() for label in stated
    )
    factors = np.ones(len(duration_s))
    for label, rows in groups.items():
        factors[rows] = stated.get(label) or unit_pace * base_s[rows].sum() / duration_s[rows].sum()
    description = ", ".join(
        f"{label or reference[0]} at a speed factor of {factor:.2g}"
        for label, factor in stated.items()
        if label or factor != 1
    )
    log = log._replace(
        trips=log.trips._replace(duration_s=duration_s * factors),
        speed_factors=factors,
        vehicle_description=description,
    )
    return log.take(np.sort(np.concatenate(list(groups.values()))))


def _group_by_label(labels: Array | None, row_count: int, known_labels: Collection[str]) -> dict[str, Array]:
    """Return each label's rows. Unknown labels with too few rows to measure a speed count as blank."""
    if labels is None:
        return {"": np.arange(row_count)}
    codes, distinct = pd.factorize(labels)
    distinct = pd.Series(distinct)
    names = match_type_names(distinct, list(known_labels)).fillna(distinct.str.casefold()).take(codes)
    names = names.reset_index(drop=True)
    kept = [
        name
        for name, count in names.value_counts().items()
        if name in known_labels or count >= MIN_TRIP_COUNT
    ]
    return dict(names.groupby(names.where(names.isin(kept), "")).indices)
