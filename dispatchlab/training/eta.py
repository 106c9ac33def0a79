"""Training, evaluating and applying an ETA model."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from dispatchlab.inputs.traffic.drive_log import DriveLog, ZoneSource
from dispatchlab.inputs.traffic.timed_trips import TimedTrips
from dispatchlab.io.read_options import ReadOptions
from dispatchlab.predictors.eta import models
from dispatchlab.predictors.eta.drives import (
    DEPARTURE,
    Drives,
    RecordedDrives,
    build_links,
    project_to_map_km,
)
from dispatchlab.predictors.eta.examples import TrainingExamples
from dispatchlab.predictors.eta.features import estimate_conditions
from dispatchlab.predictors.eta.models import MIN_DRIVES, EtaModel
from dispatchlab.predictors.eta.stored_model import StoredEtaModel, encode_labels
from dispatchlab.predictors.storage import Manifest
from dispatchlab.roads.building import build_road_network, load_streets
from dispatchlab.roads.network import Network
from dispatchlab.roads.paths import find_fastest_routes
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.sim.records import EDGE_OBSERVATION
from dispatchlab.training.gains import estimate_gain
from dispatchlab.training.model_results import Prediction, Training, TrainingRequest
lazy from dispatchlab.training.eta_zones import ZoneTrips, convert_zones_to_arrays, restore_zones

KIND = "eta"
MODELS = models.MODELS
OPTIONS = ("network", "zones", "zone_id")
_TRAINING_SNAP_M = 250.0
_PREDICTION_SNAP_M = 500.0
_MIN_DURATION_S = 60.0
_MAX_DURATION_S = 7200.0
_MIN_LENGTH_M = 200.0
_LABEL_COLUMNS = ("driver_id", "weather")
_BATCH_SIZE = 60


def _build_drives(
    log: DriveLog, trips: TimedTrips, rows: Array, network: Network, vocabularies: list[Array]
) -> Drives:
    assert network.streets is not None
    located = log.trips.add_node_positions(network)
    departures = np.zeros(len(rows), DEPARTURE)
    ends = zip(located.lon[:, rows], located.lat[:, rows], strict=True)
    departures["week_s"] = trips.week_s
    departures["is_pickup"] = log.read_labels("leg")[rows] == "pickup"
    departures["ends_km"] = np.hstack([project_to_map_km(network.streets, *end) for end in ends])
    for field, column, names in zip(("driver", "weather"), _LABEL_COLUMNS, vocabularies, strict=True):
        departures[field] = encode_labels(names, log.read_labels(column)[rows])
    return Drives(
        trips.traced_routes or find_fastest_routes(network, trips.origin, trips.destination), departures
    )


def _to_recorded(drives: Drives, duration_s: Array) -> RecordedDrives:
    return RecordedDrives(
        drives, duration_s, np.zeros(len(duration_s), int), np.empty((1, 0), EDGE_OBSERVATION)
    )


class LoggedDrives(NamedTuple):
    """Drives from a log. If it is by zone, their ends are sampled without regard to their durations."""

    recorded: RecordedDrives
    zones: ZoneTrips | None = None

    def take(self, rows: Array) -> LoggedDrives:
        """Return the drives at the indices `rows`."""
        return LoggedDrives(self.recorded.take(rows), self.zones and self.zones.take(rows))

    def locate_for_fitting(self) -> RecordedDrives:
        """Return the drives to fit a model to. Ends in zones depend on these drives' durations."""
        return self.zones.locate_by_duration(self.recorded) if self.zones else self.recorded

    def predict_s(self, model: EtaModel) -> Array:
        """Return the ETA of each drive by `model`."""
        return (
            self.zones.predict_s(model, self.recorded)
            if self.zones
            else model.predict_recorded(self.recorded)
        )


def _select_zones(log: DriveLog, rows: Array, network: Network) -> ZoneTrips | None:
    """Return the zones of `rows` of `log`, with their nodes on `network`, or None if it is not by zone."""
    zone_nodes = log.trips.build_zone_nodes(network, _TRAINING_SNAP_M)
    zoning = log.trips.zoning
    return ZoneTrips(zoning.ends[:, rows], zoning.labels, zone_nodes) if zoning and zone_nodes else None


def read_drives(log: DriveLog, network: Network) -> tuple[LoggedDrives, list[Array], dict[str, int]]:
    """Return the usable drives of `log` on `network`, in time order.

    Also return the vocabularies of drivers and weather labels, and the skipped rows' counts by reason.
    """
    trips, rows, skipped = log.locate_trips(network, _TRAINING_SNAP_M)
    vocabularies = [np.setdiff1d(log.read_labels(column)[rows], [""]) for column in _LABEL_COLUMNS]
    recorded = _to_recorded(_build_drives(log, trips, rows, network, vocabularies), trips.duration_s)
    has_valid_duration = (trips.duration_s >= _MIN_DURATION_S) & (trips.duration_s <= _MAX_DURATION_S)
    is_kept = has_valid_duration & (
        recorded.drives.routes.sum_edge_values(network.router.edges["length_m"]) > _MIN_LENGTH_M
    )
    skipped |= {
        "no duration from 1 min to 2 h": int((~has_valid_duration).sum()),
        "a route of 200 m or less": int((has_valid_duration & ~is_kept).sum()),
    }
    time_order = np.argsort(log.trips.times["ready"].array[rows], kind="stable")
    return (
        LoggedDrives(recorded, _select_zones(log, rows, network)).take(time_order[is_kept[time_order]]),
        vocabularies,
        {reason: count for reason, count in skipped.items() if count},
    )


def _get_zone_source(request: TrainingRequest) -> ZoneSource | None:
    zones, zone_id = (request.options.get(name) for name in ("zones", "zone_id"))
    if zones is None and zone_id is not None:
        raise InputError(f"--zone-id is {zone_id!r}, but there are no zones. Give their polygons as --zones.")
    return None if zones is None else ZoneSource("train", zones, zone_id, request.read_options.crs)


def train(request: TrainingRequest) -> Training:
    """Fit an ETA model on the log and network in `request`, and evaluate it on the latest fifth."""
    if request.options.get("network") is None:
        raise InputError("An ETA model needs a road network. Give the city's map as --network.")
    models.import_learner(request.model)
    network = build_road_network(streets := load_streets(request.options.get("network")))
    log = DriveLog.read(
        request.source,
        request.read_options,
        "train",
        requires_durations=True,
        zone_source=_get_zone_source(request),
    )
    drives, (drivers, weathers), skipped = read_drives(log, network)
    if (drive_count := len(drives.recorded.duration_s)) < MIN_DRIVES:
        reasons = "".join(f"; {rows:,} have {reason}" for reason, rows in skipped.items())
        raise InputError(
            f"{log.table.source_name} has {drive_count} usable trips{reasons}. Give at least {MIN_DRIVES}."
        )

    links = build_links(streets)
    vocabulary_sizes = (len(drivers) + 1, len(weathers) + 1)
    train_drives, test_drives = (
        drives.take(rows) for rows in np.split(np.arange(drive_count), [drive_count * 4 // 5])
    )
    holdout_model = EtaModel.fit(
        request.model,
        TrainingExamples.from_recorded(links, train_drives.locate_for_fitting(), *vocabulary_sizes),
        lambda share: request.progress(0.45 * share),
    )
    held_out = build_holdout_table(holdout_model, train_drives, test_drives)
    model = EtaModel.fit(
        request.model,
        TrainingExamples.from_recorded(links, drives.locate_for_fitting(), *vocabulary_sizes),
        lambda share: request.progress(0.45 + 0.55 * share),
    )

    about = request.describe_table(log.table, drive_count, skipped)
    about["inputs"]["Routes"] = "as planned" if log.traces is None else "matched to each trip's GPS trace"
    if drives.zones:
        about["inputs"]["Routes"] = "as planned, between junctions that are sampled within each trip's zones"
    if log.assumes_utc:
        about["inputs"]["Hours"] = "in UTC. To use the model in a scenario, train it with --timezone"
    about |= {
        "model": request.model,
        "query_us": 1e6 * measure_query_s(holdout_model, test_drives.recorded.drives),
    }
    manifest = request.create_manifest(KIND, log.table).model_copy(update={"assumes_utc": log.assumes_utc})
    arrays = StoredEtaModel(model, streets, drivers, weathers).to_arrays()
    if log.trips.zoning and drives.zones:
        arrays |= convert_zones_to_arrays(log.trips.zoning, drives.zones.zone_nodes)
    return Training(manifest, arrays, compute_accuracy(held_out), held_out, about)


def build_holdout_table(
    model: EtaModel, train_drives: LoggedDrives, test_drives: LoggedDrives
) -> pd.DataFrame:
    """Return `test_drives` with the ETAs of `model`, and of baselines that are fitted on `train_drives`.

    Those are one speed, the route sum and, in a log by zone, the median time between each pair of zones.
    """
    train_length_m, length_m = (
        part.zones.average_lengths_m()
        if part.zones
        else part.recorded.drives.routes.sum_edge_values(model.links["length_m"])
        for part in (train_drives, test_drives)
    )
    departures = test_drives.recorded.drives.departures
    train_duration_s = train_drives.recorded.duration_s
    pace = train_duration_s / train_length_m  # Its weighted median has the least percentage error.
    etas = {"one speed": length_m * np.quantile(pace, 0.5, weights=1 / pace, method="inverted_cdf")}
    if train_drives.zones and test_drives.zones:
        medians_s = test_drives.zones.look_up_medians_s(train_drives.zones, train_duration_s)
        etas["zone pair"] = np.where(np.isnan(medians_s), etas["one speed"], medians_s)
    etas["route"] = test_drives.predict_s(EtaModel("route", model.links, model.arrays))
    etas[model.name] = test_drives.predict_s(model)
    return pd.DataFrame(
        {
            "leg": np.where(departures["is_pickup"], "pickup", "trip"),
            "hour": departures["week_s"] // 3600 % 24,
            "km": length_m / 1000,
            "took_s": test_drives.recorded.duration_s,
            **{f"eta_s:{name}": eta_s for name, eta_s in etas.items()},
        }
    )


def compute_accuracy(held_out: pd.DataFrame) -> pd.DataFrame:
    """Return each model's metrics on `held_out`, separately for pickup legs and trip legs.

    The last model is the trained one. Its rows also have the `baseline` with the least MAPE, and its gain.
    """
    rows = []
    for leg, drives in held_out.groupby("leg"):
        errors = {}
        for column in drives.filter(like="eta_s:"):
            error_s = drives[column] - drives["took_s"]
            relative_error = errors[column.partition(":")[2]] = error_s.abs() / drives["took_s"]
            rows.append(
                {
                    "model": column.partition(":")[2],
                    "leg": leg,
                    "tested_rows": len(drives),
                    "mape": relative_error.mean(),
                    "mae_s": error_s.abs().mean(),
                    "rmse_s": (error_s**2).mean() ** 0.5,
                    "ape20_share": (relative_error <= 0.2).mean(),
                    "bad_case_share": ((relative_error > 0.5) | (error_s.abs() > 180)).mean(),
                    "underestimated_share": (error_s < 0).mean(),
                }
            )
        _, model_errors = errors.popitem()
        if errors:
            baseline = str(pd.DataFrame(errors).mean().idxmin())
            rows[-1] |= {"baseline": baseline, **estimate_gain(model_errors, errors[baseline])}
    return pd.DataFrame(rows)


def measure_query_s(model: EtaModel, drives: Drives, batch_count: int = 30) -> float:
    """Return the median time per query of `model` over `batch_count` batches of 60 `drives`.

    The time runs from routes to ETAs, and excludes the updater.
    """
    predict = model.update(estimate_conditions(model.links, model.times))
    times_s = []
    for batch_index in range(batch_count):
        batch = drives.take((batch_index * _BATCH_SIZE + np.arange(_BATCH_SIZE)) % len(drives.departures))
        started_s = time.perf_counter()
        predict(batch)
        times_s.append(time.perf_counter() - started_s)
    return float(np.median(times_s)) / _BATCH_SIZE


def predict(
    manifest: Manifest, arrays: Mapping[str, Array], source: Path | pd.DataFrame, read_options: ReadOptions
) -> Prediction:
    """Apply the model in `manifest` and `arrays` to `source`, which is read with `read_options`."""
    stored = StoredEtaModel.from_arrays(manifest.model, arrays)
    network = build_road_network(stored.streets)
    vocabularies = [stored.drivers, stored.weathers]
    has_zones = "zones.labels" in arrays
    log = DriveLog.read(
        source,
        read_options,
        "predict",
        requires_durations=False,
        trained_headers=manifest.headers,
        zone_source=ZoneSource("predict", restore_zones(arrays), "zone", None, False) if has_zones else None,
    )
    if log.assumes_utc != manifest.assumes_utc:
        raise InputError(
            f"{log.table.source_name} and the training log use different time zones: "
            "one has Unix times, read as UTC, and the other local times. "
            "Give the city's --timezone to both train and predict."
        )
    max_snap_m = _TRAINING_SNAP_M if log.trips.zoning else _PREDICTION_SNAP_M
    trips, rows, blank_rows = log.locate_trips(network, max_snap_m, max_skipped=1)
    drives = _build_drives(log, trips, rows, network, vocabularies)
    if zones := _select_zones(log, rows, network):  # No row's ETA may depend on the table's other rows.
        zones = zones._replace(zone_nodes=zones.zone_nodes._replace(decay_s=float(arrays["zones.decay_s"])))
    eta_s = LoggedDrives(_to_recorded(drives, trips.duration_s), zones).predict_s(stored.model)
    predictions = pd.DataFrame({"eta_s": eta_s.round(1)}, log.table.cells.index[rows])
    missing_counts = {
        column: int((drives.departures[field] == 0).sum()) * bool(len(names))
        for field, column, names in zip(("driver", "weather"), _LABEL_COLUMNS, vocabularies, strict=True)
    }
    return Prediction.from_table(log.table, predictions, source, blank_rows, missing_counts)
