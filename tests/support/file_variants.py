"""File formats in which users save a table. Each variant returns a file name, its bytes and its settings."""

import bz2
import csv
import gzip
import io
import zipfile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

ZONE = "America/New_York"
LOCAL = {"timezone": ZONE}


def map_time_columns(table, convert):
    return table.assign(**{name: convert(table[name]) for name in table.select_dtypes("datetime")})


def to_csv_bytes(table, **options):
    return table.to_csv(index=False, **options).encode()


def capture_bytes(write):
    write(content := io.BytesIO())
    return content.getvalue()


def to_parquet_bytes(table):
    return capture_bytes(table.to_parquet)


def to_xlsx_bytes(table, **options):
    return capture_bytes(lambda file: table.to_excel(file, index=False, **options))


def to_zip_bytes(table):
    def write(file):
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("export/table.csv", to_csv_bytes(table))
            archive.writestr("__MACOSX/export/._table.csv", b"\0\5")

    return capture_bytes(write)


def to_xlsx_with_notes(table):
    def write(file):
        with pd.ExcelWriter(file) as writer:
            pd.DataFrame({"About": ["An export"]}).to_excel(writer, sheet_name="Notes")
            table.to_excel(writer, sheet_name="Data", index=False)

    return capture_bytes(write)


def to_decimal_parquet(table):
    arrow = pa.Table.from_pandas(table, preserve_index=False)
    schema = [
        (field.name, pa.decimal128(12, 5) if pa.types.is_floating(field.type) else field.type)
        for field in arrow.schema
    ]
    return capture_bytes(lambda file: pq.write_table(arrow.cast(pa.schema(schema)), file))


def to_utc(times):
    return times.dt.tz_localize(ZONE).dt.tz_convert("UTC")


def make_epoch_converter(unit):
    return lambda times: to_utc(times).dt.as_unit(unit).astype("int64")


def split_date(table, format_clock):
    first_times = table.select_dtypes("datetime").iloc[:, 0]
    return map_time_columns(table, format_clock).assign(date=first_times.dt.date)


def make_date_format_variant(date_format):
    return lambda table: ("t.csv", to_csv_bytes(table, date_format=date_format), {})


FILE_VARIANTS = {
    "tsv": lambda table: ("t.tsv", to_csv_bytes(table, sep="\t"), {}),
    "bars": lambda table: ("t.txt", to_csv_bytes(table, sep="|"), {}),
    "upper-case suffix": lambda table: ("T.CSV", to_csv_bytes(table), {}),
    "all quoted": lambda table: ("t.csv", to_csv_bytes(table, quoting=csv.QUOTE_ALL), {}),
    "index column": lambda table: ("t.csv", table.to_csv().encode(), {}),
    "Excel's Unicode text": lambda table: ("t.txt", table.to_csv(index=False, sep="\t").encode("utf-16"), {}),
    "German": lambda table: (
        "t.csv",
        to_csv_bytes(table, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M:%S"),
        {},
    ),
    "gzip": lambda table: ("t.csv.gz", gzip.compress(to_csv_bytes(table)), {}),
    "gzip tsv": lambda table: ("t.tsv.gz", gzip.compress(to_csv_bytes(table, sep="\t")), {}),
    "gzip UTF-16": lambda table: (
        "t.csv.gz",
        gzip.compress(to_csv_bytes(table).decode().encode("utf-16")),
        {},
    ),
    "bzip2": lambda table: ("t.csv.bz2", bz2.compress(to_csv_bytes(table)), {}),
    "zip": lambda table: ("t.zip", to_zip_bytes(table), {}),
    "Parquet": lambda table: ("t.parquet", to_parquet_bytes(table), {}),
    "Parquet of text": lambda table: ("t.parquet", to_parquet_bytes(table.astype(str)), {}),
    "Parquet of categories": lambda table: (
        "t.parquet",
        to_parquet_bytes(table.astype(str).astype("category")),
        {},
    ),
    "Parquet of decimals": lambda table: ("t.parquet", to_decimal_parquet(table), {}),
    "Parquet with an index": lambda table: (
        "t.parquet",
        to_parquet_bytes(table.set_index(table.columns[0])),
        {},
    ),
    "Parquet in ns": lambda table: (
        "t.parquet",
        to_parquet_bytes(map_time_columns(table, lambda times: times.dt.as_unit("ns"))),
        {},
    ),
    "Parquet, nullable": lambda table: ("t.parquet", to_parquet_bytes(table.convert_dtypes()), {}),
    "Parquet, Arrow types": lambda table: (
        "t.parquet",
        to_parquet_bytes(table.convert_dtypes(dtype_backend="pyarrow")),
        {},
    ),
    "Parquet, local zone": lambda table: (
        "t.parquet",
        to_parquet_bytes(map_time_columns(table, lambda times: times.dt.tz_localize(ZONE))),
        {},
    ),
    "Parquet, dates and clocks": lambda table: (
        "t.parquet",
        to_parquet_bytes(split_date(table, lambda times: times.dt.time)),
        {},
    ),
    "xlsx": lambda table: ("t.xlsx", to_xlsx_bytes(table), {}),
    "xlsx of text": lambda table: ("t.xlsx", to_xlsx_bytes(table.astype(str)), {}),
    "xlsx off its corner": lambda table: ("t.xlsx", to_xlsx_bytes(table, startrow=3, startcol=2), {}),
    "xlsx after notes": lambda table: ("t.xlsx", to_xlsx_with_notes(table), {}),
    "xlsx, dates and clocks": lambda table: (
        "t.xlsx",
        to_xlsx_bytes(split_date(table, lambda times: times.dt.time)),
        {},
    ),
    "csv named xls": lambda table: ("t.xls", to_csv_bytes(table), {}),
    "dates and clocks": lambda table: (
        "t.csv",
        to_csv_bytes(split_date(table, lambda times: times.dt.strftime("%I:%M:%S %p"))),
        {},
    ),
    **{
        f"Unix {unit}": lambda table, unit=unit: (
            "t.csv",
            to_csv_bytes(map_time_columns(table, make_epoch_converter(unit))),
            LOCAL,
        )
        for unit in ("s", "ms", "us", "ns")
    },
    "Unix, with decimals": lambda table: (
        "t.csv",
        to_csv_bytes(map_time_columns(table, lambda times: make_epoch_converter("s")(times) * 1.0)),
        LOCAL,
    ),
    "Unix, in xlsx": lambda table: (
        "t.xlsx",
        to_xlsx_bytes(map_time_columns(table, make_epoch_converter("ms"))),
        LOCAL,
    ),
    "local offsets": lambda table: (
        "t.csv",
        to_csv_bytes(map_time_columns(table, lambda times: times.dt.tz_localize(ZONE))),
        {},
    ),
    "local offsets, zone set": lambda table: (
        "t.csv",
        to_csv_bytes(map_time_columns(table, lambda times: times.dt.tz_localize(ZONE))),
        LOCAL,
    ),
    "UTC": lambda table: (
        "t.csv",
        to_csv_bytes(map_time_columns(table, to_utc)),
        LOCAL | {"recorded_in": "UTC"},
    ),
    "UTC in Parquet": lambda table: (
        "t.parquet",
        to_parquet_bytes(map_time_columns(table, to_utc)),
        LOCAL | {"recorded_in": "UTC"},
    ),
    **{
        date_format: make_date_format_variant(date_format)
        for date_format in (
            "%Y-%m-%dT%H:%M:%S.000Z",
            "%Y-%m-%d %H:%M:%S.0000000",
            "%Y-%m-%d %H:%M:%S UTC",
            "%Y-%m-%d %H:%M:%S -0400 EDT",
            "%Y-%m-%d %H:%M:%S America/New_York",
            "%Y-%m-%dT%H:%M:%S-04:00[America/New_York]",
            "%Y/%m/%d %H:%M:%S",
            "%Y%m%d%H%M%S",
            "%Y%m%dT%H%M%S",
            "%Y%m%d %H:%M:%S",
            "%m/%d/%Y %I:%M:%S %p",
            "%m/%d/%y, %I:%M:%S\N{NARROW NO-BREAK SPACE}%p",
            "%d/%m/%Y %H:%M:%S",
            "%d.%m.%Y %H.%M.%S",
            "%d-%b-%y %I.%M.%S.000000 %p",
            "%d%b%Y:%H:%M:%S",
            "%d/%b/%Y:%H:%M:%S",
            "%B %d, %Y at %I:%M:%S %p",
            "%A, %B %dth %Y, %H:%M:%S",
            "%a, %d %b %Y %H:%M:%S GMT",
            "%a %d/%m/%Y %H:%M:%S",
            "%a %b %d %H:%M:%S %Y",
            "%a %b %d %H:%M:%S EDT %Y",
            "%a %b %d %Y %H:%M:%S GMT-0400 (Eastern Daylight Time)",
            "%H:%M:%S %d/%m/%Y",
            "%Y年%m月%d日 %H:%M:%S",
            "%Y. %m. %d. %H:%M:%S",
        )
    },
}
