"""What a calibration writes: the calibrated scenario, and the table of its parameters."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from dispatchlab.scenarios.absolute_paths import make_paths_absolute
from dispatchlab.scenarios.scenario_file import ScenarioFile, look_up_value, record_unused_keys
from dispatchlab.studies.calibration.search import SettingEstimate


def build_calibrated_scenario(file: ScenarioFile, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the scenario of `file` with `values` by dotted key, and with absolute paths."""
    calibrated = file.apply_overrides(values, file.source_name)
    original = file.validate()
    for service in original.services:
        policy = getattr(original, service).policy["name"]
        if values.get(f"{service}.policy.name", policy) != policy:
            # A variant's policy settings are those of the policy that the scenario had.
            variants = {
                name: {f"{service}.policy": policy} | dict(keys)
                if any(key.startswith(f"{service}.policy.") for key in keys or ())
                else keys
                for name, keys in calibrated.values.get("variants", {}).items()
            }
            calibrated = calibrated.apply_overrides(
                {"variants": variants} if variants else {}, file.source_name
            )
    scenario = calibrated.validate()
    scenarios = [scenario, *calibrated.validate_variants(scenario.variants).values()]
    return make_paths_absolute(calibrated.values, scenarios) | record_unused_keys(scenario)


def tabulate_parameters(file: ScenarioFile, estimates: Mapping[str, SettingEstimate]) -> pd.DataFrame:
    """Return a row for each of `estimates`, beside the value that `file` gives its key without a log."""
    policies = {
        key.removesuffix(".name"): estimate.value
        for key, estimate in estimates.items()
        if key.endswith(".policy.name")
    }
    defaults = file.validate().model_dump()
    policy_defaults = file.apply_overrides(policies, file.source_name).validate().model_dump()
    rows = []
    for key, estimate in estimates.items():
        source = policy_defaults if ".policy." in key and not key.endswith(".name") else defaults
        for full_key, value in _flatten_values(key, estimate.value):
            default = look_up_value(source, full_key)
            if full_key == key or default != value:
                rows.append(
                    (
                        full_key,
                        _format_value(default),
                        _format_value(value),
                        estimate.evidence,
                        estimate.is_identified,
                    )
                )
    return pd.DataFrame(rows, columns=["key", "default", "fitted", "evidence", "identifiable"])


def _flatten_values(key: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _flatten_values(f"{key}.{name}", item)
    else:
        yield key, value


def _format_value(value: object) -> str:
    if isinstance(value, Mapping):
        return "on"
    return f"{value:g}" if isinstance(value, float) else "none" if value is None else str(value).lower()
