"""The ticks of x axes that show times, dates or categories, as many as a panel's width allows."""

import datetime
import math
from collections.abc import Sequence

import numpy as np

from dispatchlab.reports.figures import Panel
from dispatchlab.reports.formatting import format_clock_time, format_date
from dispatchlab.runtime.settings import DAY_S, HOUR_S
from dispatchlab.sim.local_clock import LocalClock

_STEPS_S = (
    *(60, 300, 600, 900, 1800),
    *(hours * HOUR_S for hours in (1, 2, 3, 6, 12)),
    *(days * DAY_S for days in (1, 2, 4, 7, 14, 28, 91, 364)),
)
_TIME_LABEL_WIDTH_PX = 52
_CHARACTER_WIDTH_PX = 7.5


def _choose_step_s(duration_s: float, width_px: float, min_step_s: float = 0) -> float:
    """Return the shortest round step from `min_step_s` whose labels fit `duration_s` into `width_px`."""
    min_step_s = max(min_step_s, duration_s * _TIME_LABEL_WIDTH_PX / width_px)
    return next((step_s for step_s in _STEPS_S if step_s >= min_step_s), min_step_s)


def format_day(day_index: float, first_date: str | None) -> str:
    """Return the date `day_index` days after the ISO `first_date` or, if that is None, the day's number."""
    if first_date is None:
        return f"day {day_index + 1:.0f}"
    return format_date(str(datetime.date.fromisoformat(first_date) + datetime.timedelta(days=day_index)))


def _wrap_date(text: str) -> str:
    """Return `text`, such as "Mon 15 Jan", with its weekday on a line of its own."""
    return text if text.startswith("day") else text.replace(" ", "\n", 1)


def format_time_axis(
    panel: Panel, start_s: float, end_s: float, clock: LocalClock, first_date: str | None = None
) -> None:
    """Limit the x axis of `panel` to `start_s` and `end_s`, and label it with the times of `clock`.

    `first_date` is the ISO date of time zero. Each day's first tick has its date, unless it is the only day.
    """

    def build_ticks(width_px: float) -> dict[float, str]:
        step_s = _choose_step_s(end_s - start_s, width_px)
        ticks_s = np.arange(start_s // step_s - 1, end_s // step_s + 2) * float(step_s)
        if step_s > HOUR_S:
            ticks_s = clock.to_elapsed_s(ticks_s)
        ticks_s = ticks_s[(start_s <= ticks_s) & (ticks_s <= end_s)]
        days, times_s = divmod(clock.to_clock_s(ticks_s), DAY_S)
        ticks = {}
        for index, (tick_s, day, time_s) in enumerate(zip(ticks_s, days, times_s, strict=True)):
            lines = [format_clock_time(time_s)] if step_s < DAY_S else []
            if end_s - start_s > DAY_S + HOUR_S and (not index or day != days[index - 1]):
                date_lines = _wrap_date(format_day(day, first_date)).splitlines()
                lines += date_lines[-1:] if lines else date_lines
            ticks[tick_s] = "\n".join(lines)
        return ticks

    panel.axes.set_xlim(start_s, end_s)
    panel.build_x_ticks = build_ticks


def format_hour(hour: float) -> str:
    """Return `hour`, in hours since midnight, as HH:MM."""
    return format_clock_time(hour * HOUR_S)


def format_hour_axis(panel: Panel) -> None:
    """Label the x axis of `panel`, which is in hours, with clock times."""

    def build_ticks(width_px: float) -> dict[float, str]:
        first, last = panel.axes.get_xlim()
        step = _choose_step_s((last - first) * HOUR_S, width_px, HOUR_S) / HOUR_S
        return {
            hour: format_hour(hour) for hour in np.arange(math.ceil(first / step) * step, last + 1e-9, step)
        }

    panel.build_x_ticks = build_ticks


def format_date_axis(panel: Panel, dates: Sequence[str]) -> None:
    """Label the x axis of `panel`, which is in indices of `dates`, with as many of them as fit."""

    def build_ticks(width_px: float) -> dict[float, str]:
        step = math.ceil(len(dates) * _TIME_LABEL_WIDTH_PX / width_px) or 1
        step = step if step <= 3 else 7 * math.ceil(step / 7)
        return {index: _wrap_date(format_date(dates[index])) for index in range(0, len(dates), step)}

    panel.build_x_ticks = build_ticks


def format_category_axis(panel: Panel, names: Sequence[str]) -> None:
    """Label the x axis of `panel`, which is in indices of `names`. Long names alternate between two lines."""

    def build_ticks(width_px: float) -> dict[float, str]:
        max_length = int(width_px / len(names) / _CHARACTER_WIDTH_PX)
        if max(map(len, names)) <= max_length:
            return dict(enumerate(names))
        step = math.ceil(3 / max(max_length, 1))
        max_length = min(2 * step * max(max_length, 1) - 1, max(5, int(1.4 * max_length)))
        return {
            index: "\n" * (index // step % 2) + _truncate_name(names[index], max_length)
            for index in range(0, len(names), step)
        }

    panel.axes.set_xlim(-0.5, len(names) - 0.5)
    panel.build_x_ticks = build_ticks


def _truncate_name(name: str, max_length: int) -> str:
    """Return `name`, with its middle elided if it exceeds `max_length`."""
    return name if len(name) <= max_length else f"{name[: max_length // 2]}…{name[1 - max_length // 2 :]}"
