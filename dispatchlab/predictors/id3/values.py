"""Normalisation of cell values, so that equivalent texts are equal: Yes and yes, 5 and 5.0."""

import re
import unicodedata
from collections.abc import Collection
from decimal import Context, Decimal

import numpy as np
import pandas as pd

from dispatchlab.runtime.cache import Array

BLANK = ""
# Markers that programs write for an empty cell. NA, None and a dash are excluded, since they can be real
# categories.
BLANK_WORDS = frozenset({"nan", "null", "n/a", "#n/a"})

_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*|,[0-9]{1,2})?|\.[0-9]+)(e[+-][0-9]{1,3})?")


def normalize_text(text: str, blank_words: Collection[str] = BLANK_WORDS) -> str:
    """Return the canonical form of `text`, or BLANK if it is one of `blank_words`."""
    normalised = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(" 00:00:00")
    if _NUMBER.fullmatch(normalised):
        return str(
            Context(prec=len(normalised)).normalize(Decimal(normalised.replace(",", ".")) or Decimal())
        )
    return BLANK if normalised in blank_words else normalised


def factorize_texts(cells: pd.Series) -> tuple[Array, list[str]]:
    """Return the index of each of `cells` in a list of the distinct texts, and that list."""
    indices, distinct = pd.factorize(cells.astype("str") if cells.dtype == object else cells)
    texts = distinct.astype("str").tolist()
    if pd.api.types.is_float_dtype(cells):
        texts = [text.removesuffix(".0") for text in texts]
    return np.where(indices < 0, len(texts), indices), [*texts, BLANK]


def encode_categories(
    cells: pd.Series, blank_words: Collection[str] = BLANK_WORDS
) -> tuple[Array, tuple[str, ...]]:
    """Return the category index of each of `cells`, and the sorted category names.

    A category is named by its most frequent spelling. Texts in `blank_words` are BLANK.
    """
    indices, texts = factorize_texts(cells)
    counts = np.bincount(indices, minlength=len(texts))
    keys = [normalize_text(text, blank_words) for text in texts]
    names: dict[str, str] = {}
    for index in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
        names.setdefault(keys[index], keys[index] and " ".join(texts[index].split()))
    ranks = {key: rank for rank, key in enumerate(sorted(names, key=_get_sort_key))}
    return np.array([ranks.get(key, -1) for key in keys])[indices], tuple(names[key] for key in ranks)


def _get_sort_key(key: str) -> tuple[bool, float, str]:
    return key == BLANK, get_numeric_value(key), key


def get_numeric_value(key: str) -> float:
    """Return the number that the normalised text `key` denotes, or infinity, which sorts last."""
    return float(key) if _NUMBER.fullmatch(key.lower()) else np.inf


def convert_to_numbers(cells: pd.Series) -> Array:
    """Return `cells` as floats, with NaN for each that holds no finite number."""
    if pd.api.types.is_numeric_dtype(cells):
        numbers = cells.to_numpy(float)
    else:
        indices, texts = factorize_texts(cells)
        numbers = pd.to_numeric(np.array(texts, object), errors="coerce").astype(float)[indices]
    return np.where(np.isfinite(numbers), numbers, np.nan)
