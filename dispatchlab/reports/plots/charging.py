"""The figures on batteries and stations."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from dispatchlab.reports import figures
from dispatchlab.reports.figures import Annotation, Chart, LegendEntry, Panel
from dispatchlab.reports.formatting import TERMINOLOGY, format_percent, format_share, get_currency
from dispatchlab.reports.plots import maps
from dispatchlab.reports.plots.timelines import Timeline
from dispatchlab.roads.drawing import NetworkDrawing
from dispatchlab.studies.results import Result
from dispatchlab.studies.runs import Run

_MAX_LABEL_COUNT = 8
_SOC_COLUMNS = {
    "soc_p90": "90th percentile",
    "soc_mean": "mean",
    "soc_p10": "10th percentile",
    "soc_min": "lowest",
}


@figures.render_chart
def plot_energy_timeline(run: Run, service: str) -> Chart:
    """Plot the state of charge, the power drawn and the queues of the fleet of `service` over `run`."""
    table = run.energy_timeline[run.energy_timeline["service"] == service]
    timeline = Timeline.from_run(run, table)
    chart = Chart(max_columns=1)

    panel = timeline.add_panel(chart, "State of charge", "%")
    charges = table[list(_SOC_COLUMNS)].rename(columns=_SOC_COLUMNS)
    high, mean, low, lowest = 100 * charges.to_numpy(float).T
    ends_s = timeline.edges_s[1:]
    panel.axes.fill_between(ends_s, low, high, color=figures.BLUE, alpha=0.18, linewidth=0)
    panel.axes.plot(ends_s, mean, color=figures.BLUE)
    panel.axes.plot(ends_s, lowest, color=figures.RED, linewidth=1.2)
    panel.axes.set_ylim(0, 100)
    panel.legend += (
        LegendEntry("mean", figures.BLUE),
        LegendEntry("10th to 90th percentile", f"{figures.BLUE}2e", "area"),
        LegendEntry("lowest", figures.RED),
    )
    timeline.add_tooltips(panel, charges, format_share)

    panel = timeline.add_panel(chart, "Power drawn", f"kW, mean of {timeline.format_step()}")
    power_kw = table["charging_kw"].to_frame("all stations")
    timeline.draw_stack(panel, power_kw, [figures.PURPLE])
    timeline.add_tooltips(panel, power_kw, "{:,.1f} kW".format)

    if table["price_per_kwh"].nunique() > 1:
        panel = timeline.add_panel(chart, "Price of energy", f"{get_currency(run.about)} per kWh")
        panel.height_px /= 2
        panel.axes.stairs(table["price_per_kwh"], timeline.edges_s, baseline=None, color=figures.TEXT_COLOUR)
        panel.axes.locator_params("y", nbins=3)
        timeline.add_tooltips(panel, table["price_per_kwh"].to_frame("price"), "{:,.3g}".format)

    panel = timeline.add_panel(chart, "At the stations", f"{TERMINOLOGY[service].vehicle}s")
    counts = table[["charging", "queueing"]]
    timeline.draw_stack(panel, counts, [figures.CHARGING_COLOURS[state] for state in counts])
    timeline.add_tooltips(panel, counts, "{:,.1f}".format)

    for panel in chart.panels:
        panel.axes.set_ylim(bottom=min(0, panel.axes.dataLim.y0))
    return chart


@figures.render_chart
def plot_station_maps(run: Run, service: str) -> Chart:
    """Map the stations of the fleet of `service` in `run`, by the use of their plugs and by their waits."""
    stations = run.stations[run.stations["service"] == service].sort_values("energy_kwh", ascending=False)
    sizes = 40 + 500 * stations["energy_kwh"] / max(stations["energy_kwh"].max(), 1e-9)
    details = [
        f"\nsupplied {row.energy_kwh:,.0f} kWh\nplugs in use: {format_share(row.utilisation)}"
        f"\nmean wait: {row.wait_mean_s / 60:,.1f} min"
        for row in stations.itertuples()
    ]
    chart = Chart(
        legend=[LegendEntry("a station, larger if it supplied more energy", figures.TEXT_COLOUR, "ring")]
    )
    waits_min = stations["wait_mean_s"] / 60
    for title, unit, values, min_limit, colormap_name, format_value in (
        ("Use of the plugs", "share of the time", stations["utilisation"], 0.1, "Purples", format_percent),
        ("Mean wait for a plug", "min", waits_min, 1, "Oranges", "{:,g}".format),
    ):
        panel = maps.add_map_panel(chart, run.map, title, unit)
        limits = 0, maps.round_up_limit(max(min_limit, values.max()))
        options = maps.set_colour_scale(panel, colormap_name, limits, format_value)
        _draw_stations(panel, run.map, stations, details, s=sizes, c=values, **options)
    return chart


@figures.render_chart
def plot_site_map(result: Result, sites: pd.DataFrame) -> Chart:
    """Map the present and the proposed stations in `sites` on the map of `result`."""
    chart = Chart()
    panel = maps.add_map_panel(chart, result.map, "Stations")
    sites = sites.sort_values("is_proposed", ascending=False, kind="stable")
    kinds = sites["is_proposed"].map({True: "proposed", False: "present"})
    colours = {"present": figures.GREY, "proposed": figures.ORANGE}
    details = [
        f", {kind}\n{row.plug_count:,} plugs of {row.power_kw:g} kW"
        for kind, row in zip(kinds, sites.itertuples(), strict=True)
    ]
    _draw_stations(panel, result.map, sites, details, s=80 + 140 * sites["is_proposed"], c=kinds.map(colours))
    panel.legend += (LegendEntry(kind, colour, "dot") for kind, colour in colours.items())
    return chart


def _draw_stations(
    panel: Panel, drawing: NetworkDrawing, stations: pd.DataFrame, details: Iterable[str], **options: Any
) -> None:
    """Draw `stations` on `panel`, a map of `drawing`, with `details` in tooltips and scatter `options`."""
    lon, lat = drawing.coarsen_points(stations["lon"].to_numpy(float), stations["lat"].to_numpy(float))
    names = list(map(str, stations["station_id"]))
    panel.axes.scatter(lon, lat, edgecolors=figures.TEXT_COLOUR, linewidths=0.8, zorder=3, **options)
    panel.add_tooltips(lon, lat, map(str.__add__, names, details, strict=True))
    middle = sum(panel.axes.get_xlim()) / 2
    for x, y, name in zip(lon, lat, names[:_MAX_LABEL_COUNT], strict=False):
        panel.labels.append(Annotation(x, y, name, "name right" if x < middle else "name left"))
