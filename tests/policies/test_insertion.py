"""Insertion policies against brute force over every position in every plan."""

import math
from copy import copy
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
import pytest

from dispatchlab import dropoff, pickup
from dispatchlab.policies.nearest import Nearest
from dispatchlab.policies.pool import Pool
from dispatchlab.policies.search.inserter import Inserter
from dispatchlab.policies.search.objective import Objective
from dispatchlab.policies.search.working_solution import SearchLimits
from dispatchlab.runtime.pinned import pin_tuple
from tests.support import simulation_factory
from tests.support.simulation_factory import build_line_graph, run_ride_scenario

NODE_COUNT = 30


def compute_reference_cost(view, base_s, vehicle_index, plan, weights):
    """Return the driving plus weighted stop times of `plan`, or inf if it exceeds a limit."""
    vehicle = view.vehicles[vehicle_index]
    node = vehicle["node"]
    time_s = max(view.now_s, vehicle["at_s"])
    load = vehicle["load"]
    cost = 0.0
    boarded_s = {}
    for stop_id in plan:
        job = view.jobs[stop_id // 2]
        is_pickup = stop_id % 2 == 0
        stop_node = job["origin"] if is_pickup else job["destination"]
        drive_s = base_s[node, stop_node] * vehicle["slowness"]
        node = stop_node
        time_s = max(time_s + drive_s, job["ready_s"])
        cost += weights[0] * drive_s + weights[1 if is_pickup else 2] * time_s
        if is_pickup:
            latest_s = min(job["pickup_by_s"], vehicle["shift_end_s"])
            boarded_s[stop_id + 1] = time_s + job["loading_s"]
        else:
            left_s = boarded_s.get(stop_id, job["pickup_s"] + job["loading_s"])
            direct_s = base_s[job["origin"], stop_node] * vehicle["slowness"]
            latest_s = min(job["dropoff_by_s"], left_s + direct_s + job["max_detour_s"])
        load += job["size"] if is_pickup else -job["size"]
        if time_s > latest_s + 1e-6 or load > vehicle["capacity"]:
            return math.inf
        time_s += job["loading_s" if is_pickup else "unloading_s"]
    return cost


def enumerate_insertions(plan, job_index):
    for first, second in combinations_with_replacement(range(len(plan) + 1), 2):
        yield [*plan[:first], pickup(job_index), *plan[first:second], dropoff(job_index), *plan[second:]]


class InsertionChecker:
    """Runs `policy`, and compares each single-job insertion with brute force."""

    def __init__(self, policy, weights, shared):
        self.policy = policy
        self.weights = weights
        self.shared = shared
        self.plan_lengths = []

    def decide(self, view):
        decisions = self.policy.decide(view)
        if len(view.new_jobs) == 1 and not view.freed:
            self.check_insertion(view, view.new_jobs[0], decisions)
        return decisions

    def check_insertion(self, view, job_index, decisions):
        base_s = view.network.get_base_time_s(np.arange(NODE_COUNT)[:, None], np.arange(NODE_COUNT))

        def compute_added_cost(vehicle_index, plan):
            before, after = (
                compute_reference_cost(view, base_s, vehicle_index, each, self.weights)
                for each in (view.plan(vehicle_index), plan)
            )
            return after - before

        vehicles = np.flatnonzero(view.vehicles["on_shift"]) if self.shared else view.idle_vehicles
        costs = [
            compute_added_cost(vehicle_index, plan)
            for vehicle_index in vehicles
            for plan in enumerate_insertions(view.plan(vehicle_index), job_index)
        ]
        chosen_cost = (
            compute_added_cost(decisions.plans[0, 0], decisions.plans[:, 1].tolist())
            if decisions
            else math.inf
        )
        assert chosen_cost == pytest.approx(min(costs, default=math.inf), abs=1e-5)
        self.plan_lengths.append(len(decisions.plans) if decisions else 0)


def make_busy_inputs(seed, cars, requests):
    network = simulation_factory.build_test_network(
        simulation_factory.build_random_graph(seed, NODE_COUNT), table=seed % 3 > 0
    )
    rng = np.random.default_rng(seed)
    types = rng.integers(2, 7, cars), rng.choice([0.8, 1, 1.3], cars)
    shifts = [(vehicle_index, 0, rng.uniform(900, 3000)) for vehicle_index in range(cars)]
    fleet = simulation_factory.build_test_fleet(network, rng.integers(NODE_COUNT, size=cars), *types, shifts)
    riders = {"max_wait": "6min", "max_delay": "10min", "boarding": f"{seed % 2 * 15}s"}
    riders["max_detour"] = "2min" if seed % 4 == 1 else "none"
    riders["bookings"] = {"share": 0.3 * (seed % 4 >= 2), "dispatch_ahead": "5min"}
    trips = simulation_factory.generate_random_trips(seed, requests, NODE_COUNT, within_s=1500)
    return simulation_factory.build_ride_inputs(
        network, trips, fleet, rng.choice([1, 1, 2, 3], requests), seed, **riders
    )


class CoarseTableChecker:
    """Inserts each job under `objective`, and records its cost with and without the coarse table."""

    def __init__(self, objective):
        self.objective = objective
        self.costs = []

    def decide(self, view):
        router = view.board.router
        exact_view = copy(view)
        exact_view.board = view.board._replace(router=router._replace(coarse_table=router.coarse_table[:0]))
        exact_view.pinned_platform = pin_tuple(exact_view.board)
        exact, coarse = (Inserter(each, self.objective, SearchLimits(40)) for each in (exact_view, view))
        exact.decide(exact_view)
        decisions = coarse.decide(view)
        if len(view.new_jobs) == 1 and not view.freed:
            self.costs.append([inserter.solution.best["cost"][0] for inserter in (coarse, exact)])
        return decisions


@pytest.mark.parametrize("objective", [Objective(1, 0.4, 0.6), Objective(1, -2, 3.5)])
@pytest.mark.parametrize("pace", [[1.0], [1.7, 0.5, 1.2]])
@pytest.mark.parametrize("seed", [1, 2, 4, 7])
def test_coarse_table_changes_no_insertion_cost(seed, pace, objective):
    inputs = make_busy_inputs(seed, cars=12, requests=150)
    assert inputs.network.router.coarse_table.max() == 255
    policy = CoarseTableChecker(objective)
    simulation_factory.run_simulation(replace(inputs, network=inputs.network.with_pace(pace)), policy)
    costs, expected = np.transpose(policy.costs)
    assert np.isfinite(expected).sum() > 30
    np.testing.assert_allclose(costs, expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_pool_makes_cheapest_feasible_insertion(seed):
    wait_weight, delay_weight = [(0.4, 0.6), (0, 0), (2, 0.1)][seed // 4]
    policy = InsertionChecker(Pool(wait_weight, delay_weight), (1, wait_weight, delay_weight), shared=True)
    simulation_factory.run_simulation(make_busy_inputs(seed, cars=6, requests=90), policy)
    assert min(policy.plan_lengths) == 0
    assert max(policy.plan_lengths) >= 6


@pytest.mark.parametrize("seed", range(4))
def test_nearest_assigns_idle_vehicle_with_earliest_pickup(seed):
    policy = InsertionChecker(Nearest(), (1e-4, 1, 0), shared=False)
    simulation_factory.run_simulation(make_busy_inputs(seed, cars=25, requests=120), policy)
    assert policy.plan_lengths.count(2) > 20


def test_nearest_serves_oldest_waiting_request_first():
    jobs = run_ride_scenario(build_line_graph(), [(0, 0, 1), (10, 9, 8), (20, 1, 2)], [0]).jobs
    assert jobs["pickup_s"].tolist() == [0, 900, 1700]


def test_nearest_skips_waiting_request_unreachable_in_time():
    jobs = run_ride_scenario(
        build_line_graph(), [(0, 0, 1), (10, 9, 8), (20, 1, 2)], [0], max_wait="5min"
    ).jobs
    assert jobs["status"].tolist() == ["delivered", "rejected", "delivered"]


def test_pool_tries_only_its_candidates():
    # Two busy vehicles: the nearer drives away from the pickup, and the other will pass it.
    trips = [(0, 5, 0), (0, 2, 9), (1, 4, 9)]
    for candidates, vehicle_index in ((40, 1), (1, 0)):
        run = run_ride_scenario(build_line_graph(), trips, [5, 2], {"name": "pool", "candidates": candidates})
        assert run.jobs["vehicle_id"][2] == vehicle_index


class RequeueingPolicy:
    """Omits job 0 from the new jobs until `back_s`, and then lists it last, as after a decline."""

    every = 10

    def __init__(self, policy, back_s):
        self.policy = policy
        self.back_s = back_s

    def decide(self, view):
        view.new_jobs = [job_index for job_index in view.new_jobs if job_index] + [0] * (
            view.now_s == self.back_s
        )
        return self.policy.decide(view)


@pytest.mark.parametrize("policy", [Nearest, Pool])
@pytest.mark.parametrize(("cars", "served"), [(1, [0]), (2, [0, 1]), (3, [0, 1, 2]), (4, [0, 1, 2])])
def test_requeued_job_keeps_its_priority_and_hides_no_other_job(policy, cars, served):
    # The cars' shifts start at 20 s, when job 1 has been waiting and job 2 is new.
    network = simulation_factory.build_test_network(build_line_graph())
    fleet = simulation_factory.build_test_fleet(
        network, [0] * cars, 1, shifts=[(vehicle_index, 20, 3600) for vehicle_index in range(cars)]
    )
    inputs = simulation_factory.build_ride_inputs(
        network, [(1, 0, 5), (2, 0, 5), (15, 0, 5)], fleet, max_wait="1min"
    )
    jobs = simulation_factory.run_simulation(inputs, RequeueingPolicy(policy(), back_s=20)).jobs
    assert np.flatnonzero(jobs["pickup_s"] == 20).tolist() == served
