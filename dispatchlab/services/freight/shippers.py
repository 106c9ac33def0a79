"""The model of how shippers hire trucks and rate deliveries. It is hidden from policies."""

from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from dispatchlab.policies.freight.truck_history import TYPICAL_WAYBILL_COUNT, Profiles
from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.settings import HOUR_S, Amount, Count, Settings
from dispatchlab.services.freight.loads import FreightInputs, compute_part_keys
from dispatchlab.sim.random_streams import mix_keys

_TYPICAL_STARS = 4.2
_TYPICAL_LANE_TRIPS = 2
# Utility per star, per unit of log waybill count, per unit of log lane trips, for a fully homeward drive
# (which is cheaper), and per hour of driving to the pickup. A typical truck at the site has utility 0.
_FEATURE_WEIGHTS = np.array([1.0, 0.4, 0.5, 0.5, -0.5])
_LATE_PENALTY_STARS = 1.5


class Shippers(Settings):
    reads: Annotated[Count, Field(ge=1, le=10**6)] = 3
    lists: Annotated[Count, Field(ge=1, le=10**6)] = 4
    fussiness: Annotated[float, Field(ge=-100, le=100)] = 0
    variety: Annotated[Amount, Field(le=5)] = 0.5
    noise: Annotated[Amount, Field(le=100)] = 0.5


class ShipperPreferences:
    """Random utilities and ratings for the shippers and trucks of `inputs`, under `settings`."""

    def __init__(self, settings: Shippers, inputs: FreightInputs) -> None:
        self._settings = settings
        self._streams = inputs.streams
        self._keys = inputs.parts.key.copy()
        self._shippers = pd.util.hash_array(inputs.parts.shipper.astype(object))
        trucks = np.arange(len(inputs.fleet.ids))
        self.quality = _TYPICAL_STARS + 0.6 * inputs.streams.normal("quality", trucks)
        """Each truck's true service quality, in stars."""
        self._rating_noise = 0.6 * inputs.streams.normal("rating", compute_part_keys(inputs.parts))

    def compute_utility(self, trucks: Array, jobs: Array, profiles: Profiles) -> Array:
        """Return the utility of each of `trucks` to the shipper of the job at the same position in `jobs`.

        `profiles` holds the features of those pairs. A shipper hires only a truck with positive utility.
        """
        settings = self._settings
        streams = self._streams
        shippers = self._shippers[jobs]
        features = (
            profiles.mean_stars - _TYPICAL_STARS,
            np.log((1 + profiles.waybill_count) / (1 + TYPICAL_WAYBILL_COUNT)),
            np.log((1 + profiles.lane_trips) / (1 + _TYPICAL_LANE_TRIPS)),
            profiles.homeward_share,
            profiles.empty_drive_s / HOUR_S,
        )
        weight_factors = streams.draw_factors(
            "cares", mix_keys(shippers[:, None], np.arange(len(features))), settings.variety
        )
        affinity = settings.variety * streams.normal("liking", mix_keys(shippers, trucks))
        noise = settings.noise * streams.normal("whim", mix_keys(self._keys[jobs], trucks))
        feature_utility = (np.column_stack(features) * _FEATURE_WEIGHTS * weight_factors).sum(axis=1)
        return np.asarray(feature_utility + affinity + noise - settings.fussiness)

    def redraw_noise(self, job_index: int) -> None:
        """Draw new noise terms for the utility of all trucks for `job_index`."""
        self._keys[job_index] = mix_keys(self._keys[job_index], 0)[0]

    def compute_rating(self, truck_index: int, job_index: int, is_late: bool) -> int:
        """Return the 1 to 5 stars that `truck_index` gets for `job_index`, with a penalty if `is_late`."""
        score: float = (
            self.quality.item(truck_index)
            + self._rating_noise.item(job_index)
            - _LATE_PENALTY_STARS * is_late
        )
        return min(5, max(1, round(score)))
