"""Dispatch with ETA predictors."""

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab import InputError
from dispatchlab.policies.loading import create_policy_factory
from dispatchlab.predictors.demand import DemandForecast, RecentDemand
from dispatchlab.predictors.eta.serving import OracleEta
from dispatchlab.sim.audit import audit_log
from dispatchlab.sim.policy_api import Predictors
from dispatchlab.sim.simulation import Service, Simulation
from tests.support import simulation_factory
from tests.support.city_scenario import build_city_scenario

CLOSE_BY = {"name": "examples.close_by:CloseBy", "max_drive": "1h"}
POLICIES = [
    *({"name": name} for name in simulation_factory.POLICIES),
    {"name": "bundle", "reposition": False},
    CLOSE_BY,
]


def simulate_policy(inputs, choice, eta, *others):
    forecast = RecentDemand(DemandForecast(), len(inputs.network), 0)
    log = Simulation(
        inputs, Service([create_policy_factory(choice)(), *others], Predictors(forecast, eta=eta))
    ).run()
    audit_log(log)
    return log


def make_congested_inputs(**riders):
    """Return inputs in which the car with the shorter table time is slower, under the `riders` settings.

    Car 0 is 300 s from the rider and car 1 is 320 s, but car 0's edges take twice their table time.
    """
    network = simulation_factory.build_test_network(
        simulation_factory.build_street_graph(two_way=[(0, 1, 3000), (1, 2, 3200), (1, 3, 1000)])
    )
    inputs = simulation_factory.build_ride_inputs(
        network, [(0, 1, 3)], simulation_factory.build_test_fleet(network, [0, 2]), **riders
    )
    return simulation_factory.apply_slowdown(
        inputs, np.where(network.node_ids[network.streets.roads["tail"]] == 0, 2, 1)
    )


@pytest.mark.parametrize("choice", POLICIES, ids=lambda choice: choice["name"])
def test_every_policy_matches_and_quotes_with_predictor(choice):
    inputs = make_congested_inputs()
    fields = ["vehicle", "quoted_pickup_s", "pickup_s", "quoted_dropoff_s"]
    assert simulate_policy(inputs, choice, None).jobs[fields][0].tolist() == (0, 300, 600, 400)
    assert simulate_policy(inputs, choice, OracleEta(inputs.traffic)).jobs[fields][0].tolist() == (
        1,
        320,
        320,
        420,
    )


@pytest.mark.parametrize("choice", POLICIES, ids=lambda choice: choice["name"])
def test_no_policy_assigns_job_predicted_to_be_infeasible(choice):
    inputs = make_congested_inputs(max_wait="310s")
    assert simulate_policy(inputs, choice, OracleEta(inputs.traffic)).jobs["vehicle"].tolist() == [-1]


class CountingEta:
    def __init__(self, inner):
        self.inner = inner
        self.batches = []

    def travel_s(self, view, legs):
        self.batches.append(len(legs))
        return self.inner.travel_s(view, legs)


def make_random_inputs(seed, **riders):
    network = simulation_factory.build_test_network(simulation_factory.build_random_graph(2 * seed, 80))
    fleet = simulation_factory.build_test_fleet(network, range(0, 80, 2))
    return simulation_factory.build_ride_inputs(
        network, simulation_factory.generate_random_trips(seed, 300, 80), fleet, **riders
    )


@pytest.mark.parametrize("name", ["nearest", "pool", "batch"])
@pytest.mark.parametrize("seed", range(3))
def test_oracle_meets_all_deadlines_in_constant_traffic(name, seed):
    inputs = make_random_inputs(seed, max_wait="5min", max_delay="8min", boarding="10s")
    inputs = simulation_factory.apply_slowdown(inputs, 1.4)
    with_table, with_oracle = (
        simulate_policy(inputs, {"name": name}, eta).jobs for eta in (None, OracleEta(inputs.traffic))
    )
    late_counts = [
        ((jobs["pickup_s"] > jobs["pickup_by_s"] + 1) | (jobs["dropoff_s"] > jobs["dropoff_by_s"] + 1)).sum()
        for jobs in (with_table, with_oracle)
    ]
    assert late_counts[0] >= 5
    assert late_counts[1] == 0


@pytest.mark.parametrize("name", ["nearest", "pool", "batch"])
def test_rescoring_with_table_times_keeps_results_and_limits_queries(name):
    inputs = make_random_inputs(0, max_wait="8min")
    counting = CountingEta(OracleEta(inputs.traffic))
    baseline, rescored = (simulate_policy(inputs, {"name": name}, eta).jobs for eta in (None, counting))
    assert np.isclose(baseline["dropoff_s"], rescored["dropoff_s"], equal_nan=True).all()
    assert len(counting.batches) < 2 * len(baseline)
    assert np.mean(counting.batches) > 1
    assert sum(counting.batches) < 15 * len(baseline)


def test_edge_is_observed_only_after_vehicle_leaves_it():
    inputs = simulation_factory.apply_slowdown(simulation_factory.build_line_inputs([(0, 0, 2)], [0]), 2)
    observations = {}

    def record_observations(view):
        observations[view.now_s] = (
            view.board.edge_observations["traversal_count"].sum(),
            view.board.edge_observations["duration_s"].sum(),
        )

    simulate_policy(
        inputs,
        {"name": "nearest"},
        OracleEta(inputs.traffic),
        simulation_factory.ScriptedPolicy(dict.fromkeys([190, 210, 410], record_observations)),
    )
    assert observations == {190: (0, 0), 210: (1, 200), 410: (2, 400)}


def test_trained_predictor_beats_table_in_bad_weather():
    rain = {"weather": [{"start": "07:00", "end": "10:00", "slowdown": 1.6}]}
    variants = {name: {"predictors.eta": name} for name in ("table", "route", "gbdt", "oracle")}
    overrides = {"traffic": rain, "rides.fleet.size": 30, "predictors.training_days": 2}
    study = dispatchlab.compare(
        build_city_scenario(**variants), overrides=overrides, replications=3, workers=1
    )
    means = study.replications.groupby("variant").mean()
    for metric in ("rides.quote_error_mean_s", "rides.broken_promises"):
        assert means.loc["oracle", metric] < means.loc[["route", "gbdt"], metric].min()
        assert means.loc[["route", "gbdt"], metric].max() < 0.7 * means.loc["table", metric]


def test_builtin_comparison_is_independent_of_worker_count():
    overrides = {
        "network.city.size_km": 3,
        "rides.demand.generate.requests": 150,
        "rides.fleet.size": 12,
        "predictors.training_days": 2,
    }
    serial, parallel = (
        dispatchlab.compare("eta", overrides=overrides, replications=2, workers=count) for count in (1, 2)
    )
    assert serial.verdicts["variant"].tolist() == ["CompactETA", "WDR", "oracle"]
    pd.testing.assert_frame_equal(serial.replications, parallel.replications, check_exact=True)


def test_trained_predictor_requires_map():
    scenario = {
        "rides": {"demand": {"file": simulation_factory.build_trip_log([(0, 1, 2)])}, "fleet": {"size": 1}}
    }
    assert (
        dispatchlab.run(scenario, overrides={"predictors.eta": "oracle"}).metrics["rides"]["delivered"] == 1
    )
    with pytest.raises(InputError, match="Give a map"):
        dispatchlab.run(scenario, overrides={"predictors.eta": "route"})
