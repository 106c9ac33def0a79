"""init, check, the JSON Schema and export."""

import json
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML
from typer.testing import CliRunner

import dispatchlab
from dispatchlab import InputError
from dispatchlab.cli import app
from dispatchlab.scenarios.json_schema import format_schema
from dispatchlab.scenarios.scenario_file import ScenarioFile
from tests.support import simulation_factory
from tests.support.city_scenario import build_city_scenario

ROOT = Path(__file__).parents[2]
TRIPS = simulation_factory.generate_random_trips(0, 300, 100)


def init_scenario(tmp_path, *files, **options):
    path = dispatchlab.init(*files, out=tmp_path / "scenario.yaml", **options)
    return path, ScenarioFile.open(path).validate()


def test_initial_fleet_serves_log_and_half_of_it_does_not(tmp_path):
    sizes = np.where(np.arange(300) % 10, 1, 6)
    path, scenario = init_scenario(
        tmp_path,
        simulation_factory.build_trip_log(TRIPS, passenger_count=sizes),
        simulation_factory.build_grid_graph(),
    )
    assert dispatchlab.run(path).metrics["rides"]["served_share"] >= 0.95
    halved = dispatchlab.run(path, overrides={"rides.fleet.size": scenario.rides.fleet.size // 2})
    assert halved.metrics["rides"]["served_share"] < 0.95
    assert scenario.rides.fleet.types["van"].capacity == 6
    assert json.loads((tmp_path / "scenario.schema.json").read_text()) == dispatchlab.schema()


def test_unknown_headers_are_inferred_from_values_and_escaped(tmp_path):
    headers = ["Anruf", "Von: B #1", "no", "Nach\nB", "1e3"]
    log = simulation_factory.build_trip_log(TRIPS)[
        ["request_time", "pickup_lat", "pickup_lon", "dropoff_lat", "dropoff_lon"]
    ]
    log.set_axis(headers, axis=1).assign(**{"x\nseed: 7": 1}).to_parquet(tmp_path / "my log #2.parquet")
    path, scenario = init_scenario(
        tmp_path, tmp_path / "my log #2.parquet", simulation_factory.build_grid_graph()
    )
    assert scenario.rides.demand.columns == dict(zip(log.columns, headers, strict=True))
    assert scenario.seed == 0
    assert path.read_text().count("Guessed from its values") == 5


@pytest.mark.parametrize(
    ("columns", "service"),
    [
        ({"VendorID": 1, "store_and_fwd_flag": "N", "minutes_to_reach": 1, "sample_weight": 1}, "rides"),
        ({"Restaurant": "a"}, "meals"),
        ({"weight_t": 3}, "freight"),
    ],
)
def test_service_is_inferred_from_headers(tmp_path, columns, service):
    path, scenario = init_scenario(tmp_path, simulation_factory.build_trip_log(TRIPS[:60], **columns))
    assert scenario.services == [service]
    assert dispatchlab.run(path).metrics[service]["served_share"] > 0.9


def test_long_log_is_limited_to_busiest_day(tmp_path):
    days = [
        simulation_factory.generate_random_trips(day, count, 100, 80_000) + np.array([day * 86400, 0, 0])
        for day, count in enumerate((300, 600, 200, 100))
    ]
    path, _ = init_scenario(tmp_path, simulation_factory.build_trip_log(np.concatenate(days)))
    assert dispatchlab.check(path).demand["jobs"].tolist() == [600]


def test_init_does_not_overwrite_and_errors_name_its_options(tmp_path):
    path, _ = init_scenario(tmp_path, simulation_factory.build_trip_log(TRIPS))
    with pytest.raises(InputError, match="will not be replaced"):
        dispatchlab.init(simulation_factory.build_trip_log(TRIPS), out=path)
    with pytest.raises(InputError, match="Name it in --columns"):
        dispatchlab.init(pd.DataFrame({"time": ["08:00"], "a": [1.5]}), out=tmp_path / "other.yaml")
    result = CliRunner().invoke(app, ["init", "--out", str(tmp_path / "other.yaml")])
    assert (result.exit_code, "needs a log" in result.output) == (2, True)


def test_check_counts_rows_and_measures_snaps(monkeypatch):
    log = simulation_factory.build_trip_log(
        [(0, 1, 2), (60, 2, 3), (120, 3, 4), (180, 4, 5)], party_size=[1, 9, 1, 1]
    )
    log.loc[0, "pickup_lat"] += 0.001
    log.loc[3, ["pickup_lon", "pickup_lat"]] = 0
    monkeypatch.setattr("dispatchlab.sim.simulation.Simulation.run", None)
    result = dispatchlab.check(
        simulation_factory.build_ride_scenario(simulation_factory.build_line_graph(), log, [0])
    )
    row = result.demand.iloc[0]
    assert row[["rows_kept", "rows_skipped", "jobs", "too_large"]].tolist() == [3, 1, 3, 1]
    assert row[["snap_p50_m", "snap_max_m"]].tolist() == pytest.approx([0, 111.2], abs=0.1)
    assert (row["start"], row["end"]) == (
        simulation_factory.to_timestamp(0),
        simulation_factory.to_timestamp(3600),
    )
    assert result.skipped.to_numpy().tolist() == [["rides", "coordinates of zero", 1]]


def test_check_reads_every_variant():
    with pytest.raises(InputError, match=r"variant 'b'.*Did you mean 'size'"):
        dispatchlab.check(build_city_scenario(a={}, b={"rides.fleet.sise": 3}))


def test_check_rejects_predictor_that_run_rejects():
    with pytest.raises(InputError, match="does not say who rides"):
        dispatchlab.check(build_city_scenario(), overrides={"predictors.destination": "bayes"})


def test_zipped_log_with_count_column_is_read_as_trips(tmp_path):
    simulation_factory.build_trip_log(TRIPS, count=3, hour=0).to_csv(tmp_path / "trips.csv.zip", index=False)
    assert dispatchlab.check(init_scenario(tmp_path, tmp_path / "trips.csv.zip")[0]).demand[
        "jobs"
    ].tolist() == [300]


def test_published_schema_is_current():
    assert (ROOT / "docs/scenario.schema.json").read_text() == format_schema(), "Run: dispatchlab schema"


def test_schema_accepts_bundled_and_saved_scenarios(tmp_path, shared):
    Draft202012Validator.check_schema(schema := dispatchlab.schema())
    dispatchlab.run("demo", out=tmp_path, report=False)
    directories = ROOT / "dispatchlab/scenarios/builtin", ROOT / "examples", tmp_path
    shared_names = "fleetpy-day", "green-week", "grubhub", "huawei", "manhattan-ab", "manhattan-day"
    for file in (
        *(file for directory in directories for file in directory.glob("*.yaml")),
        *(shared / f"scenarios/{name}.yaml" for name in shared_names),
    ):
        Draft202012Validator(schema).validate(ScenarioFile.open(file).values)


@pytest.mark.parametrize(
    "change",
    [
        "rides.fleet.sise: 3",
        "rides.fleet.size: -1",
        "rides.riders.max_wait: 7",
        "rides.policy: {name: pool, lookahead: 1s}",
        "rides.policy: pol",
        "traffic: 3",
    ],
)
def test_schema_and_reader_reject_same_settings(change):
    file = ScenarioFile.open(build_city_scenario()).apply_overrides(YAML(typ="safe").load(change))
    assert not Draft202012Validator(dispatchlab.schema()).is_valid(file.values)
    with pytest.raises(InputError):
        file.validate()


def test_exported_routes_follow_road_geometry(tmp_path):
    dispatchlab.run(
        simulation_factory.build_ride_scenario(simulation_factory.build_ring_graph(4), [(0, 2, 1)], [1]),
        out=tmp_path,
        report=False,
    )
    routes = json.loads(dispatchlab.export(tmp_path)[0].read_text())["features"]
    assert [route["properties"]["load"] for route in routes] == [0, 1]
    assert routes[1]["geometry"]["coordinates"] == [
        list(simulation_factory.get_node_position(node)) for node in (2, 3, 0, 1)
    ]


def test_exported_areas_contain_their_counted_jobs(tmp_path):
    run = dispatchlab.run(build_city_scenario(), out=tmp_path / "run", report=False)
    routes, areas = map(
        geopandas.read_file, dispatchlab.export(run.folder, out=tmp_path / "gis", vehicles=[3])
    )
    assert len(routes) == (run.legs["vehicle_id"] == 3).sum()
    pickups = shapely.points(run.jobs.loc[run.jobs["measured"], ["pickup_lon", "pickup_lat"]])
    assert len(areas) == 4
    assert [area.contains(pickups).sum() for area in areas.geometry] == pytest.approx(
        areas["jobs"].tolist(), abs=2
    )
    with pytest.raises(InputError, match="no vehicle '99'"):
        dispatchlab.export(run.folder, vehicles=[99])


def test_exported_comparison_areas_include_differences(tmp_path):
    study = dispatchlab.compare(
        build_city_scenario(a={}, b={"rides.policy": "pool"}),
        replications=2,
        workers=1,
        out=tmp_path,
        report=False,
    )
    areas = geopandas.read_file(dispatchlab.export(tmp_path)[0])
    expected = study.by_area.query("metric == 'rides.served_share'")["difference"]
    assert areas["b: rides.served_share difference"].tolist() == pytest.approx(expected.tolist())
