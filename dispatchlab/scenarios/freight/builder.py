"""Construction of a freight simulation from a scenario."""

from typing import Any, cast

import numpy as np
import pandas as pd

from dispatchlab.inputs.demand.requirements import compute_handling_s, stack_extra_loads
from dispatchlab.inputs.outcomes.fitting import build_job_groups
from dispatchlab.policies.batch import Batch
from dispatchlab.policies.loading import BUILT_IN
from dispatchlab.policies.nearest import Nearest
from dispatchlab.policies.pool import Pool
from dispatchlab.policies.reoptimise import Reoptimise
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import format_duration
from dispatchlab.scenarios.freight.push_models import build_push_tree
from dispatchlab.scenarios.freight.reader import FreightReader
from dispatchlab.scenarios.service_builder import ServiceBuilder
from dispatchlab.services.freight import loads, metrics
from dispatchlab.services.freight.hooks import FreightHooks, FreightRecords
from dispatchlab.services.freight.huawei import SETUP_S
from dispatchlab.services.freight.loads import FreightInputs, Sites
from dispatchlab.services.freight.settings import UNLIMITED_DRIVERS, Freight, TruckType
from dispatchlab.sim.inputs import Inputs, NodeResource
from dispatchlab.sim.log import Log
from dispatchlab.sim.metrics import Metrics
from dispatchlab.sim.policy_api import Policy, Predictors
from dispatchlab.sim.random_streams import RandomStreams
from dispatchlab.sim.records import DROPOFF, PICKUP
from dispatchlab.sim.simulation import Service

_OWN_FLEET_METRICS = ("on_time_share", "vehicle_km", "empty_km_share", "cost_per_tonne_km", "cost_per_job")


class FreightBuilder(ServiceBuilder):
    """Builds the inputs, service and results for a scenario's `freight` section."""

    READER = FreightReader
    PRIMARY_METRIC = "fill_rate"
    HEADLINE_METRICS = (
        "push_take_rate",
        "on_time_share",
        "vehicle_km",
        "empty_km_share",
        "cost_per_tonne_km",
    )
    DURATION_COLUMN = "time_to_fill"

    @property
    def freight(self) -> Freight:
        """The scenario's `freight` section, with the fleet, sites and drivers of its instance, if any."""
        freight = cast(Freight, self.scenario.freight)
        instance = self.data.instance
        if not instance:
            return freight
        types = {name: TruckType(capacity=capacity) for name, capacity in instance.capacities.items()}
        fleet = freight.fleet.model_copy(
            update={"types": types, "capacity": max(instance.capacities.values())}
        )
        return freight.model_copy(
            update={
                "fleet": fleet,
                "sites": Sites.model_construct(setup=SETUP_S),
                "drivers": UNLIMITED_DRIVERS,
            }
        )

    @property
    def _ignores_truck_types(self) -> bool:
        """Whether loads require truck types while the fleet defines none."""
        generator = self.freight.demand.generate
        headers = getattr(self.data.demand, "headers", ())
        has_truck_types = "truck_type" in headers or bool(generator and generator.truck_types)
        return (
            has_truck_types
            and not self.freight.fleet.types
            and bool((self.roster.type_names == "truck").all())
        )

    @property
    def _may_push(self) -> bool:
        """Whether the policy may offer trucks to shippers, instead of dispatching them directly."""
        name = self.freight.policy["name"]
        return name.startswith("push-") or name not in BUILT_IN

    @property
    def headline_metrics(self) -> tuple[str, ...]:
        return self.HEADLINE_METRICS if self._may_push else _OWN_FLEET_METRICS

    @property
    def primary_metric(self) -> str:
        return "on_time_share" if self.freight.policy["name"] == "depot-routes" else self.PRIMARY_METRIC

    def train_model(self, need: str) -> Any:
        return build_push_tree(self) if need == "truck_push" else super().train_model(need)

    def build_service_inputs(self, streams: RandomStreams) -> FreightInputs:
        freight = self.freight
        roster = self.roster
        network = self.network
        trips = self.draw_trips(streams)
        trips = trips.take(np.argsort(trips.requested_s, kind="stable"))
        if instance := self.data.instance:
            sites = streams.choice("start", np.arange(len(roster.ids)), np.ones(len(instance.reachable)))
            roster = roster._replace(start_nodes=instance.reachable[sites])
        fleet = self.draw_fleet(freight.fleet, roster, trips, streams)
        if self._ignores_truck_types:
            trips = trips._replace(details=trips.details._replace(truck_type=np.full(len(trips.ids), "")))
        split = loads.split_loads(trips, fleet, network, stack_extra_loads(trips, freight.fleet))
        split.jobs["loading_s"] = split.jobs["unloading_s"] = compute_handling_s(split.jobs, freight.fleet)
        loads.set_job_times(split, trips, freight.sites, freight.windows, freight.drivers.hours, network)
        if pattern := self.data.fit.patterns.get("sites.setup"):
            groups = build_job_groups(trips.take(split.parts.load), self.span)
            split.jobs["pickup_approach_s"] *= pattern.compute_factors(groups, pattern.site_spread, None)
        if fleet.reload_s is not None:  # A visit's first stop gives its set-up time, and may be a drop-off.
            for end, field in (("origin", "pickup_approach_s"), ("destination", "dropoff_approach_s")):
                split.jobs[field][np.isin(split.jobs[end], fleet.depots)] = fleet.reload_s
        split.jobs["open_s"] = np.maximum(split.jobs["open_s"], self.span.window.lead_in_start_s)
        split.jobs["fare"] = loads.compute_fares(split.jobs, freight.rates)
        dock_counts = instance.docks if instance else np.full(len(network), freight.sites.docks)
        return FreightInputs(
            *(network, self.span.window, fleet, split.jobs, split.ids, streams),
            timed_by="requested_s" if freight.demand.file is None else "ready_s",
            hours=freight.drivers.hours,
            resources=(NodeResource((PICKUP, DROPOFF), dock_counts),),
            parts=split.parts,
        )

    def assemble_service(self, inputs: Inputs, policies: list[Policy], predictors: Predictors) -> Service:
        freight = self.freight
        hooks = FreightHooks(
            cast(FreightInputs, inputs),
            freight.shippers,
            go_home_after_s=freight.drivers.go_home_after,
            # These policies assign a job as soon as it is visible.
            holds_jobs=isinstance(policies[0], Nearest | Batch | Pool | Reoptimise),
        )
        return Service(policies, predictors._replace(**self.trained_models), hooks)

    def get_true_jobs(self, inputs: Inputs) -> Array:
        return np.asarray(inputs.jobs[cast(FreightInputs, inputs).parts.error_code == loads.VALID])

    def compute_outcomes(self, log: Log) -> pd.DataFrame:
        return metrics.compute_job_outcomes(log)

    def compute_service_metrics(self, log: Log, outcomes: pd.DataFrame) -> Metrics:
        return metrics.compute_freight_metrics(log, outcomes)

    def select_records(self, log: Log, job_indices: Array) -> FreightRecords:
        pushes = log.records.pushes[log.records.pushes["job"].isin(job_indices)]
        pushes = pushes.assign(job=np.searchsorted(job_indices, pushes["job"]))
        return FreightRecords(pushes, log.records.waited_s[job_indices])

    def build_job_table(self, log: Log) -> pd.DataFrame:
        jobs = log.jobs
        parts = cast(FreightInputs, log.inputs).parts
        at_pickup_s, at_dropoff_s = metrics.compute_arrival_times_s(log)
        return log.build_job_table().assign(
            parent_id=pd.Series(parts.load_id, dtype="str").where(np.bincount(parts.load)[parts.load] > 1),
            shipper_id=parts.shipper,
            pickup_by_s=jobs["pickup_by_s"],
            promised_s=jobs["due_s"],
            at_pickup_s=at_pickup_s,
            at_dropoff_s=at_dropoff_s,
            loading_s=jobs["loading_s"],
            unloading_s=jobs["unloading_s"],
        )

    def describe_assumptions(self) -> dict[str, str]:
        shippers = self.freight.shippers
        sites = self.freight.sites
        drivers = self.freight.drivers
        setup_text = f"{format_duration(sites.setup)} to set up for a visit"
        hours_template = "{short_rest} of rest after {max_drive}, and {daily_rest} after {max_daily_drive}"
        assumptions = {
            "Shippers": f"simulated: they read {shippers.reads} pushed trucks for each one wanted, and give "
            f"up after list {shippers.lists}. They have no say over a truck that is assigned",
            "Sites": f"{sites.docks} docks each, and {setup_text}",
            "Driving hours": hours_template.format(**drivers.model_dump()),
        }
        if not self._may_push:
            del assumptions["Shippers"]
        if self._ignores_truck_types:
            assumptions["Truck types"] = "the fleet has none, so any truck can take a load of any type"
        if self.data.instance:
            assumptions["Sites"] = f"the instance's docks, and {setup_text}; pallets stand for tonnes"
            assumptions["Driving hours"] = "not limited"
        return assumptions | (
            {"Tree": tree.source} if (tree := self.trained_models.get("truck_push")) else {}
        )
