"""A simulation that reduces to an M/M/c queue, checked against queueing theory."""

import numpy as np
import pytest

import dispatchlab
from tests.support.simulation_factory import build_queue_scenario, compute_erlang_c

HOURS = 200
MEAN_TRIP_S = 120
BATCH_COUNT = 25


@pytest.fixture(scope="module", params=[(1, 18), (5, 120)], ids=["one car", "five cars"])
def queue(request):
    cars, per_hour = request.param
    run = dispatchlab.run(build_queue_scenario(cars, per_hour, MEAN_TRIP_S, HOURS))
    assert run.metrics["rides"]["served_share"] == 1
    return cars, per_hour * MEAN_TRIP_S / 3600, run


def assert_mean_is(values, expected, precision):
    """Assert that `values` have the mean `expected`, with a relative standard error below `precision`.

    Consecutive values in a queue are correlated, so the error is estimated from batch means.
    """
    means = [batch.mean() for batch in np.array_split(np.asarray(values), BATCH_COUNT)]
    standard_error = np.std(means, ddof=1) / np.sqrt(BATCH_COUNT)
    assert abs(np.mean(means) - expected) < 3 * standard_error
    assert standard_error < precision * expected


def test_erlang_c_matches_textbook_value():
    assert compute_erlang_c(2, 1) == pytest.approx(1 / 3)


def test_waits_match_erlang_c(queue):
    cars, load, run = queue
    wait_s = run.jobs["pickup_s"] - run.jobs["requested_s"]
    assert_mean_is(wait_s > 0, compute_erlang_c(cars, load), precision=0.04)
    assert_mean_is(wait_s, compute_erlang_c(cars, load) * MEAN_TRIP_S / (cars - load), precision=0.12)


def test_queue_length_and_busy_vehicles_satisfy_littles_law(queue):
    cars, load, run = queue
    jobs = run.jobs
    metrics = run.metrics["rides"]
    sample_times_s = np.arange(0, HOURS * 3600, 37)
    request_counts, pickup_counts = (
        np.searchsorted(np.sort(jobs[column]), sample_times_s) for column in ("requested_s", "pickup_s")
    )
    assert (request_counts - pickup_counts).mean() == pytest.approx(
        load / MEAN_TRIP_S * metrics["wait_mean_s"], rel=0.01
    )
    assert metrics["utilisation"] * cars == pytest.approx(load, rel=0.01)


def test_queue_is_first_in_first_out(queue):
    assert queue[2].jobs["pickup_s"].is_monotonic_increasing
