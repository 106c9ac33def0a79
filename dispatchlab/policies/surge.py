"""Surge pricing by area. It runs beside any dispatch policy.

It uses waits and not idle vehicle counts, since the number of riders per vehicle depends on the policy.
"""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from dispatchlab.policies.areas import SmoothedZones
from dispatchlab.runtime.settings import Amount, Count, Duration, Period, Settings, format_duration
from dispatchlab.sim.policy_api import Decisions, Terms, View
from dispatchlab.sim.records import FARE_REJECTED, TOO_LARGE

_MULTIPLIER_STEP = 0.1
# Pseudo-riders with zero wait, so that one slow pickup in an empty area causes no surge.
_PRIOR_RIDER_COUNT = 2.0


class Surge(Settings):
    every: Period = 120
    memory: Period = 600
    zones: Annotated[Count, Field(ge=1, le=1024)] = 32
    from_wait: Duration = 240
    full_wait: Duration = 420
    most: Annotated[Amount, Field(ge=1, le=100)] = 2

    @model_validator(mode="after")
    def _check_thresholds(self) -> Self:
        if self.full_wait <= self.from_wait:
            raise ValueError(f"set full_wait above from_wait, which is {format_duration(self.from_wait)}")
        return self


class SurgePricing:
    """Sets a fare multiplier by node from recent waits, according to `settings`."""

    def __init__(self, settings: Surge) -> None:
        self.every = settings.every
        self._settings = settings
        self._areas: SmoothedZones | None = None
        self._first_job_index = 0

    def decide(self, view: View) -> Decisions:
        settings = self._settings
        areas = self._areas = self._areas or SmoothedZones(view, settings.zones)
        self._first_job_index += int(
            np.searchsorted(view.jobs["open_s"][self._first_job_index :], view.now_s - settings.memory)
        )
        jobs = view.jobs[self._first_job_index :]
        is_undispatched = np.isin(jobs["reason"], (FARE_REJECTED, TOO_LARGE))
        jobs = jobs[(jobs["service"] == view.service) & ~is_undispatched]
        # An unmatched rider is assumed to wait `from_wait` longer.
        unmatched_s = view.now_s + settings.from_wait
        wait_s = (
            np.where(np.isnan(jobs["quoted_pickup_s"]), unmatched_s, jobs["quoted_pickup_s"])
            - jobs["ready_s"]
        )
        mean_wait_s = areas.sum_nearby(jobs["origin"], wait_s.clip(0)) / (
            areas.sum_nearby(jobs["origin"]) + _PRIOR_RIDER_COUNT
        )
        surcharge = np.interp(mean_wait_s, (settings.from_wait, settings.full_wait), (0, settings.most - 1))
        surge = np.minimum(1 + _MULTIPLIER_STEP * np.rint(surcharge / _MULTIPLIER_STEP), settings.most)
        return Decisions(terms=Terms(surge=surge[areas.of_node]))
