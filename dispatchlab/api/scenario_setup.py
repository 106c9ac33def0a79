"""Create a scenario from a user's files, and validate a scenario."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from dispatchlab.api.runs import ScenarioSource, open_scenario
from dispatchlab.io.file_detection import classify_files
from dispatchlab.io.output_directory import check_output_directory
from dispatchlab.io.saved_inputs import save_inputs
from dispatchlab.io.staging import commit_transaction, open_transaction
from dispatchlab.io.used_columns import track_used_columns
from dispatchlab.reports.checks import format_check_summary
from dispatchlab.runtime.errors import InputError, suggest_correction
from dispatchlab.scenarios.init_scenario import SCHEMA_FILE, create_template
from dispatchlab.scenarios.json_schema import format_schema
from dispatchlab.scenarios.schema import SERVICES
from dispatchlab.studies.checks import Check, check_scenario


@track_used_columns()
def init(
    *files: Any,
    out: str | Path = "scenario.yaml",
    service: str | None = None,
    network: Any = None,
    zones: str | Path | None = None,
    roster: Any = None,
    columns: Mapping[str, str] | None = None,
    start: str | None = None,
    end: str | None = None,
    crs: str | None = None,
    dates: str | None = None,
    timezone: str | None = None,
    recorded_in: str | None = None,
) -> Path:
    """Write a commented scenario for a log, and return its path.

    Args:
        files: The log and, in any order, its map and its zones. What is used of a DataFrame or a graph
            is saved beside `out`.
        out: The file to write. It must not exist.
        service: `rides`, `meals` or `freight`. By default, inferred from the log's headers.
        network, zones: The map and the zones, if their names do not show what they are.
        roster: Vehicles and their shifts. Without one, a fleet is sized to the log's peak.
        columns, start, end, crs, dates, timezone, recorded_in: As in a scenario's demand.
    """
    path = Path(out)
    _reject_existing_file(path)
    if service not in (None, *SERVICES):
        raise InputError(f"--service is {service!r}. {suggest_correction(service, SERVICES)}")
    check_output_directory(path.parent, ())
    explicit_files = {"network": network, "zones": zones, "roster": roster}
    files_by_role = classify_files(
        map(_parse_source, files),
        {role: _parse_source(file) for role, file in explicit_files.items() if file is not None},
    )
    options = {
        "columns": columns,
        "start": start,
        "end": end,
        "crs": crs,
        "dates": dates,
        "timezone": timezone,
        "recorded_in": recorded_in,
    }
    try:
        template = create_template(
            files_by_role, service, {key: value for key, value in options.items() if value is not None}
        )
    except InputError as error:  # The message names scenario keys, and there is no scenario yet.
        raise InputError(
            re.sub(rf"\w+\.demand\.({'|'.join([*options, 'zones'])})\b", _format_option, str(error))
        ) from None
    with open_transaction(path.parent) as staging_directory:
        _reject_existing_file(path)  # Another command may have written it meanwhile.
        for key, value in template.values.items():
            if any(value is source for source in files_by_role.values()) and not isinstance(value, Path):
                template.values[key] = path.parent / save_inputs(value, staging_directory)
        (staging_directory / path.name).write_text(template.to_text(path.parent), encoding="utf-8")
        if not (path.parent / SCHEMA_FILE).exists():
            (staging_directory / SCHEMA_FILE).write_text(format_schema(), encoding="utf-8")
        commit_transaction(staging_directory)
    return path


def _reject_existing_file(path: Path) -> None:
    if path.exists():
        raise InputError(f"--out is {path}, which exists and will not be replaced. Choose another name.")


def _parse_source(source: Any) -> Any:
    return Path(source) if isinstance(source, str) else source


def _format_option(match: re.Match[str]) -> str:
    return "--" + match[1].replace("_", "-")


def check(scenario: ScenarioSource, *, overrides: Mapping[str, Any] | None = None) -> Check:
    """Read `scenario` with `overrides`, its variants and all their files. Raise InputError if invalid.

    Nothing is simulated, and no model is trained. A plug-in is imported, which runs its top-level code. The
    result prints as the command's summary.
    """
    return replace(check_scenario(open_scenario(scenario, overrides)), format_summary=format_check_summary)
