"""Cells: compact groups of nodes, which limit a proximity search to the nearest nodes."""

from functools import cache
from typing import NamedTuple

import numpy as np

from dispatchlab.roads.geometry import split_evenly
from dispatchlab.runtime.cache import Array, make_read_only

CELL_DEPTH = 10


class Cells(NamedTuple):
    """Each node's cell, and lower bounds on the base time between cells."""

    of_node: Array
    nearest: Array  # [cell, rank]: all cells, in order of the minimum base time from each to this one.
    bound_s: Array  # [cell, rank]: no drive from that cell to this one has a shorter base time.


@cache
def compute_cell_starts(node_count: int) -> Array:
    """Return each cell's first node, followed by `node_count`.

    Nodes are in spatial order, so a cell is a contiguous range.
    """
    return make_read_only(split_evenly(node_count, 2**CELL_DEPTH))


def rank_cells(node_count: int, min_time_s: Array) -> Cells:
    """Return the cells of `node_count` nodes, given the minimum base times `min_time_s[to, from]`."""
    nearest = np.argsort(min_time_s, axis=1, kind="stable")
    bound_s = round_bounds_down(np.take_along_axis(min_time_s, nearest, axis=1))
    of_node = np.repeat(np.arange(len(min_time_s)), np.diff(split_evenly(node_count, len(min_time_s))))
    return Cells(make_read_only(of_node.astype("i4")), make_read_only(nearest.astype("i2")), bound_s)


def round_bounds_down(bound_s: Array) -> Array:
    """Return `bound_s` in single precision, rounded down so that it stays a lower bound."""
    return make_read_only((np.floor(bound_s * 16) / 16).astype("f4"))
