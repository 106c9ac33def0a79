"""Run a scenario's services on one map and in one traffic state, with one simulation for each fleet."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from dispatchlab.inputs.demand.requirements import check_load_columns, get_requirement
from dispatchlab.inputs.demand.time_windows import SLOT_START
from dispatchlab.inputs.fleet.builder import Roster, build_roster
from dispatchlab.inputs.fleet.staffing import Staffing, copy_vehicle_mix, resize_roster
from dispatchlab.inputs.outcomes.fitting import FittedValue
from dispatchlab.inputs.time_span import Span
from dispatchlab.inputs.traffic.generator import TrafficGenerator
from dispatchlab.policies.loading import create_policy_factory
from dispatchlab.runtime.cache import compute_digest
from dispatchlab.runtime.errors import InputError
from dispatchlab.scenarios.data import ScenarioData
from dispatchlab.scenarios.data_loading import hash_data_sources, read_scenario_data
from dispatchlab.scenarios.derived_defaults import apply_derived_defaults
from dispatchlab.scenarios.fingerprints import compute_fingerprint, hash_plugin
from dispatchlab.scenarios.fitted_settings import apply_fitted_values, replace_settings, select_fitted_values
from dispatchlab.scenarios.schema import Scenario
from dispatchlab.scenarios.service_builder import ServiceBuilder
from dispatchlab.sim import shared_fleet
from dispatchlab.sim.audit import audit_log
from dispatchlab.sim.guards import is_plugin
from dispatchlab.sim.inputs import Inputs
from dispatchlab.sim.log import Log
from dispatchlab.sim.metrics import Metrics, compute_total_metrics
from dispatchlab.sim.simulation import Progress, Simulation
lazy from dispatchlab.scenarios.charging import read_charging_setup
lazy from dispatchlab.scenarios.freight.builder import FreightBuilder
lazy from dispatchlab.scenarios.meals.builder import MealBuilder
lazy from dispatchlab.scenarios.rides.builder import RideBuilder

_PREDICTOR_METHODS = {
    "demand": "expected_jobs",
    "eta": "travel_s",
    "delivery_time": "stage_times",
    "acceptance": "chances",
}


@dataclass(frozen=True, eq=False)
class ScenarioRunner:
    """A scenario with a prepared builder for each of its services."""

    scenario: Scenario
    builders: Mapping[str, ServiceBuilder]
    fitted: Mapping[str, FittedValue] = field(default_factory=dict)  # What `scenario` has from logs, by key.

    @property
    def fingerprint(self) -> str:
        return compute_digest(*(builder.fingerprint for builder in self.builders.values()))

    @property
    def fleets(self) -> dict[str, list[str]]:
        """The services of each fleet, keyed by the service that owns the fleet."""
        fleets: dict[str, list[str]] = {}
        for service in self.builders:
            fleets.setdefault(self.scenario.get_fleet_owner(service), []).append(service)
        return fleets

    def select_fleet(self, service: str) -> Self:
        """Return a copy with only the services that share the fleet of `service`. Others cannot affect it."""
        services = self.fleets[self.scenario.get_fleet_owner(service)]
        return replace(self, builders={service: self.builders[service] for service in services})

    def scale_demand(self, growth: float) -> Self:
        """Return a copy with each service's demand multiplied by 1 + `growth`."""
        return replace(
            self,
            builders={service: builder.scale_demand(growth) for service, builder in self.builders.items()},
        )

    def apply_staffing(self, service: str, staffing: Staffing | None) -> Self:
        """Return a copy in which the fleet of `service` has the size or shifts of `staffing`, if given."""
        owner = self.scenario.get_fleet_owner(service)
        roster = self.builders[owner].apply_staffing(staffing).roster
        changed = {name: replace(self.builders[name], roster=roster) for name in self.fleets[owner]}
        return replace(self, builders={**self.builders, **changed})

    def replace_settings(self, values: Mapping[str, object]) -> Self:
        """Return a copy with `values`, by dotted key, without reading files or training models again.

        The values must therefore concern neither: they are those of behaviour, policies and `idle_margin`.
        """
        scenario = apply_derived_defaults(replace_settings(self.scenario, values))
        builders: dict[str, ServiceBuilder] = {}
        for service, builder in self.builders.items():
            own_scenario = scenario.select_service(service)
            owner = scenario.get_fleet_owner(service)
            roster = builders[owner].roster if owner in builders else builder.roster
            if builder.data.logged_fleet:
                roster = _create_roster(own_scenario, builder.data, builder.roster_span, builders)
            factory = builder.policy_factory
            if any(key.startswith(f"{service}.policy") for key in values):
                factory = create_policy_factory(own_scenario.section.policy)
            builders[service] = replace(builder, scenario=own_scenario, roster=roster, policy_factory=factory)
        return replace(self, scenario=scenario, builders=builders)

    def simulate(self, replication: int | None = None, progress: Progress | None = None) -> dict[str, Log]:
        """Simulate `replication`, reporting to `progress`, and return each service's audited log.

        Fleets cause no congestion, so each is simulated separately.
        """
        logs: dict[str, Log] = {}
        for fleet_index, services in enumerate(self.fleets.values()):
            builders = [self.builders[service] for service in services]
            fleet_progress = (
                partial(_report_partial_progress, progress, fleet_index, len(self.fleets))
                if progress
                else None
            )
            logs |= zip(services, _simulate_fleet(builders, replication, fleet_progress), strict=True)
        return logs

    def compute_metrics(
        self, logs: Mapping[str, Log], outcomes: Mapping[str, pd.DataFrame]
    ) -> dict[str, Metrics]:
        """Return each service's metrics from its entries in `logs` and `outcomes`."""
        return {
            service: self.builders[service].compute_metrics(log, outcomes[service])
            for service, log in logs.items()
        }

    def compute_totals(self, metrics: Mapping[str, Metrics]) -> Metrics:
        """Return the totals of the services' `metrics`, counting a shared fleet once."""
        vehicle_count = sum(int(metrics[owner]["vehicles"]) for owner in self.fleets)
        return compute_total_metrics(list(metrics.values()), vehicle_count)


def _report_partial_progress(
    progress: Callable[[float], None], fleet_index: int, fleet_count: int, fraction: float
) -> None:
    progress((fleet_index + fraction) / fleet_count)


def create_simulation(builders: Sequence[ServiceBuilder], service_inputs: Sequence[Inputs]) -> Simulation:
    """Return the simulation of one fleet, for the services of `builders`, each on its `service_inputs`."""
    if len(service_inputs) == 1:
        return Simulation(service_inputs[0], builders[0].build_service(service_inputs[0]))
    merged = shared_fleet.merge_inputs(service_inputs)
    services = []
    first_policy_index = 0
    for service_index, (builder, inputs) in enumerate(zip(builders, service_inputs, strict=True)):
        merged.jobs["policy_index"][merged.jobs["service"] == service_index] = first_policy_index
        services.append(builder.build_service(shared_fleet.reindex_inputs(inputs, merged, service_index)))
        first_policy_index += len(services[-1].policies)
    return Simulation(merged, *services)


def split_log(log: Log, service_inputs: Sequence[Inputs]) -> list[Log]:
    """Audit the `log` of one fleet, and return its part for each of `service_inputs`."""
    audit_log(log)
    if len(service_inputs) == 1:
        return [log]
    return [
        shared_fleet.extract_service_log(log, inputs, service_index)
        for service_index, inputs in enumerate(service_inputs)
    ]


def _simulate_fleet(
    builders: list[ServiceBuilder], replication: int | None, progress: Progress | None
) -> list[Log]:
    service_inputs = [builder.build_inputs(replication) for builder in builders]
    return split_log(create_simulation(builders, service_inputs).run(progress), service_inputs)


def create_runner(
    scenario: Scenario,
    others: Iterable[ScenarioRunner] = (),
    may_train: bool = True,
    base: Scenario | None = None,
) -> ScenarioRunner:
    """Read the files of `scenario`, and prepare its services.

    Args:
        scenario: The scenario, or one variant of it.
        others: Runners whose data is reused if it comes from the same sources.
        may_train: Whether to train the models that the scenario names. Without them, the result cannot run.
        base: The scenario that `scenario` is a variant of. It describes the operation that made the log, so a
            variant's longer stops are not taken out of the recorded durations.
    """
    readers = {
        service: _import_builder_class(service).READER(
            scenario.select_service(service), getattr(base, service, None) or getattr(scenario, service)
        )
        for service in scenario.services
    }
    data_hash = hash_data_sources(readers)
    loaded_data = ({service: builder.data for service, builder in other.builders.items()} for other in others)
    data_by_service = next(
        (data for data in loaded_data if next(iter(data.values())).fingerprint == data_hash), None
    )
    data_by_service = data_by_service or read_scenario_data(readers, data_hash)
    fitted = {
        f"{service}.{key}": value
        for service, data in data_by_service.items()
        for key, value in select_fitted_values(getattr(scenario, service), data.fit).items()
    }
    if fitted:
        scenario = apply_derived_defaults(apply_fitted_values(scenario, fitted))
    service_scenarios = {service: scenario.select_service(service) for service in scenario.services}
    speeds = data_by_service[scenario.service].speeds
    traffic = None
    if scenario.traffic and speeds.model:
        traffic = TrafficGenerator(
            scenario.traffic, speeds, speeds.model, _merge_spans(data_by_service.values())
        )
    # A downloaded map has no file to hash, so hash its content.
    router = speeds.network.router
    content_hash = compute_digest(data_hash, router.edges["ticks"], speeds.network.lon, router.pace)
    plugins: dict[str, partial[Any]] = {
        kind: create_policy_factory(choice, _PREDICTOR_METHODS[kind], f"predictors.plugins.{kind}")
        for kind, choice in scenario.predictors.plugins.items()
    }
    builders: dict[str, ServiceBuilder] = {}
    for service, service_scenario in service_scenarios.items():
        owner = scenario.get_fleet_owner(service)
        policy_factory = create_policy_factory(service_scenario.section.policy)
        if service not in (supported_services := getattr(policy_factory.func, "SERVICES", (service,))):
            name = service_scenario.section.policy["name"]
            raise InputError(
                f"{service}.policy is {name!r}, which is for {supported_services[0]}. Choose another policy."
            )
        section = service_scenario.section
        accepts_stops = is_plugin(policy_factory.func) or getattr(policy_factory.func, "CHOOSES_STOPS", False)
        if getattr(section, "stops", None) and not accepts_stops:
            raise InputError(
                f"rides.policy is {section.policy['name']!r}, which cannot choose among rides.stops. "
                "Choose another policy, such as pool."
            )
        check_load_columns(
            section.fleet,
            getattr(data_by_service[service].demand, "headers", section.demand.generated_load_shares),
        )
        roster_span = _find_roster_span(
            data_by_service[name] for name in service_scenarios if scenario.get_fleet_owner(name) == owner
        )
        roster = (
            builders[owner].roster
            if owner in builders
            else _create_roster(service_scenario, data_by_service[service], roster_span, builders)
        )
        controllers = {
            key: create_policy_factory(choice, key=f"{service}.{key}", has_timer=True)
            for key, choice in service_scenario.section.controller_plugins.items()
        }
        has_batteries = service_scenario.section.fleet.has_batteries
        charging = read_charging_setup(scenario, service, speeds.network) if has_batteries else None
        factories = [policy_factory, *controllers.values(), *plugins.values()]
        factories += [charging.policy_factory] if charging else []
        plugin_hashes = [hash_plugin(factory.func, factory.keywords) for factory in factories]
        fleet = getattr(scenario, owner).fleet
        fingerprint = compute_digest(
            content_hash,
            compute_fingerprint((service_scenario, fleet)),
            plugin_hashes,
            roster.ids,
            charging and charging.stations.records["plug_count"].tolist(),
            roster_span.window,
        )
        builders[service] = _import_builder_class(service)(
            service_scenario,
            data_by_service[service],
            roster,
            roster_span,
            policy_factory,
            plugins,
            fingerprint,
            traffic,
            controllers=controllers,
            may_train=may_train,
            charging=charging,
        )
    return ScenarioRunner(
        scenario, {name: builder.prepare_models() for name, builder in builders.items()}, fitted
    )


def _import_builder_class(service: str) -> type[ServiceBuilder]:
    return RideBuilder if service == "rides" else MealBuilder if service == "meals" else FreightBuilder


def create_builder(scenario: Scenario) -> ServiceBuilder:
    """Read the files of `scenario`, and return the builder of its first service."""
    return create_runner(scenario).builders[scenario.service]


def _merge_spans(service_data: Iterable[ScenarioData]) -> Span:
    return Span.from_spans([data.demand.span for data in service_data])


def _find_roster_span(service_data: Iterable[ScenarioData]) -> Span:
    """Return the span of `service_data`, extended within its drain to the start of the last delivery slot."""
    service_data = list(service_data)
    midnight, window = _merge_spans(service_data)
    end_s = window.end_s
    for data in service_data:
        rows = getattr(data.demand, "rows", None)
        if rows and (start_s := get_requirement(rows, SLOT_START)) is not None:
            end_s = float(np.nanmax(rows.requested_s + start_s, initial=end_s))
    return Span(midnight, window._replace(end_s=min(end_s, window.drain_end_s)))


def _create_roster(
    scenario: Scenario, data: ScenarioData, span: Span, earlier_builders: Mapping[str, ServiceBuilder]
) -> Roster:
    fleet = scenario.section.fleet
    if data.instance:
        roster: Roster = data.instance.roster
        return roster if fleet.size is None else resize_roster(roster, fleet.size)
    listed = data.logged_fleet and data.logged_fleet.list_vehicles(fleet.drop_extra_dimensions())
    roster = build_roster(fleet, data.network, span, scenario.section.demand, listed)
    if listed and fleet.size is not None:
        if not fleet.shifts:
            return resize_roster(roster, fleet.size)
        untyped_fleet = fleet.model_copy(update={"types": {}})
        return copy_vehicle_mix(
            roster, build_roster(untyped_fleet, data.network, span, scenario.section.demand)
        )
    if (
        fleet.file is None and not listed
    ):  # Offset the ids by the sizes of the earlier fleets, so that they are unique.
        fleet_sizes = {id(builder.roster): len(builder.roster.ids) for builder in earlier_builders.values()}
        return roster._replace(ids=roster.ids + sum(fleet_sizes.values()))
    return roster
