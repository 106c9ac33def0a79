"""The mean and the variability of the true traffic: fitted to a log, or else typical."""

from typing import NamedTuple

import numpy as np

from dispatchlab.inputs.traffic.pace import TYPICAL_PACE
from dispatchlab.inputs.traffic.timed_trips import TimedTrips
from dispatchlab.predictors.eta.drives import DEPARTURE, GROUP_COUNT, PERIOD_COUNT, Drives, build_links
from dispatchlab.roads.network import Network
from dispatchlab.roads.paths import find_fastest_routes
from dispatchlab.roads.routing import TICK_S
from dispatchlab.runtime.cache import Array, compute_digest, hash_sources, load_or_build_arrays
from dispatchlab.sim.random_streams import RandomStreams
from dispatchlab.sim.traffic import QUEUE_S

ZONE_COUNT = 256
_MIN_TRIPS_FOR_ROAD_FIT = 200
_MAX_FITTED_TRIPS = 50_000
# Of the variance that does not average out along a route. It is not identifiable from ends and times.
_CONGESTION_SHARE = 0.3


class TrafficNoise(NamedTuple):
    """The standard deviation of each source of variation in travel times."""

    congestion: float = 0.15
    drivers: float = 0.15
    junctions: float = 0.6


class TrafficModel(NamedTuple):
    """Factors on the platform's travel times. A link is an edge or, on a network with no roads, a node."""

    slowdown: Array  # By link.
    group: Array  # By link.
    hourly: Array  # [period, group]
    noise: TrafficNoise = TrafficNoise()
    usage_s: Array | None = None  # The time that the fitted trips spent on each link.
    start_delay_s: float = 0.0


def build_uniform_traffic_model(network: Network) -> TrafficModel:
    """Return a model whose mean speeds are those of `network`."""
    group = np.zeros(len(network), int) if network.streets is None else build_links(network.streets)["group"]
    return TrafficModel(np.ones(len(group)), group, np.ones((PERIOD_COUNT, GROUP_COUNT)))


def build_typical_traffic_model(network: Network) -> TrafficModel:
    """Return a model of `network` with a random slowdown per road, and stronger peaks on main roads."""
    model = build_uniform_traffic_model(network)
    if network.streets is None:
        return model
    streams = RandomStreams(0)
    roads = network.streets.roads
    area = 2 * network.create_zones(ZONE_COUNT).of_node[roads["tail"]] + model.group % 2
    slowdown = streams.draw_factors("road", np.arange(len(roads)), 0.2) * streams.draw_factors(
        "area", area, 0.12
    )
    pace = np.repeat(TYPICAL_PACE, 2)[:, None]
    hourly = pace ** np.tile([0.7, 1.2], GROUP_COUNT // 2) / pace
    return model._replace(slowdown=slowdown, hourly=hourly)


def fit_traffic_model(network: Network, trips: TimedTrips) -> TrafficModel:
    """Fit how `trips` differ from the times of `network`, whose pace starts with Monday and covers a week."""
    trips = trips.take(np.sort(np.argsort(trips.keys)[:_MAX_FITTED_TRIPS]))
    model = build_uniform_traffic_model(network)
    if network.streets is None:
        base_s = network.get_base_time_s(trips.origin, trips.destination)
        expected_s = network.travel_s(trips.origin, trips.destination, trips.week_s)
        noise = _fit_noise(trips.duration_s / expected_s, np.minimum(1, QUEUE_S / base_s))
        return model._replace(noise=noise, usage_s=np.bincount(trips.origin, base_s, len(network)))
    content = (
        network.router.edges,
        network.streets.roads["tail"].copy(),
        network.router.pace,
        *trips[1:5],
        *(trips.traced_routes or ()),
    )
    key = compute_digest(hash_sources("inputs/traffic/*.py", "predictors/eta/*.py"), *content)
    arrays = load_or_build_arrays(f"traffic-{key}", lambda: _fit_roads(network, trips, model))
    return TrafficModel(
        arrays["slowdown"],
        model.group,
        arrays["hourly"],
        TrafficNoise(*arrays["noise"].tolist()),
        arrays["usage_s"],
        float(arrays["start_delay_s"]),
    )


def _fit_roads(network: Network, trips: TimedTrips, uniform_model: TrafficModel) -> dict[str, Array]:
    from dispatchlab.predictors.eta.link_times import LinkFitter, LinkTimes

    assert network.streets is not None
    links = build_links(network.streets)
    base_s = network.router.edges["ticks"] * TICK_S
    # With the pace divided out, an hour that the log lacks keeps the platform's speed.
    duration_s = trips.duration_s * (
        network.get_base_time_s(trips.origin, trips.destination)
        / network.travel_s(trips.origin, trips.destination, trips.week_s)
    )
    planned = Drives(
        find_fastest_routes(network, trips.origin, trips.destination), np.zeros(len(trips.keys), DEPARTURE)
    )
    planned.departures["week_s"] = trips.week_s
    times = LinkTimes(base_s, uniform_model.hourly, 0.0, np.zeros(1), np.zeros(1))
    if len(trips.keys) >= _MIN_TRIPS_FOR_ROAD_FIT:
        times = LinkFitter(links).fit(
            planned._replace(routes=trips.traced_routes or planned.routes), duration_s
        )
    # Simulated vehicles take the planned route, so real drivers' detours are modelled as slower roads.
    expected_s = times.compute_route_sums_s(links, planned)
    queueing = (
        planned.routes.sum_edge_values(base_s * np.minimum(base_s, QUEUE_S))
        / planned.routes.sum_edge_values(base_s) ** 2
    )
    noise = _fit_noise(ratio := duration_s / expected_s, queueing)
    # Calibrate the median trip: noise whose mean is 1 has a median below 1.
    variance = noise.congestion**2 / 2 + noise.drivers**2 + noise.junctions**2 * queueing.mean()
    level = np.exp(np.log(ratio).mean() + variance / 2)
    return {
        "slowdown": level * times.time_s / base_s,
        "hourly": times.hourly,
        "start_delay_s": np.array(times.overhead_s * np.exp(np.log(trips.duration_s / expected_s).mean())),
        "noise": np.array(noise),
        "usage_s": np.bincount(planned.routes.edges, minlength=len(links)) * base_s,
    }


def _fit_noise(ratio: Array, queueing: Array) -> TrafficNoise:
    """Fit noise levels to `ratio`, each trip's recorded time over its expected time.

    `queueing` is the variance that junctions would give each trip at a spread of 1.
    """
    error = np.log(ratio) - np.median(np.log(ratio))
    squared = np.minimum(error**2, (4.5 * np.median(abs(error))) ** 2)
    slope = np.cov(queueing, squared)[0, 1] / (queueing.var() + 1e-6)
    junctions = float(np.clip(slope, 0, min(0.81, squared.mean() / queueing.mean())))
    residual_variance = max(0.0, float(squared.mean() - junctions * queueing.mean()))
    # A trip crosses several congestion zones, which averages about half of its variance out.
    variances = (
        2 * _CONGESTION_SHARE * residual_variance,
        (1 - _CONGESTION_SHARE) * residual_variance,
        junctions,
    )
    return TrafficNoise(*(min(0.9, variance**0.5) for variance in variances))
