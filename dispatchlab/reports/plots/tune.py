"""The figures for a tuning study."""

import numpy as np
import pandas as pd

from dispatchlab.reports import figures
from dispatchlab.reports.figures import Chart, LegendEntry, Panel
from dispatchlab.reports.findings.tune import list_searched_metrics
from dispatchlab.reports.formatting import (
    format_count,
    format_label,
    format_quantity,
    format_unit,
    get_display_scale,
    shorten_key,
)
from dispatchlab.reports.plots import estimates
from dispatchlab.reports.plots.ticks import format_category_axis
from dispatchlab.scenarios.value_ranges import parse_magnitude
from dispatchlab.studies.tuning.study import Tuning

_MAX_LINEAR_RATIO = 50  # Of a metric's extremes, beyond which its axis is logarithmic.
_AXIS_UNITS = {
    "number": "",
    "percentage": " (share)",
    "duration": " (s)",
    "clock": " (minutes since midnight)",
}


def _format_key_axis(panel: Panel, key: str, values: pd.Series) -> pd.Series:
    """Label the x axis of `panel` for the `values` of `key`, and return their positions on it."""
    magnitudes = list(map(parse_magnitude, values))
    numbers = pd.Series([each.number if each else np.nan for each in magnitudes], values.index)
    panel.x_label = shorten_key(key)
    if np.isfinite(numbers).all():
        panel.x_label += max((_AXIS_UNITS[each.kind] for each in magnitudes if each), default="")
        panel.axes.dataLim.update_from_data_x(numbers.to_numpy())  # Also of trials that have no value.
        panel.axes.ignore_existing_data_limits = False
        return numbers
    positions, names = pd.factorize(values.astype(str), sort=True)
    format_category_axis(panel, list(names))
    return pd.Series(positions, values.index)


@figures.render_chart
def plot_trials(study: Tuning, keys: list[str]) -> Chart:
    """Plot each searched metric of the trials of `study` against each of `keys`."""
    metrics = list_searched_metrics(study)
    trials = study.trials[study.trials["replications"] > 0]
    chart = Chart(max_columns=2 if len(keys) == 4 or len(metrics) > len(keys) == 1 else len(keys))
    chart.legend += (
        LegendEntry("chosen", figures.ORANGE, "★"),
        LegendEntry("a trial, larger with more replications", figures.BLUE, "dot"),
    )
    if not trials["within_bounds"].all():
        chart.legend.append(LegendEntry("missed a target or a guardrail", figures.DARK_GREY, "dot"))
    if study.best["targets"]:
        chart.legend.append(estimates.TARGET_ENTRY)
    for metric in metrics:
        for key in keys:
            panel = chart.add_panel(format_label(metric, metrics), format_unit(metric, study.about))
            _draw_trials(panel, study, trials, metric, key)
    return chart


def _draw_trials(panel: Panel, study: Tuning, trials: pd.DataFrame, metric: str, key: str) -> None:
    """Draw `metric` against `key` for the `trials` of `study` on `panel`."""
    x = _format_key_axis(panel, key, trials[key])
    y = trials[metric].astype(float) * get_display_scale(metric)
    is_chosen = trials["chosen"]
    colours = np.where(trials["within_bounds"], figures.BLUE, figures.DARK_GREY)
    panel.axes.scatter(x, y, 22 * np.sqrt(trials["replications"]), colours, alpha=0.7, linewidths=0)
    panel.axes.scatter(x[is_chosen], y[is_chosen], 220, figures.ORANGE, marker="*", zorder=3)
    for target in study.best["targets"]:
        if target["metric"] == metric:
            estimates.draw_target(panel, target)
    if y.max() > _MAX_LINEAR_RATIO * y.min() > 0:
        panel.axes.set_yscale("log")
        panel.axes.minorticks_off()
        panel.axes.yaxis.set_major_formatter("{x:,g}")
    else:
        estimates.limit_share_axis(panel, metric)
    texts = (
        ", ".join(f"{shorten_key(name)} {trial[name]}" for name in study.best["values"])
        + f"\n{format_quantity(metric, trial[metric], study.about)}"
        + f", on the search's {format_count(trial['replications'], 'draw')}"
        for trial in trials.to_dict("records")
    )
    panel.add_tooltips(x, y, texts)
