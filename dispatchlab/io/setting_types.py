"""Setting types that only scenarios use: paths, times and sections that can be switched off."""

import datetime
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pandas import DataFrame
from pydantic import BeforeValidator, PlainSerializer, PlainValidator

from dispatchlab.io.file_content import check_size
from dispatchlab.io.partitions import list_part_files
from dispatchlab.io.timestamp_formats import parse_timestamp
from dispatchlab.runtime.errors import InputError, suggest_correction


class LocatedString(str):
    """A string from a scenario file, with the `base_directory` that a path in it is relative to."""

    base_directory: Path


def expand_user(path: str | Path) -> Path:
    """Return `path` with a leading `~` expanded."""
    # Path.expanduser raises on a name such as `~trips.csv`.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def resolve_path(text: str | Path, enclosing_text: object = None) -> Path:
    """Return `text` as an absolute path, relative to its scenario file or else the working directory.

    If `text` is part of a longer string, `enclosing_text` is that string, which identifies the scenario file.
    """
    source = text if enclosing_text is None else enclosing_text
    base_directory = source.base_directory if isinstance(source, LocatedString) else Path.cwd()
    return (base_directory / expand_user(str(text).replace("\\", "/"))).resolve()


@contextmanager
def convert_input_error() -> Iterator[None]:
    """Re-raise InputError as a validator's ValueError, without the full stop that is appended later."""
    try:
        yield
    except InputError as error:
        raise ValueError(str(error).rstrip(".")) from None


def _validate_source(value: object) -> object:
    if not isinstance(value, str | Path):
        if hasattr(value, "columns") or hasattr(value, "edges"):
            return value  # A DataFrame or a graph, given through the Python API.
        raise ValueError("write the path of a file")
    path = resolve_path(value)
    if not (path.is_file() or path.is_dir()):
        sibling_names = sorted(file.name for file in path.parent.glob("*") if file.is_file())[:2000]
        hint = suggest_correction(path.name, sibling_names) if sibling_names else ""
        remedy = hint if hint.startswith("Did") else "Paths in a scenario are relative to its directory."
        raise ValueError(f"there is no file {path}. {remedy}".rstrip("."))
    with convert_input_error():
        if path.is_dir() and not list_part_files(path):
            raise ValueError(f"{path} is a directory with no Parquet part files. Give the path of a file")
        check_size(path)  # Before anything hashes it.
    return path


def coerce_list(value: object) -> list[Any]:
    """Return `value` as a list. One item, such as a table, gives a list of one, and `none` no items."""
    if value is None or (isinstance(value, str) and value.lower() == "none"):
        return []
    return (
        list(value)
        if isinstance(value, Iterable) and not isinstance(value, str | dict | DataFrame)
        else [value]
    )


def _coerce_name(value: object) -> object:
    """Normalise `value` as table cells are normalised, so that the two compare equal."""
    return unicodedata.normalize("NFC", str(value)) if isinstance(value, str | int | float) else value


Source = Annotated[Any, PlainValidator(_validate_source)]


def expand_pattern(value: object) -> list[Path]:
    """Return the files that `value` matches in path order, or none if it is no glob pattern."""
    if not isinstance(value, str | Path) or (pattern := resolve_path(value)).exists():
        return []
    relative_pattern = str(pattern.relative_to(pattern.anchor))
    return sorted(path for path in Path(pattern.anchor).glob(relative_pattern) if path.name[0] not in ".~")


def _validate_log_source(value: object) -> object:
    """Return one source as `Source` does, or a tuple of files for a list or a glob pattern."""
    items: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
    sources = [_validate_source(source) for item in items for source in expand_pattern(item) or [item]]
    if len(sources) == 1:
        return sources[0]
    if not sources or not all(isinstance(source, Path) for source in sources):
        raise ValueError("list the paths of one or more files. Join DataFrames with pandas.concat")
    files = tuple(dict.fromkeys(sources))
    return files if len(files) > 1 else files[0]


LogSource = Annotated[Any, PlainValidator(_validate_log_source)]


def _validate_directory(value: object) -> Path:
    if not (isinstance(value, str | Path) and resolve_path(value).is_dir()):
        raise ValueError("there is no such directory. Paths in a scenario are relative to its file")
    return resolve_path(value)


def _validate_file(value: object) -> Path:
    if not (isinstance(path := _validate_source(value), Path) and path.is_file()):
        raise ValueError("write the path of a file")
    return path


def _validate_source_or_directory(value: object) -> object:
    is_directory = isinstance(value, str | Path) and resolve_path(value).is_dir()
    return _validate_directory(value) if is_directory else _validate_source(value)


SourceOrDirectory = Annotated[Any, PlainValidator(_validate_source_or_directory)]
Directory = Annotated[Any, PlainValidator(_validate_directory)]
File = Annotated[Any, PlainValidator(_validate_file)]
Sources = Annotated[tuple[Source, ...], BeforeValidator(coerce_list)]
Name = Annotated[str, BeforeValidator(_coerce_name)]


class TimePoint(NamedTuple):
    """A time of day, with or without a date."""

    date: datetime.date | None
    clock_s: float

    def __str__(self) -> str:
        minutes, seconds = divmod(round(self.clock_s), 60)
        clock = f"{minutes // 60:02}:{minutes % 60:02}" + (f":{seconds:02}" if seconds else "")
        return f"{self.date} {clock}" if self.date else clock


def _parse_time_point(value: object) -> TimePoint:
    match = re.fullmatch(
        r"(\d{4}-\d\d-\d\d)?[ T]?(?:(\d{1,4}):([0-5]\d)(?::([0-5]\d))?)?", str(value).strip()
    )
    if not match and (parsed := parse_timestamp(str(value).strip())):
        return TimePoint(parsed[0] and parsed[0].date(), float(parsed[1]))
    if not match or not any(match.groups()):
        raise ValueError("write a time such as 07:30, or a date and time such as 2025-03-14 07:30")
    hours, minutes, seconds = (int(part or 0) for part in match.groups()[1:])
    try:
        date = datetime.date.fromisoformat(match[1]) if match[1] else None
    except ValueError:
        raise ValueError("there is no such date. Write the year, the month and then the day") from None
    return TimePoint(date, hours * 3600.0 + minutes * 60 + seconds)


def _parse_clock_time(value: object) -> TimePoint:
    time_point = _parse_time_point(value)
    if time_point.date or time_point.clock_s > 48 * 3600:
        raise ValueError("write a time of day, such as 07:30")
    return time_point


TimeSetting = Annotated[TimePoint, PlainValidator(_parse_time_point), PlainSerializer(str)]
ClockTime = Annotated[TimePoint, PlainValidator(_parse_clock_time), PlainSerializer(str)]


def _parse_switch(value: object) -> object:
    word = str(value).lower() if isinstance(value, bool | str) else ""
    if word in ("on", "yes", "true"):
        return {}
    return None if word in ("none", "off", "no", "false") else value


Switchable = BeforeValidator(_parse_switch)


def _validate_log_switch(value: object) -> object:
    switched = _parse_switch(value)
    return switched is not None if switched is None or switched is not value else _validate_log_source(value)


LogSwitch = Annotated[Any, PlainValidator(_validate_log_switch)]
"""True, False, or a log."""
