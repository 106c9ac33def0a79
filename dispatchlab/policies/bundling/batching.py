"""Greedy bundling of orders: merge the pairs of bundles with the largest saving until none has one."""

from typing import Any, NamedTuple

import numpy as np

from dispatchlab.policies.routes.planner import Planner
from dispatchlab.policies.routes.problems import Problems, new_problems
from dispatchlab.policies.search.route_problem import (
    RouteStart,
    RouteWeights,
    build_route_problem,
)
from dispatchlab.roads.routing import get_base_time_s, get_pace
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel, specialise_kernel
from dispatchlab.sim.loads import NO_LOAD, Load
from dispatchlab.sim.plans import append_job_stops
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.policy_api import View
from dispatchlab.sim.records import NONE, STOP

_NEIGHBOUR_COUNT = 8  # The number of following bundles, by store and ready time, that each may merge with.
_TRIP_COST = 90.0  # The assumed cost of a trip before its first pickup.
_MERGE = np.dtype([("first", "i8"), ("second", "i8"), ("start_s", "f8"), ("saving", "f8")])


class MergeLimits(NamedTuple):
    """The limit on the drive between a bundle's stores, and the vehicle that merges are priced for."""

    between_stores_s: float
    capacity: Load
    slowness: float


class _MergeWorkspace(NamedTuple):
    """Problem n prices merge n. A merge of a bundle with itself prices that bundle alone."""

    problems: Problems
    merges: Array
    bundle_costs: Array  # Each bundle's own cost.
    plan: Array


def create_singleton_bundles(jobs: Array, max_orders: int) -> Array:
    """Return one bundle for each of `jobs`: a row of `max_orders` job indices, padded with NONE."""
    bundles = np.full((len(jobs), max_orders), NONE)
    bundles[:, 0] = jobs
    return bundles


@inline_kernel
def count_jobs(bundle: Array) -> int:
    """Return the number of jobs in `bundle`."""
    job_count = 0
    for job_index in bundle:
        job_count += job_index != NONE
    return job_count


@inline_kernel
def append_bundle_stops(platform: PlatformState, bundle: Array, plan: Array, stop_count: int) -> int:
    """Write the stops of `bundle` after the first `stop_count` of `plan`, and return the new count."""
    for job_index in bundle[: count_jobs(bundle)]:
        stop_count = append_job_stops(platform, job_index, plan, stop_count)
    return stop_count


@inline_kernel
def may_share(job: Any) -> bool:
    """Return True if `job` has no detour limit. The planner cannot enforce one within a bundle."""
    return bool(job.max_detour_s == np.inf)


class Batcher:
    """Groups jobs into bundles of at most `max_orders` within `limits`, priced by `planner`."""

    def __init__(self, view: View, planner: Planner, max_orders: int, limits: MergeLimits) -> None:
        platform = view.pinned_platform
        self._jobs = view.board.jobs
        self._platform = platform
        self._planner = planner
        self._max_orders = max_orders
        self._limits = limits
        self._workspace = self._create_workspace(0)
        weights = RouteWeights(0.0, 0.0, 0.0)
        bundles = create_singleton_bundles(np.empty(0), 1)
        times = np.empty(0)
        self._build_problems = specialise_kernel(
            _build_merge_problems, platform, weights, limits, self._workspace, bundles, times
        )
        self._merge = specialise_kernel(_apply_best_merges, weights, self._workspace, bundles, times, 0)

    def _create_workspace(self, bundle_count: int) -> _MergeWorkspace:
        merge_count = bundle_count * (1 + _NEIGHBOUR_COUNT)
        stop_count = 2 * self._max_orders
        return _MergeWorkspace(
            new_problems(merge_count, stop_count),
            np.zeros(merge_count, _MERGE),
            np.zeros(bundle_count),
            np.zeros(stop_count, STOP),
        )

    def build_bundles(self, jobs: Array, courier_s: Array, weights: RouteWeights) -> Array:
        """Return bundles of `jobs` priced by `weights`, given their earliest arrivals `courier_s`."""
        if len(jobs) > len(self._workspace.bundle_costs):
            self._workspace = self._create_workspace(2 * len(jobs))
        # Nodes are numbered in spatial order, so this puts neighbouring stores side by side.
        order = np.lexsort((self._jobs["ready_s"][jobs], self._jobs["origin"][jobs]))
        bundles = create_singleton_bundles(jobs[order], self._max_orders)
        courier_s = courier_s[order]
        while problem_count := self._build_problems(
            self._platform, weights, self._limits, self._workspace, bundles, courier_s
        ):
            self._planner.solve(self._workspace.problems, problem_count)
            if (
                bundle_count := self._merge(weights, self._workspace, bundles, courier_s, problem_count)
            ) == len(bundles):
                break
            bundles = bundles[:bundle_count]
            courier_s = courier_s[:bundle_count]
        return bundles


@kernel
def _build_merge_problems(
    platform: PlatformState,
    weights: RouteWeights,
    limits: MergeLimits,
    workspace: _MergeWorkspace,
    bundles: Array,
    courier_s: Array,
) -> int:
    """Build a problem for each candidate merge. Return their count, or 0 if no two `bundles` may merge."""
    problem_count = 0
    for first in range(len(bundles)):
        for second in range(first, min(first + _NEIGHBOUR_COUNT + 1, len(bundles))):
            if first == second or _may_merge(platform, limits, bundles[first], bundles[second]):
                stop_count = append_bundle_stops(platform, bundles[first], workspace.plan, 0)
                if first != second:
                    stop_count = append_bundle_stops(platform, bundles[second], workspace.plan, stop_count)
                ready_s = np.inf
                for stop in workspace.plan[:stop_count:2]:
                    ready_s = min(ready_s, stop.earliest_s - stop.approach_s)
                start_s = max(min(courier_s[first], courier_s[second]), ready_s)
                start = RouteStart(
                    NONE, start_s, start_s, NO_LOAD, limits.capacity, limits.slowness, np.inf, NONE
                )
                build_route_problem(
                    platform, weights, workspace.problems, problem_count, start, workspace.plan[:stop_count]
                )
                merge = workspace.merges[problem_count]
                problem_count = problem_count + 1
                merge.first = first
                merge.second = second
                merge.start_s = start_s
    return problem_count if problem_count > len(bundles) else 0


@inline_kernel
def _may_merge(platform: PlatformState, limits: MergeLimits, first: Array, second: Array) -> bool:
    first_job = platform.jobs[first[0]]
    second_job = platform.jobs[second[0]]
    if count_jobs(first) + count_jobs(second) > len(first) or not may_share(first_job):
        return False
    if platform.strict or first_job.site == second_job.site:
        return bool(first_job.site == second_job.site)
    drive_s = get_base_time_s(platform.router, first_job.origin, second_job.origin) * get_pace(
        platform.router.pace, first_job.ready_s
    )
    return bool(drive_s <= limits.between_stores_s)


@kernel
def _apply_best_merges(
    weights: RouteWeights, workspace: _MergeWorkspace, bundles: Array, courier_s: Array, problem_count: int
) -> int:
    """Apply each merge that is the best for both of its bundles, and return the remaining bundle count."""
    merges = workspace.merges[:problem_count]
    best_savings = workspace.bundle_costs
    for merge_index in range(problem_count):
        merges[merge_index].saving = (
            weights.busy * merges[merge_index].start_s - workspace.problems.headers[merge_index].cost
        )
        if merges[merge_index].first == merges[merge_index].second:
            workspace.bundle_costs[merges[merge_index].first] = -merges[merge_index].saving
    for merge in merges:
        separate_cost = (
            workspace.bundle_costs[merge.first] + workspace.bundle_costs[merge.second] + _TRIP_COST
        )
        merge.saving = (
            merge.saving + separate_cost if merge.first != merge.second and separate_cost < np.inf else 0.0
        )
    for bundle_index in range(len(bundles)):
        best_savings[bundle_index] = 0.0
    for merge in merges:
        best_savings[merge.first] = max(best_savings[merge.first], merge.saving)
        best_savings[merge.second] = max(best_savings[merge.second], merge.saving)
    for merge in merges:
        if 0 < merge.saving == best_savings[merge.first] == best_savings[merge.second]:
            job_count = count_jobs(bundles[merge.first])
            for slot in range(count_jobs(bundles[merge.second])):
                bundles[merge.first, job_count + slot] = bundles[merge.second, slot]
                bundles[merge.second, slot] = NONE
            best_savings[merge.first] = best_savings[merge.second] = 0.0
    return _compact_bundles(bundles, courier_s)


@inline_kernel
def _compact_bundles(bundles: Array, courier_s: Array) -> int:
    bundle_count = 0
    for bundle_index in range(len(bundles)):
        if bundles[bundle_index, 0] != NONE:
            for slot in range(bundles.shape[1]):
                bundles[bundle_count, slot] = bundles[bundle_index, slot]
            courier_s[bundle_count] = courier_s[bundle_index]
            bundle_count = bundle_count + 1
    return bundle_count
