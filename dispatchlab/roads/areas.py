"""Areas of about equal demand, by which results are broken down."""

from string import ascii_uppercase
from typing import NamedTuple, Self

import numpy as np

from dispatchlab.roads.geometry import compute_spatial_order, convert_to_cartesian, split_evenly
from dispatchlab.roads.snapping import BoxTree
from dispatchlab.runtime.cache import Array

_MIN_JOBS_PER_AREA = 100
_MAX_SAMPLED_JOBS = 50_000
_MAX_DEPTH = 4  # At most 2 ** 4 areas.


class DemandAreas(NamedTuple):
    """Area centres. A point belongs to the area with the nearest centre, on any variant's map."""

    lon: Array
    lat: Array

    @classmethod
    def from_origins(cls, lon: Array, lat: Array) -> Self:
        """Return areas for the jobs that start at `lon` and `lat`, ordered from north to south."""
        depth = min(_MAX_DEPTH, max(len(lon) // _MIN_JOBS_PER_AREA, 1).bit_length() - 1)
        lon, lat = (axis[:: 1 + len(axis) // _MAX_SAMPLED_JOBS] for axis in (lon, lat))
        parts = np.split(
            compute_spatial_order(convert_to_cartesian(lon, lat), depth),
            split_evenly(len(lon), 2**depth)[1:-1],
        )
        centres = sorted({(np.median(lat[part]), np.median(lon[part])) for part in parts}, reverse=True)
        return cls(*np.array(centres).T[::-1])

    @property
    def names(self) -> list[str]:
        """Each area's letter."""
        return list(ascii_uppercase[: len(self.lon)])

    def find_areas(self, points: Array) -> Array:
        """Return the area index of each of the Cartesian `points`."""
        return (
            BoxTree(convert_to_cartesian(self.lon, self.lat)).find_nearest(points, np.inf, 0).astype(np.int8)
        )
