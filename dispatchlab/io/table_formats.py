"""Reading each supported file format into cells, with the file's own headers and row numbers."""

import csv
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
lazy import pyarrow.parquet

from dispatchlab.io.columns import normalize_header
from dispatchlab.io.file_content import check_archive, check_shape, check_size, read_utf8
from dispatchlab.io.partitions import PARQUET_SUFFIXES, get_partition_values, list_part_files
from dispatchlab.io.used_columns import flatten_index
from dispatchlab.runtime.errors import InputError

_SEPARATORS = ",;\t|"
_HEADER_SEARCH_ROWS = 50
_HEADER_SEARCH_BYTES = 2**20
_ROW = re.compile(rb'(?:(?<![^,;\t|\r\n])"[^"]*"|[^\r\n])*+(?:\r\n?|\n|\Z)')  # A header may wrap in quotes.
_QUOTED_CELL = re.compile(r'(?<![^,;\t| ])"(?:[^"]+|"")*+"?')  # The last line may be truncated.
_CHUNK_CELL_COUNT = 1_000_000
_MAX_SHEET_ROWS = 2**20


type TableSource = Path | tuple[Path, ...] | pd.DataFrame


class ColumnSelection(NamedTuple):
    """The columns to read from a file."""

    known_headers: set[str]  # The normalised spellings that identify the header row.
    all_columns: bool  # Whether the other columns are needed too.

    def select_indices(self, headers: Sequence[object]) -> list[int]:
        """Return the indices of the `headers` to read. The first is always read: it labels a totals row."""
        return [
            index
            for index, name in enumerate(headers)
            if self.all_columns or not index or normalize_header(name) in self.known_headers
        ]


def name_files(source: Path | tuple[Path, ...]) -> str:
    """Return the name of the file or files `source`, for messages."""
    return f"{source[0]} and {len(source) - 1:,} more" if isinstance(source, tuple) else str(source)


def read_cells(source: TableSource, selection: ColumnSelection) -> tuple[pd.DataFrame, list[Any]]:
    """Return at least the columns of `source` that are in `selection`, and the headers of all columns."""
    if isinstance(source, pd.DataFrame):
        cells = _number_rows(flatten_index(source))
        return cells, list(cells.columns)
    if isinstance(source, tuple) or source.is_dir():
        return _read_part_files(source, selection)
    if source.suffix.lower() in PARQUET_SUFFIXES:
        return _read_parquet(source, selection)
    if source.suffix.lower() in (".xlsx", ".xlsm"):
        return _read_workbook(source, selection)
    return _read_text(source, selection)


def _check_parquet_limits(path: Path, files: Sequence[Path]) -> None:
    """Raise InputError if the Parquet `files` of the table at `path` together exceed a size limit."""
    row_count = 0
    byte_count = 0
    for metadata in map(pyarrow.parquet.read_metadata, files):
        row_count += metadata.num_rows
        byte_count += sum(
            metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups)
        )
        check_shape(path, row_count, metadata.num_columns)
    check_size(path, byte_count)


def _read_parquet(path: Path, selection: ColumnSelection) -> tuple[pd.DataFrame, list[Any]]:
    _check_parquet_limits(path, [path])
    headers = pyarrow.parquet.read_schema(path).names
    columns = (
        None if selection.all_columns else [headers[index] for index in selection.select_indices(headers)]
    )
    return read_cells(pd.read_parquet(path, columns=columns, partitioning=None), selection)[0], headers


def _read_part_files(
    source: Path | tuple[Path, ...], selection: ColumnSelection
) -> tuple[pd.DataFrame, list[Any]]:
    """Return the cells of `selection` in all files of `source`, and the first file's headers."""
    source_name = name_files(source)
    files = [
        file
        for file in (source if isinstance(source, tuple) else list_part_files(source))
        if file.stat().st_size
    ]
    if not files:
        raise InputError(f"{source_name} has no Parquet part files or other data. Give the path of a file.")
    if not isinstance(source, tuple):  # A listed file is checked by itself.
        _check_parquet_limits(source, [file for file in files if file.suffix.lower() in PARQUET_SUFFIXES])
    parts: dict[Path, pd.DataFrame] = {}
    table_headers: list[Any] = []
    row_count = 0
    for file in files:
        cells, headers = read_cells(file, selection)
        partition_values = {} if isinstance(source, tuple) else get_partition_values(source, file)
        for header, value in partition_values.items():
            if header not in headers:
                headers.append(header)
                cells[header] = value
        row_count += len(cells)
        check_shape(source_name, row_count, len(headers))
        table_headers = table_headers or headers
        if len(cells):
            parts[file] = cells
    if not parts:
        return cells, table_headers
    return _number_rows(_concatenate_parts(parts, selection.known_headers)), table_headers


def _concatenate_parts(parts: Mapping[Path, pd.DataFrame], known_headers: set[str]) -> pd.DataFrame:
    """Return the rows of all `parts`, which must have the same subset of `known_headers`."""
    first_file, first_part = next(iter(parts.items()))
    spellings = {normalize_header(header): header for header in first_part.columns}
    aligned_parts = []
    for file, part in parts.items():
        if difference := (spellings.keys() ^ set(map(normalize_header, part.columns))) & known_headers:
            raise InputError(
                f"Only one of {first_file} and {file} has a column {min(difference)!r}. "
                "Give files that are all parts of one table."
            )
        renames = {
            name: spellings.get(normalize_header(name), name) for name in part if name not in first_part
        }
        aligned_parts.append(part.rename(columns=renames))
    return pd.concat(aligned_parts, ignore_index=True)


def _read_workbook(path: Path, selection: ColumnSelection) -> tuple[pd.DataFrame, list[Any]]:
    import openpyxl

    check_archive(path)
    # The library warns of styles and charts that it does not keep.
    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),
        closing(openpyxl.load_workbook(path, read_only=True, data_only=True, keep_links=False)) as workbook,
    ):
        sheet, first_rows, header_index = _find_sheet(workbook, selection.known_headers, path)
        column_count = max(
            (index + 1 for row in first_rows for index, cell in enumerate(row) if cell), default=0
        )
        if not column_count:
            raise ValueError("it is empty")
        check_shape(path, 0, column_count)
        headers = [
            "" if cell is None else cell for cell in (*first_rows[header_index], *[None] * column_count)
        ][:column_count]
        selected_indices = selection.select_indices(headers)
        rows = {}
        lines = sheet.iter_rows(
            header_index + 2, _MAX_SHEET_ROWS, max_col=selected_indices[-1] + 1, values_only=True
        )
        for row_number, row in enumerate(lines, header_index + 2):
            if row.count(None) < len(row):
                rows[row_number] = ["" if row[index] is None else row[index] for index in selected_indices]
    return pd.DataFrame(
        list(rows.values()), list(rows), [headers[index] for index in selected_indices], object
    ), headers


def _find_sheet(
    workbook: Any, known_headers: set[str], path: Path
) -> tuple[Any, list[Sequence[object]], int]:
    """Return the sheet of `workbook` with the most `known_headers`, its first rows and its header index."""
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # Some programs state them wrongly.
    first_rows_by_sheet = {
        sheet.title: list(islice(sheet.values, _HEADER_SEARCH_ROWS)) for sheet in workbook.worksheets
    }
    header_matches = {
        name: _find_header(first_rows, known_headers) for name, first_rows in first_rows_by_sheet.items()
    }
    max_match_count = max(match_count for match_count, _ in header_matches.values())
    name, *tied_names = (
        name for name, (match_count, _) in header_matches.items() if match_count == max_match_count
    )
    if max_match_count and tied_names:
        raise InputError(
            f"{path}: the sheets {name!r} and {tied_names[0]!r} both hold such a table. "
            "Put all the rows on one sheet, and remove the other."
        )
    return workbook[name], first_rows_by_sheet[name], header_matches[name][1]


def _read_text(path: Path, selection: ColumnSelection) -> tuple[pd.DataFrame, list[Any]]:
    content, row_count = read_utf8(path)
    first_rows = [
        row[0] for row in islice(_ROW.finditer(content, 0, _HEADER_SEARCH_BYTES), _HEADER_SEARCH_ROWS)
    ]
    lines = [line.decode(errors="ignore") for line in first_rows]
    if not any(map(str.strip, lines)):
        raise ValueError("it is empty")
    _, header_index = _find_header(
        (re.split(f"[{_SEPARATORS}]", line) for line in lines), selection.known_headers
    )
    if "\0" in lines[header_index]:  # As in UTF-16 with no byte-order mark, which is valid ASCII.
        raise UnicodeError("it is not UTF-8 text")
    unquoted_lines = [_QUOTED_CELL.sub("", line) for line in lines]
    separator = max(_SEPARATORS, key=unquoted_lines[header_index].count)
    max_cell_count = max(line.count(separator) for line in unquoted_lines) + 1
    check_shape(path, row_count, max_cell_count)
    headers = next(csv.reader([lines[header_index]], delimiter=separator, skipinitialspace=True))
    body = pa.py_buffer(content)[sum(map(len, first_rows[: header_index + 1])) :]
    selected_indices = selection.select_indices(headers)
    parts = []
    with pd.read_csv(
        pa.BufferReader(body),
        sep=separator,
        # Extra columns hold any cells beyond the last header, which pandas would drop.
        names=range(max_cell_count + 1),
        index_col=False,
        dtype="large_string[pyarrow]",  # Over three times as fast as "str", which creates Python objects.
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,  # The chunks already bound the memory.
        chunksize=_CHUNK_CELL_COUNT // max_cell_count,
    ) as chunks:
        for rows in chunks:
            rows.index += header_index + 2
            _reject_extra_cells(rows, len(headers), separator, path)
            parts.append(rows[selected_indices].astype("str"))
    return pd.concat(parts).set_axis([headers[index] for index in selected_indices], axis=1), headers


def _reject_extra_cells(rows: pd.DataFrame, header_count: int, separator: str, path: Path) -> None:
    """Raise InputError if one of `rows` in `path` has a value after its first `header_count` cells."""
    is_overlong = (rows.iloc[:, header_count:] != "").any(axis=1)
    if is_overlong.any():
        row_number = is_overlong.idxmax()
        row_text = separator.join(rows.loc[row_number]).rstrip(separator)
        raise InputError(
            f"{path}, row {row_number}: {row_text!r:.200} has more cells than the header's "
            f"{header_count}. Put quotes around each value that holds {separator!r}."
        )


def _find_header(rows: Iterable[Iterable[object]], known_headers: set[str]) -> tuple[int, int]:
    """Return the most `known_headers` in any of `rows`, and that row's index. A title row is thus skipped."""
    match_counts = [
        len({normalize_header(cell) for cell in set(row) - {None}} & known_headers) for row in rows
    ] or [0]
    return max(match_counts), match_counts.index(max(match_counts))


def _number_rows(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.set_axis(pd.RangeIndex(1, len(rows) + 1))
