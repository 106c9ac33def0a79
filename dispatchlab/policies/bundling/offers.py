"""Candidate assignments of each bundle to nearby couriers, as problems for the route planner."""

from typing import Any, NamedTuple

import numpy as np

from dispatchlab.policies.bundling.batching import append_bundle_stops, count_jobs, may_share
from dispatchlab.policies.bundling.couriers import CourierPool
from dispatchlab.policies.candidates import fill_shortlist
from dispatchlab.policies.routes.problems import Problems, new_problems
from dispatchlab.policies.search.route_problem import RouteWeights, build_route_problem, get_route_start
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.plans import copy_plan
from dispatchlab.sim.platform_state import PlatformState, is_vehicle_ineligible
from dispatchlab.sim.records import NONE
from dispatchlab.sim.schedule import evaluate_schedule

_COLLECTING_CANDIDATE_COUNT = 3  # Couriers bound for a store nearby that are tried for each bundle.
_OFFER = np.dtype(
    [
        ("bundle", "i8"),
        ("vehicle", "i8"),
        ("kept_count", "i8"),  # Leading stops of the plan that are kept, or NONE for a deferral.
        ("start_s", "f8"),  # When the kept stops end.
        ("problem", "i8"),
        ("cost", "f8"),
    ]
)


class Offers(NamedTuple):
    """Offers in bundle order. Each bundle's last offer is its deferral, which has its own matching column."""

    records: Array
    problems: Problems


def create_offers(bundle_count: int, candidate_count: int, max_orders: int) -> Offers:
    """Allocate offers for `bundle_count` bundles of `max_orders`, with `candidate_count` couriers each."""
    offers_per_bundle = 2 * candidate_count + _COLLECTING_CANDIDATE_COUNT
    return Offers(
        np.zeros(bundle_count * (offers_per_bundle + 1), _OFFER),
        new_problems(2 * bundle_count * offers_per_bundle, 2 * max_orders),
    )


@kernel
def build_offers(
    platform: PlatformState,
    weights: RouteWeights,
    couriers: CourierPool,
    offers: Offers,
    bundles: Array,
    now_s: float,
) -> tuple[int, int]:
    """Fill `offers` for `bundles` and nearby `couriers`. Return the offer count and the problem count."""
    offer_count = 0
    problem_count = 0
    for bundle_index in range(len(bundles)):
        jobs = bundles[bundle_index]
        first_offer_index = offer_count
        fill_shortlist(platform, couriers.free, jobs[0], couriers.shortlist, couriers.reach_s, now_s)
        for vehicle_index in couriers.shortlist:
            if _is_eligible(platform, jobs, vehicle_index):
                offer_count = _append_offer(
                    offers,
                    offer_count,
                    bundle_index,
                    vehicle_index,
                    couriers.records[vehicle_index].stop_count,
                )
                if _may_join(platform, couriers.records[vehicle_index], jobs):
                    offer_count = _append_offer(
                        offers,
                        offer_count,
                        bundle_index,
                        vehicle_index,
                        couriers.records[vehicle_index].fixed_count,
                    )
        shortlist = couriers.shortlist[:_COLLECTING_CANDIDATE_COUNT]
        fill_shortlist(
            platform,
            couriers.collecting,
            jobs[0],
            shortlist,
            couriers.reach_s[:_COLLECTING_CANDIDATE_COUNT],
            now_s,
        )
        for vehicle_index in shortlist:
            if _is_eligible(platform, jobs, vehicle_index) and _may_join(
                platform, couriers.records[vehicle_index], jobs
            ):
                offer_count = _append_offer(
                    offers,
                    offer_count,
                    bundle_index,
                    vehicle_index,
                    couriers.records[vehicle_index].fixed_count,
                )
        for offer in offers.records[first_offer_index:offer_count]:
            problem_count = _build_offer_problems(
                platform, weights, couriers, offers.problems, problem_count, offer, jobs, now_s
            )
        offer_count = _append_offer(
            offers, offer_count, bundle_index, len(platform.vehicles) + bundle_index, NONE
        )
    return offer_count, problem_count


@inline_kernel
def _is_eligible(platform: PlatformState, jobs: Array, vehicle_index: int) -> bool:
    for job_index in jobs:
        if (
            job_index != NONE
            and vehicle_index != NONE
            and is_vehicle_ineligible(platform, job_index, vehicle_index)
        ):
            return False
    return vehicle_index != NONE


@inline_kernel
def _may_join(platform: PlatformState, courier: Any, jobs: Array) -> bool:
    job = platform.jobs[jobs[0]]
    has_capacity = 0 < courier.order_count <= len(jobs) - count_jobs(jobs)
    return bool(has_capacity and may_share(job) and (courier.site == job.site or not platform.strict))


@inline_kernel
def _append_offer(
    offers: Offers, offer_count: int, bundle_index: int, vehicle_index: int, kept_count: int
) -> int:
    offer = offers.records[offer_count]
    offer.bundle = bundle_index
    offer.vehicle = vehicle_index
    offer.kept_count = kept_count
    return offer_count + 1


@inline_kernel
def _build_offer_problems(
    platform: PlatformState,
    weights: RouteWeights,
    couriers: CourierPool,
    problems: Problems,
    problem_count: int,
    offer: Any,
    jobs: Array,
    now_s: float,
) -> int:
    vehicle = platform.vehicles[offer.vehicle]
    courier = couriers.records[offer.vehicle]
    plan = couriers.plan
    evaluate_schedule(platform, vehicle, plan, copy_plan(platform, vehicle, plan), now_s)
    start = get_route_start(vehicle, plan[: offer.kept_count], now_s)
    offer.start_s = start.time_s
    if offer.kept_count < courier.stop_count and courier.problem == NONE:
        build_route_problem(
            platform, weights, problems, problem_count, start, plan[offer.kept_count : courier.stop_count]
        )
        courier.problem = problem_count
        problem_count = problem_count + 1
    build_route_problem(
        platform,
        weights,
        problems,
        problem_count,
        start,
        plan[offer.kept_count : append_bundle_stops(platform, jobs, plan, courier.stop_count)],
    )
    offer.problem = problem_count
    return problem_count + 1
