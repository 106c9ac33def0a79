"""Skipped decisions, and the arrival tree."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

from dispatchlab import Decisions
from dispatchlab.policies.batch import Batch
from dispatchlab.policies.pool import Pool
from dispatchlab.sim.arrival_tree import ROOT, create_arrival_tree, set_arrival_time
from dispatchlab.sim.notifications import NOTIFICATION_BATCH
from dispatchlab.sim.records import DELIVERED
from tests.support.simulation_factory import build_line_inputs, generate_random_trips, run_simulation


@pytest.mark.parametrize("vehicle_count", [1, 2, 7, 64])
def test_arrival_tree_root_is_earliest_and_then_lowest_index(vehicle_count):
    rng = np.random.default_rng(vehicle_count)
    tree = create_arrival_tree(vehicle_count)
    times_s = np.full(vehicle_count, np.inf)
    for vehicle_index in rng.integers(vehicle_count, size=500).tolist():
        times_s[vehicle_index] = rng.choice([-5.0, 0, 1, 2, 3, np.inf])
        set_arrival_time(tree, vehicle_index, times_s[vehicle_index])
        assert tree[ROOT]["time_s"] == times_s.min()
        assert tree[ROOT]["vehicle"] == times_s.argmin() or times_s.min() == np.inf


class CallRecorder:
    """Assigns each open job to vehicle 0, and records the times of its calls."""

    def __init__(self, every):
        self.every = every
        self.times_s = []

    def decide(self, view):
        self.times_s.append(view.now_s)
        return Decisions(assignments=[(0, job_index) for job_index in view.open_jobs])


class OpenJobRecorder(CallRecorder):
    needs_open_jobs = True

    def decide(self, view):
        return super().decide(view)


class SleepingRecorder(CallRecorder):
    wake_s = -math.inf

    def decide(self, view):
        self.wake_s = view.now_s + 1000
        return super().decide(view)


@pytest.mark.parametrize(
    ("policy", "expected_s"),
    [
        (CallRecorder(None), [0, 60, 260, 1005, 1205]),
        (OpenJobRecorder(None), [60, 1005]),
        (CallRecorder(60), list(range(0, 3601, 60))),
        (OpenJobRecorder(60), [60, 1020]),
        (SleepingRecorder(60), [0, 60, 300, 1020, 1260, 2280, 3300]),
    ],
)
def test_policy_is_called_only_when_it_declares_a_need(policy, expected_s):
    run_simulation(build_line_inputs([(60, 1, 2), (1005, 3, 4)], [0]), policy)
    assert policy.times_s == expected_s


@pytest.mark.parametrize("base", [Batch, Pool])
def test_subclass_is_called_on_every_tick_and_gets_same_result(base):
    times_s = []

    @dataclass
    class Subclass(base):
        def decide(self, view):
            times_s.append(view.now_s)
            return super().decide(view)

    inputs = build_line_inputs(generate_random_trips(0, 20, 10), [0, 9], max_wait="10min")
    expected, actual = (run_simulation(inputs, policy(every=20)).jobs for policy in (base, Subclass))
    assert times_s[:181] == list(range(0, 3601, 20))
    np.testing.assert_array_equal(actual["dropoff_s"], expected["dropoff_s"])


def test_notifications_beyond_one_buffer_all_arrive_in_order():
    job_count = 3 * NOTIFICATION_BATCH
    seen = []

    class Collector:
        every = 600

        def decide(self, view):
            seen.extend(view.new_jobs)

    run_simulation(build_line_inputs([(1, 0, 1)] * job_count, [0]), Collector())
    assert seen == list(range(job_count))


def test_pool_serves_long_plans():
    inputs = build_line_inputs(generate_random_trips(1, 150, 10, within_s=300), [0])
    inputs.fleet.capacity[:] = 50
    assert (run_simulation(inputs, Pool()).jobs["status"] == DELIVERED).all()
