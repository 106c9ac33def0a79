"""How a table is laid out on a page: the alignment of its columns, and where its cells may wrap."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from dispatchlab.reports.formatting import TextTable

# A number with its sign and its unit, or a range of clock times.
_QUANTITY = re.compile(r"((?:± )?\(?[+-]?\d(?:[\d,.:-]*\d)?(?:%| (?:s|min|h|pt|km/h|km|m|kWh|kW)\b)?\)?)")
VERDICTS = ("better", "worse", "not shown")  # A page shows them as badges.
_BADGE_PADDING_LENGTH = 3
_MAX_WORD_LENGTH = 16  # A longer word, such as a name with no spaces, may be broken.
_PHONE_WIDTH_PX = 358
_CHARACTER_WIDTH_PX = 7.5
_COLUMN_GAP_PX = 10
_MAX_NUMERIC_LENGTH = 40
_MAX_LINES_PER_CELL = 3
_MAX_UNSTACKED_COLUMNS = 3


class TableLayout(NamedTuple):
    """The layout of one table."""

    is_numeric: list[bool]  # For each column, whether it is aligned to the right.
    is_too_wide_for_phone: bool  # Then each row becomes a block of labelled values.


def build_table_layout(table: TextTable) -> TableLayout:
    """Return the layout of `table`."""
    columns = [list(map(str, cells)) for cells in zip_longest(table.headers, *table.rows, fillvalue="")]
    min_width_px = sum(
        _CHARACTER_WIDTH_PX * max(map(_estimate_min_length, cells)) + _COLUMN_GAP_PX for cells in columns
    )
    return TableLayout(
        [index > 0 and _is_numeric(cells[1:]) for index, cells in enumerate(columns)],
        len(columns) > _MAX_UNSTACKED_COLUMNS and min_width_px > _PHONE_WIDTH_PX,
    )


def has_long_word(cell: object) -> bool:
    """Return True if `cell` has a word that may be too long for its column."""
    return any(len(word) > _MAX_WORD_LENGTH for word in str(cell).split())


def split_quantities(cell: object) -> list[str]:
    """Return `cell` in parts, of which every second is a number with its unit and must stay on one line."""
    return _QUANTITY.split(str(cell))


def _is_numeric(cells: Sequence[str]) -> bool:
    values = [cell for cell in cells if cell not in ("", "n/a")]
    number_count = sum(bool(_QUANTITY.match(cell)) and len(cell) <= _MAX_NUMERIC_LENGTH for cell in values)
    return 2 * number_count >= len(values)


def _estimate_min_length(cell: str) -> float:
    """Return the characters per line that `cell` needs to fit on a few lines, with no word broken."""
    if cell in VERDICTS:
        return len(cell) + _BADGE_PADDING_LENGTH
    parts = [*cell.split(), *_QUANTITY.findall(cell)]
    return max([len(cell) / _MAX_LINES_PER_CELL, *map(len, parts)])
