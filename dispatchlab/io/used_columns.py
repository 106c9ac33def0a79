"""Which columns of its DataFrames a command has read, so that it saves no others."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import pandas as pd

# The headers that were read, by all the headers of their DataFrame. Equal DataFrames are read only once.
_used_headers: ContextVar[dict[tuple[str, ...], set[str]]] = ContextVar("used_headers")
# The canonical column that a named index was read as, by the same keys.
_index_columns: ContextVar[dict[tuple[str, ...], str]] = ContextVar("index_columns")


@contextmanager
def track_used_columns() -> Iterator[None]:
    """Collect the calls to `record_used_columns` within the block, for `select_used_columns`."""
    with _used_headers.set({}), _index_columns.set({}):
        yield


def record_used_columns(source: object, headers: Iterable[object]) -> None:
    """Record that the columns `headers` of `source` were read, if it is a DataFrame."""
    if isinstance(source, pd.DataFrame):
        _used_headers.get({}).setdefault(_strip_headers(source.columns), set()).update(
            _strip_headers(headers)
        )


def record_index_column(source: pd.DataFrame, column: str) -> None:
    """Record that the index of `source` was read as `column`, which must be its header in a saved copy."""
    _index_columns.get({})[_strip_headers(source.columns)] = column


def select_used_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the columns and index levels of `frame` that were read, all as columns.

    If `frame` was not read, as in a variant that did not run, it keeps the headers read from other tables.
    """
    used_headers = _used_headers.get()
    headers = used_headers.get(_strip_headers(frame.columns)) or set[str]().union(*used_headers.values())
    flat = flatten_index(frame)
    selected = flat.loc[:, [header in headers for header in _strip_headers(flat.columns)]]
    if column := _index_columns.get().get(_strip_headers(frame.columns)):
        selected = selected.rename(columns={frame.index.name: column})
    selected.attrs = {}
    return selected


def flatten_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with the named levels of its index as columns, and without the other levels."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(levels).reset_index(drop=True)


def _strip_headers(headers: Iterable[object]) -> tuple[str, ...]:
    return tuple(str(header).strip() for header in headers)
