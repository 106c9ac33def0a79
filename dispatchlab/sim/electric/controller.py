"""The charging side of a simulation: its policy, arrivals at stations, and empty batteries."""

import math
from collections.abc import Iterable, Sequence, Sized
from dataclasses import fields, replace
from datetime import timedelta
from numbers import Integral, Real
from typing import NoReturn, Protocol

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import specialise_kernel
from dispatchlab.runtime.errors import PolicyError
from dispatchlab.runtime.pinned import pin_tuple
from dispatchlab.sim import clock
from dispatchlab.sim.decision_validation import set_plans
from dispatchlab.sim.electric import operations
from dispatchlab.sim.electric.energy_log import create_energy_log
from dispatchlab.sim.electric.hooks import find_station
from dispatchlab.sim.electric.records import ENERGY_TOLERANCE_KWH, INBOUND, PENDING, QUEUED, STRANDED
from dispatchlab.sim.electric.sessions import Sessions, view_fields
from dispatchlab.sim.electric.view import ChargingView
from dispatchlab.sim.events import change_shifts
from dispatchlab.sim.guards import install_guards
from dispatchlab.sim.inputs import Inputs
from dispatchlab.sim.log import Log
from dispatchlab.sim.motion import advance_fleet
from dispatchlab.sim.policy_api import Charge, Decisions, View
from dispatchlab.sim.records import ASSIGNED, CHARGE, NONE, OPEN, PICKUP
from dispatchlab.sim.service_hooks import ServiceHooks, SimulationInterface
from dispatchlab.sim.state import OPENED_JOB_COUNT

STRANDED_REASON = "its vehicle ran out of charge"
_DEFAULT_PERIOD_S = 60.0


class ControlledSimulation(SimulationInterface, Protocol):
    """The part of a simulation that the controller uses."""

    def handle_arrival(self, vehicle_index: int) -> None:
        """Handle the arrival of `vehicle_index` as if it had no battery."""

    def encode_reason(self, reason: str) -> int:
        """Return the code of `reason` in the log's jobs."""

    def flush_buffers(self) -> None:
        """Empty the kernels' buffers."""


class ChargingController:
    """Controls the charging in `simulation` of the fleet of `inputs`, and shows it to the policies' `views`.

    Charging is not in a vehicle's plan, so a dispatch policy need not know of it: a new plan ends a session.
    """

    def __init__(self, inputs: Inputs, simulation: ControlledSimulation, views: Sequence[View]) -> None:
        assert inputs.fleet.electric is not None
        self._inputs = inputs
        self._simulation = simulation
        self._clock = simulation.clock
        self._platform = platform = simulation.state.platform
        self._batteries = platform.energy.batteries
        self._phases = self._batteries["phase"]
        self._state = state = pin_tuple(simulation.state)
        self._review_plan_rows = specialise_kernel(
            operations.review_plan_rows,
            state,
            np.empty((0, 2), np.int64),
            np.empty(0, bool),
            np.empty(0, np.int64),
            0.0,
        )
        self._battery = view_fields(self._batteries)
        self._vehicle = view_fields(platform.vehicles)
        self._station = view_fields(platform.energy.stations)
        self._goals = simulation.state.motion["goal"].data
        self.sessions = Sessions(simulation.state, self._clock)
        self._stranded_s = np.full(len(self._batteries), np.inf)
        self._residual_kwh = np.zeros(len(self._batteries))
        self._refused_job_count = 0
        self.policy = inputs.fleet.electric.create_policy()
        self._every_s = inputs.fleet.electric.every_s
        first = views[0]
        self._view = View(first.board, 0, first.network, first.predictors, first.dice, first.notices)
        install_guards(self._view, self.policy)
        self._charging_view = ChargingView(first.board, inputs.fleet.electric, inputs.clock)
        for view in (self._view, *views):
            view.charging = self._charging_view

    # The charging policy

    def run_policy(self) -> clock.Process:
        """Call the charging policy at its period. After the demand, only vehicles off shift charge."""
        every_s = self._every_s or getattr(self.policy, "every", None) or _DEFAULT_PERIOD_S
        if isinstance(every_s, timedelta):
            every_s = every_s.total_seconds()
        if not (isinstance(every_s, Real) and 0.1 <= float(every_s) < math.inf):
            self._raise_error(self.policy, f"its 'every' is {every_s!r}. Set it to seconds, 0.1 or more")
        window = self._inputs.working_window
        has_shift_ends = (self._inputs.fleet.shifts["end_s"] < window.drain_end_s).any()
        time_s = window.lead_in_start_s
        while has_shift_ends or not self._is_closed:
            yield self._clock.wait_until(time_s, clock.CUTOFFS + 1)
            self._inspect_fleet()
            if time_s >= window.end_s and not self._is_closed:
                self._close_if_demand_ended()
            self._call_policy()
            self._simulation.flush_buffers()
            next_s = (math.floor(time_s / float(every_s) + 1e-6) + 1) * float(every_s)
            time_s = min(next_s, window.end_s) if time_s < window.end_s else next_s

    @property
    def _is_closed(self) -> bool:
        return bool(self._platform.energy.closed_s[0] < math.inf)

    def _inspect_fleet(self) -> None:
        """Strand the standing vehicles that have run out, and send off those whose plans have ended."""
        is_empty = self._charging_view.compute_levels().energy_kwh < -ENERGY_TOLERANCE_KWH
        for vehicle_index in np.flatnonzero(is_empty).tolist():
            if self._vehicle.target[vehicle_index] in (NONE, self._vehicle.node[vehicle_index]):
                self._strand_vehicle(vehicle_index)
        for vehicle_index in np.flatnonzero(self._phases == PENDING).tolist():
            self.sessions.depart_if_free(vehicle_index)

    def _close_if_demand_ended(self) -> None:
        """Once no job needs a vehicle, stop the idle draw and the sessions of vehicles on shift."""
        if (self._platform.jobs["status"] < ASSIGNED).any():
            return
        self._platform.energy.closed_s[0] = self._clock.now
        vehicles = self._platform.vehicles
        may_stop = (
            vehicles["on_shift"] & (vehicles["depot"] == NONE) & (self._batteries["planned_stop"] == NONE)
        )
        for vehicle_index in list(self.sessions.active):
            if may_stop[vehicle_index]:
                self.sessions.end_session(vehicle_index)

    def update_view(self) -> View:
        """Bring the charging policy's view up to the present, and return it."""
        self._view.now_s = self._clock.now
        self._view.job_count = self._simulation.state.counters.item(OPENED_JOB_COUNT)
        return self._view

    def _call_policy(self) -> None:
        view = self.update_view()
        advance_fleet(self._state, view.now_s)
        if (decisions := self.policy.decide(view)) is None:
            return
        if not isinstance(decisions, Decisions) or any(
            getattr(decisions, field.name) is not None
            for field in fields(Decisions)
            if field.name != "charges"
        ):
            message = f"decide returned {decisions!r:.80}. Return dispatchlab.Decisions(charges=...) or None"
            self._raise_error(self.policy, message)
        if decisions.charges is not None:
            self.apply_orders(decisions.charges, self.policy)

    def apply_orders(self, orders: Iterable[Charge], policy: object) -> None:
        """Validate and apply the `orders` of `policy`. One for a vehicle that cannot follow it is ignored."""
        if not np.iterable(orders):
            self._raise_error(policy, f"its charges are {orders!r:.80}. Give a list of dispatchlab.Charge")
        is_closed = self._is_closed
        for order in orders:
            self._simulation.flush_buffers()
            vehicle_index, station_index, target_soc, release_soc = self._check_order(order, policy)
            if (
                self._battery.phase[vehicle_index] == STRANDED
                or self._battery.planned_stop[vehicle_index] != NONE
            ):
                continue
            if station_index is None:
                if vehicle_index in self.sessions.active:
                    self.sessions.end_session(vehicle_index)
            elif not (is_closed and self._vehicle.on_shift[vehicle_index]):
                capacity_kwh = self._battery.capacity_kwh[vehicle_index]
                self.sessions.place_order(
                    int(vehicle_index),
                    int(station_index),
                    target_soc * capacity_kwh,
                    release_soc * capacity_kwh,
                )

    def _check_order(self, order: Charge, policy: object) -> Charge:
        try:
            order = Charge(*order)
        except TypeError:
            self._raise_error(policy, f"its charges include {order!r:.80}. Give dispatchlab.Charge orders")
        plug_counts = self._station.plug_count
        if not (_is_index(order.vehicle, self._batteries) and self._battery.capacity_kwh[order.vehicle]):
            self._raise_error(policy, f"{order} needs the index of a vehicle that has a battery")
        if not (
            order.station is None or (_is_index(order.station, plug_counts) and plug_counts[order.station])
        ):
            self._raise_error(policy, f"{order} needs the index of a station that has a plug")
        if not all(isinstance(soc, (float, Real)) and 0 <= float(soc) <= 1 for soc in order[2:]):
            self._raise_error(policy, f"{order} needs a target_soc and a release_soc from 0 to 1")
        return order

    def _raise_error(self, policy: object, message: str) -> NoReturn:
        raise PolicyError(f"Policy {type(policy).__name__}, at {self._clock.now:.1f} s: {message}.")

    # Events

    def handle_event(self, vehicle_index: int) -> None:
        """Handle the arrival or the duty timer of `vehicle_index`, for which `is_charging_event` holds."""
        sessions = self.sessions
        has_arrived = self._vehicle.target[vehicle_index] == self._goals[vehicle_index]
        if self._battery.runs_out[vehicle_index]:
            self._strand_vehicle(vehicle_index)
        elif (
            self._battery.planned_stop[vehicle_index] != NONE
        ):  # Its plan was set again, and it is still at that stop.
            sessions.end_leg(vehicle_index)
        elif has_arrived and (station_index := self._find_planned_station(vehicle_index)) != NONE:
            if vehicle_index in sessions.active:
                sessions.end_session(vehicle_index, is_announced=False)
            if self._settle_or_strand(vehicle_index):
                sessions.begin_planned_stop(vehicle_index, station_index)
        elif self._battery.phase[vehicle_index] == INBOUND and has_arrived:
            if self._settle_or_strand(vehicle_index):
                sessions.join_queue(vehicle_index)
                self._perform_duties(vehicle_index)
        elif QUEUED <= self._battery.phase[vehicle_index] < STRANDED:
            self._perform_duties(vehicle_index)
        else:
            self._simulation.handle_arrival(vehicle_index)
            if self._battery.phase[vehicle_index] == PENDING:
                sessions.depart_if_free(vehicle_index)

    def _find_planned_station(self, vehicle_index: int) -> int:
        """Return the station at the next stop of `vehicle_index`, if it is to charge there, or else NONE."""
        stop_id = self._vehicle.first_stop[vehicle_index]
        if stop_id == NONE or not self._battery.capacity_kwh[vehicle_index]:
            return NONE
        stop = self._platform.stops[stop_id]
        return find_station(self._platform.energy, int(stop["node"])) if stop["kind"] == CHARGE else NONE

    def _settle_or_strand(self, vehicle_index: int) -> bool:
        """Return True if `vehicle_index` has reached its station with any charge, or else strand it."""
        if self.sessions.settle_battery(vehicle_index) >= -ENERGY_TOLERANCE_KWH:
            return True
        self._strand_vehicle(vehicle_index)
        return False

    def _perform_duties(self, vehicle_index: int) -> None:
        """Let `vehicle_index` take a due break at its station, or leave for its depot."""
        self._simulation.handle_arrival(vehicle_index)
        if vehicle_index in self.sessions.active:
            if self._vehicle.target[vehicle_index] != NONE:
                self.sessions.end_session(vehicle_index)
            elif self._vehicle.at_s[vehicle_index] > self._clock.now:
                self.sessions.announce_after(vehicle_index, self._vehicle.at_s[vehicle_index])

    def _strand_vehicle(self, vehicle_index: int) -> None:
        """Take `vehicle_index` out of service. Its load is not delivered, and its other jobs reopen."""
        now_s = self._clock.now
        platform = self._platform
        self._residual_kwh[vehicle_index] = self.sessions.settle_battery(vehicle_index)
        self._stranded_s[vehicle_index] = now_s
        if vehicle_index in self.sessions.active:
            self.sessions.end_session(vehicle_index, is_announced=False)
        self._battery.energy_kwh[vehicle_index] = 0.0
        self._battery.phase[vehicle_index] = STRANDED
        self._battery.runs_out[vehicle_index] = False
        stops = platform.stops[self._view.plan(vehicle_index)]
        operations.abandon_load(self._state, vehicle_index, self._simulation.encode_reason(STRANDED_REASON))
        service = platform.vehicles["service"].item(vehicle_index)
        set_plans(self._state, np.array([[vehicle_index, NONE]]), service, now_s)
        change_shifts(self._state, np.array([vehicle_index]), np.array([now_s]), now_s)
        for job_index in stops["job"][stops["kind"] == PICKUP].tolist():
            if platform.jobs["status"][job_index] == OPEN:
                self._simulation.announce_job(job_index)

    def change_shifts(self, vehicle_indices: Array, ends_s: Array) -> None:
        """Do as `events.change_shifts` with `ends_s`, for the `vehicle_indices` not stranded."""
        is_working = self._phases[vehicle_indices] != STRANDED
        change_shifts(self._state, vehicle_indices[is_working], ends_s[is_working], self._clock.now)
        for vehicle_index in vehicle_indices[self._phases[vehicle_indices] == INBOUND].tolist():
            self.sessions.depart_if_free(vehicle_index)  # The change has interrupted its drive.

    def review_plans(self, rows: Array, hooks: ServiceHooks) -> Array:
        """Return the (vehicle, stop) `rows` without the new jobs that batteries do not allow.

        Those count as declined in `hooks`. The remaining plans end their vehicles' sessions.
        """
        leaving = np.empty(len(rows), np.int64)
        while True:
            is_refused = np.zeros(len(rows), bool)
            refused_count, leaving_count = self._review_plan_rows(
                self._state, rows, is_refused, leaving, self._clock.now
            )
            if not refused_count or (is_kept := self._decline_jobs(rows, is_refused, hooks)).all():
                break
            has_plan = self._platform.vehicles["first_stop"] != NONE
            emptied = [
                index for index in np.setdiff1d(rows[~is_kept, 0], rows[is_kept, 0]) if has_plan[index]
            ]
            rows = np.vstack([rows[is_kept], *((index, NONE) for index in emptied)])
        for vehicle_index in dict.fromkeys(leaving[:leaving_count].tolist()):
            self.sessions.end_session(vehicle_index, is_announced=False)
        return rows

    def _decline_jobs(self, rows: Array, is_refused: Array, hooks: ServiceHooks) -> Array:
        """Record in `hooks` the new jobs of the `rows` that `is_refused`. Return a mask of the rest."""
        platform = self._platform
        is_kept = np.ones(len(rows), bool)
        for row in np.flatnonzero(is_refused).tolist():
            vehicle_index, stop_id = rows[row].tolist()
            job_index = stop_id // 2
            is_open = (
                0 <= job_index < len(platform.jobs) and OPEN <= platform.jobs["status"][job_index] <= ASSIGNED
            )
            is_new = is_open and platform.jobs["vehicle"][job_index] != vehicle_index
            is_kept[row] = not (is_new or self._phases[vehicle_index] == STRANDED)
            if is_new and platform.stops["kind"][stop_id] == PICKUP:
                hooks.record_declines([vehicle_index], [job_index])
                self._refused_job_count += 1
        return is_kept

    # The log

    def attach_energy_log(self, log: Log) -> Log:
        """Return `log`, of the run that has ended, with its energy log and its expenses."""
        energy = self._platform.energy
        energy.closed_s[0] = min(energy.closed_s[0], self._clock.now)
        final_kwh = self._charging_view.compute_levels().energy_kwh
        is_empty = final_kwh < -ENERGY_TOLERANCE_KWH  # It has run out since the last inspection.
        self._stranded_s[is_empty] = self._clock.now
        self._residual_kwh[is_empty] = final_kwh[is_empty]
        energy_log = create_energy_log(
            log,
            self._platform,
            self.sessions,
            final_kwh=np.where(is_empty, 0.0, final_kwh),
            stranded_s=self._stranded_s,
            residual_kwh=self._residual_kwh,
            refused_job_count=self._refused_job_count,
        )
        return replace(log, energy=energy_log, expenses=energy_log.list_expenses(log))


def _is_index(value: object, items: Sized) -> bool:
    return isinstance(value, (int, Integral)) and 0 <= int(value) < len(items)
