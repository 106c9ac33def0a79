"""The time of each vehicle's next arrival, in a tournament tree whose root is the earliest.

Node n has the children 2n and 2n + 1, and the second half of the array has one leaf for each vehicle.
"""

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import kernel

ROOT = 1
_NODE = np.dtype([("time_s", "f8"), ("vehicle", "i8")])


def create_arrival_tree(vehicle_count: int) -> Array:
    """Return a tree for `vehicle_count` vehicles, none of which has an arrival."""
    leaf_count = 1 << vehicle_count.bit_length()
    tree = np.zeros(2 * leaf_count, _NODE)
    tree["time_s"] = np.inf
    tree["vehicle"][leaf_count:] = np.arange(leaf_count)
    return tree


@kernel
def set_arrival_time(tree: Array, vehicle_index: int, time_s: float) -> None:
    """Set the arrival of `vehicle_index` in `tree` to `time_s`, or infinity. Ties go to the lower index."""
    node = len(tree) // 2 + vehicle_index
    tree[node].time_s = time_s
    while node > ROOT:
        node >>= 1
        earlier_child = 2 * node + (tree[2 * node + 1].time_s < tree[2 * node].time_s)
        if (
            tree[node].time_s == tree[earlier_child].time_s
            and tree[node].vehicle == tree[earlier_child].vehicle
        ):
            return
        tree[node] = tree[earlier_child]
