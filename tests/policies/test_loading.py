"""Policies by name, plug-ins and their settings."""

import re
import shutil
from pathlib import Path

import pytest

import dispatchlab
from dispatchlab import InputError
from dispatchlab.policies.loading import create_policy_factory, fill_defaults
from tests.support.simulation_factory import (
    POLICIES,
    build_grid_graph,
    build_line_graph,
    generate_random_trips,
    run_ride_scenario,
)

ROOT = Path(__file__).parents[2]

TUNABLE = """
from __future__ import annotations
from dispatchlab import Duration

class Tunable:
    def __init__(self, seats: int, limit: Duration = "5min", every="30s", note=None):
        self.seats, self.limit, self.every, self.note = seats, limit, every, note

    def decide(self, view):
        return None
"""


@pytest.fixture
def plugin(tmp_path):
    def write_plugin(source, name="Tunable"):
        (tmp_path / "mine.py").write_text(source)
        return f"{tmp_path / 'mine.py'}:{name}"

    return write_plugin


@pytest.mark.parametrize("name", POLICIES)
def test_copy_of_built_in_policy_gives_same_log(name, tmp_path):
    copy = shutil.copy(ROOT / f"dispatchlab/policies/{name}.py", tmp_path)
    arguments = build_grid_graph(), generate_random_trips(0, 150, nodes=100), range(0, 100, 9)
    built_in, plugged_in = (
        run_ride_scenario(*arguments, policy, max_wait="5min", overrides={"rides.rebalancing": True})
        for policy in (name, f"{copy}:{name.title()}")
    )
    assert built_in.jobs.equals(plugged_in.jobs)
    assert built_in.legs.equals(plugged_in.legs)


def test_policy_loads_from_importable_module(tmp_path, monkeypatch):
    (tmp_path / "house_rules.py").write_text(TUNABLE)
    monkeypatch.syspath_prepend(tmp_path)
    assert create_policy_factory({"name": "house_rules:Tunable", "seats": 2})().seats == 2


def test_settings_are_constructor_arguments_with_durations_in_seconds(plugin):
    policy = create_policy_factory(
        {"name": plugin(TUNABLE), "seats": 3, "limit": "2min", "every": "1min", "note": [1]}
    )()
    assert vars(policy) == {"seats": 3, "limit": 120, "every": 60, "note": [1]}


def test_defaults_accept_units_and_are_written_back(plugin):
    choice = fill_defaults({"name": plugin(TUNABLE), "seats": 3}, "test", "policy")
    assert (choice["limit"], choice["every"]) == ("5min", "30s")
    assert vars(create_policy_factory(choice)()) == {"seats": 3, "limit": 300, "every": 30, "note": None}


def test_edited_policy_file_is_reloaded(plugin):
    for minutes in (5, 6):
        name = plugin(TUNABLE.replace("5min", f"{minutes}min"))
        assert create_policy_factory({"name": name, "seats": 1})().limit == 60 * minutes


def test_identical_plugins_in_two_directories_keep_their_own_paths(tmp_path):
    for path in (tmp_path / "north/mine.py", tmp_path / "south/mine.py"):
        path.parent.mkdir()
        path.write_text("class Mine:\n    file = __file__\n    def decide(self, view): pass\n")
        assert create_policy_factory({"name": f"{path}:Mine"})().file == str(path)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"name": "neerest"}, "rides.policy.name is 'neerest'. Did you mean 'nearest'?"),
        ({"name": "no_such_module:Mine"}, "No module named 'no_such_module'"),
        ({"name": ".mine:Mine"}, "Name your own as my_file.py:MyPolicy."),
        ({"name": "no_such_file.py:Mine"}, "no_such_file.py"),
        ({"name": "dispatchlab.policies.pool:Poll"}, "with a decide method. Did you mean 'Pool'?"),
        ({"name": "batch", "evry": "5s"}, "unknown key 'rides.policy.evry'. Did you mean 'every'?"),
        ({"name": "batch", "every": 5}, "rides.policy.every is 5: write a duration"),
        ({"name": "pool", "wait_weight": -1}, "rides.policy.wait_weight is -1: it should be greater"),
        ({"name": "nearest", "every": "5s"}, "unknown key 'rides.policy.every'. Remove it."),
    ],
)
def test_invalid_name_or_setting_raises_input_error(choice, message):
    with pytest.raises(InputError, match=re.escape(message)):
        run_ride_scenario(build_line_graph(), [(0, 1, 2)], [0], choice)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("class Tunable(:", r"cannot be loaded .*line 1"),
        ("class Tunable: pass", "no class 'Tunable' with a decide method"),
        (TUNABLE.replace("seats: int", "seats: Seats"), "'Seats' is not defined.*Import that name"),
        (TUNABLE, "'rides.policy.seats' is missing"),
    ],
)
def test_invalid_plugin_raises_input_error(plugin, source, message):
    with pytest.raises(InputError, match=message):
        run_ride_scenario(build_line_graph(), [(0, 1, 2)], [0], plugin(source))


def test_example_policy_respects_max_drive():
    run = dispatchlab.run(ROOT / "examples/close_by.yaml", overrides={"traffic": "none"})
    assert run.metrics["rides"]["served_share"] > 0.9
    assert run.metrics["rides"]["broken_promises"] == 0
    assert 200 < (run.jobs["pickup_s"] - run.jobs["assigned_s"]).max() <= 240 + 1e-6


def test_docs_match_example_files():
    page = (ROOT / "docs/policies.md").read_text(encoding="utf-8")
    assert f"```python\n{(ROOT / 'examples/close_by.py').read_text()}```" in page
    assert (ROOT / "examples/close_by.yaml").read_text().splitlines()[-1] in page
