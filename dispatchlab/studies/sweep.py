"""The sweep study: every combination of some settings, and the Pareto frontier of cost and service."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from dispatchlab.runtime.errors import InputError
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.scenarios.study_settings import MAX_VARIANTS
from dispatchlab.scenarios.value_ranges import parse_range
from dispatchlab.studies.day_variation import VariantSamples
from dispatchlab.studies.differences import (
    collect_samples,
    compute_differences,
    describe_day_variation,
    run_replications,
)
from dispatchlab.studies.frontier import find_frontier
from dispatchlab.studies.plans import SearchPlan, StudyPlan, format_setting
from dispatchlab.studies.results import DailyResult
from dispatchlab.studies.statistics import correct_confidence
from dispatchlab.studies.targets import (
    MET,
    combine_statuses,
    evaluate_target,
    list_broken_guardrails,
    list_stated_guardrails,
    list_targets,
)
from dispatchlab.studies.trial_runner import TrialRunner


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sweep(DailyResult):
    """The result of a sweep."""

    KIND = "sweep"

    grid: pd.DataFrame  # A row for each combination: its values, its eligibility, and `on_frontier`.
    sweep: pd.DataFrame  # Each combination's mean and interval on each metric.
    comparison: pd.DataFrame  # Paired differences from the first combination.
    replications: pd.DataFrame


def plan_sweep(file: ScenarioFile) -> StudyPlan:
    """Return the validated plan of a sweep, with a variant for each point of `study.vary` in `file`."""
    scenario = file.validate()
    settings = scenario.study
    if not settings.vary:
        raise InputError(
            f"A sweep needs something to vary. Add, say, --vary {scenario.service}.fleet.size=100,150."
        )
    for key, values in settings.vary.items():
        if parse_range(values):
            raise InputError(f"study.vary has the range {values[0]} for {key}. List its values, or use tune.")
    if (point_count := math.prod(map(len, settings.vary.values()))) > MAX_VARIANTS:
        raise InputError(f"study.vary makes {point_count:,} combinations. Keep to {MAX_VARIANTS:,}.")
    points = settings.iterate_points()
    variants = {
        ", ".join(f"{key}={format_setting(value, settings.vary[key])}" for key, value in point.items()): point
        for point in points
    }
    plan = SearchPlan.read(file, settings, variants, is_sweep=True)
    list_targets(plan)
    return plan


def run_sweep(plan: StudyPlan, trial_runner: TrialRunner) -> Sweep:
    """Simulate every combination in `plan`, using `trial_runner`."""
    replications, is_precise = run_replications(plan, trial_runner)
    confidence = correct_confidence(plan.settings.confidence, len(plan.builders))
    replication_count = len(replications) // len(plan.builders)
    samples = collect_samples(plan, trial_runner, replication_count)
    means = pd.DataFrame(
        {"variant": name, "metric": metric, **variant.estimate_metric(metric, confidence)._asdict()}
        for name, variant in samples.items()
        for metric in replications.columns[2:]
    )
    by_day, by_weekday = (
        pd.DataFrame(
            {"variant": name, **row}
            for name, variant in samples.items()
            for row in variant.tabulate_days(kind, confidence)
        )
        for kind in ("day", "weekday")
    )
    comparison = compute_differences(plan, samples, replications.columns[2:])
    cost_metric = plan.qualify_metric("cost_per_job")
    grid = pd.DataFrame(
        {
            "variant": name,
            **{key: format_setting(value, plan.settings.vary[key]) for key, value in (point or {}).items()},
            **_check_requirements(plan, samples[name], comparison, name),
        }
        for name, point in plan.variants.items()
    )
    eligible = {
        row["variant"]: samples[row["variant"]]
        for row in grid.to_dict("records")
        if row.get("eligible", True)
    }
    frontier = find_frontier(eligible, cost_metric, plan.primary, plan.settings.confidence)
    return Sweep(
        grid=grid.assign(on_frontier=grid["variant"].isin(frontier.names)),
        sweep=means,
        comparison=comparison,
        by_day=by_day,
        by_weekday=by_weekday,
        replications=replications,
        **plan.build_result_attributes(
            Sweep.KIND,
            trial_runner,
            replications=replication_count,
            precise=is_precise,
            cost=cost_metric,
            targets=[target._asdict() for target in list_targets(plan)],
            guardrails=list(list_stated_guardrails(plan)),
            tied=frontier.is_tied,
            **describe_day_variation(plan, samples),
        ),
    )


def _check_requirements(
    plan: StudyPlan, samples: VariantSamples, comparison: pd.DataFrame, name: str
) -> dict[str, Any]:
    """Return the columns of `grid` on any targets and guardrails of `plan`, for the combination `name`."""
    if not (plan.settings.targets or plan.settings.guardrails):
        return {}
    status = combine_statuses(
        evaluate_target(target, samples, plan.settings.confidence) for target in list_targets(plan)
    )
    broken_guardrails = []
    if name != plan.baseline and (guardrails := list_stated_guardrails(plan)):
        differences = comparison[comparison["variant"] == name].set_index("metric")
        broken_guardrails = list_broken_guardrails(guardrails, differences)
    return {
        "targets": status,
        "broken_guardrails": " ".join(broken_guardrails),
        "eligible": status == MET and not broken_guardrails,
    }
