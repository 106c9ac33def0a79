"""Idle trucks drive home, under any freight policy, during the window and after it."""

import math

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import kernel, specialise_kernel
from dispatchlab.runtime.pinned import pin_tuple
from dispatchlab.sim import clock
from dispatchlab.sim.clock import Process
from dispatchlab.sim.duties import is_move_too_long, start_move
from dispatchlab.sim.inputs import Inputs
from dispatchlab.sim.motion import advance_fleet
from dispatchlab.sim.records import ASSIGNED, NONE
from dispatchlab.sim.service_hooks import SimulationInterface
from dispatchlab.sim.state import CLOSED_JOB_COUNT, SimulationState

_PERIOD_S = 900.0


def send_trucks_home(simulation: SimulationInterface, inputs: Inputs, idle_timeout_s: float) -> Process:
    """Send home each truck of `inputs` that has been idle for `idle_timeout_s`, or can get no more work.

    A truck can get no more work after its last shift, or after the window once every job has a truck. The
    process ends when all jobs of `simulation` are closed and all trucks are home.
    """
    state = pin_tuple(simulation.state)
    start_moves = specialise_kernel(_start_moves, state, np.empty(0, np.int64), np.empty(0, np.int64), 0.0)
    trucks = simulation.state.platform.vehicles
    statuses = simulation.state.platform.jobs["status"]
    homes = inputs.fleet.start_nodes.astype(np.int64)
    last_shift_end_s = np.full(len(trucks), -np.inf)
    np.maximum.at(last_shift_end_s, inputs.fleet.shifts["vehicle"], inputs.fleet.shifts["end_s"])
    now_s = math.ceil(simulation.clock.now / _PERIOD_S) * _PERIOD_S
    while simulation.state.counters[CLOSED_JOB_COUNT] < len(statuses) or (trucks["node"] != homes).any():
        yield simulation.clock.wait_until(now_s, clock.CUTOFFS - 1)
        is_work_over = now_s > inputs.window.end_s and bool((statuses >= ASSIGNED).all())
        has_timed_out = trucks["free_s"] + (0 if is_work_over else idle_timeout_s) <= now_s
        may_leave = np.where(trucks["on_shift"], has_timed_out, last_shift_end_s <= now_s)
        leaving = np.flatnonzero(may_leave & (trucks["first_stop"] == NONE) & (trucks["free_node"] != homes))
        if len(leaving):
            start_moves(state, leaving, homes, now_s)
        now_s += _PERIOD_S


@kernel
def _start_moves(state: SimulationState, truck_indices: Array, homes: Array, now_s: float) -> None:
    """Send each of `truck_indices` to its node in `homes`, whether or not it is on shift."""
    advance_fleet(state, now_s)
    for truck_index in truck_indices:
        if not is_move_too_long(state, truck_index, homes[truck_index], now_s):
            start_move(state, truck_index, homes[truck_index], now_s)
