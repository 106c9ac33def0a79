"""The numbers with which a report opens."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from dispatchlab.reports.formatting import format_label, format_metric, format_money_unit

STUDY_CARD_COUNT = 4


class Card(NamedTuple):
    """One number as text. `metric` is its name in the result's files, if it has one."""

    value: str
    label: str
    detail: str = ""
    unit: str = ""
    metric: str = ""


def create_card(metric: str, value: float | None, about: Mapping[str, Any], detail: str = "") -> Card:
    """Return the card for `value` of `metric`, with `detail`, in the result whose metadata is `about`."""
    label = format_label(metric, about.get("headlines", ()))
    return Card(format_metric(metric, value), label, detail, format_money_unit(metric, about), metric)
