"""Numba decorators, one per kind of function, and a kernel cache that is keyed by content."""

import pickle
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property, partial
from pathlib import Path
from types import FunctionType
from typing import Any, cast

import numba
import numpy as np
from filelock import FileLock
from numba import _dispatcher
from numba.core import caching, compiler, compiler_lock, event, registry, serialize, types
from numba.core.runtime import rtsys

from dispatchlab.runtime.cache import (
    compute_digest,
    get_cache_directory,
    hash_sources,
    load_bytes,
    store_bytes,
)
from dispatchlab.runtime.kernel_compiler import KernelCompiler
from dispatchlab.runtime.kernel_digest import hash_kernel, list_field_names

_LOCK_TIMEOUT_S = 60
_compilation_callbacks: list[Callable[[], object]] = []
_inferred_types: dict[tuple[type, bytes], Any] = {}


class _KernelCache(caching.NullCache):  # type: ignore[misc]
    """A cache with one checksummed file for each signature, and no index.

    Numba's own cache raises on a corrupt file or a full disk, and two processes that each add a signature can
    leave its index pointing at the other's code.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = cast(FunctionType, function)

    def get_path(self, signature: Any, context: Any) -> Path:
        """Return the file for `signature` on the target of `context`."""
        versions = (
            sys.version,
            numba.__version__,
            np.__version__,
            hash_sources(
                "runtime/compiled.py",
                "runtime/kernel_compiler.py",
                "runtime/pinned.py",
                "runtime/prefetch.py",
            ),
        )
        field_names = list(list_field_names(signature))
        key = compute_digest(
            hash_kernel(self._function), signature, field_names, versions, context.codegen().magic_tuple()
        )
        return get_cache_directory() / "kernels" / f"{self._function.__name__}-{key}"

    def load_overload(self, signature: object, context: Any) -> Any:
        rtsys.initialize(context)  # `context.refresh()` would also import all that only the compiler needs.
        if not (content := load_bytes(self.get_path(signature, context))):
            for callback in _compilation_callbacks:
                callback()
            return None
        try:
            stored_signature, parts = pickle.loads(content)
        except ImportError, AttributeError:  # The entry refers to a class of the same name that has moved.
            return None
        return compiler.CompileResult._rebuild(context, *parts, ()) if stored_signature == signature else None

    def save_overload(self, signature: object, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # Addresses are valid in this process only.
            *parts, _ = result._replace(type_annotation=None)._reduce()  # No callee uses its environment.
            content = serialize.dumps((signature, parts))
            store_bytes(self.get_path(signature, result.target_context), content)


class _Callee(registry.CPUDispatcher):  # type: ignore[misc]
    """The form of a kernel that other kernels call. It is compiled to LLVM IR, and no further."""

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        """Numba would compile the kernel again for each constant argument, and for each integer width."""
        return super().get_call_template(tuple(map(_widen_type, arguments)), keywords)

    def add_overload(self, result: Any) -> None:
        result = result._replace(entry_point=object())  # Lowering looks a function up by its entry point.
        self.targetctx.insert_user_function(result.entry_point, result.fndesc, [result.library])
        self.overloads[tuple(result.signature.args)] = result


def _widen_type(numba_type: Any) -> Any:
    if isinstance(numba_type, types.Integer) and numba_type.signed:
        return types.int64
    return types.boolean if isinstance(numba_type, types.Boolean) else numba_type


class _Kernel(registry.CPUDispatcher):  # type: ignore[misc]
    """The form of a kernel that Python calls. It is compiled to machine code with all its callees."""

    @cached_property
    def _callee(self) -> _Callee:
        options = self.targetoptions | {"no_cpython_wrapper": True}
        return _Callee(self.py_func, targetoptions=options, pipeline_class=KernelCompiler)

    @property
    def _numba_type_(self) -> Any:
        return self._callee._numba_type_

    def _compilation_chain_init_hook(self) -> None:
        """Numba would search every installed package for extensions, which no kernel uses."""

    def compile(self, signature: Any) -> Any:
        """Return the entry point for `signature`. If another process is compiling it, wait for its result."""
        if compiled := self.overloads.get(signature):
            return compiled.entry_point
        with self.lock_cache_entry(signature, _LOCK_TIMEOUT_S):
            return super().compile(signature)

    @contextmanager
    def lock_cache_entry(self, signature: Any, timeout_s: float) -> Iterator[bool]:
        """Lock the entry for `signature` if it is missing. Yield False if that fails in `timeout_s`."""
        with compiler_lock.global_compiler_lock, ExitStack() as stack:
            path = self._cache.get_path(signature, self.targetctx)
            lock = FileLock(get_cache_directory() / "locks" / compute_digest(path.name), timeout_s)
            is_available = False
            with suppress(OSError):
                is_available = path.exists() or bool(stack.enter_context(lock))
            yield is_available


def _compile_function[Function: Callable[..., Any]](function: Function, **options: bool) -> Function:
    if numba.config.DISABLE_JIT:
        return function
    common_options = {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled = _Kernel(function, targetoptions=common_options | options, pipeline_class=KernelCompiler)
    compiled._cache = _KernelCache(function)
    return cast(Function, compiled)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function`, which works in place. It cannot allocate, and so needs no reference counting."""
    return _compile_function(function, _nrt=False)


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function`, which cannot allocate, to be inlined into the kernels that call it."""
    return _compile_function(function, forceinline=True, _nrt=False)


def allocating_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function`, which may allocate arrays or lists."""
    return _compile_function(function, _nrt=True)


def infer_type(value: object) -> Any:
    """Return the Numba type of `value`. It is cached for arrays and tuples, where `numba.typeof` is slow."""
    if not isinstance(value, tuple | np.ndarray):
        return numba.typeof(value)
    key = type(value), _dispatcher.compute_fingerprint(value)
    if key not in _inferred_types:
        _inferred_types[key] = (
            types.BaseTuple.from_types(list(map(infer_type, value)), type(value))
            if isinstance(value, tuple)
            else numba.typeof(value)
        )
    return _inferred_types[key]


def specialise_kernel[Function: Callable[..., Any]](
    function: Function, *example_arguments: object
) -> Function:
    """Return the entry point of the kernel `function` for exactly the types of `example_arguments`.

    It skips Numba's type check on each call, which takes longer than most kernels do.
    """
    dispatcher = cast(_Kernel, function)
    signature = tuple(map(infer_type, example_arguments))
    if signature not in dispatcher.overloads:
        with dispatcher.lock_cache_entry(signature, 0) as is_available:
            if not is_available:  # Another process is compiling it, so go on to the next kernel meanwhile.
                get_entry_point = cache(lambda: dispatcher.compile(signature))
                return cast(Function, lambda *arguments: get_entry_point()(*arguments))
    return cast(Function, dispatcher.compile(signature))


def bind_kernel(function: Callable[..., Any], fixed: tuple[object, ...], *example: object) -> partial[Any]:
    """Specialise the kernel `function` and bind its leading arguments `fixed`.

    The rest must have the types of `example`.
    """
    return partial(specialise_kernel(function, *fixed, *example), *fixed)


@contextmanager
def observe_compilation(callback: Callable[[], object]) -> Iterator[None]:
    """Call `callback` whenever the `with` block needs a kernel that is not in the cache."""
    _compilation_callbacks.append(callback)
    try:
        yield
    finally:
        _compilation_callbacks.remove(callback)


class CpuTimer(event.Listener):  # type: ignore[misc]
    """Counts CPU seconds, excluding those spent compiling kernels or loading them from the cache."""

    def __init__(self) -> None:
        self.cpu_s = 0.0
        self._depth = 0

    def on_start(self, _: object) -> None:
        if self._depth == 0:
            self.cpu_s += time.process_time()
        self._depth += 1

    def on_end(self, _: object) -> None:
        self._depth -= 1
        if self._depth == 0:
            self.cpu_s -= time.process_time()

    @contextmanager
    def measure_block(self) -> Iterator[None]:
        """Add the CPU time of the `with` block to `cpu_s`."""
        self.cpu_s -= time.process_time()
        with event.install_listener("numba:compiler_lock", self):
            yield
        self.cpu_s += time.process_time()
