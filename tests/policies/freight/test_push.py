"""Push policies: offer lists, shippers, truck records and the decision trees that rank trucks."""

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab import Decisions, InputError
from dispatchlab.predictors.id3.paper import list_combinations, paper_tree
from dispatchlab.scenarios.runner import create_builder
from dispatchlab.scenarios.scenario_file import ScenarioFile
from tests.support import freight_factory, simulation_factory
from tests.support.freight_factory import HOUR_S, run_scenario

ALWAYS_HIRE = {"shippers.fussiness": -50}
NEVER_HIRE = {"shippers.fussiness": 50}
SMALL_TRIAL = {"network.city.size_km": 2, "traffic": "none"}


def simulate_scenario(scenario, overrides=None, replication=None):
    builder = create_builder(ScenarioFile.open(scenario).apply_overrides(overrides or {}).validate())
    return builder.simulate(builder.build_inputs(replication))


def get_push_metrics(run):
    return [
        run.metrics["freight"][name]
        for name in ("trucks_pushed", "trucks_hired", "push_take_rate", "fill_rate")
    ]


def test_nearest_trucks_are_pushed_and_requested_count_is_hired():
    run = run_scenario([(30, 0, 9)], range(9), "push-eligible", trucks_wanted=2, overrides=ALWAYS_HIRE)
    assert get_push_metrics(run) == [4, 2, 0.5, 1]
    assert set(run.jobs["vehicle_id"]) < {0, 1, 2, 3}
    assert run.metrics["freight"]["time_to_fill_mean_s"] == 570


def test_shipper_cancels_after_max_lists_of_distinct_trucks():
    scenario = freight_factory.make_scenario([(0, 0, 9)], range(9), "push-eligible")
    log = simulate_scenario(scenario, freight_factory.prefix_overrides(NEVER_HIRE | {"shippers.lists": 3}))
    assert log.inputs.fleet.ids[log.records.pushes["truck"]].tolist() == [0, 1, 2, 3, 4, 5]
    assert log.build_job_table()[["status", "reason"]].values.tolist() == [
        ["cancelled", "the shipper gave up on the trucks pushed"]
    ]


def test_shipper_reads_only_start_of_long_list():
    policy = {"name": "push-eligible", "list_per_truck": 9}
    run = run_scenario([(0, 0, 9)], range(9), policy, overrides=ALWAYS_HIRE | {"shippers.reads": 1})
    assert get_push_metrics(run) == [9, 1, 1 / 9, 1]
    assert run.jobs["vehicle_id"][0] == 0


def test_only_trucks_that_arrive_in_time_are_pushed():
    run = run_scenario(
        [(0, 0, 9)],
        [1, 2, 3],
        "push-eligible",
        pickup_by_time=simulation_factory.to_timestamp([750]),
        overrides=ALWAYS_HIRE,
    )
    assert get_push_metrics(run) == [1, 1, 1, 1]


@pytest.mark.parametrize(("due_s", "pushed"), [(1750, 1), (1000, 2)])
def test_late_truck_is_pushed_only_if_all_are_late(due_s, pushed):
    run = run_scenario(
        [(0, 0, 9)],
        [1, 2],
        "push-eligible",
        promised_time=simulation_factory.to_timestamp([due_s]),
        overrides=ALWAYS_HIRE,
    )
    assert get_push_metrics(run)[:2] == [pushed, 1]


def test_busy_truck_is_pushed_for_return_load():
    run = run_scenario([(0, 0, 9), (600, 9, 0)], [0], "push-eligible", overrides=ALWAYS_HIRE)
    assert list(run.jobs["assigned_s"]) == [0, 600]
    assert run.metrics["freight"]["empty_km_share"] == 0


class OfferFirstTruck:
    every = 600

    def decide(self, view):
        return Decisions(offers=[(0, job) for job in view.open_jobs if view.may_take(0, job)])


def test_truck_on_two_lists_is_hired_once():
    run = run_scenario(
        [(0, 0, 9), (0, 1, 8)],
        [0],
        f"{__name__}:OfferFirstTruck",
        overrides=ALWAYS_HIRE | {"shippers.lists": 1},
    )
    assert get_push_metrics(run) == [2, 1, 0.5, 0.5]


def test_deliveries_update_records_and_lateness_lowers_rating():
    loads = [(3 * HOUR_S * index, 9 * (index % 2), 9 * (1 - index % 2)) for index in range(7)]
    on_time, late = (
        simulate_scenario(
            freight_factory.make_scenario(loads, [0], "push-eligible", **due),
            freight_factory.prefix_overrides(ALWAYS_HIRE),
        ).records.pushes
        for due in ({}, {"promised_time": simulation_factory.to_timestamp([load[0] for load in loads])})
    )
    assert (on_time[["waybill_count", "lane_trips"]].diff().dropna() == 1).all(axis=None)
    assert list(on_time["return_trip"]) == ["no", "yes"] * 3 + ["no"]
    assert late["mean_stars"].iloc[-1] < on_time["mean_stars"].iloc[-1] - 0.1


def test_hire_rate_rises_with_record_but_is_not_deterministic():
    overrides = SMALL_TRIAL | {"freight.policy.name": "push-eligible", "freight.demand.generate.requests": 20}
    pushes = pd.concat(
        simulate_scenario("push-city", overrides, replication).records.pushes for replication in range(5)
    )
    for column, order in (
        ("stars", ["3 or fewer", "4", "5"]),
        ("familiarity", ["unfamiliar", "somewhat", "familiar"]),
    ):
        assert pushes.groupby(column)["hired"].mean()[order].is_monotonic_increasing
    groups = pushes.groupby(list(list_combinations()))["hired"].agg(["mean", "size"]).query("size >= 30")
    assert groups["mean"].between(0.1, 0.9).mean() > 0.6
    assert (paper_tree().predict(pushes) == pushes["hired"]).mean() < 0.75


def test_paper_tree_pushes_only_positives_and_saved_copy_matches(tmp_path):
    rows = list_combinations()
    rows["push"] = np.array(["no", "yes"])[paper_tree().predict(rows)]
    dispatchlab.train("truck-push", rows, out=tmp_path / "model", label="push", prune=False, report=False)
    paper, saved = (
        simulate_scenario(
            "push-city", SMALL_TRIAL | {"predictors.truck_push": tree, "freight.policy.top_up": False}
        ).records.pushes
        for tree in ("paper", tmp_path / "model")
    )
    assert len(paper) == 100
    assert paper_tree().predict(paper).all()
    pd.testing.assert_frame_equal(paper, saved)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (
            {"colour": ["red", "blue"], "push": ["yes", "no"]},
            "splits on 'colour', and trucks have no such record",
        ),
        ({"waybills": ["lots", "few"], "push": ["yes", "no"]}, "values besides many, medium, few"),
        ({"waybills": ["many", "few"], "push": ["A", "B"]}, "Label its rows yes or no"),
    ],
)
def test_incompatible_tree_is_rejected(tmp_path, columns, message):
    rows = pd.concat([pd.DataFrame(columns)] * 6)
    dispatchlab.train("truck-push", rows, out=tmp_path / "model", label="push", report=False)
    with pytest.raises(InputError, match=message):
        run_scenario([(0, 0, 9)], [0], "push-id3", overrides={"predictors.truck_push": tmp_path / "model"})


@pytest.mark.parametrize(
    ("trial", "smaller"), [("push-city", SMALL_TRIAL), ("push-intercity", {"traffic": "none"})]
)
def test_trained_tree_raises_fill_rate_in_paper_trials(trial, smaller):
    study = dispatchlab.compare(trial, overrides=smaller, replications=6, workers=1)
    comparison = study.comparison.query("variant == 'push-id3'").set_index("metric")
    assert (comparison.loc[["freight.fill_rate", "freight.push_take_rate"], "difference"] > 0).all()
    assert set(study.replications["freight.loads"]) == {5}


def test_list_includes_negatives_only_with_top_up():
    def predict_pushed(top_up):
        policy = {"name": "push-id3", "list_per_truck": 30, "top_up": top_up}
        scenario = freight_factory.make_scenario([(0, 0, 9)], [0] * 30, policy)
        return list(
            paper_tree().predict(
                simulate_scenario(scenario, {"predictors.truck_push": "paper"}).records.pushes
            )
        )

    positive_count = len(predict_pushed(False))
    assert 0 < positive_count < 30
    assert predict_pushed(True) == [1] * positive_count + [0] * (30 - positive_count)


def test_tree_and_eta_model_are_trained_together():
    scenario = freight_factory.make_congested_scenario(0, "push-id3") | {
        "traffic": {},
        "predictors": {"eta": "route", "training_days": 1},
    }
    assert dispatchlab.run(scenario).metrics["freight"]["trucks_hired"] > 30


def test_freight_policy_is_rejected_for_rides():
    with pytest.raises(InputError, match="'push-eligible', which is for freight"):
        simulation_factory.run_ride_scenario(
            simulation_factory.build_line_graph(), [(0, 1, 2)], [0], "push-eligible"
        )


def test_tree_categories_and_labels_are_normalised(tmp_path):
    table = pd.DataFrame({"Familiarity": ["Familiar", "Unfamiliar"] * 3, "hired": ["1.0", "0.00"] * 3})
    dispatchlab.train("truck-push", table, label="hired", out=tmp_path / "model", report=False)
    run = freight_factory.run_scenario(
        [(0, 1, 2)], [0], "push-id3", overrides={"predictors.truck_push": tmp_path / "model"}
    )
    assert run.about["inputs"]["Tree"] == "the model in model"
