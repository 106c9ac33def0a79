"""The validated plan of a tuning study."""

from dataclasses import dataclass

from dispatchlab.runtime.errors import InputError
from dispatchlab.scenarios.scenario_file import ScenarioFile
from dispatchlab.scenarios.schema import Scenario
from dispatchlab.studies.applicability import check_study_settings
from dispatchlab.studies.plans import SearchPlan, StudyPlan, select_lead_service
from dispatchlab.studies.targets import list_targets
from dispatchlab.studies.tuning.space import SearchSpace, build_search_space, validate_probes

START = "start"  # The name of the variant that is the scenario as given.


@dataclass(frozen=True, eq=False)
class TuningPlan(SearchPlan):
    """A plan whose baseline is the scenario as given, and whose primary metric is the objective.

    The search adds a runner for each point of `space` that it tries.
    """

    space: SearchSpace
    probes: list[Scenario]  # Valid scenarios with every choice of `space` among them.

    def list_scenarios(self) -> list[Scenario]:
        return [*super().list_scenarios(), *self.probes]

    @property
    def direction(self) -> int:
        """1 if the objective is maximised, and -1 if it is minimised."""
        return 1 if self.settings.maximize else -1


def plan_tuning(file: ScenarioFile) -> TuningPlan:
    """Return the validated plan of a search over `study.vary` in `file`."""
    scenario = file.validate()
    settings = scenario.study
    if not (objective := settings.minimize or settings.maximize):
        raise InputError("Tuning needs a metric to optimise. Add, say, --minimize cost or --maximize profit.")
    if not settings.vary:
        raise InputError(
            f"Tuning needs something to vary. Add, say, --vary {scenario.service}.fleet.size=100..200."
        )
    space = build_search_space(file, settings.vary)
    probes = validate_probes(file, space)
    points = {str(point): space.get_values(point) for point in probes}
    scenarios = {str(point): probe for point, probe in probes.items()}
    if any(probe.services != scenario.services for probe in probes.values()):
        raise InputError(f"{file.source_name}: study.vary changes which services run. Vary other keys.")
    check_study_settings(file, points, scenarios, {}, is_sweep=True)  # Before any file is read.
    settings = settings.model_copy(update={"primary": objective})
    start = StudyPlan.read(
        file, settings, {START: {}}, lead=select_lead_service(scenario.services, settings, points)
    )
    check_study_settings(file, points, scenarios, dict.fromkeys(points, start.runners[START]), is_sweep=True)
    plan = TuningPlan(**vars(start), space=space, probes=list(probes.values()))
    list_targets(plan)
    return plan
