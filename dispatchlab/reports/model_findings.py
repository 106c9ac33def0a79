"""What the reports on all trained models share: the verdict against a baseline, and the section on trust."""

from collections.abc import Mapping
from typing import Any

from rich.console import RenderableType

from dispatchlab.reports.formatting import (
    format_difference,
    format_list,
    format_percent,
    format_share,
)
from dispatchlab.reports.terminal import Block, prepend_warnings, render_blocks
from dispatchlab.reports.trust import CAUTION, PASSED, TrustItem, check_rows
from dispatchlab.training.gains import CONFIDENCE, MIN_TESTED_ROWS
from dispatchlab.training.model_results import Training

type AccuracyRow = Mapping[str, Any]  # A row of `Training.accuracy` that has a gain.

UNMEASURED = "too few rows"
GAIN_HEADER = f"Gain ({format_percent(CONFIDENCE)} interval)"
GAIN_PHRASES = {
    "better": "a gain beyond chance",
    "worse": "a loss beyond chance",
    "not shown": "a gap that could be chance",
}


def classify_gain(row: AccuracyRow) -> str:
    """Return "better", "worse", "not shown" or UNMEASURED for the model against the baseline in `row`."""
    if row["tested_rows"] < MIN_TESTED_ROWS:
        return UNMEASURED
    return "better" if row["gain_low"] > 0 else "worse" if row["gain_high"] < 0 else "not shown"


def format_gain(row: AccuracyRow, metric: str = "_share") -> str:
    """Return the gain in `row` with its interval, in the unit of `metric`."""
    if classify_gain(row) == UNMEASURED:
        return "n/a"
    return format_difference(metric, row["gain"], row["gain_low"], row["gain_high"])


def format_tested_share(share: float, row_count: int) -> str:
    """Return `share` of `row_count` rows as a percentage or, if they are too few for one, as a count."""
    if 0 < row_count < MIN_TESTED_ROWS:
        return f"{round(share * row_count)} of {row_count}"
    return format_share(share)


def list_model_trust_items(training: Training, rows: Mapping[str, AccuracyRow]) -> list[TrustItem]:
    """Return the checks of `training`. `rows` has its result on each test, by that test's name."""
    row_counts = [row["tested_rows"] for row in rows.values()]
    counts = " to ".join(dict.fromkeys(f"{count:,}" for count in (min(row_counts), max(row_counts))))
    verdicts = {name: classify_gain(row) for name, row in rows.items()}
    warning = ""
    if short_tests := [name for name, verdict in verdicts.items() if verdict == UNMEASURED]:
        warning = f"Too few rows to test {format_list(short_tests)}. A test needs {MIN_TESTED_ROWS}."
    text = f"On {counts} rows that the tested model was not fitted to."
    items = [TrustItem("Test", text, CAUTION if warning else PASSED, warning), *check_rows(training.about)]
    phrases = [
        f"{phrase} for {format_list(names)}"
        for verdict, phrase in GAIN_PHRASES.items()
        if (names := [name for name in rows if verdicts[name] == verdict])
    ]
    if phrases:
        status = PASSED if set(verdicts.values()) == {"better"} else CAUTION
        text = f"A {format_percent(CONFIDENCE)} interval shows {'; '.join(phrases)}."
        items.append(TrustItem("Against the baseline", text, status))
    return items


def render_model_summary(
    training: Training, rows: Mapping[str, AccuracyRow], headline: str, *blocks: Block
) -> RenderableType:
    """Render the warnings on `training` and its tests `rows`, and then `headline` and `blocks`."""
    return prepend_warnings(render_blocks(headline, *blocks), list_model_trust_items(training, rows))
