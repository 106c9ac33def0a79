"""Loads, and the jobs that they are split into: one for each truck."""

import inspect
import math
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field

from dispatchlab.inputs.demand.requirements import override_service_times, set_extra_sizes, set_slot_starts
from dispatchlab.inputs.trips import Trips
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import HOUR_S, Amount, Count, Duration, Limit, Settings
from dispatchlab.sim.driving_hours import DrivingLimits, compute_rest_time
from dispatchlab.sim.inputs import Fleet, Inputs
from dispatchlab.sim.loads import LOAD_TOLERANCE
from dispatchlab.sim.random_streams import mix_keys
from dispatchlab.sim.records import NONE, create_job_records

MAX_PARTS = 1000
ITEM_SIZES = (1.0, 0.5, 0.25)  # A pallet, a small pallet and a box.

# Error codes of a load that is rejected when it is posted. They index REJECTION_REASONS.
VALID, NO_ROAD, NO_SUCH_TYPE, TOO_HEAVY, TOO_MANY_PARTS = range(5)
REJECTION_REASONS = (
    "",
    "no road reaches it",
    "no truck of the type it needs",
    "too heavy for any truck, and cannot be split",
    f"needs over {MAX_PARTS:,} trucks",
)


class Sites(Settings):
    docks: Annotated[Count, Field(ge=1, le=10_000)] = 4
    setup: Duration = 900
    handling_per_tonne: Duration = 90


class Windows(Settings):
    """For a load that states none of its own."""

    pickup: Limit = 4 * HOUR_S
    delivery_slack: Limit = 3 * HOUR_S


class Rates(Settings):
    per_truck: Amount = 120
    per_tonne_km: Amount = 0.2


class Loads(NamedTuple):
    """The details of loads.

    Times are relative to the request, and NaN where the scenario's default applies.
    """

    shipper: Array  # Text. If empty, the pickup site identifies the shipper.
    truck_type: Array  # Empty if any type is allowed.
    trucks: Array
    splittable: Array
    ready_s: Array
    pickup_by_s: Array
    due_s: Array
    loading_s: Array
    unloading_s: Array
    items: Array  # [load, item size]. With none, it can be split anywhere.
    is_unreachable: Array  # Whether its origin or destination is on a disconnected road.

    @classmethod
    def create_with_defaults(cls, count: int, **columns: Array) -> Self:
        """Return `count` loads with the given `columns`, and defaults for all other fields."""
        missing = np.full(count, np.nan)
        defaults = cls(
            *(np.full(count, ""), np.full(count, ""), np.ones(count, int), np.ones(count, bool)),
            *(np.zeros(count), missing, missing, missing, missing),
            *(np.zeros((count, len(ITEM_SIZES)), int), np.zeros(count, bool)),
        )
        return defaults._replace(**columns)


class Parts(NamedTuple):
    """A row for each job. A load's parts are adjacent, and the largest comes first."""

    load: Array  # The index of its load.
    load_id: Array
    key: Array  # The random-stream key of its load.
    shipper: Array
    error_code: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class FreightInputs(Inputs):
    """Simulation inputs that also map each job to its load."""

    PER_JOB = ("parts",)

    parts: Parts

    @property
    def job_keys(self) -> Array:
        return self.parts.key


class SplitLoads(NamedTuple):
    """Job records, with each job's id and load."""

    jobs: Array
    ids: Array
    parts: Parts


def split_loads(trips: Trips, fleet: Fleet, network: Network, extra_loads: Array | None = None) -> SplitLoads:
    """Split `trips`, in order of request, into jobs that fit the trucks of `fleet`.

    Set each job's nodes, size, truck type, and direct time and distance on `network`. `extra_loads` has the
    loads in the fleet's further dimensions, as [load, dimension].
    """
    loads: Loads = trips.details
    extra_loads = np.empty((len(trips.ids), 0)) if extra_loads is None else extra_loads
    needs, max_capacity, error_codes = _match_truck_types(trips, fleet, extra_loads)
    counts, itemised = _count_parts(trips, max_capacity, error_codes)
    load = np.repeat(np.arange(len(counts)), counts)
    first_job = (np.cumsum(counts) - counts)[load]
    is_part = counts[load] > 1

    jobs = create_job_records(len(load))
    jobs["origin"] = trips.origin[load]
    jobs["destination"] = trips.destination[load]
    jobs["size"] = (trips.size / counts)[load]
    set_extra_sizes(jobs, (extra_loads / counts[:, None])[load])
    jobs["needs"] = needs[load]
    for row, sizes in itemised.items():
        jobs["size"][slice(*np.searchsorted(load, [row, row + 1]))] = sizes
    jobs["direct_base_s"] = network.get_base_time_s(trips.origin, trips.destination)[load]
    jobs["direct_m"] = network.distance_m(trips.origin, trips.destination)[load]

    load_ids = trips.ids.astype(str)[load]
    suffixes = np.array(["", *(f"/{index + 1}" for index in range(counts.max(initial=0)))])
    ids = np.strings.add(load_ids, suffixes[is_part * (1 + np.arange(len(load)) - first_job)])
    site = np.strings.add("site ", network.node_ids[trips.origin].astype(str))
    shipper = np.where(loads.shipper == "", site, loads.shipper)
    return SplitLoads(jobs, ids, Parts(load, load_ids, trips.keys[load], shipper[load], error_codes[load]))


def _compute_max_part_sizes(trips: Trips, fleet: Fleet, extra_loads: Array, needs: Array) -> Array:
    """Return the most tonnes of each of `trips` that one truck of `fleet` of the type `needs` can carry.

    A part has the same share of its `extra_loads` as of its weight.
    """
    max_sizes = np.full(len(needs), 0.0 if len(fleet.ids) else math.inf)
    kinds = np.searchsorted(fleet.kinds, fleet.type_names)
    for kind, tonnes, *extra_capacity in np.unique(np.column_stack([kinds, fleet.capacities]), axis=0):
        sizes = np.full(len(needs), tonnes)
        for capacity, load in zip(extra_capacity, extra_loads.T, strict=False):
            np.minimum(sizes, capacity * trips.size / np.where(load > 0, load, 1), out=sizes, where=load > 0)
        np.maximum(max_sizes, sizes, out=max_sizes, where=(needs == NONE) | (needs == kind))
    return max_sizes


def _match_truck_types(trips: Trips, fleet: Fleet, extra_loads: Array) -> tuple[Array, Array, Array]:
    """Return each load's truck type index, the largest part that such a truck holds, and its error code."""
    loads: Loads = trips.details
    type_indices = {name.casefold(): index for index, name in enumerate(fleet.kinds.tolist())}
    names, name_indices = np.unique(loads.truck_type, return_inverse=True)
    needs = np.array([type_indices.get(name.casefold(), NONE) for name in names.tolist()], int)[name_indices]
    max_capacity = _compute_max_part_sizes(trips, fleet, extra_loads, needs)
    min_part_size = np.where(
        loads.splittable, ((loads.items > 0) * ITEM_SIZES).max(axis=1), trips.size / loads.trucks
    )
    conditions = (
        loads.is_unreachable,
        ((loads.truck_type != "") & (needs == NONE) & bool(type_indices)) | (max_capacity == 0),
        min_part_size > max_capacity + LOAD_TOLERANCE,
        trips.size > MAX_PARTS * max_capacity,
    )
    return (
        needs,
        max_capacity,
        np.select(conditions, [NO_ROAD, NO_SUCH_TYPE, TOO_HEAVY, TOO_MANY_PARTS], VALID),
    )


def _count_parts(
    trips: Trips, max_capacity: Array, error_codes: Array
) -> tuple[Array, dict[int, list[float]]]:
    """Return each load's part count, and the part sizes of the loads that are split by whole items."""
    loads: Loads = trips.details
    min_counts = np.ceil(
        np.divide(
            trips.size - LOAD_TOLERANCE,
            max_capacity,
            out=np.ones(len(error_codes)),
            where=error_codes == VALID,
        )
    )
    counts = np.maximum(loads.trucks, min_counts).astype(int)
    rows = np.flatnonzero((min_counts > 1) & loads.items.any(axis=1)).tolist()
    itemised = {row: _pack_items(loads.items[row].tolist(), max_capacity[row]) for row in rows}
    counts[rows] = [len(sizes) for sizes in itemised.values()]
    return counts, itemised


def _pack_items(items: list[int], capacity: float) -> list[float]:
    """Pack `items` into trucks of `capacity`, largest items first, and return the part sizes."""
    sizes = []
    while any(items):
        size = 0.0
        for size_index, item_size in enumerate(ITEM_SIZES):
            item_count = min(items[size_index], int((capacity - size + LOAD_TOLERANCE) / item_size))
            size = size + item_count * item_size
            items[size_index] = items[size_index] - item_count
        sizes.append(size)
    return sorted(sizes, reverse=True)


def set_job_times(
    split: SplitLoads, trips: Trips, sites: Sites, windows: Windows, hours: DrivingLimits, network: Network
) -> None:
    """Set the times of the jobs in `split` from their `trips`. Handling is added to their service times.

    Defaults come from `sites` and `windows`, and from the drive on `network` with the rests that `hours`
    needs.
    """
    jobs = split.jobs
    job_trips = trips.take(split.parts.load)
    loads: Loads = job_trips.details
    jobs["requested_s"] = jobs["open_s"] = job_trips.requested_s
    jobs["ready_s"] = job_trips.requested_s + loads.ready_s
    set_slot_starts(jobs, job_trips)
    jobs["pickup_approach_s"] = jobs["dropoff_approach_s"] = sites.setup
    for field in ("loading_s", "unloading_s"):
        jobs[field] += (
            _fill_nan(getattr(loads, field) / job_trips.size, sites.handling_per_tonne) * jobs["size"]
        )
    jobs["unloading_s"] = override_service_times(jobs["unloading_s"], job_trips)

    drive_s = network.travel_s(jobs["origin"], jobs["destination"], jobs["ready_s"])
    rests_s = np.zeros(len(jobs))
    is_long = np.isfinite(drive_s) & (drive_s > min(hours.drive_s, hours.daily_s))
    compute_rests = inspect.unwrap(compute_rest_time)  # Python cannot call its compiled form.
    rests_s[is_long] = [
        compute_rests(hours, 0.0, 0.0, duration_s)[0] for duration_s in drive_s[is_long].tolist()
    ]
    window_end_s = jobs["ready_s"] + windows.pickup
    if "pickup" not in windows.model_fields_set:
        # The default window stays open for as long as the load's own due time can be met.
        latest_s = job_trips.requested_s + loads.due_s - drive_s - rests_s - jobs["loading_s"]
        window_end_s = np.fmax(window_end_s, latest_s)
    jobs["pickup_by_s"] = _fill_nan(job_trips.requested_s + loads.pickup_by_s, window_end_s)
    default_due_s = jobs["pickup_by_s"] + jobs["loading_s"] + drive_s + rests_s + windows.delivery_slack
    jobs["due_s"] = _fill_nan(job_trips.requested_s + loads.due_s, default_due_s)


def _fill_nan(values: Array, default: Any) -> Array:
    return np.where(np.isnan(values), default, values)


def compute_fares(jobs: Array, rates: Rates) -> Array:
    """Return the fare of each of `jobs` at `rates`."""
    return np.asarray(rates.per_truck + rates.per_tonne_km * jobs["size"] * jobs["direct_m"] / 1000)


def compute_part_keys(parts: Parts) -> Array:
    """Return a random-stream key for each of `parts`, from its load's key and its position in the load."""
    return mix_keys(parts.key, np.arange(len(parts.load)) - np.searchsorted(parts.load, parts.load))
