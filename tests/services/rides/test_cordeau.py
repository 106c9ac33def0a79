"""Dial-a-ride instances, against an independent checker, proven optima and brute force."""

import math
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.sparse.csgraph import NegativeCycleError, csgraph_from_dense, floyd_warshall

import dispatchlab
from dispatchlab import InputError
from dispatchlab.scenarios.runner import create_builder
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.sim.schedule import recompute_plan
from dispatchlab.sim.simulation import Simulation
from tests.support.cordeau import check_solution, write_instance

# Two riders can share only if the first, who could leave at once, is picked up at minute 22.
LATE_START = """1 4 100 2 12
0 0 0 0 0 0 100
1 2 0 0 1 0 25
2 4 0 0 1 30 30
3 8 0 0 -1 31 100
4 8 0 0 -1 0 100
"""


def make_instance_scenario(path, policy="dial-a-ride"):
    return {"rides": {"instance": {"format": "cordeau", "path": path}, "policy": policy}}


def run_instance(path, policy="dial-a-ride"):
    return dispatchlab.run(make_instance_scenario(path, policy))


def test_published_instances_are_solved_near_their_optima(shared):
    directory = shared / "data/routing/cordeau"
    gaps = []
    for name, optimum in pd.read_csv(directory / "optima.csv").itertuples(index=False):
        run = run_instance(directory / f"{name}.txt")
        assert set(run.jobs["status"]) == {"delivered"}
        gaps.append(check_solution(directory / f"{name}.txt", run.jobs, run.legs) / optimum - 1)
    assert min(gaps) > -2e-5
    assert np.mean(gaps) < 0.005


@pytest.mark.parametrize("policy", ["dial-a-ride", "pool", "reoptimise"])
@pytest.mark.parametrize("seed", range(3))
def test_large_parties_keep_every_limit(tmp_path, policy, seed):
    path = write_instance(tmp_path / "b.txt", 3, 20, seed, max_party=6)
    run = run_instance(path, policy)
    check_solution(path, run.jobs, run.legs)
    assert run.metrics["rides"]["served_share"] >= (1 if policy == "dial-a-ride" else 0.8)


@pytest.mark.parametrize("policy", ["dial-a-ride", "pool"])
def test_pickup_is_delayed_to_keep_ride_short(tmp_path, policy):
    (path := tmp_path / "late.txt").write_text(LATE_START)
    run = run_instance(path, policy)
    jobs = run.jobs.sort_values("job_id")
    assert (jobs["pickup_s"] / 60).tolist() == pytest.approx([22, 30])
    assert check_solution(path, run.jobs, run.legs) == pytest.approx(16)


def is_order_feasible(rows, order, max_ride, capacity, horizon):
    """Return True if the limits on the times of `order`, as difference constraints, have a solution."""
    request_count = len(order) // 2
    if np.cumsum(rows[order, 4]).max() > capacity:
        return False
    nodes = [0, *order, 0]
    origin = len(nodes)  # Time zero. `bounds[i, j]` is the most by which time j may exceed time i.
    bounds = np.full((origin + 1, origin + 1), np.inf)
    for position, node in enumerate(nodes):
        bounds[origin, position] = min(rows[node, 6], horizon)
        bounds[position, origin] = -rows[node, 5]
        if position:
            previous = rows[nodes[position - 1]]
            bounds[position, position - 1] = -previous[3] - math.dist(previous[1:3], rows[node, 1:3])
        if node > request_count:
            bounds[nodes.index(node - request_count), position] = max_ride + rows[node - request_count, 3]
    try:
        floyd_warshall(csgraph_from_dense(bounds + 1e-9, null_value=np.inf))
    except NegativeCycleError:
        return False
    return True


@pytest.mark.parametrize("seed", range(25))
def test_evaluator_accepts_exactly_the_orders_that_have_a_schedule(tmp_path, seed):
    generator = np.random.default_rng(seed)
    rows = np.zeros((7, 7))
    rows[:, 0] = range(7)
    rows[1:, 1:3] = generator.uniform(-3, 3, (6, 2)).round(2)
    rows[1:, 3:5] = [(1, 1)] * 3 + [(1, -1)] * 3
    rows[:, 6] = 200
    rows[generator.choice([0, 3], 3) + np.arange(1, 4), 5:] = generator.integers(20, 45, (3, 1)) + np.array(
        [0, 9]
    )
    np.savetxt(path := tmp_path / "small.txt", rows, "%g", header="1 6 200 3 16", comments="")
    builder = create_builder(ScenarioFile.open(make_instance_scenario(path)).validate())
    inputs = builder.build_inputs()
    platform = Simulation(inputs, builder.build_service(inputs)).state.platform
    platform.vehicles["shift_end_s"] = 200 * 60
    stop_ids = np.append(0, 2 * np.argsort(inputs.job_ids) + np.array([[0], [1]]))  # By node number.
    has_schedule = False
    for order in map(list, permutations(range(1, 7))):
        if all(order.index(node) < order.index(node + 3) for node in (1, 2, 3)):
            expected = is_order_feasible(rows, order, 16, 3, 200)
            assert (
                recompute_plan(platform, platform.vehicles[0], platform.stops[stop_ids[order]], 6, 0.0)
                == expected
            )
            has_schedule |= expected
    assert (run_instance(path).metrics["rides"]["served_share"] == 1) == has_schedule


def test_shifts_are_staggered_if_requests_outlast_longest_route(tmp_path):
    nodes = ["0 0 0 0 0 0 999", "1 2 0 0 1 5 9", "2 4 0 0 1 300 310", "3 8 0 0 -1 0 999", "4 8 0 0 -1 0 999"]
    (path := tmp_path / "long.txt").write_text("\n".join(["2 4 60 2 30", *nodes]))
    run = run_instance(path)
    assert check_solution(path, run.jobs, run.legs) == pytest.approx(32)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "first line"),
        (LATE_START.replace("1 4 100", "1 6 100"), "ids of the 5 nodes"),
        (LATE_START.replace("2 4 0 0 1", "2 4 0 0 one"), "has text"),
        (LATE_START.replace("2 4 0 0 1", "2 4 0 0 2"), "load of pickup 2"),
        (LATE_START.replace("30 30", "30 20"), "node 2 has"),
    ],
)
def test_invalid_file_is_refused(tmp_path, text, expected_message):
    (path := tmp_path / "invalid.txt").write_text(text)
    with pytest.raises(InputError, match=expected_message):
        run_instance(path)


@pytest.mark.parametrize("line_end", ["\r", "\r\n"])
def test_line_ends_do_not_change_instance(tmp_path, line_end):
    (path := tmp_path / "late.txt").write_text(LATE_START, newline=line_end)
    assert run_instance(path).jobs["pickup_s"].tolist() == [22 * 60, 30 * 60]
