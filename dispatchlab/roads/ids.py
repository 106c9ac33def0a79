"""User-supplied ids, preserved exactly."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from dispatchlab.runtime.cache import Array


def compact_ids(ids: Sequence[str] | Array) -> Array:
    """Return `ids` as integers if that is lossless, and otherwise, as for `007`, as text."""
    text = np.asarray(ids, dtype=str)
    with suppress(ValueError, OverflowError):
        numbers = text.astype(np.int64)
        if (numbers.astype(str) == text).all():
            return numbers
    return text
