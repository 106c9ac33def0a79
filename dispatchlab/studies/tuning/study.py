"""The tuning study: a search, and then the confirmation of its winner on fresh draws beside the start."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple

import pandas as pd

from dispatchlab.io.output_directory import FORMAT
from dispatchlab.scenarios.absolute_paths import make_paths_absolute
from dispatchlab.scenarios.scenario_file import look_up_value, record_unused_keys
from dispatchlab.scenarios.study_settings import MAX_REPLICATIONS
from dispatchlab.studies.day_variation import VariantSamples
from dispatchlab.studies.differences import compute_differences, describe_day_variation
from dispatchlab.studies.plans import format_setting
from dispatchlab.studies.results import Result
from dispatchlab.studies.statistics import compute_half_width, convert_one_sided_confidence
from dispatchlab.studies.targets import (
    MET,
    combine_statuses,
    evaluate_target,
    list_broken_guardrails,
    list_stated_guardrails,
    list_targets,
)
from dispatchlab.studies.trial_runner import TrialRunner
from dispatchlab.studies.tuning.evaluator import PointEvaluator
from dispatchlab.studies.tuning.plan import START, TuningPlan
from dispatchlab.studies.tuning.search import (
    FIRST_REPLICATION,
    MIN_GAIN_SHARE,
    TuningSearch,
    choose_trial_count,
)
from dispatchlab.studies.tuning.space import Point

BEST = "best"

_SAFETY_FACTORS = (1.0, 1.5, 2.2)  # Of each attempt at confirmation: the margin sought, in half-widths.
_LONG_CONFIRMATION_FACTOR = 3
_SEARCH_KEYS = ("vary", "minimize", "maximize", "trials")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tuning(Result):
    """The result of a tuning study."""

    KIND = "tune"
    SCENARIOS = ("best_scenario",)

    best: dict[str, Any]  # The best values, and their metrics on fresh replications.
    best_scenario: dict[str, Any] = field(metadata={"stem": "best"})  # The scenario with those values.
    trials: pd.DataFrame  # Each point that was tried, with its means on the search's replications.
    effects: pd.DataFrame  # How far each key moves the objective and each constrained metric.
    comparison: pd.DataFrame  # Paired differences of the best values from the start.
    replications: pd.DataFrame  # Those of the confirmation.


class _Confirmation(NamedTuple):
    """A `point` on `replications` that had no part in choosing it."""

    point: Point
    replications: range


def run_tuning(plan: TuningPlan, trial_runner: TrialRunner) -> Tuning:
    """Search the space of `plan` with `trial_runner`, and confirm the winner."""
    settings = plan.settings
    space = plan.space
    trial_count = settings.trials or choose_trial_count(space)
    trial_runner.expect_trials(min(trial_count, space.point_count) + 6 * settings.replications)
    evaluator = PointEvaluator(plan, trial_runner)
    start_scenario = plan.runners[START].scenario
    start_dump = start_scenario.model_dump()
    start_values = {each.key: look_up_value(start_dump, each.key) for each in space.dimensions}
    start_levels = (each.find_level(start_values[each.key]) for each in space.dimensions)
    start_point = tuple(
        middle if level is None else level
        for level, middle in zip(start_levels, space.get_point_at(0.5), strict=True)
    )
    search = TuningSearch(space, evaluator, trial_count, settings.replications, start_scenario.seed)
    search.explore_space(start_point)
    if not search.scores:
        raise next(iter(evaluator.errors.values()))
    search.refine_leader()
    attempts = _confirm_winner(plan, search, evaluator)
    winner = attempts[-1]
    pair, samples = _pair_with_start(plan, evaluator, winner)
    replications = pd.DataFrame(
        {"variant": name, "replication": replication, **outcome.metrics}
        for name, variant in samples.items()
        for replication, outcome in zip(winner.replications, variant.outcomes, strict=True)
    )
    comparison = compute_differences(pair, samples, replications.columns[2:])
    values = space.get_values(winner.point)
    return Tuning(
        best=_summarise_winner(pair, samples, comparison, values, start_values),
        best_scenario=_build_best_scenario(plan, values),
        trials=_tabulate_trials(plan, search, evaluator, winner.point),
        effects=_tabulate_effects(plan, search, evaluator, winner.point),
        comparison=comparison,
        replications=replications,
        **pair.build_result_attributes(
            Tuning.KIND,
            trial_runner,
            replications=len(winner.replications),
            attempts=len(attempts),
            **describe_day_variation(pair, samples),
        ),
    )


def _confirm_winner(plan: TuningPlan, search: TuningSearch, evaluator: PointEvaluator) -> list[_Confirmation]:
    """Return each attempt to confirm a winner. After one that fails, the next seeks wider margins."""
    settings = plan.settings
    long_count = min(_LONG_CONFIRMATION_FACTOR * settings.replications, MAX_REPLICATIONS)
    confidence = convert_one_sided_confidence(settings.confidence)
    long_width, usual_width = (
        compute_half_width(1, n, confidence) for n in (long_count, settings.replications)
    )
    narrowing = long_width / (usual_width or 1)
    attempts: list[_Confirmation] = []
    for attempt_number, safety in enumerate(_SAFETY_FACTORS, 1):
        if attempts:
            if math.isinf(search.find_leader(0)[1]):  # Not even a mean meets the targets.
                break
            search.widen_margins(safety)
        point = search.select_point(safety)
        count = settings.replications
        has_run_long = any(len(attempt.replications) > count for attempt in attempts)
        if not has_run_long and _is_worth_long_confirmation(search, safety, narrowing):
            search.select_point(safety * narrowing)
            is_long = _is_worth_long_confirmation(search, safety, narrowing)
            point = search.find_leader(safety * narrowing if is_long else safety)[0]
            count = long_count if is_long else count
        first_replication = FIRST_REPLICATION + attempt_number * MAX_REPLICATIONS
        attempts.append(_Confirmation(point, range(first_replication, first_replication + count)))
        search.add_runs((point, replication) for replication in attempts[-1].replications)
        if _is_confirmed(plan, evaluator, attempts[-1]):
            break
    return attempts


def _is_worth_long_confirmation(search: TuningSearch, safety: float, narrowing: float) -> bool:
    """Return True if margins of `narrowing` times `safety` allow a much lower loss than `safety` does."""
    lean_loss = search.find_leader(safety * narrowing)[1]
    return search.find_leader(safety)[1] > lean_loss + MIN_GAIN_SHARE * abs(lean_loss)


def _is_confirmed(plan: TuningPlan, evaluator: PointEvaluator, attempt: _Confirmation) -> bool:
    samples = evaluator.collect_samples(str(attempt.point), attempt.replications)
    if combine_statuses(_evaluate_targets(plan, samples)) != MET:
        return False
    if not (guardrails := list_stated_guardrails(plan)):
        return True
    differences = compute_differences(*_pair_with_start(plan, evaluator, attempt), guardrails)
    return not list_broken_guardrails(guardrails, differences.set_index("metric"))


def _evaluate_targets(plan: TuningPlan, samples: VariantSamples) -> list[dict[str, Any]]:
    return [evaluate_target(target, samples, plan.settings.confidence) for target in list_targets(plan)]


def _pair_with_start(
    plan: TuningPlan, evaluator: PointEvaluator, attempt: _Confirmation
) -> tuple[TuningPlan, dict[str, VariantSamples]]:
    """Return a plan of only the start and the point of `attempt`, and their samples on its replications."""
    variants = {START: START, BEST: str(attempt.point)}
    samples = {
        name: evaluator.collect_samples(variant, attempt.replications) for name, variant in variants.items()
    }
    runners = {name: variant.runner for name, variant in samples.items()}
    return replace(
        plan, runners=runners, variants={START: {}, BEST: plan.space.get_values(attempt.point)}
    ), samples


def _summarise_winner(
    plan: TuningPlan,
    samples: Mapping[str, VariantSamples],
    comparison: pd.DataFrame,
    values: Mapping[str, Any],
    start_values: Mapping[str, Any],
) -> dict[str, Any]:
    """Return the content of best.json, for the `values` whose differences from the start are `comparison`."""

    def describe_variant(variant: VariantSamples, own_values: Mapping[str, Any]) -> dict[str, Any]:
        targets = _evaluate_targets(plan, variant)
        estimates = {
            metric: variant.estimate_metric(metric, plan.settings.confidence) for metric in differences.index
        }
        return {
            "feasible": combine_statuses(targets) == MET and math.isfinite(estimates[plan.primary].mean),
            "values": {
                key: _convert_to_json(value, plan.settings.vary[key]) for key, value in own_values.items()
            },
            "targets": targets,
            "metrics": {
                metric: {"mean": each.mean, "ci_low": each.ci_low, "ci_high": each.ci_high}
                for metric, each in estimates.items()
            },
        }

    differences = comparison.set_index("metric")
    objective = differences.loc[plan.primary]
    sign = int(objective["ci_low"] > 0) - int(objective["ci_high"] < 0)
    change = ("not shown", "better", "worse")[sign * plan.direction]
    broken_guardrails = list_broken_guardrails(list_stated_guardrails(plan), differences)
    best = describe_variant(samples[BEST], values)
    is_feasible = best.pop("feasible") and not broken_guardrails
    return {
        "format": FORMAT,
        "feasible": is_feasible,
        "improved": is_feasible and change == "better",
        "objective": {
            "metric": plan.primary,
            "goal": "maximize" if plan.direction > 0 else "minimize",
            **{name: float(objective[name]) for name in ("difference", "ci_low", "ci_high")},
            "change": change,
        },
        "broken_guardrails": broken_guardrails,
        **best,
        "start": describe_variant(samples[START], start_values),
    }


def _convert_to_json(value: object, choices: list[object]) -> Any:
    """Return `value`, a setting among `choices`, for JSON. A table, a timedelta or an object becomes text."""
    if isinstance(value, Mapping):
        return {str(key): _convert_to_json(item, choices) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json(item, choices) for item in value]
    if isinstance(value, int | float | None):
        return value
    return (
        value.item() if isinstance(value, Real) and hasattr(value, "item") else format_setting(value, choices)
    )


def _build_best_scenario(plan: TuningPlan, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the scenario of `plan` with `values`, with absolute paths, and without the search's settings."""
    study = {key: value for key, value in plan.file.values["study"].items() if key not in _SEARCH_KEYS}
    file = plan.file.apply_overrides({**values, "study": study}, plan.file.source_name)
    scenario = file.validate()
    return make_paths_absolute(file.values, [scenario, *plan.list_scenarios()]) | record_unused_keys(scenario)


def _tabulate_trials(
    plan: TuningPlan, search: TuningSearch, evaluator: PointEvaluator, winner: Point
) -> pd.DataFrame:
    """Return a row for each point that `search` tried, and then for each that was no valid scenario."""
    rows = []
    for number, point in enumerate([*search.scores, *evaluator.errors], 1):
        replications = [
            each for each in search.scores.get(point, ()) if each < FIRST_REPLICATION + MAX_REPLICATIONS
        ]
        means = {}
        if replications:
            outcomes = evaluator.collect_samples(str(point), replications).outcomes
            means = pd.DataFrame(outcome.metrics for outcome in outcomes).mean().to_dict()
        margins = (
            target.compute_margin(means.get(target.metric, math.nan)) for target in evaluator.constraints
        )
        values = plan.space.get_values(point)
        rows.append(
            {
                "trial": number,
                **{
                    key: value
                    if isinstance(value, int | float)
                    else format_setting(value, plan.settings.vary[key])
                    for key, value in values.items()
                },
                "replications": len(replications),
                "within_bounds": bool(means) and all(margin >= 0 for margin in margins),
                "chosen": point == winner,
                "error": str(evaluator.errors.get(point, "")),
                **means,
            }
        )
    return pd.DataFrame(rows)


def _tabulate_effects(
    plan: TuningPlan, search: TuningSearch, evaluator: PointEvaluator, winner: Point
) -> pd.DataFrame:
    """Return how far each key moves each metric of the search, with the other keys as in `winner`."""
    metrics = [plan.primary, *(target.metric for target in evaluator.constraints)]
    rows = []
    for axis, dimension in enumerate(plan.space.dimensions):
        for metric in dict.fromkeys(metrics):
            effect, is_shown = search.estimate_effect(winner, axis, metrics.index(metric))
            rows.append({"key": dimension.key, "metric": metric, "effect": effect, "shown": is_shown})
    return pd.DataFrame(rows)
