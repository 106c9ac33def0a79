"""Validating a policy's decisions, and converting them to the arrays that kernels take."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from numbers import Integral, Real
from typing import Any, NoReturn, cast

import numpy as np

from dispatchlab.runtime.bounds import MAX_DURATION_S
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import PolicyError
from dispatchlab.sim import rules
from dispatchlab.sim.guards import install_guards
from dispatchlab.sim.inputs import Inputs
from dispatchlab.sim.loads import are_within_capacity, stack_loads
from dispatchlab.sim.plans import append_assignments
from dispatchlab.sim.policy_api import Decisions, Pairs, Policy, Stop, Terms, View
from dispatchlab.sim.records import NONE, OPEN
from dispatchlab.sim.state import SimulationState
from dispatchlab.sim.stop_pool import allocate_stops

_ROW_TYPE = np.dtype(np.int64)
_MAX_TERMS = {"extra_promise_s": MAX_DURATION_S, "fee": 1e15, "surge": 1e15}


class PolicyRunner:
    """A `policy` with the timer period `every`, its `view`, and the validation of its decisions.

    `inputs` has the ids for errors, and `state` the pool of stops with no job.
    """

    def __init__(
        self, policy: Policy, every: object, view: View, inputs: Inputs, state: SimulationState
    ) -> None:
        self.view = view
        self._index = view.policy_index
        policies = state.notifications.policies
        self.record = policies[view.policy_index]
        self._new_job_counts = policies["new_job_count"].data  # A memoryview is faster than an array.
        self._freed_counts = policies["freed_count"].data
        self._wake_times_s = policies["wake_s"].data
        self._new_jobs = state.notifications.new_jobs[view.policy_index].data
        self._freed = state.notifications.freed[view.policy_index].data
        # A subclass that overrides `decide` is called as usual, whatever its base class may skip.
        declared: Mapping[str, object] = next(
            (vars(base) for base in type(policy).__mro__ if "decide" in vars(base)), {}
        )
        self.has_wake_time = "wake_s" in declared
        self.policy = policy
        self._inputs = inputs
        self._state = state
        self.hook_targets = policy, *view.predictors
        self._assignment_rows = np.empty((0, 2), np.int64)  # Scratch, as is the next.
        self._first_pairs = np.full(len(view.vehicles), NONE, np.int64)
        install_guards(view, policy)
        if isinstance(every, timedelta):
            every = every.total_seconds()
        if every is not None:
            if not (isinstance(every, Real) and 0.1 <= float(every) < math.inf):
                self.raise_error(f"its 'every' is {every!r}. Set it to seconds, 0.1 or more, or to None")
            self.record["every_s"] = every
            self.record["needs_next_tick"] = True
        self._has_timer = every is not None
        if declared.get("needs_open_jobs"):
            self.record["needs_open_jobs"] = True
            self.record["wake_s"] = math.inf

    def update_wake_time(self) -> None:
        """Tell the event loop the policy's `wake_s`, before which it needs no call while nothing happens."""
        wake_s = self._wake_times_s[self._index] = cast(Any, self.policy).wake_s
        if not self._has_timer and wake_s > self.view.now_s:
            self.record["needs_next_tick"] = True

    def deliver_notifications(self) -> None:
        """Move the new jobs and the freed vehicles from the kernels' buffers to the view."""
        index = self._index
        if new_job_count := self._new_job_counts[index]:
            self.view.new_jobs += self._new_jobs[:new_job_count].tolist()
            self._new_job_counts[index] = 0
        if freed_count := self._freed_counts[index]:
            self.view.freed += self._freed[:freed_count].tolist()
            self._freed_counts[index] = 0

    def check_decisions(self, decisions: Decisions) -> Decisions:
        """Return `decisions`, or raise PolicyError if their type, terms or call-ins are invalid."""
        if not isinstance(decisions, Decisions):
            self.raise_error(f"decide returned {decisions!r:.80}. Return dispatchlab.Decisions or None")
        if decisions.terms is not None:
            self._check_terms(decisions.terms)
        if decisions.call_ins is not None:
            return replace(decisions, call_ins=self._check_call_ins(decisions.call_ins))
        return decisions

    def _check_terms(self, terms: Terms) -> None:
        """Raise PolicyError unless `terms` holds numbers within their upper limits."""
        if not (isinstance(terms, Terms) and all(np.asarray(term).dtype.kind in "biuf" for term in terms)):
            self.raise_error(f"its terms are {terms!r:.80}. Give dispatchlab.Terms of numbers")
        for name, maximum in _MAX_TERMS.items():
            if (value := np.max(getattr(terms, name), initial=0)) > maximum:
                self.raise_error(f"its term {name} is {value}. Give a value of at most {maximum:g}")

    def _check_call_ins(self, vehicles: Iterable[int]) -> list[int]:
        """Return `vehicles` as a list, or raise PolicyError unless they are integers."""
        is_iterable = np.iterable(vehicles)
        indices = list(vehicles) if is_iterable else []
        if not (is_iterable and all(isinstance(vehicle, Integral) for vehicle in indices)):
            self.raise_error(f"its call_ins are {vehicles!r:.80}. Give a list of vehicle indices")
        return indices

    def build_plan_rows(self, plans: Mapping[int, Sequence[int | Stop]] | Array) -> Array:
        """Return `plans` as (vehicle, stop) rows. An empty plan is one row whose stop is NONE."""
        if isinstance(plans, np.ndarray) or not isinstance(plans, Mapping):
            return self._convert_pairs(plans)
        if not all(isinstance(stops, Iterable) for stops in plans.values()):
            self.raise_error(f"its plans are {plans!r:.80}. Give each vehicle a list of stops")
        return self._convert_pairs(
            [
                (vehicle, stop)
                for vehicle, stops in plans.items()
                for stop in self._list_stop_ids(vehicle, list(stops))
            ]
        )

    def _list_stop_ids(self, vehicle_index: int, plan: list[Any]) -> list[Any]:
        if not any(isinstance(stop, Stop) for stop in plan):
            return plan or [NONE]
        self._check_vehicle(vehicle_index)
        try:
            return allocate_stops(self._state, int(vehicle_index), plan)
        except ValueError as error:
            self.raise_error(str(error))

    def _check_vehicle(self, vehicle_index: int) -> None:
        if not (isinstance(vehicle_index, Integral) and 0 <= vehicle_index < len(self.view.vehicles)):
            self.raise_error(f"vehicle {vehicle_index!r}: {rules.RULE_MESSAGES[rules.NO_VEHICLE]}")

    def build_assignment_rows(self, assignments: Pairs) -> Array:
        """Return (vehicle, stop) rows of the current plans, with the jobs of `assignments` appended."""
        pairs = self._convert_pairs(assignments)
        platform = self.view.pinned_platform
        if len(self._assignment_rows) < len(self.view.board.stops) + 2 * len(pairs):
            self._assignment_rows = np.empty((len(self.view.board.stops) + 4 * len(pairs), 2), np.int64)
        row_count = append_assignments(
            platform, pairs, self._first_pairs, np.empty(len(pairs), np.int64), self._assignment_rows
        )
        if row_count == NONE:
            for vehicle_index in pairs[:, 0].tolist():
                self._check_vehicle(vehicle_index)
        return self._assignment_rows[:row_count].copy()

    def build_offer_rows(self, offers: Pairs) -> Array:
        """Return the distinct pairs of `offers` as validated (vehicle, job) rows, in the order given."""
        view = self.view
        rows = self._convert_pairs(list(dict.fromkeys(map(tuple, self._convert_pairs(offers).tolist()))))
        self._check_rule(rules.NO_VEHICLE, rows, (rows[:, 0] < 0) | (rows[:, 0] >= len(view.vehicles)))
        self._check_rule(rules.NOT_OPEN, rows, (rows[:, 1] < 0) | (rows[:, 1] >= view.job_count))
        vehicles = view.vehicles[rows[:, 0]]
        jobs = view.jobs[rows[:, 1]]
        serves_other_service = (vehicles["job_count"] > 0) & (vehicles["service"] != view.service)
        for rule, is_violated in (
            (rules.NOT_OPEN, jobs["status"] != OPEN),
            (rules.OTHER_SERVICE, serves_other_service | (jobs["service"] != view.service)),
            (rules.OFF_SHIFT, ~vehicles["on_shift"]),
            (rules.WRONG_KIND, (jobs["needs"] != NONE) & (jobs["needs"] != vehicles["kind"])),
            (
                rules.OVERLOAD,
                ~are_within_capacity(stack_loads(jobs, "size"), stack_loads(vehicles, "capacity")),
            ),
        ):
            self._check_rule(rule, rows, is_violated)
        return rows

    def _check_rule(self, rule: int, rows: Array, is_violated: Array) -> None:
        if is_violated.any():
            self.raise_rule_violation(rule, *rows[is_violated.argmax()].tolist())

    def build_move_rows(self, moves: Pairs) -> Array:
        """Return `moves` as (vehicle, node) rows, keeping the last move of each vehicle."""
        return self._convert_pairs(list(dict(self._convert_pairs(moves).tolist()).items()))

    def list_rejections(self, reasons: Mapping[int, str]) -> list[tuple[int, str]]:
        """Return `reasons`, which maps job indices to text, as validated (job, reason) pairs."""
        if not (isinstance(reasons, Mapping) and all(isinstance(job, Integral) for job in reasons)):
            self.raise_error(f"its rejections are {reasons!r:.80}. Map each job's number to a reason")
        return [(int(job), str(reason) or "refused") for job, reason in reasons.items()]

    def list_confirmations(self, pickup_times_s: Mapping[int, float]) -> list[tuple[int, float]]:
        """Return `pickup_times_s`, which maps job indices to times, as validated (job, time) pairs."""
        if not isinstance(pickup_times_s, Mapping) or not all(
            isinstance(job, Integral) and isinstance(time_s, Real) and math.isfinite(time_s)
            for job, time_s in pickup_times_s.items()
        ):
            self.raise_error(f"its confirmations are {pickup_times_s!r:.80}. Map each job's number to a time")
        jobs = self.view.jobs
        for job_index in pickup_times_s:
            if not (0 <= job_index < len(jobs) and jobs["status"][job_index] == OPEN):
                self.raise_rule_violation(rules.NOT_OPEN, job=job_index)
            if not math.isnan(jobs["confirmed_from_s"][job_index]):
                self.raise_rule_violation(rules.CONFIRMED_TWICE, job=job_index)
        return [(int(job), float(time_s)) for job, time_s in pickup_times_s.items()]

    def reserve_vehicles(self, reservations: Mapping[int, tuple[int, float] | None]) -> None:
        """Validate `reservations`, which map vehicles to a (node, time) or None, and store them."""
        if not isinstance(reservations, Mapping):
            self.raise_error(f"its reservations are {reservations!r:.80}. Map each vehicle to (node, time)")
        vehicles = self._state.platform.vehicles
        node_count = len(self.view.network)
        for vehicle_index, reservation in reservations.items():
            self._check_vehicle(vehicle_index)
            match reservation:
                case None:
                    vehicles["reserved_node"][vehicle_index] = NONE
                case (Integral(), Real()) if 0 <= reservation[0] < node_count:
                    vehicles["reserved_node"][vehicle_index] = reservation[0]
                    vehicles["reserved_s"][vehicle_index] = reservation[1]
                case _:
                    self.raise_error(f"it reserved {reservation!r:.80}. Give a node of the map and a time")

    def _convert_pairs(self, pairs: Pairs) -> Array:
        try:
            rows = pairs if isinstance(pairs, np.ndarray) else np.array(list(pairs))
        except TypeError, ValueError:
            rows = np.zeros(1)
        if rows.dtype is _ROW_TYPE and rows.ndim == 2 and rows.shape[1] == 2:
            return np.ascontiguousarray(rows)
        if rows.size and (rows.dtype.kind not in "iu" or rows.shape[1:] != (2,)):
            self.raise_error(f"it gave {pairs!r:.80}. Give pairs of whole numbers, with the vehicle first")
        return rows.astype(_ROW_TYPE, order="C").reshape(-1, 2)

    def raise_rule_violation(self, rule: int, vehicle: int | None = None, job: int | None = None) -> NoReturn:
        """Raise PolicyError for `rule`, naming the indices `vehicle` and `job` if they are given."""
        candidates = (("vehicle", vehicle, self._inputs.fleet.ids), ("job", job, self._inputs.job_ids))
        subjects = [
            f"{kind} {index}" + (f" (id {ids[index]})" if 0 <= index < len(ids) else "")
            for kind, index, ids in candidates
            if index is not None
        ]
        self.raise_error(f"{', '.join(subjects)}: {rules.RULE_MESSAGES[rule]}")

    def raise_error(self, message: str) -> NoReturn:
        """Raise PolicyError with `message`, prefixed with the policy's name and the time."""
        raise PolicyError(f"Policy {type(self.policy).__name__}, at {self.view.now_s:.1f} s: {message}.")
