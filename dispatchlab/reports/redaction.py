"""Removing absolute paths from what a report shows."""

import re
from dataclasses import fields, replace
from typing import Any

import pandas as pd

from dispatchlab.studies.results import Result

# From the root of a POSIX, home, drive or UNC path to its last separator. A directory may have spaces.
_DIRECTORY = re.compile(
    r"(?:file://|(?<![\w/\\.%)<]))(?:~?/(?!/)|[A-Za-z]:[\\/]|\\\\)(?=\S)(?:(?:(?!, |; )[^/\\\n])*[/\\])*"
)


def redact_paths[Kind: Result](result: Kind) -> Kind:
    """Return `result` with each absolute path in its texts reduced to a file name.

    Texts that would become equal, such as the names of two variants, get a number to keep them distinct.
    """
    redacted: dict[str, str] = {}

    def redact_text(text: str) -> str:
        if text not in redacted:
            shortened = candidate = _DIRECTORY.sub("", text)
            if shortened == text:
                return text
            copy_count = 1
            while candidate in redacted.values():
                copy_count += 1
                candidate = f"{shortened} ({copy_count})"
            redacted[text] = candidate
        return redacted[text]

    def redact_value(value: Any) -> Any:
        if isinstance(value, dict):
            return {redact_value(key): redact_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [redact_value(item) for item in value]
        if isinstance(value, pd.DataFrame):
            texts = value.select_dtypes(["str", "object"])
            # Of a run's long tables, a report shows no text but the reasons.
            columns = ["reason"] if "job_id" in value else [] if "vehicle_id" in value else texts.columns
            return value.assign(**{name: redact_column(value[name]) for name in columns})
        return redact_text(value) if isinstance(value, str) else value

    def redact_column(column: pd.Series) -> pd.Series:
        changes = {text: redact_text(text) for text in column.unique() if isinstance(text, str)}
        return column.replace({text: changed for text, changed in changes.items() if changed != text})

    changes: dict[str, Any] = {
        field.name: redact_value(getattr(result, field.name)) for field in fields(result)
    }
    return replace(result, **changes)
