"""Cache-aligned records, and hints to the CPU that a kernel will soon read them, so that misses overlap."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from dispatchlab.runtime.cache import Array

_CACHE_LINE_BYTES = 64


def create_padded_dtype(fields: list[tuple[str, Any]]) -> np.dtype[Any]:
    """Return a record type with `fields`, whose size is a whole number of cache lines."""
    dtype = np.dtype(fields, align=True)
    size = dtype.itemsize + -dtype.itemsize % _CACHE_LINE_BYTES
    names, formats = zip(*fields, strict=True)
    return np.dtype({"names": names, "formats": formats, "itemsize": size}, align=True)


def create_aligned_records(count: int, dtype: np.dtype[Any]) -> Array:
    """Return `count` zeroed records of `dtype`, the first of which starts a cache line."""
    memory = np.zeros(count * dtype.itemsize + _CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(count, dtype, memory, -memory.ctypes.data % _CACHE_LINE_BYTES)


def _generate_prefetch(builder: Any, pointer: Any) -> None:
    signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    read_with_high_locality = map(cgutils.int32_t, (0, 3, 1))
    builder.call(function, [builder.bitcast(pointer, cgutils.voidptr_t), *read_with_high_locality])


def _define_element_prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        start = context.make_array(array)(context, builder, arguments[0]).data
        _generate_prefetch(builder, builder.gep(start, [arguments[1]]))

    return types.none(array, types.intp), generate_code


def _generate_read(builder: Any, pointer: Any) -> None:
    builder.load_atomic(pointer, "monotonic", 1)  # LLVM would remove a plain load whose result is unused.


def _create_array_intrinsic(generate_access: Callable[[Any, Any], None]) -> Any:
    """Return an intrinsic that applies `generate_access` to each cache line of a contiguous array."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        start = builder.ptrtoint(array.data, cgutils.intp_t)
        end = builder.ptrtoint(builder.gep(array.data, [array.nitems]), cgutils.intp_t)
        step = cgutils.intp_t(_CACHE_LINE_BYTES)
        with cgutils.for_range_slice(builder, builder.and_(start, builder.neg(step)), end, step) as (line, _):
            generate_access(builder, builder.inttoptr(line, cgutils.voidptr_t))

    def define_array_access(_: Any, array: Any) -> Any:
        return types.none(array), generate_code

    return intrinsic(define_array_access)


prefetch_element = intrinsic(_define_element_prefetch)
"""Prefetches an element's first cache line, given a contiguous array and a flat index, even out of bounds."""

prefetch_array = _create_array_intrinsic(_generate_prefetch)
"""Prefetches a short contiguous array."""

preload_array = _create_array_intrinsic(_generate_read)
"""Reads a long contiguous array into the cache. The CPU would drop most of that many prefetches."""
