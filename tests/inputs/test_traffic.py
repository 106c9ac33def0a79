"""The true traffic: weather, incidents, noise and calibration to a log."""

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab import InputError
from dispatchlab.scenarios.runner import create_builder
from dispatchlab.scenarios.scenario_file import ScenarioFile
from tests.support import eta_grid, simulation_factory
from tests.support.city_scenario import build_city_scenario

NO_NOISE = {"congestion": 0, "drivers": 0, "junctions": 0}


def simulate_ride_times_s(trips, traffic, **overrides):
    """Return the ride times of `trips` under `traffic` and `overrides`, with a car at each origin."""
    run = simulation_factory.run_ride_scenario(
        simulation_factory.build_line_graph(),
        trips,
        [trip[1] for trip in trips],
        overrides={"traffic": traffic, **overrides},
    )
    return (run.jobs["dropoff_s"] - run.jobs["pickup_s"]).tolist()


def test_traffic_is_enabled_by_default_and_causes_broken_promises():
    default, no_traffic = (
        dispatchlab.run(build_city_scenario(), overrides=overrides).metrics["rides"]
        for overrides in ({}, {"traffic": "none"})
    )
    assert default["broken_promises"] > 0 == no_traffic["broken_promises"]
    assert default["quote_error_mean_s"] > 10 > no_traffic["quote_error_mean_s"] == 0
    assert default["on_time_share"] == pytest.approx(
        (default["delivered"] - default["broken_promises"]) / default["jobs"]
    )
    assert default["detour_mean_s"] == 0  # A delay from traffic is not a detour.


def test_weather_slows_all_roads_during_its_interval():
    weather = [
        {"start": "00:10", "end": "00:30", "slowdown": 1.5},
        {"kind": "snow", "start": "00:40", "end": "00:50"},
    ]
    times_s = simulate_ride_times_s(
        [(0, 0, 2), (700, 3, 5), (1900, 6, 8), (2400, 9, 7)], NO_NOISE | {"weather": weather}
    )
    assert times_s == pytest.approx([200, 300, 200, 280])


def test_incident_slows_only_adjacent_roads():
    lon, lat = simulation_factory.get_node_position(2)
    incident = {"lon": lon, "lat": lat, "start": "00:00", "end": "00:20"}
    times_s = simulate_ride_times_s(
        [(0, 0, 4), (0, 5, 9), (1500, 1, 3)], NO_NOISE | {"incidents": [incident]}
    )
    assert times_s == pytest.approx([100 + 300 + 300 + 100, 400, 200])


@pytest.mark.parametrize(
    ("traffic", "message"),
    [
        ({"weather": [{"start": "14:00", "end": "15:00"}]}, "no time within the run"),
        ({"incidents": [{"lon": 20, "lat": 10, "start": "00:00", "end": "01:00"}]}, "not swapped"),
        ({"drivers": 5}, r"traffic\.drivers"),
        ({"log": eta_grid.simulate_trip_log(30)}, "both 'network' and 'traffic.log'"),
    ],
)
def test_invalid_traffic_is_rejected(traffic, message):
    with pytest.raises(InputError, match=message):
        simulate_ride_times_s([(0, 0, 2)], traffic)


@pytest.mark.parametrize("noise", ["congestion", "drivers", "junctions"])
def test_noise_varies_times_and_preserves_mean(noise):
    trips = simulation_factory.generate_random_trips(0, 1500, 100)
    overrides = {"traffic": NO_NOISE | {noise: 0.3}, "rides.fleet": {"size": 600}}
    noisy, noiseless = (
        simulation_factory.run_ride_scenario(
            simulation_factory.build_grid_graph(), trips, [0], overrides=overrides | noise_overrides
        ).jobs["direct_s"]
        for noise_overrides in ({}, {"traffic": NO_NOISE})
    )
    assert noisy.sum() / noiseless.sum() == pytest.approx(1, abs=0.04)
    assert (noisy / noiseless).std() > 0.05


def test_congestion_is_correlated_in_space_and_time():
    builder = create_builder(ScenarioFile.open("demo").validate())
    traffic = builder.build_inputs().traffic
    network = builder.network
    noiseless = (
        create_builder(ScenarioFile.open("demo").apply_overrides({"traffic.congestion": 0}).validate())
        .build_inputs()
        .traffic
    )
    edges = np.arange(0, len(traffic.links), 20)
    log_congestion = np.log(traffic.field / noiseless.field)[:, traffic.links["group"][edges]]
    points = network.points[network.streets.roads["tail"][edges]]
    distance_m = np.linalg.norm(points[:, None] - points, axis=2)
    correlation = np.corrcoef(log_congestion.T)
    assert log_congestion.std() == pytest.approx(0.15, rel=0.1)
    assert correlation[distance_m < 500].mean() > 0.7 > 0.1 > abs(correlation[distance_m > 3000].mean())
    assert (
        np.corrcoef(log_congestion[1:].ravel(), log_congestion[:-1].ravel())[0, 1]
        > 0.7
        > 0.1
        > abs(np.corrcoef(log_congestion[24:].ravel(), log_congestion[:-24].ravel())[0, 1])
    )


def test_variants_share_the_traffic_and_replications_do_not():
    builders = [
        create_builder(ScenarioFile.open(build_city_scenario()).apply_overrides(overrides).validate())
        for overrides in ({}, {"rides.fleet.size": 40, "rides.policy": "pool"})
    ]
    first = builders[0].build_inputs(1).traffic
    variant = builders[1].build_inputs(1).traffic
    other_day = builders[0].build_inputs(2).traffic
    assert np.array_equal(first.field, variant.field)
    assert np.array_equal(first.draws, variant.draws[: len(first.draws)])
    assert not np.array_equal(first.field, other_day.field)


def test_weekday_has_a_rush_hour_and_the_weekend_has_none():
    def get_mean_speed_kph(day, start):
        demand = {"generate": {"requests": 300}, "start": f"{start:02}:00", "end": f"{start + 1:02}:00"}
        overrides = {"rides.demand": demand, "rides.fleet.size": 80, "traffic": NO_NOISE | {"day": day}}
        return dispatchlab.run(build_city_scenario(), overrides=overrides).metrics["rides"]["mean_speed_kph"]

    assert get_mean_speed_kph("weekday", 8) < 0.8 * min(
        get_mean_speed_kph("weekday", 3), get_mean_speed_kph("weekend", 8)
    )


def run_fitted(log, **overrides):
    rides = {"demand": {"file": log}, "fleet": {"size": 1}}
    return create_builder(
        ScenarioFile.open({"network": {"file": eta_grid.get_graph()}, "rides": rides})
        .apply_overrides(overrides)
        .validate()
    )


def test_calibration_recovers_road_and_hour_slowdowns():
    builder = run_fitted(eta_grid.simulate_trip_log(4000), traffic=NO_NOISE)
    traffic = builder.build_inputs().traffic
    network = builder.network
    for hour, factor in ((8, 1.5), (10, 1)):
        base_s = network.get_base_time_s(network.streets.roads["tail"], network.streets.roads["head"])
        slowdown = traffic.links["slowdown"] * traffic.field[12 * hour + 3, traffic.links["group"]]
        ratio = base_s * network.router.pace[hour] * slowdown / (factor * eta_grid.get_true_times_s())
        assert np.median(abs(ratio - 1)) < 0.07


@pytest.mark.parametrize("noise", [0.1, 0.3])
def test_calibration_recovers_noise_level(noise):
    trip_times = dispatchlab.run(
        {
            "network": {"file": eta_grid.get_graph()},
            "rides": {
                "demand": {"file": eta_grid.simulate_trip_log(3000, noise=noise)},
                "fleet": {"size": 0},
            },
        }
    ).trip_times
    assert 500 < len(trip_times) < 700
    assert np.log(trip_times["simulated_s"] / trip_times["recorded_s"]).std() == pytest.approx(
        noise * 2**0.5, rel=0.25
    )


def test_held_out_trips_do_not_affect_fit():
    log = eta_grid.simulate_trip_log(1000)
    first = run_fitted(log)
    rows = first.data.demand.rows
    held_out_ids = rows.ids[np.isin(rows.keys, first.data.speeds.held_out.trips.keys)]
    log.loc[held_out_ids, "dropoff_time"] += pd.Timedelta("1min")
    assert np.array_equal(run_fitted(log).traffic.model.slowdown, first.traffic.model.slowdown)


def test_another_log_can_calibrate_generated_demand():
    builder = run_fitted(
        None,
        **{"rides.demand": {"generate": {"requests": 10}}, "traffic.log": eta_grid.simulate_trip_log(1500)},
    )
    assert builder.network.router.pace[8] / builder.network.router.pace[10] == pytest.approx(1.45, abs=0.12)


@pytest.mark.parametrize("name", ["2015-01-01-18h", "2013-03-01-morning", "2015-01-15-sample"])
def test_held_out_new_york_trips_match_recorded_durations(shared, name):
    rides = {"demand": {"file": shared / f"data/nyc/yellow-{name}.csv"}, "fleet": {"size": 0}}
    run = dispatchlab.run({"network": {"file": shared / "data/maps/manhattan.graphml"}, "rides": rides})
    median, p90 = (
        run.trip_times["simulated_s"].quantile(level) / run.trip_times["recorded_s"].quantile(level)
        for level in (0.5, 0.9)
    )
    assert (median, p90) == (pytest.approx(1, abs=0.05), pytest.approx(1, abs=0.1))


def test_gps_traces_can_calibrate_the_traffic(shared, tmp_path):
    rides = {"demand": {"generate": {"requests": 50}, "timezone": "Europe/Lisbon"}, "fleet": {"size": 5}}
    scenario = {
        "network": {"file": shared / "data/maps/porto.osm"},
        "traffic": {"log": shared / "data/porto/gps-trips.csv"},
    }
    trip_times = dispatchlab.run(scenario | {"rides": rides}, out=tmp_path).trip_times
    assert trip_times["simulated_s"].median() == pytest.approx(trip_times["recorded_s"].median(), rel=0.15)
    assert "Can the travel times be trusted?" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_undated_weather_recurs_daily_across_midnight():
    weather = [{"start": "23:00", "end": "00:20", "slowdown": 2}]
    assert simulate_ride_times_s([(0, 0, 2), (1200, 3, 5)], NO_NOISE | {"weather": weather}) == pytest.approx(
        [400, 200]
    )


@pytest.mark.parametrize("kind", ["car", "bicycle", "foot"])
def test_courier_durations_match_log_for_each_vehicle_type(kind):
    log = eta_grid.simulate_trip_log(400).query("pickup_lon != dropoff_lon").assign(vehicle_type=kind)
    recorded_s = (log["dropoff_time"] - log["pickup_time"]).dt.total_seconds() - 240
    customers = {"max_click_to_door": "none"}
    meals = {"demand": {"file": log}, "fleet": {"size": 200, "types": {kind: {}}}, "customers": customers}
    run = dispatchlab.run({"network": {"file": eta_grid.get_graph()}, "meals": meals, "traffic": "none"})
    assert run.jobs.loc[run.jobs["measured"], "direct_s"].mean() == pytest.approx(recorded_s.mean(), rel=0.08)


def test_traffic_log_error_names_existing_key():
    log = (
        eta_grid.simulate_trip_log(50)
        .drop(columns="dropoff_time")
        .assign(pickup_time=1_741_000_000, duration_s=300)
    )
    with pytest.raises(InputError, match=r"rides\.demand\.timezone"):
        run_fitted(eta_grid.simulate_trip_log(50), **{"traffic.log": log})


def test_long_drive_with_no_map_is_slowed_only_for_the_time_that_weather_lasts():
    ends = {"pickup_lon": 10.0, "pickup_lat": 45.0, "dropoff_lon": 10.0, "dropoff_lat": 46.295}  # 144 km.
    scenario = {
        "network": {"speed_kph": 36},
        "traffic": NO_NOISE | {"weather": [{"start": "08:00", "end": "08:20", "slowdown": 2}]},
        "rides": {
            "demand": {"file": pd.DataFrame([{"request_time": "08:00", **ends}])},
            "fleet": {"size": 1},
        },
    }
    assert dispatchlab.run(scenario).jobs["direct_s"].tolist() == pytest.approx([4 * 3600 + 1200], rel=0.001)
