"""The keys that a tuning study varies, each with a finite list of levels."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from dispatchlab.runtime.cache import Array
from dispatchlab.runtime.errors import InputError
from dispatchlab.scenarios.scenario_file import ScenarioFile, look_up_value
from dispatchlab.scenarios.schema import Scenario
from dispatchlab.scenarios.value_ranges import parse_magnitude, parse_range

type Point = tuple[int, ...]  # The index of a level for each dimension.

# A load dimension takes any number, but seats, wheelchair spaces and orders are counted.
_COUNTED_CAPACITY = re.compile(r"(rides|meals)\.fleet\.(.+\.)?capacity\.[^.]+")
_UNORDERED_DISTANCE = 0.5**0.5  # Of a one-hot code, so that two choices are as far apart as a range's ends.


class Dimension(NamedTuple):
    """A dotted scenario key and the values that it may take, which ascend if `is_ordered`."""

    key: str
    levels: Sequence[Any]
    is_ordered: bool

    def find_level(self, value: object) -> int | None:
        """Return the index of the level that is nearest to `value`, or None if it is outside the levels."""
        if not self.is_ordered:
            name = value.get("name") if isinstance(value, Mapping) else value
            matches = (isinstance(level, str | bool) and level == name for level in self.levels)
            return next((index for index, is_match in enumerate(matches) if is_match), None)
        numbers = np.array([_get_number(level) for level in self.levels])
        number = _get_number(value)
        return int(np.searchsorted(numbers, number)) if numbers[0] <= number <= numbers[-1] else None

    def list_probe_indices(self) -> list[int]:
        """Return the indices of the levels to validate: a range's ends and middle, or every choice."""
        count = len(self.levels)
        return sorted({0, count // 2, count - 1}) if self.is_ordered else list(range(count))


def _get_number(value: object) -> float:
    return magnitude.number if (magnitude := parse_magnitude(value)) else math.nan


class SearchSpace(NamedTuple):
    """All combinations of the levels of `dimensions`."""

    dimensions: tuple[Dimension, ...]

    @property
    def level_counts(self) -> Array:
        return np.array([len(dimension.levels) for dimension in self.dimensions])

    @property
    def point_count(self) -> int:
        return math.prod(self.level_counts.tolist())

    def iterate_points(self) -> Iterator[Point]:
        """Yield every point."""
        return product(*map(range, self.level_counts))

    def get_values(self, point: Point) -> dict[str, Any]:
        """Return the overrides of `point`, by dotted key."""
        return {each.key: each.levels[index] for each, index in zip(self.dimensions, point, strict=True)}

    def get_point_at(self, position: float) -> Point:
        """Return the point that is at `position`, from 0 to 1, in each dimension."""
        return tuple(round(position * (len(dimension.levels) - 1)) for dimension in self.dimensions)

    def encode_points(self, points: Sequence[Point] | Array) -> Array:
        """Return a row of coordinates from 0 to 1 for each of `points`. An unordered key is one-hot."""
        columns = [
            indices[:, None] / max(len(dimension.levels) - 1, 1)
            if dimension.is_ordered
            else _UNORDERED_DISTANCE * np.eye(len(dimension.levels))[indices]
            for dimension, indices in zip(self.dimensions, np.asarray(points).T, strict=True)
        ]
        return np.hstack(columns)

    def sample_points(self, centre: Point, count: int, generator: np.random.Generator) -> Array:
        """Return up to `count` distinct points from `generator`, at all distances from `centre`."""
        counts = self.level_counts
        shape = count, len(counts)
        radii = np.geomspace(0.005, 1, count)[:, None]
        steps = generator.normal(size=shape) * np.maximum(radii * counts, 0.7)
        moved = np.rint(centre + steps).clip(0, counts - 1).astype(int)
        redrawn = np.where(generator.random(shape) < 0.3, generator.integers(counts, size=shape), centre)
        is_ordered = [dimension.is_ordered for dimension in self.dimensions]
        return np.unique(np.where(is_ordered, moved, redrawn), axis=0)


def build_search_space(file: ScenarioFile, vary: Mapping[str, Sequence[Any]]) -> SearchSpace:
    """Return the space of the ranges and lists in `vary`. A key's type in `file` says if it is whole."""
    # A section is replaced before the keys within it.
    keys = sorted(vary, key=lambda key: sum(key.startswith(f"{other}.") for other in vary))
    whole_space = SearchSpace(tuple(_build_dimension(key, vary[key], False) for key in keys))
    dumps = [scenario.model_dump() for scenario in validate_probes(file, whole_space).values()]
    dumps.append(file.validate().model_dump())
    return SearchSpace(
        tuple(
            _build_dimension(
                key,
                vary[key],
                not _COUNTED_CAPACITY.fullmatch(key)
                and any(isinstance(look_up_value(dump, key), float) for dump in dumps),
            )
            for key in keys
        )
    )


def _build_dimension(key: str, values: Sequence[Any], allows_fractions: bool) -> Dimension:
    if value_range := parse_range(values):
        return Dimension(key, value_range.list_levels(allows_fractions), True)
    if key == "seed" or any(math.isnan(_get_number(value)) for value in values):  # Near seeds are unrelated.
        return Dimension(key, values, False)
    by_number = {_get_number(value): value for value in values}
    return Dimension(key, [by_number[number] for number in sorted(by_number)], True)


def validate_point(file: ScenarioFile, space: SearchSpace, point: Point) -> Scenario:
    """Return the scenario of `file` at `point` of `space`, or raise InputError."""
    return file.apply_overrides(space.get_values(point), f"{file.source_name} with study.vary").validate()


def validate_probes(file: ScenarioFile, space: SearchSpace) -> dict[Point, Scenario]:
    """Return the valid scenarios of `file` on lines through the ends and the middle of `space`.

    Raises InputError if a choice, or the end of a range, is invalid with whatever values the other keys have.
    """
    centres = [space.get_point_at(position) for position in (0, 0.5, 1)]
    scenarios: dict[Point, Scenario] = {}
    errors: dict[Point, InputError] = {}
    lines = [
        [(*centre[:axis], index, *centre[axis + 1 :]) for centre in centres]
        for axis, dimension in enumerate(space.dimensions)
        for index in dimension.list_probe_indices()
    ]
    for point in dict.fromkeys(point for line in lines for point in line):
        try:
            scenarios[point] = validate_point(file, space, point)
        except InputError as error:
            errors[point] = error
    for line in lines:
        if all(point in errors for point in line):
            raise errors[line[1]]
    return scenarios
