"""A hash of everything that is compiled into a kernel, so that a cached kernel is never stale.

Numba checks only a function's own file for changes. It also inlines the functions, and freezes the constants,
that the function refers to. They are found here from its bytecode, so the form of an import does not matter.
"""

import inspect
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from dispatchlab.runtime.cache import compute_digest


@cache
def hash_kernel(function: FunctionType) -> str:
    """Return a hash of `function` and of each compiled function that it calls, directly or indirectly."""
    functions = [function]
    for caller in functions:  # The list grows during the loop.
        functions += [callee for callee in _inspect_function(caller)[1] if callee not in functions]
    return compute_digest([_inspect_function(each)[0] for each in functions])


def _walk_tuple_types(numba_types: Iterable[Any]) -> Iterator[Any]:
    for numba_type in numba_types:
        numba_type = getattr(numba_type, "content", numba_type)  # A pinned tuple wraps its type.
        if hasattr(numba_type, "types"):
            yield numba_type
            yield from _walk_tuple_types(numba_type.types)


def list_field_names(numba_types: Iterable[Any]) -> Iterator[tuple[str, ...]]:
    """Yield the field names of each named tuple in `numba_types`. A type's own name omits their order."""
    return (tuple(getattr(each, "fields", ())) for each in _walk_tuple_types(numba_types))


def get_extension_kernels(numba_type: Any) -> dict[str, Any]:
    """Return by name the kernels in the `KERNEL_MODULE` of the tuple type `numba_type`, if it names one."""
    tuple_class = getattr(getattr(numba_type, "content", numba_type), "instance_class", None)
    if not (module_name := getattr(tuple_class, "KERNEL_MODULE", None)):
        return {}
    members = vars(import_module(module_name))
    return {name: value for name, value in members.items() if hasattr(value, "targetoptions")}


def hash_extensions(numba_types: Iterable[Any]) -> list[str]:
    """Return a hash of each kernel that the tuples in `numba_types` supply to extension points."""
    return [
        hash_kernel(extension.py_func)
        for tuple_type in _walk_tuple_types(numba_types)
        for extension in get_extension_kernels(tuple_type).values()
    ]


@cache
def _inspect_function(function: FunctionType) -> tuple[str, list[FunctionType]]:
    """Return a hash of the code of `function` and the constants that it reads, and its compiled callees."""
    codes = list(_walk_code(function.__code__))
    names = sorted({name for code in codes for name in code.co_names})
    # eval resolves a lazy import, which a dictionary lookup does not.
    values = [eval(name, function.__globals__) for name in names if name in function.__globals__]
    values += [cell.cell_contents for cell in function.__closure__ or ()]
    values += function.__defaults__ or ()
    modules = {value for value in values if isinstance(value, ModuleType)}
    for value in values:  # The list grows during the loop.
        if isinstance(value, ModuleType) and value.__name__.startswith("dispatchlab"):
            attributes = [getattr(value, name) for name in names if name in vars(value)]
            values += [each for each in attributes if not (isinstance(each, ModuleType) and each in modules)]
            modules |= {each for each in attributes if isinstance(each, ModuleType)}
    callees = list(dict.fromkeys(value.py_func for value in values if hasattr(value, "targetoptions")))
    parts = [function.__module__, *map(_describe_code, codes), *map(_describe_value, values)]
    return compute_digest(parts), callees


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


def _describe_code(code: CodeType) -> object:
    """Line numbers, local names and the docstring are left out, since they do not affect the result."""
    has_docstring = bool(code.co_flags & inspect.CO_HAS_DOCSTRING)
    constants = [each for each in code.co_consts[has_docstring:] if not isinstance(each, CodeType)]
    argument_names = code.co_varnames[: code.co_argcount]
    return code.co_qualname, code.co_code, code.co_names, argument_names, constants


def _describe_value(value: Any) -> object:
    if hasattr(value, "targetoptions"):
        return value.py_func.__module__, value.py_func.__qualname__, sorted(value.targetoptions.items())
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, compute_digest(value)
    if isinstance(value, ModuleType):
        return value.__name__
    if callable(value):
        tuple_layout = getattr(value, "_fields", None), getattr(value, "_field_defaults", None)
        return value.__module__, value.__name__, tuple_layout
    return repr(value)
