"""The kernels that read and filter the source. Each sum is of whole vectors, so none runs across lanes.

`filter_down` runs along source rows and leaves a strip transposed, as one vector for each source column.
`filter_across` combines those columns into a tile. `filter_row` replaces both where a row need not be transposed.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types

from cudascale.backends.cpu.jit import numba_internals, vectors
from cudascale.backends.cpu.jit.compiling import kernel
from cudascale.backends.cpu.jit.vectors import (
    F32,
    FLOATS,
    I32,
    I64,
    LANES,
    VECTOR_BYTES,
    Builder,
    at,
    int32_at,
    int64_at,
    least,
    operation,
    prefetch,
    read,
    read_index,
    store,
)
from cudascale.backends.cpu.kernels import storing
from cudascale.backends.cpu.kernels.pointwise import finish
from cudascale.backends.cpu.kernels.samples import decode, stored_type
from cudascale.backends.cpu.kernels.storing import WRITE_AHEAD, write_block
from cudascale.core.formats import SAMPLE_BYTES

# `filter_down` works on this many samples of each row at a time, in the first STAGING_BYTES of scratch.
_CHUNK = 256
_STAGING_PITCH = 4 * _CHUNK + VECTOR_BYTES  # an odd number of cache lines, so that rows do not compete for a set
STAGING_BYTES = LANES * _STAGING_PITCH

# Rounding errors in a float32 sum grow with its length. Past LONG taps, runs of _RUN are added up in float64.
LONG, _RUN = 64, 32

Terms = Callable[[ir.Value], Sequence[tuple[ir.Value, ir.Value]]]


def _sums(b: Builder, taps: ir.Value, terms: Terms, count: int, is_long: bool = False) -> list[ir.Value]:
    """`count` sums over the taps. `terms(tap)` gives a vector and its weight for each."""

    def sum_run(start: ir.Value, stop: ir.Value) -> list[ir.Value]:
        totals = [
            numba_internals.alloca_once_value(b, b.fmul(value, vectors.spread(b, weight)))
            for value, weight in terms(start)
        ]
        with vectors.loop(b, b.add(start, I64(1)), stop) as tap:
            for total, (value, weight) in zip(totals, terms(tap)):
                b.store(vectors.multiply_add(b, value, weight, b.load(total)), total)
        return [b.load(total) for total in totals]

    if not is_long:
        return sum_run(I64(0), taps)
    doubles = ir.VectorType(ir.DoubleType(), LANES)
    totals = [numba_internals.alloca_once_value(b, doubles(None)) for _ in range(count)]
    with vectors.loop(b, I64(0), taps, _RUN) as start:
        for total, run in zip(totals, sum_run(start, vectors.smaller(b, b.add(start, I64(_RUN)), taps))):
            b.store(b.fadd(b.load(total), b.fpext(run, doubles)), total)
    return [b.fptrunc(b.load(total), FLOATS) for total in totals]


@operation(types.void)
def _place_columns(b: Builder, source: ir.Value, scratch: ir.Value, places: ir.Value) -> None:
    for column, value in vectors.transposed(b, source, _STAGING_PITCH):
        vectors.write(b, b.add(scratch, read_index(b, places, column)), value)


@kernel
def filter_down(
    sample: str, block: int, rows: int, is_gathered: bool, is_long: bool, factors: int, alpha_channel: int | None
) -> Callable[..., None]:
    """Filters `samples` columns, `block` at a time, for `rows` outputs at once. The last block overlaps its neighbour.

    The columns lie side by side, or if `is_gathered` at the byte offsets in `positions`. Each ends up `places[i]` bytes
    past `columns` in scratch. Loads prefetch a chunk ahead, running on into the strip `next_strip` bytes away,
    which is all that gathers prefetch.
    A `Fold` has `levels` for one or two `factors`; the second is the alpha plane that `locate` found.
    """
    size = SAMPLE_BYTES[sample]
    stored = stored_type(sample)
    parts = block // LANES

    @operation(types.void)
    def sum_block(b: Builder, *values: ir.Value) -> None:
        target, picture, other, column, first, weights, taps, pitch, ring, mask, positions, ahead, levels = values
        gains, offsets = (
            [read(b, at(b, levels, 2 * i + j, VECTOR_BYTES), FLOATS) for i in range(factors)] for j in (0, 1)
        )

        def fetch(start: ir.Value, tap: ir.Value) -> list[ir.Value]:
            row = at(b, start, b.and_(b.add(first, tap), ring), pitch)
            if is_gathered:
                lanes = stored(None)
                for lane in range(LANES):
                    position = read(b, at(b, at(b, positions, column, 8), lane, 8), I64)
                    if lane % 4 == 0:
                        vectors.fetch_ahead(b, b.add(b.add(row, position), ahead))
                    lanes = b.insert_element(lanes, read(b, b.add(row, position), stored.element), I32(lane))
                return [decode(b, sample, lanes, mask)]
            start = at(b, row, column, size)
            for line in range(0, block * size, VECTOR_BYTES):
                vectors.fetch_ahead(b, b.add(b.add(start, ahead), I64(line)))
            return [decode(b, sample, read(b, at(b, start, part, LANES * size), stored), mask) for part in range(parts)]

        def fold(tap: ir.Value) -> list[ir.Value]:
            scaled = [
                [vectors.multiply_add(b, value, gain, offset) for value in fetch(start, tap)]
                for start, gain, offset in zip((picture, other), gains, offsets)
            ]
            if alpha_channel is not None:  # Each lane is weighed by its pixel's alpha, and that itself by one.
                alphas = [LANES + i if i % 4 == alpha_channel else i // 4 * 4 + alpha_channel for i in range(LANES)]
                scaled.append([vectors.shuffle(b, value, FLOATS(1.0), alphas) for value in scaled[0]])
            return [reduce(b.fmul, each) for each in zip(*scaled)]

        def terms(tap: ir.Value) -> list[tuple[ir.Value, ir.Value]]:
            decoded = fold(tap) if factors else fetch(picture, tap)
            shares = [read(b, at(b, at(b, weights, tap, 4 * rows), row, 4), F32) for row in range(rows)]
            return [(value, weight) for weight in shares for value in decoded]

        for index, total in enumerate(_sums(b, taps, terms, rows * parts, is_long)):
            vectors.write(b, b.add(target, I64(index // parts * _STAGING_PITCH + index % parts * VECTOR_BYTES)), total)

    def run(
        scratch: int, picture: int, y: int, _x: int, _count: int,
        pitch: int, top: int, ring: int, mask: int, weights: int, offsets: int, taps: int, height: int,
        samples: int, positions: int, next_strip: int, columns: int, places: int, levels: int,
    ) -> None:  # fmt: skip
        lead, other = least(_CHUNK, samples), int64_at(scratch, 0)
        for chunk in range(0, samples, _CHUNK):
            start, stop = least(chunk, samples - block), least(chunk + _CHUNK, samples)
            for row in range(0, least(LANES, height - y), rows):
                first, window = top + int32_at(offsets, y + row), weights + 4 * taps * (y + row)
                for x in range(start, stop, block):
                    column = least(x, stop - block)
                    ahead = lead * size if x + lead < samples else next_strip + (lead - samples) * size
                    ahead = next_strip if is_gathered else ahead
                    target = scratch + row * _STAGING_PITCH + 4 * (column - start)
                    sum_block(
                        target, picture, other, column, first, window, taps, pitch, ring, mask, positions, ahead, levels
                    )
            for x in range(chunk, stop, LANES):
                column = least(x, stop - LANES)
                _place_columns(scratch + 4 * (column - start), scratch + columns, places + 4 * column)

    return run


def _across(is_shared: bool, is_long: bool) -> Any:
    """An operation that makes four outputs from `columns`. If `is_shared`, all four read one window."""

    @operation(vectors.quad)
    def sum_quad(
        b: Builder, columns: ir.Value, x: ir.Value, weights: ir.Value, offsets: ir.Value, taps: ir.Value
    ) -> ir.Value:
        starts = [read_index(b, at(b, offsets, x, 4), 0 if is_shared else output) for output in range(4)]

        def terms(tap: ir.Value) -> list[tuple[ir.Value, ir.Value]]:
            column, shares = at(b, columns, tap, VECTOR_BYTES), at(b, at(b, weights, b.mul(x, taps), 4), tap, 16)
            return [(read(b, b.add(column, starts[i]), FLOATS), read(b, at(b, shares, i, 4), F32)) for i in range(4)]

        return vectors.join(b, _sums(b, taps, terms, 4, is_long))

    return sum_quad


@kernel
def filter_across(is_shared: bool, is_long: bool) -> Callable[..., None]:
    """Fills the tile `target` from `columns`."""
    sum_quad = _across(is_shared, is_long)

    def run(
        scratch: int, _picture: int, y: int, x: int, count: int,
        columns: int, weights: int, offsets: int, taps: int,
        magic: int, gain: int, bias: int, bias_pitch: int, target: int,
    ) -> None:  # fmt: skip
        for i in range(0, count, 4):
            sums = sum_quad(scratch + columns, x + i, weights, offsets, taps)
            store(scratch + target + i * VECTOR_BYTES, finish(sums, magic, gain, bias, bias_pitch, y, i))

    return run


@kernel
def filter_across_and_store(sample: str, is_shared: bool) -> Callable[..., None]:
    """`filter_across` and `store_columns` for a plane of one component. Each uses what the other leaves idle."""
    sum_quad, size = _across(is_shared, False), SAMPLE_BYTES[sample]

    @operation(types.void)
    def store_words(b: Builder, target: ir.Value, quad: ir.Value, *coding: ir.Value) -> None:
        values = [vectors.shuffle(b, quad, quad, range(i * LANES, (i + 1) * LANES)) for i in range(4)]
        for word in range(size):
            packed = storing.pack(b, sample, values[word * 4 // size : (word + 1) * 4 // size], *coding)
            vectors.write(b, at(b, target, word, VECTOR_BYTES), packed)

    def run(
        scratch: int, picture: int, y: int, x: int, count: int,
        columns: int, weights: int, offsets: int, taps: int, magic: int, gain: int, bias: int,
        pitch: int, height: int, peak: int, shift: int,
    ) -> None:  # fmt: skip
        for start in range(0, count, VECTOR_BYTES // size):
            target = picture + y * pitch + (x + start) * size
            for i in range(0, least(VECTOR_BYTES // size, count - start), 4):
                for word in range(size):
                    prefetch(target + ((i >> 2) * size + word) * pitch + WRITE_AHEAD)
                sums = sum_quad(scratch + columns, x + start + i, weights, offsets, taps)
                store_words(scratch + i * size * LANES, finish(sums, magic, gain, bias, 0, y, i), peak, shift)
            write_block(scratch, target, pitch, height - y, (count - start) * size, 0)

    return run


@kernel
def filter_row(sample: str, step: int, block: int) -> Callable[..., None]:
    """Fills the tile `target` from a row of `length` bytes, in which one component's samples are `step` samples apart.

    Each output covers `block` pixels of its own. If that is two, `shares` has a vector of weights for each in turn.
    """
    stored = stored_type(sample)
    # A power of two, because LLVM loads any other number of samples piecemeal.
    window = ir.VectorType(stored.element, LANES << (step * block - 1).bit_length())
    size = SAMPLE_BYTES[sample]
    advance = LANES * step * block * size
    reach = 3 * advance + window.count * size

    @operation(vectors.quad)
    def sum_quad(b: Builder, *values: ir.Value) -> ir.Value:
        scratch, picture, x, first, weights, taps, pitch, ring, mask, length, shares = values
        start = b.mul(x, I64(advance))

        def terms(tap: ir.Value) -> list[tuple[ir.Value, ir.Value]]:
            row, left = b.add(at(b, picture, b.and_(b.add(first, tap), ring), pitch), start), b.sub(length, start)
            for line in range(0, 4 * advance, VECTOR_BYTES):
                vectors.fetch_ahead(b, b.add(at(b, row, taps, pitch), I64(line)))
            is_last = b.icmp_signed("<", left, I64(reach))
            with b.if_then(is_last, likely=False):  # The end of a row is read from a padded copy.
                numba_internals.memset(b, vectors.pointer(b, scratch), I64(reach), 0)
                vectors.copy_bytes(b, row, scratch, left)
            row, weight = b.select(is_last, scratch, row), read(b, at(b, weights, tap, 4), F32)
            windows = [read(b, at(b, row, part, advance), window) for part in range(4)]
            picks = [range(pixel * step, LANES * block * step, block * step) for pixel in range(block)]
            return [
                (decode(b, sample, vectors.shuffle(b, one, one, pick), mask), weight)
                for one in windows
                for pick in picks
            ]

        sums = _sums(b, taps, terms, 4 * block)
        if block == 1:
            return vectors.join(b, sums)
        weights = [read(b, at(b, at(b, shares, x, 2 * VECTOR_BYTES), i, VECTOR_BYTES), FLOATS) for i in range(8)]
        left = b.fmul(vectors.join(b, sums[::2]), vectors.join(b, weights[::2]))
        return vectors.multiply_add(b, vectors.join(b, sums[1::2]), vectors.join(b, weights[1::2]), left)

    def run(
        scratch: int, picture: int, y: int, x: int, count: int,
        pitch: int, top: int, ring: int, mask: int, weights: int, offsets: int, taps: int, length: int, shares: int,
        magic: int, gain: int, bias: int, bias_pitch: int, target: int,
    ) -> None:  # fmt: skip
        first, window = top + int32_at(offsets, y), weights + 4 * taps * y
        for i in range(0, count, 4):
            sums = sum_quad(scratch, picture, x + i, first, window, taps, pitch, ring, mask, length, shares)
            store(scratch + target + i * VECTOR_BYTES, finish(sums, magic, gain, bias, bias_pitch, y, i))

    return run
