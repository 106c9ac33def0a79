"""The interface of all ETA models: `update(conditions)` returns a function from drives to seconds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, Self

import numpy as np

from dispatchlab.predictors.eta.drives import Drives, RecordedDrives
from dispatchlab.predictors.eta.examples import TrainingExamples, group_by_snapshot
from dispatchlab.predictors.eta.features import RoadConditions, compute_drive_features
from dispatchlab.predictors.eta.link_times import LinkTimes
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError

MAIN_MODELS = ("gbdt", "route", "wdr", "fma", "compact")
ABLATIONS = ("wd-mlp", "wdr-no-fine-tuning", "compact-no-graph", "compact-no-position", "compact-no-remedies")
MODELS = MAIN_MODELS + ABLATIONS
MIN_DRIVES = 50

Predict = Callable[[Drives], Array]


def import_learner(name: str) -> ModuleType | None:
    """Return the module that defines `fit_model` and `TrainedModel` for the model `name`.

    Return None for `route`, which has no parameters other than the link times.
    """
    if name == "route":
        return None
    if name == "gbdt":
        return import_module("dispatchlab.predictors.eta.trees")
    if find_spec("torch") is None:
        raise InputError(
            f"The ETA model {name!r} needs torch. Install dispatchlab with its 'neural' extra, "
            "or use the model 'gbdt' or 'route'."
        )
    return import_module("dispatchlab.predictors.eta.neural.training")


@dataclass(frozen=True, eq=False)
class EtaModel:
    """The ETA model `name` for the map `links`, with its fitted parameters in `arrays`."""

    name: str
    links: Array
    arrays: Mapping[str, Array]

    @classmethod
    def fit(
        cls, name: str, examples: TrainingExamples, progress: Callable[[float], None] = lambda _: None
    ) -> Self:
        """Fit the model `name` to `examples`, and call `progress` with the completed fraction."""
        learner = import_learner(name)
        arrays = {f"times.{field}": np.asarray(value) for field, value in examples.times._asdict().items()}
        arrays |= learner.fit_model(examples, name, progress) if learner else {}
        # Minimising percentage error biases predictions low. `to_median` makes a quote late as often as
        # early.
        sample = examples.recorded.take(examples.split[1][-2000:])
        ratio = sample.duration_s / cls(name, examples.links, arrays).predict_recorded(sample)
        return cls(name, examples.links, arrays | {"to_median": np.asarray(np.median(ratio))})

    @cached_property
    def times(self) -> LinkTimes:
        """The fitted link times."""
        fields: dict[str, Any] = {
            field: np.array(self.arrays[f"times.{field}"]) for field in LinkTimes._fields
        }
        return LinkTimes(**fields)._replace(overhead_s=float(fields["overhead_s"]))

    @cached_property
    def trained_model(self) -> Any:
        """The learner's `TrainedModel`, or None for `route`."""
        learner = import_learner(self.name)
        return learner and learner.TrainedModel(self.name, self.arrays, self.links)

    def update(self, conditions: RoadConditions) -> Predict:
        """Return the function that predicts seconds for drives under `conditions`."""
        if self.trained_model is None:
            return lambda drives: compute_drive_features(conditions, drives)[1]
        predict: Predict = self.trained_model.update(conditions)
        return predict

    def predict_recorded(self, recorded: RecordedDrives) -> Array:
        """Return the ETA of each drive in `recorded` under the conditions at its departure."""
        eta_s = np.empty(len(recorded.duration_s))
        for rows, conditions in group_by_snapshot(recorded, self.links, self.times):
            eta_s[rows] = self.update(conditions)(recorded.drives.take(rows))
        return eta_s

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the fields. A worker process recomputes the cached properties."""
        return type(self), (self.name, self.links, dict(self.arrays))
