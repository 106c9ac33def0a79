"""Riders' responses to fares and waits, earnings metrics, and surge pricing."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.stats import norm

import dispatchlab
from dispatchlab import Decisions, Terms
from dispatchlab.policies.nearest import Nearest
from tests.support import simulation_factory
from tests.support.city_scenario import build_city_scenario

FLAT_FARE = {"base": 10, "per_km": 0, "per_minute": 0, "minimum": 0}
ZERO_LENGTH_TRIPS = [(time_s + 1, 3, 3) for time_s in range(3000)]


@dataclass
class DoubleFarePolicy(Nearest):
    def decide(self, view):
        decisions = super().decide(view) or Decisions()
        decisions.terms = Terms(surge=2, fee=1)
        return decisions


def test_paying_share_follows_elasticity():
    overrides = {"rides.fares": FLAT_FARE, "rides.riders.fare_elasticity": 0.8}
    metrics = simulation_factory.run_ride_scenario(
        simulation_factory.build_line_graph(),
        ZERO_LENGTH_TRIPS,
        [3],
        f"{__name__}:DoubleFarePolicy",
        overrides=overrides,
    ).metrics["rides"]
    assert metrics["served_share"] == pytest.approx(2.1**-0.8, abs=0.03)
    assert metrics["refused_share"] == pytest.approx(1 - metrics["served_share"])
    assert (metrics["revenue"], metrics["surge_mean"]) == pytest.approx((21 * metrics["delivered"], 2.1))


@pytest.mark.parametrize(("base", "served"), [(20, 2**-0.6), (5, 1)])
def test_fare_above_usual_fares_reduces_demand(base, served):
    run = simulation_factory.run_ride_scenario(
        simulation_factory.build_line_graph(),
        ZERO_LENGTH_TRIPS,
        [3],
        usual_fares=FLAT_FARE,
        overrides={"rides.fares": FLAT_FARE | {"base": base}},
    )
    assert run.metrics["rides"]["served_share"] == pytest.approx(served, abs=0.03)


def test_riders_refuse_a_quoted_wait_beyond_their_tolerance():
    trips = [(time_s, 3, 3) for time_s in range(0, 3000, 3)]
    vehicles = simulation_factory.build_roster_table(
        [0] * len(trips),
        shift_start=simulation_factory.to_timestamp(0),
        shift_end=simulation_factory.to_timestamp(7200),
    )
    # Each request goes to a car of its own, 300 s away.
    run = simulation_factory.run_ride_scenario(
        simulation_factory.build_line_graph(),
        trips,
        vehicles,
        f"{__name__}:OneVehiclePerJobPolicy",
        wait_tolerance="5min",
    )
    assert run.metrics["rides"]["refused_share"] == pytest.approx(norm.cdf(0.5 / 2), abs=0.05)
    assert set(run.jobs["reason"].dropna()) == {"put off by the wait"}
    assert run.metrics["rides"]["vehicle_km"] == 3 * run.metrics["rides"]["delivered"]


class OneVehiclePerJobPolicy:
    def decide(self, view):
        return Decisions(assignments=[(job, job) for job in view.new_jobs])


def test_earnings_metrics_match_hand_calculation():
    trips = [(0, 0, 1), (200, 1, 0), (400, 0, 1), (0, 9, 8)]
    metrics = simulation_factory.run_ride_scenario(
        simulation_factory.build_line_graph(),
        trips,
        [0, 9],
        overrides={"rides.fares": FLAT_FARE | {"commission": 0.2}},
    ).metrics["rides"]
    assert [metrics[f"earnings{part}_per_hour"] for part in ("", "_p10", "_p90")] == pytest.approx(
        [16, 8, 24]
    )
    assert metrics["earnings_gini"] == pytest.approx(0.25)  # Half the mean gap between two, over the mean.


def test_served_share_by_area_and_length_matches_hand_calculation():
    """Each end of the line is an area of 100 requests, and the vehicle is too far from the second."""
    cycle = [(0, 0, 1), (200, 1, 0), (400, 9, 3), (500, 9, 3)]
    trips = [(600 * index + time_s, *ends) for index in range(50) for time_s, *ends in cycle]
    run = simulation_factory.run_ride_scenario(
        simulation_factory.build_line_graph(),
        trips,
        [0],
        max_wait="2min",
        overrides={"rides.demand.end": "09:00"},
    )
    metrics = run.metrics["rides"]
    assert (
        metrics["served_share"],
        metrics["worst_area_served_share"],
        metrics["long_trip_served_share"],
    ) == (
        0.5,
        0,
        0,
    )
    assert run.by_length[["from_km", "to_km", "jobs", "served_share"]].to_numpy().tolist() == [
        [1, 2, 100, 1],
        [5, 10, 100, 0],
    ]
    assert list(run.by_area["jobs"]) == [100, 100]


@pytest.mark.parametrize("policy", ["nearest", "pool"])
def test_surge_occurs_only_in_shortage(policy):
    small_fleet, large_fleet = (
        dispatchlab.run(
            build_city_scenario(),
            overrides={"rides.surge": "on", "rides.policy": policy, "rides.fleet.size": size},
        )
        for size in (5, 80)
    )
    assert large_fleet.metrics["rides"]["surged_share"] == 0
    assert 1.1 < small_fleet.metrics["rides"]["surge_mean"] <= 2
    assert (small_fleet.jobs["reason"] == "put off by the fare").any()


def test_timed_out_riders_count_towards_surge():
    overrides = {"rides.surge": "on", "rides.fleet.size": 3, "rides.riders.patience": "30s"}
    assert dispatchlab.run(build_city_scenario(), overrides=overrides).metrics["rides"]["surge_mean"] > 1.5


def test_lower_refused_share_is_reported_as_better():
    study = build_city_scenario(surge={"rides.surge": "on"}, flat={})
    comparison = dispatchlab.compare(study, primary="refused_share", replications=4, workers=1).comparison
    assert comparison.set_index("metric").loc["rides.refused_share", "change"] == "better"


def test_surge_is_local():
    trips = [(time_s, 0, 1) for time_s in range(0, 1800, 30)] + [(1500, 9, 8)]
    overrides = {"rides.surge": "on", "rides.fares": FLAT_FARE}
    fares = simulation_factory.run_ride_scenario(
        simulation_factory.build_line_graph(block_m=3000), trips, [0, 9], max_wait="8min", overrides=overrides
    ).jobs.groupby("origin")["fare"]
    assert np.allclose(fares.max(), [20, 10], atol=1.01)
