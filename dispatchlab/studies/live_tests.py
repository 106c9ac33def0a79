"""Simulated live tests of two policies. The true effect is known, so each design's bias is measurable."""

import math
from typing import Any

import numpy as np

from dispatchlab.runtime.errors import InputError, suggest_correction
from dispatchlab.runtime.settings import DAY_S, format_duration
from dispatchlab.scenarios.fingerprints import compute_fingerprint
from dispatchlab.sim.measures import is_share
from dispatchlab.studies.plans import StudyPlan
from dispatchlab.studies.statistics import compute_required_replications, estimate_effect_size, estimate_mean
from dispatchlab.studies.trial_runner import TrialRunner
from dispatchlab.studies.trials import Experiment, Trial

_PERIODS_S = (3600.0, 1800.0, 900.0, 600.0, 300.0)
_MIN_PERIOD_COUNT = 4


def check_live_test(plan: StudyPlan) -> None:
    """Raise InputError if the live test that `plan` requests cannot be run."""
    if (name := plan.settings.live_test) is None:
        return
    other_variants = list(plan.builders)[1:]
    if name not in other_variants:
        raise InputError(
            f"study.live_test is {name!r}, not a variant to test against the baseline. "
            f"{suggest_correction(name, other_variants)}"
        )
    if any(
        len(plan.runners[variant].select_fleet(plan.lead).builders) > 1 for variant in (plan.baseline, name)
    ):
        raise InputError(
            f"study.live_test needs {plan.lead} to have a fleet of their own. Remove it, or give one."
        )
    for variant in (plan.baseline, name):
        builder = plan.builders[variant]
        if getattr(builder.policy_factory.func, "PLANS_WHOLE_SHIFTS", False):
            policy_name = getattr(builder.scenario, builder.service).policy["name"]
            raise InputError(
                f"study.live_test would share one fleet between two policies, but {policy_name!r} plans "
                "every vehicle's whole shift. Remove study.live_test."
            )
    without_policy = {plan.baseline_builder.service: {"policy"}}
    scenario_values = (
        plan.builders[variant].scenario.model_dump(exclude=without_policy)
        for variant in (plan.baseline, name)
    )
    if len(set(map(compute_fingerprint, scenario_values))) > 1:
        raise InputError(
            f"study.live_test is {name!r}, which differs from {plan.baseline!r} in more than its policy. "
            "The two must share one market: choose a variant that changes only the policy."
        )
    period_s = list_experiments(plan)[0].switch_every_s
    if period_s >= _get_window_length_s(plan):
        raise InputError(
            f"study.switch_every is {format_duration(period_s)}, so the policy would never switch within "
            f"{format_duration(round(_get_window_length_s(plan)))} of demand. Shorten it."
        )


def _get_window_length_s(plan: StudyPlan) -> float:
    return plan.baseline_builder.span.window.end_s - plan.baseline_builder.span.window.start_s


def list_experiments(plan: StudyPlan) -> list[Experiment]:
    """Return the switchback and user-split experiments of `plan`, or none if it has no live test."""
    if (name := plan.settings.live_test) is None:
        return []
    # The ratio is rounded, since a one-hour log spans slightly less than an hour.
    valid_periods_s = (
        period_s
        for period_s in _PERIODS_S
        if round(_get_window_length_s(plan) / period_s) >= _MIN_PERIOD_COUNT
    )
    switch_every_s = plan.settings.switch_every or next(valid_periods_s, 60.0)
    return [Experiment("switchback", name, switch_every_s), Experiment("user-split", name, switch_every_s)]


def evaluate_experiment(
    plan: StudyPlan, trial_runner: TrialRunner, experiment: Experiment, replication_count: int
) -> dict[str, Any]:
    """Return the true effect, the estimate and the bias of `experiment` in `plan`.

    `trial_runner` supplies `replication_count` replications. Each represents one day of the test, or as many
    days as the scenario covers.
    """
    baseline, variant = (
        trial_runner.run_trials(plan.list_trials(replication_count, [name]))
        for name in (plan.baseline, experiment.variant)
    )
    job_metrics = baseline[0].groups["hour"]
    # A fleet's costs cannot be split between the arms of one simulation.
    metric = plan.primary if plan.primary in job_metrics else next(iter(job_metrics))
    true_effects = np.array(
        [new.metrics[metric] - old.metrics[metric] for old, new in zip(baseline, variant, strict=True)]
    )
    experiment_outcomes = trial_runner.run_trials(
        [Trial(plan.baseline, replication, experiment=experiment) for replication in range(replication_count)]
    )
    observed_effects = np.array([outcome.groups["arm"][metric] for outcome in experiment_outcomes]) @ [-1, 1]

    confidence = plan.settings.confidence
    truth, observed = (
        estimate_mean(samples, confidence).clip_interval(metric, is_difference=True)
        for samples in (true_effects, observed_effects)
    )
    bias = estimate_mean(observed_effects - true_effects, confidence)
    if is_share(metric):  # Each of the two effects is from -1 to 1.
        bias = bias._replace(ci_low=max(bias.ci_low, -2.0), ci_high=min(bias.ci_high, 2.0))
    required_counts = [math.nan] * 3
    if observed.sign * truth.sign > 0:  # Otherwise no number of days is shown to suffice.
        smallest_size, largest_size = estimate_effect_size(observed, confidence)
        required_counts = [
            compute_required_replications(observed.sd, observed.mean, confidence),
            *(compute_required_replications(1, size, confidence) for size in (largest_size, smallest_size)),
        ]
    days = np.array(required_counts) * max(1, round(_get_window_length_s(plan) / DAY_S))
    return {
        "design": experiment.design,
        "variant": experiment.variant,
        "metric": metric,
        "switch_every_s": experiment.switch_every_s if experiment.design == "switchback" else math.nan,
        "true_effect": truth.mean,
        "true_low": truth.ci_low,
        "true_high": truth.ci_high,
        "estimate": observed.mean,
        "ci_low": observed.ci_low,
        "ci_high": observed.ci_high,
        "bias": bias.mean,
        "bias_low": bias.ci_low,
        "bias_high": bias.ci_high,
        **dict(zip(("days_needed", "days_low", "days_high"), days.tolist(), strict=True)),
    }
