"""`reoptimise` against `pool`, on fleets too small for their demand. Prints a Markdown table.

python -m benchmarks.reoptimise [CASE]...
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.measuring import (
    DATA,
    SCENARIOS,
    Row,
    make_set_options,
    run_cases,
    run_scenario,
    temporary_directory,
)

HOUR = SCENARIOS / "manhattan-hour.yaml"
DAY = SCENARIOS / "manhattan-day.yaml"
MORNING = DATA / "nyc/yellow-2013-03-01-morning.csv"

_MINUTES = [0, 5, 10, 15, 20, 30, float("inf")]
_MEASURES = {
    "served_share": ("Served", "{:.2%}"),
    "wait_mean_s": ("Mean wait", "{:.0f} s"),
    "detour_mean_s": ("Mean detour", "{:.0f} s"),
    "vehicle_km": ("Distance driven", "{:,.0f} km"),
    "broken_promises": ("Broken promises", "{:,}"),
}


def _compute_served_by_duration(directory: Path) -> pd.Series[float]:
    jobs = pd.read_parquet(directory / "jobs.parquet").query("measured")
    minutes = pd.cut(jobs["direct_s"] / 60, _MINUTES, right=False)
    return (jobs["status"] == "delivered").groupby(minutes, observed=True).mean()


def _compare_with_pool(scenario: Path, overrides: list[str], _: object) -> Iterator[Row]:
    runs = []
    served = []
    for policy in ("reoptimise", "pool"):
        with temporary_directory() as directory:
            options = make_set_options(*overrides, f"rides.policy={policy}")
            runs.append(run_scenario(scenario, "--no-report", *options, out=directory).metrics)
            served.append(_compute_served_by_duration(directory))
    for key, (name, template) in _MEASURES.items():
        reoptimise_text, pool_text = (template.format(run["rides"][key]) for run in runs)
        yield Row(name, f"{reoptimise_text} (pool {pool_text})")
    reoptimise_s, pool_s = (run["simulation_cpu_s"] for run in runs)
    yield Row("CPU", f"{reoptimise_s:.1f} s, {reoptimise_s / pool_s:.1f} times pool's")
    for interval, share in served[0].items():
        yield Row(f"Served, direct drives of {interval} min", f"{share:.1%} (pool {served[1][interval]:.1%})")


CASES = {
    "day": partial(_compare_with_pool, DAY, ["rides.fleet.size=2200"]),
    "hour": partial(_compare_with_pool, HOUR, ["rides.fleet.size=900"]),
    "morning": partial(_compare_with_pool, HOUR, [f"rides.demand.file={MORNING}", "rides.fleet.size=900"]),
}

if __name__ == "__main__":
    run_cases(CASES, argparse.ArgumentParser(description=__doc__))
