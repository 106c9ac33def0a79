"""Capacity studies, rosters, the perfect-foresight bound and sweeps."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

import dispatchlab
from dispatchlab import InputError
from dispatchlab.studies.foresight import compute_foresight_fleet_size
from dispatchlab.studies.rosters import count_on_shift, find_cheapest_roster
from tests.support.city_scenario import build_city_scenario
from tests.support.simulation_factory import (
    build_queue_scenario,
    build_random_graph,
    build_ride_inputs,
    build_roster_table,
    build_test_fleet,
    build_test_network,
    compute_erlang_c,
    generate_random_trips,
    to_timestamp,
)

SERVED = "rides.served_share >= 0.95"


def run_capacity(scenario, targets=SERVED, **options):
    return dispatchlab.capacity(scenario, targets, **{"workers": 1, "growth": [], "roster": False} | options)


def simulate_independent_means(
    scenario, key, values, metric="rides.served_share", replications=12, **overrides
):
    """Return the mean of `metric` for each of `values` of `key` in `scenario`, with another seed."""
    study = dispatchlab.sweep(
        scenario, {key: values}, seed=99, replications=replications, workers=1, overrides=overrides
    )
    return list(study.replications.groupby("variant", sort=False)[metric].mean())


@pytest.mark.parametrize("target_s", [45, 9])
def test_capacity_agrees_with_erlang_c(target_s):
    expected = next(
        cars for cars in itertools.count(11) if compute_erlang_c(cars, 10) * 300 / (cars - 10) <= target_s
    )
    scenario = build_queue_scenario(cars=20, per_hour=120, mean_trip_s=300, hours=60)
    assert run_capacity(scenario, f"wait_mean_s <= {target_s}s", replications=30).fleet_size == expected


def test_manhattan_size_holds_on_independent_draws_and_tenth_fewer_fails(shared, tmp_path):
    file = shared / "scenarios/manhattan-hour.yaml"
    overrides = {"rides.demand.scale": 0.2, "rides.fleet.size": 400}
    size = run_capacity(file, overrides=overrides, replications=6, out=tmp_path, report=False).fleet_size
    served_share, reduced_served_share = simulate_independent_means(
        file, "rides.fleet.size", [size, round(0.9 * size)], replications=6, **overrides
    )
    assert reduced_served_share < 0.95 <= served_share
    written = json.loads((tmp_path / "capacity.json").read_text())
    assert (written["format"], written["fleet_size"]) == (1, size)
    assert written["evidence"][0]["ci_low"] >= 0.95


def test_roster_meets_target_in_fewer_vehicle_hours():
    scenario = build_city_scenario()
    scenario["rides"]["demand"] = {"generate": {"requests": 1500}}
    study = run_capacity(scenario, roster={"min_shift": "3h", "max_shift": "6h"})
    assert study.roster["hours"].between(3, 6).all()
    assert (study.hourly["on_shift"] >= study.hourly["needed"]).all()
    hours = (study.roster["hours"] * study.roster["vehicles"]).sum()
    assert hours == study.hourly["on_shift"].sum() < 24 * study.fleet_size
    shifts = [
        {"start": row.start, "end": row.end, "share": row.vehicles} for row in study.roster.itertuples()
    ]
    fleet = {"size": int(study.roster["vehicles"].sum()), "shifts": shifts}
    assert simulate_independent_means(scenario, "rides.fleet", [fleet])[0] >= 0.95


def test_fleet_size_rises_with_demand_and_falls_with_pooling():
    """At a share of 0.95 this city's service is almost flat in the fleet size, so sizes are mostly noise."""
    scenario = build_city_scenario(nearest={}, pool={"rides.policy": "pool"})
    study = run_capacity(scenario, "served_share >= 0.85", growth=["-20%", 0.5])
    sizes = study.sizes.set_index(["variant", "growth"])["fleet_size"]
    assert sizes["nearest", -0.2] < sizes["nearest", 0] < sizes["nearest", 0.5]
    assert sizes["pool", 0] < sizes["nearest", 0] == study.fleet_size
    assert study.curve.query("metric == 'rides.cost'")["mean"].is_monotonic_increasing


def test_every_target_must_hold():
    targets = ["served_share >= 90%", "wait_within_2min_share >= 0.7"]
    sizes = [run_capacity(build_city_scenario(), target_set).fleet_size for target_set in (*targets, targets)]
    assert sizes[0] < sizes[1] == sizes[2]


def test_fleet_from_roster_file_is_sized():
    scenario = build_queue_scenario(cars=1, per_hour=120, mean_trip_s=300, hours=60)
    scenario["rides"]["fleet"] = {"file": build_roster_table([0, 0, 0])}
    demand = scenario["rides"][
        "demand"
    ]  # With no dates, the target is on the whole 60 hours, as in Erlang C.
    elapsed_s = (demand["file"]["request_time"] - to_timestamp(0)).dt.total_seconds()
    demand |= {"file": demand["file"].assign(request_time=elapsed_s), "dates": "seconds", "end": "60:00"}
    assert run_capacity(scenario, "wait_mean_s <= 45").fleet_size == 13


def test_infeasible_target_stops_early_and_reports_cause():
    study = run_capacity(
        build_city_scenario(),
        overrides={"rides.demand.generate.party_sizes": {1: 4, 6: 1}},
        growth=[0.5],
        roster=True,
    )
    assert study.fleet_size is None
    assert study.capacity["unserved_share"]["larger than any vehicle"] == pytest.approx(0.2, abs=0.03)
    assert study.about["simulations"] <= 20


def test_conflicting_service_and_cost_targets_are_reported():
    study = run_capacity(build_city_scenario(), [SERVED, "cost_per_job <= 1"])
    assert (study.fleet_size, study.capacity["limited_by"]) == (None, "economy")


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (None, "needs a target"),
        ("cost <= 5", "needs a target that more vehicles help"),
        ("served_share = 0.9", "then >= or <="),
        ("served_share >= 95", "Write 0.95 or 95%"),
        ("wait_mean_s <= 5%", "not a share"),
        ("rides.servd_share >= 0.9", "Did you mean 'served_share'"),
    ],
)
def test_invalid_target_error_names_cause(target, message):
    with pytest.raises(InputError, match=message):
        run_capacity(build_city_scenario(), target)


@pytest.mark.parametrize("seed", range(6))
def test_roster_cost_matches_brute_force(seed):
    required_counts = np.random.default_rng(seed).integers(0, 3, 5)
    shifts = np.array(
        [
            [start <= hour < start + length for hour in range(5)]
            for length in (2, 3)
            for start in range(6 - length)
        ]
    )
    coverage = np.array(list(itertools.product(range(3), repeat=len(shifts)))) @ shifts
    staffing = find_cheapest_roster(required_counts.tolist(), 22, range(2, 4))
    supplied = np.array([count_on_shift(staffing, hour % 24) for hour in range(22, 27)])
    assert (supplied >= required_counts).all()
    assert supplied.sum() == coverage[(coverage >= required_counts).all(axis=1)].sum(axis=1).min()


def test_daily_roster_spans_midnight():
    assert find_cheapest_roster([3, 3] + [0] * 20 + [3, 3], 0, range(4, 9)) == (3, ((22, 4, 3),), 24)


@pytest.mark.parametrize("seed", range(8))
def test_foresight_fleet_equals_minimum_path_cover(seed):
    network = build_test_network(build_random_graph(seed, 30))
    jobs = build_ride_inputs(
        network, generate_random_trips(seed, 300, 30), build_test_fleet(network, [0]), boarding="10s"
    ).jobs
    end_s = jobs["ready_s"] + 20 + network.travel_s(jobs["origin"], jobs["destination"])
    can_follow = (
        end_s[:, None] + network.travel_s(jobs["destination"][:, None], jobs["origin"]) <= jobs["ready_s"]
    )
    assert (
        compute_foresight_fleet_size(jobs, network)
        == (maximum_bipartite_matching(csr_array(can_follow)) < 0).sum()
    )


def test_sweep_runs_grid_and_finds_pareto_frontier(tmp_path):
    vary = {"rides.fleet.size": np.array([10, 20]), "rides.fleet.cost_per_hour": [20, 40]}
    dispatchlab.sweep(build_city_scenario(), vary, replications=6, workers=1, out=tmp_path, report=False)
    grid, means, replications = (
        pd.read_csv(tmp_path / f"{name}.csv") for name in ("grid", "sweep", "replications")
    )
    assert grid.iloc[:, 1:].to_numpy().tolist() == [
        [10, 20, True],
        [10, 40, False],
        [20, 20, True],
        [20, 40, False],
    ]
    cost = means[means["metric"] == "rides.cost"]
    assert list(cost["mean"]) == pytest.approx(list(replications.groupby("variant")["rides.cost"].mean()))
    assert ((cost["ci_low"] < cost["mean"]) & (cost["mean"] < cost["ci_high"])).all()
