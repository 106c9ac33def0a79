"""Removing the jobs requested after a cutoff time changes no event before it."""

import pandas as pd
import pytest

from tests.support.simulation_factory import (
    POLICIES,
    build_grid_graph,
    build_trip_log,
    generate_random_trips,
    run_ride_scenario,
    to_timestamp,
)

CUTOFF_S = 1800


def get_events_before_cutoff(run):
    jobs = run.jobs[run.jobs["requested_s"] <= CUTOFF_S].set_index("job_id").sort_index()
    times = jobs[["assigned_s", "pickup_s", "dropoff_s"]]
    events = times.where(times <= CUTOFF_S).assign(
        vehicle=jobs["vehicle_id"].where(jobs["assigned_s"] <= CUTOFF_S)
    )
    return events, run.legs[run.legs["arrive_s"] < CUTOFF_S].reset_index(drop=True)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("history", [False, True], ids=["recent demand", "history"])
@pytest.mark.parametrize("traffic", ["none", "on"])
def test_later_requests_do_not_affect_earlier_events(policy, history, traffic):
    trips = generate_random_trips(1, 400, nodes=100)
    # A surge that a policy with access to future jobs would prepare for.
    trips[trips[:, 0] > CUTOFF_S, 1] = 99
    log = build_trip_log(trips, ready_time=to_timestamp(trips[:, 0] + 900 * (trips[:, 2] % 5 == 0)))
    overrides = {"rides.rebalancing": True, "traffic": traffic}
    if history:
        overrides["rides.demand.history"] = [
            build_trip_log(generate_random_trips(2, 400, nodes=50) - [86400, 0, 0])
        ]
    riders = {"max_wait": "6min", "boarding": "15s", "patience": "10min", "cancel_share": 0.1}

    full, truncated = (
        run_ride_scenario(build_grid_graph(), rows, range(0, 100, 3), policy, overrides=overrides, **riders)
        for rows in (log, log[trips[:, 0] <= CUTOFF_S])
    )
    assert get_events_before_cutoff(full)[1]["rebalancing"].any()
    assert len(full.legs) > len(truncated.legs)
    for with_future, without in zip(
        get_events_before_cutoff(full), get_events_before_cutoff(truncated), strict=True
    ):
        pd.testing.assert_frame_equal(with_future, without, check_exact=True)
