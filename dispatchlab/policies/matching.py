"""The best one-to-one matching of jobs to vehicles, found without pricing every pair."""

from typing import NamedTuple

import numpy as np

from dispatchlab.policies.candidates import (
    Supply,
    add_to_supply,
    clear_supply,
    create_supply,
    fill_shortlist,
    predict_nearest_etas,
)
from dispatchlab.policies.fastest_stops import choose_fastest_stops
from dispatchlab.policies.min_cost_flow import solve_min_cost_matching
from dispatchlab.policies.quote_check import QuoteChecker
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import kernel, specialise_kernel
from dispatchlab.runtime.pinned import pin_tuple
from dispatchlab.sim.plans import append_job_stops, copy_plan
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.policy_api import View
from dispatchlab.sim.records import NONE, STOP
from dispatchlab.sim.schedule import evaluate_schedule, recompute_plan

_INITIAL_SHORTLIST_LENGTH = 4


class CandidatePairs(NamedTuple):
    """Feasible (vehicle, job) pairs, ordered by job and then by arrival time."""

    vehicles: Array
    jobs: Array
    reach_s: Array


class Matcher:
    """Finds a maximum matching of jobs to vehicles with the minimum total time to the pickups.

    The vehicles are those on shift that are idle, or will be free within `lookahead_s`.

    Each job starts with a shortlist of vehicles. If the matching leaves a vehicle on a shortlist unused, no
    more distant vehicle could improve it, so only exhausted shortlists grow. Growth stops below `max_pairs`
    in total, which bounds the work when a large fleet is overloaded.
    """

    def __init__(self, view: View, lookahead_s: float, max_pairs: int = 0) -> None:
        self._lookahead_s = float(lookahead_s)
        self._max_pairs = max_pairs
        empty_indices = np.empty(0, np.int64)
        self._supply = create_supply(view.board)
        self._pinned = pinned = view.pinned_platform, pin_tuple(self._supply)
        self._plan = np.empty(len(view.board.stops), STOP)
        self._rows = np.empty((len(view.vehicles), 2), np.int64)
        self._reach_s = np.empty(1)
        self.checker = QuoteChecker(view)
        self._fill_supply = specialise_kernel(_fill_supply, *pinned, self._plan, 0.0, 0.0)
        self._match_uncontested = specialise_kernel(
            _match_uncontested, *pinned, empty_indices, self._plan, self._rows, self._reach_s, 0.0
        )
        pairs = CandidatePairs(empty_indices, empty_indices, np.empty(0))
        self._fill_pairs = specialise_kernel(_fill_pairs, *pinned, empty_indices, empty_indices, *pairs, 0.0)
        self._is_used = np.zeros(len(view.vehicles), bool)
        self._grow_shortlists = specialise_kernel(
            _grow_shortlists, empty_indices, empty_indices, *pairs[:2], self._rows, self._is_used, 0
        )

    def _prepare_supply(self, view: View, jobs: Array) -> int:
        vehicle_count = self._fill_supply(*self._pinned, self._plan, self._lookahead_s, view.now_s)
        if len(view.board.walking.walks):
            choose_fastest_stops(*self._pinned, jobs, np.empty(1, np.int64), self._reach_s, view.now_s)
        predict_nearest_etas(view, self._supply, jobs)
        return vehicle_count

    def _list_pairs(self, view: View, jobs: Array, lengths: Array, max_count: int) -> CandidatePairs:
        """Return the shortlists of `jobs`, which have at most `lengths` vehicles and `max_count` in all."""
        vehicles = np.empty(max_count, np.int64)
        pair_jobs = np.empty(max_count, np.int64)
        reach_s = np.empty(max_count)
        count = self._fill_pairs(*self._pinned, jobs, lengths, vehicles, pair_jobs, reach_s, view.now_s)
        return CandidatePairs(vehicles[:count], pair_jobs[:count], reach_s[:count])

    def find_nearest_pairs(self, view: View, jobs: Array, candidate_count: int) -> CandidatePairs:
        """Pair each of `jobs` with up to `candidate_count` vehicles that reach it earliest."""
        self._prepare_supply(view, jobs)
        return self._list_pairs(view, jobs, np.full(len(jobs), candidate_count), len(jobs) * candidate_count)

    def match_jobs(self, view: View, jobs: Array, penalty_s: Array | None = None) -> Array:
        """Return the (vehicle, job) rows that match `jobs` to vehicles.

        A busy vehicle takes its job after its plan. `penalty_s`, one nonnegative value per vehicle of the
        fleet, is added to the arrival times.
        """
        if penalty_s is not None:
            self._supply.entries["penalty_s"] = penalty_s
        vehicle_count = self._prepare_supply(view, jobs)
        if not view.predictors.eta:
            row_count = self._match_uncontested(
                *self._pinned, jobs, self._plan, self._rows, self._reach_s, view.now_s
            )
            if row_count != NONE:
                return self._rows[:row_count]
        lengths = np.full(len(jobs), _INITIAL_SHORTLIST_LENGTH)
        slot_count = len(jobs) * _INITIAL_SHORTLIST_LENGTH
        while True:
            pairs = self._list_pairs(view, jobs, lengths, slot_count)
            assignments = self.match_pairs(view, pairs, pairs.reach_s - view.now_s)
            added_count = self._grow_shortlists(
                jobs, lengths, *pairs[:2], assignments, self._is_used, vehicle_count
            )
            if not added_count or len(pairs.jobs) + added_count > self._max_pairs:
                return assignments
            slot_count += added_count

    def match_pairs(self, view: View, pairs: CandidatePairs, costs: Array) -> Array:
        """Return the (vehicle, job) rows of the largest matching among `pairs` with the least `costs`."""
        return self.checker.select_assignments(
            view,
            pairs.vehicles,
            pairs.jobs,
            lambda indices: solve_min_cost_matching(
                pairs.jobs[indices], pairs.vehicles[indices], costs[indices]
            ),
        )


@kernel
def _fill_supply(
    platform: PlatformState, supply: Supply, plan: Array, lookahead_s: float, now_s: float
) -> int:
    """List the available vehicles in `supply`, and return their count.

    Plans are timed again, because traffic makes `free_s` out of date.
    """
    clear_supply(supply)
    vehicle_count = 0
    for vehicle_index in range(len(platform.vehicles) - 1, -1, -1):
        vehicle = platform.vehicles[vehicle_index]
        if not vehicle.on_shift or (vehicle.job_count and vehicle.free_s > now_s + lookahead_s):
            continue
        vehicle_count += 1
        if vehicle.first_stop == NONE:
            add_to_supply(platform, supply, vehicle_index, vehicle.node, vehicle.at_s)
        else:
            stop_count = copy_plan(platform, vehicle, plan)
            evaluate_schedule(platform, vehicle, plan, stop_count, now_s)
            last_stop = plan[stop_count - 1]
            add_to_supply(
                platform, supply, vehicle_index, last_stop.node, last_stop.planned_s + last_stop.service_s
            )
    return vehicle_count


@kernel
def _match_uncontested(
    platform: PlatformState,
    supply: Supply,
    jobs: Array,
    plan: Array,
    rows: Array,
    reach_s: Array,
    now_s: float,
) -> int:
    """Write each of `jobs` that a vehicle can reach to `rows`, with its nearest vehicle. Return the count.

    That is the best matching. If a vehicle is nearest to two jobs or cannot keep a limit, return NONE.
    """
    row_count = 0
    for job_index in jobs:
        if row_count == len(rows):
            return NONE
        fill_shortlist(platform, supply, job_index, rows[row_count, :1], reach_s, now_s)
        vehicle_index = rows[row_count, 0]
        if vehicle_index != NONE:
            vehicle = platform.vehicles[vehicle_index]
            stop_count = append_job_stops(platform, job_index, plan, copy_plan(platform, vehicle, plan))
            if vehicle_index in rows[:row_count, 0] or not recompute_plan(
                platform, vehicle, plan, stop_count, now_s
            ):
                return NONE
            rows[row_count, 1] = job_index
            row_count += 1
    return row_count


@kernel
def _fill_pairs(
    platform: PlatformState,
    supply: Supply,
    jobs: Array,
    lengths: Array,
    vehicles: Array,
    pair_jobs: Array,
    reach_s: Array,
    now_s: float,
) -> int:
    """Write the shortlists of `jobs`, of at most `lengths`, as pairs with no gaps. Return the count."""
    count = 0
    for index, job_index in enumerate(jobs):
        end = count + lengths[index]
        fill_shortlist(platform, supply, job_index, vehicles[count:end], reach_s[count:end], now_s)
        while count < end and vehicles[count] != NONE:
            pair_jobs[count] = job_index
            count += 1
    return count


@kernel
def _grow_shortlists(
    jobs: Array,
    lengths: Array,
    vehicles: Array,
    pair_jobs: Array,
    assignments: Array,
    is_used: Array,
    vehicle_count: int,
) -> int:
    """Quadruple the `lengths` of the full shortlists whose vehicles are all in `assignments`.

    Returns the number of added slots. `is_used` is all False, and is left so.
    """
    for vehicle_index in assignments[:, 0]:
        is_used[vehicle_index] = True
    added_count = pair = 0
    for index, job_index in enumerate(jobs):
        used_count = 0
        while pair < len(pair_jobs) and pair_jobs[pair] == job_index:
            used_count += is_used[vehicles[pair]]
            pair += 1
        if used_count == lengths[index] < vehicle_count:
            added_count += 3 * lengths[index]
            lengths[index] *= 4
    for vehicle_index in assignments[:, 0]:
        is_used[vehicle_index] = False
    return added_count
