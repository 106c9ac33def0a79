"""The base class that builds a service's simulations from a scenario's loaded data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
import pandas as pd

from dispatchlab.inputs.demand.recorded import RecordedDemand, count_rows
from dispatchlab.inputs.demand.warm_up import append_warm_up, thin_to_fleet
from dispatchlab.inputs.fleet.breaks import build_breaks
from dispatchlab.inputs.fleet.builder import Roster, build_fleet, build_roster
from dispatchlab.inputs.fleet.staffing import Staffing, copy_vehicle_mix, resize_roster
from dispatchlab.inputs.settings import FleetSettings
from dispatchlab.inputs.time_span import Span
from dispatchlab.inputs.traffic.demand_factors import DemandFactors
from dispatchlab.inputs.traffic.generator import TrafficGenerator
from dispatchlab.inputs.trips import Trips
from dispatchlab.policies.loading import PluginFactory
from dispatchlab.policies.rebalance import Rebalancer, Rebalancing
from dispatchlab.predictors.demand import RecentDemand
from dispatchlab.predictors.eta.serving import EtaContext, OracleEta
from dispatchlab.predictors.eta.stored_model import StoredEtaModel, encode_labels
from dispatchlab.roads.network import OFF_MAP, Network
from dispatchlab.runtime.cache import (
    Array,
    compute_digest,
    hash_sources,
    load_or_build_arrays,
    make_read_only,
)
from dispatchlab.runtime.errors import InputError
from dispatchlab.scenarios.data import DemandReader, ScenarioData
from dispatchlab.scenarios.eta_models import prepare_eta_model
from dispatchlab.scenarios.fingerprints import hash_library_versions
from dispatchlab.scenarios.schema import Scenario
from dispatchlab.services.dispatch_timing import apply_dispatch_timing
from dispatchlab.sim.audit import audit_log
from dispatchlab.sim.guards import is_plugin
from dispatchlab.sim.inputs import Fleet, Inputs
from dispatchlab.sim.log import Log
from dispatchlab.sim.metrics import Metrics
from dispatchlab.sim.policy_api import DemandPredictor, EtaPredictor, Policy, Predictors
from dispatchlab.sim.random_streams import RandomStreams, mix_keys
from dispatchlab.sim.simulation import Controller, Progress, Service, Simulation
from dispatchlab.sim.slot_period import find_slot_period_s
from dispatchlab.sim.traffic import SLOT_S
lazy from dispatchlab.sim.electric.metrics import compute_energy_metrics

if TYPE_CHECKING:
    from dispatchlab.scenarios.charging import ChargingSetup

ORACLE_DESCRIPTION = "an oracle that reads the truth, which no real platform has"
_SPEED_SAMPLE_SIZE = 2000
_DEFAULT_CONTROLLER_PERIOD_S = 120.0


class TrainingSkipped(Exception):
    """Raised when a builder with `may_train` False needs a trained model."""


@dataclass(frozen=True, eq=False)
class ServiceBuilder(ABC):
    """Builds the inputs, policies and predictors of one service, for any number of replications."""

    READER: ClassVar[type[DemandReader]] = DemandReader
    PRIMARY_METRIC: ClassVar[str]  # A study's metric, unless it names another.
    HEADLINE_METRICS: ClassVar[tuple[str, ...]]
    DURATION_COLUMN: ClassVar[str]  # The column of `compute_outcomes` that a run's timeline follows.

    scenario: Scenario
    data: ScenarioData
    roster: Roster
    roster_span: Span  # Covers the demand of every service that the roster's vehicles work for.
    policy_factory: partial[Policy]  # Creates a new policy for each simulation.
    plugins: Mapping[str, partial[Any]]  # The factory of each plug-in predictor, by kind.
    fingerprint: str
    traffic: TrafficGenerator | None
    eta: StoredEtaModel | None = None
    trained_models: Mapping[str, Any] = field(default_factory=dict)  # One for each of the policy's `needs`.
    controllers: Mapping[str, PluginFactory] = field(
        default_factory=dict
    )  # Plug-ins, by their section's key.
    may_train: bool = True  # If False, training is skipped, and the builder must not simulate.
    charging: ChargingSetup | None = None  # If the fleet is its own, and has batteries.

    @abstractmethod
    def build_service_inputs(self, streams: RandomStreams) -> Inputs:
        """Return the service's inputs, drawn from `streams`, without the clock and traffic."""

    @abstractmethod
    def compute_outcomes(self, log: Log) -> pd.DataFrame:
        """Return a row of outcomes for each measured job in `log`, as `sim.measures` describes."""

    @abstractmethod
    def compute_service_metrics(self, log: Log, outcomes: pd.DataFrame) -> Metrics:
        """Return the service's metrics from `log` and its job `outcomes`."""

    @abstractmethod
    def describe_assumptions(self) -> dict[str, str]:
        """Return a description of each of the service's assumptions, by subject."""

    def prepare_models(self) -> Self:
        """Return a copy with every model that a run needs trained or loaded."""
        factories = self.policy_factory, *self.controllers.values()
        models = dict.fromkeys(name for factory in factories for name in getattr(factory.func, "needs", ()))
        for predictor_name in models:
            with suppress(TrainingSkipped):
                models[predictor_name] = self.train_model(predictor_name)
        builder = replace(self, trained_models=models)
        with suppress(TrainingSkipped):
            return replace(builder, eta=prepare_eta_model(builder))  # Trained under the policy.
        return builder

    def train_model(self, predictor_name: str) -> Any:
        """Return the model for `predictor_name`, which is one of the policy's `needs`."""
        raise InputError(
            f"{self.service}.policy is {self.scenario.section.policy['name']!r}, which needs the predictor "
            f"{predictor_name!r}, and {self.service} have none. Choose another policy."
        )

    def load_or_train_model(self, name: str, train: Callable[[], Mapping[str, Array]]) -> dict[str, Array]:
        """Return this scenario's cached arrays for the model `name`, calling `train` on a cache miss."""
        if not self.may_train:
            raise TrainingSkipped(name)
        if self.has_plugins:  # A plug-in may read data that no fingerprint covers.
            return {key: make_read_only(np.asarray(array, order="C")) for key, array in train().items()}
        code_hashes = hash_sources("**/*.py"), hash_library_versions()
        return load_or_build_arrays(f"{name}-{compute_digest(self.fingerprint, code_hashes)}", train)

    @property
    def primary_metric(self) -> str:
        """PRIMARY_METRIC, or one that suits the scenario's policy better."""
        return self.PRIMARY_METRIC

    @property
    def headline_metrics(self) -> tuple[str, ...]:
        """HEADLINE_METRICS, or those that suit the scenario better."""
        return self.HEADLINE_METRICS

    @property
    def feature_metrics(self) -> tuple[str, ...]:
        """Further headline metrics for the optional features that the scenario uses, such as stops."""
        return ()

    @property
    def rebalancing(self) -> Rebalancing | None:
        """The settings of the built-in rebalancer, if it runs beside the policy."""
        settings = self.scenario.section.rebalancing
        return settings if isinstance(settings, Rebalancing) else None

    @property
    def factories(self) -> list[partial[Any]]:
        """The factories of the policy and of every plug-in."""
        charging = [self.charging.policy_factory] if self.charging else []
        return [self.policy_factory, *self.controllers.values(), *self.plugins.values(), *charging]

    @property
    def has_plugins(self) -> bool:
        return bool(self.plugins) or any(is_plugin(factory.func) for factory in self.factories)

    @property
    def training_replications(self) -> range:
        """The replications that predictors are trained on."""
        return range(-self.scenario.predictors.training_days, 0)

    def draw_trips(self, streams: RandomStreams) -> Trips:
        """Return the requests of the window and its lead-in, drawn from `streams`."""
        trips = self._draw_usual_trips(streams)
        if not (self.traffic and (periods := self.traffic.select_demand_periods(streams))):
            return trips
        factors = DemandFactors.from_periods(periods, self.traffic.span, self.network)
        return factors.scale_trips(trips, partial(self._draw_usual_trips, is_additional=True), streams)

    def _draw_usual_trips(self, streams: RandomStreams, is_additional: bool = False) -> Trips:
        """Return the requests from `streams`, without weather and events.

        If `is_additional`, they are to be added to another draw, so none stays near the time of its own row.
        """
        demand = self.data.demand
        settings = self.scenario.section.demand
        window = self.span.window
        if not isinstance(demand, RecordedDemand):
            trips = demand.draw(settings, self.network, streams)
            return thin_to_fleet(trips, self.roster.shifts, window, streams)
        trips = demand.draw(settings, self.network, streams, first_copy_index=int(is_additional))
        if demand.warm_up is None:
            return trips
        warm_up = demand.draw_warm_up(settings, self.network, streams)
        return append_warm_up(trips, thin_to_fleet(warm_up, self.roster.shifts, window, streams))

    def draw_fleet(
        self, settings: FleetSettings, roster: Roster, trips: Trips, streams: RandomStreams
    ) -> Fleet:
        """Return the fleet of `settings` and `roster` for a run of `trips`, with starts from `streams`."""
        fleet = build_fleet(settings, roster, self.network, trips, streams, lambda: self._mean_speed_kph)
        return fleet._replace(
            returns_to_depot=settings.return_to_depot,
            breaks=build_breaks(settings, roster.shifts, self.roster_span.window),
            break_duration_s=settings.breaks.duration if settings.breaks else 0.0,
            reload_s=settings.reload_time,
            depots=roster.start_nodes[roster.start_nodes != OFF_MAP],
        )

    @cached_property
    def _mean_speed_kph(self) -> float:
        """The network's mean speed over the direct drives of one draw of the demand."""
        network = self.network
        demand = self.data.demand
        if isinstance(demand, RecordedDemand):
            trips = demand.rows
        else:
            trips = demand.draw(self.scenario.section.demand, network, RandomStreams(0))
        trips = trips.take(np.argsort(mix_keys(trips.keys, 0))[:_SPEED_SAMPLE_SIZE])
        duration_s = network.travel_s(trips.origin, trips.destination, trips.ready_s).sum()
        distance_m = network.distance_m(trips.origin, trips.destination).sum()
        if not (duration_s and distance_m):
            raise InputError(
                f"{self.service}.fleet.types has a speed_kph, but the demand has no drive to measure the "
                "network's speed on. Give a speed_factor instead."
            )
        return float(3.6 * distance_m / duration_s)

    def build_inputs(self, replication: int | None = None) -> Inputs:
        """Return the inputs of a study's `replication`, or of a single run if it is None."""
        inputs = replace(
            self.build_service_inputs(RandomStreams(self.scenario.seed, replication)), clock=self.span.clock
        )
        if self.charging:
            inputs = self.charging.add_batteries(inputs, self.scenario, self.data.history)
        inputs = apply_dispatch_timing(
            replace(inputs, slot_period_s=find_slot_period_s(inputs)),
            self.scenario.section.dispatch,
            self.data.fit,
            self.policy_factory,
        )
        if self.traffic is None:
            return inputs
        return replace(inputs, traffic=self.traffic.draw(inputs.streams, len(inputs.fleet.ids)))

    def build_eta_context(self, inputs: Inputs, drivers: Array, weathers: Array) -> EtaContext:
        """Encode the drivers and weather of `inputs` by a model's categories, `drivers` and `weathers`."""
        weather = self.traffic.get_weather_kinds(inputs.streams) if self.traffic else np.array([""])
        ids = inputs.fleet.ids.astype(str)
        slot_starts_s = np.arange(0, self.roster_span.window.drain_end_s + 1, SLOT_S)
        return EtaContext(
            self.data.speeds.calendar.to_week_s(slot_starts_s),
            encode_labels(drivers, ids),
            encode_labels(weathers, weather),
        )

    def _create_eta_predictor(self, inputs: Inputs) -> EtaPredictor | None:
        if self.eta:
            context = self.build_eta_context(inputs, self.eta.drivers, self.eta.weathers)
            return self.eta.create_predictor(self.network, context)
        return OracleEta(inputs.traffic) if self.scenario.predictors.eta == "oracle" else None

    @abstractmethod
    def assemble_service(self, inputs: Inputs, policies: list[Policy], predictors: Predictors) -> Service:
        """Return the service for `inputs`: its hooks, `policies` and `predictors`, plus any of its own."""

    def get_true_jobs(self, inputs: Inputs) -> Array:
        """Return the jobs of `inputs` with their true values, as perfect foresight would give them."""
        return inputs.jobs

    def select_records(self, log: Log, job_indices: Array) -> Any:
        """Return the service's records in `log` for only `job_indices`, or None if its metrics need none."""
        return None

    def build_job_table(self, log: Log) -> pd.DataFrame:
        """Return the result table of the jobs in `log`."""
        return log.build_job_table()

    @property
    def service(self) -> str:
        return self.scenario.service

    @property
    def network(self) -> Network:
        return self.data.network

    @property
    def span(self) -> Span:
        return self.data.demand.span

    def scale_demand(self, growth: float) -> Self:
        """Return a copy with its demand multiplied by 1 + `growth`."""
        demand = self.scenario.section.demand
        demand = demand.model_copy(update={"scale": demand.scale * (1 + growth)})
        return replace(self, scenario=self.scenario.replace_section(demand=demand))

    def apply_staffing(self, staffing: Staffing | None) -> Self:
        """Return a copy whose roster has the size or shifts of `staffing`, or `self` if that is None."""
        section = self.scenario.section
        if staffing is None:
            return self
        fleet = staffing.apply_to_fleet(section.fleet)
        instance = self.data.instance
        if section.fleet.size is not None and not (instance or section.fleet.is_from_log):
            roster = build_roster(fleet, self.network, self.roster_span, section.demand)
            return replace(self, roster=roster._replace(ids=roster.ids + self.roster.ids[:1].sum()))
        source_roster = instance.roster if instance else self.roster
        if not staffing.shifts:
            return replace(self, roster=resize_roster(source_roster, staffing.size))
        untyped_roster = build_roster(
            fleet.model_copy(update={"types": {}}), self.network, self.roster_span, section.demand
        )
        return replace(self, roster=copy_vehicle_mix(source_roster, untyped_roster))

    def build_service(self, inputs: Inputs, policies: Sequence[Policy] = ()) -> Service:
        """Return the service for `inputs` under `policies`, or the scenario's policy, plus rebalancing."""
        all_policies = list(policies or [self.policy_factory()])
        rebalancing = self.rebalancing
        if rebalancing:
            all_policies.append(Rebalancer(rebalancing))
        forecast = self.create_forecast(inputs, keeps_pattern=bool(rebalancing))
        service = self.assemble_service(
            inputs, all_policies, Predictors(forecast, eta=self._create_eta_predictor(inputs))
        )
        plugin_predictors = {kind: factory() for kind, factory in self.plugins.items() if kind != "demand"}
        controllers = [self._create_controller(factory, inputs) for factory in self.controllers.values()]
        return service._replace(
            predictors=service.predictors._replace(**plugin_predictors), controllers=controllers
        )

    def create_forecast(self, inputs: Inputs, keeps_pattern: bool) -> DemandPredictor:
        """Return a new demand forecast for a run on `inputs`. `keeps_pattern` is as for `RecentDemand`."""
        if "demand" in self.plugins:
            return cast(DemandPredictor, self.plugins["demand"]())
        return RecentDemand(
            self.scenario.predictors.demand,
            len(self.network),
            self.span.window.lead_in_start_s,
            self.data.history,
            inputs.clock,
            keeps_pattern,
        )

    def _create_controller(self, factory: PluginFactory, inputs: Inputs) -> Controller:
        policy = factory()
        every_s = factory.every_s or getattr(policy, "every", _DEFAULT_CONTROLLER_PERIOD_S)
        return Controller(policy, every_s, self.create_forecast(inputs, keeps_pattern=True))

    def simulate(
        self, inputs: Inputs, policies: Sequence[Policy] = (), progress: Progress | None = None
    ) -> Log:
        """Simulate this service alone on `inputs`, and return the audited log.

        `policies` replace the scenario's policy. `progress` is called with the fraction done.
        """
        log = Simulation(inputs, self.build_service(inputs, policies)).run(progress)
        audit_log(log)
        return log

    def compute_metrics(self, log: Log, outcomes: pd.DataFrame) -> Metrics:
        """Return the service's metrics from `log` and `outcomes`, with the row counts of its demand log."""
        return {
            **self.compute_service_metrics(log, outcomes),
            **(compute_energy_metrics(log, log.energy) if log.energy and self.charging else {}),
            **count_rows(self.data.demand).to_metrics(),
        }
