"""Accuracy and CPU time of the destination predictor: `python -m benchmarks.destination [CASE...]`."""

import argparse
import sys
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import dispatchlab
from benchmarks.measuring import DATA, Row, measure_command, measure_cpu_s, run_cases, temporary_directory
from dispatchlab.predictors.destination.model import DestinationModel
from tests.support.habit_logs import (
    is_hit,
    simulate_journeys,
    split_frequent_riders,
    split_journeys,
    to_trip_table,
)

_MODELS = (("boosted", None), ("logistic", None), ("bayes", "both"), ("bayes", "origin"), ("bayes", "time"))
_LOGS = {
    "steady, 1,000 riders": {"riders": 1000},
    "loyal, 100 riders": {"loyalty": (0.85, 1)},
    "loyal, 5 riders": {"loyalty": (0.95, 1), "riders": 5},
    "one rider": {"riders": 1, "days": 300, "loyalty": (0.85, 1)},
    "just below the target precision": {"riders": 30, "loyalty": (0.88, 0.88)},
    "half change workplace": {"loyalty": (0.85, 1), "moving": 0.5},
    "loyalty falls by 10 points": {"loyalty": (0.95, 1), "fading": 0.1},
    "loyalty falls by 20 points": {"loyalty": (1, 1), "fading": 0.2},
    "pure noise, small town": {"loyalty": (0, 0), "city_m": 1100},
}


def measure_sendy(_: argparse.Namespace) -> Iterator[Row]:
    """Train on the first four fifths of each customer with 30 or more orders, and predict the rest."""
    earlier, latest = split_frequent_riders(pd.read_csv(DATA / "meals" / "sendy-deliveries.csv"))
    for model, features in _MODELS:
        with temporary_directory() as directory:
            dispatchlab.train(
                "destination", earlier, out=directory, model=model, features=features, report=False
            )
            table = dispatchlab.predict(directory, latest).table.sort_values("confidence", ascending=False)
        hits = is_hit(table.guess_lon, table.guess_lat, table.dropoff_lon, table.dropoff_lat)
        precisions = np.cumsum(hits) / np.arange(1, len(hits) + 1)
        name = f"{model} {features or ''}".strip()
        best_coverage = (np.flatnonzero(precisions >= 0.9).max(initial=-1) + 1) / len(hits)
        yield Row(f"{name}: shown", _format_precision(hits, table.shown.to_numpy()))
        yield Row(f"{name}: coverage at 90% in hindsight", f"{best_coverage:.1%}")
        yield Row(f"{name}: precision at 30% coverage", f"{precisions[int(0.3 * len(hits))]:.1%}")
        yield Row(f"{name}: top-1, and mean confidence", f"{hits.mean():.1%}, {table.confidence.mean():.1%}")


def measure_precision(_: argparse.Namespace) -> Iterator[Row]:
    """Measure whether shown predictions reach 90% on the latest fifth of ten simulated logs of each kind."""
    for name, settings in _LOGS.items():
        hits = []
        shown = []
        for seed in range(100, 110):
            earlier, latest = split_journeys(simulate_journeys(seed=seed, **settings))
            guesses = DestinationModel.fit("boosted", earlier).guess(latest)
            hits.append(is_hit(*guesses[:2], *latest[4:]))
            shown.append(guesses.shown)
        precisions = [
            log_hits[is_shown].mean()
            for log_hits, is_shown in zip(hits, shown, strict=True)
            if is_shown.any()
        ]
        worst_text = (
            f"; {len(precisions)} logs show any, the worst {min(precisions):.1%}" if precisions else ""
        )
        yield Row(name, _format_precision(np.concatenate(hits), np.concatenate(shown)) + worst_text)


def _format_precision(hits: np.ndarray, shown: np.ndarray) -> str:
    return f"{hits[shown].mean():.1%} right on {shown.mean():.1%} of trips" if shown.any() else "none shown"


def measure_speed(_: argparse.Namespace) -> Iterator[Row]:
    """Time training on a million simulated trips, about 100 a rider, and predicting the next 250,000."""
    earlier, latest = split_journeys(simulate_journeys(riders=10_200, days=95, seed=1))
    prediction_count = len(latest.rider)
    DestinationModel.fit("boosted", earlier.take(slice(2000)))  # Loads the kernels.
    with temporary_directory() as directory:
        log, later_log, model, out = (
            directory / name for name in ("log.csv", "later.csv", "model", "out.csv")
        )
        to_trip_table(earlier).to_csv(log, index=False)
        table = to_trip_table(latest).iloc[:, :4]
        table.to_csv(later_log, index=False)
        command = sys.executable, "-m", "dispatchlab"
        usage = measure_command(*command, "train", "destination", log, "--out", model)
        yield Row(f"train command, {len(earlier.rider):,} trips", f"{usage.cpu_s:.1f} s")
        with np.load(model / "model.npz") as arrays:
            fitted = DestinationModel.from_arrays(arrays)
        calls = {
            "guess on arrays": partial(fitted.guess, latest),
            "predict, DataFrame": partial(dispatchlab.predict, model, table),
            "predict, from CSV": partial(dispatchlab.predict, model, later_log),
            "predict, CSV to CSV": partial(dispatchlab.predict, model, later_log, out=out),
        }
        for name, call in calls.items():
            yield Row(f"{name}, guesses a CPU s", f"{prediction_count / measure_cpu_s(call):,.0f}")
        usage = measure_command(*command, "predict", model, later_log, "--out", out)
        yield Row("predict command with start-up, guesses a CPU s", f"{prediction_count / usage.cpu_s:,.0f}")
    yield Row(
        "one guess on arrays",
        f"{1000 * measure_cpu_s(partial(fitted.guess, latest.take(slice(1))), 200):.2f} ms",
    )


if __name__ == "__main__":
    run_cases(
        {"sendy": measure_sendy, "promise": measure_precision, "speed": measure_speed},
        argparse.ArgumentParser(description=__doc__),
    )
