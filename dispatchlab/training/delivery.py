"""Training, evaluating and applying the delivery-time predictor."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dispatchlab.io.delivery_log import EVENT_COLUMNS, ID_COLUMNS, DeliveryLog
from dispatchlab.io.read_options import ReadOptions
from dispatchlab.io.usable_rows import compute_extent
from dispatchlab.predictors.delivery import MIN_ROWS, DeliveryTimeModel
from dispatchlab.predictors.delivery_features import (
    FEATURES,
    GROUPS,
    STAGES,
    Deliveries,
    Timeline,
    compute_delivery_features,
    compute_group_keys,
)
from dispatchlab.predictors.storage import Manifest
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.scenarios.leakage import compute_hourly_intervals_s
from dispatchlab.training.gains import GAIN_COLUMNS, estimate_gain
from dispatchlab.training.model_results import Prediction, Training, TrainingRequest

KIND = "delivery-time"
MODELS = ("xgboost",)
OPTIONS = ()
_FEATURE_COLUMNS = ID_COLUMNS | {
    "weekday": "date",
    "unassigned_s": "assigned_time",
    "courier_lon": "driver_lon",
    "courier_lat": "driver_lat",
}
_METRICS = (
    *("mae_s", "constant_mae_s", "p90_coverage_share", "p90_mean_s", "constant_p90_s"),
    *("baseline", "baseline_mae_s", *GAIN_COLUMNS),
)
_DISTANCE_BAND_COUNT = 10
_MIN_ROWS_PER_GROUP = 5


def train(request: TrainingRequest) -> Training:
    """Fit a delivery-time model on the log in `request`, and evaluate it on the latest fifth."""
    log = DeliveryLog.read(request.source, request.read_options)
    usable_rows, skipped = log.find_usable_rows()
    rows = usable_rows[np.argsort(log.deliveries.requested_s[usable_rows], kind="stable")]
    deliveries = log.deliveries.take(rows)
    timeline = log.timeline.take(rows)
    valid_counts = {
        stage: int(np.isfinite(span_s).sum()) for stage, span_s in timeline.compute_durations_s().items()
    }
    model = DeliveryTimeModel.fit(deliveries, timeline)
    if not model.stages:
        raise InputError(f"{log.table.source_name}: {_explain_untrainable(valid_counts)}")

    request.progress(0.55)
    held_out, metrics = _evaluate_on_holdout(deliveries, timeline)
    accuracy = pd.DataFrame(
        {"stage": name, "rows": valid_counts[name], "unsound_rows": len(rows) - valid_counts[name]}
        | {"outliers": stage.outliers, "tested_rows": 0, **dict.fromkeys(_METRICS, np.nan)}
        | metrics.get(name, {})
        for name, stage in model.stages.items()
    )
    extent = compute_extent(log.get_coordinates()[:, :, rows])
    manifest = request.create_manifest(KIND, log.table)
    untrained = "; ".join(
        f"{stage} has {count} valid rows and needs {MIN_ROWS}"
        for stage, count in valid_counts.items()
        if stage not in model.stages
    )
    about = request.describe_table(log.table, len(rows), skipped, {"Not trained": untrained})
    inputs = [name for name, column in deliveries._asdict().items() if _count_values(column)]
    arrays = model.to_arrays() | {"extent": extent, "inputs": np.array(inputs)}
    arrays["training_intervals_s"] = compute_hourly_intervals_s(log.clock_s[rows])
    return Training(manifest, arrays, accuracy, held_out, about)


def _explain_untrainable(valid_counts: Mapping[str, int]) -> str:
    spans = {stage: " to ".join(EVENT_COLUMNS[event] for event in events) for stage, events in STAGES.items()}
    if not valid_counts:
        return (
            f"no stage is timed. Add both columns of at least one ({', '.join(spans.values())}), "
            "or name them in train.columns."
        )
    counts = ", ".join(f"{count} for {spans[stage]}" for stage, count in valid_counts.items())
    return (
        f"a stage needs at least {MIN_ROWS} rows whose two times are readable, in order and within a day. "
        f"This log has {counts}. Check those columns, or add deliveries."
    )


def _evaluate_on_holdout(
    deliveries: Deliveries, timeline: Timeline
) -> tuple[pd.DataFrame, dict[str, dict[str, Any]]]:
    """Fit on the events before the latest fifth of `deliveries`, and predict it with frozen history."""
    row_count = len(deliveries.requested_s)
    train_rows, test_rows = np.split(np.arange(row_count), [row_count * 4 // 5])
    train_timeline = timeline.take(train_rows).censor_at(deliveries.requested_s[test_rows[0]])
    holdout_model = DeliveryTimeModel.fit(deliveries.take(train_rows), train_timeline)
    predicted = holdout_model.predict(deliveries.take(test_rows))
    actual_s = timeline.take(test_rows).compute_durations_s()
    train_durations_s = train_timeline.compute_durations_s()
    groupings = _list_baseline_groupings(deliveries, train_rows)
    metrics = {}
    for stage in holdout_model.stages:
        is_valid = np.isfinite(actual_s[stage])
        if is_valid.any():
            duration_s, median_s, p90_s = (
                span_s[is_valid]
                for span_s in (actual_s[stage], predicted[f"{stage}_s"], predicted[f"{stage}_p90_s"])
            )
            baseline_errors_s = {
                name: np.abs(duration_s - _predict_group_medians(train_durations_s[stage], keys)[is_valid])
                for name, keys in groupings.items()
            }
            baseline = str(pd.DataFrame(baseline_errors_s).mean().idxmin())
            metrics[stage] = {
                "tested_rows": len(duration_s),
                "mae_s": np.abs(duration_s - median_s).mean(),
                "constant_mae_s": baseline_errors_s["constant"].mean(),
                "p90_coverage_share": (duration_s <= p90_s.round(1)).mean(),
                "p90_mean_s": p90_s.mean(),
                "constant_p90_s": np.nanquantile(train_durations_s[stage], 0.9),
                "baseline": baseline,
                "baseline_mae_s": baseline_errors_s[baseline].mean(),
                **estimate_gain(np.abs(duration_s - median_s), baseline_errors_s[baseline]),
            }
    actual = {f"{stage}_actual_s": actual_s[stage] for stage in holdout_model.stages}
    return pd.DataFrame(actual | predicted), metrics


def _list_baseline_groupings(deliveries: Deliveries, train_rows: Array) -> dict[str, Array]:
    """Return by baseline the group of each of `deliveries`. Distances are banded on `train_rows`."""
    features = pd.DataFrame(compute_delivery_features(deliveries), columns=FEATURES)
    groupings = {
        "constant": np.zeros(len(features)),
        "by store": compute_group_keys(deliveries)[:, GROUPS.index("site")],
        "by hour": np.floor(features["hour"].to_numpy()),
    }
    for name, column in (("by distance", "distance_m"), ("by courier's distance", "approach_m")):
        if (train_m := features[column].iloc[train_rows]).notna().any():
            edges_m = train_m.quantile(np.arange(1, _DISTANCE_BAND_COUNT) / _DISTANCE_BAND_COUNT)
            groupings[name] = np.where(
                features[column].isna(), -1, np.searchsorted(edges_m, features[column])
            )
    return groupings


def _predict_group_medians(train_durations_s: Array, keys: Array) -> Array:
    """Return for each test row the median of `train_durations_s` in its group, or overall if that is small.

    `keys` has the groups of the training rows, and then of the test rows.
    """
    train_keys, test_keys = np.split(keys, [len(train_durations_s)])
    groups = pd.Series(train_durations_s).groupby(train_keys)
    medians_s = groups.median()[groups.count() >= _MIN_ROWS_PER_GROUP]
    return np.asarray(medians_s.reindex(test_keys).fillna(np.nanmedian(train_durations_s)))


def _count_values(column: Array | None) -> int:
    """Return the number of entries of `column` that are not missing."""
    if column is None:
        return 0
    return int(np.count_nonzero(column != "" if column.dtype == object else np.isfinite(column)))


def predict(
    manifest: Manifest, arrays: Mapping[str, Array], source: Path | pd.DataFrame, read_options: ReadOptions
) -> Prediction:
    """Apply the model in `manifest` and `arrays` to `source`, which is read with `read_options`."""
    log = DeliveryLog.read(source, read_options, manifest.headers)
    usable_rows, blank_rows = log.find_usable_rows(arrays["extent"])
    deliveries = log.deliveries.take(usable_rows)
    predicted = DeliveryTimeModel.from_arrays(arrays).predict(deliveries)
    predictions = pd.DataFrame(predicted, log.table.cells.index[usable_rows]).round(1)
    missing_counts = {
        _FEATURE_COLUMNS.get(name, name): len(usable_rows) - _count_values(getattr(deliveries, name))
        for name in arrays["inputs"].tolist()
    }
    return Prediction.from_table(log.table, predictions, source, blank_rows, missing_counts)
