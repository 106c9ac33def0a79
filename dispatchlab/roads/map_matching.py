"""Map matching of GPS traces to roads, by a hidden Markov model (Newson and Krumm, 2009).

A candidate is more probable if it is close to its fix. A transition is more probable if its route length is
close to the straight-line distance.
"""

from typing import Any, NamedTuple

import numpy as np
lazy from scipy.spatial import KDTree

from dispatchlab.roads.distance_kernels import compute_separation_m
from dispatchlab.roads.geometry import compute_distance_m, convert_to_cartesian, is_valid_coordinate
from dispatchlab.roads.network import Network
from dispatchlab.roads.paths import Routes, repeat_rows
from dispatchlab.roads.routing import Router, find_route, get_base_time_s
from dispatchlab.roads.streets import Streets
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel, specialise_kernel

_NOISE_M = 15.0
_SEARCH_RADIUS_M = 60.0  # A fix further than this from every road is unmatched.
_SPACING_M = 12.0
_NEIGHBOUR_COUNT = 80  # Road points queried for each fix.
_CANDIDATE_COUNT = 12  # Distinct roads among those points that become candidates.
_DETOUR_M = 25.0  # A route this much longer or shorter than the straight line is 2.7 times less probable.
_U_TURN_COST = 2.0
_BEAM_WIDTH = 25.0
_MIN_MATCHED_SHARE = 0.8  # Of a trace's fixes that must be matched.
_MAX_CONSECUTIVE_UNMATCHED = 3

_CANDIDATE = np.dtype(
    [("edge", "i4"), ("previous", "i4"), ("along_m", "f8"), ("error_m", "f8"), ("cost", "f8")]
)


class _Lattice(NamedTuple):
    """One trace's fixes, without those within the GPS noise of their predecessor."""

    points: Array
    candidates: Array  # [fix, rank]. An edge of -1 is no candidate.
    previous_fix: Array  # The last fix before each that was matched, or -1.


class _MatchWorkspace(NamedTuple):
    tails: Array
    route: Array
    path: Array


def match_traces(network: Network, traces: list[Array]) -> Routes:
    """Return the route on `network` of each of `traces`, which are arrays of (lon, lat) rows.

    A trace that cannot be matched gets an empty route.
    """
    assert network.streets is not None
    points, edges, along_m = _sample_road_points(network.streets)
    tree = KDTree(points)
    router = network.router
    workspace = _MatchWorkspace(
        network.streets.roads["tail"].copy(), *np.empty((2, 20 * len(network)), np.int32)
    )
    example_lattice = _Lattice(np.empty((0, 3)), np.empty((0, 0), _CANDIDATE), np.empty(0, int))
    match_kernel = specialise_kernel(_match_trace, router, example_lattice, workspace)
    routes = []
    for trace in traces:
        fixes = convert_to_cartesian(*trace[is_valid_coordinate(*trace.T)].T)
        fixes = fixes[: _drop_stationary_fixes(fixes)]
        error_m, nearest = tree.query(fixes, _NEIGHBOUR_COUNT, distance_upper_bound=_SEARCH_RADIUS_M)
        lattice = _Lattice(
            fixes, np.zeros((len(fixes), _CANDIDATE_COUNT), _CANDIDATE), np.empty(len(fixes), int)
        )
        _list_candidates(lattice.candidates, error_m, nearest, edges, along_m)
        routes.append(workspace.path[: match_kernel(router, lattice, workspace)][::-1].copy())
    return Routes.concatenate(routes)


def _sample_road_points(streets: Streets) -> tuple[Array, Array, Array]:
    """Return evenly spaced points on `streets`, with each point's road and its distance along that road."""
    vertices = convert_to_cartesian(*streets.shape.T)
    travelled_m = np.append(0, np.cumsum(compute_distance_m(vertices[1:], vertices[:-1]) + 1e-6))
    first_m = travelled_m[streets.shape_start[:-1]]
    last_m = travelled_m[streets.shape_start[1:] - 1]
    counts = np.ceil((last_m - first_m) / _SPACING_M)
    edges, sample_indices = repeat_rows(counts)
    share = (sample_indices + 0.5) / counts[edges]
    sample_m = first_m[edges] + share * (last_m - first_m)[edges]
    points = np.column_stack([np.interp(sample_m, travelled_m, axis) for axis in vertices.T])
    return points, edges, share * streets.roads["length_m"][edges]


@kernel
def _drop_stationary_fixes(fixes: Array) -> int:
    """Compact `fixes` in place, dropping the GPS noise of a stationary vehicle. Return the new count."""
    kept_count = 0
    for fix in range(len(fixes)):
        if kept_count == 0 or compute_separation_m(fixes, fix, kept_count - 1) > 2.5 * _NOISE_M:
            for axis in range(3):
                fixes[kept_count, axis] = fixes[fix, axis]
            kept_count += 1
    return kept_count


@kernel
def _list_candidates(candidates: Array, error_m: Array, nearest: Array, edges: Array, along_m: Array) -> None:
    """Fill `candidates` with the distinct roads of each fix's `nearest` road points."""
    for fix in range(len(candidates)):
        fix_candidates = candidates[fix]
        count = 0
        for candidate in fix_candidates:
            candidate.edge = -1
            candidate.cost = np.inf
        for rank in range(nearest.shape[1]):
            if count == len(fix_candidates) or error_m[fix, rank] == np.inf:
                break
            point = nearest[fix, rank]
            is_new = True
            for candidate in fix_candidates[:count]:
                is_new &= candidate.edge != edges[point]
            if is_new:
                fix_candidates[count].edge = edges[point]
                fix_candidates[count].along_m = along_m[point]
                fix_candidates[count].error_m = error_m[fix, rank]
                count += 1


@kernel
def _match_trace(router: Router, lattice: _Lattice, workspace: _MatchWorkspace) -> int:
    """Run the Viterbi algorithm on `lattice`, write `workspace.path` in reverse, and return its length."""
    last_fix = -1
    matched_count = 0
    for fix in range(len(lattice.points)):
        if fix - last_fix > _MAX_CONSECUTIVE_UNMATCHED + 1:
            return 0
        if _advance_lattice(router, lattice, workspace, last_fix, fix):
            lattice.previous_fix[fix] = last_fix
            last_fix = fix
            matched_count += 1
    if (
        matched_count < max(2, _MIN_MATCHED_SHARE * len(lattice.points))
        or len(lattice.points) - last_fix > _MAX_CONSECUTIVE_UNMATCHED + 1
    ):
        return 0
    return _backtrack_path(router, lattice, workspace, last_fix)


@inline_kernel
def _find_best_candidate(candidates: Array) -> int:
    best = 0
    for rank in range(len(candidates)):
        best = rank if candidates[rank].cost < candidates[best].cost else best
    return best


@inline_kernel
def _advance_lattice(
    router: Router, lattice: _Lattice, workspace: _MatchWorkspace, last_fix: int, fix: int
) -> bool:
    """Link each candidate of `fix` to its best predecessor at `last_fix`. Return True if any has one."""
    predecessors = lattice.candidates[last_fix]
    straight_m = compute_separation_m(lattice.points, last_fix, fix)
    max_cost = predecessors[_find_best_candidate(predecessors)].cost + _BEAM_WIDTH
    is_reachable = False
    for candidate in lattice.candidates[fix]:
        if candidate.edge < 0:
            break
        min_cost = 0.0 if last_fix < 0 else np.inf
        for rank in range(len(predecessors) if last_fix >= 0 else 0):
            if predecessors[rank].cost < min(max_cost, min_cost):
                cost = predecessors[rank].cost + _compute_transition_cost(
                    router, workspace, predecessors[rank], candidate, straight_m
                )
                if cost < min_cost:
                    min_cost = cost
                    candidate.previous = rank
        candidate.cost = min_cost + 0.5 * (candidate.error_m / _NOISE_M) ** 2
        is_reachable |= min_cost < np.inf
    return is_reachable


@inline_kernel
def _is_on_same_road(origin: Any, destination: Any) -> bool:
    return bool(origin.edge == destination.edge and destination.along_m > origin.along_m - 4 * _NOISE_M)


@inline_kernel
def _compute_transition_cost(
    router: Router, workspace: _MatchWorkspace, origin: Any, destination: Any, straight_m: float
) -> float:
    route_m = destination.along_m - origin.along_m
    if _is_on_same_road(origin, destination):
        return float(abs(route_m - straight_m) / _DETOUR_M)
    road = router.edges[origin.edge]
    target_node = workspace.tails[destination.edge]
    max_route_m = 3 * straight_m + 500
    if get_base_time_s(router, road.head, target_node) > max_route_m / 2:
        return np.inf
    route_m += road.length_m
    cost = 0.0
    previous_node = workspace.tails[origin.edge]
    node = road.head
    for edge in workspace.route[: find_route(router, road.head, target_node, workspace.route)]:
        route_m += router.edges[edge].length_m
        cost += _U_TURN_COST * (router.edges[edge].head == previous_node)
        previous_node = node
        node = router.edges[edge].head
    cost += _U_TURN_COST * (router.edges[destination.edge].head == previous_node)
    return cost + abs(route_m - straight_m) / _DETOUR_M if route_m <= max_route_m else np.inf


@inline_kernel
def _backtrack_path(router: Router, lattice: _Lattice, workspace: _MatchWorkspace, fix: int) -> int:
    """Write the path that ends at `fix` in reverse, and return its length.

    The first and last roads are included only if more than half of their length was driven.
    """
    path = workspace.path
    last = lattice.candidates[fix, _find_best_candidate(lattice.candidates[fix])]
    current = last
    count = 0
    if last.along_m > router.edges[last.edge].length_m / 2:
        path[0] = last.edge
        count = 1
    while lattice.previous_fix[fix] >= 0:
        fix = lattice.previous_fix[fix]
        predecessor = lattice.candidates[fix, current.previous]
        if not _is_on_same_road(predecessor, current):
            step_count = find_route(
                router, router.edges[predecessor.edge].head, workspace.tails[current.edge], workspace.route
            )
            if count + step_count >= len(path):
                return 0
            for step in range(step_count):
                path[count + step] = workspace.route[step_count - 1 - step]
            path[count + step_count] = predecessor.edge
            count += step_count + 1
        current = predecessor
    return count - (count > 0 and current.along_m > router.edges[current.edge].length_m / 2)
