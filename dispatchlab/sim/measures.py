"""Metrics that aggregate per-job outcomes, and so are defined for any group of jobs.

An `outcomes` table has a row per job: its requested time `when`, its `origin`, durations such as `wait_s`
(NaN unless it was delivered), and flags such as `served`. Metrics are named after its columns:
`served_share`, `wait_mean_s`, `wait_p90_s` and `wait_within_5min_share`.
"""

import math
import re
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import parse_duration
from dispatchlab.sim.records import TIME_TOLERANCE_S

_METRIC_NAME = re.compile(
    r"(?P<column>[a-z_]+?)_(?:mean_s|p(?P<percentile>\d\d?)_s|"
    r"(?:within_(?P<limit>\d+(?:\.\d+)?(?:s|min|h))_)?share)"
)
# No other metric can be negative. A ride can be faster than the direct drive was predicted to be.
_SIGNED_METRICS = ("profit", "detour", "delay")


def _parse_metric(outcomes: pd.DataFrame, metric: str) -> tuple[Array, Callable[[Array], float]] | None:
    """Return each job's value for `metric` (NaN if excluded) and the statistic, or None if undefined."""
    if not (match := _METRIC_NAME.fullmatch(metric)):
        return None
    is_flag = metric.endswith("_share") and not match["limit"]
    column = match["column"] + ("" if is_flag else "_s")
    if column not in outcomes or is_flag != (outcomes[column].dtype == bool):
        return None
    values = outcomes[column].to_numpy()
    if match["limit"]:
        values = values <= parse_duration(match["limit"]) + TIME_TOLERANCE_S
    statistic = partial(np.percentile, q=int(match["percentile"])) if match["percentile"] else np.mean
    return values.astype(float), statistic


def is_job_metric(outcomes: pd.DataFrame, metric: str) -> bool:
    """Return True if `metric` can be computed from the columns of `outcomes`."""
    return _parse_metric(outcomes.head(0), metric) is not None


def compute_group_metrics(
    outcomes: pd.DataFrame, metric: str, group_indices: Array, group_count: int
) -> list[float]:
    """Return `metric` of `outcomes` for each of `group_count` groups, or NaN for a group with no value.

    `group_indices` has the group of each job.
    """
    definition = _parse_metric(outcomes, metric)
    assert definition is not None, metric
    values, statistic = definition
    is_included = ~np.isnan(values)
    groups = (values[is_included & (group_indices == index)] for index in range(group_count))
    return [float(statistic(group)) if len(group) else math.nan for group in groups]


def compute_job_metric(outcomes: pd.DataFrame, metric: str) -> float:
    """Return `metric` over all jobs of `outcomes`."""
    return compute_group_metrics(outcomes, metric, np.zeros(1), 1)[0]


def get_metric_range(metric: str) -> tuple[float, float]:
    """Return the lowest and the highest value that `metric` can have."""
    if is_share(metric):
        return 0.0, 1.0
    return -math.inf if any(word in metric for word in _SIGNED_METRICS) else 0.0, math.inf


def is_share(metric: str) -> bool:
    """Return True if `metric`, which may be of any kind, ranges from 0 to 1."""
    return metric.endswith(("_share", "_rate", "utilisation", "load_factor", "_soc", "soc_mean"))
