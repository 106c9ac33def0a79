"""Quality and speed of meal dispatch. Prints a Markdown table.

python -m benchmarks.meals [CASE]...
"""

import argparse
import json
import statistics
import sys
from collections.abc import Iterator

from benchmarks.measuring import DATA, Row, make_set_options, measure_command, run_cases, run_scenario

_FOODMATCH_CPU_S = 90  # Its C++, on the 120 instances, on one AMD EPYC core. Not run here.
_TUNING_DAYS = "14"  # The days whose instances were used to tune `bundle`.
_RUN_ALL_PROGRAM = """
import json, pathlib, sys, dispatchlab
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    run = dispatchlab.run({"meals": {"instance": {"format": "grubhub", "path": path}, "policy": sys.argv[2]}})
    print(json.dumps({"name": path.name, "cpu_s": run.metrics["simulation_cpu_s"], **run.metrics["meals"]}))
"""


def _summarise_quality(label: str, runs: list[dict]) -> Iterator[Row]:
    def compute_mean(metric: str) -> float:
        return statistics.mean(run[metric] for run in runs)

    yield Row(f"{label}: mean click-to-door", f"{compute_mean('click_to_door_mean_s') / 60:.2f} min")
    yield Row(f"{label}: undelivered", str(sum(run["jobs"] - run["delivered"] for run in runs)))
    yield Row(f"{label}: cost per order", f"${compute_mean('cost_per_job'):.2f}")


def measure_grubhub(options: argparse.Namespace) -> Iterator[Row]:
    """Run all 120 instances under `options.policy` in one process. A mean is of the instances' means."""
    run_scenario("meals", "--no-report")
    usage = measure_command(sys.executable, "-c", _RUN_ALL_PROGRAM, DATA / "meals/grubhub", options.policy)
    runs = [json.loads(line) for line in usage.output.splitlines()]
    small = [run for run in runs if run["name"].startswith(("0o50", "0r50"))]
    yield from _summarise_quality("0o50 and 0r50", small)
    yield from _summarise_quality("All 120", runs)
    yield from _summarise_quality(
        "Days not tuned on", [run for run in runs if run["name"][0] not in _TUNING_DAYS]
    )
    yield Row("CPU of the simulations", f"{sum(run['cpu_s'] for run in runs):.1f} s")
    yield Row("CPU of the whole process", f"{usage.cpu_s:.1f} s")
    yield Row("FoodMatch's stated CPU over that", f"{_FOODMATCH_CPU_S / usage.cpu_s:.1f}")


def measure_rappi(options: argparse.Namespace) -> Iterator[Row]:
    """Time two city-days under `options.policy`, with rosters and no map. The command includes the report."""
    run_scenario("meals", "--no-report")
    for day in ("city-day-13", "city-day-2"):
        orders, couriers = (
            json.dumps(str(DATA / f"meals/rappi/{day}/{name}.csv")) for name in ("orders", "couriers")
        )
        fleet = f"meals.fleet={{file: {couriers}, columns: {{vehicle_type: vehicle}}}}"
        overrides = "network={}", f"meals.demand={{file: {orders}}}", fleet, f"meals.policy={options.policy}"
        run = run_scenario("meals", *make_set_options(*overrides))
        metrics = run.metrics["meals"]
        size = f"{metrics['jobs']:,} orders, {metrics['vehicles']:,} couriers"
        yield Row(
            f"{size}: simulation, whole command",
            f"{run.metrics['simulation_cpu_s']:.1f}, {run.usage.cpu_s:.1f} CPU s",
        )
        yield Row(
            "Served, mean click-to-door",
            f"{metrics['served_share']:.1%}, {metrics['click_to_door_mean_s'] / 60:.1f} min",
        )
        yield Row("Peak memory", f"{run.usage.peak_gb:.2f} GB")


def measure_scaling(options: argparse.Namespace) -> Iterator[Row]:
    """Time the built-in evening under `options.policy`, and with ten times the orders and capacity."""
    for factor in (1, 10):
        overrides = (
            f"meals.demand.scale={factor}",
            f"meals.fleet.size={190 * factor}",
            f"meals.kitchens.capacity={8 * factor}",
        )
        run = run_scenario(
            "meals", "--no-report", *make_set_options(*overrides, f"meals.policy={options.policy}")
        )
        yield Row(
            f"{run.metrics['meals']['jobs']:,} orders: orders per CPU s", f"{run.compute_rate('meals'):,.0f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--policy", default="bundle")
    run_cases({"grubhub": measure_grubhub, "rappi": measure_rappi, "scaling": measure_scaling}, parser)
