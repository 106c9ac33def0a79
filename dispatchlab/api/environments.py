"""Create a reinforcement-learning environment."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, Literal

from dispatchlab.api.runs import ScenarioSource, open_scenario
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import validate_settings


def make_env(
    scenario: ScenarioSource,
    control: Literal["rebalancing", "pricing"] = "rebalancing",
    step: str | timedelta = "2min",
    overrides: Mapping[str, Any] | None = None,
    *,
    reward: str | Mapping[str, float] | Callable[[dict[str, float]], float] | None = None,
    zones: int = 32,
    max_multiplier: float = 2,
    service: str | None = None,
) -> Any:
    """Return a `gymnasium.Env` in which an episode is one run of a scenario. It needs the extra `rl`.

    Args:
        scenario: As for `run`. Its policy dispatches.
        control: What the agent decides, in place of the scenario's `rebalancing` or `surge`.
        step: The time between two decisions.
        overrides: As for `run`.
        reward: The name of one of a step's totals, a weight for each of several, or a function of them all.
            By default, `picked_up` for rebalancing and `revenue` for pricing.
        zones: How many zones the map is divided into.
        max_multiplier: For pricing, the fare multiplier at an action of 1.
        service: The service to control. By default, the scenario's first.
    """
    try:
        from gymnasium.envs.registration import EnvSpec
    except ImportError:
        raise InputError("make_env needs Gymnasium. Install dispatchlab with its 'rl' extra.") from None
    from dispatchlab.studies.environment import DispatchEnvironment, EnvironmentSettings

    options = {
        "control": control,
        "step": step,
        "zones": zones,
        "max_multiplier": max_multiplier,
        "service": service,
    }
    settings = validate_settings(EnvironmentSettings, options, "make_env")
    environment = DispatchEnvironment(open_scenario(scenario, overrides), settings, reward)
    arguments = {"scenario": scenario, "overrides": overrides, "reward": reward, **options}
    environment.spec = EnvSpec(f"dispatchlab/{control}-v0", "dispatchlab:make_env", kwargs=arguments)
    return environment
