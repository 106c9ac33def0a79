"""Speeds fitted to a log, against logs whose true speeds are known."""

import numpy as np
import pandas as pd
import pytest

import dispatchlab
from dispatchlab.roads.geometry import compute_distance_m, convert_to_cartesian
from dispatchlab.scenarios.runner import create_builder
from dispatchlab.scenarios.scenario_file import ScenarioFile

MONDAY = pd.Timestamp("2025-03-03")


def make_log(row_count, get_duration_s, hours=(8, 9), day_offsets=(0,), seed=0):
    """Return `row_count` simulated trips. `get_duration_s` takes their lengths in metres and start times."""
    generator = np.random.default_rng(seed)
    lon, lat = generator.uniform(0, 0.08, (2, 2, row_count)) + np.array([10, 45])[:, None, None]
    start_s = 86400 * generator.choice(day_offsets, row_count) + 3600 * generator.uniform(*hours, row_count)
    start = pd.Series(MONDAY + pd.to_timedelta(start_s.round(), unit="s"))
    length_m = compute_distance_m(convert_to_cartesian(lon[0], lat[0]), convert_to_cartesian(lon[1], lat[1]))
    duration = pd.to_timedelta(np.round(get_duration_s(length_m, start)), unit="s")
    ends = {"pickup_lon": lon[0], "pickup_lat": lat[0], "dropoff_lon": lon[1], "dropoff_lat": lat[1]}
    return pd.DataFrame({"pickup_time": start, "dropoff_time": start + duration, **ends})


def get_duration_at_5_mps(length_m, _):
    return length_m / 5


def read_scenario(log, service="rides", **overrides):
    scenario = {"traffic": "none", service: {"demand": {"file": log}, "fleet": {"size": 1}}}
    return create_builder(ScenarioFile.open(scenario).apply_overrides(overrides).validate())


def get_planned_speed_mps(builder, depart_s=None):
    """Return the speed of the first vehicle of `builder` over its trips, departing at `depart_s` if given."""
    inputs = builder.build_inputs()
    jobs = inputs.jobs[inputs.jobs["ready_s"] >= inputs.window.start_s]
    depart_s = jobs["ready_s"] if depart_s is None else depart_s
    arrive_s = builder.network.compute_arrival_s(depart_s, jobs["direct_base_s"] * inputs.fleet.slowness[0])
    return jobs["direct_m"].sum() / (arrive_s - depart_s).sum()


@pytest.mark.parametrize(("vehicle_type", "factor"), [("bicycle", 0.75), ("scooter", 1.1), ("foot", 0.28)])
@pytest.mark.parametrize("stated", ["column", "setting"])
def test_courier_speeds_follow_the_vehicles_that_made_the_log(vehicle_type, factor, stated):
    log = make_log(200, lambda length_m, _: length_m / 5 + 240)
    overrides = {"meals.fleet.types": {vehicle_type: {}}}
    if stated == "column":
        log["vehicle_type"] = "Bicycle"
    else:
        overrides["meals.demand.speed_factor"] = 0.75
    speed_mps = get_planned_speed_mps(read_scenario(log, "meals", **overrides))
    assert speed_mps == pytest.approx(5 * factor / 0.75, rel=0.01)


def test_default_courier_mix_reproduces_a_log_without_vehicle_types():
    log = make_log(200, lambda length_m, _: length_m / 5 + 240)
    builder = read_scenario(log, "meals", **{"meals.fleet.size": 100})
    slowness = builder.build_inputs().fleet.slowness
    assert get_planned_speed_mps(builder) * slowness[0] / slowness.mean() == pytest.approx(5, rel=0.01)
    assert "default mix of couriers" in builder.data.speeds.source


def test_ride_speed_factor_is_not_cancelled_by_the_fit():
    builder = read_scenario(
        make_log(200, get_duration_at_5_mps), **{"rides.fleet.types": {"van": {"speed_factor": 0.5}}}
    )
    assert get_planned_speed_mps(builder) == pytest.approx(2.5, rel=0.01)


def test_cars_in_a_mixed_log_set_the_speed_of_cars():
    cars = make_log(100, get_duration_at_5_mps).assign(vehicle_type="car")
    rickshaws = make_log(200, lambda length_m, _: length_m / 2, seed=1).assign(vehicle_type="rickshaw")
    builder = read_scenario(pd.concat([cars, rickshaws], ignore_index=True))
    assert get_planned_speed_mps(builder) == pytest.approx(5, rel=0.01)


def test_variant_with_longer_stops_keeps_the_speeds_of_the_base_scenario():
    log = make_log(60, lambda length_m, _: length_m / 5 + 240)
    scenario = {
        "traffic": "none",
        "meals": {"demand": {"file": log}, "fleet": {"size": 60, "types": {"car": {}}}},
        "variants": {"slow": {"meals.customers.handover": "6min"}, "today": {}},
    }
    table = dispatchlab.compare(scenario, replications=2, workers=1).replications
    slow_kph, today_kph = table.groupby("variant", sort=False)["meals.mean_speed_kph"].mean()
    assert slow_kph == pytest.approx(today_kph, rel=0.02)


def make_week_with_fast_weekend():
    def get_duration_s(length_m, start):
        return length_m / np.where(start.dt.day_of_week >= 5, 10, 5)

    return make_log(700, get_duration_s, hours=(8, 8.5), day_offsets=range(7))


@pytest.mark.parametrize("traffic", ["none", "on"])
def test_weekdays_and_weekends_have_their_own_speeds(traffic):
    builder = read_scenario(make_week_with_fast_weekend(), traffic=traffic)
    speeds_mps = [get_planned_speed_mps(builder, 86400 * day + 8 * 3600) for day in range(7)]
    assert speeds_mps == pytest.approx([5] * 5 + [10] * 2, rel=0.02)


@pytest.mark.parametrize(("day", "expected_mps"), [("weekday", 5), ("weekend", 10)])
def test_traffic_day_applies_to_every_day_of_a_fitted_log(day, expected_mps):
    builder = read_scenario(make_week_with_fast_weekend(), traffic={"day": day})
    speeds_mps = [get_planned_speed_mps(builder, 86400 * day_index + 8 * 3600) for day_index in range(7)]
    assert speeds_mps == pytest.approx([expected_mps] * 7, rel=0.02)


def test_weekend_that_the_log_lacks_is_assumed_and_reported_so():
    builder = read_scenario(make_log(300, get_duration_at_5_mps, hours=(8, 8.5)), traffic={"day": "weekend"})
    assert get_planned_speed_mps(builder, 8 * 3600) == pytest.approx(5 * 120 / 85, rel=0.05)
    assert builder.data.speeds.source.startswith("assumed")


def test_speeds_are_reported_as_assumed_when_traffic_log_covers_other_hours():
    demand = make_log(20, get_duration_at_5_mps, hours=(18, 19), seed=1).drop(columns="dropoff_time")
    traffic_log = make_log(300, get_duration_at_5_mps, hours=(3, 4))
    scenario = {
        "network": {"max_snap_m": 20_000},
        "traffic": {"log": traffic_log},
        "rides": {"demand": {"file": demand}, "fleet": {"size": 1}},
    }
    run = dispatchlab.run(scenario)
    assert run.trip_times.empty
    assert "hour by hour" not in run.about["inputs"]["Speeds"]
    assert run.about["inputs"]["Speeds"].startswith("assumed for the simulated hours")


def test_with_no_map_short_and_long_trips_have_their_own_speeds():
    builder = read_scenario(make_log(2000, lambda length_m, _: 4 * length_m**0.6))
    jobs = builder.build_inputs().jobs
    jobs = jobs[jobs["direct_m"] > 500]
    planned_s = builder.network.travel_s(jobs["origin"], jobs["destination"], 8 * 3600)
    assert planned_s == pytest.approx(4 * jobs["direct_m"] ** 0.6, rel=0.1)


def test_time_curve_preserves_triangle_inequality_and_cell_bounds():
    network = read_scenario(make_log(2000, lambda length_m, _: 4 * length_m**0.6)).network
    first, via, last = np.random.default_rng(0).integers(len(network), size=(3, 5000))
    direct_s = network.get_base_time_s(first, last)
    assert (direct_s <= network.get_base_time_s(first, via) + network.get_base_time_s(via, last) + 1e-9).all()
    cells = network.cells
    rank = np.argsort(cells.nearest, axis=1)[cells.of_node[last], cells.of_node[first]]
    assert (cells.bound_s[cells.of_node[last], rank] <= direct_s).all()


def round_times(log):
    return log.assign(**{column: log[column].dt.round("15min") for column in ("pickup_time", "dropoff_time")})


@pytest.mark.parametrize(
    ("header", "convert"),
    [
        ("Trip Seconds", lambda duration: duration.dt.total_seconds()),
        ("duration_min", lambda duration: duration.dt.total_seconds() / 60),
        ("trip_duration", lambda duration: duration.dt.total_seconds() / 60),
        ("trip_duration", lambda duration: duration.astype(str).str.removeprefix("0 days ")),
        ("trip_duration", lambda duration: duration),
    ],
)
def test_duration_column_replaces_rounded_timestamps(header, convert):
    log = make_log(300, get_duration_at_5_mps)
    rounded = round_times(log).assign(**{header: convert(log["dropoff_time"] - log["pickup_time"])})
    assert get_planned_speed_mps(read_scenario(rounded)) == pytest.approx(5, rel=0.01)


def test_rounded_timestamps_alone_give_the_right_mean_speed():
    log = round_times(make_log(3000, lambda length_m, _: length_m / 8, hours=(8, 12)))
    assert get_planned_speed_mps(read_scenario(log, traffic="on")) == pytest.approx(8, rel=0.04)


def test_rounded_requests_are_spread_over_their_step_unless_declared_exact():
    log = round_times(make_log(300, get_duration_at_5_mps))
    recorded_s = (log["pickup_time"] - MONDAY).dt.total_seconds().to_numpy()
    delay_s = read_scenario(log).data.demand.rows.ready_s - recorded_s
    assert 0 <= delay_s.min() < delay_s.max() < 900
    assert delay_s.mean() == pytest.approx(450, abs=50)
    exact = read_scenario(log, **{"rides.demand.time_resolution": "0s"})
    assert np.array_equal(exact.data.demand.rows.ready_s, recorded_s)


def test_sparse_log_on_round_times_is_not_moved():
    log = make_log(144, get_duration_at_5_mps).drop(columns="dropoff_time")
    log["pickup_time"] = pd.date_range(MONDAY, periods=144, freq="10min")
    assert np.array_equal(read_scenario(log).data.demand.rows.ready_s, 600 * np.arange(144))


def test_rounded_case_gives_the_exact_cases_result(shared):
    exact, rounded = (
        dispatchlab.run(shared / f"cases/rounded-times/{name}.yaml").metrics["rides"]
        for name in ("exact", "rounded")
    )
    assert rounded["mean_speed_kph"] == pytest.approx(exact["mean_speed_kph"], rel=0.05)
    assert rounded["served_share"] == pytest.approx(exact["served_share"], abs=0.02)


def test_vehicle_speeds_case_gives_each_type_its_speed_in_any_order(shared):
    file = ScenarioFile.open(shared / "cases/defaults/vehicle-speeds.yaml")
    variants = file.values["variants"]
    speeds_kph = []
    for order in (list(variants), list(variants)[::-1]):
        scenario = file.apply_overrides({"variants": {name: variants[name] for name in order}}).values
        table = dispatchlab.compare(scenario, replications=2, workers=1).replications
        speeds_kph.append(table.groupby("variant")["meals.mean_speed_kph"].mean())
    pd.testing.assert_series_equal(*speeds_kph)
    ratios = speeds_kph[0][["walkers", "scooters"]] / speeds_kph[0]["bicycles"]
    assert ratios.tolist() == pytest.approx([0.28 / 0.75, 1.1 / 0.75], rel=0.12)


def test_zone_week_case_has_the_recorded_trip_times_on_each_day_type(shared):
    run = dispatchlab.run(shared / "cases/defaults/zone-week.yaml")
    jobs = run.jobs[run.jobs["measured"]]
    medians_s = jobs.groupby(jobs["ready_s"] >= 5 * 86400)["direct_s"].median()
    assert medians_s.tolist() == pytest.approx([589, 294], rel=0.1)
    assert len(run.trip_times) > 100


def test_green_taxis_with_no_map_take_their_recorded_time_at_every_distance(shared):
    zones = {"rides.demand.zones": shared / "data/nyc/zones"}
    builder = read_scenario(shared / "data/nyc/green-2024-01.parquet", **zones)
    demand = builder.data.demand
    ends = demand.rows.origin, demand.rows.destination
    table = pd.DataFrame(
        {"recorded_s": demand.duration_s, "planned_s": builder.network.travel_s(*ends, demand.pickup_s)}
    )
    bands = pd.cut(builder.network.distance_m(*ends) / 1000, [0, 1, 2, 5, 10, 20, 50])
    for groups in (bands, demand.zones[0] == demand.zones[1]):
        medians_s = table[table["recorded_s"] >= 60].groupby(pd.Series(groups)).median()
        assert medians_s["planned_s"].tolist() == pytest.approx(medians_s["recorded_s"].tolist(), rel=0.15)
