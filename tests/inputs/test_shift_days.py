"""Shifts that run only on some weekdays."""

import pandas as pd
import pytest

from dispatchlab import InputError
from dispatchlab.inputs.weekdays import parse_weekdays
from dispatchlab.scenarios.runner import create_builder
from tests.support.scenario_factory import make_scenario

# From Thursday to Monday.
DATES = {"SERVICE.demand.start": "2025-03-06 00:00", "SERVICE.demand.end": "2025-03-11 00:00"}


def list_shift_hours(service, fleet, overrides=DATES):
    """Return the start and end of each shift of `fleet`, in hours since the first midnight."""
    shifts = create_builder(
        make_scenario(service, overrides | {"SERVICE.fleet": fleet}).validate()
    ).roster.shifts
    return sorted(zip(shifts["start_s"] / 3600, shifts["end_s"] / 3600, strict=True))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (["Sun", "saturday"], "sat sun"),
        ("SAT", "sat"),
        ("Tues., Thurs and Sundays", "tue thu sun"),
        ("Mon - Wed", "mon tue wed"),
        ("friday to monday", "mon fri sat sun"),
        (["weekends", "sat"], "sat sun"),
        ("weekdays", "mon tue wed thu fri"),
    ],
)
def test_weekdays_are_parsed_as_typed(value, expected):
    assert parse_weekdays(value) == expected.split()


@pytest.mark.parametrize("value", ["s", "t", 6, "samstag", ""])
def test_unknown_weekday_is_refused(value):
    with pytest.raises(InputError, match=r"(?s)shifts.0.days.*no day of the week"):
        list_shift_hours(
            "rides", {"size": 1, "shifts": [{"start": "08:00", "end": "09:00", "days": [value]}]}
        )


@pytest.mark.parametrize("service", ["rides", "meals", "freight"])
def test_overnight_shift_belongs_to_its_first_day(service):
    shifts = [
        {"start": "22:00", "end": "06:00", "days": ["wed", "sat"]},
        {"start": "09:00", "end": "17:00", "days": "Monday"},
    ]
    assert list_shift_hours(service, {"size": 2, "shifts": shifts}) == [(-2, 6), (70, 78), (105, 113)]


@pytest.mark.parametrize("header", ["day", "Weekday"])
def test_roster_file_accepts_weekdays(header):
    roster = pd.DataFrame(
        {
            header: ["Sat", "thu-fri"],
            "start": ["22:00", "09:00"],
            "end": ["06:00", "17:00"],
            "vehicles": [2, 1],
        }
    )
    assert list_shift_hours("rides", {"file": roster}) == [(9, 17), (33, 41), (70, 78), (70, 78)]
    with pytest.raises(InputError, match=r"'Stt'.*Write a weekday"):
        list_shift_hours("rides", {"file": roster.replace("Sat", "Stt")})
    with pytest.raises(InputError, match="demand has no dates"):
        list_shift_hours("rides", {"file": roster}, {})


def test_days_need_dated_demand():
    with pytest.raises(
        InputError, match=r"meals.fleet.shifts.0.days is \[sat\], but the demand has no dates"
    ):
        list_shift_hours(
            "meals", {"size": 1, "shifts": [{"start": "08:00", "end": "09:00", "days": "sat"}]}, {}
        )
