"""Mutual information between a rider's destination and the time, the origin and the day type."""

from itertools import combinations

import numpy as np
import pandas as pd

from dispatchlab.predictors.destination.clock import vectors_to_hours
from dispatchlab.predictors.destination.history import SATURDAY, RiderHistory
from dispatchlab.predictors.entropy import compute_entropy_bits, encode_combinations
from dispatchlab.runtime.cache import Array

_SLOT_HOURS = 3
_SHUFFLE_COUNT = 5
_MAX_TRIPS = 100_000


def rank_features(history: RiderHistory) -> pd.DataFrame:
    """Return each feature and combination of features in `history`, by descending mutual information."""
    # Riders are sorted by hash, so the sample is unbiased.
    trip_count = min(len(history.to_place), _MAX_TRIPS)
    rider = np.searchsorted(history.first_trip, np.arange(trip_count), side="right")
    features = {
        "origin": history.from_place[:trip_count],
        "time of day": vectors_to_hours(history.hand[:trip_count]) // _SLOT_HOURS,
        "day type": history.weekday[:trip_count] >= SATURDAY,
    }
    rows = [
        (
            " + ".join(names),
            *compute_mutual_information(
                encode_combinations(*map(features.__getitem__, names)), history.to_place[:trip_count], rider
            ),
        )
        for size in range(1, len(features) + 1)
        for names in combinations(features, size)
    ]
    table = pd.DataFrame(rows, columns=["feature", "raw_bits", "chance_bits"])
    table["bits"] = table["raw_bits"] - table["chance_bits"]
    return table.sort_values("bits", ascending=False, kind="stable", ignore_index=True)


def compute_mutual_information(feature: Array, destination: Array, rider: Array) -> tuple[float, float]:
    """Return the mutual information of `feature` and `destination` given `rider`, and its bias, in bits.

    With few trips, any feature of high cardinality appears informative. Shuffling each rider's destinations
    preserves that bias and removes the true dependence.
    """
    order = np.argsort(rider, kind="stable")
    condition = encode_combinations(rider, feature)[order]
    rider = rider[order]
    destination = destination[order]
    marginal_entropy = (
        compute_entropy_bits(condition)
        + compute_entropy_bits(rider, destination)
        - compute_entropy_bits(rider)
    )
    rng = np.random.default_rng(0)
    shuffled = (destination[np.lexsort((rng.random(len(rider)), rider))] for _ in range(_SHUFFLE_COUNT))
    shuffled_entropy = float(
        np.mean([compute_entropy_bits(condition, permutation) for permutation in shuffled])
    )
    return marginal_entropy - compute_entropy_bits(
        condition, destination
    ), marginal_entropy - shuffled_entropy
