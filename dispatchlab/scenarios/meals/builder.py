"""Build simulations of meal delivery."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self, cast

import numpy as np
import pandas as pd

from dispatchlab.inputs.demand.requirements import (
    compute_handling_s,
    override_service_times,
    set_extra_sizes,
    stack_extra_loads,
)
from dispatchlab.inputs.fleet.builder import add_reserve_vehicles
from dispatchlab.inputs.outcomes.fitting import DirectFit, FitSample
from dispatchlab.inputs.traffic.speeds import Speeds
from dispatchlab.inputs.trips import Trips
from dispatchlab.policies.overload import OverloadControl
from dispatchlab.predictors.stages import ConstantStages, LearnedStages, OracleStages, OrderAttributes
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import format_duration
from dispatchlab.scenarios.data import DemandReader, ScenarioData
from dispatchlab.scenarios.meals.stage_models import prepare_delivery_model
from dispatchlab.scenarios.service_builder import ORACLE_DESCRIPTION, ServiceBuilder
from dispatchlab.services.meals import behaviour, metrics
from dispatchlab.services.meals.behaviour import MealInputs
from dispatchlab.services.meals.fitting import fit_meal_stages
from dispatchlab.services.meals.grubhub import read_grubhub
from dispatchlab.services.meals.hooks import MealHooks
from dispatchlab.services.meals.settings import Meals
from dispatchlab.sim.inputs import Inputs
from dispatchlab.sim.log import Log
from dispatchlab.sim.metrics import Metrics
from dispatchlab.sim.policy_api import DeliveryPredictor, Policy, Predictors
from dispatchlab.sim.random_streams import RandomStreams
from dispatchlab.sim.records import TRUTH
from dispatchlab.sim.simulation import Service

if TYPE_CHECKING:
    from dispatchlab.predictors.delivery import DeliveryTimeModel

_PREDICTOR_DESCRIPTIONS = {
    "constant": "one time for every order, from those lately delivered",
    "xgboost": "XGBoost, trained on simulated earlier days",
    "oracle": ORACLE_DESCRIPTION,
}


class _MealReader(DemandReader):
    OPERATION_KEYS = frozenset({"couriers", "customers"})
    STOP_KEYS = ("couriers.parking", "couriers.collecting")

    def fit_stages(self, sample: FitSample, fit: DirectFit) -> None:
        fit_meal_stages(sample, fit, self.settings)

    def compute_stop_times_s(self, sample: FitSample, operation: Meals) -> float:
        # Click-to-door ends before the hand-over, so a drop-off time that it is tested against must too.
        handover_s = 0.0 if sample.demand.has_outcomes else operation.customers.handover
        return operation.couriers.collecting + operation.couriers.parking + handover_s

    def read_instance(self, fingerprint: str) -> ScenarioData:
        network, demand, instance = read_grubhub(self.scenario.instance.path, self.settings.drain)
        speed_description = (
            f"{network.router.metres_per_minute:g} m a minute, with each drive rounded up to whole minutes"
        )
        return ScenarioData(fingerprint, Speeds(network, speed_description), demand, instance=instance)


@dataclass(frozen=True, eq=False)
class MealBuilder(ServiceBuilder):
    """Builds the meal service. `model` is its delivery-time model, if it has one."""

    READER = _MealReader
    PRIMARY_METRIC = "on_time_share"
    HEADLINE_METRICS = (
        "on_time_share",
        "click_to_door_mean_s",
        "store_wait_mean_s",
        "cost_per_job",
        "profit",
    )
    DURATION_COLUMN = "click_to_door"

    model: DeliveryTimeModel | None = None

    @property
    def meals(self) -> Meals:
        """The `meals` section, with the rules of its instance applied if it has one."""
        meals = cast(Meals, self.scenario.meals)
        instance = self.data.instance
        rules = {key: getattr(instance, key) for key in ("customers", "couriers", "pay") if instance}
        if meals.fleet.shared_with:  # Its drivers are paid by their own fleet.
            rules["pay"] = behaviour.Pay(per_order=0, per_km=0, hourly_guarantee=0)
        return meals.model_copy(update=rules)

    def prepare_models(self) -> Self:
        builder = super().prepare_models()
        return replace(builder, model=prepare_delivery_model(builder))

    def build_service_inputs(self, streams: RandomStreams) -> MealInputs:
        meals = self.meals
        instance = self.data.instance
        trips, orders = self._draw_orders(streams)
        jobs = behaviour.build_meal_jobs(trips, orders, meals.customers, meals.couriers, self.network)
        set_extra_sizes(jobs, stack_extra_loads(trips, meals.fleet))
        roster = add_reserve_vehicles(self.roster, meals.fleet, meals.reserve.size)
        fleet = self.draw_fleet(meals.fleet, roster, trips, streams)
        truth = np.zeros(0 if instance else len(jobs), TRUTH)
        sampler = behaviour.StageSampler(trips, self.span, self.data.fit.patterns, streams)
        if instance:
            jobs["ready_s"] += orders.kitchen_s
            jobs["dropoff_approach_s"] = instance.dropoff_approach_s
            fleet = fleet._replace(capacity=np.full(len(fleet.ids), np.inf), slowness=np.ones(len(fleet.ids)))
        else:
            truth["ready_s"] = np.nan
            if fleet.reload_s is not None:
                jobs["pickup_approach_s"][np.isin(jobs["origin"], fleet.depots)] = fleet.reload_s
            truth["parking_s"] = jobs["pickup_approach_s"]
            handover_s = sampler.draw_handover_s(meals.customers) + compute_handling_s(jobs, meals.fleet)
            truth["unloading_s"] = override_service_times(handover_s, trips)
            truth["response_s"] = sampler.draw_response_s(meals.couriers)
            expected_counter_s, truth["counter_s"] = sampler.draw_counter_s(meals.counter)
            jobs["pickup_approach_s"] += meals.couriers.response + expected_counter_s
        return MealInputs(
            *(self.network, self.span.window, fleet, jobs, trips.ids, streams),
            cutoffs=meals.customers.draw_cutoffs(trips.keys, jobs, streams, until_pickup=True),
            truth=truth,
            strict=instance is not None,
            timed_by="open_s",
            keys=trips.keys,
            orders=orders,
            cook_s=sampler.draw_cooking_s(meals.kitchens),
            parking_s=meals.couriers.parking,
            reserve_count=meals.reserve.size,
        )

    def _draw_orders(self, streams: RandomStreams) -> tuple[Trips, OrderAttributes]:
        trips = self.draw_trips(streams)
        if trips.details is None:
            unknown = np.full(len(trips.ids), np.nan)
            empty_store_ids = np.full(len(trips.ids), "")
            trips = trips._replace(
                details=OrderAttributes(empty_store_ids, trips.destination, unknown, unknown)
            )
        if self.data.instance:
            requested_s = np.round(trips.requested_s / 60) * 60
            trips = trips._replace(requested_s=requested_s, ready_s=requested_s)
        else:
            trips = trips._replace(ready_s=behaviour.compute_release_s(trips, self.network, self.span.window))
        trips = trips.take(np.argsort(trips.ready_s, kind="stable"))
        return trips, trips.details

    def assemble_service(self, inputs: Inputs, policies: list[Policy], predictors: Predictors) -> Service:
        meals = self.meals
        inputs = cast(MealInputs, inputs)
        hooks = MealHooks(inputs, meals.kitchens, meals.customers, meals.couriers, meals.reserve)
        constant_stages = ConstantStages(meals.kitchens.cook, meals.customers.handover)
        stages: DeliveryPredictor | None = constant_stages
        if self.data.instance:
            stages = None
        elif self.model:
            stages = LearnedStages(self.model, inputs.orders, constant_stages, inputs.clock)
        elif self.scenario.predictors.delivery_time == "oracle":
            stages = OracleStages(lambda: hooks.truth)
        overload_policies = [OverloadControl(meals.overload)] if meals.overload else []
        return Service([*policies, *overload_policies], predictors._replace(delivery_time=stages), hooks)

    def get_true_jobs(self, inputs: Inputs) -> Array:
        jobs = self.simulate(inputs).jobs
        return np.asarray(jobs[np.isfinite(jobs["ready_s"])])

    def compute_outcomes(self, log: Log) -> pd.DataFrame:
        return metrics.build_order_table(log)

    def compute_service_metrics(self, log: Log, outcomes: pd.DataFrame) -> Metrics:
        return metrics.compute_meal_metrics(log, outcomes, self.meals.pay, self.meals.reserve)

    def build_job_table(self, log: Log) -> pd.DataFrame:
        jobs = log.jobs
        is_delivered = ~np.isnan(log.jobs["dropoff_s"])
        return log.build_job_table().assign(
            store_id=cast(MealInputs, log.inputs).orders.store,
            promised_s=jobs["due_s"],
            at_store_s=jobs["arrived_s"],
            handover_s=np.where(is_delivered, jobs["unloading_s"], np.nan),
        )

    def describe_assumptions(self) -> dict[str, str]:
        meals = self.meals
        predictor = self.scenario.predictors.delivery_time
        promise = meals.customers.model_dump()["promise"]
        promise += "" if meals.demand.file is None else ", unless the log has one"
        limit = format_duration(meals.customers.max_click_to_door)
        stages = (
            f"the model in {predictor.name}"
            if isinstance(predictor, Path)
            else _PREDICTOR_DESCRIPTIONS[predictor]
        )
        facts = {
            "Promise": f"{promise}; no delivery is planned after {limit}",
            "Stage times": "known in advance, as the instance's rules say" if self.data.instance else stages,
            "Pay": f"{meals.pay.per_order:g} an order and {meals.pay.per_km:g} a km, or at least "
            f"{meals.pay.hourly_guarantee:g} an hour",
        }
        if meals.fleet.shared_with:
            facts["Pay"] = "the shared fleet's costs, for the distance and the busy time that orders take"
        if overload := meals.overload:
            controls = (
                (overload.extra_promise, f"promises up to {format_duration(overload.extra_promise)} longer"),
                (overload.radius_m, f"a radius down to {overload.radius_m or 0:,g} m"),
                (overload.surge_fee, f"a fee of up to {overload.surge_fee:g}"),
                (overload.call_in and meals.reserve.size, f"{meals.reserve.size:,} couriers on call"),
            )
            facts["Overload"] = ", ".join(text for is_enabled, text in controls if is_enabled) or "no lever"
        return facts
