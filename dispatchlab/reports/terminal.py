"""Rendering results in a terminal."""

from collections.abc import Iterable

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from dispatchlab.reports import presenter
from dispatchlab.reports.formatting import TextTable
from dispatchlab.reports.stored_results import correct_stored_result
from dispatchlab.reports.trust import TrustItem, list_trust_items
from dispatchlab.reports.verdicts import decide_verdict
from dispatchlab.studies.backtest import Backtest
from dispatchlab.studies.results import Result

type Block = str | TextTable | dict[str, str]  # A dictionary is a table with no headers.


def _build_table(rows: Iterable[Iterable[str]], *headers: str) -> Table:
    columns = (Column(Text(header), overflow="fold") for header in headers)
    table = Table(*columns, box=None, show_header=bool(headers), padding=(0, 2, 0, 0))
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def render_blocks(headline: str, *blocks: Block) -> RenderableType:
    """Render `headline` in bold, and each of `blocks` that is not empty after a blank line."""
    lines: list[RenderableType] = [Text(headline, "bold")]
    for block in filter(None, blocks):
        table = TextTable((), list(block.items())) if isinstance(block, dict) else block
        lines += Text(), Text(table) if isinstance(table, str) else _build_table(table.rows, *table.headers)
    return Group(*lines)


def prepend_warnings(summary: RenderableType, items: Iterable[TrustItem]) -> RenderableType:
    """Return `summary` after the warning of each of `items` that has one."""
    return Group(*(Text(f"{item.warning}\n", "yellow") for item in items if item.warning), summary)


def render_summary(result: Result) -> RenderableType:
    """Render the verdict of any back-test of `result`, its warnings, its headline and its findings."""
    result = correct_stored_result(result)
    headline = presenter.format_headline(result)
    blocks = presenter.import_findings(result).build_summary(result)
    trust_items = list_trust_items(result)
    if isinstance(result, Backtest):  # Its headline is the verdict.
        return render_blocks(headline, *(item.warning for item in trust_items), *blocks)
    summary = prepend_warnings(render_blocks(headline, *blocks), trust_items)
    if not (verdict := decide_verdict(result)):
        return summary
    return Group(Text(f"{verdict.headline} {verdict.explanation}\n"), summary)
