"""The figure for a trained delivery-time predictor."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from dispatchlab.reports import figures
from dispatchlab.reports.figures import Chart, LegendEntry, Panel

# The suffix of the predictions' column, their quantile, and their legend entry.
_CURVES = (
    ("_s", 0.5, LegendEntry("median", figures.BLUE)),
    ("_p90_s", 0.9, LegendEntry("90th percentile", figures.ORANGE)),
)


@figures.render_chart
def plot_calibration(held_out: pd.DataFrame, stage_labels: Mapping[str, str]) -> Chart:
    """Plot the actual against the predicted times in `held_out`, for each stage in `stage_labels`."""
    chart = Chart(legend=[*(entry for *_, entry in _CURVES), LegendEntry("as predicted", figures.GREY)])
    for stage, label in stage_labels.items():
        _draw_stage(chart.add_panel(label, "actual, min", x_label="predicted, min"), held_out, stage)
    return chart


def _draw_stage(panel: Panel, held_out: pd.DataFrame, stage: str) -> None:
    axes = panel.axes
    minutes = held_out.dropna(subset=f"{stage}_actual_s") / 60
    for suffix, level, (label, colour, _) in _CURVES:
        ranked = minutes[[stage + suffix, f"{stage}_actual_s"]].sort_values(stage + suffix, kind="stable")
        groups = np.array_split(ranked.to_numpy(), int(np.clip(len(ranked) // 30, 1, 10)))
        predicted = [np.quantile(group[:, 0], 0.5) for group in groups]
        actual = [np.quantile(group[:, 1], level) for group in groups]
        axes.plot(predicted, actual, "o-", color=colour)
        text = label + "\npredicted: {:.1f} min\nactual: {:.1f} min"
        panel.add_tooltips(predicted, actual, map(text.format, predicted, actual, strict=True))
    max_minutes = max(axes.get_xlim()[1], axes.get_ylim()[1], 1) * 1.03
    axes.axline((0, 0), slope=1, color=figures.GREY, zorder=1)
    axes.set(xlim=(0, max_minutes), ylim=(0, max_minutes))
