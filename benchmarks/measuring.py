"""Benchmark utilities: paths, measurement of a child process, case selection and table output."""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
DATA = SHARED / "data"
SCENARIOS = SHARED / "scenarios"

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Row(NamedTuple):
    """One row of a benchmark's table."""

    measure: str
    value: str


Case = Callable[[argparse.Namespace], Iterable[Row]]


class Usage(NamedTuple):
    """The time, peak memory and standard output of a child process."""

    wall_s: float
    cpu_s: float
    peak_gb: float
    output: str


class Run(NamedTuple):
    """A measured `dispatchlab run`, with its metrics.json."""

    usage: Usage  # Of the whole command.
    metrics: dict[str, Any]

    def compute_rate(self, service: str) -> float:
        """Return the jobs of `service` per CPU second of simulation, log and audit."""
        return float(self.metrics[service]["jobs"] / self.metrics["simulation_cpu_s"])


def measure_command(*command: object, **environment: str) -> Usage:
    """Run `command` in a new single-threaded process, adding `environment`. Needs Linux or macOS.

    A child's peak memory starts at its parent's, so the calling script should use little memory.
    """
    arguments = list(map(str, command))
    started_s = time.perf_counter()
    environment = os.environ | _ONE_THREAD | environment
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, cwd=ROOT, env=environment) as child:
        output = child.stdout.read() if child.stdout else ""
        _, status, resource_usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(f"{' '.join(arguments)} exited with {child.returncode}.")
    peak_bytes = resource_usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Usage(
        time.perf_counter() - started_s,
        resource_usage.ru_utime + resource_usage.ru_stime,
        peak_bytes / 1e9,
        output,
    )


@contextmanager
def temporary_directory() -> Iterator[Path]:
    """Yield a new directory, and delete it afterwards."""
    with tempfile.TemporaryDirectory(prefix="dispatchlab-benchmark-") as directory:
        yield Path(directory)


def run_scenario(scenario: object, *options: object, out: Path | None = None, **environment: str) -> Run:
    """Measure `dispatchlab run` on `scenario` with the arguments `options`, adding `environment`.

    The result directory is deleted unless `out` names one.
    """
    with temporary_directory() as directory:
        out = out or directory
        command = sys.executable, "-m", "dispatchlab", "run", scenario, "--out", out, *options
        return Run(measure_command(*command, **environment), json.loads((out / "metrics.json").read_bytes()))


def make_set_options(*overrides: str) -> list[str]:
    """Return the `--set` arguments for `overrides`."""
    return [argument for override in overrides for argument in ("--set", override)]


def run_cases(cases: Mapping[str, Case], parser: argparse.ArgumentParser) -> None:
    """Run those of `cases` that the arguments of `parser` name, or else all, and print each row."""
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of: {', '.join(cases)}")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in cases]:
        parser.error(f"there is no case '{unknown[0]}'. Use any of: {', '.join(cases)}")
    print(f"{_get_processor_name()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print_row("Case", "Measure", "Value")
    print_row("---", "---", "---:")
    for name in options.cases or cases:
        for row in cases[name](options):
            print_row(name, row.measure, row.value)


def print_row(*cells: object) -> None:
    """Print `cells` as a row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    """Start a Markdown table with the headers `cells`."""
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def measure_cpu_s(function: Callable[[], object], call_count: int = 1) -> float:
    """Return the mean CPU seconds of `call_count` calls of `function`."""
    started_s = time.process_time()
    for _ in range(call_count):
        function()
    return (time.process_time() - started_s) / call_count


def play_episode(environment: Any, choose_action: Callable[[Any], Any]) -> None:
    """Run one episode of the Gymnasium `environment`, acting on each observation by `choose_action`."""
    observation = environment.reset(seed=0)[0]
    is_over = False
    while not is_over:
        observation, _, is_over, _, _ = environment.step(choose_action(observation))


def _get_processor_name() -> str:
    description = Path("/proc/cpuinfo")
    lines = description.read_text().splitlines() if description.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(models, platform.machine())
