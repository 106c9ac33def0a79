"""Greedy selection of the moves between zones that most improve the coverage of demand.

A zone's *coverage* is the number of free vehicles, each weighted by its proximity. The objective is the sum
over zones of demand times the logarithm of coverage. A vehicle's marginal contribution to it is its *demand
share*: its part of all demand, if each zone's demand is divided among the vehicles by proximity.
"""

from typing import NamedTuple

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel
from dispatchlab.sim.records import NONE

# Proximity is 1 within a zone. Between zones it starts at _NEIGHBOUR_PROXIMITY, and decays with the drive.
_NEIGHBOUR_PROXIMITY = 0.25
_PROXIMITY_DECAY_S = 120.0
_MIN_COVERAGE = 0.005  # Keeps the logarithm finite.
_MOVE_COST_S = 250.0  # Added to each drive.
_IDLE_GAIN_RATIO = 3.0  # Idleness justifies only a move that multiplies the demand share by more than this.
_PRIORITY_TOLERANCE = 0.9  # A move is selected if its benefit is this fraction of the highest upper bound.


class CoverageModel(NamedTuple):
    """The proximity of zones, the inputs of one decision, and work arrays. Vectors are indexed by zone."""

    base_s: Array  # From each zone's centre to each other's.
    proximity: Array  # The same shape, and symmetric.
    demand: Array  # Input: fractions of the total.
    supply: Array  # Input: vehicles that are or will soon be free.
    idle_value_s: Array  # Input: the drive that a whole demand share is worth to the zone's idlest vehicle.
    priority: Array  # Input: infinite if a vehicle may leave, else 0. Then a bound on the benefit of a move.
    coverage: Array
    gain: Array  # The demand share of one more vehicle, when it was last computed.


class MoveValuation(NamedTuple):
    """The parameters that compare a change of demand share with a drive."""

    share_value_s: float  # The drive that a whole demand share is worth.
    min_idle_gain: float  # `idle_value_s` applies only to a target with a larger `gain`.
    pace: float


def create_coverage_model(base_s: Array, mean_pace: float) -> CoverageModel:
    """Return a model of zones that are `base_s` apart, with proximities for `mean_pace`."""
    proximity = _NEIGHBOUR_PROXIMITY * np.exp(-(base_s + base_s.T) / 2 * mean_pace / _PROXIMITY_DECAY_S)
    np.fill_diagonal(proximity, 1)
    return CoverageModel(base_s.astype(np.float32), proximity.astype(np.float32), *np.zeros((6, len(base_s))))


@inline_kernel
def _add_coverage(model: CoverageModel, zone: int, vehicle_count: float) -> None:
    coverage = model.coverage
    proximity = model.proximity[zone]
    for other in range(len(coverage)):
        coverage[other] += vehicle_count * proximity[other]


@inline_kernel
def _compute_share_term(demand: float, coverage: float, proximity: float, change: float) -> float:
    """Return a vehicle's part of a zone's `demand`, as it enters (`change` 1) or leaves (-1) at `proximity`.

    It is the objective's derivative at the midpoint of the change of `coverage`.
    """
    return demand * proximity / (coverage + change / 2 * proximity)


@inline_kernel
def _compute_share(model: CoverageModel, vehicle_zone: int, change: float) -> float:
    share = 0.0
    for zone in range(len(model.demand)):
        proximity = model.proximity[vehicle_zone, zone]
        share += _compute_share_term(model.demand[zone], model.coverage[zone], proximity, change)
    return share


@inline_kernel
def initialise_coverage(model: CoverageModel) -> None:
    """Compute the `coverage` and `gain` of `model` from its inputs."""
    zone_count = len(model.demand)
    gain = model.gain
    for zone in range(zone_count):
        model.coverage[zone] = _MIN_COVERAGE
        gain[zone] = 0.0 if model.demand[zone] else -np.inf  # A target needs demand of its own.
    for zone in range(zone_count):
        if model.supply[zone]:
            _add_coverage(model, zone, model.supply[zone])
    for zone in range(zone_count):
        demand = model.demand[zone]
        coverage = model.coverage[zone]
        proximity = model.proximity[zone]
        if demand:
            for target in range(zone_count):  # Unlike the sum in `_compute_share`, this is vectorised.
                gain[target] += _compute_share_term(demand, coverage, proximity[target], 1.0)


@inline_kernel
def _find_best_target(model: CoverageModel, valuation: MoveValuation, source: int) -> tuple[int, float]:
    """Return the best target for a vehicle in `source` and the benefit in seconds, or NONE and 0."""
    loss = _compute_share(model, source, -1.0)
    while True:
        best_target = NONE
        max_benefit_s = 0.0
        for target in range(len(model.gain)):
            gain = model.gain[target]
            if gain > loss:
                value_s = valuation.share_value_s * (gain - loss)
                if gain > valuation.min_idle_gain:
                    value_s = max(value_s, model.idle_value_s[source] * (gain - _IDLE_GAIN_RATIO * loss))
                benefit_s = value_s - _MOVE_COST_S - valuation.pace * model.base_s[source, target]
                if benefit_s > max_benefit_s:
                    best_target = target
                    max_benefit_s = benefit_s
        if best_target == NONE:
            return NONE, 0.0
        gain = _compute_share(model, best_target, 1.0)
        if gain >= model.gain[best_target]:
            return best_target, max_benefit_s
        model.gain[best_target] = gain  # An earlier move has lowered it.


@inline_kernel
def select_move(model: CoverageModel, valuation: MoveValuation) -> tuple[int, int]:
    """Return the source and target zones of the next move by `valuation`, and apply it to `model`.

    Both are NONE if no move has a benefit. Evaluation is lazy: `priority` and `gain` are upper bounds, and
    only the highest is recomputed. The caller sets `priority` to 0 for a zone whose last vehicle has left.
    """
    while True:
        source = 0
        for zone in range(len(model.priority)):
            if model.priority[zone] > model.priority[source]:
                source = zone
        if not model.priority[source]:
            return NONE, NONE
        target, benefit_s = _find_best_target(model, valuation, source)
        if benefit_s >= _PRIORITY_TOLERANCE * model.priority[source]:
            _add_coverage(model, source, -1.0)
            _add_coverage(model, target, 1.0)
            return source, target
        model.priority[source] = benefit_s
