"""An output directory holds one whole result, whatever other commands and signals do."""

import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import dispatchlab
from dispatchlab.io.output_directory import check_output_directory, create_result_directory, stage_output
from dispatchlab.reports import presenter
from dispatchlab.studies.rosters import find_cheapest_roster
from tests.support.sample_tables import make_periodic_log, make_scenario

NAMES = [f"part-{index}" for index in range(20)]
ROOT = Path(dispatchlab.__file__).parents[1]
KILLED_WRITER = """
import os, sys
from pathlib import Path
from dispatchlab.io.staging import commit_transaction, open_transaction

directory, signal_number, moment = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
with open_transaction(directory) as staging_directory:
    for index in range(20):
        (staging_directory / f"part-{index}").write_text("new")
    if moment == "writing":
        os.kill(os.getpid(), signal_number)
    commit_transaction(staging_directory, ["obsolete"])
    replace = Path.replace
    Path.replace = lambda path, target: (replace(path, target), os.kill(os.getpid(), signal_number))
"""


def write_parts(directory, text):
    check_output_directory(directory, NAMES)
    with stage_output(directory) as staging_directory:
        for name in (*NAMES, f"only-{text}"):
            (staging_directory / name).write_text(text)


def read_texts(directory):
    paths = (path for path in directory.iterdir() if path.name != ".dispatchlab-files.json")
    return [path.read_text() if path.is_file() else path.name for path in paths]


def test_concurrent_writers_leave_one_result(tmp_path):
    with ThreadPoolExecutor(6) as executor:
        list(executor.map(write_parts, [tmp_path / "out"] * 12, map(str, range(12))))
    texts = read_texts(tmp_path / "out")
    assert texts == texts[:1] * 21


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(("moment", "expected"), [("writing", ["old"] * 21), ("moving", ["new"] * 20)])
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGKILL"])
def test_killed_writer_leaves_one_result(tmp_path, signal_name, moment, expected):
    for name in (*NAMES, "obsolete"):
        (tmp_path / name).write_text("old")
    signal_number = getattr(signal, signal_name)
    command = [sys.executable, "-c", KILLED_WRITER, tmp_path, str(int(signal_number)), moment]
    assert subprocess.run(command, cwd=ROOT, timeout=60).returncode == -signal_number
    if signal_name == "SIGKILL":
        assert list(tmp_path.glob(".unfinished-*"))
        check_output_directory(tmp_path, ())  # As the next command does.
    assert read_texts(tmp_path) == expected


def test_report_is_never_added_to_another_result(tmp_path, monkeypatch):
    def run_again():
        dispatchlab.run(make_scenario(make_periodic_log(3)), out=tmp_path, report=False)

    def render_page(result):
        concurrent_run.start()
        concurrent_run.join(0.5)
        return "The first result's report"

    dispatchlab.run(make_scenario(make_periodic_log(8)), out=tmp_path, report=False)
    concurrent_run = threading.Thread(target=run_again)
    monkeypatch.setattr(presenter, "render_page", render_page)
    dispatchlab.report(tmp_path)
    concurrent_run.join()
    assert json.loads((tmp_path / "metrics.json").read_text())["rides"]["jobs"] == 3
    assert not (tmp_path / "report.html").exists()


def test_default_directories_are_distinct(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [create_result_directory("day").name for _ in range(3)] == ["day", "day-2", "day-3"]


def test_library_calls_leave_signal_handlers_unchanged(tmp_path):
    interrupts = []
    previous = signal.signal(signal.SIGINT, lambda number, _: interrupts.append(number))
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    try:
        dispatchlab.run(make_scenario(make_periodic_log(3)), out=tmp_path, report=False)
        find_cheapest_roster([1, 3, 2, 1], 8, range(2, 4))
        signal.raise_signal(signal.SIGINT)  # A handler that C code has replaced is invisible to getsignal.
    finally:
        signal.signal(signal.SIGINT, previous)
    assert interrupts == [signal.SIGINT]
    assert signal.getsignal(signal.SIGTERM) is sigterm_handler
