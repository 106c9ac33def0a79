"""The findings of a tuning study."""

import math
from collections.abc import Mapping
from typing import Any

from dispatchlab.reports.cards import STUDY_CARD_COUNT, Card, create_card
from dispatchlab.reports.formatting import (
    TextTable,
    format_compute_cost,
    format_count,
    format_day_variation,
    format_difference,
    format_label,
    format_list,
    format_metric,
    format_percent,
    format_quantity,
    format_table_label,
    format_target,
    format_transition,
    shorten_key,
)
from dispatchlab.studies.plans import format_setting
from dispatchlab.studies.targets import MET, MISSED
from dispatchlab.studies.tuning.study import Tuning


def list_searched_metrics(study: Tuning) -> list[str]:
    """Return the objective of `study`, and then each metric that it constrains."""
    return list(study.effects["metric"].unique())


def _format_values(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{shorten_key(key)} {format_setting(value)}" for key, value in values.items())


def _format_objective(study: Tuning) -> str:
    metric = study.about["primary"]
    before, after = (each["metrics"][metric]["mean"] for each in (study.best["start"], study.best))
    if study.best["improved"] and format_metric(metric, before) == format_metric(metric, after):
        label = format_label(metric, study.about["headlines"])
        change = format_difference(metric, after - before)
        return f"“{label}” changes by only {change}, to {format_quantity(metric, after, study.about)}"
    return format_transition(metric, before, after, study.about)


def list_cards(study: Tuning) -> list[Card]:
    """Return the objective and the first other headline metrics of the best values of `study`."""
    differences = study.comparison.set_index("metric")
    return [
        create_card(metric, row["mean"], study.about, f"from {format_metric(metric, row['baseline_mean'])}")
        for metric in study.about["headlines"][:STUDY_CARD_COUNT]
        for row in [differences.loc[metric]]
    ]


def _format_failure(study: Tuning) -> str:
    best = study.best
    headlines = study.about["headlines"]
    failed_targets = [target for target in best["targets"] if target["status"] != MET]
    reasons = [
        f"has {format_metric(target['metric'], target['mean'])} against {format_target(target, study.about)}"
        + ", which is too close to confirm" * (target["status"] != MISSED)
        for target in failed_targets
    ]
    reasons += (
        f"breaks the guardrail “{format_label(name, headlines)}”" for name in best["broken_guardrails"]
    )
    reason = format_list(reasons or [f"has no “{format_label(study.about['primary'], headlines)}”"])
    return f"No feasible settings were found. The closest ({_format_values(best['values'])}) {reason}."


def format_headline(study: Tuning) -> str:
    """Return the best values of `study`, and whether they are shown to beat the start."""
    best = study.best
    values = _format_values(best["values"])
    if not best["feasible"]:
        return _format_failure(study)
    if not best["start"]["feasible"]:
        return (
            f"With {values}, the targets are met, which the starting scenario is not shown to do. "
            f"{_format_objective(study)}."
        )
    if best["improved"]:
        return f"With {values}, {_format_objective(study)}{', within the targets' * bool(best['targets'])}."
    return f"Nothing is shown to be better than the starting scenario. The search's best was {values}."


def format_warnings(study: Tuning) -> str:
    """Return sentences on what else a reader of `study` must know, or else ""."""
    sentences = []
    constrained_metrics = list_searched_metrics(study)
    for row in study.comparison.itertuples():
        is_served_share = row.metric.partition(".")[2] == "served_share"
        if is_served_share and row.change == "worse" and row.metric not in constrained_metrics:
            sentences.append(
                f"“{format_label(row.metric, study.about['headlines'])}” falls from "
                f"{format_metric(row.metric, row.baseline_mean)} to {format_metric(row.metric, row.mean)}, "
                "and no target limits it."
            )
    if len(errors := study.trials["error"][study.trials["error"] != ""]):
        sentences.append(
            f"{format_count(len(errors), 'combination')} could not run, such as: {errors.iloc[0]}"
        )
    return " ".join(sentences)


def tabulate_confirmation(study: Tuning) -> TextTable:
    """Return the headline metrics of the start and of the best values of `study`, on fresh draws."""
    headlines = study.about["headlines"]
    differences = study.comparison.set_index("metric")
    objective = study.best["objective"]
    rows = [
        (
            format_table_label(metric, study.about, headlines),
            *(format_metric(metric, row[column]) for column in ("baseline_mean", "mean")),
            format_difference(metric, row["difference"], row["ci_low"], row["ci_high"]),
            objective["change"] if metric == objective["metric"] else row["change"],
        )
        for metric in headlines
        for row in [differences.loc[metric]]
    ]
    interval = f"Difference ({format_percent(study.about['confidence'])} interval)"
    return TextTable(("On fresh draws", "Start", "Best", interval, "Change"), rows)


def tabulate_targets(study: Tuning) -> TextTable:
    """Return whether the start and the best values of `study` meet each target."""
    rows = [
        (
            format_target(targets[0], study.about),
            *(f"{format_metric(each['metric'], each['mean'])}: {each['status']}" for each in targets),
        )
        for targets in zip(study.best["start"]["targets"], study.best["targets"], strict=True)
    ]
    return TextTable(("Target", "Start", "Best"), rows)


def tabulate_keys(study: Tuning) -> TextTable:
    """Return each key's values in `study`, and how far it moves each searched metric, largest first."""
    effects = study.effects.assign(effect=study.effects["effect"].where(study.effects["shown"]))
    relative_effects = effects["effect"] / effects.groupby("metric")["effect"].transform("max")
    keys = (
        relative_effects.groupby(effects["key"], sort=False)
        .sum()
        .sort_values(ascending=False, kind="stable")
        .index
    )
    rows = [
        (
            key,
            *(_format_value(each["values"][key]) for each in (study.best["start"], study.best)),
            *(
                format_difference(row.metric, row.effect).removeprefix("+")
                if math.isfinite(row.effect)
                else "not shown"
                for row in effects[effects["key"] == key].itertuples()
            ),
        )
        for key in keys
    ]
    labels = (
        f"Effect on “{format_table_label(metric, study.about, study.about['headlines'])}”"
        for metric in list_searched_metrics(study)
    )
    return TextTable(("Key", "Start", "Best", *labels), rows)


def _format_value(value: object) -> str:
    if isinstance(value, Mapping):
        return str(value.get("name", "on"))
    return "none" if value is None else format_setting(value)


def format_method(study: Tuning) -> str:
    """Return sentences on the trials and the confirmation of `study`."""
    about = study.about
    trials = format_count(len(study.trials.query("replications > 0")), "combination")
    failures = format_count(about["attempts"] - 1, "earlier attempt")
    retries = f", after {failures} had failed on others" if about["attempts"] > 1 else ""
    return (
        f"The search tried {trials}. Its best then ran beside the start on {about['replications']} fresh "
        f"replications{retries}. {format_day_variation(about)}{format_compute_cost(about)}"
    )


def build_summary(study: Tuning) -> list[str | TextTable]:
    """Return the sentences and tables of the terminal summary of `study`."""
    tables = tabulate_confirmation(study), tabulate_targets(study), tabulate_keys(study)
    return [format_warnings(study), *(table for table in tables if table.rows), format_method(study)]
