"""The audit detects each kind of corruption of a valid log."""

from dataclasses import replace

import numpy as np
import pytest

from dispatchlab.policies.pool import Pool
from dispatchlab.runtime.errors import AuditError
from dispatchlab.sim.audit import audit_log
from dispatchlab.sim.records import CANCELLED, DELIVERED, EXPIRED, NO_REASON, NONE, OPEN
from tests.support.simulation_factory import (
    build_line_graph,
    build_ride_inputs,
    build_test_fleet,
    build_test_network,
    run_simulation,
)


@pytest.fixture(scope="module")
def log():
    """Car 0 stops at nodes 1, 2, 3 and 4 at 200, 310, 420 and 530 s. Job 2 is out of reach."""
    network = build_test_network(build_line_graph())
    fleet = build_test_fleet(network, [0, 0], shifts=[(0, 50, 7200), (1, 5000, 7200)])
    trips = [(100, 1, 4), (100, 2, 3), (100, 9, 8)]
    log = run_simulation(
        build_ride_inputs(network, trips, fleet, sizes=2, max_wait="5min", boarding="10s"), Pool()
    )
    assert log.legs["end_s"].tolist() == [200, 310, 420, 530]
    return log


def corrupt_record(log, array_name, row, **changes):
    """Return `log` with `changes` applied to `row` of its array `array_name`."""
    records = getattr(log, array_name).copy()
    for field, value in changes.items():
        records[field][row] = value
    return replace(log, **{array_name: records})


@pytest.mark.parametrize(
    ("row", "changes", "finding"),
    [
        (2, {"status": OPEN}, "job 2 has no final status"),
        (2, {"status": DELIVERED}, "job 2 has a drop-off time that belies"),
        (0, {"status": CANCELLED}, "job 0 has a drop-off time that belies"),
        (2, {"pickup_s": 300}, "job 2 has a pickup time that belies"),
        (0, {"pickup_s": np.nan}, "job 0 has a pickup time that belies"),
        (0, {"reason": EXPIRED}, "job 0 has a reason that belies"),
        (2, {"reason": NO_REASON}, "job 2 has a reason that belies"),
        (1, {"vehicle": NONE}, "job 1 has no vehicle"),
        (0, {"assigned_s": 99}, "assigned before its request"),
        (0, {"assigned_s": 201}, "picked up before it was assigned"),
        (0, {"ready_s": 201}, "picked up before it was ready"),
        (1, {"dropoff_s": 315}, "dropped off before it was loaded"),
        (0, {"requested_s": 0, "assigned_s": 49}, "off shift"),
        (0, {"vehicle": 1}, "off shift"),
        (0, {"size": 5}, "larger than its vehicle"),
        (0, {"pickup_s": 199}, "vehicle 0 served a stop from somewhere else"),
        (0, {"dropoff_s": 500}, "vehicle 0 served a stop from somewhere else"),
        (1, {"unloading_s": 11}, "vehicle 0 served a stop from somewhere else"),
        (1, {"size": 3}, "load that its jobs do not add up to"),
    ],
)
def test_audit_rejects_corrupted_job(log, row, changes, finding):
    with pytest.raises(AuditError, match=finding):
        audit_log(corrupt_record(log, "jobs", row, **changes))


@pytest.mark.parametrize(
    ("row", "changes", "finding"),
    [
        (1, {"start_s": 190}, "starts before the last one ended"),
        (0, {"end_s": 199}, "faster than the roads allow"),
        (3, {"end_s": np.nan}, "faster than the roads allow"),
        (0, {"distance_m": -1}, "negative length"),
        (2, {"load": 5}, "more than its capacity"),
        (0, {"load": 1}, "load that its jobs do not add up to"),
    ],
)
def test_audit_rejects_corrupted_leg(log, row, changes, finding):
    with pytest.raises(AuditError, match=finding):
        audit_log(corrupt_record(log, "legs", row, **changes))


@pytest.mark.parametrize("leg_index", range(4))
def test_audit_rejects_missing_leg(log, leg_index):
    with pytest.raises(AuditError, match=r"starts where the vehicle was not|from somewhere else"):
        audit_log(replace(log, legs=np.delete(log.legs, leg_index)))
