"""Simulated annealing on the order of stops. The result depends only on the seed and the move count.

Time windows and capacity are penalised rather than enforced. The penalty weight rises while the route
violates them, so the search can cross between feasible regions. The precedences in `after` always hold.
"""

from typing import Any, NamedTuple

import numpy as np

from dispatchlab.policies.routes.construction import construct_route, move_stop
from dispatchlab.policies.routes.problems import Problems, Route, route_of
from dispatchlab.policies.routes.scoring import (
    RouteProgress,
    compute_time_cost,
    extend_route,
    load_progress,
    start_route,
    store_progress,
    update_incumbent,
)
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel
from dispatchlab.sim.loads import list_load_fields

_STAGE_COUNT = 200  # The temperature and the penalty weight change between stages.
_INITIAL_TEMPERATURE = 0.7
_FINAL_TEMPERATURE = 0.01  # Both are fractions of the route's cost per stop.
_PENALTY_FACTOR = 1.25
# Most moves span at most this many positions, or join a stop to one of this many nearest neighbours.
_NEIGHBOURHOOD_SIZE = 6

_PROGRESS = np.dtype([("free_s", "f8"), *list_load_fields("load"), ("cost", "f8"), ("violation", "f8")])


class AnnealingWorkspace(NamedTuple):
    """Preallocated arrays for annealing one problem."""

    order: Array  # `order`, `trial` and `progress` end with stop 0 again.
    trial: Array
    progress: Array  # On leaving each position of `order`.
    positions: Array
    best_order: Array  # The order with the smallest violation, which may be zero.
    neighbours: Array
    rng_state: Array


def create_workspace(problems: Problems, problem_index: int, seed: int) -> AnnealingWorkspace:
    """Allocate a workspace for problem `problem_index` of `problems`, with a generator seeded by `seed`."""
    size, first_distance = problems.headers[["size", "first_distance"]][problem_index].tolist()
    distances = problems.legs[first_distance : first_distance + size * size].reshape(size, size)[:, 1:]
    distances = np.where(np.eye(size, dtype=bool)[:, 1:], np.inf, distances)
    neighbours = 1 + np.argsort(distances, kind="stable")[:, :_NEIGHBOURHOOD_SIZE]
    order, trial, positions, best_order = (np.zeros(size + extra, np.int32) for extra in (1, 1, 0, 0))
    rng_state = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    return AnnealingWorkspace(
        order, trial, np.zeros(size + 1, _PROGRESS), positions, best_order, neighbours, rng_state
    )


@kernel
def run_annealing(
    problems: Problems,
    problem_index: int,
    workspace: AnnealingWorkspace,
    move_count: int,
    until_feasible: bool,
) -> None:
    """Run one cooling schedule of `move_count` moves on problem `problem_index` of `problems`.

    Each feasible route that is cheaper than the problem's result replaces it. `workspace` holds the search
    state. With `until_feasible`, stop at the first feasible route.
    """
    route = route_of(problems, problem_index)
    size = len(route.stops)
    construct_route(problems, problem_index, workspace.order[:size])
    _copy_segment(workspace.order, workspace.trial, 0, size)
    _store_progress(workspace.progress[0], start_route(route))
    _accept_move(route, workspace, 1, size)
    end = workspace.progress[size]
    min_violation = _record_route(problems, problem_index, workspace, np.inf)
    fixed_cost = _compute_fixed_cost(route)
    penalty_weight = 1.0  # The cost of one unit of violation.
    for stage in range(_STAGE_COUNT if size > 2 else 0):
        cost_per_stop = (end.cost - fixed_cost) / size if end.cost > fixed_cost else 1.0
        temperature = (
            cost_per_stop
            * _INITIAL_TEMPERATURE
            * (_FINAL_TEMPERATURE / _INITIAL_TEMPERATURE) ** (stage / _STAGE_COUNT)
            * (stage < _STAGE_COUNT - 2)
        )
        if stage == 0:
            penalty_weight = cost_per_stop / max((end.free_s - route.header[0].start_s) / size, 1e-3)
        feasible_count = 0
        stage_move_count = move_count // _STAGE_COUNT + 1
        for _ in range(stage_move_count):
            if until_feasible and min_violation == 0:
                return
            low, high = _propose_move(route, workspace)
            threshold = -temperature * np.log(draw_uniform(workspace.rng_state))
            is_valid = _satisfies_precedence(route, workspace, low, high)
            if is_valid and _is_move_acceptable(route, workspace, low, high, penalty_weight, threshold):
                _accept_move(route, workspace, low, high)
                if end.violation < min_violation or (end.violation == 0 and end.cost < route.header[0].cost):
                    min_violation = _record_route(problems, problem_index, workspace, min_violation)
            else:
                _copy_segment(workspace.order, workspace.trial, low, high)
            feasible_count += end.violation == 0
        # The target fraction of moves on feasible routes rises with the stage.
        is_penalty_low = feasible_count <= stage_move_count * 0.6 * stage / _STAGE_COUNT
        penalty_weight = (
            penalty_weight * _PENALTY_FACTOR if is_penalty_low else penalty_weight / _PENALTY_FACTOR
        )


@kernel
def _record_route(
    problems: Problems, problem_index: int, workspace: AnnealingWorkspace, min_violation: float
) -> float:
    """Store the current order as the best one, and return the updated `min_violation`."""
    size = len(workspace.best_order)
    _copy_segment(workspace.order, workspace.best_order, 0, size - 1)
    update_incumbent(problems, problem_index, workspace.best_order)
    return float(min(min_violation, workspace.progress[size].violation))


@inline_kernel
def _compute_fixed_cost(route: Route) -> float:
    """Return the minimum time cost of `route`. No move changes it, so it must not raise the temperature."""
    cost = 0.0
    for stop in route.stops:
        cost += compute_time_cost(stop, max(route.header[0].start_s, stop.earliest_s))
    return cost


@inline_kernel
def draw_uniform(rng_state: Array) -> float:
    """Draw from (0, 1) with the high bits of Knuth's 64-bit congruential generator, advancing `rng_state`."""
    rng_state[0] = rng_state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return float((np.int64(rng_state[0] >> np.uint64(32)) + 0.5) * 2.0**-32)


@inline_kernel
def draw_index(rng_state: Array, count: int) -> int:
    """Draw a uniform integer from 0 to `count - 1`, advancing `rng_state`."""
    return int(draw_uniform(rng_state) * count)


@inline_kernel
def _draw_segment(workspace: AnnealingWorkspace, stop_count: int) -> tuple[int, int]:
    """Draw two positions up to `stop_count`: close together, joining two neighbours, or arbitrary."""
    rng_state = workspace.rng_state
    draw = draw_uniform(workspace.rng_state)
    if draw < 0.5:
        position = 1 + draw_index(rng_state, stop_count)
        neighbour_position = workspace.positions[
            workspace.neighbours[
                workspace.order[position], draw_index(rng_state, workspace.neighbours.shape[1])
            ]
        ]
        side = draw_index(rng_state, 2)
        if abs(position - neighbour_position) > 1:
            return min(position, neighbour_position) + side, max(position, neighbour_position) + side - 1
    span = 1 + draw_index(
        rng_state, min(_NEIGHBOURHOOD_SIZE, stop_count - 1) if draw < 0.85 else stop_count - 1
    )
    low = 1 + draw_index(rng_state, stop_count - span)
    return low, low + span


@inline_kernel
def _propose_move(route: Route, workspace: AnnealingWorkspace) -> tuple[int, int]:
    """Apply a random move to `workspace.trial`, and return the first and last position that may differ."""
    trial = workspace.trial
    rng_state = workspace.rng_state
    low, high = _draw_segment(workspace, len(route.stops) - 1)
    span = high - low
    move_type = draw_index(rng_state, 8)
    if move_type == 0:
        trial[low], trial[high] = trial[high], trial[low]
    elif move_type == 1:
        _reverse_segment(trial, low, high)
    elif move_type == 2 and route.stops[trial[high]].after > 0:
        return _move_pair(route, workspace, high)
    else:  # Swap two adjacent segments. Usually one is short, and may be reversed.
        length = 1 if move_type < 5 else 1 + draw_index(rng_state, span if move_type == 7 else min(3, span))
        is_forward = draw_uniform(rng_state) < 0.5
        is_reversed = draw_uniform(rng_state) < 0.3
        split = low + length if is_forward else high + 1 - length
        if not (is_reversed and is_forward):
            _reverse_segment(trial, low, split - 1)
        if not is_reversed or is_forward:
            _reverse_segment(trial, split, high)
        _reverse_segment(trial, low, high)
    return low, high


@inline_kernel
def _move_pair(route: Route, workspace: AnnealingWorkspace, dropoff: int) -> tuple[int, int]:
    """Move the stop at position `dropoff` with its pickup: at full capacity, neither may move alone."""
    last = len(route.stops) - 1
    pickup = workspace.positions[route.stops[workspace.trial[dropoff]].after]
    new_pickup = 1 + draw_index(workspace.rng_state, last - 1)
    new_dropoff = (
        new_pickup + 1 + draw_index(workspace.rng_state, min(_NEIGHBOURHOOD_SIZE, last - new_pickup))
    )
    high = max(dropoff, new_dropoff)
    move_stop(workspace.trial, dropoff, high)
    move_stop(workspace.trial, pickup, new_pickup)
    move_stop(workspace.trial, high, new_dropoff)
    return min(pickup, new_pickup), high


@inline_kernel
def _satisfies_precedence(route: Route, workspace: AnnealingWorkspace, low: int, high: int) -> bool:
    for position in range(low, high + 1):
        after = route.stops[workspace.trial[position]].after
        if after > 0 and workspace.positions[after] >= low:
            earlier = position - 1
            while earlier >= low and workspace.trial[earlier] != after:
                earlier -= 1
            if earlier < low:
                return False
    return True


@inline_kernel
def _is_move_acceptable(
    route: Route, workspace: AnnealingWorkspace, low: int, high: int, penalty_weight: float, threshold: float
) -> bool:
    """Return True if the trial's penalised cost exceeds the current route's by less than `threshold`."""
    progress = _load_progress(workspace.progress[low - 1])
    cost_increase = 0.0
    for position in range(low, len(workspace.trial)):
        progress = extend_route(route, progress, workspace.trial[position - 1], workspace.trial[position])
        if position > high:
            # The remaining stops are the same. A later arrival can only reduce the waiting cost.
            current = workspace.progress[position]
            cost_increase = (
                progress.cost - current.cost + penalty_weight * (progress.violation - current.violation)
            )
            lag_s = progress.free_s - current.free_s
            if lag_s == 0 or (lag_s > 0 and cost_increase - route.header[0].wait_weight * lag_s >= threshold):
                break
    return cost_increase < threshold


@inline_kernel
def _accept_move(route: Route, workspace: AnnealingWorkspace, low: int, high: int) -> None:
    _copy_segment(workspace.trial, workspace.order, low, high)
    progress = _load_progress(workspace.progress[low - 1])
    for position in range(low, len(workspace.order)):
        progress = extend_route(route, progress, workspace.order[position - 1], workspace.order[position])
        _store_progress(workspace.progress[position], progress)
        workspace.positions[workspace.order[position]] = position


@inline_kernel
def _load_progress(record: Any) -> RouteProgress:
    return load_progress(record, record.violation)


@inline_kernel
def _store_progress(record: Any, progress: RouteProgress) -> None:
    store_progress(record, progress)
    record.violation = progress.violation


@inline_kernel
def _copy_segment(source: Array, target: Array, low: int, high: int) -> None:
    for position in range(low, high + 1):
        target[position] = source[position]


@inline_kernel
def _reverse_segment(order: Array, low: int, high: int) -> None:
    while low < high:
        order[low], order[high] = order[high], order[low]
        low = low + 1
        high = high - 1
