"""Expected earnings of an idle vehicle by zone and time, fitted to earlier days (Xu et al., 2018)."""

import math
from collections.abc import Iterable, Mapping
from typing import Annotated

import numpy as np
from pydantic import Field

from dispatchlab.roads.network import Network
from dispatchlab.roads.paths import repeat_rows
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import Count, Duration, Settings
from dispatchlab.sim.log import Log
from dispatchlab.sim.records import DELIVERED

TRANSITION = np.dtype(
    [("slot", "i8"), ("zone", "i8"), ("reward", "f8"), ("next_slot", "i8"), ("next_zone", "i8")]
)
_PRIOR_TRANSITIONS = 2.0  # A zone's value is shrunk to the slot's mean by this many transitions.


class ValueSettings(Settings):
    slot: Annotated[Duration, Field(ge=60)] = 600
    zones: Annotated[Count, Field(ge=1, le=1024)] = 64
    half_life: Annotated[Duration, Field(gt=0)] = 3600  # Of the discount applied to future fares.


def _compute_present_value(fares: Array, start_s: Array, end_s: Array, rate: float) -> Array:
    """Return the value at time 0 of `fares` earned uniformly from `start_s` to `end_s`, at `rate`."""
    exponent = np.maximum(rate * (end_s - start_s), 1e-9)
    return np.asarray(fares * np.exp(-rate * start_s) * -np.expm1(-exponent) / exponent)


def extract_transitions(log: Log, settings: ValueSettings) -> Array:
    """Return the TRANSITION records of `log`, with the slots and zones of `settings`.

    There is one for each trip, from its assignment until its vehicle is free, and one for each idle slot.
    """
    node_zones = log.inputs.network.create_zones(settings.zones).of_node
    slot_s = settings.slot
    jobs = log.jobs[log.jobs["status"] == DELIVERED]
    jobs = jobs[np.lexsort((jobs["pickup_s"], jobs["vehicle"]))]
    end_s = jobs["dropoff_s"] + jobs["unloading_s"]
    has_previous_job = np.diff(jobs["vehicle"], prepend=-1) == 0
    start_s = np.maximum(jobs["assigned_s"], np.where(has_previous_job, np.roll(end_s, 1), 0))
    trips = np.zeros(len(jobs), TRANSITION)
    trips["slot"] = start_s // slot_s
    trips["zone"] = node_zones[_find_vehicle_nodes(log, jobs["vehicle"], start_s)]
    trips["next_slot"] = trips["slot"] + np.maximum(np.rint((end_s - start_s) / slot_s), 1)
    trips["next_zone"] = node_zones[jobs["destination"]]
    trips["reward"] = _compute_present_value(
        jobs["fare"], np.zeros(1), end_s - start_s, math.log(2) / settings.half_life
    )
    vehicles, idle_s = _find_idle_slots(log, slot_s)
    idle_slots = np.zeros(len(vehicles), TRANSITION)
    idle_slots["slot"] = idle_s // slot_s
    idle_slots["next_slot"] = idle_s // slot_s + 1
    idle_slots["zone"], idle_slots["next_zone"] = (
        node_zones[_find_vehicle_nodes(log, vehicles, time_s)] for time_s in (idle_s, idle_s + slot_s)
    )
    return np.concatenate([trips, idle_slots])


def _find_vehicle_nodes(log: Log, vehicles: Array, time_s: Array) -> Array:
    """Return the node at which each of `vehicles` last ended a leg by `time_s`."""
    return log.get_last_leg_field("destination", vehicles, time_s, log.inputs.fleet.start_nodes[vehicles])


def _find_idle_slots(log: Log, slot_s: float) -> tuple[Array, Array]:
    """Return the vehicle and start time of each interval of `slot_s` spent on shift with no job."""
    window = log.inputs.window
    shifts = log.inputs.fleet.shifts
    busy_periods = log.busy_periods
    vehicles = np.concatenate([shifts["vehicle"]] * 2 + [busy_periods["vehicle"]] * 2)
    time_s = np.concatenate(
        [shifts["start_s"], shifts["end_s"], busy_periods["start_s"], busy_periods["end_s"]]
    )
    availability_change = np.repeat([1, -1, -1, 1], [len(shifts)] * 2 + [len(busy_periods)] * 2)
    order = np.lexsort((time_s, vehicles))
    time_s = time_s[order].clip(window.lead_in_start_s, window.end_s)
    counts = np.rint(np.diff(time_s) * (np.cumsum(availability_change[order])[:-1] == 1) / slot_s)
    interval_indices, slot_indices = repeat_rows(counts)
    return vehicles[order][interval_indices], time_s[interval_indices] + slot_s * slot_indices


def compute_value_table(transitions: Array, zone_count: int, discount: float) -> Array:
    """Return values by [slot, zone] from `transitions`, by backward dynamic programming.

    There are `zone_count` zones. `discount` is the discount factor for one slot.
    """
    transitions = transitions[np.argsort(transitions["slot"], kind="stable")]
    table = np.zeros((transitions["next_slot"].max(initial=0) + 2, zone_count))
    slot_starts = np.searchsorted(transitions["slot"], np.arange(len(table)))
    for slot in range(len(table) - 2, -1, -1):
        slot_transitions = transitions[slot_starts[slot] : slot_starts[slot + 1]]
        if not len(slot_transitions):
            table[slot] = discount * table[slot + 1]
            continue
        future_value = (
            discount ** (slot_transitions["next_slot"] - slot)
            * table[slot_transitions["next_slot"], slot_transitions["next_zone"]]
        )
        total_returns = np.bincount(
            slot_transitions["zone"], slot_transitions["reward"] + future_value, zone_count
        )
        visit_counts = np.bincount(slot_transitions["zone"], None, zone_count)
        table[slot] = (total_returns + _PRIOR_TRANSITIONS * total_returns.sum() / len(slot_transitions)) / (
            visit_counts + _PRIOR_TRANSITIONS
        )
    return table


def fit_zone_values(logs: Iterable[Log], settings: ValueSettings) -> dict[str, Array]:
    """Return the arrays of a value function with `settings`, fitted to `logs`."""
    transitions = np.concatenate([extract_transitions(log, settings) for log in logs])
    return {
        "table": compute_value_table(transitions, settings.zones, 0.5 ** (settings.slot / settings.half_life))
    }


class ZoneValues:
    """The value function on `network`, from the `arrays` that `fit_zone_values` fitted with `settings`."""

    def __init__(self, arrays: Mapping[str, Array], settings: ValueSettings, network: Network) -> None:
        self._table = arrays["table"]
        self._slot_s = settings.slot
        self._node_zones = network.create_zones(settings.zones).of_node
        self._rate = math.log(2) / settings.half_life

    def worth(self, nodes: Array, time_s: Array, since_s: float) -> Array:
        """Return the value of being idle at `nodes` at `time_s`, discounted to `since_s`.

        Values are interpolated linearly between the midpoints of slots.
        """
        slot, fraction = np.divmod((time_s / self._slot_s - 0.5).clip(0, len(self._table) - 1.001), 1)
        slot_value, next_value = (
            self._table[slot.astype(int) + step, self._node_zones[nodes]] for step in (0, 1)
        )
        return np.asarray(
            (slot_value + fraction * (next_value - slot_value)) * np.exp(self._rate * (since_s - time_s))
        )

    def discounted(self, fares: Array, start_s: Array, end_s: Array, since_s: float) -> Array:
        """Return the value at `since_s` of `fares` earned uniformly from `start_s` to `end_s`."""
        return _compute_present_value(fares, start_s - since_s, end_s - since_s, self._rate)
