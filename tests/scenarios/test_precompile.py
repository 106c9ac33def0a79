"""Compilation in background processes during a first run."""

import itertools
from unittest.mock import MagicMock

import pytest

from dispatchlab.runtime.compiled import kernel
from dispatchlab.scenarios import precompile
from dispatchlab.scenarios.scenario_file import ScenarioFile


@pytest.mark.parametrize(
    ("core_count", "expected"),
    [
        (1, []),
        (2, [["meals=bundle", "freight=push-id3", "rides=pool"]]),
        (8, [["meals=bundle"], ["freight=push-id3"], ["rides=pool"]]),
    ],
)
def test_first_cache_miss_starts_processes_that_end_with_block(core_count, expected, tmp_path, monkeypatch):
    popen = MagicMock()
    monkeypatch.setenv("DISPATCHLAB_CACHE", str(tmp_path))
    monkeypatch.setattr(precompile, "_start_counter", itertools.count())
    monkeypatch.setattr(precompile, "subprocess", MagicMock(Popen=popen))
    monkeypatch.setattr("os.process_cpu_count", lambda: core_count)
    with precompile.compile_in_background(ScenarioFile.open("demo").validate()):
        assert not popen.called
        increment = kernel(lambda value: value + 1)
        assert (increment(1), increment(0.5)) == (2, 1.5)
    assert [list(call.args[0][4:]) for call in popen.call_args_list] == expected
    assert popen.return_value.__enter__.return_value.kill.call_count == len(expected)


@pytest.mark.parametrize(("service", "policy"), [("rides", "pool"), ("meals", "bundle"), ("freight", "lane")])
def test_tiny_scenario_serves_jobs(service, policy):
    assert (precompile.simulate_tiny_scenario(service, policy)[service].jobs["dropoff_s"] > 0).any()
