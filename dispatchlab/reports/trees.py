"""The page and the terminal summary for a trained ID3 tree."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
from rich.console import RenderableType

from dispatchlab.io.columns import split_header_words
from dispatchlab.predictors.id3 import rules
from dispatchlab.predictors.id3.tree import Tree
from dispatchlab.reports.cards import Card
from dispatchlab.reports.formatting import TextTable, format_count, format_share
from dispatchlab.reports.model_findings import (
    GAIN_HEADER,
    GAIN_PHRASES,
    UNMEASURED,
    AccuracyRow,
    classify_gain,
    format_gain,
    format_tested_share,
    list_model_trust_items,
    render_model_summary,
)
from dispatchlab.reports.pages import render_template
from dispatchlab.training.gains import MIN_TESTED_ROWS
from dispatchlab.training.model_results import Training

_MAX_TERMINAL_RULES = 30
_MAX_PAGE_RULES = 1000
_COORDINATE_HEADER = re.compile(r"\b(lat|latitude|lon|lng|longitude)\b")
_PERSONAL_HEADER = re.compile(
    r"(rider|customer|user|passenger|client|recipient|shipper|driver|courier|contact)"
    r" ?(id|name|no|number|key)?$"
    r"|\b(phone|mobile|e ?mail|address)( no| number)?$"
)


def render_training_page(training: Training) -> str:
    """Return the HTML report of `training`."""
    from dispatchlab.reports.tree_layout import build_tree_layout

    tree = _mask_personal_values(Tree.from_arrays(training.arrays))
    return render_template(
        "trees.html",
        about=training.about,
        headline=_format_headline(training, tree),
        cards=_list_cards(training),
        trust_items=list_model_trust_items(training, _get_tests(training)),
        accuracy=_tabulate_accuracy(training),
        drift_warning=_format_drift_warning(training),
        gains=_tabulate_gains(training),
        entropy=_compute_entropy_bits(tree),
        layout=build_tree_layout(tree),
        rules=_tabulate_rules(training, tree, _MAX_PAGE_RULES),
        truncation_note=_format_truncation_note(tree, _MAX_PAGE_RULES),
        classes=_tabulate_classes(training.held_out),
    )


def _mask_personal_values(tree: Tree) -> Tree:
    """Return `tree` for display, with coordinates rounded and identifiers replaced by ordinals."""
    features = list(tree.features)
    nodes = tree.nodes.copy()
    for index, feature in enumerate(tree.features):
        header = " ".join(split_header_words(feature.name))
        is_coordinate = _COORDINATE_HEADER.search(header)
        if not (is_coordinate or _PERSONAL_HEADER.search(header)):
            continue
        is_split = nodes["column"] == index
        if feature.kind == "categories":
            labels = (value and f"#{ordinal}" for ordinal, value in enumerate(feature.values, 1))
            features[index] = replace(feature, values=tuple(labels))
        elif is_coordinate:
            nodes["cut"][is_split] = nodes["cut"][is_split].round(2)
        else:
            features[index] = replace(feature, name=f"{feature.name} (rank of cut)")
            nodes["cut"][is_split] = np.unique(nodes["cut"][is_split], return_inverse=True)[1] + 1
    return replace(tree, features=tuple(features), nodes=nodes)


def render_training_summary(training: Training) -> RenderableType:
    """Return the terminal summary of `training`."""
    tree = Tree.from_arrays(training.arrays)
    return render_model_summary(
        training,
        _get_tests(training),
        _format_headline(training, tree),
        _tabulate_accuracy(training),
        _format_drift_warning(training),
        _tabulate_gains(training),
        _tabulate_rules(training, tree, _MAX_TERMINAL_RULES),
        _format_truncation_note(tree, _MAX_TERMINAL_RULES),
        training.about["inputs"],
        "The saved model is fitted on the whole log.",
    )


def _get_tests(training: Training) -> dict[str, AccuracyRow]:
    return {f"the {row['fifth']} fifth": row for row in training.accuracy.to_dict("records")}


def _format_headline(training: Training, tree: Tree) -> str:
    latest, random = _get_tests(training).values()
    prefix = f"A tree of {format_count(len(tree.leaves), 'rule')} predicts {training.about['label']}."
    if classify_gain(latest) == UNMEASURED:
        rows = format_count(latest["tested_rows"], "row")
        return f"{prefix} The log is too short to measure its accuracy: a fifth of it is {rows}."
    latest_text, random_text = (
        f"{format_share(row['accuracy'])} against {format_share(row['majority_accuracy'])}"
        for row in (latest, random)
    )
    return (
        f"{prefix} On the latest fifth of the log, its accuracy was {latest_text} for the most common label: "
        f"{GAIN_PHRASES[classify_gain(latest)]}. On a random fifth, it was {random_text}: "
        f"{GAIN_PHRASES[classify_gain(random)]}."
    )


def _list_cards(training: Training) -> list[Card]:
    return [
        Card(format_tested_share(row[measure], row["tested_rows"]), label, f"on {name}", metric=measure)
        for name, row in _get_tests(training).items()
        for measure, label in (
            ("accuracy", "The tree was right"),
            ("majority_accuracy", "The most common label was right"),
        )
        if row["tested_rows"]
    ]


def _tabulate_accuracy(training: Training) -> TextTable:
    rows = [
        (
            name.capitalize(),
            f"{row['tested_rows']:,}",
            *(
                format_tested_share(row[each], row["tested_rows"])
                for each in ("accuracy", "majority_accuracy")
            ),
            format_gain(row),
            classify_gain(row),
        )
        for name, row in _get_tests(training).items()
    ]
    return TextTable(("Tested on", "Rows", "Accuracy", "Majority baseline", GAIN_HEADER, "Verdict"), rows)


def _format_drift_warning(training: Training) -> str:
    """Return a warning if the accuracies of `training` differ by over three standard errors, or else ""."""
    accuracies = training.accuracy["accuracy"]
    row_counts = training.accuracy["tested_rows"]
    if row_counts[0] < MIN_TESTED_ROWS or not abs(accuracies[0] - accuracies[1]) > 3 * np.sqrt(
        (accuracies * (1 - accuracies) / row_counts).sum()
    ):
        return ""
    return (
        "The latest rows are unlike the rest. If the log is in order of time, things have changed, "
        "and the latest fifth is the better estimate. If it is sorted otherwise, "
        "only the random fifth is a fair test."
    )


def _tabulate_gains(training: Training) -> TextTable:
    rows = [(name, kind, f"{gain:.4f}") for name, kind, gain in training.about["gains"].itertuples()]
    return TextTable(("Column", "Read as", "Gain, bits"), rows)


def _compute_entropy_bits(tree: Tree) -> float:
    shares = tree.counts[0] / tree.counts[0].sum()
    return float(shares @ np.log2(1 / shares))


def _tabulate_rules(training: Training, tree: Tree, max_rules: int) -> TextTable:
    """Return all rules of `tree` in order or, if there are over `max_rules`, the most used ones."""
    if len(tree.leaves) <= max_rules:
        leaves = rules.list_leaves(tree)
    else:
        leaves = tree.leaves[
            np.argsort(-tree.counts[tree.leaves].sum(axis=1), kind="stable")[:max_rules]
        ].tolist()
    rows = [
        (
            rules.format_rule(tree, leaf),
            f"{counts.sum():,}",
            format_share(counts.max() / counts.sum()),
        )
        for leaf, counts in zip(leaves, tree.counts[leaves], strict=True)
    ]
    return TextTable((f"Rule for {training.about['label']}", "Rows", "Right"), rows)


def _format_truncation_note(tree: Tree, max_rules: int) -> str:
    return (
        f"These are the {max_rules:,} most used of {len(tree.leaves):,} rules."
        if len(tree.leaves) > max_rules
        else ""
    )


def _tabulate_classes(held_out: pd.DataFrame) -> TextTable:
    tested = held_out[held_out["fifth"] == "random"]
    is_correct = tested["actual"] == tested["prediction"]
    by_actual, by_prediction = (
        is_correct.groupby(tested[column], observed=False) for column in ("actual", "prediction")
    )
    recalls, precisions = (
        map(format_tested_share, groups.mean(), groups.size(), strict=True)
        for groups in (by_actual, by_prediction)
    )
    rows = [
        (name, f"{row_count:,}", *shares)
        for (name, row_count), *shares in zip(by_actual.size().items(), recalls, precisions, strict=True)
    ]
    return TextTable(("Label", "Rows in the random fifth", "Recall", "Precision"), rows)
