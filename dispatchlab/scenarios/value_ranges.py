"""Ranges of numbers, percentages, durations or clock times, written as LOW..HIGH in `study.vary`."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import numpy as np

from dispatchlab.io.setting_types import TimePoint
from dispatchlab.runtime.settings import format_duration, parse_duration

_MAX_LEVEL_COUNT = 2000
_MIN_LOGARITHMIC_RATIO = 20  # Of the ends, from which levels are spaced by their logarithm.
_ROUND_DURATIONS_S = (1, 10, 60, 600, 3600)


class Magnitude(NamedTuple):
    """A value that can be ordered. `number` is in seconds for a duration, and in minutes for a clock time."""

    kind: Literal["number", "percentage", "duration", "clock"]
    number: float


def parse_magnitude(value: object) -> Magnitude | None:
    """Return `value` as a Magnitude, or None if it is no number, percentage, duration or clock time."""
    if not isinstance(value, str) and hasattr(value, "__len__"):
        return None
    text = str(value).strip()
    with suppress(ValueError):
        if text.endswith("%"):
            return Magnitude("percentage", float(text[:-1]) / 100)
        return Magnitude("number", float(text))
    with suppress(ValueError):
        return Magnitude("duration", parse_duration(value))
    match = re.fullmatch(r"(\d\d?):([0-5]\d)", text)
    return Magnitude("clock", 60 * int(match[1]) + int(match[2])) if match else None


class ValueRange(NamedTuple):
    """The values of one `kind` from `low` to `high`, in the unit of a Magnitude."""

    kind: str
    low: float
    high: float
    has_whole_ends: bool  # Whether both were written with no decimal point.

    def list_levels(self, allows_fractions: bool) -> list[Any]:
        """Return round values from end to end, as a scenario has them.

        Numbers with whole ends stay whole unless `allows_fractions`.
        """
        width = self.high - self.low
        is_whole = self.kind == "clock" or (
            self.kind == "number" and self.has_whole_ends and not allows_fractions
        )
        is_logarithmic = self.kind != "clock" and 0 < _MIN_LOGARITHMIC_RATIO * self.low <= self.high
        spacing = np.geomspace if is_logarithmic else np.linspace
        numbers = {self.low, self.high}
        for number in spacing(self.low, self.high, _MAX_LEVEL_COUNT).tolist() if width else ():
            resolution = number / 30 if is_logarithmic else width / 100
            units_s = [
                unit_s for unit_s in _ROUND_DURATIONS_S if unit_s <= resolution and self.kind == "duration"
            ]
            if is_whole or units_s:
                unit = max(units_s, default=1)
                rounded: float = unit * round(number / unit)
            else:
                rounded = round(number, -math.floor(math.log10(resolution)))
            numbers.add(min(max(rounded, self.low), self.high))
        return [self._format_level(number, is_whole) for number in sorted(numbers)]

    def _format_level(self, number: float, is_whole: bool) -> Any:
        if self.kind == "number":
            return int(number) if is_whole else float(number)
        if self.kind == "percentage":
            return f"{100 * number:g}%"
        return format_duration(number) if self.kind == "duration" else str(TimePoint(None, 60 * number))


def parse_range(values: Sequence[object]) -> ValueRange | None:
    """Return the range if `values` is one text such as `100..200`, and otherwise None.

    Raises ValueError if the range is incomplete or empty.
    """
    texts = [
        value for value in values if isinstance(value, str) and re.fullmatch(r"[^/\\]*\.\.[^/\\]*", value)
    ]
    if not texts:
        return None
    ends = texts[0].split("..", 1)
    low, high = map(parse_magnitude, ends)
    if not (low or high):
        return None
    if len(values) > 1:
        raise ValueError("write either one range or a list of values")
    is_valid = low and high and (low.kind == high.kind or low.number == 0) and "..." not in texts[0]
    if not (is_valid and low and high and math.isfinite(high.number - low.number)):
        raise ValueError("write a range with two finite ends of one kind, such as 100..200 or 10s..2min")
    if low.number > high.number:
        raise ValueError(f"that range is empty. Write the lower end first, as in {ends[1]}..{ends[0]}")
    return ValueRange(high.kind, low.number, high.number, not re.search("[.eE]", "".join(ends)))
