"""One simulation within a study: its parameters, and the summary that is kept of its log."""

import gc
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from dispatchlab.inputs.fleet.staffing import Staffing
from dispatchlab.roads.areas import DemandAreas
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import CpuTimer
from dispatchlab.runtime.errors import InputError, suggest_correction
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.scenarios.runner import ScenarioRunner
from dispatchlab.scenarios.service_builder import ServiceBuilder
from dispatchlab.sim.inputs import Inputs, Window
from dispatchlab.sim.log import Log
from dispatchlab.sim.measures import compute_group_metrics, compute_job_metric, is_job_metric
from dispatchlab.sim.metrics import Metrics
from dispatchlab.sim.records import DELIVERED
from dispatchlab.sim.shifts import compute_mean_concurrency
from dispatchlab.studies.days import Calendar, DailyLog
lazy from dispatchlab.studies.repeatable_days import simulate_repeatable_day

_COLLECTION_INTERVAL_S = 10.0  # Of CPU time. A full collection takes about 0.1 s.
_LAST_PICKUPS_S = 600.0  # Vehicles are still needed for about this long after the last request.


class Experiment(NamedTuple):
    """A live test: the variant's policy takes half of the jobs, and shares the trial's fleet."""

    design: Literal["switchback", "user-split"]
    variant: str
    switch_every_s: float


class Trial(NamedTuple):
    """The parameters of one simulation."""

    variant: str
    replication: int
    staffing: Staffing | None = None
    growth: float = 0.0
    experiment: Experiment | None = None
    settings: str = "{}"  # As JSON, values for `ScenarioRunner.replace_settings`.


class Outcome(NamedTuple):
    """The summary of one trial. Metric names have a service prefix, as in `rides.served_share`."""

    metrics: dict[str, float]
    # By "hour", "area", "arm", "day" or "weekday", and then by metric. "hour by day" and "area by day" have
    # the groups of each day in turn.
    groups: dict[str, dict[str, list[float]]]
    unserved: dict[str, int]  # By reason.
    busy: list[float]  # Vehicles with a job, in the busiest quarter of each of `get_working_hours`.
    cpu_s: float


def get_working_hours(window: Window) -> range:
    """Return the hours in which `window` needs vehicles, counted from midnight of the first day."""
    return range(int(window.lead_in_start_s // HOUR_S), math.ceil((window.end_s + _LAST_PICKUPS_S) / HOUR_S))


@dataclass(frozen=True, eq=False)
class TrialSpec:
    """All that a worker needs to run any trial of a study."""

    runners: Mapping[str, ScenarioRunner]
    lead: str  # The service whose fleet a trial's staffing is for, and whose metrics are broken down.
    metrics: tuple[str, ...]  # Those that the study names.
    areas: DemandAreas | None = None
    by_day: bool = True  # Whether the outcomes of several days have metrics by date and by weekday.
    is_repeatable: bool = False  # Whether batteries may start only as full as the night leaves them.

    def run(self, trial: Trial) -> Outcome:
        """Simulate `trial` and return its outcome."""
        _collect_garbage(time.process_time() // _COLLECTION_INTERVAL_S)
        timer = CpuTimer()
        lead = self.lead
        with timer.measure_block():
            runner = (
                self.runners[trial.variant].scale_demand(trial.growth).apply_staffing(lead, trial.staffing)
            )
            if trial.experiment:
                runner = runner.select_fleet(lead)
                logs = {
                    lead: self._simulate_experiment(
                        runner.builders[lead], trial.experiment, trial.replication
                    )
                }
            elif self.is_repeatable and any(builder.charging for builder in runner.builders.values()):
                logs = simulate_repeatable_day(runner, trial.replication)
            else:
                logs = runner.simulate(trial.replication)
        outcomes_by_service = {
            service: runner.builders[service].compute_outcomes(log) for service, log in logs.items()
        }
        log = logs[lead]
        job_outcomes = outcomes_by_service[lead]
        names = [metric.removeprefix(f"{lead}.") for metric in self.metrics]
        job_metrics = [name for name in names if is_job_metric(job_outcomes, name)]
        groups = {
            kind: self._compute_groups(job_outcomes, job_metrics, *grouping)
            for kind, grouping in self._build_groupings(log, job_outcomes, trial).items()
        }
        if self.by_day and not trial.experiment and (calendar := Calendar.from_runner(runner)):
            groups |= self._compute_day_groups(runner, calendar, logs, outcomes_by_service)
            if self.areas:  # Only a comparison gives intervals for hours and areas.
                groups |= self._compute_groups_by_day(log, calendar, job_outcomes, job_metrics, trial)
        metrics = self._collect_metrics(
            runner, runner.compute_metrics(logs, outcomes_by_service), outcomes_by_service
        )
        return Outcome(
            metrics, groups, _count_unserved(log), _count_busy_vehicles(log.combined_log or log), timer.cpu_s
        )

    def _compute_groups(
        self, job_outcomes: pd.DataFrame, names: list[str], group_indices: Array, group_count: int
    ) -> dict[str, list[float]]:
        return {
            f"{self.lead}.{name}": compute_group_metrics(job_outcomes, name, group_indices, group_count)
            for name in names
        }

    def _compute_day_groups(
        self,
        runner: ScenarioRunner,
        calendar: Calendar,
        logs: Mapping[str, Log],
        outcomes_by_service: Mapping[str, pd.DataFrame],
    ) -> dict[str, dict[str, list[float]]]:
        """Return every metric of `logs` for each date and each weekday of `calendar`."""
        daily_logs = {service: DailyLog.from_log(log, calendar) for service, log in logs.items()}

        @cache  # In a week or less, a weekday is one date.
        def compute_metrics(*day_indices: int) -> Metrics:
            metrics = {}
            outcomes = {}
            for service, log in daily_logs.items():
                metrics[service], outcomes[service] = log.compute_metrics(
                    list(day_indices), runner.builders[service], outcomes_by_service[service]
                )
            return self._collect_metrics(runner, metrics, outcomes, requires_all=False)

        groups = {}
        for kind in ("day", "weekday"):
            if rows := [compute_metrics(*group.day_indices) for group in calendar.list_groups(kind)]:
                groups[kind] = {metric: [row[metric] for row in rows] for metric in rows[0]}
        return groups

    def _compute_groups_by_day(
        self, log: Log, calendar: Calendar, job_outcomes: pd.DataFrame, names: list[str], trial: Trial
    ) -> dict[str, dict[str, list[float]]]:
        """Return the job count and the metrics `names` for each hour and area, on each day of `calendar`."""
        day_indices = calendar.find_day_indices(job_outcomes["when"].to_numpy())
        groups: dict[str, dict[str, list[float]]] = {}
        for day_index in range(len(calendar.dates)):
            outcomes = job_outcomes[day_indices == day_index]
            for kind, (group_indices, group_count) in self._build_groupings(log, outcomes, trial).items():
                metrics = self._compute_groups(outcomes, names, group_indices, group_count)
                metrics[f"{self.lead}.jobs"] = (
                    np.bincount(group_indices, minlength=group_count).astype(float).tolist()
                )
                for metric, values in metrics.items():
                    groups.setdefault(f"{kind} by day", {}).setdefault(metric, []).extend(values)
        return groups

    def _simulate_experiment(self, builder: ServiceBuilder, experiment: Experiment, replication: int) -> Log:
        treatment_builder = self.runners[experiment.variant].builders[self.lead]
        inputs = _assign_arms(builder.build_inputs(replication), experiment)
        return replace(
            builder, trained_models={**treatment_builder.trained_models, **builder.trained_models}
        ).simulate(inputs, [builder.policy_factory(), treatment_builder.policy_factory()])

    def _collect_metrics(
        self,
        runner: ScenarioRunner,
        metrics: dict[str, Metrics],
        outcomes_by_service: Mapping[str, pd.DataFrame],
        requires_all: bool = True,
    ) -> Metrics:
        """Return `metrics` by qualified name, with totals and any other metric that the study names.

        If `requires_all`, one that cannot be computed is an error.
        """
        if len(metrics) > 1:
            metrics["total"] = runner.compute_totals(metrics)
        for service, _, name in (metric.partition(".") for metric in self.metrics):
            if service in metrics and name not in (service_metrics := metrics[service]):
                if service in outcomes_by_service and is_job_metric(outcomes_by_service[service], name):
                    service_metrics[name] = compute_job_metric(outcomes_by_service[service], name)
                elif requires_all:
                    raise InputError(
                        f"study: there is no metric '{service}.{name}'. "
                        f"{suggest_correction(name, service_metrics)} "
                        "Those of rides.app, rides.drivers and fleet.battery need that key on, in every "
                        "variant."
                    )
        return {
            f"{service}.{name}": value
            for service, service_metrics in metrics.items()
            for name, value in service_metrics.items()
        }

    def _build_groupings(
        self, log: Log, job_outcomes: pd.DataFrame, trial: Trial
    ) -> dict[str, tuple[Array, int]]:
        clock_s = log.inputs.clock.to_clock_s(job_outcomes["when"].to_numpy())
        groupings = {"hour": ((clock_s // HOUR_S % 24).astype(np.int8), 24)}
        if self.areas:
            area = self.areas.find_areas(log.inputs.network.points)[job_outcomes["origin"].to_numpy()]
            groupings["area"] = area, len(self.areas.lon)
        if trial.experiment:
            groupings["arm"] = log.jobs["policy_index"][log.measured], 2
        return groupings


@lru_cache(maxsize=1)
def _collect_garbage(period_index: float) -> None:
    """Collect once for each `period_index`. A policy's reference cycle can hold a finished run's arrays."""
    gc.collect()


def _assign_arms(inputs: Inputs, experiment: Experiment) -> Inputs:
    """Return `inputs` with each job assigned to an arm of `experiment`.

    A switchback randomises the order within each pair of periods, and a user-split randomises each job.
    """
    jobs = inputs.jobs.copy()
    if experiment.design == "switchback":
        elapsed_s = jobs["open_s"] - inputs.window.start_s
        pair_indices, is_second_period = np.divmod(
            (elapsed_s // experiment.switch_every_s).astype(np.int64), 2
        )
        jobs["policy_index"] = is_second_period ^ (
            inputs.streams.uniform("switchback", pair_indices.view(np.uint64)) < 0.5
        )
    else:
        jobs["policy_index"] = inputs.streams.uniform("user-split", np.arange(len(jobs))) < 0.5
    return replace(inputs, jobs=jobs)


def _count_unserved(log: Log) -> dict[str, int]:
    counts = np.bincount(log.jobs["reason"][log.measured & (log.jobs["status"] != DELIVERED)])
    return {reason: count for reason, count in zip(log.reasons, counts.tolist(), strict=False) if count}


def _count_busy_vehicles(log: Log) -> list[float]:
    hours = get_working_hours(log.inputs.window)
    edges_s = np.arange(4 * hours.start, 4 * hours.stop + 1) * HOUR_S / 4
    return list(
        compute_mean_concurrency(log.busy_periods["start_s"], log.busy_periods["end_s"], edges_s)
        .reshape(-1, 4)
        .max(axis=1)
        .tolist()
    )
