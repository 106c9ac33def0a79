"""The terminal summary for `check`."""

import io
import math
from typing import Any

from rich.console import Console, RenderableType

from dispatchlab.io.columns import format_column_headers
from dispatchlab.reports.formatting import TERMINOLOGY, TextTable
from dispatchlab.reports.terminal import render_blocks
from dispatchlab.studies.checks import Check


def render_check_summary(check: Check) -> RenderableType:
    """Return the demand statistics and the inputs of `check`."""
    variants = f", and so are its {len(check.variants)} variants" if len(check.variants) > 1 else ""
    services = (
        TextTable((row.service.capitalize(), ""), _describe_demand(check, row))
        for row in check.demand.itertuples()
    )
    return render_blocks(f"“{check.name}” is valid{variants}.", *services, dict(check.inputs))


def format_check_summary(check: Check) -> str:
    """Return the summary of `check` as plain text, for `print` and for notebooks."""
    buffer = io.StringIO()
    Console(file=buffer, width=110, color_system=None, force_jupyter=False).print(render_check_summary(check))
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def _describe_demand(check: Check, row: Any) -> list[tuple[str, str]]:
    skipped, columns = (table[table["service"] == row.service] for table in (check.skipped, check.columns))
    hours = (row.end - row.start).total_seconds() / 3600
    terminology = TERMINOLOGY[row.service]
    lines = [("Rows kept", f"{row.rows_kept:,.0f}")] if math.isfinite(row.rows_kept) else []
    if row.rows_merged:
        lines.append(("Rows merged", f"{row.rows_merged:,} repeat another row's {terminology.job}"))
    if row.rows_outside_window:
        lines.append(("Rows outside the window", f"{row.rows_outside_window:,}"))
    lines += [("Rows skipped", f"{skip.rows:,}: {skip.reason}") for skip in skipped.itertuples()]
    lines.append((f"{terminology.job.capitalize()}s", f"{row.jobs:,} in {hours:,.1f} h"))
    if row.too_large:
        lines.append(("Too large", f"{row.too_large:,} fit no {terminology.vehicle}, and will be rejected"))
    if math.isfinite(row.snap_max_m):
        distances = f"median {row.snap_p50_m:,.0f} m, 95% within {row.snap_p95_m:,.0f} m"
        lines.append(("Snap distance", f"{distances}, at most {row.snap_max_m:,.0f} m"))
    if len(columns):
        pairs = zip(columns["column"], columns["header"], strict=True)
        lines.append(("Columns", format_column_headers(pairs)))
    return lines
