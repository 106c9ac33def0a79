"""Tuning, and what a sweep claims."""

import json
from datetime import timedelta
from itertools import count

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import dispatchlab
from dispatchlab import InputError
from dispatchlab.cli import app
from dispatchlab.scenarios.value_ranges import parse_range
from dispatchlab.scenarios.yaml_format import to_yaml
from dispatchlab.studies.trials import Outcome, TrialSpec
from dispatchlab.studies.tuning.space import build_search_space
from tests.support.scenario_factory import make_log, make_scenario
from tests.support.simulation_factory import build_queue_scenario, compute_erlang_c

RIDES = make_scenario("rides", {"rides.policy": "pool"}).values
SIZE = "rides.fleet.size"
WEIGHT = "rides.policy.wait_weight"
PLUGIN = """
from dispatchlab import Decisions
from limits import OFFSET

class Limited:
    def __init__(self, limit=4, share=1.0):
        self.limit = limit + OFFSET

    def decide(self, view):
        idle = view.idle_vehicles
        return Decisions(assignments=list(zip(idle[idle < self.limit], view.open_jobs)))
"""


@pytest.fixture
def replace_simulation(monkeypatch):
    """Return a function that makes each trial's metrics a formula of its `rides` section, plus noise."""

    def replace_by_formula(compute_metrics, noise=0.0):
        seeds = count()

        def run_trial(spec, trial):
            rides = spec.runners[trial.variant].scenario.rides
            values = dict.fromkeys(spec.metrics, 1.0) | {
                f"rides.{name}": value for name, value in compute_metrics(rides).items()
            }
            shared = np.random.default_rng(trial.replication).normal(size=len(values))
            own = np.random.default_rng([1, next(seeds)]).normal(size=len(values))
            factors = 1 + noise * (shared + own / 2)
            return Outcome(
                dict(zip(values, (factors * list(values.values())).tolist(), strict=True)), {}, {}, [], 0.0
            )

        monkeypatch.setattr(TrialSpec, "run", run_trial)

    return replace_by_formula


def compute_tradeoff(rides):
    """The least cost at which 90% are served is 150, with 100 vehicles and a weight of 0.5."""
    size = rides.fleet.size
    weight = rides.policy["wait_weight"]
    return {"cost": size + 100 * weight, "served_share": 0.9 * (size / 100) ** 0.2 * (2 * weight) ** 0.1}


def test_queue_gets_cheapest_fleet_that_erlang_c_allows():
    waits_s = {size: compute_erlang_c(size, 4) * 120 / (size - 4) for size in range(5, 12)}
    scenario = build_queue_scenario(12, 120, 120, 12)
    study = dispatchlab.tune(
        scenario, {SIZE: "2..30"}, minimize="cost", targets="wait_mean_s <= 30s", workers=1
    )
    expected_size = min(size for size, wait_s in waits_s.items() if wait_s <= 30)
    assert study.best["values"] == {SIZE: expected_size}
    assert study.best["feasible"] and study.best["improved"]
    wait = study.best["metrics"]["rides.wait_mean_s"]
    assert wait["ci_low"] < waits_s[expected_size] < wait["ci_high"]


def test_search_reaches_constrained_optimum_and_names_keys_that_matter(replace_simulation):
    replace_simulation(compute_tradeoff, noise=0.001)
    vary = {SIZE: "20..300", WEIGHT: "0..2", "rides.policy.delay_weight": "0..1"}
    study = dispatchlab.tune(RIDES, vary, minimize="cost", targets="served_share >= 0.9", workers=1)
    truth = compute_tradeoff(
        make_scenario("rides", {"rides.policy": "pool"} | study.best["values"]).validate().rides
    )
    assert truth["served_share"] >= 0.9
    assert truth["cost"] < 1.015 * 150
    assert set(study.effects.query("shown")["key"]) == {SIZE, WEIGHT}
    assert study.trials["replications"].median() == 1 < study.trials.query("chosen")["replications"].item()
    assert study.replications["replication"].min() >= 110_000
    assert "the targets are met, which the starting scenario is not shown to do" in repr(study)


def test_noise_is_not_reported_as_improvement(replace_simulation):
    replace_simulation(lambda _: {"cost_per_job": 5}, noise=0.05)
    vary = {SIZE: list(range(10, 22))}
    tuning = dispatchlab.tune(RIDES, vary, minimize="cost_per_job", workers=1)
    assert repr(tuning).startswith("Nothing is shown to be better")
    assert not tuning.effects["shown"].any()
    sweep = dispatchlab.sweep(RIDES, vary, workers=1)
    assert repr(sweep).startswith("No combination is shown to improve on the first")
    assert sweep.grid["on_frontier"].tolist() == [True] + [False] * 11


def test_guardrail_bounds_search_by_starting_scenario(replace_simulation):
    replace_simulation(lambda rides: {"cost": rides.fleet.size, "wait_mean_s": 1000 / rides.fleet.size})
    study = dispatchlab.tune(
        RIDES, {SIZE: "1..12"}, minimize="cost", guardrails={"wait_mean_s": "50%"}, workers=1
    )
    assert study.best["values"] == {
        SIZE: 7
    }  # Ten vehicles give 100 s, and seven are the fewest within 150 s.


def test_unreachable_target_is_reported_early(replace_simulation):
    replace_simulation(compute_tradeoff, noise=0.001)
    vary = {SIZE: "5..20", WEIGHT: "0..1"}
    study = dispatchlab.tune(RIDES, vary, minimize="cost", targets="served_share >= 0.9", workers=1)
    assert not study.best["feasible"]
    assert study.best["values"][SIZE] == 20
    assert repr(study).startswith("No feasible settings were found")
    assert study.about["simulations"] < 50


def test_invalid_combinations_are_skipped_and_listed(replace_simulation):
    replace_simulation(lambda rides: {"cost": rides.surge.full_wait - 2 * rides.surge.from_wait})
    vary = {
        "rides.surge.from_wait": ["1min", "5min"],
        "rides.surge.full_wait": ["4min", timedelta(minutes=9)],
    }
    study = dispatchlab.tune(RIDES, vary, minimize="cost", overrides={"rides.surge": "on"}, workers=1)
    assert list(study.best["values"].values()) == ["5min", "9min"]
    assert study.trials["error"].str.contains("set full_wait above from_wait").sum() == 1


def test_sweep_stars_only_eligible_combinations_that_are_shown_to_differ(replace_simulation):
    served_shares = {1: 0.68, 2: 0.9, 3: 0.9, 4: 0.95, 5: 0.99}

    def compute_metrics(rides):
        size = rides.fleet.size
        return {
            "cost_per_job": size,
            "served_share": served_shares[size],
            "wait_mean_s": 200 if size == 5 else 100,
        }

    replace_simulation(compute_metrics, noise=0.005)
    options = {"primary": "served_share", "guardrails": {"wait_mean_s": "10s"}, "workers": 1}
    sweep = dispatchlab.sweep(RIDES, {SIZE: list(served_shares)}, targets="served_share >= 0.88", **options)
    assert sweep.grid["targets"].tolist() == ["missed", "met", "met", "met", "met"]
    assert sweep.grid["on_frontier"].tolist() == [False, True, False, True, False]
    impossible = dispatchlab.sweep(RIDES, {SIZE: [1, 2]}, targets="served_share >= 0.95", **options)
    assert repr(impossible).startswith("No combination is shown to give “Served” at least 95%")


@pytest.mark.parametrize(
    ("text", "allows_fractions", "expected"),
    [
        ("3..6", False, [3, 4, 5, 6]),
        ("-1..1", True, [step / 100 for step in range(-100, 101)]),
        ("0..100min", False, ["0s", *(f"{minutes}min".replace("60min", "1h") for minutes in range(1, 101))]),
        ("0..100%", False, [f"{percent}%" for percent in range(101)]),
        ("06:58..07:00", False, ["06:58", "06:59", "07:00"]),
    ],
)
def test_range_has_round_levels(text, allows_fractions, expected):
    assert parse_range([text]).list_levels(allows_fractions) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--vary rides.fleet.sise=1..9", "Did you mean 'size'"),
        ("--vary rides.fleet.size=9..1", "that range is empty"),
        ("--vary rides.fleet.size=1..", "two finite ends"),
        ("--vary rides.fleet.size=1..9min", "two finite ends"),
        ("--vary rides.fleet.size=1..5,9", "either one range or a list"),
        ("--vary rides.fleet.size=-5..9", "rides.fleet.size is -5"),
        ("--vary rides.fleet.size=", "at least 1 item"),
        ("--vary rides.riders.fare_elasticity=0..2 --set rides.surge=off", "has no effect"),
        ("--vary rides.fleet.size=1..9 --target served_share>=1.5", "at least 1.5 and at most 1"),
        ("--vary rides.fleet.size=1..9 --target cost>=5 --target cost<=4", "at least 5 and at most 4"),
        ("--vary rides.fleet.size=1..9 --target servd_share>=0.5", "Did you mean 'served_share'"),
        ("--vary rides.fleet.size=1..9 --maximize profit", "Keep one"),
        ("", "something to vary"),
    ],
)
def test_invalid_option_exits_with_message(arguments, message, tmp_path):
    (tmp_path / "day.yaml").write_text(to_yaml(RIDES, str))
    command = [
        "tune",
        f"{tmp_path}/day.yaml",
        "--minimize",
        "cost",
        "--workers",
        "1",
        "--out",
        f"{tmp_path}/out",
    ]
    result = CliRunner().invoke(app, [*command, *arguments.split()])
    assert result.exit_code == 2
    assert message in result.output


def test_seats_in_map_of_capacities_stay_whole():
    file = make_scenario("rides", {"rides.fleet.capacity": {"seats": 4, "wheelchairs": 1}})
    space = build_search_space(file, {"rides.fleet.capacity.wheelchairs": ["0..2"]})
    assert space.dimensions[0].levels == [0, 1, 2]


def test_sweep_refuses_range():
    with pytest.raises(InputError, match="List its values, or use tune"):
        dispatchlab.sweep(RIDES, {SIZE: "1..9"})


@pytest.fixture
def run_plugin_study(tmp_path):
    (tmp_path / "limited.py").write_text(PLUGIN)
    (tmp_path / "limits.py").write_text("OFFSET = 1")
    overrides = {"rides.policy": f"{tmp_path}/limited.py:Limited", "rides.demand": {"file": make_log()}}
    vary = {
        "rides.policy.limit": "0..9",
        "rides.policy.share": "0..1",
        "rides.demand.lead_in": ["0s", "5min"],
    }

    def run_study(**options):
        options = {"overrides": overrides, "trials": 12, "replications": 3, "report": False} | options
        return dispatchlab.tune(RIDES, vary, maximize="served_share", **options)

    return run_study


def test_interrupted_study_resumes_on_workers_with_same_result(run_plugin_study, tmp_path):
    expected = run_plugin_study(workers=1)
    finished_counts = count(1)

    def interrupt_study(_):
        if next(finished_counts) == 9:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        run_plugin_study(workers=1, out=tmp_path / "out", progress=interrupt_study)
    resumed = run_plugin_study(workers=2, out=tmp_path / "out")
    assert resumed.about["resumed"] == 9
    pd.testing.assert_frame_equal(resumed.trials, expected.trials)
    best = json.loads((tmp_path / "out/best.json").read_text())
    assert [type(value) for value in best["values"].values()] == [int, float, str]
    assert best["values"] == expected.best["values"] == dispatchlab.load(tmp_path / "out").best["values"]
    policy = dispatchlab.run(tmp_path / "out/best.yaml").plugins[0]
    assert policy.limit == best["values"]["rides.policy.limit"] + 1
    assert dispatchlab.tune(tmp_path / "out/scenario.yaml", workers=1).best["values"] == best["values"]


def test_dask_gives_same_result(run_plugin_study):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        host="127.0.0.1", n_workers=1, threads_per_worker=1, processes=True, dashboard_address="127.0.0.1:0"
    ) as cluster:
        study = run_plugin_study(cluster=cluster.scheduler_address, trials=5)
    pd.testing.assert_frame_equal(study.trials, run_plugin_study(workers=1, trials=5).trials)


def test_range_of_percentages_is_tuned_and_reported(tmp_path):
    scenario = make_scenario("rides", {"rides.fleet.battery": {}}).values
    vary = {"rides.fleet.battery.initial_soc": "20%..90%"}
    study = dispatchlab.tune(
        scenario, vary, minimize="cost", trials=3, replications=2, workers=1, out=tmp_path
    )
    assert study.trials["rides.fleet.battery.initial_soc"][0] == "80%"
    assert "initial_soc (share)" in (tmp_path / "report.html").read_text(encoding="utf-8")
