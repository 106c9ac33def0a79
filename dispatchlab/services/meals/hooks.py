"""Simulation hooks for meals: order admission, cooking, time estimates, and courier declines."""

import heapq
import math
from collections import defaultdict
from numbers import Integral

import numpy as np

from dispatchlab.predictors.stages import MealNotices
from dispatchlab.runtime.cache import Array
from dispatchlab.services.meals.behaviour import Couriers, Customers, Kitchens, MealInputs, Reserve
from dispatchlab.sim import rules
from dispatchlab.sim.policy_api import Decisions, Terms, View
from dispatchlab.sim.policy_runner import PolicyRunner
from dispatchlab.sim.random_streams import mix_keys
from dispatchlab.sim.records import ABOARD, CANCELLED
from dispatchlab.sim.service_hooks import JobClosure, ServiceHooks, SimulationInterface
from dispatchlab.sim.state import fill_stops

_MAX_DECLINE_COUNT = 3  # After this many declines, the next offer of an order is accepted.


class MealHooks(ServiceHooks):
    """Applies `kitchens`, `customers`, `couriers` and `reserve` to a run on `inputs`."""

    admits_all_jobs = False

    def __init__(
        self,
        inputs: MealInputs,
        kitchens: Kitchens,
        customers: Customers,
        couriers: Couriers,
        reserve: Reserve,
    ) -> None:
        super().__init__(inputs)
        self._inputs = inputs
        self._kitchens = kitchens
        self._customers = customers
        self._couriers = couriers
        self._reserve = reserve
        self.may_decline = bool(couriers.decline_share or couriers.decline_per_km)
        self._extra_promise_s = np.zeros(len(inputs.jobs))
        self._tolerance = inputs.streams.uniform("orders anyway", inputs.keys)
        # By site: a heap of cooking end times.
        self._cooking_end_s: dict[int, list[float]] = defaultdict(list)
        self._waiting: dict[int, list[int]] = defaultdict(list)
        self.notices: MealNotices = MealNotices(np.zeros(len(inputs.jobs), np.int32))
        self._unquoted: list[int] = []
        self._answer_keys = inputs.keys.copy()

    def attach_simulation(self, simulation: SimulationInterface) -> None:
        super().attach_simulation(simulation)
        platform = self._platform
        self.truth = simulation.state.truth
        platform.vehicles["on_call"][len(platform.vehicles) - self._inputs.reserve_count :] = True
        self._is_store = np.bincount(platform.jobs["origin"], minlength=len(self._network)) > 0

    def build_records(self, is_own_job: Array) -> MealNotices:
        return MealNotices(self.notices.store_load[is_own_job])

    # Customers and kitchens

    def admit_job(self, job_index: int, now_s: float) -> JobClosure | None:
        if self._terms and (closure := self._offer_terms(job_index, self._terms)):
            return closure
        if len(self.truth):
            self._schedule_cooking(job_index, now_s)
        self._unquoted.append(job_index)
        return None

    def _offer_terms(self, job_index: int, terms: Terms) -> JobClosure | None:
        job = self._platform.jobs[job_index]
        if isinstance(price := self._compute_fare(job, terms), JobClosure):
            return price
        fee = price - job["fare"]
        extra_s = np.asarray(terms.extra_promise_s).item(job["origin"])
        order_probability = (1 - self._customers.fee_response) ** max(fee, 0)
        if self._tolerance[job_index] > order_probability:
            return JobClosure(CANCELLED, "put off by the fee")
        if self._tolerance[job_index] > order_probability * (1 - self._customers.promise_response) ** (
            extra_s / 60
        ):
            return JobClosure(CANCELLED, "put off by the promised time")
        job["fare"] = price
        self._extra_promise_s[job_index] = extra_s
        return None

    def _schedule_cooking(self, job_index: int, now_s: float) -> None:
        """Set the true ready time of `job_index`.

        Kitchens are FIFO and also finish cancelled orders, so the time is known at `now_s`.
        """
        jobs = self._platform.jobs
        site = jobs["site"].item(job_index)
        get_status = jobs["status"].item
        waiting = self._waiting[site] = [
            other_job_index for other_job_index in self._waiting[site] if get_status(other_job_index) < ABOARD
        ]
        self.notices.store_load[job_index] = len(waiting)
        waiting.append(job_index)

        duration_s = self._inputs.orders.kitchen_s.item(job_index) - (
            now_s - jobs["requested_s"].item(job_index)
        )
        if math.isnan(duration_s):  # A recorded time already includes the queue.
            end_times_s = self._cooking_end_s[site]
            start_s = (
                max(now_s, heapq.heappop(end_times_s))
                if len(end_times_s) == self._kitchens.capacity
                else now_s
            )
            duration_s = start_s - now_s + self._inputs.cook_s.item(job_index)
            heapq.heappush(end_times_s, now_s + duration_s)
        self.truth["ready_s"][job_index] = now_s + duration_s

    # The platform's estimates

    def update_estimates(self, view: View) -> None:
        if not self._unquoted:
            return
        new_jobs = np.array(self._unquoted)
        self._unquoted = []
        jobs = self._platform.jobs
        if predictor := view.predictors.delivery_time:
            released_s = jobs["open_s"][new_jobs]
            is_unpromised = np.isnan(jobs["due_s"][new_jobs])
            times = predictor.stage_times(view, new_jobs, bool(is_unpromised.any()))
            jobs["ready_s"][new_jobs] = released_s + times.kitchen_s
            jobs["unloading_s"][new_jobs] = times.handover_s
            jobs["doubt_s"][new_jobs] = times.doubt_s
            if times.promise_s is not None:
                jobs["due_s"][new_jobs[is_unpromised]] = (released_s + times.promise_s)[is_unpromised]
            fill_stops(jobs, self._platform.stops, new_jobs)
        jobs["due_s"][new_jobs] += self._extra_promise_s[new_jobs]

    # Couriers

    def is_offer_accepted(self, vehicle_index: int, job_index: int) -> bool:
        """Draw whether `vehicle_index` accepts `job_index`. The probability falls with distance."""
        jobs = self._platform.jobs
        inputs = self._inputs
        if jobs["declines"].item(job_index) >= _MAX_DECLINE_COUNT:
            return True
        ends = self._platform.vehicles["free_node"].item(vehicle_index), jobs["origin"].item(job_index)
        km = math.dist(*(inputs.network.points[node] for node in ends)) / 1000
        probability = (1 - self._couriers.decline_share) * (1 - self._couriers.decline_per_km) ** km
        return bool(
            inputs.streams.uniform("declines", mix_keys(self._answer_keys[job_index], vehicle_index))[0]
            <= probability
        )

    def reset_answers(self, job_index: int) -> None:
        self._answer_keys[job_index] = mix_keys(self._answer_keys[job_index], 0)[0]

    def check_moves(self, policy_runner: PolicyRunner, rows: Array) -> None:
        if self._inputs.strict and not (is_allowed := self._is_store[rows[:, 1]]).all():
            policy_runner.raise_rule_violation(rules.NOT_A_SITE, rows[is_allowed.argmin(), 0])

    def apply_controls(
        self, policy_runner: PolicyRunner, decisions: Decisions
    ) -> list[tuple[int, float, float]]:
        if decisions.terms is not None:
            self._set_terms(policy_runner, decisions.terms)
        on_call = self._platform.vehicles["on_call"]
        shifts: list[tuple[int, float, float]] = []
        start_s = policy_runner.view.now_s + self._reserve.notice
        for vehicle_index in () if decisions.call_ins is None else decisions.call_ins:
            if not (
                isinstance(vehicle_index, Integral)
                and 0 <= int(vehicle_index) < len(on_call)
                and on_call[vehicle_index]
            ):
                policy_runner.raise_rule_violation(rules.NOT_ON_CALL, int(vehicle_index))
            on_call[vehicle_index] = False
            shifts.append((int(vehicle_index), start_s, start_s + self._reserve.shift))
        return shifts
