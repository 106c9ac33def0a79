"""Speed, memory and quality of ride simulation. Prints a Markdown table.

    python -m benchmarks.rides [CASE]... [--ridepy PYTHON]

RidePy needs a virtual environment of its own, a C++ compiler and Boost (Debian's libboost-dev). Leave
CXXFLAGS unset, or it is built without optimisation:

    python -m venv ridepy
    echo "setuptools<70" > ridepy/constraints.txt
    PIP_CONSTRAINT=ridepy/constraints.txt ridepy/bin/pip install ridepy==2.10.1
"""

import argparse
import json
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from benchmarks.measuring import (
    DATA,
    ROOT,
    SCENARIOS,
    Row,
    Run,
    make_set_options,
    measure_command,
    run_cases,
    run_scenario,
    temporary_directory,
)

HOUR = SCENARIOS / "manhattan-hour.yaml"
DAY = SCENARIOS / "manhattan-day.yaml"


@cache
def _warm_up() -> None:
    """Fill the cache with the kernels and the map, so that only the case `command` times them."""
    run_scenario(HOUR, "--no-report")


def _find_median_run(scenario: Path, repeats: int, *options: str, out: Path | None = None) -> Run:
    """Run `scenario` `repeats` times with `options` and `out`, and return the run with the median rate."""
    _warm_up()
    runs = [run_scenario(scenario, *options, out=out) for _ in range(repeats)]
    return sorted(runs, key=lambda run: run.compute_rate("rides"))[(repeats - 1) // 2]


def _make_rate_row(run: Run, label: str = "") -> Row:
    rides = run.metrics["rides"]
    size = f"{rides['jobs']:,} requests, {rides['vehicles']:,} vehicles"
    return Row(f"{label}Requests per CPU s ({size})", f"{run.compute_rate('rides'):,.0f}")


def _make_served_row(run: Run, label: str = "") -> Row:
    return Row(f"{label}Served", f"{run.metrics['rides']['served_share']:.1%}")


def measure_hour(options: argparse.Namespace) -> Iterator[Row]:
    """Time one real hour, and `options.ridepy` on the same requests, vehicles and limits."""
    with temporary_directory() as directory:
        first_run = _find_median_run(HOUR, options.repeats, "--no-report", out=directory)
        yield from (_make_rate_row(first_run), _make_served_row(first_run))
        if options.ridepy is None:
            yield Row("RidePy", "not run: give --ridepy")
            return
        problem = directory / "problem.json"
        measure_command(sys.executable, "-m", "benchmarks.ridepy_problem", directory, problem)
        driver = ROOT / "benchmarks/ridepy_driver.py"
        peer = json.loads(
            measure_command(options.ridepy.absolute(), driver, problem, options.ridepy_cpu_s).output
        )
    # The runs are short enough for a load spike to distort them, so measure before and after RidePy.
    second_run = _find_median_run(HOUR, options.repeats, "--no-report")
    yield _make_rate_row(second_run, label="After RidePy: ")
    mean_rate = (first_run.compute_rate("rides") + second_run.compute_rate("rides")) / 2
    peer_rate = peer["requests"] / peer["cpu_s"]
    covered = f"the first {peer['requests']:,} requests, {peer['simulated_s'] / 60:.1f} min of the hour"
    yield Row(f"RidePy {peer['version']}: requests per CPU s ({covered})", f"{peer_rate:,.1f}")
    yield Row("RidePy: the same over the later half of those", f"{peer['later_half_rate']:,.1f}")
    yield Row("RidePy: accepted, of those", f"{peer['accepted'] / peer['requests']:.1%}")
    # RidePy slows as its stop lists fill, so stopping it early favours it.
    yield Row("Our mean rate over RidePy's", f"{mean_rate / peer_rate:,.0f}")


def measure_day(options: argparse.Namespace) -> Iterator[Row]:
    """Measure a whole weekday, including its report."""
    run = _find_median_run(DAY, 1)
    rides = run.metrics["rides"]
    yield _make_rate_row(run)
    yield Row("Whole command", f"{run.usage.wall_s:.1f} s")
    yield Row("Peak memory of the whole command", f"{run.usage.peak_gb:.2f} GB")
    yield _make_served_row(run)
    yield Row("Mean wait", f"{rides['wait_mean_s']:.0f} s")
    yield Row("Mean detour", f"{rides['detour_mean_s']:.0f} s")
    yield Row("Broken promises", str(rides["broken_promises"]))


def measure_scaling(options: argparse.Namespace) -> Iterator[Row]:
    """Time the hour, unchanged and with ten times the vehicles and requests on the same map."""
    small = _find_median_run(HOUR, options.repeats, "--no-report")
    tenfold = make_set_options(
        "rides.demand.scale=10", f"rides.fleet.size={10 * small.metrics['rides']['vehicles']}"
    )
    large = _find_median_run(HOUR, options.repeats, "--no-report", *tenfold)
    for label, run in (("One time: ", small), ("Ten times: ", large)):
        yield from (_make_rate_row(run, label=label), _make_served_row(run, label=label))
    ratio = large.metrics["simulation_cpu_s"] / small.metrics["simulation_cpu_s"]
    yield Row("CPU for ten times, over CPU for one", f"{ratio:.1f}")


def measure_region(options: argparse.Namespace) -> Iterator[Row]:
    """Time a generated day on a map too large for a table, under the Manhattan hour's policy and limits."""
    overrides = make_set_options(
        f"network={{file: {json.dumps(str(DATA / 'maps/rhine-neckar.osm.pbf'))}}}",
        "rides.demand={generate: {requests: 50000}}",
        "rides.fleet.size=1000",
    )
    with temporary_directory() as cache_directory:
        cold, warm = (
            run_scenario(HOUR, *overrides, DISPATCHLAB_CACHE=str(cache_directory)) for _ in range(2)
        )
    share = warm.compute_rate("rides") / _find_median_run(HOUR, options.repeats, "--no-report").compute_rate(
        "rides"
    )
    yield from (_make_rate_row(warm), _make_served_row(warm))
    yield Row("That rate over the Manhattan hour's", f"{share:.2f}")
    for label, run in (("cold", cold), ("warm", warm)):
        yield Row(f"Whole command, {label}", f"{run.usage.wall_s:.1f} s")
        yield Row(f"Peak memory, {label}", f"{run.usage.peak_gb:.2f} GB")


def measure_latency(options: argparse.Namespace) -> Iterator[Row]:
    """Time the whole command, including its report, with an empty cache and then a warm one."""
    for name, scenario in (("demo", "demo"), ("Manhattan hour", HOUR)):
        with temporary_directory() as cache_directory:
            for label in ("cold", "warm"):
                usage = run_scenario(scenario, DISPATCHLAB_CACHE=str(cache_directory)).usage
                yield Row(f"{name}, {label}", f"{usage.wall_s:.1f} s ({usage.cpu_s:.1f} CPU s)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ridepy", type=Path, metavar="PYTHON", help="the python that has RidePy")
    parser.add_argument("--ridepy-cpu-s", type=float, default=600, metavar="S", help="stop RidePy after this")
    parser.add_argument("--repeats", type=int, default=3, metavar="N", help="runs behind each hour's median")
    run_cases(
        {
            "hour": measure_hour,
            "day": measure_day,
            "scaling": measure_scaling,
            "region": measure_region,
            "command": measure_latency,
        },
        parser,
    )
