"""The contents of a policy's view, and the validation of its decisions."""

import numpy as np
import pytest

from dispatchlab import Decisions, PolicyError, dropoff, pickup
from dispatchlab.sim.records import DELIVERED, REJECTED
from tests.support.simulation_factory import (
    ScriptedPolicy,
    build_line_graph,
    build_line_inputs,
    build_ride_inputs,
    build_test_fleet,
    build_test_network,
    run_simulation,
)

JOB_STOPS = [[pickup(job), dropoff(job)] for job in range(5)]

# By 50 s, car 0 has job 0 aboard, car 1 is on its way to job 1, car 2 is idle and car 3 is off shift.
# Jobs 2 and 3 are open, and job 4 is yet to come. Each party takes three of a car's four seats.
INVALID_DECISIONS = [
    (Decisions(assignments=[(9, 2)]), "vehicle 9: there is no such vehicle"),
    (Decisions(plans={-1: JOB_STOPS[2]}), "vehicle -1: there is no such vehicle"),
    (Decisions(moves=[(4, 0)]), "vehicle 4: there is no such vehicle"),
    (Decisions(assignments=[(2, 4)]), r"vehicle 2 \(id 2\), job 4 \(id 4\): the job is not open"),
    (Decisions(assignments=[(2, 99)]), "job 99: the job is not open"),
    (Decisions(assignments=[(2, -3)]), "job -3: the job is not open"),
    (Decisions(rejections={1: "too far"}), "job 1 .*not open"),
    (Decisions(rejections={4: "too far"}), "job 4 .*not open"),
    (Decisions(assignments=[(2, 1)]), "vehicle 2 .*job 1 .*given twice"),
    (Decisions(assignments=[(2, 0)]), "vehicle 2 .*job 0 .*given twice"),
    (Decisions(assignments=[(1, 2), (2, 2)]), "vehicle 2 .*job 2 .*given twice"),
    (Decisions(plans=np.array([(2, 4), (1, 6), (2, 5), (1, 7)])), "vehicle 2 .*one plan per decision"),
    (Decisions(assignments=[(3, 2)]), "vehicle 3 .*off shift"),
    (Decisions(moves=[(3, 0)]), "vehicle 3 .*off shift"),
    (Decisions(plans={0: [*JOB_STOPS[2], dropoff(0)]}), "vehicle 0 .*job 2 .*exceed the vehicle's capacity"),
    (Decisions(plans={2: JOB_STOPS[2][::-1]}), "vehicle 2 .*job 2 .*drop-off cannot come before its pickup"),
    (Decisions(plans={2: [dropoff(0)]}), "vehicle 2 .*job 0 .*drop-off cannot come before its pickup"),
    (Decisions(plans={2: [pickup(2)]}), "vehicle 2 .*needs its drop-off"),
    (Decisions(plans={0: []}), "vehicle 0 .*needs its drop-off"),
    (Decisions(moves=[(1, 0)]), "vehicle 1 .*only a vehicle with no job"),
    (Decisions(moves=[(2, 10)]), "vehicle 2 .*no such node"),
    ([(2, 2)], "Return dispatchlab.Decisions or None"),
    (Decisions(assignments=[(2, 2.5)]), "pairs of whole numbers"),
    (Decisions(assignments=[(2, 2), (1,)]), "pairs of whole numbers"),
    (Decisions(assignments=(2, 2)), "pairs of whole numbers"),
    (Decisions(plans={2: 4}), "a list of stops"),
    (Decisions(rejections=[2]), "each job's number to a reason"),
    (Decisions(rejections={"too far": 2}), "each job's number to a reason"),
]


def simulate_decision_at_50_s(decisions, **riders):
    """Return the log of a run that applies `decisions` at 50 s, with the rider settings `riders`."""
    network = build_test_network(build_line_graph())
    fleet = build_test_fleet(
        network, [0, 0, 0, 0], shifts=[(0, 0, 7200), (1, 0, 7200), (2, 0, 7200), (3, 0, 20)]
    )
    trips = [(0, 0, 9), (0, 5, 6), (0, 2, 3), (0, 3, 4), (999, 1, 2)]
    policy = ScriptedPolicy({0: Decisions(assignments=[(0, 0), (1, 1)]), 50: decisions})
    return run_simulation(build_ride_inputs(network, trips, fleet, sizes=3, **riders), policy)


@pytest.mark.parametrize(("decisions", "message"), INVALID_DECISIONS)
def test_invalid_decision_error_names_policy_vehicle_and_rule(decisions, message):
    with pytest.raises(PolicyError, match=f"Policy ScriptedPolicy, at 50.0 s: .*{message}"):
        simulate_decision_at_50_s(decisions)


@pytest.mark.parametrize("every", ["30s", 0, -5, np.inf, np.nan])
def test_invalid_timer_period_is_rejected(every):
    with pytest.raises(PolicyError, match=f"its 'every' is {every!r}"):
        run_simulation(build_line_inputs([(0, 0, 1)], [0]), ScriptedPolicy({}, every))


@pytest.mark.parametrize(
    "decisions",
    [
        Decisions(assignments=[(2, 2), (2, 3)]),
        Decisions(assignments=np.array([(2, 2), (2, 3)], np.int32)),
        Decisions(assignments=zip([2, 2], [2, 3], strict=True)),
        Decisions(plans={2: np.array(JOB_STOPS[2] + JOB_STOPS[3])}, moves=[]),
        Decisions(plans=np.array([[2] * 4, JOB_STOPS[2] + JOB_STOPS[3]]).T),
        Decisions(plans={2: JOB_STOPS[2]}, assignments=[(2, 3)]),
    ],
)
def test_equivalent_decision_formats_give_same_result(decisions):
    assert simulate_decision_at_50_s(decisions).jobs["dropoff_s"][2:4].tolist() == [350, 450]


def test_job_can_be_reassigned_before_pickup():
    job = simulate_decision_at_50_s(Decisions(plans={2: JOB_STOPS[1], 1: []})).jobs[1]
    assert (job["vehicle"], job["assigned_s"], job["pickup_s"]) == (2, 50, 550)


def test_job_omitted_from_plan_reopens_at_original_queue_position():
    open_jobs = []
    script = {0: Decisions(assignments=[(0, 0)]), 10: Decisions(plans={0: []})}
    script[20] = lambda view: open_jobs.extend(view.open_jobs)
    run_simulation(build_line_inputs([(0, 5, 6), (5, 5, 6)], [0]), ScriptedPolicy(script))
    assert open_jobs == [0, 1]


def test_job_omitted_after_pickup_deadline_is_rejected():
    assert simulate_decision_at_50_s(Decisions(plans={1: []}), max_wait="30s").jobs["status"][1] == REJECTED


def test_rejection_reason_is_logged():
    jobs = simulate_decision_at_50_s(Decisions(rejections={2: "too short"})).build_job_table()
    assert jobs.loc[2, ["status", "reason"]].tolist() == ["rejected", "too short"]


def test_late_pickup_does_not_raise_error():
    job = simulate_decision_at_50_s(None, max_wait="1min").jobs[1]
    assert (job["status"], job["pickup_s"]) == (DELIVERED, 500)


def test_view_shows_current_state_and_is_read_only():
    def check_view(view):
        assert len(view.jobs) == 4
        assert view.open_jobs.tolist() == [2, 3]
        assert view.idle_vehicles.tolist() == [2]
        assert [view.plan(car) for car in range(3)] == [[dropoff(0)], JOB_STOPS[1], []]
        assert view.reach_s([1, 2], view.jobs["origin"][2]).tolist() == [200, 250]
        assert not any(array.flags.writeable for array in (view.jobs, view.vehicles, view.board.stops))
        return Decisions(rejections={2: "seen"})

    assert "seen" in simulate_decision_at_50_s(check_view).reasons
