"""First come, first served: each request gets the idle vehicle that can reach it soonest."""

from dataclasses import dataclass

from dispatchlab.policies.search.inserter import Inserter
from dispatchlab.policies.search.objective import Objective
from dispatchlab.policies.search.working_solution import SearchLimits
from dispatchlab.sim.policy_api import Decisions, View


@dataclass
class Nearest:
    """The `nearest` policy: insertion into idle vehicles only, by earliest pickup."""

    CHOOSES_STOPS = True
    needs_open_jobs = True

    def __post_init__(self) -> None:
        self._inserter: Inserter | None = None

    def decide(self, view: View) -> Decisions | None:
        if self._inserter is None:
            # Driving only breaks ties, as between vehicles that would all be early for a booking.
            objective = Objective(drive=1e-4, pickup=1.0)
            self._inserter = Inserter(
                view, objective, SearchLimits(len(view.vehicles), shares_vehicles=False)
            )
        return self._inserter.decide(view)
