"""Stochastic root finding: the minimum size that meets the targets on common, then independent, draws."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from dispatchlab.inputs.fleet.staffing import Staffing
from dispatchlab.runtime.cache import Array
from dispatchlab.scenarios.runner import ScenarioRunner
from dispatchlab.scenarios.study_settings import MAX_REPLICATIONS, Target
from dispatchlab.studies.day_variation import VariantSamples, is_total
from dispatchlab.studies.days import Calendar
from dispatchlab.studies.plans import get_metric_direction
from dispatchlab.studies.statistics import (
    Estimate,
    compute_half_width,
    convert_one_sided_confidence,
    estimate_mean,
)
from dispatchlab.studies.trial_runner import TrialRunner
from dispatchlab.studies.trials import Outcome, Trial

INITIAL_REPLICATIONS = 4  # More are run only for a size that is still undecided.
MIN_WEEKDAY_JOBS = 20  # With fewer, the fleet would be sized to noise in a handful of jobs.
_RESOLUTION = 0.01
_ECONOMY_SUFFIXES = (
    "cost",
    "cost_per_job",
    "profit",
    "utilisation",
    "_hours",
    "_km",
    "_per_hour",
    "_per_trip",
    "vehicles",
    "load_factor",
    "_kw",
    "_kwh",
    "charger_wait_mean_s",
)


def is_service_target(target: Target) -> bool:
    """Return True if more vehicles help to meet `target`, as they do not for costs or utilisation."""
    return not target.metric.endswith(_ECONOMY_SUFFIXES) and target.at_least == (
        get_metric_direction(target.metric) > 0
    )


class Requirement(NamedTuple):
    """A target over the whole window or, if `weekday` is given, on the dates with that weekday."""

    target: Target
    weekday: str = ""


def list_target_weekdays(runner: ScenarioRunner) -> dict[str, list[str]]:
    """Return by service, and for "total", the weekdays of `runner` with enough jobs to have targets."""
    calendar = Calendar.from_runner(runner)
    if not (calendar and calendar.weekdays):
        return {}
    job_counts = {}
    for service, builder in runner.builders.items():
        inputs = builder.build_inputs()
        time_s = inputs.jobs[inputs.timed_by]
        day_indices = calendar.find_day_indices(time_s[time_s >= inputs.window.start_s])
        job_counts[service] = np.bincount(day_indices, minlength=len(calendar.dates))
    job_counts["total"] = np.sum(list(job_counts.values()), axis=0)
    return {
        service: [
            group.labels["weekday"]
            for group in calendar.list_groups("weekday")
            if counts[group.day_indices].sum() >= MIN_WEEKDAY_JOBS
        ]
        for service, counts in job_counts.items()
    }


class SizeEvaluation(NamedTuple):
    """The estimate for each requirement from some replications of one size."""

    size: int
    samples: VariantSamples
    estimates: dict[Requirement, Estimate]
    first_replication: int = 0

    @property
    def outcomes(self) -> Sequence[Outcome]:
        """The outcome of each replication."""
        return self.samples.outcomes

    def is_met(self, requirement: Requirement) -> bool:
        """Return True if the worse bound meets `requirement`, and no replication's value is NaN."""
        estimate = self.estimates[requirement]
        target = requirement.target
        worse_bound = estimate.ci_low if target.at_least else estimate.ci_high
        return estimate.replications == len(self.outcomes) and target.compute_margin(worse_bound) >= 0

    def list_missed_targets(self) -> list[Target]:
        """Return the target of each requirement that is not met."""
        return [requirement.target for requirement in self.estimates if not self.is_met(requirement)]

    @property
    def meets_targets(self) -> bool:
        """Whether every requirement is met."""
        return not self.list_missed_targets()


@dataclass(frozen=True)
class FleetSizeSearch:
    """A search for the minimum size of one variant at one demand growth.

    `staffing` maps a size to the fleet that is simulated. `weekdays` is from `list_target_weekdays`.
    """

    trial_runner: TrialRunner
    targets: Sequence[Target]
    confidence: float
    replications: int
    variant: str
    growth: float
    weekdays: Mapping[str, Sequence[str]]
    staffing: Callable[[int], Staffing] = Staffing

    def select_service_targets(self) -> Self:
        """Return this search with only the targets that more vehicles help to meet."""
        return replace(self, targets=list(filter(is_service_target, self.targets)))

    def list_trials(self, size: int, replication_count: int, first_replication: int = 0) -> list[Trial]:
        """Return `replication_count` trials of `size`, numbered from `first_replication`."""
        staffing = self.staffing(size)
        return [
            Trial(self.variant, first_replication + offset, staffing, self.growth)
            for offset in range(replication_count)
        ]

    def evaluate_size(self, size: int, replication_count: int, first_replication: int = 0) -> SizeEvaluation:
        """Evaluate `size` on `replication_count` replications, numbered from `first_replication`.

        All requirements must hold at once, so their intervals need no correction (Berger, 1982). The overall
        ones leave out the variation between days, which those of the weekdays deal with.
        """
        outcomes = self.trial_runner.run_trials(self.list_trials(size, replication_count, first_replication))
        samples = VariantSamples(self.trial_runner.spec.runners[self.variant], outcomes)
        confidence = convert_one_sided_confidence(self.confidence)
        estimates = {
            Requirement(target): estimate_mean(samples.get_values(target.metric), confidence).clip_interval(
                target.metric
            )
            for target in self.targets
        }
        for target in self.targets:
            if is_service_target(target) and not is_total(target.metric):
                for weekday in self.weekdays.get(target.metric.partition(".")[0], ()):
                    if target.metric in outcomes[0].groups["weekday"]:
                        estimates[Requirement(target, weekday)] = samples.estimate_metric(
                            target.metric, confidence, samples.find_weekday(weekday)
                        )
        return SizeEvaluation(size, samples, estimates, first_replication)

    def evaluate_sequentially(self, size: int) -> SizeEvaluation:
        """Add replications of `size` until it meets the targets or is unlikely to."""
        evaluation = self.evaluate_size(size, min(INITIAL_REPLICATIONS, self.replications))
        while (
            not evaluation.meets_targets
            and len(evaluation.outcomes) < self.replications
            and self._can_meet_targets(evaluation)
        ):
            evaluation = self.evaluate_size(size, min(2 * len(evaluation.outcomes), self.replications))
        return evaluation

    def _can_meet_targets(self, evaluation: SizeEvaluation) -> bool:
        return all(
            self._compute_slack(evaluation, requirement) >= -estimate.half_width
            for requirement, estimate in evaluation.estimates.items()
        )

    def predict_half_width(self, evaluation: SizeEvaluation, requirement: Requirement) -> float:
        """Return the half-width on `requirement` after all replications, if they confirmed `evaluation`."""
        confidence = convert_one_sided_confidence(self.confidence)
        half_width = compute_half_width(evaluation.estimates[requirement].sd, self.replications, confidence)
        if not requirement.weekday:
            return half_width
        samples = evaluation.samples
        day_samples = samples.get_day_samples(
            requirement.target.metric, samples.find_weekday(requirement.weekday)
        )
        return max(half_width, day_samples.compute_half_width(confidence))

    def _compute_slack(self, evaluation: SizeEvaluation, requirement: Requirement) -> float:
        """Return the margin on `requirement` after all replications, if they confirmed `evaluation`."""
        margin = requirement.target.compute_margin(evaluation.estimates[requirement].mean)
        return margin - self.predict_half_width(evaluation, requirement)

    def _compute_slacks(self, evaluation: SizeEvaluation) -> Array:
        return np.array(
            [self._compute_slack(evaluation, requirement) for requirement in evaluation.estimates]
        )

    def get_evaluated_sizes(self) -> set[int]:
        """Return the sizes that have been simulated for this variant and growth."""
        trials = (
            trial
            for trial in self.trial_runner.outcomes
            if (trial.variant, trial.growth) == (self.variant, self.growth)
        )
        return {trial.staffing.size for trial in trials if trial.staffing}

    def is_improving(self, failed: SizeEvaluation) -> bool:
        """Return True if two more doublings of `failed` would meet the targets at the latest rate of gain."""
        smaller = self.evaluate_sequentially(
            max(self.get_evaluated_sizes() - {failed.size}, default=failed.size // 2)
        )
        extrapolation_factor = 2 / math.log2(failed.size / smaller.size)
        slacks = self._compute_slacks(failed)
        previous_slacks = self._compute_slacks(smaller)
        return bool(np.all((slacks >= 0) | (slacks + extrapolation_factor * (slacks - previous_slacks) >= 0)))

    def find_min_size(self, initial_size: int, max_size: int, stride: float) -> SizeEvaluation:
        """Return the minimum size that meets the targets on common draws, or the failure at `max_size`.

        A pilot search on one replication starts at `initial_size`, with a first relative step of `stride`. It
        only chooses where the search on intervals starts.
        """
        pilot_size = self.find_pilot_size(initial_size, max_size, stride)
        return self.search_sizes(pilot_size, max_size, max(_RESOLUTION, 0.99 / pilot_size))

    def find_pilot_size(self, initial_size: int, max_size: int, stride: float) -> int:
        """Return the size that `search_sizes` finds on one replication, given the same arguments."""
        return replace(self, replications=1, confidence=0.5).search_sizes(initial_size, max_size, stride).size

    def search_sizes(self, initial_size: int, max_size: int, stride: float) -> SizeEvaluation:
        """Bracket from `initial_size` up to `max_size`, by a first relative `stride`, and bisect."""
        low, high = self._find_bracket(min(max(initial_size, 1), max_size), max_size, stride)
        return self.bisect_sizes(low, high) if low and high.meets_targets else high

    def _find_bracket(
        self, initial_size: int, max_size: int, stride: float
    ) -> tuple[SizeEvaluation | None, SizeEvaluation]:
        """Step from `initial_size` with a doubling `stride` until a failing and a passing size are found."""
        last = self.evaluate_sequentially(initial_size)
        while last.meets_targets:
            if last.size == 1:
                return None, last
            lower = self.evaluate_sequentially(max(1, math.floor(last.size / (1 + stride))))
            if not lower.meets_targets:
                return lower, last
            last = lower
            stride = 2 * stride
        while last.size < max_size:
            if (
                last.size >= 2 * initial_size
                and not (largest := self.evaluate_sequentially(max_size)).meets_targets
            ):
                return None, largest
            higher = self.evaluate_sequentially(min(max_size, math.ceil(last.size * (1 + stride))))
            if higher.meets_targets:
                return last, higher
            last = higher
            stride = 2 * stride
        return None, last

    def bisect_sizes(self, low: SizeEvaluation, high: SizeEvaluation) -> SizeEvaluation:
        """Return the minimum passing size between the failing `low` and the passing `high`, to within 1%."""
        while high.size - low.size > max(1, _RESOLUTION * high.size):
            middle = self.evaluate_sequentially(
                round(low.size + self._estimate_crossing(low, high) * (high.size - low.size))
            )
            low, high = (low, middle) if middle.meets_targets else (middle, high)
        return high

    def _estimate_crossing(self, low: SizeEvaluation, high: SizeEvaluation) -> float:
        """Return the share of the way from `low` to `high` at which the last target is met, clipped."""
        low_slacks = self._compute_slacks(low)
        high_slacks = self._compute_slacks(high)
        crosses = (low_slacks < 0) & (high_slacks > low_slacks)
        share = np.max(low_slacks[crosses] / (low_slacks - high_slacks)[crosses]) if crosses.any() else 0.5
        return float(np.clip(share, 0.3, 0.7))

    def confirm_size(self, size: int, max_size: int) -> SizeEvaluation:
        """Evaluate `size` on independent draws, and increase it up to `max_size` for as long as it fails.

        Each attempt uses new draws.
        """
        step = max(1, round(_RESOLUTION * size))
        first_replication = MAX_REPLICATIONS
        while True:
            evaluation = self.evaluate_size(size, self.replications, first_replication)
            if not any(map(is_service_target, evaluation.list_missed_targets())) or size >= max_size:
                return evaluation
            size = min(size + step, max_size)
            step = 2 * step
            first_replication = first_replication + MAX_REPLICATIONS
