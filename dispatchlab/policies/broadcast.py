"""Offer each order to several drivers, and each driver one order at most (Zhang et al., KDD 2017).

Hill climbing maximises the mean over orders of the probability that a driver accepts, 1 - prod(1 - p).
"""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from dispatchlab.policies.matching import Matcher
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.runtime.settings import Count, Limit, Period
from dispatchlab.sim.policy_api import Decisions, View
from dispatchlab.sim.records import NONE

_MIN_GAIN = 1e-9
_MAX_PROBABILITY = 1 - 1e-6  # Keeps each factor 1 - p nonzero, so that it can be divided out.


@dataclass
class Broadcast:
    """The `broadcast` policy: offers chosen by predicted acceptance probability."""

    CHOOSES_STOPS = True
    needs_open_jobs = True
    needs = ("acceptance",)

    every: Period = 20
    lookahead: Limit = 180
    candidates: Annotated[Count, Field(ge=1, le=100)] = 6

    def __post_init__(self) -> None:
        self._matcher: Matcher | None = None

    def decide(self, view: View) -> Decisions | None:
        if not len(jobs := view.open_jobs):
            return None
        self._matcher = self._matcher or Matcher(view, self.lookahead)
        model = view.predictors.acceptance
        assert model is not None
        pairs = self._matcher.find_nearest_pairs(view, jobs, self.candidates)
        order = np.argsort(pairs.reach_s, kind="stable")  # Of those who accept, the soonest gets the job.
        vehicles = pairs.vehicles[order]
        jobs = pairs.jobs[order]
        probabilities = np.broadcast_to(model.chances(view, vehicles, jobs), len(jobs))
        probabilities = np.nan_to_num(probabilities).clip(0, 1)

        def select_offers(indices: Array) -> Array:
            return choose_offers(vehicles[indices], jobs[indices], probabilities[indices])

        return Decisions(offers=self._matcher.checker.select_assignments(view, vehicles, jobs, select_offers))


class _OfferSearch(NamedTuple):
    driver: Array  # By pair, numbered from 0, as is `order`.
    order: Array
    decline_probability: Array  # By pair.
    driver_pairs: Array  # Driver d's pairs are driver_pairs[driver_start[d] : driver_start[d + 1]].
    driver_start: Array
    order_pairs: Array
    order_start: Array
    selected: Array  # Each driver's pair.
    failure_probability: Array  # By order: the probability that all its drivers decline.


def choose_offers(drivers: Array, orders: Array, probabilities: Array) -> Array:
    """Return the indices of the (`drivers`, `orders`) pairs to offer, given acceptance `probabilities`.

    Ties go to the earlier pair.
    """
    driver, order = (np.unique(indices, return_inverse=True)[1] for indices in (drivers, orders))
    driver_start, order_start = (np.append(0, np.cumsum(np.bincount(indices))) for indices in (driver, order))
    search = _OfferSearch(
        *(driver, order, 1 - np.minimum(probabilities, _MAX_PROBABILITY)),
        *(np.argsort(driver, kind="stable"), driver_start, np.argsort(order, kind="stable"), order_start),
        *(np.full(len(driver_start) - 1, NONE), np.ones(len(order_start) - 1)),
    )
    _run_hill_climbing(search, np.argsort(-probabilities, kind="stable"))
    return np.sort(search.selected)


@inline_kernel
def _select_pair(search: _OfferSearch, pair: int) -> None:
    old_pair = search.selected[search.driver[pair]]
    if old_pair != NONE:
        search.failure_probability[search.order[old_pair]] /= search.decline_probability[old_pair]
    search.selected[search.driver[pair]] = pair
    search.failure_probability[search.order[pair]] *= search.decline_probability[pair]


@inline_kernel
def _try_move(search: _OfferSearch, pair: int, other_pair: int) -> bool:
    """Select `pair`, and `other_pair` unless it is NONE, if that lowers the total failure probability."""
    gain = 0.0
    saved_pair = search.selected[search.driver[pair]]
    saved_other_pair = search.selected[search.driver[other_pair]]
    for new_pair in (pair, other_pair):
        if new_pair != NONE:
            old_pair = search.selected[search.driver[new_pair]]
            gain += (
                search.failure_probability[search.order[old_pair]]
                + search.failure_probability[search.order[new_pair]]
            )
            _select_pair(search, new_pair)
            gain -= (
                search.failure_probability[search.order[old_pair]]
                + search.failure_probability[search.order[new_pair]]
            )
    if gain <= _MIN_GAIN:
        _select_pair(search, saved_pair)
        if other_pair != NONE:
            _select_pair(search, saved_other_pair)
    return gain > _MIN_GAIN


@inline_kernel
def _try_displacement(search: _OfferSearch, pair: int) -> bool:
    """Try selecting `pair` while moving a driver of its order to another order. This includes swaps."""
    order = search.order[pair]
    for competing_pair in search.order_pairs[search.order_start[order] : search.order_start[order + 1]]:
        driver = search.driver[competing_pair]
        if search.selected[driver] == competing_pair:
            for other_pair in search.driver_pairs[
                search.driver_start[driver] : search.driver_start[driver + 1]
            ]:
                if other_pair != competing_pair and _try_move(search, pair, other_pair):
                    return True
    return False


@kernel
def _run_hill_climbing(search: _OfferSearch, pairs_by_probability: Array) -> None:
    for is_second_pass in (False, True):  # Select one driver for each order, and then the remaining drivers.
        for pair in pairs_by_probability:
            if search.selected[search.driver[pair]] == NONE and (
                is_second_pass or search.failure_probability[search.order[pair]] == 1
            ):
                _select_pair(search, pair)
    is_improved = True
    while is_improved:
        is_improved = False
        for pair in pairs_by_probability:
            if search.selected[search.driver[pair]] != pair:
                is_improved |= _try_move(search, pair, np.int64(NONE)) or _try_displacement(search, pair)  # type: ignore[arg-type]
