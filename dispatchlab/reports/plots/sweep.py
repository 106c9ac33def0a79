"""The figures for a sweep."""

import numpy as np
import pandas as pd

from dispatchlab.reports import figures
from dispatchlab.reports.figures import Chart, LegendEntry
from dispatchlab.reports.findings.sweep import list_varied_keys, select_estimates
from dispatchlab.reports.formatting import format_label, format_unit, get_display_scale, shorten_key
from dispatchlab.reports.plots import estimates
from dispatchlab.reports.plots.ticks import format_category_axis
from dispatchlab.studies.sweep import Sweep

_MAX_LABELLED_POINTS = 60


def _format_combinations(study: Sweep) -> list[str]:
    """Return the number and the settings of each combination of `study`."""
    return [
        f"No. {ordinal}: " + ", ".join(f"{shorten_key(key)} {value}" for key, value in settings.items())
        for ordinal, settings in enumerate(study.grid[list_varied_keys(study)].to_dict("records"), 1)
    ]


@figures.render_chart
def plot_frontier(study: Sweep) -> Chart:
    """Plot the primary metric of `study` against cost, with the Pareto frontier."""
    about = study.about
    primary = about["primary"]
    cost = about["cost"]
    on_frontier = study.grid["on_frontier"].to_numpy(bool)
    is_eligible = np.asarray(study.grid.get("eligible", True))
    cost_intervals, primary_intervals = (
        estimates.select_intervals(select_estimates(study, metric), metric, "mean")
        for metric in (cost, primary)
    )
    x_low, x, x_high = cost_intervals * get_display_scale(cost)
    y_low, y, y_high = primary_intervals * get_display_scale(primary)
    chart = Chart(legend=[LegendEntry("on the frontier", figures.BLUE, "dot")])
    if (is_eligible & ~on_frontier).any():
        chart.legend.append(LegendEntry("not on it", figures.DARK_GREY, "dot"))
    if not is_eligible.all():
        chart.legend.append(LegendEntry("not shown to meet the requirements", figures.DARK_GREY, "ring"))
    chart.legend.append(estimates.create_interval_entry(about, "line"))

    panel = estimates.add_metric_panels(chart, [primary], about)[primary]
    panel.height_px = 300
    panel.x_label = f"{format_label(cost)}, {format_unit(cost, about)}"
    axes = panel.axes
    colours = np.where(on_frontier, figures.BLUE, figures.DARK_GREY)
    axes.hlines(y, x_low, x_high, colors=list(colours), linewidth=1)
    axes.vlines(x, y_low, y_high, colors=list(colours), linewidth=1)
    axes.scatter(
        x, y, 45, facecolors=np.where(is_eligible, colours, "white"), edgecolors=list(colours), zorder=3
    )
    frontier_rows = [row for row in x.argsort() if on_frontier[row]]
    axes.plot(x[frontier_rows], y[frontier_rows], "--", color=figures.BLUE, linewidth=1)
    for row in range(len(x)) if len(x) <= _MAX_LABELLED_POINTS else frontier_rows:
        axes.annotate(str(row + 1), (x[row], y[row]), (6, -14), textcoords="offset points")
    estimates.limit_share_axis(panel, primary)
    texts = (
        f"{name}\n{format_label(primary)}: {primary_text}\n{format_label(cost)}: {cost_text}"
        for name, primary_text, cost_text in zip(
            _format_combinations(study),
            estimates.format_intervals(primary, primary_intervals, about),
            estimates.format_intervals(cost, cost_intervals, about),
            strict=True,
        )
    )
    panel.add_tooltips(x, y, texts)
    return chart


@figures.render_chart
def plot_by_day(study: Sweep) -> Chart:
    """Plot the primary metric of `study` for each date, with the combinations on the frontier first."""
    metric = study.about["primary"]
    table = study.by_day[study.by_day["metric"] == metric]
    labels = _format_combinations(study)
    names = study.grid.sort_values("on_frontier", ascending=False, kind="stable")["variant"]
    series = {labels[row]: table[table["variant"] == name] for row, name in names.head(6).items()}
    chart = estimates.plot_daily_intervals(metric, series, study.about)
    estimates.limit_share_axis(chart.panels[0], metric)
    return chart


@figures.render_chart
def plot_metric_curves(study: Sweep) -> Chart:
    """Plot each metric of `study` against the key with the most values, one line per other setting."""
    grid = study.grid
    x_key = max(list_varied_keys(study), key=lambda key: grid[key].nunique())
    other_keys = [key for key in list_varied_keys(study) if key != x_key]
    line_labels = pd.Series(
        [", ".join(f"{shorten_key(key)} {grid[key][row]}" for key in other_keys) for row in grid.index]
    )
    numbers = pd.to_numeric(grid[x_key], errors="coerce")
    positions, categories = pd.factorize(grid[x_key])
    x = numbers if numbers.notna().all() else pd.Series(positions)
    point_names = pd.Series(_format_combinations(study))
    colours = dict(zip(line_labels.unique(), figures.SERIES_COLOURS, strict=False))
    chart = Chart(legend=[LegendEntry(name or "mean", colour) for name, colour in colours.items()])
    chart.legend.append(estimates.create_interval_entry(study.about))
    for metric, panel in estimates.add_metric_panels(chart, study.about["headlines"], study.about).items():
        for name, colour in colours.items():
            rows = x[line_labels == name].sort_values().index
            table = select_estimates(study, metric).loc[rows]
            estimates.draw_interval_band(
                panel, x[rows], table, study.about, colour=colour, point_names=point_names[rows]
            )
        estimates.limit_share_axis(panel, metric)
        panel.x_label = x_key
        if numbers.isna().any():
            format_category_axis(panel, list(categories))
        else:
            panel.axes.locator_params("x", integer=not (numbers % 1).any())
    return chart
