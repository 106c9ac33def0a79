"""Paired differences between variants, and the replications that their precision requires."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from dispatchlab.studies.day_variation import ALL_JOBS, Subset, VariantSamples
from dispatchlab.studies.plans import StudyPlan, get_metric_direction
from dispatchlab.studies.statistics import (
    Estimate,
    compute_pairing_gain,
    compute_required_replications,
    correct_confidence,
    estimate_mean,
)
from dispatchlab.studies.trial_runner import TrialRunner


def compute_pair_confidence(plan: StudyPlan, group_count: int = 1) -> float:
    """Return the confidence of one interval, corrected for the variants of `plan` and for `group_count`."""
    return correct_confidence(plan.settings.confidence, (len(plan.builders) - 1) * group_count)


def classify_change(metric: str, difference: Estimate) -> str:
    """Return "better", "worse" or "not shown" for the interval `difference` in `metric`."""
    return ("not shown", "better", "worse")[difference.sign * get_metric_direction(metric)]


def run_replications(plan: StudyPlan, trial_runner: TrialRunner) -> tuple[pd.DataFrame, bool]:
    """Run `plan` on `trial_runner`. Return the replications, and whether the precision was reached.

    Only the width of the intervals decides when to stop. Stopping on significance would bias the result.
    """
    settings = plan.settings
    replication_count = plan.settings.replications
    while True:
        table = trial_runner.tabulate_replications(plan.list_trials(replication_count))
        if settings.precision is None:
            return table, True
        baseline, *others = (
            rows.to_numpy(float) for _, rows in table.groupby("variant", sort=False)[plan.primary]
        )
        requested_half_width = settings.precision.to_absolute(estimate_mean(baseline, 0).mean)
        sd = np.max(
            [estimate_mean(samples, 0).sd for samples in [other - baseline for other in others] or [baseline]]
        )
        required_count = compute_required_replications(
            sd, requested_half_width, compute_pair_confidence(plan), power=0.5
        )
        if required_count <= replication_count or replication_count >= settings.max_replications:
            return table, required_count <= replication_count
        # The variance of a few replications is itself uncertain, so at most double them in each round.
        replication_count = int(
            min(
                math.inf if math.isnan(required_count) else required_count,
                2 * replication_count,
                settings.max_replications,
            )
        )


def collect_samples(
    plan: StudyPlan, trial_runner: TrialRunner, replication_count: int
) -> dict[str, VariantSamples]:
    """Return `replication_count` outcomes from `trial_runner` for each variant of `plan`."""
    return {
        name: VariantSamples(runner, trial_runner.run_trials(plan.list_trials(replication_count, [name])))
        for name, runner in plan.runners.items()
    }


def describe_day_variation(plan: StudyPlan, samples: Mapping[str, VariantSamples]) -> dict[str, Any]:
    """Return the entries of `about` on the days behind the primary metric's intervals in `samples`.

    `limited_by_days` is True if their variation alone exceeds the precision that `plan` requests.
    """
    baseline, *others = samples.values()
    day_samples = baseline.get_day_samples(plan.primary)
    confidence = compute_pair_confidence(plan)
    half_widths = [other.compute_day_half_width(baseline, plan.primary, confidence) for other in others] or [
        day_samples.compute_half_width(confidence)
    ]
    precision = plan.settings.precision
    baseline_mean = estimate_mean(baseline.get_values(plan.primary), 0).mean
    return {
        "recorded_days": int((day_samples.weights > 0).sum()),
        "limited_by_days": bool(precision and max(half_widths) > precision.to_absolute(baseline_mean)),
    }


def _summarise_difference(
    baseline: VariantSamples, variant: VariantSamples, metric: str, confidence: float, subset: Subset
) -> dict[str, Any]:
    difference = variant.estimate_difference(baseline, metric, confidence, subset)
    old, new = (samples.get_values(metric, subset) for samples in (baseline, variant))
    return {
        "metric": metric,
        "baseline_mean": estimate_mean(old, 0).mean,
        "mean": estimate_mean(new, 0).mean,
        "difference": difference.mean,
        "ci_low": difference.ci_low,
        "ci_high": difference.ci_high,
        "change": classify_change(metric, difference),
        "sd": difference.sd,
        "pairing_gain": compute_pairing_gain(old, new),
    }


def compute_differences(
    plan: StudyPlan, samples: Mapping[str, VariantSamples], metrics: Iterable[str]
) -> pd.DataFrame:
    """Return the difference of each variant in `samples` from the baseline of `plan`, on all `metrics`."""
    (_, baseline), *others = samples.items()
    confidence = compute_pair_confidence(plan)
    return pd.DataFrame(
        {"variant": name, **_summarise_difference(baseline, variant, metric, confidence, ALL_JOBS)}
        for name, variant in others
        for metric in metrics
    )


def compute_group_differences(
    plan: StudyPlan, samples: Mapping[str, VariantSamples], kind: str
) -> Iterator[dict[str, Any]]:
    """Yield the differences in each group with jobs, with confidence corrected for the group count.

    `kind` is "hour", "area", "day" or "weekday". `samples` has each variant of `plan`.
    """
    (_, baseline), *others = samples.items()
    if kind not in baseline.outcomes[0].groups:
        return
    served_share = plan.qualify_metric("served_share")
    is_by_date = kind in ("day", "weekday")
    labels = (
        [group.labels for _, group in baseline.list_day_subsets(kind)]
        if is_by_date
        else [{kind: index} for index in range(len(baseline.outcomes[0].groups[kind][served_share]))]
    )
    subsets = [Subset(kind, index) for index in range(len(labels))]
    subsets = [subset for subset in subsets if np.isfinite(baseline.get_values(served_share, subset)).any()]
    confidence = compute_pair_confidence(plan, len(subsets))
    for name, variant in others:
        if is_by_date and not variant.has_same_days(baseline):
            continue
        for metric in variant.outcomes[0].groups[kind]:
            for subset in subsets:
                yield {
                    "variant": name,
                    **labels[subset.group_index],
                    **_summarise_difference(baseline, variant, metric, confidence, subset),
                }
