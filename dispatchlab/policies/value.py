"""Matching by discounted fare and by the value of the destination (Xu et al., KDD 2018)."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from dispatchlab.policies.matching import Matcher
from dispatchlab.runtime.settings import Count, Limit, Period
from dispatchlab.sim.policy_api import Decisions, View
from dispatchlab.sim.records import get_departure_nodes

_FARE_UNITS = 100.0  # The mean fare is scaled to this, so that the matching is the same in any currency.


@dataclass
class Value:
    """The `value` policy: maximum matching with the largest total advantage."""

    CHOOSES_STOPS = True
    needs_open_jobs = True
    needs = ("value",)

    every: Period = 20
    lookahead: Limit = 180
    candidates: Annotated[Count, Field(ge=1, le=1000)] = 10

    def __post_init__(self) -> None:
        self._matcher: Matcher | None = None

    def decide(self, view: View) -> Decisions | None:
        if not len(open_jobs := view.open_jobs):
            return None
        self._matcher = self._matcher or Matcher(view, self.lookahead)
        values = view.predictors.value
        now_s = view.now_s
        assert values is not None
        pairs = self._matcher.find_nearest_pairs(view, open_jobs, self.candidates)
        vehicles = view.vehicles[pairs.vehicles]
        jobs = view.jobs[pairs.jobs]
        start_s = np.maximum(vehicles["free_s"], now_s)
        aboard_s = np.maximum(pairs.reach_s, jobs["ready_s"]) + jobs["loading_s"]
        end_s = (
            view.network.compute_arrival_s(aboard_s, jobs["direct_base_s"] * vehicles["slowness"])
            + jobs["unloading_s"]
        )
        advantage = (
            values.discounted(jobs["fare"], start_s, end_s, now_s)
            + values.worth(jobs["destination"], end_s, now_s)
            - values.worth(get_departure_nodes(vehicles), start_s, now_s)
        ) * (_FARE_UNITS / (view.jobs["fare"][open_jobs].mean() or 1))
        return Decisions(assignments=self._matcher.match_pairs(view, pairs, -advantage))
