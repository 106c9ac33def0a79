"""The platform's records of each truck and site. Policies read them as `view.notices`."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from dispatchlab.roads.geometry import compute_distance_m
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.sim.inputs import Inputs
from dispatchlab.sim.platform_state import PlatformState
from dispatchlab.sim.random_streams import mix_keys
from dispatchlab.sim.records import get_departure_nodes

TYPICAL_WAYBILL_COUNT = 60
_AREA_COUNT = 8
_HOME_LANE_WEIGHT = 8.0  # The relative frequency of a lane with one end in the truck's home area.
_RATING_WINDOW = 30

# The truck-push paper's categories. It gives no thresholds, so these are ours.
_CATEGORY_BINS: dict[str, tuple[str, list[float], list[str]]] = {
    "waybills": ("waybill_count", [40, 100], ["few", "medium", "many"]),
    "return_trip": ("homeward_share", [0.5], ["no", "yes"]),
    "familiarity": ("lane_trips", [2, 8], ["unfamiliar", "somewhat", "familiar"]),
    "stars": ("mean_stars", [3.5, 4.5], ["3 or fewer", "4", "5"]),
}


class Profiles(NamedTuple):
    """The features of (truck, job) pairs."""

    waybill_count: Array
    lane_trips: Array
    mean_stars: Array
    homeward_share: Array  # The fraction of the load's drive that takes the truck towards its home.
    empty_drive_s: Array  # From where its plan ends to the pickup.

    def encode_categories(self) -> Array:
        """Return one integer for each pair's combination of categories."""
        bin_indices = [
            np.digitize(getattr(self, field), edges) for field, edges, _ in _CATEGORY_BINS.values()
        ]
        return np.asarray(
            np.ravel_multi_index(bin_indices, [len(names) for *_, names in _CATEGORY_BINS.values()])
        )

    def table(self) -> pd.DataFrame:
        """Return a row for each pair, with its categories and numeric features."""
        categories = {
            name: np.array(names)[np.digitize(getattr(self, field), edges)]
            for name, (field, edges, names) in _CATEGORY_BINS.items()
        }
        return pd.DataFrame(categories | self._asdict())


class TruckHistory:
    """Truck records, which start from a synthetic history and are updated by each delivery.

    A lane is an unordered pair of areas.
    """

    def __init__(
        self, inputs: Inputs, platform: PlatformState, quality: Array, docks: Array, first_job: Array
    ) -> None:
        """Generate records for the fleet of `inputs`, with ratings near each truck's `quality`.

        `platform` supplies the jobs and vehicles, and `docks` is each node's dock count. `first_job` has the
        first part of each job's load.
        """
        streams = inputs.streams
        trucks = np.arange(len(quality))
        self._platform = platform
        self._network = inputs.network
        self.docks = docks
        """The dock count of each node."""
        self.first_job = first_job
        """For each job, the index of the first job of its load."""
        self.pushed: dict[int, set[int]] = defaultdict(set)
        """The trucks that have been pushed for each load, keyed by the index of its first job."""
        self.home = inputs.fleet.start_nodes
        self.area = _assign_areas(inputs.network)
        self.waybills = np.rint(TYPICAL_WAYBILL_COUNT * np.exp(streams.normal("waybills", trucks)))
        rating_noise = streams.normal("stars", trucks) * 0.6 / np.sqrt(self.waybills.clip(1, _RATING_WINDOW))
        self.stars = (quality + rating_noise).clip(1, 5)

        area_pairs = np.triu_indices(_AREA_COUNT)
        self._lanes = np.zeros((_AREA_COUNT, _AREA_COUNT), int)
        self._lanes[area_pairs] = self._lanes[area_pairs[::-1]] = lanes = np.arange(len(area_pairs[0]))
        is_home_lane = (self.area[self.home][:, None, None] == np.array(area_pairs)).any(axis=1)
        lane_weights = np.exp(streams.normal("lanes", mix_keys(trucks[:, None], lanes))) * np.where(
            is_home_lane, _HOME_LANE_WEIGHT, 1
        )
        self.lane_trips = np.rint(
            self.waybills[:, None] * lane_weights / lane_weights.sum(axis=1, keepdims=True)
        )

    def get_lane_index(self, jobs: Array | int) -> Array:
        """Return the lane index of each of `jobs`."""
        areas = (self.area[self._platform.jobs[end][jobs]] for end in ("origin", "destination"))
        return np.asarray(self._lanes[tuple(areas)])

    def profiles(self, trucks: Array, jobs: Array) -> Profiles:
        """Return the features of each of `trucks` for the job at the same position in `jobs`."""
        platform = self._platform
        get_time_s = self._network.get_base_time_s
        origin = platform.jobs["origin"][jobs]
        destination = platform.jobs["destination"][jobs]
        home = self.home[trucks]
        gain_s = get_time_s(origin, home) - get_time_s(destination, home)
        return Profiles(
            self.waybills[trucks],
            self.lane_trips[trucks, self.get_lane_index(jobs)],
            self.stars[trucks],
            (gain_s / np.maximum(platform.jobs["direct_base_s"][jobs], 1)).clip(0, 1),
            get_time_s(get_departure_nodes(platform.vehicles[trucks]), origin)
            * self._network.router.pace.mean(),
        )

    def record_delivery(self, truck_index: int, job_index: int, rating: float) -> None:
        """Update the record of `truck_index` with its delivery of `job_index`, which was rated `rating`."""
        self.waybills[truck_index] += 1
        self.lane_trips[truck_index, self.get_lane_index(job_index)] += 1
        self.stars[truck_index] += (rating - self.stars[truck_index]) / min(
            self.waybills[truck_index], _RATING_WINDOW
        )


def _assign_areas(network: Network) -> Array:
    """Return each node's nearest centre, from farthest-point sampling of `network`.

    On a regional map, the centres are its towns.
    """
    distances_m = [compute_distance_m(network.points, network.points[0])]
    while len(distances_m) < _AREA_COUNT:
        distances_m.append(
            compute_distance_m(network.points, network.points[np.min(distances_m, axis=0).argmax()])
        )
    return np.asarray(np.argmin(distances_m, axis=0))
