"""Simulating the points of a tuning study, and scoring their metrics."""

from collections.abc import Sequence

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.scenarios.runner import create_runner
from dispatchlab.scenarios.study_settings import Target
from dispatchlab.studies.day_variation import VariantSamples
from dispatchlab.studies.plans import get_metric_direction
from dispatchlab.studies.statistics import compute_half_width, convert_one_sided_confidence
from dispatchlab.studies.targets import list_stated_guardrails, list_targets
from dispatchlab.studies.trial_runner import TrialRunner
from dispatchlab.studies.trials import Trial
from dispatchlab.studies.tuning.plan import TuningPlan
from dispatchlab.studies.tuning.search import FIRST_REPLICATION
from dispatchlab.studies.tuning.space import Point, validate_point


class PointEvaluator:
    """Runs the points of `plan` on `trial_runner`. Each becomes a variant of `plan` when it is first used."""

    def __init__(self, plan: TuningPlan, trial_runner: TrialRunner) -> None:
        self.errors: dict[Point, InputError] = {}  # Of the points that are no valid scenario.
        self._plan = plan
        self._trial_runner = trial_runner
        self._targets = list_targets(plan)
        self.constraints = [*self._targets, *self._convert_guardrails()]

    def _convert_guardrails(self) -> list[Target]:
        """Return each guardrail as a bound on the mean, from the start's mean on the search's draws."""
        plan = self._plan
        targets = []
        for metric, tolerance in list_stated_guardrails(plan).items():
            replications = range(FIRST_REPLICATION, FIRST_REPLICATION + plan.settings.replications)
            mean = self.collect_samples(plan.baseline, replications).estimate_metric(metric, 0).mean
            direction = get_metric_direction(metric)
            targets.append(Target(metric, direction > 0, mean - direction * tolerance.to_absolute(mean)))
        return targets

    def collect_samples(self, variant: str, replications: Sequence[int]) -> VariantSamples:
        """Return the outcomes of `variant` in `replications`, simulating those that are new."""
        outcomes = self._trial_runner.run_trials(
            [Trial(variant, replication) for replication in replications]
        )
        return VariantSamples(self._plan.runners[variant], outcomes)

    def is_valid(self, point: Point) -> bool:
        plan = self._plan
        if str(point) not in plan.runners and point not in self.errors:
            try:
                scenario = validate_point(plan.file, plan.space, point)
                runner = create_runner(scenario, plan.runners.values(), base=plan.file.validate())
                plan.runners[str(point)] = runner
            except InputError as error:
                self.errors[point] = error
        return point not in self.errors

    def simulate(self, runs: Sequence[tuple[Point, int]]) -> Array:
        plan = self._plan
        outcomes = self._trial_runner.run_trials([Trial(str(point), index) for point, index in runs])
        return np.array(
            [
                [
                    -plan.direction * metrics[plan.primary],
                    *(-target.compute_margin(metrics[target.metric]) for target in self.constraints),
                ]
                for metrics in (outcome.metrics for outcome in outcomes)
            ]
        )

    def compute_half_widths(self, point: Point, replications: Sequence[int]) -> Array:
        settings = self._plan.settings
        samples = self.collect_samples(str(point), replications)
        confidence = convert_one_sided_confidence(settings.confidence)
        half_widths = np.zeros(len(self.constraints))  # A guardrail needs no margin.
        for index, target in enumerate(self._targets):
            sd = samples.estimate_metric(target.metric, 0).sd
            half_widths[index] = max(
                compute_half_width(sd, settings.replications, confidence),
                samples.get_day_samples(target.metric).compute_half_width(confidence),
            )
        return half_widths
