"""Kernels that write finished tiles to the target, and never a byte that is not one of their own samples.

`order` lists where in scratch each sample of a tile's pixels is, in the order in which they lie in the target.
`owned` is non-zero for each byte of those pixels that may be written, or is null if all may be.
"""

from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types

from cudascale.backends.cpu.jit import numba_internals, vectors
from cudascale.backends.cpu.jit.compiling import kernel
from cudascale.backends.cpu.jit.vectors import (
    FLOATS,
    I8,
    I64,
    LANES,
    VECTOR_BYTES,
    Builder,
    at,
    least,
    operation,
    prefetch,
    read,
    read_index,
    store,
    write,
)
from cudascale.backends.cpu.kernels.samples import encode, stored_type
from cudascale.core.formats import SAMPLE_BYTES

_BYTES = ir.VectorType(I8, VECTOR_BYTES)
WRITE_AHEAD = 2 * VECTOR_BYTES  # how far along its rows the target is prefetched


def pack(b: Builder, sample: str, values: Sequence[ir.Value], *coding: ir.Value) -> ir.Value:
    """Encodes as many vectors as fit side by side in one vector of words. That leaves fewer to transpose."""
    word = vectors.WORDS(None)
    for index, value in enumerate(values):
        word = b.or_(word, b.shl(encode(b, sample, value, *coding), vectors.WORDS(32 // len(values) * index)))
    return word


@operation(types.void)
def write_block(b: Builder, *values: ir.Value) -> None:
    """Transposes the 16 vectors of words at the start of scratch into `rows` rows that have `left` bytes left."""
    scratch, target, pitch, rows, left, owned = values
    has_gaps, spare = b.icmp_unsigned("!=", owned, I64(0)), b.add(scratch, I64(LANES * VECTOR_BYTES))
    is_cut = b.or_(b.icmp_signed("<", rows, I64(LANES)), b.icmp_signed("<", left, I64(VECTOR_BYTES)))
    is_partial = b.or_(has_gaps, is_cut)
    first, stride = b.select(is_partial, spare, target), b.select(is_partial, I64(VECTOR_BYTES), pitch)
    for row, value in vectors.transposed(b, scratch, VECTOR_BYTES):
        write(b, at(b, first, row, stride), value)
    with b.if_then(is_partial):
        mask = _writable(b, _BYTES, owned, left)
        with vectors.loop(b, I64(0), vectors.smaller(b, rows, I64(LANES))) as row:
            vectors.write_masked(b, at(b, target, row, pitch), read(b, at(b, spare, row, VECTOR_BYTES), _BYTES), mask)


def _writable(b: Builder, kind: ir.VectorType, owned: ir.Value, count: ir.Value) -> ir.Value:
    """A mask of those of the first `count` lanes that are owned."""
    marks = numba_internals.alloca_once_value(b, vectors.spread(b, kind.element(1), kind.count))
    with b.if_then(b.icmp_unsigned("!=", owned, I64(0))):
        b.store(read(b, owned, kind), marks)
    return b.and_(b.icmp_unsigned("!=", b.load(marks), kind(None)), vectors.first_lanes(b, count, kind.count))


@kernel
def store_columns(sample: str) -> Callable[..., None]:
    """For vectors that run down the target."""
    per_word = 4 // SAMPLE_BYTES[sample]

    @operation(vectors.vector)
    def pack_word(b: Builder, scratch: ir.Value, order: ir.Value, *coding: ir.Value) -> ir.Value:
        values = [read(b, b.add(scratch, read_index(b, order, index)), FLOATS) for index in range(per_word)]
        return b.bitcast(pack(b, sample, values, *coding), FLOATS)

    def run(
        scratch: int, picture: int, y: int, x: int, count: int,
        step: int, pitch: int, ring: int, height: int, order: int, owned: int, peak: int, shift: int,
    ) -> None:  # fmt: skip
        for start in range(0, count * step, VECTOR_BYTES):
            target = picture + (y & ring) * pitch + x * step + start
            for word in range(LANES):
                prefetch(target + word * pitch + WRITE_AHEAD)
                store(
                    scratch + word * VECTOR_BYTES,
                    pack_word(scratch, order + (start + 4 * word) * per_word, peak, shift),
                )
            write_block(scratch, target, pitch, height - y, count * step - start, owned + start if owned else 0)

    return run


@kernel
def store_rows(sample: str, channels: int) -> Callable[..., None]:
    """For vectors that run along the target, whose pixels are `channels` samples apart."""
    size, stored = SAMPLE_BYTES[sample], stored_type(sample)
    pixels = ir.VectorType(stored.element, LANES * channels)

    @operation(types.void)
    def store_pixels(b: Builder, *values: ir.Value) -> None:
        target, ahead, column, order, owned, count, *coding = values
        for line in range(0, pixels.count * size, VECTOR_BYTES):
            vectors.fetch_ahead(b, b.add(b.add(target, ahead), I64(line)))
        tiles = [read(b, b.add(column, read_index(b, order, channel)), FLOATS) for channel in range(channels)]
        parts = [b.trunc(encode(b, sample, tile, *coding), stored) for tile in tiles]
        packed = vectors.pick(b, parts, (i % channels * LANES + i // channels for i in range(pixels.count)))
        is_whole = b.and_(b.icmp_unsigned("==", owned, I64(0)), b.icmp_signed(">=", count, I64(pixels.count)))
        with b.if_else(is_whole, likely=True) as (whole, partial):
            with whole:
                write(b, target, packed)
            with partial:
                vectors.write_masked(b, target, packed, _writable(b, pixels, owned, count))

    def run(
        scratch: int, picture: int, y: int, x: int, count: int,
        x_bytes: int, y_bytes: int, ring: int, width: int, transposed: int,
        order: int, owned: int, peak: int, shift: int,
    ) -> None:  # fmt: skip
        ahead = WRITE_AHEAD if transposed else y_bytes
        for i in range(count):
            target = picture + (x + i) * x_bytes + (y & ring) * y_bytes
            left = width - (y if transposed else (x + i) * LANES)
            store_pixels(target, ahead, scratch + i * VECTOR_BYTES, order, owned, left * channels, peak, shift)

    return run


@kernel
def store_scattered(sample: str) -> Callable[..., None]:
    """For one component with any strides: `step` bytes between a tile's vectors, and `pitch` between their lanes."""
    stored = stored_type(sample)

    @operation(types.void)
    def scatter(
        b: Builder, target: ir.Value, pitch: ir.Value, rows: ir.Value, source: ir.Value, *coding: ir.Value
    ) -> None:
        samples = b.trunc(encode(b, sample, read(b, source, FLOATS), *coding), stored)
        with numba_internals.for_range(b, rows) as loop:
            write(b, at(b, target, loop.index, pitch), b.extract_element(samples, loop.index))

    def run(
        scratch: int, picture: int, y: int, x: int, count: int,
        step: int, pitch: int, height: int, tile: int, peak: int, shift: int,
    ) -> None:  # fmt: skip
        for i in range(count):
            target = picture + y * pitch + (x + i) * step
            scatter(target, pitch, least(LANES, height - y), scratch + tile + i * VECTOR_BYTES, peak, shift)

    return run
