"""Encoding of a column as categories, as binned numbers, or as an identifier that the tree ignores."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from dispatchlab.predictors.entropy import compute_entropy_bits
from dispatchlab.predictors.id3.values import (
    BLANK,
    convert_to_numbers,
    encode_categories,
    factorize_texts,
    get_numeric_value,
    normalize_text,
)
from dispatchlab.runtime.cache import Array

LOW_CARDINALITY = 12  # Up to this many distinct numbers are categories, like ratings or months.
MAX_BINS = 255
UNSEEN = -1


@dataclass(frozen=True)
class Feature:
    """The name and encoding of one column."""

    name: str
    kind: Literal["categories", "numbers", "id"]
    values: tuple[str, ...] = ()  # Of categories.

    @cached_property
    def _value_indices(self) -> dict[str, int]:
        return {normalize_text(value): index for index, value in enumerate(self.values)}

    def encode_cells(self, cells: pd.Series) -> Array:
        """Return the number or the index in `values` of each of `cells`.

        In a numeric categorical column, an unseen number gets the index of the nearest value.
        """
        if self.kind == "numbers":
            return convert_to_numbers(cells)
        indices, texts = factorize_texts(cells)
        return np.array([self._find_index(normalize_text(text)) for text in texts])[indices]

    @cached_property
    def _numeric_indices(self) -> dict[float, int]:
        """Value indices by number. Empty if a value is not numeric or there are over LOW_CARDINALITY."""
        index_by_number = {
            get_numeric_value(key): index for key, index in self._value_indices.items() if key != BLANK
        }
        return (
            index_by_number
            if len(index_by_number) <= LOW_CARDINALITY and np.inf not in index_by_number
            else {}
        )

    def _find_index(self, key: str) -> int:
        if (
            key in self._value_indices
            or not self._numeric_indices
            or (number := get_numeric_value(key)) == np.inf
        ):
            return self._value_indices.get(key, UNSEEN)
        return self._numeric_indices[
            min(self._numeric_indices, key=lambda known_number: abs(known_number - number))
        ]


class EncodedColumn(NamedTuple):
    """A training column with its integer codes."""

    feature: Feature
    values: Array  # As `Feature.encode_cells` returns them.
    codes: Array  # A category index, or a bin index from 1 with 0 for a missing number.
    edges: Array  # Bin b holds the numbers up to edges[b - 1].


def encode_column(name: str, cells: pd.Series, labels: Array) -> EncodedColumn:
    """Infer the kind of the column `name` from its `cells` and the class `labels`, and encode it."""
    cells = cells.astype("str") if cells.dtype == object else cells
    distinct_count = cells.nunique()
    if is_high_cardinality(distinct_count, len(cells)) and not isinstance(cells.dtype, pd.CategoricalDtype):
        binned = _bin_numbers(name, convert_to_numbers(cells))
        if binned and _is_mostly_numbers(cells, binned) and not _is_nominal(binned, labels):
            return binned
    if _is_identifier(distinct_count, len(cells)) and _is_identifier(
        len(encode_categories(sample := cells.head(1000))[1]), len(sample)
    ):
        zeros = np.zeros(len(cells), int)
        return EncodedColumn(Feature(name, "id"), zeros, zeros, np.empty(0))
    indices, values = encode_categories(cells)
    return EncodedColumn(Feature(name, "categories", values), indices, indices, np.empty(0))


def is_high_cardinality(distinct_count: int, row_count: int) -> bool:
    """Return True if `distinct_count` numbers in `row_count` rows are to be treated as continuous.

    The limit is lower for a short table, which cannot show more than LOW_CARDINALITY repeated values.
    """
    return distinct_count > min(LOW_CARDINALITY, max(LOW_CARDINALITY / 2, row_count / 3))


def _is_identifier(distinct_count: int, row_count: int) -> bool:
    return distinct_count > max(LOW_CARDINALITY / 2, 0.8 * row_count)


def _bin_numbers(name: str, numbers: Array) -> EncodedColumn | None:
    """Bin `numbers`: one bin per distinct value up to MAX_BINS, otherwise bins of about equal frequency."""
    sorted_numbers = np.sort(numbers[~np.isnan(numbers)])
    distinct = np.unique(sorted_numbers)
    if not is_high_cardinality(len(distinct), len(numbers)):
        return None
    upper_bounds = (
        distinct
        if len(distinct) <= MAX_BINS
        else np.unique(sorted_numbers[np.arange(MAX_BINS) * len(sorted_numbers) // MAX_BINS])
    )
    upper_bounds = upper_bounds[upper_bounds < distinct[-1]]
    edges = np.append(
        _choose_round_edges(upper_bounds, distinct[np.searchsorted(distinct, upper_bounds, "right")]),
        distinct[-1],
    )
    codes = np.where(np.isnan(numbers), 0, np.searchsorted(edges, numbers) + 1)
    return EncodedColumn(Feature(name, "numbers"), numbers, codes, edges)


def _choose_round_edges(low: Array, high: Array) -> Array:
    """Return a number with few digits in each interval [`low`, `high`), for readable rules."""
    edges = low
    middle = low / 2 + high / 2
    for digits in range(15, -1, -1):
        rounded = np.array([round(number, digits) for number in middle.tolist()])
        edges = np.where((low <= rounded) & (rounded < high), rounded, edges)
    return np.where((high - low == 1) & (low % 1 == 0), low, edges)


def _is_mostly_numbers(cells: pd.Series, binned: EncodedColumn) -> bool:
    """Return True if the non-numeric `cells` are rare, or have few distinct values such as `unknown`."""
    non_numeric = cells[binned.codes == 0].astype("str")
    return bool(non_numeric.nunique() <= LOW_CARDINALITY / 4 or len(non_numeric) < 0.1 * len(cells))


def _is_nominal(binned: EncodedColumn, labels: Array) -> bool:
    """Return True if the integers in `binned` predict `labels` far better as categories, like postcodes."""
    if (binned.values % 1 > 0).any():
        return False

    ordinal_codes = binned.codes * LOW_CARDINALITY // (len(binned.edges) + 1)
    return _compute_penalised_gain(binned.values, labels) > max(
        2 * _compute_penalised_gain(ordinal_codes, labels), LOW_CARDINALITY
    )


def _compute_penalised_gain(codes: Array, labels: Array) -> float:
    """Return the information gain of `codes` on `labels` in nats, less one per parameter (Akaike)."""
    gain_bits = (
        compute_entropy_bits(codes) + compute_entropy_bits(labels) - compute_entropy_bits(codes, labels)
    )
    parameter_count = (len(pd.unique(codes)) - 1) * labels.max()
    return float(gain_bits * np.log(2) * len(labels) - parameter_count)
