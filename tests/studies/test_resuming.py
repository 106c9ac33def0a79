"""Saved trials and cached models are reused only where they cannot be stale."""

import pandas as pd
import pytest

import dispatchlab
from dispatchlab.scenarios import service_builder
from dispatchlab.studies import trial_runner

PLUGIN = """
from pathlib import Path
from dispatchlab import Decisions

def read_parameter():
    return int(Path(__file__).with_name("parameter.txt").read_text())

IMPORTED_PARAMETER = read_parameter()

class AtImport:
    vehicle_count = IMPORTED_PARAMETER

    def decide(self, view):
        vehicles = view.idle_vehicles[view.idle_vehicles < self.vehicle_count]
        return Decisions(assignments=list(zip(vehicles, view.open_jobs)))

class AtConstruction(AtImport):
    def __init__(self):
        self.vehicle_count = read_parameter()
"""


class Interruption(Exception):
    pass


@pytest.fixture(params=["AtImport", "AtConstruction"])
def scenario(request, tmp_path):
    (tmp_path / "agent.py").write_text(PLUGIN)
    (tmp_path / "parameter.txt").write_text("1")
    return {
        "network": {"city": {"size_km": 2}},
        "rides": {
            "demand": {"generate": {"requests": 30}, "start": "08:00", "end": "09:00"},
            "fleet": {"size": 5},
        },
        "variants": {"nearest": {}, "agent": {"rides.policy": f"{tmp_path}/agent.py:{request.param}"}},
    }


def run_comparison(scenario, output_directory, **options):
    return dispatchlab.compare(
        scenario, out=output_directory, workers=1, replications=3, report=False, **options
    )


def interrupt_last_trial(scenario, output_directory):
    def report_progress(share):
        if share == 1:
            raise Interruption

    with pytest.raises(Interruption):
        run_comparison(scenario, output_directory, progress=report_progress)
    assert len(list(output_directory.glob("finished/*"))) == 6


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_changed_plugin_data_gives_new_result(scenario, tmp_path, is_interrupted):
    (interrupt_last_trial if is_interrupted else run_comparison)(scenario, tmp_path / "out")
    (tmp_path / "parameter.txt").write_text("5")
    result = run_comparison(scenario, tmp_path / "out")
    assert result.about["resumed"] == (3 if is_interrupted else 0)
    assert not (tmp_path / "out/finished").exists()
    pd.testing.assert_frame_equal(result.replications, run_comparison(scenario, None).replications)
    assert result.replications["rides.served_share"].min() > 0.6  # One vehicle serves under half.


def test_interrupted_study_resumes_once(scenario, tmp_path):
    interrupt_last_trial(scenario, tmp_path / "out")
    assert [run_comparison(scenario, tmp_path / "out").about["resumed"] for _ in range(2)] == [6, 0]


def test_other_library_versions_prevent_resuming(scenario, tmp_path, monkeypatch):
    interrupt_last_trial(scenario, tmp_path / "out")
    monkeypatch.setattr(trial_runner, "hash_library_versions", lambda: "later")
    assert run_comparison(scenario, tmp_path / "out").about["resumed"] == 0


def test_users_file_in_trials_directory_is_kept(scenario, tmp_path):
    interrupt_last_trial(scenario, tmp_path / "out")
    (tmp_path / "out/finished/notes.json").write_text("{}")
    run_comparison(scenario, tmp_path / "out")
    assert [path.name for path in tmp_path.glob("out/finished/*")] == ["notes.json"]


def test_model_is_cached_only_without_plugins(scenario, monkeypatch):
    keys = []
    monkeypatch.setattr(
        service_builder, "load_or_build_arrays", lambda key, train: keys.append(key) or train()
    )
    overrides = {"rides.policy": "value", "predictors.training_days": 1}
    dispatchlab.run(scenario, overrides=overrides)
    monkeypatch.setattr(service_builder, "hash_library_versions", lambda: "later")
    dispatchlab.run(scenario, overrides=overrides)
    assert len(set(keys)) == 2
    dispatchlab.run(scenario, overrides=overrides | {"predictors.plugins.eta": f"{__name__}:ConstantEta"})
    assert len(keys) == 2


class ConstantEta:
    def travel_s(self, view, legs):
        return [60.0] * len(legs)
