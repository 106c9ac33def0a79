"""Meal metrics: service to customers, and the work and pay of couriers."""

from typing import cast

import numpy as np
import pandas as pd

from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.services.meals.behaviour import MealInputs, Pay, Reserve
from dispatchlab.sim.log import Log
from dispatchlab.sim.measures import compute_job_metric
from dispatchlab.sim.metrics import (
    Metrics,
    compute_common_metrics,
    compute_measured_driving,
    compute_ratio,
    get_paid_shifts,
    is_early,
    is_late,
)
from dispatchlab.sim.records import DELIVERED

_MEASURES = (
    *("click_to_door_mean_s", "click_to_door_p50_s", "click_to_door_p90_s", "on_time_share"),
    *("promise_mean_s", "lateness_mean_s", "ready_to_pickup_mean_s", "store_wait_mean_s"),
    "early_share",
)


def build_order_table(log: Log) -> pd.DataFrame:
    """Return a row for each measured order in `log`. Times are NaN for those not delivered."""
    jobs = log.jobs[log.measured]
    served = jobs["status"] == DELIVERED
    parking_s = cast(MealInputs, log.inputs).parking_s
    durations = {
        "click_to_door_s": jobs["dropoff_s"] - jobs["requested_s"],
        "promise_s": jobs["due_s"] - jobs["requested_s"],
        "lateness_s": np.maximum(jobs["dropoff_s"] - jobs["due_s"], 0),
        "ready_to_pickup_s": jobs["pickup_s"] - jobs["ready_s"],
        "store_wait_s": np.maximum(jobs["pickup_s"] - jobs["arrived_s"] - parking_s, 0),
    }
    return pd.DataFrame(
        {
            "when": jobs["open_s"],
            "origin": jobs["origin"],
            "served": served,
            "on_time": served & ~is_late(jobs) & ~is_early(jobs),
            "early": is_early(jobs),
            **{name: np.where(served, duration_s, np.nan) for name, duration_s in durations.items()},
        }
    )


def compute_meal_metrics(log: Log, orders: pd.DataFrame, pay: Pay, reserve: Reserve) -> Metrics:
    """Return the metrics of `log`, given its `build_order_table` result `orders` and the `pay` rates.

    The last vehicles of the fleet are the `reserve`.
    """
    fleet = log.inputs.fleet
    regular_count = len(fleet.ids) - reserve.size
    called_in_count = int((fleet.shifts["vehicle"] >= regular_count).sum())
    earned, guarantee_pay = _compute_earnings(log, pay)
    courier_pay = earned + guarantee_pay + called_in_count * reserve.bonus
    common = compute_common_metrics(log, courier_pay)
    return {
        **common,
        **{metric: compute_job_metric(orders, metric) for metric in _MEASURES},
        "vehicles": regular_count,
        "called_in": called_in_count,
        "declines": int(log.jobs["declines"][log.measured].sum()),
        "orders_per_trip": compute_ratio(common["delivered"], _count_trips(log)),
        "orders_per_hour": compute_ratio(common["delivered"], common["vehicle_hours"]),
        "courier_pay": courier_pay,
        "guarantee_pay": guarantee_pay,
    }


def _compute_earnings(log: Log, pay: Pay) -> tuple[float, float]:
    """Return the couriers' total earnings by `pay`, and the total added to reach the hourly guarantee."""
    jobs = log.jobs
    courier_count = len(log.inputs.fleet.ids)
    order_counts = np.bincount(
        jobs["vehicle"][log.measured & (jobs["status"] == DELIVERED)], minlength=courier_count
    )
    km = np.bincount(log.legs["vehicle"], compute_measured_driving(log)[0], courier_count)
    shifts = get_paid_shifts(log)
    hours = np.bincount(shifts["vehicle"], shifts["end_s"] - shifts["start_s"], courier_count) / HOUR_S
    earned = pay.per_order * order_counts + pay.per_km * km
    return float(earned.sum()), float(np.maximum(pay.hourly_guarantee * hours - earned, 0).sum())


def _count_trips(log: Log) -> float:
    """Count the periods in `log` in which a courier is loaded, each by its share of measured orders."""
    delivered = log.jobs["status"] == DELIVERED
    jobs = pd.DataFrame({name: log.jobs[name][delivered] for name in ("vehicle", "pickup_s", "dropoff_s")})
    jobs = jobs.assign(measured=log.measured[delivered]).sort_values(["vehicle", "pickup_s"])
    emptied_s = jobs.groupby("vehicle")["dropoff_s"].cummax().groupby(jobs["vehicle"]).shift()
    trip = (~(jobs["pickup_s"] < emptied_s)).cumsum()
    return float(jobs["measured"].groupby(trip).mean().sum())
