"""Rebalancing of parked vehicles toward forecast demand. It runs beside any dispatch policy.

One kernel call sums demand and supply by zone, takes the moves that `coverage` selects, and gives each a
vehicle and a node.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from dispatchlab.policies.coverage import (
    CoverageModel,
    MoveValuation,
    create_coverage_model,
    initialise_coverage,
    select_move,
)
from dispatchlab.roads.routing import get_pace
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel, specialise_kernel
from dispatchlab.runtime.pinned import pin_tuple
from dispatchlab.runtime.settings import HOUR_S, Duration, Period, Settings
from dispatchlab.sim.policy_api import Decisions, View
from dispatchlab.sim.records import NONE

# Demand is scaled down to this many requests for each free vehicle. Otherwise every zone would need all of
# its vehicles at a peak, and any difference in demand would justify any drive.
_MAX_REQUESTS_PER_VEHICLE = 0.8
# Whatever the forecast rate, an hour of idleness is valued as this many expected requests for each vehicle.
_IDLE_REQUESTS_PER_VEHICLE = 0.5
_MIN_IDLE_GAIN_REQUESTS = 0.5  # Of the requests so far. Idleness justifies no move to a smaller demand share.
_MIN_DEMAND_FRACTION = 1e-5  # A zone with less is treated as having none.
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class Rebalancing(Settings):
    every: Period = 120
    horizon: Period = 600
    worth: Duration = 3600
    zones: Annotated[int, Field(ge=1, le=1024)] = 128


class _Workspace(NamedTuple):
    horizon_s: float
    worth_s: float
    pace: Array
    vehicles: Array
    model: CoverageModel
    zone_of_node: Array
    first_node: Array  # Zone z has the nodes from first_node[z] to first_node[z + 1].
    quantile: Array  # By zone: the quantile of its demand at which its last target node was.
    first_parked: Array  # By zone: the head of a linked list of its movable vehicles.
    next_parked: Array  # By vehicle.
    moves: Array  # (vehicle, node) rows.


class Rebalancer:
    """Moves parked vehicles between zones, according to `settings`."""

    wake_s = -math.inf

    def __init__(self, settings: Rebalancing) -> None:
        self.every = settings.every
        self._settings = settings
        self._workspace: _Workspace | None = None

    def decide(self, view: View) -> Decisions | None:
        if self._workspace is None:
            self._workspace = self._create_workspace(view)
        horizon_s = self._settings.horizon
        forecast = view.predictors.demand
        departures = net_demand = forecast.expected_jobs(view, horizon_s)
        if hasattr(forecast, "expected_arrivals"):
            net_demand = departures - forecast.expected_arrivals(view, horizon_s)
        move_count = self._plan_moves(self._workspace, departures, net_demand, view.job_count, view.now_s)
        # With no event, demand and supply change too slowly to need a decision within the horizon.
        self.wake_s = view.now_s + (0 if move_count else horizon_s)
        return Decisions(moves=self._moves[:move_count]) if move_count else None

    def _create_workspace(self, view: View) -> _Workspace:
        network = view.network
        zones = network.create_zones(self._settings.zones)
        zone_count = len(zones.centre)
        base_s = network.get_base_time_s(zones.centre[:, None], zones.centre)
        self._moves = np.empty((len(view.vehicles), 2), np.int64)
        workspace = pin_tuple(
            _Workspace(
                horizon_s=float(self._settings.horizon),
                worth_s=float(self._settings.worth),
                pace=network.router.pace,
                vehicles=view.vehicles,
                model=create_coverage_model(base_s, float(np.median(network.router.pace))),
                zone_of_node=zones.of_node,
                first_node=np.searchsorted(zones.of_node, np.arange(zone_count + 1)),
                quantile=np.zeros(zone_count),
                first_parked=np.empty(zone_count, np.int64),
                next_parked=np.empty(len(view.vehicles), np.int64),
                moves=self._moves,
            )
        )
        self._plan_moves = specialise_kernel(_plan_moves, workspace, np.empty(0), np.empty(0), 0, 0.0)
        return workspace


@kernel
def _plan_moves(
    workspace: _Workspace, departures: Array, net_demand: Array, job_count: int, now_s: float
) -> int:
    """Write the moves to `workspace.moves`, and return their count.

    `departures` and `net_demand` are by node. `job_count` bounds the forecast, so that the first few requests
    do not attract the whole fleet.
    """
    model = workspace.model
    supply_count = _collect_supply(workspace, now_s)
    expected_count = _collect_demand(workspace, net_demand)
    request_count = max(job_count, 1)
    idle_request_count = _IDLE_REQUESTS_PER_VEHICLE * min(supply_count, request_count)
    for zone in range(len(model.demand)):
        model.idle_value_s[zone] *= idle_request_count
    valuation = MoveValuation(
        workspace.worth_s * min(expected_count, _MAX_REQUESTS_PER_VEHICLE * supply_count, request_count),
        _MIN_IDLE_GAIN_REQUESTS / request_count,
        get_pace(workspace.pace, now_s),
    )
    initialise_coverage(model)
    move_count = 0
    while True:
        source, target = select_move(model, valuation)
        if source == NONE:
            return move_count
        vehicle_index = workspace.first_parked[source]
        workspace.first_parked[source] = workspace.next_parked[vehicle_index]
        if workspace.first_parked[source] == NONE:
            model.priority[source] = 0.0
        workspace.moves[move_count, 0] = vehicle_index
        workspace.moves[move_count, 1] = select_target_node(workspace, departures, target)
        move_count += 1


@inline_kernel
def _collect_supply(workspace: _Workspace, now_s: float) -> int:
    """Count the vehicles free within the horizon by zone, list the parked ones, and return the total."""
    model = workspace.model
    for zone in range(len(model.supply)):
        model.supply[zone] = model.priority[zone] = model.idle_value_s[zone] = 0.0
        workspace.first_parked[zone] = NONE
    horizon_end_s = now_s + workspace.horizon_s
    supply_count = 0
    for vehicle_index in range(len(workspace.vehicles) - 1, -1, -1):
        vehicle = workspace.vehicles[vehicle_index]
        if not (vehicle.on_shift and vehicle.free_s <= horizon_end_s < vehicle.shift_end_s):
            continue
        zone = workspace.zone_of_node[vehicle.free_node]
        model.supply[zone] += 1
        supply_count += 1
        if vehicle.target == NONE and vehicle.first_stop == NONE:
            workspace.next_parked[vehicle_index] = workspace.first_parked[zone]
            workspace.first_parked[zone] = vehicle_index
            model.priority[zone] = np.inf
            idle_s = now_s - vehicle.at_s
            if idle_s >= workspace.horizon_s:
                value_s = workspace.worth_s * max(1.0, idle_s / HOUR_S)
                model.idle_value_s[zone] = max(model.idle_value_s[zone], value_s)
    return supply_count


@inline_kernel
def sum_zone(workspace: Any, by_node: Array, zone: int) -> float:
    """Return the sum of `by_node` over `zone`, whose nodes are given by `workspace.first_node`."""
    total = 0.0
    for value in by_node[workspace.first_node[zone] : workspace.first_node[zone + 1]]:
        total += value
    return total


@inline_kernel
def _collect_demand(workspace: _Workspace, net_demand: Array) -> float:
    """Set each zone's fraction of `net_demand`, which is by node, and return the total."""
    demand = workspace.model.demand
    total = 0.0
    for zone in range(len(demand)):
        demand[zone] = max(0.0, sum_zone(workspace, net_demand, zone))
        total += demand[zone]
    for zone in range(len(demand)):
        demand[zone] = demand[zone] / total if demand[zone] > _MIN_DEMAND_FRACTION * total else 0.0
    return total


@inline_kernel
def select_target_node(workspace: Any, departures: Array, zone: int) -> int:
    """Return a node of `zone`. Successive calls follow `departures` by a low-discrepancy sequence.

    `workspace` has each zone's `first_node` and `quantile`.
    """
    workspace.quantile[zone] = (workspace.quantile[zone] + _GOLDEN_RATIO) % 1
    remaining = workspace.quantile[zone] * sum_zone(workspace, departures, zone)
    node: int = workspace.first_node[zone]
    while node + 1 < workspace.first_node[zone + 1] and remaining >= departures[node]:
        remaining -= departures[node]
        node += 1
    return node
