"""Keyed randomness: a draw depends on (seed, replication, purpose, entity) and on nothing else."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import ndtri

from dispatchlab.runtime.cache import Array, compute_digest


def mix_keys(keys: ArrayLike, salt: ArrayLike) -> Array:
    """Combine `keys` and `salt` into 64-bit keys, by SplitMix64's finaliser (Steele, Lea and Flood, 2014)."""
    keys, salt = (np.array(part, np.uint64, ndmin=1) for part in (keys, salt))
    bits = keys + (salt + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> np.uint64(31)))


@dataclass(frozen=True)
class RandomStreams:
    """Independent random streams for `seed` and `replication`, one for each purpose."""

    seed: int
    replication: int | None = None  # None for a single run, which replays a log unchanged.

    @property
    def is_training_replication(self) -> bool:
        """Whether `replication` is negative.

        Predictors train on those replications, which no run or study uses.
        """
        return (self.replication or 0) < 0

    def derive_keys(self, purpose: str, entities: ArrayLike) -> Array:
        """Return a 64-bit key for each of the integer `entities`, in the stream of `purpose`."""
        entity_array = np.asarray(entities)
        if entity_array.dtype.kind == "f" and not np.isfinite(entity_array).all():
            raise ValueError(f"entities must be integers, not {entities!r:.80}")
        return mix_keys(int(compute_digest(self.seed, self.replication, purpose)[:16], 16), entities)

    def uniform(self, purpose: str, entities: ArrayLike) -> Array:
        """Return a draw strictly between 0 and 1 for each of `entities`, in the stream of `purpose`."""
        return ((self.derive_keys(purpose, entities) >> np.uint64(12)) + 0.5) * 2.0**-52

    def normal(self, purpose: str, entities: ArrayLike) -> Array:
        """Return a standard normal draw for each of `entities`, in the stream of `purpose`."""
        return np.asarray(ndtri(self.uniform(purpose, entities)))

    def draw_factors(self, purpose: str, entities: ArrayLike, spread: float) -> Array:
        """Return a log-normal draw with mean 1 and sigma `spread` for each of `entities`, for `purpose`."""
        return np.asarray(np.exp(spread * self.normal(purpose, entities) - spread**2 / 2))

    def exponential(self, purpose: str, entities: ArrayLike) -> Array:
        """Return an exponential draw with mean 1 for each of `entities`, in the stream of `purpose`."""
        return np.asarray(-np.log(self.uniform(purpose, entities)))

    def choice(self, purpose: str, entities: ArrayLike, weights: ArrayLike) -> Array:
        """Return an index drawn in proportion to `weights` for each of `entities`, in the stream of
        `purpose`.
        """
        cumulative = np.cumsum(weights)
        return np.asarray(np.searchsorted(cumulative, self.uniform(purpose, entities) * cumulative[-1]))
