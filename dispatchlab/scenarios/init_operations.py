"""The columns and the fleet that `init` proposes for a log of depot deliveries or of paratransit rides."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np
lazy from scipy.spatial import KDTree

from dispatchlab.inputs.demand.recorded import RecordedDemand
from dispatchlab.inputs.log_kinds import ARRIVE_BY_TIME, SLOT_START_TIME
from dispatchlab.io.columns import normalize_header
from dispatchlab.io.tables import FALSE_STRINGS, TRUE_STRINGS, Table
from dispatchlab.roads.geometry import compute_distance_m
from dispatchlab.roads.network import Network
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import DAY_S, HOUR_S
from dispatchlab.scenarios.service_builder import ServiceBuilder
from dispatchlab.services.rides.stops import WHEELCHAIRS
from dispatchlab.sim.inputs import Inputs
from dispatchlab.sim.loads import stack_loads
from dispatchlab.sim.shifts import compute_mean_concurrency

type Setting = tuple[str, Any, str]  # A key within the service's section, its value and its comment.

_TIME = "(time|datetime|at)?"
_SLOT = "(delivery)?(time)?(slot|window|tw)"
# Headers that are too ambiguous for the reader, since they have other meanings in other logs.
_HEADER_PATTERNS = {
    "freight": {
        SLOT_START_TIME: f"{_SLOT}(start|from|open|begin){_TIME}",
        "promised_time": f"{_SLOT}(end|to|close|until){_TIME}",
        "pickup_lon": "(depot|store|hub|warehouse)(lon|lng|long|longitude)",
        "pickup_lat": "(depot|store|hub|warehouse)(lat|latitude)",
        "dropoff_lon": "customer(lon|lng|long|longitude)",
        "dropoff_lat": "customer(lat|latitude)",
        "weight_kg": "(order|total)weightkgs?",
    },
    "rides": {
        ARRIVE_BY_TIME: f"(appointment|appt|dropoffby|latestdropoff){_TIME}",
        "ready_time": f"(requested|desired|negotiated|earliest)pickup{_TIME}",
    },
}


class _Dimension(NamedTuple):
    header_pattern: str
    van_capacity: float


_DIMENSIONS = {
    "freight": {
        "volume_m3": _Dimension("(order|total)?(volume|vol)?(m3|cbm)", 6),
        "volume_l": _Dimension("(order|total)?(volume|vol)(l|litres|liters)", 6000),
        "totes": _Dimension("(num|n|numberof)?(tote|crate)s?(count)?", 100),
    },
    "rides": {
        WHEELCHAIRS: _Dimension(
            "(num|n|is|has|needs|uses)?(wheelchair|wc)s?(count|users?|spaces?|required)?", 2
        )
    },
}
_VAN_TONNES = 1
_VAN_SEATS = 8
_MAX_PARCEL_TONNES = 0.25
_MAX_DEPOTS = 20
_MIN_DEPOT_ORDERS = 5
_MIN_BOOKING_NOTICE_S = 1800.0
_PEAK_PERIOD_S = 1800.0
_MAX_SHIFT_HOURS = 20  # Vans that are needed for longer than this in a day get no shift.
_DELIVERY_S = 180.0
_RELOAD_S = 900.0
_SIZE_COMMENT = "A first guess, from the busiest period. 'capacity' finds the need."


def match_operation_headers(sample: Table, service: str, matched: Mapping[str, str]) -> dict[str, str]:
    """Return the headers of `sample` for the columns of `service` that are not among `matched`."""
    if "trips" in matched:  # The slots of a table of counts are not delivery slots.
        return {}
    used_headers = [header for column, header in matched.items() if not column.startswith("slot_")]
    headers = _match_headers(
        [header for header in sample.headers if header not in used_headers], _HEADER_PATTERNS.get(service, {})
    )
    # A load's customer is its shipper, unless its pickup is a depot.
    ignored = () if "pickup_lon" in headers else ("dropoff_lon", "dropoff_lat")
    return {column: header for column, header in headers.items() if column not in (*matched, *ignored)}


def _match_headers(headers: list[str], patterns: Mapping[str, str]) -> dict[str, str]:
    return {
        column: header
        for column, pattern in patterns.items()
        for header in reversed(headers)  # The first match takes precedence.
        if re.fullmatch(pattern, normalize_header(header))
    }


def find_van_dimensions(table: Table, builder: ServiceBuilder) -> dict[str, str] | None:
    """Return the header in `table` of each further load dimension, or None unless its jobs suit vans.

    They do if the demand of `builder` has rides with arrive-by times or wheelchairs, or light loads with
    slots or from depots.
    """
    demand = cast(RecordedDemand, builder.data.demand)
    patterns = {
        name: dimension.header_pattern for name, dimension in _DIMENSIONS.get(builder.service, {}).items()
    }
    headers = _match_headers(list(table.headers), patterns)
    headers = {name: header for name, header in headers.items() if _holds_loads(table, header)}
    if builder.service == "rides":
        return headers if headers or ARRIVE_BY_TIME in demand.headers else None
    rows = demand.rows
    if builder.service != "freight" or np.quantile(rows.size, 0.99) > _MAX_PARCEL_TONNES:
        return None
    if "volume_m3" in headers:
        headers.pop("volume_l", None)
    return headers if SLOT_START_TIME in demand.headers or len(_find_depots(rows.origin)) else None


def _holds_loads(table: Table, header: str) -> bool:
    """Return True if most filled cells under `header` in `table` are numbers, or yes or no."""
    is_flag = table.parse_text(header).str.lower().isin(TRUE_STRINGS + FALSE_STRINGS).to_numpy()
    is_readable = (is_flag | ~np.isnan(table.parse_numbers(header)))[~table.is_blank(header)]
    return bool(2 * is_readable.sum() > len(is_readable))


def list_van_settings(service: str, dimensions: Mapping[str, str]) -> list[Setting]:
    """Return the settings of a van of `service` with `dimensions`, which do not depend on the demand."""
    extra_capacity = {name: _DIMENSIONS[service][name].van_capacity for name in dimensions}
    comment = "A typical van. Write your own vehicles' figures."
    if service == "rides":
        handling = ("fleet.handling_per_unit", {WHEELCHAIRS: "3min"}, "Added to boarding, and to alighting.")
        return [
            ("fleet.capacity", {"seats": _VAN_SEATS} | extra_capacity, comment),
            *[handling] * bool(dimensions),
            ("riders.max_wait", "20min", "From the time asked for to the pickup."),
            ("riders.max_delay", "45min", "The longest that waiting and detours may add to a direct drive."),
        ]
    return [
        ("fleet.capacity", {"weight_t": _VAN_TONNES} | extra_capacity, comment),
        ("fleet.cost_per_km", 0.3, "Placeholders, in your currency."),
        ("fleet.cost_per_hour", 20, ""),
        ("sites.setup", f"{_DELIVERY_S / 60:g}min", "For each delivery address."),
        ("sites.handling_per_tonne", "0s", ""),
    ]


def propose_van_operation(builder: ServiceBuilder, has_fleet: bool) -> list[Setting]:
    """Return a policy for the demand of `builder` and, unless it `has_fleet`, vans, depots and a shift."""
    inputs = builder.build_inputs()
    propose = _propose_ride_operation if builder.service == "rides" else _propose_delivery_operation
    settings = propose(inputs)
    return [setting for setting in settings if not (has_fleet and setting[0].startswith("fleet."))]


def _propose_ride_operation(inputs: Inputs) -> list[Setting]:
    jobs = inputs.jobs
    network = inputs.network
    ready_s = jobs["ready_s"]
    drive_s = network.travel_s(jobs["origin"], jobs["destination"], ready_s)
    load = _compute_peak_load(ready_s, ready_s + drive_s + jobs["loading_s"] + jobs["unloading_s"])
    # Sharing offsets empty driving, and more so as demand grows.
    size = math.ceil(1.6 * load**0.85)
    depot = _find_central_node(network, jobs["origin"])
    settings: list[Setting] = [
        ("fleet.size", size, _SIZE_COMMENT),
        (
            "fleet.depots",
            _list_positions(network, [depot]),
            "A guess: the centre of the pickups. Write yours.",
        ),
        *_propose_shift(inputs, ready_s, np.maximum(ready_s + drive_s, jobs["dropoff_by_s"])),
    ]
    if (ready_s - jobs["requested_s"] >= _MIN_BOOKING_NOTICE_S).mean() < 0.5:
        return [*settings, ("policy.name", "pool", "Shared rides, on demand.")]
    return [*settings, ("policy.name", "dial-a-ride", "Confirms or refuses each booking when it is made.")]


def _propose_delivery_operation(inputs: Inputs) -> list[Setting]:
    jobs = inputs.jobs
    depots = _find_depots(jobs["origin"])
    start_s = np.maximum(jobs["ready_s"], jobs["dropoff_from_s"])
    end_s = np.maximum(jobs["due_s"], start_s + _PEAK_PERIOD_S)
    work_s = _estimate_delivery_work_s(inputs, start_s)
    groups = [jobs["origin"] == depot for depot in depots] or [np.ones(len(jobs), bool)]
    # Vans are shared out equally, so the busiest depot decides.
    load = max(_compute_peak_load(start_s[group], end_s[group], work_s[group]) for group in groups)
    size = ("fleet.size", len(groups) * math.ceil(1.25 * load), _SIZE_COMMENT)
    if not len(depots):
        return [size, ("policy.name", "consolidate", "Several orders to a van, from any pickup.")]
    return [
        size,
        ("fleet.depots", _list_positions(inputs.network, depots), "Where the orders are picked up."),
        ("fleet.reload_time", f"{_RELOAD_S / 60:g}min", "For each loading at a depot."),
        *_propose_shift(inputs, start_s, end_s),
        ("policy.name", "depot-routes", "Multi-stop trips from the depots, within any delivery slots."),
    ]


def _estimate_delivery_work_s(inputs: Inputs, start_s: Array) -> Array:
    """Return the van time that each job of `inputs`, deliverable from `start_s`, adds to a route."""
    jobs = inputs.jobs
    network = inputs.network
    direct_s = network.travel_s(jobs["origin"], jobs["destination"], start_s)
    # A tour drives about 1.3 times the distance from each stop to the nearest other one of its period.
    period = start_s // (2 * HOUR_S)
    points = np.column_stack([network.points[jobs["destination"]], 1e8 * period, 1e8 * jobs["origin"]])
    nearest = KDTree(points).query(points, [2])[1].ravel().clip(max=len(jobs) - 1)
    hop_s = np.minimum(
        1.3 * network.travel_s(jobs["destination"][nearest], jobs["destination"], start_s), 2 * direct_s
    )
    capacity = inputs.fleet.capacities[0]
    van_share = (stack_loads(jobs, "size")[:, capacity > 0] / capacity[capacity > 0]).max(axis=1)
    return np.asarray(hop_s + _DELIVERY_S + jobs["unloading_s"] + van_share * (2 * direct_s + _RELOAD_S))


def _compute_peak_load(start_s: Array, end_s: Array, work_s: Array | None = None) -> float:
    """Return the peak number of busy vehicles, if each of `work_s` is spread from `start_s` to `end_s`.

    By default, the work takes that whole interval.
    """
    edges_s = np.arange(start_s.min(), end_s.max() + 2 * _PEAK_PERIOD_S, _PEAK_PERIOD_S)
    load = float(compute_mean_concurrency(start_s, end_s, edges_s).max())
    return max(0.5, load if work_s is None else load * float(np.mean(work_s / (end_s - start_s))))


def _find_depots(origins: Array) -> Array:
    """Return the few nodes that nearly all `origins` are at, or none if they are spread out."""
    nodes, counts = np.unique(origins, return_counts=True)
    is_depot = counts >= min(_MIN_DEPOT_ORDERS, len(origins))
    has_depots = is_depot.sum() <= _MAX_DEPOTS and counts[is_depot].sum() >= 0.98 * len(origins)
    return np.asarray(nodes[is_depot & has_depots])


def _find_central_node(network: Network, nodes: Array) -> int:
    points = network.points[nodes]
    return int(nodes[compute_distance_m(points, np.median(points, axis=0)).argmin()])


def _list_positions(network: Network, nodes: Any) -> list[dict[str, float]]:
    return [
        {"lon": round(network.lon.item(node), 7), "lat": round(network.lat.item(node), 7)} for node in nodes
    ]


def _propose_shift(inputs: Inputs, start_s: Array, end_s: Array) -> list[Setting]:
    """Return one daily shift around the jobs of `inputs`, which last from `start_s` to `end_s`."""
    start_clock_s = inputs.clock.to_clock_s(start_s) % DAY_S
    first_hour = max(0, math.floor(start_clock_s.min() / HOUR_S) - 1)
    last_hour = math.ceil((start_clock_s + end_s - start_s).max() / HOUR_S) + 1
    if last_hour - first_hour > _MAX_SHIFT_HOURS:
        return []
    shift = {"start": f"{first_hour:02}:00", "end": f"{last_hour:02}:00"}
    return [
        ("fleet.shifts", [shift], "From an hour before the first job to an hour after the last."),
        ("fleet.return_to_depot", True, ""),
    ]
