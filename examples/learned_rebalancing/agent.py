"""A rebalancing agent: one linear rule, shared by all zones, whose weights `train.py` learns."""

import json
from pathlib import Path

import numpy as np

from dispatchlab import RebalancingAgent

WEIGHTS_PATH = Path(__file__).with_name("weights.json")
WEIGHT_COUNT = 7


def choose_action(weights: np.ndarray, observation: np.ndarray) -> np.ndarray:
    """Return each zone's action, from how its counts in `observation` differ from the mean zone's."""
    counts = np.log1p(observation[:, :6])
    return np.tanh((counts - counts.mean(axis=0)) @ weights[:6] + weights[6])


class LinearAgent(RebalancingAgent):
    def __init__(self) -> None:
        self.weights = np.array(json.loads(WEIGHTS_PATH.read_text()))

    def act(self, observation: np.ndarray) -> np.ndarray:
        return choose_action(self.weights, observation)
