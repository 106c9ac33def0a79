"""The findings of a capacity study."""

from collections.abc import Mapping
from typing import Any

from dispatchlab.inputs.weekdays import WEEKDAY_NAMES
from dispatchlab.reports.cards import Card, create_card
from dispatchlab.reports.findings import variants
from dispatchlab.reports.formatting import (
    TERMINOLOGY,
    TextTable,
    format_bound,
    format_compute_cost,
    format_count,
    format_label,
    format_list,
    format_metric,
    format_percent,
    format_quantity,
    format_share,
    format_table_label,
    format_target,
    get_terminology,
)
from dispatchlab.reports.trust import format_cost_basis, has_too_few_replications
from dispatchlab.studies.capacity import Capacity
from dispatchlab.studies.sizing import MIN_WEEKDAY_JOBS

SizingReport = Mapping[str, Any]

_NO_ROSTER_CAUSES = {
    "off": "study.roster is off",
    "no fleet": "no fleet meets the targets",
    "delivery slots": "the demand has delivery slots, so every fleet size works the scenario's own shifts",
    "short demand": "the demand lasts at most an hour longer than the shortest shift",
    "no workload": "no vehicle had any work",
}


def _list_evidence(report: SizingReport) -> list[SizingReport]:
    """Return the evidence of `report` on each target: overall, and then on each weekday."""
    return [*report["evidence"], *report.get("weekday_evidence", ())]


def _format_weekday(evidence: SizingReport) -> str:
    return f" on {WEEKDAY_NAMES[evidence['weekday']]}" if "weekday" in evidence else ""


def _list_exempt_weekdays(study: Capacity) -> list[str]:
    """Return the names of the weekdays of `study` that have jobs, but too few for targets of their own."""
    if not len(table := study.by_weekday):
        return []
    job_counts = table[~table["rostered"] & (table["metric"] == f"{study.about['service']}.jobs")]
    checked = {evidence["weekday"] for evidence in study.capacity["weekday_evidence"]}
    is_sparse = job_counts["mean"].between(0, 2 * MIN_WEEKDAY_JOBS, "neither")
    return [WEEKDAY_NAMES[weekday] for weekday in job_counts["weekday"][is_sparse] if weekday not in checked]


def format_exempt_weekdays(study: Capacity) -> str:
    """Return a sentence on the weekdays of `study` that count only toward the overall targets, if any."""
    if not (names := _list_exempt_weekdays(study)):
        return ""
    jobs = f"{get_terminology(study.about).job}s"
    return f"Counted only overall, with fewer than {MIN_WEEKDAY_JOBS} {jobs}: {format_list(names)}."


def _format_fleet_label(study: Capacity) -> str:
    return f"{get_terminology(study.about).vehicle.capitalize()}s"


def _get_mean(study: Capacity, report: SizingReport, metric: str) -> Any:
    return report["means"][f"{study.about['service']}.{metric}"]


def _get_fleet_scope(study: Capacity) -> str:
    """Return the prefix of the metrics that cover every service of the fleet of `study`."""
    return "total" if "total.cost" in study.capacity["means"] else str(study.about["service"])


def list_cost_metrics(study: Capacity) -> tuple[str, str]:
    """Return the names of the total cost and the cost per job of the whole fleet of `study`."""
    scope = _get_fleet_scope(study)
    return f"{scope}.cost", f"{scope}.cost_per_job"


def _format_costs(study: Capacity, report: SizingReport) -> str:
    metrics = list_cost_metrics(study)
    total, per_job = (format_quantity(metric, report["means"][metric], study.about) for metric in metrics)
    return f"{total}, or {per_job} per served {TERMINOLOGY[metrics[0].partition('.')[0]].job}"


def format_headline(study: Capacity) -> str:
    """Return the fleet size that `study` found, its targets and its cost."""
    report = study.capacity
    terminology = get_terminology(study.about)
    targets = format_list(format_target(target, study.about) for target in report["evidence"])
    if report.get("weekday_evidence"):
        targets += " on each day of the week" + " that has enough demand" * bool(_list_exempt_weekdays(study))
    variant = variants.format_variant_name(study.about, report["variant"])
    variant_clause = f" under {variant}" if len(study.about["variants"]) > 1 else ""
    if study.fleet_size is None:
        return f"No fleet keeps {targets}{variant_clause}."
    scope = _get_fleet_scope(study)
    served = format_share(report["means"][f"{scope}.served_share"])
    confidence_clause = f", with {format_percent(report['confidence'])} confidence"
    return (
        f"It takes {format_count(study.fleet_size, terminology.vehicle)}{variant_clause} to keep {targets}"
        f"{confidence_clause * (not has_too_few_replications(study.about))}. "
        f"That fleet serves {served} of {TERMINOLOGY[scope].job}s, and costs {_format_costs(study, report)}."
    )


def list_cards(study: Capacity) -> list[Card]:
    """Return the size, the costs and the service of the fleet of `study`, or of the closest if none does."""
    report = study.capacity
    vehicles = _format_fleet_label(study)
    detail = f"the scenario has {report['scenario_fleet_size']:,}" if "scenario_fleet_size" in report else ""
    label = f"{vehicles} needed" if study.fleet_size else f"{vehicles} tried, which miss the targets"
    details = dict.fromkeys(list_cost_metrics(study), "")
    details |= {each["metric"]: f"target: {format_bound(each, study.about)}" for each in report["evidence"]}
    details.setdefault(f"{study.about['service']}.served_share", "")
    return [
        Card(
            f"{report['size_tried']:,}",
            label,
            detail,
            metric="fleet_size" if study.fleet_size else "size_tried",
        ),
        *(
            create_card(metric, report["means"][metric], study.about, text)
            for metric, text in details.items()
        ),
    ]


def format_limiting_factor(study: Capacity, report: SizingReport) -> str:
    """Return why `report`, one of those of `study`, does not meet its targets."""
    unmet = [target for target in _list_evidence(report) if not target["holds"]]
    unmet = [target for target in unmet if "weekday" not in target] or unmet
    values = format_list(
        f"“{format_label(evidence['metric'])}” is "
        + format_quantity(evidence["metric"], evidence["mean"], study.about)
        + _format_weekday(evidence)
        for evidence in unmet
    )
    terminology = get_terminology(study.about)
    fleet = format_count(report["size_tried"], terminology.vehicle)
    if report["limited_by"] == "economy":
        return f"The targets conflict: the service that they ask for takes {fleet}, and then {values}."
    unserved = [f"{format_share(share)} ({reason})" for reason, share in report["unserved_share"].items()]
    cause = (
        f"Some {terminology.job}s are still lost: {format_list(unserved)}."
        if unserved
        else f"Every {terminology.job} is served, "
        "so what remains is travel time, stops and the policy's own rules."
    )
    return f"Even with {fleet}, {values}. {cause}"


def tabulate_evidence(study: Capacity, report: SizingReport) -> TextTable:
    """Return each target of `report` in `study`, with its mean and its confidence bound."""
    rows = [
        (
            format_target(target, study.about) + _format_weekday(target),
            format_metric(target["metric"], target["mean"]),
            format_metric(target["metric"], target["ci_low" if target["at_least"] else "ci_high"]),
            "met" if target["holds"] else "not met",
        )
        for target in _list_evidence(report)
    ]
    return TextTable(("Target", "Mean", "At worst, with confidence", "Result"), rows)


def _list_reports(study: Capacity) -> list[SizingReport]:
    order = list(study.about["variants"])
    reports = [study.capacity, *study.capacity["others"]]
    return sorted(reports, key=lambda report: (order.index(report["variant"]), report["growth"]))


def _format_growth(report: SizingReport) -> str:
    return f"{report['growth'] * 100:+g}%" if report["growth"] else "as given"


def tabulate_fleet_sizes(study: Capacity) -> TextTable:
    """Return the fleet size and the headline metrics for each variant and demand growth of `study`."""
    metrics = list(dict.fromkeys((*list_cost_metrics(study), *study.about["headlines"])))
    has_variants = len(study.about["variants"]) > 1
    rows = [
        (
            *[report["variant"]] * has_variants,
            _format_growth(report),
            f"{report['fleet_size']:,}" if report["fleet_size"] else "none suffices",
            *(
                format_metric(metric, report["means"][metric]) if report["fleet_size"] else ""
                for metric in metrics
            ),
        )
        for report in _list_reports(study)
    ]
    labels = (format_table_label(metric, study.about, study.about["headlines"]) for metric in metrics)
    return TextTable((*["Variant"] * has_variants, "Demand", _format_fleet_label(study), *labels), rows)


def format_other_limiting_factors(study: Capacity) -> list[str]:
    """Return the limiting factor of each further case of `study` for which no fleet suffices."""
    unmet = (report for report in study.capacity["others"] if report["fleet_size"] is None)
    return [
        f"{report['variant']}, demand {_format_growth(report)}: {format_limiting_factor(study, report)}"
        for report in unmet
    ]


def format_roster(study: Capacity) -> str:
    """Return a sentence on the shift roster of `study`."""
    if not (roster := study.capacity["roster"]):
        cause = _NO_ROSTER_CAUSES.get(study.capacity.get("no_roster_reason", ""))  # 0.1.0 records none.
        return f"There is no shift roster, because {cause}." if cause else "There is no shift roster."
    if not roster["meets"]:
        return "No roster that follows the day's demand was found to meet the targets."
    roster_hours, fixed_fleet_hours = (
        _get_mean(study, report, "vehicle_hours") for report in (roster, study.capacity)
    )
    gain = (
        f"{1 - roster_hours / fixed_fleet_hours:.0%} fewer than"
        if roster_hours < fixed_fleet_hours
        else "no fewer than"
    )
    return (
        f"A roster of {format_count(roster['shifts'], 'shift')}{' a week' * ('day' in study.roster)} "
        "meets the targets too, in "
        f"{roster_hours:,.0f} {get_terminology(study.about).vehicle}-hours: "
        f"{gain} that fleet's {fixed_fleet_hours:,.0f}. It costs {_format_costs(study, roster)}."
        + " Each shift is simulated with a charged vehicle of its own."
        * bool(study.about.get("repeatable"))
    )


def tabulate_shifts(study: Capacity) -> TextTable:
    """Return the shifts of the roster of `study`."""
    if "day" in study.roster:
        return _tabulate_weekly_shifts(study)
    rows = [(row.start, row.end, str(row.hours), f"{row.vehicles:,}") for row in study.roster.itertuples()]
    return TextTable(("Starts", "Ends", "Hours", _format_fleet_label(study)), rows)


def _tabulate_weekly_shifts(study: Capacity) -> TextTable:
    peaks = study.hourly.groupby("day")["on_shift"].max()
    rows = [
        (
            WEEKDAY_NAMES[day],
            f"{shifts['vehicles'].sum():,}",
            f"{shifts['vehicles'] @ shifts['hours']:,}",
            f"{peaks[day]:,}",
        )
        for day, shifts in study.roster.groupby("day", sort=False)
    ]
    return TextTable(("Day", "Shifts that start", "Their hours", "Most on shift at once"), rows)


def format_other_fleet_sizes(study: Capacity) -> list[str]:
    """Return an explanation of each fleet size that `study` mentions besides its answer."""
    terminology = get_terminology(study.about)
    explanations = []
    if (size := study.capacity.get("scenario_fleet_size")) is not None:
        explanations.append(
            f"The scenario has {format_count(size, terminology.vehicle)}, where the search began."
        )
    if (size := study.capacity["perfect_foresight_fleet"]) is not None:
        explanations.append(
            f"A dispatcher who knew every {terminology.job} in advance would need "
            f"{format_count(size, terminology.vehicle)} to serve them all, with no wait and no sharing. "
            "That is a reference, not a plan: waiting, sharing and unserved demand lower the need, "
            "and not knowing the future raises it."
        )
    return explanations


def build_summary(study: Capacity) -> list[str | TextTable | dict[str, str]]:
    """Return the sentences and tables of the terminal summary of `study`."""
    return [
        tabulate_evidence(study, study.capacity),
        format_exempt_weekdays(study),
        format_roster(study) if study.fleet_size else format_limiting_factor(study, study.capacity),
        *([tabulate_fleet_sizes(study)] if study.capacity["others"] else []),
        variants.describe_variants(study.about),
        *format_other_limiting_factors(study),
        format_cost_basis(study.about),
        " ".join(format_other_fleet_sizes(study)),
        format_compute_cost(study.about),
    ]
