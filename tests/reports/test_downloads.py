"""The CSV files that a page carries."""

import io
from dataclasses import replace
from urllib.request import urlopen

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab.reports.downloads import encode_result_table, encode_text_table
from dispatchlab.reports.formatting import TextTable
from tests.support.sample_tables import make_periodic_log, make_scenario


@pytest.fixture(scope="module")
def run():
    return dispatchlab.run(make_scenario(make_periodic_log(5)))


def read_content(download):
    with urlopen(download.url) as response:
        return response.read()


def test_text_table_keeps_repeated_headers_and_escapes_formulas():
    table = TextTable(
        ("=name", "Wait", "Wait"), [('a, "b" #1', "-3.5", "5% ± 2 pt"), ("@x", "+1 s", "1,200")]
    )
    download = encode_text_table(table)
    assert download.file_name == "name_wait_wait.csv"
    assert read_content(download).decode().splitlines() == [
        "\N{BYTE ORDER MARK}'=name,Wait,Wait",
        '"a, ""b"" #1",-3.5,5% ± 2 pt',
        "'@x,'+1 s,\"1,200\"",
    ]


def test_long_table_is_compressed(run):
    table = pd.DataFrame({"mean": np.arange(200_000) / 8})
    download = encode_result_table(replace(run, by_day=table), "by_day")
    assert download.file_name == "by_day.csv.zip"
    pd.testing.assert_frame_equal(pd.read_csv(io.BytesIO(read_content(download)), compression="zip"), table)


def test_positions_are_cell_centres_with_no_road_map(run):
    table = pd.read_csv(io.BytesIO(read_content(encode_result_table(run, "by_area"))))
    cells = table[["lon", "lat"]].to_numpy() / run.map.get_cell_size()
    assert cells == pytest.approx(cells.round(), abs=1e-6)


@pytest.mark.parametrize("name", ["jobs", "shifts"])
def test_table_with_ids_is_refused(name, run):
    with pytest.raises(ValueError, match="a page cannot carry it"):
        encode_result_table(run, name)
