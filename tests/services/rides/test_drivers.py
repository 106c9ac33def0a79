"""Driver acceptance, its predictor, and the choice of broadcast offers."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import dispatchlab
from dispatchlab import Decisions, PolicyError
from dispatchlab.policies.broadcast import choose_offers
from dispatchlab.predictors.acceptance import OfferResponses, fit_acceptance_model
from dispatchlab.scenarios.runner import create_builder
from dispatchlab.scenarios.scenario_file import ScenarioFile
from tests.support import simulation_factory
from tests.support.city_scenario import build_city_scenario

IDENTICAL_DRIVERS = {"pickup_weight": 0, "fare_weight": 0, "homeward_weight": 0, "spread": 0}
DECLINING_DRIVERS = IDENTICAL_DRIVERS | {"acceptance": 1e-12}


def make_town_builder(**overrides):
    return create_builder(ScenarioFile.open(build_city_scenario()).apply_overrides(overrides).validate())


def test_identical_drivers_accept_at_configured_rate():
    overrides = {
        "rides.drivers": IDENTICAL_DRIVERS | {"acceptance": 0.6},
        "rides.demand.scale": 5,
        "rides.fleet.size": 150,
    }
    rate = dispatchlab.run(build_city_scenario(), overrides=overrides).metrics["rides"]["acceptance_rate"]
    assert rate == pytest.approx(0.6, abs=0.03)


class OfferRecorder:
    """Records each driver's features and acceptance probability for job 0."""

    needs = ("acceptance",)
    seen = {}

    def decide(self, view):
        if view.new_jobs:
            vehicles = np.arange(len(view.vehicles))
            jobs = np.zeros(len(view.vehicles), int)
            self.seen["traits"] = view.notices.traits(vehicles, jobs)
            self.seen["chances"] = view.predictors.acceptance.chances(view, vehicles, jobs)


def test_offer_features_are_distance_fare_and_home_direction():
    overrides = {"rides.drivers": IDENTICAL_DRIVERS | {"pickup_weight": 1}, "predictors.acceptance": "oracle"}
    simulation_factory.run_ride_scenario(
        simulation_factory.build_line_graph(),
        [(0, 4, 6)],
        [4, 1, 9],
        f"{__name__}:OfferRecorder",
        overrides=overrides,
    )
    km, fare, homeward = OfferRecorder.seen["traits"].T
    assert km == pytest.approx(np.array([0, 3, 5]) * 1.045, abs=0.01)  # A hundredth of a degree at 20 north.
    assert fare == pytest.approx(np.log2((3 + 1.5 * 2 + 0.35 * 200 / 60) / (3 + 1.5 * 3 + 0.35 * 10)))
    assert homeward == pytest.approx([0, -1, 1], abs=1e-4)
    assert list(OfferRecorder.seen["chances"] > 0.7) == [True, False, False]


@pytest.mark.parametrize("policy", ["nearest", "pool", "batch", "broadcast"])
def test_offers_cycle_through_all_drivers_until_request_expires(policy):
    overrides = {"rides.drivers": DECLINING_DRIVERS}
    if policy == "broadcast":
        overrides["predictors.acceptance"] = "constant"
    builder = simulation_factory.build_ride_scenario(
        simulation_factory.build_line_graph(), [(0, 4, 6)], [3, 4, 5], policy, max_wait="10min"
    )
    builder = create_builder(ScenarioFile.open(builder).apply_overrides(overrides).validate())
    log = builder.simulate(builder.build_inputs())
    assert sorted(log.records.vehicle[:3]) == sorted(log.records.vehicle[3:6]) == [0, 1, 2]
    assert len(log.records.vehicle) <= 3 * 5  # One round in each 2 minutes at most.
    assert log.reasons[log.jobs["reason"][0]] == "no vehicle in time"


def test_decline_delays_assignment_by_answer_time():
    # Nobody drives away from home at this weight, and everybody towards it.
    drivers = IDENTICAL_DRIVERS | {"acceptance": 0.5, "homeward_weight": 100, "answer": "15s"}
    run = simulation_factory.run_ride_scenario(
        simulation_factory.build_line_graph(), [(0, 4, 6)], [3, 7], overrides={"rides.drivers": drivers}
    )
    assert run.jobs.loc[0, ["vehicle_id", "assigned_s", "pickup_s"]].tolist() == [1, 15, 315]


def test_offer_goes_to_first_accepting_driver_with_one_job_each():
    script = {10: Decisions(offers=[(2, 0), (1, 0), (2, 1), (0, 1)])}
    log = simulation_factory.run_simulation(
        simulation_factory.build_line_inputs([(0, 1, 2), (0, 3, 4)], [0, 1, 2]),
        simulation_factory.ScriptedPolicy(script),
    )
    assert log.jobs["vehicle"].tolist() == [2, 0]


@pytest.mark.parametrize(
    ("offer", "rule"), [((5, 0), "no such vehicle"), ((0, 1), "not open"), ((0, -1), "not open")]
)
def test_invalid_offer_raises_policy_error(offer, rule):
    with pytest.raises(PolicyError, match=rule):
        simulation_factory.run_simulation(
            simulation_factory.build_line_inputs([(0, 1, 2), (50, 3, 4)], [0]),
            simulation_factory.ScriptedPolicy({10: Decisions(offers=[offer])}),
        )


def test_acceptance_model_recovers_known_logit():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(20_000, 3))
    vehicle = rng.integers(2, size=20_000)
    accepted = rng.uniform(size=20_000) < expit(features @ [-0.8, 0.5, 0.3] + np.array([1.0, -0.5])[vehicle])
    arrays = fit_acceptance_model([OfferResponses(vehicle, accepted, accepted, features)], 2)
    assert arrays["weights"] == pytest.approx([-0.8, 0.5, 0.3], abs=0.06)
    first, second, unseen = arrays["drivers"]
    assert (first, second) == pytest.approx((1.0, -0.5), abs=0.08)
    assert second < unseen < first


def test_trained_acceptance_model_outperforms_constant_on_new_day():
    builder = make_town_builder(**{"rides.drivers": "on", "rides.policy": "broadcast"})
    answers = builder.simulate(builder.build_inputs(-99)).records
    model = builder.trained_models["acceptance"]
    log_odds = answers.traits @ model._weights + model._drivers[answers.vehicle]
    trained, constant = (
        np.logaddexp(0, np.where(answers.accepted, -each, each)).mean()
        for each in (log_odds, logit(answers.accepted.mean()))
    )
    assert trained < 0.93 * constant


def compute_success_rate(probabilities, offered_orders):
    """Return the mean probability that an order is accepted. `offered_orders` is by driver."""
    return np.mean(
        [
            1 - np.prod(1 - probabilities[np.equal(offered_orders, order), order])
            for order in range(probabilities.shape[1])
        ]
    )


def test_hill_climbing_is_within_a_small_gap_of_brute_force():
    gaps = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        drivers = rng.integers(1, 7)
        orders = rng.integers(1, 4)
        probabilities = rng.uniform(size=(drivers, orders)) * (rng.uniform(size=(drivers, orders)) < 0.8)
        driver, order = np.nonzero(probabilities)
        pairs = choose_offers(driver, order, probabilities[driver, order])
        offered_orders = np.full(drivers, -1)
        assert len(set(driver[pairs])) == len(pairs)
        offered_orders[driver[pairs]] = order[pairs]
        best = max(
            compute_success_rate(probabilities, each) for each in product(range(orders), repeat=drivers)
        )
        gaps.append(1 - compute_success_rate(probabilities, offered_orders) / best if best else 0)
    gaps = pd.Series(gaps)
    assert (gaps < 1e-9).mean() >= 0.95
    assert -1e-9 < gaps.min() <= gaps.max() < 0.05


def test_drivers_with_probability_one_get_distinct_orders():
    driver, order = np.nonzero(np.ones((3, 3)))
    assert sorted(order[choose_offers(driver, order, np.ones(9))]) == [0, 1, 2]
