"""Hand-worked cases of the delays, timeouts and times at stops that a calibration fits."""

import pandas as pd
import pytest

import dispatchlab

MOMENT = pd.Timestamp("2025-03-03 10:00")
POINTS = pd.DataFrame({"point_id": ["a", "b", "c"], "lon": [10, 10.01, 10.02], "lat": 45})
MATRIX = pd.DataFrame(
    [(origin, destination, 100) for origin in "abc" for destination in "abc"],
    columns=["origin", "destination", "time_s"],
)
EXACT_MEALS = {
    "kitchens": {"cook": "0s"},
    "couriers": {"parking": "0s", "collecting": "0s", "decline_share": 0, "decline_per_km": 0},
}


def run_jobs(service, request_times_s, start="a", **settings):
    """Return the jobs from b to c, with times after MOMENT, for one vehicle at `start`."""
    times = MOMENT + pd.to_timedelta(request_times_s, unit="s")
    log = pd.DataFrame({"request_time": times, "pickup_node": "b", "dropoff_node": "c", "weight_t": 1})
    fleet = {"file": pd.DataFrame({"driver_id": ["v"], "start_node": start, "speed_factor": 1})}
    section = {"demand": {"file": log}, "fleet": fleet, "policy": "nearest", **settings}
    if service == "rides":
        section["rebalancing"] = "off"
    network = {"points": POINTS, "matrix": MATRIX}
    jobs = dispatchlab.run({"network": network, "traffic": "none", service: section}).jobs
    time_columns = jobs.columns.intersection(["assigned_s", "at_store_s", "pickup_s"])
    return jobs.assign(**jobs[time_columns] - 36_000)


@pytest.mark.parametrize("service", ["rides", "meals", "freight"])
def test_job_is_assigned_after_its_delay(service):
    jobs = run_jobs(service, [0], dispatch={"delay": "90s", "delay_spread": 0})
    assert jobs["assigned_s"].tolist() == pytest.approx([90])


@pytest.mark.parametrize(
    ("timeout", "status"), [("0s", "rejected"), ("3min", "rejected"), ("5min", "delivered")]
)
def test_request_is_refused_at_its_timeout(timeout, status):
    jobs = run_jobs("rides", [0, 10], dispatch={"timeout": timeout})  # The vehicle is free at 230 s.
    assert jobs["status"].tolist() == ["delivered", status]


def test_timeout_leaves_a_periodic_policy_one_decision():
    jobs = run_jobs("rides", [1], dispatch={"timeout": "0s"}, policy={"name": "batch", "every": "60s"})
    assert jobs["assigned_s"].tolist() == [60]


def test_rider_reaches_the_kerb_after_the_vehicle():
    assert run_jobs("rides", [0], riders={"kerb_time": "40s"})["pickup_s"].tolist() == pytest.approx([140])


@pytest.mark.parametrize(("sharing", "second_pickup_s"), [(True, 130), (False, 360)])
def test_pool_without_sharing_serves_parties_in_turn(sharing, second_pickup_s):
    jobs = run_jobs("rides", [0, 10], policy={"name": "pool", "sharing": sharing})
    assert sorted(jobs["pickup_s"]) == pytest.approx([100, second_pickup_s])


@pytest.mark.parametrize(
    ("start", "cook", "pickup_s"), [("a", "0s", 3400), ("b", "0s", 3300), ("a", "600s", 3600)]
)
def test_counter_time_starts_on_arrival_and_overlaps_cooking(start, cook, pickup_s):
    kitchens = {"cook": cook, "store_spread": 0, "order_spread": 0}
    counter = {"time": "300s", "store_spread": 0, "order_spread": 0}
    settings = EXACT_MEALS | {"kitchens": kitchens, "counter": counter}
    assert run_jobs("meals", [3000], start, **settings)["pickup_s"].tolist() == pytest.approx([pickup_s])


def test_response_delays_the_arrival_by_its_mean():
    couriers = EXACT_MEALS["couriers"] | {"response": "60s"}
    jobs = run_jobs("meals", range(0, 300 * 1801, 1801), **EXACT_MEALS | {"couriers": couriers})
    assert (jobs["at_store_s"] - jobs["assigned_s"]).mean() == pytest.approx(160, abs=10)
    assert (jobs["pickup_s"] == jobs["at_store_s"]).all()
