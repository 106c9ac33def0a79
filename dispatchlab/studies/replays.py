"""Replays of a log's own requests, and their comparison with what the log records."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self, cast

import numpy as np
import pandas as pd

from dispatchlab.inputs.demand.recorded import RecordedDemand
from dispatchlab.roads.areas import DemandAreas
from dispatchlab.runtime.cache import Array, compute_digest
from dispatchlab.runtime.compiled import CpuTimer
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import DAY_S, HOUR_S
from dispatchlab.scenarios.runner import ScenarioRunner
from dispatchlab.scenarios.service_builder import ServiceBuilder
from dispatchlab.sim.log import Log
from dispatchlab.sim.measures import compute_group_metrics
from dispatchlab.sim.records import DELIVERED, NONE, REJECTED, UNFINISHED
from dispatchlab.studies.backtest_metrics import (
    DIAGNOSTIC_METRICS,
    JOBS_PER_DRIVER_HOUR,
    TESTED_METRICS,
    TestedMetric,
)
from dispatchlab.studies.recorded_log import build_recorded_log, find_log_rows, tabulate_stages
from dispatchlab.studies.trials import Outcome, Trial, TrialSpec

type Measurements = dict[str, dict[str, list[float]]]  # By grouping, and then by qualified metric.

_MIN_DAYS_AS_BLOCKS = 5  # With fewer days, hours are the independent units of an interval.
_MAX_BLOCK_COUNT = 30


def list_testable_services(runner: ScenarioRunner) -> list[str]:
    """Return the services of `runner` whose log has outcomes."""
    demands = {service: builder.data.demand for service, builder in runner.builders.items()}
    return [service for service, demand in demands.items() if getattr(demand, "has_outcomes", False)]


def require_testable_services(runner: ScenarioRunner, source_name: str) -> list[str]:
    """Return `list_testable_services` of `runner`, or raise InputError for `source_name` if none."""
    if services := list_testable_services(runner):
        return services
    key = runner.scenario.section.demand.KEY
    demand = runner.builders[runner.scenario.service].data.demand
    cause = f"{key} is not a log"
    if isinstance(demand, RecordedDemand):
        cause = f"{key}.file has only the columns {', '.join(demand.headers)}"
        if demand.time_resolution_s:
            cause = f"the times in {key}.file are rounded to {demand.time_resolution_s / 60:g} minutes"
    raise InputError(
        f"{source_name} has no recorded outcomes to test against: {cause}. A log needs request_time, and "
        "pickup_time or dropoff_time. It should also have status, driver_id, assigned_time, at_store_time "
        f"and vehicle_type. Name other headers in {key}.columns."
    )


def prepare_replay(runner: ScenarioRunner, replication: int, values: Mapping[str, object]) -> ScenarioRunner:
    """Return `runner` with `values` by dotted key, at the log's own demand and the seed of `replication`."""
    seed = runner.scenario.seed
    scales = {f"{service}.demand.scale": 1 for service in list_testable_services(runner)}
    seed = int(compute_digest(seed, replication)[:12], 16) if replication else seed
    return runner.replace_settings({**values, **scales, "seed": seed})


@dataclass(frozen=True, eq=False)
class ReplayTest:
    """The recorded jobs of one service that replays are compared with."""

    service: str
    recorded: pd.DataFrame  # From `tabulate_stages`, with the row of the log and the groups of each job.
    is_recorded: pd.DataFrame  # For each of those jobs and each JOB field: False if the log lacks it.
    areas: DemandAreas
    recorded_events: list[str]

    @classmethod
    def create(cls, builder: ServiceBuilder, is_tested: Array | None = None) -> Self:
        """Return the test of `builder`, which replays its log, on the rows that `is_tested` marks, or all."""
        demand = cast(RecordedDemand, builder.data.demand)
        assert demand.outcomes
        events = demand.outcomes.recorded_events
        log = build_recorded_log(demand, builder.build_inputs())
        jobs = log.jobs[log.measured]
        rows = find_log_rows(demand, log.inputs)[log.measured]
        table = tabulate_stages(builder, log, events)
        network = builder.network
        areas = DemandAreas.from_origins(network.lon[jobs["origin"]], network.lat[jobs["origin"]])
        days, clock_s = np.divmod(builder.span.clock.to_clock_s(table["when"].to_numpy()), DAY_S)
        hours = clock_s // HOUR_S
        has_day_blocks = len(np.unique(days)) >= _MIN_DAYS_AS_BLOCKS
        table = table.assign(
            key=demand.rows.keys[rows],
            overall=0,
            hour=hours,
            weekday=(builder.span.midnight.day_of_week + days) % 7,
            area=areas.find_areas(network.points[jobs["origin"]]),
            block=(days if has_day_blocks else 24 * days + hours) % _MAX_BLOCK_COUNT,
        )
        has_field = {name: np.isfinite(jobs[name]) for name in (*events, "due_s")}
        has_field["vehicle"] = jobs["vehicle"] != NONE
        # Where every unserved job is called cancelled, that word covers the platform's refusals too.
        if (jobs["status"] == REJECTED).any() and not (jobs["status"] == UNFINISHED).any():
            has_field["status"] = np.ones(len(jobs), bool)
        is_unserved = jobs["status"] != DELIVERED
        is_recorded = pd.DataFrame(
            {name: is_known | is_unserved for name, is_known in has_field.items() if is_known.any()},
            table.index,
        )
        is_kept = (
            (rows != NONE)
            & ~demand.is_scheduled_by_outcome[rows]
            & (True if is_tested is None else is_tested[rows])
        )
        return cls(builder.service, table[is_kept], is_recorded[is_kept], areas, events)

    def list_metrics(self, with_diagnostics: bool = False) -> dict[str, TestedMetric]:
        """Return by qualified name the metrics that the log can give. `with_diagnostics` adds those too."""
        metrics = (*TESTED_METRICS[self.service], *DIAGNOSTIC_METRICS * with_diagnostics)
        available = [metric for metric in metrics if set(metric.fields) <= set(self.is_recorded)]
        durations = [metric for metric in available if metric.fields in (("pickup_s",), ("dropoff_s",))]
        if durations and not any(metric.is_headline for metric in durations):
            available[available.index(durations[0])] = durations[0]._replace(is_headline=True)
        return {f"{self.service}.{metric.name}": metric for metric in available}

    @cached_property
    def grouped_metrics(self) -> list[str]:
        """The qualified names of the metrics that are broken down: the served share and one duration."""
        return [name for name in self.list_metrics() if name.endswith(("served_share", "_mean_s"))][:2]

    @cached_property
    def job_duration_s(self) -> float:
        """The mean time from request to the last recorded stop."""
        return float(np.nan_to_num(self.recorded[["to_pickup_s", "to_dropoff_s"]].mean().max()))

    def measure_log(self, builder: ServiceBuilder, log: Log) -> Measurements:
        """Return the metrics of `log`, which `builder` simulated, over the jobs of this test."""
        return self.measure_table(tabulate_stages(builder, log, self.recorded_events))

    def measure_table(self, table: pd.DataFrame) -> Measurements:
        """Return the metrics of `table`, from `tabulate_stages`, in each group of each grouping."""
        rows = self.recorded.index.get_indexer(table.index)
        table = table[rows != NONE]
        rows = rows[rows != NONE]
        measurements: Measurements = {grouping: {} for grouping in GROUP_COUNTS}
        for name, metric in self.list_metrics(with_diagnostics=True).items():
            is_known = self.is_recorded[list(metric.fields)].all(axis=1).to_numpy()[rows]
            for grouping, group_count in GROUP_COUNTS.items():
                if grouping in ("overall", "block") or name in self.grouped_metrics:
                    groups = np.where(is_known, self.recorded[grouping].to_numpy()[rows], NONE)
                    measurements[grouping][name] = _compute_metric(table, metric.name, groups, group_count)
        return measurements


GROUP_COUNTS = {"overall": 1, "block": _MAX_BLOCK_COUNT, "hour": 24, "weekday": 7, "area": 16}


def _compute_metric(table: pd.DataFrame, metric: str, groups: Array, group_count: int) -> list[float]:
    if metric != JOBS_PER_DRIVER_HOUR:
        return compute_group_metrics(table, metric, groups, group_count)
    times_s = compute_group_metrics(table, "driver_time_mean_s", groups, group_count)
    return [HOUR_S / time_s if time_s > 0 else math.nan for time_s in times_s]


@dataclass(frozen=True, eq=False)
class ReplaySpec(TrialSpec):
    """Trials that replay a log. `tests` has, for each variant, what its outcomes are measured on."""

    tests: Mapping[str, Sequence[ReplayTest]] = field(default_factory=dict)

    def run(self, trial: Trial) -> Outcome:
        """Simulate `trial`, and return an outcome whose `groups` are its measurements."""
        timer = CpuTimer()
        with timer.measure_block():
            runner = prepare_replay(
                self.runners[trial.variant], trial.replication, json.loads(trial.settings)
            )
            logs = runner.simulate()
        groups = measure_logs(self.tests[trial.variant], runner, logs)
        return Outcome(metrics={}, groups=groups, unserved={}, busy=[], cpu_s=timer.cpu_s)


def measure_logs(
    tests: Sequence[ReplayTest], runner: ScenarioRunner, logs: Mapping[str, Log]
) -> Measurements:
    """Return the measurements of all `tests` on the `logs` of `runner`."""
    by_service = [test.measure_log(runner.builders[test.service], logs[test.service]) for test in tests]
    return {
        grouping: {name: values for each in by_service for name, values in each[grouping].items()}
        for grouping in GROUP_COUNTS
    }


def average_measurements(replays: Sequence[Measurements], grouping: str, metric: str) -> Array:
    """Return the mean over `replays` of `metric` in each group of `grouping`, ignoring NaN."""
    return np.asarray(pd.DataFrame([replay[grouping][metric] for replay in replays], dtype=float).mean())
