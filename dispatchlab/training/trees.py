"""Training, evaluating and applying an ID3 tree on any labelled table."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from dispatchlab.io.labelled_table import (
    check_numeric_cells,
    describe_columns,
    detect_decimal_mark,
    find_column,
    find_time_order,
    is_continuous,
    is_row_id,
    parse_numeric_column,
    read_labelled_table,
)
from dispatchlab.io.read_options import ReadOptions
from dispatchlab.io.tables import Table
from dispatchlab.predictors.id3.training import MIN_ROWS_TO_PRUNE, fit_tree
from dispatchlab.predictors.id3.tree import LEAF, Tree
from dispatchlab.predictors.id3.values import BLANK, encode_categories
from dispatchlab.predictors.storage import Manifest
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError, suggest_correction
from dispatchlab.training.gains import estimate_gain
from dispatchlab.training.model_results import Prediction, Training, TrainingRequest

KIND = "truck-push"
MODELS = ("id3",)
OPTIONS = ("label", "ignore", "prune")
MAX_CLASSES = 200


def train(request: TrainingRequest) -> Training:
    """Fit a tree on the table in `request`, and evaluate it on the latest fifth and on a random fifth."""
    full_table, label, ignored = _read_log(request)
    table, labels, classes = _select_labelled_rows(full_table, label)
    frame = table.cells.drop(columns=[label, *ignored])
    numeric_columns = {
        name: parse_numeric_column(table, name) for name in frame if is_continuous(table, name)
    }
    id_columns = [name for name, values in numeric_columns.items() if is_row_id(name, values)]
    for name, values in numeric_columns.items():
        frame[name] = values
    frame = frame.drop(columns=id_columns)
    prune = request.options.get("prune", True)
    if frame.empty:
        raise InputError(
            f"{table.source_name} has no column to predict {label!r} from. {describe_columns(table)}"
        )

    tree, gains, unpruned_leaf_count = fit_tree(frame, labels, classes, prune)
    request.progress(0.4)
    time_column, order = find_time_order(table, label, request.read_options)
    accuracy, held_out = _evaluate_on_holdouts(frame, labels, classes, prune, order)

    id_columns += gains.index[gains["kind"] == "id"].tolist()
    facts = {
        "Label": label,
        "Ignored": ", ".join(ignored),
        "Left out": ", ".join(f"{name} (different in nearly every row)" for name in id_columns),
        "Latest fifth": f"by {time_column}" if time_column else "the last rows of the table",
        "Pruning": _describe_pruning(prune, len(table), unpruned_leaf_count, len(tree.leaves)),
    }
    about = request.describe_table(full_table, len(table), {"no label": len(full_table) - len(table)}, facts)
    about |= {"label": label, "gains": gains[gains["kind"] != "id"]}
    decimal_marks = np.array(
        [(name, detect_decimal_mark(table, name)) for name in numeric_columns], str
    ).reshape(-1, 2)
    # The values of a column that the tree never splits on, such as phone numbers, are not saved.
    used_features = tree.used_features
    features = tuple(
        feature if feature in used_features else replace(feature, values=()) for feature in tree.features
    )
    arrays = (
        replace(tree, features=features).to_arrays()
        | {"decimal_marks": decimal_marks}
        | _get_typed_classes(table.cells[label], labels)
    )
    return Training(request.create_manifest(KIND, table), arrays, accuracy, held_out, about)


def _read_log(request: TrainingRequest) -> tuple[Table, str, list[str]]:
    """Return the table of `request`, its label column and the columns to ignore."""
    if request.read_options.columns:
        raise InputError("--columns does not apply here: a tree takes the table's own headers. Leave it out.")
    label = request.options.get("label")
    ignore = request.options.get("ignore", ())
    ignore = [ignore] if isinstance(ignore, str) else list(map(str, ignore))
    table = read_labelled_table(request.source, "train", [] if label is None else [str(label), *ignore])
    if label is None:
        raise InputError(
            f"{table.source_name}: name the column to predict with --label. {describe_columns(table)}"
        )
    label = _require_column(table, "--label", str(label))
    ignored = [_require_column(table, "--ignore", name) for name in ignore]
    if label in ignored:
        raise InputError(f"--ignore names {label!r}, which is the label. Take it off --ignore.")
    return table, label, ignored


def _require_column(table: Table, option: str, name: str) -> str:
    if (header := find_column(table, name)) is None:
        raise InputError(
            f"{option} is {name!r}, and {table.source_name} has no such column. "
            f"{suggest_correction(name, table.headers)}"
        )
    return header


def _select_labelled_rows(table: Table, label: str) -> tuple[Table, Array, tuple[str, ...]]:
    """Return the rows of `table` that have a `label`, each one's class index, and the classes."""
    labels, names = encode_categories(table.cells[label], blank_words=())
    classes = tuple(name for name in names if name != BLANK)  # A blank is sorted last.
    if not classes:
        raise InputError(f"{table.source_name} has no row with a value for {label!r}. Add labelled rows.")
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"{table.source_name}: {label!r} has {len(classes):,} values, "
            f"and a label may have {MAX_CLASSES}. "
            "A tree predicts a category, such as yes or no. Group the values, or name another column."
        )
    has_label = labels < len(classes)
    return replace(table, cells=table.cells[has_label]), labels[has_label], classes


def _get_typed_classes(cells: pd.Series, labels: Array) -> dict[str, Array]:
    """Return the classes as numbers or booleans if `cells` has that type, so that predictions keep it."""
    classes = cells.iloc[np.unique(labels, return_index=True)[1]].convert_dtypes()
    return {"typed_classes": np.array(classes.tolist())} if classes.dtype.kind in "biuf" else {}


def _describe_pruning(prune: bool, row_count: int, unpruned_leaf_count: int, leaf_count: int) -> str:
    if prune and row_count >= MIN_ROWS_TO_PRUNE:
        return f"on a held-out third, from {unpruned_leaf_count:,} rules to {leaf_count:,}"
    return f"none, since the table has under {MIN_ROWS_TO_PRUNE} rows" if prune else "turned off"


def _evaluate_on_holdouts(
    frame: pd.DataFrame, labels: Array, classes: tuple[str, ...], prune: bool, order: Array
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the accuracy, and the actual and predicted labels, on the latest fifth and on a random one.

    Only the random fifth is representative of a table sorted by its columns, whose last rows differ from the
    rest.
    """
    metrics = []
    results = []
    for fifth, rows in (("latest", order), ("random", np.random.default_rng(0).permutation(len(order)))):
        train_rows, test_rows = np.split(rows, [len(rows) - len(rows) // 5])
        tree = fit_tree(frame.iloc[train_rows], labels[train_rows], classes, prune).tree
        codes = {"actual": labels[test_rows], "prediction": tree.predict(frame.iloc[test_rows])}
        class_columns = {
            name: pd.Categorical.from_codes(class_codes, classes) for name, class_codes in codes.items()
        }
        results.append(result := pd.DataFrame({"fifth": fifth, **class_columns}, frame.index[test_rows]))
        predictions = {
            "accuracy": result["prediction"],
            "majority_accuracy": classes[tree.counts[0].argmax()],
        }
        hits = {name: result["actual"] == prediction for name, prediction in predictions.items()}
        shares = {name: is_hit.mean() for name, is_hit in hits.items()}
        gain = estimate_gain(~hits["accuracy"], ~hits["majority_accuracy"])
        metrics.append({"fifth": fifth, "tested_rows": len(test_rows), **shares, **gain})
    return pd.DataFrame(metrics), pd.concat(results)


def predict(
    manifest: Manifest, arrays: Mapping[str, Array], source: Path | pd.DataFrame, read_options: ReadOptions
) -> Prediction:
    """Apply the tree in `manifest` and `arrays` to `source`, which is read with `read_options`."""
    tree = Tree.from_arrays(arrays)
    table = read_labelled_table(source, "predict", [*manifest.headers, *read_options.columns.values()])
    frame = pd.DataFrame(index=table.cells.index)
    headers = _match_feature_headers(table, tree, read_options.columns)
    decimal_marks = dict(arrays["decimal_marks"].tolist())
    for name, header in headers.items():
        frame[name] = (
            parse_numeric_column(table, header, decimal_marks[name])
            if name in decimal_marks
            else table.cells[header]
        )
    deciding_nodes = tree.find_deciding_nodes(frame)
    classes = pd.Series(arrays.get("typed_classes", tree.classes)).convert_dtypes()
    predictions = pd.DataFrame(
        {"prediction": classes.array[tree.counts.argmax(axis=1)[deciding_nodes]]}, frame.index
    )
    split_columns = tree.nodes["column"][deciding_nodes]
    missing_counts = {}
    for column in np.unique(split_columns[split_columns != LEAF]):
        feature = tree.features[column]
        has_no_branch = split_columns == column
        if feature.kind == "numbers":
            check_numeric_cells(
                table, headers[feature.name], has_no_branch, decimal_marks.get(feature.name, "")
            )
        missing_counts[f"a branch for its {feature.name}"] = int(has_no_branch.sum())
    return Prediction.from_table(table, predictions, source, {}, missing_counts)


def _match_feature_headers(table: Table, tree: Tree, renames: Mapping[str, str]) -> dict[str, str]:
    """Return the header in `table` of each column that `tree` splits on, after `renames`."""
    for name in renames.keys() - set(tree.columns):
        raise InputError(
            f"--columns has the key {name!r}. Write the model's column name, then the file's header. "
            f"{suggest_correction(name, tree.columns)}"
        )
    expected_headers = {
        feature.name: renames.get(feature.name, feature.name) for feature in tree.used_features
    }
    headers = {
        name: header
        for name, expected in expected_headers.items()
        if (header := find_column(table, expected))
    }
    if missing_names := [name for name in expected_headers if name not in headers]:
        raise InputError(
            f"{table.source_name} has no column "
            f"{', '.join(repr(expected_headers[name]) for name in missing_names)}, "
            "which the tree splits on. Add it, or name it in --columns, "
            f"as {{{missing_names[0]}: the file's header}}. "
            f"{describe_columns(table)}"
        )
    return headers
