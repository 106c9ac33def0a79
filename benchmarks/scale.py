"""The largest runs and the smallest commands.

python -m benchmarks.scale [CASE]...
"""

import argparse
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

_TEN_DAYS_PROGRAM = """
import sys, pandas as pd
day = pd.read_parquet(sys.argv[1])
days = (day.assign(request_time=day["request_time"] + pd.Timedelta(days=later)) for later in range(10))
pd.concat(days, ignore_index=True).to_parquet(sys.argv[2])
"""


def measure_ten_days(_: argparse.Namespace) -> Iterator[Row]:
    """Time the sampled Manhattan day repeated ten times, against one day run before and after."""
    scenario = SCENARIOS / "manhattan-day.yaml"
    with temporary_directory() as directory:
        measure_command(
            sys.executable,
            "-c",
            _TEN_DAYS_PROGRAM,
            DATA / "nyc/weekday-400k.parquet",
            log := directory / "ten.parquet",
        )
        before, ten, after = (
            run_scenario(scenario, *options)
            for options in ([], make_set_options(f"rides.demand.file={log}"), [])
        )
    simulation_s = (before.metrics["simulation_cpu_s"] + after.metrics["simulation_cpu_s"]) / 2
    yield Row("Requests", f"{ten.metrics['rides']['jobs']:,}")
    yield Row(
        "CPU of the simulation, over one day's", f"{ten.metrics['simulation_cpu_s'] / simulation_s:.1f}"
    )
    yield Row(
        "CPU of the command, over one day's",
        f"{2 * ten.usage.cpu_s / (before.usage.cpu_s + after.usage.cpu_s):.1f}",
    )
    yield Row("Whole command", f"{ten.usage.cpu_s:.0f} CPU s, {ten.usage.peak_gb:.2f} GB")


def measure_combined_services(_: argparse.Namespace) -> Iterator[Row]:
    """Time the demo's services in one run, against a separate run of each."""
    services = ("rides", "meals", "freight")
    combined_s = []
    separate_s = []
    single_service_options = [
        make_set_options(*(f"{other}=null" for other in services if other != kept)) for kept in services
    ]
    for _repeat in range(3):
        combined_s.append(run_scenario("demo", "--no-report").metrics["simulation_cpu_s"])
        separate_s.append(
            sum(
                run_scenario("demo", "--no-report", *options).metrics["simulation_cpu_s"]
                for options in single_service_options
            )
        )
    yield Row("The demo's simulation, over its three parts'", f"{min(combined_s) / min(separate_s):.2f}")


def measure_start_up(_: argparse.Namespace) -> Iterator[Row]:
    """Time `--help`, and the demo with an empty and a warm cache."""
    help_times_s = sorted(
        measure_command(sys.executable, "-m", "dispatchlab", "--help").wall_s for _repeat in range(5)
    )
    yield Row("--help", f"{help_times_s[2]:.2f} s")
    with temporary_directory() as cache_directory:
        cold, *warm = (
            run_scenario("demo", DISPATCHLAB_CACHE=str(cache_directory)).usage.wall_s for _repeat in range(4)
        )
    yield Row("run demo, with an empty cache", f"{cold:.0f} s")
    yield Row("run demo, again", f"{sorted(warm)[1]:.1f} s")


if __name__ == "__main__":
    cases = {"ten-days": measure_ten_days, "services": measure_combined_services, "start": measure_start_up}
    run_cases(cases, argparse.ArgumentParser(description=__doc__))
