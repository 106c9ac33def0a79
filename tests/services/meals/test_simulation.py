"""Meal simulation: kitchens, customers, couriers and terms."""

import math

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab import Decisions, InputError, PolicyError, Terms
from tests.support import simulation_factory
from tests.support.meal_factory import make_busy_scenario, make_scenario, run_meals


def test_single_order_matches_hand_calculation():
    """The courier is sent at once, drives 300 s, parks, and waits for food that is ready at 700 s."""
    metrics = run_meals([(100, 3, 5)], [0], policy="nearest").metrics["meals"]
    dropoff_s = 700 + 60 + 200 + 30
    expected = {
        "click_to_door_mean_s": dropoff_s - 100,
        "ready_to_pickup_mean_s": 0,
        "store_wait_mean_s": 700 - 430,
        "on_time_share": 1,
        "promise_mean_s": 2700,
        "lateness_mean_s": 0,
        "orders_per_trip": 1,
        "orders_per_hour": 0.5,
        "vehicle_km": 5,
        "empty_km_share": 0.6,
        "utilisation": (dropoff_s + 90 - 100) / 7200,
        "courier_pay": 24,
        "guarantee_pay": 24 - (4 + 5 * 0.5),
        "cost_per_job": 24,
        "profit": 10 - 24,
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_dropoff_does_not_wait_for_estimated_ready_time():
    """The food is ready after 60 s, though the platform expects 600 s."""
    log = simulation_factory.build_trip_log([(0, 3, 4)], ready_time=simulation_factory.to_timestamp([60]))
    jobs = run_meals(log, [3], policy="nearest").jobs
    assert (jobs["pickup_s"][0], jobs["dropoff_s"][0]) == (60, 60 + 60 + 100 + 30)


def test_guarantee_applies_per_courier():
    pay = {"meals.pay": {"per_order": 30, "per_km": 1, "hourly_guarantee": 10}}
    metrics = run_meals([(100, 3, 5)], [2, 9], policy="nearest", overrides=pay).metrics["meals"]
    assert (metrics["courier_pay"], metrics["guarantee_pay"]) == pytest.approx((30 + 3 + 20, 20))


def test_late_order_counts_as_broken_promise():
    metrics = run_meals([(0, 3, 5)], [3], overrides={"meals.customers.promise": "14min"}).metrics["meals"]
    assert (metrics["on_time_share"], metrics["lateness_mean_s"], metrics["broken_promises"]) == (0, 50, 1)


def test_full_kitchen_queues_orders_fifo():
    run = run_meals([(time_s, 3, 4) for time_s in range(5)], [3, 3], overrides={"meals.kitchens.capacity": 2})
    assert run.jobs["ready_s"].tolist() == [600, 601, 1200, 1201, 1800]


def test_logged_ready_and_promised_times_take_precedence():
    times = {
        "ready_time": simulation_factory.to_timestamp([1500, np.nan]),
        "promised_time": simulation_factory.to_timestamp([np.nan, 4000]),
    }
    jobs = run_meals(simulation_factory.build_trip_log([(0, 3, 4), (3000, 3, 4)], **times), [3]).jobs
    assert (jobs["ready_s"].tolist(), jobs["promised_s"].tolist()) == ([1500, 3600], [2700, 4000])
    assert jobs["pickup_s"][0] == 1500


@pytest.mark.parametrize(("kind", "speed"), [("Motorcycle", 1.1), ("bicycle", 0.75), ("walking", 0.28)])
def test_vehicle_type_sets_default_speed(kind, speed):
    scenario = make_scenario([(0, 3, 5)], simulation_factory.build_roster_table([3], vehicle_type=[kind]))
    del scenario["meals"]["fleet"]["types"]
    leg = dispatchlab.run(scenario).legs.iloc[0]
    assert leg["arrive_s"] - leg["depart_s"] == pytest.approx(200 / speed)


def test_load_never_exceeds_capacity():
    run = run_meals([(0, 3, 4)] * 5, [3], overrides={"meals.fleet.types": {"car": {"capacity": 2}}})
    assert (run.legs["load"].max(), run.metrics["meals"]["delivered"]) == (2, 5)


def test_handover_varies_by_address_not_by_seed():
    scenario = make_scenario(
        [(time_s, 3, destination) for time_s in (0, 3000) for destination in (4, 5)], [3, 3]
    )
    spread = {"meals.customers.address_spread": 0.5}
    first, second = (
        dispatchlab.run(scenario, seed=seed, overrides=spread).jobs["handover_s"] for seed in (0, 1)
    )
    assert first[0] == first[2] != first[1] == first[3]
    assert first.equals(second)


@pytest.mark.parametrize("policy", ["nearest", "batch", "pool", "bundle"])
def test_declined_order_goes_to_another_courier(policy):
    run = run_meals(
        [(0, 3, 5)], [3, 2, 1, 0, 9], policy=policy, overrides={"meals.couriers.decline_share": 1}
    )
    assert (run.metrics["meals"]["declines"], run.metrics["meals"]["delivered"]) == (3, 1)


def test_decline_rate_matches_setting():
    overrides = {"meals.couriers": {"decline_share": 0.2, "decline_per_km": 0}}
    scenario = make_busy_scenario(orders=400, couriers=16)
    runs = [dispatchlab.run(scenario, overrides=overrides | {"seed": seed}) for seed in range(8)]
    declines, delivered = (
        sum(run.metrics["meals"][name] for run in runs) for name in ("declines", "delivered")
    )
    assert declines / (declines + delivered) == pytest.approx(0.2, abs=0.04)


def test_customers_cancel_only_before_pickup():
    run = dispatchlab.run(make_busy_scenario(), overrides={"meals.customers.cancel_share": 0.3})
    cancelled = run.jobs[run.jobs["status"] == "cancelled"]
    assert len(cancelled) / len(run.jobs) == pytest.approx(0.3, abs=0.08)
    assert cancelled["pickup_s"].isna().all()


class ReadyTimeRecorder:
    seen = []

    def decide(self, view):
        ReadyTimeRecorder.seen += view.jobs["ready_s"].tolist()


@pytest.mark.parametrize(("predictor", "expected_s"), [("constant", 600), ("oracle", 1500)])
def test_only_oracle_exposes_true_ready_time(predictor, expected_s):
    ReadyTimeRecorder.seen.clear()
    log = simulation_factory.build_trip_log([(0, 3, 4)], ready_time=simulation_factory.to_timestamp([1500]))
    run_meals(
        log, [3], policy=f"{__name__}:ReadyTimeRecorder", overrides={"predictors.delivery_time": predictor}
    )
    assert set(ReadyTimeRecorder.seen) == {expected_s}


@pytest.mark.parametrize("overload", [None, {"surge_fee": 3, "from_load": 0.5}])
def test_later_orders_do_not_affect_earlier_events(overload):
    scenario = make_busy_scenario()
    cut_s = 3600
    log = scenario["meals"]["demand"]["file"]
    extras = {"meals.overload": overload}
    early = {"meals.demand.file": log[log["request_time"] <= simulation_factory.to_timestamp(cut_s)]}
    full, partial = (dispatchlab.run(scenario, overrides=extras | overrides) for overrides in ({}, early))
    for table, time in (("jobs", "dropoff_s"), ("legs", "arrive_s")):
        first, second = (
            getattr(run, table).query(f"{time} <= {cut_s}").reset_index(drop=True) for run in (full, partial)
        )
        assert len(first) > 50
        pd.testing.assert_frame_equal(first, second)


def test_ready_and_handover_times_are_independent_of_policy():
    first, second = (
        dispatchlab.run(make_busy_scenario(policy=policy)).jobs for policy in ("nearest", "bundle")
    )
    both = (first["status"] == "delivered") & (second["status"] == "delivered")
    assert first["ready_s"].equals(second["ready_s"])
    assert both.sum() > 100
    assert first["handover_s"][both].equals(second["handover_s"][both])


class FixedTermsPolicy:
    every = 60

    def __init__(self, extra_s=0.0, radius_m=math.inf, fee=0.0, call=None):
        self.decisions = Decisions(terms=Terms(extra_s, radius_m, fee), call_ins=call)

    def decide(self, view):
        return self.decisions


def run_with_terms(**terms):
    return dispatchlab.run(
        make_busy_scenario(orders=2000, policy={"name": f"{__name__}:FixedTermsPolicy", **terms})
    ).jobs


def test_fees_and_longer_promises_reduce_demand():
    reasons = run_with_terms(fee=5, extra_s=1800)["reason"].value_counts(normalize=True)
    assert reasons["put off by the fee"] == pytest.approx(1 - 0.94**5, abs=0.03)
    assert reasons["put off by the promised time"] == pytest.approx(0.94**5 * (1 - 0.996**30), abs=0.02)


def test_radius_rejects_only_distant_customers():
    jobs = run_with_terms(radius_m=3000)
    east_km = (jobs["pickup_lon"] - jobs["dropoff_lon"]) * 111.2 * math.cos(math.radians(20))
    km = np.hypot(east_km, (jobs["pickup_lat"] - jobs["dropoff_lat"]) * 111.2)
    assert (jobs["reason"] == "outside the delivery radius").equals(km > 3)


@pytest.mark.parametrize(
    ("terms", "message"),
    [({"fee": -1}, "negative"), ({"fee": [1, 2]}, "each node"), ({"call": [0]}, "on call")],
)
def test_invalid_terms_raise_policy_error(terms, message):
    with pytest.raises(PolicyError, match=message):
        run_with_terms(**terms)


def test_call_in_for_rides_raises_policy_error():
    with pytest.raises(PolicyError, match="only meals"):
        simulation_factory.run_simulation(
            simulation_factory.build_line_inputs([(0, 1, 2)], [0]),
            simulation_factory.ScriptedPolicy({0: Decisions(call_ins=[0])}),
        )


def test_empty_fleet_delivers_nothing():
    run = run_meals([(0, 3, 5)], [0], overrides={"meals.fleet": {"size": 0}})
    assert run.metrics["meals"]["served_share"] == 0


@pytest.mark.parametrize(
    ("meals", "message"),
    [({"fleet": {"size": 3}}, "order log"), ({"demand": {"generate": {"requests": 5}}}, r"fleet\.size")],
)
def test_missing_demand_or_fleet_raises_input_error(meals, message):
    with pytest.raises(InputError, match=message):
        dispatchlab.run({"network": {"city": True}, "meals": meals})


def test_real_day_runs_with_roster_and_no_map(shared):
    day = shared / "data/meals/rappi/city-day-13"
    fleet = {"file": day / "couriers.csv", "columns": {"vehicle_type": "vehicle"}}
    run = dispatchlab.run({"meals": {"demand": {"file": day / "orders.csv"}, "fleet": fleet}})
    metrics = run.metrics["meals"]
    first = run.jobs.iloc[0]
    assert (metrics["jobs"] + metrics["skipped_rows"], metrics["served_share"] > 0.99) == (4516, True)
    assert (first["requested_s"], first["ready_s"], first["promised_s"]) == (46, 681, 1846)
    assert {"motorcycle", "bicycle"} <= set(run.shifts["vehicle_type"])
