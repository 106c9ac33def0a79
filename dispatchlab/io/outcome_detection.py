"""Inference of a log's outcome columns from unfamiliar headers, and of its service from those outcomes."""

import re
from collections.abc import Mapping

import pandas as pd

from dispatchlab.io.columns import normalize_header, split_header_words
from dispatchlab.io.tables import Table

# A header that matches several patterns is the first of them.
_EVENT_PATTERNS = {
    "assigned_time": r"assign|accept|dispatch|matched",
    "at_store_time": r"(arriv|reach).*(pickup|store|restaurant|merchant|origin)|(pickup|store).*arriv",
    "dropoff_time": r"dropoff|dropped|delivered|completed|finished|(arriv|reach).*(customer|destination)",
    "pickup_time": r"left|depart|collected|picked|boarded",
}
_PLANNED_EVENT = re.compile(
    r"promis|due|expect|estimat|predict|schedul|plan|window|target|quot|^eta|eta$|cancel"
)
_DRIVER_WORDS = {
    "driver",
    "courier",
    "dasher",
    "runner",
    "shopper",
    "captain",
    "chauffeur",
    "worker",
    "agent",
}
_OTHER_ID_WORDS = {
    "order",
    "delivery",
    "trip",
    "ride",
    "job",
    "load",
    "store",
    "customer",
    "pickup",
    "dropoff",
}
_STORE_HEADER = re.compile(r"(pickup|store|restaurant|merchant|vendor)(place|name)")
_COURIER_VEHICLE = r"(?i)bicycle|bike|walk|foot"
_EVENT_DELAY_RANGE = pd.Timedelta(0), pd.Timedelta(days=14)  # Of the median, after the request.
_MAX_RIDE_STAY = pd.Timedelta(minutes=3)  # A driver typically waits less for a rider, and longer at a store.


def infer_outcome_columns(
    timestamps: Mapping[str, pd.Series], matched: Mapping[str, str], headers: list[str]
) -> dict[str, str]:
    """Return a header for each outcome column that is not yet in `matched`, where one suggests it.

    Args:
        timestamps: The parsed values of each header that holds dates with times.
        matched: The headers that are matched already, by canonical name.
        headers: All the headers of the log.
    """
    if (requested := timestamps.get(matched.get("request_time", ""))) is None:
        return {}
    inferred: dict[str, str] = {}
    for header, times in timestamps.items():
        name = normalize_header(header)
        column = next(
            (column for column, pattern in _EVENT_PATTERNS.items() if re.search(pattern, name)), None
        )
        is_free = column not in matched and header not in matched.values() and not _PLANNED_EVENT.search(name)
        if (
            column
            and is_free
            and _EVENT_DELAY_RANGE[0] <= (times - requested).median() <= _EVENT_DELAY_RANGE[1]
        ):
            inferred.setdefault(column, header)
    # Whoever the events are about is the driver, as in `jumpman_id` beside `when_the_jumpman_left`.
    event_words = {word for header in inferred.values() for word in split_header_words(header)}
    driver_words = _DRIVER_WORDS | (event_words - _OTHER_ID_WORDS)
    for header in headers:
        if header not in matched.values():
            *stems, last_word = split_header_words(header) or [""]
            if (
                last_word == "id"
                and len(stems) == 1
                and stems[0] in driver_words
                and "driver_id" not in matched
            ):
                inferred.setdefault("driver_id", header)
            if _STORE_HEADER.fullmatch(normalize_header(header)) and "store_id" not in matched:
                inferred.setdefault("store_id", header)
    return inferred


def infer_service_from_outcomes(
    sample: Table, timestamps: Mapping[str, pd.Series], matched: Mapping[str, str]
) -> str | None:
    """Return `meals` or `rides` by the vehicles in `sample` or the time spent at pickups, or None.

    `timestamps` and `matched` are as for `infer_outcome_columns`.
    """
    if (
        "vehicle_type" in matched
        and sample.parse_text(matched["vehicle_type"]).str.contains(_COURIER_VEHICLE).mean() > 0.2
    ):
        return "meals"
    arrived, picked_up = (
        timestamps.get(matched.get(column, "")) for column in ("at_store_time", "pickup_time")
    )
    if arrived is None or picked_up is None or pd.isna(stay := (picked_up - arrived).median()):
        return None
    return "meals" if stay > _MAX_RIDE_STAY else "rides"
