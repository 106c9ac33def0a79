"""The search for the rule and parameters whose replays are nearest to a log, and what the log identifies.

Optuna finds the promising rules, Gauss-Newton steps refine each, and fresh draws decide between them.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.studies.calibration.local_model import LocalModel
from dispatchlab.studies.calibration.loss import PARAMETER_COST, ResidualCalculator, compute_loss
from dispatchlab.studies.calibration.space import Rule
from dispatchlab.studies.parameter_search import minimise_loss
from dispatchlab.studies.replays import ReplayTest
from dispatchlab.studies.trial_runner import TrialRunner
from dispatchlab.studies.trials import Trial

_STEP_SIZES = (0.25, 0.15, 0.1)  # Of each refinement round, as a share of a parameter's range.
_CONFIRMATION_COUNT = 4
_MAX_IDENTIFIED_ERROR = 0.12  # The standard error, as a share of the range.
_MIN_RULE_MARGIN = 6.0  # In loss, by which a rule must beat another for the log to tell them apart.


class SearchBudget(NamedTuple):
    """How many points the global search tries, and how many rules are refined."""

    trial_count: int
    finalist_count: int

    def count_simulations(self, rules: Sequence[Rule]) -> int:
        """Return about how many simulations a search of `rules` runs."""
        probe_count = 1 + max(len(rule.parameters) for rule in rules)
        per_finalist = len(_STEP_SIZES) * probe_count + 1 + _CONFIRMATION_COUNT
        finalist_count = min(self.finalist_count, len(rules))
        return len(rules) + self.trial_count + finalist_count * per_finalist + 3 * _CONFIRMATION_COUNT


class Point(NamedTuple):
    """A rule's index, and the position of each of its parameters."""

    rule_index: int
    positions: tuple[float, ...]


class SettingEstimate(NamedTuple):
    """A setting's calibrated value, whether the log identifies it, and by what."""

    value: Any
    is_identified: bool
    evidence: str


class CalibrationSearch:
    """Searches `rules` with `trial_runner`, on replays of `variant` that `test` measures.

    `build_settings` turns the values of a point, by key within the service, into those of a trial.
    """

    def __init__(
        self,
        trial_runner: TrialRunner,
        variant: str,
        test: ReplayTest,
        rules: Sequence[Rule],
        build_settings: Callable[[Mapping[str, Any]], Mapping[str, Any]],
    ) -> None:
        self._trial_runner = trial_runner
        self._variant = variant
        self._calculator = ResidualCalculator(test)
        self._rules = rules
        self._build_settings = build_settings
        self._starts = [np.array([parameter.start for parameter in rule.parameters]) for rule in rules]
        self._residuals: dict[Point, Array] = {}  # All on the same random draws.

    def find_estimates(self, budget: SearchBudget, seed: int) -> dict[str, SettingEstimate]:
        """Search within `budget` from `seed`, and return the estimate of each setting by its key."""
        first_points = [
            {"rule": index} | {parameter.key: parameter.start for parameter in rule.parameters}
            for index, rule in enumerate(self._rules)
        ]
        trial_count = len(first_points) + budget.trial_count * any(rule.parameters for rule in self._rules)
        minimise_loss(self._suggest_point, self._evaluate_points, first_points, trial_count, seed)
        worst_first = sorted(self._residuals, key=self._get_loss, reverse=True)
        best_by_rule = {point.rule_index: point for point in worst_first}
        finalists = self._refine_points(
            sorted(best_by_rule.values(), key=self._get_loss)[: budget.finalist_count]
        )

        # A step is an extrapolation, so the best point that was simulated competes too.
        best = min(self._residuals, key=self._get_loss)
        reduced = (
            _move_point(point, self._fit_model(point).reset_unneeded()) for point in (*finalists, best)
        )
        contenders = list(dict.fromkeys([*reduced, best]))
        trials = [(point, 1 + index) for point in contenders for index in range(_CONFIRMATION_COUNT)]
        confirmations = dict(zip(contenders, np.split(self._simulate(trials), len(contenders)), strict=True))
        winner = min(contenders, key=lambda point: self._compute_confirmed_loss(point, confirmations[point]))
        return self._estimate_rule(winner) | self._estimate_parameters(winner, confirmations[winner])

    def _suggest_point(self, trial: Any) -> Point:
        rule_index = trial.suggest_categorical("rule", list(range(len(self._rules))))
        parameters = self._rules[rule_index].parameters
        return Point(rule_index, tuple(trial.suggest_float(parameter.key, 0, 1) for parameter in parameters))

    def _simulate(self, replays: Sequence[tuple[Point, int]]) -> Array:
        """Return a row of residuals for each (point, replication) of `replays`."""
        trials = []
        for point, replication in replays:
            rule = self._rules[point.rule_index]
            values = dict(rule.settings)
            for parameter, position in zip(rule.parameters, point.positions, strict=True):
                values[parameter.key] = parameter.get_value(position)
            trials.append(
                Trial(self._variant, replication, settings=json.dumps(self._build_settings(values)))
            )
        outcomes = self._trial_runner.run_trials(trials)
        return np.array([self._calculator.compute_residuals(outcome.groups) for outcome in outcomes])

    def _evaluate_points(self, points: Sequence[Point]) -> list[float]:
        """Return the loss of each of `points`, and keep their residuals."""
        self._residuals |= zip(points, self._simulate([(point, 0) for point in points]), strict=True)
        return list(map(self._get_loss, points))

    def _get_offsets(self, point: Point) -> Array:
        return np.asarray(point.positions - self._starts[point.rule_index])

    def _get_loss(self, point: Point) -> float:
        return compute_loss(self._residuals[point], self._get_offsets(point))

    def _compute_confirmed_loss(self, point: Point, repeated_residuals: Array) -> float:
        offsets = self._get_offsets(point)
        return compute_loss(repeated_residuals.mean(axis=0), offsets) + PARAMETER_COST * int(
            np.count_nonzero(offsets)
        )

    def _fit_model(self, centre: Point, radius: float = _STEP_SIZES[0]) -> LocalModel:
        points = [point for point in self._residuals if point.rule_index == centre.rule_index]
        return LocalModel(
            np.array(centre.positions),
            self._starts[centre.rule_index],
            np.array([point.positions for point in points]),
            np.array([self._residuals[point] for point in points]),
            radius,
        )

    def _refine_points(self, points: list[Point]) -> list[Point]:
        for round_index, step_size in enumerate(_STEP_SIZES):
            step = step_size * (-1) ** round_index
            self._evaluate_points([probe for point in points for probe in _list_probes(point, step)])
            for index, point in enumerate(points):
                axes = list(range(len(point.positions)))
                points[index] = _move_point(
                    point, self._fit_model(point, step_size).minimise(axes, 1.5 * step_size)[1]
                )
        self._evaluate_points(points)
        return points

    def _estimate_rule(self, winner: Point) -> dict[str, SettingEstimate]:
        """Return each setting of the rule of `winner`, compared with the best point that differs in it."""
        own_rule = self._rules[winner.rule_index]
        positions = dict(
            zip((parameter.key for parameter in own_rule.parameters), winner.positions, strict=True)
        )
        # The search neglects a rule that looked worse, so the nearest rivals get the winner's parameters too.
        self._evaluate_points(
            [
                Point(index, tuple(positions.get(each.key, each.start) for each in rule.parameters))
                for index, rule in enumerate(self._rules)
                if len(rule.settings.items() - own_rule.settings.items()) <= 1
            ]
        )
        rule_losses = np.full(len(self._rules), np.inf)
        np.minimum.at(
            rule_losses,
            [point.rule_index for point in self._residuals],
            list(map(self._get_loss, self._residuals)),
        )
        own_loss = rule_losses[winner.rule_index]
        estimates = {}
        for key, value in own_rule.settings.items():
            is_rival = [rule.settings.get(key, value) != value for rule in self._rules]
            rival_loss = rule_losses[is_rival].min(initial=np.inf)
            evidence = "no other value is consistent with the log"
            if any(is_rival):
                evidence = (
                    f"searched: the loss is {own_loss:.0f}, and at best {rival_loss:.0f} with another value"
                )
            is_identified = rival_loss - own_loss >= max(_MIN_RULE_MARGIN, own_loss / 2)
            estimates[key] = SettingEstimate(value, bool(is_identified), evidence)
        return estimates

    def _estimate_parameters(self, winner: Point, repeated_residuals: Array) -> dict[str, SettingEstimate]:
        """Return the parameters of `winner`. `repeated_residuals` correct them for the search's one draw."""
        model = self._fit_model(winner)
        moved_axes = np.flatnonzero(self._get_offsets(winner)).tolist()
        positions = model.minimise(moved_axes, _STEP_SIZES[-1], repeated_residuals.mean(axis=0))[1]
        errors = model.compute_standard_errors(repeated_residuals)
        estimates = {}
        for parameter, position, error in zip(
            self._rules[winner.rule_index].parameters, positions.tolist(), errors, strict=True
        ):
            low, high = map(
                parameter.get_value, np.clip([position - 2 * error, position + 2 * error], 0, 1).tolist()
            )
            evidence = f"searched on {parameter.evidence}: {low} to {high} fit about as well"
            is_identified = bool(error <= _MAX_IDENTIFIED_ERROR)
            estimates[parameter.key] = SettingEstimate(parameter.get_value(position), is_identified, evidence)
        return estimates


def _move_point(point: Point, positions: Array) -> Point:
    return point._replace(positions=tuple(positions.tolist()))


def _list_probes(centre: Point, step: float) -> Iterator[Point]:
    """Yield `centre`, and a point `step` from it along each axis, on alternating sides where it can."""
    yield centre
    for axis, position in enumerate(centre.positions):
        step = -step
        moved = position + step if 0 <= position + step <= 1 else position - step
        yield centre._replace(positions=(*centre.positions[:axis], moved, *centre.positions[axis + 1 :]))
