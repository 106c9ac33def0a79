"""The part of an interval that is due to the differences between a log's days.

Replications redraw the same days, so no number of them shows what other days would give.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from dispatchlab.inputs.demand.recorded import RecordedDemand
from dispatchlab.runtime.cache import Array
from dispatchlab.scenarios.runner import ScenarioRunner
from dispatchlab.studies.days import Calendar, DayGroup
from dispatchlab.studies.statistics import Estimate, estimate_mean
from dispatchlab.studies.trials import Outcome

_MIN_EFFECTIVE_DAYS = 1.5  # Fewer are one day and a small part of another.
_MIN_DATES_PER_WEEKDAY = 3  # With two, a t interval has one degree of freedom.
_RATIO_METRIC = re.compile(
    r"(_share|_rate|_mean|_mean_s|_p\d+_s|_gini|_kph|utilisation|load_factor|mean_load|vehicles)$|_per_"
)


def is_total(metric: str) -> bool:
    """Return True if `metric` is a sum over the days, and False if it is a mean, a share or another ratio."""
    return not _RATIO_METRIC.search(metric)


def average_replications(samples: Array) -> Array:
    """Return the mean of the finite values in each column of `samples`, or NaN for a column with none."""
    is_finite = np.isfinite(samples)
    counts = is_finite.sum(axis=0)
    return np.asarray(np.where(is_finite, samples, 0).sum(axis=0) / np.where(counts, counts, np.nan))


class DaySamples(NamedTuple):
    """One metric's values as [replication, day], and each day's weight in the metric's overall value."""

    values: Array
    weights: Array
    is_total: bool

    def compute_standard_error(self) -> tuple[float, float]:
        """Return the standard error of the overall value if days are a sample, and their effective number.

        The variance is the cluster-robust CR2, and the number is Kish's. With
        equal weights, both are those of a plain mean.
        """
        means = average_replications(self.values)
        is_used = np.isfinite(means) & (self.weights > 0)
        means = means[is_used]
        shares = self.weights[is_used] / self.weights[is_used].sum()
        if len(shares) < 2 or (day_count := float(1 / (shares @ shares))) < _MIN_EFFECTIVE_DAYS:
            return 0.0, 1.0
        terms = means if self.is_total else shares * means
        residuals = terms - shares * terms.sum()
        standard_error = math.sqrt((residuals**2 / (1 - shares)).sum())
        is_rounding_error = standard_error < 1e-12 * abs(terms).sum()
        return 0.0 if is_rounding_error else standard_error, day_count

    def compute_half_width(self, confidence: float) -> float:
        """Return the half-width of a t interval over the days, at `confidence`."""
        standard_error, day_count = self.compute_standard_error()
        return float(stdtrit(max(day_count - 1, 1), (1 + confidence) / 2)) * standard_error


_NO_DAYS = DaySamples(np.empty((1, 0)), np.empty(0), False)


def widen_interval(estimate: Estimate, half_width: float) -> Estimate:
    """Return `estimate` with an interval that reaches at least `half_width` either way."""
    return estimate._replace(
        ci_low=min(estimate.ci_low, estimate.mean - half_width),
        ci_high=max(estimate.ci_high, estimate.mean + half_width),
    )


class Subset(NamedTuple):
    """The jobs that a metric is computed on: all, or those of the group `group_index` of a `kind`."""

    kind: str = ""  # A key of `Outcome.groups`.
    group_index: int = 0


ALL_JOBS = Subset()


@dataclass(frozen=True, eq=False)
class VariantSamples:
    """The `outcomes` of the replications of one variant, which `runner` simulates."""

    runner: ScenarioRunner
    outcomes: Sequence[Outcome]

    @cached_property
    def calendar(self) -> Calendar | None:
        """The variant's days, or None if it has only one."""
        return Calendar.from_runner(self.runner) if "day" in self.outcomes[0].groups else None

    def list_day_subsets(self, kind: str) -> list[tuple[Subset, DayGroup]]:
        """Return each date or weekday, as `kind` is "day" or "weekday"."""
        groups = self.calendar.list_groups(kind) if self.calendar else []
        return [(Subset(kind, index), group) for index, group in enumerate(groups)]

    def find_weekday(self, weekday: str) -> Subset:
        """Return the subset of the dates on `weekday`."""
        subsets = self.list_day_subsets("weekday")
        return next(subset for subset, group in subsets if group.labels["weekday"] == weekday)

    def get_values(self, metric: str, subset: Subset = ALL_JOBS) -> Array:
        """Return `metric` on `subset` in each replication, or NaN where it is undefined."""
        if not subset.kind:
            return np.array([outcome.metrics.get(metric, np.nan) for outcome in self.outcomes], float)
        groups = (outcome.groups[subset.kind].get(metric) for outcome in self.outcomes)
        return np.array([values[subset.group_index] if values else np.nan for values in groups], float)

    def get_day_samples(self, metric: str, subset: Subset = ALL_JOBS) -> DaySamples:
        """Return `metric` on `subset` for each recorded day.

        There are none for one date, or for generated demand, whose days each replication draws anew.
        """
        service = metric.partition(".")[0]
        builders = (builder for name, builder in self.runner.builders.items() if service in (name, "total"))
        is_recorded = any(isinstance(builder.data.demand, RecordedDemand) for builder in builders)
        if not (self.calendar and is_recorded) or subset.kind == "day":
            return _NO_DAYS
        kind = "day"
        columns: slice | list[int] = slice(None)
        if subset.kind == "weekday":
            columns = self.calendar.list_groups("weekday")[subset.group_index].day_indices
            if len(columns) < _MIN_DATES_PER_WEEKDAY:
                return _NO_DAYS
        elif subset.kind:
            kind = f"{subset.kind} by day"
            columns = slice(subset.group_index, None, len(self.outcomes[0].groups[subset.kind][metric]))
        if metric not in self.outcomes[0].groups.get(kind, ()):
            return _NO_DAYS
        values, job_counts = (
            self._get_matrix(kind, name)[:, columns] for name in (metric, f"{service}.jobs")
        )
        if is_total(metric):
            return DaySamples(values, np.diff(self.calendar.edges_s)[columns], True)
        return DaySamples(values, job_counts.mean(axis=0), False)

    def _get_matrix(self, kind: str, metric: str) -> Array:
        if (kind, metric) not in self._matrices:
            self._matrices[kind, metric] = np.array(
                [each.groups[kind][metric] for each in self.outcomes], float
            )
        return self._matrices[kind, metric]

    @cached_property
    def _matrices(self) -> dict[tuple[str, str], Array]:
        return {}

    def estimate_metric(self, metric: str, confidence: float, subset: Subset = ALL_JOBS) -> Estimate:
        """Return the mean of `metric` on `subset`, with its interval at `confidence`.

        The interval is the wider of that over replications and that over days, within the range of `metric`.
        """
        half_width = self.get_day_samples(metric, subset).compute_half_width(confidence)
        estimate = estimate_mean(self.get_values(metric, subset), confidence)
        return widen_interval(estimate, half_width).clip_interval(metric)

    def has_same_days(self, other: VariantSamples) -> bool:
        """Return True if both variants have several days, on the same dates."""
        return bool(self.calendar and other.calendar and self.calendar.dates == other.calendar.dates)

    def get_day_differences(
        self, baseline: VariantSamples, metric: str, subset: Subset = ALL_JOBS
    ) -> DaySamples | None:
        """Return each day's difference from `baseline` in `metric` on `subset`, or None on other dates."""
        old, new = (samples.get_day_samples(metric, subset) for samples in (baseline, self))
        is_paired = self.has_same_days(baseline) and old.values.shape == new.values.shape
        return old._replace(values=new.values - old.values) if is_paired else None

    def compute_day_half_width(
        self, baseline: VariantSamples, metric: str, confidence: float, subset: Subset = ALL_JOBS
    ) -> float:
        """Return the half-width over days, at `confidence`, of the difference from `baseline`.

        The difference is in `metric` on `subset`. Variants on different dates are independent samples.
        """
        if differences := self.get_day_differences(baseline, metric, subset):
            return differences.compute_half_width(confidence)
        return math.hypot(
            *(
                each.get_day_samples(metric, subset).compute_half_width(confidence)
                for each in (baseline, self)
            )
        )

    def estimate_difference(
        self, baseline: VariantSamples, metric: str, confidence: float, subset: Subset = ALL_JOBS
    ) -> Estimate:
        """Return the paired difference from `baseline`, as `estimate_metric` returns the mean.

        `metric`, `confidence` and `subset` are as there.
        """
        differences = self.get_values(metric, subset) - baseline.get_values(metric, subset)
        half_width = self.compute_day_half_width(baseline, metric, confidence, subset)
        estimate = estimate_mean(differences, confidence)
        return widen_interval(estimate, half_width).clip_interval(metric, is_difference=True)

    def tabulate_days(self, kind: str, confidence: float) -> list[dict[str, object]]:
        """Return each metric on each "day" or "weekday", by `kind`, with an interval at `confidence`."""
        return [
            {**group.labels, "metric": metric, **self.estimate_metric(metric, confidence, subset)._asdict()}
            for subset, group in self.list_day_subsets(kind)
            for metric in self.outcomes[0].groups[kind]
        ]
