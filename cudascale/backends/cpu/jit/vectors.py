"""Vector operations for Numba code, as generic LLVM IR that suits any instruction set.

A vector is LANES float32 values, and a quad is four vectors end to end. Addresses are plain integers, and nothing
checks them. Arithmetic is exactly as written: only `multiply_add` may fuse.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder as Builder
from numba import types
from numba.extending import models, register_model

from cudascale.backends.cpu.jit import numba_internals

LANES = 16
VECTOR_BYTES = 4 * LANES
QUAD_BYTES = 4 * VECTOR_BYTES

I8, I32, I64, F32 = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType()
FLOATS, QUAD, WORDS = ir.VectorType(F32, LANES), ir.VectorType(F32, 4 * LANES), ir.VectorType(I32, LANES)


class Floats(types.Type):
    """Numba's type for an LLVM vector of this many float32 lanes."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"float32x{lanes}")


register_model(Floats)(lambda manager, kind: models.PrimitiveModel(manager, kind, ir.VectorType(F32, kind.lanes)))
vector, quad = Floats(LANES), Floats(4 * LANES)


def operation(result: types.Type | None = None) -> Callable[[Callable[..., Any]], Any]:
    """Makes `emit(builder, *values)` callable from Numba code. By default it returns the type of its first argument."""
    return partial(numba_internals.define_operation, result=result)


# What operations are built from.


def call(b: Builder, name: str, result: ir.Type, *values: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [value.type for value in values])
    return b.call(numba_internals.get_or_insert_function(b.module, kind, name), values)


def at(b: Builder, address: ir.Value, index: ir.Value | int, size: ir.Value | int) -> ir.Value:
    """`address + index * size`"""
    return b.add(address, b.mul(*(I64(value) if isinstance(value, int) else value for value in (index, size))))


def pointer(b: Builder, address: ir.Value, kind: ir.Type = I8) -> ir.Value:
    return b.inttoptr(address, kind.as_pointer())


def smaller(b: Builder, first: ir.Value, second: ir.Value) -> ir.Value:
    return b.select(b.icmp_signed("<", first, second), first, second)


def read(b: Builder, address: ir.Value, kind: ir.Type) -> ir.Value:
    return b.load(pointer(b, address, kind), align=1, typ=kind)


def write(b: Builder, address: ir.Value, value: ir.Value) -> None:
    b.store(value, pointer(b, address, value.type), align=1)


def read_index(b: Builder, table: ir.Value, index: ir.Value | int) -> ir.Value:
    return b.sext(read(b, at(b, table, index, 4), I32), I64)


def float_from_bits(b: Builder, bits: ir.Value) -> ir.Value:
    return b.bitcast(b.trunc(bits, I32), F32)


def shuffle(b: Builder, first: ir.Value, second: ir.Value, order: Iterable[int]) -> ir.Value:
    lanes = [int(lane) for lane in order]
    return b.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(lanes))


def spread(b: Builder, value: ir.Value, lanes: int = LANES) -> ir.Value:
    """A scalar in every lane. A vector stays as it is."""
    if isinstance(value.type, ir.VectorType):
        return value
    one = b.insert_element(ir.VectorType(value.type, lanes)(None), value, I32(0))
    return b.shuffle_vector(one, one, ir.VectorType(I32, lanes)(None))


def join(b: Builder, parts: Sequence[ir.Value]) -> ir.Value:
    """Vectors end to end. Their number is a power of two."""
    if len(parts) == 1:
        return parts[0]
    first, second = join(b, parts[: len(parts) // 2]), join(b, parts[len(parts) // 2 :])
    return shuffle(b, first, second, range(2 * first.type.count))


def pick(b: Builder, parts: list[ir.Value], order: Iterable[int]) -> ir.Value:
    """These lanes of up to four vectors end to end."""
    if len(parts) == 3:  # Vectors are joined in equal halves, so one is repeated.
        parts = [*parts, parts[0]]
    whole = join(b, parts)
    return shuffle(b, whole, whole, order)


def multiply_add(b: Builder, value: ir.Value, gain: ir.Value, offset: ir.Value) -> ir.Value:
    lanes = value.type.count
    return call(b, f"llvm.fmuladd.v{lanes}f32", value.type, value, spread(b, gain, lanes), spread(b, offset, lanes))


def replace_where(b: Builder, value: ir.Value, comparison: str, limit: ir.Value, *, nan: bool = False) -> ir.Value:
    """`limit` where `value comparison limit` holds, and with `nan` also where `value` is NaN."""
    limit = spread(b, limit, value.type.count)
    if nan:
        return b.select(b.fcmp_ordered({"<": ">", ">": "<"}[comparison], value, limit), value, limit)
    return b.select(b.fcmp_ordered(comparison, value, limit), limit, value)


def write_masked(b: Builder, address: ir.Value, value: ir.Value, mask: ir.Value) -> None:
    """Lanes outside `mask` are not touched, so they may lie in unmapped memory."""
    name = f"llvm.masked.store.v{value.type.count}{value.type.element}.p0"
    call(b, name, ir.VoidType(), value, pointer(b, address, value.type), I32(1), mask)


def first_lanes(b: Builder, count: ir.Value, lanes: int) -> ir.Value:
    """A mask of the first `count` lanes."""
    count = b.trunc(smaller(b, count, I64(lanes)), I8)
    return b.icmp_signed("<", ir.VectorType(I8, lanes)(list(range(lanes))), spread(b, count, lanes))


def _transpose_four(b: Builder, four: Sequence[ir.Value], unit: int) -> Sequence[ir.Value]:
    """Transposes each 4x4 block of `unit`-lane cells in four vectors, by interleaving twice."""
    cells = np.arange(2 * LANES).reshape(2, -1, 2, 2, unit)  # vector, block, half, cell, lane
    for _ in range(2):
        four = [shuffle(b, four[i], four[i + 2], half.flat) for i in (0, 1) for half in cells.transpose(2, 1, 3, 0, 4)]
    return four


def transposed(b: Builder, source: ir.Value, pitch: ir.Value | int) -> Iterator[tuple[int, ir.Value]]:
    """The numbered columns of 16x16 words. It works within 128-bit lanes first, which is cheap on AVX2."""
    rows = [read(b, at(b, source, row, pitch), FLOATS) for row in range(LANES)]
    groups = [_transpose_four(b, rows[row : row + 4], 1) for row in range(0, LANES, 4)]
    for first, four in enumerate(zip(*groups)):
        yield from zip(range(first, LANES, 4), _transpose_four(b, four, 4))


def fetch_ahead(b: Builder, address: ir.Value) -> None:
    """Starts a line on its way to the second-level cache. This never faults."""
    call(b, "llvm.prefetch.p0", ir.VoidType(), pointer(b, address), I32(0), I32(2), I32(1))


def copy_bytes(b: Builder, source: ir.Value, target: ir.Value, count: ir.Value) -> None:
    numba_internals.raw_memcpy(b, pointer(b, target), pointer(b, source), count, 1)


@contextmanager
def loop(b: Builder, start: ir.Value, stop: ir.Value, step: int = 1) -> Iterator[ir.Value]:
    """Yields the index of a loop that LLVM may not unroll: ours are short, and would pay more than they gain."""
    with numba_internals.for_range_slice(b, start, stop, I64(step)) as (index, _):
        yield index
        last = b.block
    # A loop's description must name itself first.
    description = ir.MDValue(b.module, [], name=str(len(b.module.metadata)))
    description.operands = (description, b.module.add_metadata(["llvm.loop.unroll.disable"]))
    last.terminator.set_metadata("llvm.loop", description)


# The operations.

load = operation(vector)(lambda b, address: read(b, address, FLOATS))
load_quad = operation(quad)(lambda b, address: read(b, address, QUAD))
store = operation(types.void)(write)
int32_at = operation(types.int64)(read_index)
int64_at = operation(types.int64)(lambda b, table, index: read(b, at(b, table, index, 8), I64))
as_float = operation(types.float32)(float_from_bits)
multiply = operation()(lambda b, value, other: b.fmul(value, spread(b, other, value.type.count)))
at_least = operation()(lambda b, value, low: replace_where(b, value, "<", low))
at_most = operation()(lambda b, value, high: replace_where(b, value, ">", high))
# Numba's own `min` is compiled afresh in every process, which takes as long as a small kernel.
least = operation()(smaller)


prefetch = operation(types.void)(fetch_ahead)
