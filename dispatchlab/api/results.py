"""Write, load and export result directories, and rebuild their reports."""

import json
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from dispatchlab.io.output_directory import check_format, check_output_directory, stage_output
from dispatchlab.io.staging import lock_directory
from dispatchlab.reports import presenter
from dispatchlab.runtime.errors import InputError
from dispatchlab.scenarios.scenario_file import write_scenario
from dispatchlab.studies.results import Result
lazy from dispatchlab.reports import geojson

_RESULT_CLASSES = {
    "run": "runs.Run",
    "compare": "compare.Comparison",
    "sweep": "sweep.Sweep",
    "tune": "tuning.study.Tuning",
    "capacity": "capacity.Capacity",
    "backtest": "backtest.Backtest",
    "calibrate": "calibration.study.Calibration",
}


def check_result_directory(result_type: type[Result], out: Path | None, report: bool) -> None:
    """Raise InputError if a result of `result_type` cannot be written to `out`.

    An `out` of None passes. `report` says whether the result includes `report.html`.
    """
    if out is not None:
        check_output_directory(out, (*result_type.list_files(), "scenario.yaml", *["report.html"] * report))


def write_result[Kind: Result](
    result: Kind, scenario: Mapping[str, Any], out: Path | None, report: bool
) -> Kind:
    """Write `result` and its `scenario` to `out`, and return `result` with a presenter attached.

    If `out` is None, nothing is written. `report` says whether to write `report.html`.
    """
    if out is not None:
        with stage_output(out) as directory:
            result.write(directory)
            write_scenario(directory / "scenario.yaml", scenario)
            if report:
                _write_report(result, directory)
    return replace(result, folder=out, presenter=presenter)


def _write_report(result: Result, directory: Path) -> None:
    (directory / "report.html").write_text(presenter.render_page(result), encoding="utf-8")


def load(folder: str | Path) -> Any:
    """Return the result that a run or study wrote to the directory `folder`."""
    with lock_directory(Path(folder)):
        return _read_result(Path(folder))


def _read_result(directory: Path) -> Any:
    check_format(directory)
    try:
        about = json.loads((directory / "about.json").read_bytes())
        module, name = _RESULT_CLASSES[about["kind"]].rsplit(".", 1)
        result = getattr(import_module(f"dispatchlab.studies.{module}"), name).read(directory)
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
        raise InputError(
            f"{directory} is not a whole result directory ({error}). "
            "Give the directory that a run or study wrote, or run that command again."
        ) from None
    return replace(result, presenter=presenter)


def report(folder: str | Path) -> Path:
    """Rebuild `report.html` from the result directory `folder` alone, and return its path."""
    with lock_directory(Path(folder)):
        result = load(folder)
        with stage_output(Path(folder), keep_existing=True) as staging_directory:
            _write_report(result, staging_directory)
    return Path(folder, "report.html")


def export(
    folder: str | Path, *, out: str | Path | None = None, vehicles: Iterable[object] = ()
) -> list[Path]:
    """Write a run's routes, and a run's or a comparison's areas, as GeoJSON. Returns the files.

    Args:
        folder: A directory that `run` or `compare` wrote.
        out: The output directory. By default, `folder`.
        vehicles: The ids of the vehicles whose routes to export. By default, all.
    """
    source = Path(folder)
    target = Path(out or folder)
    # The files are added to the result directory, so no other command may replace it during the export.
    with lock_directory(source) if source.resolve() == target.resolve() else nullcontext():
        return _write_geojson(source, target, vehicles)


def _write_geojson(directory: Path, target: Path, vehicles: Iterable[object]) -> list[Path]:
    result = load(directory)
    if result.KIND == "run":
        legs = result.legs
        requested_ids = list(map(str, [vehicles] if isinstance(vehicles, str) else vehicles))
        if unknown := set(requested_ids) - set(result.shifts["vehicle_id"].astype("str")):
            raise InputError(
                f"{directory} has no vehicle {unknown.pop()!r}. Give a vehicle_id from shifts.parquet."
            )
        legs = legs[legs["vehicle_id"].astype("str").isin(requested_ids)] if requested_ids else legs
        files = {
            "routes": geojson.generate_route_features(legs, result.map),
            "areas": geojson.generate_area_features(result.by_area, result.map),
        }
    elif result.KIND == "compare" and len(result.by_area):
        files = {
            "areas": geojson.generate_area_features(
                geojson.pivot_areas(result.by_area, result.about["service"]), result.map
            )
        }
    else:
        raise InputError(
            f"{directory} has no routes and no areas. Give the directory of a run or a comparison."
        )
    names = [f"{name}.geojson" for name in files]
    check_output_directory(target, names)
    with stage_output(target, keep_existing=True) as staging_directory:
        for name, chunks in zip(names, files.values(), strict=True):
            geojson.write_features(staging_directory / name, chunks)
    return [target / name for name in names]
