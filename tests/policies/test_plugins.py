"""Plug-ins in the forms that people write: controllers, Python objects, several files, and hooks."""

import shutil
import threading
from dataclasses import dataclass, field
from datetime import timedelta

import pandas as pd
import pytest

import dispatchlab
from dispatchlab import Decisions, InputError
from dispatchlab.scenarios.runner import create_runner
from dispatchlab.studies.serialisation import SpecSerialiser
from dispatchlab.studies.trials import TrialSpec
from tests.support.scenario_factory import make_scenario
from tests.support.simulation_factory import build_line_graph, run_ride_scenario

SCENARIO = make_scenario("rides", {"rides.rebalancing": "off"}).values
STUDY_OPTIONS = {"replications": 2, "report": False}
# It uses as many vehicles as the sum of the limits in the modules that it imports.
MULTI_FILE_PLUGIN = """
import helpers
import nested.inner
lazy import colorsys
lazy from deferred import LIMIT
lazy from dispatchlab import Decisions

class Limited:
    def decide(self, view):
        from in_function import LIMIT as LAST_LIMIT

        limit = helpers.LIMIT + nested.inner.LIMIT + LIMIT + LAST_LIMIT + colorsys.rgb_to_hsv(0, 0, 0)[0]
        idle = view.idle_vehicles
        return Decisions(assignments=list(zip(idle[idle < limit], view.open_jobs)))

if __name__ == "__main__":
    import training_script
"""


@dataclass
class Limited:
    limit: int = 10
    events: list = field(default_factory=list)

    def on_run_start(self, view):
        self.events.append(("start", len(view.jobs)))

    def decide(self, view):
        idle = view.idle_vehicles
        return Decisions(assignments=list(zip(idle[idle < self.limit], view.open_jobs, strict=False)))

    def on_run_end(self, view):
        self.events.append(("end", int((view.jobs["dropoff_s"] > 0).sum())))


class SendToNode:
    def __init__(self, node: int = 9):
        self.node = node
        self.times_s = []

    def decide(self, view):
        self.times_s.append(view.now_s)
        node_index = list(view.network.node_ids).index(self.node)
        return Decisions(moves=[(vehicle, node_index) for vehicle in view.idle_vehicles])


def write_multi_file_plugin(directory, helper_limit):
    sources = {
        "agent.py": MULTI_FILE_PLUGIN,
        "helpers.py": f"LIMIT = {helper_limit}",
        "nested/inner.py": "from helpers import LIMIT",
        "deferred.py": "LIMIT = 1",
        "in_function.py": "LIMIT = 1",
        "training_script.py": "raise SystemExit",
    }
    (directory / "nested").mkdir(parents=True)
    for name, source in sources.items():
        (directory / name).write_text(source)
    return f"{directory}/agent.py:Limited"


def test_rebalancing_plugin_moves_vehicles_on_its_timer():
    overrides = {
        "rides.rebalancing": SendToNode,
        "rides.rebalancing.node": 7,
        "rides.rebalancing.every": "50s",
    }
    run = run_ride_scenario(build_line_graph(), [(0, 1, 2), (900, 7, 6)], [0], overrides=overrides)
    assert run.jobs["pickup_s"].iloc[1] == run.jobs["requested_s"].iloc[1]
    assert set(pd.Series(run.plugins[0].times_s).diff().dropna()) == {50}


def test_surge_plugin_sets_fares():
    class Double:
        def decide(self, view):
            return Decisions(terms=dispatchlab.Terms(surge=2))

    assert dispatchlab.run(SCENARIO, overrides={"rides.surge": Double}).metrics["rides"]["surge_mean"] == 2


def test_class_instance_and_name_give_same_run(tmp_path):
    policies = {"name": f"{__name__}:Limited", "limit": 3}, {"name": Limited, "limit": 3}, Limited(3)
    runs = [dispatchlab.run(SCENARIO, overrides={"rides.policy": policy}) for policy in policies]
    assert set(runs[0].jobs["vehicle_id"].dropna()) == {0, 1, 2}
    assert all(run.jobs.equals(runs[0].jobs) for run in runs)


def test_hooks_run_once_on_copy_of_instance():
    policy = Limited()
    run = dispatchlab.run(SCENARIO, overrides={"rides.policy": policy})
    assert run.plugins[0].events == [("start", 0), ("end", (run.jobs["status"] == "delivered").sum())]
    assert policy.events == []


def test_saved_scenario_refuses_to_replace_instance_by_its_class(tmp_path):
    dispatchlab.run(SCENARIO, overrides={"rides.policy": Limited(3)}, out=tmp_path, report=False)
    with pytest.raises(InputError, match=r"<instance of Limited>.*passed from Python"):
        dispatchlab.run(tmp_path / "scenario.yaml")


def test_instances_with_other_state_have_other_fingerprints():
    files = (make_scenario("rides", {"rides.policy": Limited(limit)}) for limit in (3, 3, 4))
    first, equal, other = (create_runner(file.validate()).fingerprint for file in files)
    assert first == equal != other


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"rides.policy": Limited(), "rides.policy.limit": 2}, "is an instance.*Pass the class Limited"),
        ({"rides.policy": timedelta}, "has no decide method"),
        ({"rides.policy": Limited(events=[threading.Lock()])}, "cannot be copied"),
        ({"rides.rebalancing.name": "nearest"}, "name a plug-in as my_file.py:MyClass"),
        (
            {"rides.rebalancing": {"name": SendToNode, "nod": 1}},
            "rides.rebalancing.nod'. Did you mean 'node'",
        ),
    ],
)
def test_invalid_object_raises_input_error(overrides, message):
    with pytest.raises(InputError, match=message):
        dispatchlab.run(SCENARIO, overrides=overrides)


def test_change_to_sibling_that_is_not_yet_imported_changes_fingerprint(tmp_path):
    file = make_scenario("rides", {"rides.policy": write_multi_file_plugin(tmp_path, 1)})
    before = create_runner(file.validate()).fingerprint
    (tmp_path / "in_function.py").write_text("LIMIT = 2")
    assert create_runner(file.validate()).fingerprint != before


def test_workers_need_no_files_and_keep_siblings_of_same_name_apart(tmp_path, monkeypatch):
    variants = {
        "instance 4": {"rides.policy": Limited(4)},
        "files 4": {"rides.policy": write_multi_file_plugin(tmp_path / "inputs/old", 1)},
        "class 8": {"rides.policy": {"name": Limited, "limit": 8}},
        "files 8": {"rides.policy": write_multi_file_plugin(tmp_path / "inputs/new", 3)},
    }
    serialise_spec = SpecSerialiser.serialise_spec
    monkeypatch.setattr(
        SpecSerialiser,
        "serialise_spec",
        lambda serialiser: shutil.rmtree(tmp_path / "inputs") or serialise_spec(serialiser),
    )
    study = dispatchlab.compare(
        SCENARIO | {"variants": variants}, workers=2, out=tmp_path / "out", **STUDY_OPTIONS
    )
    distances_km = study.replications.groupby("variant")["rides.vehicle_km"].sum()
    assert (
        distances_km["instance 4"]
        == distances_km["files 4"]
        < distances_km["class 8"]
        == distances_km["files 8"]
    )


def test_added_variant_is_sent_without_shared_inputs():
    runners = {"first": create_runner(make_scenario("rides").validate())}
    serialiser = SpecSerialiser(TrialSpec(runners, "rides", ()))
    full_size = len(serialiser.serialise_spec())
    runners["added"] = create_runner(
        make_scenario("rides", {"rides.fleet.size": 3}).validate(), runners.values()
    )
    assert serialiser.serialise_variant("first") is None
    assert len(serialiser.serialise_variant("added")) < full_size / 4
