"""A stored ETA model on a slightly different compilation of its map, such as one by a later release."""

from functools import partial
from typing import NamedTuple

import numpy as np
lazy from scipy.spatial import KDTree

from dispatchlab.predictors.eta.drives import Drives, project_to_map_km
from dispatchlab.predictors.eta.models import EtaModel, Predict
from dispatchlab.predictors.eta.serving import EtaContext, ServedEta
from dispatchlab.roads.geometry import convert_to_cartesian
from dispatchlab.roads.network import Network
from dispatchlab.roads.paths import Routes
from dispatchlab.roads.streets import Streets
from dispatchlab.runtime.cache import Array
from dispatchlab.sim.policy_api import View
from dispatchlab.sim.records import EDGE_OBSERVATION

_MAX_OFFSET_M = 10.0
_MIN_COVERED_SHARE = 0.95


class RoadMapping(NamedTuple):
    """How the roads of a scenario's map correspond to the links of a model's map."""

    links: Routes  # For each road, the model's links that it runs along.
    same_link: Array  # For each road, the index of the identical link, or -1.
    lengths_m: Array  # Of each road.
    offset_km: Array  # From the scenario map's coordinates in DEPARTURE.ends_km to the model map's.


def match_roads(streets: Streets, model_streets: Streets) -> RoadMapping | None:
    """Return the mapping from `streets` to `model_streets`, or None if they are not the same map."""
    coverage = min(_get_covered_share(streets, model_streets), _get_covered_share(model_streets, streets))
    if coverage < _MIN_COVERED_SHARE:
        return None
    segments, segment_starts = _list_segments(streets)
    model_segments, model_starts = _list_segments(model_streets)
    nearest_segments = KDTree(model_segments).query(segments)[1]
    links = _drop_repeats(
        Routes(np.searchsorted(model_starts, nearest_segments, "right") - 1, segment_starts)
    )
    lengths_m = streets.roads["length_m"].copy()
    is_same = (links.sizes == 1) & (
        np.abs(links.sum_edge_values(model_streets.roads["length_m"]) - lengths_m) < 1
    )
    same_link = np.where(is_same, links.edges[links.start[:-1]], -1)
    centre_km = project_to_map_km(
        model_streets, streets.lon.mean(keepdims=True), streets.lat.mean(keepdims=True)
    )
    return RoadMapping(links, same_link, lengths_m, np.tile(centre_km[0], 2))


def _get_covered_share(streets: Streets, other: Streets) -> float:
    """Return the share of the nodes of `streets` that lie on a road or a cut-off node of `other`."""
    other_points = KDTree(convert_to_cartesian(*np.concatenate([other.shape, other.cut_off]).T))
    offsets_m = other_points.query(convert_to_cartesian(streets.lon, streets.lat))[0]
    return float(np.mean(offsets_m <= _MAX_OFFSET_M))


def _list_segments(streets: Streets) -> tuple[Array, Array]:
    """Return both end points of each straight segment of `streets` as one row, and each road's first row."""
    points = convert_to_cartesian(*streets.shape.T)
    segments = np.delete(np.hstack([points[:-1], points[1:]]), streets.shape_start[1:-1] - 1, axis=0)
    return segments, streets.shape_start - np.arange(len(streets.shape_start))


def _drop_repeats(routes: Routes) -> Routes:
    """Return `routes` with each run of one link within a route reduced to a single entry."""
    is_kept = np.diff(routes.edges, prepend=-1) != 0
    is_kept[routes.start[:-1][routes.sizes > 0]] = True
    return Routes(routes.edges[is_kept].astype(np.int32), np.append(0, np.cumsum(is_kept))[routes.start])


class RemappedEta(ServedEta):
    """Routes on the scenario's map, predicts on the links that `mapping` gives, and scales by length."""

    def __init__(self, model: EtaModel, network: Network, context: EtaContext, mapping: RoadMapping) -> None:
        super().__init__(model, network, context)
        self._mapping = mapping

    def _observe_links(self, view: View) -> Array:
        """Return the observations in `view` by model link, without those on roads with no identical link."""
        by_road = super()._observe_links(view)
        if not len(by_road):
            return by_road
        by_link = np.zeros(len(self._model.links), EDGE_OBSERVATION)
        is_matched = self._mapping.same_link >= 0
        by_link[self._mapping.same_link[is_matched]] = by_road[is_matched]
        return by_link

    def _refresh(self, view: View) -> None:
        super()._refresh(view)
        self._predict = partial(self._predict_remapped, self._predict)

    def _predict_remapped(self, predict: Predict, drives: Drives) -> Array:
        """Return the seconds that `drives` take, given the function `predict` for the model's map."""
        links = self._mapping.links.take(drives.routes.edges)
        routes = _drop_repeats(Routes(links.edges, links.start[drives.routes.start]))
        departures = drives.departures.copy()
        departures["ends_km"] += self._mapping.offset_km
        lengths_m = drives.routes.sum_edge_values(self._mapping.lengths_m)
        model_lengths_m = routes.sum_edge_values(self._model.links["length_m"])
        ratios = np.divide(lengths_m, model_lengths_m, out=np.ones(len(lengths_m)), where=model_lengths_m > 0)
        return predict(Drives(routes, departures)) * ratios
