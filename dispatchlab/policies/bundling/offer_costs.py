"""The marginal cost of each offer, and the cost of deferring a bundle to a later dispatch."""

from typing import Any

import numpy as np

from dispatchlab.policies.bundling.batching import count_jobs
from dispatchlab.policies.bundling.couriers import CourierPool
from dispatchlab.policies.bundling.offers import Offers
from dispatchlab.policies.routes.problems import Route, route_of
from dispatchlab.policies.search.route_problem import RouteWeights
from dispatchlab.roads.routing import get_pace
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.records import DROPOFF, NONE

# A second of remoteness saved is worth this much, and this share of the weight of a courier's time.
_REMOTE_WEIGHT = 0.25
_REMOTE_SHARE = 0.7
# A courier can take no more work this near the end of a shift, so time from then on earns a rebate.
SHIFT_END_MARGIN_S = 300.0
_REBATE = 1.5
# A trip that ends that late forfeits one more, worth the shift time left at its first stop, up to this.
_MAX_FORFEIT_S = 900.0
# The cost of deferring an order rises linearly to this over the ramp before its ready time.
_DEFERRAL_COST = 2000.0
_DEFERRAL_RAMP_S = 1400.0
# This is added linearly over the last period in which the order can still be delivered.
_EXPIRY_COST = 3000.0
_EXPIRY_RAMP_S = 1400.0
# Deferral exceeds the cheapest offer by up to this, over the same ramp in the slack of the fastest offer.
# That slack includes the drive to the store, which may be most of the time left.
_LAST_OFFER_COST = 10_000.0


@kernel
def price_offers(
    platform: PlatformState,
    weights: RouteWeights,
    couriers: CourierPool,
    offers: Offers,
    bundles: Array,
    offer_count: int,
    now_s: float,
) -> int:
    """Price the first `offer_count` of `offers` for `bundles` and `couriers`, by `weights`.

    Move the feasible offers to the front, and return their count.
    """
    feasible_count = 0
    min_cost = np.inf
    max_slack_s = 0.0
    for offer in offers.records[:offer_count]:
        jobs = bundles[offer.bundle, : count_jobs(bundles[offer.bundle])]
        if offer.kept_count == NONE:
            # Deferring a bundle must cost more than giving it to an uncontested courier.
            margin = 1 + _LAST_OFFER_COST * _compute_ramp(max_slack_s, _EXPIRY_RAMP_S)
            offer.cost = max(
                _compute_deferral_cost(platform, jobs, now_s), min_cost + margin if min_cost < np.inf else 0.0
            )
            min_cost = np.inf
            max_slack_s = 0.0
        else:
            offer.cost = _compute_marginal_cost(
                platform, weights, couriers, offers, offer
            ) - _compute_sunk_cost(platform, weights, jobs, now_s)
            if not np.isfinite(offer.cost):
                continue
            min_cost = min(min_cost, offer.cost)
            max_slack_s = max(max_slack_s, _compute_slack_s(route_of(offers.problems, offer.problem)))
        offers.records[feasible_count] = offer
        feasible_count = feasible_count + 1
    return feasible_count


@inline_kernel
def _compute_marginal_cost(
    platform: PlatformState, weights: RouteWeights, couriers: CourierPool, offers: Offers, offer: Any
) -> float:
    courier = couriers.records[offer.vehicle]
    route = route_of(offers.problems, offer.problem)
    cost: float = route.header[0].cost
    if offer.kept_count < courier.stop_count:
        cost -= offers.problems.headers[courier.problem].cost
    else:  # A remote courier would have to come back anyway, and a central one is worth keeping.
        cost -= (
            weights.busy * offer.start_s + (_REMOTE_WEIGHT + _REMOTE_SHARE * weights.busy) * courier.remote_s
        )
    shift_end_s = platform.vehicles[offer.vehicle].shift_end_s
    rebated_s = route.stops[0].planned_s + SHIFT_END_MARGIN_S - shift_end_s
    if rebated_s > 0:
        forfeit_s = min(_MAX_FORFEIT_S, max(0.0, shift_end_s - route.stops[route.order[1]].planned_s))
        cost += weights.busy * (forfeit_s - _REBATE * rebated_s)
    return float(cost)


@inline_kernel
def _compute_slack_s(route: Route) -> float:
    """Return the least time between a drop-off of the solved `route` and its deadline."""
    slack_s = np.inf
    for stop in route.stops[1:]:
        if stop.kind == DROPOFF:
            slack_s = min(slack_s, stop.latest_s - stop.planned_s)
    return slack_s


@inline_kernel
def _compute_sunk_cost(platform: PlatformState, weights: RouteWeights, jobs: Array, now_s: float) -> float:
    """Return the cost of `jobs` that no courier can avoid. Including it would favour new orders over old."""
    cost = 0.0
    for job_index in jobs:
        earliest_s = _compute_earliest_dropoff_s(platform, platform.jobs[job_index], now_s)
        cost += earliest_s + weights.late * max(0.0, earliest_s - platform.jobs[job_index].due_s)
    return cost


@inline_kernel
def _compute_deferral_cost(platform: PlatformState, jobs: Array, now_s: float) -> float:
    cost = 0.0
    for job_index in jobs:
        job = platform.jobs[job_index]
        slack_s = job.dropoff_by_s - _compute_earliest_dropoff_s(platform, job, now_s)
        cost += _DEFERRAL_COST * _compute_ramp(job.ready_s - now_s, _DEFERRAL_RAMP_S)
        cost += _EXPIRY_COST * _compute_ramp(slack_s, _EXPIRY_RAMP_S)
    return cost


@inline_kernel
def _compute_ramp(remaining_s: float, ramp_s: float) -> float:
    return min(1.0, max(0.0, 1 - remaining_s / ramp_s))


@inline_kernel
def _compute_earliest_dropoff_s(platform: PlatformState, job: Any, now_s: float) -> float:
    drive_s = job.direct_base_s * get_pace(platform.router.pace, now_s) * platform.min_slowness
    return float(max(now_s, job.ready_s) + job.loading_s + drive_s + job.dropoff_approach_s)
