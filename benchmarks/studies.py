"""Overhead, scaling and validity of studies. Prints a Markdown table.

python -m benchmarks.studies [CASE]...
"""

import argparse
import csv
import json
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.measuring import (
    SCENARIOS,
    Row,
    Usage,
    make_set_options,
    measure_command,
    run_cases,
    run_scenario,
    temporary_directory,
)

HOUR = SCENARIOS / "manhattan-hour.yaml"
AB = SCENARIOS / "manhattan-ab.yaml"
_TWO_FLEETS = make_set_options("variants={all: {}, fewer: {rides.fleet.size: 1800}}")


def _run_study(out: Path, *arguments: object) -> Usage:
    return measure_command(sys.executable, "-m", "dispatchlab", *arguments, "--out", out)


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _read_rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines()))


def _compute_mean(rows: list[dict[str, str]], metric: str) -> float:
    return statistics.mean(float(row[f"rides.{metric}"]) for row in rows)


def measure_overhead(options: argparse.Namespace) -> Iterator[Row]:
    """Time the whole command against its simulations, for each study size in `options.runs`."""
    run_scenario(HOUR, "--no-report")
    for run_count in options.runs:
        with temporary_directory() as directory:
            command = "compare", HOUR, *_TWO_FLEETS, "--replications", run_count // 2
            one_worker, two_workers = (
                _run_study(directory / str(worker_count), *command, "--workers", worker_count)
                for worker_count in (1, 2)
            )
            simulating_s = _read_json(directory / "1/about.json")["simulation_cpu_s"]
        yield Row(f"{run_count} runs: CPU of the simulations", f"{simulating_s:.1f} s")
        yield Row(
            f"{run_count} runs: CPU of the command over that",
            f"{one_worker.cpu_s / simulating_s:.2f}",
        )
        yield Row(
            f"{run_count} runs: one worker, and two", f"{one_worker.wall_s:.1f} s, {two_workers.wall_s:.1f} s"
        )
        yield Row(
            f"{run_count} runs: throughput of two over one",
            f"{one_worker.wall_s / two_workers.wall_s:.2f}",
        )


def measure_pairing(options: argparse.Namespace) -> Iterator[Row]:
    """Compare interval widths with each variant on the baseline's seed and on another seed."""
    overrides = {"batch": "rides.policy: batch", "5% more vehicles": "rides.fleet.size: 126"}
    variants = ", ".join(
        f"{name}: {{{key}}}, {name} apart: {{{key}, seed: 1}}" for name, key in overrides.items()
    )
    with temporary_directory() as directory:
        _run_study(
            directory,
            "compare",
            AB,
            *make_set_options(f"variants={{base: {{}}, {variants}}}"),
            "--replications",
            20,
        )
        sd = {(row["variant"], row["metric"]): row["sd"] for row in _read_rows(directory / "comparison.csv")}
    for name in overrides:
        for metric in ("rides.served_share", "rides.wait_mean_s"):
            gain = float(sd[f"{name} apart", metric]) / float(sd[name, metric])
            yield Row(f"{name}, {metric}: independent over paired width", f"{gain:.1f}")


def measure_resampling(options: argparse.Namespace) -> Iterator[Row]:
    """Compare the replayed log under ten seeds with ten resamples of it."""
    for name, scenario, size in (("Hour", HOUR, 2000), ("Hour", HOUR, 1200), ("Day's sample", AB, 120)):
        overrides = make_set_options("rides.policy=pool", f"rides.fleet.size={size}")
        replayed = [
            run_scenario(scenario, *overrides, "--no-report", "--seed", seed).metrics["rides"]
            for seed in range(10)
        ]
        with temporary_directory() as directory:
            _run_study(directory, "sweep", scenario, *overrides, "--vary", "seed=0", "--no-report")
            resampled = _read_rows(directory / "replications.csv")
        for metric, format_spec in (("served_share", ".1%"), ("wait_mean_s", ".0f"), ("pooled_share", ".1%")):
            means = statistics.mean(run[metric] for run in replayed), _compute_mean(resampled, metric)
            yield Row(
                f"{name}, {size} vehicles, {metric}: replayed, redrawn",
                f"{means[0]:{format_spec}}, {means[1]:{format_spec}}",
            )


def measure_capacity(options: argparse.Namespace) -> Iterator[Row]:
    """Size a fleet for 95% served, and check it under a seed that the search did not use."""
    for name, scenario in (("Hour", HOUR), ("Day's sample", AB)):
        with temporary_directory() as directory:
            usage = _run_study(
                directory,
                "capacity",
                scenario,
                *make_set_options("variants={}"),
                "--target",
                "served_share >= 0.95",
            )
            capacity = _read_json(directory / "capacity.json")
            run_count = _read_json(directory / "about.json")["simulations"]
            sizes = capacity["fleet_size"], round(0.9 * capacity["fleet_size"])
            _run_study(
                directory, "sweep", scenario, "--seed", 1, "--vary", "rides.fleet.size={},{}".format(*sizes)
            )
            validation_rows = _read_rows(directory / "replications.csv")
        yield Row(f"{name}: whole command, growth included", f"{usage.wall_s:.0f} s ({run_count} runs)")
        for size, rows in zip(sizes, (validation_rows[:10], validation_rows[10:]), strict=True):
            yield Row(f"{name}: served by {size} vehicles", f"{_compute_mean(rows, 'served_share'):.1%}")
        if roster := capacity["roster"]:
            hours = (result["means"]["rides.vehicle_hours"] for result in (roster, capacity))
            yield Row(f"{name}: vehicle-hours, rostered and flat", "{:,.0f}, {:,.0f}".format(*hours))
            yield Row(
                f"{name}: served by the roster",
                f"{roster['means']['rides.served_share']:.1%}",
            )


def measure_replay(options: argparse.Namespace) -> Iterator[Row]:
    """Measure the Manhattan day's replay in headless Chromium, with no GPU."""
    import shutil

    from playwright.sync_api import sync_playwright

    count_frames = """new Promise(done => {
        let frames = 0; const start = performance.now();
        const tick = now => now - start < 5000 ? (frames++, requestAnimationFrame(tick)) : done(frames / 5);
        requestAnimationFrame(tick); })"""
    with temporary_directory() as directory, sync_playwright() as playwright:
        run_scenario(SCENARIOS / "manhattan-day.yaml", out=directory)
        yield Row("Size of report.html", f"{(directory / 'report.html').stat().st_size / 1e6:.1f} MB")
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        page.goto((directory / "report.html").as_uri())
        page.evaluate("replay.then(() => null)")
        page.click("[data-part=play]")
        for speed in ("60", "1200"):
            page.select_option("[data-part=speed]", speed)
            yield Row(f"Frames a second at {speed} times real time", f"{page.evaluate(count_frames):.0f}")
        page.select_option("[data-part=speed]", "60")
        page.select_option("[data-part=vehicle]", index=1)
        page.check("[data-part=follow]")
        yield Row("Frames a second, following a vehicle at 60 times", f"{page.evaluate(count_frames):.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--runs", type=int, nargs="+", default=[40, 160], help="the sizes of `overhead`'s studies"
    )
    run_cases(
        {
            "overhead": measure_overhead,
            "pairing": measure_pairing,
            "resampling": measure_resampling,
            "capacity": measure_capacity,
            "replay": measure_replay,
        },
        parser,
    )
