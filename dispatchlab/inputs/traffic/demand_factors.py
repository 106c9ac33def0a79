"""The change in demand during scheduled weather and events."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from dispatchlab.inputs.settings import MAX_JOBS
from dispatchlab.inputs.time_span import Span
from dispatchlab.inputs.traffic.calendar import resolve_interval_s
from dispatchlab.inputs.traffic.settings import MAX_DEMAND_FACTOR, Event, Weather
from dispatchlab.inputs.trips import Trips
from dispatchlab.io.duplicates import make_ids_unique
from dispatchlab.roads.geometry import compute_distance_m, convert_to_cartesian
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.sim.random_streams import RandomStreams, mix_keys


class _Period(NamedTuple):
    """The occurrences of one weather period or event."""

    factor: float
    start_s: Array
    end_s: Array
    is_near: Array | None = None  # By node. None if it applies everywhere.
    trips: str = "both"  # As `Event.trips`.


class DemandFactors(NamedTuple):
    """Factors on the rate of demand, by time and location. Those that overlap multiply."""

    periods: list[_Period]

    @classmethod
    def from_periods(cls, periods: Sequence[Weather | Event], span: Span, network: Network) -> Self:
        """Resolve the times of `periods` in `span`, and their locations on `network`."""
        resolved = []
        for period in periods:
            times = _Period(period.demand_factor, *resolve_interval_s(period, span))
            if isinstance(period, Event) and period.lon is not None:
                times = times._replace(is_near=_find_near_nodes(period, network), trips=period.trips)
            resolved.append(times)
        return cls(resolved)

    def scale_trips(
        self, trips: Trips, draw_additional: Callable[[RandomStreams], Trips], streams: RandomStreams
    ) -> Trips:
        """Return `trips` with requests removed or added, so that their rate is multiplied by the factors.

        `trips` are layer 0, and each further layer is an independent draw by `draw_additional`. A request of
        layer n is kept if n plus its uniform draw from `streams` is below its factor. Requests with a factor
        of 1 are therefore unchanged, and a smaller factor gives a subset.
        """
        layers: list[Trips] = []
        for layer_index in range(self._count_layers()):
            layer = _draw_layer(draw_additional, layer_index, streams) if layer_index else trips
            levels = layer_index + streams.uniform("demand factor", layer.keys)
            layers.append(layer.take(np.flatnonzero(levels < self._compute_factors(layer))))
            if sum(len(kept.ids) for kept in layers) > MAX_JOBS:
                raise InputError(f"traffic: demand_factor makes over {MAX_JOBS:,} requests. Lower it.")
        # Only a single run shows its ids.
        return Trips.concatenate(layers if streams.replication is not None else _label_layers(layers))

    def _count_layers(self) -> int:
        """Return an upper bound on the product of the factors at any time and location, rounded up."""
        starts_s = np.unique(np.concatenate([period.start_s for period in self.periods]))
        products = np.ones(len(starts_s))
        for period in self.periods:
            products[_find_covered_indices(period, starts_s)] *= max(period.factor, 1)
        if products.max() > MAX_DEMAND_FACTOR:
            raise InputError(
                f"traffic: the demand_factor values of weather and events at one time multiply to "
                f"{products.max():.3g}, and the limit is {MAX_DEMAND_FACTOR}. Lower them."
            )
        return math.ceil(products.max())

    def _compute_factors(self, trips: Trips) -> Array:
        order = np.argsort(trips.ready_s)
        sorted_s = trips.ready_s[order]
        factors = np.ones(len(order))
        for period in self.periods:
            rows = order[_find_covered_indices(period, sorted_s)]
            if period.is_near is not None:
                starts_near = period.is_near[trips.origin[rows]] & (period.trips != "to")
                ends_near = period.is_near[trips.destination[rows]] & (period.trips != "from")
                rows = rows[starts_near | ends_near]
            factors[rows] *= period.factor
        return factors


def _find_covered_indices(period: _Period, sorted_s: Array) -> Array:
    """Return the indices of the times in `sorted_s` that lie in an occurrence of `period`."""
    bounds = np.searchsorted(sorted_s, [period.start_s, period.end_s])
    return np.concatenate([np.arange(first, end) for first, end in bounds.T])


def _find_near_nodes(event: Event, network: Network) -> Array:
    assert event.lon is not None and event.lat is not None
    is_near = compute_distance_m(network.points, convert_to_cartesian(event.lon, event.lat)) <= event.radius_m
    if not is_near.any():
        raise InputError(
            f"traffic.events has lon={event.lon} lat={event.lat}, with no junction within "
            f"{event.radius_m:g} m. Check that lon and lat are not swapped, or raise its radius_m."
        )
    return np.asarray(is_near)


def _draw_layer(draw: Callable[[RandomStreams], Trips], layer_index: int, streams: RandomStreams) -> Trips:
    """Return the trips that `draw` gives in a replication derived from `streams` and `layer_index`."""
    replication = int(streams.derive_keys("demand layer", layer_index)[0])
    trips = draw(replace(streams, replication=replication))
    return trips._replace(keys=mix_keys(trips.keys, layer_index))


def _label_layers(layers: list[Trips]) -> list[Trips]:
    """Return `layers` with `+1`, `+2` and so on after the ids of each but the first, which are unique."""
    if len(layers) == 1:
        return layers
    labelled = [layers[0]._replace(ids=layers[0].ids.astype(str))]
    for layer_index, layer in enumerate(layers[1:], 1):
        ids = np.strings.add(layer.ids.astype(str), f"+{layer_index}")
        labelled.append(layer._replace(ids=make_ids_unique(ids, layer.ready_s)))
    return labelled
