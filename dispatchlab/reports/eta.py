"""The page and the terminal summary for a trained ETA model."""

from rich.console import RenderableType

from dispatchlab.reports.cards import Card
from dispatchlab.reports.formatting import TextTable, format_metric, format_share
from dispatchlab.reports.model_findings import (
    GAIN_HEADER,
    GAIN_PHRASES,
    UNMEASURED,
    AccuracyRow,
    classify_gain,
    format_gain,
    list_model_trust_items,
    render_model_summary,
)
from dispatchlab.reports.pages import render_template
from dispatchlab.training.model_results import Training
lazy from dispatchlab.reports.plots.eta import plot_errors

_MEASURES = {
    "mape": "MAPE",
    "mae_s": "MAE",
    "rmse_s": "RMSE",
    "ape20_share": "Within 20%",
    "bad_case_share": "Bad cases",
    "underestimated_share": "Too low",
}


def render_training_page(training: Training) -> str:
    """Return the HTML report of `training`."""
    return render_template(
        "eta.html",
        about=training.about,
        has_zones="eta_s:zone pair" in training.held_out,
        headline=_format_headline(training),
        gains=_tabulate_gains(training),
        cards=_list_cards(training),
        trust_items=list_model_trust_items(training, _get_tests(training)),
        accuracy=_tabulate_accuracy(training),
        latency=_format_latency(training),
        errors=plot_errors(training.held_out),
    )


def render_training_summary(training: Training) -> RenderableType:
    """Return the terminal summary of `training`."""
    return render_model_summary(
        training,
        _get_tests(training),
        _format_headline(training),
        _tabulate_accuracy(training),
        _tabulate_gains(training),
        training.about["inputs"],
        f"{_format_latency(training)} The saved model is fitted on the whole log.",
    )


def _get_tests(training: Training) -> dict[str, AccuracyRow]:
    """Return the result of the model of `training` on each kind of leg, with its baseline's MAPE."""
    table = training.accuracy
    mape = table.set_index(["leg", "model"])["mape"]
    return {
        f"{row['leg']} legs": row | {"baseline_mape": mape[row["leg"], row["baseline"]]}
        for row in table[table["model"] == training.about["model"]].to_dict("records")
    }


def _format_headline(training: Training) -> str:
    model = training.about["model"]
    sentences = [
        f"On {name}, there are too few rows to measure {model}."
        if (verdict := classify_gain(row)) == UNMEASURED
        else f"On {name}, {model} was off by {format_share(row['mape'])} on average, and the strongest "
        f"baseline, “{row['baseline']}”, by {format_share(row['baseline_mape'])}: {GAIN_PHRASES[verdict]}."
        for name, row in _get_tests(training).items()
    ]
    return " ".join(sentences)


def _list_cards(training: Training) -> list[Card]:
    return [
        card
        for name, row in _get_tests(training).items()
        if classify_gain(row) != UNMEASURED
        for card in (
            Card(
                format_share(row["mape"]),
                f"Mean error on {name}",
                f"{format_share(row['baseline_mape'])} for “{row['baseline']}”",
                metric="mape",
            ),
            Card(
                format_share(row["ape20_share"]),
                "Within 20%",
                f"of {row['tested_rows']:,} {name}",
                metric="ape20_share",
            ),
        )
    ]


def _tabulate_gains(training: Training) -> TextTable:
    rows = [
        (name.capitalize(), row["baseline"], format_gain(row), classify_gain(row))
        for name, row in _get_tests(training).items()
    ]
    return TextTable(("MAPE on", "Strongest baseline", GAIN_HEADER, "Verdict"), rows)


def _format_latency(training: Training) -> str:
    return f"A query took {training.about['query_us']:,.1f} µs, in batches of 60."


def _tabulate_accuracy(training: Training) -> TextTable:
    rows = [
        (
            f"{row['tested_rows']:,} {row['leg']} legs",
            row["model"],
            *(
                format_metric("_share" if measure == "mape" else measure, row[measure])
                for measure in _MEASURES
            ),
        )
        for row in training.accuracy.to_dict("records")
    ]
    return TextTable(("Tested on", "Model", *_MEASURES.values()), rows)
