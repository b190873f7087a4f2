"""Kernels that write finished tiles to the target, and never a byte that is not one of their own samples.

`order` lists where in scratch each sample of a tile's pixels is, in the order in which they lie in the target.
`owned` is non-zero for each byte of those pixels that may be written.
"""

from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.core import cgutils

from cudascale.cpu import vectors
from cudascale.cpu.compiling import kernel
from cudascale.cpu.samples import encode, stored_type
from cudascale.cpu.vectors import (
    FLOATS,
    I8,
    I32,
    LANES,
    VECTOR_BYTES,
    Builder,
    at,
    least,
    operation,
    prefetch,
    read,
    read_index,
    transpose,
    write,
)
from cudascale.formats import SAMPLE_BYTES

_BYTES = ir.VectorType(I8, VECTOR_BYTES)
_BLOCK_BYTES = LANES * VECTOR_BYTES


@operation(types.void)
def _copy_owned(b: Builder, source: ir.Value, target: ir.Value, owned: ir.Value, count: ir.Value) -> None:
    """Copies those of the first `count` bytes of a vector that are owned."""
    mask = b.and_(
        b.icmp_unsigned("!=", read(b, owned, _BYTES), _BYTES(None)), vectors.first_lanes(b, count, VECTOR_BYTES)
    )
    vectors.write_masked(b, target, read(b, source, _BYTES), mask)


@kernel
def store_columns(sample: str) -> Callable[..., None]:
    """For vectors that run down the target. Packing samples into words first leaves fewer vectors to transpose."""
    size = SAMPLE_BYTES[sample]

    @operation(types.void)
    def pack_word(b: Builder, target: ir.Value, scratch: ir.Value, order: ir.Value, *coding: ir.Value) -> None:
        word = vectors.WORDS(None)
        for index in range(4 // size):
            bits = encode(b, sample, read(b, b.add(scratch, read_index(b, order, index)), FLOATS), *coding)
            word = b.or_(word, b.shl(bits, vectors.spread(b, I32(8 * size * index))))
        write(b, target, word)

    def run(
        scratch: int, picture: int, y: int, x: int, count: int,
        step: int, pitch: int, ring: int, height: int, order: int, owned: int, is_dense: int, peak: int, shift: int,
    ) -> None:  # fmt: skip
        corner, rows = picture + (y & ring) * pitch + x * step, least(LANES, height - y)
        for start in range(0, count * step, VECTOR_BYTES):
            for word in range(LANES):
                prefetch(corner + word * pitch + start + 2 * VECTOR_BYTES)
                pack_word(scratch + word * VECTOR_BYTES, scratch, order + (start + 4 * word) * (4 // size), peak, shift)
            left = count * step - start
            is_whole = is_dense & (rows == LANES) & (left >= VECTOR_BYTES)
            target, target_pitch = (corner + start, pitch) if is_whole else (scratch + _BLOCK_BYTES, VECTOR_BYTES)
            transpose(scratch, VECTOR_BYTES, target, target_pitch)
            for row in range(0 if is_whole else rows):
                _copy_owned(target + row * VECTOR_BYTES, corner + start + row * pitch, owned + start, left)

    return run


@kernel
def store_rows(sample: str, channels: int) -> Callable[..., None]:
    """For vectors that run along the target, whose pixels are `channels` samples apart."""
    size, stored = SAMPLE_BYTES[sample], stored_type(sample)
    pixels = ir.VectorType(stored.element, LANES * channels)

    @operation(types.void)
    def store_pixels(b: Builder, *values: ir.Value) -> None:
        target, column, order, owned, is_whole, count, *coding = values
        tiles = [read(b, b.add(column, read_index(b, order, channel)), FLOATS) for channel in range(channels)]
        parts = [b.trunc(encode(b, sample, tile, *coding), stored) for tile in tiles]
        planar = vectors.join(b, parts + parts[:1] * (channels == 3))
        packed = vectors.shuffle(b, planar, planar, (i % channels * LANES + i // channels for i in range(pixels.count)))
        with b.if_else(b.trunc(is_whole, cgutils.bool_t)) as (whole, partial):
            with whole:
                write(b, target, packed)
            with partial:
                mask = b.icmp_unsigned("!=", read(b, owned, pixels), pixels(None))
                vectors.write_masked(b, target, packed, b.and_(mask, vectors.first_lanes(b, count, pixels.count)))

    def run(
        scratch: int, picture: int, y: int, x: int, count: int,
        x_bytes: int, y_bytes: int, ring: int, width: int, transposed: int,
        order: int, owned: int, is_dense: int, peak: int, shift: int,
    ) -> None:  # fmt: skip
        for i in range(count):
            target = picture + (x + i) * x_bytes + (y & ring) * y_bytes
            left = width - (y if transposed else (x + i) * LANES)
            prefetch(target + 4 * VECTOR_BYTES)
            is_whole = is_dense & (left >= LANES)
            store_pixels(target, scratch + i * VECTOR_BYTES, order, owned, is_whole, left * channels, peak, shift)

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
        with cgutils.for_range(b, rows) as loop:
            write(b, at(b, target, loop.index, pitch), b.extract_element(samples, loop.index))

    def run(
        scratch: int, picture: int, y: int, x: int, count: int,
        step: int, pitch: int, height: int, tile: int, peak: int, shift: int,
    ) -> None:  # fmt: skip
        for i in range(count):
            target = picture + y * pitch + (x + i) * step
            scatter(target, pitch, least(LANES, height - y), scratch + tile + i * VECTOR_BYTES, peak, shift)

    return run


@kernel
def locate() -> Callable[..., None]:
    """Leaves the address of its samples at the start of scratch, because `copy` needs two."""
    keep = operation(types.void)(write)

    def run(scratch: int, picture: int, _y: int, _x: int, _count: int) -> None:
        keep(scratch, picture)

    return run


@kernel
def copy(size: int) -> Callable[..., None]:
    """Copies a strip from the samples that `locate` found, `size` bytes at a time, or in whole rows if that is zero."""
    copy_bytes = operation(types.void)(vectors.copy_bytes)

    def run(
        scratch: int, picture: int, y: int, _x: int, count: int,
        source_step: int, source_pitch: int, step: int, pitch: int, height: int,
    ) -> None:  # fmt: skip
        for row in range(y, least(y + LANES, height)):
            source, target = vectors.int64_at(scratch, 0) + row * source_pitch, picture + row * pitch
            for x in range(count if size else 1):
                copy_bytes(source + x * source_step, target + x * step, size or count * step)

    return run
