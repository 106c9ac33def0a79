"""The SimPy clock, with exact times and a stated order for simultaneous events."""

import heapq
from collections.abc import Callable, Generator
from typing import Any, cast

import simpy
from simpy.events import NORMAL

type Process = Generator[simpy.Event, Any]

# Priorities of simultaneous events: vehicles reach their stops, shifts end and start, jobs open, policies
# decide (those with jobs first), and finally cutoffs close jobs.
STOPS = 1
SHIFTS = 2
JOBS = 3
DECISIONS = 10
CUTOFFS = 1000
LAST = 2000


class _DelayUntil(float):
    """A delay that ends at exactly `time_s`. A plain one would end at now + (time_s - now), which rounds."""

    __slots__ = ("priority", "time_s")
    priority: int
    time_s: float

    def __radd__(self, now_s: float) -> float:
        return self.time_s


def _create_delay(time_s: float, priority: int) -> _DelayUntil:
    delay = _DelayUntil()
    delay.time_s = float(time_s)
    delay.priority = priority
    return delay


class Clock(simpy.Environment):
    """A SimPy environment that schedules events at absolute times, with a priority.

    Kernels process the events between two of its own, and then advance `time_s`, which is `now`.
    """

    def __init__(self, start_s: float) -> None:
        super().__init__(start_s)
        self.time_s = float(start_s)
        self.event_keys: list[tuple[float, int]] = []
        """A heap of the scheduled events' times and priorities. SimPy itself shows only the next time."""
        self._processes: list[Process] = []
        self._pending_calls: dict[simpy.Event, tuple[Callable[..., object], tuple[object, ...]]] = {}

    @property
    def now(self) -> float:
        return self.time_s

    def schedule(self, event: simpy.Event, priority: Any = NORMAL, delay: float = 0) -> None:
        if not isinstance(delay, _DelayUntil):
            delay = _create_delay(self.now + delay, priority)
        heapq.heappush(self.event_keys, (delay.time_s, delay.priority))
        super().schedule(event, cast(Any, delay.priority), delay)

    def step(self) -> None:
        self.time_s = max(self.time_s, heapq.heappop(self.event_keys)[0])
        super().step()

    def wait_until(self, time_s: float, priority: int) -> simpy.Event:
        """Return an event that occurs at exactly `time_s` with `priority`, for a process to yield."""
        return simpy.Timeout(self, _create_delay(time_s, priority))

    def call_at(
        self, time_s: float, priority: int, function: Callable[..., object], *arguments: object
    ) -> None:
        """Call `function` with `arguments` at `time_s` with `priority`."""
        event = self.wait_until(time_s, priority)
        self._pending_calls[event] = function, arguments
        event.callbacks.append(self._run_call)

    def _run_call(self, event: simpy.Event) -> None:
        function, arguments = self._pending_calls.pop(event)
        function(*arguments)

    def start_process(self, process: Process) -> None:
        """Start `process`, and keep it to be closed."""
        self._processes.append(process)
        self.process(process)

    def close(self) -> None:
        """Drop the pending calls and processes, whose reference cycles would keep a run in memory."""
        self._pending_calls.clear()
        for process in self._processes:
            process.close()
