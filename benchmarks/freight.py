"""Quality and speed of freight dispatch. Prints a Markdown table.

python -m benchmarks.freight [CASE]...
"""

import argparse
import csv
import json
import sys
from collections.abc import Iterator

from benchmarks.measuring import (
    DATA,
    SCENARIOS,
    Row,
    make_set_options,
    measure_command,
    run_cases,
    run_scenario,
    temporary_directory,
)

_PUBLISHED_TAKE_RATES = {"push-city": "40% to 62%", "push-intercity": "33% to 60%"}


def measure_huawei(_: argparse.Namespace) -> Iterator[Row]:
    """Compare `consolidate` with `lane`. Its settings were tuned on resamples of instances 17 and 33."""
    scenario = SCENARIOS / "huawei.yaml"
    run_scenario(scenario, "--no-report")
    for instance_id in (1, 17, 33, 57):
        path = json.dumps(str(DATA / f"freight/huawei/instance_{instance_id}"))
        runs = [
            run_scenario(
                scenario, *make_set_options(f"freight.instance.path={path}", f"freight.policy={policy}")
            )
            for policy in ("lane", "consolidate")
        ]
        lane, consolidated = (run.metrics["freight"] for run in runs)
        name = f"Instance {instance_id}"
        saved_share = 1 - consolidated["vehicle_km"] / lane["vehicle_km"]
        yield Row(
            f"{name}: delivered, of {consolidated['loads']:,} orders", f"{consolidated['served_share']:.0%}"
        )
        km = f"{lane['vehicle_km']:,.0f} to {consolidated['vehicle_km']:,.0f}, {saved_share:.0%} less"
        yield Row(f"{name}: km, from lane to consolidate", km)
        hours = " to ".join(f"{metrics['total_lateness_s'] / 3600:,.2f}" for metrics in (lane, consolidated))
        yield Row(f"{name}: hours of lateness", hours)
        cpu = f"{runs[1].metrics['simulation_cpu_s']:.1f}, {runs[1].usage.cpu_s:.1f} CPU s"
        yield Row(f"{name}: simulation, whole command", cpu)


def measure_trials(_: argparse.Namespace) -> Iterator[Row]:
    """Run the paper's two trials, and the five days of `freight`. The shippers are simulated."""
    for name in (*_PUBLISHED_TAKE_RATES, "freight"):
        with temporary_directory() as directory:
            measure_command(
                sys.executable, "-m", "dispatchlab", "compare", name, "--out", directory, "--workers", 1
            )
            rows = list(csv.DictReader((directory / "comparison.csv").read_text("utf-8").splitlines()))
        for row in rows:
            if (metric := row["metric"].removeprefix("freight.")) in ("fill_rate", "push_take_rate"):
                baseline_mean, variant_mean, *change = (
                    100 * float(row[key])
                    for key in ("baseline_mean", "mean", "difference", "ci_low", "ci_high")
                )
                summary = "{:.1f}% to {:.1f}%: {:+.1f} pt ({:+.1f} to {:+.1f})".format(
                    baseline_mean, variant_mean, *change
                )
                if metric == "push_take_rate" and name in _PUBLISHED_TAKE_RATES:
                    summary += f"; published: {_PUBLISHED_TAKE_RATES[name]}"
                yield Row(f"{name}, {row['variant']}: {metric}", summary)


def measure_scaling(_: argparse.Namespace) -> Iterator[Row]:
    """Time the built-in five days, unchanged and with ten times the loads, trucks and docks."""
    for policy in ("push-eligible", "push-id3", "lane", "consolidate"):
        for factor in (1, 10):
            overrides = (
                *(f"freight.demand.scale={factor}", f"freight.fleet.size={120 * factor}"),
                *(
                    f"freight.sites.docks={4 * factor}",
                    f"freight.policy={policy}",
                    "predictors.training_days=1",
                ),
            )
            run = run_scenario("freight", "--no-report", *make_set_options(*overrides))
            yield Row(
                f"{policy}, {run.metrics['freight']['jobs']:,} jobs: jobs per CPU s",
                f"{run.compute_rate('freight'):,.0f}",
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    run_cases({"huawei": measure_huawei, "trials": measure_trials, "scaling": measure_scaling}, parser)
