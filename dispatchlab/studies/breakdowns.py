"""One run's service metrics by area, by trip length and by load."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from dispatchlab.roads.areas import DemandAreas
from dispatchlab.runtime.cache import Array
from dispatchlab.sim.log import Log

_LENGTHS_KM = np.array([0, 1, 2, 3, 5, 10, 20, 50, 100, 200, 500, np.inf])
_MAX_LOAD_GROUPS = 12


def summarise_groups(job_outcomes: pd.DataFrame, group_indices: Array, duration_name: str) -> pd.DataFrame:
    """Return a row of metrics for each value in `group_indices`, which labels the rows of `job_outcomes`.

    `duration_name` is the name of the duration column, without its `_s` suffix.
    """
    groups = job_outcomes.groupby(group_indices)
    return pd.DataFrame(
        {
            "jobs": groups.size(),
            "delivered": groups["served"].sum(),
            "served_share": groups["served"].mean(),
            f"{duration_name}_mean_s": groups[f"{duration_name}_s"].mean(),
            f"{duration_name}_p90_s": groups[f"{duration_name}_s"].quantile(0.9),
        }
    )


def summarise_by_area(log: Log, job_outcomes: pd.DataFrame, duration_name: str) -> pd.DataFrame:
    """Return `summarise_groups` of `job_outcomes` and `duration_name` for each origin area in `log`."""
    if not len(origins := job_outcomes["origin"].to_numpy()):
        return pd.DataFrame()
    network = log.inputs.network
    areas = DemandAreas.from_origins(network.lon[origins], network.lat[origins])
    rows = summarise_groups(job_outcomes, areas.find_areas(network.points)[origins], duration_name)
    return pd.DataFrame({"area": areas.names, "lon": areas.lon, "lat": areas.lat}).join(rows, how="inner")


def summarise_by_length(log: Log, job_outcomes: pd.DataFrame, duration_name: str) -> pd.DataFrame:
    """Return `summarise_groups` of `job_outcomes` and `duration_name` for each length band in `log`."""
    band_indices = np.searchsorted(_LENGTHS_KM, log.jobs["direct_m"][log.measured] / 1000, "right") - 1
    bands = pd.DataFrame({"from_km": _LENGTHS_KM[:-1], "to_km": _LENGTHS_KM[1:]})
    return bands.join(summarise_groups(job_outcomes, band_indices, duration_name), how="inner")


def summarise_by_load(
    sizes: Mapping[str, Array], job_outcomes: pd.DataFrame, duration_name: str
) -> pd.DataFrame:
    """Return `summarise_groups` of `job_outcomes` and `duration_name` by load, in each dimension of `sizes`.

    Each distinct load is a group. Where there are many, the groups are zero and the quartiles of the rest.
    """
    tables = []
    for dimension, loads in sizes.items():
        upper_bounds = np.unique(loads)
        if len(upper_bounds) > _MAX_LOAD_GROUPS:
            upper_bounds = np.append(0, np.quantile(loads[loads > 0], (0.25, 0.5, 0.75, 1)))
        group_indices = np.searchsorted(upper_bounds, loads)
        groups = pd.Series(loads).groupby(group_indices)
        bounds = pd.DataFrame({"dimension": dimension, "min_load": groups.min(), "max_load": groups.max()})
        tables.append(bounds.join(summarise_groups(job_outcomes, group_indices, duration_name)))
    return pd.concat(tables, ignore_index=True)
