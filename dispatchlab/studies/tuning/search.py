"""The search for the point with the lowest mean loss whose mean violations are all below zero.

Optuna explores on one replication. Gaussian-process models then propose points near the best, while close
contenders get more replications. All points share the same replications.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import cycle, islice, zip_longest
from typing import Any, NamedTuple, Protocol

import numpy as np
lazy from scipy.special import ndtr

from dispatchlab.runtime.cache import Array
from dispatchlab.studies.parameter_search import minimise_loss
from dispatchlab.studies.tuning.space import Point, SearchSpace
from dispatchlab.studies.tuning.surrogate import Compression, Observations, Surrogate

# Far above the replications of other studies, so that `compare` can check a winner independently.
FIRST_REPLICATION = 100_000
MIN_GAIN_SHARE = 0.01  # Of the loss. A smaller gain is worth no extra simulations.

_MAX_ENUMERATED_POINTS = 20
_CANDIDATE_COUNT = 3000
# For each proposal of a round, in standard errors. A negative value gives a point to fall back on.
_OPTIMISM = (0.0, 1.0, -1.0, 2.0)
_MAX_ROUNDS = 12
_REFERENCE_ROUND = 2  # In it the leader runs every replication, which shows how each differs from the mean.
_EXPLORATION_SHARE = 0.27  # Of the most trials.
_USUAL_SHARE = 0.65  # The rest are for a leader that still improves, or that fails its confirmation.
_MIN_BISECTED_DISTANCE = 0.05  # As a share of a range.
_MIN_CHANCE = 0.15  # Of beating the leader, for a point to be a contender.
_MIN_FEASIBLE_CHANCE = 0.001
_RACE_BUDGET = 1.5  # Of one selection, in multiples of the full number of replications.
_UNDEFINED_SCORE = 50.0  # Compressed. It is far worse than any real score.
_INFEASIBLE_LOSS = 1e100  # Optuna's sampler uses only the order of losses.


class Evaluator(Protocol):
    """Scores points. The scores are a loss, then each constraint's violation, which is negative if met."""

    def is_valid(self, point: Point) -> bool:
        """Return True if `point` can be simulated."""

    def simulate(self, runs: Sequence[tuple[Point, int]]) -> Array:
        """Return the scores of each (point, replication) of `runs`."""

    def compute_half_widths(self, point: Point, replications: Sequence[int]) -> Array:
        """Return each constraint's half-width in a confirmation of `point`, judged from `replications`."""


class _Forecast(NamedTuple):
    """The compressed scores of some points, as [point, score]."""

    means: Array
    errors: Array
    limits: Array  # The highest violation that leaves the safety margin, as [point, constraint].

    def rank_points(self, optimism: float = 0.0) -> Array:
        """Return the points' indices, best first, with each score lowered by `optimism` standard errors."""
        scores = self.means - optimism * self.errors
        return np.lexsort((scores[:, 0], (scores[:, 1:] - self.limits).clip(0).sum(axis=1)))

    def compute_feasible_chances(self) -> Array:
        """Return the probability that each point is within its limits."""
        return np.asarray(ndtr((self.limits - self.means[:, 1:]) / self.errors[:, 1:]).prod(axis=1))


def choose_trial_count(space: SearchSpace) -> int:
    """Return the most points of `space` to try by default."""
    return min(15 + 15 * len(space.dimensions), max(2 * _MAX_ENUMERATED_POINTS, space.point_count // 2))


class TuningSearch:
    """Searches `space` with `evaluator`, from `seed`.

    It tries at most `max_trial_count` points, each on at most `replication_count` replications.
    """

    def __init__(
        self,
        space: SearchSpace,
        evaluator: Evaluator,
        max_trial_count: int,
        replication_count: int,
        seed: int,
    ) -> None:
        self.space = space
        self.scores: dict[Point, dict[int, Array]] = {}  # By point, in the order tried, and by replication.
        self._evaluator = evaluator
        self._max_trial_count = max_trial_count
        self._replication_count = replication_count
        self._seed = seed
        self._generator = np.random.default_rng(seed)
        self._compressions: list[Compression] = []
        self._surrogates: list[Surrogate] = []
        self._is_fitted = False  # Whether those have seen every score.
        self._reference: Point = ()  # The latest leader with several replications.

    def explore_space(self, start: Point) -> None:
        """Try points all over the space on one replication, beginning with `start`."""
        if self.space.point_count <= min(self._max_trial_count, _MAX_ENUMERATED_POINTS):
            self._compute_first_losses(list(self.space.iterate_points()))
        else:
            self._sample_space(start, math.ceil(self._max_trial_count * _EXPLORATION_SHARE))

    def refine_leader(self) -> None:
        """Try points near the best of `explore_space`, until enough are tried and it stops improving."""
        points = list(self.scores)
        first_scores = np.array([self.scores[point][FIRST_REPLICATION] for point in points])
        order = np.argsort(self._compute_first_losses(points), kind="stable")
        self._reference = points[order[0]]
        centres = [float(np.nan_to_num(first_scores[order[0], 0])), *[0.0] * (first_scores.shape[1] - 1)]
        self.add_runs(self._list_next_runs(points[index] for index in order[:2]))
        sds = np.nan_to_num(np.std(list(self.scores[self._reference].values()), axis=0, ddof=1))
        self._compressions = list(map(Compression.from_values, first_scores.T, centres, sds, strict=True))
        batch_size = max(len(_OPTIMISM), math.ceil(self._max_trial_count / _MAX_ROUNDS))
        previous_loss = math.inf
        for round_index in range(_MAX_ROUNDS):
            leader, loss = self.find_leader(1.0)
            is_improving = loss + MIN_GAIN_SHARE * abs(loss) < previous_loss
            if not is_improving and len(self.scores) >= _USUAL_SHARE * self._max_trial_count:
                return
            previous_loss = loss
            proposals, is_promising = self._propose_points(batch_size, 1.0)
            if not proposals or (round_index and not is_promising):
                return
            runs = self._list_next_runs([leader]) if round_index else []
            if round_index == _REFERENCE_ROUND:
                runs = [(leader, FIRST_REPLICATION + index) for index in range(self._replication_count)]
            self.add_runs([*runs, *((point, FIRST_REPLICATION) for point in proposals)])

    def widen_margins(self, safety: float) -> None:
        """Try a few points that should have margins of `safety` half-widths."""
        self.add_runs((point, FIRST_REPLICATION) for point in self._propose_points(3, safety)[0])

    def select_point(self, safety: float) -> Point:
        """Race the contenders, and return the best whose margins are `safety` half-widths or more."""
        run_count = 0
        while True:
            contenders = self._list_contenders(safety)
            if run_count >= _RACE_BUDGET * self._replication_count:  # Only the leader may still finish.
                del contenders[1:]
            racing = [point for point in contenders if len(self.scores[point]) < self._replication_count]
            is_over_budget = run_count >= 2 * _RACE_BUDGET * self._replication_count
            is_promising = self._is_promising(self._forecast_points(list(self.scores), 0.0))
            if is_over_budget or not (racing and is_promising):
                return contenders[0]
            self.add_runs(runs := self._list_next_runs(racing[:3]))
            run_count += len(runs)

    def find_leader(self, safety: float) -> tuple[Point, float]:
        """Return the best point so far with margins of `safety` half-widths, and its estimated loss.

        The loss is infinite if no point has those margins.
        """
        points = list(self.scores)
        forecast = self._forecast_points(points, safety)
        index = forecast.rank_points()[0]
        is_feasible = (forecast.means[index, 1:] <= forecast.limits[index]).all()
        loss = float(self._compressions[0].invert(forecast.means[index, 0]))
        return points[index], loss if is_feasible else math.inf

    def add_runs(self, runs: Iterable[tuple[Point, int]]) -> None:
        """Simulate each (point, replication) of `runs` that is new, and keep its scores."""
        new_runs = [run for run in dict.fromkeys(runs) if run[1] not in self.scores.get(run[0], ())]
        if new_runs:
            for (point, replication), score in zip(new_runs, self._evaluator.simulate(new_runs), strict=True):
                self.scores.setdefault(point, {})[replication] = score
            self._is_fitted = False

    def estimate_effect(self, centre: Point, axis: int, score_index: int) -> tuple[float, bool]:
        """Return how far a score ranges along the dimension `axis` through `centre`, and if that is shown.

        `score_index` is 0 for the loss.
        """
        dimension = self.space.dimensions[axis]
        level_count = len(dimension.levels)
        indices = np.linspace(0, level_count - 1, 21 if dimension.is_ordered else level_count).round()
        line = [(*centre[:axis], int(index), *centre[axis + 1 :]) for index in indices]
        surrogate = self._fit_surrogates()[score_index]
        extremes, is_shown = surrogate.predict_extremes(self.space.encode_points(line))
        return float(np.ptp(self._compressions[score_index].invert(extremes))), is_shown

    def _sample_space(self, start: Point, trial_count: int) -> None:
        dimensions = self.space.dimensions

        def suggest_point(trial: Any) -> Point:
            return tuple(
                trial.suggest_int(key, 0, len(levels) - 1)
                if is_ordered
                else trial.suggest_categorical(key, list(range(len(levels))))
                for key, levels, is_ordered in dimensions
            )

        first_points = list(dict.fromkeys([start, *map(self.space.get_point_at, (1, 0, 0.5))]))[:trial_count]
        keys = [dimension.key for dimension in dimensions]
        first_parameters = [dict(zip(keys, point, strict=True)) for point in first_points]
        minimise_loss(suggest_point, self._compute_first_losses, first_parameters, trial_count, self._seed)

    def _compute_first_losses(self, points: Sequence[Point]) -> list[float]:
        """Return a loss for each of `points` on the first replication. Infeasible ones come last."""
        self.add_runs((point, FIRST_REPLICATION) for point in points if self._evaluator.is_valid(point))
        losses = []
        for point in points:
            score = self.scores[point][FIRST_REPLICATION] if point in self.scores else np.array([np.nan])
            violation = score[1:].clip(0).sum()
            loss = _INFEASIBLE_LOSS * (1 + violation) if violation else score[0]
            losses.append(float(loss) if np.isfinite(score).all() else math.inf)
        return losses

    def _list_next_runs(self, points: Iterable[Point]) -> list[tuple[Point, int]]:
        """Return the runs that take each of `points` to its next replication count: 3, 6, 12 and so on."""
        return [
            (point, FIRST_REPLICATION + index)
            for point in points
            for index in range(
                len(self.scores[point]), min(max(3, 2 * len(self.scores[point])), self._replication_count)
            )
        ]

    def _fit_surrogates(self) -> list[Surrogate]:
        if not self._is_fitted:
            by_point = self.scores.values()
            point_indices = np.repeat(np.arange(len(by_point)), list(map(len, by_point)))
            replications = [replication for scores in by_point for replication in scores]
            indices = point_indices, np.unique(replications, return_inverse=True)[1]
            columns = self._compress_scores(
                np.array([row for scores in by_point for row in scores.values()]).T
            )
            coordinates = self.space.encode_points(list(self.scores))
            self._surrogates = [
                Surrogate(coordinates, Observations(*indices, column), previous)
                for column, previous in zip_longest(columns, self._surrogates)
            ]
            self._is_fitted = True
        return self._surrogates

    def _forecast_points(self, points: Sequence[Point], safety: float) -> _Forecast:
        """Return the forecast of `points`, whose limits leave margins of `safety` half-widths."""
        surrogates = self._fit_surrogates()
        coordinates = self.space.encode_points(points)
        means, errors = np.transpose([each.predict_means(coordinates) for each in surrogates], (1, 2, 0))
        limits = np.tile(self._compute_limits(self._reference, safety), (len(points), 1))
        noise_variances = np.array([surrogate.noise_variance for surrogate in surrogates])
        for index, point in enumerate(points):
            scores = self.scores.get(point, {})
            if len(scores) >= self._replication_count:  # Its own mean needs no model, which may be wrong.
                own_means = self._compress_scores(np.mean(list(scores.values()), axis=0))
                means[index] = np.nan_to_num(own_means, nan=_UNDEFINED_SCORE)
                errors[index] = np.sqrt(noise_variances / len(scores))
                limits[index] = self._compute_limits(point, safety)
        return _Forecast(means, errors.clip(1e-9), limits)

    def _compress_scores(self, scores: Array) -> Array:
        return np.array([each.apply(score) for each, score in zip(self._compressions, scores, strict=True)])

    def _compute_limits(self, point: Point, safety: float) -> Array:
        half_widths = np.nan_to_num(self._evaluator.compute_half_widths(point, list(self.scores[point])))
        return self._compress_scores(np.append(0, -safety * half_widths))[1:]

    def _is_promising(self, forecast: _Forecast) -> bool:
        return bool(forecast.compute_feasible_chances().max() >= _MIN_FEASIBLE_CHANCE)

    def _list_contenders(self, safety: float) -> list[Point]:
        """Return the leader with margins of `safety` half-widths, and then the points that may beat it."""
        points = list(self.scores)
        forecast = self._forecast_points(points, safety)
        leader = forecast.rank_points()[0]
        if len(self.scores[points[leader]]) >= min(len(self.scores[self._reference]), 6):
            self._reference = points[leader]
        chances = forecast.compute_feasible_chances()
        losses = forecast.means[:, 0]
        errors = np.hypot(forecast.errors[:, 0], forecast.errors[leader, 0])
        if (forecast.means[leader, 1:] <= forecast.limits[leader]).all():
            chances *= ndtr((losses[leader] - losses) / errors)
        rivals = [index for index in np.argsort(-chances, kind="stable") if chances[index] >= _MIN_CHANCE]
        return [points[index] for index in dict.fromkeys([leader, *rivals])]

    def _propose_points(self, count: int, safety: float) -> tuple[list[Point], bool]:
        """Return up to `count` new points for margins of `safety`, and whether any may be feasible."""
        count = min(count, self._max_trial_count - len(self.scores))
        leader = self._list_contenders(safety)[0]
        sampled = self.space.sample_points(leader, _CANDIDATE_COUNT, self._generator)
        candidates = [*self.scores, *map(tuple, sampled.tolist())]
        forecast = self._forecast_points(candidates, safety)
        leader_loss = self.find_leader(safety)[1]
        best_losses = self._compressions[0].invert(forecast.means[:, 0] - 2 * forecast.errors[:, 0])
        is_competitive = best_losses <= leader_loss + 2 * MIN_GAIN_SHARE * abs(leader_loss)
        rankings = [
            [candidates[index] for index in forecast.rank_points(optimism) if is_competitive[index]]
            for optimism in islice(cycle(_OPTIMISM), count)
        ]
        proposals: list[Point] = []
        for ranked in (*rankings[:1], self._bisect_gap(leader, forecast), *rankings[1:]):
            untried = (point for point in ranked if point not in self.scores and point not in proposals)
            proposals += islice(filter(self._evaluator.is_valid, untried), int(len(proposals) < count))
        return proposals, self._is_promising(forecast._replace(limits=0 * forecast.limits))

    def _bisect_gap(self, leader: Point, forecast: _Forecast) -> list[Point]:
        """Return the point halfway from `leader` to the nearest tried one with a lower loss, if that is far.

        A model can misplace a boundary where a metric is flat and then steep. `forecast` starts with the
        tried points.
        """
        points = list(self.scores)
        losses = self._compressions[0].invert(forecast.means[: len(points), 0])
        loss = losses[points.index(leader)]
        coordinates = self.space.encode_points(points)
        distances = np.linalg.norm(coordinates - coordinates[points.index(leader)], axis=1)
        distances[losses > loss - MIN_GAIN_SHARE * abs(loss)] = np.inf
        if not _MIN_BISECTED_DISTANCE <= distances.min() < np.inf:
            return []
        ends = zip(self.space.dimensions, leader, points[distances.argmin()], strict=True)
        return [tuple((own + other) // 2 if each.is_ordered else own for each, own, other in ends)]
