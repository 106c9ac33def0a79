"""The findings of a calibration."""

from dispatchlab.reports.findings import backtest
from dispatchlab.reports.formatting import TextTable, format_list
from dispatchlab.studies.calibration.study import Calibration

format_headline = backtest.format_headline
list_cards = backtest.list_cards
format_group_gaps = backtest.format_group_gaps


def format_split(study: Calibration) -> str:
    """Return a sentence on which jobs `study` was fitted to, and which it was tested on."""
    if test_start := study.about["test_start"]:
        return f"It was fitted to the days before {test_start[:10]}, and tested on the rest."
    return (
        "The log has one day, so it was fitted to three quarters of the jobs, and tested on the rest. "
        "That does not show that it holds on another day."
    )


def tabulate_parameters(study: Calibration) -> TextTable:
    """Return each fitted setting of `study`, with its evidence."""
    rows = [
        (row.key, row.default, row.fitted, "yes" if row.identifiable else "no", row.evidence)
        for row in study.parameters.itertuples()
    ]
    return TextTable(("Setting", "Default", "Fitted", "Identified", "Evidence"), rows)


def format_unidentified(study: Calibration) -> str:
    """Return a sentence on the settings of `study` that its log does not identify."""
    keys = study.parameters["key"][~study.parameters["identifiable"].astype(bool)]
    return f"The log does not identify {format_list(keys, 20)}: other values fit too." if len(keys) else ""


def build_summary(study: Calibration) -> list[str | TextTable]:
    """Return the sentences and tables of the terminal summary of `study`."""
    table = tabulate_parameters(study)
    return [
        format_split(study),
        TextTable(table.headers[:-1], [row[:-1] for row in table.rows]),
        *backtest.build_summary(study),
        "Give calibrated.yaml to compare and capacity as today's operation.",
    ]
