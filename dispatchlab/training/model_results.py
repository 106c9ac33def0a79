"""Types shared by all predictors: the training request, the trained model and the predicted table."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import pandas as pd

from dispatchlab.io.columns import format_column_headers
from dispatchlab.io.output_directory import write_csv
from dispatchlab.io.read_options import ReadOptions
from dispatchlab.io.row_counts import RowCounts
from dispatchlab.io.staging import commit_transaction, open_transaction
from dispatchlab.io.tables import Table
from dispatchlab.predictors.storage import MODEL_FILES, MODEL_FORMAT, Manifest, write_model
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.sim.simulation import Progress


class TrainingRequest(NamedTuple):
    """The arguments of a predictor's `train` function."""

    source: Path | pd.DataFrame
    model: str
    read_options: ReadOptions
    options: Mapping[str, Any]  # Those of the kind's OPTIONS that were given.
    progress: Progress

    def create_manifest(self, kind: str, table: Table) -> Manifest:
        """Return the manifest of a model of `kind` that is trained on `table`."""
        rules = self.read_options.model_dump(exclude={"columns"}, exclude_none=True)
        return Manifest(
            format=MODEL_FORMAT, kind=kind, model=self.model, time_rules=rules, headers=dict(table.headers)
        )

    def describe_table(
        self, table: Table, used_count: int, skipped: Mapping[str, int], facts: Mapping[str, str] = {}
    ) -> dict[str, Any]:
        """Return the first entries of `Training.about`.

        `used_count` rows of `table` were used, and `skipped` counts the others by reason. `facts` are further
        entries for the table of inputs.
        """
        inputs = {
            "Log": f"{used_count:,} of {len(table):,} rows used",
            "Skipped": "; ".join(f"{reason}: {rows:,}" for reason, rows in skipped.items() if rows),
            "Columns": format_column_headers(table.headers.items()),
            **facts,
        }
        name = self.source.name if isinstance(self.source, Path) else "a DataFrame"
        reasons = {reason: int(rows) for reason, rows in skipped.items() if rows}
        counts = RowCounts(used_count, len(table) - used_count - sum(reasons.values()), skipped=reasons)
        return {
            "name": name,
            "inputs": {subject: fact for subject, fact in inputs.items() if fact},
            "rows": {"log": counts._asdict()},
        }


@dataclass(frozen=True, eq=False)
class Training:
    """A fitted model, with its accuracy on the latest part of its log."""

    FILES: ClassVar = (*MODEL_FILES, "accuracy.csv")

    manifest: Manifest
    arrays: Mapping[str, Array]
    accuracy: pd.DataFrame
    held_out: pd.DataFrame  # The actual and predicted values of the latest part.
    about: Mapping[str, Any]

    def write(self, directory: Path) -> None:
        """Write the model and its accuracy table in `directory`."""
        write_model(directory, self.manifest, self.arrays)
        write_csv(directory / "accuracy.csv", self.accuracy.round(4))


@dataclass(frozen=True, eq=False)
class Prediction:
    """A table with a model's predictions added."""

    table: pd.DataFrame  # The input's rows and columns, then the added ones.
    added: tuple[str, ...]
    blank_rows: Mapping[str, int]  # Rows with no prediction, by reason.
    fallback_rows: Mapping[str, int]  # Rows predicted without an input that the model uses, by that input.

    @classmethod
    def from_table(
        cls,
        table: Table,
        added: pd.DataFrame,
        source: Path | pd.DataFrame,
        blank_rows: Mapping[str, int],
        missing_counts: Mapping[str, int],
    ) -> Self:
        """Join the predictions `added` to the original rows of `table`, which was read from `source`.

        `blank_rows` counts the rows with no prediction by reason. `missing_counts` counts the rows predicted
        without an input, by that input.
        """
        joined_table = _join_predictions(table, added, source)
        other_blank_counts = {
            "no trip of its own" if "lon" in table else "no values": len(joined_table) - len(table)
        }
        blank, fallback = (
            {name: rows for name, rows in counts.items() if rows}
            for counts in ({**blank_rows, **other_blank_counts}, missing_counts)
        )
        return cls(joined_table, tuple(added), blank, fallback)

    def write(self, path: Path) -> None:
        """Write the table to `path` atomically. Only an earlier prediction is ever replaced."""
        with open_transaction(path.parent) as staging_directory:
            if path.exists() and path.stat().st_size:
                with path.open("rb") as file:
                    if not file.readline().rstrip().endswith(",".join(self.added).encode()):
                        raise InputError(
                            f"--out is {path}, which holds something other than this model's predictions "
                            "and will not be replaced. Move that file, or choose another name."
                        )
            write_csv(staging_directory / path.name, self.table)
            commit_transaction(staging_directory)


def _join_predictions(table: Table, added: pd.DataFrame, source: Path | pd.DataFrame) -> pd.DataFrame:
    """Join `added` to the original `table`. An input header that clashes gets a numeric suffix."""
    assert table.original is not None
    original = table.original
    if isinstance(source, Path):  # An empty line is no row, but a DataFrame's rows must stay aligned.
        original = original[~(original.isna() | (original == "")).all(axis=1)]
    headers = [str(header) for header in original.columns]
    used_headers = set(added.columns)
    for index, header in enumerate(headers):
        if header in used_headers:
            numbered_headers = (f"{header}_{number}" for number in count(2))
            headers[index] = next(
                name for name in numbered_headers if name not in used_headers and name not in headers
            )
        used_headers.add(headers[index])
    joined = original.set_axis(headers, axis=1).join(added)
    # The reader turns a named index into columns. Any other index is restored.
    if not isinstance(source, Path) and source.shape == original.shape:
        return joined.set_axis(source.index)
    return joined.reset_index(drop=True)
