"""Grubhub's rules (Reyes et al., 2018), checked on a run's tables against the instance's own files.

It imports nothing of dispatchlab's. Times are in minutes.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import pandas as pd


class ReferenceInstance(NamedTuple):
    """The tables and the parameters of an instance."""

    orders: dict
    couriers: dict
    restaurants: dict
    speed: float
    half_pickup: float
    half_dropoff: float
    max_click_to_door: float
    per_order: float
    per_hour: float

    @classmethod
    def read(cls, directory):
        def read_rows(name):
            table = pd.read_csv(directory / f"{name}.txt", sep="\t", index_col=0)
            return {row.Index: row for row in table.itertuples()}

        parameters = pd.read_csv(directory / "instance_parameters.txt", sep="\t").iloc[0]
        speed, pickup, dropoff, _, *rest = parameters
        return cls(
            read_rows("orders"),
            read_rows("couriers"),
            read_rows("restaurants"),
            speed,
            pickup / 2,
            dropoff / 2,
            *rest,
        )

    def compute_travel_minutes(self, origin, destination):
        """Return the whole minutes from the id `origin` to the id `destination`."""
        start, end = (
            self.orders.get(location) or self.restaurants.get(location) or self.couriers[location]
            for location in (origin, destination)
        )
        return math.ceil(math.hypot(start.x - end.x, start.y - end.y) / self.speed)

    def compute_pay(self, jobs):
        """Return the total courier pay for the table `jobs`, with the hourly guarantee."""
        delivered = jobs.loc[jobs["status"] == "delivered", "vehicle_id"].value_counts()
        return sum(
            max(self.per_order * delivered.get(name, 0), self.per_hour * (row.off_time - row.on_time) / 60)
            for name, row in self.couriers.items()
        )


class Dwell(NamedTuple):
    """A period in which a courier is stationary."""

    location: str
    since: float
    until: float


class RuleViolationError(Exception):
    pass


def require_rule(condition, rule, subject):
    """Raise RuleViolationError, naming `subject` and `rule`, unless `condition` is true."""
    if not condition:
        raise RuleViolationError(f"{subject}: {rule}")


def check_rules(instance, jobs, legs):
    """Raise RuleViolationError if the tables `jobs` and `legs` violate a rule of `instance`."""
    require_rule(sorted(jobs["job_id"]) == sorted(instance.orders), "each order appears once", "the log")
    trips = defaultdict(lambda: defaultdict(list))
    drives = defaultdict(list)
    for job in jobs[jobs["status"] == "delivered"].sort_values("pickup_s").itertuples():
        _check_order(instance, job)
        trips[job.vehicle_id][job.pickup_s / 60].append(job)
    for leg in legs.itertuples():
        drives[leg.vehicle_id].append(leg)
    for name in instance.couriers:
        dwells = _list_dwells(instance, name, drives[name])
        emptied = -math.inf
        for pickup, bundle in trips[name].items():
            require_rule(pickup > emptied, "a bundle is delivered before the next pickup", name)
            emptied = _check_trip(instance, dwells, pickup, bundle)
        visited_orders = sorted(dwell.location for dwell in dwells if dwell.location in instance.orders)
        carried = sorted(job.job_id for bundle in trips[name].values() for job in bundle)
        require_rule(visited_orders == carried, "an idle courier is sent only to a restaurant", name)


def _check_order(instance, job):
    order = instance.orders[job.job_id]
    courier = instance.couriers[job.vehicle_id]
    requested, assigned, pickup, dropoff = (
        time_s / 60 for time_s in (job.requested_s, job.assigned_s, job.pickup_s, job.dropoff_s)
    )
    require_rule(requested == order.placement_time, "it is placed when the file says", job.job_id)
    require_rule(requested <= assigned <= pickup, "it is assigned between placement and pickup", job.job_id)
    require_rule(pickup >= order.ready_time, "no pickup before it is ready", job.job_id)
    require_rule(
        courier.on_time <= assigned and pickup <= courier.off_time, "no pickup off shift", job.job_id
    )
    require_rule(dropoff - requested <= instance.max_click_to_door, "click-to-door is capped", job.job_id)


def _list_dwells(instance, name, legs):
    """Return the dwells of the courier `name`, checking that none of its `legs` was diverted."""
    dwells = []
    location = name
    since = instance.couriers[name].on_time
    for leg in legs:
        depart = leg.depart_s / 60
        arrive = leg.arrive_s / 60
        require_rule(leg.origin == location and depart >= since, "a drive starts where the courier is", name)
        require_rule(
            arrive - depart == instance.compute_travel_minutes(location, leg.destination),
            "travel takes its time",
            name,
        )
        dwells.append(Dwell(location, since, depart))
        location = leg.destination
        since = arrive
    return [*dwells, Dwell(location, since, math.inf)]


def _check_trip(instance, dwells, pickup, bundle):
    """Check the pickup and drop-offs of `bundle` against `dwells`. Return the last drop-off time."""
    name = bundle[0].job_id
    stores = {instance.orders[job.job_id].restaurant for job in bundle}
    require_rule(len(stores) == 1, "a bundle comes from one restaurant", name)
    visits = [
        index
        for index, dwell in enumerate(dwells)
        if dwell.location in stores
        and dwell.since + instance.half_pickup <= pickup <= dwell.until - instance.half_pickup
    ]
    require_rule(visits, "a pickup takes its time at the restaurant", name)
    delivery_order = sorted(bundle, key=lambda job: job.dropoff_s)
    for job, dwell in zip(delivery_order, dwells[visits[0] + 1 :][: len(bundle)], strict=True):
        dropoff = job.dropoff_s / 60
        is_on_time = dwell.since + instance.half_dropoff == dropoff <= dwell.until - instance.half_dropoff
        require_rule(
            dwell.location == job.job_id and is_on_time, "a drop-off takes its time at the door", job.job_id
        )
    return dropoff
