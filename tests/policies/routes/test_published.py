"""`plan_route` against the best-known costs of published instances."""

import numpy as np
import pytest

from dispatchlab import plan_route
from tests.support.route_instances import read_lilim_routes, read_tsptw_instances
from tests.support.route_oracle import check_tour


def solve_and_verify(problem, **options):
    tour = plan_route(**problem, **options)
    check_tour(tour, **problem)
    return tour.cost


def test_dp_matches_best_known_cost_up_to_21_nodes(shared):
    small_cases = [
        case for case in read_tsptw_instances(shared / "data/routing/tsptw") if len(case[1]["times"]) <= 21
    ]
    assert len(small_cases) == 32
    for name, problem, best_cost in small_cases:
        # Minimal annealing effort, so that the DP finds each tour.
        assert solve_and_verify(problem, solver="dp", effort=1e-6) == pytest.approx(best_cost, abs=0.01), name


def test_default_solver_is_near_best_known_cost_on_all_tsptw_instances(shared):
    gaps = [
        solve_and_verify(problem) / best_cost - 1
        for _, problem, best_cost in read_tsptw_instances(shared / "data/routing/tsptw")
    ]
    assert len(gaps) == 80 and np.mean(gaps) < 0.005


def test_default_solver_is_feasible_on_all_pickup_and_delivery_routes(shared):
    gaps = [
        solve_and_verify(problem) / best_cost - 1
        for _, problem, best_cost in read_lilim_routes(shared / "data/routing/lilim")
    ]
    assert len(gaps) == 402 and np.mean(gaps) < 0.005


def test_ortools_terminates_on_routes_with_few_feasible_moves(shared):
    for name, problem, best_cost in read_lilim_routes(shared / "data/routing/lilim"):
        if name in ("lc101 route 1", "lc202 route 1"):
            assert solve_and_verify(problem, solver="ortools", effort=0.2) == pytest.approx(best_cost)
