"""`plan_route`: its options, infeasibility reasons, job dropping and input validation."""

import doctest
import subprocess
import sys
from itertools import combinations, permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dispatchlab import InputError, NoRouteError, plan_route
from tests.support.route_oracle import check_tour

SOLVERS = ["auto", "dp", "annealing", "ortools"]
INF = np.inf


def make_line_matrix(*positions):
    return np.abs(np.subtract.outer(positions, positions)).astype(float)


def make_euclidean_matrix(size, seed=0):
    x, y = np.random.default_rng(seed).uniform(0, 100, (2, size))
    return np.hypot(x[:, None] - x, y[:, None] - y)


def test_documented_examples_pass():
    outcome = doctest.testfile(str(Path(__file__).parents[3] / "docs/routing.md"), module_relative=False)
    assert outcome.attempted and not outcome.failed


def test_ortools_is_imported_lazily():
    code = (
        "import sys, dispatchlab; dispatchlab.plan_route([[0, 1], [1, 0]]); print('ortools' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("seed", range(3))
def test_fractional_costs_match_brute_force(solver, seed):
    times = np.random.default_rng(seed).choice([1.5, 2.5, 9.5], (6, 6))
    expected = min(times[(0, *order), (*order, 0)].sum() for order in permutations(range(1, 6)))
    assert plan_route(times, [(0, 100)] * 6, solver=solver, effort=0.2).cost == expected


@pytest.mark.parametrize("solver", SOLVERS)
def test_exactly_met_window_is_feasible(solver):
    tour = plan_route([[0, 0.1, 9], [9, 0, 0.2], [1, 9, 0]], [(0, 1.3), (0, 0.1), (0.3, 0.3)], solver=solver)
    assert tour.order == [0, 1, 2] and tour.end == pytest.approx(1.3)


@pytest.mark.parametrize("solver", SOLVERS)
def test_single_node_tour_has_zero_cost(solver):
    tour = plan_route([[7]], [(5, 9)], solver=solver)
    assert (tour.order, tour.cost, tour.times, tour.end) == ([0], 0, [5], 5)


@pytest.mark.parametrize(
    ("options", "order", "cost", "times"),
    [
        ({}, [0, 1, 2], 7, [0, 2, 7]),
        ({"service": 4}, [0, 1, 2], 7, [0, 2, 11]),
        ({"service": [1, 4, 0]}, [0, 1, 2], 7, [0, 3, 12]),
        ({"pairs": [(2, 1)]}, [0, 2, 1], 8, [0, 3, 8]),
        ({"due": [None, None, 3], "late_weight": 0.2}, [0, 1, 2], 7.8, [0, 2, 7]),
        ({"due": [None, None, 3], "late_weight": 0.3}, [0, 2, 1], 8, [0, 3, 8]),
        ({"windows": [(0, None), (9, None), (None, None)]}, [0, 1, 2], 7, [0, 9, 14]),
        ({"windows": [(0, None), (9, None), (None, None)], "wait_weight": 1}, [0, 2, 1], 9, [0, 3, 9]),
        ({"distances": make_line_matrix(0, 9, 1), "distance_weight": 2}, [0, 2, 1], 18, [0, 3, 8]),
        ({"loads": [0, 2, -2], "capacity": 3}, [0, 2, 1], 8, [0, 3, 8]),
        ({"loads": [0, 1, -1], "capacity": 3, "initial_load": 3}, [0, 2, 1], 8, [0, 3, 8]),
    ],
)
def test_options_give_expected_open_route(options, order, cost, times):
    tour = plan_route(make_line_matrix(0, 2, -3), closed=False, **options)
    assert (tour.order, tour.cost, tour.times, tour.optimal) == (order, pytest.approx(cost), times, True)


def test_lists_arrays_and_reordered_tables_give_same_tour():
    times = make_euclidean_matrix(4)
    windows = [(0, 999), (0, 999), (0, 90), (200, 999)]
    names = list("wxyz")
    frame = pd.DataFrame(times, names, names)[names[::-1]]
    table = pd.DataFrame(windows, names, ["earliest", "latest"]).iloc[::-1, ::-1]
    tour = plan_route(times.tolist(), windows, service=[0, 1, 2, 3])
    assert plan_route(np.asfortranarray(times), np.array(windows), service=np.arange(4)) == tour
    assert plan_route(frame, table, service=pd.Series(range(4), names)[::-1]) == tour


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (
            {"windows": [(0, 99), (0, 99), (0, 2)]},
            "node 2 cannot be reached before 3, and its window closes at 2",
        ),
        ({"windows": [(0, 99), (0, 7), (0, 99)], "pairs": [(2, 1)]}, "node 1 cannot be reached before 8"),
        ({"windows": [(0, 5), (0, 99), (0, 99)]}, "through node 2 cannot end before 6"),
        ({"windows": [(0, 99), (0, 4), (0, 4)]}, "nodes 1 and 2 cannot both be reached"),
        ({"loads": [0, 5, -5], "pairs": [(1, 2)], "capacity": 4}, "load of 5 aboard, and the capacity is 4"),
        ({"loads": [0, -3, -3], "capacity": 4}, "starts with a load of 6"),
        ({"distances": [[0, 1, INF], [1, 0, INF], [1, 1, 0]]}, "no way to node 2"),
        ({"windows": [(0, 9), (0, 99), (0, 99)]}, "every order|not proved"),
    ],
)
def test_infeasible_tour_raises_error_with_reason(solver, options, reason):
    with pytest.raises(NoRouteError, match=f"No feasible tour was found: .*({reason})"):
        plan_route(make_line_matrix(0, 2, -3), solver=solver, **options)


@pytest.mark.parametrize("solver", SOLVERS)
def test_job_with_unreachable_window_is_dropped_with_reason(solver):
    windows = [(100, 999)] * 4 + [(0, 90)] + [(100, 999)] * 2
    tour = plan_route(
        make_line_matrix(*range(7)),
        windows,
        pairs=[(1, 2), (3, 4), (5, 6)],
        drop=True,
        solver=solver,
        effort=0.1,
    )
    assert sorted(tour.order) == [0, 1, 2, 5, 6] and tour.cost == 12 and not tour.optimal
    assert tour.dropped == dict.fromkeys(
        [3, 4], "node 4 cannot be reached before 104, and its window closes at 90"
    )


def test_shared_pickup_is_kept_and_loads_only_delivered_goods():
    tour = plan_route(
        make_line_matrix(0, 1, 2, 3), pairs=[(1, 2), (1, 3)], loads=[0, 4, -2, -2], capacity=3, drop=True
    )
    assert tour.order == [0, 1, 2] and list(tour.dropped) == [3]


@pytest.mark.parametrize("seed", range(5))
def test_dropping_matches_brute_force_stop_count_and_cost(seed):
    times = make_euclidean_matrix(7, seed)
    routes = (
        [0, *order]
        for count in range(7)
        for nodes in combinations(range(1, 7), count)
        for order in permutations(nodes)
    )
    costs = ((-len(route), times[route, np.roll(route, -1)].sum()) for route in routes)
    tour = plan_route(times, [(0, 190)] * 7, drop=True)
    assert (-len(tour.order), tour.cost) == pytest.approx(min(pair for pair in costs if pair[1] <= 190))


def test_dropping_from_long_route_gives_feasible_route():
    problem = {
        "times": make_euclidean_matrix(41),
        "windows": [(0, 400)] * 41,
        "loads": [0] + [1, -1] * 20,
        "capacity": 3,
    }
    problem["pairs"] = np.arange(1, 41).reshape(-1, 2).tolist()
    tour = plan_route(**problem, drop=True, effort=0.2)
    check_tour(tour, **problem)
    assert 10 < len(tour.order) < 41


def test_circle_beyond_dp_size_limit_is_toured_optimally():
    points = np.exp(2j * np.pi * np.random.default_rng(0).permutation(80) / 80)
    assert plan_route(np.abs(points[:, None] - points)).cost == pytest.approx(160 * np.sin(np.pi / 80))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": [[0, 1, 2], [1, 0, 2]]}, r"times has the shape \(2, 3\). Give a square"),
        ({"times": []}, "times has the shape"),
        ({"times": [[0, 1], [1]]}, "rows differ in length"),
        ({"times": [[0, "far"], [1, 0]]}, "times cannot be read.*far"),
        ({"times": [[0, None], [1, 0]]}, r"times\[0\]\[1\] is missing"),
        ({"times": [[0, 1], [-1, 0]]}, r"times\[1\]\[0\] is -1"),
        ({"times": np.ones((3, 3), "m8[s]")}, "dates, durations"),
        ({"times": np.ones((501, 501))}, "at most 500"),
        ({"times": np.ones((70, 70)), "solver": "dp"}, "at most 62 stops"),
        ({"times": make_euclidean_matrix(16), "solver": "dp", "max_labels": 100}, "more than its 100 labels"),
        ({"windows": [(0, 9)] * 2}, "each of the 3 nodes"),
        ({"windows": [(0, 9), (5, 4), (0, 9)]}, r"windows\[1\] is \(5, 4\)"),
        ({"distances": np.ones((2, 2))}, "distances has 2 rows"),
        ({"pairs": [(1, 3)]}, r"pairs\[0\]\[1\] is 3. Give a node number from 0 to 2"),
        ({"pairs": [1, 2]}, "pairs has the shape"),
        ({"pairs": [(1, 0)]}, "node 0 is the start"),
        ({"pairs": [(1, 2), (2, 1)]}, "node 1 before itself"),
        ({"pairs": [(0, 2), (1, 2)]}, "already follows node 0"),
        ({"service": [0, -1, 0]}, r"service\[1\] is -1"),
        ({"loads": [1, 2]}, "loads has the shape"),
        ({"loads": [1, 0, 0]}, "initial_load"),
        ({"capacity": [1, 2]}, "Give one number"),
        ({"wait_weight": INF}, "wait_weight is inf"),
        ({"closed": "no"}, "True or False"),
        ({"solver": "anealing"}, "'annealing'"),
        ({"seed": -1}, "seed is -1"),
    ],
)
def test_invalid_argument_error_names_position_and_remedy(options, message):
    with pytest.raises(InputError, match=message):
        plan_route(**{"times": make_line_matrix(0, 1, 2), **options})
