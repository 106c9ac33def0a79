"""Every row of a table is used, merged, outside the window, or skipped with a reason."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

import dispatchlab
from dispatchlab.io.delivery_log import DeliveryLog
from dispatchlab.io.journey_log import JourneyLog
from dispatchlab.io.read_options import ReadOptions
from dispatchlab.io.usable_rows import DUPLICATE
from dispatchlab.reports.checks import render_check_summary
from tests.support.sample_tables import (
    DAY,
    make_periodic_log,
    make_scenario,
    make_trip_log,
    run_log,
    to_hours,
)

ROW_METRICS = ("used_rows", "merged_rows", "outside_window_rows", "skipped_rows")
CHECK_COLUMNS = ["rows_kept", "rows_merged", "rows_outside_window", "rows_skipped"]


def build_scenario(service, log, **demand):
    return {
        "network": {"speed_kph": 36},
        "traffic": "none",
        service: {"demand": {"file": log, **demand}, "fleet": {"size": 1}},
    }


def get_row_counts(result, service="rides"):
    return [result.metrics[service][metric] for metric in ROW_METRICS]


def check_row_counts(service, log, **demand):
    return dispatchlab.check(build_scenario(service, log, **demand)).demand[CHECK_COLUMNS].iloc[0].tolist()


def test_item_rows_become_one_order_and_are_counted(shared):
    definition = build_scenario("meals", shared / "cases/repeated-order-ids/orders.csv")
    result = dispatchlab.run(definition)
    assert result.jobs["job_id"].tolist() == ["A1", "A2", "A3", "A4"]
    assert get_row_counts(result, "meals") == [4, 3, 0, 0]
    assert "7 rows: 4 used, 3 merged" in result.about["inputs"]["Demand"]
    console = Console(width=200, record=True)
    console.print(render_check_summary(dispatchlab.check(definition)))
    assert "3 repeat another row's order" in console.export_text()


def test_jumpman_has_one_order_for_each_delivery_id(shared):
    path = shared / "data/meals/jumpman-2014-10-first-half.csv"
    counts = check_row_counts("meals", path, columns={"request_time": "when_the_delivery_started"})
    assert counts == [2509, 2873 - 2509, 0, 0]


def test_tlc_refunds_are_merged_with_their_trips(shared):
    log = pd.read_parquet(shared / "data/nyc/green-2024-01.parquet").head(5000)
    duplicate_count = log.duplicated(["lpep_pickup_datetime", "lpep_dropoff_datetime", "PULocationID"]).sum()
    counts = check_row_counts("rides", log, zones=shared / "data/nyc/zones")
    assert counts[1] == duplicate_count > 10
    assert sum(counts) == len(log)


@pytest.mark.parametrize("refund", [-7.2, "-7.20", "$-7.20", "($7.20)", "7,20-"])
def test_refund_without_id_is_merged_only_with_matching_paid_row(refund):
    paid = 7.2 if isinstance(refund, float) else "7.20"
    log = make_trip_log(("08:00", 0, 1), ("08:00", 0, 1), ("08:10", 0, 1), fare_amount=[refund, paid, refund])
    result = run_log(log)
    assert result.jobs["job_id"].tolist() == [1, 2]
    assert get_row_counts(result) == [2, 1, 0, 0]


def test_later_refund_is_merged_by_its_id():
    log = make_trip_log(("08:00", 0, 1), ("17:00", 0, 1), order_id=[5, 5], total=[9.0, -9.0])
    assert to_hours(run_log(log).jobs["ready_s"]) == [8]


@pytest.mark.parametrize(
    ("second_row", "columns", "expected_ids"),
    [
        (("08:00:20", 0, 1), {"order_id": ["A", "A"]}, ["A"]),
        (("08:00", 0, 1), {"id": [1, 2], "delivery_id": ["A", "A"]}, ["A"]),
        (("2025-03-15 08:00", 0, 1), {"order_id": ["A", "A"]}, ["A", "A (2)"]),
        (("08:00", 0, 2), {"order_id": [7, 7]}, ["7", "7 (2)"]),
        (("08:00", 0, 1), {"order_id": ["A", "A"], "user_id": ["x", "y"]}, ["A", "A (2)"]),
        (("08:00", 0, 1), {"order_id": ["A", ""]}, ["A", "row 2"]),
        (("08:00", 0, 1), {}, [0, 1]),
    ],
)
def test_only_rows_of_one_job_are_merged_and_ids_stay_unique(second_row, columns, expected_ids):
    assert (
        run_log(make_trip_log(("08:00", 0, 1), second_row, **columns)).jobs["job_id"].tolist() == expected_ids
    )


def test_shuttle_that_keeps_its_id_is_not_merged():
    log = make_trip_log(*((f"08:{minute:02}", 0, 1) for minute in range(0, 20, 2)), id="shuttle")
    assert run_log(log).jobs["job_id"].nunique() == 10


def test_item_rows_with_only_an_id_continue_the_order_above():
    log = make_trip_log(("08:00", 0, 1), ("08:10", 1, 2), order_id=["A", "B"])
    items = pd.DataFrame({"order_id": ["A"] * 3}, index=[0] * 3)
    log = pd.concat([log, items]).sort_index(kind="stable").reset_index(drop=True)
    assert get_row_counts(run_log(log)) == [2, 3, 0, 0]


def test_log_with_item_rows_gives_the_result_of_the_clean_log():
    clean = make_periodic_log(12).assign(order_id=range(12), party_size=2)
    repeated = pd.concat([clean, clean.iloc[::3]]).sample(frac=1, random_state=0).reset_index(drop=True)
    pd.testing.assert_frame_equal(run_log(repeated, scale=1.5).jobs, run_log(clean, scale=1.5).jobs)


def test_lines_of_a_load_add_up_unless_they_need_different_trucks():
    log = make_trip_log(*[("08:00", 0, 50)] * 4, load_id="L", weight_t=[4, 4, 2.5, 3], truck_type=[*"aaab"])
    result = dispatchlab.run(build_scenario("freight", log))
    assert result.jobs[["job_id", "size"]].to_numpy().tolist() == [["L", 10.5], ["L (2)", 3]]
    assert get_row_counts(result, "freight") == [2, 2, 0, 0]


@pytest.mark.parametrize(
    "window", [{"start": "22:00", "end": "02:00"}, {"start": "22:00", "end": "26:00"}, {"start": "22:00"}, {}]
)
def test_undated_night_log_runs_past_midnight(shared, window):
    result = run_log(shared / "cases/defaults/night-log.csv", **window)
    assert to_hours(result.jobs["ready_s"]) == pytest.approx(22 + np.arange(40) / 10)
    assert get_row_counts(result) == [40, 0, 0, 0]


@pytest.mark.parametrize(
    ("clock_times", "window", "expected_hours"),
    [
        (["23:00", "01:00"], {"start": "00:00", "end": "24:00"}, [1, 23]),
        (["23:00", "01:00"], {"start": f"{DAY} 22:00", "end": "2025-03-15 02:00"}, [23, 25]),
        (["23:00", "01:00"], {"end": "02:00"}, [23, 25]),
        (["00:30", "01:00"], {"start": "22:00", "end": "02:00"}, [24.5, 25]),
        (["07:00", "22:00"], {}, [7, 22]),
        (["05:00", "12:00"], {"start": "06:00", "end": "06:00"}, [12, 29]),
    ],
)
def test_window_determines_day_of_undated_rows(clock_times, window, expected_hours):
    log = make_periodic_log(2).assign(request_time=clock_times)
    assert to_hours(run_log(log, **window).jobs["ready_s"]) == expected_hours


@pytest.mark.parametrize(
    ("day", "start", "expected_hours"), [("03-08", "23:30", 3.5), ("11-02", "00:30", 25)]
)
def test_overnight_window_ends_on_the_next_calendar_day(day, start, expected_hours):
    log = make_periodic_log(60, f"2025-{day} {start}", "1h")
    end = "04:00" if day == "03-08" else start
    window = dispatchlab.check(
        make_scenario(log, start=start, end=end, timezone="America/Chicago")
    ).demand.iloc[0]
    assert window["end"] - window["start"] == pd.Timedelta(hours=expected_hours)


def test_one_wrong_latitude_at_the_median_longitude_skips_one_row(shared):
    assert check_row_counts("rides", shared / "cases/outlier-at-median/orders.csv") == [8, 0, 0, 1]


def test_log_that_straddles_the_antimeridian_is_kept():
    assert check_row_counts("rides", make_periodic_log(4).assign(pickup_lon=179.99, dropoff_lon=-179.99)) == [
        4,
        0,
        0,
        0,
    ]


@settings(max_examples=30)
@given(
    service=st.sampled_from(["rides", "meals", "freight"]),
    rows=st.lists(
        st.tuples(st.integers(6, 11), st.sampled_from(["a", "b", ""]), st.sampled_from([1, 1, 2, np.nan])),
        max_size=20,
    ),
    window=st.fixed_dictionaries({}, optional={"start": st.just("08:00"), "end": st.just("10:00")}),
)
def test_row_counts_match_a_direct_count_and_sum_to_the_table(service, rows, window):
    rows = [(9, "usable", 1), *rows]
    log = make_trip_log(
        *((f"{hour:02}:00", 0, km) for hour, _, km in rows), order_id=[row[1] for row in rows]
    )
    first_hour = 8 if "start" in window else 0
    end_hour = 10 if "end" in window else 24
    inside = [row for row in rows if first_hour <= row[0] < end_hour]
    jobs = [*{row for row in inside if row[1]}, *(row for row in inside if not row[1])]
    skipped_count = sum(np.isnan(row[2]) for row in jobs)
    expected = [len(jobs) - skipped_count, len(inside) - len(jobs), len(rows) - len(inside), skipped_count]
    counts = check_row_counts(service, log.assign(weight_t=1), max_skipped_share=1, **window)
    assert counts == expected
    assert sum(counts) == len(log)


def test_history_log_is_merged_and_counted():
    history = make_trip_log(
        *[("2025-03-13 08:00", 0, 1)] * 2, ("08:00", 0, 1), ("never", 0, 1), order_id=["a", "a", "b", "c"]
    )
    history.loc[3, "request_time"] = ""
    description = dispatchlab.check(make_scenario(make_periodic_log(3), history=history)).inputs["History"]
    assert "4 rows: 1 used, 1 merged, 1 on the simulated days, 1 skipped (no readable time: 1)" in description


@pytest.mark.parametrize("log_class", [DeliveryLog, JourneyLog])
@pytest.mark.parametrize("columns", [{"order_id": range(4)}, {}])
def test_training_log_deduplicates_jobs(log_class, columns):
    orders = make_periodic_log(4).assign(user_id=[*"abab"], **columns)
    log = log_class.read(orders.iloc[[0, 0, 0, 1, 2, 2, 3]].reset_index(drop=True), ReadOptions())
    rows, skipped = log.find_usable_rows()
    assert rows.tolist() == [0, 3, 4, 6]
    assert skipped == {DUPLICATE: 3}


@pytest.mark.parametrize("day", ["", f"{DAY} "])
def test_roster_rows_are_counted(day):
    roster = pd.DataFrame(
        {
            "driver_id": [*"aabc"],
            "shift_start": [day + time for time in ("08:00", "08:00", "20:00", "09:00")],
            "shift_end": [day + time for time in ("12:00", "12:00", "22:00", "09:00")],
        }
    )
    description = dispatchlab.check(make_scenario(make_periodic_log(3), fleet={"file": roster})).inputs[
        "Fleet"
    ]
    assert "4 rows: 1 used, 1 merged, 1 outside the window, 1 skipped (an empty shift: 1)" in description
