"""Train a predictor on a log, and apply it to a table."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pandas as pd

from dispatchlab.io.output_directory import check_output_directory, stage_output
from dispatchlab.io.read_options import ReadOptions
from dispatchlab.io.staging import lock_directory
from dispatchlab.predictors.storage import read_model
from dispatchlab.runtime.errors import InputError, suggest_correction
from dispatchlab.runtime.settings import validate_settings
from dispatchlab.sim.simulation import Progress
from dispatchlab.training.model_results import Prediction, Training, TrainingRequest

type TableSource = str | Path | pd.DataFrame

# Each kind has a module of this name in `training`, with MODELS, OPTIONS, train and predict, and one in
# `reports`, with render_training_page and render_training_summary. They are slow to import, so load on use.
MODULE_BY_KIND = {
    "eta": "eta",
    "destination": "destination",
    "delivery-time": "delivery",
    "truck-push": "trees",
}


def train(
    kind: str,
    log: TableSource,
    *,
    out: str | Path | None = None,
    model: str | None = None,
    network: object = None,
    zones: object = None,
    zone_id: str | None = None,
    precision: float | str | None = None,
    features: str | None = None,
    label: str | None = None,
    ignore: Iterable[str] | None = None,
    prune: bool | None = None,
    columns: Mapping[str, str] | None = None,
    crs: str | None = None,
    dates: str | None = None,
    timezone: str | None = None,
    recorded_in: str | None = None,
    report: bool = True,
    progress: Progress | None = None,
) -> Training:
    """Evaluate a predictor on the latest fifth of a log, then fit it on all rows.

    Args:
        kind: What to predict: `eta`, `destination`, `delivery-time` or `truck-push`.
        log: A CSV, Parquet or xlsx file, or a DataFrame.
        out: The model directory to write. With None, nothing is written.
        model: One of the kind's models. By default, its first.
        network: For `eta`, the city's map: a file or an OSMnx graph.
        zones: For `eta` on a log by zone, the zones' polygons: a file, a directory or a GeoDataFrame.
        zone_id: The field of `zones` that has the log's ids. By default, it is detected.
        precision: For `destination`, the share of shown predictions that must be correct. By default, 0.9.
        features: For the `bayes` destination model: `time`, `origin` or, by default, `both`.
        label: For `truck-push`, the column to predict.
        ignore: For `truck-push`, columns to leave out.
        prune: For `truck-push`, whether to prune the tree on a held-out third. By default it is pruned.
        columns: The log's header for each standard column name.
        crs: The projection of its coordinates, if they are not degrees.
        dates: `day-first`, `month-first`, `spreadsheet` or `seconds`, if the log's format is ambiguous.
        timezone: The city's time zone.
        recorded_in: The time zone that the log's times are written in, if it is not the city's.
        report: Whether to write `report.html` in `out`.
        progress: Called with the share of the training that is done.
    """
    if kind not in MODULE_BY_KIND:
        raise InputError(f"The kind of predictor is {kind!r}. {suggest_correction(kind, MODULE_BY_KIND)}")
    read_options = _make_read_options(
        "train", {}, columns=columns, crs=crs, dates=dates, timezone=timezone, recorded_in=recorded_in
    )
    source = _resolve_table_source(log)
    if out is not None:
        check_output_directory(Path(out), (*Training.FILES, *["report.html"] * report))
    trainer = import_module(f"dispatchlab.training.{MODULE_BY_KIND[kind]}")
    if model is not None and model not in trainer.MODELS:
        raise InputError(
            f"--model is {model!r}, which is no {kind} model. {suggest_correction(model, trainer.MODELS)}"
        )
    model_options = {"network": _resolve_network(network), "precision": precision, "features": features}
    model_options |= {"label": label, "ignore": ignore, "prune": prune}
    model_options |= {"zones": _resolve_zones(zones), "zone_id": zone_id}
    options = {name: value for name, value in model_options.items() if value is not None}
    for name in options:
        if name not in trainer.OPTIONS:
            raise InputError(f"--{name.replace('_', '-')} does not apply to a {kind} model. Leave it out.")
    with _translate_keys_to_options():
        request = TrainingRequest(
            source, model or trainer.MODELS[0], read_options, options, progress or (lambda _: None)
        )
        training: Training = trainer.train(request)
    if out is not None:
        with stage_output(Path(out)) as directory:
            training.write(directory)
            if report:
                page = import_report_module(kind).render_training_page(training)
                (directory / "report.html").write_text(page, encoding="utf-8")
    return training


def predict(
    folder: str | Path,
    table: TableSource,
    *,
    out: str | Path | None = None,
    columns: Mapping[str, str] | None = None,
    crs: str | None = None,
    dates: str | None = None,
    timezone: str | None = None,
    recorded_in: str | None = None,
) -> Prediction:
    """Add a trained model's predictions to a table.

    Args:
        folder: A directory that `train` wrote.
        table: A CSV, Parquet or xlsx file, or a DataFrame. It needs no outcome column.
        out: The CSV file to write. With None, nothing is written.
        columns, crs, dates, timezone, recorded_in: As for `train`. By default, as for the training log.
    """
    with lock_directory(Path(folder)):
        manifest, arrays = read_model(Path(folder))
    if manifest.kind not in MODULE_BY_KIND:
        raise InputError(
            f"{folder} holds a model of the kind {manifest.kind!r}, which this dispatchlab does not have. "
            "Upgrade dispatchlab."
        )
    options = {
        "columns": columns,
        "crs": crs,
        "dates": dates,
        "timezone": timezone,
        "recorded_in": recorded_in,
    }
    read_options = _make_read_options("predict", manifest.time_rules, **options)
    source = _resolve_table_source(table)
    if out is not None:
        _check_output_file(Path(out), source)
    trainer = import_module(f"dispatchlab.training.{MODULE_BY_KIND[manifest.kind]}")
    with _translate_keys_to_options():
        prediction: Prediction = trainer.predict(manifest, arrays, source, read_options)
    if out is not None:
        prediction.write(Path(out))
    return prediction


def import_report_module(kind: str) -> ModuleType:
    """Import and return the module of `reports` for the predictor `kind`."""
    return import_module(f"dispatchlab.reports.{MODULE_BY_KIND[kind]}")


def _make_read_options(command: str, defaults: Mapping[str, str], **options: object) -> ReadOptions:
    specified = {name: value for name, value in options.items() if value is not None}
    return validate_settings(ReadOptions, {**defaults, **specified}, command)


def _resolve_table_source(table: TableSource) -> Path | pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        return table
    if not Path(table).exists():
        raise InputError(f"There is no file {table}. Give the path of a CSV, Parquet or xlsx file.")
    return Path(table)


def _resolve_network(network: object) -> object:
    if network is None or hasattr(network, "edges"):
        return network
    if not (isinstance(network, str | Path) and Path(network).is_file()):
        raise InputError(f"--network is {network!s:.200}, which is no file. Give the path of a map.")
    return Path(network)


def _resolve_zones(zones: object) -> object:
    if zones is None or isinstance(zones, pd.DataFrame):
        return zones
    if not (isinstance(zones, str | Path) and Path(zones).exists()):
        raise InputError(
            f"--zones is {zones!s:.200}, which is no file. Give the path of the zones' polygons."
        )
    return Path(zones)


def _check_output_file(out: Path, source: Path | pd.DataFrame) -> None:
    if isinstance(source, Path) and out.exists() and out.samefile(source):
        raise InputError(f"--out is {out}, which is the table being read. Choose another name.")
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise InputError(
            f"--out is {out}, but predictions are written to a CSV file. Name one, ending in .csv."
        )
    check_output_directory(out.parent, ())


@contextmanager
def _translate_keys_to_options() -> Iterator[None]:
    """Replace the scenario keys in the table reader's error messages with command-line options."""
    try:
        yield
    except InputError as error:
        message = re.sub(r"\b(?:train|predict)\.(columns|crs|dates|timezone|zones)\b", r"--\1", str(error))
        message = re.sub(r"\b(?:train|predict)\.zone_id\b", "--zone-id", message)
        raise InputError(re.sub(r" If it does, raise network.*", "", message)) from None
