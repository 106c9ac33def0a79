"""Wide-Deep-Recurrent (Wang, Fu and Ye, KDD 2018), and its ablation with an MLP instead of the LSTM."""

import torch
from torch import Tensor, nn

from dispatchlab.predictors.eta.features import DRIVE_FEATURE_COUNT, LINK_FEATURE_COUNT
from dispatchlab.predictors.eta.neural.layers import (
    CONTEXT_WIDTH,
    EMBEDDING_WIDTH,
    LAYER_WIDTH,
    DriveBatch,
    EtaNet,
    NetDimensions,
    create_mlp,
)

_LINK_WIDTH = 32


class WdrNet(EtaNet):
    """The WDR network for `dimensions`. If `recurrent` is False, an MLP replaces the LSTM."""

    def __init__(self, dimensions: NetDimensions, recurrent: bool = True) -> None:
        super().__init__(dimensions)
        self.pairs = torch.triu_indices(DRIVE_FEATURE_COUNT, DRIVE_FEATURE_COUNT)
        self.wide = nn.Linear(self.pairs.shape[1] + DRIVE_FEATURE_COUNT, LAYER_WIDTH)
        self.deep = create_mlp(CONTEXT_WIDTH, LAYER_WIDTH, LAYER_WIDTH, LAYER_WIDTH)
        self.per_link = nn.Linear(LINK_FEATURE_COUNT + EMBEDDING_WIDTH, _LINK_WIDTH)
        self.route = (
            nn.LSTM(_LINK_WIDTH, LAYER_WIDTH, batch_first=True)
            if recurrent
            else create_mlp(_LINK_WIDTH, LAYER_WIDTH, LAYER_WIDTH)
        )
        self.regressor = create_mlp(3 * LAYER_WIDTH, LAYER_WIDTH, 1)

    def encode_drives(self, batch: DriveBatch) -> list[Tensor]:
        features = self.standardise_features(batch)
        crosses = features[:, self.pairs[0]] * features[:, self.pairs[1]] / 8
        links = self.per_link(torch.cat([batch.steps, self.link_ids(batch.edges)], 2)).relu()
        link_counts = batch.mask.sum(1).clamp(min=1)
        if isinstance(self.route, nn.LSTM):
            route = self.route(links)[0][torch.arange(len(link_counts)), link_counts - 1]
        else:
            route = (self.route(links).relu() * batch.mask[..., None]).sum(1) / link_counts[:, None]
        return [
            self.wide(torch.cat([crosses, features], 1)),
            self.deep(self.encode_context(batch)).relu(),
            route,
        ]
