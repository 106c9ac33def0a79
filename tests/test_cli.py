"""The command line: outputs, overrides, error messages and interruption."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from dispatchlab.cli import app
from tests.support.sample_tables import find_missing_parts, make_periodic_log

SCENARIO = """\
rides:
  demand:
    file: trips.csv
    start: 08:00
  fleet: {size: 010}
  riders:
    # max_wait: 5min
  policy: pool
"""


@pytest.fixture(autouse=True)
def create_project(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    monkeypatch.chdir(tmp_path)
    Path("plans").mkdir()
    Path("plans/day.yaml").write_text(SCENARIO)
    make_periodic_log(12).to_csv("plans/trips.csv", index=False)


def invoke_cli(*arguments):
    """Run the CLI in this process with `arguments`."""
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def run_and_read_metrics(*options):
    """Run the test scenario with `options`, and return its ride metrics."""
    result = invoke_cli("run", "plans/day.yaml", "--out", "out", "--no-report", *options)
    assert result.exit_code == 0, result.output
    return json.loads(Path("out/metrics.json").read_text())["rides"]


def run_expecting_error(*arguments):
    """Assert that `run` with `arguments` exits with status 2 and no output, and return its stderr."""
    result = invoke_cli("run", *arguments)
    assert (result.exit_code, result.stdout, Path("results").exists()) == (2, "", False)
    return result.stderr


def test_run_prints_summary_and_report_path():
    result = invoke_cli("run", "plans/day.yaml")
    report = Path("results/day/report.html")
    assert (result.exit_code, report.is_file()) == (0, True)
    assert not find_missing_parts(result.stdout, "10 vehicles", "12 requests", f"Report: {report.absolute()}")


def test_run_without_out_creates_new_directory():
    for _ in range(2):
        invoke_cli("run", "plans/day.yaml", "--no-report")
    assert sorted(path.name for path in Path("results").iterdir()) == ["day", "day-2"]
    assert not list(Path("results").glob("*/report.html"))


@pytest.mark.parametrize("name", ["demo", "rides"])
def test_built_in_scenario_runs_by_name(name):
    smaller = ["--set", "network.city.size_km=2", "--set", "rides.demand.scale=0.01"]
    assert "passed its audit" in invoke_cli("run", name, "--no-report", *smaller).stdout


def test_set_replaces_whole_value_of_key():
    metrics = run_and_read_metrics("--set", "rides.fleet.size=3", "--set", "rides.demand.end=08:05")
    assert (metrics["vehicles"], metrics["jobs"]) == (3, 5)
    assert run_and_read_metrics("--set", "rides.demand={file: plans/trips.csv, end: 08:02}")["jobs"] == 2
    assert "start: null" in Path("out/scenario.yaml").read_text()


def test_set_overrides_list_item_and_setting_of_named_policy():
    shifts = "rides.fleet.shifts=[{start: 01:00, end: 02:00}]"
    assert run_and_read_metrics("--set", shifts)["served_share"] == 0
    later = ["--set", "rides.fleet.shifts.0.end=20:00", "--set", "rides.policy.candidates=7"]
    assert run_and_read_metrics("--set", shifts, *later)["served_share"] > 0.5
    assert "candidates: 7" in Path("out/scenario.yaml").read_text()


def test_seed_determines_log_and_is_saved():
    def read_legs(seed):
        run_and_read_metrics("--seed", seed)
        assert f"seed: {seed}" in Path("out/scenario.yaml").read_text()
        return pd.read_parquet("out/legs.parquet")

    assert read_legs("1").equals(read_legs("1"))
    assert not read_legs("1").equals(read_legs("2"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_scenario_in_windows_encoding_runs(encoding):
    make_periodic_log(3).to_csv("plans/Crème.csv")
    text = SCENARIO.replace("trips.csv", r"..\plans\Crème.csv")
    Path("plans/day.yaml").write_text(text, encoding=encoding, newline="\r\n")
    assert run_and_read_metrics()["jobs"] == 3


@pytest.mark.parametrize(
    ("setting", "expected_parts"),
    [
        ("rides.demand.file=plans/trip.csv", ["rides.demand.file", "trip.csv", "Did you mean 'trips.csv'"]),
        ("rides.demand.file=~nobody-at-all.csv", ["there is no file"]),
        ("network.file=city.osm", ["network.file", "city.osm", "relative to"]),
        ("rides.fleet.sise=3", ["unknown key 'rides.fleet.sise'", "Did you mean 'size'"]),
        ("rides.fleet.size=-3", ["rides.fleet.size is -3", "greater than or equal to 0"]),
        ("rides.fleet.size=1e12", ["rides.fleet.size", "200000"]),
        ("rides.fleet.size=many", ["rides.fleet.size is 'many'", "integer"]),
        ("rides.fleet={}", ["rides.fleet", "needs a 'fleet.size'"]),
        ("rides.fleet.types={car: {share: 0}}", ["rides.fleet", "share of 0"]),
        ("rides.fleet.shifts={start: 06:00}", ["rides.fleet.shifts", "as a list"]),
        ("rides.fleet.shifts=[{start: 6, end: 14}]", ["rides.fleet.shifts.0.start is 6", "07:30"]),
        ("rides.riders.max_wait=420", ["rides.riders.max_wait is 420", "with its unit"]),
        ("rides.demand.start=2025-02-30", ["rides.demand.start is '2025-02-30'", "no such date"]),
        ("rides.demand.timezone=Mars/Base", ["timezone is 'Mars/Base'", "America/New_York"]),
        ("rides.demand.recorded_in=UTC", ["rides.demand", "'timezone'"]),
        ("rides.demand.generate={requests: 5}", ["both 'file' and 'generate'"]),
        ("rides.demand.scale=.nan", ["rides.demand.scale is nan"]),
        ("rides.policy=pol", ["rides.policy.name is 'pol'", "Did you mean 'pool'"]),
        ("rides.policy=mine.py:Mine", ["mine.py", "cannot be loaded"]),
        ("rides.policy.evry=5s", ["unknown key 'rides.policy.evry'", "Did you mean 'every'"]),
        ("network.speed_kph=0", ["network.speed_kph is 0"]),
        ("rides.fleet.size", ["--set rides.fleet.size", "KEY=VALUE"]),
        ("rides.fleet={size: 3", ["--set rides.fleet", "close each bracket"]),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_invalid_setting_exits_2_with_key_value_and_remedy(setting, expected_parts):
    assert not find_missing_parts(run_expecting_error("plans/day.yaml", "--set", setting), *expected_parts)


@pytest.mark.parametrize(
    ("content", "expected_parts"),
    [
        (SCENARIO.replace("    start", "\tstart"), ["line 4", "start: 08:00", "indent with spaces"]),
        (SCENARIO + "  policy: batch\n", ["line 9", "'policy' is set twice"]),
        (SCENARIO.replace("010}", "010"), ["line 6", "close each bracket"]),
        (SCENARIO + "seed: !!python/name:math.pi\n", ["line 9", "python/name"]),
        (SCENARIO.replace("rides", "ride"), ["unknown key 'ride'", "Did you mean 'rides'"]),
        ("", ["not a scenario", "'rides:'"]),
        ("a,b\n1,2\n", ["not a scenario"]),
        (bytes(range(256)), ["cannot be read", "UTF-8"]),
    ],
    ids=range(8),
)
def test_invalid_scenario_exits_2_with_location_and_remedy(content, expected_parts):
    Path("bad.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    assert not find_missing_parts(run_expecting_error("bad.yaml"), "bad.yaml", *expected_parts)


@pytest.mark.parametrize(
    ("name", "expected"), [("plans/dya.yaml", str(Path("plans/day.yaml"))), ("demoo", "demo")]
)
def test_missing_scenario_suggests_closest_name(name, expected):
    assert not find_missing_parts(run_expecting_error(name), name, f"Did you mean '{expected}'")


def test_help_imports_no_scientific_library():
    command = [sys.executable, "-X", "importtime", "-m", "dispatchlab", "run", "--help"]
    completed = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in completed.stderr.splitlines()}
    assert "--no-report" in completed.stdout
    assert imported & {"typer", "numpy", "pandas", "numba", "osmnx", "matplotlib"} == {"typer"}


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_sigint_prints_no_traceback_and_preserves_previous_result():
    run_and_read_metrics()
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    Path("stuck.py").write_text(
        "import pathlib, signal, time\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # Background jobs ignore it.
        "class Stuck:\n"
        "    def decide(self, view):\n"
        "        pathlib.Path('started').touch()\n"
        "        time.sleep(600)\n"
    )
    command = [sys.executable, "-m", "dispatchlab", "run", "plans/day.yaml", "--out", "out"]
    with subprocess.Popen(
        [*command, "--set", "rides.policy=stuck.py:Stuck"], stderr=subprocess.PIPE
    ) as child:
        while child.poll() is None and not Path("started").exists():
            time.sleep(0.05)
        child.send_signal(signal.SIGINT)
        assert b"Traceback" not in child.communicate()[1]
    assert child.returncode == 130
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


def test_ride_run_imports_no_other_service_or_learner():
    program = "import sys, dispatchlab; dispatchlab.run('plans/day.yaml'); print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    unexpected = {
        *(f"dispatchlab.scenarios.{service}.builder" for service in ("meals", "freight")),
        *("dispatchlab.predictors.destination.model", "matplotlib", "sklearn", "xgboost"),
    }
    assert "dispatchlab.scenarios.rides.builder" in imported
    assert not imported & unexpected
