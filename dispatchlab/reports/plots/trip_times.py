"""The figure of simulated against recorded trip times."""

import numpy as np
import pandas as pd

from dispatchlab.reports import figures
from dispatchlab.reports.figures import Chart, LegendEntry, Panel
from dispatchlab.reports.plots.ticks import format_hour, format_hour_axis

_COLOURS = {"recorded": figures.TEXT_COLOUR, "simulated": figures.BLUE}
_MIN_TRIPS_PER_HOUR = 10


@figures.render_chart
def plot_trip_times(trips: pd.DataFrame) -> Chart:
    """Plot the recorded and the simulated times of `trips`: overall, by hour and per trip."""
    minutes = pd.DataFrame({name: trips[f"{name}_s"] / 60 for name in _COLOURS})
    max_minutes = minutes.quantile(0.99).max()
    chart = Chart(legend=[*map(LegendEntry, _COLOURS, _COLOURS.values(), strict=True)])
    _draw_histograms(chart.add_panel("All trips", "trips", x_label="min"), minutes, max_minutes)
    _draw_hourly_percentiles(chart.add_panel("By hour", "min"), minutes, trips["hour"])

    panel = chart.add_panel("Each trip", "simulated, min", x_label="recorded, min")
    panel.axes.scatter(
        minutes["recorded"],
        minutes["simulated"],
        s=6,
        alpha=0.25,
        color=figures.BLUE,
        linewidths=0,
        rasterized=True,
    )
    panel.axes.axline((0, 0), slope=1, color=figures.DARK_GREY, linewidth=1.2, linestyle="--")
    panel.axes.set(xlim=(0, max_minutes), ylim=(0, max_minutes))
    panel.legend += (
        LegendEntry("a trip", figures.BLUE, "dot"),
        LegendEntry("equal", figures.DARK_GREY, "dashed"),
    )
    return chart


def _draw_histograms(panel: Panel, minutes: pd.DataFrame, max_minutes: float) -> None:
    edges = np.linspace(0, max_minutes, 25)
    midpoints = (edges[1:] + edges[:-1]) / 2
    counts = [np.histogram(minutes[name], edges)[0] for name in _COLOURS]
    for values, colour in zip(counts, _COLOURS.values(), strict=True):
        panel.axes.plot(midpoints, values, color=colour)
    panel.axes.set_ylim(bottom=0)
    text = "{:.1f} to {:.1f} min\nrecorded: {:,}\nsimulated: {:,}"
    panel.add_tooltips(midpoints, None, map(text.format, edges[:-1], edges[1:], *counts, strict=True))


def _draw_hourly_percentiles(panel: Panel, minutes: pd.DataFrame, hours: pd.Series) -> None:
    groups = minutes.groupby(hours)
    has_enough_trips = groups.size() >= min(_MIN_TRIPS_PER_HOUR, groups.size().max())
    for label, level, style in (("median", 0.5, "o-"), ("90th percentile", 0.9, "^:")):
        for name, colour in _COLOURS.items():
            values = groups[name].quantile(level)[has_enough_trips]
            panel.axes.plot(values.index, values, style, color=colour, linewidth=1.2, markersize=4)
            texts = (
                f"{format_hour(hour)}, {name} {label}\n{value:.1f} min" for hour, value in values.items()
            )
            panel.add_tooltips(values.index, values, texts)
    panel.axes.set_ylim(bottom=0)
    panel.legend += (
        LegendEntry("median", figures.DARK_GREY, "dot"),
        LegendEntry("90th percentile", figures.DARK_GREY, "▲"),
    )
    format_hour_axis(panel)
