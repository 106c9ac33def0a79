"""Trips that are recorded by zone, and the sampling of nodes for their ends."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import shapely

from dispatchlab.inputs.demand.zone_shapes import ZoneSettings, normalise_zone_label, read_shapes
from dispatchlab.io.rounded_times import find_resolution_s
from dispatchlab.io.tables import Table
from dispatchlab.roads.network import OFF_MAP, Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.sim.random_streams import RandomStreams

_SAMPLES_PER_ZONE = 64  # Points that represent a zone's area.
_CANDIDATE_PAIR_COUNT = 6
_PRIOR_TRIP_COUNT = 10  # Shrinks the estimate for an hour with few trips toward that of the whole log.
_LOG_DURATION_SD = 0.25  # Standard deviation of the logarithm of a trip's duration, given its two ends.
_R2_STEP = np.array([[0.7548776662466927], [0.5698402909980532]])  # Roberts' R2 sequence (2018).


class ZoneNodes(NamedTuple):
    """The nodes at which trips may start or end. Those of zone `i` are `nodes[starts[i] : starts[i + 1]]`."""

    nodes: Array
    starts: Array
    network: Network  # At its base times, before any speeds are fitted.
    decay_s: float = np.inf  # The driving time over which a destination's weight falls by a factor of e.

    def sample_uniform(self, zones: Array, quantiles: Array) -> Array:
        """Return a node in each of `zones`, selected by the uniform `quantiles`."""
        first = self.starts[:-1][zones]
        sizes = np.diff(self.starts)[zones]
        return np.asarray(self.nodes[first + (quantiles * sizes).astype(int)])

    def sample_pairs(
        self,
        zones: Array,
        streams: RandomStreams,
        keys: Array,
        fixed_nodes: Mapping[int, Array],
        expected_s: Array | None = None,
    ) -> Array:
        """Return each trip's two nodes, selected from several candidate pairs by a gravity model.

        Real trips favour the near side of a zone. Uniform sampling would overestimate trip lengths, and
        therefore fitted speeds.

        Args:
            zones: Zone indices, as [pickup or drop-off, trip].
            streams: The source of the draws.
            keys: Each trip's random key.
            fixed_nodes: The nodes of the ends that are not sampled, by end index.
            expected_s: Each trip's expected base time, or NaN. A pair near to it is more likely.
        """
        best_pair = np.zeros(zones.shape, np.int32)
        best_score = np.full(len(keys), -np.inf)
        for attempt in range(_CANDIDATE_PAIR_COUNT if expected_s is None else 2 * _CANDIDATE_PAIR_COUNT):
            pair = np.array(
                [
                    fixed_nodes[end]
                    if end in fixed_nodes
                    else self.sample_uniform(end_zones, streams.uniform(f"end {end} {attempt}", keys))
                    for end, end_zones in enumerate(zones)
                ]
            )
            drive_s = self.network.get_base_time_s(*np.maximum(pair, 0))
            # The Gumbel-max trick samples in proportion to the weights. Zero-length trips are penalised.
            score = (
                -drive_s / self.decay_s
                - np.log(streams.exponential(f"pair {attempt}", keys))
                - 1e3 * (drive_s == 0)
            )
            if expected_s is not None:
                score -= np.nan_to_num(np.log((drive_s + 1) / expected_s) ** 2) / (2 * _LOG_DURATION_SD**2)
            best_pair = np.where(score > best_score, pair, best_pair)
            best_score = np.maximum(score, best_score)
        return best_pair


@dataclass(frozen=True, eq=False)
class Zoning:
    """The zones that a log names. The last, at index -1, is empty and represents unknown ids."""

    ends: Array  # [pickup or drop-off, row]
    labels: Array
    polygons: Array
    shapes: pd.Series  # Every polygon of the source by label, whether the log names it or not.

    @classmethod
    def read(cls, table: Table, settings: ZoneSettings) -> Self:
        """Match the zone columns of `table` to the polygons in `settings.zones`."""
        cells = pd.concat([table.cells["pickup_zone"], table.cells["dropoff_zone"]])
        codes, raw_labels = pd.factorize(cells, use_na_sentinel=False)
        labels = pd.Index([normalise_zone_label(value) for value in raw_labels])
        label_counts = pd.Series(np.bincount(codes), labels).drop("", errors="ignore")
        shapes = read_shapes(settings, label_counts)
        polygons = shapes[shapes.index.isin(label_counts.index)].groupby(level=0).agg(shapely.union_all)
        ends = polygons.index.get_indexer(labels).astype(np.int32)[codes].reshape(2, -1)
        return cls(
            ends, np.array([*polygons.index, ""], object), np.array([*polygons, shapely.Polygon()]), shapes
        )

    @cached_property
    def samples(self) -> Array:
        """Evenly distributed points in each zone, as [longitude or latitude, zone, sample]."""
        return np.stack([_sample_polygon(polygon) for polygon in self.polygons], axis=1)

    def sample_points(self, quantiles: Array) -> Array:
        """Return the longitude and latitude of a point in each end's zone, selected by `quantiles`."""
        return self.samples[:, self.ends, (quantiles * _SAMPLES_PER_ZONE).astype(int)]

    def build_zone_nodes(
        self, network: Network, max_snap_m: float, quantiles: Array, trip_counts: Array | float
    ) -> ZoneNodes:
        """Return each zone's candidate nodes, with a decay time of half the log's mean base time.

        On an unbounded plane, that decay time reproduces the mean.

        Args:
            network: The network at its base times.
            max_snap_m: The maximum distance from a zone's sample point to a node.
            quantiles: Uniform values that locate each end in its zone.
            trip_counts: The number of trips in each row.
        """
        candidates = self._find_candidate_nodes(network, max_snap_m)
        zone_nodes = ZoneNodes(
            np.concatenate(candidates).astype(np.int32), np.cumsum([0, *map(len, candidates)]), network
        )
        nodes = zone_nodes.sample_uniform(self.ends, quantiles)
        weights = (nodes != OFF_MAP).all(axis=0) * trip_counts
        total_s = (network.get_base_time_s(*np.maximum(nodes, 0)) * weights).sum()
        return zone_nodes._replace(decay_s=total_s / weights.sum() / 2) if total_s else zone_nodes

    def _find_candidate_nodes(self, network: Network, max_snap_m: float) -> list[Array]:
        """Return each zone's own nodes, or else the nearest ones, or OFF_MAP if it is mostly off the map."""
        points = shapely.points(network.lon, network.lat)
        zone, node = shapely.STRtree(points).query(self.polygons, "intersects")
        order = np.lexsort((node, zone))
        nodes_by_zone = np.split(node[order], np.searchsorted(zone[order], np.arange(1, len(self.polygons))))
        lon, lat = self.samples
        nearest = network.snap_points(lon.ravel(), lat.ravel(), max_snap_m).reshape(lon.shape)
        # A point inside the nodes' convex hull, such as in a park, is on the map at any distance.
        enclosed = shapely.contains_xy(shapely.multipoints(points).convex_hull, lon, lat)
        candidates = []
        for inner_nodes, nearest_nodes, is_enclosed in zip(nodes_by_zone, nearest, enclosed, strict=True):
            is_near = nearest_nodes != OFF_MAP
            if len(inner_nodes) and (network.streets is None or (is_near | is_enclosed).mean() >= 0.5):
                candidates.append(inner_nodes)
            else:
                candidates.append(nearest_nodes[is_near] if is_near.mean() >= 0.5 else np.array([OFF_MAP]))
        return candidates


def infer_base_times_s(base_s: Array, duration_s: Array, pickup_s: Array) -> Array | None:
    """Return the base time that each recorded duration implies, or NaN. None if the durations imply nothing.

    Only a trip's duration relative to others in its hour is used, so the mean drive stays that of `base_s`.

    Args:
        base_s: Each trip's base time between nodes drawn without regard to its duration.
        duration_s: Each trip's recorded duration, or NaN.
        pickup_s: When each trip began.
    """
    is_timed = (duration_s > 0) & (duration_s <= 4 * HOUR_S)
    if not is_timed.any() or find_resolution_s(duration_s):
        return None
    hour_index = np.unique(pickup_s[is_timed] // HOUR_S, return_inverse=True)[1]
    total_base_s, total_duration_s = (
        np.bincount(hour_index, times_s) + _PRIOR_TRIP_COUNT * times_s.mean()
        for times_s in (base_s[is_timed], duration_s[is_timed])
    )
    expected_s = np.full(len(base_s), np.nan)
    expected_s[is_timed] = 1 + duration_s[is_timed] * (total_base_s / total_duration_s)[hour_index]
    return expected_s


def _sample_polygon(polygon: shapely.Geometry) -> Array:
    """Return evenly distributed points in `polygon`, as [longitude or latitude, sample]."""
    if polygon.is_empty:
        return np.full((2, _SAMPLES_PER_ZONE), np.nan)
    low, high = np.reshape(polygon.bounds, (2, 2, 1))
    shapely.prepare(polygon)
    for candidate_count in (4 * _SAMPLES_PER_ZONE, 32 * _SAMPLES_PER_ZONE, 256 * _SAMPLES_PER_ZONE):
        points = low + (high - low) * ((0.5 + _R2_STEP * np.arange(candidate_count)) % 1)
        points = points[:, shapely.contains_xy(polygon, *points)]
        if points.shape[1] >= _SAMPLES_PER_ZONE:
            break
    if not points.size:
        points = shapely.get_coordinates(polygon.representative_point()).T
    return np.asarray(points.take(np.arange(_SAMPLES_PER_ZONE), axis=1, mode="wrap"))
