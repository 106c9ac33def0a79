"""The figures for a trained destination predictor."""

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from dispatchlab.reports import figures
from dispatchlab.reports.figures import Chart, LegendEntry, Panel
from dispatchlab.reports.formatting import format_count, format_share
from dispatchlab.reports.plots.ticks import format_hour, format_hour_axis
from dispatchlab.training.model_results import Training

PLACE_LABELS = "ABCDE"
_PLACE_COLOURS = np.array([*figures.SERIES_COLOURS[: len(PLACE_LABELS)], "#9aa5b1"])
_PANEL_HEIGHT_PX = 230
_MAP_SIZE_PX = 175  # Approximate, without the margins.
_LABEL_DISTANCE_PX = 20  # From its place.
_PRECISION_TEXT = "shown on {} of trips\n{} of those right"


@figures.render_chart
def plot_reliability(training: Training) -> Chart:
    """Plot the precision of `training` against its coverage, and its accuracy against its confidence."""
    chart = Chart()
    _draw_precision(
        chart.add_panel("Precision against coverage", "guesses right", x_label="trips with a guess shown"),
        training,
    )
    _draw_calibration(
        chart.add_panel("Calibration", "guesses right", x_label="confidence"), training.about["calibration"]
    )
    for panel in chart.panels:
        panel.height_px = _PANEL_HEIGHT_PX
        panel.axes.set(xlim=(0, 1), ylim=(0, 1.02))
        panel.axes.xaxis.set_major_formatter(PercentFormatter(1))
        panel.axes.yaxis.set_major_formatter(PercentFormatter(1))
    return chart


def _draw_precision(panel: Panel, training: Training) -> None:
    curve = training.about["curve"]
    row = training.accuracy.iloc[0]
    if row["shown_share"]:
        point = row["shown_share"], row["precision_share"]
        panel.axes.plot(*point, "o", color=figures.ORANGE, markersize=8, zorder=3, clip_on=False)
        panel.add_tooltips(
            *point, ["the chosen threshold\n" + _PRECISION_TEXT.format(*map(format_share, point))]
        )
        panel.legend.append(LegendEntry("chosen", figures.ORANGE, "dot"))
    x, y = curve["shown_share"], curve["precision_share"]
    panel.axes.plot(x, y, color=figures.BLUE)
    panel.add_tooltips(
        x, y, map(_PRECISION_TEXT.format, map(format_share, x), map(format_share, y), strict=True)
    )
    panel.axes.axhline(training.about["precision"], color=figures.RED, linestyle="--", linewidth=1.2)
    panel.legend += LegendEntry("each threshold", figures.BLUE), LegendEntry("target", figures.RED, "dashed")


def _draw_calibration(panel: Panel, bins: pd.DataFrame) -> None:
    panel.axes.axline((0, 0), slope=1, color=figures.GREY, zorder=1)
    sizes = 16 + 200 * bins["rows"] / bins["rows"].max()
    panel.axes.scatter(bins["confidence"], bins["right_share"], sizes, figures.BLUE, clip_on=False, zorder=2)
    texts = (
        f"{format_count(row.rows, 'trip')}\nconfidence: {format_share(row.confidence)}"
        f"\nright: {format_share(row.right_share)}"
        for row in bins.itertuples()
    )
    panel.add_tooltips(bins["confidence"], bins["right_share"], texts)
    panel.legend += (
        LegendEntry("trips, larger if more", figures.BLUE, "dot"),
        LegendEntry("as confident as right", figures.GREY),
    )


@figures.render_chart
def plot_rider_pattern(trips: pd.DataFrame, places: pd.DataFrame) -> Chart:
    """Plot one rider's `places`, and the time of day of the `trips` to each."""
    chart = Chart()
    _draw_places(chart.add_panel("Where to", "km north of A", x_label="km east of A"), places)
    _draw_times(chart.add_panel("When"), trips, places[: len(PLACE_LABELS)])
    for panel in chart.panels:
        panel.height_px = _PANEL_HEIGHT_PX
    return chart


def _draw_places(panel: Panel, places: pd.DataFrame) -> None:
    axes = panel.axes
    east = places["east_m"] / 1000
    north = places["north_m"] / 1000
    sizes = 12 + 300 * places["visits"] / places["visits"].max()
    axes.scatter(east, north, sizes, _PLACE_COLOURS.take(places.index, mode="clip"), alpha=0.75, linewidths=0)
    labelled_positions = (east + 1j * north).to_numpy()[: len(PLACE_LABELS)]
    positions_px = labelled_positions * _MAP_SIZE_PX / max(np.ptp(east), np.ptp(north), 1e-9)
    for name, position, offset in zip(
        PLACE_LABELS, labelled_positions, _compute_label_offsets(positions_px), strict=False
    ):
        axes.annotate(
            name,
            (position.real, position.imag),
            (offset.real, offset.imag),
            textcoords="offset points",
            weight="bold",
            ha="center",
            va="center",
            arrowprops={"arrowstyle": "-", "color": figures.GREY, "shrinkA": 0, "shrinkB": 0},
        )
    axes.margins(0.16)
    axes.set_aspect(1, adjustable="datalim")
    texts = (
        f"{PLACE_LABELS[index : index + 1] or 'another place'}: {format_count(visits, 'trip')}"
        for index, visits in enumerate(places["visits"])
    )
    panel.add_tooltips(east, north, texts)
    panel.legend.append(LegendEntry("a place, larger with more trips", figures.DARK_GREY, "dot"))


def _compute_label_offsets(positions: np.ndarray) -> list[complex]:
    """Return for each of `positions` the offset, as x + iy, that is furthest from other points and labels."""
    candidates = _LABEL_DISTANCE_PX * np.exp(1j * np.pi * np.arange(1, 9) / 4)
    offsets: list[complex] = []
    for index, position in enumerate(positions):
        obstacles = np.concatenate([np.delete(positions, index), positions[:index] + offsets])
        clearance = abs(position + candidates[:, None] - obstacles).min(
            axis=1, initial=2 * _LABEL_DISTANCE_PX
        )
        offsets.append(complex(candidates[clearance.argmax()]))
    return offsets


def _draw_times(panel: Panel, trips: pd.DataFrame, labelled_places: pd.DataFrame) -> None:
    axes = panel.axes
    row_indices = trips["place"].clip(upper=len(labelled_places)).to_numpy()
    heights = row_indices + np.random.default_rng(0).uniform(-0.25, 0.25, len(row_indices))
    for is_weekend, marker in ((False, "o"), (True, "x")):
        is_selected = (trips["is_weekend"] == is_weekend).to_numpy()
        colours = _PLACE_COLOURS[row_indices[is_selected]]
        axes.scatter(trips["hour"][is_selected], heights[is_selected], 18, colours, marker=marker, alpha=0.7)
    mean_hours = labelled_places["exact_mean"].dropna()
    axes.scatter(mean_hours, mean_hours.index, 500, figures.TEXT_COLOUR, marker="|")
    texts = (f"{PLACE_LABELS[index]}: mean time {format_hour(hour)}" for index, hour in mean_hours.items())
    panel.add_tooltips(mean_hours, mean_hours.index, texts)
    names = [*PLACE_LABELS[: len(labelled_places)], "other"][: row_indices.max() + 1]
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(0, 24), ylim=(len(names) - 0.5, -0.5))
    format_hour_axis(panel)
    panel.legend += (
        LegendEntry("weekday", figures.DARK_GREY, "dot"),
        LegendEntry("weekend", figures.DARK_GREY, "✕"),
        LegendEntry("exact mean", figures.TEXT_COLOUR, "|"),
    )
