"""A single run of a scenario, and its result."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from dispatchlab.inputs.demand.requirements import get_sizes_by_dimension
from dispatchlab.io.output_directory import FORMAT
from dispatchlab.runtime.compiled import CpuTimer
from dispatchlab.runtime.settings import DAY_S, HOUR_S
from dispatchlab.scenarios.runner import ScenarioRunner
from dispatchlab.scenarios.service_builder import ServiceBuilder
from dispatchlab.sim.local_clock import LocalClock
from dispatchlab.sim.log import Log
from dispatchlab.sim.metrics import count_fleet_states
from dispatchlab.sim.shifts import clip_intervals
from dispatchlab.sim.simulation import Progress
from dispatchlab.studies.backtest import attach_backtest
from dispatchlab.studies.breakdowns import (
    summarise_by_area,
    summarise_by_length,
    summarise_by_load,
    summarise_groups,
)
from dispatchlab.studies.days import summarise_days
from dispatchlab.studies.results import DailyResult, build_common_attributes
lazy from dispatchlab.studies.energy_tables import build_energy_tables

_ID_COLUMNS = ("job_id", "parent_id", "vehicle_id")
_STEPS_S = (60, 120, 300, 600, 900, 1800, 3600, 3 * 3600, DAY_S, 7 * DAY_S)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Run(DailyResult):
    """The result of a single run."""

    KIND = "run"
    PARQUET = ("jobs", "legs", "shifts", "charging")

    metrics: dict[str, Any]
    jobs: pd.DataFrame
    legs: pd.DataFrame
    shifts: pd.DataFrame
    timeline: pd.DataFrame
    by_area: pd.DataFrame
    by_length: pd.DataFrame
    breaks: pd.DataFrame = field(default_factory=pd.DataFrame)
    by_load: pd.DataFrame = field(default_factory=pd.DataFrame)
    # The plug-in policies as the run left them. An instance that was passed in is copied for the run.
    plugins: tuple[Any, ...] = field(default=(), metadata={"stored": False})
    # These four are empty unless a vehicle has a battery.
    charging: pd.DataFrame = field(default_factory=pd.DataFrame)
    batteries: pd.DataFrame = field(default_factory=pd.DataFrame)
    stations: pd.DataFrame = field(default_factory=pd.DataFrame)
    energy_timeline: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def clock(self) -> LocalClock:
        """Converts the run's elapsed times to local clock times."""
        return LocalClock(**self.about.get("clock", {}))


def run_scenario(name: str, runner: ScenarioRunner, progress: Progress | None = None) -> Run:
    """Simulate `runner` once, reporting to `progress`, and return the result, named `name`."""
    timer = CpuTimer()
    builders = runner.builders
    with timer.measure_block():
        logs = runner.simulate(progress=progress)
    # Summaries come first, so that their temporary arrays are freed before the long tables are built.
    summaries = _summarise_logs(runner, logs)
    clock = builders[runner.scenario.service].span.clock
    run = Run(
        metrics={"format": FORMAT, "simulation_cpu_s": timer.cpu_s, **summaries.pop("metrics")},
        jobs=_concatenate_services(
            {service: _build_job_table(builders[service], log) for service, log in logs.items()}
        ),
        legs=_concatenate_services({service: log.build_leg_table() for service, log in logs.items()}),
        shifts=_concatenate_services({owner: _build_shift_table(logs[owner]) for owner in runner.fleets}),
        breaks=_concatenate_services({owner: _build_break_table(logs[owner]) for owner in runner.fleets}),
        plugins=tuple(
            plugin for owner in runner.fleets for plugin in (logs[owner].combined_log or logs[owner]).plugins
        ),
        **summaries,
        **build_common_attributes(Run.KIND, name, runner, runner.scenario.service, clock=clock._asdict()),
    )
    run = attach_backtest(run, runner, runner.scenario.study.confidence, logs)
    return run if len(run.map.roads) or not len(run.jobs) else _drop_unused_nodes(run)


def _build_job_table(builder: ServiceBuilder, log: Log) -> pd.DataFrame:
    """Return the job table of `log` from `builder`, with a column for each extra load dimension."""
    fleet = builder.scenario.section.fleet
    sizes = get_sizes_by_dimension(log.jobs, fleet)
    return builder.build_job_table(log).assign(
        **{f"size_{name}": sizes[name] for name in fleet.extra_dimensions}
    )


def _summarise_loads(builder: ServiceBuilder, log: Log, job_outcomes: pd.DataFrame) -> pd.DataFrame:
    sizes = get_sizes_by_dimension(log.jobs, builder.scenario.section.fleet)
    measured_sizes = {name: loads[log.measured] for name, loads in sizes.items()}
    return summarise_by_load(measured_sizes, job_outcomes, builder.DURATION_COLUMN)


def _drop_unused_nodes(run: Run) -> Run:
    """Return `run`, which has no roads, without the addresses that only the rest of its log has."""
    columns = [table[end] for table in (run.jobs, run.legs) for end in ("origin", "destination")]
    columns += [run.stations["node"]] if len(run.stations) else []
    is_used = pd.Index(run.map.node_ids).isin(pd.concat([*columns, run.shifts["start_node"]]).unique())
    nodes = {name: getattr(run.map, name)[is_used] for name in ("node_ids", "lon", "lat")}
    return replace(run, map=run.map._replace(**nodes))


def _summarise_logs(runner: ScenarioRunner, logs: Mapping[str, Log]) -> dict[str, Any]:
    builders = runner.builders
    job_outcomes = {service: builders[service].compute_outcomes(log) for service, log in logs.items()}
    tables = {
        name: _concatenate_services(
            {
                service: build_table(log, job_outcomes[service], builders[service].DURATION_COLUMN)
                for service, log in logs.items()
            }
        )
        for name, build_table in (
            ("timeline", _build_timeline),
            ("by_area", summarise_by_area),
            ("by_length", summarise_by_length),
        )
    }
    if electric_logs := {service: log for service, log in logs.items() if builders[service].charging}:
        for name, by_service in build_energy_tables(electric_logs, tables["timeline"]).items():
            tables[name] = _concatenate_services(by_service)
    return {
        "metrics": runner.compute_metrics(logs, job_outcomes),
        **tables,
        "by_load": _concatenate_services(
            {
                service: _summarise_loads(builders[service], log, job_outcomes[service])
                for service, log in logs.items()
            }
        ),
        **summarise_days(runner, logs, job_outcomes),
    }


def _concatenate_services(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return `tables` as one, with a service column. Ids become text if any service's ids are text."""
    for service, table in tables.items():
        table.insert(0, "service", service)
    for column in _ID_COLUMNS:
        tables_with_column = [table for table in tables.values() if column in table]
        if len({pd.api.types.is_numeric_dtype(table[column]) for table in tables_with_column}) > 1:
            for table in tables_with_column:
                table[column] = table[column].astype("str")
    return pd.concat(tables.values(), ignore_index=True)


def _build_shift_table(log: Log) -> pd.DataFrame:
    fleet = log.inputs.fleet
    window = (log.combined_log or log).inputs.window
    shifts = clip_intervals(fleet.shifts, window.lead_in_start_s, window.drain_end_s)
    vehicle_indices = shifts["vehicle"]
    return pd.DataFrame(
        {
            "vehicle_id": fleet.ids[vehicle_indices],
            "vehicle_type": fleet.type_names[vehicle_indices],
            "capacity": fleet.capacity[vehicle_indices],
            "start_node": log.inputs.network.node_ids[fleet.start_nodes[vehicle_indices]],
            "start_s": shifts["start_s"],
            "end_s": shifts["end_s"],
        }
    )


def _build_break_table(log: Log) -> pd.DataFrame:
    """Return the breaks in `log` that began before the window, or the fleet's last drive, ended."""
    log = log.combined_log or log
    breaks = log.taken_breaks
    breaks = breaks[breaks["start_s"] < log.legs["end_s"].max(initial=log.inputs.working_window.end_s)]
    times_s = {name: breaks[name] for name in ("due_s", "start_s", "end_s")}
    return pd.DataFrame({"vehicle_id": log.inputs.fleet.ids[breaks["vehicle"]], **times_s})


def _find_timeline_end_s(log: Log) -> float:
    """Return the end of the working window of `log`, or of its last drive if most deliveries are later."""
    inputs = log.inputs
    end_s = inputs.working_window.end_s
    dropoff_s = log.jobs["dropoff_s"]
    is_work_later = (dropoff_s > end_s).sum() > (dropoff_s <= end_s).sum()
    return float(log.legs["end_s"].max(initial=end_s)) if is_work_later or inputs.slot_period_s else end_s


def _build_timeline(log: Log, job_outcomes: pd.DataFrame, duration_name: str) -> pd.DataFrame:
    """Return the demand, durations and fleet states of `log` in at most 100 steps of a round length."""
    window = log.inputs.window._replace(end_s=_find_timeline_end_s(log))
    step_s = next(step_s for step_s in _STEPS_S if window.end_s - window.start_s <= 100 * step_s)
    first_step = math.floor(window.start_s / step_s)
    edges_s = np.arange(first_step, max(math.ceil(window.end_s / step_s), first_step + 1) + 1) * float(step_s)
    if step_s > HOUR_S:  # Long steps follow the clock, so that a day stays a calendar day.
        edges_s[1:-1] = log.inputs.clock.to_elapsed_s(edges_s[1:-1]).clip(window.start_s, edges_s[-1])
        edges_s = np.unique(edges_s)
    step_indices = np.searchsorted(edges_s[1:-1], job_outcomes["when"], "right")
    demand = summarise_groups(job_outcomes, step_indices, duration_name).reindex(range(len(edges_s) - 1))
    demand[["jobs", "delivered"]] = demand[["jobs", "delivered"]].fillna(0).astype(int)
    edges_s[0] = window.start_s
    return pd.concat(
        [
            pd.DataFrame({"start_s": edges_s[:-1], "end_s": edges_s[1:]}),
            demand,
            count_fleet_states(log, edges_s),
        ],
        axis=1,
    )
