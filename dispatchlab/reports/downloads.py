"""Tables as CSV files that a page carries in data URLs."""

import base64
import io
import re
from typing import NamedTuple
from urllib.parse import quote
lazy import zipfile

import pandas as pd

from dispatchlab.io.output_directory import write_csv
from dispatchlab.reports.formatting import TextTable
from dispatchlab.studies.results import Result

_MAX_UNCOMPRESSED_LENGTH = 1_000_000
_PERSONAL_COLUMNS = {"job_id", "vehicle_id"}


class Download(NamedTuple):
    """A file inside a page."""

    file_name: str
    url: str


def encode_text_table(table: TextTable, name: str = "") -> Download:
    """Return `table` as the CSV file `name`, which defaults to its first headers."""
    stem = name or "_".join(re.findall(r"\w+", " ".join(table.headers[:3]).lower())[:8]) or "table"
    # Headers may repeat, so they are written as a row, and the line of column numbers is dropped.
    text = _format_csv(pd.DataFrame(filter(None, [table.headers, *table.rows]), dtype=object)).partition(
        "\n"
    )[2]
    return _encode_file(f"{stem}.csv", f"\N{BYTE ORDER MARK}{text}")  # Excel needs it to read ± as UTF-8.


def encode_result_table(result: Result, name: str) -> Download:
    """Return the table `name` of `result` as its CSV file, with positions as coarse as those of its maps.

    Raises:
        ValueError: If the table has a row for each job or vehicle, whose ids a report must not hold.
    """
    table = getattr(result, name)
    if personal_columns := _PERSONAL_COLUMNS.intersection(table):
        raise ValueError(
            f"Table {name} has the columns {sorted(personal_columns)}, so a page cannot carry it."
        )
    if "lon" in table and not len(result.map.roads):
        lon, lat = result.map.coarsen_points(table["lon"].to_numpy(float), table["lat"].to_numpy(float))
        table = table.assign(lon=lon, lat=lat).drop(columns="node", errors="ignore")
    return _encode_file(f"{name}.csv", _format_csv(table))


def _format_csv(table: pd.DataFrame) -> str:
    buffer = io.StringIO()
    write_csv(buffer, table)
    return buffer.getvalue()


def _encode_file(file_name: str, text: str) -> Download:
    if len(text) <= _MAX_UNCOMPRESSED_LENGTH:
        return Download(file_name, f"data:text/csv;charset=utf-8,{quote(text, safe=',:')}")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        # A ZipInfo has a constant timestamp, so that a rebuilt page is identical.
        archive.writestr(zipfile.ZipInfo(file_name), text, zipfile.ZIP_DEFLATED)
    return Download(
        f"{file_name}.zip", f"data:application/zip;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    )
