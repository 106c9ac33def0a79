"""Which scenarios, variants and sweeps are refused for a key that has no effect, and which still run."""

from pathlib import Path

import pytest
from ruamel.yaml import YAML

import dispatchlab
from dispatchlab import InputError
from dispatchlab.scenarios import scenario_file
from dispatchlab.scenarios.scenario_file import ScenarioFile, parse_override
from dispatchlab.studies.applicability import check_study_settings
from dispatchlab.studies.compare import plan_comparison
from dispatchlab.studies.sweep import plan_sweep
from tests.support.scenario_factory import make_scenario

SCENARIO_PATHS = [
    *sorted((Path(scenario_file.__file__).parent / "builtin").glob("*.yaml")),
    *sorted((Path(__file__).parents[2] / "examples").glob("*.yaml")),
]
RESERVE = {"meals.reserve.size": 4}
OVERLOAD_VARIANTS = {"variants": {"off": {}, "on": {"meals.overload": "on"}}}


@pytest.mark.parametrize("path", SCENARIO_PATHS, ids=lambda path: path.stem)
def test_shipped_scenario_and_its_variants_are_accepted(path):
    file = ScenarioFile.open(path)
    overrides = file.validate().variants
    scenarios = {name: file.apply_overrides(keys, name).validate() for name, keys in overrides.items()}
    check_study_settings(file, overrides, scenarios, {}, is_sweep=False)
    assert all(scenario.services == file.validate().services for scenario in scenarios.values())


def test_refusal_names_option_reason_and_remedy():
    with pytest.raises(InputError) as raised:
        make_scenario("meals").apply_overrides(dict([parse_override("meals.reserve.size=4")])).validate()
    assert str(raised.value) == (
        "--set meals.reserve.size: meals.reserve.size is 4, but has no effect, because only overload control "
        "uses it. Set meals.overload.call_in, or remove meals.reserve.size."
    )


def test_default_value_is_accepted():
    overrides = {"network.circuity": 1, "meals.reserve": {"size": 0, "notice": "600s"}}
    assert make_scenario("meals", overrides).validate().meals.reserve.notice == 600


@pytest.mark.parametrize("study", [OVERLOAD_VARIANTS, {"study.vary": {"meals.overload": ["off", "on"]}}])
def test_key_that_only_study_uses_runs_and_reruns(study, tmp_path):
    first = dispatchlab.run(make_scenario("meals", RESERVE | study).values, out=tmp_path, report=False)
    path = tmp_path / "scenario.yaml"
    assert dispatchlab.run(path).jobs.equals(first.jobs)
    assert dispatchlab.run(path, overrides={"meals.overload": "on"}).metrics["meals"]["called_in"] > 0
    with pytest.raises(InputError, match=r"meals\.reserve\.size is 5"):
        dispatchlab.run(path, overrides={"meals.reserve.size": 5})


def test_unused_key_written_by_first_release_is_accepted(shared):
    path = shared / "released/0.1.0/results/run/scenario.yaml"
    values = YAML(typ="safe").load(path.read_text(encoding="utf-8"))
    values["meals"]["reserve"]["size"] = 60
    assert ScenarioFile.open(values).validate().meals.reserve.size == 60
    with pytest.raises(InputError, match=r"network\.circuity"):
        ScenarioFile.open(values).apply_overrides({"network.circuity": 2}).validate()


def test_override_may_make_key_of_file_inapplicable():
    file = make_scenario("freight", {"freight.shippers.lists": 1})
    assert file.apply_overrides({"freight.policy": "lane"}).validate().freight.shippers.lists == 1


def test_plugin_policy_may_use_reserve():
    policy = {"name": "dispatchlab.policies.nearest:Nearest"}
    assert make_scenario("meals", RESERVE | {"meals.policy": policy}).validate().meals.reserve.size == 4


@pytest.mark.parametrize(
    ("variant", "expected_key"),
    [
        ({"network.circuity": 2}, "network.circuity"),
        ({"meals.reserve.size": 9, "meals.fleet.size": 3}, "meals.reserve.size"),
        ({"meals.reserve.size": 0}, "meals.reserve.size"),
        ({"study.replications": 3}, "study.replications"),
    ],
)
def test_variant_with_no_effect_is_refused(variant, expected_key):
    file = make_scenario("meals", RESERVE | OVERLOAD_VARIANTS | {"variants.changed": variant})
    for command in (dispatchlab.compare, dispatchlab.check):
        with pytest.raises(InputError, match=f"{expected_key}.*no effect"):
            command(file.values)


def test_identical_variants_are_accepted():
    file = make_scenario("meals", RESERVE | OVERLOAD_VARIANTS | {"variants.again": {}})
    assert list(plan_comparison(file).runners) == ["off", "on", "again"]


@pytest.mark.parametrize(
    "vary",
    [
        {"meals.reserve.size": [0, 5]},
        {"meals.overload": ["off", "on"]},
        {"meals.fleet.size": [3, 4], "network.circuity": [1, 2]},
        {"predictors.training_days": [1, 2]},
    ],
)
def test_sweep_of_key_with_no_effect_is_refused(vary):
    with pytest.raises(InputError, match=f"{list(vary)[-1]} is .*no effect"):
        plan_sweep(make_scenario("meals", {"study.vary": vary}))


@pytest.mark.parametrize(
    ("service", "vary"),
    [
        ("meals", {"meals.overload": ["off", "on"], "meals.reserve.size": [0, 5]}),
        ("rides", {"rides.riders.max_wait": ["10min", "30min", "40min", "none"]}),
        ("rides", {"rides.riders.max_delay": ["2min", "5min", "30min", "40min"]}),
    ],
)
def test_sweep_of_key_that_applies_at_some_point_is_accepted(service, vary):
    assert len(plan_sweep(make_scenario(service, {"study.vary": vary})).runners) == 4


@pytest.mark.parametrize("setting", [{"study.max_replications": 5}, {"study.switch_every": "5min"}])
def test_study_key_without_its_prerequisite_is_refused(setting):
    with pytest.raises(InputError, match="no effect without"):
        plan_comparison(make_scenario("meals", RESERVE | OVERLOAD_VARIANTS | setting))
