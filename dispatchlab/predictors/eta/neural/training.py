"""Training of the neural models on percentage error, and prediction with them."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from dispatchlab.predictors.eta.drives import Drives
from dispatchlab.predictors.eta.examples import TrainingExamples
from dispatchlab.predictors.eta.features import (
    LINK_FEATURE_COUNT,
    RoadConditions,
    compute_drive_features,
    compute_link_features,
)
from dispatchlab.predictors.eta.lookup import LookupPredictor
from dispatchlab.predictors.eta.neural.compact import CompactNet
from dispatchlab.predictors.eta.neural.fma import FmaNet
from dispatchlab.predictors.eta.neural.layers import (
    DriveBatch,
    EtaNet,
    NetDimensions,
    create_batch,
    pad_routes,
)
from dispatchlab.predictors.eta.neural.wdr import WdrNet
from dispatchlab.runtime.cache import Array

_NETS: dict[str, Callable[[NetDimensions], EtaNet]] = {
    "wdr": WdrNet,
    "wd-mlp": partial(WdrNet, recurrent=False),
    "wdr-no-fine-tuning": WdrNet,
    "fma": FmaNet,
    "compact": CompactNet,
    "compact-no-graph": partial(CompactNet, graph=False),
    "compact-no-position": partial(CompactNet, position=False),
    "compact-no-remedies": partial(CompactNet, regularised=False),
}
_BATCH_SIZE = 256
_MAX_EPOCHS = 12
_EARLY_STOPPING_EPOCHS = 2
_MIN_IMPROVEMENT = 2e-4
_LEARNING_RATE = 2e-3
_FINE_TUNING_RATE = 3e-4
_WEIGHT_DECAY = 0.05
_MIN_FEATURE_STD = 0.3  # Prevents amplifying a feature that is nearly constant in training.
_MAX_BATCH_LINKS = 30_000  # Links in a batch, padding included.


@contextmanager
def _use_single_thread() -> Iterator[None]:
    """Limit torch to one thread: results depend on the count, and two are far slower on a loaded machine."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def _generate_batches(rows: Array, sizes: Array) -> Iterator[Array]:
    """Yield batches of `rows` whose routes have similar `sizes`, to minimise padding."""
    rows = rows[np.argsort(sizes[rows], kind="stable")]
    while len(rows):
        batch_size = min(_BATCH_SIZE, max(1, _MAX_BATCH_LINKS // max(1, int(sizes[rows[-1]]))))
        yield rows[-batch_size:]
        rows = rows[:-batch_size]


class _BatchLoader:
    def __init__(self, examples: TrainingExamples, encodes_all_links: bool, device: torch.device) -> None:
        self._examples = examples
        self._encodes_all_links = encodes_all_links
        self._device = device
        self._random = np.random.default_rng(0)
        self._routes = examples.recorded.drives.routes
        self._group = np.empty(len(self._routes.sizes), int)
        self._steps = np.empty(
            (0 if encodes_all_links else len(self._routes.edges), LINK_FEATURE_COUNT), "f4"
        )
        for group_index, (rows, conditions) in enumerate(examples.groups):
            self._group[rows] = group_index
            steps = self._routes.get_edge_indices(rows)
            if not encodes_all_links:
                self._steps[steps] = compute_link_features(conditions)[self._routes.edges[steps]]

    def generate_errors(self, net: torch.nn.Module, rows: Array) -> Iterator[torch.Tensor]:
        """Yield the percentage errors of `net` on `rows`, by batch in random order."""
        rows = self._random.permutation(rows)
        group = self._group
        if self._encodes_all_links:  # A batch shares one table.
            parts = (rows[group[rows] == index] for index in np.unique(group[rows]))
            batches = [
                batch for part in parts for batch in np.array_split(part, -(-len(part) // _BATCH_SIZE))
            ]
        else:
            batches = list(
                _generate_batches(rows, self._routes.sizes * self._random.uniform(0.8, 1.2, len(group)))
            )
        for index in self._random.permutation(len(batches)):
            duration_s = torch.from_numpy(self._examples.recorded.duration_s[batches[index]].astype("f4"))
            yield (
                net(self._build_batch(batches[index]).to(self._device)) / duration_s.to(self._device) - 1
            ).abs()

    def _build_batch(self, rows: Array) -> DriveBatch:
        examples = self._examples
        edges, mask = pad_routes(drives := examples.recorded.drives.take(rows))
        if self._encodes_all_links:
            steps = compute_link_features(examples.groups[self._group[rows[0]]][1])
        else:
            steps = np.zeros((*mask.shape, LINK_FEATURE_COUNT), "f4")
            steps[mask] = self._steps[self._routes.get_edge_indices(rows)]
        return create_batch(drives, edges, mask, steps, *(part[rows] for part in examples.features_and_sums))


def _create_net(name: str, examples: TrainingExamples) -> EtaNet:
    net = _NETS[name](NetDimensions(examples.links, examples.driver_count, examples.weather_count))
    features = examples.features_and_sums[0]
    net.centre, net.spread = map(
        torch.from_numpy, (features.mean(0), np.maximum(features.std(0), _MIN_FEATURE_STD))
    )
    # The initial prediction is the route sum.
    torch.nn.init.zeros_(list(net.regressor.parameters())[-2])
    if isinstance(net, CompactNet):
        net.set_profiles(examples.times)
    return net


def fit_model(examples: TrainingExamples, name: str, progress: Callable[[float], None]) -> dict[str, Array]:
    """Train the network `name` on `examples`, and return its arrays.

    Training uses a moving average of the weights and stops early on the latest drives. The network is then
    fine-tuned on those drives. `progress` is called with the completed fraction after each epoch.
    """
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    with _use_single_thread(), torch.random.fork_rng():
        torch.manual_seed(0)
        net = _create_net(name, examples).to(device)
        training_rows, validation_rows = examples.split
        loader = _BatchLoader(examples, net.ENCODES_ALL_LINKS, device)
        optimiser = torch.optim.AdamW(net.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY)
        decay = max(0, 1 - _BATCH_SIZE / len(training_rows))
        averaged = AveragedModel(net, multi_avg_fn=get_ema_multi_avg_fn(decay))  # type: ignore[no-untyped-call]

        def train_epoch(rows: Array) -> Iterator[None]:
            for errors in loader.generate_errors(net, rows):
                optimiser.zero_grad()
                (errors.sum() / _BATCH_SIZE + net.compute_penalty()).backward()  # type: ignore[no-untyped-call]
                optimiser.step()
                yield

        best_error = np.inf
        best_state = {}
        stale_epochs = 0
        for epoch in range(_MAX_EPOCHS):
            for _ in train_epoch(training_rows):
                averaged.update_parameters(net)
            with torch.no_grad():
                error = torch.cat(list(loader.generate_errors(averaged, validation_rows))).mean().item()
            stale_epochs = 0 if error < best_error - _MIN_IMPROVEMENT else stale_epochs + 1
            if error < best_error:
                best_error = error
                best_state = copy.deepcopy(averaged.module.state_dict())
            progress((epoch + 1) / _MAX_EPOCHS)
            if stale_epochs == _EARLY_STOPPING_EPOCHS:
                break

        net.load_state_dict(best_state)
        if name != "wdr-no-fine-tuning":
            optimiser.param_groups[0]["lr"] = _FINE_TUNING_RATE
            list(train_epoch(validation_rows))
    return {f"net.{key}": values.cpu().numpy() for key, values in net.state_dict().items()}


class TrainedModel:
    """The network `name` for the map `links`, restored from `arrays`."""

    def __init__(self, name: str, arrays: Mapping[str, Array], links: Array) -> None:
        self.net = _NETS[name](
            NetDimensions(links, len(arrays["times.drivers"]), len(arrays["times.weathers"]))
        ).eval()
        self.net.load_state_dict({key: torch.tensor(arrays[f"net.{key}"]) for key in self.net.state_dict()})
        self._weights = self.net.export_weights() if isinstance(self.net, CompactNet) else None

    def update(self, conditions: RoadConditions) -> Callable[[Drives], Array]:
        """Return the predictor for `conditions`. For CompactETA, compute the link table of a compiled one."""
        link_features = compute_link_features(conditions)
        if isinstance(self.net, CompactNet) and self._weights:
            with _use_single_thread(), torch.inference_mode():
                return LookupPredictor(
                    self._weights, self.net.encode_links(torch.from_numpy(link_features)).numpy(), conditions
                )
        return partial(self.predict_with_torch, conditions, link_features)

    def predict_with_torch(self, conditions: RoadConditions, link_features: Array, drives: Drives) -> Array:
        """Return seconds for `drives` under `conditions`, whose link features are `link_features`."""
        eta_s = np.empty(len(drives.departures))
        with _use_single_thread(), torch.inference_mode():
            for rows in _generate_batches(np.arange(len(eta_s)), drives.routes.sizes):
                edges, mask = pad_routes(batch_drives := drives.take(rows))
                steps = (
                    link_features if self.net.ENCODES_ALL_LINKS else link_features[edges] * mask[..., None]
                )
                eta_s[rows] = self.net(
                    create_batch(
                        batch_drives, edges, mask, steps, *compute_drive_features(conditions, batch_drives)
                    )
                ).numpy()
        return eta_s
