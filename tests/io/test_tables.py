"""Reading tables in different encodings, layouts and number formats."""

import gzip
import io
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from dispatchlab import InputError
from dispatchlab.io.columns import MATRIX, POINTS, ROSTER
from dispatchlab.io.file_content import decode_text
from dispatchlab.io.tables import read_all_columns, read_table
from tests.support.sample_tables import find_missing_parts

CLEAN = "point_id,lon,lat\nCafé,-73.5,40.25\n007,-74,41.5\nNA,-72.125,39.75\n"
POINT_VALUES = ["Café", "007", "NA"], [-73.5, -74, -72.125], [40.25, 41.5, 39.75]


@pytest.fixture
def read(tmp_path):
    def read(content, columns=POINTS, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, columns, "key")

    return read


def get_point_values(table):
    return (
        table.parse_text("point_id").tolist(),
        table.parse_numbers("lon").tolist(),
        table.parse_numbers("lat").tolist(),
    )


def make_points_frame():
    return pd.DataFrame(dict(zip(("point_id", "lon", "lat"), POINT_VALUES, strict=True)))


def make_workbook(**sheets):
    content = io.BytesIO()
    with pd.ExcelWriter(content) as writer:
        for name, sheet in sheets.items():
            sheet.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
    return content.getvalue()


FILE_VARIANTS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "title": "Sites, as of March\n\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("007", "\n  \n,,\n007") + ",,\n\n",
    "spaces": CLEAN.replace(",", " , "),
    "every row ends in a separator": CLEAN.replace("\n", ",\n"),
    "data rows end in a separator": CLEAN.replace("5\n", "5,\n"),
    "one row ends in a separator": CLEAN.replace("41.5", "41.5,"),
    "other spellings": CLEAN.replace("point_id,lon,lat", "Site ID,LONGITUDE,Latitude"),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "full-width digits": CLEAN.replace("41.5", "\uff14\uff11\uff0e\uff15"),
    "accountants' minus": CLEAN.replace("-73.5", "(73.5)").replace("-74", "74-"),
    "totals": CLEAN + "Total,-219.6,121.5\n\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "short row": CLEAN.replace("lat\n", "lat,note\n").replace("41.5", "41.5,gate"),
    "wrapped header": '5" sites\n' + CLEAN.replace("point_id", '"Site\nID"'),
    "space before quotes": CLEAN.replace(",-74", ', "-74"'),
    "exponents": CLEAN.replace("41.5", "4.15E+01"),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_text_variants_give_same_values(read, variant):
    assert get_point_values(read(FILE_VARIANTS[variant])) == POINT_VALUES


def test_file_formats_give_same_values(read):
    notes = pd.DataFrame({"Exported by": ["us"]})
    tables = [
        read(gzip.compress(CLEAN.encode()), name="table.csv.gz"),
        read(make_points_frame().to_parquet(), name="table.parquet"),
        read(make_workbook(notes=notes, empty=pd.DataFrame(), sites=make_points_frame()), name="table.XLSX"),
        read_table(make_points_frame().set_index("point_id"), POINTS, "key"),
    ]
    assert [get_point_values(table) for table in tables] == [POINT_VALUES] * 4


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Sofi 👩\u200d💻 ✅", "utf-8"), ("Доба", "utf-8"), ("毁般", "utf-8-sig"), ("Crème São", "cp1252")],
)
def test_encoding_of_short_file_is_detected(read, name, encoding):
    content = f"point_id,lon,lat\n{name},-73.9654,40.7745\nZürich Hof,-73.951,40.7736\n".encode(encoding)
    assert read(content).parse_text("point_id").tolist() == [name, "Zürich Hof"]


@pytest.mark.parametrize(
    ("ids", "expected"),
    [("a b", "a b"), ("1.0 2.0", "1 2"), ("1.0 1.5", "1.0 1.5"), ("007 7", "007 7")],
)
def test_single_column_table_preserves_ids(read, ids, expected):
    table = read("driver_id\n" + ids.replace(" ", "\n"), ROSTER)
    assert table.parse_text("driver_id").tolist() == expected.split()


@given(
    st.text(st.characters(categories=["L", "P", "S"]), min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
@example("# é", "utf-8-sig")
@example("'", "utf-8-sig")
@example("charset=windows-1252 é", "utf-8")
def test_unicode_text_round_trips(name, encoding):
    for text in (name, f"point_id,lon\n{name},1\nCafé,2\n"):
        assert decode_text(text.encode(encoding)) == text


def test_separators_in_quoted_cells_do_not_count_as_columns(read):
    trace = '"[' + '{""x"": 1},' * 20_000 + ']"'
    table = read("point_id,lon,lat,trace\n" + f"a,1,2,{trace}\n" * 10)
    assert get_point_values(table) == (["a"] * 10, [1] * 10, [2] * 10)


def test_float32_values_equal_their_decimal_text():
    table = read_table(make_points_frame().assign(lon=np.float32([-73.9654, np.nan, 1])), POINTS, "key")
    np.testing.assert_array_equal(table.parse_numbers("lon"), [-73.9654, np.nan, 1])


def parse_times_s(read, *cells):
    table = read("from;to;time_s\n" + "".join(f"a;b;{cell}\n" for cell in cells), MATRIX)
    return table.parse_numbers("time_s", may_reach_thousands=True).tolist()


@pytest.mark.parametrize(
    "cells",
    [
        ("1,250", "620.5"),
        ("1.250", "620,5"),
        ("1\u00a0250", "620,5"),
        ("1'250", "620.5"),
        ("1250.0", "620,5"),
    ],
)
def test_thousands_and_decimal_marks_are_distinguished(read, cells):
    assert parse_times_s(read, *cells) == [1250, 620.5]


def test_three_decimals_in_every_row_are_decimals(read):
    assert parse_times_s(read, "1.250", "620.500") == [1.25, 620.5]


@pytest.mark.parametrize("cell", ["1,250", "1.250"])
def test_ambiguous_separator_is_rejected(read, cell):
    with pytest.raises(InputError, match=f"row 3: time_s is '{cell}'.*thousands or decimals"):
        parse_times_s(read, "620", cell)


INVALID_TABLES = {
    "empty": ("table.csv", "", ["it is empty", "header row"]),
    "binary": ("table.csv", bytes(range(256)), ["cannot be read", "UTF-8 CSV"]),
    "UTF-16 with no byte-order mark": ("table.csv", CLEAN.encode("utf-16-le"), ["not UTF-8"]),
    "invalid Parquet": ("table.parquet", CLEAN, ["cannot be read"]),
    "invalid workbook": ("table.xlsx", CLEAN, ["cannot be read"]),
    "truncated archive": ("table.csv.gz", gzip.compress(CLEAN.encode())[:30], ["cannot be read"]),
    "open quote": ("table.csv", CLEAN + '"x,1,2\n', ["cannot be read"]),
    "open quote in the last column": ("table.csv", CLEAN.replace("41.5", '"41.5'), ["cannot be read"]),
    "unquoted decimal commas": ("table.csv", CLEAN.replace(".", ","), ["row 2", "Café,-73,5", "quotes"]),
    "unquoted comma": ("table.csv", CLEAN.replace("007", "7,8"), ["row 3", "7,8,-74,41.5", "quotes"]),
    "missing column": ("table.csv", "point_id,lon\na,1\n", ["'lat'", "columns point_id, lon, lat"]),
    "duplicate columns": ("table.csv", "point_id,lon,lat,Lat\na,1,2,3\n", ["two columns", "Rename"]),
    "duplicate sheets": (
        "table.xlsx",
        make_workbook(May=make_points_frame(), June=make_points_frame()),
        ["'May' and 'June'", "one sheet"],
    ),
}


@pytest.mark.parametrize("case", INVALID_TABLES)
def test_invalid_table_error_names_cause(read, case):
    name, content, expected_parts = INVALID_TABLES[case]
    with pytest.raises(InputError) as caught:
        read(content, name=name)
    assert not find_missing_parts(str(caught.value), name, *expected_parts)


def test_read_all_columns_keeps_every_column_with_header(tmp_path):
    (tmp_path / "t.csv").write_text("Sales\n\n Won ;Price €;\n1;2,5;\n;;\n0;3;\n", "utf-8")
    table = read_all_columns(tmp_path / "t.csv", "key", ["won"])
    assert list(table.headers) == ["Won", "Price €"]
    assert table.parse_numbers("Price €").tolist() == [2.5, 3]
    assert table.cells.index.tolist() == [4, 6] and len(table.original) == 3
