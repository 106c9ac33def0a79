"""Rendering a result as a headline, a page or a notebook cell.

A result's KIND is the name of its findings module, its plots module and its template.
"""

from html import escape
from importlib import import_module
from typing import Any

from dispatchlab.reports import formatting, trust, verdicts
from dispatchlab.reports.redaction import redact_paths
from dispatchlab.reports.stored_results import correct_stored_result
from dispatchlab.studies.results import Result


def import_findings(result: Result) -> Any:
    """Return the findings module for the kind of `result`."""
    return import_module(f"dispatchlab.reports.findings.{result.KIND}")


def format_headline(result: Result) -> str:
    """Return the main finding of `result` as text."""
    headline = str(import_findings(result).format_headline(correct_stored_result(result)))
    if trust.has_too_few_replications(result.about):
        return f"{headline} This is provisional, from only {result.about['replications']} replications."
    return headline


def render_page(result: Result, include_replay: bool = True) -> str:
    """Return the HTML report of `result`. A run's report has a replay if `include_replay` is true."""
    from dispatchlab.reports import trip_times
    from dispatchlab.reports.pages import render_template

    result = correct_stored_result(redact_paths(result))
    plots = import_module(f"dispatchlab.reports.plots.{result.KIND}")
    context = {"result": result, "about": result.about, "findings": import_findings(result), "plots": plots}
    context["terminology"] = formatting.get_terminology(result.about)
    context |= {"verdict": verdicts.decide_verdict(result), "verdicts": verdicts, "trust": trust}
    backtest_item, *other_items = trust.list_trust_items(result)
    travel_items = [trip_times.check_trip_times(result.trip_times)] if len(result.trip_times) else []
    context |= {
        "headline": format_headline(result),
        "trust_items": [backtest_item, *travel_items, *other_items],
    }
    return render_template(
        f"{result.KIND}.html", **context, trip_times=trip_times, include_replay=include_replay
    )


def render_notebook_cell(result: Result) -> str:
    """Return the page of `result` in an iframe, which isolates its styles. The replay is omitted for size."""
    style = "width: 100%; height: 720px; border: 0; background: white"
    content = escape(render_page(result, include_replay=False))
    return f'<iframe sandbox="allow-scripts allow-downloads" style="{style}" srcdoc="{content}"></iframe>'
