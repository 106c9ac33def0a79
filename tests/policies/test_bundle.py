"""The `bundle` policy: hand-worked cases, brute force, and random scenarios."""

from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab.policies.bundling.policy import _limit_jobs
from dispatchlab.sim.records import ASSIGNED, DELIVERED, OPEN, create_job_records
from tests.support import simulation_factory
from tests.support.meal_factory import make_busy_scenario, run_meals


def test_orders_on_both_sides_of_dispatch_share_one_pickup():
    run = run_meals([(59, 3, 5), (61, 3, 6)], [0], overrides={"meals.kitchens.cook": "1min"})
    assert run.jobs["pickup_s"].tolist() == [60 + 300 + 30] * 2
    assert run.metrics["meals"]["orders_per_trip"] == 2


@pytest.mark.parametrize(("predictor", "assigned_s"), [("oracle", 360), ("constant", 180)])
def test_commits_at_last_safe_dispatch(predictor, assigned_s):
    """The courier must leave by 600 - 30 - 200 s. The constant predictor's `doubt_s` is a quarter."""
    policy = {"name": "bundle", "reposition": False}
    job = run_meals(
        [(0, 3, 5)], [1], policy=policy, overrides={"predictors.delivery_time": predictor}
    ).jobs.iloc[0]
    assert (job["assigned_s"], job["pickup_s"]) == (assigned_s, 600)


def test_late_commitment_keeps_courier_for_later_order():
    couriers = simulation_factory.build_roster_table(
        [1, 5], shift_start=["00:00", "00:02"], shift_end="02:00"
    )
    policy = {"name": "bundle", "reposition": False, "max_orders": 1}
    assert run_meals([(0, 3, 9), (100, 0, 1)], couriers, policy=policy).jobs["vehicle_id"].tolist() == [1, 0]


def test_assignment_is_global_not_greedy():
    """The first order's nearest courier is the only one near the second."""
    overrides = {"meals.kitchens.cook": "0s", "meals.policy.max_orders": 1}
    assert run_meals([(0, 3, 4), (0, 5, 6)], [4, 1], overrides=overrides).jobs["vehicle_id"].tolist() == [
        1,
        0,
    ]


@pytest.mark.parametrize("seed", range(8))
def test_single_order_matching_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    stores, couriers = rng.choice(100, (2, 5), replace=False)
    settings = {"name": "bundle", "max_orders": 1, "reposition": False, "late_weight": 0}
    orders = [(0, store, 0) for store in stores]
    jobs = run_meals(
        orders,
        couriers,
        simulation_factory.build_grid_graph(),
        settings,
        overrides={"meals.kitchens.cook": "0s"},
    ).jobs

    def count_blocks(permutation):
        return np.abs(np.subtract(np.divmod(stores, 10), np.divmod(couriers[list(permutation)], 10))).sum()

    assert count_blocks(jobs["vehicle_id"]) == min(map(count_blocks, permutations(range(5))))


def test_orders_from_neighbouring_stores_share_a_trip():
    assert run_meals([(0, 3, 8), (0, 4, 8)], [3]).metrics["meals"]["orders_per_trip"] == 2


def test_orders_in_opposite_directions_get_separate_couriers():
    assert run_meals([(0, 4, 0), (0, 4, 9)], [4, 4]).jobs["vehicle_id"].nunique() == 2


def test_idle_couriers_move_toward_stores():
    orders = [(time_s, 0, 9) for time_s in range(0, 7200, 2400)]
    overrides = {"meals.kitchens.cook": "1min"}
    moved, parked = (
        run_meals(orders, [0], overrides=overrides | {"meals.policy.reposition": reposition}).jobs
        for reposition in (True, False)
    )
    assert (moved["pickup_s"] - moved["ready_s"]).max() <= 60 < (parked["pickup_s"] - parked["ready_s"]).max()


def test_remote_order_is_not_deferred_until_no_courier_can_reach_it():
    """The store at node 9 is 54 minutes away, and a new order at node 0 competes at every dispatch."""
    orders = [(0, 9, 9), *((time_s, 0, 0) for time_s in range(0, 3600, 120))]
    roster = simulation_factory.build_roster_table([0], shift_start="00:00", shift_end="09:00")
    overrides = {
        "meals.kitchens.cook": "0s",
        "meals.policy.max_orders": 1,
        "meals.customers.max_click_to_door": "90min",
    }
    jobs = run_meals(
        orders, roster, simulation_factory.build_line_graph(block_m=3600), overrides=overrides
    ).jobs
    assert jobs.set_index("job_id")["status"][0] == "delivered"


def run_last_shift(orders, courier_node, shift_end):
    """Return the jobs of one courier at `courier_node` until `shift_end`, with one ready order a trip."""
    roster = simulation_factory.build_roster_table([courier_node], shift_start="00:00", shift_end=shift_end)
    overrides = {"meals.kitchens.cook": "0s", "meals.policy.max_orders": 1}
    return run_meals(orders, roster, overrides=overrides).jobs


def test_order_at_the_couriers_store_waits_if_its_trip_would_outlast_the_shift():
    """The shift ends at 600 s. The first order's trip would end at 710 s, and the second's ends at 410 s."""
    jobs = run_last_shift([(0, 4, 9), (0, 3, 4)], 4, "00:10")
    assert jobs["pickup_s"].tolist() == [440, 130]


def compute_last_shift_shortfall(seed):
    """Return how many fewer of five orders, drawn from `seed`, one courier delivers than brute force does."""
    rng = np.random.default_rng(seed)
    stores = rng.choice(np.arange(1, 10), 5, replace=False)
    orders = [(0, store, (store + rng.integers(1, 10)) % 10) for store in stores]

    def count_pickups(sequence):
        time_s = 0
        node = 0
        for pickup_count, (_, store, destination) in enumerate(sequence):
            time_s += 100 * abs(store - node) + 30
            if time_s > 1800:
                return pickup_count
            time_s += 60 + 100 * abs(destination - store) + 30 + 90
            node = destination
        return len(sequence)

    jobs = run_last_shift(orders, 0, "00:30")
    return max(map(count_pickups, permutations(orders))) - (jobs["status"] == "delivered").sum()


def test_last_courier_delivers_nearly_as_many_orders_as_brute_force():
    """Annealing is not exact: it may miss one order in the eight cases."""
    assert sorted(map(compute_last_shift_shortfall, range(8))) in ([0] * 8, [0] * 7 + [1])


@pytest.mark.parametrize(("max_count", "expected_jobs"), [(1, [4]), (3, [2, 4, 5]), (4, [2, 3, 4, 5])])
def test_order_limit_keeps_the_head_of_each_stores_queue(max_count, expected_jobs):
    jobs = create_job_records(6)
    jobs["origin"] = [8, 7, 7, 7, 8, 8]
    jobs["status"] = [DELIVERED, ASSIGNED, OPEN, OPEN, OPEN, OPEN]
    view = SimpleNamespace(jobs=jobs, job_count=6)
    assert _limit_jobs(view, np.arange(2, 6), max_count).tolist() == expected_jobs


def test_bundle_size_grows_with_load():
    light, heavy = (dispatchlab.run(make_busy_scenario(orders=count)).metrics["meals"] for count in (40, 400))
    assert light["orders_per_trip"] < 1.3 < 2 < heavy["orders_per_trip"]


@pytest.mark.parametrize("seed", range(3))
def test_bundle_outperforms_nearest_under_load(seed):
    nearest, bundle = (
        dispatchlab.run(make_busy_scenario(seed, orders=220, policy=policy)).metrics["meals"]
        for policy in ("nearest", "bundle")
    )
    assert bundle["click_to_door_mean_s"] < nearest["click_to_door_mean_s"]
    assert bundle["served_share"] >= nearest["served_share"]


@pytest.mark.parametrize("solver", ["dp", "annealing", "ortools"])
def test_forced_solver_gives_same_log_as_auto(solver):
    orders = [(0, 3, 7), (0, 3, 5), (0, 3, 9)]
    forced, default = (
        run_meals(orders, [3], policy={"name": "bundle", "solver": name}) for name in (solver, "auto")
    )
    pd.testing.assert_frame_equal(forced.jobs, default.jobs)
    assert forced.jobs["dropoff_s"].argsort().tolist() == [1, 0, 2]


@pytest.mark.parametrize("seed", range(12))
def test_random_scenarios_pass_audit_and_close_every_order(seed):
    rng = np.random.default_rng(seed)
    overrides = {
        "meals.policy.max_orders": int(rng.integers(1, 6)),
        "meals.customers": {"cancel_share": 0.2, "patience": "1h", "max_click_to_door": "50min"},
        "meals.kitchens.capacity": int(rng.integers(1, 9)),
        "meals.fleet.types": {"bicycle": {}, "foot": {}, "car": {}},
        "meals.reserve.size": 3,
        "traffic": seed % 3 > 0,
        "predictors.eta": "oracle" if seed % 3 == 2 else "table",
        "meals.overload": {"surge_fee": 2, "extra_promise": "5min"},
        "predictors.delivery_time": ["constant", "oracle"][seed % 2],
    }
    run = dispatchlab.run(make_busy_scenario(seed, 120, int(rng.integers(1, 12))), overrides=overrides)
    metrics = run.metrics["meals"]
    assert (metrics["unfinished"], metrics["delivered"] > 0) == (0, True)


@pytest.mark.parametrize("seed", range(3))
def test_bundle_serves_riders_within_limits(seed):
    limits = {"max_wait": "8min", "max_delay": "12min", "max_detour": "1min", "boarding": "20s"}
    run = simulation_factory.run_ride_scenario(
        simulation_factory.build_grid_graph(),
        simulation_factory.generate_random_trips(seed, 200, 100),
        range(0, 100, 8),
        "bundle",
        **limits,
    )
    metrics = run.metrics["rides"]
    assert (metrics["broken_promises"], metrics["served_share"] > 0.5) == (0, True)
