"""The meal settings that a log's outcomes give directly."""

import numpy as np

from dispatchlab.inputs.outcomes.fitting import (
    DirectFit,
    FitSample,
    FittedValue,
    build_job_groups,
    fit_limit,
    fit_transit,
)
from dispatchlab.inputs.outcomes.stage_durations import DurationFit, fit_concurrent_durations, fit_durations
from dispatchlab.inputs.settings import Demand
from dispatchlab.runtime.cache import Array
from dispatchlab.services.meals.behaviour import MAX_KITCHEN_CAPACITY, Couriers, Customers
from dispatchlab.services.meals.preorders import is_preorder

_COUNTER_KEYS = "counter.time", "counter.store_spread", "counter.order_spread"
_TIME_TOLERANCE_S = 2.0  # Two recorded times this close are one instant.
_MIN_CONSTANT_SHARE = 0.4  # Of late couriers. If so many stay equally long, that time is only parking.


def fit_meal_stages(sample: FitSample, fit: DirectFit, settings: Demand) -> None:
    """Add to `fit` the times at stores and doors, from `sample`, the log that `settings` describe."""
    jobs = sample.jobs
    click_to_door_s = jobs["dropoff_s"] - jobs["open_s"]
    fit_limit(sample, fit, "customers.max_click_to_door", click_to_door_s, Customers().max_click_to_door)
    parking_s = _fit_store_times(sample, fit)
    transit_s = jobs["dropoff_s"] - jobs["pickup_s"]
    if stop_rates := fit_transit(sample, fit, settings, transit_s, np.ones(len(jobs))):
        evidence = "the part of the time from pickup to door that is neither driving nor parking"
        fit.set_duration("couriers.collecting", stop_rates[0] - parking_s, evidence)
    if (rows := sample.select_rows(jobs["unloading_s"])) is not None:
        addresses = build_job_groups(sample.demand.rows, sample.demand.span, "destination").take(rows)
        keys = "customers.handover", "customers.address_spread", "customers.handover_spread"
        evidence = f"door to drop-off of {len(rows):,} orders"
        fit.set_distribution(keys, fit_durations(jobs["unloading_s"][rows], addresses), evidence)


def _fit_store_times(sample: FitSample, fit: DirectFit) -> float:
    """Add cooking, parking and the counter to `fit`, as far as `sample` shows them. Return the parking."""
    jobs = sample.jobs
    orders = sample.demand.rows.details
    is_immediate = ~is_preorder(orders.kitchen_s, orders.promise_s)
    cook_s = jobs["requested_s"] + orders.kitchen_s - jobs["open_s"]
    to_pickup_s = jobs["pickup_s"] - jobs["open_s"]
    stay_s = jobs["pickup_s"] - jobs["arrived_s"]
    if (ready_rows := sample.select_rows(cook_s, is_immediate)) is not None:
        cooking = fit_durations(cook_s[ready_rows], sample.groups.take(ready_rows))
        _set_cooking(fit, cooking, f"request to ready of {len(ready_rows):,} orders")

    # A courier with several orders may have waited for another one.
    if (rows := sample.select_rows(stay_s, is_immediate, sample.is_unshared)) is None:
        if ready_rows is None and (rows := sample.select_rows(to_pickup_s, is_immediate)) is not None:
            evidence = f"an upper bound: request to pickup of {len(rows):,} orders"
            _set_cooking(fit, fit_durations(to_pickup_s[rows], sample.groups.take(rows)), evidence)
        return Couriers().parking
    groups = sample.groups.take(rows)
    cook_s, to_pickup_s, stay_s = (times_s[rows] for times_s in (cook_s, to_pickup_s, stay_s))
    evidence = f"arrival and pickup of {len(rows):,} orders"
    parking_s = _find_constant_stay_s(stay_s, to_pickup_s - stay_s - np.nan_to_num(cook_s))
    fit.set_duration("couriers.parking", parking_s or 0, evidence)
    if parking_s is not None:
        if ready_rows is None:
            has_waited = stay_s > parking_s + _TIME_TOLERANCE_S
            _set_cooking(fit, fit_durations(to_pickup_s, groups, has_waited), evidence)
    elif ready_rows is None:
        counter, cooking = fit_concurrent_durations(stay_s, to_pickup_s, groups)
        fit.set_distribution(_COUNTER_KEYS, counter, evidence)
        _set_cooking(fit, cooking, evidence)
    else:
        has_waited = abs(to_pickup_s - cook_s) <= _TIME_TOLERANCE_S
        fit.set_distribution(_COUNTER_KEYS, fit_durations(stay_s, groups, ~has_waited), evidence)
    return parking_s or 0.0


def _find_constant_stay_s(stay_s: Array, lateness_s: Array) -> float | None:
    """Return the time that the couriers with the most `lateness_s` all stay, or None if `stay_s` varies."""
    late_stay_s = np.sort(stay_s[lateness_s >= np.quantile(lateness_s, 0.8)])
    counts = np.searchsorted(late_stay_s, late_stay_s + _TIME_TOLERANCE_S, "right") - np.arange(
        len(late_stay_s)
    )
    is_constant = counts.max() >= _MIN_CONSTANT_SHARE * len(late_stay_s)
    return max(0.0, late_stay_s[counts.argmax() + counts.max() // 2]) if is_constant else None


def _set_cooking(fit: DirectFit, cooking: DurationFit, evidence: str) -> None:
    fit.set_distribution(
        ("kitchens.cook", "kitchens.store_spread", "kitchens.order_spread"), cooking, evidence
    )
    fit.values["kitchens.capacity"] = FittedValue(
        MAX_KITCHEN_CAPACITY, "the fitted times include any queue", True
    )
