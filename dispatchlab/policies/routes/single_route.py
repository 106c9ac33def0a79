"""Plan one vehicle's route from a matrix of travel times."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dispatchlab.policies.routes.infeasibility import InfeasibilityChecker
from dispatchlab.policies.routes.job_dropping import maximise_served_jobs
from dispatchlab.policies.routes.planner import Planner, PlannerSettings, Solver
from dispatchlab.policies.routes.problems import IMPOSSIBLE, OPTIMAL, Problems
from dispatchlab.policies.routes.request import RouteRequest, read_request
from dispatchlab.policies.routes.scoring import update_incumbent
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import validate_settings


class NoRouteError(InputError):
    """No order of the nodes was found that satisfies every hard constraint."""


@dataclass(frozen=True)
class Tour:
    """The result of `plan_route`."""

    order: list[int]  # Nodes in visiting order, starting with 0. A return to 0 is not listed.
    cost: float
    times: list[float]  # When service begins at each node of `order`.
    end: float  # When the vehicle is back at node 0 or, on an open route, done with the last node.
    optimal: bool  # Whether no cheaper route can exist. Never claimed if a node was dropped.
    dropped: dict[int, str]  # The reason for each node left out.


def plan_route(
    times: ArrayLike,
    windows: ArrayLike | None = None,
    *,
    pairs: ArrayLike | None = None,
    loads: ArrayLike | None = None,
    capacity: float | None = None,
    initial_load: float | None = None,
    service: ArrayLike = 0,
    due: ArrayLike | None = None,
    distances: ArrayLike | None = None,
    distance_weight: float = 1,
    late_weight: ArrayLike = 1,
    wait_weight: float = 0,
    closed: bool = True,
    drop: bool = False,
    solver: Solver = "auto",
    seed: int = 0,
    effort: float = 1,
    max_labels: int = PlannerSettings().max_labels,
    fuse: str = "2min",
) -> Tour:
    """Return the cheapest route found from node 0 through every other node, of at most 500 in all.

    `times[i][j]` is the travel time from node i to node j, in any one unit. `windows[i]` is the (earliest,
    latest) time at which service may begin there. The route starts at node 0's earliest and must end by its
    latest. The cost is the weighted sum of distance, lateness and waiting: by default, the travel time alone.

    Args:
        pairs: (pickup, drop-off) node numbers. Several drop-offs may follow one pickup.
        loads: The change in load at each node: positive at a pickup, and negative at a drop-off.
        capacity: The maximum load. By default, unlimited.
        initial_load: The load at the start. By default, the goods of every drop-off that has no pickup.
        service: The time spent at each node.
        due: Soft limits. Each unit of time past one costs `late_weight`.
        distances: What `distance_weight` applies to, in place of `times`.
        distance_weight: The cost per unit of distance.
        late_weight: The cost per unit of time past `due`.
        wait_weight: The cost per unit of time spent waiting for a window to open.
        closed: Whether the vehicle returns to node 0.
        drop: If no route serves every node, leave out as few jobs as can be found, and say why.
        solver: `dp` is exact, `annealing` and `ortools` are searches, and `auto` picks by size.
        seed: The random seed of annealing.
        effort: Multiplies the number of steps that a search takes.
        max_labels: Bounds the memory of `dp`, at 68 bytes a label.
        fuse: The timeout after which OR-Tools is stopped with an error.

    Raises:
        NoRouteError: No feasible tour was found. The message says why, where that is known.
        InputError: An argument cannot be used.
    """
    options = {"solver": solver, "seed": seed, "effort": effort, "max_labels": max_labels, "fuse": fuse}
    planner = Planner(validate_settings(PlannerSettings, options, "plan_route"))
    for name, flag in (("closed", closed), ("drop", drop)):
        if flag not in (True, False):
            raise InputError(f"{name} is {flag!r}. Give True or False.")
    request = read_request(
        times,
        windows,
        pairs=pairs,
        loads=loads,
        capacity=capacity,
        initial_load=initial_load,
        service=service,
        due=due,
        distances=distances,
        distance_weight=distance_weight,
        late_weight=late_weight,
        wait_weight=wait_weight,
        closed=closed,
    )
    return _solve_request(request, planner, drop)


def _solve_request(request: RouteRequest, planner: Planner, drop: bool) -> Tour:
    problems = request.to_problems()
    nodes = np.arange(len(request.stops))
    # Check large problems before searching. For a small one, the search is faster than the check.
    reason = InfeasibilityChecker(request).explain_route() if len(nodes) > 20 else None
    if reason is None:
        planner.solve(problems, 1)
    if problems.headers["cost"][0] < np.inf:
        return _build_tour(problems, nodes, {})
    if drop:
        order, dropped = maximise_served_jobs(request, planner)
        nodes = np.sort(order)
        subproblem = request.select_nodes(nodes).to_problems()
        update_incumbent(subproblem, 0, np.searchsorted(nodes, order).astype(np.int32))
        if subproblem.headers["cost"][0] < np.inf:
            return _build_tour(subproblem, nodes, dropped)
        reason = InfeasibilityChecker(request.select_nodes(nodes)).explain_route()
    reason = reason or InfeasibilityChecker(request).explain_route() or _describe_failure(problems)
    drop_hint = "" if drop else ", or pass drop=True to leave out what cannot be served"
    raise NoRouteError(f"No feasible tour was found: {reason}. Relax a limit{drop_hint}.")


def _describe_failure(problems: Problems) -> str:
    if problems.headers["status"][0] == IMPOSSIBLE:
        return "every order of the nodes breaks a window, a pair or the capacity, or uses a leg with no way"
    return "the search met none, though it has not proved that none exists and more effort may find one"


def _build_tour(problems: Problems, nodes: Array, dropped: dict[int, str]) -> Tour:
    header = problems.headers[0]
    stops = problems.stops
    order = problems.orders
    times = [float(stops["earliest_s"][0]), *stops["planned_s"][order[1:]].tolist()]
    optimal = bool(header["status"] == OPTIMAL)
    return Tour(
        nodes[order].tolist(), float(header["cost"]), times, float(stops["planned_s"][0]), optimal, dropped
    )
