"""ETAs for trips that are recorded by zone: sampling their ends, and storing the zones with a model."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import shapely

from dispatchlab.inputs.demand.zones import ZoneNodes, Zoning, infer_base_times_s
from dispatchlab.io.projections import WGS84_CRS
from dispatchlab.predictors.eta.drives import Drives, RecordedDrives, project_to_map_km
from dispatchlab.predictors.eta.models import EtaModel
from dispatchlab.roads.paths import find_fastest_routes
from dispatchlab.runtime.cache import Array
from dispatchlab.sim.random_streams import RandomStreams, mix_keys

_SAMPLES_PER_PAIR = 16
_MIN_TRIPS_PER_PAIR = 3  # For a median of their durations.


class ZoneTrips(NamedTuple):
    """The zones of some drives, and the nodes that their ends may be at."""

    ends: Array  # [pickup or drop-off, drive]
    labels: Array  # By zone.
    zone_nodes: ZoneNodes

    def take(self, rows: Array) -> Self:
        """Return the drives at the indices `rows`."""
        return self._replace(ends=self.ends[:, rows])

    def locate_by_duration(self, recorded: RecordedDrives) -> RecordedDrives:
        """Return `recorded` with ends that are sampled given each drive's duration. For fitting only.

        With ends that ignore durations, a model would underestimate the effect of a route's length
        within its zones.
        """
        keys = np.arange(self.ends.shape[1])
        streams = RandomStreams(0)
        nodes = self.zone_nodes.sample_pairs(self.ends, streams, keys, {})
        base_s = self.zone_nodes.network.get_base_time_s(*nodes)
        expected_s = infer_base_times_s(base_s, recorded.duration_s, recorded.drives.departures["week_s"])
        return self._relocate(
            recorded, self.zone_nodes.sample_pairs(self.ends, streams, keys, {}, expected_s)
        )

    def predict_s(self, model: EtaModel, recorded: RecordedDrives) -> Array:
        """Return the geometric mean ETA by `model` of each of `recorded`, over nodes in its zones."""
        return self._average_over_nodes(
            lambda nodes, indices: model.predict_recorded(self._relocate(recorded, nodes, indices))
        )

    def average_lengths_m(self) -> Array:
        """Return the geometric mean length of the routes between each drive's zones."""
        network = self.zone_nodes.network
        length_m = network.router.edges["length_m"]
        return self._average_over_nodes(
            lambda nodes, indices: find_fastest_routes(network, *nodes).sum_edge_values(length_m)[indices]
        )

    def _average_over_nodes(self, compute_values: Callable[[Array, Array], Array]) -> Array:
        """Return each drive's geometric mean of `compute_values`, over samples keyed by its zones alone.

        `compute_values` takes two nodes for each distinct pair of zones, and each drive's index among those.
        """
        pairs, pair_indices = np.unique(self.ends, axis=1, return_inverse=True)
        pair_keys = mix_keys(*pd.util.hash_array(self.labels)[pairs])
        total = np.zeros(len(pair_indices))
        for sample_index in range(_SAMPLES_PER_PAIR):
            nodes = self.zone_nodes.sample_pairs(
                pairs, RandomStreams(0), mix_keys(pair_keys, sample_index), {}
            )
            total += np.log1p(compute_values(nodes, pair_indices))
        return np.expm1(total / _SAMPLES_PER_PAIR)

    def _relocate(
        self, recorded: RecordedDrives, nodes: Array, indices: Array | None = None
    ) -> RecordedDrives:
        """Return `recorded` between the pairs of `nodes`: one for each drive, or those at `indices`."""
        network = self.zone_nodes.network
        assert network.streets is not None
        indices = np.arange(nodes.shape[1]) if indices is None else indices
        departures = recorded.drives.departures.copy()
        departures["ends_km"] = np.hstack(
            [project_to_map_km(network.streets, network.lon[end], network.lat[end]) for end in nodes]
        )[indices]
        routes = find_fastest_routes(network, *nodes).take(indices)
        return recorded._replace(drives=Drives(routes, departures))

    def look_up_medians_s(self, training: ZoneTrips, duration_s: Array) -> Array:
        """Return the median `duration_s` of the `training` drives between each drive's zones.

        It is weighted to have the least percentage error, and is NaN for a pair of zones with too few drives.
        """
        groups = pd.Series(duration_s).groupby(list(training.ends))
        medians_s = groups.agg(
            lambda times_s: np.quantile(times_s, 0.5, weights=1 / times_s, method="inverted_cdf")
        )[groups.size() >= _MIN_TRIPS_PER_PAIR]
        return np.asarray(medians_s.reindex(pd.MultiIndex.from_arrays(self.ends)), float)


def convert_zones_to_arrays(zoning: Zoning, zone_nodes: ZoneNodes) -> dict[str, Array]:
    """Return the arrays that store every zone of `zoning` in a model, with the decay of `zone_nodes`."""
    outlines = shapely.to_wkb(zoning.shapes.to_numpy())
    return {
        "zones.labels": np.array(zoning.shapes.index, str),
        "zones.wkb": np.frombuffer(b"".join(outlines), np.uint8),
        "zones.sizes": np.array(list(map(len, outlines))),
        "zones.decay_s": np.array(zone_nodes.decay_s),
    }


def restore_zones(arrays: Mapping[str, Array]) -> Any:
    """Return the zones that `convert_zones_to_arrays` stored in `arrays`, with their ids in `zone`."""
    import geopandas

    outlines = np.split(arrays["zones.wkb"], np.cumsum(arrays["zones.sizes"])[:-1])
    geometry = shapely.from_wkb([outline.tobytes() for outline in outlines])
    return geopandas.GeoDataFrame({"zone": arrays["zones.labels"]}, geometry=geometry, crs=WGS84_CRS)
