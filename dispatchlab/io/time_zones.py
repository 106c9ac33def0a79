"""Conversion of a table's clock times and UTC offsets to instants in the scenario's time zone."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

from dispatchlab.io.timestamp_formats import UNDATED
from dispatchlab.runtime.cache import Array

_ABBREVIATION = re.compile(r"[A-Z]{1,3}[SD]T|[CEW]ET|MSK")


def localize_times(clock_times: pd.Series, zone: object) -> pd.Series:
    """Return `clock_times` in `zone`. A repeated time is its first occurrence. A skipped one advances."""
    return clock_times.dt.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")


def get_offsets_s(instants: pd.Series) -> Array:
    """Return the UTC offset of each of the zone-aware `instants`, in seconds."""
    return np.asarray((instants.dt.tz_localize(None) - instants.dt.tz_convert(None)).dt.total_seconds())


def resolve_zone_names(clock_times: pd.Series, zone_names: pd.Series, offset_s: Array) -> Array:
    """Return `offset_s`, filled in for the `clock_times` whose `zone_names` are IANA names."""
    offset_s = offset_s.copy()
    names = {name for name in zone_names.unique() if "/" in name}
    for name in names & available_timezones() if names else ():
        rows = (zone_names == name).to_numpy() & np.isnan(offset_s)
        offset_s[rows] = get_offsets_s(localize_times(clock_times[rows], name))
    return offset_s


def is_foreign_abbreviation(name: str, timezone: str) -> bool:
    """Return True if `name` is a time zone abbreviation, such as PST, that `timezone` does not use."""
    own_names = {ZoneInfo(timezone).tzname(datetime(2025, month, 1)) or "" for month in (1, 7)}
    # Some zones have only a numeric abbreviation, and so no name to compare with.
    return bool(_ABBREVIATION.fullmatch(name)) and all(map(str.isalpha, own_names)) and name not in own_names


def infer_timezone(clock_times: Mapping[str, pd.Series], offsets_s: Mapping[str, Array]) -> str | None:
    """Return a time zone in which `clock_times` have `offsets_s`, or None. Both are keyed by column."""
    clock_s = np.concatenate([(clock_times[name] - UNDATED).dt.total_seconds() for name in offsets_s])
    offset_s = np.concatenate(list(offsets_s.values()))
    utc_s = clock_s - offset_s
    known = np.flatnonzero(np.isfinite(utc_s))
    order = known[np.argsort(utc_s[known])]
    changes = np.flatnonzero(np.diff(offset_s[order]))
    edges = order[np.concatenate([[0, -1], changes, changes + 1])]

    def matches_offsets(name: str) -> bool:
        zone = ZoneInfo(name)
        return all(
            datetime.fromtimestamp(utc_s[index], zone).utcoffset() == timedelta(0, offset_s[index])
            for index in edges
        )

    return next(filter(matches_offsets, sorted(available_timezones())), None)


def convert_to_timezone(
    clock_times: pd.Series, offset_s: Array | None, timezone: str | None, recorded_in: str | None
) -> pd.Series:
    """Return `clock_times` as instants in `timezone`, or unchanged if that is None.

    Args:
        clock_times: The times as written. Zone-aware ones are only converted.
        offset_s: Each time's UTC offset, or NaN. It identifies the instant unless `recorded_in` overrides it.
        timezone: The city's time zone.
        recorded_in: The time zone of times with no offset. It overrides a zero offset, which exports often
            put on local times, and it overrides every offset if it equals `timezone`.
    """
    clock_times = clock_times.dt.as_unit("us")
    if timezone is None:
        return clock_times
    if clock_times.dt.tz is not None:
        return clock_times.dt.tz_convert(timezone)
    instants = localize_times(clock_times, recorded_in or timezone)
    if offset_s is None or np.isnan(offset_s).all():
        return instants.dt.tz_convert(timezone)
    offsets = pd.to_timedelta(offset_s, unit="s").as_unit("us")
    stated = (clock_times - offsets).dt.tz_localize("UTC").dt.tz_convert(instants.dt.tz)
    is_trusted = np.isfinite(offset_s)
    if recorded_in:
        is_trusted &= (offset_s != 0) & (recorded_in != timezone)
        is_trusted |= get_offsets_s(stated) == offset_s  # This disambiguates a repeated hour.
    return instants.mask(is_trusted, stated).dt.tz_convert(timezone)
