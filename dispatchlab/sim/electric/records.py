"""The records of batteries and stations: as inputs, and as the state that kernels read."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dispatchlab.roads.network import Network
from dispatchlab.roads.routing import MATRIX, TICK_S
from dispatchlab.runtime.cache import Array, make_read_only
from dispatchlab.sim.records import ENTRY, NONE

ENERGY_TOLERANCE_KWH = 1e-6
DISTANCE_CACHE_BITS = 16

# A vehicle's phases. It has an order from PENDING, while it completes its plan, to PLUGGED.
NO_ORDER, PENDING, INBOUND, QUEUED, PLUGGED, STRANDED = range(6)

BATTERY = np.dtype(
    [
        ("capacity_kwh", "f8"),  # 0 if the vehicle has no battery.
        ("reserve_kwh", "f8"),
        ("energy_kwh", "f8"),  # At `updated_s`.
        ("updated_s", "f8"),
        ("idle_kw", "f8"),
        ("max_kwh_per_m", "f8"),  # Fully loaded, at the least efficient speed.
        ("kwh_per_m", "f8"),
        ("full_load_factor", "f8"),
        ("max_charge_kw", "f8"),
        ("phase", "i4"),
        ("station", "i4"),  # That of its order, or NONE.
        ("target_kwh", "f8"),
        ("release_kwh", "f8"),  # Below it, a vehicle with an order takes no job.
        ("plug_kw", "f8"),  # What its plug can supply, while it is PLUGGED.
        ("planned_stop", "i4"),  # The id of the charge stop that it is at, or NONE.
        ("runs_out", "?"),  # Whether its leg ends early, with an empty battery.
        ("charge_curve", "i4", 2),  # The start and the end of its rows in `curves`.
        ("speed_curve", "i4", 2),
        ("shifts", "i4", 2),
        ("leg", ENTRY),  # Its current leg, as far as its next junction. Its length is 0 if there is none.
    ],
    align=True,
)

STATION = np.dtype(
    [
        ("node", "i8"),
        ("plug_count", "i8"),
        ("power_kw", "f8"),  # Of each plug.
        ("site_power_kw", "f8"),  # Of all its plugs together, or infinity.
        ("inbound_count", "i8"),  # Vehicles that have an order for it, and have not arrived.
        ("queue_length", "i8"),
        ("charging_count", "i8"),
    ]
)

_CACHED_DISTANCE = np.dtype([("key", "i8"), ("distance_m", "f8")])


class EnergyState(NamedTuple):
    """The batteries and stations of a run, as the platform observes them."""

    batteries: Array
    stations: Array
    curves: Array  # (x, y) rows of piecewise linear functions.
    shifts: Array  # The rostered SHIFT records, during which standing vehicles draw `idle_kw`.
    now_s: Array  # One element, shared with the simulation.
    closed_s: Array  # One element: when the demand ended, and with it the idle draw. Until then, infinity.
    max_base_speed_mps: float  # Of any road, or infinity if there are no roads.
    plug_distance_m: Array  # By node: the drive to the nearest plug, or NaN until it is needed.
    distance_cache: Array
    route: Array  # Scratch.

    def make_read_only_view(self) -> EnergyState:
        """Return this state with read-only views of its arrays, except the caches."""
        names = ("batteries", "stations", "curves", "shifts", "now_s", "closed_s")
        changes: dict[str, Any] = {name: make_read_only(getattr(self, name)) for name in names}
        return self._replace(**changes)


EnergyState.KERNEL_MODULE = "dispatchlab.sim.electric.hooks"  # type: ignore[attr-defined]


class ElectricFleet(NamedTuple):
    """The batteries of a fleet at the start of a run, and where and how it charges."""

    batteries: Array  # A BATTERY record for each vehicle.
    curves: Array
    stations: Array
    station_ids: Array
    prices: Array  # For a kWh, in each of the 24 hours of the clock.
    create_policy: Callable[[], Any]
    every_s: float | None = None  # The policy's period, if the scenario sets one that it does not take.

    def create_state(self, network: Network, shifts: Array, now_s: Array) -> EnergyState:
        """Return the initial state on `network`, with the fleet's `shifts` and the simulation's `now_s`."""
        batteries = self.batteries.copy()
        batteries["updated_s"] = now_s[0]
        batteries["station"] = batteries["planned_stop"] = NONE
        first_shifts = np.searchsorted(shifts["vehicle"], np.arange(len(batteries) + 1))
        batteries["shifts"] = np.column_stack([first_shifts[:-1], first_shifts[1:]])
        edges = network.router.edges
        speeds_mps = edges["length_m"] / (edges["ticks"].clip(min=1) * TICK_S)
        return EnergyState(
            batteries=batteries,
            stations=self.stations.copy(),
            curves=self.curves.copy(),
            shifts=shifts.copy(),
            now_s=now_s,
            closed_s=np.full(1, np.inf),
            max_base_speed_mps=float(speeds_mps.max(initial=0)) if network.router.kind < MATRIX else np.inf,
            plug_distance_m=np.full(len(network), np.nan),
            distance_cache=np.zeros(2**DISTANCE_CACHE_BITS, _CACHED_DISTANCE),
            route=np.zeros(len(network), np.int32),
        )
