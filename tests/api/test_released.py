"""Results and models that a released version wrote must load, report, run and predict."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import dispatchlab

RESULT_KINDS = ["run", "compare", "sweep", "capacity"]
MODEL_NAMES = [
    "delivery-time-default",
    "destination-bayes",
    "destination-default",
    "destination-logistic",
    "eta-compact",
    "eta-fma",
    "eta-gbdt",
    "eta-route",
    "eta-wdr",
    "truck-push-default",
]


@pytest.fixture
def release_directory(shared):
    return shared / "released" / "0.1.0"


@pytest.fixture(params=RESULT_KINDS)
def result_directory(request, release_directory, tmp_path):
    """A writable copy of one released result."""
    source_directory = release_directory / "results" / request.param
    directory = shutil.copytree(source_directory, tmp_path / request.param, copy_function=shutil.copyfile)
    directory.chmod(0o755)
    return directory


def read_data_files(directory):
    return {
        path.name: path.read_bytes()
        for path in directory.iterdir()
        if path.name not in ("report.html", ".dispatchlab-files.json")
    }


def test_every_released_directory_is_covered(release_directory):
    assert {path.name for path in (release_directory / "results").iterdir()} == set(RESULT_KINDS)
    assert {path.name for path in (release_directory / "models").iterdir()} == set(MODEL_NAMES)


def test_released_result_loads_every_stored_value(result_directory):
    result = dispatchlab.load(result_directory)

    assert result_directory.name == result.KIND
    for name, columns in json.loads((result_directory / "tables.json").read_bytes()).items():
        expected = pd.DataFrame(columns).fillna(np.nan)
        pd.testing.assert_frame_equal(getattr(result, name)[list(columns)], expected, check_dtype=False)
    for path in result_directory.glob("*.parquet"):
        expected = pd.read_parquet(path)
        pd.testing.assert_frame_equal(getattr(result, path.stem)[expected.columns], expected)
    for path in result_directory.glob("[!.]*.json"):
        if path.stem != "tables":
            assert json.loads(path.read_bytes()).items() <= getattr(result, path.stem).items()
    with np.load(result_directory / "map.npz") as arrays:
        for name, expected in arrays.items():
            np.testing.assert_equal(getattr(result.map, name).tolist(), expected.tolist())
    assert repr(result)


def test_released_result_rebuilds_its_report_and_keeps_its_data(result_directory):
    expected_files = read_data_files(result_directory)
    (result_directory / "report.html").unlink()

    page = dispatchlab.report(result_directory).read_text(encoding="utf-8")

    assert "a generated city (simulated): 272 junctions" in page
    assert "<figure" in page
    assert read_data_files(result_directory) == expected_files


def test_released_scenario_runs(result_directory):
    stored = dispatchlab.load(result_directory)

    run = dispatchlab.run(result_directory / "scenario.yaml", report=False)

    assert run.about["fleets"] == stored.about["fleets"]
    assert run.about["inputs"]["Network"] == stored.about["inputs"]["Network"]
    for service in stored.about["fleets"]:
        assert run.metrics[service]["served_share"] > 0


@pytest.mark.parametrize("kind", ["compare", "sweep", "capacity"])
def test_released_study_runs_by_its_own_command(release_directory, kind):
    directory = release_directory / "results" / kind

    study = getattr(dispatchlab, kind)(directory / "scenario.yaml", workers=1, report=False)

    assert study.about["variants"].keys() == dispatchlab.load(directory).about["variants"].keys()
    assert len(study.replications) > 0


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_released_model_gives_its_recorded_predictions(release_directory, model_name, tmp_path):
    if model_name in ("eta-compact", "eta-fma", "eta-wdr"):
        pytest.importorskip("torch")
    query_name = "weather.csv" if model_name.startswith("truck-push") else "query.csv"
    output_path = tmp_path / "predicted.csv"

    dispatchlab.predict(
        release_directory / "models" / model_name, release_directory / "inputs" / query_name, out=output_path
    )

    actual = pd.read_csv(output_path)
    expected = pd.read_csv(release_directory / "expected" / f"{model_name}.csv")
    # Durations are rounded to 0.1 s, so float32 arithmetic on another CPU can change the last digit.
    durations = [column for column in expected if column.endswith("_s")]
    assert list(actual) == list(expected)
    np.testing.assert_allclose(actual[durations], expected[durations], rtol=0, atol=0.101)
    pd.testing.assert_frame_equal(
        actual.drop(columns=durations), expected.drop(columns=durations), rtol=0, atol=1e-7
    )
