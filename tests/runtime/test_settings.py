"""Parsing of durations, and the error messages for invalid settings."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dispatchlab import InputError
from dispatchlab.runtime.settings import (
    Amount,
    Count,
    Duration,
    Limit,
    Period,
    Settings,
    Share,
    format_duration,
    parse_duration,
    validate_settings,
)


class SectionSettings(Settings):
    share: Share = 1


class RootSettings(Settings):
    size: Count = 0
    cost: Amount = 0
    wait: Limit = 60
    boarding: Duration = 30
    every: Period = 10
    part: SectionSettings = SectionSettings()
    named: dict[str, SectionSettings] = {}
    listed: tuple[SectionSettings, ...] = ()


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("7min", 420),
        ("1h 30min", 5400),
        (" 1.5 Hours", 5400),
        ("2d", 172_800),
        (0, 0),
        ("none", math.inf),
    ],
)
def test_parse_duration_applies_unit(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", [420, "7", "7m", "-5s", "1,5h", "1h30", "7:00", "min", "", True])
def test_parse_duration_rejects_missing_or_ambiguous_unit(text):
    with pytest.raises(ValueError, match="90s, 7min or 2h"):
        parse_duration(text)


@given(st.integers(0, 10**10))
def test_formatted_duration_round_trips(milliseconds):
    assert parse_duration(format_duration(milliseconds / 1000)) == milliseconds / 1000


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"sise": 1}, "unknown key 'sise'. Did you mean 'size'?"),
        ({"part": {"x": 1}}, "unknown key 'part.x'. Use one of: share."),
        ({"named": {"share": {"shar": 1}}}, "unknown key 'named.share.shar'. Did you mean 'share'?"),
        ({"listed": [{"share": 2}]}, "listed.0.share is 2: it should be less than or equal to 1."),
        ({"listed": "a"}, "listed is 'a': write it as a list"),
        ({"part": 3}, "part is 3: write it as 'key: value' pairs."),
        ({"size": True}, "size is True: write a number."),
        ({"size": 2.5}, "size is 2.5: it should be a valid integer"),
        ({"cost": math.nan}, "cost is nan: it should be a finite number."),
        ({"boarding": "none"}, "boarding is 'none': write a duration of at most a year"),
        ({"every": "0s"}, "every is '0s': write a duration of at least 0.1s."),
    ],
)
def test_error_message_names_key_value_and_remedy(values, message):
    with pytest.raises(InputError) as caught:
        validate_settings(RootSettings, values, "file.yaml")
    assert str(caught.value).startswith(f"file.yaml: {message}")


def test_all_validation_errors_are_reported_together():
    with pytest.raises(InputError, match=r"size is -1.*\n.*wait is 'soon'"):
        validate_settings(RootSettings, {"size": -1, "wait": "soon"}, "file.yaml")


def test_null_section_uses_defaults():
    assert validate_settings(RootSettings, {"part": None}, "file.yaml") == RootSettings()
