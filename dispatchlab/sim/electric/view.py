"""What policies see of batteries and stations, as `view.charging`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dispatchlab.runtime.cache import Array, make_read_only
from dispatchlab.runtime.compiled import specialise_kernel
from dispatchlab.runtime.pinned import pin_tuple
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.sim.electric.operations import fill_charge_levels, fill_max_powers
from dispatchlab.sim.electric.records import NO_ORDER, STRANDED, ElectricFleet
from dispatchlab.sim.local_clock import LocalClock
from dispatchlab.sim.platform_state import PlatformState


class ChargeLevels(NamedTuple):
    """The batteries at one time, with an entry for each vehicle."""

    energy_kwh: Array
    required_kwh: Array  # To reach a plug with its reserve, from where its plan ends.
    is_held: Array


def get_hourly_prices(prices: Array, clock: LocalClock, time_s: ArrayLike) -> Array:
    """Return the one of the 24 `prices` that applies at each `time_s`, by the hours of `clock`."""
    return np.asarray(prices[(clock.to_clock_s(time_s) // HOUR_S % 24).astype(int)])


class ChargingView:
    """The batteries and stations of the read-only `platform`, whose inputs are `fleet` and `clock`."""

    def __init__(self, platform: PlatformState, fleet: ElectricFleet, clock: LocalClock) -> None:
        self.batteries: Array = platform.energy.batteries
        """By vehicle: `capacity_kwh`, 0 with no battery, `reserve_kwh`, and its order's `station`."""
        self.stations: Array = platform.energy.stations
        """`node`, `plug_count`, `power_kw`, `inbound_count`, `queue_length` and `charging_count`."""
        self.station_ids = make_read_only(fleet.station_ids)
        self._prices = fleet.prices
        self._clock = clock
        self._platform = pin_tuple(platform)
        example = np.empty(0), np.empty(0), np.empty(0, bool)
        self._fill_charge_levels = specialise_kernel(fill_charge_levels, self._platform, *example)
        self._fill_max_powers = specialise_kernel(fill_max_powers, self._platform, *example[:2])

    def compute_levels(self) -> ChargeLevels:
        """Return each vehicle's charge now, the charge that it must keep, and whether it is held."""
        count = len(self.batteries)
        levels = ChargeLevels(np.empty(count), np.empty(count), np.empty(count, bool))
        self._fill_charge_levels(self._platform, *levels)
        return levels

    def compute_max_kw(self, energy_kwh: ArrayLike) -> Array:
        """Return the power that each vehicle accepts when it holds its item of `energy_kwh`."""
        max_kw = np.zeros(len(self.batteries))
        self._fill_max_powers(self._platform, np.full(len(max_kw), energy_kwh, float), max_kw)
        return max_kw

    def forecast_batteries(self, shifts: Array, now_s: float) -> Array:
        """Return a battery for each of `shifts`, with no order, and its vehicle's charge at `now_s`.

        A vehicle that is held has none for its current shift, so that no job is planned for it.
        """
        levels = self.compute_levels()
        vehicles = shifts["vehicle"]
        batteries = self.batteries[vehicles]
        is_unavailable = levels.is_held[vehicles] & (shifts["start_s"] <= now_s)
        batteries["energy_kwh"] = np.where(is_unavailable, 0.0, levels.energy_kwh[vehicles])
        batteries["phase"] = NO_ORDER
        batteries["leg"]["distance_m"] = 0
        batteries["updated_s"] = np.maximum(now_s, shifts["start_s"])
        return np.asarray(batteries)

    @property
    def soc(self) -> Array:
        """Each vehicle's state of charge, from 0 to 1, or NaN if it has no battery."""
        capacity_kwh = self.batteries["capacity_kwh"]
        return np.asarray(
            self.compute_levels().energy_kwh.clip(0) / np.where(capacity_kwh, capacity_kwh, np.nan)
        )

    @property
    def is_held(self) -> Array:
        """Whether each vehicle may take no job, because it must go on charging or is stranded."""
        return self.compute_levels().is_held

    @property
    def is_stranded(self) -> Array:
        """Whether each vehicle has run out of charge."""
        return np.asarray(self.batteries["phase"] == STRANDED)

    def get_prices(self, time_s: ArrayLike) -> Array:
        """Return the price of a kWh at each `time_s`."""
        return get_hourly_prices(self._prices, self._clock, time_s)
