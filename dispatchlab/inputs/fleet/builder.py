"""A scenario's vehicles: their types, shifts and start nodes."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dispatchlab.inputs.fleet.roster_file import (
    MAX_START_SNAP_M,
    ListedVehicles,
    get_default_type_name,
    read_roster,
)
from dispatchlab.inputs.fleet.shifts import build_recurring_shifts
from dispatchlab.inputs.settings import Demand, FleetSettings, VehicleType
from dispatchlab.inputs.time_span import Span
from dispatchlab.inputs.trips import Trips
from dispatchlab.io.row_counts import RowCounts
from dispatchlab.roads.network import OFF_MAP, Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.runtime.settings import HOUR_S
from dispatchlab.sim.inputs import Fleet
from dispatchlab.sim.random_streams import RandomStreams
from dispatchlab.sim.shifts import merge_shifts

_MIN_START_CANDIDATES = 200


class Roster(NamedTuple):
    """The part of a fleet that is the same in every replication. `shifts` has SHIFT records."""

    ids: Array
    type_names: Array
    start_nodes: Array  # OFF_MAP where the scenario specifies none.
    shifts: Array
    off_map_count: int = 0  # Vehicles that start too far from the map, and so have no shifts.
    # By setting, such as `capacity`: each vehicle's own value, or NaN where it has its type's.
    overrides: Mapping[str, Array] = {}
    row_counts: RowCounts | None = None  # Of its file, if it has one.


def build_roster(
    settings: FleetSettings,
    network: Network,
    span: Span,
    demand_settings: Demand,
    listed: ListedVehicles | None = None,
) -> Roster:
    """Return the roster that `settings` describes, with start nodes on `network` and shifts over `span`.

    `demand_settings` supplies the time rules and the default CRS of a roster file. `listed` has the vehicles,
    if they come from a log.
    """
    if settings.file is not None:
        listed = read_roster(settings, network, span, demand_settings)
    elif listed is None:
        size = settings.size or 0
        listed = ListedVehicles(np.arange(size), np.full(size, OFF_MAP), np.zeros(size, bool))
    ids, start_nodes, is_off_map, type_names, shifts, overrides, row_counts = listed
    if type_names is None:
        type_names = _assign_type_names(settings, len(ids))
    if shifts is None:
        shifts = _build_scenario_shifts(settings, type_names, span)
    shifts = shifts[~is_off_map[shifts["vehicle"]]]
    roster = Roster(ids, type_names, start_nodes, shifts, int(is_off_map.sum()), overrides, row_counts)
    return _assign_depots(roster, settings, network) if settings.depots else roster


def _assign_depots(roster: Roster, settings: FleetSettings, network: Network) -> Roster:
    """Return `roster` with one of `settings.depots` on `network` for each vehicle with no start node."""
    lon, lat = np.array([(depot.lon, depot.lat) for depot in settings.depots]).T
    depots = network.snap_points(lon, lat, MAX_START_SNAP_M)
    if (depots == OFF_MAP).any():
        raise InputError(
            f"{settings.KEY}.depots has {settings.depots[depots.argmin()]}, over 20 km from the map. "
            "Check that lon and lat are not swapped."
        )
    # Assign round-robin in order of shift and type, so that each depot has its share of each.
    order = np.lexsort((roster.type_names, _find_first_shift_starts_s(roster)))
    unlocated = order[roster.start_nodes[order] == OFF_MAP]
    start_nodes = roster.start_nodes.copy()
    start_nodes[unlocated] = np.resize(depots, len(unlocated))
    return roster._replace(start_nodes=start_nodes)


def _find_first_shift_starts_s(roster: Roster) -> Array:
    first_starts_s = np.full(len(roster.ids), np.inf)
    np.minimum.at(first_starts_s, roster.shifts["vehicle"], roster.shifts["start_s"])
    return first_starts_s


def _assign_type_names(settings: FleetSettings, size: int) -> Array:
    types = settings.types or {get_default_type_name(settings): VehicleType()}
    return np.take(
        list(types), _apportion_groups([vehicle_type.share for vehicle_type in types.values()], size)
    )


def _apportion_groups(shares: list[float], size: int) -> Array:
    """Assign `size` items to groups with `shares`, by the Sainte-Laguë method: any prefix is proportional."""
    weights = np.array(shares) / sum(shares)
    priorities = [
        (np.arange(int(weight * size) + 2) + 0.5) / weight if weight else np.empty(0) for weight in weights
    ]
    groups = np.repeat(np.arange(len(shares)), [len(group_priorities) for group_priorities in priorities])
    return groups[np.argsort(np.concatenate(priorities), kind="stable")[:size]]


def _build_scenario_shifts(settings: FleetSettings, type_names: Array, span: Span) -> Array:
    size = len(type_names)
    window = span.window
    if not settings.shifts:
        return merge_shifts(
            np.arange(size), np.full(size, window.lead_in_start_s), np.full(size, window.drain_end_s + 1)
        )
    # Assign in order of type, so that each shift has its share of each type.
    shift_indices = _apportion_groups([shift.share for shift in settings.shifts], size)
    return build_recurring_shifts(settings, np.argsort(type_names, kind="stable"), shift_indices, span)


def add_reserve_vehicles(roster: Roster, settings: FleetSettings, count: int) -> Roster:
    """Return `roster` with `count` more vehicles, which have the types in `settings` and no shifts."""
    if not count:
        return roster
    return roster._replace(
        ids=np.append(roster.ids.astype(str), [f"reserve-{index}" for index in range(count)]),
        type_names=np.append(roster.type_names, _assign_type_names(settings, count)),
        start_nodes=np.append(roster.start_nodes, np.full(count, OFF_MAP)),
        overrides={
            key: np.append(values, np.full(count, np.nan)) for key, values in roster.overrides.items()
        },
    )


def _apply_roster_overrides(roster: Roster, key: str, values: Array) -> Array:
    override = roster.overrides.get(key, np.nan)
    return np.where(np.isnan(override), values, override)


def resolve_cost_rates(settings: FleetSettings, roster: Roster) -> dict[str, Array]:
    """Return by key each vehicle's cost rate: that in `roster`, or else its type's, or else in `settings`."""
    names, type_index = np.unique(roster.type_names, return_inverse=True)
    types = [settings.types.get(name, VehicleType()) for name in names]
    rates = {}
    for key in ("cost_per_hour", "cost_per_km", "cost_per_day"):
        type_rates = [getattr(settings if getattr(each, key) is None else each, key) for each in types]
        rates[key] = _apply_roster_overrides(roster, key, np.array(type_rates, float)[type_index])
    return rates


def build_fleet(
    settings: FleetSettings,
    roster: Roster,
    network: Network,
    trips: Trips,
    streams: RandomStreams,
    get_mean_speed_kph: Callable[[], float],
) -> Fleet:
    """Return one run's fleet from `roster`, with defaults from `settings`.

    A vehicle with no start node gets one from `streams`: the origin of one of `trips`, or any node of
    `network`, according to `settings.start`. `get_mean_speed_kph` gives the speed at a speed factor of 1.
    """
    names, type_index = np.unique(roster.type_names, return_inverse=True)
    types = [settings.types.get(name, VehicleType()) for name in names]

    capacities = np.reshape([settings.get_capacities(name) for name in names], (-1, len(settings.dimensions)))

    def apply_overrides(key: str, type_values: ArrayLike) -> Array:
        return _apply_roster_overrides(roster, key, np.array(type_values, float)[type_index])

    speed_factors = [
        vehicle_type.speed_kph / get_mean_speed_kph() if vehicle_type.speed_kph else vehicle_type.speed_factor
        for vehicle_type in types
    ]
    cost_rates = resolve_cost_rates(settings, roster)
    quantiles = streams.uniform("start", np.arange(len(roster.ids)))
    if settings.start == "demand" and len(trips.ids):
        start_nodes = _sample_starts_near_demand(roster, trips, quantiles)
    else:
        start_nodes = (quantiles * len(network)).astype(int)
    return Fleet(
        ids=roster.ids,
        type_names=roster.type_names,
        start_nodes=np.where(roster.start_nodes == OFF_MAP, start_nodes, roster.start_nodes),
        capacity=apply_overrides("capacity", capacities[:, 0]),
        slowness=1 / apply_overrides("speed_factor", speed_factors),
        cost_per_km=cost_rates["cost_per_km"],
        cost_per_hour=cost_rates["cost_per_hour"],
        shifts=roster.shifts,
        cost_per_day=cost_rates["cost_per_day"],
        extra_capacity=capacities[type_index, 1:] if settings.extra_dimensions else None,
    )


def _sample_starts_near_demand(roster: Roster, trips: Trips, quantiles: Array) -> Array:
    """Return for each vehicle the origin of one of `trips` in its first hour on shift, or nearest to it."""
    first_starts_s = _find_first_shift_starts_s(roster)
    order = np.lexsort((trips.keys, trips.ready_s))
    first, last = np.searchsorted(trips.ready_s[order], [first_starts_s, first_starts_s + HOUR_S])
    last = np.minimum(np.maximum(last, first + _MIN_START_CANDIDATES), len(order))
    first = np.maximum(np.minimum(first, last - _MIN_START_CANDIDATES), 0)
    return np.asarray(trips.origin[order[first + (quantiles * (last - first)).astype(int)]])
