"""Conversion between elapsed simulation time and local clock time, which differ after a clock change."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dispatchlab.runtime.cache import Array


class LocalClock(NamedTuple):
    """A clock whose offset from elapsed time is `offsets_s[i]` until the elapsed time `changes_s[i]`.

    Clock time counts from 00:00 on the first day, and every day has 86,400 clock seconds. `offsets_s` has
    one more item than `changes_s`: the offset after the last change.
    """

    changes_s: Sequence[float] = ()
    offsets_s: Sequence[float] = (0.0,)

    def to_clock_s(self, elapsed_s: ArrayLike) -> Array:
        """Return the clock time at each `elapsed_s`."""
        period_index = np.searchsorted(self.changes_s, elapsed_s, "right")
        return np.asarray(np.add(elapsed_s, np.take(self.offsets_s, period_index)))

    def to_elapsed_s(self, clock_s: ArrayLike) -> Array:
        """Return the first elapsed time at which the clock shows `clock_s` or later."""
        period_ends_s = np.add(self.changes_s, self.offsets_s[:-1])
        period_index = np.searchsorted(period_ends_s, clock_s, "right")
        period_start_s = np.take([-np.inf, *self.changes_s], period_index)
        return np.asarray(
            np.maximum(np.subtract(clock_s, np.take(self.offsets_s, period_index)), period_start_s)
        )
