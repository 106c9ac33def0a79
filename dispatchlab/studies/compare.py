"""The comparison study: each variant against the baseline, overall, by group and in a live test."""

import math
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.studies import live_tests
from dispatchlab.studies.day_variation import VariantSamples
from dispatchlab.studies.differences import (
    collect_samples,
    compute_differences,
    compute_group_differences,
    compute_pair_confidence,
    describe_day_variation,
    run_replications,
)
from dispatchlab.studies.plans import StudyPlan
from dispatchlab.studies.results import DailyResult
from dispatchlab.studies.statistics import compute_required_replications
from dispatchlab.studies.targets import list_broken_guardrails
from dispatchlab.studies.trial_runner import TrialRunner
from dispatchlab.studies.variant_settings import describe_variant_settings


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(DailyResult):
    """The result of a comparison."""

    KIND = "compare"

    verdicts: pd.DataFrame
    comparison: pd.DataFrame
    by_hour: pd.DataFrame
    by_area: pd.DataFrame
    live_test: pd.DataFrame
    replications: pd.DataFrame
    sites: pd.DataFrame = field(default_factory=pd.DataFrame)  # The stations, if `sites` proposed some.


def plan_comparison(file: ScenarioFile) -> StudyPlan:
    """Return the validated plan of a comparison of the variants in `file`."""
    scenario = file.validate()
    if len(scenario.variants) < 2:
        raise InputError(
            f"{file.source_name} has {len(scenario.variants)} variants, and a comparison needs 2 or more. "
            "Add them, "
            "baseline first, as in variants: "
            f"{{today: {{}}, bigger: {{{scenario.service}.fleet.size: 500}}}}."
        )
    plan = StudyPlan.read(file, scenario.study, scenario.variants)
    live_tests.check_live_test(plan)
    return plan


def run_comparison(plan: StudyPlan, trial_runner: TrialRunner) -> Comparison:
    """Compare each variant in `plan` with the baseline, using `trial_runner`."""
    experiments = live_tests.list_experiments(plan)
    trial_runner.expect_trials((len(plan.builders) + len(experiments)) * plan.settings.replications)
    replications, is_precise = run_replications(plan, trial_runner)
    replication_count = len(replications) // len(plan.builders)
    samples = collect_samples(plan, trial_runner, replication_count)
    comparison = compute_differences(plan, samples, replications.columns[2:])
    by_hour, by_area, by_day, by_weekday = (
        pd.DataFrame(compute_group_differences(plan, samples, kind))
        for kind in ("hour", "area", "day", "weekday")
    )
    verdicts = pd.DataFrame(
        _summarise_verdict(plan, name, rows.set_index("metric"), samples, by_day)
        for name, rows in comparison.groupby("variant", sort=False)
    )
    if areas := trial_runner.spec.areas:
        area_indices = by_area["area"].to_numpy()
        by_area = by_area.assign(
            area=[areas.names[area_index] for area_index in area_indices],
            lon=areas.lon[area_indices],
            lat=areas.lat[area_indices],
        )
    live_test = pd.DataFrame(
        live_tests.evaluate_experiment(plan, trial_runner, experiment, replication_count)
        for experiment in experiments
    )
    span = plan.baseline_builder.span
    return Comparison(
        verdicts=verdicts,
        comparison=comparison,
        by_hour=by_hour,
        by_area=by_area,
        by_day=by_day,
        by_weekday=by_weekday,
        live_test=live_test,
        replications=replications,
        **plan.build_result_attributes(
            Comparison.KIND,
            trial_runner,
            replications=replication_count,
            precise=is_precise,
            **describe_day_variation(plan, samples),
            settings=describe_variant_settings(plan),
            guardrails=list(plan.guardrails),
            first_hour=int(span.clock.to_clock_s(span.window.start_s) // HOUR_S % 24),
        ),
    )


def _decide_verdict(plan: StudyPlan, rows: pd.DataFrame) -> tuple[str, list[str]]:
    """Return the verdict on the differences `rows`, which are indexed by metric, and the broken guardrails.

    The primary metric of `plan` decides, unless a guardrail is significantly worse than its tolerance.
    """
    violated_guardrails = list_broken_guardrails(plan.guardrails, rows)
    return "worse" if violated_guardrails else rows.loc[plan.primary, "change"], violated_guardrails


def _summarise_verdict(
    plan: StudyPlan, name: str, rows: pd.DataFrame, samples: dict[str, VariantSamples], by_day: pd.DataFrame
) -> dict[str, Any]:
    """Return the row of `verdicts` for the variant `name`, whose overall differences are `rows`.

    `samples` and `by_day` have every variant of `plan`.
    """
    verdict, violated_guardrails = _decide_verdict(plan, rows)
    primary = rows.loc[plan.primary]
    effect = plan.settings.smallest_effect.to_absolute(primary["baseline_mean"])
    confidence = compute_pair_confidence(plan)
    summary = {
        "variant": name,
        "verdict": verdict,
        "metric": plan.primary,
        **primary[["difference", "ci_low", "ci_high"]],
        "broken_guardrails": " ".join(violated_guardrails),
        "smallest_effect": effect,
        "replications_needed": compute_required_replications(primary["sd"], effect, confidence),
    }
    if not len(by_day):
        return summary
    day_verdicts = {
        date: _decide_verdict(plan, day_rows.set_index("metric"))[0]
        for date, day_rows in by_day[by_day["variant"] == name].groupby("date", sort=False)
        if plan.primary in day_rows["metric"].to_numpy()
    }
    differences = samples[name].get_day_differences(samples[plan.baseline], plan.primary)
    standard_error, day_count = differences.compute_standard_error() if differences else (0.0, 1.0)
    return summary | {
        "days": len(day_verdicts),
        "holds_each_day": set(day_verdicts.values()) == {verdict},
        **{
            f"{change}_dates": ", ".join(date for date, other in day_verdicts.items() if other == change)
            for change in ("better", "worse")
        },
        "days_needed": compute_required_replications(
            standard_error * math.sqrt(day_count), effect, confidence
        )
        if standard_error
        else math.nan,
    }
