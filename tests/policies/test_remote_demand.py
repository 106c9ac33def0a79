"""Idle vehicles move to bookings and stores that they could not reach within a limit."""

import pandas as pd
import pytest

import dispatchlab

HOUR_S = 3600
NETWORK = {"speed_kph": 30}


def make_log(latitudes, **times):
    """Return a log of 800 m trips that start at `latitudes`. 0.2 degrees is a drive of 44 minutes."""
    ends = {"pickup_lon": 10.0, "pickup_lat": latitudes, "dropoff_lon": 10.01, "dropoff_lat": latitudes}
    return pd.DataFrame(ends | times)


def run_bookings(request_time, policy="nearest", **sections):
    log = make_log([45.0, 45.2, 45.2], request_time=["07:00", request_time, request_time])
    log["ready_time"] = ["07:00", "12:00", "12:05"]
    fleet = {"size": 2, "depots": [{"lon": 10.0, "lat": 45.0}]}
    rides = {"demand": {"file": log, "end": "13:00"}, "fleet": fleet, "policy": policy, **sections}
    return dispatchlab.run({"network": NETWORK, "traffic": "none", "rides": rides})


@pytest.mark.parametrize("policy", ["nearest", "batch", "pool"])
def test_each_remote_booking_gets_a_vehicle_at_its_booked_time(policy):
    run = run_bookings("08:00", policy)
    assert run.jobs["pickup_s"].tolist()[1:] == [12 * HOUR_S, 12 * HOUR_S + 300]
    assert run.legs.query("distance_m > 10_000")["depart_s"].min() > 11 * HOUR_S


@pytest.mark.parametrize(("request_time", "sections"), [("11:45", {}), ("08:00", {"rebalancing": "off"})])
def test_no_vehicle_moves_before_a_booking_is_made_or_without_rebalancing(request_time, sections):
    run = run_bookings(request_time, **sections)
    assert run.legs.query("distance_m > 10_000 and depart_s < 11.75 * @HOUR_S").empty
    assert run.metrics["rides"]["delivered"] == 1


@pytest.mark.parametrize(("size", "expected_count"), [(1, 0), (3, 4)])
def test_a_spare_courier_moves_to_a_second_town(size, expected_count):
    log = make_log([45.0, 45.5] * 5, request_time=[f"{hour}:00" for hour in range(10, 20)])
    log.loc[1, "request_time"] = "10:05"
    meals = {"demand": {"file": log}, "fleet": {"size": size, "depots": [{"lon": 10.0, "lat": 45.0}]}}
    jobs = dispatchlab.run({"network": NETWORK, "traffic": "none", "meals": meals}).jobs
    delivered = jobs.query("status == 'delivered'")
    assert (delivered["pickup_lat"] < 45.1).sum() == 5
    assert (delivered["pickup_lat"] > 45.4).sum() == expected_count


def test_an_area_with_spare_vehicles_does_not_drain_one_whose_first_request_is_late():
    log = make_log([45.0, 45.0, 45.0, 45.1], request_time=["08:00", "09:00", "10:00", "16:00"])
    depots = [{"lon": 10.0, "lat": 45.0}] * 9 + [{"lon": 10.0, "lat": 45.1}]
    rides = {"demand": {"file": log}, "fleet": {"size": 10, "depots": depots}}
    run = dispatchlab.run({"network": NETWORK, "traffic": "none", "rides": rides})
    assert run.metrics["rides"]["on_time_share"] == 1
