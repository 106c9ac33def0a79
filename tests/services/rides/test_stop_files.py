"""Reading tables of stops and service areas."""

import json
import zipfile

import geopandas
import pandas as pd
import pytest
import shapely

import dispatchlab
from dispatchlab import InputError
from dispatchlab.io.stop_table import read_stop_points
from tests.support.scenario_factory import make_log, make_scenario

GTFS_STOPS = """\ufeffstop_id,stop_name,stop_lat,stop_lon,location_type
A,"Main St, north",40.001,-30.001,0
B,Station,40.002,-30.002,1
C,Pathway,,,3
D,Platform,40.003,-30.003,
"""
WEST = shapely.box(-31, 39, -29.996, 41)


@pytest.mark.parametrize("name", ["feed/stops.txt", "feed", "feed.zip"])
def test_gtfs_feed_gives_only_platforms(name, tmp_path):
    (tmp_path / "feed").mkdir()
    (tmp_path / "feed/stops.txt").write_text(GTFS_STOPS, encoding="utf-8")
    with zipfile.ZipFile(tmp_path / "feed.zip", "w") as archive:
        archive.writestr("gtfs/agency.txt", "agency_name\nBus\n")
        archive.writestr("gtfs/stops.txt", GTFS_STOPS)
    lon, lat = read_stop_points(tmp_path / name, "stops")
    assert (lon.tolist(), lat.tolist()) == ([-30.001, -30.003], [40.001, 40.003])


@pytest.mark.parametrize("network", [{"city": {"size_km": 3}}, {}])
@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"lon": [40.0], "lat": [-30.0]}, "not swapped"),
        ({"lon": [-30.0, None], "lat": [40.0, 40.0]}, "lon is empty"),
        ({"name": ["A"]}, "no column for 'lon'"),
    ],
)
def test_invalid_stop_table_is_refused(columns, message, network):
    overrides = {"network": network, "rides.demand": {"file": make_log()}}
    with pytest.raises(InputError, match=message):
        dispatchlab.check(
            make_scenario("rides", overrides | {"rides.stops.file": pd.DataFrame(columns)}).values
        )


def run_in_area(area, log=None):
    demand = {"rides.demand": {"file": log, "lead_in": "0s"}} if log is not None else {}
    return dispatchlab.run(make_scenario("rides", demand | {"rides.service_area": area}).values)


@pytest.mark.parametrize("name", ["bare.geojson", "projected.gpkg"])
def test_requests_outside_area_are_counted_apart(name, tmp_path):
    (tmp_path / "bare.geojson").write_text(json.dumps(shapely.geometry.mapping(WEST)))
    geopandas.GeoSeries([WEST], crs=4326).to_crs(3857).to_file(tmp_path / "projected.gpkg")
    log = make_log()
    is_inside = (log[["pickup_lon", "dropoff_lon"]] < -29.996).all(axis=1)
    run = run_in_area(tmp_path / name, log)
    assert sorted(run.jobs["job_id"]) == log.index[is_inside].tolist()
    assert run.metrics["rides"]["outside_area_requests"] == (~is_inside).sum() > 0


def test_outside_requests_are_counted_by_day():
    log = pd.concat([make_log(), make_log(1, "2025-03-06")])
    run = run_in_area(geopandas.GeoDataFrame(geometry=[WEST], crs=4326), log)
    assert (run.by_day["jobs"] + run.by_day["outside_area_requests"]).tolist() == [30, 0, 30]


def test_generated_requests_are_filtered_by_junction():
    run = run_in_area(geopandas.GeoDataFrame(geometry=[WEST], crs=4326))
    assert run.jobs[["pickup_lon", "dropoff_lon"]].max(axis=None) <= -29.996
    assert run.metrics["rides"]["jobs"] + run.metrics["rides"]["outside_area_requests"] == 50


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (None, "no readable geometry"),
        (shapely.Point(-30, 40), "no polygons"),
        (shapely.box(39, -31, 41, -29), "no part"),
    ],
)
def test_invalid_area_is_refused(shape, message):
    with pytest.raises(InputError, match=message):
        run_in_area(geopandas.GeoDataFrame(geometry=[shape], crs=4326))
