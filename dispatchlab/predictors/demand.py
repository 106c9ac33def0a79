"""Forecast of job origins from the jobs observed so far and from other days."""

import math
from typing import NamedTuple

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import kernel
from dispatchlab.runtime.settings import DAY_S, Period, Settings, Share
from dispatchlab.sim.local_clock import LocalClock
from dispatchlab.sim.policy_api import View

_HISTORY_MARGIN_S = 900.0  # Added to both ends of the horizon in history, to reduce variance.
_MIN_SAMPLE_S = 120.0
# If recent requests weigh less than _MIN_SAMPLE_WEIGHT, the last _PRIOR_JOB_COUNT fill in the pattern.
_MIN_SAMPLE_WEIGHT = 30.0
_PRIOR_JOB_COUNT = 300
_MIN_TOTAL_WEIGHT = 1e-3  # Keeps the pattern from underflowing during a long gap in demand.
_TOTALS = np.dtype([("weight", "f8"), ("job_count", "i8")])


class DemandForecast(Settings):
    memory: Period = 1800
    history_weight: Share = 0.6


class DemandHistory(NamedTuple):
    """Requests of other days, sorted by time of day."""

    time_of_day_s: Array
    origin: Array
    destination: Array

    @classmethod
    def from_requests(cls, time_s: Array, origin: Array, destination: Array) -> DemandHistory:
        """Return the history of the requests at `time_s` from the nodes `origin` to `destination`."""
        order = np.argsort(time_s % DAY_S, kind="stable")
        return cls(time_s[order] % DAY_S, origin[order], destination[order])

    def count_before(self, time_s: float) -> int:
        """Return the number of requests from time 0 to `time_s`, with the history repeated daily."""
        whole_days = int(time_s // DAY_S)
        return whole_days * len(self.origin) + int(np.searchsorted(self.time_of_day_s, time_s % DAY_S))

    def get_rows(self, start_s: float, end_s: float) -> Array:
        """Return the indices of the requests from `start_s` to `end_s`. Indices continue across days."""
        return np.arange(self.count_before(start_s), self.count_before(end_s))

    def get_origins(self, start_s: float, end_s: float) -> Array:
        """Return the origins of the requests from `start_s` to `end_s`. The interval may span midnight."""
        return self.origin.take(self.get_rows(start_s, end_s), mode="wrap")


class RecentDemand:
    """An exponentially weighted rate at each node, blended with history scaled to the current level."""

    def __init__(
        self,
        settings: DemandForecast,
        node_count: int,
        start_s: float,
        history: DemandHistory | None = None,
        clock: LocalClock | None = None,
        keeps_pattern: bool = True,
    ) -> None:
        """Create a forecast with `settings` for `node_count` nodes, observed from `start_s`.

        `clock` converts simulation times to the times of day in `history`. With `keeps_pattern`, a forecast
        from few recent requests also uses the locations of older ones.
        """
        self._clock = clock or LocalClock()
        self._settings = settings
        self._history = history
        self._start_s = self._updated_s = start_s
        self._seen_job_count = 0
        self._weights = np.zeros(node_count)
        self._last_origins = np.zeros(_PRIOR_JOB_COUNT if keeps_pattern else 0, np.int64)
        self._totals = np.zeros(1, _TOTALS)

    def expected_jobs(self, view: View, horizon_s: float) -> Array:
        """Return the number of jobs expected at each node within `horizon_s` of the time of `view`."""
        now_s = view.now_s
        memory_s = self._settings.memory
        # On a shared fleet, the first call can precede `start_s`, which is this service's own start.
        decay = math.exp(min(self._updated_s - now_s, 0) / memory_s)
        observed_s = max(now_s - self._start_s, _MIN_SAMPLE_S)
        recent = np.empty(len(self._weights))
        _update_forecast(
            self._weights,
            self._last_origins,
            self._totals,
            view.jobs[self._seen_job_count :],
            view.service,
            now_s,
            float(memory_s),
            decay,
            horizon_s / (memory_s * -math.expm1(-observed_s / memory_s)),
            recent,
        )
        self._seen_job_count = view.job_count
        self._updated_s = now_s
        if self._history is None:
            return recent
        clock_s = float(self._clock.to_clock_s(now_s))
        upcoming_origins = self._history.get_origins(
            clock_s - _HISTORY_MARGIN_S, clock_s + horizon_s + _HISTORY_MARGIN_S
        )
        if not len(upcoming_origins):
            return recent
        # History supplies the pattern and the trend. The level comes from the current day, so history may be
        # a sample.
        past_count = self._history.count_before(clock_s) - self._history.count_before(clock_s - 2 * memory_s)
        trend = (
            len(upcoming_origins)
            / (horizon_s + 2 * _HISTORY_MARGIN_S)
            / (past_count / (2 * memory_s) or math.inf)
        )
        level = recent.sum() * (min(trend, 3.0) or 1.0)
        historical = np.bincount(upcoming_origins, minlength=len(recent)) * (level / len(upcoming_origins))
        return np.asarray(recent + self._settings.history_weight * (historical - recent))


@kernel
def _update_forecast(
    weights: Array,
    last_origins: Array,
    totals: Array,
    new_jobs: Array,
    service: int,
    now_s: float,
    memory_s: float,
    decay: float,
    jobs_per_weight: float,
    expected: Array,
) -> None:
    """Multiply `weights` by `decay`, add the `new_jobs` of `service`, and write the forecast to `expected`.

    A small sample keeps its total, and takes part of its pattern from the ring buffer `last_origins`.
    """
    total = totals[0]
    total.weight *= decay
    for node in range(len(weights)):
        weights[node] *= decay
    for job in new_jobs:
        if job.service == service:
            weight = math.exp((job.open_s - now_s) / memory_s)
            weights[job.origin] += weight
            total.weight += weight
            if len(last_origins):
                last_origins[total.job_count % len(last_origins)] = job.origin
            total.job_count += 1
    prior_count = min(total.job_count, len(last_origins)) if total.weight < _MIN_SAMPLE_WEIGHT else 0
    if prior_count:
        jobs_per_weight *= max(total.weight, _MIN_TOTAL_WEIGHT) / _MIN_SAMPLE_WEIGHT
    for node in range(len(weights)):
        expected[node] = jobs_per_weight * weights[node]
    for node in last_origins[:prior_count]:
        expected[node] += jobs_per_weight * (_MIN_SAMPLE_WEIGHT - total.weight) / prior_count
