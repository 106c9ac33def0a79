"""The combinations of a sweep that are shown to be worth their cost."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from dispatchlab.studies.day_variation import VariantSamples
from dispatchlab.studies.plans import get_metric_direction
from dispatchlab.studies.statistics import correct_confidence


class Frontier(NamedTuple):
    """The `names` by ascending cost. If `is_tied`, no other combination is shown to beat the first."""

    names: list[str]
    is_tied: bool = False


def find_frontier(
    samples: Mapping[str, VariantSamples], cost: str, service: str, confidence: float
) -> Frontier:
    """Return the frontier of `samples` on the metrics `cost` and `service`.

    Each member is shown to cost more and to serve better than the one before. The means choose which pairs
    are compared, so the paired intervals are corrected to hold at `confidence` for all pairs at once.
    """
    means = {
        name: (
            variant.estimate_metric(cost, 0).mean,
            -get_metric_direction(service) * variant.estimate_metric(service, 0).mean,
        )
        for name, variant in samples.items()
    }
    names = [name for name in samples if math.isfinite(sum(means[name]))]
    pair_confidence = correct_confidence(confidence, len(names) * (len(names) - 1))  # Two metrics a pair.

    def is_better(name: str, other_name: str, metric: str) -> bool:
        difference = samples[name].estimate_difference(samples[other_name], metric, pair_confidence)
        return difference.sign == get_metric_direction(metric)

    improving: list[str] = []
    for name in sorted(names, key=means.__getitem__):
        if not improving or is_better(name, improving[-1], service):
            improving.append(name)
    frontier = improving[-1:]
    for name in reversed(improving[:-1]):
        if is_better(name, frontier[0], cost):
            frontier.insert(0, name)
    if len(frontier) == 1 < len(names) and not any(
        is_better(frontier[0], names[0], each) for each in (cost, service)
    ):
        return Frontier(names[:1], is_tied=True)
    return Frontier(frontier)
