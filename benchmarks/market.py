"""Results of the built-in comparisons of the ride market, and the gap of broadcast's hill climbing.

python -m benchmarks.market [CASE]...
"""

import argparse
from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

import dispatchlab
from benchmarks.measuring import Row, run_cases
from dispatchlab.policies.broadcast import choose_offers
from dispatchlab.reports import formatting

_REPORTED_METRICS = {
    "guess": ("open_to_pickup_mean_s", "wait_mean_s", "served_share", "guess_shown_share"),
    "declines": ("served_share", "wait_mean_s", "wait_within_5min_share"),
    "short-supply": ("revenue", "served_share", "wait_mean_s"),
    "shared-fleet": ("total.served_share", "total.cost_per_job", "wait_mean_s", "meals.on_time_share"),
}


def measure_comparison(name: str, _: argparse.Namespace) -> Iterator[Row]:
    """Run the built-in comparison `name`, and yield the change in each reported metric."""
    study = dispatchlab.compare(name, replications=20, workers=1)
    metrics = [metric if "." in metric else f"rides.{metric}" for metric in _REPORTED_METRICS[name]]
    for row in study.comparison[study.comparison["metric"].isin(metrics)].itertuples():
        change = formatting.format_difference(row.metric, row.difference, row.ci_low, row.ci_high)
        yield Row(
            f"{row.variant}: {row.metric}",
            f"{formatting.format_metric(row.metric, row.baseline_mean)}, {change}",
        )
    if "rides.guess_right_rate" in study.replications:
        accuracy = study.replications.query("variant == 'guess'")["rides.guess_right_rate"].mean()
        yield Row("guess: rides.guess_right_rate", f"{accuracy:.1%}")


def measure_hill_climbing(_: argparse.Namespace) -> Iterator[Row]:
    """Compare hill climbing with brute force, for seven drivers, four orders and uniform probabilities."""
    all_assignments = np.array(list(product(range(4), repeat=7)))[:, :, None] == np.arange(4)
    gaps = []
    driver, order = np.nonzero(np.ones((7, 4)))
    for seed in range(1000):
        probabilities = np.random.default_rng(seed).uniform(size=(7, 4))
        chosen = np.isin(np.arange(28), choose_offers(driver, order, probabilities.ravel())).reshape(1, 7, 4)
        chosen_value, best_value = (
            (1 - np.prod(1 - probabilities * shown, axis=1)).mean(axis=1).max()
            for shown in (chosen, all_assignments)
        )
        gaps.append(1 - chosen_value / best_value)
    yield Row("Equal to brute force, of 1,000", f"{np.mean(np.less(gaps, 1e-9)):.1%}")
    yield Row("Mean and worst gap", f"{np.mean(gaps):.3%}, {max(gaps):.2%}")


if __name__ == "__main__":
    cases = {name: partial(measure_comparison, name) for name in _REPORTED_METRICS}
    run_cases({**cases, "climbing": measure_hill_climbing}, argparse.ArgumentParser(description=__doc__))
