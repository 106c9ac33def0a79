"""The figure for a trained ETA model."""

import pandas as pd

from dispatchlab.reports import figures
from dispatchlab.reports.figures import Chart, LegendEntry
from dispatchlab.reports.plots.ticks import format_hour, format_hour_axis

_BASELINE_COLOURS = {"one speed": figures.DARK_GREY, "zone pair": figures.GREEN, "route": figures.ORANGE}
_MIN_LEGS_PER_POINT = 10


@figures.render_chart
def plot_errors(held_out: pd.DataFrame) -> Chart:
    """Plot each model's mean absolute percentage error on the `held_out` legs, by hour and by distance."""
    etas = held_out.filter(like="eta_s:").rename(columns=lambda column: column.partition(":")[2])
    errors = 100 * (etas.div(held_out["took_s"], axis=0) - 1).abs()
    octile = pd.qcut(
        held_out["km"].rank(method="first"),
        min(8, max(1, len(held_out) // _MIN_LEGS_PER_POINT)),
        labels=False,
    )
    chart = Chart(legend=[LegendEntry(name, _BASELINE_COLOURS.get(name, figures.BLUE)) for name in etas])
    by_hour = chart.add_panel("By the hour of departure", "MAPE, %")
    by_distance = chart.add_panel("By distance", "MAPE, %", x_label="km")
    for panel, group, format_group in (
        (by_hour, held_out["hour"], format_hour),
        (by_distance, held_out["km"].groupby(octile).transform("median"), "about {:,.1f} km".format),
    ):
        counts = group.value_counts().sort_index()
        means = errors.groupby(group).mean()[counts >= min(_MIN_LEGS_PER_POINT, counts.max())]
        for name, colour, _ in chart.legend:
            panel.axes.plot(means.index, means[name], "o-", color=colour)
        texts = (
            "\n".join(
                [format_group(value), *(f"{name}: {error:.1f}%" for name, error in row.dropna().items())]
            )
            for value, row in means.iterrows()
        )
        panel.add_tooltips(means.index, None, texts)
    top = max(panel.axes.get_ylim()[1] for panel in chart.panels)
    for panel in chart.panels:
        panel.axes.set_ylim(0, top)
    format_hour_axis(by_hour)
    return chart
