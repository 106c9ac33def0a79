"""The `reoptimise` policy: hand-worked cases, brute force, and invariants on random inputs."""

import math
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dispatchlab
from dispatchlab.policies.pool import Pool
from dispatchlab.policies.rebalance import Rebalancer, Rebalancing
from dispatchlab.policies.reoptimise import Reoptimise
from dispatchlab.policies.search.moves import MIN_GAIN
from dispatchlab.predictors.eta.serving import OracleEta
from dispatchlab.sim.metrics import compute_common_metrics
from dispatchlab.sim.records import ASSIGNED, DELIVERED, TIME_TOLERANCE_S
from tests.integration import test_eta_dispatch as eta
from tests.policies.test_insertion import (
    NODE_COUNT,
    compute_reference_cost,
    enumerate_insertions,
    make_busy_inputs,
)
from tests.sim.test_properties import assert_feasible, generate_small_inputs
from tests.support import meal_factory, simulation_factory

FIELDS = ["vehicle", "pickup_s", "dropoff_s"]


def make_line_inputs(trips, cars, capacity=4, shifts=None, **riders):
    network = simulation_factory.build_test_network(simulation_factory.build_line_graph())
    return simulation_factory.build_ride_inputs(
        network, trips, simulation_factory.build_test_fleet(network, cars, capacity, 1, shifts), **riders
    )


def simulate_outcomes(inputs, *policies):
    return simulation_factory.run_simulation(inputs, *policies).jobs[FIELDS].tolist()


def make_late_shift_inputs():
    """Vehicle 1 starts its shift at the pickup, a minute after the distant vehicle 0 has departed."""
    return make_line_inputs([(0, 8, 9)], [0, 8], shifts=[(0, 0, 3600), (1, 60, 3600)])


def test_waiting_rider_moves_to_vehicle_that_starts_shift():
    assert simulate_outcomes(make_late_shift_inputs(), Pool()) == [(0, 800, 900)]
    log = simulation_factory.run_simulation(make_late_shift_inputs(), Reoptimise())
    assert log.jobs[FIELDS].tolist() == [(1, 60, 160)]
    assert compute_common_metrics(log)["vehicle_km"] == 2  # Car 0 stops at the end of its block.


def test_order_never_moves_to_courier_who_declined_it():
    overrides = {"meals.couriers.decline_share": 1}
    run = meal_factory.run_meals([(0, 3, 5)], [3, 2, 1, 0, 9], policy="reoptimise", overrides=overrides)
    assert run.jobs["vehicle_id"].tolist() == [3]


def make_displacement_inputs():
    """Vehicle 0 is the nearer to the first rider, but is the only one that can reach the second."""
    return make_line_inputs([(0, 4, 5), (10, 1, 0)], [2, 7], capacity=1, max_wait="320s")


def test_open_job_displaces_waiting_rider():
    for policy in (Pool(), Reoptimise(swaps=0)):
        assert [job[0] for job in simulate_outcomes(make_displacement_inputs(), policy)] == [0, -1]
    assert simulate_outcomes(make_displacement_inputs(), Reoptimise()) == [(1, 310, 410), (0, 300, 400)]


def test_rider_without_other_insertion_is_not_displaced():
    inputs = make_line_inputs([(0, 4, 5), (10, 1, 0)], [2, 8], capacity=1, max_wait="320s")
    assert [job[0] for job in simulate_outcomes(inputs, Reoptimise())] == [0, -1]


def test_jobs_of_another_policy_are_not_moved():
    for inputs, vehicles in ((make_displacement_inputs(), [0, -1]), (make_late_shift_inputs(), [0])):
        inputs.jobs["policy_index"][0] = 1
        assert [job[0] for job in simulate_outcomes(inputs, Reoptimise(), Pool())] == vehicles


def test_swap_improves_where_no_single_move_does():
    # The first and longer trip takes car 0, which leaves the second a long wait for car 1.
    inputs = make_line_inputs([(0, 5, 9), (0, 3, 0)], [4, 7], capacity=1, max_wait="7min")
    assert simulate_outcomes(inputs, Reoptimise(swaps=0)) == [(0, 100, 500), (1, 400, 700)]
    assert simulate_outcomes(inputs, Reoptimise()) == [(1, 200, 600), (0, 100, 400)]


class PlanChecker:
    """Base of the wrappers that compare the plans of `policy` with brute force."""

    def __init__(self, policy):
        self.policy = policy
        self.every = policy.every
        self.orders = 0
        self.riders = 0
        self.weights = 1, policy.wait_weight - policy.ride_weight, policy.ride_weight

    def decide(self, view):
        self.base_s = view.network.get_base_time_s(np.arange(NODE_COUNT)[:, None], np.arange(NODE_COUNT))
        return self.policy.decide(view)

    def compute_cost(self, view, vehicle_index, plan):
        return compute_reference_cost(view, self.base_s, vehicle_index, plan, self.weights)


class StopOrderChecker(PlanChecker):
    """Checks that each changed plan of 3 to 5 stops is in its cheapest order."""

    def decide(self, view):
        decisions = super().decide(view)
        for vehicle_index in np.unique(decisions.plans[:, 0]) if decisions else ():
            plan = decisions.plans[decisions.plans[:, 0] == vehicle_index, 1].tolist()
            if 3 <= len(plan) <= 5:
                pairs = [(stop, stop + 1) for stop in plan if stop % 2 == 0]
                orders = [
                    one for one in permutations(plan) if all(one.index(a) < one.index(b) for a, b in pairs)
                ]
                min_cost = min(self.compute_cost(view, vehicle_index, order) for order in orders)
                assert self.compute_cost(view, vehicle_index, plan) <= min_cost + MIN_GAIN + 1e-5 < math.inf
                self.orders += 1
        return decisions


class RelocationChecker(PlanChecker):
    """Checks that no recent job has a cheaper insertion when the policy changes nothing."""

    def decide(self, view):
        decisions = super().decide(view)
        is_recent = (view.jobs["status"] == ASSIGNED) & (view.jobs["open_s"] > view.now_s - 10 * self.every)
        for job in () if decisions else np.flatnonzero(is_recent):
            assigned_vehicle = view.jobs["vehicle"][job]
            plans = {
                vehicle_index: view.plan(vehicle_index)
                for vehicle_index in np.flatnonzero(view.vehicles["on_shift"])
            }
            plans[assigned_vehicle] = [stop for stop in view.plan(assigned_vehicle) if stop // 2 != job]
            saving = self.compute_cost(
                view, assigned_vehicle, view.plan(assigned_vehicle)
            ) - self.compute_cost(view, assigned_vehicle, plans[assigned_vehicle])
            for vehicle_index, plan in plans.items():
                min_cost = min(
                    self.compute_cost(view, vehicle_index, each) for each in enumerate_insertions(plan, job)
                )
                assert min_cost - self.compute_cost(view, vehicle_index, plan) >= saving - MIN_GAIN - 1e-5
            self.riders += 1
        return decisions


@pytest.mark.parametrize("seed", [0, 2, 3])
def test_changed_plan_has_cheapest_stop_order(seed):
    policy = StopOrderChecker(Reoptimise(wait_weight=1, ride_weight=0.6))
    simulation_factory.run_simulation(make_busy_inputs(seed, cars=6, requests=90), policy)
    assert policy.orders > 10


@pytest.mark.parametrize("seed", [0, 3, 4])
def test_search_stops_only_at_local_optimum(seed):
    policy = RelocationChecker(Reoptimise(review=10))
    simulation_factory.run_simulation(make_busy_inputs(seed, cars=6, requests=60), policy)
    assert policy.riders > 20


class ReassignmentCounter:
    """Counts the jobs that `policy` reassigns, and fails if it drops an assigned job."""

    def __init__(self, policy):
        self.policy = policy
        self.every = policy.every
        self.moved = 0

    def decide(self, view):
        if decisions := self.policy.decide(view):
            stop_vehicles = {stop: vehicle_index for vehicle_index, stop in decisions.plans.tolist()}
            for vehicle_index in set(decisions.plans[:, 0].tolist()):
                self.moved += (
                    sum(stop_vehicles[stop] != vehicle_index for stop in view.plan(vehicle_index)) // 2
                )
        return decisions


@settings(max_examples=100)
@given(generate_small_inputs(), st.booleans())
def test_no_job_is_dropped_or_late_alone_or_beside_another_policy(inputs, shared):
    input_jobs = inputs.jobs.copy()
    input_jobs["policy_index"] = np.arange(len(input_jobs)) % 2 * shared
    policies = ReassignmentCounter(Reoptimise(every=30)), Pool(), Rebalancer(Rebalancing())
    log = simulation_factory.run_simulation(replace(inputs, jobs=input_jobs), *policies)
    assert_feasible(log)
    jobs = log.jobs
    assert not (jobs["pickup_s"] > input_jobs["pickup_by_s"] + TIME_TOLERANCE_S).any()
    assert not (jobs["dropoff_s"] > input_jobs["dropoff_by_s"] + TIME_TOLERANCE_S).any()
    detour_s = jobs["dropoff_s"] - jobs["pickup_s"] - jobs["loading_s"] - log.direct_s
    assert not (detour_s > input_jobs["max_detour_s"] + TIME_TOLERANCE_S).any()


@pytest.mark.parametrize("seed", range(8))
def test_busy_runs_keep_limits_and_are_deterministic(seed):
    inputs = make_busy_inputs(seed, cars=12, requests=200)
    policy = ReassignmentCounter(Reoptimise())
    log = simulation_factory.run_simulation(inputs, policy)
    assert policy.moved > 3
    assert compute_common_metrics(log)["broken_promises"] == 0
    np.testing.assert_equal(log.jobs[FIELDS].tolist(), simulate_outcomes(inputs, Reoptimise()))


def test_serves_more_than_pool_with_small_fleet():
    served = [
        sum(
            (
                simulation_factory.run_simulation(make_busy_inputs(seed, 12, 200), policy()).jobs["status"]
                == DELIVERED
            ).sum()
            for seed in range(4)
        )
        for policy in (Pool, Reoptimise)
    ]
    assert served[1] > served[0]


def test_later_requests_do_not_affect_earlier_pickups():
    full = make_busy_inputs(0, cars=12, requests=200)
    count = np.searchsorted(full.jobs["open_s"], 800)
    truncated = replace(full, jobs=full.jobs[:count], job_ids=full.job_ids[:count], cutoffs=())
    past = [
        jobs[jobs["pickup_s"] < 800][FIELDS[:2]].tolist()
        for jobs in (
            simulation_factory.run_simulation(inputs, Reoptimise()).jobs for inputs in (full, truncated)
        )
    ]
    assert past[0] == past[1] != []


def test_move_is_rolled_back_if_predicted_etas_show_no_gain():
    inputs = eta.make_congested_inputs()
    assert eta.simulate_policy(inputs, {"name": "reoptimise"}, OracleEta(inputs.traffic)).jobs[
        FIELDS
    ].tolist() == [(1, 320, 420)]


@pytest.mark.parametrize("seed", range(2))
def test_oracle_eta_removes_most_lateness_in_uneven_traffic(seed):
    inputs = eta.make_random_inputs(seed, max_wait="5min", max_delay="8min", boarding="10s")
    inputs = simulation_factory.apply_slowdown(
        inputs, np.random.default_rng(seed).uniform(1, 2, len(inputs.network.router.edges))
    )
    without_eta, with_eta = (
        eta.simulate_policy(inputs, {"name": "reoptimise"}, one) for one in (None, OracleEta(inputs.traffic))
    )
    late_counts = [
        (
            (log.jobs["pickup_s"] > log.jobs["pickup_by_s"] + 1)
            | (log.jobs["dropoff_s"] > log.jobs["dropoff_by_s"] + 1)
        ).sum()
        for log in (without_eta, with_eta)
    ]
    assert late_counts[1] < late_counts[0] / 10


def run_meal_metrics(decline_share, seed=0):
    couriers = {"decline_share": decline_share, "decline_per_km": 0}
    overrides = {"meals.couriers": couriers, "meals.customers.cancel_share": 0.1}
    return dispatchlab.run(
        meal_factory.make_busy_scenario(seed, policy="reoptimise"), overrides=overrides
    ).metrics["meals"]


def test_delivers_every_uncancelled_meal():
    meals = run_meal_metrics(decline_share=0)
    assert meals["jobs"] - meals["delivered"] == meals["cancelled"] > 0


def test_delivers_meals_despite_declines():
    for seed in range(4):
        meals = run_meal_metrics(decline_share=0.5, seed=seed)
        assert meals["declines"] > 0
        assert meals["jobs"] - meals["delivered"] == meals["cancelled"]
