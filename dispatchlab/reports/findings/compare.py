"""The findings of a comparison."""

import math
from collections.abc import Iterator
from typing import Any

from dispatchlab.inputs.weekdays import WEEKDAY_NAMES
from dispatchlab.reports.cards import STUDY_CARD_COUNT, Card, create_card
from dispatchlab.reports.findings import variants
from dispatchlab.reports.formatting import (
    TextTable,
    format_compute_cost,
    format_count,
    format_date,
    format_day_variation,
    format_difference,
    format_label,
    format_list,
    format_metric,
    format_percent,
    format_table_label,
    format_transition,
)
from dispatchlab.runtime.settings import format_duration
from dispatchlab.studies.compare import Comparison
lazy from dispatchlab.reports.findings import charging

_PHRASES = {"better": "better", "worse": "worse", "not shown": "not shown to differ"}


def get_baseline_name(study: Comparison) -> str:
    """Return the name of the baseline variant of `study`."""
    return str(study.replications["variant"].iloc[0])


def _get_row(study: Comparison, variant: str, metric: str) -> Any:
    table = study.comparison
    return next(table[(table["variant"] == variant) & (table["metric"] == metric)].itertuples())


def _format_transition(study: Comparison, row: Any) -> str:
    return format_transition(row.metric, row.baseline_mean, row.mean, study.about)


def _format_change(row: Any) -> str:
    return format_difference(row.metric, row.difference, row.ci_low, row.ci_high)


def _select_lead_verdict(study: Comparison) -> Any:
    """Return the verdict of `study` on its best variant or, if none is better, on its worst."""
    return min(
        study.verdicts.fillna({"difference": 0}).itertuples(),
        key=lambda row: (list(_PHRASES).index(row.verdict), -abs(row.difference)),
    )


def _format_effect(study: Comparison, verdict: Any) -> str:
    """Return the change in the metric that decides `verdict`, a row of the verdicts of `study`."""
    metric = verdict.metric
    if _get_row(study, verdict.variant, metric).change != verdict.verdict:
        metric = verdict.broken_guardrails.split()[0]
    row = _get_row(study, verdict.variant, metric)
    change = format_difference(metric, row.difference)
    has_change = math.isfinite(row.difference) and row.difference != 0
    return _format_transition(study, row) + f" ({change})" * has_change


def list_cards(study: Comparison) -> list[Card]:
    """Return the primary metric, the guardrails and the cost per job of the lead variant of `study`."""
    about = study.about
    metrics = (
        about["primary"],
        *about["guardrails"],
        f"{about['service']}.cost_per_job",
        *about["headlines"],
    )
    lead_name = get_lead_name(study)
    rows = (_get_row(study, lead_name, metric) for metric in list(dict.fromkeys(metrics))[:STUDY_CARD_COUNT])
    return [
        create_card(
            row.metric,
            row.mean,
            about,
            f"from {format_metric(row.metric, row.baseline_mean)}: {_PHRASES[row.change]}",
        )
        for row in rows
    ]


def get_lead_name(study: Comparison) -> str:
    """Return the name of the variant of `study` that its headline and its cards are about."""
    return str(_select_lead_verdict(study).variant)


def format_headline(study: Comparison) -> str:
    """Return the verdicts of `study`, and what its lead variant is and changes."""
    verdicts = study.verdicts
    lead = _select_lead_verdict(study)
    baseline = variants.format_variant_name(
        study.about, get_baseline_name(study), variants.get_settings(study.about, lead.variant)
    )
    clauses = [
        f"{format_list(names, 4)} {'is' if len(names) == 1 else 'are'} {phrase}"
        for verdict, phrase in _PHRASES.items()
        if len(names := verdicts.loc[verdicts["verdict"] == verdict, "variant"])
    ]
    lead_name = variants.format_variant_name(study.about, lead.variant)
    effect = _format_effect(study, lead)
    if len(verdicts) == 1:
        sentence = f"Against {baseline}, {lead_name} is {_PHRASES[lead.verdict]}: {effect}."
    else:
        sentence = f"Against {baseline}, {'; '.join(clauses)}. With {lead_name}, {effect}."
    for verdict in verdicts.itertuples():
        if verdict.verdict != "worse" and (worse_dates := getattr(verdict, "worse_dates", "")):
            dates = format_list(map(format_date, _split_dates(worse_dates)), 3)
            sentence += f" But {verdict.variant} is worse on {dates}."
            break
    return sentence


def format_day_verdicts(study: Comparison, verdict: Any) -> str:
    """Return a sentence on whether `verdict`, a row of the verdicts of `study`, holds on each day."""
    if verdict.holds_each_day:
        is_shown = verdict.verdict != "not shown"
        return (
            f"The verdict holds on each of the {verdict.days} days."
            if is_shown
            else f"Nor is a difference shown on any of the {verdict.days} days."
        )
    dates = {change: _split_dates(getattr(verdict, f"{change}_dates")) for change in ("better", "worse")}
    all_dates = study.by_day.loc[study.by_day["variant"] == verdict.variant, "date"].unique()
    dates["not shown"] = [date for date in all_dates if date not in dates["better"] + dates["worse"]]
    exceptions = "; ".join(
        f"{_PHRASES[change]} on {format_list(map(format_date, days), 5)}"
        for change, days in dates.items()
        if days and change != verdict.verdict
    )
    return (
        f"The verdict holds on {len(dates[verdict.verdict])} of the {verdict.days} days: it is {exceptions}."
    )


def _split_dates(text: str) -> list[str]:
    return text.split(", ") if text else []


def _format_power(study: Comparison, verdict: Any) -> str:
    """Return what `study` needs to detect its smallest effect, given the undecided `verdict`."""
    effect = format_difference(verdict.metric, verdict.smallest_effect).removeprefix("+")
    replication_count = study.about["replications"]
    text = f"Its {replication_count} replications are enough to detect a difference of {effect}."
    if verdict.replications_needed > replication_count:
        needed = format_count(verdict.replications_needed, "replication")
        text = f"Detecting a difference of {effect} takes {needed}; this study had {replication_count}."
    if math.isfinite(days_needed := getattr(verdict, "days_needed", math.nan)):
        text += f" It takes about {format_count(days_needed, 'day')} of log."
    return text


def generate_verdicts(study: Comparison) -> Iterator[tuple[str, str, str]]:
    """Yield the name, the verdict and the reasons for each variant of `study`."""
    for verdict in study.verdicts.itertuples():
        violated_guardrails = verdict.broken_guardrails.split()
        metrics = dict.fromkeys([verdict.metric, *study.about["guardrails"]])
        rows = [_get_row(study, verdict.variant, metric) for metric in metrics]
        reasons = [
            f"{_format_transition(study, row)}: {_format_change(row)}"
            f"{', which breaks a guardrail' * (row.metric in violated_guardrails)}."
            for row in rows
        ]
        if not study.comparison.loc[study.comparison["variant"] == verdict.variant, "difference"].any():
            reasons = ["It gave exactly the baseline's results."]
        elif verdict.verdict == "not shown" and math.isfinite(verdict.replications_needed):
            reasons.append(_format_power(study, verdict))
        if getattr(verdict, "days", 0):
            reasons.append(format_day_verdicts(study, verdict))
        yield verdict.variant, verdict.verdict, " ".join(reasons)


def tabulate_differences(study: Comparison) -> TextTable:
    """Return each variant's difference from the baseline on each headline metric of `study`."""
    rows = [
        (
            format_table_label(metric, study.about, study.about["headlines"]) if position == 0 else "",
            name,
            " → ".join(format_metric(metric, value) for value in (row.baseline_mean, row.mean)),
            _format_change(row),
            row.change,
        )
        for metric in study.about["headlines"]
        for position, name in enumerate(study.verdicts["variant"])
        for row in [_get_row(study, name, metric)]
    ]
    interval = f"Difference ({format_percent(study.about['confidence'])} interval)"
    return TextTable(("Metric", "Variant", "Baseline → variant", interval, "Change"), rows)


def tabulate_weekdays(study: Comparison) -> TextTable:
    """Return each variant's difference from the baseline of `study` on the primary metric, by weekday."""
    metric = study.about["primary"]
    rows = [
        (
            row["variant"],
            WEEKDAY_NAMES[row["weekday"]],
            " → ".join(format_metric(metric, row[column]) for column in ("baseline_mean", "mean")),
            format_difference(metric, row["difference"], row["ci_low"], row["ci_high"]),
            row["change"],
        )
        for row in study.by_weekday.to_dict("records")
        if row["metric"] == metric
    ]
    return TextTable(
        ("Variant", "Weekday", format_table_label(metric, study.about), "Difference (interval)", "Change"),
        rows,
    )


def _format_hour_ranges(hours: list[int]) -> list[str]:
    starts, ends = ([hour for hour in hours if hour + step not in hours] for step in (-1, 1))
    return [f"{start:02}:00-{end + 1:02}:00" for start, end in zip(starts, ends, strict=True)]


def tabulate_regressions(study: Comparison) -> TextTable:
    """Return the hours and areas in which a variant of `study` is significantly worse."""
    regressions: dict[tuple[str, str], list[str]] = {}
    for column, (kind, table) in enumerate((("hour", study.by_hour), ("area", study.by_area))):
        if len(table):
            for key, rows in table[table["change"] == "worse"].groupby(["variant", "metric"], sort=False):
                labels = _format_hour_ranges(list(rows[kind])) if kind == "hour" else rows[kind]
                text = "all" if len(rows) == table[kind].nunique() else format_list(labels, 16)
                regressions.setdefault(
                    key, ["not shown", "not shown" if len(study.by_area) else "not tested"]
                )[column] = text
    rows = [
        (variant, format_label(metric, study.about["headlines"]), *labels)
        for (variant, metric), labels in regressions.items()
    ]
    return TextTable(("Variant", "Is worse on", "Hours", "Areas"), rows)


def tabulate_live_test(study: Comparison) -> TextTable:
    """Return the estimate, the bias and the required days of each live-test design in `study`."""

    def format_days_needed(row: Any) -> str:
        if row.true_low <= 0 <= row.true_high:
            return "no effect shown to detect"
        if row.ci_low <= 0 <= row.ci_high:
            return "unclear: add replications"
        if not math.isfinite(row.days_needed):
            return "never: it misleads"
        if not hasattr(row, "days_low"):  # A result of 0.1.0.
            return f"{row.days_needed:,.0f}"
        upper_end = f"to {row.days_high:,.0f}" if math.isfinite(row.days_high) else "or more"
        return f"{row.days_needed:,.0f} ({row.days_low:,.0f} {upper_end})"

    rows = [
        (
            row.design + (f" every {format_duration(row.switch_every_s)}" if row.switch_every_s > 0 else ""),
            format_difference(row.metric, row.true_effect),
            format_difference(row.metric, row.estimate),
            format_difference(row.metric, row.bias, row.bias_low, row.bias_high),
            format_days_needed(row),
        )
        for row in study.live_test.itertuples()
    ]
    return TextTable(
        ("Live test", "True effect", "It would find", "Bias (interval)", "Days for 80% power (interval)"),
        rows,
    )


def format_pairing_gain(study: Comparison) -> str:
    """Return a sentence on how much wider the intervals of `study` would be without common random numbers."""
    gains = study.comparison.loc[
        study.comparison["metric"] == study.about["primary"], "pairing_gain"
    ].dropna()
    gain_range = " to ".join(dict.fromkeys(f"{gain:.1f}" for gain in (gains.min(), gains.max())))
    return (
        f"On independent draws, the primary intervals would be {gain_range} times as wide."
        if len(gains)
        else ""
    )


def build_summary(study: Comparison) -> list[str | TextTable | dict[str, str]]:
    """Return the sentences and tables of the terminal summary of `study`."""
    return [
        *([charging.tabulate_sites(study.sites, study.map)] if len(study.sites) else []),
        tabulate_differences(study),
        variants.describe_variants(study.about),
        *(f"{name}: {verdict}. {reasons}" for name, verdict, reasons in generate_verdicts(study)),
        *(table for table in (tabulate_regressions(study), tabulate_live_test(study)) if table.rows),
        format_day_variation(study.about) + format_compute_cost(study.about),
    ]
