"""`check` does what its help says: it imports plug-ins, and neither simulates nor trains."""

import pytest
from typer.testing import CliRunner

import dispatchlab
from dispatchlab.cli import app
from dispatchlab.scenarios import service_builder

PLUGIN = """
from pathlib import Path

Path(__file__).with_name("imported").touch()

class Agent:
    def __init__(self, limit: int = 1):
        raise AssertionError("constructed")

    def decide(self, view): ...
"""


def build_scenario(service, predictors, generate=None, **section):
    demand = {"generate": {"requests": 30, **(generate or {})}}
    return {
        "network": {"city": {"size_km": 2}},
        "predictors": predictors,
        service: {"demand": demand, "fleet": {"size": 3}, **section},
    }


@pytest.mark.parametrize(
    "scenario",
    [
        build_scenario("rides", {"eta": "gbdt"}),
        build_scenario("rides", {}, policy="value"),
        build_scenario("rides", {}, policy="broadcast", drivers="on"),
        build_scenario("rides", {"destination": "bayes"}, {"people": 20}),
        build_scenario("meals", {"delivery_time": "xgboost"}),
        build_scenario("freight", {}, policy="push-id3"),
    ],
)
def test_check_trains_no_model(scenario, monkeypatch):
    monkeypatch.setattr(service_builder, "load_or_build_arrays", None)
    monkeypatch.setattr(service_builder, "Simulation", None)
    assert dispatchlab.check(scenario | {"variants": {"a": {}, "b": {"seed": 1}}}).variants == ("a", "b")


def test_check_validates_model_directory_with_untrained_policy(tmp_path):
    with pytest.raises(dispatchlab.InputError, match="not a model directory"):
        dispatchlab.check(build_scenario("rides", {"eta": str(tmp_path)}, policy="value"))


def test_check_imports_plugin_as_its_help_says(tmp_path):
    (tmp_path / "agent.py").write_text(PLUGIN)
    scenario = build_scenario("rides", {"eta": "gbdt"}, policy=f"{tmp_path}/agent.py:Agent")
    dispatchlab.check(scenario)
    assert (tmp_path / "imported").exists()
    with pytest.raises(dispatchlab.InputError, match="limit"):
        dispatchlab.check(scenario, overrides={"rides.policy.limit": "many"})
    assert "runs its top-level code" in " ".join(CliRunner().invoke(app, ["check", "--help"]).output.split())
