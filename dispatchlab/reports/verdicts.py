"""Whether a scenario reproduces its log: the back-test's verdict, with which every report opens."""

from typing import Any, NamedTuple

from dispatchlab.reports.formatting import (
    TextTable,
    format_difference,
    format_label,
    format_list,
    format_metric,
)
from dispatchlab.sim.measures import is_share
from dispatchlab.studies.backtest import CALIBRATED_JOBS, CROSS_FITTED, HELD_OUT, SAME_JOBS
from dispatchlab.studies.results import Result

_MIN_JOB_COUNT = 100  # With fewer, a match within the tolerances could be luck.
_BASES = {
    SAME_JOBS: "The model was fitted to these same jobs, which flatters it. A back-test is stricter.",
    CALIBRATED_JOBS: "Some of these jobs are among those that the scenario was calibrated on.",
    CROSS_FITTED: "Each half of the jobs was simulated in a world fitted to the other half.",
    HELD_OUT: "The model was not fitted to these jobs.",
}


class Verdict(NamedTuple):
    """A back-test's outcome as a style name, in one sentence, and with its figures."""

    style: str
    headline: str
    explanation: str


def decide_verdict(result: Result) -> Verdict | None:
    """Return the verdict on the back-test of `result`, or None if its log has no outcomes."""
    if not len(table := result.backtest):
        return None
    about = result.about["backtest"]
    failures = table[~table["within_tolerance"]]
    headline_failures = failures[failures["metric"].isin(about["headlines"])]
    is_headline_failed = bool(len(headline_failures))
    if not headline_failures.eval("ci_low <= recorded <= ci_high").all():
        style, headline = "worse", "The model does not match the log."
    elif is_headline_failed:
        style, headline = (
            "not-shown",
            "The model misses the log by more than its tolerance, though that may be chance.",
        )
    elif not any(name.endswith("_s") for name in about["headlines"]):
        style, headline = "not-shown", "The log has no pickup or drop-off times to test the model against."
    elif about["jobs"] < _MIN_JOB_COUNT:
        style, headline = "not-shown", "The log has too few jobs to show that the model matches it."
    elif len(failures):
        style, headline = (
            "not-shown",
            "The model matches the log's service levels, but not all that lies behind them.",
        )
    else:
        style, headline = "better", "The model matches the log."
    shown = table if not len(failures) else failures
    if is_headline_failed or not len(failures):
        shown = shown[shown["metric"].isin(about["headlines"])]
    gaps = [
        f"{format_label(row.metric, table['metric']).lower()} {format_metric(row.metric, row.simulated)} "
        f"against {format_metric(row.metric, row.recorded)}"
        for row in shown.itertuples()
    ]
    sentences = [
        f"Simulated against recorded, on {about['jobs']:,} jobs: {format_list(gaps, 5)}.",
        _BASES[about["basis"]],
    ]
    if is_headline_failed and result.KIND != "calibrate":
        sentences.append("Use the calibrate command before you rely on this scenario.")
    return Verdict(style, headline, " ".join(sentences))


def _format_gap(row: Any) -> str:
    if is_share(row.metric) or not row.recorded > 0:
        return format_difference(row.metric, row.simulated - row.recorded)
    return f"{row.relative_error:+.1%}" if row.simulated > 0 else "n/a"


def format_comparison_cells(row: Any) -> tuple[str, ...]:
    """Return the recorded value, the simulated value, its interval and the gap in a back-test's `row`."""
    recorded, simulated, low, high = (
        format_metric(row.metric, value) for value in (row.recorded, row.simulated, row.ci_low, row.ci_high)
    )
    return recorded, simulated, low if low == high else f"{low} to {high}", _format_gap(row)


def tabulate_backtest(result: Result) -> TextTable:
    """Return each metric of the back-test of `result`, as recorded and as simulated."""
    table = result.backtest
    rows = [
        (
            format_label(row.metric, table["metric"]),
            *format_comparison_cells(row),
            "yes" if row.within_tolerance else "no",
        )
        for row in table.itertuples()
    ]
    return TextTable(("Metric", "Recorded", "Simulated", "Interval", "Gap", "Within tolerance"), rows)
