"""The back-test: recorded against simulated outcomes, overall and by hour, weekday and area."""

import calendar
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from dispatchlab.inputs.demand.recorded import RecordedDemand
from dispatchlab.inputs.outcomes.fitting import is_in_sample
from dispatchlab.runtime.cache import Array
from dispatchlab.scenarios.runner import ScenarioRunner, create_runner
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.sim.log import Log
from dispatchlab.sim.measures import is_share
from dispatchlab.studies.plans import StudyPlan
from dispatchlab.studies.replays import (
    GROUP_COUNTS,
    Measurements,
    ReplaySpec,
    ReplayTest,
    average_measurements,
    list_testable_services,
    measure_logs,
    prepare_replay,
    require_testable_services,
)
from dispatchlab.studies.results import Result
from dispatchlab.studies.statistics import clip_bounds, compute_half_width, correct_confidence
from dispatchlab.studies.trial_runner import TrialRunner
from dispatchlab.studies.trials import Trial

BASELINE = "scenario"
# How the tested jobs relate to those that the model was fitted to.
SAME_JOBS, CALIBRATED_JOBS, CROSS_FITTED, HELD_OUT = (
    "same jobs",
    "calibrated jobs",
    "cross-fitted",
    "held out",
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Backtest(Result):
    """The result of a back-test."""

    KIND = "backtest"

    by_hour: pd.DataFrame
    by_weekday: pd.DataFrame
    by_area: pd.DataFrame


@dataclass(frozen=True, eq=False)
class ReplayPlan(StudyPlan):
    """A study that replays logs. `tests` has, for each variant, the recorded jobs that it is measured on."""

    tests: dict[str, list[ReplayTest]]

    def create_trial_spec(self, by_area: bool) -> ReplaySpec:
        return ReplaySpec(self.runners, self.lead, ("replay",), tests=self.tests)


def get_row_keys(runner: ScenarioRunner, service: str) -> Array:
    """Return the key of each row of the log of `service` in `runner`."""
    return cast(RecordedDemand, runner.builders[service].data.demand).rows.keys


def find_fitted_rows(runner: ScenarioRunner, service: str) -> Array:
    """Return a mask of the measured rows of the log of `service` that `runner` was fitted to."""
    data = runner.builders[service].data
    rows = cast(RecordedDemand, data.demand).rows
    return np.asarray(
        np.isin(rows.keys, data.fit.job_keys) & (rows.ready_s >= data.demand.span.window.start_s)
    )


def create_tests(runner: ScenarioRunner, is_tested: Mapping[str, Array | None]) -> list[ReplayTest]:
    """Return a test of `runner` for each service in `is_tested`, on the rows that it marks, or on all."""
    builders = prepare_replay(runner, 0, {}).builders
    return [ReplayTest.create(builders[service], mask) for service, mask in is_tested.items()]


def plan_backtest(file: ScenarioFile) -> ReplayPlan:
    """Return the plan of a back-test of `file`.

    If the model is fitted to the tested jobs, each half of them is simulated in a world fitted to the other.
    """
    scenario = file.validate()
    runner = create_runner(scenario)
    services = require_testable_services(runner, file.source_name)
    runners = {BASELINE: runner}
    tests = {BASELINE: create_tests(runner, dict.fromkeys(services))}
    if any(find_fitted_rows(runner, service).any() for service in services):
        samples = {service: getattr(scenario, service).demand.fit.sample for service in services}
        for fold in range(2):
            overrides = {}
            is_tested: dict[str, Array | None] = {}
            for service, (low, high) in samples.items():
                middle = (low + high) / 2
                overrides[f"{service}.demand.fit.sample"] = ((low, middle), (middle, high))[fold]
                is_tested[service] = is_in_sample(
                    get_row_keys(runner, service), ((middle, 1), (0, middle))[fold]
                )
            name = f"fold {fold + 1}"
            runners[name] = create_runner(file.apply_overrides(overrides, file.source_name).validate())
            tests[name] = create_tests(runners[name], is_tested)
    return ReplayPlan(file, scenario.study, {}, runners, services[0], tests)


def run_backtest(plan: ReplayPlan, trial_runner: TrialRunner) -> Backtest:
    """Replay the logs of `plan` with `trial_runner`, and compare the outcomes with the recorded ones."""
    folds = [name for name in plan.runners if name != BASELINE]
    replication_count = math.ceil(plan.settings.replications / max(len(folds), 1))
    trials = [Trial(name, index) for index in range(replication_count) for name in folds or [BASELINE]]
    replays = [outcome.groups for outcome in trial_runner.run_trials(trials)]
    basis = CROSS_FITTED if folds else HELD_OUT
    if folds and plan.baseline_builder.scenario.section.demand.fit.file is not None:
        basis = CALIBRATED_JOBS
    return Backtest(**build_backtest_attributes(plan, Backtest.KIND, trial_runner, replays, basis))


def build_backtest_attributes(
    plan: ReplayPlan,
    kind: str,
    trial_runner: TrialRunner,
    replays: Sequence[Measurements],
    basis: str,
    **details: object,
) -> dict[str, Any]:
    """Return the attributes of a result of `kind`, which compares `replays` with the baseline of `plan`.

    `basis` says how the tested jobs relate to the fit. `about` gets `details`, and counts from
    `trial_runner`.
    """
    tests = plan.tests[BASELINE]
    confidence = plan.settings.confidence
    baseline_plan = replace(plan, runners={BASELINE: plan.runners[BASELINE]})
    attributes = baseline_plan.build_result_attributes(
        kind, trial_runner, replications=len(replays), backtest=_describe_tests(tests, basis), **details
    )
    return attributes | {
        "backtest": tabulate_backtest(tests, replays, confidence),
        **{
            f"by_{grouping}": pd.DataFrame(
                row for test in tests for row in _compare_groups(test, replays, grouping, confidence)
            )
            for grouping in ("hour", "weekday", "area")
        },
    }


def attach_backtest[Kind: Result](
    result: Kind, runner: ScenarioRunner, confidence: float, logs: Mapping[str, Log] | None = None
) -> Kind:
    """Return `result` with the back-test of one replay of `runner`, if a log of it has outcomes.

    `logs` are those of a single run, which serve as the replay unless its demand is scaled.
    """
    if not (services := list_testable_services(runner)):
        return result
    replay_runner = prepare_replay(runner, 0, {})
    if logs is None or any(getattr(runner.scenario, service).demand.scale != 1 for service in services):
        logs = replay_runner.simulate()
    tests = create_tests(runner, dict.fromkeys(services))
    basis = SAME_JOBS if any(find_fitted_rows(runner, service).any() for service in services) else HELD_OUT
    return replace(
        result,
        about=result.about | {"backtest": _describe_tests(tests, basis)},
        backtest=tabulate_backtest(tests, [measure_logs(tests, replay_runner, logs)], confidence),
    )


def _describe_tests(tests: Sequence[ReplayTest], basis: str) -> dict[str, Any]:
    return {
        "basis": basis,
        "jobs": min(len(test.recorded) for test in tests),
        "headlines": [
            name for test in tests for name, metric in test.list_metrics().items() if metric.is_headline
        ],
    }


def tabulate_backtest(
    tests: Sequence[ReplayTest], replays: Sequence[Measurements], confidence: float
) -> pd.DataFrame:
    """Return a row for each metric of `tests`: its recorded value, and its mean over `replays`.

    The interval, at `confidence`, is that of the gap between the two, over days or hours, and is centred on
    the simulated value. So a recorded value inside it differs by no more than chance explains.
    """
    rows = []
    for test in tests:
        recorded = test.measure_table(test.recorded)
        job_counts = np.bincount(test.recorded["block"].astype(int), minlength=GROUP_COUNTS["block"])
        for name, metric in test.list_metrics().items():
            if math.isfinite(recorded_value := recorded["overall"][name][0]):
                gaps = average_measurements(replays, "block", name) - recorded["block"][name]
                row = _compare_values(
                    name,
                    recorded_value,
                    average_measurements(replays, "overall", name)[0],
                    _compute_weighted_half_width(gaps, job_counts, confidence),
                )
                max_error = metric.get_max_error(recorded_value, test.job_duration_s)
                rows.append(
                    row
                    | {"within_tolerance": bool(abs(row["simulated"] - recorded_value) <= max_error + 1e-9)}
                )
    return pd.DataFrame(rows)


def _compute_weighted_half_width(values: Array, weights: Array, confidence: float) -> float:
    """Return the half-width at `confidence` of the mean of the finite `values`, by their `weights`."""
    is_valid = np.isfinite(values)
    if (count := int(is_valid.sum())) < 2:
        return math.nan
    shares = weights[is_valid] / weights[is_valid].sum()
    deviations = count * shares * (values[is_valid] - shares @ values[is_valid])
    return compute_half_width(float(deviations.std(ddof=1)), count, confidence)


def _compare_values(metric: str, recorded: float, simulated: float, half_width: float) -> dict[str, Any]:
    low, high = clip_bounds(metric, simulated, simulated - half_width, simulated + half_width)
    return {
        "metric": metric,
        "recorded": recorded,
        "simulated": float(simulated),
        "ci_low": float(low),
        "ci_high": float(high),
        "relative_error": float(simulated / recorded - 1)
        if recorded
        else 0.0
        if simulated == 0
        else math.nan,
    }


def _compare_groups(
    test: ReplayTest, replays: Sequence[Measurements], grouping: str, confidence: float
) -> Iterator[dict[str, Any]]:
    """Yield a row for each group of `grouping` in `test`. Its interval takes the jobs to be independent.

    A group `differs` if its gap exceeds the tolerance, and chance too, given the number of groups.
    """
    recorded = test.measure_table(test.recorded)[grouping]
    groups = test.recorded.groupby(test.recorded[grouping].astype(int))
    for name in test.grouped_metrics:
        metric = test.list_metrics()[name]
        simulated = average_measurements(replays, grouping, name)
        for group, values in groups[metric.name.removesuffix("_share").replace("_mean_s", "_s")]:
            pair = recorded[name][group], simulated[group]
            # Where every job was served, the recorded variance of zero would make any loss significant.
            variance = max(share * (1 - share) for share in pair) if is_share(name) else values.var()
            sd = math.sqrt(variance * (1 + 1 / len(replays)))
            half_width, joint_half_width = (
                compute_half_width(sd, values.count(), level)
                for level in (confidence, correct_confidence(confidence, len(groups)))
            )
            gap = abs(pair[1] - pair[0])
            yield {
                **_label_group(test, grouping, group),
                "jobs": len(values),
                **_compare_values(name, *pair, half_width),
                "differs": bool(
                    gap > joint_half_width and gap > metric.get_max_error(pair[0], test.job_duration_s)
                ),
            }


def _label_group(test: ReplayTest, grouping: str, group: int) -> dict[str, Any]:
    if grouping == "area":
        return {"area": test.areas.names[group], "lon": test.areas.lon[group], "lat": test.areas.lat[group]}
    return {grouping: calendar.Day(group).name[:3].lower() if grouping == "weekday" else group}
