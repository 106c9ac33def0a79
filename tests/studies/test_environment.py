"""The Gymnasium environment, and its agents as plug-ins."""

import json
import warnings
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

import dispatchlab
from dispatchlab import InputError, PolicyError
from tests.support.scenario_factory import make_log, make_scenario
from tests.support.simulation_factory import build_line_graph, build_trip_log

gymnasium = pytest.importorskip("gymnasium")

RIDES = make_scenario("rides").values
SHARED_FLEET = {"rides": RIDES["rides"], "meals.fleet": {"shared_with": "rides"}}


def play_episode(environment, choose_action=None, **reset_options):
    """Return the observations, the total reward and the last info of one episode."""
    observations = [environment.reset(**reset_options)[0]]
    total_reward = 0
    is_over = False
    while not is_over:
        action = choose_action(observations[-1]) if choose_action else environment.neutral_action
        observation, reward, is_over, _, info = environment.step(action)
        observations.append(observation)
        total_reward += reward
    return observations, total_reward, info


def follow_demand(observation):
    return np.tanh(observation[:, 5] - observation[:, 0])


class Rebalancer(dispatchlab.RebalancingAgent):
    def act(self, observation):
        return follow_demand(observation)


class Pricer(dispatchlab.PricingAgent):
    def act(self, observation):
        return follow_demand(observation)


@pytest.mark.parametrize("control", ["rebalancing", "pricing"])
def test_check_env_passes_without_warnings(control):
    from gymnasium.utils.env_checker import check_env

    with warnings.catch_warnings(action="error", category=UserWarning):
        check_env(dispatchlab.make_env(RIDES, control))


@pytest.mark.parametrize(
    ("service", "control", "overrides"),
    [
        ("rides", "rebalancing", {"rides.policy": "pool", "traffic": {}}),
        ("rides", "rebalancing", {"rides.policy": {"name": "batch", "scarcity": "2min"}}),
        ("rides", "rebalancing", {"rides.riders.bookings.share": 0.5}),
        ("rides", "pricing", {}),
        ("meals", "rebalancing", {}),
        ("meals", "rebalancing", SHARED_FLEET),
    ],
)
def test_neutral_action_gives_metrics_of_run_without_control(service, control, overrides):
    scenario = make_scenario(service, overrides).values
    key = f"{service}.{'surge' if control == 'pricing' else control}"
    expected = dispatchlab.run(scenario, overrides={key: "off"}).metrics[service]
    environment = dispatchlab.make_env(scenario, control, "70s", reward="delivered", service=service)
    _, total_reward, info = play_episode(environment)
    assert json.dumps(info["metrics"][service]) == json.dumps(expected)
    assert total_reward == expected["delivered"]


def test_neutral_action_changes_no_charging_decision():
    overrides = {"rides.demand.generate.requests": 400, "rides.fleet.size": 8, "rides.policy": "pool"}
    overrides |= {"charging.policy": "threshold", "rides.fleet.battery.capacity_kwh": 10}
    expected = dispatchlab.run("electric", overrides=overrides).metrics["rides"]
    _, _, info = play_episode(dispatchlab.make_env("electric", "pricing", "5min", overrides))
    assert json.dumps(info["metrics"]["rides"]) == json.dumps(expected)


@pytest.mark.parametrize(
    ("control", "key", "agent"), [("rebalancing", "rebalancing", Rebalancer), ("pricing", "surge", Pricer)]
)
def test_plugin_in_compare_repeats_episode_of_same_seed(control, key, agent):
    variants = {"off": {f"rides.{key}": "off"}, "agent": {f"rides.{key}": agent}}
    study = dispatchlab.compare(RIDES | {"variants": variants}, replications=2, workers=1)
    rows = study.replications.set_index(["variant", "replication"])
    environment = dispatchlab.make_env(RIDES, control, timedelta(minutes=2), reward={"revenue": 2})
    _, total_reward, info = play_episode(environment, follow_demand, seed=1)
    assert (
        info["metrics"]["rides"]["profit"]
        == rows["rides.profit"]["agent", 1]
        != rows["rides.profit"]["off", 1]
    )
    assert total_reward == pytest.approx(2 * rows["rides.revenue"]["agent", 1])


def test_hand_worked_observation_and_moves():
    """On a line of two zones, four vehicles are parked in one, and a request in the other is out of reach."""
    graph = build_line_graph()
    rides = {
        "demand": {"file": build_trip_log([(10, 9, 8)]), "start": "00:00", "end": "01:00", "lead_in": "0s"},
        "fleet": {"size": 4, "depots": [{"lon": graph.nodes[0]["x"], "lat": graph.nodes[0]["y"]}]},
        "riders": {"max_wait": "20s"},
    }
    scenario = {"network": {"file": graph, "speed_kph": 36}, "traffic": "none", "rides": rides}
    environment = dispatchlab.make_env(scenario, step="20min", zones=2)
    depot_zone = environment.reset()[0][:, 0].argmax()
    order = [depot_zone, 1 - depot_zone]
    observation, _, _, _, info = environment.step(environment.neutral_action)
    assert observation[order, :5].tolist() == [[4, 0, 0, 0, 0], [0, 0, 0, 1, 1]]
    assert (info["jobs"], info["unserved"], info["picked_up"]) == (1, 1, 0)
    observation = environment.step(np.array([-0.75, 0.1])[order])[0]
    assert observation[order, :5].tolist() == [[1, 0, 0, 0, 0], [3, 0, 0, 0, 0]]


def test_observations_do_not_depend_on_later_requests():
    log = make_log()
    demand = {"start": "07:45", "end": "08:30", "lead_in": "0s"}
    histories = []
    for table in (log, log[log["request_time"].dt.strftime("%H:%M") < "08:10"]):
        fleet = {"size": 6, "start": "random"}
        overrides = {"rides.demand": {"file": table, **demand}, "rides.fleet": fleet}
        environment = dispatchlab.make_env(RIDES, step="5min", overrides=overrides)
        histories.append(np.array(play_episode(environment, follow_demand)[0]))
    assert (histories[0] == histories[1]).all(axis=(1, 2)).tolist() == [True] * 6 + [False] * 5


def test_vector_environment_has_own_draws_and_resets_itself():
    environments = gymnasium.make_vec(dispatchlab.make_env(RIDES, step="10min").spec, 2, "sync")
    assert environments.reset(seed=3)[1]["replication"].tolist() == [3, 4]
    infos = [environments.step(np.zeros((2, 32)))[4] for _ in range(5)]
    expected = play_episode(dispatchlab.make_env(RIDES), seed=4)[2]["metrics"]["rides"]["vehicle_km"]
    assert infos[3]["metrics"]["rides"]["vehicle_km"][1] == expected
    assert len(set(infos[4]["replication"])) == 2
    assert infos[4]["replication"].min() >= 10**6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"control": "dispatch"}, "control is 'dispatch'"),
        ({"step": 120}, "step is 120: write a duration"),
        ({"reward": {"revenu": 1}}, "Did you mean 'revenue'"),
        ({"scenario": "freight"}, "which freight do not have"),
        ({"service": "meals"}, "service is 'meals'"),
    ],
)
def test_invalid_argument_raises_input_error(options, message):
    with pytest.raises(InputError, match=message):
        dispatchlab.make_env(**{"scenario": RIDES} | options)


@pytest.mark.parametrize("action", [np.zeros(3), np.full(32, np.nan), None])
def test_invalid_action_raises_policy_error(action):
    environment = dispatchlab.make_env(RIDES)
    environment.reset()
    with pytest.raises(PolicyError, match="each of the 32 zones"):
        environment.step(action)


def test_example_agent_beats_no_rebalancing():
    scenario = Path(__file__).parents[2] / "examples/learned_rebalancing/scenario.yaml"
    verdicts = dispatchlab.compare(scenario, replications=4, workers=1, seed=77).verdicts
    assert verdicts.set_index("variant")["verdict"]["agent"] == "better"
