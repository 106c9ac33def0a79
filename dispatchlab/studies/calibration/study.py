"""The calibration study: a search on a log's earlier days, and a back-test on its later ones."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from dispatchlab.inputs.demand.recorded import RecordedDemand
from dispatchlab.io.setting_types import TimePoint
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import DAY_S
from dispatchlab.scenarios.description import describe_scenario
from dispatchlab.scenarios.input_sources import list_input_sources
from dispatchlab.scenarios.runner import ScenarioRunner, create_runner
from dispatchlab.scenarios.scenario_file import ScenarioFile, look_up_value
from dispatchlab.scenarios.service_builder import ServiceBuilder
from dispatchlab.studies.backtest import (
    BASELINE,
    HELD_OUT,
    Backtest,
    ReplayPlan,
    build_backtest_attributes,
    create_tests,
    find_fitted_rows,
)
from dispatchlab.studies.calibration.outputs import (
    build_calibrated_scenario,
    tabulate_parameters,
)
from dispatchlab.studies.calibration.search import CalibrationSearch, SearchBudget, SettingEstimate
from dispatchlab.studies.calibration.space import list_rules
from dispatchlab.studies.replays import require_testable_services
from dispatchlab.studies.trial_runner import TrialRunner
from dispatchlab.studies.trials import Trial

_TRAINING = "training"
_HELD_OUT_SHARE = 0.25
_MIN_JOB_COUNT = 40
_MIN_SPLIT_SPAN_S = 1.5 * DAY_S  # A shorter log is one day or night of operation.
# By service: the jobs that each trial replays, and that the global search simulates in all.
_SEARCH_JOB_COUNTS = {"rides": (20_000, 700_000), "meals": (1500, 20_000), "freight": (1500, 20_000)}
_TRIAL_COUNT_RANGE = 8, 120
_MIN_TRIALS_PER_FINALIST = 16


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Calibration(Backtest):
    """The result of a calibration. `calibrated` is the scenario with the fitted values."""

    KIND = "calibrate"
    SCENARIOS = ("calibrated",)

    parameters: pd.DataFrame
    calibrated: dict[str, Any]


@dataclass(frozen=True, eq=False)
class CalibrationPlan(ReplayPlan):
    """A calibration's training and test variants. `fit_sections` has each service's `demand.fit`, by key."""

    fit_sections: dict[str, dict[str, Any]]


def plan_calibration(file: ScenarioFile) -> CalibrationPlan:
    """Return the plan that splits the logs of `file` into jobs to fit to and jobs to test on."""
    scenario = file.validate()
    runner = create_runner(scenario, may_train=False)
    services = require_testable_services(runner, file.source_name)
    fit_sections = {}
    windows: dict[str, dict[str, Any]] = {BASELINE: {}, _TRAINING: {}}
    for service in services:
        demand = getattr(scenario, service).demand
        key = demand.KEY
        if not demand.fit.is_own_log:
            raise InputError(
                f"{file.source_name} has {key}.fit, but calibrate chooses the jobs to fit to. Remove it, and "
                f"select the log's days with {key}.start and {key}.end."
            )
        fit = {"file": demand.file, "columns": demand.columns, "stages": demand.fit.stages}
        fit |= {name: str(getattr(demand, name)) for name in ("start", "end") if getattr(demand, name)}
        if days := _split_days(runner.builders[service]):
            search_start, test_start = days
            fit["end"] = windows[_TRAINING][f"{key}.end"] = test_start
            if service != "freight":  # Trucks carry their positions and driving hours over several days.
                windows[BASELINE][f"{key}.start"] = test_start
            if search_start:
                windows[_TRAINING][f"{key}.start"] = search_start
        else:
            fit["sample"] = [0, 1 - _HELD_OUT_SHARE]
        fit_sections[f"{key}.fit"] = fit
    runners = {
        name: create_runner(file.apply_overrides(fit_sections | window, file.source_name).validate())
        for name, window in windows.items()
    }
    tests = {
        name: create_tests(
            each, {service: find_fitted_rows(each, service) == (name == _TRAINING) for service in services}
        )
        for name, each in runners.items()
    }
    return CalibrationPlan(file, scenario.study, {}, runners, services[0], tests, fit_sections)


def _split_days(builder: ServiceBuilder) -> tuple[str | None, str] | None:
    """Return the dates on which the search and the test of the log of `builder` start, or None for one day.

    The search starts after the log does only if the training days have too many jobs to replay.
    """
    span = builder.span
    ready_s = cast(RecordedDemand, builder.data.demand).rows.ready_s
    ready_s = ready_s[ready_s >= span.window.start_s]
    if len(ready_s) < _MIN_JOB_COUNT:
        raise InputError(
            f"{builder.service}.demand has {len(ready_s)} jobs, and a calibration needs {_MIN_JOB_COUNT} or "
            "more. Give a longer log."
        )
    if not span.is_dated or np.ptp(ready_s) < _MIN_SPLIT_SPAN_S:
        return None
    days, job_counts = np.unique(span.clock.to_clock_s(ready_s) // DAY_S, return_counts=True)
    earlier_counts = np.cumsum(job_counts) - job_counts
    test_index = 1 + int(abs(earlier_counts[1:] / len(ready_s) - (1 - _HELD_OUT_SHARE)).argmin())
    max_job_count = _SEARCH_JOB_COUNTS[builder.service][0]
    search_index = min(
        int(np.searchsorted(earlier_counts, earlier_counts[test_index] - max_job_count)), test_index - 1
    )
    search_start, test_start = (
        str(TimePoint((span.get_date(0) + pd.Timedelta(days=days[index])).date(), 0))
        for index in (search_index, test_index)
    )
    return search_start if search_index else None, test_start


def _get_budget(runner: ScenarioRunner, service: str) -> SearchBudget:
    job_count = len(cast(RecordedDemand, runner.builders[service].data.demand).rows.ids)
    trial_count = int(np.clip(_SEARCH_JOB_COUNTS[service][1] / job_count, *_TRIAL_COUNT_RANGE))
    return SearchBudget(trial_count, min(3, math.ceil(trial_count / _MIN_TRIALS_PER_FINALIST) + 1))


def run_calibration(plan: CalibrationPlan, trial_runner: TrialRunner) -> Calibration:
    """Search the settings of each service of `plan` with `trial_runner`, and back-test the result."""
    training = plan.runners[_TRAINING]
    searches = [
        (
            test,
            list_rules(training, test, plan.file.values[test.service]),
            _get_budget(training, test.service),
        )
        for test in plan.tests[_TRAINING]
    ]
    replication_count = plan.settings.replications
    trial_runner.expect_trials(
        replication_count + sum(budget.count_simulations(rules) for _, rules, budget in searches)
    )
    estimates = {
        key: SettingEstimate(fitted.value, not fitted.is_bound, fitted.evidence)
        for key, fitted in training.fitted.items()
    }
    searched: dict[str, Any] = {}
    for test, rules, budget in searches:
        service = test.service
        search = CalibrationSearch(
            trial_runner, _TRAINING, test, rules, partial(_build_settings, service, searched)
        )
        found = search.find_estimates(budget, training.scenario.seed)
        searched = _build_settings(
            service, searched, {key: estimate.value for key, estimate in found.items()}
        )
        estimates |= {f"{service}.{key}": estimate for key, estimate in found.items()}

    settings = json.dumps(searched)
    outcomes = trial_runner.run_trials(
        [Trial(BASELINE, index, settings=settings) for index in range(replication_count)]
    )
    lead_fit = plan.fit_sections[f"{plan.lead}.demand.fit"]
    attributes = build_backtest_attributes(
        plan,
        Calibration.KIND,
        trial_runner,
        [outcome.groups for outcome in outcomes],
        HELD_OUT,
        test_start=None if "sample" in lead_fit else lead_fit["end"],
    )
    calibrated_runner = plan.runners[BASELINE].replace_settings(searched)
    attributes["about"] |= {
        "inputs": describe_scenario(calibrated_runner),
        "sources": [source._asdict() for source in list_input_sources(calibrated_runner, searched)],
    }
    fitted_values = {key: fitted.value for key, fitted in training.fitted.items()}
    for test in plan.tests[_TRAINING]:
        # Speeds are net of these times, so a later change to one must not be fitted away.
        section = getattr(training.scenario, test.service).model_dump()
        fitted_values[f"{test.service}.demand.fit.stops"] = {
            key.partition(".")[2]: look_up_value(section, key)
            for key in training.builders[test.service].READER.STOP_KEYS
        }
    return Calibration(
        parameters=tabulate_parameters(plan.file, estimates),
        calibrated=build_calibrated_scenario(plan.file, plan.fit_sections | fitted_values | searched),
        **attributes,
    )


def _build_settings(service: str, earlier: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `earlier` and the `values` of `service`, by full dotted key."""
    return {**earlier, **{f"{service}.{key}": value for key, value in values.items()}}
