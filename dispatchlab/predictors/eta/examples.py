"""Training examples built from recorded drives.

Link times that were fitted to a drive leak its duration, and a model would overweight them. The features of
each drive therefore use link times fitted to the other folds.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dispatchlab.predictors.eta.drives import RecordedDrives, get_periods
from dispatchlab.predictors.eta.features import (
    DRIVE_FEATURE_COUNT,
    RoadConditions,
    compute_drive_features,
    estimate_conditions,
)
from dispatchlab.predictors.eta.link_times import LinkFitter, LinkTimes
from dispatchlab.runtime.cache import Array

MAX_DRIVES = 100_000  # Above this, models are fitted to a sample.
_FOLD_COUNT = 5


def group_by_snapshot(
    recorded: RecordedDrives, links: Array, times: LinkTimes
) -> Iterator[tuple[Array, RoadConditions]]:
    """Yield the rows of `recorded` for each snapshot, and the conditions from it, `links` and `times`."""
    for snapshot in np.unique(recorded.snapshot):
        rows = np.flatnonzero(recorded.snapshot == snapshot)
        period = get_periods(recorded.drives.departures["week_s"][rows[:1]])[0]
        yield rows, estimate_conditions(links, times, recorded.observations[snapshot], period)


@dataclass(frozen=True, eq=False)
class TrainingExamples:
    """Recorded drives on one map, with their link times and features computed on demand."""

    links: Array
    recorded: RecordedDrives
    driver_count: int  # Includes the unknown id, 0.
    weather_count: int

    @classmethod
    def from_recorded(
        cls, links: Array, recorded: RecordedDrives, driver_count: int = 1, weather_count: int = 1
    ) -> TrainingExamples:
        """Return examples on `links` from a sample of at most MAX_DRIVES of `recorded`.

        `driver_count` and `weather_count` include the unknown id, 0.
        """
        sample = np.sort(np.random.default_rng(0).permutation(len(recorded.duration_s))[:MAX_DRIVES])
        return cls(links, recorded.take(sample), driver_count, weather_count)

    @cached_property
    def _fitter(self) -> LinkFitter:
        return LinkFitter(self.links, self.driver_count, self.weather_count)

    @cached_property
    def times(self) -> LinkTimes:
        """The link times fitted to all drives."""
        return self._fitter.fit(self.recorded.drives, self.recorded.duration_s)

    @cached_property
    def groups(self) -> list[tuple[Array, RoadConditions]]:
        """Groups of rows, each with its out-of-fold road conditions."""
        recorded = self.recorded
        groups = []
        folds = (
            recorded.snapshot if recorded.observations.size else np.arange(len(recorded.duration_s))
        ) % _FOLD_COUNT
        for fold in np.unique(folds):
            fold_rows = np.flatnonzero(folds == fold)
            others = recorded.take(np.flatnonzero(folds != fold))
            times = (
                self._fitter.fit(others.drives, others.duration_s) if len(others.duration_s) else self.times
            )
            groups += [
                (fold_rows[rows], conditions)
                for rows, conditions in group_by_snapshot(recorded.take(fold_rows), self.links, times)
            ]
        return groups

    @cached_property
    def features_and_sums(self) -> tuple[Array, Array]:
        """Each drive's features, and its route sum."""
        drive_count = len(self.recorded.duration_s)
        features = np.empty((drive_count, DRIVE_FEATURE_COUNT), "f4")
        sum_s = np.empty(drive_count)
        for rows, conditions in self.groups:
            features[rows], sum_s[rows] = compute_drive_features(conditions, self.recorded.drives.take(rows))
        return features, sum_s

    @property
    def split(self) -> tuple[Array, Array]:
        """The training rows, and the latest eighth, which is used for early stopping."""
        drive_count = len(self.recorded.duration_s)
        return np.arange(drive_count * 7 // 8), np.arange(drive_count * 7 // 8, drive_count)
