"""Grubhub instances, checked by an independent implementation of their rules."""

import shutil

import pandas as pd
import pytest

import dispatchlab
from dispatchlab import Decisions, InputError, PolicyError, dropoff, pickup
from tests.support.grubhub_rule_checker import ReferenceInstance, RuleViolationError, check_rules

SMALL_INSTANCE = "1o50t100s1p100"


def run_instance(directory, policy="bundle", **options):
    meals = {"instance": {"format": "grubhub", "path": directory}, "policy": policy}
    return dispatchlab.run({"meals": meals}, **options)


@pytest.fixture(scope="module")
def instances(shared):
    return shared / "data/meals/grubhub"


@pytest.fixture(scope="module")
def small(instances):
    return ReferenceInstance.read(instances / SMALL_INSTANCE), run_instance(instances / SMALL_INSTANCE)


@pytest.mark.parametrize("size", ["o100", "o50", "r50"])
@pytest.mark.parametrize("day", "01247")
def test_bundle_satisfies_rules_on_every_instance(instances, day, size):
    directories = sorted(instances.glob(f"{day}{size}*"))
    assert len(directories) == 8
    for directory in directories:
        instance = ReferenceInstance.read(directory)
        run = run_instance(directory)
        check_rules(instance, run.jobs, run.legs)
        assert run.metrics["meals"]["cost"] == pytest.approx(instance.compute_pay(run.jobs))
        assert run.metrics["meals"]["served_share"] > 0.95


@pytest.mark.parametrize("policy", ["nearest", "batch"])
def test_simpler_policies_satisfy_rules_and_are_slower(instances, small, policy):
    instance, bundled = small
    run = run_instance(instances / SMALL_INSTANCE, policy)
    check_rules(instance, run.jobs, run.legs)
    assert run.metrics["meals"]["click_to_door_mean_s"] > bundled.metrics["meals"]["click_to_door_mean_s"]


def test_shared_scenario_runs_unchanged(shared):
    assert dispatchlab.run(shared / "scenarios/grubhub.yaml").metrics["meals"]["delivered"] == 505


@pytest.mark.parametrize(
    ("table", "column", "change_s", "rule"),
    [
        ("jobs", "requested_s", 60, "placed when"),
        ("jobs", "assigned_s", -7200, "between placement"),
        ("jobs", "pickup_s", -60, "before it is ready|takes its time"),
        ("jobs", "pickup_s", 60, "takes its time"),
        ("jobs", "pickup_s", 36_000, "off shift"),
        ("jobs", "dropoff_s", -60, "at the door"),
        ("jobs", "dropoff_s", 7200, "capped"),
        ("legs", "arrive_s", -60, "travel takes"),
    ],
)
def test_checker_rejects_corrupted_log(small, table, column, change_s, rule):
    instance, run = small
    tables = {"jobs": run.jobs.copy(), "legs": run.legs.copy()}
    tables[table].loc[20, column] += change_s
    with pytest.raises(RuleViolationError, match=rule):
        check_rules(instance, **tables)


@pytest.fixture
def tiny(tmp_path):
    """Two restaurants, 1 km apart. The courier starts 500 m from the first, and covers 100 m a minute."""
    tables = {
        "restaurants": "restaurant x y;r1 0 0;r2 1000 0",
        "orders": "order x y placement_time restaurant ready_time;o1 0 250 1 r1 12;o2 1000 300 2 r2 40",
        "couriers": "courier x y on_time off_time;c1 300 400 0 120",
    }
    for name, text in tables.items():
        (tmp_path / f"{name}.txt").write_text(text.replace(" ", "\t").replace(";", "\n"))
    rules = {"meters_per_minute": 100, "pickup service minutes": 4, "dropoff service minutes": 4}
    rules |= {"target click-to-door": 40, "maximum click-to-door": 90}
    rules |= {"pay per order": 10, "guaranteed pay per hour": 15}
    pd.DataFrame([rules]).to_csv(tmp_path / "instance_parameters.txt", sep="\t", index=False)
    return tmp_path


def test_two_orders_match_hand_calculation(tiny):
    run = run_instance(tiny)
    assert (run.jobs["pickup_s"] / 60).tolist() == [12, 40]
    assert (run.jobs["dropoff_s"] / 60).tolist() == [12 + 2 + 3 + 2, 40 + 2 + 3 + 2]
    metrics = run.metrics["meals"]
    assert (metrics["click_to_door_mean_s"], metrics["on_time_share"]) == ((18 + 45) / 2 * 60, 0.5)
    assert metrics["cost_per_job"] == 2 * 15 / 2


class TwoStorePolicy:
    every = 120

    def decide(self, view):
        return Decisions({0: [pickup(0), pickup(1), dropoff(0), dropoff(1)]}) if view.now_s == 120 else None


class LateAssignmentPolicy:
    every = 60

    def decide(self, view):
        return Decisions(assignments=[(0, 0)]) if view.now_s == 85 * 60 else None


class MoveToCustomerPolicy:
    def decide(self, view):
        return Decisions(moves=[(0, job["destination"]) for job in view.jobs])


@pytest.mark.parametrize(
    ("policy", "rule"),
    [
        (TwoStorePolicy, "in one visit"),
        (LateAssignmentPolicy, "limits"),
        (MoveToCustomerPolicy, "only to a store"),
    ],
)
def test_rule_violation_raises_policy_error(tiny, policy, rule):
    with pytest.raises(PolicyError, match=rule):
        run_instance(tiny, f"{__file__}:{policy.__name__}")


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("orders", "r2", "r9", "restaurant from restaurants.txt"),
        ("orders", "o2", "o1", "its own id"),
        ("orders", "40", "soon", "soon"),
        ("instance_parameters", "100", "0", "at least 1"),
    ],
)
def test_invalid_instance_raises_input_error(tiny, name, old, new, message):
    file = tiny / f"{name}.txt"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        run_instance(tiny)


def test_directory_with_missing_file_raises_input_error(tiny):
    shutil.move(tiny / "couriers.txt", tiny / "drivers.txt")
    with pytest.raises(InputError, match=r"no couriers\.txt"):
        run_instance(tiny)


def test_overriding_instance_key_raises_input_error(tiny):
    with pytest.raises(InputError, match=r"defines its own 'pay\.per_order'"):
        run_instance(tiny, overrides={"meals.pay.per_order": 3})


def test_study_redraws_orders_and_keeps_roster(instances):
    meals = {"instance": {"format": "grubhub", "path": instances / SMALL_INSTANCE}}
    variants = {"nearest": {"meals.policy": "nearest"}, "bundle": {}}
    study = dispatchlab.compare({"meals": meals, "variants": variants}, replications=4, workers=1)
    assert study.verdicts["verdict"].tolist() == ["better"]
    table = study.replications
    assert table["meals.jobs"].nunique() > 1
    assert set(table["meals.vehicles"]) == {len(ReferenceInstance.read(instances / SMALL_INSTANCE).couriers)}
