"""How far a result can be trusted: its back-test, its log's rows, its replications and its inputs."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from dispatchlab.io.row_counts import RowCounts
from dispatchlab.reports.formatting import (
    format_count,
    format_list,
    format_percent,
    format_share,
    list_services,
)
from dispatchlab.reports.verdicts import decide_verdict
from dispatchlab.scenarios.input_sources import CALIBRATED, DEFAULT, FITTED, SET
from dispatchlab.studies.results import Result

PASSED, CAUTION, UNTESTED = "passed", "caution", "untested"
MIN_REPLICATIONS = 5  # With fewer, a 95% t interval is over 60% wider than a normal one.
_REPLAY_KINDS = "backtest", "calibrate"
_MAX_SKIPPED_SHARE = 0.02
_STATUS_BY_VERDICT = {"better": PASSED, "not-shown": CAUTION, "worse": CAUTION}
_SOURCE_SUBJECTS = {
    FITTED: "Fitted to the log",
    CALIBRATED: "Set, or fitted by calibrate",
    SET: "Set in the scenario",
    DEFAULT: "Left at defaults",
}
_INPUT_LABELS = {
    "fleet.capacity": "vehicle capacity",
    "fleet.types": "vehicle types",
    "fleet.cost_per_hour": "cost per hour",
    "fleet.cost_per_km": "cost per km",
    "fleet.cost_per_day": "cost per day",
    "riders.max_wait": "wait limit",
    "riders.max_delay": "delay limit",
    "riders.patience": "riders' patience",
    "riders.boarding": "boarding",
    "kitchens.cook": "cooking",
    "kitchens.capacity": "kitchen capacity",
    "couriers.parking": "parking",
    "couriers.collecting": "collecting",
    "couriers.decline_share": "share of offers declined",
    "customers.handover": "hand-over",
    "customers.promise": "promise",
    "customers.patience": "customers' patience",
    "pay.hourly_guarantee": "hourly guarantee",
    "windows.pickup": "pickup window",
    "windows.delivery_slack": "delivery slack",
    "sites.setup": "set-up at a site",
    "sites.handling_per_tonne": "handling per tonne",
}


class TrustItem(NamedTuple):
    """One line of a report's section on trust. A `warning` also opens the report and the terminal summary."""

    subject: str
    text: str
    status: str = ""  # PASSED, CAUTION, UNTESTED, or empty for a plain fact.
    warning: str = ""


def has_too_few_replications(about: Mapping[str, Any]) -> bool:
    """Return True if the study with metadata `about` has intervals over too few replications.

    A run has no intervals, and those of a back-test are over days or hours.
    """
    return about["kind"] not in ("run", *_REPLAY_KINDS) and about["replications"] < MIN_REPLICATIONS


def list_trust_items(result: Result) -> list[TrustItem]:
    """Return the checks of `result`, and then the sources of its inputs."""
    about = result.about
    return [_check_backtest(result), *check_rows(about), _check_replications(about), *_group_inputs(about)]


def _check_backtest(result: Result) -> TrustItem:
    if verdict := decide_verdict(result):
        return TrustItem("Back-test", verdict.headline, _STATUS_BY_VERDICT[verdict.style])
    cause = "This result has none"
    if "rows" in result.about:
        cause = "The log has no outcomes to test against" if result.about["rows"] else "There is no log"
    return TrustItem("Back-test", f"{cause}, so the model is not shown to match a real operation.", UNTESTED)


def check_rows(about: Mapping[str, Any]) -> Iterator[TrustItem]:
    """Yield what became of the rows of each log in the metadata `about` of a result or a model."""
    if "rows" not in about:  # A result of 0.1.0 has only a description.
        for subject, fact in about["inputs"].items():
            if match := re.search(r"[\d,]+ rows skipped \(.*\)", fact):
                warning = f"The log had {match[0]}. They are in no figure."
                yield TrustItem(subject, f"{match[0]}.", CAUTION, warning)
        return
    for name, fields in about["rows"].items():
        counts = RowCounts(**fields)
        log_name = f"{name} log" if len(about["rows"]) > 1 else "log"
        subject = f"Rows of the {log_name}"
        skipped_count = sum(counts.skipped.values())
        row_count = counts.total - counts.outside_window
        if skipped_count <= _MAX_SKIPPED_SHARE * row_count:
            yield TrustItem(subject, f"{counts.describe()}.", PASSED)
            continue
        reason = max(counts.skipped, key=counts.skipped.__getitem__)
        warning = (
            f"{format_share(skipped_count / row_count)} of the {log_name}'s rows were skipped: "
            f"{skipped_count:,} of {row_count:,}{' in the window' * bool(counts.outside_window)}. "
            f"They are in no figure. The main cause: {reason}."
        )
        yield TrustItem(subject, f"{counts.describe()}.", CAUTION, warning)


def _check_replications(about: Mapping[str, Any]) -> TrustItem:
    subject = "Replications"
    if about["kind"] == "run":
        return TrustItem(subject, "One run has no error bars. A small difference from another may be chance.")
    count = format_count(about["replications"], "replication")
    text = f"{count}, with {format_percent(about['confidence'])} intervals."
    if (day_count := about.get("recorded_days", 0)) >= 2:
        text += f" They also cover the variation between the log's {day_count} days."
    if about["kind"] in _REPLAY_KINDS:
        return TrustItem(subject, text)
    warning = ""
    if has_too_few_replications(about):
        warning = (
            f"Too few replications. With {about['replications']}, the intervals are wide and the answer may "
            f"change. Run it again with {MIN_REPLICATIONS} or more."
        )
    elif about.get("limited_by_days"):
        warning = "Too few days. The log's days differ too much for the precision asked for."
    elif not about.get("precise", True):
        warning = f"Too few replications. {count}, the most allowed, did not reach the precision asked for."
    return TrustItem(subject, text, CAUTION if warning else PASSED, warning)


def _format_input_label(key: str) -> str:
    name = key.partition(".")[2] or key
    return _INPUT_LABELS.get(name) or re.sub(r"[._]", " ", name)


def _group_inputs(about: Mapping[str, Any]) -> Iterator[TrustItem]:
    if "sources" not in about:
        yield TrustItem("Inputs", "This result does not record which were fitted, set or left at defaults.")
        return
    for source, subject in _SOURCE_SUBJECTS.items():
        texts_by_service: dict[str, list[str]] = {}
        for entry in about["sources"]:
            if entry["source"] == source:
                service, _, name = entry["key"].partition(".")
                value = "unlimited" if entry["value"] == "none" else entry["value"]
                group = service if name and len(list_services(about)) > 1 else ""
                texts_by_service.setdefault(group, []).append(
                    f"{_format_input_label(entry['key'])} {value}".strip()
                )
        sentences = (
            f"{service}: " * bool(service) + ", ".join(texts) for service, texts in texts_by_service.items()
        )
        text = " ".join(f"{each[0].upper()}{each[1:]}." for each in sentences)
        if text or source != CALIBRATED:
            yield TrustItem(subject, text or "None of the main inputs.")


def format_cost_basis(about: Mapping[str, Any]) -> str:
    """Return sentences on the rates behind the costs in the result whose metadata is `about`."""
    if "sources" not in about:
        return "This result does not record the rates behind its costs. They are those of its scenario."
    facts = [
        f"{subject}: {fact}."
        for subject, fact in about["inputs"].items()
        if subject.lower().endswith(("vehicle costs", "pay", "charging"))
    ]
    defaults = [
        _format_input_label(entry["key"])
        for entry in about["sources"]
        if entry["is_cost_rate"] and entry["source"] == DEFAULT
    ]
    if defaults:
        facts.append(
            f"Left at defaults, which may not be your rates: {format_list(dict.fromkeys(defaults))}."
        )
    if currency := about["currency"]:
        return " ".join([f"Amounts are in {currency}.", *facts])
    return " ".join([*facts, "The scenario names no currency."])
