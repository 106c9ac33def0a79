"""Dial-a-ride instances in Cordeau's format. A unit of time is a minute, and of distance a kilometre."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dispatchlab.inputs.fleet.builder import Roster
from dispatchlab.inputs.time_span import Span
from dispatchlab.inputs.trips import Trips
from dispatchlab.io.file_content import read_utf8
from dispatchlab.io.timestamps import UNDATED
from dispatchlab.roads.building import build_planar_network
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.sim.inputs import Window
from dispatchlab.sim.random_streams import RandomStreams, mix_keys
from dispatchlab.sim.shifts import merge_shifts

_MAX_VALUE = 100_000  # In any field.


class CordeauInstance(NamedTuple):
    """The fleet of an instance, and the JOB fields that replace those from the scenario's riders."""

    roster: Roster
    capacity: float
    limits: dict[str, Array]


@dataclass(frozen=True, eq=False)
class FixedDemand:
    """The same `trips` in every replication."""

    span: Span
    trips: Trips

    def draw(self, settings: Any, network: Network, streams: RandomStreams) -> Trips:
        """Return `trips`, whatever `settings`, `network` and `streams` are."""
        return self.trips


def _read_rows(path: Path) -> tuple[Array, Array]:
    """Return the first line of the file `path`, and its nodes, with the depot repeated as the last."""

    def refuse(problem: object) -> InputError:
        return InputError(
            f"rides.instance.path is {path}, in which {problem}. Give a file in Cordeau's format."
        )

    try:
        first_line, *lines = read_utf8(path)[0].decode().strip().splitlines() or [""]
        header = np.array(first_line.split(), float)
        nodes = np.array([line.split() for line in lines if line.strip()], float)
    except ValueError:
        raise refuse("a line has text, or not as many numbers as the others") from None
    if len(header) != 5 or not ((header >= 1) & (header <= _MAX_VALUE)).all():
        raise refuse("the first line is not vehicles, nodes, route duration, capacity and ride time")
    if nodes.ndim != 2 or nodes.shape[1] != 7 or len(nodes) < 3 or not (np.abs(nodes) <= _MAX_VALUE).all():
        raise refuse("the nodes are not id, x, y, service time, load, earliest and latest start")
    request_count = (len(nodes) - 1) // 2
    # Some publishers count requests in the first line, and others their nodes.
    if header[1] not in (request_count, 2 * request_count) or (nodes[:, 0] != np.arange(len(nodes))).any():
        raise refuse(f"the ids of the {len(nodes)} nodes do not run from 0 to {header[1]:g}")
    nodes = np.vstack([nodes, nodes[0]])[: 2 * request_count + 2]
    pickups, dropoffs = np.split(nodes[1:-1], 2)
    is_invalid = (pickups[:, 4] <= 0) | (pickups[:, 4] != -dropoffs[:, 4])
    if is_invalid.any():
        raise refuse(f"the load of pickup {is_invalid.argmax() + 1} is not undone by its drop-off")
    is_invalid = (nodes[:, 3] < 0) | (nodes[:, 5] < 0) | (nodes[:, 5] > nodes[:, 6])
    if is_invalid.any():
        raise refuse(
            f"node {is_invalid.argmax()} has a negative time, or a window that ends before it starts"
        )
    return header, nodes


def read_cordeau(path: Path, drain_s: float) -> tuple[Network, FixedDemand, CordeauInstance]:
    """Read the instance in the file `path`. Its last shift is followed by a drain of `drain_s`."""
    (vehicle_count, _, route_min, capacity, ride_min), rows = _read_rows(path)
    east_m, north_m = 1000 * rows[:-1, 1:3].T
    network = build_planar_network(np.arange(len(east_m)), east_m, north_m, 1000, rounds_up=False)
    nodes = np.argsort(network.node_ids)
    depot = nodes[0]
    origins, destinations = np.split(nodes[1:], 2)
    service_s, _, earliest_s, latest_s = 60 * rows[:, 3:].T
    loading_s, unloading_s = np.split(service_s[1:-1], 2)
    pickup_from_s, dropoff_from_s = np.split(earliest_s[1:-1], 2)
    pickup_by_s, dropoff_by_s = np.split(latest_s[1:-1], 2)

    # Each window is narrowed to what the other end's window and the ride limit leave.
    direct_s = network.travel_s(origins, destinations, 0.0)
    ready_s = np.maximum(np.maximum(pickup_from_s, earliest_s[0]), dropoff_from_s - 60 * ride_min - loading_s)
    limits = {
        "pickup_by_s": np.minimum(pickup_by_s, dropoff_by_s - direct_s - loading_s),
        "dropoff_from_s": dropoff_from_s,
        "dropoff_by_s": np.minimum(dropoff_by_s, pickup_by_s + loading_s + 60 * ride_min),
        "max_detour_s": 60 * ride_min - direct_s,
        "loading_s": loading_s,
        "unloading_s": unloading_s,
    }

    # A shift is as long as the longest route. If requests outlast that, the shifts start at even intervals.
    dropoff_s = np.maximum(dropoff_from_s, ready_s + loading_s + direct_s)
    return_s = dropoff_s + unloading_s + network.travel_s(destinations, depot, 0.0)
    last_start_s = max(earliest_s[0], min(return_s.max(), latest_s[-1]) - 60 * route_min)
    vehicles = np.arange(int(vehicle_count))
    starts_s = np.linspace(earliest_s[0], last_start_s, len(vehicles))
    ends_s = np.minimum(starts_s + 60 * route_min, latest_s[-1])
    roster = Roster(
        vehicles,
        np.full(len(vehicles), "vehicle"),
        np.full(len(vehicles), depot),
        merge_shifts(vehicles, starts_s, ends_s),
    )
    ids = np.arange(1, len(origins) + 1)
    trips = Trips(ids, mix_keys(ids, 0), origins, destinations, rows[ids, 4], np.zeros(len(ids)), ready_s)
    end_s = max(ends_s.max(), ready_s.max() + 1)
    span = Span(UNDATED, Window(0.0, 0.0, end_s, end_s + drain_s))
    return network, FixedDemand(span, trips), CordeauInstance(roster, capacity, limits)
