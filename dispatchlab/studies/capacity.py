"""The capacity study: the fleet size that meets the targets, by variant, demand growth and hour."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dispatchlab.inputs.fleet.staffing import Staffing
from dispatchlab.inputs.settings import MAX_VEHICLES
from dispatchlab.io.output_directory import FORMAT
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.scenarios.runner import ScenarioRunner
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.studies.foresight import compute_foresight_fleet_size
from dispatchlab.studies.plans import StudyPlan
from dispatchlab.studies.results import DailyResult
from dispatchlab.studies.roster_sizing import SizedRoster, size_roster
from dispatchlab.studies.sizing import (
    INITIAL_REPLICATIONS,
    FleetSizeSearch,
    SizeEvaluation,
    is_service_target,
    list_target_weekdays,
)
from dispatchlab.studies.trial_runner import TrialRunner
from dispatchlab.studies.variant_settings import describe_variant_settings

_CURVE_FACTORS = (0.6, 0.8, 1, 1.1, 1.25, 1.5)
_PILOT_TRIALS = 6  # A typical count, for the progress bar.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Capacity(DailyResult):
    """The result of a capacity study."""

    KIND = "capacity"

    capacity: dict[str, Any]
    sizes: pd.DataFrame  # The fleet size for each variant and each growth in demand.
    curve: pd.DataFrame
    hourly: pd.DataFrame
    roster: pd.DataFrame
    replications: pd.DataFrame

    @property
    def fleet_size(self) -> int | None:
        """The first variant's fleet size at current demand, or None if no size meets the targets."""
        size: int | None = self.capacity["fleet_size"]
        return size


def plan_capacity(file: ScenarioFile) -> StudyPlan:
    """Return the validated plan of a capacity study of `file`, restricted to one fleet."""
    scenario = file.validate()
    if not any(map(is_service_target, scenario.study.targets)):
        raise InputError(
            "A fleet's size needs a target that more vehicles help to meet. "
            f'Add, say, --target "{scenario.service}.on_time_share >= 0.95".'
        )
    plan = StudyPlan.read(file, scenario.study, scenario.variants or {"baseline": {}})
    runners = {name: runner.select_fleet(plan.lead) for name, runner in plan.runners.items()}
    services = set.intersection(*(set(runner.builders) for runner in runners.values()))

    def is_measured(metric: str) -> bool:
        prefix = plan.qualify_metric(metric).partition(".")[0]
        return prefix in services or (prefix == "total" and len(services) == len(scenario.services))

    for target in plan.settings.targets:
        if not is_measured(target.metric):
            raise InputError(
                f"The target on {target.metric} needs another fleet than that of {plan.lead}. "
                "Size one fleet at a time."
            )
    other_services = set(scenario.services) - services
    guardrails = {
        metric: tolerance for metric, tolerance in plan.settings.guardrails.items() if is_measured(metric)
    }
    settings = plan.settings.model_copy(
        update={"guardrails": guardrails, **({"primary": None} if other_services else {})}
    )
    return replace(plan, runners=runners, settings=settings)


def run_capacity_study(plan: StudyPlan, trial_runner: TrialRunner) -> Capacity:
    """Size the fleet for each variant and demand growth in `plan`, using `trial_runner`."""
    settings = plan.settings
    targets = list(
        dict.fromkeys(
            target._replace(metric=plan.qualify_metric(target.metric)) for target in settings.targets
        )
    )

    def create_search(variant: str, growth: float = 0.0) -> FleetSizeSearch:
        weekdays = list_target_weekdays(plan.runners[variant].scale_demand(growth))
        return FleetSizeSearch(
            trial_runner, targets, settings.confidence, settings.replications, variant, growth, weekdays
        )

    base_search, *variant_searches = map(create_search, plan.builders)
    growth_searches = [create_search(plan.baseline, growth) for growth in sorted(set(settings.growth) - {0})]
    trials_per_search = _PILOT_TRIALS + 4 * settings.replications
    trial_runner.expect_trials(
        trials_per_search * (2 + len(variant_searches) + len(growth_searches) + bool(settings.roster))
    )

    base_result = _size_fleet(base_search, len(plan.baseline_builder.roster.ids), stride=0.25)
    results = [(base_search, base_result)]
    initial_size = base_result.size if base_result.meets_targets else len(plan.baseline_builder.roster.ids)
    results += [(search, _size_fleet(search, initial_size, stride=0.1)) for search in variant_searches]
    if base_result.meets_targets:
        # Denser demand means shorter pickups, so a fleet grows a little more slowly than its demand.
        results += [
            (
                growth_search,
                _size_fleet(growth_search, round(initial_size * (1 + growth_search.growth) ** 0.85), 0.03),
            )
            for growth_search in growth_searches
        ]
    curve = _compute_size_curve(base_search, base_result)
    builders = plan.runners[plan.baseline].builders.values()
    first_inputs = [builder.build_inputs(0) for builder in builders]
    # A roster and the foresight bound both assume that a job's work begins when it is ready.
    has_slots = any(inputs.slot_period_s for inputs in first_inputs)
    roster = None if has_slots else size_roster(plan, base_search, base_result)
    evaluations = [base_result, roster.evaluation] if roster else [base_result]
    first_replication_jobs = np.concatenate(
        [builder.get_true_jobs(inputs) for builder, inputs in zip(builders, first_inputs, strict=True)]
    )

    reports = [_summarise_evidence(search, evaluation) for search, evaluation in results]
    summary = {
        "format": FORMAT,
        **reports[0],
        "confidence": settings.confidence,
        "perfect_foresight_fleet": None
        if has_slots
        else compute_foresight_fleet_size(first_replication_jobs, plan.baseline_builder.network),
        "roster": roster and _summarise_roster(base_search, roster),
        "no_roster_reason": None if roster else _explain_missing_roster(plan, base_result, has_slots),
        "scenario_fleet_size": len(plan.baseline_builder.roster.ids),
        "others": reports[1:],
    }
    return Capacity(
        capacity=summary,
        sizes=pd.DataFrame(
            {
                **{key: report[key] for key in ("variant", "growth", "fleet_size")},
                **(report["means"] if report["fleet_size"] else {}),
            }
            for report in reports
        ).astype({"fleet_size": "Int64"}),
        curve=curve,
        hourly=roster.hourly if roster else pd.DataFrame(),
        roster=roster.shifts if roster else pd.DataFrame(),
        by_day=_tabulate_days(evaluations, "day", settings.confidence),
        by_weekday=_tabulate_days(evaluations, "weekday", settings.confidence),
        replications=_tabulate_replications(trial_runner),
        **plan.build_result_attributes(
            Capacity.KIND,
            trial_runner,
            replications=settings.replications,
            settings=describe_variant_settings(plan),
        ),
    )


def _estimate_max_fleet_size(runner: ScenarioRunner, initial_size: int) -> int:
    """Return an upper bound for a search from `initial_size`: a vehicle per job in the peak of `runner`."""
    service_inputs = [builder.build_inputs(0) for builder in runner.builders.values()]
    jobs = np.concatenate([inputs.jobs for inputs in service_inputs])
    ready_s = np.sort(jobs["ready_s"])
    longest_s = jobs["direct_base_s"].max(initial=0) * service_inputs[0].network.router.pace.max()
    job_counts = np.searchsorted(ready_s, ready_s + max(HOUR_S, 2 * longest_s)) - np.arange(len(ready_s))
    return int(min(MAX_VEHICLES, max(job_counts.max(initial=0), 4 * initial_size, 100)))


def _size_fleet(search: FleetSizeSearch, initial_size: int, stride: float) -> SizeEvaluation:
    """Return the confirmed minimum size from `search` or, if none meets the targets, the closest."""
    max_size = _estimate_max_fleet_size(
        search.trial_runner.spec.runners[search.variant].scale_demand(search.growth), initial_size
    )
    service_search = search.select_service_targets()
    candidate = service_search.find_min_size(initial_size, max_size, stride)
    while not candidate.meets_targets and max_size < MAX_VEHICLES and service_search.is_improving(candidate):
        max_size = min(4 * max_size, MAX_VEHICLES)
        candidate = service_search.find_min_size(candidate.size, max_size, stride)
    evaluation = search.evaluate_size(candidate.size, len(candidate.outcomes))
    if candidate.meets_targets and not evaluation.meets_targets:  # Cost per job is not monotonic in size.
        larger_sizes = (
            search.evaluate_sequentially(min(max_size, math.ceil(candidate.size * factor)))
            for factor in _CURVE_FACTORS
            if factor > 1
        )
        if feasible := next((larger_size for larger_size in larger_sizes if larger_size.meets_targets), None):
            evaluation = search.bisect_sizes(evaluation, feasible)
    return search.confirm_size(evaluation.size, max_size) if evaluation.meets_targets else evaluation


def _summarise_evidence(search: FleetSizeSearch, evaluation: SizeEvaluation) -> dict[str, Any]:
    outcomes = evaluation.outcomes
    means = pd.DataFrame(outcome.metrics for outcome in outcomes).mean()
    service = search.trial_runner.spec.lead
    job_count = sum(outcome.metrics[f"{service}.jobs"] for outcome in outcomes)
    unserved = sum((Counter(outcome.unserved) for outcome in outcomes), Counter[str]())
    missed_targets = evaluation.list_missed_targets()
    evidence = {
        requirement: {
            **requirement.target._asdict(),
            **estimate._asdict(),
            "holds": evaluation.is_met(requirement),
        }
        for requirement, estimate in evaluation.estimates.items()
    }
    return {
        "fleet_size": evaluation.size if evaluation.meets_targets else None,
        "variant": search.variant,
        "growth": search.growth,
        "limited_by": None
        if not missed_targets
        else "service"
        if any(map(is_service_target, missed_targets))
        else "economy",
        "size_tried": evaluation.size,
        "replications": len(outcomes),
        "evidence": [row for requirement, row in evidence.items() if not requirement.weekday],
        "weekday_evidence": [
            {"weekday": requirement.weekday, **row}
            for requirement, row in evidence.items()
            if requirement.weekday
        ],
        "unserved_share": {reason: count / job_count for reason, count in unserved.most_common()},
        "means": means.to_dict(),
    }


def _compute_size_curve(search: FleetSizeSearch, evaluation: SizeEvaluation) -> pd.DataFrame:
    """Return metrics for sizes around `evaluation`, or else those `search` tried.

    The point at the size of `evaluation` is `evaluation` itself. The others use the first of its draws.
    """
    replication_count = min(INITIAL_REPLICATIONS, search.replications)
    first_replication = 0
    sizes = search.get_evaluated_sizes()
    if evaluation.meets_targets:
        first_replication = evaluation.first_replication
        sizes = {min(MAX_VEHICLES, max(1, round(evaluation.size * factor))) for factor in _CURVE_FACTORS}
    draws = replication_count, first_replication
    other_sizes = sorted(sizes - {evaluation.size})
    # All trials are submitted together, so that they run in parallel.
    search.trial_runner.run_trials(
        [trial for size in other_sizes for trial in search.list_trials(size, *draws)]
    )
    evaluations = [evaluation, *(search.evaluate_size(size, *draws) for size in other_sizes)]
    return pd.DataFrame(
        {
            "fleet_size": each.size,
            "metric": metric,
            **each.samples.estimate_metric(metric, search.confidence)._asdict(),
        }
        for each in sorted(evaluations, key=lambda each: each.size)
        for metric in evaluation.outcomes[0].metrics
    )


def _explain_missing_roster(plan: StudyPlan, evaluation: SizeEvaluation, has_slots: bool) -> str:
    """Return the cause for which `plan` has no roster, given its fleet's `evaluation` and `has_slots`."""
    if not plan.settings.roster:
        return "off"
    if not evaluation.meets_targets:
        return "no fleet"
    if has_slots:
        return "delivery slots"
    return "short demand" if np.any([outcome.busy for outcome in evaluation.outcomes]) else "no workload"


def _summarise_roster(search: FleetSizeSearch, roster: SizedRoster) -> dict[str, Any]:
    report = _summarise_evidence(search, roster.evaluation)
    return {
        "meets": roster.evaluation.meets_targets,
        "shifts": int(roster.shifts["vehicles"].sum()),
        **{key: report[key] for key in ("evidence", "weekday_evidence", "means")},
    }


def _tabulate_days(evaluations: list[SizeEvaluation], kind: str, confidence: float) -> pd.DataFrame:
    """Return `tabulate_days` of `evaluations`: that of the fleet, and then that of the roster, if any."""
    return pd.DataFrame(
        {"rostered": bool(index), **row}
        for index, evaluation in enumerate(evaluations)
        for row in evaluation.samples.tabulate_days(kind, confidence)
    )


def _tabulate_replications(trial_runner: TrialRunner) -> pd.DataFrame:
    """Return a row for every trial of `trial_runner`. Confirmation replications start at 10,000."""
    order = {name: position for position, name in enumerate(trial_runner.spec.runners)}
    trials = sorted(
        trial_runner.outcomes,
        key=lambda trial: (order[trial.variant], trial.growth, trial.staffing, trial.replication),
    )
    staffings = [trial.staffing or Staffing(0) for trial in trials]
    return trial_runner.tabulate_replications(trials).assign(
        fleet_size=[staffing.size for staffing in staffings],
        growth=[trial.growth for trial in trials],
        rostered=[bool(staffing.shifts) for staffing in staffings],
    )
