"""Every key of the schema either changes a small run, or is refused where it does not apply."""

import fnmatch
from typing import get_args, get_origin
from unittest.mock import Mock

import pandas as pd
import pytest
from pydantic import BaseModel

import dispatchlab
from dispatchlab import InputError
from dispatchlab.inputs import networks
from dispatchlab.policies.bundling import policy as bundle
from dispatchlab.policies.freight import consolidate
from dispatchlab.policies.loading import BUILT_IN, get_settings_model
from dispatchlab.roads import building
from dispatchlab.roads.city import CityPlan
from dispatchlab.runtime.cache import compute_digest
from dispatchlab.scenarios.applicability_rules import RULES
from dispatchlab.scenarios.fingerprints import compute_fingerprint
from dispatchlab.scenarios.runner import create_builder, create_runner
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.scenarios.schema import SERVICES, Scenario
from dispatchlab.studies.compare import plan_comparison
from tests.support.scenario_factory import hash_outcome, make_scenario
from tests.support.setting_effect_cases import EFFECT_CASES, LOG, STUDY_CASES, use_policy
from tests.support.setting_refusal_cases import REFUSAL_CASES, STUDY_REFUSAL_CASES


def walk_keys(annotation, key=""):
    """Yield each leaf key of `annotation`. A list's item is `0`, and a free name in a map is `a`."""
    arguments = get_args(annotation)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield from walk_keys(field.annotation, f"{key}.{name}".lstrip("."))
    elif key == "predictors.plugins":
        yield from (f"{key}.{kind}" for kind in get_args(arguments[0]))
    elif inner := next(filter(contains_model, arguments), None):
        yield from walk_keys(inner, key + {tuple: ".0", dict: ".a"}.get(get_origin(annotation), ""))
    else:
        yield key


def contains_model(annotation):
    is_model = isinstance(annotation, type) and issubclass(annotation, BaseModel)
    return is_model or any(map(contains_model, get_args(annotation)))


POLICY_KEYS = [f"policy.{name}.{key}" for name in BUILT_IN for key in get_settings_model(name).model_fields]
KEYS = [*walk_keys(Scenario), *POLICY_KEYS]
STUDY_KEYS = [key for key in KEYS if key.startswith("study.")]
INSTANCE_KEYS = [key for key in KEYS if ".instance." in key]
SKIPPED_SHARE_KEYS = [f"{service}.demand.max_skipped_share" for service in SERVICES]
ALWAYS_REFUSED_KEYS = [
    "freight.demand.history",
    "freight.demand.party_size",
    "freight.demand.jitter_m",
    "freight.demand.speed_factor",
    "rides.fleet.reload_time",
]
# These say how a file is read. test_applicability.py and test_derived_defaults.py test the last three.
FILE_KEYS = ["format", "variants", "unused", "derived"]
SOLVER_KEYS = {
    "policy.bundle.solver": ("meals", bundle),
    "policy.consolidate.solver": ("freight", consolidate),
}
OTHER_KEYS = {
    *STUDY_KEYS,
    *INSTANCE_KEYS,
    *SKIPPED_SHARE_KEYS,
    *ALWAYS_REFUSED_KEYS,
    *FILE_KEYS,
    *SOLVER_KEYS,
    "currency",  # Only reports use it.
}
RUN_KEYS = [key for key in KEYS if key not in OTHER_KEYS]
CONTEXTS = REFUSAL_CASES | STUDY_REFUSAL_CASES


def expand_refusals(cases):
    return [
        (context_name, service, key)
        for context_name, (services, _, patterns) in cases.items()
        for service in services
        for pattern in patterns.replace("SERVICE", service).split()
        for key in fnmatch.filter(KEYS, pattern) or [pattern]
    ]


_baseline_hashes = {}


@pytest.fixture(autouse=True)
def generate_places(monkeypatch):
    """Replace the download of `network.place` by a generated city that depends on its name."""

    def load_streets(source):
        return building.load_streets(CityPlan(2.0, len(source)) if isinstance(source, str) else source)

    monkeypatch.setattr(networks, "load_streets", load_streets)


def find_case(key):
    """Return the service that `key` is tried in, the key to override, and its Case."""
    first, _, rest = key.partition(".")
    if first in SERVICES:
        case = EFFECT_CASES.get(key) or EFFECT_CASES[f"SERVICE.{rest}"]
        return first, key.removesuffix(".shared_with"), case
    case = EFFECT_CASES[key]
    if first == "policy":
        return case.service, f"{case.service}.policy.{key.rpartition('.')[2]}", case
    return case.service, key, case


def hash_baseline(file):
    scenario = file.validate()
    if (cache_key := compute_fingerprint(scenario)) not in _baseline_hashes:
        _baseline_hashes[cache_key] = hash_outcome(scenario)
    return _baseline_hashes[cache_key]


@pytest.mark.parametrize("key", RUN_KEYS)
def test_changed_value_changes_run(key):
    service, overridden_key, case = find_case(key)
    file = make_scenario(service, case.context)
    assert hash_outcome(file.apply_overrides({overridden_key: case.value}).validate()) != hash_baseline(file)


@pytest.mark.parametrize("key", SKIPPED_SHARE_KEYS)
def test_skipped_share_limit_stops_run(key):
    service, _, case = find_case(key)
    file = make_scenario(service, case.context)
    create_runner(file.validate())
    with pytest.raises(InputError, match="1 of 31 rows"):
        create_runner(file.apply_overrides({key: case.value}).validate())


@pytest.mark.parametrize("key", SOLVER_KEYS)
def test_solver_key_reaches_route_planner(key, monkeypatch):
    """The solvers find the same optimum for most routes of a small run, so its log cannot show these keys."""
    service, module = SOLVER_KEYS[key]
    planner_spy = Mock(wraps=module.Planner)
    monkeypatch.setattr(module, "Planner", planner_spy)
    hash_outcome(make_scenario(service, use_policy(key.split(".")[1], solver="dp")).validate())
    assert planner_spy.call_args.args[0].solver == "dp"


@pytest.mark.parametrize("key", ALWAYS_REFUSED_KEYS)
def test_key_that_service_inherits_without_use_is_refused(key):
    with pytest.raises(InputError, match=key.rpartition(".")[2]):
        make_scenario(key.partition(".")[0], LOG | {key: find_case(key)[2].value}).validate()


@pytest.mark.parametrize(("context_name", "service", "key"), expand_refusals(REFUSAL_CASES))
def test_inapplicable_key_is_refused(context_name, service, key):
    file = make_scenario(service, REFUSAL_CASES[context_name][1])
    with pytest.raises(
        InputError, match=rf"{key.removesuffix('.every').removesuffix('.zones')}\S* is .*no effect"
    ):
        file.apply_overrides({key: find_refused_value(key)}).validate()


@pytest.mark.parametrize(("context_name", "service", "key"), expand_refusals(STUDY_REFUSAL_CASES))
def test_comparison_of_inapplicable_key_is_refused(context_name, service, key):
    variants = {"baseline": {}, "changed": {key: find_refused_value(key)}}
    with pytest.raises(InputError, match=f"variant 'changed': {key} is .*no effect"):
        plan_comparison(make_scenario(service, CONTEXTS[context_name][1] | {"variants": variants}))


@pytest.mark.parametrize("context_name", CONTEXTS)
def test_refused_keys_would_not_change_run(context_name):
    services, context, _ = CONTEXTS[context_name]
    refusals = expand_refusals({context_name: CONTEXTS[context_name]})
    for service in services:
        file = make_scenario(service, context)
        overrides = {
            key: find_refused_value(key) for _, own_service, key in refusals if own_service == service
        }
        # Applicability is checked by the study that a variant belongs to, and here there is none.
        unchecked = file.apply_overrides(overrides, "variant").validate()
        assert hash_outcome(unchecked) == hash_baseline(file)


def find_refused_value(key):
    """Return a valid value for `key` that differs from its default."""
    return {"predictors.truck_push": "paper"}.get(key) or find_case(key)[2].value


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.keys)
def test_rule_names_existing_keys(rule):
    keys = [*KEYS, *(f"SERVICE.{key.partition('.')[2]}" for key in KEYS if key.startswith(SERVICES))]
    for pattern in rule.keys.split():
        assert fnmatch.filter(keys, pattern) or fnmatch.filter(keys, f"{pattern}.*"), pattern


@pytest.mark.parametrize("service", ["meals", "freight"])
def test_instance_keys_choose_instance(service, shared):
    assert {key for key in INSTANCE_KEYS if key.startswith(service)} == {
        f"{service}.instance.format",
        f"{service}.instance.path",
    }
    instance_format, parent, names = {
        "meals": ("grubhub", "meals/grubhub", ("1o50t100s1p100", "0o50t100s1p100")),
        "freight": ("huawei", "freight/huawei", ("instance_1", "instance_17")),
    }[service]
    files = [
        ScenarioFile.open(
            {service: {"instance": {"format": instance_format, "path": shared / "data" / parent / name}}}
        )
        for name in names
    ]
    request_times = [
        create_builder(file.validate()).build_inputs().jobs["requested_s"].tolist() for file in files
    ]
    assert request_times[0] != request_times[1]
    with pytest.raises(InputError, match=f"should be '{instance_format}'"):
        files[0].apply_overrides({f"{service}.instance.format": "other"}).validate()
    for key, value in {
        "network.circuity": 2,
        "traffic.drivers": 0,
        "predictors.delivery_time": "oracle",
    }.items():
        with pytest.raises(InputError, match=f"{key} is .*no effect"):
            files[0].apply_overrides({key: value}).validate()


def hash_study(command, settings):
    """Return a hash of the result of the study `command`, with `settings` as overrides of `study`."""
    variants = {"nearest": {}, "batch": {"rides.policy": "batch"}} if command == "compare" else {}
    context = {
        "rides.rebalancing": "off",
        "rides.demand.generate.requests": 12,
        "network.city.size_km": 2,
    }
    values = make_scenario(
        "rides", context | {"study.replications": 2, "variants": variants} | settings
    ).values
    result = getattr(dispatchlab, command)(values, workers=1)
    tables = [part.to_csv() for part in vars(result).values() if isinstance(part, pd.DataFrame)]
    return compute_digest(*tables, repr(result.about["headlines"]))


@pytest.mark.parametrize("key", STUDY_KEYS)
def test_changed_study_key_changes_result(key):
    command, value, context = STUDY_CASES[key]
    if (cache_key := repr((command, context))) not in _baseline_hashes:
        _baseline_hashes[cache_key] = hash_study(command, context)
    assert hash_study(command, context | {key: value}) != _baseline_hashes[cache_key]
