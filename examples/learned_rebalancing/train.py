"""Learn the weights of `agent.py` from zeros, by an evolution strategy on common random numbers."""

import json
from pathlib import Path

import numpy as np
from agent import WEIGHT_COUNT, WEIGHTS_PATH, choose_action

import dispatchlab

SCENARIO_PATH = Path(__file__).with_name("scenario.yaml")
FIRST_SEED = 1_000_000  # Above the replications of any study.
GENERATION_COUNT = 30
POPULATION_SIZE = 20
ELITE_COUNT = 5
# A pickup is worth 1, less a tenth for each minute of waiting and a hundredth for each minute of moves.
REWARD = {"picked_up": 1, "wait_s": -1 / 600, "move_s": -1 / 6000}


def play_episode(environment, weights: np.ndarray, seed: int) -> float:
    """Return the total reward of `weights` in the episode `seed` of `environment`."""
    observation, _ = environment.reset(seed=seed)
    total_reward = 0.0
    is_over = False
    while not is_over:
        observation, reward, is_over, _, _ = environment.step(choose_action(weights, observation))
        total_reward += reward
    return total_reward


def train_weights() -> np.ndarray:
    """Return the weights, after moving them to the mean of the best perturbations in each generation."""
    environment = dispatchlab.make_env(SCENARIO_PATH, reward=REWARD)
    generator = np.random.default_rng(0)
    weights = np.zeros(WEIGHT_COUNT)
    for generation, spread in enumerate(np.geomspace(0.5, 0.1, GENERATION_COUNT)):
        population = weights + spread * generator.normal(size=(POPULATION_SIZE, WEIGHT_COUNT))
        rewards = [play_episode(environment, member, FIRST_SEED + generation) for member in population]
        weights = population[np.argsort(rewards)[-ELITE_COUNT:]].mean(axis=0)
        print(f"Generation {generation + 1}: mean reward {np.mean(rewards):.0f}")
    return weights


if __name__ == "__main__":
    WEIGHTS_PATH.write_text(json.dumps(train_weights().round(4).tolist()) + "\n")
