"""One depot's open jobs and vans as a PyVRP problem, and the trips of its solution."""

import math
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pyvrp
from pyvrp.exceptions import PenaltyBoundWarning
from pyvrp.search import NeighbourhoodParams, PerturbationParams
from pyvrp.stop import MaxIterations

from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.sim.loads import stack_loads
from dispatchlab.sim.policy_api import View
from dispatchlab.sim.records import NONE

# PyVRP works in integers, and its penalty for one unit of a violation must outweigh a job's prize.
_MAX_DISTANCE = 2000
_PRIZE = 10 * _MAX_DISTANCE
_MIN_CAPACITY_UNITS = 10_000
_HORIZON_S = 30 * 86400.0
# At the default of 500, the penalties would hardly change within so short a search.
_PENALTIES = pyvrp.PenaltyParams(solutions_between_updates=20)
# An iteration takes a fifth of the time that it does at the defaults of 50 and 25, for routes as short.
_NEIGHBOURHOOD = NeighbourhoodParams(num_neighbours=20)
_PERTURBATION = PerturbationParams(1, 10)
_RELOAD = pyvrp.Activity(pyvrp.ActivityType.DEPOT, 0)


class WorkPeriod(NamedTuple):
    """An interval in which a vehicle can make trips from its depot."""

    vehicle: int
    start_s: float
    end_s: float
    drive_s: float = 0.0  # To the depot, before `start_s`, if no plan takes it there.


class Trip(NamedTuple):
    """Jobs that are loaded together, in order of delivery."""

    jobs: list[int]
    start_s: float  # The earliest start at the depot that adds no waiting.
    slack_s: float  # How much later it may start.


type Routes = Mapping[WorkPeriod, Sequence[Trip]]


class DistanceCache:
    """The distances on `network` between the nodes of the latest problem that had a new node."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._nodes = np.empty(0, int)
        self._distances_m = np.empty((0, 0))

    def get_distances_m(self, nodes: Array) -> Array:
        """Return the matrix of distances between `nodes`, which are sorted."""
        is_known = np.isin(nodes, self._nodes)
        indices = np.searchsorted(self._nodes, nodes[is_known])
        distances_m = np.empty((len(nodes), len(nodes)))
        distances_m[np.ix_(is_known, is_known)] = self._distances_m[np.ix_(indices, indices)]
        if not is_known.all():
            distances_m[~is_known] = self._network.distance_m(nodes[~is_known, None], nodes)
            distances_m[np.ix_(is_known, ~is_known)] = self._network.distance_m(
                nodes[is_known, None], nodes[~is_known]
            )
            self._nodes = nodes
            self._distances_m = distances_m
        return distances_m


class DepotProblem:
    """The routing of jobs from one origin. A job that fits nowhere is left out."""

    def __init__(
        self,
        view: View,
        job_indices: Array,
        periods: list[WorkPeriod],
        distances: DistanceCache,
        margin_s: float,
    ) -> None:
        """Model `job_indices` of `view` for vehicles in `periods`, to end `margin_s` before each due time.

        `distances` supplies the cost of each drive.
        """
        self._job_indices = job_indices
        self._periods = periods
        self._now_s = view.now_s
        jobs = view.jobs[job_indices]
        vehicles = view.vehicles[[period.vehicle for period in periods]]
        nodes, locations = np.unique(np.append(jobs["origin"][0], jobs["destination"]), return_inverse=True)
        depot = int(locations[0])

        # Stops at one node share a set-up, so it is part of each drive to that node.
        setup_s = np.zeros(len(nodes))
        np.maximum.at(setup_s, locations[1:], jobs["dropoff_approach_s"])
        setup_s[depot] = 0
        pace = _find_slowest_pace(view, min(jobs["due_s"].max(), max(period.end_s for period in periods)))
        drive_s = view.network.get_base_time_s(nodes[:, None], nodes) * pace
        slowness, profiles = np.unique(vehicles["slowness"], return_inverse=True)
        durations = [np.ceil(drive_s * factor + setup_s).astype(np.int64) for factor in slowness]
        for matrix in durations:
            np.fill_diagonal(matrix, 0)
        distances_m = distances.get_distances_m(nodes)
        costs = np.rint(distances_m * _MAX_DISTANCE / max(distances_m.max(), 1)).astype(np.int64)

        loads, capacities = _scale_loads(jobs, vehicles)
        reload_s = jobs["pickup_approach_s"].max()
        # A delivery by this time implies a pickup within its window.
        pickup_limit_s = jobs["pickup_by_s"] + jobs["loading_s"] + durations[0][depot, locations[1:]]
        earliest_s = np.ceil(self._to_relative_s(jobs["dropoff_from_s"]))
        latest_s = self._to_relative_s(np.minimum(jobs["due_s"] - margin_s, pickup_limit_s))
        release_s = np.ceil(self._to_relative_s(jobs["ready_s"] - reload_s))
        clients = [
            pyvrp.Client(
                int(locations[index + 1]),
                delivery=loads[index].tolist(),
                service_duration=math.ceil(jobs["unloading_s"][index]),
                tw_early=int(earliest_s[index]),
                tw_late=int(max(latest_s[index], earliest_s[index], release_s[index])),
                release_time=int(release_s[index]),
                prize=_PRIZE,
                required=False,
            )
            for index in range(len(jobs))
        ]
        vehicle_types = [
            pyvrp.VehicleType(
                capacity=capacity.tolist(),
                tw_early=int(start_s),
                tw_late=int(max(start_s, end_s)),
                profile=int(profile),
                reload_depots=[0],
            )
            for capacity, profile, start_s, end_s in zip(
                capacities,
                profiles,
                np.ceil(self._to_relative_s(np.array([period.start_s for period in periods]))),
                self._to_relative_s(np.array([period.end_s for period in periods])),
                strict=True,
            )
        ]
        self._data = pyvrp.ProblemData(
            [pyvrp.Location(view.network.lon.item(node), view.network.lat.item(node)) for node in nodes],
            clients,
            [pyvrp.Depot(depot, service_duration=math.ceil(reload_s + _bound_loading_s(jobs, vehicles)))],
            vehicle_types,
            [costs] * len(durations),
            durations,
        )

    def _to_relative_s(self, times_s: Array) -> Array:
        return np.asarray((times_s - self._now_s).clip(0, _HORIZON_S))

    def solve(self, previous_routes: Routes, iteration_count: int, seed: int) -> Routes:
        """Return feasible routes, after a search of `iteration_count` iterations with `seed`.

        It starts from those of `previous_routes` that are still feasible. If any is not, it is longer.
        """
        restored = self._restore_routes(previous_routes)
        iteration_count += sum(route.num_clients() for route in restored if not route.is_feasible())
        routes = self._append_unplanned([route for route in restored if route.is_feasible()])
        if iteration_count:
            initial = pyvrp.Solution(self._data, routes)
            parameters = pyvrp.SolveParams(
                penalty=_PENALTIES, neighbourhood=_NEIGHBOURHOOD, perturbation=_PERTURBATION
            )
            with warnings.catch_warnings(action="ignore", category=PenaltyBoundWarning):
                result = pyvrp.solve(
                    self._data,
                    MaxIterations(iteration_count),
                    seed,
                    False,
                    params=parameters,
                    initial_solution=initial,
                )
            routes = self._append_unplanned(result.best.routes())
        return {self._periods[route.vehicle_type()]: self._list_trips(route) for route in routes}

    def _restore_routes(self, previous_routes: Routes) -> list[pyvrp.Route]:
        """Return the trips of `previous_routes` with only this problem's jobs, in this problem's periods."""
        clients = {job_index: client for client, job_index in enumerate(self._job_indices.tolist())}
        activities: dict[int, list[pyvrp.Activity]] = defaultdict(list)
        for previous_period, trips in previous_routes.items():
            for trip in trips:
                visits = [_make_visit(clients[job_index]) for job_index in trip.jobs if job_index in clients]
                vehicle_types = [
                    index
                    for index, period in enumerate(self._periods)
                    if period.vehicle == previous_period.vehicle and trip.start_s < period.end_s
                ]
                if visits and vehicle_types:
                    activities[vehicle_types[0]] += [_RELOAD, *visits]
        return [
            pyvrp.Route(self._data, steps[1:], vehicle_type) for vehicle_type, steps in activities.items()
        ]

    def _append_unplanned(self, routes: list[pyvrp.Route]) -> list[pyvrp.Route]:
        """Return `routes` with each unplanned job at the end of the first route that stays feasible.

        PyVRP's own insertion adds no reload, so it can leave out a job that needs a further trip.
        """
        by_type = {route.vehicle_type(): route for route in routes}
        activities = {
            vehicle_type: list[pyvrp.Activity](route)[1:-1] for vehicle_type, route in by_type.items()
        }
        for visit in pyvrp.Solution(self._data, routes).unplanned():
            for ending, vehicle_type in product(([visit], [_RELOAD, visit]), range(len(self._periods))):
                steps = [*activities[vehicle_type], *ending] if vehicle_type in activities else [visit]
                if (route := pyvrp.Route(self._data, steps, vehicle_type)).is_feasible():
                    by_type[vehicle_type] = route
                    activities[vehicle_type] = steps
                    break
        return list(by_type.values())

    def _list_trips(self, route: pyvrp.Route) -> list[Trip]:
        trips = []
        for activity in route.schedule():
            if activity.is_depot():
                trips.append(Trip([], self._now_s + activity.start_time, route.slack()))
            else:
                trips[-1].jobs.append(self._job_indices.item(activity.idx))
        return [trip for trip in trips if trip.jobs]


def _make_visit(client: int) -> pyvrp.Activity:
    return pyvrp.Activity(pyvrp.ActivityType.CLIENT, client)


def _find_slowest_pace(view: View, end_s: float) -> float:
    """Return the greatest pace of the network of `view` in the hours from now to `end_s`."""
    pace = view.network.router.pace
    end_s = min(max(end_s, view.now_s), view.now_s + _HORIZON_S)
    hours = np.arange(math.floor(view.now_s / 3600), math.floor(end_s / 3600) + 1)
    return float(pace.take(hours, mode="wrap").max())


def _scale_loads(jobs: Array, vehicles: Array) -> tuple[Array, Array]:
    """Return the sizes of `jobs` and the capacities of `vehicles` as integers, in the dimensions in use.

    Each type of vehicle that a job needs is a further dimension, which only that type has capacity in.
    """
    kinds = np.setdiff1d(jobs["needs"], [NONE])
    loads = np.hstack([stack_loads(jobs, "size"), jobs["needs"][:, None] == kinds])
    capacities = np.hstack(
        [stack_loads(vehicles, "capacity"), (vehicles["kind"][:, None] == kinds) * len(jobs)]
    )
    is_used = loads.any(axis=0)
    loads = loads[:, is_used]
    capacities = capacities[:, is_used]
    # A power of ten keeps decimal sizes exact.
    scales = 10 ** np.ceil(np.log10(_MIN_CAPACITY_UNITS / np.vstack([loads, capacities]).max(axis=0)))
    return np.ceil((loads * scales).round(7)).astype(int), np.floor((capacities * scales).round(7)).astype(
        int
    )


def _bound_loading_s(jobs: Array, vehicles: Array) -> float:
    """Return an upper bound on the time to load any of `vehicles` with some of `jobs`."""
    bound_s = jobs["loading_s"].sum()
    for sizes, capacity in zip(
        stack_loads(jobs, "size").T, stack_loads(vehicles, "capacity").max(axis=0), strict=True
    ):
        if sizes.all():
            bound_s = min(bound_s, (jobs["loading_s"] / sizes).max() * capacity)
    return float(bound_s)
