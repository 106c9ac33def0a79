"""Panels of values in each time step of a run."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from dispatchlab.reports.figures import Chart, LegendEntry, Panel
from dispatchlab.reports.formatting import format_clock_time
from dispatchlab.reports.plots.ticks import format_day, format_time_axis
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import DAY_S, HOUR_S
from dispatchlab.sim.local_clock import LocalClock
from dispatchlab.studies.runs import Run

_PANEL_HEIGHT_PX = 140


class Timeline(NamedTuple):
    """Consecutive time steps."""

    edges_s: Array
    clock: LocalClock
    first_date: str | None  # The ISO date of time zero.

    @classmethod
    def from_run(cls, run: Run, table: pd.DataFrame) -> Self:
        """Return the steps of `table`, which has a `start_s` and an `end_s` on the clock of `run`."""
        return cls(
            np.append(table["start_s"], table["end_s"].iloc[-1]), run.clock, run.about.get("first_date")
        )

    @property
    def midpoints_s(self) -> Array:
        """The middle of each step."""
        return self.edges_s[:-1] + np.diff(self.edges_s) / 2

    def format_step(self) -> str:
        """Return the length of a whole step, with its unit."""
        step_s = np.median(np.diff(self.edges_s)[-3:])
        return f"{step_s / HOUR_S:.0f} h" if step_s > HOUR_S else f"{step_s / 60:.0f} min"

    def add_panel(self, chart: Chart, title: str, unit: str) -> Panel:
        """Add a panel with `title` and `unit` to `chart`, whose x axis spans the steps."""
        panel = chart.add_panel(title, unit, height_px=_PANEL_HEIGHT_PX)
        format_time_axis(panel, self.edges_s[0], self.edges_s[-1], self.clock, self.first_date)
        return panel

    def draw_stack(self, panel: Panel, table: pd.DataFrame, colours: Sequence[str]) -> None:
        """Stack the columns of `table` on `panel` in `colours`, and add their names to its legend."""
        values = table.to_numpy(float)
        # Axes.stairs is several times slower. The last row is repeated for the end of its step.
        layers = np.vstack([values, values[-1]]).T
        panel.axes.stackplot(self.edges_s, layers, colors=colours, step="post", linewidth=0)
        panel.legend += (
            LegendEntry(name, colour, "area") for name, colour in zip(table, colours, strict=True)
        )

    def add_tooltips(self, panel: Panel, table: pd.DataFrame, format_value: Callable[[float], str]) -> None:
        """Give each step on `panel` a tooltip with its time and its row of `table`, by `format_value`."""
        clock_s = self.clock.to_clock_s(self.edges_s)
        has_several_days = clock_s[-1] - clock_s[0] > DAY_S + HOUR_S
        texts = []
        for start_s, end_s, row in zip(clock_s, clock_s[1:], table.to_dict("records"), strict=False):
            day = f"{format_day(start_s // DAY_S, self.first_date)}, " if has_several_days else ""
            lines = [f"{day}{format_clock_time(start_s)} to {format_clock_time(end_s)}"]
            texts.append("\n".join(lines + [f"{name}: {format_value(value)}" for name, value in row.items()]))
        panel.add_tooltips(self.midpoints_s, None, texts)
