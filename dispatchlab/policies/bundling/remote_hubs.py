"""A move to hubs that no courier is near, such as those of a second town."""

import numpy as np
lazy from scipy.spatial import KDTree

from dispatchlab.runtime.cache import Array
from dispatchlab.sim.policy_api import View
from dispatchlab.sim.records import NONE

_COVERAGE_S = 1800.0  # A courier covers the hubs within this drive.
_MIN_COURIER_SHARE = 0.5  # The uncovered share of demand must be worth this many couriers.


def plan_remote_move(view: View, hubs: Array) -> tuple[int, int] | None:
    """Return a (courier, node) move that covers an uncovered one of `hubs`, or None.

    The courier is parked, and leaves another courier within `_COVERAGE_S` of its position.
    """
    fleet = view.vehicles
    network = view.network
    is_parked = fleet["on_shift"] & (fleet["first_stop"] == NONE) & (fleet["target"] == NONE)
    on_shift = np.flatnonzero(fleet["on_shift"])
    if not len(hubs) or len(on_shift) < 2 or not is_parked.any():
        return None
    nodes = fleet["free_node"][on_shift]
    tree = KDTree(network.points[nodes])
    _, nearest = tree.query(network.points[hubs["node"]])
    uncovered = hubs[network.travel_s(nodes[nearest], hubs["node"], view.now_s) > _COVERAGE_S]
    if uncovered["share"].sum() * len(on_shift) < _MIN_COURIER_SHARE:
        return None
    target = uncovered["node"][uncovered["share"].argmax()]
    parked = np.flatnonzero(is_parked)
    parked_nodes = fleet["free_node"][parked]
    _, neighbours = tree.query(network.points[parked_nodes], 2)
    is_spare = network.travel_s(nodes[neighbours[:, 1]], parked_nodes, view.now_s) <= _COVERAGE_S
    drive_s = network.travel_s(parked_nodes, target, view.now_s) * fleet["slowness"][parked]
    is_eligible = is_spare & (view.now_s + drive_s + _COVERAGE_S < fleet["shift_end_s"][parked])
    if not is_eligible.any():
        return None
    return int(parked[is_eligible][drive_s[is_eligible].argmin()]), int(target)
