"""Input above each limit in docs/limits.md is rejected, in a process with limited memory and CPU time."""

import gzip
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import dispatchlab
from dispatchlab.cli import app
from tests.support.disk_faults import limit_file_size
from tests.support.sample_tables import find_missing_parts, make_periodic_log

SCENARIO = """
network: {speed_kph: 36}
traffic: none
rides: {demand: {file: trips.csv}, fleet: {size: 2}, rebalancing: off}
"""
NESTED_ALIASES = "[&a0 [x, x], " + ", ".join(f"&a{n + 1} [*a{n}, *a{n}]" for n in range(30)) + "]"
NESTED_MERGES = "[&a0 {x: 1}, " + ", ".join(f"&a{n + 1} {{<<: [*a{n}, *a{n}]}}" for n in range(18)) + "]"
LIMITED_PROGRAM = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from typer.testing import CliRunner
from dispatchlab.cli import app
results = {name: CliRunner().invoke(app, words) for name, words in json.load(sys.stdin).items()}
print(json.dumps({name: (result.exit_code, result.output) for name, result in results.items()}))
"""


def make_set_command(text, command="run"):
    return [command, "day.yaml", "--set", text]


def make_log_command(name):
    return make_set_command(f"rides.demand.file={name}")


CASES = {
    "rows": (make_log_command("long.csv.gz"), "long.csv.gz", "20,000,000 rows"),
    "Parquet rows": (make_log_command("long.parquet"), "long.parquet", "20,000,000 rows"),
    "columns": (make_log_command("wide.csv"), "wide.csv", "10,000 columns"),
    "cells": (make_log_command("square.csv"), "square.csv", "1,000,000,000 cells"),
    "bytes": (make_log_command("huge.csv"), "huge.csv", "4,000 MB"),
    "gzip bomb": (make_log_command("bomb.csv.gz"), "bomb.csv.gz", "compressed file"),
    "xlsx bomb": (make_log_command("bomb.xlsx"), "bomb.xlsx", "compressed file"),
    "zip bomb of zones": (
        make_set_command("rides.demand={file: zoned.csv, zones: bomb.zip}"),
        *("bomb.zip", "compressed file"),
    ),
    "fleet": (make_set_command("rides.fleet.size=200001"), "--set rides.fleet.size", "200000"),
    "roster": (make_set_command("rides.fleet={file: roster.csv}"), "roster.csv", "200,000"),
    "generated requests": (
        make_set_command("rides.demand={generate: {requests: 1e9}}"),
        "requests",
        "20000000",
    ),
    "map": (make_set_command("network.file=big.graphml.gz"), "big.graphml.gz", "300,000 junctions"),
    "generated map": (make_set_command("network.city={size_km: 1000}"), "network.city.size_km", "60"),
    "horizon": (make_set_command("rides.demand.end=2030-01-01"), "rides.demand", "366 days"),
    "drain": (make_set_command("rides.demand.drain=400d"), "rides.demand.drain", "a year"),
    "replications": (["compare", "day.yaml", "--replications", "10001"], "replications", "10000"),
    "variants": (
        ["sweep", "day.yaml", "--vary", f"seed={','.join(map(str, range(1001)))}"],
        "1,001",
        "1,000",
    ),
    "scenario bytes": (["run", "huge.csv"], "huge.csv", "1 MB"),
    "nesting": (["run", "deep.yaml"], "deep.yaml, line 1", "40 deep"),
    "aliases": (["run", "laughs.yaml"], "laughs.yaml, line 1", "100,000 values"),
    "nesting in --set": (make_set_command("seed=" + "[" * 5000), "--set seed", "40 deep"),
    "dots in --set": (make_set_command("a." * 5000 + "a=1"), "--set a.a", "40 deep"),
    "aliases in --set": (make_set_command(f"seed={NESTED_ALIASES}"), "--set seed", "100,000 values"),
    "merges in --set": (make_set_command(f"seed={NESTED_MERGES}"), "--set seed", "100,000 values"),
    "a list within itself": (make_set_command("seed=&a [*a]"), "--set seed", "40 deep"),
    "aliases in --vary": (
        ["sweep", "day.yaml", "--vary", f"seed={NESTED_ALIASES}"],
        "--vary seed",
        "100,000 values",
    ),
}


def write_scenario(directory):
    (directory / "day.yaml").write_text(SCENARIO)
    make_periodic_log(30).to_csv(directory / "trips.csv", index=False)


def write_oversized_files(directory):
    header = b"request_time,pickup_lon,pickup_lat,dropoff_lon,dropoff_lat\n"
    files = {
        "long.csv.gz": gzip.compress(header) + gzip.compress(b"1,1,1,1,1\n" * 10**5) * 300,
        "bomb.csv.gz": gzip.compress(b"0" * 10**7) * 200,
        "big.graphml.gz": gzip.compress(b'<node id="1"/>' * 310_000),
        "wide.csv": header.strip() + b",x" * 10_000,
        "square.csv": header.strip() + b",x" * 9000 + b"\n" * 200_000,
        "roster.csv": "\n".join(["driver_id", *map(str, range(200_001))]).encode(),
        "zoned.csv": b"time,pickup_zone,dropoff_zone\n08:00,1,2\n",
        "deep.yaml": b"seed: " + b"[" * 100_000,
        "laughs.yaml": f"seed: {NESTED_ALIASES}".encode(),
    }
    for name, content in files.items():
        (directory / name).write_bytes(content)
    with (directory / "huge.csv").open("wb") as file:
        file.truncate(4_000_000_001)  # A sparse file, which uses no disk space.
    with pq.ParquetWriter(directory / "long.parquet", pa.schema({"time": pa.null()})) as writer:
        writer.write_table(pa.table({"time": pa.nulls(20_000_001)}))
    with (
        zipfile.ZipFile(directory / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("xl/sharedStrings.xml", "w") as member,
    ):
        for _ in range(26):
            member.write(b" " * 10**7)
    (directory / "bomb.xlsx").write_bytes((directory / "bomb.zip").read_bytes())


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    pytest.importorskip("resource")
    directory = tmp_path_factory.mktemp("limits")
    write_scenario(directory), write_oversized_files(directory)
    commands = json.dumps({name: case[0] for name, case in CASES.items()})
    program = (
        f"import sys; sys.path.insert(0, {str(Path(dispatchlab.__file__).parents[1])!r})\n{LIMITED_PROGRAM}"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program], input=commands, cwd=directory, text=True
    )
    (directory / "huge.csv").unlink()
    assert not (directory / "results").exists()
    return json.loads(output)


def test_input_above_limit_is_rejected_with_its_name(outcomes):
    results = {
        name: (outcomes[name][0], find_missing_parts(outcomes[name][1], *case[1:]))
        for name, case in CASES.items()
    }
    assert {name: outcomes[name] for name, result in results.items() if result != (2, [])} == {}


@pytest.fixture
def invoke_cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_scenario(tmp_path)
    return lambda *arguments: CliRunner().invoke(app, arguments)


def test_stray_cell_in_last_row_and_column_of_sheet_is_ignored(invoke_cli):
    make_periodic_log(30).to_excel("far.xlsx", index=False)
    workbook = openpyxl.load_workbook("far.xlsx")
    workbook.active["XFD1048576"] = "stray"
    workbook.save("far.xlsx")
    assert (
        dispatchlab.run("day.yaml", overrides={"rides.demand.file": "far.xlsx"}).metrics["rides"]["jobs"]
        == 30
    )


def test_scenario_accepts_aliases_and_no_break_spaces(invoke_cli):
    text = SCENARIO.replace("{size: 2}", "{size:\xa02, types: {a: &car {capacity: 3}, b: {<<: *car}}}")
    Path("day.yaml").write_text(text, "utf-8")
    assert dispatchlab.run("day.yaml").metrics["rides"]["jobs"] == 30


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("rides.fleet.size=-3", "--set rides.fleet.size: rides.fleet.size is -3"),
        ("rides.flet.size=3", "--set rides.flet.size: unknown key 'rides.flet'"),
        ("rides.fleet={sise: 3}", "--set rides.fleet: unknown key 'rides.fleet.sise'"),
        ("rides.policy=pol", "--set rides.policy: rides.policy.name is 'pol'"),
        ("rides.fleet.file=trips.csv", "day.yaml with --set rides.fleet.file: rides.fleet: it has both"),
    ],
)
def test_invalid_override_error_names_option(invoke_cli, text, start):
    assert start in invoke_cli(*make_set_command(text)).output


def test_invalid_scenario_error_names_file_despite_overrides(invoke_cli):
    Path("day.yaml").write_text(SCENARIO + "seed: -1")
    assert "day.yaml: seed is -1" in invoke_cli(*make_set_command("rides.fleet.size=3")).output


def read_directory(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def test_full_disk_keeps_earlier_result_and_writes_no_partial_result(invoke_cli):
    assert invoke_cli("run", "day.yaml", "--out", "old", "--no-report").exit_code == 0
    before = read_directory("old")
    with limit_file_size(len(before["jobs.parquet"]) // 2):
        results = [invoke_cli("run", "day.yaml", "--out", out, "--seed", "1") for out in ("old", "new")]
    assert all(result.exit_code and "too large" in result.output for result in results)
    assert read_directory("old") == before and not Path("new").exists()


def test_newer_scenario_is_rejected_for_format_not_keys(invoke_cli):
    Path("day.yaml").write_text(SCENARIO + "format: 2\ndrones: {}")
    result = invoke_cli("run", "day.yaml")
    assert result.exit_code == 2 and "drones" not in result.output
    assert not find_missing_parts(result.output, "day.yaml has scenario format 2", "Upgrade")


@pytest.mark.parametrize("name", ["about.json", "metrics.json"])
def test_newer_result_is_neither_reported_nor_replaced(invoke_cli, name):
    invoke_cli("run", "day.yaml", "--out", "out", "--no-report")
    Path("out", name).write_text(json.dumps(json.loads(Path("out", name).read_text()) | {"format": 2}))
    before = read_directory("out")
    for result in (invoke_cli("report", "out"), invoke_cli("run", "day.yaml", "--out", "out")):
        assert result.exit_code == 2 and not find_missing_parts(result.output, "out", "format 2", "Upgrade")
    assert read_directory("out") == before
