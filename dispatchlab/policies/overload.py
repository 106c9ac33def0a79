"""Overload control by delivery terms and call-ins. It runs beside any dispatch policy.

An area's load is its active orders per courier, both weighted by proximity. Each control rises linearly as
the load goes from `from_load` to `full_load`.
"""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from dispatchlab.policies.areas import SmoothedZones
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import Amount, Count, Duration, Period, Positive, Settings
from dispatchlab.sim.policy_api import Decisions, Terms, View
from dispatchlab.sim.records import ABOARD, OPEN

_CALL_IN_TIMEOUT_S = 1800.0  # How long a courier who was called in counts as supply without being on shift.


class Overload(Settings):
    every: Period = 120
    zones: Annotated[Count, Field(ge=1, le=1024)] = 32
    from_load: Positive = 1.5
    full_load: Positive = 2.5
    extra_promise: Duration = 0
    radius_m: Positive | None = None
    surge_fee: Amount = 0
    call_in: bool = True

    @model_validator(mode="after")
    def _check_thresholds(self) -> Self:
        if self.full_load <= self.from_load:
            raise ValueError(f"full_load is {self.full_load:g}. Set it above from_load, {self.from_load:g}")
        return self


class OverloadControl:
    """Sets terms by node and calls in reserve couriers, according to `settings`."""

    def __init__(self, settings: Overload) -> None:
        self.every = settings.every
        self._settings = settings
        self._areas: SmoothedZones | None = None
        self._called_s: dict[int, float] = {}

    def decide(self, view: View) -> Decisions:
        settings = self._settings
        fleet = view.vehicles
        jobs = view.jobs
        areas = self._areas = self._areas or SmoothedZones(view, settings.zones)
        is_working = fleet["on_shift"].copy()
        is_working[
            [
                vehicle_index
                for vehicle_index, at_s in self._called_s.items()
                if view.now_s < at_s + _CALL_IN_TIMEOUT_S
            ]
        ] = True
        orders = areas.sum_nearby(jobs["origin"][(jobs["status"] >= OPEN) & (jobs["status"] <= ABOARD)])
        # The added courier keeps one order in an empty area from counting as overload.
        couriers = areas.sum_nearby(fleet["free_node"][is_working]) + 1
        intensity = np.interp(orders / couriers, (settings.from_load, settings.full_load), (0, 1))[
            areas.of_node
        ]
        with np.errstate(divide="ignore"):
            radius_m = (settings.radius_m or math.inf) / intensity
        terms = Terms(settings.extra_promise * intensity, radius_m, settings.surge_fee * intensity)
        called = self._call_in_reserves(view, areas, orders, couriers) if settings.call_in else []
        return Decisions(terms=terms, call_ins=called)

    def _call_in_reserves(
        self, view: View, areas: SmoothedZones, orders: Array, couriers: Array
    ) -> list[int]:
        """Call in reserve couriers, most loaded area first, until none is left in an overloaded area."""
        on_call = np.flatnonzero(view.vehicles["on_call"])
        called = []
        while len(on_call):
            reserve_zones = areas.of_node[view.vehicles["node"][on_call]]
            if (load := (orders / couriers)[reserve_zones]).max() <= self._settings.from_load:
                break
            called.append(int(on_call[load.argmax()]))
            on_call = np.delete(on_call, load.argmax())
            couriers = couriers + areas.proximity[reserve_zones[load.argmax()]]
        self._called_s |= dict.fromkeys(called, view.now_s)
        return called
