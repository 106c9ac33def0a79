"""Customer timeouts and cancellations, common to all services."""

import math

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import Duration, Limit, Settings, Share
from dispatchlab.sim.inputs import Cutoff
from dispatchlab.sim.random_streams import RandomStreams
from dispatchlab.sim.records import CANCELLED


class CancellationSettings(Settings):
    patience: Limit = math.inf
    cancel_share: Share = 0
    cancel_within: Duration = 180

    def draw_cutoffs(
        self, keys: Array, jobs: Array, streams: RandomStreams, until_pickup: bool
    ) -> tuple[Cutoff, ...]:
        """Draw the timeout and the cancellation time of each of `jobs` from `streams`, keyed by `keys`.

        The timeout applies until a vehicle is assigned or, with `until_pickup`, until the job is picked up.
        """
        start_s = jobs["open_s" if until_pickup else "ready_s"]
        timeout_at_s = start_s + self.patience * streams.exponential("patience", keys)
        is_cancelled = streams.uniform("cancels", keys) < self.cancel_share
        cancel_at_s = jobs["open_s"] + self.cancel_within * streams.uniform("cancels after", keys)
        return (
            Cutoff(timeout_at_s, CANCELLED, "ran out of patience", even_if_assigned=until_pickup),
            Cutoff(
                np.where(is_cancelled, cancel_at_s, np.inf),
                CANCELLED,
                "changed their mind",
                even_if_assigned=True,
            ),
        )
