"""ID3 against scikit-learn's tree, on simulated rows: `python -m benchmarks.trees [CASE...] [--rows N]`.

ID3 is timed from a DataFrame of text, with its own encoding. scikit-learn's tree gets the same rows already
one-hot encoded, which is not timed. A tenth of the labels are flipped; accuracy is on unseen, unflipped rows.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

from benchmarks.measuring import Row, measure_command, run_cases, temporary_directory
from dispatchlab import ID3Classifier
from dispatchlab.predictors.id3.paper import list_combinations, paper_tree

RowGenerator = Callable[[int, np.random.Generator], tuple[pd.DataFrame, np.ndarray]]
TEST_ROW_COUNT = 50_000


def generate_paper_rows(row_count: int, random: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Return `row_count` rows of the paper's features, drawn from `random`, and their labels."""
    table = list_combinations().iloc[random.integers(54, size=row_count)].reset_index(drop=True)
    return table, paper_tree().predict(table) == 1


def generate_wide_rows(row_count: int, random: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Return `generate_paper_rows(row_count, random)` with eight more columns of noise."""
    table, pushed = generate_paper_rows(row_count, random)
    noise = {f"noise_{size}": random.choice(list("abcdefghij")[:size], row_count) for size in range(3, 11)}
    return table.assign(**noise), pushed


def generate_numeric_rows(row_count: int, random: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Return `generate_paper_rows(row_count, random)` with two numeric columns that affect the label."""
    table, pushed = generate_paper_rows(row_count, random)
    table = table.assign(away_km=random.exponential(30, row_count), spare_t=random.uniform(0, 20, row_count))
    return table, pushed & (table["away_km"] < 20 + 3 * table["spare_t"]).to_numpy()


def generate_noisy_rows(
    generate: RowGenerator, row_count: int
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Return `row_count` rows from `generate`, labels with a tenth flipped, and the true labels."""
    random = np.random.default_rng(0)
    table, truth = generate(row_count, random)
    return table, truth ^ (random.random(row_count) < 0.1), truth


def measure_fitting(generate: RowGenerator, options: argparse.Namespace) -> Iterator[Row]:
    """Time and score each tree on `options.rows` rows from `generate`."""
    table, labels, truth = generate_noisy_rows(generate, options.rows + TEST_ROW_COUNT)
    one_hot = np.asfortranarray(pd.get_dummies(table).to_numpy(np.float32))
    ID3Classifier().fit(table[:100], labels[:100])  # Loads the kernels.
    peer_s = 0.0
    for name, model, inputs in (
        ("scikit-learn", DecisionTreeClassifier(criterion="entropy", random_state=0), one_hot),
        ("ID3", ID3Classifier(), table),
        ("ID3 unpruned", ID3Classifier(prune=False), table),
    ):
        start_s = time.process_time()
        model.fit(inputs[TEST_ROW_COUNT:], labels[TEST_ROW_COUNT:])
        duration_s = time.process_time() - start_s
        yield Row(f"{name}, CPU s", f"{duration_s:.2f}")
        yield Row(f"{name}, accuracy", f"{model.score(inputs[:TEST_ROW_COUNT], truth[:TEST_ROW_COUNT]):.2%}")
        if peer_s:
            yield Row(f"{name}, times scikit-learn's time", f"{duration_s / peer_s:.2f}")
        peer_s = peer_s or duration_s


def measure_commands(options: argparse.Namespace) -> Iterator[Row]:
    """Time the train and predict commands on `options.rows` rows."""
    table, labels, _ = generate_noisy_rows(generate_numeric_rows, options.rows)
    with temporary_directory() as directory:
        table.assign(hired=labels).round(2).to_csv(log := directory / "log.csv", index=False)
        for command in (
            ("train", "truck-push", log, "--label", "hired", "--out", directory / "model"),
            ("predict", directory / "model", log, "--out", directory / "out.csv"),
        ):
            yield Row(
                f"{command[0]}, CPU s",
                f"{measure_command(sys.executable, '-m', 'dispatchlab', *command).cpu_s:.1f}",
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    run_cases(
        {
            "paper": partial(measure_fitting, generate_paper_rows),
            "wide": partial(measure_fitting, generate_wide_rows),
            "numeric": partial(measure_fitting, generate_numeric_rows),
            "commands": measure_commands,
        },
        parser,
    )
