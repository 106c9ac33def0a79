"""Batch matching against brute force and SciPy's assignment solver."""

from itertools import permutations

import numpy as np
import pytest
from ortools.graph.python.min_cost_flow import SimpleMinCostFlow
from scipy.optimize import linear_sum_assignment

from dispatchlab.policies import min_cost_flow
from dispatchlab.policies.batch import Batch
from dispatchlab.runtime.errors import SolverError
from tests.support import simulation_factory
from tests.support.simulation_factory import build_line_graph, run_ride_scenario

INFEASIBLE_S = 1e7


def compute_pair_costs(view, lookahead_s):
    """Return by [vehicle, open job] the seconds until the vehicle reaches the pickup after its plan."""
    jobs = view.jobs[view.open_jobs]
    costs = []
    for vehicle_index, vehicle in enumerate(view.vehicles):
        node = vehicle["node"]
        free_s = max(view.now_s, vehicle["at_s"])
        for stop_id in view.plan(vehicle_index):
            job = view.jobs[stop_id // 2]
            stop_node = job["destination" if stop_id % 2 else "origin"]
            free_s = max(
                free_s + view.network.travel_s(node, stop_node) * vehicle["slowness"], job["ready_s"]
            )
            node = stop_node
            free_s = free_s + job["unloading_s" if stop_id % 2 else "loading_s"]
        reach_s = free_s + view.network.travel_s(node, jobs["origin"]) * vehicle["slowness"]
        pickup_s = np.maximum(reach_s, jobs["ready_s"])
        ride_s = view.network.travel_s(jobs["origin"], jobs["destination"]) * vehicle["slowness"]
        is_feasible = (pickup_s <= jobs["pickup_by_s"]) & (jobs["size"] <= vehicle["capacity"])
        is_feasible &= pickup_s + jobs["loading_s"] + ride_s <= jobs["dropoff_by_s"]
        is_feasible &= not view.plan(vehicle_index) or free_s <= view.now_s + lookahead_s
        costs.append(np.where(is_feasible, reach_s - view.now_s, INFEASIBLE_S))
    return np.array(costs)


class CheckedBatch(Batch):
    matched = to_busy_cars = 0

    def decide(self, view):
        if decisions := super().decide(view):
            costs = compute_pair_costs(view, self.lookahead)
            (vehicles, jobs) = decisions.assignments.T
            best_s = costs[linear_sum_assignment(costs)]
            chosen_s = costs[vehicles, view.open_jobs.searchsorted(jobs)]
            assert len(set(vehicles)) == len(set(jobs)) == len(jobs) == (best_s < INFEASIBLE_S).sum()
            assert chosen_s.sum() == pytest.approx(best_s[best_s < INFEASIBLE_S].sum(), abs=0.001 * len(jobs))
            self.matched += len(jobs)
            self.to_busy_cars += sum(bool(view.plan(vehicle_index)) for vehicle_index in vehicles)
        return decisions


@pytest.mark.parametrize(("seed", "cars", "crowded"), [(0, 12, 0), (1, 40, 0), (2, 40, 1), (3, 90, 1)])
def test_batch_finds_maximum_matching_with_minimum_total_time(seed, cars, crowded):
    network = simulation_factory.build_test_network(
        simulation_factory.build_random_graph(seed, 60), table=seed > 0
    )
    rng = np.random.default_rng(seed)
    trips = simulation_factory.generate_random_trips(seed, 200, nodes=60, within_s=900)
    if crowded:  # All jobs have the same nearest vehicles, so the shortlists must grow.
        trips[:, 1] %= 2
    types = rng.integers(2, 7, cars), rng.choice([0.8, 1, 1.3], cars)
    fleet = simulation_factory.build_test_fleet(network, rng.integers(60, size=cars), *types)
    riders = {"max_wait": "6min", "max_delay": "7min", "boarding": "15s", "bookings": {"share": 0.1}}
    policy = CheckedBatch(every=60)
    simulation_factory.run_simulation(
        simulation_factory.build_ride_inputs(network, trips, fleet, rng.choice([1, 2, 5], 200), **riders),
        policy,
    )
    assert policy.matched > policy.to_busy_cars > 5


def test_batch_minimises_total_wait_unlike_nearest():
    trips = [(1, 3, 0), (2, 5, 9)]
    vehicles = [1, 4]
    assert run_ride_scenario(build_line_graph(), trips, vehicles, "nearest").jobs["vehicle_id"].tolist() == [
        1,
        0,
    ]
    assert run_ride_scenario(build_line_graph(), trips, vehicles, "batch").jobs["vehicle_id"].tolist() == [
        0,
        1,
    ]


@pytest.mark.parametrize(("lookahead", "pickup_s"), [("3min", 200), ("0s", 800)])
def test_soon_free_vehicle_is_preferred_to_distant_idle_one(lookahead, pickup_s):
    run = run_ride_scenario(
        build_line_graph(), [(0, 0, 2), (100, 2, 3)], [0, 9], {"name": "batch", "lookahead": lookahead}
    )
    assert run.jobs["pickup_s"][1] == pickup_s


def test_max_pairs_only_delays_riders():
    run = run_ride_scenario(build_line_graph(), [(0, 0, 1)] * 30, [5] * 30, {"name": "batch", "max_pairs": 1})
    assert run.metrics["rides"]["served_share"] == 1
    assert run.jobs["assigned_s"].max() > 0


@pytest.mark.parametrize("seed", range(20))
def test_matching_with_fractional_and_zero_costs_equals_brute_force(seed):
    costs = np.random.default_rng(seed).choice([0, 1.5, 1.9, 2.1, 2.5, 9.5], (4, 5))
    is_selected = min_cost_flow.solve_min_cost_matching(
        *np.indices(costs.shape).reshape(2, -1), costs.ravel()
    )
    min_cost = min(costs[range(4), columns].sum() for columns in permutations(range(5), 4))
    assert (is_selected.sum(), costs.ravel()[is_selected].sum()) == (4, pytest.approx(min_cost))


def test_solver_failure_raises_solver_error(monkeypatch):
    class Failing(SimpleMinCostFlow):
        def solve_max_flow_with_min_cost(self):
            return self.BAD_RESULT

    monkeypatch.setattr(min_cost_flow, "SimpleMinCostFlow", Failing)
    with pytest.raises(SolverError, match="BAD_RESULT"):
        run_ride_scenario(build_line_graph(), [(0, 1, 2), (0, 2, 3)], [0, 9], "batch")
