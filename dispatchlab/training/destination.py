"""Training, evaluating and applying the destination predictor."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from dispatchlab.io.journey_log import JourneyLog
from dispatchlab.io.read_options import ReadOptions
from dispatchlab.io.usable_rows import compute_extent
from dispatchlab.predictors.destination.bayes import FEATURE_SETS
from dispatchlab.predictors.destination.clock import exact_mean, vector_mean, vectors_to_hours
from dispatchlab.predictors.destination.history import NO_RIDER, SATURDAY, RiderHistory, TripStarts
from dispatchlab.predictors.destination.information import rank_features
from dispatchlab.predictors.destination.model import MODELS, DestinationModel, Journeys, is_hit
from dispatchlab.predictors.destination.places import compute_tangent_axes
from dispatchlab.predictors.storage import Manifest
from dispatchlab.roads.drawing import CELL_M
from dispatchlab.roads.geometry import convert_to_cartesian
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError, suggest_correction
from dispatchlab.training.gains import estimate_gain
from dispatchlab.training.model_results import Prediction, Training, TrainingRequest

__all__ = ["MODELS", "OPTIONS", "predict", "train"]

KIND = "destination"
OPTIONS = ("precision", "features")
_CALIBRATION_BINS = 10


def train(request: TrainingRequest) -> Training:
    """Fit a destination model on the log in `request`, and evaluate it on the latest fifth."""
    precision = _parse_precision(request.options.get("precision", 0.9))
    features = _get_feature_set(request)
    log = JourneyLog.read(request.source, request.read_options)
    usable_rows, skipped = log.find_usable_rows()
    rows = usable_rows[log.journeys.rider[usable_rows] != ""]
    if not len(rows):
        raise InputError(
            f"{log.table.describe_cell('user_id', usable_rows[0])}, as in every usable row. Give riders' ids."
        )
    skipped["no rider"] = len(usable_rows) - len(rows)
    journeys = log.journeys.take(rows[np.argsort(log.journeys.time_s[rows], kind="stable")])

    request.progress(0.15)
    train_count = len(rows) * 4 // 5
    holdout_model = DestinationModel.fit(
        request.model, journeys.take(slice(train_count)), precision, features
    )
    held_out = _evaluate_model(holdout_model, journeys.take(slice(train_count, None)))
    request.progress(0.55)
    model = DestinationModel.fit(request.model, journeys, precision, features)

    history = model.ranker.history
    calibration = _compute_calibration(held_out)
    facts = {
        "Riders": f"{len(history.riders):,}, who went to {np.count_nonzero(history.visits):,} places",
        "Model": request.model + (f", features: {features}" if request.model == "bayes" else ""),
    }
    about = request.describe_table(log.table, len(rows), skipped, facts) | {
        "precision": precision,
        "threshold": model.threshold,
        "information": rank_features(history),
        "curve": _compute_precision_curve(held_out),
        "calibration": calibration,
        **_summarize_busiest_rider(history),
    }
    arrays = model.to_arrays() | {"extent": compute_extent(log.get_coordinates()[:, :, rows])}
    manifest = request.create_manifest(KIND, log.table)
    return Training(manifest, arrays, _compute_accuracy(held_out, calibration), held_out, about)


def _parse_precision(value: object) -> float:
    text = str(value).strip()
    with suppress(ValueError):
        if 0 < (share := float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)) < 1:
            return share
    raise InputError(f"--precision is {value!r}. Write a share above 0 and below 1, such as 0.9 or 90%.")


def _get_feature_set(request: TrainingRequest) -> str:
    if "features" in request.options and request.model != "bayes":
        raise InputError(
            f"--features does not apply to the {request.model} model. Add --model bayes, or leave it out."
        )
    if (features := request.options.get("features", "both")) not in FEATURE_SETS:
        raise InputError(f"--features is {features!r}. {suggest_correction(str(features), FEATURE_SETS)}")
    return str(features)


def _evaluate_model(model: DestinationModel, test_journeys: Journeys) -> pd.DataFrame:
    predictions, points = model.guess_with_candidates(test_journeys)
    destination = convert_to_cartesian(test_journeys.destination_lon, test_journeys.destination_lat)
    is_correct = is_hit(points, destination)
    most_visited = _find_most_visited(model.ranker.history, TripStarts.from_journeys(test_journeys))
    return pd.DataFrame(
        {
            "confidence": predictions.confidence,
            "shown": predictions.shown,
            "right": is_correct[:, 0],
            "in_top3": is_correct.any(axis=1),
            "favourite_right": is_hit(most_visited[:, None], destination)[:, 0],
        }
    )


def _find_most_visited(history: RiderHistory, starts: TripStarts) -> Array:
    """Return the baseline prediction: the most visited place in `history` of each rider in `starts`."""
    place_riders = np.repeat(np.arange(len(history.riders)), np.diff(history.first_place))
    top_places = np.lexsort((-history.visits, place_riders))[history.first_place[:-1]]
    riders = history.find_riders(starts.rider)
    points = np.full_like(starts.origin, np.nan)
    points[riders != NO_RIDER] = history.centre[top_places[riders[riders != NO_RIDER]]]
    return points


def _compute_accuracy(held_out: pd.DataFrame, calibration: pd.DataFrame) -> pd.DataFrame:
    """Return the metrics of `held_out`. Shares are of all tested trips, so a new rider's is a miss."""
    gaps = (calibration["confidence"] - calibration["right_share"]).abs()
    metrics = {
        "tested_rows": len(held_out),
        "guessed_share": held_out["confidence"].notna().mean(),
        "shown_share": held_out["shown"].mean(),
        "precision_share": held_out["right"][held_out["shown"]].mean(),
        "top1_share": held_out["right"].mean(),
        "top3_share": held_out["in_top3"].mean(),
        "favourite_top1_share": held_out["favourite_right"].mean(),
        "calibration_error": np.average(gaps, weights=calibration["rows"]) if len(gaps) else np.nan,
        **estimate_gain(~held_out["right"], ~held_out["favourite_right"]),
    }
    return pd.DataFrame([metrics])


def _compute_precision_curve(held_out: pd.DataFrame) -> pd.DataFrame:
    """Return the shown share and the precision on `held_out` at each confidence threshold."""
    totals = held_out.groupby("confidence")["right"].agg(["size", "sum"])[::-1].cumsum()
    shares = {
        "shown_share": totals["size"] / len(held_out),
        "precision_share": totals["sum"] / totals["size"],
    }
    return pd.DataFrame(shares).reset_index()


def _compute_calibration(held_out: pd.DataFrame) -> pd.DataFrame:
    bins = held_out.groupby(np.floor(held_out["confidence"] * _CALIBRATION_BINS).to_numpy())
    return bins.agg(confidence=("confidence", "mean"), right_share=("right", "mean"), rows=("right", "size"))


def _summarize_busiest_rider(history: RiderHistory) -> dict[str, pd.DataFrame]:
    """Return the trips and places of the rider with the most trips in `history`.

    Places are numbered by descending visit count, and their offsets are relative to the first.
    """
    rider = np.diff(history.first_trip).argmax()
    trip_slice = slice(*history.first_trip[rider : rider + 2])
    ranked_places = pd.Series(history.to_place[trip_slice]).value_counts().index
    trips = pd.DataFrame(
        {
            "place": ranked_places.get_indexer(history.to_place[trip_slice]),
            "hour": vectors_to_hours(history.hand[trip_slice]),
            "is_weekend": history.weekday[trip_slice] >= SATURDAY,
        }
    )
    places = trips.groupby("place")["hour"].agg(visits="size", exact_mean=exact_mean, vector_mean=vector_mean)
    centres = history.centre[ranked_places].astype(float)
    offsets_m = np.array([(centres - centres[0]) @ axis[0] for axis in compute_tangent_axes(centres[:1])])
    east_m, north_m = np.rint(offsets_m / CELL_M) * CELL_M  # Exact offsets could be matched to addresses.
    return {"trips": trips, "places": places.assign(east_m=east_m, north_m=north_m)}


def predict(
    manifest: Manifest, arrays: Mapping[str, Array], source: Path | pd.DataFrame, read_options: ReadOptions
) -> Prediction:
    """Apply the model in `manifest` and `arrays` to `source`, which is read with `read_options`."""
    log = JourneyLog.read(source, read_options, manifest.headers)
    usable_rows, blank_rows = log.find_usable_rows(arrays["extent"])
    lon, lat, confidence, shown = DestinationModel.from_arrays(arrays).guess(log.journeys.take(usable_rows))
    rows = log.table.cells.index[usable_rows]
    predictions = pd.DataFrame(
        {"guess_lon": lon.round(5), "guess_lat": lat.round(5), "confidence": confidence.round(4)}, rows
    )
    assert log.table.original is not None
    predictions = predictions.reindex(log.table.original.index)
    predictions["shown"] = predictions.index.isin(rows[shown])
    blank_rows["rider has no history"] = int(np.isnan(confidence).sum())
    return Prediction.from_table(log.table, predictions, source, blank_rows, {})
