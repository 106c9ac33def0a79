"""The contents of an output directory, and the protection of earlier results and users' files."""

import json
import re
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab.io.output_directory import stage_output, write_csv
from tests.support.sample_tables import make_location, make_periodic_log, make_scenario, make_street_graph

PLUGIN_SOURCE = """\
from dispatchlab import Decisions

class LastIdle:
    def __init__(self, skip=0, note=""):
        self.skip, self.note = int(skip), note

    def decide(self, view):
        if self.note:
            return Decisions(rejections={job: self.note for job in view.open_jobs.tolist()})
        return Decisions(assignments=list(zip(view.idle_vehicles[::-1][self.skip :], view.open_jobs)))
"""


def run_scenario(out, values=None, report=False, **options):
    return dispatchlab.run(values or make_scenario(make_periodic_log(8)), out=out, report=report, **options)


def read_directory(directory):
    return {path.name: path.is_file() and path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def plugin_path(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN_SOURCE)
    return f"{tmp_path / 'mine.py'}:LastIdle"


def test_directory_has_documented_files_columns_and_metrics(tmp_path):
    log = make_periodic_log(3).assign(order_id=["007", "b", "c"], party_size=[1, 9, 1])
    result = run_scenario(
        tmp_path, make_scenario(log, {"file": make_street_graph()}, {"size": 2}), report=True
    )
    assert {"metrics.json", "jobs.parquet", "legs.parquet", "scenario.yaml", "report.html"} <= {
        *read_directory(tmp_path)
    }

    jobs, legs = (pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("jobs", "legs"))
    assert ", ".join(jobs.columns).startswith(
        "service, job_id, parent_id, status, size, origin, destination, requested_s, ready_s, assigned_s, "
        "pickup_s, dropoff_s, vehicle_id, reason"
    )
    assert ", ".join(legs.columns).startswith(
        "service, vehicle_id, origin, destination, depart_s, arrive_s, distance_m, load"
    )
    pd.testing.assert_frame_equal(jobs, result.jobs)
    assert jobs[["job_id", "status", "origin", "requested_s"]].to_numpy().tolist() == [
        ["007", "delivered", 100, 28_800],
        ["b", "rejected", 101, 28_860],
        ["c", "delivered", 102, 28_920],
    ]
    assert jobs.loc[1, ["assigned_s", "pickup_s", "dropoff_s", "vehicle_id"]].isna().all()

    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert (list(metrics), metrics["format"]) == (["format", "simulation_cpu_s", "rides"], 1)
    for name in (
        *("jobs", "skipped_rows", "served_share", "cost_per_job", "vehicle_km", "empty_km_share"),
        *("utilisation", "wait_mean_s", "wait_p90_s", "detour_mean_s"),
    ):
        assert isinstance(metrics["rides"][name], int | float)


def test_mean_of_no_values_is_null(tmp_path):
    run_scenario(tmp_path, make_scenario(make_periodic_log(2), fleet={"size": 0}))
    assert json.loads((tmp_path / "metrics.json").read_text())["rides"]["wait_mean_s"] is None


LOG = make_periodic_log(30).assign(order_id=np.arange(30.0) + 5).astype({"pickup_lat": "float32"})
ROSTER = pd.DataFrame({"driver_id": ["007", "1e3"], "shift_start": pd.Timedelta("7h"), "shift_end": "20:00"})
POINTS = pd.DataFrame([make_location(km) for km in range(5)]).rename_axis("point_id")
IN_MEMORY = {
    "log and graph": make_scenario(
        LOG, {"file": make_street_graph()}, {"size": np.int64(3)}, scale=1.5, start="08:05"
    ),
    "roster and points": make_scenario(
        LOG, {"points": POINTS}, {"file": ROSTER}, history=make_periodic_log(9, "2025-03-01 08:00")
    ),
    "generated": make_scenario(
        None,
        {"city": {"size_km": 2}},
        {
            "size": 4,
            "types": {"1e3": {}, "no": {"capacity": 6}},
            "shifts": [{"start": "18:00", "end": "09:30"}],
        },
        generate={"requests": 60},
        start="2025-03-14 08:00",
        end="10:00",
    ),
}


@pytest.mark.parametrize("name", IN_MEMORY)
@pytest.mark.parametrize("policy", ["batch", "plug-in"])
def test_saved_scenario_reproduces_run_after_move(tmp_path, plugin_path, name, policy):
    overrides = {
        "rides.policy": {"name": plugin_path, "skip": np.int64(1)} if policy == "plug-in" else policy,
        "rides.riders": {"patience": "20min", "cancel_share": 0.1, "bookings": {"share": 0.2}},
        "rides.rebalancing": policy == "batch",
    }
    first = run_scenario(tmp_path / "first", IN_MEMORY[name], seed=5, overrides=overrides)
    rerun = dispatchlab.run((tmp_path / "first").rename(tmp_path / "moved") / "scenario.yaml")
    assert first.metrics["rides"]["delivered"] > 0
    pd.testing.assert_frame_equal(rerun.jobs, first.jobs, check_exact=True)
    pd.testing.assert_frame_equal(rerun.legs, first.legs, check_exact=True)


def test_saved_scenario_reruns_into_its_own_directory(tmp_path):
    first = run_scenario(tmp_path)
    for _ in range(2):
        assert run_scenario(tmp_path, tmp_path / "scenario.yaml").jobs.equals(first.jobs)


def test_new_run_replaces_only_previous_result(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    run_scenario(tmp_path, report=True)
    run_scenario(tmp_path, make_scenario(make_periodic_log(3)))
    assert len(pd.read_parquet(tmp_path / "jobs.parquet")) == 3
    assert not (tmp_path / "report.html").exists()
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("earlier_run", [False, True])
@pytest.mark.parametrize("name", ["scenario.yaml", "jobs.parquet", "timeline.csv", "report.html"])
def test_user_written_or_edited_file_is_not_replaced(tmp_path, name, earlier_run):
    if earlier_run:
        run_scenario(tmp_path)
    (tmp_path / name).write_text("mine")
    before = read_directory(tmp_path)
    with pytest.raises(dispatchlab.InputError, match=f"did not write .*{name}.*choose another"):
        run_scenario(tmp_path, report=True)
    assert read_directory(tmp_path) == before


def test_edited_file_is_not_deleted_as_obsolete(tmp_path):
    with stage_output(tmp_path) as directory:
        (directory / "report.html").write_text("ours")
    (tmp_path / "report.html").write_text("mine")
    run_scenario(tmp_path)
    assert (tmp_path / "report.html").read_text() == "mine"


def test_file_created_during_run_is_not_replaced(tmp_path):
    with pytest.raises(dispatchlab.InputError, match="did not write"):
        run_scenario(tmp_path, progress=lambda _: (tmp_path / "metrics.json").write_text("mine"))
    assert read_directory(tmp_path) == {"metrics.json": b"mine"}


@pytest.mark.parametrize("out", ["file", "file/inside"])
def test_file_is_rejected_as_output_directory(tmp_path, out):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(dispatchlab.InputError, match="not a writable directory"):
        run_scenario(tmp_path / out)


@pytest.mark.parametrize("failure", [OSError("disk full"), KeyboardInterrupt()])
def test_failed_write_preserves_previous_result(tmp_path, monkeypatch, failure):
    def fail(*_, **__):
        raise failure

    run_scenario(tmp_path)
    before = read_directory(tmp_path)
    monkeypatch.setattr(np, "savez_compressed", fail)
    with pytest.raises(type(failure)):
        run_scenario(tmp_path, make_scenario(make_periodic_log(3)))
    assert read_directory(tmp_path) == before


def test_sigint_is_deferred_until_commit_completes(tmp_path, monkeypatch):
    def replace(path, target, original_replace=Path.replace):
        signal.raise_signal(signal.SIGINT)
        return original_replace(path, target)

    run_scenario(tmp_path)
    monkeypatch.setattr(Path, "replace", replace)
    original_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), stage_output(tmp_path) as directory:
            for name in ("metrics.json", "jobs.parquet"):
                (directory / name).write_text("new")
    finally:
        signal.signal(signal.SIGINT, original_handler)
    assert read_directory(tmp_path)["metrics.json"] == read_directory(tmp_path)["jobs.parquet"] == b"new"
    assert not (tmp_path / "legs.parquet").exists()


def test_report_escapes_user_text(tmp_path, plugin_path):
    make_periodic_log(3).to_csv(tmp_path / "a&b's {{7}}.csv")
    policy = {"name": plugin_path, "note": "<script>alert(1)</script>"}
    run_scenario(
        tmp_path / "out",
        make_scenario(tmp_path / "a&b's {{7}}.csv"),
        True,
        overrides={"rides.policy": policy},
    )
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "<script>alert" not in page
    text = re.sub(r"</?span[^>]*>", "", page)
    assert text.count("&lt;script&gt;alert(1)&lt;/script&gt;") == 2  # As a setting and as a reason.
    assert "a&amp;b&#39;s {{7}}.csv" in page


def test_csv_escapes_spreadsheet_formulas(tmp_path):
    write_csv(tmp_path / "table.csv", pd.DataFrame({"@name": ["=1+1", "plain"], "change": [-1, 2]}))
    assert (tmp_path / "table.csv").read_text() == "'@name,change\n'=1+1,-1\nplain,2\n"
