"""Comparison studies: intervals, verdicts, breakdowns and live tests."""

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab import InputError
from tests.support.city_scenario import POLICIES, build_city_scenario
from tests.support.simulation_factory import NO_LIMITS, build_line_graph, build_roster_table, build_trip_log


def run_comparison(scenario, replications=4, **options):
    return dispatchlab.compare(scenario, replications=replications, workers=1, report=False, **options)


def get_metric_rows(study, metric):
    return study.comparison[study.comparison["metric"] == f"rides.{metric}"].set_index("variant")


def test_manhattan_comparison_writes_paired_differences(shared, tmp_path):
    run_comparison(shared / "scenarios/manhattan-ab.yaml", 3, out=tmp_path)
    comparison, replications = (
        pd.read_csv(tmp_path / f"{name}.csv") for name in ("comparison", "replications")
    )
    columns = ["variant", "metric", "baseline_mean", "mean", "difference", "ci_low", "ci_high"]
    assert list(comparison.columns[:7]) == columns
    assert list(replications.columns[:2]) == ["variant", "replication"]
    assert (comparison.loc[comparison["variant"] == "nearest-again", columns[4:]] == 0).all(axis=None)
    waits = replications.pivot(index="replication", columns="variant", values="rides.wait_mean_s")
    assert waits["nearest"].is_unique
    pool = comparison.set_index(["variant", "metric"]).loc["pool", "rides.wait_mean_s"]
    assert pool["difference"] == pytest.approx((waits["pool"] - waits["nearest"]).mean())
    assert replications.groupby("replication")["rides.jobs"].nunique().eq(1).all()


def test_redrawn_demand_metrics_match_replayed_log(shared):
    file = shared / "scenarios/manhattan-hour.yaml"
    overrides = {"rides.fleet.size": 1200}
    runs = (dispatchlab.run(file, overrides=overrides, seed=seed).metrics["rides"] for seed in range(4))
    replayed = pd.DataFrame(runs).mean()
    redrawn = dispatchlab.sweep(file, {"rides.fleet.size": [1200]}, replications=4, workers=1).replications
    for metric, tolerance in {"served_share": 0.015, "wait_mean_s": 0.06, "pooled_share": 0.03}.items():
        assert redrawn[f"rides.{metric}"].mean() == pytest.approx(replayed[metric], rel=tolerance)


def test_intervals_have_95_percent_joint_coverage():
    """Every rider who does not cancel is served, so the served share falls by the share who do."""
    shares = {"few": 0.1, "more": 0.3, "most": 0.6}
    trips = build_trip_log([(60 * minute, 0, 1) for minute in range(40)])
    scenario = {
        "network": {"file": build_line_graph(2), "speed_kph": 36},
        "traffic": "none",
        "rides": {
            "demand": {"file": trips, "jitter_m": 0},
            "fleet": {"file": build_roster_table([1] * 12)},
            "riders": {**NO_LIMITS, "cancel_within": "0s"},
            "rebalancing": False,
        },
        "variants": {name: {"rides.riders.cancel_share": share} for name, share in shares.items()},
    }
    expected = np.array([-0.2, -0.5])
    covered = []
    for seed in range(200):
        differences = get_metric_rows(run_comparison(scenario, 3, seed=seed), "served_share")
        covered.append(((differences["ci_low"] <= expected) & (expected <= differences["ci_high"])).all())
    assert 0.92 <= np.mean(covered) <= 0.98


def test_pairing_narrows_intervals():
    variants = {"base": {}, "paired": {"rides.fleet.size": 17}, "apart": {"rides.fleet.size": 17, "seed": 1}}
    differences = get_metric_rows(run_comparison(build_city_scenario(**variants), 20), "served_share")
    assert differences.loc["apart", "sd"] > 1.5 * differences.loc["paired", "sd"]
    assert differences.loc["paired", "pairing_gain"] > 1.5 > differences.loc["apart", "pairing_gain"]


def test_verdicts_follow_primary_metric():
    study = run_comparison(
        build_city_scenario(base={}, same={}, more={"rides.fleet.size": 30}, fewer={"rides.fleet.size": 8})
    )
    assert list(study.verdicts["verdict"]) == ["not shown", "better", "worse"]
    assert repr(study).startswith(
        "Against base (fleet size 16), more is better; fewer is worse; same is not shown to differ."
    )


@pytest.mark.parametrize(("guardrails", "verdict"), [(None, "worse"), ({"served_share": "90%"}, "better")])
def test_shortening_waits_by_rejecting_riders_violates_guardrail(guardrails, verdict):
    scenario = build_city_scenario(base={}, picky={"rides.riders.max_wait": "1min"})
    study = run_comparison(scenario, primary="wait_mean_s", guardrails=guardrails)
    assert get_metric_rows(study, "wait_mean_s").loc["picky", "change"] == "better"
    assert study.verdicts["verdict"][0] == verdict


def test_replications_are_added_until_precision_is_reached():
    study = run_comparison(
        build_city_scenario(**POLICIES),
        3,
        primary="wait_mean_s",
        precision="5s",
        overrides={"traffic": "none"},
    )
    differences = get_metric_rows(study, "wait_mean_s").loc["pool"]
    assert study.about["replications"] > 3
    assert 3.5 < differences["ci_high"] - differences["difference"] <= 5


def test_unreached_precision_is_reported():
    study = run_comparison(
        build_city_scenario(**POLICIES), 2, precision=1e-9, overrides={"study.max_replications": 5}
    )
    assert (study.about["replications"], study.about["precise"]) == (5, False)


def test_breakdown_identifies_worse_hours():
    short_shift = {"rides.fleet.shifts": [{"start": "05:00", "end": "09:00"}]}
    study = run_comparison(build_city_scenario(base={}, short=short_shift), 6)
    served = study.by_hour[study.by_hour["metric"] == "rides.served_share"].set_index("hour")
    assert list(served.index) == [7, 8, 9]
    assert (served.loc[7, "difference"], served.loc[9, "mean"], served.loc[9, "change"]) == (0, 0, "worse")


def test_breakdown_identifies_worse_areas():
    trips = build_trip_log([(20 * index, *[(0, 1), (29, 28)][index % 2]) for index in range(240)])
    scenario = {
        "network": {"file": build_line_graph(30), "speed_kph": 36},
        "traffic": "none",
        "rides": {
            "demand": {"file": trips},
            "fleet": {"file": build_roster_table([0, 29] * 12)},
            "rebalancing": False,
        },
        "variants": {"both": {}, "west": {"rides.fleet.file": build_roster_table([0] * 24)}},
    }
    areas = run_comparison(scenario).by_area.query("metric == 'rides.served_share'").sort_values("lon")
    assert list(areas["mean"].iloc[[0, -1]]) == [1, 0]
    assert list(areas["change"].iloc[[0, -1]]) == ["not shown", "worse"]


REFUSE = '''
from dispatchlab import Decisions

class Refuse:
    """Takes any idle car, but refuses a share of its jobs."""

    def __init__(self, share: float = 0):
        self.share = share

    def decide(self, view):
        refused = [job for job in view.new_jobs if view.dice.uniform("refuse", job) < self.share]
        kept = [job for job in view.open_jobs if job not in refused]
        pairs = list(zip(view.idle_vehicles, kept))
        return Decisions(assignments=pairs, rejections=dict.fromkeys(refused, "no"))
'''


@pytest.fixture
def refusing(tmp_path):
    (tmp_path / "refuse.py").write_text(REFUSE)
    name = f"{tmp_path}/refuse.py:Refuse"
    return build_city_scenario(
        all={"rides.policy": name}, half={"rides.policy": {"name": name, "share": 0.5}}
    )


def test_live_tests_are_unbiased_without_interference(refusing):
    table = run_comparison(
        refusing, 12, live_test="half", primary="served_share", overrides={"rides.fleet.size": 200}
    ).live_test
    assert list(table["design"]) == ["switchback", "user-split"]
    assert list(table["true_effect"]) == pytest.approx([-0.5, -0.5], abs=0.03)
    assert list(table["bias"]) == pytest.approx([0, 0], abs=0.03)
    assert table["days_needed"].max() <= 3
    assert table.eval("days_low <= days_needed <= days_high").all()


def test_user_split_is_biased_when_arms_share_scarce_vehicles(refusing):
    """Refusing half of the riders costs little when cars are scarce, but the other arm gets the cars."""
    overrides = {"rides.fleet.size": 6, "rides.riders.max_wait": "1min"}
    table = run_comparison(
        refusing, 12, live_test="half", primary="served_share", overrides=overrides
    ).live_test
    switchback, user_split = table.itertuples()
    assert user_split.bias_high < 0
    assert abs(switchback.bias) < abs(user_split.bias)


def test_split_between_identical_policies_shows_no_effect():
    split = run_comparison(
        build_city_scenario(**POLICIES), 20, live_test="again", overrides={"rides.fleet.size": 10}
    ).live_test.iloc[1]
    assert split["ci_low"] < 0 < split["ci_high"]
    assert np.isnan(split["days_needed"])


@pytest.mark.parametrize(
    ("variants", "options", "message"),
    [
        ({"only": {}}, {}, "needs 2 or more"),
        ({"a": {}, "b": {"rides.fleet.sise": 3}}, {}, "variant 'b'.*Did you mean 'size'"),
        (POLICIES, {"primary": "wait_mean"}, "no metric 'rides.wait_mean'. Did you mean 'wait_mean_s'"),
        (POLICIES, {"replications": 1}, "study.replications is 1"),
        (POLICIES, {"precision": "fine"}, "study.precision is 'fine': write a number"),
        (POLICIES, {"live_test": "pol"}, "Did you mean 'pool'"),
        ({"a": {}, "b": {"rides.fleet.size": 3}}, {"live_test": "b"}, "more than its policy"),
        ({"a": {}, "b": {"rides.policy": "dial-a-ride"}}, {"live_test": "b"}, "'dial-a-ride' plans every"),
        (POLICIES, {"live_test": "pool", "overrides": {"study.switch_every": "5h"}}, "never switch"),
        (POLICIES, {"cluster": "tcp://127.0.0.1:1"}, "Keep one"),
    ],
)
def test_invalid_study_error_names_cause(variants, options, message):
    with pytest.raises(InputError, match=message):
        run_comparison(build_city_scenario(**variants), **options)
