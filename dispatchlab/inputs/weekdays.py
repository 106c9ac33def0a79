"""The days of the week, as scenario files name them."""

import re
from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator

from dispatchlab.io.setting_types import coerce_list

Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]

WEEKDAYS: tuple[Weekday, ...] = get_args(Weekday)
WEEKDAY_NAMES: dict[str, str] = dict(
    zip(WEEKDAYS, ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"), strict=True)
)
_RANGES = {"weekday": "mon-fri", "weekend": "sat-sun", "daily": "mon-sun"}


def _parse_weekday_index(text: str) -> int:
    """Return the index from Monday of the day whose name starts with `text`, which may be a plural."""
    prefix = text.rstrip(".").removesuffix("s")
    for index, name in enumerate(WEEKDAY_NAMES.values()):
        if len(prefix) >= 2 and name.casefold().startswith(prefix):
            return index
    raise ValueError(f"{text!r} is no day of the week. Write names such as [sat, sun], or mon-fri")


def parse_weekdays(value: object) -> list[Weekday]:
    """Return the days that `value` names, in order from Monday. It has names, or ranges such as `fri-sun`."""
    indices: set[int] = set()
    for item in coerce_list(value):
        text = re.sub(r"\s*[-\N{EN DASH}]\s*|\s+to\s+", "-", str(item).casefold())
        for part in re.split(r"(?:\band\b|[\s,;/&])+", text.strip()):
            first, _, last = _RANGES.get(part.removesuffix("s"), part).partition("-")
            start = _parse_weekday_index(first)
            end = _parse_weekday_index(last or first)
            indices.update((start + offset) % 7 for offset in range((end - start) % 7 + 1))
    return [WEEKDAYS[index] for index in sorted(indices)]


Weekdays = Annotated[tuple[Weekday, ...], BeforeValidator(parse_weekdays)]
