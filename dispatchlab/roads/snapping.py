"""The nearest node to a point, from a tree of bounding boxes over the nodes' spatial order.

SciPy's k-d tree would do, but importing it takes as long as simulating an hour of a large city.
"""

import numpy as np

from dispatchlab.roads.cells import CELL_DEPTH
from dispatchlab.roads.distance_kernels import compute_squared_distance_m2
from dispatchlab.roads.geometry import split_evenly
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel

_ROOT = 1


class BoxTree:
    """Boxes around the Cartesian `points`. Box b has the children 2b and 2b + 1, and a leaf is a cell."""

    def __init__(self, points: Array) -> None:
        self._points = points
        self._starts = split_evenly(len(points), 2 ** min(CELL_DEPTH, len(points).bit_length() - 1))
        # A box is its lowest corner and its negated highest corner, so that one minimum merges two boxes.
        levels = [np.minimum.reduceat(np.hstack([points, -points]), self._starts[:-1])]
        while len(levels[0]) > 1:
            levels.insert(0, np.minimum(levels[0][::2], levels[0][1::2]))
        self._boxes = np.concatenate([levels[0], *levels])

    def find_nearest(self, queries: Array, max_distance_m: float, default: int) -> Array:
        """Return the index of the point nearest each of `queries`, or `default` beyond `max_distance_m`."""
        nearest = np.full(len(queries), default, np.int32)
        tree = self._points, self._starts, self._boxes
        _fill_nearest(*tree, queries, float(max_distance_m), np.empty(CELL_DEPTH + 1, np.int64), nearest)
        return nearest


@inline_kernel
def _compute_box_distance_m2(boxes: Array, box: int, queries: Array, row: int) -> float:
    total_m2 = 0.0
    for axis in range(3):
        gap_m = max(0.0, boxes[box, axis] - queries[row, axis], boxes[box, 3 + axis] + queries[row, axis])
        total_m2 += gap_m * gap_m
    return total_m2


@kernel
def _fill_nearest(
    points: Array,
    starts: Array,
    boxes: Array,
    queries: Array,
    max_distance_m: float,
    stack: Array,
    nearest: Array,
) -> None:
    first_leaf = len(boxes) // 2
    for row in range(len(queries)):
        min_m2 = max_distance_m * max_distance_m
        stack[0] = _ROOT
        stack_size = 1
        while stack_size:
            stack_size -= 1
            box = stack[stack_size]
            if _compute_box_distance_m2(boxes, box, queries, row) >= min_m2:
                continue
            while box < first_leaf:  # Descend to the nearer child, and visit the other one later.
                left_m2 = _compute_box_distance_m2(boxes, 2 * box, queries, row)
                right_m2 = _compute_box_distance_m2(boxes, 2 * box + 1, queries, row)
                box = 2 * box + (right_m2 < left_m2)
                stack[stack_size] = box ^ 1
                stack_size += max(left_m2, right_m2) < min_m2
            for index in range(starts[box - first_leaf], starts[box - first_leaf + 1]):
                distance_m2 = compute_squared_distance_m2(points, index, queries, row)
                if distance_m2 < min_m2:
                    min_m2 = distance_m2
                    nearest[row] = index
