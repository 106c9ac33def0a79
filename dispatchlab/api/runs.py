"""Run a scenario once."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from dispatchlab.api.results import check_result_directory, write_result
from dispatchlab.io.output_directory import check_output_directory, create_result_directory
from dispatchlab.io.used_columns import track_used_columns
from dispatchlab.policies.loading import expire_plugin_files
from dispatchlab.scenarios.precompile import compile_in_background
from dispatchlab.scenarios.runner import create_runner
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.sim.simulation import Progress
from dispatchlab.studies.runs import Run, run_scenario

ScenarioSource = str | Path | Mapping[str, Any]


@track_used_columns()
def run(
    scenario: ScenarioSource,
    *,
    out: str | Path | Literal[True] | None = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    report: bool = True,
    progress: Progress | None = None,
) -> Run:
    """Simulate a scenario once.

    Args:
        scenario: A YAML file, a built-in name, or the same keys as a dict. Wherever a scenario names a file,
            a dict or an override may give a DataFrame or an OSMnx graph instead.
        out: The output directory. With None, nothing is written. True creates a new one in `results/`.
        seed: Replaces the scenario's seed.
        overrides: Dotted keys, and the values that replace theirs.
        report: Whether to write `report.html` in `out`.
        progress: Called with the share of the run that is done.
    """
    file = open_scenario(scenario, overrides, seed=seed)
    validated = file.validate()
    output_directory = None if out is None or out is True else Path(out)
    check_result_directory(Run, output_directory, report)
    if out is True:
        check_output_directory(Path("results"), ())
    with compile_in_background(validated):
        runner = create_runner(validated)
        result = run_scenario(file.name, runner, progress)
    if out is True:
        output_directory = create_result_directory(file.name)
    return write_result(result, file.fill_defaults(runner.scenario, runner.fitted), output_directory, report)


def open_scenario(
    source: ScenarioSource, overrides: Mapping[str, Any] | None, **specified: object
) -> ScenarioFile:
    """Open the scenario `source`, apply `overrides`, then apply each key in `specified` that is not None."""
    expire_plugin_files()
    options = {key: value for key, value in specified.items() if value is not None}
    return ScenarioFile.open(source).apply_overrides(overrides).apply_overrides(options)
