"""Every constraint of `visit_stop` holds in the engine and under all built-in policies."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from dispatchlab import Decisions, PolicyError, dropoff, pickup
from dispatchlab.policies.loading import BUILT_IN
from dispatchlab.policies.pool import Pool
from dispatchlab.runtime.errors import AuditError
from dispatchlab.sim.audit import audit_log
from dispatchlab.sim.records import DELIVERED, REASONS, TOO_LARGE
from tests.support.policy_runs import count_restricted_jobs, create_policy_builder
from tests.support.simulation_factory import ScriptedPolicy, build_line_inputs, run_simulation


def test_constraint_added_to_one_function_holds_everywhere():
    command = [sys.executable, "-m", "tests.support.constraint_probe"]
    output = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert output.returncode == 0, output.stderr
    counts, error = json.loads(output.stdout)
    unconstrained_counts, unconstrained_error = count_restricted_jobs()

    assert list(counts) == list(BUILT_IN)
    for policy, (forbidden_count, allowed_count) in counts.items():
        assert unconstrained_counts[policy][0] > 0, policy
        assert forbidden_count == 0, policy
        assert allowed_count > 0, policy
    assert "needs another type of vehicle" in error
    assert unconstrained_error is None


def add_dimension(inputs, sizes, capacities):
    """Return `inputs` with `sizes` and `capacities` as the last load dimension."""
    inputs.jobs["size_3"] = sizes
    extra_capacity = np.column_stack([np.zeros(len(inputs.fleet.ids)), capacities])
    return replace(inputs, fleet=inputs.fleet._replace(extra_capacity=extra_capacity))


@pytest.mark.parametrize("policy", BUILT_IN)
def test_policy_keeps_capacity_in_each_dimension(policy):
    builder = create_policy_builder(policy)
    inputs = builder.build_inputs()
    capacities = np.arange(len(inputs.fleet.ids)) % 2
    jobs = builder.simulate(add_dimension(inputs, np.arange(len(inputs.jobs)) % 3 > 0, capacities)).jobs

    jobs = jobs[(jobs["status"] == DELIVERED) & (jobs["size_3"] > 0)]
    jobs = jobs[np.lexsort((jobs["pickup_s"], jobs["vehicle"]))]
    assert len(jobs) > 1
    assert capacities[jobs["vehicle"]].all()
    assert ((np.diff(jobs["vehicle"]) > 0) | (jobs["pickup_s"][1:] >= jobs["dropoff_s"][:-1])).all()


@pytest.mark.parametrize(("capacity", "pickups_s"), [(1, [0, 400]), (2, [0, 0])])
def test_riders_share_only_if_each_dimension_has_room(capacity, pickups_s):
    inputs = add_dimension(build_line_inputs([(0, 0, 2)] * 2, [0]), 1, [capacity])
    assert sorted(run_simulation(inputs, Pool()).jobs["pickup_s"]) == pickups_s


def test_job_that_fits_no_single_vehicle_is_rejected():
    inputs = add_dimension(build_line_inputs([(0, 0, 2)], [0, 0], sizes=3), 1, [0, 1])
    inputs.fleet.capacity[1] = 2
    log = run_simulation(inputs, Pool())
    assert log.reasons[log.jobs["reason"][0]] == REASONS[TOO_LARGE]


def test_engine_and_audit_refuse_overload_in_any_dimension():
    policy = ScriptedPolicy({0: Decisions({0: [pickup(0), pickup(1), dropoff(0), dropoff(1)]})})
    inputs = build_line_inputs([(0, 0, 2)] * 2, [0])
    log = run_simulation(add_dimension(inputs, 1, [2]), policy)
    with pytest.raises(PolicyError, match="exceed the vehicle's capacity"):
        run_simulation(add_dimension(inputs, 1, [1]), policy)
    with pytest.raises(AuditError, match="more than its capacity"):
        audit_log(replace(log, inputs=add_dimension(inputs, 1, [1])))
