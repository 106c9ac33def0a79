"""An ETA model with its map and its labels, and its conversion to and from stored arrays."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from dispatchlab.predictors.eta.drives import build_links
from dispatchlab.predictors.eta.models import EtaModel
from dispatchlab.predictors.eta.remapping import RemappedEta, RoadMapping
from dispatchlab.predictors.eta.serving import EtaContext, ServedEta
from dispatchlab.roads.network import Network
from dispatchlab.roads.streets import Streets
from dispatchlab.runtime.cache import Array


def encode_labels(known_labels: Array, labels: Array) -> Array:
    """Return the 1-based index in `known_labels` of each of `labels`, or 0 if it is absent."""
    return np.asarray(pd.Index(known_labels).get_indexer(labels) + 1, np.int32)


class StoredEtaModel(NamedTuple):
    """An ETA model with the map and the driver and weather labels that it was trained on."""

    model: EtaModel
    streets: Streets
    drivers: Array
    weathers: Array
    mapping: RoadMapping | None = None  # Set if the scenario's roads differ from `streets`.

    def to_arrays(self) -> dict[str, Array]:
        """Return the arrays to store in a model directory."""
        streets = {f"streets.{field}": values for field, values in self.streets._asdict().items()}
        return {**self.model.arrays, **streets, "drivers": self.drivers, "weathers": self.weathers}

    @classmethod
    def from_arrays(cls, name: str, arrays: Mapping[str, Array]) -> StoredEtaModel:
        """Restore the model `name` from the `arrays` that `to_arrays` returned."""
        streets = Streets(*(arrays[f"streets.{field}"] for field in Streets._fields))
        return cls(
            EtaModel(name, build_links(streets), arrays), streets, arrays["drivers"], arrays["weathers"]
        )

    def create_predictor(self, network: Network, context: EtaContext) -> ServedEta:
        """Return a predictor for one simulation on `network`, with its `context`."""
        if self.mapping is None:
            return ServedEta(self.model, network, context)
        return RemappedEta(self.model, network, context, self.mapping)

    def matches_network(self, network: Network) -> bool:
        """Return True if `network` has the same nodes and roads as the model's map."""
        streets = self.streets
        return (
            network.streets is not None
            and np.array_equal(streets.node_ids, network.node_ids)
            and np.array_equal(streets.roads[["tail", "head"]], network.streets.roads[["tail", "head"]])
            and np.allclose([streets.lon, streets.lat], [network.lon, network.lat], 0, 1e-5)
        )
