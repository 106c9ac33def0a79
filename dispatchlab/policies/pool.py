"""Shared rides: each request goes where it adds least driving, waiting and delay."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from dispatchlab.policies.search.inserter import Inserter
from dispatchlab.policies.search.objective import Objective
from dispatchlab.policies.search.working_solution import SearchLimits
from dispatchlab.runtime.settings import Amount, Period
from dispatchlab.sim.policy_api import Decisions, View


@dataclass
class Pool:
    """The `pool` policy: cheapest insertion into idle or busy vehicles."""

    CHOOSES_STOPS = True
    needs_open_jobs = True

    wait_weight: Amount = 0.4
    delay_weight: Amount = 0.6
    candidates: Annotated[int, Field(ge=1, le=10**9)] = 40
    every: Period | None = None
    sharing: bool = True

    def __post_init__(self) -> None:
        self._inserter: Inserter | None = None

    def decide(self, view: View) -> Decisions | None:
        if self._inserter is None:
            objective = Objective(1.0, self.wait_weight, self.delay_weight)
            self._inserter = Inserter(
                view, objective, SearchLimits(self.candidates, shares_rides=self.sharing)
            )
        return self._inserter.decide(view)
