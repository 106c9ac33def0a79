"""Studies, which run many paired replications of a scenario."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from dispatchlab.api.results import check_result_directory, write_result
from dispatchlab.api.runs import ScenarioSource, open_scenario
from dispatchlab.io.used_columns import track_used_columns
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.sim.simulation import Progress
from dispatchlab.studies.backtest import Backtest, attach_backtest, plan_backtest, run_backtest
from dispatchlab.studies.calibration.study import Calibration, plan_calibration, run_calibration
from dispatchlab.studies.capacity import Capacity, plan_capacity, run_capacity_study
from dispatchlab.studies.compare import Comparison, plan_comparison, run_comparison
from dispatchlab.studies.plans import StudyPlan
from dispatchlab.studies.results import Result
from dispatchlab.studies.sweep import Sweep, plan_sweep, run_sweep
from dispatchlab.studies.trial_runner import TrialRunner
from dispatchlab.studies.workers import create_executor
lazy from dispatchlab.studies.station_sites import propose_sites
lazy from dispatchlab.studies.tuning.plan import plan_tuning
lazy from dispatchlab.studies.tuning.study import Tuning, run_tuning

_PLANNING_KINDS = ("capacity", "sweep", "tune")


class StudyOptions(TypedDict, total=False):
    """The options of every study. `seed`, `overrides`, `report` and `progress` are as for `run`."""

    out: str | Path | Literal[True] | None
    """The directory to write and to resume from. True names one in `results/` by the study's fingerprint."""
    seed: int | None
    overrides: Mapping[str, Any] | None
    report: bool
    progress: Progress | None
    workers: int | None
    """How many local processes to use. By default, one for each core."""
    cluster: str | None
    """The address of a Dask scheduler, to use instead."""
    replications: int | None
    confidence: float | str | None


@track_used_columns()
def compare(
    scenario: ScenarioSource,
    *,
    primary: str | None = None,
    guardrails: Iterable[str] | Mapping[str, float | str] | None = None,
    precision: float | str | None = None,
    smallest_effect: float | str | None = None,
    live_test: str | None = None,
    **options: Unpack[StudyOptions],
) -> Comparison:
    """Compare the scenario's variants with the first of them, on paired draws.

    Each named argument replaces the key of the same name in the scenario's `study` section.

    Args:
        scenario: As for `run`.
        primary: The metric that the verdict is about.
        guardrails: Metrics that must not become worse, or not by more than a tolerance each.
        precision: Add replications until the primary metric's intervals are this narrow either way.
        smallest_effect: The smallest difference in the primary metric that matters, such as "10s" or "2%".
        live_test: A variant whose policy to try against the baseline's in a switchback and a user-split.
        options: See `StudyOptions`.
    """
    file = _open_study(
        scenario,
        options,
        primary=primary,
        guardrails=guardrails,
        precision=precision,
        smallest_effect=smallest_effect,
        live_test=live_test,
    )
    return _run_study(Comparison, plan_comparison(file), run_comparison, options)


@track_used_columns()
def sweep(
    scenario: ScenarioSource,
    vary: Mapping[str, Iterable[Any]] | None = None,
    *,
    primary: str | None = None,
    targets: str | Iterable[str] | None = None,
    guardrails: Iterable[str] | Mapping[str, float | str] | None = None,
    precision: float | str | None = None,
    **options: Unpack[StudyOptions],
) -> Sweep:
    """Run `scenario` with every combination of the values that `vary` lists for its dotted keys.

    `targets` are as for `capacity`. `primary`, `guardrails`, `precision` and `options` are as for `compare`.
    """
    file = _open_study(
        scenario,
        options,
        vary=vary,
        primary=primary,
        targets=targets,
        guardrails=guardrails,
        precision=precision,
    )
    return _run_study(Sweep, plan_sweep(file), run_sweep, options)


@track_used_columns()
def tune(
    scenario: ScenarioSource,
    vary: Mapping[str, str | Iterable[Any]] | None = None,
    *,
    minimize: str | None = None,
    maximize: str | None = None,
    targets: str | Iterable[str] | None = None,
    guardrails: Iterable[str] | Mapping[str, float | str] | None = None,
    trials: int | None = None,
    **options: Unpack[StudyOptions],
) -> Tuning:
    """Search for the values that optimise a metric within targets, and confirm them on fresh draws.

    Each named argument replaces the key of the same name in the scenario's `study` section.

    Args:
        scenario: As for `run`. The winner is compared with it.
        vary: Each dotted key with a range, such as "100..200" or "10s..2min", or a list of values.
        minimize, maximize: The metric to optimise. Give one of the two.
        targets: Such as "rides.on_time_share >= 0.95".
        guardrails: Metrics that must not be worse than in `scenario`, or not by more than a tolerance each.
        trials: The most combinations to try. By default, 15 and another 15 for each key.
        options: See `StudyOptions`.
    """
    file = _open_study(scenario, options, vary=vary, targets=targets, guardrails=guardrails, trials=trials)
    if minimize or maximize:  # Either replaces both of the scenario's.
        file = file.apply_overrides({"study.minimize": minimize, "study.maximize": maximize})
    return _run_study(Tuning, plan_tuning(file), run_tuning, options)


@track_used_columns()
def capacity(
    scenario: ScenarioSource,
    targets: str | Iterable[str] | None = None,
    *,
    growth: Iterable[float | str] | None = None,
    roster: bool | Mapping[str, str] | None = None,
    **options: Unpack[StudyOptions],
) -> Capacity:
    """Find the smallest fleet that meets every target, and confirm it on independent replications.

    Args:
        scenario: As for `run`.
        targets: Such as "rides.on_time_share >= 0.95".
        growth: Changes in demand to size the fleet for as well, such as 0.5 or "50%".
        roster: False for no shift roster, or its `min_shift` and `max_shift`.
        options: See `StudyOptions`.
    """
    file = _open_study(scenario, options, targets=targets, growth=growth, roster=roster)
    return _run_study(Capacity, plan_capacity(file), run_capacity_study, options)


@track_used_columns()
def backtest(scenario: ScenarioSource, **options: Unpack[StudyOptions]) -> Backtest:
    """Replay the scenario's log, and compare the simulated outcomes with the recorded ones.

    Args:
        scenario: As for `run`. Its demand must be a log with outcomes.
        options: See `StudyOptions`.
    """
    return _run_study(Backtest, plan_backtest(_open_study(scenario, options)), run_backtest, options)


@track_used_columns()
def calibrate(scenario: ScenarioSource, **options: Unpack[StudyOptions]) -> Calibration:
    """Fit what the scenario leaves unset to its log's earlier days, and back-test that on the later ones.

    The result's `calibrated`, which is also written as `calibrated.yaml`, is a scenario for any command.

    Args:
        scenario: As for `run`. Its demand must be a log with outcomes.
        options: See `StudyOptions`.
    """
    return _run_study(Calibration, plan_calibration(_open_study(scenario, options)), run_calibration, options)


@track_used_columns()
def sites(
    scenario: ScenarioSource,
    *,
    count: int | None = None,
    plug_count: int | None = None,
    power_kw: float | None = None,
    primary: str | None = None,
    **options: Unpack[StudyOptions],
) -> Comparison:
    """Propose sites for charging stations from a simulated day, and compare them with the present stations.

    The result's `sites` has both. The scenario's own variants are not run.

    Args:
        scenario: As for `run`.
        count: The number of sites.
        plug_count: The plugs at each.
        power_kw: The power of each plug.
        primary: As for `compare`.
        options: See `StudyOptions`.
    """
    settings = {"sites.count": count, "sites.plug_count": plug_count, "sites.power_kw": power_kw}
    file = _open_study(scenario, options, primary=primary, **settings)
    if file.validate().study.repeatable is None:
        file = file.apply_overrides({"study.repeatable": True})
    proposal = propose_sites(file)

    def check_sites(plan: StudyPlan, trial_runner: TrialRunner) -> Comparison:
        return replace(run_comparison(plan, trial_runner), sites=proposal.sites)

    return _run_study(Comparison, plan_comparison(proposal.file), check_sites, options)


def _open_study(scenario: ScenarioSource, options: StudyOptions, **study_settings: object) -> ScenarioFile:
    if unknown := options.keys() - StudyOptions.__annotations__:
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
    study_settings |= {key: options.get(key) for key in ("replications", "confidence")}
    overrides = {f"study.{key}": value for key, value in study_settings.items()}
    return open_scenario(scenario, options.get("overrides"), seed=options.get("seed"), **overrides)


def _run_study[Kind: Result, Plan: StudyPlan](
    result_type: type[Kind],
    plan: Plan,
    run_plan: Callable[[Plan, TrialRunner], Kind],
    options: StudyOptions,
) -> Kind:
    out = options.get("out")
    report = options.get("report", True)
    if out is True:
        out = Path("results", f"{plan.file.name}-{result_type.KIND}-{plan.fingerprint[:6]}")
    directory = Path(out) if out else None
    spec = plan.create_trial_spec(by_area=result_type is Comparison)
    repeatable = plan.settings.repeatable
    spec = replace(
        spec, is_repeatable=result_type.KIND in _PLANNING_KINDS if repeatable is None else repeatable
    )
    check_result_directory(result_type, directory, report)
    scenario = plan.export_scenario()
    with create_executor(spec, options.get("workers"), options.get("cluster")) as executor:
        result = run_plan(plan, TrialRunner(spec, executor, directory, options.get("progress")))
    if not isinstance(result, Backtest):
        result = attach_backtest(result, plan.runners[plan.baseline], plan.settings.confidence)
    return write_result(result, scenario, directory, report)
