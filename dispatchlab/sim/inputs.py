"""The inputs of a simulation."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.sim.driving_hours import NO_DRIVING_LIMITS, DrivingLimits
from dispatchlab.sim.loads import NO_LOAD
from dispatchlab.sim.local_clock import LocalClock
from dispatchlab.sim.random_streams import RandomStreams
from dispatchlab.sim.records import PICKUP, ROSTERED_BREAK, TRUTH
from dispatchlab.sim.traffic import NO_TRAFFIC, Traffic
from dispatchlab.sim.walking import NO_WALKING, Walking

if TYPE_CHECKING:
    from dispatchlab.sim.electric.records import ElectricFleet


class Window(NamedTuple):
    """Jobs from `start_s` to `end_s` are measured.

    The lead-in precedes this interval and the drain follows it.
    """

    lead_in_start_s: float
    start_s: float
    end_s: float
    drain_end_s: float

    @property
    def is_single_day(self) -> bool:
        """Whether the measured interval is no longer than a day on which clocks go back."""
        return self.end_s - self.start_s <= 25 * HOUR_S

    @classmethod
    def enclose_windows(cls, windows: list[Window]) -> Window:
        """Return the smallest window that contains all `windows`."""
        lead_in_start_s, start_s, end_s, drain_end_s = zip(*windows, strict=True)
        return cls(min(lead_in_start_s), min(start_s), max(end_s), max(drain_end_s))


class Fleet(NamedTuple):
    """Vehicle attributes, with one entry per vehicle except in `shifts`."""

    ids: Array
    type_names: Array
    start_nodes: Array
    capacity: Array
    slowness: Array
    cost_per_km: Array
    cost_per_hour: Array
    shifts: Array  # SHIFT records in order of vehicle and time. A vehicle's shifts never touch.
    extra_capacity: Array | None = None  # [vehicle, dimension], for the load dimensions after the first.
    cost_per_day: Array | None = None
    returns_to_depot: bool = False  # Whether each shift ends at the vehicle's start node.
    breaks: Array = np.empty(0, ROSTERED_BREAK)  # In order of vehicle and time.
    break_duration_s: float = 0.0
    reload_s: float | None = None  # The set-up time of a visit to one of `depots`.
    depots: Array = np.empty(0, int)  # Nodes.
    electric: ElectricFleet | None = None  # Its batteries and stations, if any vehicle has a battery.

    @property
    def capacities(self) -> Array:
        """The capacity vectors, as [vehicle, dimension]."""
        capacities = np.zeros((len(self.ids), len(NO_LOAD)))
        capacities[:, 0] = self.capacity
        if self.extra_capacity is not None:
            capacities[:, 1 : 1 + self.extra_capacity.shape[1]] = self.extra_capacity
        return capacities

    @property
    def kinds(self) -> Array:
        """The names of the types, in the order that a job's `needs` refers to."""
        return np.unique(self.type_names)


class Cutoff(NamedTuple):
    """The time at which each job is closed if it is still waiting. It is hidden from policies."""

    at_s: Array
    status: int
    reason: str
    even_if_assigned: bool = False


class NodeResource(NamedTuple):
    """Servers, such as docks or plugs, that vehicles queue for before a stop of one of `stop_kinds`."""

    stop_kinds: tuple[int, ...]
    server_counts: Array  # By node. Where there is none, no vehicle queues.


@dataclass(frozen=True, eq=False)
class Inputs:
    """Everything that defines one run, except its policies, predictors and hooks."""

    network: Network
    window: Window
    fleet: Fleet
    jobs: Array  # JOB records in order of `open_s`.
    job_ids: Array
    streams: RandomStreams
    cutoffs: tuple[Cutoff, ...] = ()
    traffic: Traffic = NO_TRAFFIC
    truth: Array = field(default_factory=lambda: np.empty(0, TRUTH))  # One record per job, or none.
    strict: bool = False  # As PlatformState.strict.
    timed_by: str = "ready_s"  # The job field that is compared with the window.
    hours: DrivingLimits = NO_DRIVING_LIMITS
    resources: tuple[NodeResource, ...] = ()
    walking: Walking = NO_WALKING  # `jobs` are from door to door, until a simulation gives them stops.
    # How long after it opens each job reaches its policy, or empty if all do at once.
    dispatch_delay_s: Array = field(default_factory=lambda: np.empty(0))
    # The ready time of each request that is not among `jobs`, because it is outside the service area.
    outside_area_s: Array = field(default_factory=lambda: np.empty(0))
    # If jobs have delivery slots, the start and the end of the period in which a fleet is paid to serve them.
    slot_period_s: tuple[float, float] | None = None
    clock: LocalClock = LocalClock()  # noqa: RUF009 (a tuple)

    PER_JOB: ClassVar[tuple[str, ...]] = ()  # A service's further fields that have a row for each job.

    @property
    def job_keys(self) -> Array:
        """The key of each job's random draws."""
        return np.arange(len(self.jobs))

    @property
    def working_window(self) -> Window:
        """The window in which vehicles on shift are paid even if idle: that of the slots, or `window`."""
        if self.slot_period_s is None:
            return self.window
        return self.window._replace(start_s=self.slot_period_s[0], end_s=self.slot_period_s[1])

    @property
    def has_docks(self) -> bool:
        """Whether pickups queue for a resource."""
        return any(PICKUP in resource.stop_kinds for resource in self.resources)
