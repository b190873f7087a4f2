"""Everything that we use from `numba.core`, which Numba may change in any release. No other module imports from there.

pyproject.toml holds the range of versions that this has been tested with.
"""

import pickle
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from operator import attrgetter
from typing import Any

import numba
from numba import types
from numba.extending import lower_builtin

from cudascale.core.errors import Error


def _unsupported(cause: Exception) -> Error:
    return Error(
        f"Numba {numba.__version__} is not supported ({cause}); install cudascale again, and pip will bring one that is"
    )


try:
    from numba.core import caching, registry, serialize
    from numba.core.ccallback import CFunc
    from numba.core.cgutils import (
        alloca_once_value,
        for_range,
        for_range_slice,
        get_or_insert_function,
        memset,
        raw_memcpy,
    )
    from numba.core.compiler_lock import global_compiler_lock
    from numba.core.typing.templates import AbstractTemplate, infer_global

    # If one of these were renamed, our subclasses would raise nothing, and every process would compile afresh.
    attrgetter("_impl_class", "_index_key", "_load_overload", "load_overload", "save_overload")(caching.FunctionCache)
    attrgetter("reduce", "rebuild")(caching.CompileResultCacheImpl)
except (ImportError, AttributeError) as error:
    raise _unsupported(error) from error

__all__ = [
    "alloca_once_value",
    "compile_c_function",
    "define_operation",
    "for_range",
    "for_range_slice",
    "get_or_insert_function",
    "global_compiler_lock",
    "machine",
    "memset",
    "raw_memcpy",
]


def compile_c_function(function: Callable[..., None], parameters: int) -> Any:
    """Compiles a function of 64-bit integers, or loads it from the disk cache. The result has an `address`."""
    signature = (numba.int64,) * parameters, numba.void
    compiled = CFunc(function, signature, locals={}, options={"error_model": "numpy", "_nrt": False})
    if not hasattr(compiled, "_cache"):
        raise _unsupported(AttributeError("CFunc has no attribute '_cache'"))
    with suppress(RuntimeError):  # No folder can be written.
        compiled._cache = _Cache(function)
    compiled.compile()
    return compiled


def define_operation(emit: Callable[..., Any], result: types.Type | None) -> Callable[..., Any]:
    """A function that Numba code calls to have `emit(builder, *values)` write its IR in place.

    It returns `result`, or else the type of its first argument.
    """

    def handle() -> None:
        """Only Numba can call this."""

    class Typing(AbstractTemplate):
        def generic(self, arguments: Sequence[types.Type], _: object) -> Any:
            return (result or arguments[0])(*map(types.unliteral, arguments))

    infer_global(handle, typing_key=emit)(Typing)
    lower_builtin(emit, types.VarArg(types.Any))(lambda _, builder, __, values: emit(builder, *values))
    return handle


@cache
def machine() -> tuple[str, str, str]:
    """LLVM's triple, processor and features."""
    return registry.cpu_target.target_context.codegen().magic_tuple()


class _CheckedResult(caching.CompileResultCacheImpl):
    """Adds a checksum, because damaged machine code would otherwise be run."""

    def reduce(self, result: Any) -> tuple[int, bytes]:
        data = serialize.dumps(super().reduce(result))
        return zlib.crc32(data), data

    def rebuild(self, context: Any, payload: tuple[int, bytes]) -> Any:
        checksum, data = payload
        return super().rebuild(context, pickle.loads(data)) if zlib.crc32(data) == checksum else None


class _Cache(caching.FunctionCache):
    """A cache whose damaged or unwritable files cost only a compile."""

    _impl_class = _CheckedResult

    def _index_key(self, *_: object) -> str:
        return "kernel"  # The file's name says everything.

    def load_overload(self, *arguments: Any) -> Any:
        with suppress(Exception):  # Unpickling a damaged file can raise anything.
            # The public method first spends 0.2 s on importing all that Numba can compile, which loading never uses.
            return self._load_overload(*arguments)
        try:
            self.flush()
        except OSError:
            self.disable()  # Saving would read the damaged index again.
        return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError):
            super().save_overload(*arguments)
