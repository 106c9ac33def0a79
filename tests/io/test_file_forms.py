"""Coordinate pairs, part files, compression, missing headers and the headers that `init` infers."""

from compression import zstd

import numpy as np
import pandas as pd
import pytest
import shapely

import dispatchlab
from dispatchlab import InputError
from dispatchlab.io.columns import POINTS, ROSTER, TRIP_LOG
from dispatchlab.io.tables import read_table
from dispatchlab.scenarios.fingerprints import compute_fingerprint
from dispatchlab.scenarios.scenario_file import ScenarioFile
from tests.support.sample_tables import DAY, make_periodic_log, make_scenario, make_street_graph

POSITION_COLUMNS = ["pickup_lon", "pickup_lat", "dropoff_lon", "dropoff_lat"]


def read_positions(source, columns=None):
    table = read_table(source, TRIP_LOG, "rides.demand", columns or {})
    return np.array([table.parse_numbers(name) for name in POSITION_COLUMNS]).T.tolist()


def make_pair_log(cell, suffix=""):
    return pd.DataFrame({"request_time": ["08:00"], f"origin{suffix}": [cell], f"dest{suffix}": [cell]})


def init_and_check(directory, *files, **options):
    path = dispatchlab.init(*files, out=directory / "scenario.yaml", **options)
    return ScenarioFile.open(path).validate().section.demand, dispatchlab.check(path).demand.iloc[0]


@pytest.mark.parametrize(
    ("suffix", "cell"),
    [
        ("_lat_lon", "45.5,10.25"),
        (" (Lat/Lng)", "(45.5, 10.25)"),
        ("_latlong", "45,5; 10,25"),
        ("_lon_lat", "[10.25, 45.5]"),
        ("_lon_lat", np.array([10.25, 45.5])),
        ("_location", "POINT (10.25 45.5)"),
        ("_geom", "SRID=4326;POINT(10.25 45.5)"),
        ("", shapely.Point(10.25, 45.5)),
        ("", '{"type": "Point", "coordinates": [10.25, 45.5]}'),
        ("_coords", {"lat": 45.5, "lng": 10.25}),
    ],
)
def test_pair_with_stated_order_is_read(suffix, cell):
    assert read_positions(make_pair_log(cell, suffix)) == [[10.25, 45.5, 10.25, 45.5]]


@pytest.mark.parametrize("cell", ["(40.7, -74.5)", "-74.5 40.7"])
def test_pair_order_is_inferred_from_range(cell):
    assert read_positions(make_pair_log(cell)) == [[-74.5, 40.7, -74.5, 40.7]]


def test_ambiguous_pair_order_must_be_stated():
    table = make_pair_log("(45.5, 10.25)")
    with pytest.raises(InputError, match=r"Either number.*pickup_lat_lon: origin"):
        read_positions(table)
    columns = {"pickup_lat_lon": "origin", "dropoff_lon_lat": "dest"}
    assert read_positions(table, columns) == [[10.25, 45.5, 45.5, 10.25]]


def test_prediction_table_uses_training_pair_order():
    table = make_pair_log("(45.5, 10.25)")
    headers = read_table(
        table, TRIP_LOG, "train", {"pickup_lat_lon": "origin", "dropoff_lat_lon": "dest"}
    ).headers
    assert read_table(table, TRIP_LOG.prefer_headers(headers), "predict", {}).parse_numbers(
        "pickup_lat"
    ).tolist() == [45.5]


def test_rosters_and_points_accept_pairs():
    table = pd.DataFrame({"id": ["a", "b", "c"], "location": ["POINT (10.25 45.5)", "", "POINT (1 2)"]})
    assert read_table(table, POINTS, "network.points").parse_numbers("lon")[0] == 10.25
    assert read_table(table, ROSTER, "rides.fleet").is_blank("start_lat").tolist() == [False, True, False]


def test_init_takes_pair_order_from_map(tmp_path):
    graph = make_street_graph()
    for _, attributes in graph.nodes(data=True):
        attributes["x"] = 10.0
    log = make_pair_log("40.7, 10.0").set_axis(["request_time", "von", "nach"], axis=1)
    demand, summary = init_and_check(tmp_path, log, graph)
    assert demand.columns == {
        "request_time": "request_time",
        "pickup_lat_lon": "von",
        "dropoff_lat_lon": "nach",
    }
    assert summary["snap_max_m"] < 1


@pytest.fixture
def partitioned_log(tmp_path):
    directory = tmp_path / "trips"
    for index, date in enumerate((DAY, "2025-03-15")):
        (partition := directory / f"date={date}").mkdir(parents=True)
        make_periodic_log(3).assign(request_time=["08:00", "09:00", "10:00"]).to_parquet(
            partition / f"part-{index}.parquet"
        )
        (partition / f".part-{index}.parquet.crc").write_bytes(b"crc")
    (directory / "_SUCCESS").touch()
    (directory / "_temporary").mkdir()
    make_periodic_log(5).to_parquet(directory / "_temporary/part-0.parquet")
    return directory


def test_partitioned_directory_is_one_log(tmp_path, partitioned_log):
    _, summary = init_and_check(tmp_path, partitioned_log)
    assert summary["jobs"] == 6
    assert summary["end"] == pd.Timestamp("2025-03-15 10:00")


def test_fingerprint_covers_partitions(partitioned_log):
    original = compute_fingerprint(partitioned_log)
    (partitioned_log / f"date={DAY}").rename(partitioned_log / "date=2025-03-13")
    assert compute_fingerprint(partitioned_log) != original


def test_train_and_predict_read_directories_and_pairs(tmp_path):
    log = make_periodic_log(40, every="6h").assign(user_id="ann")
    log["origin"] = [
        f"POINT ({lon} {lat})" for lon, lat in zip(log.pop("pickup_lon"), log.pop("pickup_lat"), strict=True)
    ]
    log.assign(part=np.arange(40) // 20).to_parquet(tmp_path / "log", partition_cols=["part"])
    dispatchlab.train("destination", tmp_path / "log", out=tmp_path / "model", report=False)
    assert len(dispatchlab.predict(tmp_path / "model", tmp_path / "log").table) == 40


def test_invisible_characters_do_not_distinguish_ids():
    table = pd.DataFrame({"id": ["Café A", "Café\N{NO-BREAK SPACE}A", "\N{ZERO WIDTH SPACE}Café A"]})
    assert read_table(table, ROSTER, "rides.fleet").parse_text("driver_id").tolist() == ["Café A"] * 3


def test_units_row_is_named():
    points = pd.DataFrame({"id": ["", "A"], "lon": ["deg", "10.1"], "lat": ["deg", "45.1"]})
    with pytest.raises(InputError, match="holds units"):
        dispatchlab.check(make_scenario(make_periodic_log(1), {"points": points}))


def test_saved_result_keeps_inferred_columns(tmp_path):
    log = make_pair_log(shapely.Point(-74.0, 40.7)).assign(
        request_time=pd.Timestamp("2025-03-14 12:00Z"), dest=shapely.Point(-74.0, 40.71)
    )
    roster = pd.DataFrame({"id": [1], "Art": "van", "Dienst": "07:00-09:00"})
    fleet = {"file": roster, "types": {"car": {}, "van": {"capacity": 6}}}
    result = dispatchlab.run(
        make_scenario(log, fleet=fleet, timezone="America/New_York"), out=tmp_path, report=False
    )
    rerun = dispatchlab.run(tmp_path / "scenario.yaml")
    assert result.jobs["ready_s"].tolist() == [8 * 3600]
    pd.testing.assert_frame_equal(rerun.jobs, result.jobs)
    pd.testing.assert_frame_equal(rerun.shifts, result.shifts)


def test_parts_of_different_tables_are_rejected(partitioned_log):
    make_periodic_log(1).drop(columns="pickup_lon").to_parquet(partitioned_log / f"date={DAY}/part-9.parquet")
    with pytest.raises(InputError, match=r"part-9\.parquet has a column 'pickuplon'"):
        read_positions(partitioned_log)


def test_delta_table_is_rejected(partitioned_log):
    (partitioned_log / "_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta Lake"):
        dispatchlab.check(make_scenario(partitioned_log))


def test_directory_is_not_a_map(partitioned_log):
    with pytest.raises(InputError, match="is a directory"):
        dispatchlab.check(make_scenario(make_periodic_log(1), {"file": partitioned_log}))


def test_zstandard_file_is_read(tmp_path):
    content = zstd.compress(make_periodic_log(3).to_csv(index=False).encode())
    (path := tmp_path / "trips.csv.zst").write_bytes(content)
    assert read_positions(path) == read_positions(make_periodic_log(3))
    path.write_bytes(content[:10] + b"damaged")
    with pytest.raises(InputError, match="cannot be read"):
        read_positions(path)


@pytest.mark.parametrize(
    ("columns", "row"),
    [(TRIP_LOG, "a,1741950000,10.1,45.1,10.1,45.1"), (ROSTER, "7,van,06:00,14:00"), (ROSTER, "7,van,4")],
)
def test_missing_header_is_reported(tmp_path, columns, row):
    (path := tmp_path / "table.csv").write_text(f"{row}\n{row}\n")
    with pytest.raises(InputError, match="header row is missing"):
        read_table(path, columns, "table")
    with pytest.raises(InputError, match="header row is missing"):
        dispatchlab.init(path, out=tmp_path / "scenario.yaml")


def test_init_takes_earliest_timestamp_as_request_time(tmp_path):
    log = make_periodic_log(3).rename(columns={"request_time": "begun"})
    log.insert(0, "finished", log["begun"] + pd.Timedelta(minutes=9))
    log.insert(0, "browsing", "00:04:10")
    assert init_and_check(tmp_path, log)[0].columns["request_time"] == "begun"


def test_init_takes_busiest_year_of_longer_log(tmp_path):
    log = pd.concat(
        [make_periodic_log(10, "2022-01-01 08:00", "70D"), make_periodic_log(12, "2024-03-01 08:00", "30D")]
    )
    demand, summary = init_and_check(tmp_path, log)
    assert str(demand.start) == "2024-03-01 00:00"
    assert summary["jobs"] == 12


@pytest.mark.parametrize(
    ("case", "job_count"),
    [
        ("duration-column", 6),
        ("delivery-location-headers", 3),
        ("lat-lon-in-one-cell", 3),
        ("log-over-a-year", 10),
    ],
)
def test_init_reads_ordinary_file(tmp_path, shared, case, job_count):
    demand, summary = init_and_check(tmp_path, *(shared / "cases" / case).iterdir())
    assert summary["jobs"] == job_count
    assert demand.columns["request_time"] in ("request_time", "when_it_started")
