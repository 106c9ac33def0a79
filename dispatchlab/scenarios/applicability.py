"""Reject a setting that can have no effect, in a scenario, a variant or a sweep."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache, cached_property
from typing import Any, NamedTuple

from pydantic import BaseModel

from dispatchlab.runtime.errors import InputError
from dispatchlab.scenarios.applicability_rules import RULES, Rule, RuleContext
from dispatchlab.scenarios.schema import SERVICES, Scenario


class Setting(NamedTuple):
    """The value of one scenario key, in a form that can be compared and printed."""

    value: object  # Hashable, and equal for equal values.
    is_default: bool
    text: str  # The value as a scenario file has it, or empty if it is a section, a map, a list or a table.


class ScenarioSettings:
    """The settings of `scenario` by dotted key. `logs` has each service's `RecordedDemand`, if read."""

    def __init__(self, scenario: Scenario, logs: Mapping[str, Any] | None = None) -> None:
        self._scenario = scenario
        self._logs = logs or {}

    @cached_property
    def by_key(self) -> dict[str, Setting]:
        return dict(_walk_settings(self._scenario, ""))

    def find_broken_rule(self, key: str, in_study: bool = False) -> Rule | None:
        """Return the first rule by which `key` has no effect. `in_study` adds the `study_only` rules."""
        service = key.partition(".")[0]
        section = getattr(self._scenario, service) if service in SERVICES else None
        context = RuleContext(self._scenario, section, self._logs.get(service))
        rules = (rule for rule in _match_rules(key) if in_study or not rule.study_only)
        return next((rule for rule in rules if not rule.applies(context)), None)

    def list_unused_keys(self) -> list[str]:
        """Return the keys that differ from their defaults and have no effect."""
        changed = (key for key, setting in self.by_key.items() if not setting.is_default)
        return [key for key in changed if self.find_broken_rule(key)]

    def select_effective(self, keys: Iterable[str]) -> tuple[tuple[str, object], ...]:
        """Return those of `keys` that can have an effect in a study, each with its value."""
        present = (key for key in keys if key in self.by_key)
        effective = (key for key in present if not self.find_broken_rule(key, in_study=True))
        return tuple((key, self.by_key[key].value) for key in effective)

    def make_error(self, key: str, source_name: str) -> InputError:
        """Return the error for `key`, which has no effect in the scenario named `source_name`."""
        rule = self.find_broken_rule(key) or self.find_broken_rule(key, in_study=True)
        assert rule is not None
        message = rule.message.replace("SERVICE", key.partition(".")[0])
        remedy = f", or remove {key}" if ". " in message else f". Remove {key}"
        value = self.by_key[key].text or "set"
        return InputError(f"{source_name}: {key} is {value}, but has no effect, because {message}{remedy}.")


@cache
def _match_rules(key: str) -> list[Rule]:
    service, _, rest = key.partition(".")
    spellings = (key, f"SERVICE.{rest}") if service in SERVICES else (key,)
    return [
        rule
        for rule in RULES
        if any(fnmatchcase(spelling, pattern) for spelling in spellings for pattern in rule.keys.split())
    ]


def _walk_settings(model: BaseModel, prefix: str) -> Iterator[tuple[str, Setting]]:
    fields = {name: field for name, field in type(model).model_fields.items() if not field.exclude}
    leaf_names = {name for name in fields if not isinstance(getattr(model, name), BaseModel)}
    serialized = model.model_dump(include=leaf_names)
    for name, field in fields.items():
        key = prefix + name
        value = getattr(model, name)
        if name == "plugins":
            for kind, choice in value.items():
                yield f"{key}.{kind}", Setting(_freeze(choice), False, choice["name"])
        elif isinstance(value, BaseModel):
            yield key, Setting(True, field.default is not None, "")
            yield from _walk_settings(value, f"{key}.")
        else:
            frozen = _freeze(value)
            yield key, Setting(frozen, frozen == _freeze(field.default), _format_scalar(serialized.get(name)))


def _freeze(value: object) -> object:
    if isinstance(value, BaseModel | Mapping):
        return tuple((name, _freeze(item)) for name, item in dict(value).items())
    if isinstance(value, list | tuple):
        return tuple(map(_freeze, value))
    return value if isinstance(value, Hashable) else id(value)


def _format_scalar(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return f"{value:g}"
    return value if isinstance(value, str) else ""


def check_scenario_settings(
    scenario: Scenario, source_name: str, original: Scenario | None, variants: Iterable[Scenario]
) -> None:
    """Raise InputError if a key of `scenario` differs from its default and can have no effect.

    Args:
        scenario: The scenario, with any overrides.
        source_name: Its name in a message.
        original: The scenario without those overrides, if that is valid. A key that it lists under `unused`,
            or that an override made inapplicable, is accepted at the value that it has there.
        variants: Its variants and sweep points. A key that applies in any of them is accepted. They are
            consumed only as far as is needed.
    """
    settings = ScenarioSettings(scenario)
    unused = settings.list_unused_keys()
    if unused and original:
        before = ScenarioSettings(original)
        unused = [
            key
            for key in unused
            if before.by_key.get(key) != settings.by_key[key]
            or (before.find_broken_rule(key) and not {key, "*"} & set(original.unused))
        ]
    remaining = map(ScenarioSettings, variants)
    while unused and (variant := next(remaining, None)):
        unused = [
            key
            for key in unused
            if variant.by_key.get(key) != settings.by_key[key] or variant.find_broken_rule(key)
        ]
    if unused:
        raise settings.make_error(unused[0], source_name)


def check_variant_settings(base: Scenario, variants: Mapping[str, ScenarioSettings]) -> None:
    """Raise InputError if a variant of `base` sets a key with no effect, or differs only in such keys.

    `variants` has each variant under its name in a message.
    """
    base_settings = ScenarioSettings(base).by_key
    for source_name, variant in variants.items():
        for key in variant.list_unused_keys():
            if variant.by_key[key] != base_settings.get(key):
                raise variant.make_error(key, source_name)

    differing_keys = _list_differing_keys(variants.values())
    first_by_effect: dict[object, ScenarioSettings] = {}
    for source_name, variant in variants.items():
        equivalent = first_by_effect.setdefault(variant.select_effective(differing_keys), variant)
        _check_identical([variant, equivalent], source_name)


def check_sweep_settings(lines: Iterable[Sequence[ScenarioSettings]], source_name: str) -> None:
    """Raise InputError if one varied key can have no effect anywhere in a sweep.

    Each of `lines` has the sweep points that differ only in that key.
    """
    lines = list(lines)
    for points in lines:
        differing_keys = _list_differing_keys(points)
        if len({point.select_effective(differing_keys) for point in points}) > 1:
            return
    for points in lines:
        _check_identical(points, source_name)


def _check_identical(scenarios: Sequence[ScenarioSettings], source_name: str) -> None:
    """Raise InputError if `scenarios`, which have the same effective settings, differ in another."""
    if differing_keys := _list_differing_keys(scenarios):
        key = differing_keys[0]
        having_key = [scenario for scenario in scenarios if key in scenario.by_key]
        raise min(having_key, key=lambda scenario: scenario.by_key[key].is_default).make_error(
            key, source_name
        )


def _list_differing_keys(scenarios: Iterable[ScenarioSettings]) -> list[str]:
    tables = [scenario.by_key for scenario in scenarios]
    keys = dict.fromkeys(key for table in tables for key in table)
    return [key for key in keys if any(table.get(key) != tables[0].get(key) for table in tables)]
