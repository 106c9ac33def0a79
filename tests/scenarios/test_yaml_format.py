"""Scalars keep their meaning when YAML is parsed and written."""

from pathlib import Path

import pytest
from ruamel.yaml import YAML

from dispatchlab import InputError
from dispatchlab.scenarios.yaml_format import parse_yaml, to_yaml

AMBIGUOUS_STRINGS = ["18:00", "off", "no", "010", "1e3", "0o7", "2025-03-04", "null", "=", "", "a\nb", "é"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("18:00", "18:00"), ("010", 10), ("1e3", 1000.0), ("off", "off"), ("2025-03-04", "2025-03-04")],
)
def test_scalars_follow_yaml_1_2(text, expected):
    assert parse_yaml(f"key: {text}", "the file", Path()) == {"key": expected}


def test_written_strings_are_strings_in_both_yaml_versions():
    text = to_yaml({"values": AMBIGUOUS_STRINGS}, str)
    assert parse_yaml(text, "the file", Path()) == {"values": AMBIGUOUS_STRINGS}
    assert YAML(typ="safe", pure=True).load(f"%YAML 1.1\n---\n{text}") == {"values": AMBIGUOUS_STRINGS}


def test_version_directive_is_ignored():
    assert parse_yaml("%YAML 1.1\n---\nkey: 18:00", "the file", Path()) == {"key": "18:00"}


@pytest.mark.parametrize("text", ["!!bool x", "!!float ''", "!!omap [a: 1, a: 2]", "!!python/name:math.pi"])
def test_invalid_tag_raises_input_error(text):
    with pytest.raises(InputError, match="the file"):
        parse_yaml(text, "the file", Path())


def test_repeated_key_beside_merge_key_is_refused():
    with pytest.raises(InputError, match="'size' is set twice"):
        parse_yaml("a: &a {size: 1}\nb: {<<: *a, size: 2, size: 3}", "the file", Path())
