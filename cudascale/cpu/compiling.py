"""Compiles kernels when they are first needed, and keeps them in Numba's disk cache.

A kernel is a C function of 64-bit integers, so that one can call another by address and each is compiled alone.
"""

import hashlib
import inspect
import os
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, registry, serialize
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock

from cudascale.steps import LUT_HIGH, LUT_LOW, LUT_SHIFT

if hasattr(os, "register_at_fork"):  # A child that was forked in mid-compile could never compile.
    _release = global_compiler_lock.release
    os.register_at_fork(before=global_compiler_lock.acquire, after_in_parent=_release, after_in_child=_release)


class Kernel:
    def __init__(self, function: Callable[..., None], name: str) -> None:
        self.parameters = tuple(inspect.signature(function).parameters)
        # Numba names cache files and symbols after this. Processes that compile different variants under one name
        # would race for the same file, and Numba would not notice a change to the operations in other files.
        function.__qualname__ = f"{name}_{_fingerprint()}"
        signature = (numba.int64,) * len(self.parameters), numba.void
        self.compiled = CFunc(function, signature, locals={}, options={"error_model": "numpy", "_nrt": False})
        with suppress(RuntimeError):  # No folder can be written.
            self.compiled._cache = _Cache(function)
        self.compiled.compile()
        self.address: int = self.compiled.address


def kernel(make: Callable[..., Callable[..., None]]) -> Callable[..., Kernel]:
    """Decorates a function that returns the Python source of the variant that its arguments choose."""

    @cache
    def compile_variant(*variant: object) -> Kernel:
        return Kernel(make(*variant), "_".join(map(str, (make.__name__, *variant))))

    # Machine code lives only as long as its Kernel, so two threads must never make one each.
    return wraps(make)(cache(global_compiler_lock(compile_variant)))


@cache
def _machine() -> tuple[str, str, str]:
    """LLVM's triple, processor and features."""
    return registry.cpu_target.target_context.codegen().magic_tuple()


def has_wide_registers() -> bool:
    """Whether a vector fits one register, so that eight sums do not spill."""
    return "+avx512f" in _machine()[2]


def converts_float16() -> bool:
    """Without an instruction for it, LLVM calls a function that Numba lacks, and aborts the process."""
    return _machine()[0].startswith(("aarch64", "arm64")) or "+f16c" in _machine()[2]


@cache
def _fingerprint() -> str:
    """Identifies this code, this compiler and this processor."""
    setting = numba.__version__, _machine(), LUT_LOW, LUT_HIGH, LUT_SHIFT
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    return hashlib.sha256(repr(setting).encode() + b"".join(sources)).hexdigest()[:12]


class _CheckedResult(caching.CompileResultCacheImpl):
    """Adds a checksum, because damaged machine code would otherwise be run."""

    def reduce(self, result: Any) -> tuple[int, bytes]:
        data = serialize.dumps(super().reduce(result))
        return zlib.crc32(data), data

    def rebuild(self, context: Any, payload: tuple[int, bytes]) -> Any:
        checksum, data = payload
        return super().rebuild(context, pickle.loads(data)) if zlib.crc32(data) == checksum else None


class _Cache(caching.FunctionCache):
    """A cache whose failures cost only a compile."""

    _impl_class = _CheckedResult

    def _index_key(self, *_: object) -> str:
        return "kernel"  # The file's name says everything.

    def load_overload(self, *arguments: Any) -> Any:
        with suppress(Exception):  # Unpickling a damaged file can raise anything.
            # The public method first spends 0.2 s on importing all that Numba can compile, which loading never uses.
            return self._load_overload(*arguments)
        with suppress(OSError):
            self.flush()
        return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):
            super().save_overload(*arguments)
