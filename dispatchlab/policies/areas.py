"""Sums by zone with exponential decay in travel time, which makes them insensitive to zone borders."""

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.sim.policy_api import View

_DECAY_S = 300.0


class SmoothedZones:
    """The network of `view` in `zone_count` zones, with a proximity weight for each pair of zones."""

    def __init__(self, view: View, zone_count: int) -> None:
        zones = view.network.create_zones(zone_count)
        self.of_node = zones.of_node
        self.proximity = np.exp(
            -view.network.travel_s(zones.centre[:, None], zones.centre, view.now_s) / _DECAY_S
        )

    def sum_nearby(self, nodes: Array, weights: Array | None = None) -> Array:
        """Return for each zone the sum of `weights` (default 1) at `nodes`, weighted by proximity."""
        return np.asarray(np.bincount(self.of_node[nodes], weights, len(self.proximity)) @ self.proximity)
