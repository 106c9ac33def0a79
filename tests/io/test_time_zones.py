"""UTC offsets, zone-aware columns, and slots across a clock change."""

import pandas as pd
import pytest

from dispatchlab import InputError
from dispatchlab.inputs.demand.trip_log import TripLog
from dispatchlab.inputs.settings import Demand
from dispatchlab.inputs.traffic.drive_log import DriveLog
from dispatchlab.io.delivery_log import DeliveryLog
from dispatchlab.io.read_options import ReadOptions
from tests.support.sample_tables import make_periodic_log, run_log, to_hours

CHICAGO = {"timezone": "America/Chicago"}
UTC_INSTANT = pd.Timestamp("2025-03-14 13:00Z")


def make_log(times, header="request_time", **columns):
    return make_periodic_log(len(times)).drop(columns="request_time").assign(**{header: times}, **columns)


def read_log(table, **settings):
    return TripLog.read(table, Demand(file=table, **settings))


def read_clock_times(table, **settings):
    return read_log(table, **settings).times["ready"].dt.strftime("%d %H:%M").tolist()


@pytest.mark.parametrize(
    "time",
    [
        UTC_INSTANT,
        UTC_INSTANT.tz_convert("America/Chicago"),
        UTC_INSTANT.tz_convert("Asia/Kathmandu"),
        "2025-03-14T13:00:00Z",
        "2025-03-14 13:00:00 UTC",
        "2025-03-14 13:00:00+00",
        "2025-03-14 18:30+0530",
        "Fri, 14 Mar 2025 13:00:00 GMT",
        "14/03/2025 14:00 GMT+1",
        "2025-03-14 09:00:00 America/New_York",
    ],
)
@pytest.mark.parametrize("recorded_in", [None, "UTC"])
def test_instant_is_converted_to_timezone(time, recorded_in):
    assert read_clock_times(make_log([time]), recorded_in=recorded_in, **CHICAGO) == ["14 08:00"]


def test_each_row_uses_its_own_offset():
    times = ["2025-03-14T13:00:00Z", "2025-03-14T08:01:00", "2025-03-14T09:02:00-04:00"]
    assert read_clock_times(make_log(times), **CHICAGO) == ["14 08:00", "14 08:01", "14 08:02"]
    assert read_clock_times(make_log(times[:2]), **CHICAGO) == ["14 08:00", "14 08:01"]


def test_offsets_of_no_single_zone_require_timezone():
    with pytest.raises(InputError, match=r"row 2.*Set rides\.demand\.timezone"):
        read_log(make_log(["2025-03-14T13:00:00Z", "2025-03-14T08:01:00-05:00"]))


@pytest.mark.parametrize("time", [UTC_INSTANT, "2025-03-14 13:00:00 +00:00", "2025-03-14 13:00:00-08:00"])
@pytest.mark.parametrize("settings", [{}, {"recorded_in": "America/Chicago", **CHICAGO}])
def test_false_offset_is_ignored(time, settings):
    assert read_clock_times(make_log([time]), **settings) == ["14 13:00"]


def test_utc_header_is_converted():
    table = make_log(["2025-03-14 13:00"], "request_time_utc")
    assert read_clock_times(table, **CHICAGO) == ["14 08:00"]
    with pytest.raises(InputError, match=r"Set rides\.demand\.timezone"):
        read_log(table)


def test_foreign_abbreviation_requires_recorded_in():
    assert read_clock_times(make_log(["2025-03-14 08:00:00 CDT"]), **CHICAGO) == ["14 08:00"]
    table = make_log(["2025-03-14 06:00:00 PDT"])
    assert read_clock_times(table, recorded_in="America/Los_Angeles", **CHICAGO) == ["14 08:00"]
    with pytest.raises(InputError, match=r"PDT.*recorded_in"):
        read_log(table, **CHICAGO)


def test_utc_clock_time_uses_date_column():
    assert read_clock_times(make_log(["02:00:00Z"], date="2025-03-15"), **CHICAGO) == ["14 21:00"]
    with pytest.raises(InputError, match="needs a date"):
        read_log(make_log(["02:00:00Z"]), **CHICAGO)


def test_time_range_is_not_an_offset():
    table = make_log(["08:00-09:00", "09:00-10:00"], date="2025-03-14")
    assert read_clock_times(table, **CHICAGO) == ["14 08:00", "14 09:00"]


def test_roster_instants_are_converted():
    roster = pd.DataFrame({"shift_start": ["2025-03-14T12:00:00Z"], "shift_end": "2025-03-14T14:00:00Z"})
    result = run_log(make_periodic_log(2), fleet={"file": roster}, start="06:00", end="12:00", **CHICAGO)
    assert to_hours(result.shifts[["start_s", "end_s"]]) == [[7, 9]]


def test_training_instants_are_converted():
    table = make_log([UTC_INSTANT], "pickup_time", dropoff_time="2025-03-14T08:10:00-05:00")
    drives = DriveLog.read(table, ReadOptions(**CHICAGO), "train", requires_durations=True)
    assert drives.trips.times["ready"].dt.hour.tolist() == [8]
    assert drives.duration_s.tolist() == [600]
    assert DeliveryLog.read(table, ReadOptions(**CHICAGO)).deliveries.hour.tolist() == [8]


@pytest.mark.parametrize(
    ("timezone", "first_start", "step", "expected_hours"),
    [
        ("Africa/Cairo", "2025-04-25 06:00", "1h", [1, 1, 1, 1]),
        ("Africa/Cairo", "2025-04-24 00:00", "24h", [24, 23, 24, 24]),
        ("America/Chicago", "2025-03-08 22:00", "2h", [2, 2, 1, 2]),
        ("America/Chicago", "2025-03-08 18:00", "6h", [6, 5, 6, 6]),
        ("America/Chicago", "2025-11-01 18:00", "6h", [6, 7, 6, 6]),
        ("America/Chicago", "2025-11-01 00:00", "24h", [24, 25]),
        ("America/Chicago", "2025-03-09 00:00", "24h", [23, 24]),
    ],
)
def test_slot_lengths_follow_the_clock(timezone, first_start, step, expected_hours):
    starts = pd.date_range(first_start, periods=len(expected_hours), freq=step)
    log = read_log(make_log(starts, "slot_start", trips=1), timezone=timezone)
    assert (log.slots.length_s / 3600).tolist() == expected_hours


def test_utc_slots_keep_their_length():
    starts = pd.date_range("2025-03-09 00:00Z", periods=4, freq="6h")
    assert set(read_log(make_log(starts, "slot_start", trips=1), **CHICAGO).slots.length_s) == {6 * 3600}


def test_slot_in_skipped_hour_does_not_last_a_day():
    table = make_log(["2025-03-09 02:00"], "slot_start", slot_end="2025-03-09 03:00", trips=1)
    assert read_log(table, **CHICAGO).slots.length_s.tolist() == [3600]
