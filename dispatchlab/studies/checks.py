"""A summary of a scenario's input files, without simulating it or training a model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dispatchlab.inputs.demand.recorded import RecordedDemand, count_rows
from dispatchlab.roads.geometry import compute_distance_m, convert_to_cartesian
from dispatchlab.scenarios.description import describe_scenario
from dispatchlab.scenarios.runner import create_runner
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.scenarios.service_builder import ServiceBuilder
from dispatchlab.sim.state import check_fleet_capacity
from dispatchlab.studies.applicability import check_study_settings


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """The result of checking a scenario."""

    name: str
    demand: pd.DataFrame  # A row for each service: row and job counts, time span and snap distances.
    skipped: pd.DataFrame  # service, reason, rows.
    columns: pd.DataFrame  # service, column, header.
    inputs: dict[str, str]  # Descriptions, as in a report.
    variants: tuple[str, ...]
    format_summary: Callable[[Check], str] | None = None

    def __repr__(self) -> str:
        return self.format_summary(self) if self.format_summary else f"<check of {self.name}>"


def check_scenario(file: ScenarioFile) -> Check:
    """Read the inputs of `file` and of its variants, and return a summary of them."""
    scenario = file.validate()
    runner = create_runner(scenario, may_train=False)
    variants = file.validate_variants(scenario.variants)
    runners = {name: create_runner(variant, [runner], may_train=False) for name, variant in variants.items()}
    check_study_settings(file, scenario.variants, variants, runners, is_sweep=False)
    demands = {service: builder.data.demand for service, builder in runner.builders.items()}
    skipped = [
        (service, *reason_count)
        for service, demand in demands.items()
        for reason_count in count_rows(demand).skipped.items()
    ]
    columns = [
        (service, *pair)
        for service, demand in demands.items()
        for pair in getattr(demand, "headers", {}).items()
    ]
    return Check(
        file.name,
        pd.DataFrame(map(_summarise_demand, runner.builders.values())),
        pd.DataFrame(skipped, columns=["service", "reason", "rows"]),
        pd.DataFrame(columns, columns=["service", "column", "header"]),
        describe_scenario(runner),
        tuple(scenario.variants),
    )


def _summarise_demand(builder: ServiceBuilder) -> dict[str, Any]:
    inputs = builder.build_inputs()
    demand = builder.data.demand
    (midnight, window) = builder.span
    kept_count = np.nan
    snap_distances_m = np.full(1, np.nan)
    row_counts = count_rows(demand)
    if isinstance(demand, RecordedDemand):
        kept_count = len(demand.rows.ids)
        rows = demand.rows
        if demand.zones is None and kept_count:  # Points drawn within zones are already nodes.
            nodes = np.concatenate([rows.origin, rows.destination])
            snap_distances_m = compute_distance_m(
                convert_to_cartesian(demand.lon.ravel(), demand.lat.ravel()), builder.network.points[nodes]
            )
    return {
        "service": builder.service,
        "rows_kept": kept_count,
        "rows_merged": row_counts.merged,
        "rows_outside_window": row_counts.outside_window,
        "rows_skipped": sum(row_counts.skipped.values()),
        "jobs": int((inputs.jobs[inputs.timed_by] >= window.start_s).sum()),
        "too_large": int((~check_fleet_capacity(inputs.jobs, inputs.fleet)).sum()),
        "start": midnight + pd.Timedelta(seconds=window.start_s),
        "end": midnight + pd.Timedelta(seconds=window.end_s),
        **dict(
            zip(
                ("snap_p50_m", "snap_p95_m", "snap_max_m"),
                np.quantile(snap_distances_m, (0.5, 0.95, 1)),
                strict=True,
            )
        ),
    }
