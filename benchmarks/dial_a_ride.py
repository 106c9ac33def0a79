"""The `dial-a-ride` policy on Cordeau's instances, and on a day of bookings in Manhattan.

Usage: python -m benchmarks.dial_a_ride [CASE...]
"""

import argparse
from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks.measuring import DATA, SCENARIOS, Row, make_set_options, run_cases, run_scenario

_BOOKED_DAY = (
    f"rides.demand={{file: {DATA / 'nyc/yellow-2015-01-15-sample.csv'}, scale: 0.25}}",
    "rides.fleet={size: 22, capacity: 8}",
    "rides.riders={bookings: {share: 0.7, notice: 12h}}",
)


def measure_cordeau(_: argparse.Namespace) -> Iterator[Row]:
    """Yield the gaps to the proven optima, and the CPU time of the whole commands."""
    directory = DATA / "routing/cordeau"
    run_scenario(SCENARIOS / "cordeau.yaml", "--no-report")  # Compiles.
    optima = pd.read_csv(directory / "optima.csv", index_col="instance")["optimal_distance"]
    runs = [
        run_scenario(
            SCENARIOS / "cordeau.yaml", "--no-report", "--set", f"rides.instance.path={directory / name}.txt"
        )
        for name in optima.index
    ]
    gaps = np.array([run.metrics["rides"]["vehicle_km"] for run in runs]) / optima - 1
    yield Row("Least served share", f"{min(run.metrics['rides']['served_share'] for run in runs):.1%}")
    yield Row("Mean and worst gap", f"{gaps.mean():.2%}, {gaps.max():.2%}")
    yield Row("Most CPU s of a command", f"{max(run.usage.cpu_s for run in runs):.1f}")


def measure_bookings(_: argparse.Namespace) -> Iterator[Row]:
    """Yield the service and the cost of a day on which most riders book ahead."""
    for policy in ("pool", "{name: dial-a-ride, effort: 0}", "dial-a-ride"):
        options = make_set_options(*_BOOKED_DAY, f"rides.policy={policy}")
        run = run_scenario(SCENARIOS / "manhattan-day.yaml", "--no-report", *options)
        metrics = run.metrics["rides"]
        yield Row(
            policy,
            f"{metrics['served_share']:.1%} of {metrics['jobs']:,} served, {metrics['vehicle_km']:,.0f} km, "
            f"{metrics.get('broken_confirmations', 0)} broken, {run.usage.cpu_s:.1f} CPU s",
        )


if __name__ == "__main__":
    run_cases(
        {"cordeau": measure_cordeau, "bookings": measure_bookings},
        argparse.ArgumentParser(description=__doc__),
    )
