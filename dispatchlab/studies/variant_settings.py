"""The settings in which the variants of a comparison differ, as text that a report can show."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dispatchlab.scenarios.scenario_file import look_up_value
from dispatchlab.studies.plans import StudyPlan


def describe_variant_settings(plan: StudyPlan) -> dict[str, dict[str, str]]:
    """Return by variant of `plan` the value at each dotted key in which it differs from the baseline.

    The baseline has its own value at each of those keys. A list or a table may hold positions, so only its
    kind is given.
    """
    values = {name: runner.scenario.model_dump() for name, runner in plan.runners.items()}
    keys = {str(name): list(_list_leaf_keys(overrides or {})) for name, overrides in plan.variants.items()}
    baseline, *others = values
    settings: dict[str, dict[str, str]] = {name: {} for name in values}
    for name in others:
        for key in (*keys[name], *keys[baseline]):
            old, new = (look_up_value(values[each], key) for each in (baseline, name))
            is_section = isinstance(old, Mapping) or isinstance(new, Mapping)
            old_text, new_text = (
                "off" if is_section and value is None else _format_value(value) for value in (old, new)
            )
            if old_text == new_text and not _is_same(old, new):
                new_text += ", changed"
            if old_text != new_text:
                for variant, value, text in ((baseline, old, old_text), (name, new, new_text)):
                    if value is not None or ".policy." not in key:  # Another policy lacks the setting.
                        settings[variant][key] = text
    return settings


def _list_leaf_keys(overrides: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in overrides.items():
        if isinstance(value, Mapping) and value:
            yield from _list_leaf_keys(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}".removesuffix(".name")


def _is_same(old: object, new: object) -> bool:
    """Return True if the values `old` and `new`, which have the same text, are the same."""
    if isinstance(new, Mapping | str | float | int):  # A mapping's own keys are compared one by one.
        return True
    return repr(old) == repr(new) if isinstance(new, list | tuple | Path) else old is new


def _format_value(value: object) -> str:
    if isinstance(value, Mapping):
        return Path(value["name"]).name if "name" in value else "on"
    if isinstance(value, Path):
        return value.name
    if isinstance(value, list | tuple):
        return f"list of {len(value):,}"
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return f"{value:.10g}"
    return value if isinstance(value, str) else "data given in memory"
