"""The figures of a back-test."""

import numpy as np
import pandas as pd

from dispatchlab.reports import figures
from dispatchlab.reports.figures import Chart, LegendEntry
from dispatchlab.reports.findings.backtest import label_groups
from dispatchlab.reports.formatting import format_metric, get_display_scale
from dispatchlab.reports.plots import estimates, maps
from dispatchlab.reports.plots.ticks import format_category_axis, format_hour_axis
from dispatchlab.studies.backtest import Backtest

_INTERVAL_COLOUR = f"{figures.BLUE}4d"


@figures.render_chart
def plot_breakdown(table: pd.DataFrame) -> Chart:
    """Plot each metric of the breakdown `table` for each of its groups, as recorded and as simulated."""
    chart = Chart()
    chart.legend += (
        LegendEntry("recorded", figures.TEXT_COLOUR, "dot"),
        LegendEntry("simulated", figures.BLUE, "dot"),
        LegendEntry("its interval", _INTERVAL_COLOUR, "area"),
    )
    is_hourly = "hour" in table
    style = "o-" if is_hourly else "o"
    for metric, panel in estimates.add_metric_panels(chart, list(table["metric"].unique()), {}).items():
        rows = table[table["metric"] == metric]
        intervals = estimates.select_intervals(rows, metric, "simulated")
        low, simulated, high = intervals * get_display_scale(metric)
        recorded = rows["recorded"].to_numpy(float) * get_display_scale(metric)
        x = rows["hour"] if is_hourly else np.arange(len(rows))
        panel.axes.plot(x, recorded, style, color=figures.TEXT_COLOUR, linewidth=1.2, zorder=3)
        panel.axes.plot(x, simulated, style, color=figures.BLUE, linewidth=1.2)
        panel.axes.vlines(x, low, high, color=_INTERVAL_COLOUR, linewidth=5)
        panel.axes.set_ylim(0, 1.15 * np.nanmax([*recorded, *simulated, 1]))
        estimates.limit_share_axis(panel, metric)
        names = label_groups(rows)
        if is_hourly:
            format_hour_axis(panel)
        else:
            format_category_axis(panel, list(names.str.removeprefix("area ")))
        texts = (
            f"{name}\nrecorded: {format_metric(metric, value)}\nsimulated: {text}"
            for name, value, text in zip(
                names, rows["recorded"], estimates.format_intervals(metric, intervals, {}), strict=True
            )
        )
        panel.add_tooltips(x, None, texts)
    return chart


@figures.render_chart
def plot_areas(study: Backtest) -> Chart:
    """Map the areas of `study`, and mark those in which the model differs from the log."""
    areas = study.by_area.groupby("area", as_index=False).agg(
        lon=("lon", "first"), lat=("lat", "first"), is_emphasised=("differs", "any")
    )
    chart = Chart()
    panel = maps.add_map_panel(chart, study.map, "The areas")
    maps.draw_areas(panel, study.map, areas, list("Area " + areas["area"]))
    if areas["is_emphasised"].any():
        panel.legend.append(LegendEntry("the model differs from the log", figures.TEXT_COLOUR, "dot"))
    return chart
