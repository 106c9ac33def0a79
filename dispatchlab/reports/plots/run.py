"""The figures for one run."""

import numpy as np
import pandas as pd

from dispatchlab.reports import figures
from dispatchlab.reports.figures import Chart, LegendEntry
from dispatchlab.reports.formatting import (
    TERMINOLOGY,
    format_count,
    format_date,
    format_metric,
    format_percent,
    format_share,
    get_display_scale,
    get_display_unit,
)
from dispatchlab.reports.plots import maps
from dispatchlab.reports.plots.estimates import add_metric_panels
from dispatchlab.reports.plots.ticks import format_date_axis
from dispatchlab.reports.plots.timelines import Timeline
from dispatchlab.reports.replay import encode_replay as encode_replay
from dispatchlab.studies.runs import Run
lazy from dispatchlab.reports.plots import charging as charging

_MIN_UNSERVED_LIMIT = 0.1  # Of the colour scale, so that a small share does not look alarming.


@figures.render_chart
def plot_timeline(run: Run, service: str) -> Chart:
    """Plot the demand, the service times and the fleet states of `service` over the time of `run`."""
    table = run.timeline[run.timeline["service"] == service]
    terminology = TERMINOLOGY[service]
    timeline = Timeline.from_run(run, table)
    chart = Chart(max_columns=1)

    panel = timeline.add_panel(chart, f"{terminology.job.capitalize()}s", f"per {timeline.format_step()}")
    counts = pd.DataFrame({"served": table["delivered"], "not served": table["jobs"] - table["delivered"]})
    timeline.draw_stack(panel, counts, (figures.BLUE, figures.RED))
    timeline.add_tooltips(panel, counts, "{:,.0f}".format)

    mean_column = terminology.headlines[2]
    metric = f"{service}.{mean_column}"
    title = f"{terminology.duration.capitalize()} of those served"
    panel = timeline.add_panel(chart, title, get_display_unit(metric).strip())
    durations_s = pd.DataFrame(
        {"mean": table[mean_column], "90th percentile": table[mean_column.replace("mean", "p90")]}
    )
    for name, colour in zip(durations_s, (figures.BLUE, figures.ORANGE), strict=True):
        values = durations_s[name] * get_display_scale(metric)
        panel.axes.plot(timeline.midpoints_s, values, ".-", color=colour, markersize=4)
        panel.legend.append(LegendEntry(name, colour))
    timeline.add_tooltips(panel, durations_s, lambda value: format_metric(metric, value))

    panel = timeline.add_panel(chart, "What the fleet was doing", f"{terminology.vehicle}s")
    states = table[list(figures.STATE_COLOURS)]
    timeline.draw_stack(panel, states, list(figures.STATE_COLOURS.values()))
    timeline.add_tooltips(panel, states, "{:,.1f}".format)

    for panel in chart.panels:
        panel.axes.set_ylim(0, max(1, panel.axes.get_ylim()[1]))
    return chart


@figures.render_chart
def plot_by_day(run: Run, service: str) -> Chart:
    """Plot the jobs, the punctuality and the mean duration of `service` on each date of `run`."""
    table = run.by_day[run.by_day["service"] == service]
    names = ("jobs", *TERMINOLOGY[service].headlines[1:3])
    is_weekend = table["weekday"].isin(["sat", "sun"])
    chart = Chart()
    if is_weekend.any():
        chart.legend += (
            LegendEntry("weekday", figures.BLUE, "area"),
            LegendEntry("weekend", figures.ORANGE, "area"),
        )
    panels = add_metric_panels(chart, [f"{service}.{name}" for name in names], run.about)
    for name, (metric, panel) in zip(names, panels.items(), strict=True):
        colours = np.where(is_weekend, figures.ORANGE, figures.BLUE)
        panel.axes.bar(range(len(table)), table[name] * get_display_scale(metric), color=colours)
        texts = (
            table["date"].map(format_date) + "\n" + [format_metric(metric, value) for value in table[name]]
        )
        panel.add_tooltips(range(len(table)), None, texts)
        format_date_axis(panel, list(table["date"]))
    return chart


@figures.render_chart
def plot_demand_maps(run: Run, service: str) -> Chart:
    """Map the jobs of `service` in `run`, and the share that was not served in each area of `by_area`."""
    jobs_noun = f"{TERMINOLOGY[service].job}s"
    is_selected = run.jobs["measured"] & (run.jobs["service"] == service)
    origin_count, destination_count = run.jobs.loc[is_selected, ["origin", "destination"]].nunique()
    is_from_depots = service == "freight" and 10 * origin_count < destination_count
    end, noun = ("dropoff", "drop-off") if is_from_depots else ("pickup", "pickup")
    chart = Chart()
    points = run.jobs.loc[is_selected, [f"{end}_lon", f"{end}_lat"]].to_numpy(float)
    maps.draw_density(maps.add_map_panel(chart, run.map, f"All {jobs_noun}"), run.map, points, noun)
    if not len(points):
        return chart

    areas = run.by_area[run.by_area["service"] == service]
    shares = 1 - areas["served_share"]
    panel = maps.add_map_panel(chart, run.map, "Not served", f"share of the {jobs_noun} from each area")
    limit = maps.round_up_limit(max(shares.max(), _MIN_UNSERVED_LIMIT))
    tooltips = [
        f"Area {row.area}: {format_share(1 - row.served_share)} not served\n"
        f"{row.jobs - row.delivered:,.0f} of {format_count(row.jobs, TERMINOLOGY[service].job)}"
        for row in areas.itertuples()
    ]
    is_worst = (shares == shares.max()) & (shares > shares.min())
    colour_options = maps.set_colour_scale(panel, "Oranges", (0, limit), format_percent)
    maps.draw_areas(
        panel, run.map, areas.assign(value=shares, is_emphasised=is_worst), tooltips, colour_options
    )
    if is_worst.any():
        panel.legend.append(
            LegendEntry(f"the highest share, {format_share(shares.max())}", figures.TEXT_COLOUR, "dot")
        )
    return chart
