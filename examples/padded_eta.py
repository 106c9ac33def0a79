"""A plug-in predictor: the network's own travel times, with a margin for safety."""

from dataclasses import dataclass

import numpy as np

from dispatchlab import Duration, View


@dataclass
class Padded:
    factor: float = 1.1
    extra: Duration = 20

    def travel_s(self, view: View, legs: np.ndarray) -> np.ndarray:
        typical_s = view.network.travel_s(legs["origin"], legs["destination"], legs["depart_s"])
        return typical_s * legs["slowness"] * self.factor + self.extra
