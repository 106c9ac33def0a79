"""Logs by zone, zone files and tables of counts."""

import json
import shutil

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from scipy import stats

import dispatchlab
from dispatchlab.inputs.demand.history_logs import read_history
from dispatchlab.inputs.demand.recorded import build_recorded_demand, sample_poisson
from dispatchlab.inputs.demand.trip_log import TripLog
from dispatchlab.inputs.networks import build_network
from dispatchlab.inputs.settings import Demand, NetworkSettings
from dispatchlab.inputs.traffic.timed_trips import TimedTrips, select_calibration_rows
from dispatchlab.scenarios.fingerprints import compute_fingerprint
from dispatchlab.services.meals.settings import MealDemand
from dispatchlab.sim.random_streams import RandomStreams
from tests.support.sample_tables import (
    DAY,
    KM,
    LAT,
    LON,
    find_missing_parts,
    get_input_error,
    make_periodic_log,
    make_scenario,
    make_street_graph,
    run_log,
)

STREET = {"file": make_street_graph(), "speed_kph": 36}


def make_zones():
    """Return zones: 1 has junctions 100 and 101, 2 has 103 and 105 in two parts, and 3 is off the map."""
    ranges_km = (-0.2, 1.2), (2.8, 3.2), (4.8, 5.2), (20, 21)
    polygons = [
        shapely.box(LON - 0.002, LAT + low * KM, LON + 0.002, LAT + high * KM) for low, high in ranges_km
    ]
    fields = {"OBJECTID": [1, 2, 3, 4], "LocationID": [1, 2, 2, 3], "name": ["Dock", "Hill", "Hill", "Far"]}
    return geopandas.GeoDataFrame(fields, geometry=polygons, crs=4326)


def make_zone_log(*pairs):
    times = pd.date_range(f"{DAY} 08:00", periods=len(pairs), freq="61s")
    return pd.DataFrame(pairs, columns=["PULocationID", "DOLocationID"]).assign(pickup_time=times)


def read_demand(file, network=None, **options):
    settings = Demand(file=file, **{"zones": make_zones(), **options})
    network = network or build_network(NetworkSettings(**STREET), None)
    recorded = build_recorded_demand(TripLog.read(settings.file, settings), settings, network, 500)
    return recorded, settings, network


def draw_trips(file, replication=None, **options):
    recorded, settings, network = read_demand(file, **options)
    return recorded.draw(settings, network, RandomStreams(0, replication))


def test_rows_use_their_zones_junctions_and_most_may_be_off_the_map():
    result = run_log(
        make_zone_log(*[(1, 2)] * 80, *[(3, 1)] * 200, (1, 264), (None, 2)), STREET, zones=make_zones()
    )
    assert (set(result.jobs["origin"]), set(result.jobs["destination"])) == ({100, 101}, {103, 105})
    assert "an unknown zone: 2, a zone off the map: 200" in result.about["inputs"]["Demand"]


def test_locations_lie_within_zones_without_map():
    table = make_zone_log(*[(1, 3)] * 50)
    log = TripLog.read(table, Demand(file=table, zones=make_zones()))
    assert shapely.contains_xy(make_zones().geometry[3], log.lon[1], log.lat[1]).all()
    jobs = run_log(table, zones=make_zones(), fleet={"size": 50}, lead_in="0s").jobs
    assert jobs["origin"].nunique() > 20
    assert (jobs["dropoff_s"] - jobs["pickup_s"]).between(1880, 2125).all()


def test_row_location_is_order_independent_and_resampled_per_replication():
    table = make_zone_log(*[(1, 2)] * 60)
    assert (draw_trips(table[::-1]).destination[::-1] == draw_trips(table).destination).all()
    first, second = (draw_trips(table, replication) for replication in (1, 2))
    _, first_indices, second_indices = np.intersect1d(first.keys, second.keys, return_indices=True)
    assert (first.origin[first_indices] != second.origin[second_indices]).any()


def test_every_form_of_zones_gives_the_same_jobs(tmp_path):
    table = make_zone_log(*[(1, 2), (2, 1)] * 10)
    projected_zones = make_zones().to_crs(2263)
    directory = tmp_path / "shapes"
    directory.mkdir()
    projected_zones.to_file(directory / "zones.shp")
    shutil.make_archive(tmp_path / "nested", "zip", tmp_path, "shapes")
    make_zones().to_file(tmp_path / "zones.geojson")
    projected_zones.to_file(tmp_path / "zones.gpkg")
    (tmp_path / "feet.json").write_text(json.dumps(projected_zones.__geo_interface__))
    forms = [
        *(
            {"zones": tmp_path / name}
            for name in ("shapes", "shapes/zones.shp", "nested.zip", "zones.geojson")
        ),
        {"zones": tmp_path / "zones.gpkg"},
        {"zones": tmp_path / "feet.json", "crs": 2263},
        {"zones": projected_zones.set_crs(None, allow_override=True), "crs": 2263},
        {"zones": make_zones().set_index("LocationID")},
        {"zones": make_zones().rename(columns={"LocationID": "area"}).assign(area=["01", "02", "02", "03"])},
    ]
    expected = draw_trips(table)
    for options in forms:
        assert np.array_equal(draw_trips(table, **options)[2:4], expected[2:4])
    named = draw_trips(make_zone_log(("dock", " HILL"), ("Dock", "Hill")))
    assert set(get_street_ids(named.destination)) <= {103, 105}


def get_street_ids(nodes):
    return build_network(NetworkSettings(**STREET), None).node_ids[nodes]


def test_invalid_zones_are_rejected_with_remedy(tmp_path):
    table = make_zone_log((1, 2), (2, 1))
    ambiguous_zones = make_zones().rename(columns={"LocationID": "old"}).assign(new=[2, 1, 3, 4])
    (tmp_path / "zones.geojson").write_text("{")
    for options, parts in [
        ({}, ["PULocationID", "rides.demand.zones"]),
        ({"zones": ambiguous_zones}, ["'old'", "'new'", "rides.demand.zone_id"]),
        ({"zones": ambiguous_zones, "zone_id": "olde"}, ["Did you mean 'old'"]),
        ({"zones": make_zones()[["name", "geometry"]]}, ["none of the fields name"]),
        ({"zones": make_zones().to_crs(2263).set_crs(None, allow_override=True)}, ["rides.demand.crs"]),
        ({"zones": table}, ["no polygons"]),
        ({"zones": tmp_path}, ["cannot be read as zones"]),
    ]:
        assert not find_missing_parts(get_input_error(table, STREET, **options), *parts)
    assert len(run_log(table, STREET, zones=ambiguous_zones, zone_id="OLD").jobs) == 2
    assert "a zone off the map" in get_input_error(make_zone_log((3, 1)), STREET, zones=make_zones())


def test_shapefiles_hash_covers_its_side_files(tmp_path):
    hashes = set()
    for version in (
        make_zones(),
        make_zones().assign(LocationID=7),
        make_zones().set_crs(4269, allow_override=True),
    ):
        version.to_file(tmp_path / "zones.shp")
        hashes |= {compute_fingerprint(tmp_path / "zones.shp"), compute_fingerprint(version)}
    assert len(hashes) == 6


def test_zones_given_in_memory_are_saved_with_the_result(tmp_path):
    values = make_scenario(make_zone_log(*[(1, 2)] * 9), STREET, zones=make_zones().to_crs(2263))
    first = dispatchlab.run(values, out=tmp_path, report=False)
    pd.testing.assert_frame_equal(dispatchlab.run(tmp_path / "scenario.yaml").jobs, first.jobs)


def make_count_table(starts=("07:00", "07:15", "07:45"), trips=(40, 0.5, 200), **columns):
    return pd.DataFrame({"start": starts, "origin": 1, "destination": 2, "trips": trips, **columns})


def count_per_quarter_hour(trips):
    return np.bincount((trips.ready_s // 900).astype(int) - 28, minlength=4).tolist()


def test_run_rounds_each_count_and_spreads_it_over_its_slot():
    trips = draw_trips(make_count_table())
    assert count_per_quarter_hour(trips) in ([40, 0, 0, 200], [40, 1, 0, 200])
    assert stats.kstest(trips.ready_s[-200:], stats.uniform(27_900, 900).cdf).pvalue > 0.01
    assert len(set(trips.ids)) == len(trips.ids)
    assert read_demand(make_count_table())[0].span.window[1:3] == (25_200, 28_800)


def test_replications_of_counts_are_poisson():
    recorded, settings, network = read_demand(make_count_table())
    drawn = np.array(
        [
            count_per_quarter_hour(recorded.draw(settings, network, RandomStreams(0, day)))
            for day in range(200)
        ]
    )
    assert drawn.mean(axis=0) == pytest.approx([40, 0.5, 0, 200], rel=0.03, abs=0.15)
    assert drawn.var(axis=0) == pytest.approx([40, 0.5, 0, 200], rel=0.3)


def test_poisson_counts_are_the_exact_quantiles():
    rng = np.random.default_rng(0)
    quantiles = np.append(rng.random(5000), [1e-12, 1 - 1e-9] * 500)
    mean = 10 ** rng.uniform(-3, 5, len(quantiles))
    assert (sample_poisson(quantiles, mean) == stats.poisson.ppf(quantiles, mean)).all()


@pytest.mark.parametrize("replication", [None, 3])
def test_smaller_scale_or_window_of_counts_is_a_subset(replication):
    def draw_requests(**options):
        trips = draw_trips(make_count_table(), replication, **options)
        return set(zip(trips.ids % 3, trips.ready_s, trips.origin, trips.destination, strict=True))

    assert draw_requests(scale=0.3) < draw_requests() < draw_requests(scale=2)
    cut = draw_requests(start="07:05", end="07:50", lead_in="0s")
    assert cut == {trip for trip in draw_requests() if 25_500 <= trip[1] < 28_200}


@pytest.mark.parametrize(
    ("table", "keys", "hours"),
    [
        (make_count_table([7, 8, 10]).rename(columns={"start": "Hour"}), {}, (7, 11)),
        (make_count_table(["06:00", "10:00", "19:00"], end=["10:00", "19:00", "00:00"]), {}, (6, 24)),
        (make_count_table(["07:00"], [90]), {"slot": "2h"}, (7, 9)),
        (make_count_table().drop(columns="start"), {"start": "16:00", "end": "19:00"}, (16, 19)),
        (make_count_table(), {"start": f"{DAY} 07:00", "timezone": "Europe/Paris"}, (7, 8)),
    ],
)
def test_slot_formats_are_parsed(table, keys, hours):
    ready_h = draw_trips(table, **keys).ready_s / 3600
    assert len(ready_h) == pytest.approx(table["trips"].sum(), abs=0.5)
    assert hours[0] <= ready_h.min() < hours[0] + 0.5 and hours[1] - 0.5 < ready_h.max() < hours[1]


@pytest.mark.parametrize(
    ("table", "part"),
    [
        (make_count_table(["06:00", "10:00", "19:00"]), "rides.demand.slot"),
        (make_count_table([0, 1, 2]), "07:15"),
        (make_count_table().drop(columns="start"), "rides.demand.start"),
        (make_count_table(trips=[-1, "many", 2]), "no readable count"),
        (make_count_table(trips=None), "No row has any trips"),
        (make_count_table(trips=1e12), "20,000,000"),
    ],
)
def test_invalid_counts_are_rejected(table, part):
    assert part in get_input_error(table, STREET, zones=make_zones())


def test_log_with_columns_named_like_a_table_of_counts_is_still_a_log():
    assert len(draw_trips(make_zone_log(*[(1, 2)] * 5).assign(hour=8, count=30)).ids) == 5
    assert len(run_log(make_periodic_log(5, every="1h").assign(order_id=range(5), count=30)).jobs) == 5


def test_store_has_fixed_node_in_its_zone():
    orders = (
        make_zone_log(*[(1, 2)] * 30).rename(columns={"pickup_time": "order_time"}).assign(store_id="Wok")
    )
    settings = MealDemand(file=orders, zones=make_zones())
    network = build_network(NetworkSettings(**STREET), [])
    recorded = build_recorded_demand(TripLog.read(orders, settings), settings, network, 500)
    origins = [recorded.draw(settings, network, RandomStreams(0, day)).origin for day in (None, 1, 2)]
    assert len(set(np.concatenate(origins))) == 1


def test_counts_serve_as_history_and_with_coordinates():
    recorded, settings, network = read_demand(
        make_zone_log((1, 2)), history=make_count_table(trips=[4, 0, 30])
    )
    history = read_history(settings, recorded.span, network, 500)[0]
    assert [len(history.get_origins(start_s, start_s + 900)) for start_s in (25_200, 26_100, 27_900)] == [
        4,
        0,
        30,
    ]
    coordinates = {"from_lon": LON, "from_lat": LAT, "to_lon": LON, "to_lat": LAT + 2 * KM}
    assert (
        len(
            run_log(
                make_count_table(trips=3, **coordinates).drop(columns=["origin", "destination"]), STREET
            ).jobs
        )
        == 9
    )


@pytest.fixture
def new_york(shared):
    network = build_network(NetworkSettings(file=shared / "data/maps/manhattan.graphml"), None)
    return shared / "data/nyc", network


def test_tlc_files_need_only_their_zones(new_york):
    directory, network = new_york
    green = read_demand(directory / "green-2024-01.parquet", network, zones=directory / "zones")[0]
    table = pd.read_parquet(directory / "green-2024-01.parquet")
    boroughs = geopandas.read_file(directory / "zones")
    table = table.drop_duplicates(
        ["lpep_pickup_datetime", "lpep_dropoff_datetime", "PULocationID", "DOLocationID"]
    )
    island = boroughs.query("borough == 'Manhattan' and zone not in ('Marble Hill', 'Randalls Island')")
    within = table[["PULocationID", "DOLocationID"]].isin(set(island["LocationID"])).all(axis=1).sum()
    assert (len(green.rows.ids), sum(green.skipped.values())) == (within, len(table) - within)
    assert green.span.midnight == pd.Timestamp("2024-01-01")
    trips = draw_trips(
        directory / "weekday-od.parquet", network=network, zones=directory / "zones", scale=0.1
    )
    total = pd.read_parquet(directory / "weekday-od.parquet")["trips"].sum()
    assert len(trips.ids) == pytest.approx(total / 10, rel=0.01)


def test_speeds_fitted_by_zone_match_those_fitted_by_coordinates(new_york):
    directory, network = new_york
    exact = read_demand(directory / "yellow-2015-01-15-sample.csv", network, zones=None)[0]
    polygons = geopandas.read_file(directory / "zones").to_crs(4326)
    table = pd.DataFrame({"pickup_time": exact.pickup_s, "dropoff_time": exact.dropoff_s})
    for end, lon, lat in zip(("pickup", "dropoff"), exact.lon, exact.lat, strict=True):
        points = geopandas.GeoDataFrame(geometry=shapely.points(lon, lat), crs=4326)
        table[f"{end}_zone"] = points.sjoin(polygons).groupby(level=0)["LocationID"].first()

    def compute_pace(demand):
        rows = demand.rows
        duration_s = demand.dropoff_s - demand.pickup_s
        trips = TimedTrips(rows.keys, rows.origin, rows.destination, demand.pickup_s, duration_s)
        trips = trips.take(select_calibration_rows(trips, network))
        return trips.duration_s.sum() / network.get_base_time_s(trips.origin, trips.destination).sum()

    assert compute_pace(read_demand(table, network, zones=polygons)[0]) == pytest.approx(
        compute_pace(exact), rel=0.02
    )


def test_geojson_feature_id_is_zone_id_but_index_is_not(tmp_path):
    shapes = make_zones().geometry
    path = tmp_path / "zones.geojson"

    def write_features(*members):
        features = [
            {
                "type": "Feature",
                "properties": {},
                "geometry": shapely.geometry.mapping(shapes[index]),
                **extra_members,
            }
            for index, extra_members in enumerate(members)
        ]
        path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))

    write_features({"id": 1}, {"id": 0})
    jobs = run_log(make_zone_log((0, 1)), STREET, zones=path).jobs
    assert jobs["origin"][0] == 103
    write_features({}, {})
    assert "none of the fields" in get_input_error(make_zone_log((0, 1)), STREET, zones=path)
