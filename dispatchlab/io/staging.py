"""Changing several files of a directory as one transaction, whatever other commands and signals do."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from dispatchlab.io.signals import defer_signals, unwind_on_sigterm

_LOCK_FILE = ".dispatchlab.lock"
_STAGING_PREFIX = ".unfinished-"
_COMMIT_FILE = ".commit"  # Marks a staging directory as complete, and lists the files to delete.


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Exclude other processes and threads from `directory`, and recover from any that were killed in it.

    The lock is reentrant. A directory that is missing or read-only is not locked.
    """
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        yield
        return
    lock = FileLock(directory.resolve() / _LOCK_FILE, is_singleton=True)
    if lock.is_locked:
        yield
        return
    with unwind_on_sigterm(), lock:
        try:
            _resolve_transactions(directory)
            yield
        finally:
            # filelock retries if the file that it has locked is unlinked. Windows refuses to unlink it.
            with suppress(OSError):
                Path(lock.lock_file).unlink()


@contextmanager
def open_transaction(directory: Path) -> Iterator[Path]:
    """Yield a staging directory. Its files move into `directory` if `commit_transaction` is called on it."""
    is_new = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with lock_directory(directory):
            try:
                yield Path(tempfile.mkdtemp(dir=directory, prefix=_STAGING_PREFIX))
            finally:
                _resolve_transactions(directory)
    finally:
        if is_new:
            with suppress(OSError):  # It is not empty.
                directory.rmdir()


def commit_transaction(staging_directory: Path, obsolete_names: Iterable[str] = ()) -> None:
    """Mark `staging_directory` as complete. The files `obsolete_names` of its parent will be deleted."""
    temporary_path = staging_directory / f"{_COMMIT_FILE}.draft"
    temporary_path.write_text(json.dumps(list(obsolete_names)), encoding="utf-8")
    temporary_path.replace(staging_directory / _COMMIT_FILE)


def _resolve_transactions(directory: Path) -> None:
    """Apply each committed transaction in `directory`, and discard the others. The caller holds the lock."""
    for staging_directory in directory.glob(_STAGING_PREFIX + "[a-z0-9_]" * 8):
        if staging_directory.is_symlink() or not staging_directory.is_dir():
            continue
        with defer_signals():
            commit_file = staging_directory / _COMMIT_FILE
            if commit_file.is_file():
                for name in json.loads(commit_file.read_bytes()):
                    (directory / Path(name).name).unlink(missing_ok=True)
                for path in set(staging_directory.iterdir()) - {commit_file}:
                    path.replace(directory / path.name)
            shutil.rmtree(staging_directory)
