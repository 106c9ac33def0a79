"""Synthetic loads between synthetic sites, each of which is one shipper."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.spatial import KDTree

from dispatchlab.inputs.demand.recorded import sample_poisson
from dispatchlab.inputs.settings import MAX_JOBS
from dispatchlab.inputs.time_span import Span
from dispatchlab.inputs.trips import Trips
from dispatchlab.roads.geometry import compute_distance_m
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.services.freight.loads import Loads
from dispatchlab.services.freight.settings import LoadDemand, LoadGenerator
from dispatchlab.sim.local_clock import LocalClock
from dispatchlab.sim.random_streams import RandomStreams

_PEAK_HOUR = 11.5
_SPREAD_HOURS = 3.5
_NIGHT_SHARE = 0.05
_SAME_TOWN_M = 1500


@dataclass(frozen=True, eq=False)
class GeneratedLoads:
    """A demand source that draws loads between `sites` during `span`."""

    span: Span
    sites: Array
    flows: Array  # [origin, destination]: the weight of each pair of sites.

    def draw(self, settings: LoadDemand, network: Network, streams: RandomStreams) -> Trips:
        """Draw the loads that `settings` describes from `streams`.

        The sites are already nodes of `network`.
        """
        assert settings.generate is not None
        generator = settings.generate
        ids, requested_s = self._draw_postings(generator, generator.requests * settings.scale, streams)
        keys = ids.view(np.uint64)
        origin, destination = np.divmod(streams.choice("lane", keys, self.flows.ravel()), len(self.sites))
        count_weights = generator.trucks_wanted
        types = generator.truck_types
        truck_counts = np.array(list(count_weights))[
            streams.choice("trucks", keys, list(count_weights.values()))
        ]
        low, high = generator.tonnes
        size = truck_counts * (low + (high - low) * streams.uniform("tonnes", keys)).round(3)
        type_indices = streams.choice("truck type", keys, [*types.values(), max(0, 1 - sum(types.values()))])
        loads = Loads.create_with_defaults(
            len(ids),
            trucks=truck_counts,
            truck_type=np.array([*types, ""])[type_indices],
            ready_s=2 * generator.notice * streams.uniform("notice", keys),
        )
        return Trips(
            ids,
            keys,
            self.sites[origin],
            self.sites[destination],
            size,
            requested_s,
            requested_s,
            details=loads,
        )

    def _draw_postings(
        self, generator: LoadGenerator, measured_count: float, streams: RandomStreams
    ) -> tuple[Array, Array]:
        """Return load ids and posting times.

        Lead-in ids are negative, so an id is one load at every scale.
        """
        window = self.span.window
        ids = []
        times_s = []
        measured = _compute_cumulative_rate(generator, window.start_s, window.end_s, self.span.clock)
        for period_index, (edges_s, cumulative) in enumerate(
            (
                measured,
                _compute_cumulative_rate(generator, window.lead_in_start_s, window.start_s, self.span.clock),
            )
        ):
            if (count := measured_count * cumulative[-1] / measured[1][-1]) * max(
                generator.trucks_wanted
            ) > MAX_JOBS:
                raise InputError(
                    f"{LoadDemand.KEY} makes {count:,.0f} loads, which could need more than the limit of "
                    f"{MAX_JOBS:,} trucks. Lower its scale."
                )
            if streams.replication is not None and generator.rhythm != "even":
                count = sample_poisson(streams.uniform("loads", period_index), count)[0]
            indices = np.arange(round(count))
            ids.append(-1 - indices if period_index else indices)
            is_even = generator.rhythm == "even"
            quantile = (
                indices / max(len(indices), 1)
                if is_even
                else streams.uniform("posted", ids[-1].view(np.uint64))
            )
            times_s.append(np.interp(quantile * cumulative[-1], cumulative, edges_s))
        return np.concatenate(ids), np.concatenate(times_s)


def _compute_cumulative_rate(
    generator: LoadGenerator, start_s: float, end_s: float, clock: LocalClock
) -> tuple[Array, Array]:
    """Return times a few minutes apart from `start_s` to `end_s`, and the cumulative posting rate at each."""
    edges_s = np.linspace(start_s, end_s, int((end_s - start_s) // 300) + 2)
    hours_from_peak = (clock.to_clock_s(edges_s[1:]) / HOUR_S - _PEAK_HOUR + 12) % 24 - 12
    rate = (
        _NIGHT_SHARE + np.exp(-0.5 * (hours_from_peak / _SPREAD_HOURS) ** 2)
        if generator.rhythm == "weekday"
        else 1
    )
    return edges_s, np.append(0, np.cumsum(rate * np.diff(edges_s)))


def create_load_source(generator: LoadGenerator, span: Span, network: Network) -> GeneratedLoads:
    """Choose the sites of `generator` on `network`, and return a source of loads for `span`.

    Sites are in towns, not along the roads between them. A few have much more demand than the rest.
    """
    streams = RandomStreams(0)
    nodes = np.arange(len(network))
    density = KDTree(network.points).query_ball_point(network.points, _SAME_TOWN_M, return_length=True)
    weights = np.minimum(density / np.median(density), 1) ** 2
    sites = np.argsort(streams.exponential("site", nodes) / weights)[: generator.sites].astype(np.int32)
    distances_m = compute_distance_m(network.points[sites][:, None], network.points[sites])
    origin_weights, destination_weights = (
        streams.draw_factors(role, sites, 0.6) for role in ("sends", "takes")
    )
    flows = (
        origin_weights[:, None]
        * destination_weights
        * (distances_m >= 1000 * generator.shortest_km)
        * ~np.eye(len(sites), dtype=bool)
    )
    if not flows.any():
        raise InputError(
            f"{LoadDemand.KEY}.generate.shortest_km is {generator.shortest_km:g}, but no two sites are over "
            f"{distances_m.max() / 1000:,.1f} km apart. Lower it, or use a larger map."
        )
    return GeneratedLoads(span, sites, flows)
