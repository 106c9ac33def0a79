"""Read, override and validate scenario files."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

from dispatchlab.inputs.settings import CONTROLLER_KEYS, is_plugin_name
from dispatchlab.io.file_content import decode_text
from dispatchlab.io.saved_inputs import save_inputs
from dispatchlab.io.setting_types import expand_user
from dispatchlab.policies.loading import ObjectName, fill_defaults
from dispatchlab.runtime.errors import InputError, suggest_correction
from dispatchlab.runtime.settings import validate_settings
from dispatchlab.scenarios.applicability import ScenarioSettings, check_scenario_settings
from dispatchlab.scenarios.derived_defaults import (
    apply_derived_defaults,
    list_derived_defaults,
    remove_derived_defaults,
)
from dispatchlab.scenarios.schema import Scenario
from dispatchlab.scenarios.study_settings import MAX_VARIANTS
from dispatchlab.scenarios.yaml_format import MAX_DEPTH, parse_yaml, to_yaml
lazy from dispatchlab.scenarios.charging import fill_charging_defaults

SCENARIO_FORMAT = Scenario.model_fields["format"].default
MAX_YAML_BYTES = 1_000_000
_BUILT_IN_SCENARIOS = {path.stem: path for path in sorted((Path(__file__).parent / "builtin").glob("*.yaml"))}


class _OptionKey(str):
    """A dotted key from the command line, with the `option` that set it."""

    option: str


def parse_override(text: str, listed: bool = False) -> tuple[str, Any]:
    """Parse the `text` of `--set KEY=VALUE` or, if `listed`, of `--vary KEY=V1,V2`, into a key and value."""
    option, form, example = ("--vary", "V1,V2", "100,200") if listed else ("--set", "VALUE", "200")
    key, equals, value = text.partition("=")
    if not (key.strip() and equals):
        raise InputError(f"{option} {text}: write KEY={form}, such as rides.fleet.size={example}.")
    option_key = _OptionKey(key.strip())
    option_key.option = f"{option} {option_key:.80}"
    return option_key, parse_yaml(f"[{value}]" if listed else value, option_key.option, Path.cwd())


@dataclass(frozen=True)
class ScenarioFile:
    """A scenario's raw values, before validation."""

    name: str
    source_name: str
    values: dict[str, Any]
    overrides: tuple[tuple[str, str], ...] = ()  # Each key that is not the file's own, and what set it.
    original_values: dict[str, Any] | None = None  # The values before any override.
    is_variant: bool = False

    @classmethod
    def open(cls, source: str | Path | Mapping[str, Any]) -> Self:
        """Return the scenario in `source`: a YAML file, a built-in name or a mapping of values."""
        if isinstance(source, Mapping):
            return cls("scenario", "the scenario", remove_derived_defaults(source))
        path = expand_user(source)
        if not path.is_file() and str(source) in _BUILT_IN_SCENARIOS:
            path = _BUILT_IN_SCENARIOS[str(source)]
        if not path.is_file():
            sibling_files = [str(file) for file in path.parent.glob("*.y*ml")]
            raise InputError(
                f"There is no scenario file or built-in scenario '{source}'. "
                f"{suggest_correction(source, [*_BUILT_IN_SCENARIOS, *sibling_files])}"
            )
        if path.stat().st_size > MAX_YAML_BYTES:
            raise InputError(
                f"{source} holds over {MAX_YAML_BYTES // 10**6} MB, which is the limit for a scenario. "
                "Give the YAML file that names your map and tables."
            )
        try:
            values = parse_yaml(decode_text(path.read_bytes()), str(source), path.absolute().parent)
        except (OSError, UnicodeError) as error:
            raise InputError(f"{source} cannot be read ({error}). Save it as YAML in UTF-8.") from None
        if not isinstance(values, dict):
            raise InputError(
                f"{source} holds {values!r:.60}, not a scenario. "
                "Write sections such as 'network:' and 'rides:'."
            )
        return cls(path.stem, str(source), remove_derived_defaults(values))

    def apply_overrides(self, overrides: Mapping[str, Any] | None, variant_name: str | None = None) -> Self:
        """Return a copy with the whole value of each dotted key in `overrides` replaced.

        With a `variant_name`, the copy is a variant, and error messages call it by that name.
        """
        values = self.values
        sources = list(self.overrides)
        for key, value in (overrides or {}).items():
            sources.append((str(key), getattr(key, "option", "the options")))
            if len(path := str(key).split(".")) > MAX_DEPTH:
                raise InputError(
                    f"{sources[-1][1]}: {key!s:.40}... is nested over {MAX_DEPTH} deep, which is the limit."
                )
            values = _replace_value(values, path, value, str(key))
            if path[1:] == ["demand", "file"]:
                values = _drop_calibrated_dates(values, path[0], {*map(str, overrides or ()), *dict(sources)})
        return replace(
            self,
            values=values,
            source_name=variant_name or self.source_name,
            overrides=() if variant_name else tuple(sources),
            original_values=self.values if self.original_values is None else self.original_values,
            is_variant=self.is_variant or variant_name is not None,
        )

    def validate(self) -> Scenario:
        """Return the Scenario with its defaults filled in, or raise InputError."""
        if isinstance(version := self.values.get("format"), int | float) and version > SCENARIO_FORMAT:
            raise InputError(
                f"{self.source_name} has scenario format {version}, and this dispatchlab reads up to "
                f"{SCENARIO_FORMAT}. Upgrade dispatchlab."
            )
        try:
            scenario = apply_derived_defaults(validate_settings(Scenario, self.values, self.source_name))
            scenario = scenario.map_policies(
                lambda choice, key: fill_defaults(
                    choice, self.source_name, key, key.endswith(CONTROLLER_KEYS)
                )
            )
            has_batteries = any(getattr(scenario, name).fleet.has_batteries for name in scenario.services)
            if has_batteries and scenario.charging.stations is not None:
                scenario = fill_charging_defaults(scenario, self.source_name)
            if not self.is_variant:  # A study checks its variants together.
                self._check_applicability(scenario)
            return scenario
        except InputError as error:
            error.args = ("\n".join(map(self._attribute_error, str(error).splitlines())),)
            raise

    def validate_variants(self, variants: Mapping[str, Mapping[str, Any] | None]) -> dict[str, Scenario]:
        """Return the Scenario for each of `variants`, which maps names to overrides."""
        return {
            str(name): self.apply_overrides(overrides, f"{self.source_name}, variant '{name}'").validate()
            for name, overrides in variants.items()
        }

    def fill_defaults(self, scenario: Scenario, fitted_keys: Iterable[str] = ()) -> dict[str, Any]:
        """Return the values of a run's scenario.yaml.

        `scenario` is the result of `validate`, with values from its logs at `fitted_keys`.
        """
        filled = scenario.model_dump()
        derived = list_derived_defaults(self.values, filled, fitted_keys)
        return filled | {"derived": derived} | record_unused_keys(scenario)

    def _check_applicability(self, scenario: Scenario) -> None:
        if not ScenarioSettings(scenario).list_unused_keys():
            return
        original_values = self.values if self.original_values is None else self.original_values
        variants = chain(_iterate_valid_variants(self.values), _iterate_valid_variants(original_values))
        check_scenario_settings(scenario, self.source_name, _validate_or_none(original_values), variants)

    def _attribute_error(self, message: str) -> str:
        """Return the error `message`, naming the override that caused the error if there is one."""
        if match := re.match(rf"{re.escape(self.source_name)}(: (unknown key )?'?([^\s':]+).*)", message):
            for key, source in reversed(self.overrides):
                is_within = f"{key}.".startswith(f"{match[3]}.")
                if f"{match[3]}.".startswith(f"{key}.") or (is_within and match[2]):
                    return source + match[1]
                if is_within:  # An error in the whole section, to which both contribute.
                    return f"{self.source_name} with {source}{match[1]}"
        return message


def write_scenario(path: Path, values: Mapping[str, Any]) -> None:
    """Write the scenario `values` to `path`, and the tables and graphs among them beside it."""
    path.write_text(to_yaml(save_inputs(values, path.parent), _name_object), encoding="utf-8")


def _name_object(value: object) -> str:
    is_plugin = isinstance(value, type) or is_plugin_name(value)
    return str(ObjectName.from_object(value) if is_plugin else value)


def record_unused_keys(scenario: Scenario) -> dict[str, list[str]]:
    """Return the `unused` entry with which `scenario` runs without its variants, if it needs one."""
    unused = ScenarioSettings(scenario).list_unused_keys()
    return {"unused": unused} if unused else {}


def look_up_value(values: Any, key: str) -> object:
    """Return the value at the dotted `key` of the nested `values`, or None."""
    for name in key.split("."):
        if isinstance(values, list | tuple):
            values = {str(index): item for index, item in enumerate(values)}
        values = values.get(name) if isinstance(values, Mapping) else None
    return values


def _validate_or_none(values: Mapping[str, Any]) -> Scenario | None:
    with suppress(InputError):
        return apply_derived_defaults(validate_settings(Scenario, values, "the scenario"))
    return None


def _iterate_valid_variants(values: dict[str, Any]) -> Iterator[Scenario]:
    """Yield the valid variants and sweep points of `values`. The study that runs the others reports them."""
    if (scenario := _validate_or_none(values)) is None:
        return
    file = ScenarioFile("scenario", "the scenario", values)
    for overrides in islice(chain(scenario.variants.values(), scenario.study.iterate_points()), MAX_VARIANTS):
        with suppress(InputError):
            if variant := _validate_or_none(file.apply_overrides(overrides).values):
                yield variant


def _drop_calibrated_dates(values: dict[str, Any], service: str, overridden_keys: set[str]) -> dict[str, Any]:
    """Return `values` without the dates of the demand of `service`, if it has a `fit.file`.

    They lie in the log that it was calibrated on, which another log replaces. `overridden_keys` are kept.
    """
    demand = values[service]["demand"]
    if isinstance(fit := demand.get("fit"), Mapping) and fit.get("file") is not None:
        for name in ("start", "end"):
            key = f"{service}.demand.{name}"
            if key not in overridden_keys and re.search(r"\d{4}", str(demand.get(name))):
                values = _replace_value(values, key.split("."), None, key)
    return values


def _replace_value(section: Any, path: list[str], value: object, key: str) -> Any:
    if not path:
        return value
    if isinstance(section, list | tuple):
        if not (path[0].isdigit() and int(path[0]) < len(section)):
            raise InputError(f"{key}: '{path[0]}' is no position in this list. Use 0 to {len(section) - 1}.")
        return [
            _replace_value(item, path[1:], value, key) if index == int(path[0]) else item
            for index, item in enumerate(section)
        ]
    parent_key = key.removesuffix("." + ".".join(path))
    is_policy_name = isinstance(section, str) and parent_key.endswith(".policy")
    if is_policy_name or (parent_key.endswith((".policy", *CONTROLLER_KEYS)) and is_plugin_name(section)):
        section = {"name": section}
    section = section if isinstance(section, Mapping) else {}
    return {**section, path[0]: _replace_value(section.get(path[0]), path[1:], value, key)}
