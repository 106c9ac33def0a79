"""CompactETA (Fu et al., KDD 2020): graph attention encodes each link as a row, summed over the route."""

import numpy as np
import torch
from torch import Tensor, nn

from dispatchlab.predictors.eta.drives import find_junction_pairs
from dispatchlab.predictors.eta.features import DRIVE_FEATURE_COUNT, LINK_FEATURE_COUNT
from dispatchlab.predictors.eta.link_times import LinkTimes
from dispatchlab.predictors.eta.lookup import SLICE_COUNT, LookupWeights
from dispatchlab.predictors.eta.neural.layers import (
    CONTEXT_WIDTH,
    EMBEDDING_WIDTH,
    LAYER_WIDTH,
    DriveBatch,
    EtaNet,
    NetDimensions,
    create_mlp,
)
from dispatchlab.runtime.cache import Array

ROW_WIDTH = 32  # The width of a link's row.
_BLOCK_COUNT = 3
_HIDDEN_WIDTH = 8
_POSITION_COUNT = 512
_TYPICAL_LINK_COUNT = 32  # Per route. Dividing by it keeps the sum near 1.
_SHARED_SLICES = 9  # On each side.
_TRIPLET_COUNT = 256
_TRIPLET_MARGIN = 0.01
_METRIC_WEIGHT = 0.3
_DOWNSTREAM, _UPSTREAM, _BOTH = range(3)


def _build_neighbour_pairs(links: Array) -> Tensor:
    """Return three rows: link, neighbour and their relation. Each of `links` is also its own neighbour."""
    first, second = find_junction_pairs(links)
    indices = np.arange(len(links))
    is_reverse = links["tail"][first] == links["head"][second]
    downstream = first, second, np.where(is_reverse, _BOTH, _DOWNSTREAM)
    upstream = second[~is_reverse], first[~is_reverse], np.full((~is_reverse).sum(), _UPSTREAM)
    pairs = np.hstack([downstream, upstream, (indices, indices, np.full(len(indices), _BOTH))])
    return torch.from_numpy(pairs[:, np.argsort(pairs[0], kind="stable")])


class _Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # The scoring MLP's hidden layer, split by input so that each link is multiplied through it once.
        self.own = nn.Linear(ROW_WIDTH, _HIDDEN_WIDTH)
        self.other = nn.Linear(ROW_WIDTH, _HIDDEN_WIDTH)
        self.relation = nn.Embedding(3, _HIDDEN_WIDTH)
        self.score = nn.Linear(_HIDDEN_WIDTH, 1)
        self.change = create_mlp(ROW_WIDTH, ROW_WIDTH, ROW_WIDTH)

    def forward(self, rows: Tensor, pairs: Tensor) -> Tensor:
        link, neighbour, relation = pairs
        hidden = self.own(rows).index_select(0, link) + self.other(rows).index_select(0, neighbour)
        weight = (
            self.score((hidden + self.relation.weight.index_select(0, relation)).relu()).clamp(-20, 20).exp()
        )
        total = torch.zeros_like(rows).index_add(0, link, weight * rows.index_select(0, neighbour))
        weights = rows.new_zeros(len(rows), 1).index_add(0, link, weight)
        updated_rows: Tensor = rows + self.change(total / weights).relu()
        return updated_rows


def _compute_triplet_loss(embeddings: Tensor, profiles: Tensor) -> Tensor:
    """Penalise random triplets in which `embeddings` and `profiles` disagree on the nearer neighbour."""
    triplets = torch.randint(len(profiles), (3, _TRIPLET_COUNT), device=profiles.device)
    embedded = nn.functional.embedding(triplets, embeddings)
    profile = profiles[triplets]
    embedding_distance, profile_distance = (
        ((vectors[1:] - vectors[0]) ** 2).sum(2) for vectors in (embedded, profile)
    )
    return (
        (
            (embedding_distance[0] - embedding_distance[1])
            * (profile_distance[1] - profile_distance[0]).sign()
            + _TRIPLET_MARGIN
        )
        .relu()
        .mean()
    )


class CompactNet(EtaNet):
    """The CompactETA network for `dimensions`.

    For ablations, `graph` enables graph attention, `position` the positional encoding, and `regularised` the
    measures against sparse data: metric learning and parameter sharing between time slices.
    """

    ENCODES_ALL_LINKS = True

    def __init__(
        self, dimensions: NetDimensions, graph: bool = True, position: bool = True, regularised: bool = True
    ) -> None:
        super().__init__(dimensions)
        self.first = nn.Linear(LINK_FEATURE_COUNT + EMBEDDING_WIDTH, ROW_WIDTH)
        self.blocks = nn.ModuleList(_Attention() for _ in range(_BLOCK_COUNT * graph))
        self.regressor = create_mlp(ROW_WIDTH + CONTEXT_WIDTH, LAYER_WIDTH, LAYER_WIDTH, 1)
        self._uses_regularisation = regularised
        self._links = dimensions.links
        self._profiles: tuple[Tensor, Tensor] | None = None

        angle = torch.arange(1.0, _POSITION_COUNT + 1)[:, None] / 10_000 ** (
            torch.arange(ROW_WIDTH) / ROW_WIDTH
        )
        slice_distance = (torch.arange(SLICE_COUNT)[:, None] - torch.arange(SLICE_COUNT)) % SLICE_COUNT
        sharing = (
            (1 + _SHARED_SLICES * regularised - torch.minimum(slice_distance, SLICE_COUNT - slice_distance))
            .clamp(min=0)
            .float()
        )
        self.pairs = nn.Buffer(_build_neighbour_pairs(dimensions.links), persistent=False)
        self.positions = nn.Buffer((1 + position * angle.cos()) / _TYPICAL_LINK_COUNT, persistent=False)
        self.sharing = nn.Buffer(sharing / sharing.sum(1), persistent=False)

    def set_profiles(self, times: LinkTimes) -> None:
        """Store each link's weekday speeds and each driver's pace from `times`, for metric learning."""
        links = self._links
        speeds = np.log((links["length_m"] + 1) / times.time_s / times.hourly[:48:6, links["group"]]).T
        self._profiles = torch.from_numpy(speeds), torch.from_numpy(times.drivers[:, None])

    def compute_penalty(self) -> Tensor | float:
        if not (self._uses_regularisation and self._profiles):
            return 0.0
        pairs = zip((self.link_ids.weight, self.get_embedding_tables()[-1]), self._profiles, strict=True)
        return _METRIC_WEIGHT * sum(
            _compute_triplet_loss(table, profiles.to(table)) for table, profiles in pairs
        )

    def get_embedding_tables(self) -> list[Tensor]:
        """Return the tables, with each time slice a weighted mean of its neighbours' parameters."""
        slices, *others = super().get_embedding_tables()
        return [self.sharing @ slices, *others]

    def encode_links(self, features: Tensor, requested: Tensor | None = None) -> Tensor:
        """Return a row for each link from its `features`.

        If the link indices `requested` are given, only their rows are valid, which saves work in training.
        """
        inputs = torch.cat([features, self.link_ids.weight], 1)
        pairs: Tensor = self.pairs
        kept_links = None
        if requested is not None and len(torch.unique(requested)) < len(inputs) / 4:
            is_needed = torch.zeros(len(inputs), dtype=torch.bool, device=inputs.device).index_fill(
                0, requested, True
            )
            for _ in self.blocks:
                is_needed = is_needed.index_fill(0, pairs[1, is_needed[pairs[0]]], True)
            kept_links = is_needed.nonzero()[:, 0]
            pairs = pairs[:, is_needed[pairs[0]] & is_needed[pairs[1]]]
            new_indices = is_needed.cumsum(0) - 1
            inputs = inputs.index_select(0, kept_links)
            pairs = torch.cat([new_indices[pairs[:2]], pairs[2:]])
        rows: Tensor = self.first(inputs)
        for block in self.blocks:
            rows = block(rows, pairs)
        return (
            rows
            if kept_links is None
            else rows.new_zeros(len(features), ROW_WIDTH).index_copy(0, kept_links, rows)
        )

    def encode_drives(self, batch: DriveBatch) -> list[Tensor]:
        drive, position = batch.mask.nonzero().T
        edges = batch.edges[drive, position]
        steps = (
            self.encode_links(batch.steps, edges).index_select(0, edges)
            * self.positions[position.clamp(max=_POSITION_COUNT - 1)]
        )
        route = steps.new_zeros(len(batch.edges), ROW_WIDTH).index_add(0, drive, steps)
        return [route, self.encode_context(batch)]

    def export_weights(self) -> LookupWeights:
        """Return the weights that LookupPredictor needs in addition to the link table."""
        first, first_bias, second, second_bias, third, third_bias = self.regressor.parameters()
        split = ROW_WIDTH + DRIVE_FEATURE_COUNT
        embedded = [
            table @ part.T
            for table, part in zip(
                self.get_embedding_tables(), torch.split(first[:, split:], EMBEDDING_WIDTH, 1), strict=True
            )
        ]
        embedded[0] = embedded[0] + first_bias
        parts = (
            self.positions,
            self.centre,
            self.spread,
            *embedded,
            first[:, :split].T,
            second.T,
            second_bias,
            third[0],
        )
        arrays: list[Array] = [part.detach().numpy().copy() for part in parts]
        return LookupWeights._make([*arrays, third_bias.item()])
