"""Random draws depend only on their keys."""

import numpy as np
import pytest
from scipy import stats

import dispatchlab
from dispatchlab.sim.random_streams import RandomStreams, mix_keys
from tests.support.simulation_factory import (
    POLICIES,
    build_grid_graph,
    build_ride_scenario,
    build_trip_log,
    generate_random_trips,
    run_ride_scenario,
)

ENTITIES = np.arange(20_000)


def test_keys_match_published_splitmix64_outputs():
    assert mix_keys(0, [0, 1, 2]).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


@pytest.mark.parametrize(
    ("draw", "distribution"), [("uniform", "uniform"), ("normal", "norm"), ("exponential", "expon")]
)
def test_draws_match_distribution(draw, distribution):
    assert stats.kstest(getattr(RandomStreams(0), draw)("test", ENTITIES), distribution).pvalue > 0.01


def test_choice_frequencies_match_weights():
    shares = np.bincount(RandomStreams(0).choice("test", ENTITIES, [1, 0, 3])) / len(ENTITIES)
    assert shares == pytest.approx([0.25, 0, 0.75], abs=0.01)


def test_draw_is_independent_of_other_entities():
    assert (
        RandomStreams(1).uniform("test", ENTITIES)[::-7] == RandomStreams(1).uniform("test", ENTITIES[::-7])
    ).all()


def test_each_key_component_gives_independent_draws():
    keys = [
        (RandomStreams(0), "a", 0),
        (RandomStreams(1), "a", 0),
        (RandomStreams(0, 0), "a", 0),
        (RandomStreams(0), "b", 0),
        (RandomStreams(0), "a", 1),
    ]
    draws = [streams.uniform(purpose, ENTITIES + shift) for streams, purpose, shift in keys]
    assert np.corrcoef(draws) == pytest.approx(np.eye(len(keys)), abs=0.03)


def test_cancellations_are_independent_of_policy_fleet_and_row_order():
    trips = generate_random_trips(0, 200, nodes=10) + np.array([0, 90, 0])  # Too far to be reached in time.
    log = build_trip_log(trips)
    riders = {"cancel_share": 0.3, "cancel_within": "1s"}
    runs = [
        run_ride_scenario(build_grid_graph(), log, [0] * cars, policy, **riders)
        for cars, policy in enumerate(POLICIES[:2], 1)
    ]
    runs.append(run_ride_scenario(build_grid_graph(), log[::-1], [0], "nearest", **riders))
    cancelled = [set(run.jobs["job_id"][run.jobs["status"] == "cancelled"]) for run in runs]
    assert cancelled[0] == cancelled[1] == cancelled[2]
    assert 40 < len(cancelled[0]) < 80


@pytest.mark.parametrize("policy", POLICIES)
def test_log_is_determined_by_seed(policy):
    scenario = build_ride_scenario(
        build_grid_graph(), generate_random_trips(0, 200, nodes=100), [0], policy, patience="3min"
    )
    overrides = {"rides.fleet": {"size": 15}, "rides.rebalancing": True}
    first, repeated, other = (dispatchlab.run(scenario, seed=seed, overrides=overrides) for seed in (1, 1, 2))
    assert first.jobs.equals(repeated.jobs)
    assert first.legs.equals(repeated.legs)
    assert not first.jobs.equals(other.jobs)
