"""Trip logs: column mapping, invalid rows, windows, scaling and history."""

import pandas as pd
import pytest
from pyproj import Transformer

import dispatchlab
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
    make_trip_log,
    run_log,
    to_hours,
)

STREET = {"file": make_street_graph(), "speed_kph": 36}


@pytest.mark.parametrize(
    ("name", "rows", "is_near_map", "refund_count"),
    [
        ("yellow-2015-01-01-18h.csv", 17_669, 15_482, 5),
        ("yellow-2013-03-01-morning.csv", 24_513, 21_831, 0),
        ("yellow-2015-01-15-sample.csv", 9_999, 8_591, 0),
    ],
)
def test_new_york_logs_need_no_column_mapping(shared, name, rows, is_near_map, refund_count):
    network = {"file": shared / "data/maps/manhattan.graphml", "max_snap_m": 250}
    result = run_log(shared / "data/nyc" / name, network, {"size": 30})
    metrics = result.metrics["rides"]
    assert (metrics["jobs"], metrics["skipped_rows"]) == (is_near_map, rows - is_near_map - refund_count)
    assert "scaled, hour by hour" in result.about["inputs"]["Speeds"]
    assert 10 < metrics["mean_speed_kph"] < 24  # The map's speed limits are about 40.


def test_log_gives_the_same_jobs_from_csv_parquet_and_memory_in_any_order(tmp_path):
    log = make_periodic_log(20).assign(order_id=[f"{index:03}" for index in range(20)])
    log.to_csv(tmp_path / "log.csv", index=False)
    log.to_parquet(tmp_path / "log.parquet")
    expected = run_log(log).jobs
    assert expected["job_id"].tolist() == log["order_id"].tolist()
    for source in (tmp_path / "log.csv", tmp_path / "log.parquet", log[::-1]):
        pd.testing.assert_frame_equal(run_log(source).jobs, expected)


def test_column_mapping_accepts_any_header_and_overrides_known_one():
    log = make_trip_log(("08:00", 0, 1), Anruf=f"{DAY} 09:30", Gäste=3)
    job = run_log(log, columns={"request_time": "anruf", "party_size": "Gäste"}).jobs.iloc[0]
    assert (job["requested_s"], job["size"]) == (9.5 * 3600, 3)


@pytest.mark.parametrize(
    ("columns", "parts"),
    [
        ({"request_tim": "x"}, ["rides.demand.columns", "'request_tim'", "Did you mean 'request_time'"]),
        ({"party_size": "Gäste"}, ["no column for 'Gäste'", "pickup_lon"]),
    ],
)
def test_invalid_column_mapping_is_rejected(columns, parts):
    assert not find_missing_parts(get_input_error(make_periodic_log(2), columns=columns), *parts)


def test_missing_column_is_named_with_the_setting_that_maps_it():
    assert not find_missing_parts(
        get_input_error(make_periodic_log(2).drop(columns="dropoff_lat")),
        "'dropoff_lat'",
        "rides.demand.columns",
    )


def test_row_with_no_request_time_uses_its_pickup_time_but_an_unreadable_one_is_skipped():
    result = run_log(make_trip_log(("08:00", 0, 1), ("", 1, 0), ("soon", 0, 1), pickup_time=f"{DAY} 09:00"))
    assert (to_hours(result.jobs["requested_s"]), result.metrics["rides"]["skipped_rows"]) == ([8, 9], 1)


def test_ready_time_makes_a_booking():
    job = run_log(make_trip_log(("08:00", 0, 1), ready_time=f"{DAY} 08:20")).jobs.iloc[0]
    assert (job["requested_s"], job["ready_s"], job["pickup_s"]) == (28_800, 30_000, 30_000)


def test_party_size_defaults_to_one_and_scenario_overrides_log():
    log = make_periodic_log(4).assign(passenger_count=["0", "", "3", "2.5"])
    assert run_log(log).jobs["size"].tolist() == [1, 1, 3]
    assert run_log(log, party_size=2).jobs["size"].tolist() == [2, 2, 2, 2]


CORRUPTIONS = {
    "longitude and latitude swapped": ({"pickup_lon": LAT, "pickup_lat": LON}, "Swap the columns"),
    "coordinates of zero": ({"dropoff_lon": 0, "dropoff_lat": 0}, "Remove the rows"),
    "too far from the map": ({"pickup_lon": 2.35, "pickup_lat": 48.85}, "network.max_snap_m"),
    "coordinates that are not degrees": (
        {"pickup_lon": 583_960, "pickup_lat": 4_507_523},
        "rides.demand.crs",
    ),
    "no readable coordinates": ({"pickup_lon": "unknown"}, "decimal degrees"),
    "no readable time": ({"request_time": "2025-13-45 08:00"}, "Write times"),
    "no readable party size": ({"party_size": "1e999"}, "whole numbers"),
}


def make_corrupted_log(reason, row_count):
    log = make_periodic_log(10).assign(party_size=1).astype(object)
    for column, value in CORRUPTIONS[reason][0].items():
        log.loc[10 - row_count :, column] = value
    return log


@pytest.mark.parametrize("network", [STREET, None], ids=["map", "no map"])
@pytest.mark.parametrize("reason", CORRUPTIONS)
def test_invalid_rows_are_skipped_and_counted(reason, network):
    result = run_log(make_corrupted_log(reason, 2), network)
    assert (result.metrics["rides"]["jobs"], result.metrics["rides"]["skipped_rows"]) == (8, 2)
    assert f"{reason}: 2" in result.about["inputs"]["Demand"]


@pytest.mark.parametrize("rows", [6, 10])
@pytest.mark.parametrize("reason", CORRUPTIONS)
def test_majority_of_invalid_rows_raises_error_with_cause(reason, rows):
    message = get_input_error(make_corrupted_log(reason, rows), STREET)
    assert not find_missing_parts(
        message, f"{rows} of 10 rows", reason, f"row {11 - rows}:", CORRUPTIONS[reason][1]
    )


def test_max_skipped_share_of_one_still_requires_a_usable_row():
    assert len(run_log(make_corrupted_log("coordinates of zero", 9), max_skipped_share=1).jobs) == 1
    assert "coordinates of zero" in get_input_error(
        make_corrupted_log("coordinates of zero", 10), max_skipped_share=1
    )
    assert "0 rows" in get_input_error(make_periodic_log(1).head(0))


def test_window_measures_from_its_start_up_to_its_end_after_a_lead_in():
    times = "07:29:59", "07:30:00", "07:59:59", "08:00:00", "08:59:59", "09:00:00"
    result = run_log(make_trip_log(*((time, 0, 1) for time in times)), start="08:00", end="09:00")
    assert result.jobs[["job_id", "measured"]].to_numpy().tolist() == [[1, 0], [2, 0], [3, 1], [4, 1]]
    assert (result.metrics["rides"]["jobs"], result.metrics["rides"]["served_share"]) == (2, 1)


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        ({"start": "22:00", "end": "01:00"}, [22, 23, 24]),
        ({"start": "2025-03-15 05:00", "end": "07:00"}, [5, 6]),
        ({"start": "2025-03-15 06:00"}, [6, 7]),
        ({"end": "2025-03-15"}, [20, 21, 22, 23]),
    ],
)
def test_window_may_be_dated_overnight_or_open_at_one_end(window, expected):
    assert (
        to_hours(run_log(make_periodic_log(12, f"{DAY} 20:00", "1h"), lead_in="0s", **window).jobs["ready_s"])
        == expected
    )


@pytest.mark.parametrize(
    ("window", "parts"),
    [
        (
            {"start": "12:00", "end": "13:00"},
            ["no trip lies between start (12:00)", f"runs from {DAY} 08:00"],
        ),
        ({"start": "12:00"}, ["no trip lies between"]),
        ({"end": "07:00"}, ["rides.demand.end is 07:00", "later end"]),
        ({"start": "0001-01-01"}, ["limit is 366 days"]),
        ({"end": "9999-01-01"}, ["limit is 366 days"]),
    ],
)
def test_window_outside_log_is_rejected(window, parts):
    assert not find_missing_parts(get_input_error(make_periodic_log(3), **window), *parts)


def test_invalid_rows_outside_window_raise_no_error():
    log = make_periodic_log(60).astype(object)
    log.loc[50:54, "request_time"] = "?"
    log.loc[55:, "pickup_lon"] = "?"
    metrics = run_log(log, start="08:10", end="08:12").metrics["rides"]
    assert (metrics["jobs"], metrics["skipped_rows"]) == (2, 5)


@pytest.mark.parametrize("rows", [20, 200])
@pytest.mark.parametrize("outliers", [["2009-01-01 00:05"], ["2088-04-01 10:00", "2002-12-31 23:00"]])
def test_outlier_dates_are_skipped_without_extending_run(rows, outliers):
    result = run_log(
        pd.concat([make_periodic_log(rows), *(make_periodic_log(1, outlier) for outlier in outliers)])
    )
    pd.testing.assert_frame_equal(result.jobs, run_log(make_periodic_log(rows)).jobs)
    assert f"a stray date: {len(outliers)}" in result.about["inputs"]["Demand"]


@pytest.mark.parametrize(
    ("last", "window", "jobs"),
    [
        ("2025-03-16 10:00", {}, 200),
        ("2025-03-16 10:00", {"end": "2025-03-17"}, 201),
        ("2025-03-14 23:00", {}, 201),
        ("2025-03-13 10:00", {"start": "2025-03-13"}, 201),
    ],
)
def test_isolated_trip_is_kept_on_same_day_or_within_dated_window(last, window, jobs):
    assert (
        run_log(pd.concat([make_periodic_log(200), make_periodic_log(1, last)]), **window).metrics["rides"][
            "jobs"
        ]
        == jobs
    )


def test_outlier_is_detected_on_day_of_trip_just_before_midnight():
    log = pd.concat([make_periodic_log(1, "2025-03-13 14:38"), make_periodic_log(200, "2025-03-13 23:59")])
    assert run_log(log).metrics["rides"]["jobs"] == 200


def test_overnight_and_weekend_gaps_are_not_outliers():
    days = [
        make_periodic_log(1, "2025-03-07 08:00"),
        *(make_periodic_log(30, day) for day in pd.bdate_range("2025-03-10", periods=10)),
    ]
    assert len(run_log(pd.concat(days)).jobs) == 301


def project_coordinates(table, *prefixes):
    to_feet = Transformer.from_crs(4326, 2263, always_xy=True)
    for prefix in prefixes:
        columns = [f"{prefix}_lon", f"{prefix}_lat"]
        east, north = to_feet.transform(*table[columns].to_numpy().T)
        table = table.drop(columns=columns).assign(**{f"{prefix} easting": east, f"{prefix} northing": north})
    return table


@pytest.mark.parametrize("crs", ["EPSG:2263", 2263])
def test_projected_coordinates_give_the_same_run_as_degrees(crs):
    roster = pd.DataFrame({"start_lon": [LON], "start_lat": [LAT + 3 * KM]})
    expected = run_log(make_periodic_log(9), STREET, {"file": roster}).jobs
    log = project_coordinates(make_periodic_log(9), "pickup", "dropoff")
    for drivers in (roster, project_coordinates(roster, "start")):
        pd.testing.assert_frame_equal(run_log(log, STREET, {"file": drivers}, crs=crs).jobs, expected)
    assert not find_missing_parts(get_input_error(log, crs="feet"), "rides.demand.crs", "'feet'", "EPSG:2263")


@pytest.mark.parametrize(("drain", "status"), [("299s", "unfinished"), ("301s", "delivered")])
def test_drain_limits_time_to_complete_last_jobs(drain, status):
    assert run_log(make_trip_log(("08:00", 0, 3)), drain=drain).jobs["status"].tolist() == [status]


def test_smaller_scale_is_a_subset_of_a_larger_one():
    def draw_requests(scale):
        jobs = run_log(make_periodic_log(400), STREET, {"size": 0}, scale=scale).jobs.astype({"job_id": str})
        assert jobs["job_id"].is_unique
        jobs = jobs[jobs["measured"]]
        assert len(jobs) == pytest.approx(400 * scale, abs=30)
        assert jobs["ready_s"].between(8 * 3600, 8 * 3600 + 399 * 60).all()
        return set(jobs[["job_id", "ready_s", "origin", "destination"]].itertuples(index=False))

    assert draw_requests(0.2) < draw_requests(0.5) < draw_requests(1) < draw_requests(1.5) < draw_requests(3)


def test_copies_of_a_row_are_jittered():
    jobs = run_log(make_trip_log(("08:00", 0, 1)), scale=30, start="07:30", end="09:00").jobs
    assert jobs["ready_s"].nunique() > 25
    assert (jobs["ready_s"] - 8 * 3600).abs().max() <= 600


def test_scale_with_no_requests_writes_report(tmp_path):
    assert (
        dispatchlab.run(make_scenario(make_periodic_log(2), scale=1e-9), out=tmp_path).metrics["rides"][
            "jobs"
        ]
        == 0
    )


def test_history_directs_rebalancing_to_past_demand():
    def simulate_wait_s(history):
        values = make_scenario(
            make_trip_log(*[("08:00", 5, 4)] * 3, ("08:40", 0, 1)), STREET, {"size": 3}, history=history
        )
        return (
            dispatchlab.run(values, overrides={"rides.rebalancing": "on"}).jobs["pickup_s"].iloc[-1] - 31_200
        )

    yesterday = make_trip_log(
        *((time, 0, 1) for time in pd.date_range("2025-03-13 08:00", periods=60, freq="1min"))
    )
    assert simulate_wait_s(yesterday) == pytest.approx(0, abs=0.01)
    assert simulate_wait_s(None) >= 300


def test_history_of_simulated_day_is_rejected():
    assert not find_missing_parts(
        get_input_error(make_periodic_log(5), history=[make_periodic_log(5)]),
        "rides.demand.history",
        "other days",
    )
