"""Load vectors: the amounts that jobs need and vehicles hold, in each dimension such as seats or weight.

A record keeps a vector in scalar fields. `size`, `load`, `capacity` and `load_change` are the first
dimension, and the others have a suffix. An unused dimension is zero everywhere.
"""

from typing import Any

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel

type Load = tuple[float, float, float]

NO_LOAD: Load = (0.0, 0.0, 0.0)
LOAD_TOLERANCE = 1e-9
DIMENSION_SUFFIXES = ("", "_2", "_3")


def list_load_fields(name: str) -> list[tuple[str, str]]:
    """Return the record fields of the vector called `name`."""
    return [(name + suffix, "f8") for suffix in DIMENSION_SUFFIXES]


def stack_loads(records: Array, name: str) -> Array:
    """Return the vector `name` of each of `records`, with the dimensions on a last axis."""
    return np.stack([records[name + suffix] for suffix in DIMENSION_SUFFIXES], axis=-1)


def are_within_capacity(loads: Array, capacities: Array) -> Array:
    """Return whether each of the stacked `loads` is within `capacities` in every dimension."""
    return np.asarray((loads <= capacities + LOAD_TOLERANCE).all(axis=-1))


@inline_kernel
def get_size(job: Any) -> Load:
    """Return the size vector of `job`."""
    return job.size, job.size_2, job.size_3


@inline_kernel
def get_capacity(vehicle: Any) -> Load:
    """Return the capacity vector of `vehicle`."""
    return vehicle.capacity, vehicle.capacity_2, vehicle.capacity_3


@inline_kernel
def get_load(record: Any) -> Load:
    """Return the load vector of `record`."""
    return record.load, record.load_2, record.load_3


@inline_kernel
def set_load(record: Any, load: Load) -> None:
    """Set the load vector of `record` to `load`."""
    record.load, record.load_2, record.load_3 = load


@inline_kernel
def get_load_change(stop: Any) -> Load:
    """Return the change in load at `stop`."""
    return stop.load_change, stop.load_change_2, stop.load_change_3


@inline_kernel
def set_load_change(stop: Any, change: Load) -> None:
    """Set the change in load at `stop` to `change`."""
    stop.load_change, stop.load_change_2, stop.load_change_3 = change


@inline_kernel
def add_loads(load: Load, change: Load, factor: float = 1.0) -> Load:
    """Return `load` plus `factor` times `change`."""
    return load[0] + factor * change[0], load[1] + factor * change[1], load[2] + factor * change[2]


@inline_kernel
def compute_overload(load: Load, vehicle: Any) -> float:
    """Return the largest excess of `load` over the capacity of `vehicle`, or 0 if it fits."""
    excess = add_loads(load, get_capacity(vehicle), -1.0)
    overload = max(excess[0], excess[1], excess[2])
    return overload if overload > LOAD_TOLERANCE else 0.0


@inline_kernel
def can_carry(vehicle: Any, job: Any) -> bool:
    """Return True if `job` fits in `vehicle` when it is empty."""
    return compute_overload(get_size(job), vehicle) == 0
