"""Whole commands against another checkout, such as one of commit 51f08de. Run it on an idle machine.

python -m benchmarks.baseline CHECKOUT [CASE]...
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.measuring import (
    ROOT,
    SCENARIOS,
    Row,
    Usage,
    make_set_options,
    measure_command,
    run_cases,
    temporary_directory,
)

_HOUR = SCENARIOS / "manhattan-hour.yaml"
_WEEK = SCENARIOS / "green-week.yaml"
_COMPARE = "compare", _HOUR, *make_set_options("variants={all: {}, fewer: {rides.fleet.size: 1800}}")
_SIMULATIONS = {
    "Manhattan hour": (5, _HOUR),
    "Manhattan day": (1, SCENARIOS / "manhattan-day.yaml"),
    "The hour, ten times the size": (
        1,
        _HOUR,
        *make_set_options("rides.demand.scale=10", "rides.fleet.size=20000"),
    ),
    "Green week": (3, _WEEK),
}


def _measure(options: argparse.Namespace, checkout: Path, *arguments: object, cache: str = "warm") -> Usage:
    """Measure the command `arguments` of `checkout`, with bytecode files as an installed package has."""
    return measure_command(
        *(sys.executable, "-P", "-m", "dispatchlab", *arguments, "--out", options.directory / "result"),
        PYTHONPATH=str(checkout),
        PYTHONDONTWRITEBYTECODE="",
        PYTHONPYCACHEPREFIX=str(options.directory / "bytecode"),
        DISPATCHLAB_CACHE=str(options.directory / f"{cache}-{checkout == ROOT}"),
    )


def _measure_both(options: argparse.Namespace, *arguments: object, cache: str = "warm") -> list[Usage]:
    return [_measure(options, checkout, *arguments, cache=cache) for checkout in (options.checkout, ROOT)]


def _make_ratio_row(measure: str, before_s: float, after_s: float) -> Row:
    return Row(
        f"{measure}: baseline, this, ratio", f"{before_s:.2f} s, {after_s:.2f} s, {after_s / before_s:.2f}"
    )


def measure_hour(options: argparse.Namespace) -> Iterator[Row]:
    """Time the Manhattan hour with no report and a warm cache. Each figure is the median of five."""
    pairs = [_measure_both(options, "run", _HOUR, "--no-report") for _repeat in range(6)][1:]
    yield _make_ratio_row(
        "CPU", *(median(usage.cpu_s for usage in side) for side in zip(*pairs, strict=True))
    )


def measure_simulations(options: argparse.Namespace) -> Iterator[Row]:
    """Time simulation alone, alternating the checkouts. Each figure is the median of its runs."""
    for name, (repeat_count, *arguments) in _SIMULATIONS.items():
        cpu_s: dict[Path, list[float]] = {options.checkout: [], ROOT: []}
        for _repeat in range(repeat_count):
            for checkout, times_s in cpu_s.items():
                _measure(options, checkout, "run", *arguments, "--no-report")
                metrics = json.loads((options.directory / "result/metrics.json").read_bytes())
                times_s.append(metrics["simulation_cpu_s"])
        yield _make_ratio_row(name, *map(median, cpu_s.values()))


def measure_demo(options: argparse.Namespace) -> Iterator[Row]:
    """Time the demo with an empty cache."""
    _measure_both(options, "run", "demo")  # Writes the bytecode files.
    before, after = _measure_both(options, "run", "demo", cache="empty")
    yield _make_ratio_row("Wall time", before.wall_s, after.wall_s)
    yield _make_ratio_row("CPU", before.cpu_s, after.cpu_s)


def measure_comparison(options: argparse.Namespace) -> Iterator[Row]:
    """Time 40 Manhattan-hour runs on all cores, and this checkout's 160 on one worker and on two."""
    _measure_both(options, *_COMPARE, "--replications", 2, "--workers", 1)
    before, after = _measure_both(options, *_COMPARE, "--replications", 20)
    yield _make_ratio_row("Wall time of 40 runs", before.wall_s, after.wall_s)
    one, two = (
        _measure(options, ROOT, *_COMPARE, "--replications", 80, "--workers", count) for count in (1, 2)
    )
    yield Row("Throughput of two workers over one, at 160 runs", f"{one.wall_s / two.wall_s:.2f}")


def measure_capacity(options: argparse.Namespace) -> Iterator[Row]:
    """Time `capacity` on a week of sparse demand. Commit 51f08de needs about 13 CPU minutes."""
    _measure_both(options, "run", _WEEK)
    cpu_s = []
    for name, checkout in {"Baseline": options.checkout, "This": ROOT}.items():
        # One worker, since the CPU time of a worker that is killed may not be counted.
        cpu_s.append(_measure(options, checkout, "capacity", _WEEK, "--workers", 1).cpu_s)
        about, capacity = (
            json.loads((options.directory / f"result/{file}.json").read_bytes())
            for file in ("about", "capacity")
        )
        yield Row(f"{name}: runs, vehicles", f"{about['simulations']}, {capacity['fleet_size']}")
    yield _make_ratio_row("CPU", *cpu_s)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=lambda text: Path(text).resolve(), help="the baseline's directory")
    with temporary_directory() as directory:
        parser.set_defaults(directory=directory)
        run_cases(
            {
                "simulation": measure_simulations,
                "hour": measure_hour,
                "demo": measure_demo,
                "compare": measure_comparison,
                "capacity": measure_capacity,
            },
            parser,
        )
