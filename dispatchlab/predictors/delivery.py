"""The delivery-time predictor: for each stage, boosted trees for the median and for the 90th percentile."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import xgboost

from dispatchlab.predictors.boosting import load_trees, predict_nonnegative
from dispatchlab.predictors.delivery_features import (
    FEATURES,
    ID_GROUPS,
    OPTIONAL_FEATURES,
    STAGES,
    Deliveries,
    Timeline,
    compute_delivery_features,
    compute_group_keys,
)
from dispatchlab.predictors.delivery_history import (
    UNKNOWN_SLOT,
    StageOutcomes,
    build_key_index,
    compute_history_features,
    find_slots,
)
from dispatchlab.predictors.quantile_boosting import QuantileBoosting, Samples
from dispatchlab.runtime.bounds import check_equal_lengths
from dispatchlab.runtime.cache import Array

MIN_ROWS = 20
MAX_TREE_ROWS = 100_000  # Above this, the trees are fitted to a sample. History uses all rows.

_TREE_PARAMETERS = {"max_depth": 6, "min_child_weight": 20, "colsample_bynode": 0.4}
_MEDIAN = QuantileBoosting(0.5, 0.07, _TREE_PARAMETERS)
_P90 = QuantileBoosting(0.9, 0.07, _TREE_PARAMETERS)
_MAX_TREES = 300
_STOPPING_ROUNDS = 25
_MASKED_SHARE = 0.05
_RATIO_OFFSET_S = 60.0  # Keeps the calibration ratio defined for stages of zero duration.


class StageModel(NamedTuple):
    """The fitted model of one stage. The field names are keys of stored models."""

    median: xgboost.Booster
    p90: xgboost.Booster
    stretch: float  # The calibration factor that made the 90th percentile cover 90% of held-out rows.
    history: Array  # [slot, slowness or share]
    outliers: int


@dataclass(frozen=True, eq=False)
class DeliveryTimeModel:
    """Predicts the duration of each of `stages`. `keys` holds the sorted group keys that have a history."""

    keys: Array
    stages: Mapping[str, StageModel]

    @classmethod
    def fit(cls, deliveries: Deliveries, timeline: Timeline) -> Self:
        """Fit to `deliveries` each stage that has valid times in at least MIN_ROWS rows of `timeline`."""
        events = {f"timeline.{name}": column for name, column in timeline._asdict().items()}
        check_equal_lengths(**deliveries._asdict(), **events)
        request_order = np.argsort(deliveries.requested_s, kind="stable")
        deliveries = deliveries.take(request_order)
        timeline = timeline.take(request_order)
        keys = build_key_index(compute_group_keys(deliveries))
        stages = {}
        for stage, duration_s in timeline.compute_durations_s().items():
            valid_rows = np.flatnonzero(np.isfinite(duration_s + deliveries.requested_s))
            if len(valid_rows) >= MIN_ROWS:
                # Couriers are assigned when the food is nearly ready, so assignment features would leak the
                # kitchen time.
                known_inputs = (deliveries.drop_assignment() if stage == "kitchen" else deliveries).take(
                    valid_rows
                )
                ended_s = getattr(timeline, STAGES[stage][1])[valid_rows]
                stages[stage] = _fit_stage(stage, known_inputs, duration_s[valid_rows], ended_s, keys)
        return cls(keys, stages)

    def predict(
        self, deliveries: Deliveries, stages: Iterable[str] | None = None, p90: bool = True
    ) -> dict[str, Array]:
        """Return seconds for each of `deliveries`, under keys such as `to_store_s` and `to_store_p90_s`.

        `stages` defaults to all fitted stages. If `p90` is False, only the medians are predicted.
        """
        check_equal_lengths(
            **{name: column for name, column in deliveries._asdict().items() if np.ndim(column)}
        )
        features = compute_delivery_features(deliveries)
        slots = find_slots(self.keys, compute_group_keys(deliveries))
        predicted = {}
        for name in self.stages if stages is None else stages:
            stage = self.stages[name]
            inputs = _build_inputs(features, stage.history[slots])
            predicted[f"{name}_s"] = median_s = predict_nonnegative(stage.median, inputs)
            if p90:
                p90_s = (
                    predict_nonnegative(stage.p90, inputs) + _RATIO_OFFSET_S
                ) * stage.stretch - _RATIO_OFFSET_S
                predicted[f"{name}_p90_s"] = np.maximum(p90_s, median_s)
        return predicted

    def to_arrays(self) -> dict[str, Array]:
        """Return the arrays to store in a model directory."""
        arrays = {"keys": self.keys}
        for name, stage in self.stages.items():
            for field, value in stage._asdict().items():
                is_booster = isinstance(value, xgboost.Booster)
                arrays[f"{name}.{field}"] = np.asarray(value.save_raw("ubj") if is_booster else value)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """Restore a model from the `arrays` that `to_arrays` returned."""

        def load_stage(name: str) -> StageModel:
            median, p90, calibration_factor, history, outlier_count = (
                arrays[f"{name}.{field}"] for field in StageModel._fields
            )
            return StageModel(
                load_trees(median), load_trees(p90), float(calibration_factor), history, int(outlier_count)
            )

        return cls(arrays["keys"], {name: load_stage(name) for name in STAGES if f"{name}.median" in arrays})


def _fit_stage(
    stage: str, deliveries: Deliveries, duration_s: Array, ended_s: Array, keys: Array
) -> StageModel:
    """Select the tree counts and the calibration factor on the latest fifth, then fit on all rows."""
    rng = np.random.default_rng(0)
    features = compute_delivery_features(deliveries)
    slots = find_slots(keys, compute_group_keys(deliveries))
    slowness = _compute_slowness(stage, duration_s, features[:, FEATURES.index("distance_m")])
    rows = np.sort(rng.permutation(len(features))[:MAX_TREE_ROWS])
    outcomes = StageOutcomes(deliveries.requested_s.astype(float), ended_s, slots, slowness)
    history_features, history = compute_history_features(outcomes, rows, len(keys))

    features = features[rows]
    target_s = duration_s[rows]
    training_count = len(rows) * 4 // 5
    # Masking each optional input in a few rows trains the trees for inputs that are missing.
    for optional_inputs, missing_value in (
        (features[:training_count, : len(OPTIONAL_FEATURES)], np.nan),
        (history_features[:training_count, : len(ID_GROUPS)], history[UNKNOWN_SLOT]),
    ):
        optional_inputs[rng.random(optional_inputs.shape[:2]) < _MASKED_SHARE] = missing_value
    inputs = _build_inputs(features, history_features)

    # Outliers are excluded from training. Validation keeps them, because the 90th percentile must cover them.
    is_inlier = target_s <= _compute_outlier_limit_s(target_s)
    samples = Samples(inputs, target_s, np.ones(len(rows)))
    training = samples.select_rows(np.flatnonzero(is_inlier[:training_count]))
    validation = samples.select_rows(slice(training_count, None))
    median_tree_count, _ = _MEDIAN.select_tree_count(training, validation, _MAX_TREES, _STOPPING_ROUNDS)
    p90_tree_count, p90_s = _P90.select_tree_count(training, validation, _MAX_TREES, _STOPPING_ROUNDS)
    inliers = samples.select_rows(is_inlier)
    return StageModel(
        _MEDIAN.fit_trees(inliers, median_tree_count),
        _P90.fit_trees(inliers, p90_tree_count),
        _compute_calibration_factor(validation.targets, np.maximum(p90_s, 0)),
        history,
        int((~is_inlier).sum()),
    )


def _compute_outlier_limit_s(duration_s: Array) -> float:
    """Return the longest of `duration_s` that is not an outlier.

    A stage that usually takes no time has a 90th percentile of zero. Its other durations then set the scale.
    """
    scale_s = np.quantile(duration_s, 0.9)
    nontrivial_s = duration_s[duration_s > _RATIO_OFFSET_S]
    if len(nontrivial_s) >= MIN_ROWS:
        scale_s = max(scale_s, np.median(nontrivial_s))
    return float(3 * scale_s + 600)


def _compute_slowness(stage: str, duration_s: Array, distance_m: Array) -> Array:
    """Return `duration_s` on a logarithmic scale, on which an outlier has little effect on a mean.

    For the `stage` to_customer, an allowance for `distance_m` is subtracted, so that long trips do not make a
    courier appear slow.
    """
    allowance = 0.4 * np.log(np.nan_to_num(distance_m) + 500.0) if stage == "to_customer" else 0
    return np.log(np.minimum(duration_s, 10_800) + 600.0) - allowance


def _build_inputs(features: Array, history_features: Array) -> Array:
    """Return the tree inputs: `features`, each group's `history_features`, and their summed slowness."""
    total_slowness = history_features[:, :, 0].sum(axis=1, keepdims=True)
    return np.concatenate(
        [features, history_features[:, :, 0], history_features[:, :, 1], total_slowness], axis=1
    )


def _compute_calibration_factor(actual_s: Array, p90_s: Array) -> float:
    """Return the factor that makes `p90_s` cover 90% of `actual_s`.

    This is split conformal calibration (Romano, Patterson and Candès, 2019), with a ratio as the score.
    """
    ratios = (actual_s + _RATIO_OFFSET_S) / (p90_s + _RATIO_OFFSET_S)
    return float(np.quantile(ratios, min(0.9 * (1 + 1 / len(ratios)), 1), method="inverted_cdf"))
