"""The reader of all input tables: it returns their canonical columns, and parses their cells."""

import csv
import lzma
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Mapping
from compression import zstd
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_float_dtype, is_numeric_dtype

from dispatchlab.io.columns import PAIR_ORDERS, ColumnSchema, list_date_spellings, normalize_header
from dispatchlab.io.coordinate_pairs import (
    find_pair_columns,
    get_lon_lat,
    infer_order,
    list_pair_spellings,
    parse_pairs,
)
from dispatchlab.io.file_content import check_shape
from dispatchlab.io.header_matching import match_columns, match_dates
from dispatchlab.io.table_formats import ColumnSelection, TableSource, name_files, read_cells
from dispatchlab.io.text_cells import is_typed, parse_floats
from dispatchlab.io.used_columns import record_index_column, record_used_columns
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError, suggest_correction

TRUE_STRINGS = ("yes", "y", "true", "t", "1")
FALSE_STRINGS = ("no", "n", "false", "f", "0")
_MISSING_VALUE_MARKERS = ("", "nan", "NaN", "NULL", "null", "N/A", "n/a", "#N/A", "NA", "None", "-", r"\N")
_INVISIBLE_CHARACTERS = "[\u200b\u200e\u200f\u2060\ufeff]"  # Zero-width spaces and direction marks.
_ID_COLUMN = "order_id"
_OTHER_MARK = {",": ".", ".": ","}
_FOOTER = r"(?i)\s*((grand )?totals?:?|sum|```)\s*"
_DATA_VALUE = re.compile(r"[+-]?\d+[.,]\d+|\d{9,}|.*\d:[0-5]\d.*")  # A decimal, a Unix time or a clock time.
_READ_ERRORS = (
    *(OSError, ValueError, KeyError, EOFError, SyntaxError, RuntimeError),
    *(csv.Error, lzma.LZMAError, zipfile.BadZipFile, zlib.error, zstd.ZstdError),
)


@dataclass(frozen=True)
class Table:
    """The matched columns, under their canonical names. The index is each row's number in its file."""

    cells: pd.DataFrame
    source_name: str
    headers: Mapping[str, str]
    original: pd.DataFrame | None = None  # Every row and column under the file's own headers, if asked for.

    def __contains__(self, column: str) -> bool:
        return column in self.headers

    def __len__(self) -> int:
        return len(self.cells)

    def has_columns(self, columns: Iterable[str]) -> bool:
        """Return True if the table has all of `columns`."""
        return self.headers.keys() >= set(columns)

    def find_columns(self, columns: Iterable[str]) -> list[str]:
        """Return those of `columns` that the table has."""
        return [column for column in columns if column in self]

    def require_rows(self) -> None:
        """Raise InputError if the table has no rows."""
        if not len(self):
            raise InputError(f"{self.source_name} has a header but 0 rows. Add rows to it.")

    def take(self, rows: Array | slice) -> Self:
        """Return the table with only the rows at the indices `rows`."""
        return replace(self, cells=self.cells.iloc[rows])

    def describe_cell(self, column: str, row_index: int) -> str:
        """Return the location and value of the cell at `column` and `row_index`, for an error message."""
        value = self.cells[column].iloc[row_index]
        value_text = "empty" if pd.isna(value) or value == "" else repr(str(value))
        return (
            f"{self.source_name}, row {self.cells.index[row_index]}: {self.headers[column]} is {value_text}"
        )

    def reject_cells(self, column: str, is_invalid: Array | bool, remedy: str) -> None:
        """Raise InputError with `remedy` for the first cell of `column` where `is_invalid` is True."""
        is_invalid = np.atleast_1d(is_invalid)
        if is_invalid.any():
            if is_invalid[0] and self._starts_with_second_header():
                remedy += " If that row holds units or more headers, remove it."
            raise InputError(f"{self.describe_cell(column, int(is_invalid.argmax()))}. {remedy}")

    def _starts_with_second_header(self) -> bool:
        """Return True if the first row has no digit and the second has one, as under a row of units."""
        rows = self.cells.head(2).astype("str").fillna("").to_numpy()
        return [any(map(str.isdigit, "".join(row))) for row in rows] == [False, True]

    def parse_text(self, column: str) -> pd.Series:
        """Return `column` as trimmed NFC text. If every cell is like `12.0`, the `.0` is removed."""
        values = self.cells[column]
        if is_float_dtype(values) and (values.dropna() % 1 == 0).all():
            values = values.astype("Int64")
        text = values.astype("str").fillna("")
        if not text.str.isascii().all():
            text = text.str.replace(_INVISIBLE_CHARACTERS, "", regex=True).str.replace(
                "\N{NO-BREAK SPACE}", " "
            )
        text = _normalize_unicode(text.str.strip(), "NFC")
        integer_pattern = r"(-?\d+\.0)?"
        if text.head(10).str.fullmatch(integer_pattern).all() and text.str.fullmatch(integer_pattern).all():
            return text.str.removesuffix(".0")
        return text

    def is_blank(self, column: str) -> Array:
        """Return True for each cell of `column` that is empty or a missing-value marker such as `N/A`."""
        values = self.cells[column]
        if is_typed(values):
            return np.asarray(values.isna())
        text = values.astype("str")
        return np.asarray(text.isna() | text.str.strip().isin(_MISSING_VALUE_MARKERS))

    def parse_numbers(self, column: str, may_reach_thousands: bool = False, decimal: str = "") -> Array:
        """Return `column` as floats, with NaN for each cell that holds no number.

        With `may_reach_thousands`, thousands separators are accepted. `decimal` is the decimal mark for an
        ambiguous cell such as `1.250`, unless other cells imply a different one.
        """
        values = self.cells[column]
        if is_float_dtype(values) and values.dtype.itemsize == 4:
            # Convert through text, so that the value equals that of a CSV copy of the table.
            return np.asarray(pa.array(values).cast(pa.string()).cast(pa.float64()))
        if is_numeric_dtype(values):
            return np.asarray(values, float)
        if isinstance(values.dtype, pd.StringDtype) and not may_reach_thousands:
            with suppress(pa.ArrowInvalid):  # Fast path: nearly every column holds plain numbers.
                numbers = np.array(pa.array(values.where(values != "")).cast(pa.float64()))
                if not np.isinf(numbers).any():
                    return numbers
        text = self._clean_number_text(column, may_reach_thousands)
        if column.endswith("_s") and text.str.contains(r"days?|:\d\d:").any():  # Timedeltas, or their text.
            return np.asarray(
                pd.to_timedelta(
                    self.parse_text(column).where(text.str.contains("[d:]")), errors="coerce"
                ).dt.total_seconds()
            )
        if decimal:
            mark = _OTHER_MARK[self.detect_decimal_mark(column) or decimal]
            text = text.mask(_are_grouped(text, mark), text.str.replace(mark, ""))
        elif may_reach_thousands:
            text = self._strip_thousands_separators(column, text)
        text = text.str.replace(",", ".")
        is_number = text.str.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
        return parse_floats(text.where(is_number))

    def _clean_number_text(self, column: str, may_reach_thousands: bool) -> pd.Series:
        text = _normalize_unicode(self.parse_text(column), "NFKC").str.replace("\N{MINUS SIGN}", "-")
        if text.str.endswith((")", "-")).any():  # Negative numbers in accounting notation.
            text = text.str.replace(r"^\((.+)\)$|^(.+)-$", r"-\1\2", regex=True)
        return text.str.replace("[ '\u2019]", "", regex=True) if may_reach_thousands else text

    def detect_decimal_mark(self, column: str) -> str:
        """Return the decimal mark that the cells of `column` imply, or "" if they imply none or both."""
        text = self._clean_number_text(column, may_reach_thousands=True)
        text = text[text.str.fullmatch(r"[+-]?[\d.,]*\d")]
        decimal_marks = [
            mark
            for mark, other in _OTHER_MARK.items()
            if (text.str.contains(mark, regex=False) & ~_are_grouped(text, mark)).any()
            or text.str.contains(rf"\{other}\d{{3}}\{other}").any()
        ]
        return decimal_marks[0] if len(decimal_marks) == 1 else ""

    def reject_ambiguous_separator(self, column: str, mark: str) -> None:
        """Raise InputError if `mark` could be a thousands separator in a text cell of `column`."""
        if not is_typed(self.cells[column]):
            remedy = f"{mark!r} could mark thousands or decimals. Write numbers as 1250 or 1.25."
            self.reject_cells(column, _are_grouped(self._clean_number_text(column, True), mark), remedy)

    def _strip_thousands_separators(self, column: str, text: pd.Series) -> pd.Series:
        """Remove from `text` a mark that groups digits in threes and cannot be the decimal mark."""
        for mark, other in _OTHER_MARK.items():
            has_mark = text.str.contains(mark, regex=False)
            if not has_mark.any() or not _are_grouped(text[has_mark], mark).all():
                continue
            if text.str.contains(rf"\{other}|\{mark}.*\{mark}").any():
                return text.str.replace(mark, "")
            # A program that writes three decimals writes them in every row.
            if mark == "," or text.str.fullmatch(r"[1-9]\d{0,2}").any():
                self.reject_ambiguous_separator(column, mark)
        return text


def _are_grouped(text: pd.Series, mark: str) -> pd.Series:
    return text.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{_OTHER_MARK[mark]}\d*)?")


def _normalize_unicode(text: pd.Series, form: str) -> pd.Series:
    return text if text.str.isascii().all() else text.str.normalize(form)


def read_table(
    source: TableSource,
    schema: ColumnSchema,
    key: str,
    renames: Mapping[str, str] | None = None,
    keep_original: bool = False,
    optional_renames: Collection[str] = (),
) -> Table:
    """Read the columns of `schema` from a table.

    Args:
        source: A CSV, TSV, Parquet or xlsx file, a directory of part files, several files, or a DataFrame.
        schema: The columns to match.
        key: The scenario section or command that names the table, for error messages.
        renames: The `columns` setting under `key`, or None if there is no such setting.
        keep_original: Whether to keep all rows and columns in `Table.original`.
        optional_renames: The columns in `renames` that the table may lack.
    """
    can_rename = renames is not None
    renames = renames or {}

    for column in renames:
        if column not in (*schema.spellings, *schema.optional_columns):
            raise InputError(
                f"{key}.columns has the key {column!r}. Write the standard name, then the file's header. "
                f"{suggest_correction(column, schema.spellings)}"
            )
    candidates = {column: (normalize_header(column), *names) for column, names in schema.spellings.items()}
    candidates |= {column: (normalize_header(header),) for column, header in renames.items()}
    known_headers = {name for names in candidates.values() for name in names}
    known_headers.update(
        *(list_date_spellings(*candidates[time_column]) for time_column in schema.date_columns)
    )
    pair_spellings = {
        prefix: list_pair_spellings((normalize_header(f"{prefix}lon"), *schema.spellings[f"{prefix}lon"]))
        for prefix in schema.position_prefixes
    }
    known_headers.update(*pair_spellings.values())
    cells, headers, source_name = _read_source(source, key, ColumnSelection(known_headers, keep_original))
    indices = match_columns(list(cells.columns), candidates, renames, source_name)
    pair_indices = find_pair_columns(cells, indices, pair_spellings, renames)
    for prefix, index in pair_indices.items():
        # A header such as `origin` also matches the zone column.
        indices = {
            column: matched_index
            for column, matched_index in indices.items()
            if matched_index != index or column in schema.pair_columns
        }
        indices |= {f"{prefix}lon": index, f"{prefix}lat": index}
    for group in (*schema.required, *((column,) for column in renames if column not in optional_renames)):
        if not indices.keys() & group:
            remedy = (
                f"Name it in {key}.columns, as {{{group[0]}: the file's header}}."
                if can_rename
                else f"Give a table with the columns {', '.join(schema.spellings)}."
            )
            raise InputError(
                f"{source_name}: no column for {renames.get(group[0], group[0])!r} among "
                f"{', '.join(map(str, headers)):.400}. {remedy}"
            )
    exclusive_columns = sorted(
        (column for column in schema.exclusive_columns if column in indices),
        key=lambda column: column not in renames,
    )
    indices = {column: index for column, index in indices.items() if column not in exclusive_columns[1:]}
    indices |= match_dates(list(cells.columns), indices, schema)
    if _ID_COLUMN in schema.spellings and _ID_COLUMN not in indices and _has_id_index(source):
        index = list(cells.columns).index(source.index.name)  # type: ignore[union-attr]
        if index not in indices.values():
            indices[_ID_COLUMN] = index
            record_index_column(source, _ID_COLUMN)
    table = _build_table(cells, indices, source_name, keep_original)
    record_used_columns(source, table.headers.values())
    return _split_pairs(table, list(pair_indices), key if can_rename else None)


def _has_id_index(source: TableSource) -> bool:
    """Return True if `source` is a DataFrame with a named index of distinct integers or texts."""
    if not isinstance(source, pd.DataFrame) or source.index.name is None:
        return False
    return source.index.inferred_type in ("integer", "string") and bool(source.index.is_unique)


def _split_pairs(table: Table, prefixes: list[str], key: str | None) -> Table:
    """Return `table` with numeric coordinates for the positions in `prefixes`, whose cells hold pairs.

    Each position also gets the column that states its order, such as `pickup_lat_lon`. `key` is the
    section that has a `columns` setting, if any.
    """
    pairs = {prefix: parse_pairs(table.cells[f"{prefix}lon"]) for prefix in prefixes}
    for prefix, own_pairs in pairs.items():
        header = table.headers[f"{prefix}lon"]
        stated_order = next((order for order in PAIR_ORDERS if prefix + order in table), None)
        order = stated_order or infer_order(header, [own_pairs, *pairs.values()])
        if order is None:
            remedy = f"Rename the column to {prefix}lat_lon or {prefix}lon_lat"
            if key:
                remedy += f", or name it in {key}.columns, as {{{prefix}lat_lon: {header}}}"
            is_pair = own_pairs["first"].notna()
            table.reject_cells(f"{prefix}lon", is_pair, f"Either number could be the latitude. {remedy}.")
            continue
        longitudes, latitudes = get_lon_lat(own_pairs, order)
        # An unreadable cell keeps its text, so that it is not taken for a blank.
        is_unreadable = np.isnan(longitudes) & ~table.is_blank(f"{prefix}lon")
        raw_cells = table.cells[f"{prefix}lon"]
        split_cells = {prefix + order: raw_cells}
        for name, values in ((f"{prefix}lon", longitudes), (f"{prefix}lat", latitudes)):
            split_cells[name] = pd.Series(values, raw_cells.index)
            if is_unreadable.any():
                split_cells[name] = (
                    split_cells[name].astype("str").mask(is_unreadable, raw_cells.astype("str"))
                )
        table = replace(
            table, cells=table.cells.assign(**split_cells), headers={**table.headers, prefix + order: header}
        )
    return table


def read_all_columns(source: Path | pd.DataFrame, key: str, known_headers: Iterable[str]) -> Table:
    """Read every column of `source` that has a header, under that header, trimmed.

    `key` names a DataFrame in error messages, and `known_headers` identify the header row.
    """
    cells, _, source_name = _read_source(
        source, key, ColumnSelection({normalize_header(header) for header in known_headers}, True)
    )
    names = ["" if pd.isna(header) else str(header).strip() for header in cells.columns]
    indices = {name: index for index, name in enumerate(names) if name}
    if not indices:
        raise InputError(f"{source_name} has no header row. Give each column a name.")
    if duplicate_names := [name for name in indices if names.count(name) > 1]:
        raise InputError(f"{source_name}: two columns are headed {duplicate_names[0]!r}. Rename one.")
    return _build_table(cells, indices, source_name, keep_original=True)


def _read_source(
    source: TableSource, key: str, selection: ColumnSelection
) -> tuple[pd.DataFrame, list[Any], str]:
    """Return the cells of `source` in `selection`, all its headers, and its name for error messages."""
    if not isinstance(source, Path | pd.DataFrame | tuple):
        raise InputError(f"{key} is given a {type(source).__name__}. Give a file or a pandas DataFrame.")
    source_name = key if isinstance(source, pd.DataFrame) else name_files(source)
    if isinstance(source, pd.DataFrame):
        check_shape(source_name, *source.shape)
    try:
        cells, headers = read_cells(source, selection)
    except InputError:
        raise
    except _READ_ERRORS as error:
        raise InputError(
            f"{source_name} cannot be read as a table ({str(error).strip()}). "
            "Save it as UTF-8 CSV, Parquet or xlsx, with a header row."
        ) from None
    if selection.known_headers and selection.known_headers.isdisjoint(map(normalize_header, headers)):
        _reject_missing_header(headers, source_name)
    return cells, headers, source_name


def _reject_missing_header(headers: list[Any], source_name: str) -> None:
    """Raise InputError if `headers`, the first row of `source_name`, holds data values."""
    values = [str(header).strip() for header in headers]
    integers = [value for value in values if value.isdigit()]
    is_range_index = values == list(map(str, range(len(values))))
    has_integer_majority = 2 * len(integers) >= len(values) and values[:1] != [""] and not is_range_index
    if has_integer_majority or any(map(_DATA_VALUE.fullmatch, values)):
        raise InputError(
            f"{source_name}: the header row is missing. The first row holds {', '.join(values):.200}. "
            "Add a row above it that names each column."
        )


def _build_table(
    cells: pd.DataFrame, indices: Mapping[str, int], source_name: str, keep_original: bool
) -> Table:
    """Return the columns of `cells` at `indices`, without the rows that are blank in all of them."""
    headers = {column: str(cells.columns[index]).strip() for column, index in indices.items()}
    table = Table(cells.iloc[:, list(indices.values())].set_axis(list(indices), axis=1), source_name, headers)
    empty_rows = np.arange(len(table))
    remaining = table
    for column in headers:
        blank_rows = np.flatnonzero(remaining.is_blank(column))
        empty_rows = empty_rows[blank_rows]
        remaining = remaining.take(blank_rows)
    is_kept = np.ones(len(table), bool)
    is_kept[empty_rows] = False
    for last_row in np.flatnonzero(is_kept)[-1:]:
        is_kept[last_row] = not _is_footer(cells, last_row)
    return replace(table, cells=table.cells[is_kept], original=cells if keep_original else None)


def _is_footer(cells: pd.DataFrame, row: int) -> bool:
    """Return True if `row` of `cells` is a totals row or a closing Markdown code fence."""
    for index, label in enumerate(cells.iloc[row]):
        if isinstance(label, str) and label:
            return bool(re.fullmatch(_FOOTER, label) and (cells.iloc[:, index] == label).sum() == 1)
    return False
