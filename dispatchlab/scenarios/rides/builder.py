"""Build simulations of ride hailing."""

import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from dispatchlab.inputs.demand.generated import GeneratedDemand
from dispatchlab.inputs.demand.recorded import RecordedDemand
from dispatchlab.inputs.demand.requirements import (
    compute_handling_s,
    get_sizes_by_dimension,
    override_service_times,
    set_extra_sizes,
    stack_extra_loads,
)
from dispatchlab.inputs.outcomes.fitting import DirectFit, FitSample
from dispatchlab.inputs.time_span import Span
from dispatchlab.inputs.traffic.speeds import Speeds
from dispatchlab.inputs.trips import Trips
from dispatchlab.policies.surge import Surge, SurgePricing
from dispatchlab.predictors.acceptance import (
    ConstantAcceptance,
    LearnedAcceptance,
    OracleAcceptance,
    fit_acceptance_model,
)
from dispatchlab.predictors.demand import DemandHistory
from dispatchlab.predictors.value import ZoneValues, fit_zone_values
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import DAY_S, format_duration
from dispatchlab.scenarios.data import DemandReader, DemandSource, ScenarioData
from dispatchlab.scenarios.rides.training_demand import describe_training_demand, substitute_training_demand
from dispatchlab.scenarios.service_builder import ORACLE_DESCRIPTION, ServiceBuilder
from dispatchlab.services.rides.app_sessions import App, Guesser, Ordering, simulate_app_sessions
from dispatchlab.services.rides.fitting import fit_ride_stages
from dispatchlab.services.rides.habit_demand import HabitDemand
from dispatchlab.services.rides.hooks import RideHooks, RideInputs
from dispatchlab.services.rides.metrics import build_rider_table, compute_ride_metrics
from dispatchlab.services.rides.riders import (
    build_ride_jobs,
    compute_fares,
    draw_bookings,
    draw_rider_cutoffs,
    get_opening_order,
    schedule_arrive_by_bookings,
)
from dispatchlab.services.rides.settings import RideGenerator, Rides
from dispatchlab.services.rides.stops import WHEELCHAIRS, StopIndex, StopPlan, list_stop_points
from dispatchlab.sim.inputs import Inputs
from dispatchlab.sim.log import Log
from dispatchlab.sim.metrics import Metrics
from dispatchlab.sim.policy_api import DemandPredictor, Policy, Predictors
from dispatchlab.sim.random_streams import RandomStreams
from dispatchlab.sim.simulation import Service
from dispatchlab.sim.walking import NO_WALKING
lazy from dispatchlab.policies.batch import Batch
lazy from dispatchlab.policies.bookings import BookingPositioner
lazy from dispatchlab.policies.broadcast import Broadcast
lazy from dispatchlab.predictors.flows import FlowForecast
lazy from dispatchlab.scenarios.rides.destination_models import prepare_destination_predictor
lazy from dispatchlab.services.rides.cordeau import read_cordeau
lazy from dispatchlab.services.rides.service_area import ServiceArea

_TYPICAL_RIDE = 3.0, 10.0  # Kilometres and minutes.


class _RideReader(DemandReader):
    OPERATION_KEYS = frozenset({"riders"})
    STOP_KEYS = ("riders.boarding",)

    def fit_stages(self, sample: FitSample, fit: DirectFit) -> None:
        fit_ride_stages(sample, fit, self.settings)

    def compute_stop_times_s(self, sample: FitSample, operation: Rides) -> float:
        # A log with no requests comes from meters, which start after boarding.
        return operation.riders.boarding if sample.demand.has_outcomes else 0.0

    def get_stop_lister(self) -> partial[tuple[Array, Array]] | None:
        stops = cast(Rides, self.scenario.rides).stops
        return partial(list_stop_points, stops) if stops and self.scenario.network.is_from_logs else None

    def read_instance(self, fingerprint: str) -> ScenarioData:
        network, demand, instance = read_cordeau(self.scenario.instance.path, self.settings.drain)
        return ScenarioData(fingerprint, Speeds(network, "1 km a minute"), demand, instance=instance)

    def generate_demand(self, span: Span, network: Network) -> DemandSource:
        generated = cast(GeneratedDemand, super().generate_demand(span, network))
        return (
            HabitDemand(span, generated.cell_weights)
            if cast(RideGenerator, self.settings.generate).people
            else generated
        )


@dataclass(frozen=True, eq=False)
class RideBuilder(ServiceBuilder):
    """Builds the ride service."""

    READER = _RideReader
    PRIMARY_METRIC = "wait_within_5min_share"
    HEADLINE_METRICS = ("on_time_share", "wait_mean_s", "detour_mean_s", "cost_per_job")
    DURATION_COLUMN = "wait"

    destination_predictor: Guesser | None = None
    stops: StopIndex | None = None
    service_area: ServiceArea | None = None

    @property
    def rides(self) -> Rides:
        """The `rides` section, with what its instance or its confirmations imply."""
        rides = cast(Rides, self.scenario.rides)
        if instance := self.data.instance:
            fleet = rides.fleet.model_copy(update={"capacity": instance.capacity, "return_to_depot": True})
            rides = rides.model_copy(update={"fleet": fleet})
        if instance or rides.confirms_bookings:
            bookings = rides.riders.bookings.model_copy(update={"dispatch_ahead": math.inf})
            rides = rides.model_copy(
                update={"riders": rides.riders.model_copy(update={"bookings": bookings})}
            )
        return rides

    @property
    def headline_metrics(self) -> tuple[str, ...]:
        return (*self.HEADLINE_METRICS, *("broken_confirmations",) * self.rides.confirms_bookings)

    @property
    def app(self) -> App | None:
        """The app settings. A destination predictor needs an app, so it implies the default ones."""
        return self.rides.app or (None if self.scenario.predictors.destination == "none" else App())

    @property
    def feature_metrics(self) -> tuple[str, ...]:
        return ("walk_mean_s", "trip_mean_s") * bool(self.stops)

    def _read_locations(self) -> Self:
        """Return a copy with the scenario's stops and service area."""
        rides = self.rides
        stops = None
        service_area = None
        if rides.stops:
            stops = StopIndex.build(rides.stops, self.network, self.scenario.network)
        if rides.service_area is not None:
            service_area = ServiceArea(rides.service_area, rides.demand, self.network)
        return replace(self, stops=stops, service_area=service_area)

    def prepare_models(self) -> Self:
        data = self.data
        earlier_trips = None
        if isinstance(data.demand, HabitDemand):
            days = self.scenario.predictors.history_days
            earlier_trips = data.demand.history(self.rides.demand, self.network, self.scenario.seed, days)
            weekday = self.span.midnight.day_of_week
            same_day_type = earlier_trips.take(
                ((weekday + earlier_trips.ready_s // DAY_S) % 7 >= 5) == (weekday >= 5)
            )
            history = (
                DemandHistory.from_requests(
                    same_day_type.ready_s, same_day_type.origin, same_day_type.destination
                )
                if len(same_day_type.ids)
                else None
            )
            data = data._replace(history=data.history or history)
        has_predictor = self.scenario.predictors.destination != "none"
        predictor = prepare_destination_predictor(self, earlier_trips) if has_predictor else None
        return ServiceBuilder.prepare_models(
            replace(self._read_locations(), data=data, destination_predictor=predictor)
        )

    def train_model(self, predictor_name: str) -> Any:
        drivers = self.rides.drivers
        settings = self.scenario.predictors
        if predictor_name == "value":
            training_builder = substitute_training_demand(replace(self, destination_predictor=None))
            logs = (
                training_builder.simulate(training_builder.build_inputs(day), [Batch()])
                for day in self.training_replications
            )
            arrays = self.load_or_train_model(predictor_name, lambda: fit_zone_values(logs, settings.value))
            return ZoneValues(arrays, settings.value, self.network)
        if predictor_name != "acceptance":
            return super().train_model(predictor_name)
        constant = ConstantAcceptance(drivers.acceptance if drivers else 1.0)
        if not drivers or settings.acceptance == "constant":
            return constant
        if settings.acceptance == "oracle":
            return None  # Each simulation creates its own oracle.
        untrained_builder = replace(self, trained_models={predictor_name: constant})
        offer_records = (
            untrained_builder.simulate(self.build_inputs(day), [Broadcast()]).records
            for day in self.training_replications
        )
        return LearnedAcceptance(
            self.load_or_train_model(
                predictor_name, lambda: fit_acceptance_model(offer_records, len(self.roster.ids))
            )
        )

    def _draw_trips_in_area(self, streams: RandomStreams) -> tuple[Trips, Array]:
        """Return the trips from `streams` that are in the service area, and the ready times of the others."""
        if (area := self.service_area) is None:
            return self.draw_trips(streams), np.empty(0)
        data = self.data
        if isinstance(data.demand, RecordedDemand):
            data = data._replace(demand=area.mark_rows(data.demand))
        trips = replace(self, data=data).draw_trips(streams)
        is_outside = area.are_outside(trips)
        return trips.take(np.flatnonzero(~is_outside)), trips.ready_s[is_outside]

    def _plan_walks(self, jobs: Array) -> StopPlan:
        if self.stops is None:
            return StopPlan(NO_WALKING, ())
        wheelchair_counts = get_sizes_by_dimension(jobs, self.rides.fleet).get(
            WHEELCHAIRS, np.zeros(len(jobs))
        )
        return self.stops.plan_walks(jobs, wheelchair_counts > 0)

    def build_service_inputs(self, streams: RandomStreams) -> RideInputs:
        rides = self.rides
        network = self.network
        window = self.span.window
        trips, outside_area_s = self._draw_trips_in_area(streams)
        trips = schedule_arrive_by_bookings(trips, rides.riders, network, window)
        trips = draw_bookings(trips, rides.riders.bookings, window, streams)
        ordering = None
        sessions = None
        if self.app:
            trips, ordering, sessions = simulate_app_sessions(
                trips, self.app, self.destination_predictor, network, window, streams
            )
        order = get_opening_order(trips, rides.riders.bookings, window)
        trips = trips.take(order)
        usual_fares = rides.riders.usual_fares
        jobs = build_ride_jobs(trips, rides.riders, rides.fares, network, window)
        extra_loads = stack_extra_loads(trips, rides.fleet)
        for name, share in rides.demand.generated_load_shares.items():
            has_load = streams.uniform(f"needs {name}", trips.keys) < share
            extra_loads[:, rides.fleet.extra_dimensions.index(name)] = has_load
        set_extra_sizes(jobs, extra_loads)
        if rides.fleet.handling_per_unit or trips.requirements is not None:
            handling_s = compute_handling_s(jobs, rides.fleet)
            for field in ("loading_s", "unloading_s"):
                jobs[field] = override_service_times(jobs[field] + handling_s, trips)
        for field, values in self.data.instance.limits.items() if self.data.instance else ():
            jobs[field] = values[order]
        stop_plan = self._plan_walks(jobs)
        return RideInputs(
            *(
                network,
                window,
                self.draw_fleet(rides.fleet, self.roster, trips, streams),
                jobs,
                trips.ids,
                streams,
            ),
            cutoffs=(*draw_rider_cutoffs(trips, jobs, rides.riders, streams), *stop_plan.cutoffs),
            walking=stop_plan.walking,
            outside_area_s=outside_area_s,
            keys=trips.keys,
            usual_fares=compute_fares(jobs, usual_fares, network) if usual_fares else jobs["fare"].copy(),
            reference_fare=float((usual_fares or rides.fares).compute_fare(*_TYPICAL_RIDE)) or 1.0,
            ordering=ordering and Ordering(*(column[order] for column in ordering)),
            sessions=sessions,
            confirmed_window_s=rides.riders.bookings.window if rides.confirms_bookings else None,
        )

    def create_forecast(self, inputs: Inputs, keeps_pattern: bool) -> DemandPredictor:
        forecast = super().create_forecast(inputs, keeps_pattern)
        return FlowForecast(forecast) if self.app and "demand" not in self.plugins else forecast

    def assemble_service(self, inputs: Inputs, policies: list[Policy], predictors: Predictors) -> Service:
        rides = self.rides
        models = dict(self.trained_models)
        hooks = RideHooks(cast(RideInputs, inputs), rides.riders, rides.drivers)
        if "acceptance" in models:
            models["acceptance"] = models["acceptance"] or OracleAcceptance(hooks.compute_true_probabilities)
        pricing = [SurgePricing(rides.surge)] if isinstance(rides.surge, Surge) else []
        bookings = inputs.jobs[inputs.jobs["open_s"] > inputs.jobs["requested_s"]]
        if self.rebalancing and len(bookings):
            policies = [*policies, BookingPositioner(bookings, self.rebalancing.every)]
        return Service([*policies, *pricing], predictors._replace(**models), hooks)

    def compute_outcomes(self, log: Log) -> pd.DataFrame:
        return build_rider_table(log)

    def compute_service_metrics(self, log: Log, outcomes: pd.DataFrame) -> Metrics:
        return compute_ride_metrics(log, outcomes, self.rides.fares.commission)

    def build_job_table(self, log: Log) -> pd.DataFrame:
        table = log.build_job_table()
        if self.rides.confirms_bookings:
            table["confirmed_from_s"] = log.jobs["confirmed_from_s"]
            table["confirmed_until_s"] = log.jobs["confirmed_from_s"] + self.rides.riders.bookings.window
        return table

    def describe_assumptions(self) -> dict[str, str]:
        rides = self.rides
        predictors = self.scenario.predictors
        riders = rides.riders
        limits = {"wait": riders.max_wait, "delay": riders.max_delay, "detour": riders.max_detour}
        facts = {
            "Limits": ", ".join(f"{name} {format_duration(limit_s)}" for name, limit_s in limits.items())
        }
        if self.stops:
            has_door_service = WHEELCHAIRS in rides.fleet.dimensions
            facts["Stops"] = self.stops.describe() + "; wheelchair users do not" * has_door_service
        if self.service_area:
            facts["Service area"] = "requests with an end outside it are in no figure but their own count"
        if self.data.instance:
            facts["Limits"] = "the instance's time windows, ride time and route duration"
        if rides.confirms_bookings:
            facts["Bookings"] = (
                f"refused at once, or promised a pickup window of {format_duration(riders.bookings.window)}"
            )
        if self.app:
            choice = predictors.destination
            model_description = (
                f"the model in {choice.name}"
                if isinstance(choice, Path)
                else f"{choice}, trained on earlier trips"
            )
            facts["Destination guess"] = {"none": "none", "oracle": ORACLE_DESCRIPTION}.get(
                choice, model_description
            )
        if rides.drivers:
            facts["Drivers"] = f"simulated; they accept {rides.drivers.acceptance:.0%} of usual offers"
            if "acceptance" in self.trained_models:
                facts["Acceptance model"] = (
                    ORACLE_DESCRIPTION if predictors.acceptance == "oracle" else predictors.acceptance
                )
        if "value" in self.trained_models:
            facts["Values"] = f"learnt from {describe_training_demand(self)}"
        if isinstance(rides.surge, Surge):
            facts["Surge"] = (
                f"up to {rides.surge.most:g} times the fare, at an elasticity of {riders.fare_elasticity:g}"
            )
        return facts
