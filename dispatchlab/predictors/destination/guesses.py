"""The result of a destination guess."""

from typing import NamedTuple

from dispatchlab.runtime.cache import Array

HIT_RADIUS_M = 500


class Guesses(NamedTuple):
    """One guess per trip. A trip without a guess has NaN values, and `shown` is False."""

    lon: Array
    lat: Array
    confidence: Array
    shown: Array
