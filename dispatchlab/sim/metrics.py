"""The metrics common to all services. Shares count all measured jobs; means count the delivered ones."""

import math
from itertools import pairwise

import numpy as np
import pandas as pd

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import DAY_S, HOUR_S
from dispatchlab.sim.log import Log
from dispatchlab.sim.records import DELIVERED, MOVE_LEG, STATUS_NAMES, TIME_TOLERANCE_S
from dispatchlab.sim.shifts import clip_intervals, compute_mean_concurrency, compute_time_on_shift_s

Metrics = dict[str, float]

_ADDITIVE_METRICS = "jobs", "delivered", "vehicle_km", "vehicle_hours", "revenue", "cost", "profit"


def compute_ratio(numerator: float, denominator: float) -> float:
    """Return `numerator` / `denominator`, or NaN if `denominator` is zero."""
    return float(numerator / denominator) if denominator else math.nan


def is_late(jobs: Array) -> Array:
    """Return a mask of the `jobs` that were picked up or dropped off after a limit or a promised time."""
    is_pickup_late = jobs["pickup_s"] > jobs["pickup_by_s"] + 2 * TIME_TOLERANCE_S
    return np.asarray(
        is_pickup_late
        | (jobs["dropoff_s"] > np.minimum(jobs["dropoff_by_s"], jobs["due_s"]) + 2 * TIME_TOLERANCE_S)
    )


def is_early(jobs: Array) -> Array:
    """Return a mask of the `jobs` that were dropped off before their slot opened."""
    return np.asarray(jobs["dropoff_s"] < jobs["dropoff_from_s"] - 2 * TIME_TOLERANCE_S)


def compute_common_metrics(log: Log, pay: float = 0.0) -> Metrics:
    """Return the metrics of `log`. `pay` is added to the fleet's distance and time costs."""
    jobs = log.jobs
    measured = log.measured
    counts = np.bincount(jobs["status"][measured], minlength=len(STATUS_NAMES)).tolist()
    driving_metrics, distance_cost = _compute_driving_metrics(log)
    time_metrics, time_cost = _compute_time_metrics(log)
    expenses = float(log.expenses["amount"][log.expenses["time_s"] >= log.inputs.window.start_s].sum())
    cost = distance_cost + time_cost + pay + expenses
    revenue = float(jobs["fare"][measured & (jobs["status"] == DELIVERED)].sum())
    return {
        "jobs": sum(counts),
        **dict(zip(STATUS_NAMES[DELIVERED:], counts[DELIVERED:], strict=True)),
        "served_share": compute_ratio(counts[DELIVERED], sum(counts)),
        "broken_promises": int((is_late(jobs) & measured).sum()),
        "vehicles": len(log.inputs.fleet.ids),
        **driving_metrics,
        **time_metrics,
        "revenue": revenue,
        "cost": cost,
        "profit": revenue - cost,
        "cost_per_job": compute_ratio(cost, counts[DELIVERED]),
    }


def compute_total_metrics(services: list[Metrics], vehicle_count: int) -> Metrics:
    """Return the combined metrics of `services`, which have `vehicle_count` vehicles in total."""
    total = {name: sum(metrics[name] for metrics in services) for name in _ADDITIVE_METRICS}
    return total | {
        "vehicles": vehicle_count,
        "served_share": compute_ratio(total["delivered"], total["jobs"]),
        "cost_per_job": compute_ratio(total["cost"], total["delivered"]),
    }


def compute_measured_driving(log: Log) -> tuple[Array, Array]:
    """Return the kilometres and the seconds of each leg of `log` that follow the lead-in."""
    legs = log.legs
    start_s = log.inputs.window.start_s
    duration_s = legs["end_s"] - legs["start_s"]
    measured_s = (legs["end_s"] - np.maximum(legs["start_s"], start_s)).clip(min=0)
    measured_share = np.divide(
        measured_s, duration_s, out=1.0 * (legs["start_s"] >= start_s), where=duration_s > 0
    )
    return legs["distance_m"] * measured_share / 1000, measured_s


def _compute_driving_metrics(log: Log) -> tuple[Metrics, float]:
    legs = log.legs
    km, measured_s = compute_measured_driving(log)
    metrics = {
        "vehicle_km": float(km.sum()),
        "empty_km_share": compute_ratio(km[legs["load"] == 0].sum(), km.sum()),
        "rebalancing_km_share": compute_ratio(km[legs["kind"] == MOVE_LEG].sum(), km.sum()),
        "mean_load": compute_ratio((km * legs["load"]).sum(), km.sum()),
        "mean_speed_kph": compute_ratio(km.sum(), measured_s.sum() / HOUR_S),
    }
    return metrics, float((km * log.inputs.fleet.cost_per_km[legs["vehicle"]]).sum())


def _get_work_spans(log: Log) -> Array:
    """Return the busy spells and the legs of moves in `log`, as ENTRY records that may overlap."""
    return np.concatenate([log.busy_periods, log.legs[log.legs["kind"] == MOVE_LEG]])


def get_paid_shifts(log: Log) -> Array:
    """Return the shifts of `log`, over its working window and any work of the vehicle outside it."""
    fleet = log.inputs.fleet
    spans = _get_work_spans(log)
    window = log.inputs.working_window
    paid_from_s = np.full(len(fleet.ids), window.start_s, float)
    paid_until_s = np.full(len(fleet.ids), window.end_s)
    if window.start_s > log.inputs.window.start_s:
        np.minimum.at(paid_from_s, spans["vehicle"], spans["start_s"].clip(log.inputs.window.start_s))
    np.maximum.at(paid_until_s, spans["vehicle"], spans["end_s"])
    vehicles = fleet.shifts["vehicle"]
    return clip_intervals(fleet.shifts, paid_from_s[vehicles], paid_until_s[vehicles])


def _compute_overtime_s(log: Log) -> Array:
    """Return each vehicle's time off shift with a job or on a move, from the window's start."""
    window = log.inputs.window
    shifts = clip_intervals(log.inputs.fleet.shifts, window.start_s, window.drain_end_s)

    def sum_off_shift_s(vehicles: Array, start_s: Array, end_s: Array) -> Array:
        off_shift_s = end_s - start_s - compute_time_on_shift_s(shifts, vehicles, start_s, end_s)
        return np.asarray(off_shift_s * (off_shift_s > 1e-3))

    spans = clip_intervals(_get_work_spans(log), window.start_s, math.inf)
    spans = spans[sum_off_shift_s(spans["vehicle"], spans["start_s"], spans["end_s"]) > 0]
    spans = spans[np.lexsort((spans["start_s"], spans["vehicle"]))]
    vehicles = spans["vehicle"]
    off_shift_s = sum_off_shift_s(vehicles, *_remove_overlaps(vehicles, spans["start_s"], spans["end_s"]))
    return np.bincount(vehicles, off_shift_s, len(log.inputs.fleet.ids))


def compute_paid_time_s(log: Log) -> Array:
    """Return each vehicle's paid time on shift plus its overtime."""
    shifts = get_paid_shifts(log)
    on_shift_s = np.bincount(
        shifts["vehicle"], shifts["end_s"] - shifts["start_s"], len(log.inputs.fleet.ids)
    )
    return np.asarray(on_shift_s + _compute_overtime_s(log))


def _compute_time_metrics(log: Log) -> tuple[Metrics, float]:
    """Return the time metrics and the time cost of `log`.

    Services that share a fleet divide its paid time in proportion to their busy time.
    """
    combined_log = log.combined_log or log
    window = combined_log.inputs.window
    paid_s = compute_paid_time_s(combined_log)
    service_periods, all_periods = (
        clip_intervals(each.busy_periods, window.start_s, math.inf) for each in (log, combined_log)
    )
    service_busy_s, busy_s = (
        float(np.sum(each["end_s"] - each["start_s"])) for each in (service_periods, all_periods)
    )
    share = 1.0 if combined_log is log else service_busy_s / busy_s if busy_s else 0.5
    metrics = {
        "vehicle_hours": share * float(paid_s.sum()) / HOUR_S,
        "overtime_hours": share * float(_compute_overtime_s(combined_log).sum()) / HOUR_S,
        "break_hours": share * _sum_break_time_s(combined_log) / HOUR_S,
        "utilisation": compute_ratio(busy_s, paid_s.sum()),
    }
    fleet = combined_log.inputs.fleet
    fixed_cost = 0.0
    if fleet.cost_per_day is not None and fleet.cost_per_day.any():
        fixed_cost = float(_count_vehicle_days(combined_log) @ fleet.cost_per_day)
    return metrics, share * float(paid_s @ fleet.cost_per_hour) / HOUR_S + share * fixed_cost


def _sum_break_time_s(log: Log) -> float:
    """Return the time of the rostered breaks in `log` that is within paid shifts."""
    breaks = log.taken_breaks
    if not len(breaks):
        return 0.0
    paid_s = compute_time_on_shift_s(
        get_paid_shifts(log), breaks["vehicle"], breaks["start_s"], breaks["end_s"]
    )
    return float(paid_s.sum())


def _count_vehicle_days(log: Log) -> Array:
    """Return the number of the working window's calendar days on which each vehicle of `log` has a shift."""
    inputs = log.inputs
    window = inputs.working_window
    shifts = inputs.fleet.shifts
    vehicle_count = len(inputs.fleet.ids)
    if window.is_single_day:
        return np.bincount(shifts["vehicle"], minlength=vehicle_count).clip(max=1)
    start_s, end_s = inputs.clock.to_clock_s([window.start_s, window.end_s])
    days = np.arange(math.floor(start_s / DAY_S), math.ceil(end_s / DAY_S) + 1)
    day_counts = np.zeros(vehicle_count)
    for day_start_s, day_end_s in pairwise(inputs.clock.to_elapsed_s(days * DAY_S)):
        is_on_day = (shifts["start_s"] < day_end_s) & (shifts["end_s"] > max(day_start_s, window.start_s))
        day_counts[np.unique(shifts["vehicle"][is_on_day])] += 1
    return day_counts


def count_fleet_states(log: Log, edges_s: Array) -> pd.DataFrame:
    """Return the mean number of vehicles of `log` in each state, in each interval between `edges_s`."""

    def count_concurrent(spans: Array) -> Array:
        return compute_mean_concurrency(spans["start_s"], spans["end_s"], edges_s)

    is_picked_up = ~np.isnan(log.jobs["pickup_s"])
    picked_up = {
        name: log.jobs[name][is_picked_up] for name in ("vehicle", "pickup_s", "dropoff_s", "unloading_s")
    }
    unloaded_s = np.nan_to_num(
        picked_up["dropoff_s"] + picked_up["unloading_s"], nan=log.inputs.window.drain_end_s
    )
    carrying = compute_mean_concurrency(
        *_remove_overlaps(picked_up["vehicle"], picked_up["pickup_s"], unloaded_s), edges_s
    )
    busy = count_concurrent(log.busy_periods)
    combined_log = log.combined_log or log
    all_busy = count_concurrent(combined_log.busy_periods)
    # A vehicle that is given a job during a move is busy, though it drives on to the next node.
    moves = combined_log.legs[combined_log.legs["kind"] == MOVE_LEG]
    spans = (
        np.append(combined_log.busy_periods[name], moves[name]) for name in ("vehicle", "start_s", "end_s")
    )
    active = compute_mean_concurrency(*_remove_overlaps(*spans), edges_s)
    moving = (active - all_busy) * (log.legs["kind"] == MOVE_LEG).any()
    idle = count_concurrent(log.inputs.fleet.shifts) - active
    states = {"carrying": carrying, "fetching": busy - carrying, "rebalancing": moving, "idle": idle}
    return pd.DataFrame(states).clip(lower=0)


def _remove_overlaps(vehicles: Array, start_s: Array, end_s: Array) -> tuple[Array, Array]:
    """Return `start_s` and `end_s`, trimmed so that no two intervals of one of `vehicles` overlap."""
    order = np.lexsort((start_s, vehicles))
    # Complex numbers compare by their real part first, so this running maximum restarts at each vehicle.
    latest = np.maximum.accumulate(np.append(-1, (vehicles + 1j * end_s)[order]))[:-1]
    covered_s = np.where(latest.real == vehicles[order], latest.imag, -np.inf)
    return np.maximum(start_s[order], covered_s), np.maximum(end_s[order], covered_s)
