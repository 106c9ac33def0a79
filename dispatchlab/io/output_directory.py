"""Writing an output directory without damaging an earlier result or a user's file."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TextIO

import pandas as pd

from dispatchlab.io.signals import defer_signals
from dispatchlab.io.staging import commit_transaction, lock_directory, open_transaction
from dispatchlab.runtime.cache import compute_digest
from dispatchlab.runtime.errors import InputError

FORMAT = 1
TRIALS_DIRECTORY = "finished"  # The completed trials of a study that has no result yet.
_MANIFEST_FILE = ".dispatchlab-files.json"  # The name and hash of each file that dispatchlab wrote here.
_VERSIONED_FILES = "about.json", "metrics.json", "capacity.json"
_FORMULA_START = r" *[=+\-@\t\r]"
# A number that was read as text, such as a southern latitude, is no formula.
_FORMULA = re.compile(r"(?! *[+-][\d.,]*(?:[eE][+-]?\d+)? *\Z)" + _FORMULA_START)


def create_result_directory(name: str) -> Path:
    """Create and return the first of results/`name`, results/`name`-2, ... that does not exist."""
    Path("results").mkdir(exist_ok=True)
    for number in count(1):
        directory = Path("results", name if number == 1 else f"{name}-{number}")
        with suppress(FileExistsError):
            directory.mkdir()
            break
    return directory


def check_output_directory(output_directory: Path, names: Iterable[str]) -> None:
    """Raise InputError if `output_directory` is unwritable, or `names` would replace a user's file in it."""
    existing = next(
        path for path in (output_directory, *output_directory.absolute().parents) if path.exists()
    )
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(
            f"--out is {output_directory}, but {existing} is not a writable directory. Choose another."
        )
    with lock_directory(output_directory):
        check_format(output_directory)
        manifest = _read_manifest(output_directory)
        for path in (output_directory / name for name in names):
            if path.exists() and not _matches_manifest(path, manifest):
                raise InputError(
                    f"--out is {output_directory}, but dispatchlab did not write {path} in its current form, "
                    "and will not replace it. Move that file, or choose another directory."
                )


def check_format(output_directory: Path) -> None:
    """Raise InputError if the result in `output_directory` has a newer format than FORMAT."""
    for path in (output_directory / name for name in _VERSIONED_FILES):
        format_version = 0
        with suppress(OSError, ValueError, TypeError, KeyError):
            format_version = int(json.loads(path.read_bytes())["format"])
        if format_version > FORMAT:
            raise InputError(
                f"{path} has result format {format_version}, and this dispatchlab reads up to {FORMAT}. "
                "Upgrade dispatchlab, or use another directory."
            )


@contextmanager
def stage_output(output_directory: Path, keep_existing: bool = False) -> Iterator[Path]:
    """Yield a staging directory whose files replace the result in `output_directory` once all are written.

    With `keep_existing`, they are added to that result instead.
    """
    with open_transaction(output_directory) as staging_directory:
        yield staging_directory
        new_manifest = {path.name: [compute_digest(path)] for path in staging_directory.iterdir()}
        check_output_directory(output_directory, new_manifest)
        previous_manifest = _read_manifest(output_directory)
        manifest = previous_manifest | new_manifest if keep_existing else new_manifest
        write_json(staging_directory / _MANIFEST_FILE, manifest)
        obsolete_names = [
            name
            for name in previous_manifest
            if name not in manifest and _matches_manifest(output_directory / name, previous_manifest)
        ]
        with defer_signals():
            commit_transaction(staging_directory, obsolete_names)
            if not keep_existing:
                delete_saved_trials(output_directory)


def delete_saved_trials(output_directory: Path, prefix: str = "") -> None:
    """Delete the trials saved in `output_directory` whose file names start with `prefix`."""
    directory = output_directory / TRIALS_DIRECTORY
    for path in directory.glob(f"{prefix}*"):
        if re.fullmatch(r"(plugin-)?[0-9a-f]{20}\.(json|(\d+\.)?draft)", path.name):
            path.unlink()
    with suppress(OSError):  # It is missing, or holds other files.
        directory.rmdir()


def is_own_file(path: Path) -> bool:
    """Return True if `path` is an unchanged file of a result."""
    return _matches_manifest(path, _read_manifest(path.parent))


def _read_manifest(output_directory: Path) -> dict[str, list[str]]:
    try:
        manifest = dict(json.loads((output_directory / _MANIFEST_FILE).read_bytes()))
    except OSError, ValueError, TypeError:
        return {}
    return {name: hashes for name, hashes in manifest.items() if Path(name).name == name}


def _matches_manifest(path: Path, manifest: dict[str, list[str]]) -> bool:
    return path.is_file() and compute_digest(path) in manifest.get(path.name, ())


def write_json(path: Path, content: object) -> None:
    """Write `content` to `path` as JSON, with null for NaN and infinity."""

    finite_content = json.loads(json.dumps(content), parse_constant=lambda _: None)
    path.write_text(json.dumps(finite_content, indent=2) + "\n", encoding="utf-8")


def write_csv(path: Path | TextIO, table: pd.DataFrame) -> None:
    """Write `table` to `path`. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def escape_formula(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value

    escaped = table.copy()
    for column in table.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]):
        if table[column].dtype == "str":  # A vectorised prefix test excludes most cells.
            is_candidate = table[column].str.match(_FORMULA_START).to_numpy(bool, copy=True)
            is_candidate &= ~table[column].str.fullmatch(r"-[0-9.]+").to_numpy(bool)
            escaped.loc[is_candidate, column] = table.loc[is_candidate, column].map(escape_formula)
        else:
            escaped[column] = table[column].map(escape_formula)
    escaped.rename(columns=escape_formula).to_csv(path, index=False, lineterminator="\n")
