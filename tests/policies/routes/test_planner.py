"""The batch planner's solvers, against brute force and each other."""

import math
from functools import cache

import numpy as np
import pytest

from dispatchlab import plan_route
from dispatchlab.policies.routes import ortools_solver
from dispatchlab.policies.routes.planner import Planner, PlannerSettings
from dispatchlab.policies.routes.problems import (
    IMPOSSIBLE,
    OPTIMAL,
    add_problem,
    has_room,
    new_problems,
    set_distance,
    set_time,
)
from dispatchlab.runtime.compiled import kernel
from dispatchlab.runtime.errors import SolverError
from tests.support.route_oracle import find_min_cost, make_batch, make_evaluator, make_random_problem

RANDOM_TIMES = np.random.default_rng(0).random((20, 20))


@cache
def get_expected_cost(seed, stop_count):
    return find_min_cost(make_random_problem(seed, stop_count))


def solve_and_verify(cases, **settings):
    """Solve `cases` under `settings`, verify each cost and time with the oracle, and return the costs."""
    problems = make_batch(cases)
    Planner(PlannerSettings(**settings)).solve(problems, len(cases))
    for case, header in zip(cases, problems.headers, strict=True):
        span = slice(header["first_stop"], header["first_stop"] + header["size"])
        if header["cost"] < math.inf:
            cost, start_times = make_evaluator(*case)(problems.orders[span].tolist())
            assert header["cost"] == pytest.approx(cost)
            assert dict(enumerate(problems.stops["planned_s"][span])) == pytest.approx(start_times)
    return problems.headers["cost"].tolist()


@pytest.mark.parametrize(
    ("stop_count", "count"), [(0, 20), (1, 50), (2, 100), (3, 200), (4, 300), (5, 300), (6, 200), (7, 60)]
)
def test_dp_matches_brute_force_with_all_features(stop_count, count):
    costs = solve_and_verify([make_random_problem(seed, stop_count) for seed in range(count)], solver="dp")
    assert costs == pytest.approx([get_expected_cost(seed, stop_count) for seed in range(count)])
    assert np.isfinite(costs).mean() > 0.5


@pytest.mark.parametrize(("solver", "effort"), [("annealing", 1), ("ortools", 0.1)])
def test_heuristic_finds_optimum_of_most_small_problems(solver, effort):
    keys = [(seed, stop_count) for stop_count in range(7) for seed in range(12)]
    costs = solve_and_verify([make_random_problem(*key) for key in keys], solver=solver, effort=effort)
    expected = [get_expected_cost(*key) for key in keys]
    assert np.array_equal(np.isfinite(costs), np.isfinite(expected))
    assert np.isclose(costs, expected).mean() > 0.95


def test_dp_and_annealing_agree_on_larger_problems():
    cases = [make_random_problem(seed, 12) for seed in range(30)]
    exact = np.array(solve_and_verify(cases, solver="dp"))
    annealed = np.array(solve_and_verify(cases, solver="annealing"))
    assert (exact <= annealed + 1e-9).all() and np.isclose(exact, annealed).mean() > 0.8


@pytest.mark.parametrize("solver", ["auto", "annealing", "ortools"])
def test_result_is_independent_of_other_problems_in_batch(solver):
    cases = [make_random_problem(seed, 16) for seed in range(4)]
    settings = {"solver": solver, "effort": 0.02}
    assert solve_and_verify(cases, **settings) == solve_and_verify(cases[::-1], **settings)[::-1]


def test_annealing_result_depends_on_seed():
    cases = [make_random_problem(seed, 20) for seed in range(4)]
    first, second = (solve_and_verify(cases, solver="annealing", effort=0.01, seed=seed) for seed in (1, 2))
    assert first != second


def test_ortools_timeout_raises_solver_error():
    with pytest.raises(SolverError, match=r"fuse of 0\.1 s"):
        plan_route(RANDOM_TIMES, solver="ortools", effort=100, fuse="0.1s")


def test_ortools_failure_raises_solver_error(monkeypatch):
    monkeypatch.setattr(ortools_solver.Model, "solve_from_assignment_with_parameters", lambda *_: None)
    with pytest.raises(SolverError, match="no route"):
        plan_route(RANDOM_TIMES, solver="ortools")


@kernel
def fill_lines(problems, sizes, latest_s, distances):
    """Add problems of `sizes` with stops at 10, 20, ... on a line, to be visited in reverse order."""
    count = 0
    while count < len(sizes) and has_room(problems, count, sizes[count], distances):
        stop_count = sizes[count]
        route = add_problem(problems, count, stop_count, 1000.0, distances)
        for origin in range(stop_count + 1):
            for destination in range(stop_count + 1):
                set_time(route, origin, destination, 10.0 * abs(origin - destination))
                if distances:
                    set_distance(route, origin, destination, abs(origin - destination))
            if 0 < origin < stop_count:
                route.stops[origin].after = origin + 1
        route.stops[1].latest_s = latest_s
        count += 1
    return count


@pytest.mark.parametrize(("distances", "unit"), [(False, 10), (True, 1)])
def test_kernel_refills_batch_with_mixed_sizes(distances, unit):
    problems = new_problems(4, 3, distances)
    planner = Planner()
    planner.solve(problems, fill_lines(problems, np.array([2, 2, 2, 2, 2]), 0.0, distances))
    assert problems.headers["status"].tolist() == [IMPOSSIBLE] * 4
    count = fill_lines(problems, np.array([1, 4, 2, 6]), 1030.0, distances)
    planner.solve(problems, count)
    assert count == 3
    assert problems.headers[["status", "cost"]][:3].tolist() == [
        (OPTIMAL, unit),
        (IMPOSSIBLE, math.inf),
        (OPTIMAL, 3 * unit),
    ]
    assert problems.orders[7:10].tolist() == [0, 2, 1]
    assert problems.stops["planned_s"][7:10].tolist() == [1030, 1030, 1020]
