"""Validation of a user's route problem, and its conversion to the planner's arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dispatchlab.policies.routes.problems import PROBLEM, ROUTE_STOP, Problems
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.sim.records import NONE

MAX_NODES = 500
_MAX_MAGNITUDE = 1e15  # Above this, adding a second to a time no longer changes it.


@dataclass(frozen=True)
class RouteRequest:
    """The validated arguments of `plan_route`."""

    header: Array  # A PROBLEM record whose size and batch offsets are not set.
    stops: Array
    times: Array
    distances: Array
    initial_load: float | None

    def get_precedence_chain(self, node: int) -> list[int]:
        """Return the predecessors of `node` in order, followed by `node`."""
        nodes = [node]
        while (after := int(self.stops["after"][nodes[-1]])) > 0:
            nodes.append(after)
        return nodes[::-1]

    def compute_loads(self, is_kept: Array) -> tuple[float, Array]:
        """Return the initial load and each node's load change, if only the nodes in `is_kept` are served."""
        changes = self.stops["load_change"].copy()
        after = self.stops["after"]
        for node in np.flatnonzero(~is_kept & (after > 0) & (changes < 0)):  # Its goods stay at the pickup.
            changes[after[node]] -= min(-changes[node], max(changes[after[node]], 0))
        if self.initial_load is not None:
            return self.initial_load, changes
        return float(-changes[is_kept & (after <= 0)].clip(max=0).sum()), changes

    def build_mask(self, nodes: Sequence[int] | Array) -> Array:
        """Return a boolean array that is True at `nodes`."""
        mask = np.zeros(len(self.stops), bool)
        mask[nodes] = True
        return mask

    def select_nodes(self, nodes: Array) -> RouteRequest:
        """Return the subproblem of `nodes`, which must be sorted and include 0 and each node's pickup."""
        initial_load, changes = self.compute_loads(self.build_mask(nodes))
        stops = self.stops[nodes]
        block = np.ix_(nodes, nodes)
        stops["load_change"] = changes[nodes]
        stops["after"] = np.where(stops["after"] > 0, np.searchsorted(nodes, stops["after"]), NONE)
        times = self.times[block]
        distances = self.distances[block]
        return replace(self, stops=stops, times=times, distances=distances, initial_load=initial_load)

    def to_problems(self) -> Problems:
        """Return a batch that holds only this problem."""
        headers = self.header.reshape(1).copy()
        size = len(self.stops)
        headers["size"] = size
        headers["first_distance"] = size * size
        headers["cost"] = np.inf
        headers["load"] = self.compute_loads(np.ones(size, bool))[0]
        legs = np.concatenate([self.times.ravel(), self.distances.ravel()])
        return Problems(headers, self.stops.copy(), legs, np.zeros(size, np.int32))


def read_request(times: Any, windows: Any, **options: Any) -> RouteRequest:
    """Validate `times`, `windows` and `options`, which are arguments of `plan_route` under the same names."""
    labels = _get_labels(times)
    times = _parse_matrix("times", times, labels)
    size = len(times)
    distances = (
        times if options["distances"] is None else _parse_matrix("distances", options["distances"], labels)
    )
    if distances.shape != times.shape:
        raise InputError(
            f"distances has {len(distances)} rows and times has {size}. Give both the same nodes."
        )
    times = np.where(np.isinf(distances), np.inf, times)

    stops = np.zeros(size, ROUTE_STOP)
    header = np.zeros((), PROBLEM)
    stops["earliest_s"], stops["latest_s"] = _parse_windows(_align_to_labels(windows, labels), size)
    stops["after"] = _parse_pairs(options["pairs"], size)
    stops["service_s"] = _parse_node_values("service", _align_to_labels(options["service"], labels), size)
    stops["late_weight"] = _parse_node_values(
        "late_weight", _align_to_labels(options["late_weight"], labels), size
    )
    stops["due_s"] = _parse_node_values(
        "due", _align_to_labels(options["due"], labels), size, signed=True, blank=np.inf
    )
    stops["load_change"] = _parse_node_values(
        "loads", _align_to_labels(options["loads"], labels), size, signed=True, blank=0
    )
    if stops["load_change"][0]:
        raise InputError(
            f"loads[0] is {stops['load_change'][0]:g}. "
            "Make it 0, and give what is aboard at the start as initial_load."
        )

    header["start_s"] = stops["earliest_s"][0] + stops["service_s"][0]
    header["closed"] = options["closed"]
    header["capacity"] = _parse_scalar("capacity", options["capacity"], blank=np.inf)
    header["drive_weight"] = _parse_scalar("distance_weight", options["distance_weight"])
    header["wait_weight"] = _parse_scalar("wait_weight", options["wait_weight"])
    initial_load = (
        None if options["initial_load"] is None else _parse_scalar("initial_load", options["initial_load"])
    )
    return RouteRequest(header, stops, times, distances, initial_load)


def _get_labels(times: Any) -> Any:
    """Return the row labels that name the nodes if `times` is a DataFrame, or else None."""
    return times.index if hasattr(times, "columns") else None


def _align_to_labels(table: Any, labels: Any) -> Any:
    """Reorder each axis of `table` that is a permutation of `labels`. Non-pandas values are unchanged."""
    if labels is None or not hasattr(table, "axes") or not labels.is_unique:
        return table
    for axis, axis_labels in enumerate(table.axes[: 2 if table.shape[1:] == (len(labels),) else 1]):
        if len(axis_labels) == len(labels) and set(axis_labels) == set(labels):
            table = table.reindex(labels, axis=axis)
    return table


def _parse_numbers(name: str, values: Any, expected: str) -> Array:
    try:
        kind = np.asarray(values).dtype.kind
        if kind not in "mMc":  # NumPy would turn these into floats of an unknown unit.
            return np.array(values, float, order="C")
        cause = "it holds dates, durations or complex numbers"
    except (TypeError, ValueError) as error:
        cause = "its rows differ in length" if "inhomogeneous" in str(error) else str(error)
    raise InputError(f"{name} cannot be read as plain numbers: {cause}. Give {expected}.")


def _reject_invalid(name: str, values: Array, is_invalid: Array, remedy: str) -> None:
    if is_invalid.any():
        position = tuple(np.argwhere(is_invalid)[0]) if is_invalid.ndim else ()
        value = "missing" if np.isnan(values[position]) else f"{values[position]:g}"
        raise InputError(f"{name}{''.join(f'[{index}]' for index in position)} is {value}. {remedy}.")


def _parse_matrix(name: str, values: Any, labels: Any) -> Array:
    expected = "a square matrix with one row and one column per node"
    matrix = _parse_numbers(name, _align_to_labels(values, labels), expected)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise InputError(f"{name} has the shape {matrix.shape}. Give {expected}.")
    if len(matrix) > MAX_NODES:
        raise InputError(
            f"{name} has {len(matrix)} nodes, and one route takes at most {MAX_NODES}. Split it up."
        )
    np.fill_diagonal(matrix, 0)
    _reject_invalid(
        name, matrix, ~(matrix >= 0), "Give a number of zero or more, or inf where there is no way"
    )
    return np.where(matrix > _MAX_MAGNITUDE, np.inf, matrix)


def _parse_windows(values: Any, size: int) -> tuple[Array, Array]:
    if values is None:
        return np.zeros(size), np.full(size, np.inf)
    if {"earliest", "latest"} <= set(getattr(values, "columns", ())):
        values = values[["earliest", "latest"]]
    expected = f"one (earliest, latest) pair for each of the {size} nodes, node 0 included"
    windows = _parse_numbers("windows", values, expected)
    if windows.shape != (size, 2):
        raise InputError(f"windows has the shape {windows.shape}. Give {expected}.")
    earliest, latest = np.where(np.isnan(windows), [-np.inf, np.inf], windows).T
    if (
        invalid := np.flatnonzero(
            (earliest > latest) | (earliest > _MAX_MAGNITUDE) | (latest < -_MAX_MAGNITUDE)
        )
    ).size:
        window = f"({earliest[invalid[0]]:g}, {latest[invalid[0]]:g})"
        raise InputError(f"windows[{invalid[0]}] is {window}, which holds no time. Give (earliest, latest).")
    earliest[0] = earliest[0] if earliest[0] > -_MAX_MAGNITUDE else 0
    return earliest, latest


def _check_range(name: str, values: Array, signed: bool, blank: float | None) -> Array:
    values = values if blank is None else np.where(np.isnan(values), blank, values)
    is_valid = (values >= (-_MAX_MAGNITUDE if signed else 0)) & (
        (values <= _MAX_MAGNITUDE) | (blank == np.inf)
    )
    _reject_invalid(name, values, ~is_valid, "Give a finite number" + ("" if signed else " of zero or more"))
    return values


def _parse_node_values(
    name: str, values: Any, size: int, signed: bool = False, blank: float | None = None
) -> Array:
    """Return `values` as `size` numbers, with `blank` for None and NaN. A scalar does not apply to node 0."""
    expected = f"one number, or one for each of the {size} nodes, node 0 included"
    numbers = _parse_numbers(name, values, expected)
    if numbers.shape not in ((), (size,)):
        raise InputError(f"{name} has the shape {numbers.shape}. Give {expected}.")
    numbers = np.full(size, _check_range(name, numbers, signed, blank))
    if np.ndim(values) == 0 and name != "late_weight":
        numbers[0] = blank or 0
    return numbers


def _parse_scalar(name: str, value: Any, blank: float | None = None) -> float:
    number = _parse_numbers(name, value, "one number")
    if number.ndim:
        raise InputError(f"{name} has the shape {number.shape}. Give one number.")
    return float(_check_range(name, number, False, blank))


def _parse_pairs(values: Any, size: int) -> Array:
    """Return the pickup of each of `size` nodes, or NONE, from the pairs in `values`."""
    after = np.full(size, NONE)
    expected = "a list of (pickup, drop-off) pairs of node numbers"
    pairs = _parse_numbers("pairs", () if values is None else values, expected)
    if not pairs.size:
        return after
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise InputError(f"pairs has the shape {pairs.shape}. Give {expected}.")
    _reject_invalid(
        "pairs", pairs, ~np.isin(pairs, np.arange(size)), f"Give a node number from 0 to {size - 1}"
    )
    for index, (pickup, dropoff) in enumerate(pairs.astype(int).tolist()):
        description = f"pairs[{index}] is ({pickup}, {dropoff})"
        ancestor = pickup
        if dropoff == 0:
            raise InputError(
                f"{description}, but node 0 is the start. Leave the pair out: its goods stay aboard."
            )
        if after[dropoff] not in (NONE, pickup):
            raise InputError(
                f"{description}, but node {dropoff} already follows node {after[dropoff]}. "
                "Give each drop-off one pickup, repeating its node if need be."
            )
        while ancestor not in (NONE, dropoff):
            ancestor = after[ancestor]
        if ancestor == dropoff:
            raise InputError(
                f"{description}, which puts node {dropoff} before itself. Give the pickup first."
            )
        after[dropoff] = pickup
    return after
