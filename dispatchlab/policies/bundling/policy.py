"""At each dispatch: batch the open orders, match bundles to couriers, and commit only what cannot wait."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from dispatchlab.policies.bundling.batching import Batcher, MergeLimits, create_singleton_bundles
from dispatchlab.policies.bundling.commitment import DispatchTiming, commit_offers
from dispatchlab.policies.bundling.couriers import (
    create_courier_pool,
    find_earliest_arrivals,
    update_courier_pool,
)
from dispatchlab.policies.bundling.hubs import plan_hub_moves, sample_hubs, update_remoteness
from dispatchlab.policies.bundling.lookahead import Lookahead, is_fleet_short
from dispatchlab.policies.bundling.offer_costs import price_offers
from dispatchlab.policies.bundling.offers import build_offers, create_offers
from dispatchlab.policies.bundling.remote_hubs import plan_remote_move
from dispatchlab.policies.candidates import predict_nearest_etas
from dispatchlab.policies.min_cost_flow import solve_min_cost_matching
from dispatchlab.policies.quote_check import QuoteChecker
from dispatchlab.policies.routes.planner import Planner, PlannerSettings, Solver
from dispatchlab.policies.search.route_problem import RouteWeights
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import specialise_kernel
from dispatchlab.runtime.pinned import pin_tuple
from dispatchlab.runtime.settings import Amount, Count, Duration, Period
from dispatchlab.sim.loads import stack_loads
from dispatchlab.sim.policy_api import Decisions, View
from dispatchlab.sim.records import ASSIGNED, NONE

_MAX_ROUND_COUNT = 3
# A dispatch considers at most _BASE_ORDER_LIMIT orders, plus _ORDERS_PER_COURIER for each courier on shift.
_BASE_ORDER_LIMIT = 200
_ORDERS_PER_COURIER = 0.3
_MAX_LOAD = 4.0
_FORECAST_S = 300.0

_Weight = Annotated[Amount, Field(le=10**6)]  # The matching's integer costs overflow at about 10**12.


@dataclass
class Bundle:
    """The `bundle` policy: greedy bundling, min-cost matching to couriers, and late commitment."""

    SERVICES: ClassVar = ("meals", "rides")

    every: Period = 60
    max_orders: Annotated[Count, Field(ge=1, le=8)] = 4
    between_stores: Duration = 180
    drive_weight: _Weight = 0.1
    late_weight: _Weight = 0.1
    busy_weight: _Weight = 0.17
    caution: Amount = 1
    reposition: bool = True
    candidates: Annotated[Count, Field(ge=1, le=100)] = 12
    solver: Solver = "auto"

    def __post_init__(self) -> None:
        self._dispatcher: _Dispatcher | None = None

    def decide(self, view: View) -> Decisions | None:
        self._dispatcher = self._dispatcher or _Dispatcher(self, view)
        return self._dispatcher.decide(view)


def _limit_jobs(view: View, jobs: Array, max_count: int) -> Array:
    """Return at most `max_count` of the open `jobs`: those with the fewest older orders at their origins.

    Kitchens cook in turn, so the others are the least likely to be ready.
    """
    if len(jobs) <= max_count:
        return jobs
    waiting = np.flatnonzero(view.jobs["status"] <= ASSIGNED)
    origins = view.jobs["origin"]
    queue_keys = np.sort(origins[waiting].astype(np.int64) * view.job_count + waiting)
    first_keys = origins[jobs].astype(np.int64) * view.job_count
    ranks = np.searchsorted(queue_keys, first_keys + jobs) - np.searchsorted(queue_keys, first_keys)
    return np.asarray(jobs[np.sort(np.argsort(ranks, kind="stable")[:max_count])])


class _Dispatcher:
    def __init__(self, settings: Bundle, view: View) -> None:
        self._settings = replace(settings)  # A copy, since a reference cycle would outlive the run.
        self._platform = view.pinned_platform
        platform = view.pinned_platform
        fleet = view.vehicles
        self._planner = Planner(PlannerSettings(solver=settings.solver))
        regular = fleet[~fleet["on_call"]]  # A reserve that is never called in must not change the bundles.
        slowness = float(np.median(regular["slowness"])) if len(regular) else 1.0
        limits = MergeLimits(
            float(settings.between_stores),
            tuple(stack_loads(fleet, "capacity").max(axis=0, initial=0).tolist()),
            slowness,
        )
        self._batcher = Batcher(view, self._planner, settings.max_orders, limits)
        # Without an ETA predictor, `commit_offers` already times each plan as the engine does.
        self._checker = QuoteChecker(view) if view.predictors.eta else None
        couriers = create_courier_pool(view.board, settings.candidates)
        self._free = couriers.free
        self._couriers = pin_tuple(couriers)
        self._lookahead = Lookahead(view, self._couriers, settings.max_orders)
        self._offer_capacity = 0
        self._offers = create_offers(0, settings.candidates, settings.max_orders)
        self._rows = np.empty((len(view.board.stops), 2), int)
        self._moves = np.empty((len(fleet), 2), int)
        self._hubs = sample_hubs(np.zeros(1), 0)
        self._forecast_s = -math.inf

        jobs = np.empty(0, int)
        bundles = create_singleton_bundles(np.empty(0), 1)
        weights = self._compute_weights(0)
        couriers = self._couriers
        self._update_couriers = specialise_kernel(update_courier_pool, platform, couriers, True, 0.0)
        self._update_remoteness = specialise_kernel(
            update_remoteness, platform, couriers, self._hubs, True, 0.0
        )
        self._plan_hub_moves = specialise_kernel(
            plan_hub_moves, platform, couriers, self._hubs, self._moves, 0.0, 0.0
        )
        self._find_earliest_arrivals = specialise_kernel(
            find_earliest_arrivals, platform, couriers, jobs, np.empty(0), 0.0
        )
        self._build_problems = specialise_kernel(
            build_offers, platform, weights, couriers, self._offers, bundles, 0.0
        )
        self._price = specialise_kernel(
            price_offers, platform, weights, couriers, self._offers, bundles, 0, 0.0
        )
        self._commit = specialise_kernel(
            commit_offers,
            platform,
            couriers,
            self._offers,
            jobs,
            self._rows,
            0,
            DispatchTiming(0.0, 0.0, 0.0),
        )

    def decide(self, view: View) -> Decisions | None:
        platform = self._platform
        couriers = self._couriers
        now_s = view.now_s
        jobs = view.open_jobs
        if not (len(jobs) or self._settings.reposition):
            return None
        on_shift_count, assigned_count = self._update_couriers(platform, couriers, True, now_s)
        if not on_shift_count:
            return None
        if has_new_hubs := now_s >= self._forecast_s + _FORECAST_S or not len(self._hubs):
            expected = view.predictors.demand.expected_jobs(view, _FORECAST_S)
            self._hubs = sample_hubs(expected, on_shift_count)
            self._forecast_s = now_s
        self._update_remoteness(platform, couriers, self._hubs, has_new_hubs, now_s)

        row_count = move_count = 0
        if len(jobs):
            weights = self._compute_weights((len(jobs) + assigned_count) / on_shift_count)
            jobs = _limit_jobs(view, jobs, _BASE_ORDER_LIMIT + int(_ORDERS_PER_COURIER * on_shift_count))
            predict_nearest_etas(view, self._free, jobs)
            timing = DispatchTiming(now_s, now_s + self._settings.every, float(self._settings.caution))
            if is_fleet_short(view, len(jobs), on_shift_count):
                row_count = self._lookahead.dispatch_jobs(view, jobs, self._rows, timing)
            else:
                row_count = self._dispatch_jobs(jobs, weights, timing)
        if self._settings.reposition:
            until_s = now_s + self._settings.every
            move_count = self._plan_hub_moves(platform, couriers, self._hubs, self._moves, now_s, until_s)
            # The move is planned from the fleet's present state, so no other decision may change that.
            may_move = has_new_hubs and not (row_count or move_count or view.board.strict)
            if may_move and (remote_move := plan_remote_move(view, self._hubs)):
                self._moves[0] = remote_move
                move_count = 1
        plans = self._rows[:row_count] if row_count else None
        if self._checker and plans is not None:
            plans = self._checker.remove_late_jobs(view, plans)
        return Decisions(plans, moves=self._moves[:move_count] if move_count else None)

    def _compute_weights(self, load: float) -> RouteWeights:
        """Return weights in which the cost of courier time rises with `load`, the orders per courier."""
        settings = self._settings
        busy_weight = settings.busy_weight * min(load, _MAX_LOAD) ** 1.5
        return RouteWeights(float(settings.drive_weight), float(settings.late_weight), busy_weight)

    def _dispatch_jobs(self, jobs: Array, weights: RouteWeights, timing: DispatchTiming) -> int:
        """Write the plans for `jobs` that cannot wait for the next dispatch, and return their row count."""
        platform = self._platform
        couriers = self._couriers
        settings = self._settings
        if len(jobs) > self._offer_capacity:
            self._offer_capacity = 2 * len(jobs)
            self._offers = create_offers(self._offer_capacity, settings.candidates, settings.max_orders)
        earliest_s = np.empty(len(jobs))
        now_s = timing.now_s
        self._find_earliest_arrivals(platform, couriers, jobs, earliest_s, now_s)
        bundles = self._batcher.build_bundles(jobs, earliest_s, weights)
        row_count = 0
        for _ in range(_MAX_ROUND_COUNT):
            matched_offers = self._match_bundles(bundles, weights, now_s)
            row_count = self._commit(
                platform, couriers, self._offers, matched_offers, self._rows, row_count, timing
            )
            # Deferred bundles are retried as single orders with the unmatched couriers.
            deferred = bundles[self._offers.records["kept_count"][matched_offers] == NONE]
            jobs = deferred[deferred != NONE]
            is_unchanged = len(jobs) == len(deferred) == len(bundles)
            if (
                not len(jobs)
                or is_unchanged
                or not self._update_couriers(platform, couriers, False, now_s)[0]
            ):
                break
            bundles = create_singleton_bundles(jobs, settings.max_orders)
        return row_count

    def _match_bundles(self, bundles: Array, weights: RouteWeights, now_s: float) -> Array:
        """Return the index of the matched offer for each of `bundles`."""
        platform = self._platform
        couriers = self._couriers
        offers = self._offers
        offer_count, problem_count = self._build_problems(platform, weights, couriers, offers, bundles, now_s)
        self._planner.solve(offers.problems, problem_count)
        priced = offers.records[
            : self._price(platform, weights, couriers, offers, bundles, offer_count, now_s)
        ]
        return np.flatnonzero(solve_min_cost_matching(priced["bundle"], priced["vehicle"], priced["cost"]))
