"""Every command, service, policy and feature, on a small and a large input that nothing was tuned on.

python -m benchmarks.survey [CASE]...

A command's time is that of a fresh process with a warm cache. Its function's is that of a second call in one
process, so the gap between the two is start-up.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import dispatchlab
from benchmarks.measuring import (
    DATA,
    Row,
    measure_command,
    measure_cpu_s,
    play_episode,
    run_cases,
    temporary_directory,
)
from benchmarks.survey_inputs import make_feature_scenario, make_scenario, make_study_scenarios

_POLICIES = {
    "rides": ("nearest", "batch", "pool", "reoptimise", "broadcast", "value"),
    "meals": ("bundle", "nearest", "batch", "pool"),
    "freight": ("push-eligible", "push-id3", "lane", "consolidate"),
}
_JOB_COUNTS = {"rides": (2000, 40_000), "meals": (1000, 20_000), "freight": (100, 2000)}
_FEATURE_JOB_COUNTS = {
    "plain": (1000, 10_000),
    "stops": (1000, 10_000),
    "duties": (1000, 10_000),
    "electric": (1000, 10_000),
    "dial-a-ride": (200, 2000),
    "depot-routes": (100, 1000),
}
_STUDY_JOB_COUNTS = (500, 5000)
_TIMING_PROGRAM = """
import json, sys, time, dispatchlab
for name, arguments, options in json.load(open(sys.argv[1])):
    started_s = time.process_time()
    result = getattr(dispatchlab, name)(*arguments, **options)
    print(json.dumps([time.process_time() - started_s, getattr(result, "metrics", None)]))
"""


def _time_calls(directory: Path, calls: list[object]) -> list[list[object]]:
    (file := directory / "calls.json").write_text(json.dumps(calls, default=str))
    return [
        json.loads(line)
        for line in measure_command(sys.executable, "-c", _TIMING_PROGRAM, file).output.splitlines()
    ]


def measure_policies(service: str, _: argparse.Namespace) -> Iterator[Row]:
    """Time each policy of `service` at two sizes. An untimed first call at each size trains its models."""
    for policy in _POLICIES[service]:
        small, large = (
            ["run", [make_scenario(service, job_count, policy)], {}] for job_count in _JOB_COUNTS[service]
        )
        needs_training = policy in ("broadcast", "value", "push-id3")
        with temporary_directory() as directory:
            results = _time_calls(directory, [small, *[large] * needs_training, small, large])[-2:]
        job_times_us = [
            1e6 * metrics["simulation_cpu_s"] / metrics[service]["jobs"] for _, metrics in results
        ]
        cells = (
            f"{job_us:,.0f} µs a job, {call[0]:.1f} s in all"
            for job_us, call in zip(job_times_us, results, strict=True)
        )
        yield Row(policy, " / ".join(cells))


def measure_commands(_: argparse.Namespace) -> Iterator[Row]:
    """Time the commands that simulate once or not at all, on a small and a large log."""
    for log in (DATA / "nyc/yellow-2015-01-15-sample.csv", DATA / "nyc/weekday-400k.parquet"):
        with temporary_directory() as directory:
            scenario, result = directory / "scenario.yaml", directory / "run"
            for name, arguments, options in (
                ("init", [DATA / "maps/manhattan.graphml", log], {"out": scenario}),
                ("check", [scenario], {}),
                ("run", [scenario], {"out": result}),
                ("report", [result], {}),
                ("export", [result], {}),
            ):
                yield Row(f"{name}, {log.name}", _measure_call(directory, name, arguments, options))


def measure_features(_: argparse.Namespace) -> Iterator[Row]:
    """Time `run`, with its report, for each feature at two sizes."""
    for feature, job_counts in _FEATURE_JOB_COUNTS.items():
        for job_count in job_counts:
            with temporary_directory() as directory:
                scenario = _write_scenario(directory, make_feature_scenario(feature, job_count, directory))
                timing = _measure_call(directory, "run", [scenario], {"out": directory / "run"})
            yield Row(f"{feature}, {job_count:,} jobs", timing)


def measure_studies(_: argparse.Namespace) -> Iterator[Row]:
    """Time each study at two sizes, with three replications in one process."""
    for job_count in _STUDY_JOB_COUNTS:
        with temporary_directory() as directory:
            for name, values in make_study_scenarios(job_count, directory).items():
                options = {"out": directory / name, "replications": 3, "workers": 1}
                timing = _measure_call(directory, name, [_write_scenario(directory, values)], options)
                yield Row(f"{name}, {job_count:,} jobs", timing)


def measure_environment(_: argparse.Namespace) -> Iterator[Row]:
    """Time a second episode of `make_env`, which has no command, with random actions."""
    for job_count in _JOB_COUNTS["rides"]:
        environment = dispatchlab.make_env(make_scenario("rides", job_count, "batch"))
        environment.action_space.seed(0)
        episode = partial(play_episode, environment, lambda _, space=environment.action_space: space.sample())
        episode()
        yield Row(f"An episode, {job_count:,} jobs", f"{measure_cpu_s(episode):.2f} s")


def _write_scenario(directory: Path, values: dict[str, object]) -> Path:
    (file := directory / "scenario.yaml").write_text(json.dumps(values, default=str))
    return file


def _measure_call(directory: Path, name: str, arguments: list[Path], options: dict[str, object]) -> str:
    """Describe the cost of the function `name`, and of its command. Each call gets its own `out`."""
    outputs = ({"out": Path(tempfile.mkdtemp(dir=directory), "out")} for _ in range(2))
    calls = [[name, arguments, options | output if "out" in options else options] for output in outputs]
    function_s = _time_calls(directory, calls)[1][0]
    flags = [flag for key, value in options.items() for flag in (f"--{key}", value)]
    usage = measure_command(sys.executable, "-m", "dispatchlab", name, *arguments, *flags)
    return f"{usage.cpu_s:.1f} s, {usage.peak_gb:.1f} GB; in Python {function_s:.1f} s"


if __name__ == "__main__":
    cases = {service: partial(measure_policies, service) for service in _POLICIES}
    cases |= {"commands": measure_commands, "features": measure_features, "studies": measure_studies}
    run_cases(cases | {"environment": measure_environment}, argparse.ArgumentParser(description=__doc__))
