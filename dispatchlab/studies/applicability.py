"""Validation that the settings which a study changes can affect its results."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from dispatchlab.inputs.demand.recorded import RecordedDemand
from dispatchlab.runtime.errors import InputError
from dispatchlab.scenarios.applicability import ScenarioSettings, check_sweep_settings, check_variant_settings
from dispatchlab.scenarios.runner import ScenarioRunner
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.scenarios.schema import Scenario
from dispatchlab.scenarios.study_settings import Study

_PREREQUISITES = {"max_replications": "precision", "switch_every": "live_test"}


def check_study_settings(
    file: ScenarioFile,
    overrides: Mapping[str, Mapping[str, Any] | None],
    scenarios: Mapping[str, Scenario],
    runners: Mapping[str, ScenarioRunner],
    is_sweep: bool,
) -> None:
    """Raise InputError if the study of `file` sets or varies a key that can have no effect.

    Args:
        file: The base scenario.
        overrides: The dotted keys and values of each variant, by name.
        scenarios: Each variant's scenario, by name.
        runners: The runners of those variants whose files have been read, by name.
        is_sweep: Whether the variants are the points of `study.vary`.
    """
    base = file.validate()
    points = {str(name): point or {} for name, point in overrides.items()}
    for key in (str(key) for point in points.values() for key in point):
        if Scenario.model_fields[key.partition(".")[0]].exclude:
            raise InputError(
                f"{file.source_name}: a variant or sweep sets {key}, which has no effect on a simulation. "
                "Set it once, for the whole study."
            )
    settings = {
        name: ScenarioSettings(scenario, _get_logs(runners[name]) if name in runners else None)
        for name, scenario in scenarios.items()
    }
    if not is_sweep:
        check_variant_settings(
            base, {f"{file.source_name}, variant '{name}'": settings[name] for name in settings}
        )
        return
    for varied_key in next(iter(points.values())):
        lines = defaultdict(list)
        for name, point in points.items():
            other_values = tuple(id(value) for key, value in point.items() if key != varied_key)
            lines[other_values].append(settings[name])
        check_sweep_settings(lines.values(), f"{file.source_name}, study.vary")


def check_study_prerequisites(study: Study, source_name: str) -> None:
    """Raise InputError if `study` sets a key without the key that it refines."""
    for key, prerequisite in _PREREQUISITES.items():
        if getattr(study, key) != Study.model_fields[key].default and getattr(study, prerequisite) is None:
            raise InputError(
                f"{source_name}: study.{key} has no effect without study.{prerequisite}. "
                f"Set that, or remove study.{key}."
            )


def _get_logs(runner: ScenarioRunner) -> dict[str, RecordedDemand]:
    demands = {service: builder.data.demand for service, builder in runner.builders.items()}
    return {service: demand for service, demand in demands.items() if isinstance(demand, RecordedDemand)}
