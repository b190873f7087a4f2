"""Kernels for the steps of a plan. Their settings name tiles by their offsets in scratch."""

from collections.abc import Callable

from llvmlite import ir
from numba import types

from cudascale.backends.cpu.jit import numba_internals, vectors
from cudascale.backends.cpu.jit.compiling import kernel
from cudascale.backends.cpu.jit.vectors import (
    F32,
    FLOATS,
    I64,
    LANES,
    QUAD_BYTES,
    VECTOR_BYTES,
    WORDS,
    Builder,
    as_float,
    at,
    at_least,
    at_most,
    load,
    load_quad,
    multiply,
    operation,
    read,
    spread,
    store,
)
from cudascale.backends.cpu.kernels.driver import TILE_BYTES
from cudascale.backends.cpu.kernels.samples import bits_of
from cudascale.plan.steps import LUT_HIGH, LUT_LOW, LUT_SHIFT


def _position(b: Builder, value: ir.Value, floor: ir.Value) -> tuple[ir.Value, ir.Value]:
    """Where values lie in a table, as `steps` describes, and which are mirrored. NaN lies at the first knot."""
    mirrored = b.fcmp_ordered("<", value, spread(b, floor))
    size = vectors.replace_where(b, b.select(mirrored, b.fneg(value), value), "<", F32(LUT_LOW), nan=True)
    bits = b.bitcast(vectors.replace_where(b, size, ">", F32(LUT_HIGH)), WORDS)
    return b.sub(bits, bits_of(LUT_LOW)), mirrored


@operation()
def _knot_index(b: Builder, value: ir.Value, floor: ir.Value) -> ir.Value:
    return b.bitcast(b.lshr(_position(b, value, floor)[0], WORDS(LUT_SHIFT)), FLOATS)


@operation(types.void)
def _fetch_knots(b: Builder, table: ir.Value, indices: ir.Value, pairs: ir.Value) -> None:
    """One load fetches the knots on both sides of a value."""
    for lane in range(LANES):
        pair = read(b, at(b, table, vectors.read_index(b, indices, lane), 4), I64)
        vectors.write(b, at(b, pairs, lane, 8), pair)


@operation()
def _interpolate(b: Builder, value: ir.Value, floor: ir.Value, pairs: ir.Value) -> ir.Value:
    position, mirrored = _position(b, value, floor)
    fraction = b.sitofp(b.and_(position, WORDS(2**LUT_SHIFT - 1)), FLOATS)
    knots = [read(b, at(b, pairs, half, VECTOR_BYTES), FLOATS) for half in (0, 1)]
    low, high = (vectors.shuffle(b, knots[0], knots[1], range(first, 2 * LANES, 2)) for first in (0, 1))
    result = vectors.multiply_add(b, b.fsub(high, low), b.fmul(fraction, FLOATS(2.0**-LUT_SHIFT)), low)
    return b.select(b.fcmp_unordered("uno", value, value), value, b.select(mirrored, b.fneg(result), result))


@operation()
def _divide_visible(b: Builder, value: ir.Value, alpha: ir.Value, gate: ir.Value, threshold: ir.Value) -> ir.Value:
    hidden = b.or_(*(b.fcmp_ordered("<", tested, spread(b, threshold)) for tested in (alpha, gate)))
    return b.select(hidden, FLOATS(None), b.fdiv(value, alpha))


def _read_bias(b: Builder, bias: ir.Value, pitch: ir.Value, y: ir.Value, index: ir.Value) -> ir.Value:
    """What to add to four vectors of a tile, from a `tables.Bias`."""
    row = at(b, bias, b.and_(y, I64(LANES - 1)), pitch)
    return read(b, at(b, row, b.and_(index, I64(LANES - 1)), VECTOR_BYTES), vectors.QUAD)


@operation()
def finish(b: Builder, sums: ir.Value, magic: ir.Value, gain: ir.Value, *bias: ir.Value) -> ir.Value:
    """The first steps on a quad: it snaps if there is a `magic`, then applies `gain` and the bias if there is one."""
    result = numba_internals.alloca_once_value(b, sums)
    with b.if_then(b.icmp_unsigned("!=", magic, I64(0))):
        magics = spread(b, vectors.float_from_bits(b, magic), sums.type.count)
        b.store(b.fsub(b.fadd(sums, magics), magics), result)
    with b.if_then(b.icmp_unsigned("!=", bias[0], I64(0))):
        b.store(vectors.multiply_add(b, b.load(result), vectors.float_from_bits(b, gain), _read_bias(b, *bias)), result)
    return b.load(result)


@kernel
def snap() -> Callable[..., None]:
    def run(scratch: int, _picture: int, _y: int, _x: int, count: int, tile: int, magic: int) -> None:
        for i in range(scratch, scratch + count * VECTOR_BYTES, QUAD_BYTES):
            store(i + tile, finish(load_quad(i + tile), magic, 0, 0, 0, 0, 0))

    return run


@kernel
def combine(terms: int) -> Callable[..., None]:
    """Adds `terms` tiles, each times its gain, to the bias."""

    @operation(types.void)
    def add_up(b: Builder, *values: ir.Value) -> None:
        scratch, y, count, sources, gains, bias, bias_pitch, target = values
        tiles = [b.add(scratch, vectors.read_index(b, sources, term)) for term in range(terms)]
        factors = [read(b, at(b, gains, term, 4), F32) for term in range(terms)]
        with vectors.loop(b, I64(0), count, 4) as i:
            total = _read_bias(b, bias, bias_pitch, y, i)
            for tile, factor in zip(tiles, factors):
                total = vectors.multiply_add(b, read(b, at(b, tile, i, VECTOR_BYTES), vectors.QUAD), factor, total)
            vectors.write(b, at(b, b.add(scratch, target), i, VECTOR_BYTES), total)

    def run(
        scratch: int, _picture: int, y: int, _x: int, count: int,
        sources: int, gains: int, bias: int, bias_pitch: int, target: int,
    ) -> None:  # fmt: skip
        add_up(scratch, y, count, sources, gains, bias, bias_pitch, target)

    return run


@kernel
def clamp() -> Callable[..., None]:
    def run(scratch: int, _picture: int, _y: int, _x: int, count: int, tile: int, low: int, high: int) -> None:
        for i in range(scratch, scratch + count * VECTOR_BYTES, VECTOR_BYTES):
            store(i + tile, at_most(at_least(load(i + tile), as_float(low)), as_float(high)))

    return run


@kernel
def curve() -> Callable[..., None]:
    """Values below `floor`, which is zero or minus infinity, give `-table(-value)`.

    Three short loops through the start of scratch run twice as fast as one that waits for each look-up.
    """

    def run(scratch: int, _picture: int, _y: int, _x: int, count: int, tile: int, table: int, floor: int) -> None:
        values = scratch + tile
        pairs = scratch + TILE_BYTES
        size = count * VECTOR_BYTES
        for i in range(0, size, VECTOR_BYTES):
            store(scratch + i, _knot_index(load(values + i), as_float(floor)))
        for i in range(0, size, VECTOR_BYTES):
            _fetch_knots(table, scratch + i, pairs + 2 * i)
        for i in range(0, size, VECTOR_BYTES):
            store(values + i, _interpolate(load(values + i), as_float(floor), pairs + 2 * i))

    return run


@kernel
def largest() -> Callable[..., None]:
    def run(
        scratch: int, _picture: int, _y: int, _x: int, count: int, first: int, second: int, third: int, target: int
    ) -> None:
        for i in range(scratch, scratch + count * VECTOR_BYTES, VECTOR_BYTES):
            store(i + target, at_least(at_least(load(i + first), load(i + second)), load(i + third)))

    return run


@kernel
def multiply_tiles() -> Callable[..., None]:
    def run(scratch: int, _picture: int, _y: int, _x: int, count: int, tile: int, factor: int) -> None:
        for i in range(scratch, scratch + count * VECTOR_BYTES, QUAD_BYTES):
            store(i + tile, multiply(load_quad(i + tile), load_quad(i + factor)))

    return run


@kernel
def unpremultiply() -> Callable[..., None]:
    def run(
        scratch: int, _picture: int, _y: int, _x: int, count: int, tile: int, alpha: int, gate: int, threshold: int
    ) -> None:
        for i in range(scratch, scratch + count * VECTOR_BYTES, VECTOR_BYTES):
            store(i + tile, _divide_visible(load(i + tile), load(i + alpha), load(i + gate), as_float(threshold)))

    return run
