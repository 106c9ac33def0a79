"""Parsers for the text formats of dates and times."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dispatchlab.io.text_cells import extract_groups, parse_floats
from dispatchlab.runtime.cache import Array

UNDATED = pd.Timestamp("1970-01-01")  # The day given to clock times that come with no date.
NUMERIC_DATE = re.compile(r"(\d{1,2})([/.-])(\d{1,2})\2(\d{4}|\d{2})")

_MAX_WESTERN_OFFSET_S = 12 * 3600
_YEAR_RANGE = 1901, 2199
_ZONE = (
    r"\s*(?:(?P<zone>[a-z]+(?:/[a-z_-]+)+|[a-z]{1,4}\b)\s*)?(?P<offset>[+-]\d\d?:?(?:\d\d)?)?"
    r"(?:\s*[\[(]?[a-z][a-z/_ ]*[\])]?)?"
)
_UTC_NAMES = ("Z", "UTC", "GMT")
_TIMESTAMP = (
    r"(?i)^(?:(?P<date>.*?)(?:,? at | - |[ ,_:]+|(?-i:T)))??"
    r"(?P<hour>\d{1,2}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    rf"[\s\x{{202f}}\x{{a0}}]*(?:(?P<meridiem>[ap])\.?m\b\.?)?{_ZONE}(?:[ ,]+(?P<rest>\d[^:]*))?$"
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?( ?(?:Z|UTC)?([+-]\d\d:?(?:\d\d)?)?)")
# Patterns of clock times with no colons, and the replacements that insert them.
_COLONLESS_FORMATS = {
    r"^([^:]*\d[ ,]+\d\d?)\.(\d\d)\.(\d\d)": r"\1:\2:\3",
    r"^([^:]*\d[ ,]+\d\d?)\.(\d\d)($|\s*[AaPp])": r"\1:\2\3",
    r"^(\d{8}[T _]\d\d)(\d\d)(\d\d)": r"\1:\2:\3",
    r"(^|\s)(\d\d?)h(\d\d)$": r"\1\2:\3",
    r"(^|\s)(\d\d?)\s*([AaPp]\.?[Mm]\.?)$": r"\1\2:00\3",
}
_DAY_COUNT = re.compile(r"(\d{1,3}) days?")  # How pandas prints a time since midnight, and Excel's 24:00.


def parse_iso_times(text: pd.Series) -> tuple[pd.Series, float] | None:
    """Return the ISO timestamps in `text` and their common offset, or None unless all share that format.

    This is far faster than `split_timestamps`.
    """
    non_empty = text.where(text != "")
    is_present = non_empty.notna().to_numpy()  # By position, since a roster's counts repeat row labels.
    if not is_present.any() or not (match := _ISO.fullmatch(non_empty.iloc[is_present.argmax()])):
        return None
    with suppress(pa.ArrowInvalid):
        if match[1] and not non_empty.dropna().str.endswith(match[1]).all():
            return None
        without_offset = non_empty.str.removesuffix(match[1]) if match[1] else non_empty
        times = pc.cast(pa.array(without_offset), pa.timestamp("us")).to_pandas()
        if _YEAR_RANGE[0] <= times.min().year <= times.max().year <= _YEAR_RANGE[1]:
            return times, _parse_offset_s(match[2] or match[1].strip())
    return None


def split_timestamps(text: pd.Series) -> pd.DataFrame:
    """Return the `date` text, `clock_s`, UTC `offset_s` or NaN, and `zone` name of each cell of `text`."""
    sample = text[text != ""].head(50)
    for pattern, replacement in _COLONLESS_FORMATS.items():
        if any(re.search(pattern, cell) for cell in sample):
            text = pc.replace_substring_regex(pa.array(text), pattern, replacement).to_pandas()
    groups = extract_groups(text, _TIMESTAMP)
    hour = parse_floats(groups["hour"])
    minute = np.nan_to_num(parse_floats(groups["minute"]))
    second = np.nan_to_num(parse_floats(groups["second"].str.replace(",", ".")))
    codes, dates = pd.factorize((groups["date"] + " " + groups["rest"]).mask(np.isnan(hour), text.array))
    meridiem = groups["meridiem"].str.lower()
    date = pd.Series(dates.map(_normalize_date).astype("str")[codes])
    hour = np.where(meridiem == "", hour, hour % 12 + 12 * (meridiem == "p"))
    if not np.isnan(hour).all():  # Some programs write midnight as the date alone.
        hour = np.where(np.isnan(hour) & (date != ""), 0, hour)
    hour = np.where((hour > 24) & (date != ""), np.nan, hour)
    clock_s = hour * 3600 + minute * 60 + second
    codes, offsets = pd.factorize(groups["offset"].replace("", None).fillna(groups["zone"]))
    offset_s = np.array([_parse_offset_s(offset) for offset in offsets])[codes]
    if (groups["second"] == "").all() and _are_time_ranges(date, clock_s, offset_s):
        offset_s = np.full(len(offset_s), np.nan)
    return pd.DataFrame({"date": date, "clock_s": clock_s, "offset_s": offset_s, "zone": groups["zone"]})


def _are_time_ranges(dates: pd.Series, clock_s: Array, offset_s: Array) -> bool:
    """Return True if each `offset_s` is really the end of a range that starts at `clock_s`: `08:00-09:00`."""
    has_offset = np.isfinite(offset_s)
    end_s = -offset_s[has_offset]
    if not (end_s > 0).any() or (end_s < 0).any():
        return False
    if (dates[has_offset] == "").all() or end_s.max() > _MAX_WESTERN_OFFSET_S:
        return True
    return bool(len(np.unique(end_s)) > 2 and (end_s > clock_s[has_offset]).all())


def _parse_offset_s(offset: str) -> float:
    """Return the seconds in an `offset` such as `-05:00`, `+1` or `Z`, or NaN for any other text."""
    if not (match := re.fullmatch(r"([+-])(\d\d??):?(\d\d)?", offset)):
        return 0.0 if offset.upper() in _UTC_NAMES else np.nan
    return float(f"{match[1]}60") * (int(match[2]) * 60 + int(match[3] or 0))


def _normalize_date(date: str) -> str:
    """Return `date` without a leading weekday, and with dashes if it starts with its year."""
    date = re.sub(r"^[^\W\d]+[.,]* +(?=\d+[/.-]\d+[/.-]\d)", "", date.strip())
    return re.sub(r"^(\d{4})\D{1,2}(\d\d?)\D{1,2}(\d\d?)\D?$", r"\1-\2-\3", date)


def parse_dates(dates: pd.Series, day_first: bool) -> pd.Series:
    """Return the text `dates` as timestamps, or NaT. `day_first` gives the order of numeric dates."""
    codes, distinct_dates = pd.factorize(dates)
    undated = all(_DAY_COUNT.fullmatch(date) for date in distinct_dates if _has_digit(date))
    return pd.Series(
        pd.DatetimeIndex([_parse_date(date, day_first, undated) for date in distinct_dates]).as_unit("us")[
            codes
        ]
    )


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def _parse_date(date: str, day_first: bool, undated: bool) -> pd.Timestamp:
    if not _has_digit(date):
        return UNDATED if undated and not date else pd.NaT
    if match := _DAY_COUNT.fullmatch(date):
        return UNDATED + pd.Timedelta(days=int(match[1]))
    if match := NUMERIC_DATE.fullmatch(date):
        order = f"%d{match[2]}%m" if day_first else f"%m{match[2]}%d"
        return pd.to_datetime(
            date, format=f"{order}{match[2]}{'%Y' if len(match[4]) == 4 else '%y'}", errors="coerce"
        )
    # The remaining formats start with the year or name the month, and so are unambiguous.
    is_complete = re.fullmatch(r"\d{4}(-?)\d\d?\1\d\d?", date) or (
        re.search("[A-Za-z]{3}", date) and len(re.findall(r"\d+", date)) == 2
    )
    day = pd.to_datetime(date, format="mixed", errors="coerce") if is_complete else pd.NaT
    return (
        day
        if day is not pd.NaT and day.tz is None and _YEAR_RANGE[0] <= day.year <= _YEAR_RANGE[1]
        else pd.NaT
    )


def parse_timestamp(text: str) -> tuple[pd.Timestamp | None, float] | None:
    """Return the date, if any, and the seconds since midnight in `text`, or None if invalid or ambiguous."""
    date, clock_s, *_ = split_timestamps(pd.Series([text], dtype="str")).iloc[0]
    if not date:
        return None if np.isnan(clock_s) else (None, clock_s)
    orders = (True,) if "." in date else (True, False)
    candidates = {_parse_date(date, day_first, False) for day_first in orders} - {pd.NaT}
    is_complete = np.isfinite(clock_s) or ":" not in text
    return (candidates.pop(), float(np.nan_to_num(clock_s))) if len(candidates) == 1 and is_complete else None
