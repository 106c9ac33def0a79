"""Passing a large named tuple to kernels by address.

Numba unpacks every array of a tuple on each call from Python, and copies them all on each call between
kernels. For a simulation's state, that takes longer than most kernels do. A pinned tuple is unpacked once.
Kernels read its fields by name as usual, but cannot index or unpack it.
"""

from functools import cache
from typing import Any, cast

import numpy as np
from numba.core import cgutils, types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    NativeValue,
    intrinsic,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)

from dispatchlab.runtime.cache import Array, compute_digest
from dispatchlab.runtime.compiled import infer_type, kernel, specialise_kernel
from dispatchlab.runtime.kernel_digest import list_field_names

_WORD_COUNT = 1024


class _Address(int):
    """The address of an unpacked tuple. It holds references to that memory and to the tuple's arrays."""

    numba_type: _PinnedType
    references: object


def pin_tuple[Content: tuple[Any, ...]](content: Content) -> Content:
    """Unpack the named tuple `content` once, and return its address, which only kernels can read."""
    memory = np.empty(_WORD_COUNT, np.int64)
    specialise_kernel(_unpack_tuple, content, memory)(content, memory)
    address = _Address(memory.ctypes.data)
    address.numba_type = _get_pinned_type(infer_type(content))
    address.references = (content, memory)
    return cast(Content, address)


class _PinnedType(types.Type):  # type: ignore[misc]
    def __init__(self, content: Any) -> None:
        self.content = content
        # The name is part of each function's symbol. Spelled out, it would be most of the LLVM IR.
        digest = compute_digest(content, list(list_field_names([content])))
        super().__init__(f"Pinned{content.instance_class.__name__}_{digest}")

    @property
    def key(self) -> Any:
        return self.content

    def get_field_type(self, name: str) -> Any:
        """Return the Numba type of the field `name`. A nested named tuple is pinned too."""
        field_type = self.content[self.content.fields.index(name)]
        return _get_pinned_type(field_type) if isinstance(field_type, types.BaseNamedTuple) else field_type


_get_pinned_type = cache(_PinnedType)  # Formatting its name is slow.


class _FieldResolver(AttributeTemplate):  # type: ignore[misc]
    key = _PinnedType

    def generic_resolve(self, pinned: _PinnedType, name: str) -> Any:
        return pinned.get_field_type(name) if name in pinned.content.fields else None


def _read_field(context: Any, builder: Any, pinned: _PinnedType, address: Any, name: str) -> Any:
    tuple_pointer = builder.bitcast(address, context.get_value_type(pinned.content).as_pointer())
    field = cgutils.gep_inbounds(builder, tuple_pointer, 0, pinned.content.fields.index(name))
    if isinstance(pinned.get_field_type(name), _PinnedType):
        return builder.bitcast(field, address.type)
    value = builder.load(field)
    value.set_metadata("invariant.load", builder.module.add_metadata([]))  # Allows loop hoisting.
    return value


def _define_store(_: Any, content: Any, memory: Any) -> Any:
    def generate_store(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        assert context.get_abi_sizeof(arguments[0].type) <= 8 * _WORD_COUNT
        start = context.make_array(memory)(context, builder, arguments[1]).data
        builder.store(arguments[0], builder.bitcast(start, arguments[0].type.as_pointer()))

    return types.none(content, memory), generate_store


_store_tuple = intrinsic(_define_store)
register_model(_PinnedType)(models.OpaqueModel)
infer_getattr(_FieldResolver)
lower_getattr_generic(_PinnedType)(_read_field)
typeof_impl.register(_Address)(lambda address, _: address.numba_type)
unbox(_PinnedType)(lambda _, address, call: NativeValue(call.pyapi.long_as_voidptr(address)))


@kernel
def _unpack_tuple(content: Any, memory: Array) -> None:
    _store_tuple(content, memory)
