"""Sparse demand, declines, the drive home and jobs that are ready long after their request."""

import numpy as np
import pandas as pd
import pytest

import dispatchlab

HOUR_S = 3600
MIDNIGHT = pd.Timestamp("2025-03-14")
STORE = {"pickup_lon": 10.0, "pickup_lat": 45.0, "dropoff_lon": 10.01, "dropoff_lat": 45.0}
LOAD = {"pickup_lon": 77.0, "pickup_lat": 13.0, "dropoff_lon": 77.0, "dropoff_lat": 14.8, "weight_t": 10}
LOAD_KM = 200.15  # 1.8 degrees of latitude.
MEAL_POLICIES = ("bundle", "nearest", "batch", "pool", "reoptimise")
FREIGHT_POLICIES = ("consolidate", "lane", "push-eligible", "nearest", "batch", "pool")


def make_log(columns, **hours):
    """Return a log with constant `columns`, and a time column for each list of `hours` since midnight."""
    return pd.DataFrame(
        {name: MIDNIGHT + pd.to_timedelta(values, "h") for name, values in hours.items()} | columns
    )


def run_freight(log, policy, home_lat=13.0, fleet=None, **sections):
    fleet = {"size": 1, "depots": [{"lon": 77.0, "lat": home_lat}], **(fleet or {})}
    if policy == "push-eligible":
        sections.setdefault("shippers", {"fussiness": -100})
    freight = {"demand": {"file": log}, "fleet": fleet, "policy": policy, **sections}
    return dispatchlab.run({"traffic": "none", "freight": freight})


def run_meals(log, policy="bundle", size=2):
    meals = {"demand": {"file": log}, "fleet": {"size": size}, "policy": policy}
    return dispatchlab.run({"traffic": "none", "meals": meals})


# Sparse demand


def test_sparse_week_has_similar_served_share_each_day(shared):
    jobs = dispatchlab.run(shared / "cases/defaults/sparse-week.yaml").jobs.query("measured")
    shares = (jobs["status"] == "delivered").groupby(jobs["ready_s"] // 86400).mean()
    assert len(shares) == 7
    assert shares.min() > 0.7
    assert shares.max() - shares.min() < 0.12


@pytest.mark.parametrize("gap_days", [1, 30])
def test_vehicle_returns_from_remote_dropoff(gap_days):
    log = make_log(STORE | {"dropoff_lat": 45.3}, request_time=[8, 8 + 24 * gap_days])
    demand = {
        "file": log,
        "start": "2025-03-14 08:00",
        "end": str(log["request_time"].max() + pd.Timedelta("1h")),
    }
    rebalancing = {"every": "1h"} if gap_days > 1 else True
    run = dispatchlab.run({"rides": {"demand": demand, "fleet": {"size": 1}, "rebalancing": rebalancing}})
    assert run.metrics["rides"]["delivered"] == 2


# Declines


@pytest.mark.parametrize("policy", MEAL_POLICIES)
def test_only_courier_delivers_previously_declined_orders(shared, policy):
    path = shared / "cases/one-courier-declines/scenario.yaml"
    metrics = dispatchlab.run(path, overrides={"meals.policy": policy}).metrics["meals"]
    assert metrics["declines"] > 0
    assert metrics["delivered"] == 30


@pytest.mark.parametrize("policy", ["nearest", "batch", "pool", "broadcast"])
def test_only_driver_is_offered_job_again_after_decline(policy):
    rides = {
        "demand": {"file": make_log(STORE, request_time=np.arange(20.0))},
        "fleet": {"size": 1},
        "riders": {"max_wait": "40min", "max_delay": "none"},
        "drivers": {"spread": 0},
        "policy": policy,
    }
    metrics = dispatchlab.run({"traffic": "none", "rides": rides}).metrics["rides"]
    assert metrics["acceptance_rate"] < 0.9
    assert metrics["delivered"] == 20


def test_only_truck_is_pushed_again_after_decline():
    log = make_log(LOAD | {"dropoff_lat": 13.1}, request_time=np.arange(10.0) * 24)
    run = run_freight(log, "push-eligible", shippers={"noise": 100}, windows={"pickup": "15h"})
    assert run.metrics["freight"]["trucks_pushed"] > 10
    assert run.metrics["freight"]["delivered"] == 10


# The drive home


@pytest.mark.parametrize("shifts", [{}, {"shifts": [{"start": "08:00", "end": "14:00"}]}])
@pytest.mark.parametrize("policy", FREIGHT_POLICIES)
def test_drive_home_counts_in_distance_hours_and_cost(policy, shifts):
    run = run_freight(make_log(LOAD, request_time=[8]), policy, fleet=shifts)
    metrics = run.metrics["freight"]
    assert metrics["vehicle_km"] == pytest.approx(2 * LOAD_KM, rel=1e-3)
    assert metrics["empty_km_share"] == pytest.approx(0.5)
    # Two drives of 4 h, two set-ups and 10 t handled twice. A rest and a wait for a timer may add to that.
    assert 9 < metrics["vehicle_hours"] <= run.legs["arrive_s"].max() / HOUR_S - 8 + 1e-9
    assert metrics["cost"] == pytest.approx(0.8 * metrics["vehicle_km"] + 6 * metrics["vehicle_hours"])


def test_truck_does_not_return_if_go_home_after_is_none():
    run = run_freight(make_log(LOAD, request_time=[8]), "nearest", drivers={"go_home_after": "none"})
    assert run.metrics["freight"]["vehicle_km"] == pytest.approx(LOAD_KM, rel=1e-3)


# Jobs that are ready much later


@pytest.mark.parametrize("policy", FREIGHT_POLICIES)
@pytest.mark.parametrize("home_lat", [13.1, 7.0])
def test_load_posted_days_early_is_picked_up_on_time_without_long_wait(policy, home_lat):
    log = make_log(LOAD, request_time=[8, 8], ready_time=[8, 80]).assign(pickup_lat=[home_lat, 13.0])
    log.loc[0, "dropoff_lat"] = home_lat + 0.01
    job = run_freight(log, policy, home_lat).jobs.iloc[1]
    assert job["status"] == "delivered"
    assert job["ready_s"] - 4 * HOUR_S <= job["at_pickup_s"] <= job["pickup_by_s"]


@pytest.mark.parametrize("policy", MEAL_POLICIES)
@pytest.mark.parametrize(
    "hours",
    [
        {"ready_time": [12], "promised_time": [12.75]},
        {"ready_time": [11], "promised_time": [11.25]},
        {"ready_time": [36], "promised_time": [36.5]},
        {"promised_time": [14]},
        {"ready_time": [14]},
    ],
)
def test_preorder_is_delivered_on_time_without_long_store_wait(policy, hours):
    run = run_meals(make_log(STORE, request_time=[10], **hours), policy)
    metrics = run.metrics["meals"]
    assert metrics["on_time_share"] == 1
    assert metrics["store_wait_mean_s"] < 20 * 60
    assert run.jobs["requested_s"].item() % 86400 == 10 * HOUR_S
    assert run.jobs["promised_s"].item() - run.jobs["dropoff_s"].item() < 45 * 60


def test_preorder_with_long_drive_is_released_early_enough():
    log = make_log(STORE, request_time=[9, 10], promised_time=[9.75, 14]).assign(dropoff_lat=[45.0, 45.1])
    assert run_meals(log).metrics["meals"]["on_time_share"] == 1


def test_order_ready_after_promised_time_is_not_preorder():
    run = run_meals(make_log(STORE, request_time=[10], ready_time=[11], promised_time=[10.75]))
    assert run.metrics["meals"]["store_wait_mean_s"] > 40 * 60
    assert run.metrics["meals"]["on_time_share"] == 0
