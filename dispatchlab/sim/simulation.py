"""One run: SimPy events alternate with the kernel in `event_loop`, and policies decide in between."""

import gc
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import specialise_kernel
from dispatchlab.runtime.pinned import pin_tuple
from dispatchlab.sim import (
    announcements,
    clock,
    decision_validation,
    duties,
    event_loop,
    events,
    records,
    rules,
)
from dispatchlab.sim.clock import Process
from dispatchlab.sim.guards import is_plugin
from dispatchlab.sim.inputs import Inputs
from dispatchlab.sim.log import Log
from dispatchlab.sim.node_queues import NodeQueues
from dispatchlab.sim.policy_api import Decisions, DemandPredictor, Policy, Predictors, View
from dispatchlab.sim.policy_runner import PolicyRunner
from dispatchlab.sim.records import ASSIGNED, NONE, OPEN, REJECTED
from dispatchlab.sim.service_hooks import JobClosure, ServiceHooks
from dispatchlab.sim.state import (
    ENTRY_COUNT,
    ERROR_JOB,
    ERROR_VEHICLE,
    JOURNAL_BATCH,
    OPENED_JOB_COUNT,
    create_simulation_state,
)
from dispatchlab.sim.stop_choice import initialise_stops
from dispatchlab.sim.walking import get_door_values
lazy from dispatchlab.sim.electric.controller import ChargingController

Progress = Callable[[float], None]

_RECALL_PERIOD_S = 60.0


class Controller(NamedTuple):
    """A `policy` with no jobs, which decides every `every_s`.

    It has its own `forecast`, so that reading it changes nothing for the other policies.
    """

    policy: Policy
    every_s: float | None
    forecast: DemandPredictor


class Service(NamedTuple):
    """The policies, predictors and hooks of one service."""

    policies: Sequence[Policy]
    predictors: Predictors
    hooks: ServiceHooks | None = None
    controllers: Sequence[Controller] = ()


class Simulation:
    """One run of one fleet on `inputs`, for `services`.

    A job's `policy_index` is the index of its policy among the policies of all services.
    """

    def __init__(self, inputs: Inputs, *services: Service) -> None:
        self._inputs = inputs
        self._hooks = [service.hooks or ServiceHooks(inputs) for service in services]
        has_eta = any(service.predictors.eta for service in services)
        policies = [
            (index, policy, getattr(policy, "every", None), service.predictors)
            for index, service in enumerate(services)
            for policy in service.policies
        ] + [
            (index, policy, every_s, service.predictors._replace(demand=forecast))
            for index, service in enumerate(services)
            for policy, every_s, forecast in service.controllers
        ]
        self.clock = clock.Clock(inputs.window.lead_in_start_s)
        self._reasons = {reason: code for code, reason in enumerate(records.REASONS)}
        self.state = state = create_simulation_state(inputs, len(policies), has_eta, self._reasons)
        if len(inputs.walking.walks):
            initialise_stops(pin_tuple(state.platform))
        self._call_in_shifts: list[tuple[int, float, float]] = []
        proxy = weakref.proxy(self)  # A reference cycle would keep a finished run in memory.
        for hooks in self._hooks:
            hooks.attach_simulation(proxy)
        serve_stop = partial(Simulation._serve_queued_stop, proxy)
        self._queues = [NodeQueues(resource, self.clock, state, serve_stop) for resource in inputs.resources]
        self._status = state.platform.jobs["status"]
        self._services = state.platform.jobs["service"]
        self._counters = state.counters.data  # A memoryview is faster to index than an array.
        self._now_s = cast("memoryview[float]", state.now_s.data)
        self._journal: list[Array] = []
        self._is_started = False
        self._is_running = False  # False before the start, at a decision and at the end.
        self._deciding_runner: PolicyRunner | None = None

        platform = state.platform.make_read_only_view()
        self._policy_runners = []
        for index, (service, policy, every_s, predictors) in enumerate(policies):
            view = View(
                platform,
                index,
                inputs.network,
                predictors,
                inputs.streams,
                self._hooks[service].notices,
            )
            view.service = service
            view.now_s = inputs.window.lead_in_start_s
            self._policy_runners.append(PolicyRunner(policy, every_s, view, inputs, state))
        self._update_admission()

        rows = np.empty((0, 2), np.int64)
        self._pinned = state = pin_tuple(state)
        self._process_events = specialise_kernel(event_loop.process_events, state, 0.0, 0)
        self._announce_job = specialise_kernel(announcements.announce_job, state, 0)
        self._announce_freed = specialise_kernel(announcements.announce_freed, state, 0)
        self._set_job_hidden = specialise_kernel(events.set_job_hidden, state, 0, True)
        self._reach_stop = specialise_kernel(events.reach_stop, state, 0, 0.0)
        self._withdraw_job = specialise_kernel(events.withdraw_job, state, 0, 0, 0, 0.0)
        self._change_shifts = specialise_kernel(
            events.change_shifts, state, np.empty(0, np.int64), np.empty(0), 0.0
        )
        self._set_plans = specialise_kernel(decision_validation.set_plans, state, rows, 0, 0.0)
        self._set_moves = specialise_kernel(decision_validation.set_moves, state, rows, 0.0)
        self._request_etas = (
            specialise_kernel(decision_validation.request_etas_for_rows, state, rows, 0.0)
            if has_eta
            else None
        )
        self._end_run = specialise_kernel(events.end_run, state, 0.0)
        self._charging = inputs.fleet.electric and ChargingController(
            inputs, proxy, [policy_runner.view for policy_runner in self._policy_runners]
        )

    def run(self, progress: Progress | None = None) -> Log:
        """Run the simulation with its own policies, and return its log.

        `progress` is called with the completed fraction.
        """
        self.start(progress)
        gc.freeze()  # Otherwise each full collection traverses every object of every imported library.
        try:
            self.run_until_turn_of(None)
        finally:
            gc.unfreeze()
        return self.finish()

    # Stepping

    def start(self, progress: Progress | None = None) -> None:
        """Start the processes, without advancing the clock. `progress` is called with the fraction done."""
        if self._is_started:
            raise RuntimeError("start was already called. Create a new Simulation for another run")
        self._is_started = True
        inputs = self._inputs
        self.clock.start_process(self._process_shifts(inputs.fleet.shifts))
        if inputs.fleet.returns_to_depot:
            self.clock.start_process(self._recall_fleet())
        if self._charging:
            self.clock.start_process(self._charging.run_policy())
        if progress:
            self.clock.start_process(self._report_progress(progress))
        self.clock.call_at(inputs.window.drain_end_s, clock.LAST, self._handle_end)
        self._call_hooks("on_run_start")
        self._is_running = True

    def run_until_turn_of(self, policy: Policy | None) -> View | None:
        """Let the other policies decide until `policy` must, and return its view, or None at the end."""
        while (view := self.run_until_decision()) is not None:
            if (deciding_policy := self._policy_runners[view.policy_index].policy) is policy:
                return view
            self.apply_decisions(deciding_policy.decide(view))
        return None

    def run_until_decision(self) -> View | None:
        """Advance to the next decision and return its policy's view, or None at the end of the run.

        The same view is returned until `apply_decisions` is called.
        """
        event_clock = self.clock
        while self._is_running:
            reason, index, event_clock.time_s = self._process_events(self._pinned, *event_clock.event_keys[0])
            if reason == event_loop.DECISION_DUE:
                self._start_decision(self._policy_runners[index])
            elif reason == event_loop.LIMIT_REACHED:
                self._now_s[0] = max(event_clock.time_s, event_clock.event_keys[0][0])
                event_clock.step()
            elif reason == event_loop.JOB_OPENED:
                self._admit_job(index)
            elif reason == event_loop.BUFFER_FULL:
                self.flush_buffers()
            elif self._charging and reason == event_loop.CHARGING_EVENT:
                self._charging.handle_event(index)
            else:
                self.handle_arrival(index)
        return None if self._deciding_runner is None else self._deciding_runner.view

    def apply_decisions(self, decisions: Decisions | None) -> None:
        """Validate and apply `decisions`, which answer the view from `run_until_decision`."""
        if (policy_runner := self._deciding_runner) is None:
            raise RuntimeError("no decision is pending. Call run_until_decision before apply_decisions")
        view = policy_runner.view
        view.new_jobs = []
        view.freed = []
        if decisions is not None:
            self._dispatch_decisions(
                policy_runner, self._hooks[view.service], policy_runner.check_decisions(decisions)
            )
        if policy_runner.has_wake_time:
            policy_runner.update_wake_time()
        self._deciding_runner = None
        self._is_running = True

    def finish(self) -> Log:
        """Return the log of a run that has reached its end."""
        inputs = self._inputs
        if self._is_running or self._deciding_runner or not self._is_started:
            raise RuntimeError("the run has not ended. Call finish after run_until_decision returns None")
        if self._charging:
            self._charging.sessions.end_all()
        self.clock.close()
        self._flush_journal()
        self._end_run(self._pinned, inputs.window.drain_end_s)
        self._flush_journal()
        for policy_runner in self._policy_runners:
            policy_runner.view.now_s = inputs.window.drain_end_s
            policy_runner.view.job_count = self._counters[OPENED_JOB_COUNT]
        self._call_hooks("on_run_end")

        jobs = self.state.platform.jobs
        journal = self._journal
        planned_s = self.state.platform.stops["planned_s"][: 2 * len(jobs)].reshape(-1, 2).copy()
        reasons = tuple(self._reasons)
        if self._call_in_shifts:
            shifts = np.sort(np.append(inputs.fleet.shifts, np.array(self._call_in_shifts, records.SHIFT)))
            inputs = replace(inputs, fleet=inputs.fleet._replace(shifts=shifts))
        if len(inputs.fleet.breaks):
            inputs = replace(inputs, fleet=inputs.fleet._replace(breaks=self.state.breaks))
        if len(walks := self.state.platform.walking.walks):
            jobs["ready_s"] = get_door_values(jobs, walks, "ready_s")
            inputs = replace(inputs, walking=self.state.platform.walking)
        log = Log.from_journal(inputs, jobs, planned_s, reasons, journal)
        if self._charging:
            log = self._charging.attach_energy_log(log)
        service_records = (
            hooks.build_records(jobs["service"] == index) for index, hooks in enumerate(self._hooks)
        )
        policies = self.policies + ([self._charging.policy] if self._charging else [])
        plugins = tuple(policy for policy in policies if is_plugin(type(policy)))
        return replace(log, service_records=tuple(service_records), plugins=plugins)

    @property
    def policies(self) -> list[Policy]:
        """The policies of all services, and then their controllers."""
        return [policy_runner.policy for policy_runner in self._policy_runners]

    def _call_hooks(self, method: str) -> None:
        """Call `method` once on each policy and predictor that has it, with the first view that it serves."""
        called_ids = set()
        for policy_runner in self._policy_runners:
            for target in policy_runner.hook_targets:
                if hasattr(target, method) and id(target) not in called_ids:
                    called_ids.add(id(target))
                    getattr(target, method)(policy_runner.view)
        if self._charging and hasattr(self._charging.policy, method):
            getattr(self._charging.policy, method)(self._charging.update_view())

    def _handle_end(self) -> None:
        self._is_running = False

    # Processes

    def _process_shifts(self, shifts: Array) -> Process:
        window = self._inputs.window
        shifts = shifts[shifts["end_s"] > window.lead_in_start_s]
        times_s = np.append(np.maximum(shifts["start_s"], window.lead_in_start_s), shifts["end_s"])
        ends_s = np.tile(shifts["end_s"], 2)
        vehicles = np.tile(shifts["vehicle"].astype(np.int64), 2)
        order = np.lexsort((vehicles, ends_s, times_s))
        unique_times_s, starts = np.unique(times_s[order], return_index=True)
        for time_s, changes in zip(unique_times_s.tolist(), np.split(order, starts)[1:], strict=True):
            yield self.clock.wait_until(time_s, clock.SHIFTS)
            if self._charging:
                self._charging.change_shifts(vehicles[changes], ends_s[changes])
            else:
                self._change_shifts(self._pinned, vehicles[changes], ends_s[changes], time_s)

    def _recall_fleet(self) -> Process:
        """Send vehicles to their depots early, once the window has ended and no job needs a vehicle."""
        yield self.clock.wait_until(self._inputs.window.end_s, clock.CUTOFFS)
        while (self._status < ASSIGNED).any():
            yield self.clock.wait_until(self.clock.now + _RECALL_PERIOD_S, clock.CUTOFFS)
        duties.recall_fleet(self._pinned, self.clock.now)

    def _report_progress(self, progress: Progress) -> Process:
        window = self._inputs.window
        for step, time_s in enumerate(np.linspace(window.lead_in_start_s, window.end_s, 201).tolist()):
            yield self.clock.wait_until(time_s, clock.STOPS)
            progress(step / 200)

    # Jobs

    def close_job(self, job_index: int, closure: JobClosure) -> None:
        """Close `job_index`, which has not been picked up, with `closure`, and free its vehicle."""
        reason = self.encode_reason(closure.reason)
        self._withdraw_job(self._pinned, job_index, closure.status, reason, self.clock.now)
        self.flush_buffers()

    def encode_reason(self, reason: str) -> int:
        """Return the code of `reason` in the log's jobs."""
        return self._reasons.setdefault(reason, len(self._reasons))

    def _update_admission(self) -> None:
        for policy_runner in self._policy_runners:
            hooks = self._hooks[policy_runner.view.service]
            policy_runner.record["needs_admission"] = hooks.holds_jobs or not hooks.admits_all_jobs

    def _admit_job(self, job_index: int) -> None:
        hooks = self._hooks[self._services.item(job_index)]
        if closure := hooks.admit_job(job_index, self.clock.now):
            self.close_job(job_index, closure)
        elif hooks.holds_jobs:
            self.announce_job(job_index)
        else:
            self._announce_job(self._pinned, job_index)

    def _hide_jobs(self, jobs: Iterable[int], duration_s: float) -> None:
        """Hide the open ones among `jobs` from their policies for `duration_s`."""
        if hidden_jobs := [
            job_index for job_index in jobs if self._set_job_hidden(self._pinned, job_index, True)
        ]:
            self.clock.call_at(self.clock.now + duration_s, clock.JOBS, self._reopen_jobs, hidden_jobs)

    def _reopen_jobs(self, jobs: list[int]) -> None:
        for job_index in jobs:
            if self._set_job_hidden(self._pinned, job_index, False):
                self.announce_job(job_index)

    def announce_job(self, job_index: int) -> None:
        """Show the open job `job_index` to its policy as a new job, unless its service's hooks hold it."""
        policy_runner = self._policy_runners[self.state.platform.jobs["policy_index"].item(job_index)]
        policy_runner.deliver_notifications()
        if hold_s := self._hooks[policy_runner.view.service].get_hold_s(job_index, self.clock.now):
            self._hide_jobs([job_index], hold_s)
        elif job_index not in policy_runner.view.new_jobs:
            self._announce_job(self._pinned, job_index)

    # Vehicles

    def handle_arrival(self, vehicle_index: int) -> None:
        """Queue `vehicle_index` at the end of its leg, if its stop needs a server, or else serve the stop."""
        for queues in self._queues:
            if queues.receive_vehicle(vehicle_index):
                return
        self._serve_stop(vehicle_index)

    def _serve_queued_stop(self, vehicle_index: int, queued_s: float, wait_s: float) -> None:
        platform = self.state.platform
        vehicle = platform.vehicles[vehicle_index]
        self._hooks[vehicle["service"]].record_queued_stop(
            vehicle_index, platform.stops[vehicle["first_stop"]], queued_s, wait_s
        )
        self._serve_stop(vehicle_index)

    def _serve_stop(self, vehicle_index: int) -> None:
        self._reach_stop(self._pinned, vehicle_index, self.clock.now)

    def flush_buffers(self) -> None:
        """Empty the kernels' buffers of notifications and, if it is full, that of the journal."""
        for policy_runner in self._policy_runners:
            policy_runner.deliver_notifications()
        if self._counters[ENTRY_COUNT] >= JOURNAL_BATCH:
            self._flush_journal()

    def _flush_journal(self) -> None:
        self._journal.append(self.state.journal[: self._counters[ENTRY_COUNT]].copy())
        self._counters[ENTRY_COUNT] = 0

    # Policies

    def _start_decision(self, policy_runner: PolicyRunner) -> None:
        view = policy_runner.view
        view.now_s = self.clock.time_s
        view.job_count = self._counters[OPENED_JOB_COUNT]
        policy_runner.deliver_notifications()
        self._hooks[view.service].update_estimates(view)
        self._deciding_runner = policy_runner
        self._is_running = False

    def _dispatch_decisions(
        self, policy_runner: PolicyRunner, hooks: ServiceHooks, decisions: Decisions
    ) -> None:
        if decisions.confirmations is not None:
            hooks.confirm_bookings(policy_runner, policy_runner.list_confirmations(decisions.confirmations))
        if decisions.reservations is not None:
            policy_runner.reserve_vehicles(decisions.reservations)
        if decisions.plans is not None:
            self._offer_plans(policy_runner, hooks, policy_runner.build_plan_rows(decisions.plans))
        if decisions.assignments is not None:
            self._offer_plans(
                policy_runner, hooks, policy_runner.build_assignment_rows(decisions.assignments)
            )
        if decisions.offers is not None:
            rows = policy_runner.build_offer_rows(decisions.offers)
            self._apply_plans(
                policy_runner,
                hooks,
                policy_runner.build_assignment_rows(hooks.resolve_offers(policy_runner.view, rows)),
            )
            if hooks.answer_s:
                self._hide_jobs(np.unique(rows[:, 1]).tolist(), hooks.answer_s)
        if decisions.moves is not None:
            rows = policy_runner.build_move_rows(decisions.moves)
            self._finish_decision(
                policy_runner, self._set_moves(self._pinned, rows, policy_runner.view.now_s)
            )
            hooks.check_moves(policy_runner, rows)
        if decisions.rejections is not None:
            for job_index, reason in policy_runner.list_rejections(decisions.rejections):
                if not (0 <= job_index < policy_runner.view.job_count and self._status[job_index] == OPEN):
                    policy_runner.raise_rule_violation(rules.NOT_OPEN, job=job_index)
                self.close_job(job_index, JobClosure(REJECTED, reason))
        if decisions.terms is not None or decisions.call_ins is not None:
            if shifts := hooks.apply_controls(policy_runner, decisions):
                self._call_in_shifts += shifts
                self.clock.start_process(self._process_shifts(np.array(shifts, records.SHIFT)))
            self._update_admission()
        if decisions.charges is not None:
            if not self._charging:
                policy_runner.raise_error("it sent vehicles to charge, but none has a battery")
            self._charging.apply_orders(decisions.charges, policy_runner.policy)

    def _offer_plans(self, policy_runner: PolicyRunner, hooks: ServiceHooks, rows: Array) -> None:
        """Apply the plans in `rows`, except for the jobs that drivers decline."""
        if not hooks.may_decline:
            self._apply_plans(policy_runner, hooks, rows)
            return
        rows, declined = hooks.filter_declined_jobs(rows)
        self._apply_plans(policy_runner, hooks, rows)
        for vehicle_index, jobs in declined.items():
            self._announce_freed(self._pinned, vehicle_index)
            self.flush_buffers()
            if hooks.answer_s:
                self._hide_jobs(jobs, hooks.answer_s)

    def _apply_plans(self, policy_runner: PolicyRunner, hooks: ServiceHooks, rows: Array) -> None:
        view = policy_runner.view
        if self._request_etas:
            self._request_etas(self._pinned, rows, view.now_s)
            view.resolve_eta_requests()
        if self._charging:
            rows = self._charging.review_plans(rows, hooks)
        self._finish_decision(policy_runner, self._set_plans(self._pinned, rows, view.service, view.now_s))
        hooks.review_plans(rows)

    def _finish_decision(self, policy_runner: PolicyRunner, violated_rule: int) -> None:
        if violated_rule:
            job_index = self._counters[ERROR_JOB]
            policy_runner.raise_rule_violation(
                violated_rule, self._counters[ERROR_VEHICLE], None if job_index == NONE else job_index
            )
        if self._counters[ENTRY_COUNT] >= JOURNAL_BATCH:
            self._flush_journal()
