"""The search for the smallest daily or weekly roster that meets a capacity study's targets."""

import math
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from dispatchlab.inputs.demand.recorded import RecordedDemand
from dispatchlab.inputs.fleet.staffing import Staffing
from dispatchlab.inputs.settings import MAX_VEHICLES
from dispatchlab.inputs.weekdays import WEEKDAYS
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.studies.days import Calendar
from dispatchlab.studies.plans import StudyPlan
from dispatchlab.studies.rosters import compute_hourly_profile, count_on_shift, find_cheapest_roster
from dispatchlab.studies.sizing import INITIAL_REPLICATIONS, FleetSizeSearch, SizeEvaluation
from dispatchlab.studies.trials import get_working_hours

_WEEK_HOURS = 168
_PROBE_FACTOR = 0.75  # The smaller of the two rosters between which each weekday's need is interpolated.
_SCALE_RANGE = 0.6, 1.25  # Limits the extrapolation from those two.


class SizedRoster(NamedTuple):
    """A roster's confirmed evaluation, and its hourly and shift tables."""

    evaluation: SizeEvaluation
    hourly: pd.DataFrame
    shifts: pd.DataFrame


class _Workload(NamedTuple):
    """The busy vehicles in consecutive `hours` of a period, which is a day or a week from Monday."""

    hours: Array
    busy: Array
    period_hours: int


def size_roster(
    plan: StudyPlan, constant_search: FleetSizeSearch, constant_result: SizeEvaluation
) -> SizedRoster | None:
    """Scale the hourly profile until a roster that covers it meets the targets, and confirm that roster.

    `constant_search` and `constant_result` are those for the fleet of `plan` with no roster. Returns None if
    there is to be no roster.
    """
    rules = plan.settings.roster
    hours, busy, period_hours = workload = _compute_workload(plan, constant_result)
    if not (rules and constant_result.meets_targets and busy.any() and len(hours) > rules.hours[0] + 1):
        return None

    def create_search(profile: Array) -> FleetSizeSearch:
        @cache
        def find_staffing(peak: int) -> Staffing:
            required_counts = _count_required(profile, peak)
            return find_cheapest_roster(required_counts, int(hours[0]), rules.hours, period_hours)

        return replace(constant_search, staffing=find_staffing)

    profile = compute_hourly_profile(busy)
    search = create_search(profile)
    max_size = min(4 * constant_result.size, MAX_VEHICLES * rules.hours[0] // (2 * period_hours))
    initial_size = min(constant_result.size, math.ceil(1.2 * busy.max()))
    if any(search.weekdays.values()):
        peaks = _estimate_weekday_peaks(search.select_service_targets(), initial_size, max_size)
        profile = profile * peaks[hours // 24]
        initial_size = min(math.ceil(profile.max()), max_size)
        profile = profile / profile.max()
        search = create_search(profile)
        candidate = search.select_service_targets().search_sizes(initial_size, max_size, stride=0.03)
    else:
        candidate = search.select_service_targets().find_min_size(initial_size, max_size, stride=0.05)
    evaluation = (
        search.confirm_size(candidate.size, max_size)
        if candidate.meets_targets
        else search.evaluate_sequentially(candidate.size)
    )
    staffing = search.staffing(evaluation.size)
    hourly = _tabulate_hours(workload, _count_required(profile, evaluation.size), staffing)
    return SizedRoster(evaluation, hourly, _tabulate_shifts(staffing))


def _count_required(profile: Array, peak: int) -> list[int]:
    return list(np.ceil(peak * profile).astype(int).tolist())


def _estimate_weekday_peaks(search: FleetSizeSearch, initial_size: int, max_size: int) -> Array:
    """Return for each weekday the size of `search` at which its own targets would just be met.

    Days hardly affect one another, so two sizes give all seven. A weekday with no target of its own gets the
    largest of the others' sizes. A pilot search from `initial_size` up to `max_size` chooses the two.
    """
    high_size = max(2, search.find_pilot_size(initial_size, max_size, stride=0.15))
    low_size = math.floor(_PROBE_FACTOR * high_size)
    replication_count = min(INITIAL_REPLICATIONS, search.replications)
    low, high = (search.evaluate_size(size, replication_count) for size in (low_size, high_size))
    peaks: dict[str, float] = {}
    for requirement, estimate in high.estimates.items():
        margin = requirement.target.compute_margin(estimate.mean)
        slope = (margin - requirement.target.compute_margin(low.estimates[requirement].mean)) / (
            high_size - low_size
        )
        # A few replications estimate a deviation poorly, so both sizes contribute to it.
        half_width = (
            search.predict_half_width(low, requirement) + search.predict_half_width(high, requirement)
        ) / 2
        size = high_size - (margin - half_width) / slope if slope > 0 else high_size
        size = float(np.clip(size, *np.multiply(_SCALE_RANGE, high_size)))
        if requirement.weekday:
            peaks[requirement.weekday] = max(size, peaks.get(requirement.weekday, 0))
    return np.array([peaks.get(weekday, max(peaks.values(), default=high_size)) for weekday in WEEKDAYS])


def _find_roster_start_s(plan: StudyPlan) -> float:
    """Return the first time that a roster for `plan` must cover. Nobody is rostered for a warm-up."""
    demands = (
        builder.data.demand
        for builder in plan.runners[plan.baseline].select_fleet(plan.lead).builders.values()
    )
    return min(
        demand.recorded_start_s
        if isinstance(demand, RecordedDemand)
        else max(demand.span.window.lead_in_start_s, 0)
        for demand in demands
    )


def _compute_workload(plan: StudyPlan, evaluation: SizeEvaluation) -> _Workload:
    """Return the busy vehicles of `plan` in each hour, if `evaluation` had served every job.

    Demand on several dates has a weekly period. An hour that recurs in the run gets its highest value.
    """
    roster_span = plan.baseline_builder.roster_span
    calendar = Calendar.from_runner(plan.runners[plan.baseline])
    period_hours = _WEEK_HOURS if calendar and calendar.weekdays else 24
    elapsed_s = np.array(get_working_hours(roster_span.window)) * HOUR_S
    is_rostered = elapsed_s + HOUR_S > _find_roster_start_s(plan)
    clock_hours = (roster_span.clock.to_clock_s(elapsed_s[is_rostered]) // HOUR_S).astype(int)
    clock_hours += 24 * roster_span.midnight.day_of_week
    busy = np.mean([outcome.busy for outcome in evaluation.outcomes], axis=0)[is_rostered]
    served_share = pd.DataFrame(
        outcome.groups["hour"][plan.qualify_metric("served_share")] for outcome in evaluation.outcomes
    ).mean()
    load = (
        pd.Series(busy / served_share.fillna(1).clip(lower=0.5).to_numpy()[clock_hours % 24])
        .groupby(clock_hours % period_hours)
        .max()
    )
    # A roster needs consecutive hours, including one that the clocks skip.
    hours = np.arange(clock_hours[0], clock_hours[-1] + 1)[:period_hours] % period_hours
    if len(hours) == _WEEK_HOURS:
        hours = np.sort(hours)
    return _Workload(hours, load.reindex(hours, fill_value=0).to_numpy(), period_hours)


def _label_weekday(hour: int, period_hours: int) -> dict[str, str]:
    return {"day": WEEKDAYS[hour // 24]} if period_hours == _WEEK_HOURS else {}


def _tabulate_hours(workload: _Workload, required_counts: list[int], staffing: Staffing) -> pd.DataFrame:
    return pd.DataFrame(
        {
            **_label_weekday(hour, workload.period_hours),
            "hour": hour % 24,
            "busy": busy,
            "needed": required_count,
            "on_shift": count_on_shift(staffing, hour),
        }
        for hour, busy, required_count in zip(
            workload.hours.tolist(), workload.busy, required_counts, strict=True
        )
    )


def _tabulate_shifts(staffing: Staffing) -> pd.DataFrame:
    return pd.DataFrame(
        {
            **_label_weekday(start, staffing.period_hours),
            "start": f"{start % 24:02}:00",
            "end": f"{(start + length) % 24:02}:00",
            "hours": length,
            "vehicles": count,
        }
        for start, length, count in staffing.shifts
    )
