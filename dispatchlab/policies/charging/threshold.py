"""The `threshold` baseline: a vehicle charges when its battery runs low."""

from dataclasses import dataclass

from dispatchlab.policies.charging.planner import ChargingPlanner, Snapshot
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import Period, Soc
from dispatchlab.sim.policy_api import Charge, View


@dataclass
class Threshold(ChargingPlanner):
    """Sends a vehicle under `low_soc` to the station at which it would reach `target_soc` soonest."""

    every: Period = 300
    low_soc: Soc = 0.2
    target_soc: Soc = 0.8
    release_soc: Soc = 1
    off_shift_soc: Soc = 1

    def __post_init__(self) -> None:
        if self.low_soc >= self.target_soc:
            raise InputError(
                f"charging.policy has a low_soc of {self.low_soc:g} and a target_soc of {self.target_soc:g}. "
                "Set the target above the threshold."
            )

    def order_on_shift(self, view: View, fleet: Snapshot) -> list[Charge]:
        if not len(vehicles := self.find_low_vehicles(view, fleet, self.low_soc, self.target_soc)):
            return []
        target_kwh = self.target_soc * self.capacity_kwh[vehicles]
        choices, _ = self.choose_stations(view, fleet, vehicles, target_kwh, self.count_orders(view))
        return [
            Charge(vehicle, station, self.target_soc, self.release_soc)
            for vehicle, station in zip(
                vehicles.tolist(), self.station_indices[choices].tolist(), strict=True
            )
        ]
