"""Synthetic demand from a daily model of trip purposes: commuting, nightlife, rail travel and errands."""

from dataclasses import dataclass, field
from typing import NamedTuple, get_args

import numpy as np

from dispatchlab.inputs.demand.recorded import sample_poisson
from dispatchlab.inputs.settings import MAX_JOBS, Demand, Generator
from dispatchlab.inputs.time_span import Span
from dispatchlab.inputs.trips import Trips
from dispatchlab.roads.cells import compute_cell_starts
from dispatchlab.roads.city import District, DistrictKind
from dispatchlab.roads.geometry import compute_distance_m, convert_to_cartesian
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.sim.local_clock import LocalClock
from dispatchlab.sim.random_streams import RandomStreams


class _TripPurpose(NamedTuple):
    origin: str
    destination: str
    share: float
    peak_hour: float
    spread_hours: float


_RIDE_PURPOSES = (
    _TripPurpose("homes", "offices", 0.16, 8.2, 1.1),
    _TripPurpose("offices", "homes", 0.15, 17.8, 1.5),
    _TripPurpose("offices", "offices", 0.06, 13.0, 2.4),
    _TripPurpose("station", "offices", 0.04, 8.6, 1.5),
    _TripPurpose("offices", "station", 0.04, 17.2, 1.7),
    _TripPurpose("homes", "nightlife", 0.08, 20.2, 1.4),
    _TripPurpose("nightlife", "homes", 0.09, 23.6, 1.7),
    _TripPurpose("homes", "anywhere", 0.18, 12.5, 4.2),
    _TripPurpose("anywhere", "homes", 0.20, 16.5, 4.6),
)
_MEAL_PURPOSES = (
    _TripPurpose("stores", "offices", 0.22, 12.3, 0.8),
    _TripPurpose("stores", "homes", 0.14, 12.8, 1.1),
    _TripPurpose("stores", "homes", 0.44, 19.0, 1.2),
    _TripPurpose("stores", "anywhere", 0.20, 16.5, 3.2),
)
_DENSITY_EXPONENTS = {"homes": 0, "offices": 2, "nightlife": 4, "station": 8}
_MAX_DISTRICT_GAP_M = 20_000


@dataclass(frozen=True, eq=False)
class GeneratedDemand:
    """A generator of trips over `span`, from the time profile of each of `purposes` and a gravity model."""

    span: Span
    cell_weights: dict[str, Array]  # By kind of trip end, the relative weight of each cell.
    purposes: tuple[_TripPurpose, ...] = _RIDE_PURPOSES
    _deterrence_cache: dict[int, Array] = field(default_factory=dict, init=False)  # By origin cell.

    def draw(self, settings: Demand, network: Network, streams: RandomStreams) -> Trips:
        """Draw the trips of the window and its lead-in on `network`, using `streams`.

        The window has `settings.generate.requests` times `settings.scale` trips. In a replication, that is
        the mean of a Poisson count.
        """
        assert settings.generate is not None
        generator = settings.generate
        window = self.span.window
        clock = self.span.clock
        lead_in = _compute_slot_weights(
            generator, self.purposes, window.lead_in_start_s, window.start_s, clock
        )
        measured = _compute_slot_weights(generator, self.purposes, window.start_s, window.end_s, clock)
        request_counts = (
            generator.requests * settings.scale * np.array([1, lead_in[1].sum() / measured[1].sum()])
        )
        if request_counts.sum() > MAX_JOBS:
            raise InputError(
                f"{settings.KEY} makes {request_counts.sum():,.0f} requests, and the limit is {MAX_JOBS:,}. "
                "Lower its scale."
            )
        if streams.replication is not None:
            request_counts = np.concatenate(
                [
                    sample_poisson(streams.uniform("requests", part), mean)
                    for part, mean in enumerate(request_counts)
                ]
            )
        # Lead-in trips have negative ids, so that each id is the same trip at every scale.
        ids = np.arange(round(request_counts[0])), -1 - np.arange(round(request_counts[1]))
        parts = [
            self._draw_trips(*part, settings, network, streams)
            for part in zip(ids, (measured, lead_in), strict=True)
        ]
        return Trips.concatenate(parts)

    def _draw_trips(
        self,
        ids: Array,
        slot_weights: tuple[Array, Array],
        settings: Demand,
        network: Network,
        streams: RandomStreams,
    ) -> Trips:
        assert settings.generate is not None
        keys = ids.view(np.uint64)
        edges_s, weights = slot_weights
        slot, purpose = np.divmod(streams.choice("purpose", keys, weights.ravel()), len(self.purposes))
        ready_s = edges_s[slot] + streams.uniform("time", keys) * (edges_s[1] - edges_s[0])
        cells = self._draw_cells(purpose, keys, settings.generate, network, streams)
        origin, destination = (
            sample_cell_nodes(cell, streams.uniform(f"node {end}", keys), network)
            for end, cell in enumerate(cells)
        )
        if "stores" in self.cell_weights:  # A cell has one store at most.
            origin = sample_cell_nodes(cells[0], np.zeros(1), network)
        return Trips(
            ids, keys, origin, destination, draw_party_sizes(settings, keys, streams), ready_s, ready_s
        )

    def _draw_cells(
        self, purpose: Array, keys: Array, generator: Generator, network: Network, streams: RandomStreams
    ) -> Array:
        """Draw each trip's origin and destination cell, given its `purpose` index, by a gravity model."""
        cells = np.zeros((2, len(keys)), int)
        for purpose_index, (origin, destination, *_) in enumerate(self.purposes):
            has_purpose = purpose == purpose_index
            cells[0, has_purpose] = streams.choice("origin", keys[has_purpose], self.cell_weights[origin])
            origin_cells, row = np.unique(cells[0, has_purpose], return_inverse=True)
            deterrence = self._compute_deterrence(origin_cells, generator, network)
            cumulative_weights = np.cumsum(deterrence * self.cell_weights[destination], axis=1)
            # Row n's cumulative distribution runs from n to n + 1, so one binary search covers all rows.
            offset_cdf = (
                cumulative_weights / cumulative_weights[:, -1:] + np.arange(len(origin_cells))[:, None]
            )
            cells[1, has_purpose] = (
                np.searchsorted(offset_cdf.ravel(), row + streams.uniform("destination", keys[has_purpose]))
                % deterrence.shape[1]
            )
        return cells

    def _compute_deterrence(self, origins: Array, generator: Generator, network: Network) -> Array:
        """Return the gravity model's factor from each of `origins` to every cell, as [origin, cell].

        It decays with driving time, and is small for walking distances. Rows are cached, since on a large map
        their travel times take longer to compute than a small run does.
        """
        starts = compute_cell_starts(len(network))
        middle_nodes = (starts[:-1] + starts[1:]) // 2
        if uncached_cells := [cell for cell in origins.tolist() if cell not in self._deterrence_cache]:
            drive_s = network.travel_s(middle_nodes[uncached_cells, None], middle_nodes, 12 * HOUR_S)
            deterrence = np.exp(-drive_s / generator.reach) * (1 - np.exp(-((drive_s / 240) ** 2))) + 1e-12
            self._deterrence_cache.update(zip(uncached_cells, deterrence, strict=True))
        return np.array([self._deterrence_cache[cell] for cell in origins.tolist()]).reshape(
            -1, len(middle_nodes)
        )


def sample_cell_nodes(cells: Array, quantiles: Array, network: Network) -> Array:
    """Return a node of `network` in each of `cells`, selected by the uniform `quantiles`."""
    starts = compute_cell_starts(len(network))
    return np.asarray(starts[cells] + quantiles * np.diff(starts)[cells], np.int32)


def draw_party_sizes(settings: Demand, keys: Array, streams: RandomStreams) -> Array:
    """Draw a party size from `streams` for each of `keys`, with the distribution in `settings`."""
    assert settings.generate is not None
    sizes = {settings.party_size: 1.0} if settings.party_size else settings.generate.party_sizes
    return np.array(list(sizes), float)[streams.choice("party", keys, list(sizes.values()))]


def _compute_slot_weights(
    generator: Generator, purposes: tuple[_TripPurpose, ...], start_s: float, end_s: float, clock: LocalClock
) -> tuple[Array, Array]:
    """Split `start_s` to `end_s` into slots of up to 5 minutes. Return edges and [slot, purpose] weights."""
    edges_s = np.linspace(start_s, end_s, int((end_s - start_s) // 300) + 2)
    share, peak_hour, spread_hours = np.array([purpose[2:] for purpose in purposes]).T
    midpoints_s = clock.to_clock_s((edges_s[:-1] + edges_s[1:]) / 2)
    hours_from_peak = (midpoints_s[:, None] / HOUR_S - peak_hour + 12) % 24 - 12
    shape = np.exp(-0.5 * (hours_from_peak / spread_hours) ** 2) / spread_hours
    rate = share * (shape if generator.rhythm == "weekday" else np.ones_like(shape))
    return edges_s, rate * np.diff(edges_s)[:, None]


def build_generated_demand(
    settings: Demand, span: Span, network: Network, districts: list[District]
) -> GeneratedDemand:
    """Return the demand generator that `settings` describes, over `span` and on `network`.

    A kind of district that is absent from `districts` is located where the nodes are densest.
    """
    starts = compute_cell_starts(len(network))
    sizes = np.diff(starts).astype(float)
    centres = np.add.reduceat(network.points, starts[:-1]) / sizes[:, None]
    density = (compute_distance_m(centres[:, None], centres) < 1500) @ sizes
    cell_weights = {"anywhere": sizes}
    for kind in get_args(DistrictKind):
        district_weights = [
            _compute_district_weights(settings, district, centres)
            for district in districts
            if district.kind == kind
        ]
        proximity = (
            np.sum(district_weights, axis=0)
            if district_weights
            else (density / density.max()) ** _DENSITY_EXPONENTS[kind]
        )
        cell_weights[kind] = sizes * (proximity + (0.1 if kind == "homes" else 1e-4))
    if (store_count := getattr(settings.generate, "restaurants", None)) is None:
        return GeneratedDemand(span, cell_weights)
    return GeneratedDemand(
        span, cell_weights | {"stores": _draw_store_weights(cell_weights, store_count)}, _MEAL_PURPOSES
    )


def _draw_store_weights(cell_weights: dict[str, Array], store_count: int) -> Array:
    """Return the popularity of each cell's store, or 0 for none. Stores are located by `cell_weights`."""
    streams = RandomStreams(0)
    cells = np.arange(len(cell_weights["homes"]))
    customer_density = sum(
        cell_weights[kind] / cell_weights[kind].sum() for kind in ("homes", "offices", "nightlife")
    )
    chosen = np.argsort(streams.exponential("store", cells) / customer_density)[:store_count]
    return np.exp(0.7 * streams.normal("popularity", cells)) * np.isin(cells, chosen)


def _compute_district_weights(settings: Demand, district: District, centres: Array) -> Array:
    """Return a Gaussian weight around `district` for each of the cell `centres`.

    The nearest cell has a weight of 1, so that a district smaller than a cell still generates trips.
    """
    distance_m = compute_distance_m(centres, convert_to_cartesian(district.lon, district.lat))
    if distance_m.min() > _MAX_DISTRICT_GAP_M:
        raise InputError(
            f"{settings.KEY}.generate.districts has lon={district.lon} lat={district.lat}, over 20 km from "
            "the map. Check that lon and lat are not swapped."
        )
    return np.asarray(np.exp(-0.5 * (distance_m**2 - distance_m.min() ** 2) / district.radius_m**2))
