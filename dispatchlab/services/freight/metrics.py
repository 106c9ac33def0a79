"""Freight metrics: service quality for shippers, and truck utilisation."""

from typing import cast

import numpy as np
import pandas as pd

from dispatchlab.runtime.cache import Array
from dispatchlab.services.freight.loads import FreightInputs
from dispatchlab.sim.log import Log
from dispatchlab.sim.measures import compute_job_metric
from dispatchlab.sim.metrics import (
    Metrics,
    compute_common_metrics,
    compute_measured_driving,
    compute_ratio,
    is_early,
)
from dispatchlab.sim.records import DELIVERED, NONE, TIME_TOLERANCE_S

PUSH_METRICS = ("trucks_pushed", "trucks_hired", "push_take_rate")
_MEASURES = (
    "time_to_fill_mean_s",
    "time_to_fill_p90_s",
    "on_time_share",
    "early_share",
    "lateness_mean_s",
    "dock_wait_mean_s",
)


def compute_arrival_times_s(log: Log) -> tuple[Array, Array]:
    """Return when the truck of each job in `log` arrived for it at the pickup site and the drop-off site."""
    jobs = log.jobs
    if log.records is None:  # A user's log has no legs.
        return jobs["arrived_s"], jobs["dropoff_s"] - jobs["dropoff_approach_s"]

    def find_arrival_s(stop_s: Array, since_s: Array) -> Array:
        end_s = log.get_last_leg_field(
            "end_s", jobs["vehicle"], np.nan_to_num(stop_s + TIME_TOLERANCE_S), -np.inf
        )
        return np.where(np.isnan(stop_s), np.nan, np.maximum(end_s, since_s))

    loaded_s = jobs["pickup_s"] + jobs["loading_s"]
    return find_arrival_s(jobs["pickup_s"], jobs["assigned_s"]), find_arrival_s(jobs["dropoff_s"], loaded_s)


def compute_job_outcomes(log: Log) -> pd.DataFrame:
    """Return a row for each measured job in `log`, with its outcome and durations."""
    jobs = log.jobs[log.measured]
    measured = log.measured
    served = jobs["status"] == DELIVERED
    (at_pickup_s, at_dropoff_s) = (times_s[measured] for times_s in compute_arrival_times_s(log))
    is_late_pickup = at_pickup_s > jobs["pickup_by_s"] + TIME_TOLERANCE_S
    durations = {
        "time_to_fill_s": jobs["assigned_s"] - jobs["requested_s"],
        "lateness_s": np.maximum(at_dropoff_s - jobs["due_s"], 0),
        "dock_wait_s": log.records.waited_s[measured].sum(axis=1) if log.records else np.nan,
    }
    return pd.DataFrame(
        {
            "when": jobs[log.inputs.timed_by],
            "origin": jobs["origin"],
            "served": served,
            "filled": jobs["vehicle"] != NONE,
            "on_time": (at_dropoff_s <= jobs["due_s"] + TIME_TOLERANCE_S) & ~is_late_pickup & ~is_early(jobs),
            "early": is_early(jobs),
            "late_pickup": is_late_pickup,
            **{name: np.where(served, duration_s, np.nan) for name, duration_s in durations.items()},
        }
    )


def compute_freight_metrics(log: Log, outcomes: pd.DataFrame) -> Metrics:
    """Return the metrics of `log`, given the `outcomes` from `compute_job_outcomes`."""
    common = compute_common_metrics(log)
    load = cast(FreightInputs, log.inputs).parts.load[log.measured]
    pushes = log.records.pushes
    hired = pushes["hired"].to_numpy()[log.measured[pushes["job"].to_numpy()]]
    delivered = log.jobs[log.measured & (log.jobs["status"] == DELIVERED)]
    tonne_km = float((delivered["size"] * delivered["direct_m"]).sum()) / 1000
    laden_km = compute_measured_driving(log)[0] * (log.legs["load"] > 0)
    capacity = log.inputs.fleet.capacity[log.legs["vehicle"]]
    return {
        **common,
        **{metric: compute_job_metric(outcomes, metric) for metric in _MEASURES},
        "broken_promises": int((outcomes["late_pickup"] | (outcomes["served"] & ~outcomes["on_time"])).sum()),
        "loads": len(np.unique(load)),
        "fill_rate": compute_job_metric(outcomes, "filled_share"),
        "trucks_pushed": len(hired),
        "trucks_hired": int(hired.sum()),
        "push_take_rate": compute_ratio(hired.sum(), len(hired)),
        "total_lateness_s": float(outcomes["lateness_s"].groupby(load).max().sum()),
        "load_factor": compute_ratio((laden_km * log.legs["load"]).sum(), (laden_km * capacity).sum()),
        "tonne_km": tonne_km,
        "cost_per_tonne_km": compute_ratio(common["cost"], tonne_km),
    }
