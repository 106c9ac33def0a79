"""Each road's time by hour and day type, fitted to whole drives by ridge regression.

A road's slowdown is a product of effects that it shares with other roads: its class, its street, and its
zones at several scales. The estimate for a road with few drives therefore depends on nearby roads.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy import sparse
lazy from scipy.sparse.csgraph import connected_components
lazy from scipy.sparse.linalg import aslinearoperator, lsqr

from dispatchlab.predictors.eta.drives import (
    GROUP_COUNT,
    PERIOD_COUNT,
    Drives,
    find_junction_pairs,
    get_link_zones,
    get_periods,
)
from dispatchlab.runtime.cache import Array

_NOISE_STD = 0.27  # Of the logarithm of a drive's time. Prior standard deviations are relative to it.
_GAUSS_NEWTON_ITERATIONS = 3
_LSQR_ITERATIONS = 60
_HUBER_THRESHOLD = 1.3 * _NOISE_STD
_MIN_OVERHEAD_S = 1.0


class LinkTimes(NamedTuple):
    """The fitted parameters of the link time model. The field names are keys of stored models."""

    time_s: Array  # By edge.
    hourly: Array  # [period, group]: factors.
    overhead_s: float  # For starting and stopping.
    drivers: Array  # The logarithm of each driver's slowness.
    weathers: Array

    def compute_route_sums_s(self, links: Array, drives: Drives) -> Array:
        """Return the sum of the times of `links` along each of `drives`, plus the overhead."""
        return _RouteSteps(links, drives).sum_times_s(self) + self.overhead_s


class _RouteSteps:
    """One entry for each link of each route."""

    def __init__(self, links: Array, drives: Drives) -> None:
        self.routes = drives.routes
        self.rows = np.repeat(np.arange(len(drives.departures)), drives.routes.sizes)
        self.cells = (
            get_periods(drives.departures["week_s"])[self.rows] * GROUP_COUNT
            + links["group"][self.routes.edges]
        )

    def get_times_s(self, times: LinkTimes) -> Array:
        return np.asarray(times.time_s[self.routes.edges] * times.hourly.ravel()[self.cells])

    def sum_times_s(self, times: LinkTimes) -> Array:
        return np.bincount(self.rows, self.get_times_s(times), len(self.routes.sizes))


def _encode_one_hot(labels: Array, prior_std: float) -> sparse.csr_array:
    """Return an indicator column for each distinct value of `labels`, scaled by `prior_std`."""
    columns = np.unique(labels, return_inverse=True)[1]
    return sparse.csr_array((np.full(len(labels), prior_std), (np.arange(len(labels)), columns)))


def _label_streets(links: Array) -> Array:
    """Return a street label for each of `links`: a directed, nearly straight chain of one road class."""
    first, second = find_junction_pairs(links)
    is_straight = np.cos(links["heading"][first] - links["heading"][second]) > 0.95
    is_straight &= links["road_class"][first] == links["road_class"][second]
    adjacency = sparse.coo_array(
        (np.ones(is_straight.sum()), (first[is_straight], second[is_straight])), (len(links),) * 2
    )
    return np.asarray(connected_components(adjacency, directed=False)[1], np.int64)


def _build_road_effects(links: Array) -> sparse.csr_array:
    zone = {zone_count: get_link_zones(links, zone_count) for zone_count in (16, 64, 256, 1024)}
    street = _label_streets(links)
    bearing = np.rint(links["heading"] / (np.pi / 4)).astype(int) % 8
    effects = (
        (links["road_class"], 0.3),
        (links["has_signal"], 0.1),
        *((zones, 0.1) for zones in zone.values()),
        *((zone[zone_count] * 8 + bearing, 0.1) for zone_count in (16, 64, 256)),
        (street, 0.12),
        (street * 64 + zone[64], 0.12),
        (np.arange(len(links)), 0.2),
    )
    return sparse.hstack([_encode_one_hot(*effect) for effect in effects], "csr")


def _build_time_effects() -> sparse.csr_array:
    """Return time effects in which adjacent periods are correlated, which interpolates empty periods."""
    hours = np.arange(PERIOD_COUNT // 2) / 2
    distance_hours = np.minimum(gap := abs(hours[:, None] - hours), 24 - gap)
    drift = np.linalg.cholesky(np.exp(-distance_hours / 12))
    city = np.block([[0.3 * drift, 0 * drift], [0.3 * drift, 0.2 * drift]])
    local = 0.05 * np.tile(np.maximum(0, 1 - distance_hours[:, ::4] / 4), (2, 1))
    return sparse.hstack(
        [
            sparse.kron(sparse.coo_array(city), np.ones((GROUP_COUNT, 1))),
            sparse.kron(local, sparse.eye_array(GROUP_COUNT)),
        ],
        "csr",
    )


class LinkFitter:
    """Fits the times of `links`, with `driver_count` driver effects and `weather_count` weather effects."""

    def __init__(self, links: Array, driver_count: int = 1, weather_count: int = 1) -> None:
        self._links = links
        id_effects = sparse.diags_array(
            np.concatenate([[0], np.full(driver_count - 1, 0.08), [0], np.full(weather_count - 1, 0.2)])
        )
        self._effects = sparse.block_diag(
            [_build_road_effects(links), _build_time_effects(), id_effects, [[40.0]]], "csr"
        )
        self._offsets = np.cumsum([len(links), PERIOD_COUNT * GROUP_COUNT, driver_count, weather_count])

    def fit(self, drives: Drives, duration_s: Array) -> LinkTimes:
        """Return the link times that best fit the `duration_s` of `drives`.

        The method is Gauss-Newton on the logarithm of the time, with Huber weights against outliers.
        """
        steps = _RouteSteps(self._links, drives)
        departures = drives.departures
        rows = np.arange(len(duration_s))
        pace = float(
            np.median(duration_s / np.maximum(drives.routes.sum_edge_values(self._links["typical_s"]), 1))
        )
        offsets = self._offsets
        solution = np.zeros(self._effects.shape[1])
        drive_columns = (
            offsets[1] + departures["driver"],
            offsets[2] + departures["weather"],
            np.full(len(rows), offsets[3]),
        )
        coordinates = (
            np.concatenate([steps.rows, steps.rows, rows, rows, rows]),
            np.concatenate([steps.routes.edges, offsets[0] + steps.cells, *drive_columns]),
        )
        for _ in range(_GAUSS_NEWTON_ITERATIONS):
            times = self._decode_solution(solution, pace)
            sum_s = steps.sum_times_s(times) + times.overhead_s
            residual = (
                np.log(duration_s / sum_s)
                - times.drivers[departures["driver"]]
                - times.weathers[departures["weather"]]
            )
            weight = np.sqrt(
                _HUBER_THRESHOLD / np.maximum(abs(residual), _HUBER_THRESHOLD) / (0.7 + 150 / sum_s)
            )
            share = steps.get_times_s(times) * (weight / sum_s)[steps.rows]
            values = np.concatenate([share, share, weight, weight, weight / sum_s])
            jacobian = sparse.csr_array((values, coordinates), (len(rows), offsets[3] + 1))
            design = aslinearoperator(jacobian) @ aslinearoperator(self._effects)
            solution = lsqr(
                design, weight * residual + design @ solution, _NOISE_STD, iter_lim=_LSQR_ITERATIONS
            )[0]
        return self._decode_solution(solution, pace)

    def _decode_solution(self, solution: Array, pace: float) -> LinkTimes:
        road, hourly, drivers, weathers, overhead_s = np.split(self._effects @ solution, self._offsets)
        time_s = pace * self._links["typical_s"] * np.exp(road)
        hourly = np.exp(hourly).reshape(PERIOD_COUNT, GROUP_COUNT)
        return LinkTimes(time_s, hourly, max(_MIN_OVERHEAD_S, float(overhead_s[0])), drivers, weathers)
