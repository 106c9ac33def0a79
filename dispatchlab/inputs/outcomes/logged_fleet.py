"""The fleet that a log's jobs imply: its drivers, their types, working periods and start positions."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dispatchlab.inputs.demand.recorded import RecordedDemand
from dispatchlab.inputs.demand.recorded_outcomes import RecordedOutcomes
from dispatchlab.inputs.fleet.roster_file import ListedVehicles
from dispatchlab.inputs.outcomes.driver_activity import list_driver_jobs, list_working_periods
from dispatchlab.inputs.outcomes.fitting import name_vehicle_types
from dispatchlab.inputs.settings import MAX_VEHICLES, FleetSettings, VehicleType
from dispatchlab.inputs.time_span import Span
from dispatchlab.inputs.trips import Trips
from dispatchlab.roads.geometry import compute_distance_m
from dispatchlab.roads.ids import compact_ids
from dispatchlab.roads.network import OFF_MAP, Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import DAY_S
from dispatchlab.sim.random_streams import RandomStreams, mix_keys
from dispatchlab.sim.records import NONE
from dispatchlab.sim.shifts import merge_shifts

_START_CANDIDATE_COUNT = 32
_MIN_LATER_PERIOD_COUNT = 20


class LoggedFleet(NamedTuple):
    """A log's drivers. `periods` has the `vehicle`, `start_s` and `end_s` of their work in the run."""

    ids: Array
    labels: Array  # The vehicle type that the log gives most often, or empty.
    start_nodes: Array
    max_sizes: Array  # Of one job.
    periods: pd.DataFrame
    reused_day_count: int  # Simulated days that the log does not cover, and that repeat another day.

    def list_vehicles(self, settings: FleetSettings) -> ListedVehicles:
        """Return the vehicles, with the types of `settings` and its `idle_margin` around each period."""
        vehicles, start_s, end_s = (self.periods[name].to_numpy() for name in ("vehicle", "start_s", "end_s"))
        shifts = merge_shifts(vehicles, start_s - settings.idle_margin, end_s + settings.idle_margin + 1)
        type_names = name_vehicle_types(self.labels, settings.types)
        if (is_labelled := type_names != "").any():
            type_names = np.where(is_labelled, type_names, pd.Series(type_names[is_labelled]).mode()[0])
        capacities = [
            settings.types.get(name, VehicleType()).capacity or settings.capacity for name in type_names
        ]
        is_too_small = (self.max_sizes > capacities) & ("capacity" not in settings.model_fields_set)
        return ListedVehicles(
            self.ids,
            np.full(len(self.ids), OFF_MAP)
            if settings.depots or "start" in settings.model_fields_set
            else self.start_nodes,
            np.zeros(len(self.ids), bool),
            type_names if is_labelled.any() else None,
            None if settings.shifts else shifts,
            {"capacity": np.where(is_too_small, self.max_sizes, np.nan)},
        )


def infer_fleet(logs: list[RecordedDemand], network: Network, span: Span, key: str) -> LoggedFleet:
    """Return the drivers of `logs`, which share a time zero, who work during `span` on `network`.

    `key` is the setting, for errors.
    """
    logs = [log for log in logs if log.outcomes and len(log.outcomes.driver_ids)]
    if not logs:
        raise InputError(
            f"{key} needs a log with a driver_id for its served jobs, and their pickup_time or dropoff_time. "
            f"Name those columns in the demand's columns, give another log as {key}, or give a size instead."
        )
    outcomes = RecordedOutcomes._make(
        map(np.concatenate, zip(*(log.outcomes or () for log in logs), strict=True))
    )
    trips = Trips(*map(np.concatenate, zip(*(log.rows[:-2] for log in logs), strict=True)))
    driver_ids = outcomes.driver_ids
    jobs = outcomes.build_jobs(trips)
    driver_jobs = list_driver_jobs(jobs)
    periods = list_working_periods(driver_jobs)
    periods["first_job"] = driver_jobs.index[driver_jobs["previous"] == NONE]
    periods, reused_day_count = _move_to_span(periods, Span.from_spans([log.span for log in logs]), span)
    periods["vehicle"], drivers = pd.factorize(periods["vehicle"], sort=True)
    if len(drivers) > MAX_VEHICLES:
        raise InputError(
            f"{key} gives {len(drivers):,} drivers, and the limit is {MAX_VEHICLES:,}. Split the area."
        )
    first_jobs = (
        periods.sort_values("start_s", kind="stable").groupby("vehicle")["first_job"].first().to_numpy()
    )
    return LoggedFleet(
        compact_ids(driver_ids[drivers]),
        _find_usual_labels(np.concatenate(list(map(_get_labels, logs))), driver_jobs, len(driver_ids))[
            drivers
        ],
        _infer_start_nodes(jobs, trips.keys, driver_jobs, first_jobs, network),
        pd.Series(jobs["size"]).groupby(jobs["vehicle"]).max()[drivers].to_numpy(),
        periods,
        reused_day_count,
    )


def _get_labels(log: RecordedDemand) -> Array:
    """Return each row's vehicle type in `log`: as recorded, or else as its load requires, or else empty."""
    if log.vehicle_types is not None:
        return log.vehicle_types
    return getattr(log.rows.details, "truck_type", np.full(len(log.rows.ids), ""))


def _find_usual_labels(all_labels: Array, driver_jobs: pd.DataFrame, driver_count: int) -> Array:
    labelled = driver_jobs.assign(label=all_labels[driver_jobs.index]).query("label != ''")
    counts = labelled.groupby(["vehicle", "label"]).size().sort_values(kind="stable").reset_index()
    return np.asarray(
        counts.groupby("vehicle")["label"].last().reindex(range(driver_count), fill_value=""), str
    )


def _move_to_span(periods: pd.DataFrame, log_span: Span, span: Span) -> tuple[pd.DataFrame, int]:
    """Return those of `periods` that overlap `span`, in its time, and the number of days that are repeated.

    A day that `log_span` lacks repeats one of its days with the same weekday, or if there is none, any day.
    """
    clock_s = {name: log_span.clock.to_clock_s(periods[name].to_numpy()) for name in ("start_s", "end_s")}
    log_days, days = (
        np.arange(start_s // DAY_S, max(start_s, end_s - 1) // DAY_S + 1)
        for start_s, end_s in (each.clock.to_clock_s(np.array(each.window[1:3])) for each in (log_span, span))
    )
    offset_days = (span.get_date(0) - log_span.get_date(0)).days if span.is_dated and log_span.is_dated else 0
    is_covered = np.isin(days + offset_days, log_days)
    parts = [(np.full(len(periods), is_covered.any()), -offset_days)]
    start_days = (clock_s["start_s"] // DAY_S).clip(log_days[0], log_days[-1])
    for day in days[~is_covered]:
        candidates = log_days[(log_days - offset_days - day) % 7 == 0]
        source_day = (
            candidates[int(day) // 7 % len(candidates)]
            if len(candidates)
            else log_days[int(day) % len(log_days)]
        )
        parts.append((start_days == source_day, day - source_day))
    moved = pd.concat(
        periods[is_used].assign(
            **{
                name: span.to_elapsed_s(times_s[is_used] + shift_days * DAY_S)
                for name, times_s in clock_s.items()
            }
        )
        for is_used, shift_days in parts
    )
    is_in_run = (moved["end_s"] >= span.window.lead_in_start_s) & (
        moved["start_s"] <= span.window.drain_end_s
    )
    return moved[is_in_run].reset_index(drop=True), int((~is_covered).sum())


def _infer_start_nodes(
    jobs: Array, keys: Array, driver_jobs: pd.DataFrame, first_jobs: Array, network: Network
) -> Array:
    """Return for each of `first_jobs` a drop-off that is as far from its pickup as drivers come from.

    To start at the pickup itself would give that job a wait of zero.
    """
    points = network.points
    pickups = jobs["origin"][first_jobs]
    continued = driver_jobs[driver_jobs["previous"] != NONE]
    streams = RandomStreams(0)
    draws = streams.uniform(
        "start candidate", mix_keys(keys[first_jobs, None], np.arange(_START_CANDIDATE_COUNT))
    )
    candidates = np.sort(jobs["destination"])[(draws * len(jobs)).astype(int)]
    # A later shift starts wherever the last one ended. If many do, a first shift must be no better placed, or
    # a short run would give better service than a long one.
    later_period_count = driver_jobs["period"].nunique() - driver_jobs["vehicle"].nunique()
    if later_period_count >= max(_MIN_LATER_PERIOD_COUNT, len(first_jobs) / 4):
        return np.asarray(candidates[:, 0])
    if not len(continued):
        return np.asarray(pickups)
    ends = jobs["destination"][continued["previous"]], jobs["origin"][continued.index]
    gaps_m = compute_distance_m(points[ends[0]], points[ends[1]])
    expected_m = np.quantile(gaps_m, streams.uniform("start distance", keys[first_jobs]))
    errors_m = abs(compute_distance_m(points[candidates], points[pickups, None]) - expected_m[:, None])
    return np.asarray(candidates[np.arange(len(pickups)), errors_m.argmin(axis=1)])
