"""Push policies: offer each shipper a short list of trucks, from which the shipper may hire."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from dispatchlab.policies.freight.lead_time import DEFAULT_LEAD_S, keep_due_jobs
from dispatchlab.policies.freight.truck_history import TruckHistory
from dispatchlab.policies.quote_check import QuoteChecker
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import kernel, specialise_kernel
from dispatchlab.runtime.settings import Count, Limit, Period, Positive
from dispatchlab.sim.plans import append_job_stops, copy_plan
from dispatchlab.sim.platform_state import PlatformState, is_vehicle_ineligible
from dispatchlab.sim.policy_api import Decisions, View
from dispatchlab.sim.records import STOP, TIME_TOLERANCE_S
from dispatchlab.sim.rules import VALID
from dispatchlab.sim.schedule import recompute_plan
from dispatchlab.sim.state import POOLED_STOPS_PER_VEHICLE

_MAX_PLANNED_JOBS = 1  # A truck can accept one load after its current one.
_MAX_STOP_COUNT = 2 * (_MAX_PLANNED_JOBS + 1) + POOLED_STOPS_PER_VEHICLE


class _Posting(NamedTuple):
    job: int  # The first of its load's open jobs.
    truck_count: int
    trucks: Array  # The eligible trucks, nearest first.


@dataclass
class PushEligible:
    """The nearest trucks that are of the type and size, and can come in time."""

    needs_open_jobs = True
    SERVICES: ClassVar = ("freight",)

    every: Period = 600
    lead: Limit = DEFAULT_LEAD_S  # A truck that is hired earlier would only wait at the site.
    list_per_truck: Annotated[Positive, Field(le=10**6)] = 2

    def __post_init__(self) -> None:
        self._evaluate_trucks: Any = None
        self._checker: QuoteChecker | None = None

    def decide(self, view: View[TruckHistory]) -> Decisions | None:
        """Return a list of offers for each load in `view` that is due."""
        jobs = view.open_jobs
        if not len(jobs := jobs[: keep_due_jobs(view.pinned_platform, jobs, view.now_s, float(self.lead))]):
            return None
        example = 0, 0.0, np.empty(0, STOP), np.empty(0), np.empty(0, bool)
        self._evaluate_trucks = self._evaluate_trucks or specialise_kernel(
            _evaluate_trucks, view.pinned_platform, *example
        )
        loads = view.notices.first_job[jobs]
        loads, first_positions, counts = np.unique(loads, return_index=True, return_counts=True)
        postings = [
            _Posting(
                job_index, truck_count, _find_eligible_trucks(view, load, job_index, self._evaluate_trucks)
            )
            for load, job_index, truck_count in zip(
                loads.tolist(), jobs[first_positions].tolist(), counts.tolist(), strict=True
            )
        ]
        postings = [posting for posting in postings if len(posting.trucks)]
        if not postings:
            return None
        # A truck goes on one list at a time, so that no shipper is shown one that has just been hired.
        is_listed = np.zeros(len(view.vehicles), bool)
        offers = []
        for posting, trucks in zip(postings, self.rank_trucks(view, postings), strict=True):
            listed = trucks[~is_listed[trucks]][: math.ceil(self.list_per_truck * posting.truck_count - 1e-9)]
            is_listed[listed] = True
            offers += [(truck_index, posting.job) for truck_index in listed.tolist()]
        if offers and view.predictors.eta:  # `_evaluate_trucks` does not request ETAs.
            self._checker = self._checker or QuoteChecker(view)
            trucks, jobs = np.array(offers).T
            offers = self._checker.select_assignments(
                view, trucks, jobs, lambda indices: np.ones(len(indices), bool)
            ).tolist()
        return Decisions(offers=offers) if offers else None

    def rank_trucks(self, view: View[TruckHistory], postings: list[_Posting]) -> list[Array]:
        """Return the trucks to offer for each of `postings`, best first, given the state in `view`."""
        return [posting.trucks for posting in postings]


@dataclass
class PushId3(PushEligible):
    """The nearest trucks that a decision tree expects to be hired, and then the likeliest of the rest."""

    needs: ClassVar[tuple[str, ...]] = ("truck_push",)

    choices: Annotated[Count, Field(ge=1, le=10**6)] = 8  # Candidates scored per list entry.
    top_up: bool = True

    def rank_trucks(self, view: View[TruckHistory], postings: list[_Posting]) -> list[Array]:
        candidates = [
            posting.trucks[: math.ceil(self.choices * self.list_per_truck * posting.truck_count)]
            for posting in postings
        ]
        lengths = [len(trucks) for trucks in candidates]
        jobs = np.repeat([posting.job for posting in postings], lengths)
        probabilities = view.predictors.truck_push.predict_probabilities(
            view.notices.profiles(np.concatenate(candidates), jobs)
        )
        ranked = []
        for trucks, hire_probabilities in zip(
            candidates, np.split(probabilities, np.cumsum(lengths)[:-1]), strict=True
        ):
            is_positive = hire_probabilities > 0.5
            order = np.argsort(-np.where(is_positive, 1, hire_probabilities), kind="stable")
            ranked.append(trucks[order] if self.top_up else trucks[is_positive])
        return ranked


def _find_eligible_trucks(
    view: View[TruckHistory], load: int, job_index: int, evaluate_trucks: Callable[..., None]
) -> Array:
    """Return the trucks not yet offered for `load` that can load `job_index` in time, nearest first.

    Trucks that would deliver late are included only if all would.
    """
    drive_s = np.empty(len(view.vehicles))
    is_late = np.zeros(len(view.vehicles), bool)
    evaluate_trucks(
        view.pinned_platform, job_index, view.now_s, np.empty(_MAX_STOP_COUNT, STOP), drive_s, is_late
    )
    drive_s[list(view.notices.pushed.get(load, ()))] = np.inf
    trucks = np.flatnonzero(np.isfinite(drive_s))
    trucks = trucks if is_late[trucks].all() else trucks[~is_late[trucks]]
    return np.asarray(trucks[np.argsort(drive_s[trucks], kind="stable")])


@kernel
def _evaluate_trucks(
    platform: PlatformState, job_index: int, now_s: float, plan: Array, drive_s: Array, is_late: Array
) -> None:
    """Fill `drive_s` with each truck's drive from the end of its plan to `job_index`.

    The drive is infinite if the truck cannot take the job within its limits. `is_late` is set for a truck
    that would deliver late, and `plan` is scratch space.
    """
    due_s = platform.jobs[job_index].due_s
    for truck_index in range(len(platform.vehicles)):
        truck = platform.vehicles[truck_index]
        drive_s[truck_index] = math.inf
        is_available = truck.on_shift and truck.job_count <= _MAX_PLANNED_JOBS
        if not is_available or is_vehicle_ineligible(platform, job_index, truck_index):
            continue
        stop_count = copy_plan(platform, truck, plan)
        recompute_plan(platform, truck, plan, append_job_stops(platform, job_index, plan, stop_count), now_s)
        if plan[stop_count].rule == VALID and plan[stop_count + 1].rule == VALID:
            drive_s[truck_index] = plan[stop_count].drive_base_s
            is_late[truck_index] = (
                plan[stop_count + 1].planned_s - plan[stop_count + 1].approach_s > due_s + TIME_TOLERANCE_S
            )
