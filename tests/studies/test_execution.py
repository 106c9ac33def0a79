"""Studies on worker processes and Dask, and resumption after an interruption."""

import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from typer.testing import CliRunner

import dispatchlab
from dispatchlab.api import studies
from dispatchlab.cli import app
from dispatchlab.roads.graphs import write_graphml
from dispatchlab.runtime.errors import WorkerError
from dispatchlab.scenarios.yaml_format import to_yaml
from dispatchlab.studies import trial_runner
from tests.support.simulation_factory import build_grid_graph, build_trip_log, generate_random_trips

POLICY = """
import os
from dispatchlab import Decisions

class First:
    def __init__(self, dies: bool = False):
        self.dies = dies

    def decide(self, view):
        if self.dies:
            os._exit(1)
        return Decisions(assignments=list(zip(view.idle_vehicles, view.open_jobs)))
"""
TABLES = ("replications.csv", "comparison.csv", "by_hour.csv", "by_area.csv", "verdicts.csv")


@pytest.fixture
def scenario(tmp_path):
    directory = tmp_path / "inputs"
    directory.mkdir()
    write_graphml(build_grid_graph(), directory / "map.graphml")
    build_trip_log(generate_random_trips(0, 300, 100)).to_csv(directory / "trips.csv", index=False)
    (directory / "first.py").write_text(POLICY)
    content = {
        "network": {"file": "map.graphml"},
        "rides": {"demand": {"file": "trips.csv"}, "fleet": {"size": 30}, "policy": "pool"},
        "variants": {
            "pool": {},
            "batch": {"rides.policy.name": "batch"},
            "own": {"rides.policy": "first.py:First"},
        },
        "study": {"replications": 3},
    }
    (directory / "study.yaml").write_text(to_yaml(content, str))
    return directory / "study.yaml"


def run_and_read_tables(scenario, output_directory, **options):
    dispatchlab.compare(scenario, out=output_directory, report=False, **options)
    return [(output_directory / name).read_bytes() for name in TABLES]


def test_process_pool_result_is_unchanged_by_killed_worker(scenario, tmp_path):
    killed_pids = []
    existing_children = set(multiprocessing.active_children())

    def kill_worker(_):
        if not killed_pids:
            killed_pids.append(next(iter(set(multiprocessing.active_children()) - existing_children)).pid)
            os.kill(killed_pids[0], signal.SIGKILL)

    expected = run_and_read_tables(scenario, tmp_path / "one", workers=1, replications=6)
    assert (
        run_and_read_tables(scenario, tmp_path / "two", workers=2, replications=6, progress=kill_worker)
        == expected
    )
    assert killed_pids


def test_dask_result_is_unchanged_by_deleted_inputs_and_killed_worker(scenario, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    expected = run_and_read_tables(scenario, tmp_path / "one", workers=1)
    create_executor = studies.create_executor
    killed_pids = []
    monkeypatch.setattr(
        studies,
        "create_executor",
        lambda *arguments: shutil.rmtree(scenario.parent) or create_executor(*arguments),
    )
    with distributed.LocalCluster(
        host="127.0.0.1", n_workers=2, threads_per_worker=1, processes=True, dashboard_address="127.0.0.1:0"
    ) as cluster:

        def kill_worker(_):
            if not killed_pids:
                killed_pids.append(cluster.workers[0].pid)
                os.kill(killed_pids[0], signal.SIGKILL)

        assert (
            run_and_read_tables(
                scenario, tmp_path / "dask", cluster=cluster.scheduler_address, progress=kill_worker
            )
            == expected
        )
    assert killed_pids


def test_repeated_worker_crashes_stop_study(scenario, monkeypatch):
    monkeypatch.setattr("dispatchlab.studies.workers._MAX_RESTARTS", 2)
    crashing_policy = {"name": f"{scenario.parent}/first.py:First", "dies": True}
    with pytest.raises(WorkerError, match="keep dying"):
        dispatchlab.sweep(scenario, {"rides.policy": [crashing_policy]}, workers=2)


def test_killed_command_resumes_with_same_result(scenario, tmp_path):
    output_directory = tmp_path / "killed"
    options = ["--replications", "30", "--workers", "1"]
    command = [sys.executable, "-m", "dispatchlab", "compare", scenario, "--out", output_directory, *options]
    with subprocess.Popen(command, cwd=Path(dispatchlab.__file__).parents[1]) as process:
        while len(list(output_directory.glob("finished/*.json"))) < 5 and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    saved_count = len(list(output_directory.glob("finished/*.json")))
    assert 5 <= saved_count < 90
    assert run_and_read_tables(scenario, output_directory, workers=1, replications=30) == run_and_read_tables(
        scenario, tmp_path / "whole", workers=1, replications=30
    )
    assert json.loads((output_directory / "about.json").read_text())["resumed"] == saved_count


def interrupt_after_last_trial(scenario, **options):
    def report_progress(share):
        if share == 1:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        dispatchlab.compare(scenario, progress=report_progress, **options)


def append_text(path, text):
    path.write_text(path.read_text() + text)


@pytest.mark.parametrize(
    ("change", "expected_resumed_count"),
    [
        (lambda directory, _: None, 9),
        (lambda directory, _: append_text(directory / "study.yaml", "# A comment.\n"), 9),
        (lambda directory, _: append_text(directory / "study.yaml", "seed: 1\n"), 0),
        (
            lambda directory, _: append_text(
                directory / "trips.csv", (directory / "trips.csv").read_text().splitlines()[-1]
            ),
            0,
        ),
        (lambda directory, _: write_graphml(build_grid_graph(block_m=310), directory / "map.graphml"), 0),
        (lambda directory, _: append_text(directory / "first.py", "LIMIT = 3\n"), 6),
        (lambda _, patch: patch.setattr(trial_runner, "hash_sources", lambda _: "a later version"), 0),
        (lambda directory, _: next(directory.parent.glob("out/finished/*")).write_text('{"metr'), 8),
    ],
    ids=["nothing", "comment", "scenario", "log", "map", "plug-in", "version", "corrupt"],
)
def test_only_unchanged_trials_are_resumed(scenario, tmp_path, monkeypatch, change, expected_resumed_count):
    options = {"out": tmp_path / "out", "workers": 1, "report": False}
    interrupt_after_last_trial(scenario, **options)
    change(scenario.parent, monkeypatch)
    assert dispatchlab.compare(scenario, **options).about["resumed"] == expected_resumed_count


def test_change_to_plugin_import_invalidates_trials(scenario, tmp_path, monkeypatch):
    (tmp_path / "our_limits.py").write_text("LIMIT = 3\n")
    append_text(scenario.parent / "first.py", "from our_limits import LIMIT\n")
    monkeypatch.syspath_prepend(tmp_path)
    options = {"out": tmp_path / "out", "workers": 1, "report": False}
    interrupt_after_last_trial(scenario, **options)
    append_text(tmp_path / "our_limits.py", "LIMIT = 4\n")
    assert dispatchlab.compare(scenario, **options).about["resumed"] == 6


@pytest.mark.parametrize(
    "command",
    [
        ["compare", "--primary", "wait_mean_s", "--guardrail", "cost=5%", "--live-test", "batch"],
        [
            "sweep",
            "--vary",
            "rides.policy={name: batch, every: 1min},pool",
            "--vary",
            "rides.fleet.size=20,30",
        ],
        ["capacity", "--target", "served_share >= 0.8", "--growth", "none", "--set", "variants={}"],
    ],
    ids=lambda command: command[0],
)
def test_saved_scenario_reproduces_study(scenario, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    options = ["--workers", "1", "--no-report"]
    assert CliRunner().invoke(app, [*command, str(scenario), "--seed", "5", *options]).exit_code == 0
    (first,) = tmp_path.glob("results/*")
    monkeypatch.chdir(first)
    assert CliRunner().invoke(app, [command[0], "scenario.yaml", "--out", "again", *options]).exit_code == 0
    assert Path("again/replications.csv").read_text() == Path("replications.csv").read_text()


def test_same_command_reuses_default_output_directory(scenario, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ["compare", str(scenario), "--workers", "1", "--no-report"]
    interrupt_after_last_trial(scenario, out=True, workers=1)
    outputs = [CliRunner().invoke(app, command + extra).output for extra in ([], [], ["--seed", "1"])]
    assert ["9 had been saved before" in " ".join(text.split()) for text in outputs] == [True, False, False]
    assert len(list(tmp_path.glob("results/*"))) == 2
