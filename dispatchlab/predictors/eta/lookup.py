"""CompactETA inference without torch: look up each link's row, sum the rows, and apply a small MLP."""

import math
from typing import NamedTuple

import numpy as np

from dispatchlab.predictors.eta.drives import NO_DRIVES, Drives
from dispatchlab.predictors.eta.features import DRIVE_FEATURE_COUNT, RoadConditions, fill_drive_features
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.compiled import inline_kernel, kernel, specialise_kernel
from dispatchlab.runtime.pinned import pin_tuple
from dispatchlab.runtime.settings import DAY_S

SLICE_S = 300.0
SLICE_COUNT = int(DAY_S / SLICE_S)
FEATURE_LIMIT = 4.0  # In standard deviations.
MAX_CORRECTION = 3.0  # Of the logarithm of the time.


class LookupWeights(NamedTuple):
    """Network weights in single precision, with each matrix as [input, output]."""

    # [position, width]: multipliers of a link's row. The last applies to all later positions.
    positions: Array
    centre: Array  # Of the drive's features.
    spread: Array
    slices: Array  # Embeddings, each already multiplied through the first layer.
    weekdays: Array
    weathers: Array
    drivers: Array
    first_layer: Array  # Its inputs are the sum over the route, then the drive's features.
    second_layer: Array
    second_bias: Array
    third_layer: Array
    third_bias: float


class LookupPredictor:
    """Predicts seconds for drives from `weights` and the link `table` computed for `conditions`."""

    def __init__(self, weights: LookupWeights, table: Array, conditions: RoadConditions) -> None:
        scratch = np.empty((3, max(weights.first_layer.shape)), "f4")
        self._fixed_arguments = pin_tuple(weights), table, pin_tuple(conditions), scratch
        self._predict = specialise_kernel(
            _predict_etas, *self._fixed_arguments, NO_DRIVES, np.empty((0, 0), "f4"), np.empty(0)
        )

    def __call__(self, drives: Drives) -> Array:
        eta_s = np.empty(drive_count := len(drives.departures))
        self._predict(
            *self._fixed_arguments, drives, np.empty((drive_count, DRIVE_FEATURE_COUNT), "f4"), eta_s
        )
        return eta_s


@inline_kernel
def _add_row(total: Array, row: Array, factor: np.float32) -> None:
    for column in range(len(row)):
        total[column] += factor * row[column]


@inline_kernel
def _add_layer(total: Array, matrix: Array, inputs: Array, floor: float) -> None:
    """Add `inputs @ matrix` to `total` row by row, which vectorises, skipping inputs up to `floor` (ReLU)."""
    for row in range(len(matrix)):
        if inputs[row] > floor:
            _add_row(total, matrix[row], inputs[row])


@kernel
def _predict_etas(
    weights: LookupWeights,
    table: Array,
    conditions: RoadConditions,
    scratch: Array,
    drives: Drives,
    features: Array,
    eta_s: Array,
) -> None:
    fill_drive_features(conditions, drives, features, eta_s)
    inputs = scratch[0]
    first_hidden = scratch[1]
    second_hidden = scratch[2]
    width = table.shape[1]
    for row in range(len(eta_s)):
        departure = drives.departures[row]
        route = drives.routes.edges[drives.routes.start[row] : drives.routes.start[row + 1]]
        scratch.fill(0)
        for position in range(len(route)):
            link = table[route[position]]
            factors = weights.positions[min(position, len(weights.positions) - 1)]
            for column in range(width):
                inputs[column] += factors[column] * link[column]
        for column in range(DRIVE_FEATURE_COUNT):
            standardised = (features[row, column] - weights.centre[column]) / weights.spread[column]
            inputs[width + column] = min(max(standardised, -FEATURE_LIMIT), FEATURE_LIMIT)
        for embedding in (
            weights.slices[int(departure.week_s / SLICE_S) % SLICE_COUNT],
            weights.weekdays[int(departure.week_s / DAY_S) % 7],
            weights.weathers[departure.weather],
            weights.drivers[departure.driver],
        ):
            _add_row(first_hidden, embedding, np.float32(1))
        _add_layer(first_hidden, weights.first_layer, inputs, -np.inf)
        _add_layer(second_hidden, weights.second_layer, first_hidden, 0.0)
        correction = weights.third_bias
        for unit in range(len(weights.third_layer)):
            correction += weights.third_layer[unit] * max(
                second_hidden[unit] + weights.second_bias[unit], 0.0
            )
        eta_s[row] *= math.exp(min(max(correction, -MAX_CORRECTION), MAX_CORRECTION))
