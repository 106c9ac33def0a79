"""The plan of a study: its validated variants, their inputs, and the metrics that it names."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property, partial
from numbers import Number
from pathlib import Path
from typing import Any, Self

import numpy as np

from dispatchlab.roads.areas import DemandAreas
from dispatchlab.runtime.cache import compute_digest
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import format_timedelta
from dispatchlab.scenarios.absolute_paths import iterate_leaves, make_paths_absolute
from dispatchlab.scenarios.description import describe_scenario
from dispatchlab.scenarios.runner import ScenarioRunner, create_runner
from dispatchlab.scenarios.scenario_file import ScenarioFile, record_unused_keys
from dispatchlab.scenarios.schema import SERVICES, Scenario
from dispatchlab.scenarios.service_builder import ServiceBuilder
from dispatchlab.scenarios.study_settings import MAX_VARIANTS, Quantity, Study
from dispatchlab.studies.applicability import check_study_prerequisites, check_study_settings
from dispatchlab.studies.results import build_common_attributes
from dispatchlab.studies.trial_runner import TrialRunner, compute_code_fingerprint
from dispatchlab.studies.trials import Trial, TrialSpec

Variants = Mapping[str, Mapping[str, Any] | None]

_HIGHER_IS_BETTER = (
    "_share",
    "_rate",
    "_per_hour",
    "_per_trip",
    "delivered",
    "revenue",
    "profit",
    "utilisation",
    "load_factor",
    "trucks_hired",
    "_soc",
    "_soc_mean",
)
_LOWER_IS_BETTER = ("_km_share", "refused_share", "surged_share", "late_pickup_share", "early_share")


def get_metric_direction(metric: str) -> int:
    """Return 1 if a higher `metric` is better, and -1 if a lower one is."""
    is_higher_better = metric.endswith(_HIGHER_IS_BETTER) and not metric.endswith(_LOWER_IS_BETTER)
    return 1 if is_higher_better else -1


def format_setting(value: object, choices: Iterable[object] = ()) -> str:
    """Return the `value` of a varied key as a label.

    An object has the name of its class. If the key's `choices` have others of that name, it also has its
    ordinal among them.
    """
    if isinstance(value, timedelta | np.timedelta64):
        return format_timedelta(value)
    if isinstance(value, str | Path | Number):
        return str(value)
    if isinstance(value, Mapping | list | tuple | None):
        format_item = partial(format_setting, choices=choices)
        return json.dumps(value, default=format_item, ensure_ascii=False).replace('"', "")
    name = _get_class_name(value)
    ids = list(dict.fromkeys(id(each) for each in iterate_leaves(choices) if _get_class_name(each) == name))
    return f"{name} {ids.index(id(value)) + 1}" if len(ids) > 1 and id(value) in ids else name


def _get_class_name(value: object) -> str:
    return (value if isinstance(value, type) else type(value)).__name__


def select_lead_service(services: list[str], settings: Study, variants: Variants) -> str:
    """Return the first of `services` that a metric in `settings` names, or else that `variants` change."""
    metrics = [*(target.metric for target in settings.targets), settings.primary or "", *settings.guardrails]
    for metric in metrics:
        prefix = metric.partition(".")[0]
        if prefix not in services and (prefix in SERVICES or (prefix == "total" and len(services) == 1)):
            raise InputError(
                f"study: the metric is '{metric}', but the scenario has only {' and '.join(services)}. "
                "Name one of its metrics."
            )
    keys = [str(key) for overrides in variants.values() for key in overrides or ()]
    prefixes = (key.partition(".")[0] for key in (*metrics[: len(settings.targets) + 1], *keys))
    return next((prefix for prefix in prefixes if prefix in services), services[0])


@dataclass(frozen=True, eq=False)
class StudyPlan:
    """A study's settings, and a runner for each variant. The first variant is the baseline."""

    file: ScenarioFile
    settings: Study
    variants: Variants
    runners: dict[str, ScenarioRunner]
    lead: str  # The service that the study is mainly about.

    @classmethod
    def read(
        cls, file: ScenarioFile, settings: Study, variants: Variants, is_sweep: bool = False, lead: str = ""
    ) -> Self:
        """Validate `variants` of `file` and the study `settings`, read the inputs, and return the plan.

        `is_sweep` is True if the variants are the points of `study.vary`. `lead` is inferred if empty.
        """
        if len(variants) > MAX_VARIANTS:
            raise InputError(f"{file.source_name} has {len(variants):,} variants. Keep to {MAX_VARIANTS:,}.")
        scenarios = file.validate_variants(variants)
        if len({tuple(scenario.services) for scenario in scenarios.values()}) > 1:
            raise InputError(
                f"{file.source_name}: the variants simulate different services. Give each the same."
            )
        if len({scenario.currency for scenario in scenarios.values()}) > 1:
            raise InputError(
                f"{file.source_name}: the variants differ in 'currency', which labels amounts and converts "
                "none. Give each the same."
            )
        lead = lead or select_lead_service(next(iter(scenarios.values())).services, settings, variants)
        check_study_prerequisites(settings, file.source_name)
        # Before any file is read or model is trained, and again with what the logs hold.
        check_study_settings(file, variants, scenarios, {}, is_sweep)
        base = file.validate()
        runners: dict[str, ScenarioRunner] = {}
        for name, scenario in scenarios.items():
            runners[name] = create_runner(scenario, runners.values(), base=base)
        check_study_settings(file, variants, scenarios, runners, is_sweep)
        return cls(file, settings, variants, runners, lead)

    @property
    def builders(self) -> dict[str, ServiceBuilder]:
        """Each variant's builder for the lead service."""
        return {name: runner.builders[self.lead] for name, runner in self.runners.items()}

    @property
    def baseline(self) -> str:
        """The name of the first variant."""
        return next(iter(self.runners))

    @property
    def baseline_builder(self) -> ServiceBuilder:
        """The baseline's builder for the lead service."""
        return self.runners[self.baseline].builders[self.lead]

    def qualify_metric(self, metric: str) -> str:
        """Return `metric` with its service prefix, which defaults to the lead service."""
        return metric if metric.partition(".")[0] in (*SERVICES, "total") else f"{self.lead}.{metric}"

    @property
    def primary(self) -> str:
        """The qualified name of the metric that decides verdicts."""
        return self.qualify_metric(self.settings.primary or self.baseline_builder.primary_metric)

    @property
    def guardrails(self) -> dict[str, Quantity]:
        """The tolerated degradation of each guardrail. Each service's served share is always included."""
        services = [
            self.lead,
            *(
                service
                for service in SERVICES
                if all(service in runner.builders for runner in self.runners.values())
            ),
        ]
        tolerances = {
            f"{service}.served_share": Quantity(0) for service in services
        } | self.settings.guardrails
        return {self.qualify_metric(metric): tolerance for metric, tolerance in tolerances.items()}

    @property
    def headlines(self) -> tuple[str, ...]:
        """The metrics to show, most important first."""
        targets = [target.metric for target in self.settings.targets]
        metrics = (*(targets or [self.primary]), *self.guardrails, *self.baseline_builder.headline_metrics)
        metrics += tuple(metric for builder in self.builders.values() for metric in builder.feature_metrics)
        return tuple(dict.fromkeys(map(self.qualify_metric, metrics)))

    def create_trial_spec(self, by_area: bool) -> TrialSpec:
        """Return the specification for workers, with demand areas if `by_area`."""
        areas = None
        if by_area and len(origins := self.baseline_builder.build_inputs(0).jobs["origin"]):
            areas = DemandAreas.from_origins(
                self.baseline_builder.network.lon[origins], self.baseline_builder.network.lat[origins]
            )
        return TrialSpec(
            self.runners, self.lead, tuple(dict.fromkeys((*self.headlines, self.primary))), areas
        )

    def list_trials(self, replication_count: int, variants: Iterable[str] | None = None) -> list[Trial]:
        """Return `replication_count` trials of each of `variants`, or by default of every variant."""
        return [
            Trial(name, replication)
            for name in variants or self.runners
            for replication in range(replication_count)
        ]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the code, the study settings and every variant's inputs."""
        variants = [(name, runner.fingerprint) for name, runner in self.runners.items()]
        return compute_digest(compute_code_fingerprint(), self.settings, variants)

    def list_scenarios(self) -> list[Scenario]:
        """Return the validated scenarios that identify which of the file's strings are paths."""
        return [self.file.validate(), *(runner.scenario for runner in self.runners.values())]

    def export_scenario(self) -> dict[str, Any]:
        """Return the scenario as the user wrote it, with absolute paths.

        Its defaults stay unfilled, since a variant's overrides may conflict with them.
        """
        scenarios = self.list_scenarios()
        return make_paths_absolute(self.file.values, scenarios) | record_unused_keys(scenarios[0])

    def build_result_attributes(
        self, kind: str, trial_runner: TrialRunner, **details: object
    ) -> dict[str, Any]:
        """Return the attributes common to study results of any `kind`.

        `about` gets the trial counts of `trial_runner`, and `details`.
        """
        descriptions = {name: describe_scenario(runner) for name, runner in self.runners.items()}
        baseline_description = descriptions[self.baseline]
        changes = {
            name: {key: text for key, text in description.items() if text != baseline_description.get(key)}
            for name, description in descriptions.items()
        }
        return build_common_attributes(
            kind,
            self.file.name,
            self.runners[self.baseline],
            self.lead,
            variants=changes,
            overrides={str(name): list(map(str, keys or ())) for name, keys in self.variants.items()},
            confidence=self.settings.confidence,
            primary=self.primary,
            headlines=list(self.headlines),
            simulations=len(trial_runner.outcomes),
            repeatable=trial_runner.spec.is_repeatable
            and any(each.charging for each in self.builders.values()),
            resumed=trial_runner.resumed_count,
            simulation_cpu_s=sum(outcome.cpu_s for outcome in trial_runner.outcomes.values()),
            **details,
        )


class SearchPlan(StudyPlan):
    """The plan of a study whose targets constrain the primary metric, and do not replace it."""

    @property
    def headlines(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.primary, *super().headlines)))
