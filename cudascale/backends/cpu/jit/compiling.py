"""Compiles kernels when they are first needed, and keeps them in Numba's disk cache.

A kernel is a C function of 64-bit integers, so that one can call another by address and each is compiled alone.
"""

import hashlib
import inspect
import os
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path

import numba

from cudascale.backends.cpu.jit.numba_internals import compile_c_function, global_compiler_lock, machine
from cudascale.plan.steps import LUT_HIGH, LUT_LOW, LUT_SHIFT

# A fork waits for any compile to end, because a child that inherited the lock held could never compile.
_release = global_compiler_lock.release
os.register_at_fork(before=global_compiler_lock.acquire, after_in_parent=_release, after_in_child=_release)


class Kernel:
    """A compiled C function, and the names of its parameters."""

    def __init__(self, function: Callable[..., None], name: str) -> None:
        self.parameters = tuple(inspect.signature(function).parameters)
        # Numba names cache files and symbols after this. Processes that compile different variants under one name
        # would race for the same file, and Numba would not notice a change to the operations in other files.
        function.__qualname__ = f"{name}_{_fingerprint()}"
        self.compiled = compile_c_function(function, len(self.parameters))
        self.address: int = self.compiled.address


def kernel(make: Callable[..., Callable[..., None]]) -> Callable[..., Kernel]:
    """Decorates a function that returns the Python source of the variant that its arguments choose."""

    @cache
    def compile_variant(*variant: object) -> Kernel:
        return Kernel(make(*variant), "_".join(map(str, (make.__name__, *variant))))

    # Machine code lives only as long as its Kernel, so two threads must never make one each.
    return wraps(make)(cache(global_compiler_lock(compile_variant)))


def has_wide_registers() -> bool:
    """Whether a vector fits one register, so that eight sums do not spill."""
    return "+avx512f" in machine()[2]


def converts_float16() -> bool:
    """Without an instruction for it, LLVM calls a function that Numba lacks, and aborts the process."""
    return machine()[0].startswith(("aarch64", "arm64")) or "+f16c" in machine()[2]


@cache
def _fingerprint() -> str:
    """Identifies this code, this compiler and this processor."""
    setting = numba.__version__, machine(), LUT_LOW, LUT_HIGH, LUT_SHIFT
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    return hashlib.sha256(repr(setting).encode() + b"".join(sources)).hexdigest()[:12]
