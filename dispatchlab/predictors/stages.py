"""Predictors of a new order's kitchen time, hand-over time and promised delivery time."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dispatchlab.predictors.delivery_features import Deliveries, Timeline
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import DAY_S, HOUR_S
from dispatchlab.sim.local_clock import LocalClock
from dispatchlab.sim.log import Log
from dispatchlab.sim.policy_api import StageTimes, View
from dispatchlab.sim.records import DELIVERED

if TYPE_CHECKING:
    from dispatchlab.predictors.delivery import DeliveryTimeModel

_RECENT_ORDER_COUNT = 200  # The number of orders from which typical times are estimated.
_MIN_ORDER_COUNT = 10
_REFRESH_INTERVAL_S = 600.0
_INITIAL_SLACK_S = 600.0
_ERROR_PER_P90_GAP = 0.4  # The median error, divided by the gap from the median to the 90th percentile.


class OrderAttributes(NamedTuple):
    """Attributes of each order that its job record lacks. NaN where the log has no value."""

    store: Array
    customer: Array
    kitchen_s: Array
    promise_s: Array


def _compute_min_delivery_s(view: View, jobs: Array) -> Array:
    """Return the time from pickup to drop-off of `jobs`, with no intermediate stop."""
    drive_s = view.network.compute_arrival_s(jobs["open_s"], jobs["direct_base_s"]) - jobs["open_s"]
    return np.asarray(jobs["loading_s"] + drive_s + jobs["dropoff_approach_s"])


class _TypicalTimes(NamedTuple):
    kitchen_s: float
    kitchen_error_s: float
    handover_s: float
    slack_s: float  # The 90th percentile of the time in excess of the minimum delivery time.
    slack_once_ready_s: float


class _RecentStatistics:
    """Statistics of recently delivered orders, recomputed every _REFRESH_INTERVAL_S."""

    def __init__(self, kitchen_s: float, handover_s: float) -> None:
        self._typical = _TypicalTimes(
            kitchen_s, kitchen_s / 4, handover_s, kitchen_s + _INITIAL_SLACK_S, _INITIAL_SLACK_S
        )
        self._refreshed_s = -np.inf

    def get_typical_times(self, view: View) -> _TypicalTimes:
        if view.now_s >= self._refreshed_s + _REFRESH_INTERVAL_S:
            jobs = view.jobs
            self._refreshed_s = view.now_s
            is_delivered = (jobs["status"] == DELIVERED) & (
                jobs["dropoff_s"] + jobs["unloading_s"] <= view.now_s
            )
            is_delivered &= jobs["service"] == view.service
            if len(jobs := jobs[np.flatnonzero(is_delivered)[-_RECENT_ORDER_COUNT:]]) >= _MIN_ORDER_COUNT:
                kitchen_s = jobs["ready_s"] - jobs["open_s"]
                extra_s = jobs["dropoff_s"] - jobs["ready_s"] - _compute_min_delivery_s(view, jobs)
                medians = np.median(
                    [kitchen_s, abs(kitchen_s - np.median(kitchen_s)), jobs["unloading_s"]], 1
                )
                self._typical = _TypicalTimes(
                    *medians, *np.quantile([kitchen_s + extra_s, extra_s], 0.9, axis=1)
                )
        return self._typical


class ConstantStages:
    """Predicts the median times of recently delivered orders for every order.

    The scenario's `kitchen_s` and `handover_s` apply until enough orders have been delivered.
    """

    def __init__(self, kitchen_s: float, handover_s: float) -> None:
        self._recent = _RecentStatistics(kitchen_s, handover_s)

    def stage_times(self, view: View, jobs: Array, promise: bool) -> StageTimes:
        job_records = view.jobs[jobs]
        typical = self._recent.get_typical_times(view)
        ones = np.ones(len(job_records))
        promise_s = typical.slack_s + _compute_min_delivery_s(view, job_records) if promise else None
        return StageTimes(
            typical.kitchen_s * ones, typical.kitchen_error_s * ones, typical.handover_s * ones, promise_s
        )


class MealNotices(NamedTuple):
    """What a meal policy finds in `view.notices`."""

    store_load: Array  # By job: the other orders that were waiting at its store when it opened.


class OracleStages:
    """Predicts the true times, which gives an upper bound on the benefit of any predictor.

    `get_true_jobs` returns the true job records. The courier's arrival time is still unknown, so the promise
    includes the recently observed slack.
    """

    def __init__(self, get_true_jobs: Callable[[], Array]) -> None:
        self._truth = get_true_jobs
        self._recent = _RecentStatistics(0, 0)

    def stage_times(self, view: View, jobs: Array, promise: bool) -> StageTimes:
        job_records = view.jobs[jobs]
        true_jobs = self._truth()[jobs]
        kitchen_s = true_jobs["ready_s"] - job_records["open_s"]
        times = StageTimes(kitchen_s, np.zeros(len(job_records)), true_jobs["unloading_s"])
        if not promise:
            return times
        slack_s = self._recent.get_typical_times(view).slack_once_ready_s
        return times._replace(promise_s=kitchen_s + slack_s + _compute_min_delivery_s(view, job_records))


class LearnedStages:
    """Predicts with a trained `model`, from the attributes in `orders` and the local time of `clock`.

    A stage that the model lacks is derived from the other stages, or taken from `fallback`.
    """

    def __init__(
        self, model: DeliveryTimeModel, orders: OrderAttributes, fallback: ConstantStages, clock: LocalClock
    ) -> None:
        self._clock = clock
        self._model = model
        self._orders = orders
        self._typical = fallback
        has_stage = model.stages.__contains__
        self._kitchen_stages = (
            ["kitchen"] if has_stage("kitchen") else list(filter(has_stage, ("to_store", "store_wait")))
        )
        self._handover_stages = list(filter(has_stage, ("handover", "to_customer")))[:1]

    def stage_times(self, view: View[MealNotices], jobs: Array, promise: bool) -> StageTimes:
        job_records = view.jobs[jobs]
        times = self._typical.stage_times(view, jobs, promise)
        deliveries = build_deliveries_at_request(
            job_records, self._orders.store[jobs], self._orders.customer[jobs], view.network, self._clock
        )._replace(store_load=view.notices.store_load[jobs])
        promise = promise and "to_customer" in self._model.stages
        stages = dict.fromkeys(self._kitchen_stages + self._handover_stages + ["to_customer"] * promise)
        predicted = self._model.predict(deliveries, stages)
        if "handover" in self._handover_stages:
            times = times._replace(handover_s=predicted["handover_s"])
        elif self._handover_stages:
            excess_s = predicted["to_customer_s"] - _compute_min_delivery_s(view, job_records)
            times = times._replace(handover_s=np.maximum(excess_s, 0))
        if not self._kitchen_stages:
            return times
        kitchen_s, kitchen_p90_s = (
            np.sum([predicted[stage + suffix] for stage in self._kitchen_stages], axis=0)
            for suffix in ("_s", "_p90_s")
        )
        if promise:
            times = times._replace(
                promise_s=kitchen_p90_s + predicted["to_customer_p90_s"] - times.handover_s
            )
        return times._replace(kitchen_s=kitchen_s, doubt_s=(kitchen_p90_s - kitchen_s) * _ERROR_PER_P90_GAP)


def build_deliveries_at_request(
    jobs: Array, store: Array, customer: Array, network: Network, clock: LocalClock
) -> Deliveries:
    """Return the model inputs that are known when `jobs` are requested.

    `store` and `customer` hold one id per job, `network` supplies coordinates and `clock` the local hour.
    """
    coordinates = (
        axis[jobs[end]] for end in ("origin", "destination") for axis in (network.lon, network.lat)
    )
    deliveries = Deliveries(jobs["open_s"], *coordinates)
    hour = clock.to_clock_s(jobs["requested_s"]) % DAY_S / HOUR_S
    return deliveries._replace(hour=hour, customer=customer, store=store)


def extract_delivery_records(
    log: Log, orders: OrderAttributes, shift_s: float
) -> tuple[Deliveries, Timeline]:
    """Return the deliveries in `log` and their event times, shifted by `shift_s`.

    `orders` supplies the store and customer ids. The result matches what a platform would record.
    """
    is_delivered = log.jobs["status"] == DELIVERED
    jobs = log.jobs[is_delivered]
    deliveries = build_deliveries_at_request(
        jobs, orders.store[is_delivered], orders.customer[is_delivered], log.inputs.network, log.inputs.clock
    )._replace(store_load=log.records.store_load[is_delivered])
    events = (
        jobs[event] for event in ("open_s", "assigned_s", "arrived_s", "ready_s", "pickup_s", "dropoff_s")
    )
    timeline = Timeline(*(time_s + shift_s for time_s in (*events, jobs["dropoff_s"] + jobs["unloading_s"])))
    return deliveries._replace(requested_s=jobs["open_s"] + shift_s), timeline
