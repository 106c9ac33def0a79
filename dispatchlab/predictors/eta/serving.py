"""ETA predictors for a simulation: a trained model updated from observed traffic, and the oracle."""

import math
from typing import NamedTuple

import numpy as np

from dispatchlab.predictors.eta.drives import DEPARTURE, Drives, get_periods, project_to_map_km
from dispatchlab.predictors.eta.features import estimate_conditions
from dispatchlab.predictors.eta.models import EtaModel, Predict
from dispatchlab.roads.network import Network
from dispatchlab.roads.paths import Routes
from dispatchlab.roads.routing import Router, find_route
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel, specialise_kernel
from dispatchlab.runtime.pinned import pin_tuple
from dispatchlab.runtime.settings import DAY_S
from dispatchlab.sim.policy_api import View
from dispatchlab.sim.records import EDGE_OBSERVATION, LEG
from dispatchlab.sim.traffic import SLOT_S, Traffic, compute_true_times_s, get_slot

REFRESH_S = 300.0
_DECAY_TIME_S = 900.0


class RecentSpeeds:
    """The fleet's observations of each road, with exponentially decaying weights."""

    def __init__(self) -> None:
        self._recent: Array | float = 0.0
        self._total: Array | float = 0.0
        self._updated_s = -math.inf

    def update_observations(self, view: View) -> Array:
        """Add the new observations in `view`, and return an EDGE_OBSERVATION record for each edge."""
        total = view.board.edge_observations.view(float).copy()
        self._recent = (
            self._recent * math.exp((self._updated_s - view.now_s) / _DECAY_TIME_S) + total - self._total
        )
        self._total = total
        self._updated_s = view.now_s
        return np.asarray(self._recent).view(EDGE_OBSERVATION)


class EtaContext(NamedTuple):
    """The model inputs of a simulation's drives other than their end points."""

    slot_week_s: Array  # The local time of the week at which each of the traffic's slots starts.
    drivers: Array  # The model's driver id for each vehicle.
    weather: Array  # The model's weather id for each traffic slot since midnight.


class DriveBuilder:
    """Converts LEG records on `network` to drives in `context`. A result is valid until the next call."""

    def __init__(self, network: Network, context: EtaContext) -> None:
        assert network.streets is not None
        self._fixed_arguments = (
            pin_tuple(network.router),
            project_to_map_km(network.streets, network.lon, network.lat),
            context,
        )
        self._buffer = _allocate_buffer(256, 4 * len(network))
        self._build_drives = specialise_kernel(
            _fill_drives, *self._fixed_arguments, np.empty(0, LEG), self._buffer
        )

    def __call__(self, legs: Array) -> Drives:
        while not self._build_drives(*self._fixed_arguments, legs, self._buffer):
            self._buffer = _allocate_buffer(
                max(len(legs), len(self._buffer.departures)), 2 * len(self._buffer.routes.edges)
            )
        edges, start = self._buffer.routes
        leg_count = len(legs)
        return Drives(
            Routes(edges[: start.item(leg_count)], start[: leg_count + 1]),
            self._buffer.departures[:leg_count],
        )


def _allocate_buffer(drive_count: int, edge_count: int) -> Drives:
    return Drives(
        Routes(np.empty(edge_count, np.int32), np.zeros(drive_count + 1, int)),
        np.zeros(drive_count, DEPARTURE),
    )


@inline_kernel
def _get_week_s(slot_week_s: Array, elapsed_s: float) -> float:
    slot = get_slot(elapsed_s, len(slot_week_s))
    week_s: float = slot_week_s[slot] + (elapsed_s - slot * SLOT_S)
    return week_s % (7 * DAY_S)


@kernel
def _fill_drives(router: Router, nodes_km: Array, context: EtaContext, legs: Array, buffer: Drives) -> bool:
    """Write the drives of `legs` to `buffer`. Return False if `buffer` is too small."""
    edges, start = buffer.routes
    for row in range(len(legs)):
        if len(legs) > len(buffer.departures) or len(edges) - start[row] < len(nodes_km):
            return False
        leg = legs[row]
        departure = buffer.departures[row]
        start[row + 1] = start[row] + find_route(router, leg.origin, leg.destination, edges[start[row] :])
        departure.week_s = _get_week_s(context.slot_week_s, leg.depart_s)
        departure.is_pickup = leg.is_pickup
        departure.driver = context.drivers[leg.vehicle]
        departure.weather = context.weather[get_slot(leg.depart_s, len(context.weather))]
        for axis in range(2):
            departure.ends_km[axis] = nodes_km[leg.origin, axis]
            departure.ends_km[2 + axis] = nodes_km[leg.destination, axis]
    return True


class ServedEta:
    """Predicts with `model` on `network` in `context`, and updates the conditions every REFRESH_S."""

    def __init__(self, model: EtaModel, network: Network, context: EtaContext) -> None:
        self._model = model
        self._slot_week_s = context.slot_week_s
        self._build_drives = DriveBuilder(network, context)
        self._speeds = RecentSpeeds()
        self._to_median = float(model.arrays["to_median"])
        self._predict: Predict
        self._next_refresh_s = -math.inf

    def travel_s(self, view: View, legs: Array) -> Array:
        if view.now_s >= self._next_refresh_s:
            self._refresh(view)
        return np.asarray(self._predict(self._build_drives(legs)) * self._to_median * legs["slowness"])

    def _observe_links(self, view: View) -> Array:
        return self._speeds.update_observations(view)

    def _refresh(self, view: View) -> None:
        model = self._model
        period = get_periods(self._slot_week_s.take([int(view.now_s // SLOT_S)], mode="clip"))[0]
        self._predict = model.update(
            estimate_conditions(model.links, model.times, self._observe_links(view), period)
        )
        self._next_refresh_s = (view.now_s // REFRESH_S + 1) * REFRESH_S


class OracleEta(NamedTuple):
    """Predicts from the true traffic. It is exact for a drive that departs at its expected time."""

    traffic: Traffic

    def travel_s(self, view: View, legs: Array) -> Array:
        return compute_true_times_s(view.network, self.traffic, legs)
