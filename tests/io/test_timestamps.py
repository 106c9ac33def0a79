"""Parsing of dates and times, and rejection of ambiguous ones."""

import datetime

import pandas as pd
import pytest

from dispatchlab.io.columns import TRIP_LOG
from dispatchlab.io.tables import read_table
from dispatchlab.io.timestamps import TimeRules, read_times
from tests.support.sample_tables import (
    DAY,
    find_missing_parts,
    get_input_error,
    make_periodic_log,
    run_log,
    to_hours,
)

NEW_YORK = {"timezone": "America/New_York"}


def make_log(*times, **columns):
    return make_periodic_log(len(times)).assign(request_time=list(times), **columns)


@pytest.mark.parametrize(
    ("time", "rules"),
    [
        ("2025-03-14T19:30:00.000", {}),
        ("2025-03-14 19:30:00 +00:00", {}),
        ("2025-03-14T23:30:00Z", NEW_YORK),
        ("2025-03-14T19:30:00Z", {**NEW_YORK, "recorded_in": "America/New_York"}),
        ("2025-03-14 23:30:00 UTC", {**NEW_YORK, "recorded_in": "UTC"}),
        ("14/03/2025 19:30", {}),
        ("3/14/25 7:30 PM", {}),
        ("14.03.2025, 19:30", {}),
        ("14 Mar 2025 19:30", {}),
        ("2025/03/14 19:30", {}),
        ("20250314193000", NEW_YORK),
        (202503141930, {}),
        (1_741_995_000, NEW_YORK),
        (1_741_995_000_000, NEW_YORK),
        (45_730.8125, {"dates": "spreadsheet"}),
        (pd.Timestamp("2025-03-14 19:30", tz="Asia/Tokyo"), {}),
    ],
)
def test_timestamp_formats_give_same_time(time, rules):
    result = run_log(make_log(time), **rules)
    assert to_hours(result.jobs["ready_s"]) == [19.5]
    assert result.about["inputs"]["Window"].startswith(DAY)


@pytest.mark.parametrize(
    "time", ["19:30", "7:30 pm", "19h30", 70_200, datetime.time(19, 30), pd.Timedelta("19.5h")]
)
def test_time_without_date_is_accepted(time):
    assert to_hours(run_log(make_log(time)).jobs["ready_s"]) == [19.5]


@pytest.mark.parametrize(
    "dates",
    [(DAY, "2025-03-15"), ("14/03/2025", "15/03/2025"), (20250314, 20250315), pd.date_range(DAY, periods=2)],
)
def test_date_column_separates_days(dates):
    assert to_hours(run_log(make_log("19:30", "08:00", Date=list(dates))).jobs["ready_s"]) == [19.5, 32]


def test_weekday_names_are_not_merged():
    assert to_hours(run_log(make_log("08:00", "09:00", day="Monday")).jobs["ready_s"]) == [8, 9]
    assert "day is 'Monday'" in get_input_error(make_log("08:00", "09:00", day=["Monday", "Tuesday"]))


def test_one_unambiguous_date_determines_date_order():
    assert to_hours(run_log(make_log("12/03/2025 08:00", "13/03/2025 08:00")).jobs["ready_s"]) == [8, 32]


@pytest.mark.parametrize(("dates", "day"), [("day-first", "2025-04-03"), ("month-first", "2025-03-04")])
def test_dates_setting_resolves_ambiguous_date(dates, day):
    assert run_log(make_log("03/04/2025 08:00"), dates=dates).about["inputs"]["Window"].startswith(day)


@pytest.mark.parametrize(
    ("times", "remedy"),
    [
        (["03/04/2025 08:00"], "rides.demand.dates to day-first or month-first"),
        (["13/04/2025 08:00", "04/13/2025 08:00"], "both orders"),
        ([1_741_995_000], "rides.demand.timezone"),
        ([45_730.8125], "seconds or spreadsheet"),
    ],
)
def test_ambiguous_time_is_rejected(times, remedy):
    assert not find_missing_parts(get_input_error(make_log(*times)), "row 1", str(times[0]), remedy)


def test_dates_without_times_are_rejected():
    assert "no readable time" in get_input_error(make_log(DAY, DAY))


def test_skipped_hour_is_not_simulated_with_timezone():
    spring = make_log("2025-03-09 01:30", "2025-03-09 03:30", "2025-03-09 06:30")
    fleet = {"size": 1, "shifts": [{"start": "06:00", "end": "07:00"}]}
    result = run_log(spring, fleet=fleet, **NEW_YORK)
    assert to_hours(result.jobs["ready_s"]) == [1.5, 2.5, 5.5]
    assert to_hours(result.shifts[["start_s", "end_s"]]) == [[5, 6]]
    assert to_hours(run_log(spring).jobs["ready_s"]) == [1.5, 3.5, 6.5]


def test_utc_log_distinguishes_repeated_hour():
    autumn = make_log("2025-11-02 05:30", "2025-11-02 06:30")  # Both 01:30 in New York.
    assert to_hours(run_log(autumn, recorded_in="UTC", **NEW_YORK).jobs["ready_s"]) == [1.5, 2.5]


@pytest.mark.parametrize("rules", [{}, NEW_YORK])
@pytest.mark.parametrize("convert", [str, pd.Timestamp], ids=["text", "typed"])
@pytest.mark.parametrize("midnight", ["2025-03-09 05:00Z", "2025-11-02 04:00Z"])
def test_offsets_preserve_elapsed_time_across_clock_change(midnight, convert, rules):
    instants = (pd.Timestamp(midnight) + pd.Timedelta(hours=hour) for hour in (0.5, 1.5, 2.5, 3.5))
    times = [convert(instant.tz_convert("America/New_York")) for instant in instants]
    assert to_hours(run_log(make_log(*times), **rules).jobs["ready_s"]) == [0.5, 1.5, 2.5, 3.5]


def test_unambiguous_spreadsheet_day_numbers_are_detected():
    assert to_hours(run_log(make_log(45_730.4166666667, 45_730.4583333333)).jobs["ready_s"]) == [10, 11]


@pytest.mark.parametrize("start", ["14/03/2025 08:05", "14.03.2025 8:05", "Mar 14, 2025 8:05 AM"])
def test_start_setting_accepts_only_unambiguous_dates(start):
    assert run_log(make_periodic_log(9), start=start).metrics["rides"]["jobs"] == 4
    assert "2025-03-14 07:30" in get_input_error(make_periodic_log(9), start="03/04/2025 08:05")


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (["0700", "1930"], [7, 19.5]),
        (["07.30", "19.45"], [7.5, 19.75]),
        (["073000", "193000"], [7.5, 19.5]),
        ([0, 900, 1800, 2700], [0, 0.25, 0.5, 0.75]),
        ([45_000, 45_180], [12.5, 12.55]),
    ],
)
def test_unambiguous_numeric_times_are_parsed(times, expected):
    assert to_hours(run_log(make_log(*times)).jobs["ready_s"]) == pytest.approx(expected)


@pytest.mark.parametrize(
    "times",
    [[700, 1930], [7.3, 19.45], [7, 19], [0.25, 0.75], [20250310, 20250311], range(73_000, 160_000, 10_000)],
)
def test_ambiguous_numeric_times_are_rejected(times):
    assert "rides.demand.dates to seconds" in get_input_error(make_log(*times))


def test_dates_setting_resolves_numeric_times():
    assert run_log(make_log(700, 1930), dates="seconds").jobs["ready_s"].tolist() == [700, 1930]
    assert to_hours(run_log(make_log(0.25, 0.75), dates="spreadsheet").jobs["ready_s"]) == [6, 18]
    assert "dates to seconds" in get_input_error(
        make_log(45_730, 45_731).rename(columns={"request_time": "order_datetime"})
    )


@pytest.mark.parametrize("stem", ["request", "booking", "created"])
@pytest.mark.parametrize("dates", [(DAY, "2025-03-15"), (45_730, 45_731)])
def test_time_uses_date_column_with_same_stem(stem, dates):
    table = make_log("19:30", "08:00", **{f"{stem}_date": dates}).rename(
        columns={"request_time": f"{stem}_time"}
    )
    result = run_log(table)
    assert to_hours(result.jobs["ready_s"]) == [19.5, 32]
    assert result.about["inputs"]["Window"].startswith(DAY)


@pytest.mark.parametrize(
    "request_columns",
    [
        {"order_date": "2025-03-01"},
        {"request_time": "23:50"},
        {"order_date": "2025-03-01", "order_time": "09:00"},
    ],
)
def test_missing_date_is_inferred_from_adjacent_events(request_columns):
    cells = make_periodic_log(1).drop(columns="request_time").assign(**request_columns)
    cells = cells.assign(pickup_date=DAY, pickup_time="00:05", dropoff_time="00:20")
    table = read_table(cells, TRIP_LOG, "log")
    times = read_times(table, [name for name in table.headers if name.endswith("_time")], TimeRules(), "log")
    expected = {"pickup_time": f"{DAY} 00:05", "dropoff_time": f"{DAY} 00:20"}
    if "request_time" in table:
        expected["request_time"] = (
            "2025-03-13 23:50" if "request_time" in request_columns else "2025-03-01 09:00"
        )
    assert times.iloc[0].to_dict() == {name: pd.Timestamp(time) for name, time in expected.items()}
