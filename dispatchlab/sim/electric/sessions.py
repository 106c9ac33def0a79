"""Charging sessions: from an order, through the drive and the queue for a plug, to unplugging."""

import math
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import simpy

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import specialise_kernel
from dispatchlab.runtime.pinned import pin_tuple
from dispatchlab.sim.clock import STOPS, Clock
from dispatchlab.sim.electric import operations
from dispatchlab.sim.electric.records import (
    ENERGY_TOLERANCE_KWH,
    INBOUND,
    NO_ORDER,
    PENDING,
    PLUGGED,
    QUEUED,
)
from dispatchlab.sim.events import reach_stop
from dispatchlab.sim.motion import finish_leg
from dispatchlab.sim.records import NONE
from dispatchlab.sim.state import SimulationState

# `origin` is the node that the vehicle set off from. `start_s` is NaN if it never had a plug, and `arrive_s`
# if it never arrived.
SESSION = np.dtype(
    [
        *((name, "i8") for name in ("vehicle", "station", "origin")),
        *((name, "f8") for name in ("depart_s", "arrive_s", "start_s", "end_s", "start_kwh", "end_kwh")),
    ]
)

# A part of a session during which its plug offers a constant power.
SEGMENT = np.dtype(
    [
        *((name, "i8") for name in ("vehicle", "station")),
        *((name, "f8") for name in ("start_s", "end_s", "start_kwh", "end_kwh", "plug_kw")),
    ]
)

_COUNTERS = {
    PENDING: "inbound_count",
    INBOUND: "inbound_count",
    QUEUED: "queue_length",
    PLUGGED: "charging_count",
}


def view_fields(records: Array) -> SimpleNamespace:
    """Return a memoryview of each scalar field of `records`, which is several times as fast to index."""
    columns = {name: records[name] for name in records.dtype.names or ()}
    return SimpleNamespace(
        **{name: column.data for name, column in columns.items() if column.dtype.kind in "bif"}
    )


@dataclass(slots=True, eq=False)
class _Session:
    vehicle: int
    station: int
    origin: int = NONE
    depart_s: float = math.nan
    arrive_s: float = math.nan
    start_s: float = math.nan
    start_kwh: float = math.nan
    request: simpy.resources.resource.Request | None = None
    timer_version: int = 0  # A timer that was set under an earlier version has been cancelled.


class Sessions:
    """The sessions of the vehicles of `state` on `clock`. Each station's plugs are a SimPy resource."""

    def __init__(self, state: SimulationState, clock: Clock) -> None:
        self.records: list[tuple[float, ...]] = []
        """The fields of a SESSION record, for each session that has ended."""
        self.segments: list[tuple[float, ...]] = []
        self.active: dict[int, _Session] = {}
        """By vehicle."""
        self._clock = clock
        self._vehicle = view_fields(state.platform.vehicles)
        self._stops = state.platform.stops
        self._motion = state.motion
        self._battery = view_fields(state.platform.energy.batteries)
        self._station = view_fields(state.platform.energy.stations)
        self._counters = {phase: getattr(self._station, name) for phase, name in _COUNTERS.items()}
        self._plugs: dict[int, simpy.Resource] = {}
        self._plugged: dict[int, dict[int, _Session]] = {}  # By station and by vehicle.
        self._state = pinned = pin_tuple(state)
        self._drive_to_station = specialise_kernel(operations.drive_to_station, pinned, 0, 0.0)
        self._settle_battery = specialise_kernel(operations.settle_battery, pinned, 0, 0.0)
        self._compute_remaining_s = specialise_kernel(operations.compute_remaining_s, pinned, 0, 0.0)
        self._release_vehicle = specialise_kernel(operations.release_vehicle, pinned, 0, 0.0)
        self._finish_leg = specialise_kernel(finish_leg, pinned, 0)

    def settle_battery(self, vehicle_index: int) -> float:
        """End the leg of `vehicle_index`, which has arrived, and return its charge now."""
        self.end_leg(vehicle_index)
        return self._settle_battery(self._state, vehicle_index, self._clock.now)

    def end_leg(self, vehicle_index: int) -> None:
        """End the leg of `vehicle_index`, which has arrived, without serving its stop."""
        self._finish_leg(self._state, vehicle_index)

    def place_order(
        self, vehicle_index: int, station_index: int, target_kwh: float, release_kwh: float
    ) -> None:
        """Order `vehicle_index` to `station_index`, to charge to `target_kwh`, held to `release_kwh`."""
        session = self.active.get(vehicle_index)
        if session and session.station != station_index:
            self.end_session(vehicle_index)
        if is_plugged := self._battery.phase[vehicle_index] == PLUGGED:
            self._end_segment(self.active[vehicle_index])
        self._battery.target_kwh[vehicle_index] = target_kwh
        self._battery.release_kwh[vehicle_index] = min(release_kwh, target_kwh)
        if is_plugged:
            self._set_timers(self.active[vehicle_index])
        elif vehicle_index not in self.active:
            self._create_session(vehicle_index, station_index)
            self.depart_if_free(vehicle_index)

    def depart_if_free(self, vehicle_index: int) -> None:
        """Send `vehicle_index`, which has an order, towards its station, unless it still has a plan."""
        if self._vehicle.first_stop[vehicle_index] == NONE:
            session = self.active[vehicle_index]
            self._drive_to_station(self._state, vehicle_index, self._clock.now)
            if session.origin == NONE:
                session.origin = self._vehicle.node[vehicle_index]
                session.depart_s = self._clock.now
                self._set_phase(session, INBOUND)
            self.estimate_free_time(vehicle_index)

    def estimate_free_time(self, vehicle_index: int) -> None:
        """Set the `free_s` of `vehicle_index` to when its session would end without a drive or a queue."""
        start_s = (
            self._battery.updated_s[vehicle_index]
            if self._battery.phase[vehicle_index] == PLUGGED
            else self._clock.now
        )
        remaining_s = self._compute_remaining_s(
            self._state, vehicle_index, self._battery.target_kwh[vehicle_index]
        )
        self._vehicle.free_s[vehicle_index] = start_s + remaining_s

    def begin_planned_stop(self, vehicle_index: int, station_index: int) -> None:
        """Queue `vehicle_index` at `station_index` for the charge stop that it has reached."""
        session = self._create_session(vehicle_index, station_index)
        session.origin = self._vehicle.node[vehicle_index]
        session.depart_s = self._clock.now
        self._battery.planned_stop[vehicle_index] = self._vehicle.first_stop[vehicle_index]
        self._battery.target_kwh[vehicle_index] = self._battery.capacity_kwh[vehicle_index]
        self.join_queue(vehicle_index)

    def join_queue(self, vehicle_index: int) -> None:
        """Queue `vehicle_index`, whose battery is settled, for a plug at its station."""
        session = self.active[vehicle_index]
        session.arrive_s = self._clock.now
        session.start_kwh = self._battery.energy_kwh[vehicle_index]
        self._set_phase(session, QUEUED)
        if (
            self._battery.planned_stop[vehicle_index] == NONE
            and session.start_kwh >= self._battery.target_kwh[vehicle_index] - ENERGY_TOLERANCE_KWH
        ):
            self.end_session(vehicle_index)
            return
        if session.station not in self._plugs:
            plug_count = self._station.plug_count[session.station]
            self._plugs[session.station] = simpy.Resource(self._clock, plug_count)
            self._plugged[session.station] = {}
        session.request = self._plugs[session.station].request()
        session.request.callbacks.append(partial(self._plug_in, session))

    def announce_after(self, vehicle_index: int, time_s: float) -> None:
        """Tell the policies at `time_s` that `vehicle_index` may take a job."""
        self._clock.call_at(time_s, STOPS, self._release_vehicle, self._state, vehicle_index, time_s)

    def end_session(self, vehicle_index: int, is_announced: bool = True) -> None:
        """End the session of `vehicle_index` now, in any phase. If `is_announced`, tell the policies."""
        session = self.active.pop(vehicle_index)
        session.timer_version += 1
        now_s = self._clock.now
        phase = self._battery.phase[vehicle_index]
        if phase == PLUGGED:
            self._end_segment(session)
            del self._plugged[session.station][vehicle_index]
            if self._battery.planned_stop[vehicle_index] != NONE:
                self._vehicle.at_s[vehicle_index] = self._motion["due_s"][vehicle_index] = now_s
        if phase >= QUEUED:
            self._battery.updated_s[vehicle_index] = now_s
            self._vehicle.at_s[vehicle_index] = max(self._vehicle.at_s[vehicle_index], now_s)
        if request := session.request:
            request.cancel()
            self._plugs[session.station].release(request)
            session.request = None
        self._set_phase(session, NO_ORDER)
        self._battery.station[vehicle_index] = self._battery.planned_stop[vehicle_index] = NONE
        if self._vehicle.first_stop[vehicle_index] == NONE:
            self._vehicle.free_s[vehicle_index] = self._vehicle.at_s[vehicle_index]
        if phase != PENDING:
            end_kwh = self._battery.energy_kwh[vehicle_index] if phase >= QUEUED else math.nan
            times_s = session.depart_s, session.arrive_s, session.start_s, now_s
            self.records.append(
                (vehicle_index, session.station, session.origin, *times_s, session.start_kwh, end_kwh)
            )
        if phase == PLUGGED:
            self._share_site_power(session.station)
        if is_announced:
            self._release_vehicle(self._state, vehicle_index, now_s)

    def end_all(self) -> None:
        """End every session, at the end of the run."""
        for vehicle_index in list(self.active):
            self.end_session(vehicle_index, is_announced=False)

    def _create_session(self, vehicle_index: int, station_index: int) -> _Session:
        session = self.active[vehicle_index] = _Session(vehicle_index, station_index)
        self._battery.station[vehicle_index] = station_index
        self._battery.plug_kw[vehicle_index] = self._station.power_kw[station_index]
        self._set_phase(session, PENDING)
        return session

    def _set_phase(self, session: _Session, phase: int) -> None:
        phases = self._battery.phase
        for each_phase, change in ((phases[session.vehicle], -1), (phase, 1)):
            if each_phase in _COUNTERS:
                self._counters[each_phase][session.station] += change
        phases[session.vehicle] = phase

    def _plug_in(self, session: _Session, _: simpy.Event) -> None:
        if session.request is None:  # It has left since the plug was granted.
            return
        now_s = session.start_s = self._clock.now
        self._battery.updated_s[session.vehicle] = now_s
        self._set_phase(session, PLUGGED)
        self._plugged[session.station][session.vehicle] = session
        if (stop_id := self._battery.planned_stop[session.vehicle]) != NONE:
            end_s = now_s + self._stops["service_s"].item(stop_id)
            self._stops["service_s"][stop_id] = 0.0  # The vehicle's `at_s` now stands for it.
            self._vehicle.at_s[session.vehicle] = self._motion["due_s"][session.vehicle] = end_s
            self._vehicle.plan_version[session.vehicle] += 1
        self._set_timers(session)
        self._share_site_power(session.station)

    def _share_site_power(self, station_index: int) -> None:
        """Divide the power of the site `station_index` equally among its vehicles, if it has a limit."""
        site_power_kw = self._station.site_power_kw[station_index]
        if site_power_kw == math.inf or not (sessions := self._plugged[station_index]):
            return
        plug_kw = min(self._station.power_kw[station_index], site_power_kw / len(sessions))
        plug_powers_kw = self._battery.plug_kw
        for session in sessions.values():
            if plug_powers_kw[session.vehicle] != plug_kw:
                self._end_segment(session)
                plug_powers_kw[session.vehicle] = plug_kw
                self._set_timers(session)

    def _end_segment(self, session: _Session) -> None:
        start_s = self._battery.updated_s[session.vehicle]
        if (now_s := self._clock.now) > start_s:
            start_kwh = self._battery.energy_kwh[session.vehicle]
            end_kwh = self._settle_battery(self._state, session.vehicle, now_s)
            self.segments.append(
                (
                    session.vehicle,
                    session.station,
                    start_s,
                    now_s,
                    start_kwh,
                    end_kwh,
                    self._battery.plug_kw[session.vehicle],
                )
            )

    def _set_timers(self, session: _Session) -> None:
        session.timer_version += 1
        clock = self._clock
        arguments = session, session.timer_version
        if self._battery.planned_stop[session.vehicle] != NONE:
            clock.call_at(self._motion["due_s"].item(session.vehicle), STOPS, self._complete, *arguments)
            return
        self.estimate_free_time(session.vehicle)
        clock.call_at(self._vehicle.free_s[session.vehicle], STOPS, self._complete, *arguments)
        if (
            self._battery.energy_kwh[session.vehicle]
            < self._battery.release_kwh[session.vehicle]
            < self._battery.target_kwh[session.vehicle]
        ):
            remaining_s = self._compute_remaining_s(
                self._state, session.vehicle, self._battery.release_kwh[session.vehicle]
            )
            clock.call_at(clock.now + remaining_s, STOPS, self._release, *arguments)

    def _release(self, session: _Session, timer_version: int) -> None:
        if timer_version == session.timer_version:
            self._release_vehicle(self._state, session.vehicle, self._clock.now)

    def _complete(self, session: _Session, timer_version: int) -> None:
        if timer_version == session.timer_version:
            is_planned = self._battery.planned_stop[session.vehicle] != NONE
            self.end_session(session.vehicle, is_announced=not is_planned)
            if is_planned:
                reach_stop(self._state, session.vehicle, self._clock.now)
