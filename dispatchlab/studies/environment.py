"""A Gymnasium environment in which an agent rebalances or prices, while the scenario's policy dispatches."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import gymnasium
import numpy as np
import pandas as pd
from pydantic import Field

from dispatchlab.policies.zone_agents import PricingAgent, RebalancingAgent, ZoneAgent
from dispatchlab.policies.zone_state import FEATURES, TOTALS
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError, suggest_correction
from dispatchlab.runtime.settings import Amount, Count, Period, Settings, format_duration
from dispatchlab.scenarios.runner import create_runner, create_simulation, split_log
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.sim.policy_api import View

type Reward = Callable[[dict[str, float]], float]

# Of an episode with no seed. Studies use lower ones, so an agent is never tested on draws that trained it.
_TRAINING_REPLICATIONS = 10**6, 2**62
_AGENTS: dict[str, type[ZoneAgent]] = {"rebalancing": RebalancingAgent, "pricing": PricingAgent}
_SECTION_KEYS = {"rebalancing": "rebalancing", "pricing": "surge"}
_DEFAULT_REWARDS = {"rebalancing": "picked_up", "pricing": "revenue"}


class EnvironmentSettings(Settings):
    control: Literal["rebalancing", "pricing"]
    step: Period
    zones: Annotated[Count, Field(ge=1, le=1024)]
    max_multiplier: Annotated[Amount, Field(ge=1, le=100)]
    service: str | None


def _create_reward(reward: str | Mapping[str, float] | Reward) -> Reward:
    """Return `reward` as a function of a step's totals."""
    if callable(reward):
        return reward
    weights = (
        {reward: 1.0} if isinstance(reward, str) else {name: float(weight) for name, weight in reward.items()}
    )
    for name in weights:
        if name not in TOTALS:
            raise InputError(f"make_env: reward names {name!r}. {suggest_correction(name, TOTALS)}")
    return lambda totals: sum(weight * totals[name] for name, weight in weights.items())


class DispatchEnvironment(gymnasium.Env[Array, Array]):
    """Episodes of the scenario in `file`, controlled and rewarded by `settings` and `reward`."""

    metadata = {"render_modes": []}
    features = FEATURES

    def __init__(
        self,
        file: ScenarioFile,
        settings: EnvironmentSettings,
        reward: str | Mapping[str, float] | Reward | None,
    ) -> None:
        self._settings = settings
        self._compute_reward = _create_reward(reward or _DEFAULT_REWARDS[settings.control])
        self._agent_class = _AGENTS[settings.control]
        scenario = file.validate()
        self._service = settings.service or scenario.service
        key = _SECTION_KEYS[settings.control]
        if self._service not in scenario.services:
            remedy = suggest_correction(self._service, scenario.services)
            raise InputError(f"make_env: service is {self._service!r}. {remedy}")
        if key not in type(getattr(scenario, self._service)).model_fields:
            raise InputError(
                f"make_env: control is {settings.control!r}, which {self._service} do not have. "
                "Rides have rebalancing and pricing, and meals have rebalancing."
            )
        section = {"name": self._agent_class, "every": format_duration(settings.step)}
        controlled = file.apply_overrides({f"{self._service}.{key}": section}, file.source_name).validate()
        self._runner = create_runner(controlled).select_fleet(self._service)
        network = self._runner.builders[self._service].network
        centres = network.create_zones(settings.zones).centre
        self.zones = pd.DataFrame({"lon": network.lon[centres], "lat": network.lat[centres]})
        largest = np.finfo(np.float32).max
        self.observation_space = gymnasium.spaces.Box(0, largest, (len(centres), len(FEATURES)), np.float32)
        self.action_space = gymnasium.spaces.Box(self._agent_class.MIN_ACTION, 1, (len(centres),), np.float32)
        self.view: View | None = None  # At the pending decision, or None outside an episode.
        self._has_been_reset = False

    @property
    def neutral_action(self) -> Array:
        """The action that moves no vehicle and raises no fare."""
        return np.zeros(len(self.zones), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Start the replication `seed`, and return the first observation.

        With no `seed`, the first episode has the draws of `run`, and later ones have random replications.
        """
        super().reset(seed=seed)
        replication = seed
        if seed is None and self._has_been_reset:
            replication = int(self.np_random.integers(*_TRAINING_REPLICATIONS))
        self._has_been_reset = True
        builders = list(self._runner.builders.values())
        self._service_inputs = [builder.build_inputs(replication) for builder in builders]
        self._simulation = create_simulation(builders, self._service_inputs)
        agents = [policy for policy in self._simulation.policies if type(policy) is self._agent_class]
        agent = self._agent = agents[0]
        vars(agent).update(zone_count=self._settings.zones, max_multiplier=self._settings.max_multiplier)
        self._simulation.start()
        if (view := self._simulation.run_until_turn_of(agent)) is None:
            raise InputError(
                f"make_env: step is {format_duration(self._settings.step)}, and no multiple of it is in "
                "the demand's window. Shorten it."
            )
        self.view = view
        agent.attach_view(view)
        inputs = self._service_inputs[view.service]
        is_own_job = view.board.jobs["service"] == view.service
        agent.zone_state.is_measured[is_own_job] = inputs.jobs[inputs.timed_by] >= inputs.window.start_s
        return agent.observe(view), {} if replication is None else {"replication": replication}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Carry out `action`, and simulate until the next decision, or else until the run has drained."""
        if (view := self.view) is None:
            raise gymnasium.error.ResetNeeded("No episode is running. Call reset before step.")
        agent = self._agent
        self._simulation.apply_decisions(agent.apply_action(action))
        self.view = self._simulation.run_until_turn_of(agent)
        final_info = {} if self.view else {"metrics": self._finish_episode()}
        observation = agent.observe(view)
        totals = dict(zip(TOTALS, agent.zone_state.totals.tolist(), strict=True))
        agent.zone_state.totals.fill(0)
        return observation, float(self._compute_reward(totals)), not self.view, False, totals | final_info

    def _finish_episode(self) -> dict[str, Any]:
        """End the run, and return the metrics of its audited log by service."""
        builders = self._runner.builders
        logs = dict(zip(builders, split_log(self._simulation.finish(), self._service_inputs), strict=True))
        outcomes = {service: builders[service].compute_outcomes(log) for service, log in logs.items()}
        return self._runner.compute_metrics(logs, outcomes)
