"""The log of a run, from which every reported metric is computed."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from dispatchlab.runtime.cache import Array
from dispatchlab.sim.inputs import Inputs
from dispatchlab.sim.records import (
    BUSY_PERIOD,
    DELIVERED,
    MOVE_LEG,
    NO_REASON,
    NONE,
    STATUS_NAMES,
    create_leg_records,
)
from dispatchlab.sim.traffic import compute_true_times_s
from dispatchlab.sim.walking import compute_door_arrival_s, get_door_values

if TYPE_CHECKING:
    from dispatchlab.sim.electric.energy_log import EnergyLog

EXPENSE = np.dtype([("time_s", "f8"), ("amount", "f8")])


def _build_table(columns: dict[str, Any]) -> pd.DataFrame:
    """Return `columns` as a table, copying only record fields. Pandas' default would copy every column."""
    contiguous_columns = {
        name: np.ascontiguousarray(column) if isinstance(column, np.ndarray) else column
        for name, column in columns.items()
    }
    return pd.DataFrame(contiguous_columns, copy=False)


@dataclass(frozen=True, eq=False)
class Log:
    """The final state of each job, and the legs and busy periods of each vehicle."""

    inputs: Inputs
    jobs: Array  # JOB records in their final state.
    planned_s: Array  # For each job, the pickup and drop-off times in the last plan that held it.
    reasons: tuple[str, ...]
    legs: Array  # ENTRY records in order of vehicle and time.
    busy_periods: Array  # ENTRY records in the same order.
    service_records: tuple[Any, ...] = ()  # From each service's `ServiceHooks.build_records`.
    combined_log: Log | None = None  # If its fleet served another service too, the log of both.
    plugins: tuple[Any, ...] = ()  # The plug-in policies, as the run left them.
    energy: EnergyLog | None = None  # Of the whole fleet, if any vehicle has a battery.
    expenses: Array = field(default_factory=lambda: np.empty(0, EXPENSE))  # Payments for energy.

    @classmethod
    def from_journal(
        cls, inputs: Inputs, jobs: Array, planned_s: Array, reasons: tuple[str, ...], journal: list[Array]
    ) -> Self:
        """Build a log from `inputs`, `jobs`, `planned_s`, `reasons` and the batches in `journal`, which is
        cleared.
        """
        entries = np.concatenate(journal)
        journal.clear()
        # NumPy has a radix sort for up to 16 bits.
        order = np.argsort(
            entries["vehicle"].astype(np.min_scalar_type(len(inputs.fleet.ids))), kind="stable"
        )
        is_busy_period = (entries["kind"] == BUSY_PERIOD)[order]
        return cls(
            inputs,
            jobs,
            planned_s,
            reasons,
            entries.take(order[~is_busy_period]),
            entries.take(order[is_busy_period]),
        )

    @property
    def records(self) -> Any:
        """The service-specific records, in the log of one service."""
        return self.service_records[0] if self.service_records else None

    @property
    def walks(self) -> Array:
        """The WALK record of each job in its final state, or none if no job uses stops."""
        return self.inputs.walking.walks

    @property
    def taken_breaks(self) -> Array:
        """The ROSTERED_BREAK records of the breaks that were taken."""
        breaks = self.inputs.fleet.breaks
        return np.asarray(breaks[~np.isnan(breaks["start_s"])])

    @cached_property
    def measured(self) -> Array:
        """A mask of the jobs that count in metrics: all but those of the lead-in."""
        return np.asarray(self.jobs[self.inputs.timed_by] >= self.inputs.window.start_s)

    @cached_property
    def direct_s(self) -> Array:
        """Each job's direct travel time in its assigned vehicle, from the end of loading."""
        jobs = self.jobs
        network = self.inputs.network
        is_not_picked_up = np.isnan(jobs["pickup_s"])
        legs = create_leg_records(
            jobs, np.where(is_not_picked_up, jobs["open_s"], jobs["pickup_s"] + jobs["loading_s"])
        )
        legs["slowness"] = np.append(self.inputs.fleet.slowness, 1.0)[jobs["vehicle"]]
        if len(self.inputs.traffic.links):
            return compute_true_times_s(network, self.inputs.traffic, legs)
        arrive_s = network.compute_arrival_s(legs["depart_s"], jobs["direct_base_s"] * legs["slowness"])
        return np.asarray(arrive_s - legs["depart_s"])

    def get_last_leg_field(self, name: str, vehicles: Array, time_s: Array, default: Array | float) -> Array:
        """Return the field `name` of the last leg that each of `vehicles` ended by `time_s`, or `default`."""
        legs = self.legs  # Complex numbers sort by their real part and then their imaginary part.
        last_indices = (
            np.searchsorted(legs["vehicle"] + 1j * legs["end_s"], vehicles + 1j * time_s, "right") - 1
        )
        has_driven = np.append(legs["vehicle"], NONE)[last_indices] == vehicles
        return np.where(has_driven, np.append(legs[name], 0)[last_indices], default)

    def build_job_table(self) -> pd.DataFrame:
        """Return a table with one row per job."""
        jobs = self.jobs
        network = self.inputs.network
        job_ids = pd.array(self.inputs.job_ids)
        planned_s = np.where((jobs["vehicle"] == NONE)[:, None], np.nan, self.planned_s)
        reasons = np.where(jobs["reason"] == NO_REASON, NONE, jobs["reason"])
        has_slot = np.isfinite(jobs["dropoff_from_s"])
        slots = (
            {"delivery_start_s": np.where(has_slot, jobs["dropoff_from_s"], np.nan)} if has_slot.any() else {}
        )
        return _build_table(
            {
                "job_id": self.inputs.job_ids,
                "parent_id": job_ids.take(np.full(len(jobs), NONE), allow_fill=True),
                "status": pd.array(STATUS_NAMES, "str").take(jobs["status"]),
                "size": jobs["size"],
                "origin": network.node_ids[jobs["origin"]],
                "destination": network.node_ids[jobs["destination"]],
                **{
                    column: jobs[column]
                    for column in ("requested_s", "ready_s", "assigned_s", "pickup_s", "dropoff_s")
                },
                "vehicle_id": pd.array(self.inputs.fleet.ids).take(jobs["vehicle"], allow_fill=True),
                "reason": pd.array(self.reasons, "str").take(reasons, allow_fill=True),
                "measured": self.measured,
                "planned_pickup_s": planned_s[:, 0],
                "planned_dropoff_s": planned_s[:, 1],
                **{column: jobs[column] for column in ("quoted_pickup_s", "quoted_dropoff_s")},
                "direct_s": self.direct_s,
                "fare": jobs["fare"],
                "pickup_lon": network.lon[jobs["origin"]],
                "pickup_lat": network.lat[jobs["origin"]],
                "dropoff_lon": network.lon[jobs["destination"]],
                "dropoff_lat": network.lat[jobs["destination"]],
                **slots,
                **self._list_walk_columns(),
            }
        )

    def _list_walk_columns(self) -> dict[str, Array]:
        """Return each job's doors, and the walks of those that were delivered, if any job uses stops."""
        jobs = self.jobs
        if not len(walks := self.walks):
            return {}
        node_ids = self.inputs.network.node_ids
        outcomes = {
            "walk_start_s": np.where(walks["uses_stops"], walks["start_s"], np.nan),
            **{name: walks[name] for name in ("pickup_walk_s", "dropoff_walk_s", "walk_m")},
            "walk_s": walks["pickup_walk_s"] + walks["dropoff_walk_s"],
            "door_arrival_s": compute_door_arrival_s(jobs, walks),
        }
        return {
            **{
                f"door_{end}": node_ids[get_door_values(jobs, walks, end)]
                for end in ("origin", "destination")
            },
            **{
                name: np.where(jobs["status"] == DELIVERED, value, np.nan) for name, value in outcomes.items()
            },
        }

    def build_leg_table(self) -> pd.DataFrame:
        """Return a table with one row per driven leg."""
        legs = self.legs
        node_ids = self.inputs.network.node_ids
        return _build_table(
            {
                "vehicle_id": self.inputs.fleet.ids[legs["vehicle"]],
                "origin": node_ids[legs["origin"]],
                "destination": node_ids[legs["destination"]],
                "depart_s": legs["start_s"],
                "arrive_s": legs["end_s"],
                "distance_m": legs["distance_m"],
                "load": legs["load"],
                "rebalancing": legs["kind"] == MOVE_LEG,
                **({"energy_kwh": self.energy.compute_leg_kwh(legs)} if self.energy else {}),
            }
        )
