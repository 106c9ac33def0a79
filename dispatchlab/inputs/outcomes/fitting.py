"""The estimates that every service takes directly from a log's outcomes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy from scipy.optimize import nnls

from dispatchlab.inputs.demand.recorded import RecordedDemand
from dispatchlab.inputs.demand.requirements import set_slot_starts
from dispatchlab.inputs.fleet.roster_columns import match_type_names
from dispatchlab.inputs.outcomes.driver_activity import (
    find_later_stops,
    find_shared_jobs,
    list_driver_jobs,
)
from dispatchlab.inputs.outcomes.stage_durations import DurationFit, DurationPattern, JobGroups, fit_durations
from dispatchlab.inputs.settings import Demand
from dispatchlab.inputs.time_span import Span
from dispatchlab.inputs.traffic.calendar import TrafficCalendar
from dispatchlab.inputs.traffic.pace import fit_pace, get_trip_periods
from dispatchlab.inputs.traffic.timed_trips import MIN_TRIP_COUNT, TimedTrips, select_calibration_rows
from dispatchlab.inputs.trips import Trips
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import DAY_S, HOUR_S, format_duration
from dispatchlab.sim.random_streams import RandomStreams, mix_keys
from dispatchlab.sim.records import DELIVERED, NONE

_MAX_SAMPLE_SIZE = 50_000
_MIN_REGRESSION_SIZE = 100
_LIMIT_QUANTILE = 0.999
_SLOT_OPENING_S = 60.0  # A drop-off this soon after its slot opens may have waited for it.
_TYPE_PRIOR_TRIPS = 10  # A vehicle type's assumed speed counts as much as this many of its trips.
# Below this rank correlation of the assignment delay and the approach, the dispatcher times its assignments.
_DEFERRAL_CORRELATION = -0.2


class FittedValue(NamedTuple):
    """A setting's value as a scenario file has it, and what in the log shows it."""

    value: Any
    evidence: str
    is_bound: bool = False  # Whether the log shows only a bound on it.


@dataclass(eq=False)
class DirectFit:
    """The values that a log gives without simulation, by dotted key within a service's section."""

    values: dict[str, FittedValue] = field(default_factory=dict)
    patterns: dict[str, DurationPattern] = field(default_factory=dict)  # By the key of the mean duration.
    speed_factors: dict[str, float] = field(default_factory=dict)  # By vehicle type.
    type_shares: dict[str, float] = field(default_factory=dict)  # Of the driver-days.
    job_keys: Array = field(default_factory=lambda: np.empty(0, np.uint64))  # Of the rows that were fitted.

    def set_duration(self, key: str, duration_s: float, evidence: str, is_bound: bool = False) -> None:
        """Record `duration_s`, to the second, as the value of `key`, with `evidence` and `is_bound`."""
        self.values[key] = FittedValue(format_duration(round(max(duration_s, 0.0))), evidence, is_bound)

    def set_distribution(self, keys: tuple[str, str, str], fit: DurationFit, evidence: str) -> None:
        """Record the mean, site spread and job spread of `fit` under those of `keys` that are not empty."""
        self.set_duration(keys[0], fit.mean_s, evidence)
        self.patterns[keys[0]] = fit.pattern
        for key, spread in zip(keys[1:], (fit.pattern.site_spread, fit.job_spread), strict=True):
            if key:
                self.values[key] = FittedValue(round(spread, 2), evidence)


def is_in_sample(keys: Array, sample: tuple[float, float]) -> Array:
    """Return a mask of the rows with `keys` whose fixed random rank, from 0 to 1, is within `sample`."""
    ranks = RandomStreams(0).uniform("fit sample", keys)
    return np.asarray((ranks >= sample[0]) & (ranks < sample[1]))


def build_job_groups(trips: Trips, span: Span, end: str = "origin") -> JobGroups:
    """Return the site at the `end` of each of `trips`, and its hour of the day on the clock of `span`."""
    stores = getattr(trips.details, "store", None) if end == "origin" else None
    store_keys = 0 if stores is None else pd.util.hash_array(stores.astype(object))
    hours = span.clock.to_clock_s(trips.ready_s) // HOUR_S % 24
    return JobGroups(mix_keys(getattr(trips, end), store_keys), hours.astype(int))


@dataclass(frozen=True, eq=False)
class FitSample:
    """The rows of `demand` that `is_included` marks, on `network` at its base times."""

    demand: RecordedDemand
    is_included: Array
    network: Network

    @cached_property
    def jobs(self) -> Array:
        """A JOB record for every row of the demand, included or not."""
        assert self.demand.outcomes
        jobs = self.demand.outcomes.build_jobs(self.demand.rows)
        set_slot_starts(jobs, self.demand.rows)
        return jobs

    @cached_property
    def groups(self) -> JobGroups:
        return build_job_groups(self.demand.rows, self.demand.span)

    @cached_property
    def is_unshared(self) -> Array:
        """True for each row that is not known to have shared its vehicle, or to have waited for its slot.

        If few are, rows that shared one count too, except the later stops of a route from one origin.
        """
        jobs = self.jobs
        is_unshared = ~find_shared_jobs(jobs)
        is_timed = self.is_included & np.isfinite(jobs["dropoff_s"])
        has_few = (is_unshared & is_timed).sum() < MIN_TRIP_COUNT
        has_slot = np.isfinite(jobs["dropoff_from_s"])
        if has_few or has_slot.any():
            has_waited = abs(jobs["dropoff_s"] - jobs["dropoff_from_s"]) < _SLOT_OPENING_S
            is_unshared = (is_unshared | has_few) & ~find_later_stops(jobs, has_slot) & ~has_waited
        return is_unshared

    def select_rows(self, *columns: Array) -> Array | None:
        """Return the included rows at which each of `columns` is true or finite, or None if too few."""
        masks = (column if column.dtype == bool else np.isfinite(column) for column in columns)
        rows = np.flatnonzero(np.logical_and.reduce([self.is_included, *masks]))
        # Ordered by key, so that the order of the file has no effect.
        rows = rows[np.argsort(self.demand.rows.keys[rows])[:_MAX_SAMPLE_SIZE]]
        return rows if len(rows) >= MIN_TRIP_COUNT else None


def fit_assignment_delay(sample: FitSample, fit: DirectFit) -> None:
    """Add `dispatch.delay` to `fit`, from the jobs of `sample` that did not wait for their driver."""
    jobs = sample.jobs
    delay_s = jobs["assigned_s"] - jobs["open_s"]
    driver_jobs = list_driver_jobs(jobs)
    # The simulation reproduces a wait for a busy driver, and the early assignment of a booking.
    is_informative = jobs["open_s"] == jobs["requested_s"]
    is_informative[driver_jobs.index[driver_jobs["free_s"] > jobs["open_s"][driver_jobs.index]]] = False
    if (rows := sample.select_rows(delay_s, is_informative)) is None:
        return
    approach_s = pd.Series(jobs["arrived_s"][rows] - jobs["assigned_s"][rows])
    ranks = pd.DataFrame({"delay": delay_s[rows], "approach": approach_s}).rank()
    if ranks.corr().iloc[0, 1] < _DEFERRAL_CORRELATION:  # Only the longest approaches were not deferred.
        rows = rows[approach_s.nlargest(max(len(rows) // 20, MIN_TRIP_COUNT)).index]
    delay_s = delay_s[rows].clip(0, np.quantile(delay_s[rows], _LIMIT_QUANTILE))
    if delay_s.mean() >= 1:
        groups = JobGroups(np.zeros(len(rows), np.uint64), sample.groups.hours[rows])
        keys = "dispatch.delay", "", "dispatch.delay_spread"
        evidence = f"request to assignment of {len(rows):,} jobs whose driver was free"
        fit.set_distribution(keys, fit_durations(delay_s, groups), evidence)


def fit_limit(sample: FitSample, fit: DirectFit, key: str, duration_s: Array, default_s: float) -> None:
    """Add to `fit` the limit `key`, as the longest of `duration_s` apart from outliers.

    Where `sample` has no unserved job, it shows only that the limit is no shorter than that or `default_s`.
    """
    if (rows := sample.select_rows(duration_s)) is None:
        return
    limit_s = 60 * max(1, math.ceil(np.quantile(duration_s[rows], _LIMIT_QUANTILE) / 60))
    if (sample.jobs["status"][sample.is_included] != DELIVERED).any():
        fit.set_duration(key, limit_s, f"the longest of {len(rows):,} served jobs")
    elif 2 * limit_s > default_s:
        fit.set_duration(
            key, 2 * limit_s, f"twice the longest of {len(rows):,} jobs, since none was unserved", True
        )


def fit_transit(
    sample: FitSample, fit: DirectFit, settings: Demand, duration_s: Array, *stop_terms: Array
) -> list[float] | None:
    """Split the times from pickup to drop-off into driving and standing, and add each type's speed to `fit`.

    Args:
        sample: The jobs. Those that shared a vehicle are left out.
        fit: The fit to add to.
        settings: The demand, for the assumed speed of each vehicle type.
        duration_s: Each job's time from pickup to drop-off.
        stop_terms: Quantities to which the time standing is proportional, such as a constant or a weight.

    Returns:
        The seconds for each unit of each of `stop_terms`, or None if the log cannot show them.
    """
    demand = sample.demand
    if (rows := sample.select_rows(duration_s, sample.is_unshared)) is None:
        return None
    week_s = TrafficCalendar(demand.span.midnight.day_of_week, demand.span.clock).to_week_s(
        demand.rows.ready_s
    )
    trips = TimedTrips(demand.rows.keys, demand.rows.origin, demand.rows.destination, week_s, duration_s)
    rows = rows[select_calibration_rows(trips.take(rows), sample.network)]
    if len(rows) < MIN_TRIP_COUNT:
        return None
    trips = trips.take(rows)
    base_s = sample.network.get_base_time_s(trips.origin, trips.destination)
    labels = np.full(len(rows), "") if demand.vehicle_types is None else demand.vehicle_types[rows]
    type_indices, type_names = pd.factorize(name_vehicle_types(labels, settings.TYPE_SPEED_FACTORS))
    assumed_factors = np.array([settings.TYPE_SPEED_FACTORS.get(name, np.nan) for name in type_names])
    terms = np.column_stack([term[rows] for term in stop_terms])
    can_separate = len(rows) >= _MIN_REGRESSION_SIZE and demand.zones is None and np.ptp(base_s) > 0
    stop_rates = np.zeros(len(stop_terms))
    factors = np.ones(len(type_names))
    for _ in range(8):
        drive_s = np.maximum(trips.duration_s - terms @ stop_rates, 1.0)
        unit_trips = trips._replace(duration_s=drive_s * factors[type_indices])
        unit_s = base_s * fit_pace(unit_trips, base_s)[get_trip_periods(unit_trips, base_s)]
        factors = _estimate_speed_factors(unit_s, drive_s, type_indices, assumed_factors)
        if can_separate:
            expected_s = unit_s / factors[type_indices]
            expected_s *= drive_s.sum() / expected_s.sum()
            weights = 1 / (expected_s + terms @ stop_rates + expected_s.mean() / 4)  # Errors grow with time.
            design = np.column_stack([terms, expected_s]) * weights[:, None]
            stop_rates = nnls(design, trips.duration_s * weights)[0][:-1]
    if (labels != "").any() and not settings.speed_factor:
        day_counts = _count_driver_days(sample, settings)
        for name, factor in zip(type_names.tolist(), factors.tolist(), strict=True):
            if name:
                fit.speed_factors[name] = round(min(max(factor, 0.01), 100), 3)
                fit.type_shares[name] = round(float(day_counts[name] / day_counts.sum()), 4)
    # No more than the quickest trips took in all.
    scale = np.quantile(trips.duration_s / np.maximum(terms @ stop_rates, 1e-9), 0.02)
    return (stop_rates * min(1.0, scale)).tolist() if can_separate else None


def _count_driver_days(sample: FitSample, settings: Demand) -> pd.Series:
    """Return the driver-days of each vehicle type in `sample`. A count of jobs would favour fast types."""
    vehicles = sample.jobs["vehicle"]
    columns = {
        "type": name_vehicle_types(np.asarray(sample.demand.vehicle_types), settings.TYPE_SPEED_FACTORS),
        "driver": np.where(
            vehicles == NONE, NONE - np.arange(len(vehicles)), vehicles
        ),  # Unknown ones differ.
        "day": sample.jobs["open_s"] // DAY_S,
    }
    return (
        pd.DataFrame(columns)[sample.is_included]
        .drop_duplicates()["type"]
        .value_counts()
        .drop("", errors="ignore")
    )


def name_vehicle_types(labels: ArrayLike, known_names: Mapping[str, object]) -> Array:
    """Return the key of `known_names` that each of `labels` means, or else the label in lower case."""
    codes, distinct = pd.factorize(np.asarray(labels))
    distinct = pd.Series(distinct, dtype="str")
    names = match_type_names(distinct, list(known_names)).fillna(distinct.str.casefold())
    return np.asarray(names.take(codes), str)


def _estimate_speed_factors(unit_s: Array, drive_s: Array, type_indices: Array, assumed: Array) -> Array:
    """Return each type's speed factor. The most common type keeps its `assumed` one, or 1 if that is NaN.

    `unit_s` is each trip's expected time for some one type, and `drive_s` its recorded time.
    """
    counts = np.bincount(type_indices)
    measured = np.log(np.bincount(type_indices, unit_s) / np.bincount(type_indices, drive_s))
    reference = np.log(np.nan_to_num(assumed[counts.argmax()], nan=1.0))
    measured += reference - measured[counts.argmax()]
    prior = np.where(np.isnan(assumed), reference, np.log(assumed))
    weights = (counts >= MIN_TRIP_COUNT) * counts / (counts + _TYPE_PRIOR_TRIPS)
    return np.asarray(np.exp(prior + (measured - prior) * weights))
