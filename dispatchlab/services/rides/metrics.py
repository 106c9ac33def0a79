"""Ride metrics: service to riders, and the acceptance and earnings of drivers."""

import math

import numpy as np
import pandas as pd

from dispatchlab.inputs.outcomes.driver_activity import find_shared_jobs
from dispatchlab.roads.areas import DemandAreas
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.services.rides.hooks import REFUSALS
from dispatchlab.sim.log import Log
from dispatchlab.sim.measures import compute_job_metric
from dispatchlab.sim.metrics import (
    Metrics,
    compute_common_metrics,
    compute_paid_time_s,
    compute_ratio,
    is_late,
)
from dispatchlab.sim.records import CANCELLED, DELIVERED, TIME_TOLERANCE_S
from dispatchlab.sim.walking import compute_door_arrival_s

_MEASURES = (
    *("wait_mean_s", "wait_p50_s", "wait_p90_s", "wait_p95_s", "wait_within_5min_share"),
    *("detour_mean_s", "delay_mean_s", "pooled_share", "on_time_share", "quote_error_mean_s"),
    *("walk_mean_s", "trip_mean_s", "refused_share", "surged_share"),
)
_APP_MEASURES = ("guess_shown_share", "ordering_mean_s", "open_to_pickup_mean_s")


def build_rider_table(log: Log) -> pd.DataFrame:
    """Return a row for each measured rider in `log`. Times are NaN for those not delivered."""
    jobs = log.jobs
    delivered = jobs["status"] == DELIVERED
    wait_s = np.where(delivered, jobs["pickup_s"] - jobs["ready_s"], np.nan)
    detour_s = jobs["dropoff_s"] - jobs["pickup_s"] - jobs["loading_s"] - log.direct_s
    detour_s[np.abs(detour_s) < TIME_TOLERANCE_S] = 0
    walks = log.walks
    requests = log.inputs.jobs if len(walks) else jobs  # From door to door.
    walk_s = walks["pickup_walk_s"] + walks["dropoff_walk_s"] if len(walks) else 0.0
    arrival_s = compute_door_arrival_s(jobs, walks)
    columns = {
        "when": jobs["ready_s"],
        "origin": requests["origin"],
        "served": delivered,
        "wait_s": wait_s,
        "detour_s": detour_s,
        "delay_s": arrival_s
        - log.inputs.network.compute_arrival_s(jobs["ready_s"], requests["direct_base_s"]),
        "walk_s": np.where(delivered, walk_s, np.nan),
        "trip_s": arrival_s - jobs["ready_s"],
        "refused": np.isin(log.reasons, REFUSALS)[jobs["reason"]],
        "surged": jobs["fare"] > log.inputs.jobs["fare"],
        "pooled": find_shared_jobs(jobs),
        "on_time": delivered & ~is_late(jobs),
        "quote_error_s": np.where(
            delivered, abs(jobs["pickup_s"] - jobs["quoted_pickup_s"]).round(6), np.nan
        ),
    }
    if (window_s := getattr(log.inputs, "confirmed_window_s", None)) is not None:
        is_confirmed = ~np.isnan(jobs["confirmed_from_s"])
        is_kept = jobs["pickup_s"] <= jobs["confirmed_from_s"] + window_s + 2 * TIME_TOLERANCE_S
        columns["confirmed"] = is_confirmed
        columns["broken_confirmation"] = is_confirmed & ~is_kept & (jobs["status"] != CANCELLED)
    if ordering := getattr(log.inputs, "ordering", None):
        columns |= {"guess_shown": ordering.guess_shown, "guess_right": ordering.guess_right}
        columns |= {
            "ordering_s": np.where(delivered, ordering.ordering_s, np.nan),
            "open_to_pickup_s": ordering.ordering_s + wait_s,
        }
    return pd.DataFrame({name: column[log.measured] for name, column in columns.items()})


def compute_ride_metrics(log: Log, riders: pd.DataFrame, commission: float) -> Metrics:
    """Return the metrics of `log`, given its `build_rider_table` result `riders` and the `commission`."""
    common = compute_common_metrics(log)
    delivered = log.measured & (log.jobs["status"] == DELIVERED)
    metrics = {
        **common,
        **{metric: compute_job_metric(riders, metric) for metric in _MEASURES},
        **_compute_equity_metrics(log, riders),
        "outside_area_requests": int((log.inputs.outside_area_s >= log.inputs.window.start_s).sum()),
        "surge_mean": compute_ratio(common["revenue"], log.inputs.jobs["fare"][delivered].sum()),
        **_compute_earnings_metrics(log.combined_log or log, commission),
    }
    if "confirmed" in riders:
        metrics["confirmed_share"] = compute_ratio(riders["confirmed"].sum(), len(riders))
        metrics["broken_confirmations"] = int(riders["broken_confirmation"].sum())
    if log.records:
        metrics["acceptance_rate"] = compute_ratio(
            log.records.accepted[log.records.measured].sum(), log.records.measured.sum()
        )
    if "guess_shown" in riders:
        metrics |= {metric: compute_job_metric(riders, metric) for metric in _APP_MEASURES}
        metrics["guess_right_rate"] = compute_ratio(riders["guess_right"].sum(), riders["guess_shown"].sum())
    return metrics


def _compute_equity_metrics(log: Log, riders: pd.DataFrame) -> Metrics:
    """Return the served shares of the worst-served area and of the longest quarter of trips."""
    served = riders["served"].to_numpy()
    length_m = log.jobs["direct_m"][log.measured]
    if not len(served):
        return dict.fromkeys(("worst_area_served_share", "long_trip_served_share"), math.nan)
    network = log.inputs.network
    origins = riders["origin"].to_numpy()
    areas = DemandAreas.from_origins(network.lon[origins], network.lat[origins])
    nodes, node_indices = np.unique(origins, return_inverse=True)
    area_indices = areas.find_areas(network.points[nodes])[node_indices]
    counts = np.bincount(area_indices)
    return {
        "worst_area_served_share": float(
            (np.bincount(area_indices, served)[counts > 0] / counts[counts > 0]).min()
        ),
        "long_trip_served_share": float(served[length_m >= np.quantile(length_m, 0.75)].mean()),
    }


def _compute_earnings_metrics(log: Log, commission: float) -> Metrics:
    """Return hourly earnings, with drivers weighted by paid hours so that short shifts are no outliers."""
    is_paid = log.measured & (log.jobs["status"] == DELIVERED)
    hours = compute_paid_time_s(log) / HOUR_S
    fares = np.bincount(log.jobs["vehicle"][is_paid], log.jobs["fare"][is_paid], len(hours))
    earned = fares[hours > 0] * (1 - commission)
    hours = hours[hours > 0]
    rates = earned / hours
    low, high = (
        np.quantile(rates, (0.1, 0.9), weights=hours, method="inverted_cdf")
        if len(hours)
        else (math.nan,) * 2
    )
    order = np.argsort(rates)
    lorenz = np.cumsum(earned[order]) - earned[order] / 2
    return {
        "earnings_per_hour": compute_ratio(earned.sum(), hours.sum()),
        "earnings_p10_per_hour": float(low),
        "earnings_p90_per_hour": float(high),
        "earnings_gini": 1 - 2 * compute_ratio(float(lorenz @ hours[order]), earned.sum() * hours.sum()),
    }
