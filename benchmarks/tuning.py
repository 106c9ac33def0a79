"""Tuning and reinforcement learning, checked against independent truth.

queue     The fleet that `tune` finds in M/M/c queues, beside Erlang C's.
grid      `tune` beside a full grid, on three settings of a Manhattan evening.
noise     False claims and coverage of `tune` and `sweep`, over settings that differ only in noise.
episode   The CPU time of an episode of `make_env`, over that of the same `run`.
agent     The example agent's training time, and its results on fresh draws.
"""

import argparse
import math
import runpy
import shutil
import sys
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import dispatchlab
from benchmarks.measuring import (
    ROOT,
    SCENARIOS,
    Row,
    measure_cpu_s,
    play_episode,
    run_cases,
    temporary_directory,
)
from tests.support.scenario_factory import make_log
from tests.support.simulation_factory import build_queue_scenario, compute_erlang_c

_MEAN_TRIP_S = 120
_EVENING = {"rides.demand.start": "17:00", "rides.demand.end": "19:00"}
# The overrides, the objective, the served share to reach, and each key's values.
_GRIDS = {
    "pool": (
        {"rides.policy": "pool"},
        "cost_per_job",
        0.88,
        {
            "rides.fleet.size": [60, 70, 80, 90, 100],
            "rides.policy.wait_weight": [0, 0.5, 1, 1.5, 2],
            "rides.rebalancing.worth": ["5min", "15min", "30min", "1h", "2h"],
        },
    ),
    "batch": (
        {"rides.policy": "batch"},
        "profit",
        0.9,
        {
            "rides.fleet.size": [90, 105, 120, 135, 150],
            "rides.policy.every": ["20s", "30s", "1min", "90s", "2min"],
            "rides.rebalancing.horizon": ["2min", "5min", "10min", "20min", "30min"],
        },
    ),
}


def measure_queue(options: argparse.Namespace) -> Iterator[Row]:
    """Minimise cost subject to a mean wait, which Erlang C gives for each fleet size."""
    for per_hour, max_wait_s in ((120, 30), (240, 15), (600, 20)):
        load = per_hour * _MEAN_TRIP_S / 3600
        sizes = range(math.floor(load) + 1, 60)
        waits_s = {size: compute_erlang_c(size, load) * _MEAN_TRIP_S / (size - load) for size in sizes}
        expected = min(size for size in sizes if waits_s[size] <= max_wait_s)
        scenario = build_queue_scenario(40, per_hour, _MEAN_TRIP_S, min(24, 9600 // per_hour))
        studies = [
            dispatchlab.tune(
                scenario,
                {"rides.fleet.size": "3..50"},
                minimize="cost",
                targets=f"wait_mean_s <= {max_wait_s}",
                seed=seed,
                workers=1,
            )
            for seed in range(options.first_seed, options.first_seed + options.seeds)
        ]
        found = [study.best["values"]["rides.fleet.size"] for study in studies]
        yield Row(
            f"{load:g} erlangs, wait at most {max_wait_s} s",
            f"Erlang C: {expected} (wait {waits_s[expected]:.1f} s); tune: {found}",
        )


def measure_grid(options: argparse.Namespace) -> Iterator[Row]:
    """Score each answer on the grid's replications, which `tune` does not use."""
    for name in options.grids:
        overrides, metric, served_share, vary = _GRIDS[name]
        arguments = {"overrides": _EVENING | overrides, "workers": 1}
        scenario = SCENARIOS / "manhattan-ab.yaml"
        grid = dispatchlab.sweep(scenario, vary, **arguments)
        means = grid.sweep.pivot(index="variant", columns="metric", values="mean")
        direction = -1 if metric == "profit" else 1
        losses = direction * means.loc[means["rides.served_share"] >= served_share, f"rides.{metric}"]
        yield Row(f"{name}: best of {grid.about['simulations']} simulations", losses.idxmin())
        ranges = {key: f"{values[0]}..{values[-1]}" for key, values in vary.items()}
        for form, space in (("values", vary), ("ranges", ranges)):
            for seed in range(options.first_seed, options.first_seed + options.seeds):
                goal = {"maximize" if direction < 0 else "minimize": metric}
                target = f"served_share >= {served_share}"
                study = dispatchlab.tune(scenario, space, **goal, targets=target, seed=seed, **arguments)
                winner = {key: [value] for key, value in study.best["values"].items()}
                scores = dispatchlab.sweep(scenario, winner, **arguments).sweep.set_index("metric")["mean"]
                gap = (direction * scores[f"rides.{metric}"] - losses.min()) / abs(losses.min())
                yield Row(
                    f"{name}: tune on {form}, seed {seed}",
                    f"{gap:+.2%} worse, serves {scores['rides.served_share']:.1%}, "
                    f"{study.about['simulations']} simulations, {list(study.best['values'].values())}",
                )


def measure_noise(options: argparse.Namespace) -> Iterator[Row]:
    """Vary only the seed, so that every setting has the same true mean."""
    metric = "rides.wait_mean_s"
    scenario = {
        "network": {"city": {"size_km": 3}},
        "traffic": "none",
        "rides": {
            "demand": {"file": make_log(), "lead_in": "0s"},
            "fleet": {"size": 8},
            "rebalancing": "off",
        },
        "study": {"replications": 6, "primary": metric},
    }
    rows = []
    sweep_values = []
    for index in range(options.studies):
        seed, *others = range(13 * index, 13 * index + 13)
        tuning = dispatchlab.tune(scenario, {"seed": others}, minimize=metric, seed=seed, workers=1)
        sweep = dispatchlab.sweep(scenario, {"seed": others}, workers=1)
        sweep_values += list(sweep.replications[metric])
        estimates = sweep.sweep[sweep.sweep["metric"] == metric]
        changes = sweep.comparison.loc[sweep.comparison["metric"] == metric, "change"]
        rows += [
            {"study": "tune", "claims": tuning.best["improved"], **tuning.best["metrics"][metric]},
            {
                "study": "sweep",
                "claims": not sweep.about["tied"] or (changes == "better").any(),
                **estimates.loc[estimates["mean"].idxmin(), ["ci_low", "ci_high"]],
            },
        ]
    true_mean = np.mean(sweep_values)
    for study, table in pd.DataFrame(rows).groupby("study", sort=False):
        yield Row(f"{study}: claims an improvement", f"{table['claims'].sum()} of {len(table)}")
        covered_count = ((table["ci_low"] <= true_mean) & (true_mean <= table["ci_high"])).sum()
        yield Row(f"{study}: the winner's interval covers the truth", f"{covered_count} of {len(table)}")


def measure_episode(_: argparse.Namespace) -> Iterator[Row]:
    """Take the least CPU time of five alternating runs and episodes with the neutral action."""
    files = (SCENARIOS / f"{name}.yaml" for name in ("manhattan-hour", "manhattan-ab", "green-week"))
    for scenario in ("rides", *files):
        for control, key in (("rebalancing", "rides.rebalancing"), ("pricing", "rides.surge")):
            environment = dispatchlab.make_env(scenario, control)
            run = partial(dispatchlab.run, scenario, overrides={key: "off"})
            episode = partial(play_episode, environment, lambda observation: np.zeros(len(observation)))
            run_s, episode_s = np.min(
                [(measure_cpu_s(run), measure_cpu_s(episode)) for _ in range(5)], axis=0
            )
            name = getattr(scenario, "stem", scenario)
            yield Row(f"{name}, {control}", f"{episode_s:.3f} s / {run_s:.3f} s = {episode_s / run_s:.2f}")


def measure_agent(_: argparse.Namespace) -> Iterator[Row]:
    """Train a copy of the example from scratch, and compare it on draws that it has not seen."""
    with temporary_directory() as directory:
        example = shutil.copytree(ROOT / "examples/learned_rebalancing", directory / "example")
        (example / "weights.json").unlink()
        sys.path.insert(0, str(example))
        training_s = measure_cpu_s(partial(runpy.run_path, str(example / "train.py"), run_name="__main__"))
        yield Row("Training", f"{training_s:.0f} CPU s")
        for baseline, section in (("none", "off"), ("built-in", "on")):
            variants = {baseline: section, "agent": f"{example}/agent.py:LinearAgent"}
            overrides = {"variants": {name: {"rides.rebalancing": value} for name, value in variants.items()}}
            study = dispatchlab.compare(
                example / "scenario.yaml", overrides=overrides, replications=20, workers=1
            )
            for row in study.comparison.query("metric in @study.about['headlines']").itertuples():
                interval = f"{row.difference:+.3f} ({row.ci_low:+.3f} to {row.ci_high:+.3f})"
                yield Row(
                    f"{row.metric} against {baseline}",
                    f"{row.baseline_mean:.3f} to {row.mean:.3f}: {interval}",
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--seeds", type=int, default=4, help="the studies for each case of `queue` and `grid`"
    )
    parser.add_argument("--first-seed", type=int, default=1, help="the seed of the first of those")
    parser.add_argument("--grids", nargs="+", default=list(_GRIDS), help="the cases of `grid`")
    parser.add_argument("--studies", type=int, default=100, help="the studies of `noise`")
    run_cases(
        {
            "queue": measure_queue,
            "grid": measure_grid,
            "noise": measure_noise,
            "episode": measure_episode,
            "agent": measure_agent,
        },
        parser,
    )
