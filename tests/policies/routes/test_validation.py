"""An invalid batch of route problems raises an error before a solver reads it."""

import sys

import numba
import numpy as np
import pytest

from dispatchlab.policies.routes.planner import Planner
from dispatchlab.policies.routes.problems import add_problem, new_problems, route_of, set_distance, set_time


@numba.njit
def fill_batch(problems, index=0, stop_count=2, origin=0, destination=1, read_index=0):
    route = add_problem(problems, index, stop_count, 0.0)
    set_time(route, origin, 1, 5.0)
    set_distance(route, 0, destination, 5.0)
    return len(route_of(problems, read_index).stops)


@pytest.mark.parametrize(
    "arguments",
    [
        (-1, 2, 0, 1, 0),
        (1, 2, 0, 1, 0),
        (0, -1, 0, 1, 0),
        (0, 3, 0, 1, 0),
        (0, 2, -1, 1, 0),
        (0, 2, 3, 1, 0),
        (0, 2, 0, -1, 0),
        (0, 2, 0, 3, 0),
        (0, 2, 0, 1, -1),
        (0, 2, 0, 1, 1),
    ],
)
def test_kernel_helpers_reject_index_out_of_range(arguments):
    with pytest.raises(IndexError):
        fill_batch(new_problems(1, 2), *arguments)


def test_batch_may_be_filled_from_python_or_any_kernel():
    for fill in (fill_batch, fill_batch.py_func):
        problems = new_problems(1, 2)
        reference_count = sys.getrefcount(problems.stops)
        assert fill(problems, 0, 2, 0, 1, 0) == 3
        assert problems.legs[1] == 5
        assert sys.getrefcount(problems.stops) == reference_count


@pytest.mark.parametrize("count", [-1, 2, 3])
def test_solve_rejects_problems_that_were_not_added(count):
    problems = new_problems(2, 2)
    assert fill_batch(problems, 0, 2, 0, 1, 0) == 3
    with pytest.raises(IndexError):
        Planner().solve(problems, count)


@pytest.mark.parametrize(
    ("array", "field", "value", "error"),
    [
        ("headers", "size", 4, IndexError),
        ("headers", "first_stop", -1, IndexError),
        ("headers", "first_time", 1, IndexError),
        ("headers", "first_distance", 10**9, IndexError),
        ("stops", "after", 3, IndexError),
        ("stops", "after", -2, IndexError),
        ("headers", "start_s", np.nan, ValueError),
        ("headers", "drive_weight", -1, ValueError),
        ("stops", "latest_s", np.nan, ValueError),
        ("stops", "service_s", -1, ValueError),
        ("legs", slice(None), np.nan, ValueError),
        ("legs", slice(None), -1, ValueError),
    ],
)
def test_solve_rejects_invalid_field(array, field, value, error):
    problems = new_problems(1, 2)
    fill_batch(problems, 0, 2, 0, 1, 0)
    Planner().solve(problems, 1)
    getattr(problems, array)[field] = value
    with pytest.raises(error, match="route"):
        Planner().solve(problems, 1)
