"""The figures for a capacity study."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from dispatchlab.reports import figures
from dispatchlab.reports.figures import Annotation, Chart, LegendEntry, Panel
from dispatchlab.reports.findings.capacity import list_cost_metrics
from dispatchlab.reports.formatting import (
    format_count,
    format_metric,
    format_quantity,
    get_display_scale,
    get_terminology,
)
from dispatchlab.reports.plots import estimates
from dispatchlab.reports.plots.ticks import format_hour, format_time_axis
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.sim.local_clock import LocalClock
from dispatchlab.studies.capacity import Capacity
from dispatchlab.studies.sizing import INITIAL_REPLICATIONS


@figures.render_chart
def plot_capacity_curve(study: Capacity) -> Chart:
    """Plot the headline metrics and the cost of `study` against fleet size, with the answer labelled."""
    about = study.about
    vehicle = get_terminology(about).vehicle
    is_varying = study.curve.groupby("metric")["mean"].nunique() > 1
    primary, *others = dict.fromkeys([*about["headlines"], list_cost_metrics(study)[0]])
    draws = format_count(min(INITIAL_REPLICATIONS, about["replications"]), "draw")
    chart = Chart(legend=[LegendEntry(f"other sizes, on {draws} each", figures.DARK_GREY, "dot")])
    answer_draws = format_count(study.capacity["replications"], "fresh draw" if study.fleet_size else "draw")
    chart.legend.insert(0, LegendEntry(f"{_format_answer(study)} on {answer_draws}", figures.BLUE, "◆"))
    chart.legend += estimates.create_interval_entry(about), estimates.TARGET_ENTRY
    metrics = [primary, *(metric for metric in others if is_varying[metric])]
    for metric, panel in estimates.add_metric_panels(chart, metrics, about).items():
        panel.x_label = f"{vehicle}s"
        _draw_size_curve(panel, study, metric)
        for target in study.capacity["evidence"]:
            if target["metric"] == metric:
                estimates.draw_target(panel, target)
        estimates.limit_share_axis(panel, metric)
        if study.fleet_size:
            panel.axes.locator_params("x", integer=True)
            panel.axes.axvline(study.fleet_size, color=figures.BLUE, linewidth=0.6, alpha=0.5)
        else:
            panel.axes.set_xscale("log")
            panel.axes.minorticks_off()
            panel.build_x_ticks = lambda _: _build_size_ticks(study.curve["fleet_size"])
        _draw_answer(panel, study, metric)
    return chart


def _format_answer(study: Capacity) -> str:
    fleet = format_count(study.capacity["size_tried"], get_terminology(study.about).vehicle)
    return f"{fleet}, {'confirmed' if study.fleet_size else 'the closest to the targets'}"


def _build_size_ticks(sizes: pd.Series) -> dict[float, str]:
    return {size: f"{size:,.0f}" for size in np.geomspace(max(sizes.min(), 1), sizes.max(), 4).round()}


def _draw_size_curve(panel: Panel, study: Capacity, metric: str) -> None:
    """Draw `metric` of `study` against fleet size on `panel`, through the value of the answer."""
    rows = study.curve[study.curve["metric"] == metric]
    scale = get_display_scale(metric)
    sizes = rows["fleet_size"].to_numpy()
    intervals = estimates.select_intervals(rows, metric, "mean")
    low, mean, high = intervals * scale
    is_other_size = sizes != study.capacity["size_tried"]
    shown_mean = np.where(is_other_size, mean, np.array(study.capacity["means"][metric], float) * scale)
    # A result of 0.1.0 has other draws at the answer's size, whose interval does not belong to the answer.
    has_band = np.isclose(shown_mean, mean)
    panel.axes.fill_between(
        sizes[has_band], low[has_band], high[has_band], color=estimates.BAND_COLOUR, alpha=0.7, linewidth=0
    )
    panel.axes.plot(sizes, shown_mean, "o-", color=figures.DARK_GREY, linewidth=1.2)
    vehicle = get_terminology(study.about).vehicle
    texts = estimates.format_intervals(metric, intervals[:, is_other_size], study.about)
    panel.add_tooltips(
        sizes[is_other_size],
        mean[is_other_size],
        (
            f"{format_count(size, vehicle)}\n{text}"
            for size, text in zip(sizes[is_other_size], texts, strict=True)
        ),
    )


def _draw_answer(panel: Panel, study: Capacity, metric: str) -> None:
    if (value := study.capacity["means"][metric]) is None or np.isnan(value):
        return
    size = study.capacity["size_tried"]
    y = value * get_display_scale(metric)
    panel.axes.plot(size, y, "D", color=figures.BLUE, markersize=8, zorder=4, clip_on=False)
    is_high = y > sum(panel.axes.get_ylim()) / 2
    panel.labels.append(
        Annotation(size, y, format_metric(metric, value), f"value {'below' if is_high else 'above'}")
    )
    panel.add_tooltips(size, y, [f"{_format_answer(study)}\n{format_quantity(metric, value, study.about)}"])


@figures.render_chart
def plot_by_day(study: Capacity, target: Mapping[str, Any]) -> Chart:
    """Plot the metric of `target` on each date, under the fleet and the roster of `study`."""
    metric = target["metric"]
    table = study.by_day[study.by_day["metric"] == metric]
    series = {
        "the roster" if is_rostered else "the fleet": rows for is_rostered, rows in table.groupby("rostered")
    }
    chart = estimates.plot_daily_intervals(metric, series, study.about)
    estimates.draw_target(chart.panels[0], target)
    estimates.limit_share_axis(chart.panels[0], metric)
    chart.legend.append(estimates.TARGET_ENTRY)
    return chart


@figures.render_chart
def plot_hourly_roster(study: Capacity) -> Chart:
    """Plot the workload, the required vehicles and the rostered vehicles of `study` for each hour."""
    table = study.hourly
    edges_s = (table["hour"].iloc[0] + np.arange(len(table) + 1)) * HOUR_S
    chart = Chart()
    panel = chart.add_panel(
        f"{get_terminology(study.about).vehicle.capitalize()}s in each hour", height_px=220
    )
    roster_colour = f"{figures.SKY_BLUE}80"
    panel.axes.stairs(table["on_shift"], edges_s, fill=True, color=roster_colour)
    panel.axes.stairs(table["needed"], edges_s, baseline=None, color=figures.BLUE, linewidth=1.6)
    panel.axes.stairs(table["busy"], edges_s, baseline=None, color=figures.ORANGE, linewidth=1.6)
    panel.axes.axhline(study.fleet_size or 0, color=figures.TEXT_COLOUR, linestyle="--", linewidth=1.2)
    panel.axes.set_ylim(bottom=0)
    panel.legend += (
        LegendEntry("on the roster", roster_colour, "area"),
        LegendEntry("needed", figures.BLUE),
        LegendEntry("workload", figures.ORANGE),
        LegendEntry(f"the fleet of {study.fleet_size or 0:,} with no roster", figures.TEXT_COLOUR, "dashed"),
    )
    format_time_axis(panel, edges_s[0], edges_s[-1], LocalClock())
    days = table["day"].str.capitalize() + " " if "day" in table else [""] * len(table)
    if "day" in table:
        is_noon = (table["hour"] == 12).to_numpy()
        panel.build_x_ticks = lambda _: dict(zip(edges_s[:-1][is_noon], days[is_noon], strict=True))
        panel.axes.grid(False, axis="x")
        for midnight_s in edges_s[:-1][table["hour"] == 0]:
            panel.axes.axvline(midnight_s, color=figures.GREY, linewidth=0.8, zorder=0)
    texts = (
        f"{day}{format_hour(row.hour)} to {format_hour(row.hour + 1)}\non the roster: {row.on_shift:,}"
        f"\nneeded: {row.needed:,}\nworkload: {row.busy:,.1f}"
        for day, row in zip(days, table.itertuples(), strict=True)
    )
    panel.add_tooltips(edges_s[:-1] + HOUR_S / 2, None, texts)
    return chart
