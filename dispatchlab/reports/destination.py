"""The page and the terminal summary for a trained destination predictor."""

import math

import pandas as pd
from rich.console import RenderableType

from dispatchlab.predictors.destination.model import HIT_RADIUS_M
from dispatchlab.reports.cards import Card
from dispatchlab.reports.formatting import (
    TextTable,
    format_clock_time,
    format_count,
    format_difference,
    format_percent,
    format_share,
)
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
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.training.gains import MIN_TESTED_ROWS
from dispatchlab.training.model_results import Training
lazy from dispatchlab.reports.plots.destination import PLACE_LABELS, plot_reliability, plot_rider_pattern

_MEASURES = {
    "shown_share": "Trips with a guess shown (coverage)",
    "precision_share": "Shown guesses that were right (precision)",
    "guessed_share": "Trips by a rider with history",
    "top1_share": "Best guess right (top-1)",
    "top3_share": "One of the best three right (top-3)",
    "favourite_top1_share": "The rider's most visited place right (baseline)",
}


def render_training_page(training: Training) -> str:
    """Return the HTML report of `training`."""
    about = training.about
    return render_template(
        "destination.html",
        about=about,
        headline=_format_headline(training),
        saved_model=_describe_saved_model(training),
        cards=_list_cards(training),
        trust_items=list_model_trust_items(training, _get_tests(training)),
        accuracy=_tabulate_accuracy(training),
        hit_radius_m=HIT_RADIUS_M,
        reliability_plot=plot_reliability(training) if len(about["curve"]) else None,
        information=_tabulate_information(about["information"]),
        rider_plot=plot_rider_pattern(about["trips"], about["places"]),
        places=_tabulate_places(about["places"]),
    )


def render_training_summary(training: Training) -> RenderableType:
    """Return the terminal summary of `training`."""
    return render_model_summary(
        training,
        _get_tests(training),
        _format_headline(training),
        _tabulate_accuracy(training),
        training.about["inputs"],
        _describe_saved_model(training),
    )


def _get_tests(training: Training) -> dict[str, AccuracyRow]:
    return {"the best guess": training.accuracy.to_dict("records")[0]}


def _count_shown(row: AccuracyRow) -> int:
    return round(float(row["shown_share"] * row["tested_rows"]))


def _format_headline(training: Training) -> str:
    (row,) = _get_tests(training).values()
    if not row["guessed_share"]:
        return "No rider in the latest fifth of the log had travelled before, so there was nothing to test."
    if (verdict := classify_gain(row)) == UNMEASURED:
        trips = format_count(row["tested_rows"], "trip")
        return f"The log is too short to measure accuracy: its latest fifth has {trips}."
    comparison = (
        f"The best guess was right on {format_share(row['top1_share'])} of trips, and the rider's most "
        f"visited place on {format_share(row['favourite_top1_share'])}: {GAIN_PHRASES[verdict]}."
    )
    if not (shown_count := _count_shown(row)):
        return f"{comparison} No guess was confident enough to show."
    if shown_count < MIN_TESTED_ROWS:
        trips = format_count(shown_count, "trip")
        return f"{comparison} A guess was shown on {trips}, too few to measure its precision."
    return (
        f"{comparison} A guess was shown on {format_share(row['shown_share'])} of trips, "
        f"and {format_share(row['precision_share'])} of those were right."
    )


def _format_measure(row: AccuracyRow, measure: str) -> str:
    row_count = _count_shown(row) if measure == "precision_share" else row["tested_rows"]
    return format_tested_share(row[measure], row_count)


def _list_cards(training: Training) -> list[Card]:
    (row,) = _get_tests(training).values()
    measures = ("top1_share", "favourite_top1_share", "shown_share", "precision_share")
    return [Card(_format_measure(row, measure), _MEASURES[measure], metric=measure) for measure in measures]


def _describe_saved_model(training: Training) -> str:
    target_precision = format_percent(training.about["precision"])
    threshold = training.about["threshold"]
    if math.isinf(threshold):
        return (
            "The saved model, fitted on the whole log, shows no guess: held-out trips did not prove that "
            f"any would be right {target_precision} of the time. "
            "Train on more trips, or ask for a lower --precision."
        )
    return (
        f"The saved model, fitted on the whole log, shows guesses from a confidence of {threshold:.2f}, "
        f"so that at least {target_precision} of them should be right."
    )


def _tabulate_accuracy(training: Training) -> TextTable:
    (row,) = _get_tests(training).values()
    rows = [(label, _format_measure(row, measure)) for measure, label in _MEASURES.items()]
    rows.append((f"{GAIN_HEADER} of top-1 over the baseline", format_gain(row)))
    calibration_error = format_difference("_share", row["calibration_error"]).removeprefix("+")
    return TextTable(
        ("Measure", format_count(int(row["tested_rows"]), "trip")),
        [*rows, ("Mean error of the confidence", calibration_error)],
    )


def _tabulate_information(ranking: pd.DataFrame) -> TextTable:
    rows = [
        (row.feature.capitalize(), *(f"{bits:z.2f}" for bits in (row.bits, row.raw_bits, row.chance_bits)))
        for row in ranking.itertuples()
    ]
    return TextTable(("Feature", "Information, bits", "Uncorrected", "Sampling bias"), rows)


def _tabulate_places(places: pd.DataFrame) -> TextTable:
    def format_hour(hour: float) -> str:
        return format_clock_time(hour * HOUR_S) if math.isfinite(hour) else "undefined"

    rows = [
        (name, f"{place.visits:,}", format_hour(place.exact_mean), format_hour(place.vector_mean))
        for name, place in zip(PLACE_LABELS, places.itertuples(), strict=False)
    ]
    return TextTable(("Place", "Trips", "Mean time, exact", "Mean time, vector"), rows)
