"""The two filter kernels. Both are "a scalar weight times a whole vector", so neither gathers nor sums across lanes.

`filter_down` runs along source rows and leaves a strip transposed, as one vector for each source column.
`filter_across` combines those columns into a tile.
"""

from collections.abc import Callable, Sequence

from llvmlite import ir
from numba.core import cgutils

from cudascale.cpu import vectors
from cudascale.cpu.compiling import kernel
from cudascale.cpu.samples import decode, stored_type
from cudascale.cpu.vectors import (
    F32,
    FLOATS,
    I32,
    I64,
    LANES,
    VECTOR_BYTES,
    Builder,
    add,
    as_float,
    at,
    fma,
    int32_at,
    least,
    load_quad,
    operation,
    prefetch,
    read,
    read_index,
    store,
    subtract,
    transpose,
)
from cudascale.formats import SAMPLE_BYTES

# `filter_down` works on this many samples of each row at a time, in the first STAGING_BYTES of scratch.
_CHUNK = 256
_STAGING_PITCH = 4 * _CHUNK + VECTOR_BYTES  # an odd number of cache lines, so that rows do not compete for a set
STAGING_BYTES = LANES * _STAGING_PITCH

# Rounding errors in a float32 sum grow with its length. Past LONG taps, runs of _RUN are added up in float64.
LONG, _RUN = 64, 32

Terms = Callable[[ir.Value], Sequence[tuple[ir.Value, ir.Value]]]


def _sum(b: Builder, taps: ir.Value, terms: Terms, count: int, is_long: bool) -> ir.Value:
    """`count` sums over the taps, end to end. `terms(tap)` gives a vector and its weight for each."""

    def sum_run(start: ir.Value, stop: ir.Value) -> list[ir.Value]:
        first = [b.fmul(value, vectors.spread(b, weight)) for value, weight in terms(start)]
        totals = [cgutils.alloca_once_value(b, value) for value in first]
        with cgutils.for_range(b, stop, b.add(start, I64(1))) as loop:
            for total, (value, weight) in zip(totals, terms(loop.index)):
                b.store(vectors.multiply_add(b, value, weight, b.load(total)), total)
        return [b.load(total) for total in totals]

    if not is_long:
        return vectors.join(b, sum_run(I64(0), taps))
    doubles = ir.VectorType(ir.DoubleType(), LANES)
    totals = [cgutils.alloca_once_value(b, doubles(None)) for _ in range(count)]
    with cgutils.for_range_slice(b, I64(0), taps, I64(_RUN)) as (start, _):
        stop = b.add(start, I64(_RUN))
        for total, run in zip(totals, sum_run(start, b.select(b.icmp_signed("<", stop, taps), stop, taps))):
            b.store(b.fadd(b.load(total), b.fpext(run, doubles)), total)
    return vectors.join(b, [b.fptrunc(b.load(total), FLOATS) for total in totals])


@kernel
def filter_down(sample: str, block: int, is_gathered: bool, is_long: bool) -> Callable[..., None]:
    """Filters `samples` columns, `block` at a time; the last block overlaps the one before it.

    The columns lie side by side, or if `is_gathered` at the byte offsets in `positions`. Row numbers are masked with
    `ring`.
    """
    size, stored = SAMPLE_BYTES[sample], stored_type(sample)

    @operation(vectors.Floats(block))
    def column_sums(b: Builder, *values: ir.Value) -> ir.Value:
        picture, column, first, weights, taps, pitch, ring, mask, positions = values

        def fetch(row: ir.Value, part: int) -> ir.Value:
            if not is_gathered:
                return read(b, at(b, at(b, row, column, size), part, size), stored)
            lanes = stored(None)
            for lane in range(LANES):
                position = read(b, at(b, at(b, positions, column, 8), part + lane, 8), I64)
                lanes = b.insert_element(lanes, read(b, b.add(row, position), stored.element), I32(lane))
            return lanes

        def terms(tap: ir.Value) -> list[tuple[ir.Value, ir.Value]]:
            row, weight = at(b, picture, b.and_(b.add(first, tap), ring), pitch), read(b, at(b, weights, tap, 4), F32)
            return [(decode(b, sample, fetch(row, part), mask), weight) for part in range(0, block, LANES)]

        return _sum(b, taps, terms, block // LANES, is_long)

    def run(
        scratch: int, picture: int, y: int, _x: int, _count: int,
        pitch: int, ring: int, mask: int, samples: int, positions: int,
        weights: int, offsets: int, taps: int, height: int, columns: int,
    ) -> None:  # fmt: skip
        for start in range(0, samples, _CHUNK):
            stop = least(start + _CHUNK, samples)
            for row in range(least(LANES, height - y)):
                first, row_weights = int32_at(offsets, y + row), weights + 4 * taps * (y + row)
                for x in range(start, stop, block):
                    column = least(x, samples - block)
                    sums = column_sums(picture, column, first, row_weights, taps, pitch, ring, mask, positions)
                    store(scratch + row * _STAGING_PITCH + 4 * (x - start), sums)
            for x in range(start, stop, block):
                for part in range(0, block, LANES):
                    target = scratch + columns + (least(x, samples - block) + part) * VECTOR_BYTES
                    transpose(scratch + 4 * (x - start + part), _STAGING_PITCH, target, VECTOR_BYTES)

    return run


@kernel
def filter_across(is_long: bool) -> Callable[..., None]:
    """Fills the tile `target` from columns that are `step` bytes apart. The tables are padded to whole quads.

    It then snaps with `magic` unless that is zero, and applies `gain` and the 16 vectors of `bias` if there are any.
    """

    @operation(vectors.quad)
    def row_sums(b: Builder, *values: ir.Value) -> ir.Value:
        columns, step, weights, offsets, taps = values
        starts = [at(b, columns, read_index(b, offsets, output), step) for output in range(4)]
        rows = [at(b, weights, taps, 4 * output) for output in range(4)]

        def terms(tap: ir.Value) -> list[tuple[ir.Value, ir.Value]]:
            return [
                (read(b, at(b, start, tap, step), FLOATS), read(b, at(b, row, tap, 4), F32))
                for start, row in zip(starts, rows)
            ]

        return _sum(b, taps, terms, 4, is_long)

    def run(
        scratch: int, _picture: int, _y: int, x: int, count: int,
        columns: int, step: int, weights: int, offsets: int, taps: int, magic: int, gain: int, bias: int, target: int,
    ) -> None:  # fmt: skip
        for i in range(0, count, 4):
            sums = row_sums(scratch + columns, step, weights + 4 * taps * (x + i), offsets + 4 * (x + i), taps)
            if magic:
                sums = subtract(add(sums, as_float(magic)), as_float(magic))
            if bias:
                sums = fma(sums, as_float(gain), load_quad(bias + (i & 15) * VECTOR_BYTES))
            store(scratch + target + i * VECTOR_BYTES, sums)

    return run
