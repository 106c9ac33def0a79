"""Whether a variant meets a study's targets and keeps its guardrails."""

from collections.abc import Iterable, Mapping
from typing import Any

from dispatchlab.runtime.errors import InputError
from dispatchlab.scenarios.study_settings import Quantity, Target
from dispatchlab.sim.measures import get_metric_range
from dispatchlab.studies.day_variation import VariantSamples
from dispatchlab.studies.plans import StudyPlan, get_metric_direction
from dispatchlab.studies.statistics import convert_one_sided_confidence

MET, UNDECIDED, MISSED = "met", "undecided", "missed"


def list_targets(plan: StudyPlan) -> list[Target]:
    """Return the targets of `plan` on qualified metrics. Raise InputError if no result could meet them."""
    targets = [target._replace(metric=plan.qualify_metric(target.metric)) for target in plan.settings.targets]
    for metric in dict.fromkeys(target.metric for target in targets):
        lowest, highest = get_metric_range(metric)
        own_targets = [target for target in targets if target.metric == metric]
        low = max([lowest, *(target.bound for target in own_targets if target.at_least)])
        high = min([highest, *(target.bound for target in own_targets if not target.at_least)])
        if low > high:
            raise InputError(
                f"study.targets: {metric} cannot be both at least {low:g} and at most {high:g}. "
                "Change a bound."
            )
    return list(dict.fromkeys(targets))


def list_stated_guardrails(plan: StudyPlan) -> dict[str, Quantity]:
    """Return the guardrails that the settings of `plan` name, without the served share that is implied."""
    return {plan.qualify_metric(metric): tolerance for metric, tolerance in plan.settings.guardrails.items()}


def evaluate_target(target: Target, samples: VariantSamples, confidence: float) -> dict[str, Any]:
    """Return `target` with its mean in `samples`, the worse one-sided bound at `confidence`, and a status.

    The status is MET if the worse bound meets the target, and otherwise UNDECIDED if the mean does.
    """
    estimate = samples.estimate_metric(target.metric, convert_one_sided_confidence(confidence))
    worse_bound = estimate.ci_low if target.at_least else estimate.ci_high
    status = UNDECIDED if target.compute_margin(estimate.mean) >= 0 else MISSED
    if estimate.replications == len(samples.outcomes) and target.compute_margin(worse_bound) >= 0:
        status = MET
    return {**target._asdict(), "mean": estimate.mean, "worse_bound": worse_bound, "status": status}


def combine_statuses(evidence: Iterable[Mapping[str, Any]]) -> str:
    """Return the worst status among `evidence`, which is from `evaluate_target`."""
    return max((each["status"] for each in evidence), key=(MET, UNDECIDED, MISSED).index, default=MET)


def list_broken_guardrails(guardrails: Mapping[str, Quantity], differences: Any) -> list[str]:
    """Return those of `guardrails` whose whole interval is worse than its tolerance.

    `differences` has one variant's rows of `compute_differences`, indexed by metric.
    """

    def get_min_degradation(metric: str) -> float:
        row = differences.loc[metric]
        return float(-row["ci_high"] if get_metric_direction(metric) > 0 else row["ci_low"])

    return [
        metric
        for metric, tolerance in guardrails.items()
        if metric in differences.index
        and get_min_degradation(metric) > tolerance.to_absolute(differences.loc[metric, "baseline_mean"])
    ]
