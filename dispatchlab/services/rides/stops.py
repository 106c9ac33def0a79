"""Stops that riders walk to: their settings, their nodes, and those in range of each request."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from dispatchlab.inputs.settings import NetworkSettings
from dispatchlab.io.setting_types import SourceOrDirectory
from dispatchlab.io.stop_table import read_stop_points
from dispatchlab.roads.network import OFF_MAP, Network
from dispatchlab.roads.walks import WalkFinder, create_grid_points
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import Amount, Positive, Settings
from dispatchlab.sim.inputs import Cutoff
from dispatchlab.sim.records import REJECTED
from dispatchlab.sim.walking import STOP_OPTION, WALK, Walking

WHEELCHAIRS = "wheelchairs"  # The load dimension whose riders are served at the door.
NO_STOP_REASON = "no stop in walking range"
SAME_STOP_REASON = "both ends have the same only stop"
_FILE_KEY = "rides.stops.file"
_DEFAULT_SPACING_M = 250.0
_MAX_OPTIONS = 16  # For each door. It bounds the search where stops are dense.


class StopSettings(Settings):
    file: SourceOrDirectory | None = None
    spacing_m: Annotated[Positive, Field(ge=50, le=10_000)] | None = None
    max_walk_m: Annotated[Amount, Field(le=5000)] = 400
    walk_speed_kph: Annotated[Positive, Field(ge=0.5, le=30)] = 4.8
    walk_weight: Annotated[Amount, Field(le=1000)] = 0.5

    @property
    def generated_spacing_m(self) -> float:
        """The spacing of the stops that are generated if there is no `file`."""
        return self.spacing_m or _DEFAULT_SPACING_M

    @model_validator(mode="after")
    def _check_single_source(self) -> Self:
        if self.file is not None and self.spacing_m is not None:
            raise ValueError("it has both 'file' and 'spacing_m'. Keep one")
        return self


def list_stop_points(settings: StopSettings, lon: Array, lat: Array) -> tuple[Array, Array]:
    """Return the stops of `settings` for a network with no map, whose addresses are at `lon` and `lat`."""
    if settings.file is None:
        return create_grid_points(lon, lat, settings.generated_spacing_m)
    stop_lon, stop_lat = read_stop_points(settings.file, _FILE_KEY)
    points = np.unique(stop_lon + 1j * stop_lat)
    return points.real, points.imag


class StopPlan(NamedTuple):
    """The walking of one run, and the cutoffs that reject the requests which have no pair of stops."""

    walking: Walking
    cutoffs: tuple[Cutoff, ...]


@dataclass(frozen=True, eq=False)
class StopIndex:
    """The stops in walking range of each node: those of node n are `options[start[n] : start[n + 1]]`."""

    settings: StopSettings
    nodes: Array
    off_map_count: int  # The rows of the table that are too far from the map.
    start: Array
    options: Array

    @classmethod
    def build(cls, settings: StopSettings, network: Network, network_settings: NetworkSettings) -> Self:
        """Read or generate the stops of `settings` on `network`, which `network_settings` describes."""
        finder = WalkFinder(network, network_settings.circuity)
        off_map_count = 0
        if network.address_nodes is not None:
            nodes = np.setdiff1d(np.arange(len(network)), network.address_nodes)
        elif settings.file is None:
            nodes = finder.select_spaced_nodes(settings.generated_spacing_m)
        else:
            lon, lat = read_stop_points(settings.file, _FILE_KEY)
            nodes = network.snap_points(lon, lat, network_settings.max_snap_m)
            off_map_count = int((nodes == OFF_MAP).sum())
            nodes = np.unique(nodes[nodes != OFF_MAP])
        walks = [finder.find_walks(node, settings.max_walk_m) for node in nodes.tolist()]
        door_counts = [len(doors) for doors, _ in walks]
        # With no map, each stop is a node of its own.
        if sum(door_counts) <= len(nodes) * (network.address_nodes is not None and settings.file is not None):
            raise InputError(
                f"{_FILE_KEY} has no stop near the map or the requests. "
                "Check that it covers their area, and that its longitudes and latitudes are not swapped."
            )
        doors, walk_m = map(np.concatenate, zip(*walks, strict=True))
        order = np.lexsort((walk_m, doors))
        rank = np.arange(len(order)) - np.searchsorted(doors[order], doors[order])
        order = order[rank < _MAX_OPTIONS]
        options = np.empty(len(order), STOP_OPTION)
        options["node"] = np.repeat(nodes, door_counts)[order]
        options["walk_m"] = walk_m[order]
        options["walk_s"] = walk_m[order] * 3.6 / settings.walk_speed_kph
        start = np.searchsorted(doors[order], np.arange(len(network) + 1))
        return cls(settings, nodes, off_map_count, start, options)

    def plan_walks(self, jobs: Array, is_served_at_door: Array) -> StopPlan:
        """Return the stops that each of the door-to-door `jobs` may use, unless `is_served_at_door`."""
        walks = np.zeros(len(jobs), WALK)
        for field in ("origin", "destination", "ready_s", "dropoff_by_s"):
            walks[field] = jobs[field]
        for end, doors in (("pickup", jobs["origin"]), ("dropoff", jobs["destination"])):
            walks[f"first_{end}"] = self.start[doors]
            walks[f"end_{end}"] = self.start[doors + 1]
        option_counts = np.diff(self.start)[[jobs["origin"], jobs["destination"]]]
        nodes = np.append(self.options["node"], OFF_MAP)
        is_same_stop = nodes[walks["first_pickup"]] == nodes[walks["first_dropoff"]]
        rejections = {
            NO_STOP_REASON: (option_counts == 0).any(axis=0) & ~is_served_at_door,
            SAME_STOP_REASON: (option_counts == 1).all(axis=0) & is_same_stop & ~is_served_at_door,
        }
        walks["uses_stops"] = walks["may_change_stops"] = True
        walks[is_served_at_door | np.logical_or(*rejections.values())] = 0
        before_opening_s = np.nextafter(jobs["open_s"], -np.inf)  # So that no policy sees the job.
        cutoffs = tuple(
            Cutoff(np.where(is_rejected, before_opening_s, np.inf), REJECTED, reason)
            for reason, is_rejected in rejections.items()
        )
        return StopPlan(Walking(walks, self.options, float(self.settings.walk_weight)), cutoffs)

    def describe(self) -> str:
        """Return a description of the stops and of the walks to them, for a report."""
        settings = self.settings
        source = f"generated {settings.generated_spacing_m:g} m apart" if settings.file is None else "listed"
        off_map = f", and {self.off_map_count:,} more are too far from the map" * bool(self.off_map_count)
        return (
            f"{len(self.nodes):,} {source}{off_map}; riders walk up to {settings.max_walk_m:g} m at each "
            f"end, at {settings.walk_speed_kph:g} km/h"
        )
