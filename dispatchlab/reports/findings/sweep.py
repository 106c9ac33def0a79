"""The findings of a sweep."""

from typing import Any

import pandas as pd

from dispatchlab.reports.cards import STUDY_CARD_COUNT, Card, create_card
from dispatchlab.reports.formatting import (
    TextTable,
    format_compute_cost,
    format_estimate,
    format_interval,
    format_label,
    format_list,
    format_quantity,
    format_table_label,
    format_target,
    get_terminology,
    shorten_key,
)
from dispatchlab.studies.sweep import Sweep
from dispatchlab.studies.targets import MISSED

_RESULT_COLUMNS = ("variant", "targets", "broken_guardrails", "eligible", "on_frontier")


def list_varied_keys(study: Sweep) -> list[str]:
    """Return the scenario keys that `study` varies."""
    return [column for column in study.grid.columns if column not in _RESULT_COLUMNS]


def select_estimates(study: Sweep, metric: str) -> pd.DataFrame:
    """Return the rows of `study` for `metric`, in the order of the grid."""
    return study.sweep[study.sweep["metric"] == metric].reset_index(drop=True)


def _format_settings(study: Sweep, row: int) -> str:
    return ", ".join(f"{shorten_key(key)} {study.grid[key][row]}" for key in list_varied_keys(study))


def _format_requirements(study: Sweep) -> str:
    """Return what makes a combination of `study` eligible, or "" if all are."""
    headlines = study.about["headlines"]
    requirements = [format_target(target, study.about) for target in study.about.get("targets", ())]
    requirements += (
        f"no worse “{format_label(name, headlines)}”" for name in study.about.get("guardrails", ())
    )
    return format_list(requirements) if requirements else ""


def format_headline(study: Sweep) -> str:
    """Return how many combinations of `study` are eligible, and the cheapest and the best on the frontier."""
    if not (requirements := _format_requirements(study)):
        return _format_frontier(study)
    if not (eligible_count := int(study.grid["eligible"].sum())):
        return f"No combination is shown to give {requirements}."
    verb = "gives" if eligible_count == 1 else "give"
    return (
        f"{eligible_count} of {len(study.grid)} combinations {verb} {requirements}. {_format_frontier(study)}"
    )


def _format_frontier(study: Sweep) -> str:
    primary = study.about["primary"]
    cost = study.about["cost"]
    on_frontier = study.grid["on_frontier"]
    if not on_frontier.any():
        return "No combination served anyone, so there is no cost to set against service."
    costs, primary_means = (select_estimates(study, metric)["mean"] for metric in (cost, primary))
    cheapest, best = (
        f"{format_quantity(primary, primary_means[row], study.about)} "
        f"at {format_quantity(cost, costs[row], study.about)} "
        f"per {get_terminology(study.about).job} ({_format_settings(study, row)})"
        for row in (costs[on_frontier].idxmin(), costs[on_frontier].idxmax())
    )
    label = f"“{format_label(primary)}”"
    scope = "eligible " * bool(_format_requirements(study))
    if study.about.get("tied"):
        return f"No {scope}combination is shown to improve on the first, where {label} is {best}."
    if cheapest == best:
        return f"No {scope}combination is shown to be worth paying more for than this: {label} is {best}."
    share = f"{on_frontier.sum()} of {len(on_frontier)} combinations are worth their cost"
    return f"{share}: {label} runs from {cheapest} to {best}."


def list_frontier_ends(study: Sweep) -> dict[str, list[Card]]:
    """Return the cards of the cheapest and of the best combination on the frontier of `study`, by title."""
    costs = select_estimates(study, study.about["cost"])["mean"][study.grid["on_frontier"]]
    if not len(costs):
        return {}
    titles = {
        costs.idxmin(): "The cheapest",
        costs.idxmax(): "The best service" if len(costs) > 1 else "On the frontier",
    }
    metrics = list(dict.fromkeys((study.about["primary"], study.about["cost"], *study.about["headlines"])))
    return {
        f"{title}: {_format_settings(study, row)}": [
            create_card(
                metric, each["mean"], study.about, format_interval(metric, each["ci_low"], each["ci_high"])
            )
            for metric in metrics[:STUDY_CARD_COUNT]
            for each in [select_estimates(study, metric).loc[row]]
        ]
        for row, title in titles.items()
    }


def _format_eligibility(row: Any) -> str:
    return "breaks a guardrail" if row["broken_guardrails"] and row["targets"] != MISSED else row["targets"]


def tabulate_combinations(study: Sweep) -> TextTable:
    """Return the settings and the headline estimates of each combination of `study`."""
    metrics = study.about["headlines"]
    columns = [
        [
            format_estimate(metric, row.mean, row.ci_low, row.ci_high)
            for row in select_estimates(study, metric).itertuples()
        ]
        for metric in metrics
    ]
    headers = [format_table_label(metric, study.about, metrics) for metric in metrics]
    records = study.grid.to_dict("records")
    if _format_requirements(study):
        headers.append("Targets")
        columns.append(list(map(_format_eligibility, records)))
    keys = list_varied_keys(study)
    rows = [
        (f"{ordinal}{' ★' * record['on_frontier']}", *(record[key] for key in keys), *cells)
        for ordinal, (record, *cells) in enumerate(zip(records, *columns, strict=True), 1)
    ]
    return TextTable(("No.", *map(shorten_key, keys), *headers), rows)


def build_summary(study: Sweep) -> list[str | TextTable]:
    """Return the sentences and tables of the terminal summary of `study`."""
    return [
        tabulate_combinations(study),
        "★ is on the frontier: each is shown to cost more and to do better than the next cheaper one. "
        + format_compute_cost(study.about),
    ]
