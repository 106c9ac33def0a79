"""Corrections to what a report shows of a result that 0.1.0 stored. Its files stay as they are."""

import re
from dataclasses import fields, replace
from typing import Any

import pandas as pd

from dispatchlab.runtime.settings import DAY_S, HOUR_S
from dispatchlab.studies.results import Result
from dispatchlab.studies.statistics import clip_bounds

# A table of differences also has a `mean`, and so that comes last.
_CENTRE_COLUMNS = "difference", "estimate", "mean"
_WINDOW = re.compile(r"(\d\d):(\d\d)\S* to (\d\d):(\d\d)(?::\d\d)?( the next day|, (\d+) days later)?")


def correct_stored_result[Kind: Result](result: Kind) -> Kind:
    """Return `result` with its period, intervals within each metric's range, and the worst of its areas."""
    if "sources" in result.about or len(result.backtest):  # 0.1.0 has neither.
        return result
    changes: dict[str, Any] = {
        field.name: _clip_table(table)
        for field in fields(result)
        if isinstance(table := getattr(result, field.name), pd.DataFrame) and "ci_low" in table and len(table)
    }
    inputs = result.about["inputs"]
    window = inputs.get("Window") or inputs.get(f"{result.about['service'].capitalize()}: window", "")
    changes["about"] = result.about | {"period_s": _parse_period_s(window)}
    if summary := getattr(result, "capacity", None):
        changes["capacity"] = _clip_evidence(summary)
    if "rides" in (metrics := getattr(result, "metrics", {})) and len(areas := vars(result)["by_area"]):
        worst_share = areas.loc[areas["service"] == "rides", "served_share"].min()
        changes["metrics"] = metrics | {"rides": metrics["rides"] | {"worst_area_served_share": worst_share}}
    return replace(result, **changes)


def _clip_table(table: pd.DataFrame) -> pd.DataFrame:
    table = table.copy()
    centre = next(column for column in _CENTRE_COLUMNS if column in table)
    rows = table[["metric", centre, "ci_low", "ci_high"]].itertuples(index=False)
    table[["ci_low", "ci_high"]] = [
        clip_bounds(metric, value, low, high, centre != "mean") for metric, value, low, high in rows
    ]
    return table


def _parse_period_s(window: str) -> float | None:
    """Return the length of the `window` that a result's inputs describe, or None if it has no such form."""
    if not (match := _WINDOW.search(window)):
        return None
    start_s, end_s = (int(match[group]) * HOUR_S + int(match[group + 1]) * 60 for group in (1, 3))
    return end_s - start_s + DAY_S * int(match[6] or bool(match[5]))


def _clip_evidence(report: dict[str, Any]) -> dict[str, Any]:
    evidence = _clip_table(
        pd.DataFrame(report["evidence"]).astype(dict.fromkeys(("mean", "ci_low", "ci_high"), float))
    )
    roster = report.get("roster")
    return report | {"evidence": evidence.to_dict("records"), "roster": roster and _clip_evidence(roster)}
