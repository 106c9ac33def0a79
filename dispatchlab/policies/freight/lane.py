"""The `lane` baseline for a dedicated fleet: accumulate loads on each lane, then send the nearest truck."""

import operator
from collections import defaultdict
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dispatchlab.policies.freight.lead_time import DEFAULT_LEAD_S, keep_due_jobs
from dispatchlab.policies.quote_check import QuoteChecker
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import Duration, Limit, Period
from dispatchlab.sim.loads import LOAD_TOLERANCE, are_within_capacity, stack_loads
from dispatchlab.sim.policy_api import Decisions, View
from dispatchlab.sim.records import NONE, dropoff, pickup


@dataclass
class Lane:
    """A lane is a pickup site, a drop-off site and a type of truck. The longest wait is served first."""

    needs_open_jobs = True
    SERVICES: ClassVar = ("freight",)

    every: Period = 60
    hold: Duration = 3600
    lead: Limit = DEFAULT_LEAD_S

    def __post_init__(self) -> None:
        self._checker: QuoteChecker | None = None
        self._full_load: list[float] = []

    def decide(self, view: View) -> Decisions | None:
        """Return a plan for each lane in `view` that is due and has an idle truck in range.

        A lane is due once it has waited for `hold`, fills the largest truck, or has a closing window.
        """
        jobs = view.open_jobs
        jobs = jobs[: keep_due_jobs(view.pinned_platform, jobs, view.now_s, float(self.lead))]
        if not (len(jobs) and len(idle_trucks := view.idle_vehicles)):
            return None
        waiting = view.jobs[jobs]
        plans = {}
        lanes: dict[tuple[int, ...], list[int]] = defaultdict(list)
        keys = waiting[["origin", "destination", "needs"]].tolist()
        for job_index, key in zip(jobs.tolist(), keys, strict=True):
            lanes[key].append(job_index)
        full_load = self._full_load = self._full_load or _get_full_load(view)
        dispatch_by_s = np.minimum(waiting["open_s"] + self.hold, waiting["pickup_by_s"] - self.hold)
        overdue_jobs = set(jobs[view.now_s + self.every > dispatch_by_s].tolist())
        sizes = dict(zip(jobs.tolist(), stack_loads(waiting, "size").tolist(), strict=True))
        while lanes and len(idle_trucks):
            key = min(lanes, key=lambda key: lanes[key][0])
            lane_jobs = lanes.pop(key)
            total_size = map(sum, zip(*(sizes[job_index] for job_index in lane_jobs), strict=True))
            if overdue_jobs.isdisjoint(lane_jobs) and not any(
                map(operator.ge, total_size, full_load, strict=True)
            ):
                continue
            group = np.array(lane_jobs)
            truck_index = _find_nearest_truck(view, idle_trucks, group[0])
            if truck_index != NONE and (
                selected := self._remove_late_jobs(
                    view, truck_index, self._fill_truck(view, truck_index, group)
                )
            ):
                plans[truck_index] = _build_plan(view, truck_index, selected)
                idle_trucks = idle_trucks[idle_trucks != truck_index]
            else:
                selected = [group[0]]  # Skip this job, so that it does not block the rest.
            if remaining := sorted(set(lane_jobs).difference(selected)):
                lanes[key] = remaining
        return Decisions(plans) if plans else None

    def _remove_late_jobs(self, view: View, truck_index: int, job_indices: list[int]) -> list[int]:
        """Return those of `job_indices` that `truck_index` would load within their pickup windows."""
        self._checker = self._checker or QuoteChecker(view)
        stops = _build_plan(view, truck_index, job_indices)
        rows = self._checker.remove_late_jobs(view, np.array([(truck_index, stop) for stop in stops]))
        kept_stops = set(rows[:, 1].tolist())
        return [job_index for job_index in job_indices if pickup(job_index) in kept_stops]

    def _fill_truck(self, view: View, truck_index: int, group: Array) -> list[int]:
        """Select, oldest first, the jobs of `group` that fit `truck_index` and are ready within `hold`."""
        jobs = view.jobs[group]
        free_capacity = stack_loads(view.vehicles[truck_index], "capacity")
        selected = []
        is_ready = jobs["ready_s"] <= max(jobs["ready_s"][0] + self.hold, view.now_s)
        for job_index, size in zip(
            group[is_ready].tolist(), stack_loads(jobs, "size")[is_ready], strict=True
        ):
            if are_within_capacity(size, free_capacity):
                selected.append(job_index)
                free_capacity -= size
        return selected


def _build_plan(view: View, truck_index: int, job_indices: list[int]) -> list[int]:
    """Return the plan of `truck_index`, followed by the pickups and then the drop-offs of `job_indices`."""
    return [*view.plan(truck_index), *map(pickup, job_indices), *map(dropoff, job_indices)]


def _get_full_load(view: View) -> list[float]:
    """Return the load that fills the largest truck in each dimension. An unused one is never full."""
    capacity = stack_loads(view.vehicles, "capacity").max(axis=0)
    return [limit - LOAD_TOLERANCE if limit else np.inf for limit in capacity.tolist()]


def _find_nearest_truck(view: View, trucks: Array, job_index: int) -> int:
    """Return the eligible one of `trucks` that reaches `job_index` first, or NONE if none is in time."""
    eligible = trucks[view.may_take(trucks, job_index)]
    job = view.jobs[job_index]
    reach_s = view.reach_s(eligible, job["origin"])
    is_in_time = reach_s.min(initial=np.inf) + job["pickup_approach_s"] < job["pickup_by_s"]
    return int(eligible[reach_s.argmin()]) if is_in_time else NONE
