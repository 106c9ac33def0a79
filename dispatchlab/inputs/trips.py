"""The representation of demand that is common to all services."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from dispatchlab.runtime.cache import Array


class RideDetails(NamedTuple):
    """The ride-specific columns of requests."""

    rider: Array  # Ids as text, empty where unknown.


class Trips(NamedTuple):
    """Requests, before customer behaviour is drawn for them."""

    ids: Array
    keys: Array  # The key of each request's random draws.
    origin: Array
    destination: Array
    size: Array
    requested_s: Array
    ready_s: Array

    requirements: Array = np.empty(0)  # Records, as in `demand/requirements.py`. Empty if there are none.
    details: Any = None  # Service-specific columns, as a named tuple.

    @classmethod
    def concatenate(cls, parts: Iterable[Trips]) -> Trips:
        """Return the requests of all `parts`, which have the same columns."""
        *columns, details = zip(*parts, strict=True)
        joined_details = details[0] and details[0]._make(map(np.concatenate, zip(*details, strict=True)))
        return cls._make([*map(np.concatenate, columns), joined_details])

    def take(self, rows: Array) -> Trips:
        """Return the requests that `rows` selects."""
        details = self.details and self.details._make(column[rows] for column in self.details)
        requirements = self.requirements[rows] if self.requirements.dtype.names else self.requirements
        return Trips._make([*(column[rows] for column in self[:-2]), requirements, details])
