"""Kernel specialisation, and the sharing of compilation between processes."""

from typing import NamedTuple

import numba
import numpy as np
import pytest

from dispatchlab.runtime.cache import make_read_only
from dispatchlab.runtime.compiled import infer_type, kernel, observe_compilation, specialise_kernel


@pytest.fixture(autouse=True)
def use_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DISPATCHLAB_CACHE", str(tmp_path))


def double_value(value):
    return 2 * value


class Pair(NamedTuple):
    first: object
    second: object


def test_cached_tuple_type_equals_numba_type():
    matrix = np.zeros((2, 2))
    records = (np.zeros(1, [(name, "f8")]) for name in "ab")
    for value in (0, 0.0, matrix, matrix.T, matrix[0], make_read_only(matrix), matrix.astype(int), *records):
        assert infer_type(Pair(0, Pair(value, 0))) == numba.typeof(Pair(0, Pair(value, 0)))


def test_callee_is_compiled_once_for_all_integer_arguments():
    callee = kernel(double_value)

    @kernel
    def sum_doubles(values):
        return callee(1) + callee(2) + callee(values[0])

    assert sum_doubles(np.array([2**30], np.int32)) == 6 + 2**31
    assert len(callee._callee.signatures) == 1
    assert callee(5) == 10


def test_kernel_that_is_being_compiled_elsewhere_is_loaded_on_first_call():
    compiling, waiting = kernel(double_value), kernel(double_value)
    with compiling.lock_cache_entry((numba.int64,), 0):
        entry_point = specialise_kernel(waiting, 0)
        assert not waiting.signatures
    assert (compiling(3), entry_point(4), len(waiting.stats.cache_hits)) == (6, 8, 1)


def test_only_cache_miss_is_observed():
    misses = []
    with observe_compilation(lambda: misses.append("miss")):
        assert (kernel(double_value)(1), kernel(double_value)(2)) == (2, 4)
    kernel(double_value)(0.5)
    assert misses == ["miss"]
