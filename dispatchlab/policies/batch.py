"""Periodic batch matching of open requests to vehicles that are idle or will soon be free."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.special import pdtrc

from dispatchlab.policies.matching import Matcher
from dispatchlab.policies.zone_forecast import forecast_zones
from dispatchlab.roads.network import Zones
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import Count, Duration, Limit, Period
from dispatchlab.sim.policy_api import Decisions, View

_ZONE_COUNT = 64
_HORIZON_S = 420.0


@dataclass
class Batch:
    """The `batch` policy: maximum matching with the minimum total time to the pickups."""

    CHOOSES_STOPS = True
    needs_open_jobs = True

    every: Period = 20
    lookahead: Limit = 180
    max_pairs: Count = 50_000
    scarcity: Duration = 0

    def __post_init__(self) -> None:
        self._matcher: Matcher | None = None
        self._zones: Zones | None = None

    def decide(self, view: View) -> Decisions | None:
        if not len(jobs := view.open_jobs):
            return None
        self._matcher = self._matcher or Matcher(view, self.lookahead, self.max_pairs)
        penalty_s = self.scarcity * self._compute_shortage_probability(view) if self.scarcity else None
        assignments = self._matcher.match_jobs(view, jobs, penalty_s)
        return Decisions(assignments=assignments) if len(assignments) else None

    def _compute_shortage_probability(self, view: View) -> Array:
        """Return for each vehicle the probability that its zone's demand reaches the zone's supply."""
        zones = self._zones = self._zones or view.network.create_zones(_ZONE_COUNT)
        forecast = forecast_zones(view, zones, _HORIZON_S)
        probabilities = pdtrc((forecast.supply - 1).clip(0), forecast.expected)
        return np.asarray(probabilities[zones.of_node[view.vehicles["free_node"]]])
