"""The figures for a comparison."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from dispatchlab.reports import figures
from dispatchlab.reports.figures import Annotation, Chart, LegendEntry
from dispatchlab.reports.formatting import format_difference, format_label, get_display_scale
from dispatchlab.reports.plots import estimates, maps
from dispatchlab.reports.plots.ticks import format_hour, format_hour_axis
from dispatchlab.studies.compare import Comparison
from dispatchlab.studies.plans import get_metric_direction
lazy from dispatchlab.reports.plots import charging as charging

_CHANGE_COLOURS = {"better": figures.GREEN, "worse": figures.RED, "not shown": figures.DARK_GREY}
_CHANGE_LABELS = {"not shown": "could be chance"}
_BASELINE_ENTRY = LegendEntry("no difference", figures.TEXT_COLOUR)
_MAX_INTERVALS = 40
_ROW_HEIGHT_PX = 40


def _draw_intervals(
    panel: figures.Panel, study: Comparison, metric: str, rows: pd.DataFrame, colours: Sequence[str]
) -> None:
    """Draw the difference in `metric` of each `variant` in `rows` of `study` on `panel`, in `colours`."""
    intervals = estimates.select_intervals(rows, metric, "difference")
    low, middle, high = intervals * get_display_scale(metric)
    y = np.arange(len(rows))
    axes = panel.axes
    axes.axvline(0, color=figures.TEXT_COLOUR, linewidth=1)
    axes.hlines(y, low, high, colors=colours, linewidth=3)
    axes.scatter(middle, y, color=colours, s=45, zorder=3)
    axes.set(ylim=(len(rows) - 0.65, -0.7), yticks=[])
    if np.allclose(np.nan_to_num([low, middle, high]), 0):
        axes.set_xlim(-1, 1)
    axes.spines["left"].set_visible(False)
    axes.locator_params("x", nbins=5)
    side = "right" if get_metric_direction(metric) > 0 else "left"
    panel.x_label = f"{panel.unit} ({side} is better)".lstrip()
    panel.unit = ""
    panel.height_px = _ROW_HEIGHT_PX * (len(rows) + 0.05)
    texts = estimates.format_intervals(metric, intervals, study.about, is_difference=True)
    panel.add_tooltips(middle, y, rows["variant"] + "\n" + texts)
    for row_index, name in enumerate(rows["variant"]):
        panel.labels.append(Annotation(axes.get_xlim()[0], row_index - 0.42, name, "row"))


@figures.render_chart
def plot_differences(study: Comparison) -> Chart:
    """Plot each variant's difference from the baseline of `study`, with its interval."""
    chart = Chart()
    changes = set()
    panels = estimates.add_metric_panels(chart, study.about["headlines"], study.about, is_difference=True)
    for metric, panel in panels.items():
        rows = study.comparison[study.comparison["metric"] == metric].head(_MAX_INTERVALS)
        _draw_intervals(panel, study, metric, rows, list(rows["change"].map(_CHANGE_COLOURS)))
        changes.update(rows["change"])
    chart.legend += (
        LegendEntry(_CHANGE_LABELS.get(change, change), colour, "dot")
        for change, colour in _CHANGE_COLOURS.items()
        if change in changes
    )
    chart.legend += estimates.create_interval_entry(study.about, "line"), _BASELINE_ENTRY._replace(shape="|")
    return chart


def list_differing_variants(study: Comparison) -> list[str]:
    """Return the variants of `study` that differ from the baseline, at most one for each series colour."""
    table = study.comparison
    return list(table.loc[table["difference"].abs() > 0, "variant"].unique()[: len(figures.SERIES_COLOURS)])


@figures.render_chart
def plot_by_hour(study: Comparison) -> Chart:
    """Plot the differences from the baseline of `study` for each hour."""
    first_hour = study.about["first_hour"]
    colours = dict(zip(list_differing_variants(study), figures.SERIES_COLOURS, strict=False))
    table = study.by_hour.assign(order=(study.by_hour["hour"] - first_hour) % 24 + first_hour).sort_values(
        "order", kind="stable"
    )
    chart = Chart(legend=[*map(LegendEntry, colours, colours.values(), strict=True)])
    chart.legend += estimates.create_interval_entry(study.about), _BASELINE_ENTRY
    metrics = list(study.by_hour["metric"].unique()[:3])
    for metric, panel in estimates.add_metric_panels(chart, metrics, study.about, is_difference=True).items():
        for name, colour in colours.items():
            rows = table[(table["metric"] == metric) & (table["variant"] == name)]
            names = (f"{name}, from {format_hour(hour)}" for hour in rows["hour"])
            estimates.draw_interval_band(
                panel, rows["order"], rows, study.about, colour=colour, point_names=names
            )
        estimates.draw_zero_line(panel)
        format_hour_axis(panel)
    return chart


@figures.render_chart
def plot_by_day(study: Comparison) -> Chart:
    """Plot the difference from the baseline of `study` in the primary metric, for each date."""
    metric = study.about["primary"]
    table = study.by_day[study.by_day["metric"] == metric]
    series = {name: table[table["variant"] == name] for name in list_differing_variants(study)}
    chart = estimates.plot_daily_intervals(metric, series, study.about, is_difference=True)
    estimates.draw_zero_line(chart.panels[0])
    chart.legend.append(_BASELINE_ENTRY)
    return chart


@figures.render_chart
def plot_by_area(study: Comparison, names: list[str]) -> Chart:
    """Map the difference from the baseline of `study` in each area, for the variants in `names`."""
    metric = study.by_area["metric"].iloc[0]
    table = study.by_area[study.by_area["metric"] == metric]
    scale = get_display_scale(metric)
    max_difference = table["difference"].abs().max() * scale
    limit = maps.round_up_limit(max_difference if 0 < max_difference < math.inf else 1) / scale
    colormap_name = "RdBu" if get_metric_direction(metric) > 0 else "RdBu_r"
    chart = Chart(
        legend=[LegendEntry("an area whose difference is beyond chance", figures.TEXT_COLOUR, "dot")]
    )
    for name in names:
        rows = table[table["variant"] == name]
        panel = maps.add_map_panel(
            chart, study.map, name, f"change in “{format_label(metric)}”; blue is better"
        )
        options = maps.set_colour_scale(
            panel, colormap_name, (-limit, limit), partial(format_difference, metric)
        )
        intervals = estimates.select_intervals(rows, metric, "difference")
        texts = estimates.format_intervals(metric, intervals, study.about, is_difference=True)
        areas = rows.assign(value=rows["difference"], is_emphasised=rows["change"] != "not shown")
        maps.draw_areas(panel, study.map, areas, list("Area " + rows["area"] + "\n" + texts), options)
    return chart


@figures.render_chart
def plot_live_test(study: Comparison) -> Chart:
    """Plot the true effect in `study`, and the estimate of each live-test design."""
    table = study.live_test
    metric = table["metric"].iloc[0]
    chart = Chart(
        legend=[estimates.create_interval_entry(study.about, "line"), _BASELINE_ENTRY._replace(shape="|")]
    )
    panel = estimates.add_metric_panels(chart, [metric], study.about, is_difference=True)[metric]
    rows = pd.DataFrame(
        [
            ["true effect", *table[["true_low", "true_effect", "true_high"]].iloc[0]],
            *table[["design", "ci_low", "estimate", "ci_high"]].to_numpy().tolist(),
        ],
        columns=["variant", "ci_low", "difference", "ci_high"],
    )
    _draw_intervals(panel, study, metric, rows, [figures.TEXT_COLOUR, *[figures.BLUE] * len(table)])
    return chart
