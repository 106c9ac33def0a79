"""Shared parts of the neural models: input batches, embeddings and the base network."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dispatchlab.predictors.eta.drives import Drives
from dispatchlab.predictors.eta.features import DRIVE_FEATURE_COUNT
from dispatchlab.predictors.eta.lookup import FEATURE_LIMIT, MAX_CORRECTION, SLICE_COUNT, SLICE_S
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import DAY_S

LAYER_WIDTH = 128
EMBEDDING_WIDTH = 20
CONTEXT_WIDTH = DRIVE_FEATURE_COUNT + 4 * EMBEDDING_WIDTH


class NetDimensions(NamedTuple):
    """The links and the id counts that determine the sizes of a network's embeddings."""

    links: Array
    driver_count: int
    weather_count: int


class DriveBatch(NamedTuple):
    """A batch of drives. Routes are padded to one length, and `mask` is False on the padding."""

    edges: Tensor
    mask: Tensor
    steps: Tensor  # [drive, position, feature] or, for a model that reads the whole map, [edge, feature].
    features: Tensor
    ids: Tensor  # [drive]: time slice, weekday, weather and driver.
    sum_s: Tensor

    def to(self, device: torch.device) -> DriveBatch:
        """Return the batch with its tensors on `device`."""
        return DriveBatch(*(part.to(device) for part in self))


def pad_routes(drives: Drives) -> tuple[Array, Array]:
    """Return the edges of each of `drives` as a padded row, and a mask that is False on the padding."""
    sizes = drives.routes.sizes
    mask = np.arange(max(sizes.max(), 1)) < sizes[:, None]
    edges = np.zeros(mask.shape, np.int64)
    edges[mask] = drives.routes.edges
    return edges, mask


def create_batch(
    drives: Drives, edges: Array, mask: Array, steps: Array, features: Array, sum_s: Array
) -> DriveBatch:
    """Return a batch of `drives` with the padded `edges` and their `mask`.

    `steps` holds the link features, `features` the drive features and `sum_s` the route sums.
    """
    departures = drives.departures
    week_s = departures["week_s"]
    ids = np.column_stack(
        [week_s // SLICE_S % SLICE_COUNT, week_s // DAY_S % 7, departures["weather"], departures["driver"]]
    )
    return DriveBatch(
        *map(torch.from_numpy, (edges, mask, steps, features, ids.astype(np.int64), sum_s.astype("f4")))
    )


def create_mlp(*widths: int) -> nn.Sequential:
    """Return linear layers of the given `widths`, with ReLU between them."""
    layers = [layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def create_embedding(id_count: int) -> nn.Embedding:
    """Return an embedding of `id_count` ids, initialised to zero so that an untrained id has no effect."""
    return nn.Embedding.from_pretrained(torch.zeros(id_count, EMBEDDING_WIDTH), freeze=False)  # type: ignore[no-untyped-call,no-any-return]


class EtaNet(nn.Module):
    """Base class of networks that predict the logarithm of a factor on the route sum.

    Predicting a factor improves accuracy on small data sets. `dimensions` sets the embedding sizes.
    """

    ENCODES_ALL_LINKS = False
    centre: Tensor
    spread: Tensor
    regressor: nn.Sequential

    def __init__(self, dimensions: NetDimensions) -> None:
        super().__init__()
        self.link_ids = create_embedding(len(dimensions.links))
        self.ids = nn.ModuleList(
            map(create_embedding, (SLICE_COUNT, 7, dimensions.weather_count, dimensions.driver_count))
        )
        self.register_buffer("centre", torch.zeros(DRIVE_FEATURE_COUNT))
        self.register_buffer("spread", torch.ones(DRIVE_FEATURE_COUNT))

    def get_embedding_tables(self) -> list[Tensor]:
        """Return the embedding table for each column of `DriveBatch.ids`."""
        return list(self.ids.parameters())

    def standardise_features(self, batch: DriveBatch) -> Tensor:
        """Return the drive features of `batch` as standard scores, clamped to FEATURE_LIMIT."""
        return ((batch.features - self.centre) / self.spread).clamp(-FEATURE_LIMIT, FEATURE_LIMIT)

    def encode_context(self, batch: DriveBatch) -> Tensor:
        """Return the standardised features of `batch`, concatenated with the embeddings of its ids."""
        embedded = (
            nn.functional.embedding(ids, table)
            for table, ids in zip(self.get_embedding_tables(), batch.ids.T, strict=True)
        )
        return torch.cat([self.standardise_features(batch), *embedded], 1)

    def encode_drives(self, batch: DriveBatch) -> list[Tensor]:
        """Return the inputs of `regressor` for each drive in `batch`, in parts."""
        raise NotImplementedError

    def compute_penalty(self) -> Tensor | float:
        """Return the loss to add to the percentage error."""
        return 0.0

    def forward(self, batch: DriveBatch) -> Tensor:
        """Return the predicted seconds for each drive in `batch`."""
        correction: Tensor = self.regressor(torch.cat(self.encode_drives(batch), 1))
        return batch.sum_s * correction[:, 0].clamp(-MAX_CORRECTION, MAX_CORRECTION).exp()
