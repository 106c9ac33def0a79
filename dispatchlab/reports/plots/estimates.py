"""Panels of a metric, and estimates with their confidence intervals on them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dispatchlab.reports import figures
from dispatchlab.reports.figures import Chart, LegendEntry, Panel
from dispatchlab.reports.formatting import (
    format_date,
    format_difference,
    format_interval,
    format_label,
    format_money_unit,
    format_percent,
    format_quantity,
    format_unit,
    get_display_scale,
)
from dispatchlab.reports.plots.ticks import format_date_axis
from dispatchlab.runtime.cache import Array
from dispatchlab.sim.measures import is_share
from dispatchlab.studies.statistics import clip_bounds

TARGET_ENTRY = LegendEntry("target", figures.RED, "dashed")
BAND_COLOUR = "#d5dae1"


def add_metric_panels(
    chart: Chart, metrics: Sequence[str], about: Mapping[str, Any], is_difference: bool = False
) -> dict[str, Panel]:
    """Add a panel to `chart` for each of `metrics`, or for its difference, in the units of `about`."""
    return {
        metric: chart.add_panel(
            format_label(metric, metrics),
            "percentage points" if is_difference and is_share(metric) else format_unit(metric, about),
        )
        for metric in metrics
    }


def create_interval_entry(about: Mapping[str, Any], shape: figures.Shape = "area") -> LegendEntry:
    """Return the legend entry, with `shape`, for the intervals of the study with metadata `about`."""
    colour = BAND_COLOUR if shape == "area" else figures.DARK_GREY
    return LegendEntry(f"{format_percent(about['confidence'])} interval", colour, shape)


def select_intervals(rows: pd.DataFrame, metric: str, mean_column: str) -> Array:
    """Return the lows, the `mean_column` and the highs of `rows`, within the range of `metric`."""
    low, mean, high = rows[["ci_low", mean_column, "ci_high"]].to_numpy(float).T
    bounds = [
        clip_bounds(metric, *each, mean_column == "difference") for each in zip(mean, low, high, strict=True)
    ]
    low, high = np.reshape(bounds, (-1, 2)).T
    return np.array([low, mean, high])


def format_intervals(
    metric: str, intervals: Array, about: Mapping[str, Any], is_difference: bool = False
) -> list[str]:
    """Return each (low, mean, high) column of `intervals` of `metric` as text, in the units of `about`."""
    if is_difference:
        unit = format_money_unit(metric, about)
        return [
            f"{format_difference(metric, mean, low, high)} {unit}".strip() for low, mean, high in intervals.T
        ]
    return [
        format_quantity(metric, mean, about)
        + (f" ({interval})" if (interval := format_interval(metric, low, high)) else "")
        for low, mean, high in intervals.T
    ]


def draw_interval_band(
    panel: Panel,
    x: Any,
    rows: pd.DataFrame,
    about: Mapping[str, Any],
    *,
    colour: str,
    point_names: Iterable[str],
) -> None:
    """Draw the estimates in `rows` against `x` on `panel`, as a line in `colour` with a confidence band.

    They are differences if `rows` has that column. Each tooltip starts with one of `point_names`, and has the
    units of `about`.
    """
    if not len(rows):
        return
    metric = rows["metric"].iloc[0]
    is_difference = "difference" in rows
    intervals = select_intervals(rows, metric, "difference" if is_difference else "mean")
    low, mean, high = intervals * get_display_scale(metric)
    panel.axes.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
    panel.axes.plot(x, mean, "o-", color=colour, markersize=4)
    if len(rows) < 3:
        panel.axes.vlines(x, low, high, color=colour)
    texts = format_intervals(metric, intervals, about, is_difference)
    panel.add_tooltips(x, mean, (f"{name}\n{text}" for name, text in zip(point_names, texts, strict=True)))


def draw_target(panel: Panel, target: Mapping[str, Any]) -> None:
    """Draw the bound of `target` across `panel`."""
    bound = target["bound"] * get_display_scale(target["metric"])
    panel.axes.axhline(bound, color=figures.RED, linestyle="--", linewidth=1.2)


def draw_zero_line(panel: Panel) -> None:
    """Mark a difference of zero on the y axis of `panel`."""
    panel.axes.axhline(0, color=figures.TEXT_COLOUR, linewidth=1)


def limit_share_axis(panel: Panel, metric: str) -> None:
    """Remove ticks beyond 0% and 100% from the y axis of `panel`, if `metric` is a share."""
    low, high = panel.axes.get_ylim()
    if is_share(metric) and low < 100 and high > 0:
        margin = 0.03 * (min(high, 100) - max(low, 0))
        panel.axes.set_ylim(max(low, -margin), min(high, 100 + margin))


def plot_daily_intervals(
    metric: str, series: Mapping[str, pd.DataFrame], about: Mapping[str, Any], is_difference: bool = False
) -> Chart:
    """Plot `metric`, or its difference, on each date in each table of `series`, in the units of `about`."""
    chart = Chart()
    panel = add_metric_panels(chart, [metric], about, is_difference)[metric]
    series = {name: rows for name, rows in series.items() if len(rows)}
    dates = pd.Index(dict.fromkeys(date for rows in series.values() for date in rows["date"]), dtype="str")
    if not dates.str.startswith("day").any():
        dates = dates.sort_values()
    for (name, rows), colour in zip(series.items(), figures.SERIES_COLOURS, strict=False):
        point_names = (f"{name}, {format_date(date)}" for date in rows["date"])
        x = dates.get_indexer(rows["date"])
        draw_interval_band(panel, x, rows, about, colour=colour, point_names=point_names)
        chart.legend.append(LegendEntry(name, colour))
    chart.legend.append(create_interval_entry(about))
    format_date_axis(panel, list(dates))
    return chart
