"""FMA-ETA (Sun et al., 2020): self-attention over a route, for each factor of its links and for all."""

import torch
from torch import Tensor, nn

from dispatchlab.predictors.eta.features import (
    LENGTH_COLUMNS,
    LINK_FEATURE_COUNT,
    ROAD_TYPE_COLUMNS,
    SPEED_COLUMNS,
)
from dispatchlab.predictors.eta.neural.layers import (
    CONTEXT_WIDTH,
    EMBEDDING_WIDTH,
    LAYER_WIDTH,
    DriveBatch,
    EtaNet,
    NetDimensions,
    create_mlp,
)

_FACTORS = (
    LENGTH_COLUMNS,
    SPEED_COLUMNS,
    ROAD_TYPE_COLUMNS,
    slice(LINK_FEATURE_COUNT, LINK_FEATURE_COUNT + EMBEDDING_WIDTH),
    slice(0, LINK_FEATURE_COUNT + EMBEDDING_WIDTH),
)
_FACTOR_WIDTH = 16


class _FactorAttention(nn.Module):
    def __init__(self, input_width: int) -> None:
        super().__init__()
        self.forward_layer = nn.Linear(input_width + 1, _FACTOR_WIDTH)
        self.asking = nn.Linear(_FACTOR_WIDTH, 3 * _FACTOR_WIDTH)

    def forward(self, links: Tensor, mask: Tensor) -> Tensor:
        links = self.forward_layer(links).relu()
        query, key, value = self.asking(links)[:, None].chunk(3, 3)
        attended = nn.functional.scaled_dot_product_attention(query, key, value, mask[:, None, None])
        total: Tensor = ((links + attended[:, 0]) * mask[..., None]).sum(1)
        return total / mask.sum(1, keepdim=True)


class FmaNet(EtaNet):
    """The FMA-ETA network for `dimensions`."""

    def __init__(self, dimensions: NetDimensions) -> None:
        super().__init__(dimensions)
        self.factors = nn.ModuleList(_FactorAttention(columns.stop - columns.start) for columns in _FACTORS)
        self.regressor = create_mlp(
            CONTEXT_WIDTH + len(_FACTORS) * _FACTOR_WIDTH, LAYER_WIDTH, LAYER_WIDTH, 1
        )

    def encode_drives(self, batch: DriveBatch) -> list[Tensor]:
        links = torch.cat([batch.steps, self.link_ids(batch.edges)], 2)
        mask = batch.mask.clone()
        mask[:, 0] = True  # A route with no links attends to its padding.
        progress = (mask.cumsum(1) / mask.sum(1, keepdim=True))[..., None]
        pooled = [
            factor(torch.cat([links[..., columns], progress], 2), mask)
            for factor, columns in zip(self.factors, _FACTORS, strict=True)
        ]
        return [self.encode_context(batch), *pooled]
