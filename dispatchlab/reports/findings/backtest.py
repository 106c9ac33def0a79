"""The findings of a back-test."""

import pandas as pd

from dispatchlab.reports import verdicts
from dispatchlab.reports.cards import Card, create_card
from dispatchlab.reports.formatting import (
    TextTable,
    format_clock_time,
    format_compute_cost,
    format_label,
    format_list,
    format_metric,
)
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.studies.backtest import Backtest


def format_headline(study: Backtest) -> str:
    """Return the verdict of `study`, with its figures."""
    verdict = verdicts.decide_verdict(study)
    return f"{verdict.headline} {verdict.explanation}" if verdict else "The tested jobs have no outcomes."


def list_cards(study: Backtest) -> list[Card]:
    """Return the simulated value of each headline metric of `study`, beside the recorded one."""
    table = study.backtest
    rows = table[table["metric"].isin(study.about["backtest"]["headlines"])] if len(table) else table
    return [
        create_card(
            row.metric,
            row.simulated,
            study.about,
            f"simulated; {format_metric(row.metric, row.recorded)} recorded",
        )
        for row in rows.itertuples()
    ]


def label_groups(table: pd.DataFrame) -> pd.Series:
    """Return the hour, weekday or area of each row of the breakdown `table`, as text."""
    groups = table.iloc[:, 0]
    if groups.name == "hour":
        return (groups * HOUR_S).map(format_clock_time)
    return groups.str.capitalize() if groups.name == "weekday" else "area " + groups


def format_group_gaps(study: Backtest) -> str:
    """Return a sentence on the hours, weekdays and areas whose gap in `study` is large and beyond chance."""
    sentences = []
    for metric in study.by_hour["metric"].unique():
        names = [
            name
            for table in (study.by_hour, study.by_weekday, study.by_area)
            for name in label_groups(table)[(table["metric"] == metric) & table["differs"]]
        ]
        if names:
            sentences.append(
                f"“{format_label(metric, study.by_hour['metric'])}” differs for {format_list(names, 12)}."
            )
    return (
        " ".join(sentences) or "No hour, weekday or area differs by more than both its tolerance and chance."
    )


def build_summary(study: Backtest) -> list[str | TextTable]:
    """Return the sentences and tables of the terminal summary of `study`."""
    return [verdicts.tabulate_backtest(study), format_group_gaps(study), format_compute_cost(study.about)]
