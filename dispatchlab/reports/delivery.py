"""The page and the terminal summary for a trained delivery-time predictor."""

import math

import pandas as pd
from rich.console import RenderableType

from dispatchlab.reports.cards import Card
from dispatchlab.reports.formatting import TextTable, format_list
from dispatchlab.reports.model_findings import (
    GAIN_HEADER,
    UNMEASURED,
    AccuracyRow,
    classify_gain,
    format_gain,
    format_tested_share,
    list_model_trust_items,
    render_model_summary,
)
from dispatchlab.reports.pages import render_template
from dispatchlab.training.model_results import Training
lazy from dispatchlab.reports.plots.delivery import plot_calibration

_LABELS = {
    "to_store": "To the store",
    "store_wait": "Wait at the store",
    "to_customer": "To the customer",
    "handover": "Hand-over",
    "kitchen": "Kitchen",
}
_HEADERS = ("Stage", "Rows tested", "Mean error", "Within p90", "Strongest baseline", "Its error")
_VERDICT_PHRASES = {
    "better": "The error is below the strongest baseline's, beyond chance, for",
    "not shown": "The gap from the strongest baseline could be chance for",
    "worse": "The error is above the strongest baseline's, beyond chance, for",
    UNMEASURED: "The log is too short to measure",
}


def render_training_page(training: Training) -> str:
    """Return the HTML report of `training`."""
    tested = _select_tested_stages(training)
    counts = [
        (_LABELS[row.stage], *(f"{rows:,}" for rows in (row.rows, row.unsound_rows, row.outliers)))
        for row in training.accuracy.itertuples()
    ]
    return render_template(
        "delivery.html",
        about=training.about,
        headline=_format_headline(training),
        cards=_list_cards(training),
        trust_items=list_model_trust_items(training, _get_tests(training)),
        accuracy=_tabulate_accuracy(training),
        counts=TextTable(("Stage", "Valid rows", "Invalid rows", "Outliers"), counts),
        calibration=plot_calibration(training.held_out, {stage: _LABELS[stage] for stage in tested["stage"]})
        if len(tested)
        else None,
    )


def render_training_summary(training: Training) -> RenderableType:
    """Return the terminal summary of `training`."""
    return render_model_summary(
        training,
        _get_tests(training),
        _format_headline(training),
        _tabulate_accuracy(training),
        training.about["inputs"],
        "The saved model is fitted on the whole log.",
    )


def _select_tested_stages(training: Training) -> pd.DataFrame:
    return training.accuracy[training.accuracy["tested_rows"] > 0]


def _format_minutes(duration_s: float) -> str:
    return f"{duration_s / 60:.2f} min" if math.isfinite(duration_s) else "n/a"


def _get_tests(training: Training) -> dict[str, AccuracyRow]:
    return {f"“{_LABELS[row['stage']]}”": row for row in training.accuracy.to_dict("records")}


def _format_headline(training: Training) -> str:
    stages_by_verdict: dict[str, list[str]] = {verdict: [] for verdict in _VERDICT_PHRASES}
    for name, row in _get_tests(training).items():
        verdict = classify_gain(row)
        errors = f" ({row['mae_s'] / 60:.2f} against {_format_minutes(row['baseline_mae_s'])})"
        stages_by_verdict[verdict].append(name + errors * (verdict != UNMEASURED))
    return " ".join(
        f"{_VERDICT_PHRASES[verdict]} {format_list(stages)}."
        for verdict, stages in stages_by_verdict.items()
        if stages
    )


def _list_cards(training: Training) -> list[Card]:
    return [
        Card(
            _format_minutes(row["mae_s"]),
            f"Mean error: {_LABELS[row['stage']].lower()}",
            f"baseline {_format_minutes(row['baseline_mae_s'])}",
            metric="mae_s",
        )
        for row in _get_tests(training).values()
        if classify_gain(row) != UNMEASURED
    ]


def _tabulate_accuracy(training: Training) -> TextTable:
    rows = [
        (
            _LABELS[row["stage"]],
            f"{row['tested_rows']:,}",
            _format_minutes(row["mae_s"]),
            format_tested_share(row["p90_coverage_share"], row["tested_rows"]),
            row["baseline"] if row["tested_rows"] else "n/a",
            _format_minutes(row["baseline_mae_s"]),
            format_gain(row, "meals.gain_s"),
            classify_gain(row),
        )
        for row in _get_tests(training).values()
    ]
    return TextTable((*_HEADERS, GAIN_HEADER, "Verdict"), rows)
