"""Kernels for the steps of a plan. Their settings name tiles by their offsets in scratch."""

from collections.abc import Callable

import numpy as np
from llvmlite import ir

from cudascale.cpu import vectors
from cudascale.cpu.compiling import kernel
from cudascale.cpu.vectors import (
    F32,
    FLOATS,
    I32,
    I64,
    LANES,
    QUAD_BYTES,
    VECTOR_BYTES,
    WORDS,
    Builder,
    as_float,
    at_least,
    at_most,
    float_at,
    fma,
    int32_at,
    load,
    load_quad,
    multiply,
    operation,
    spread,
    store,
)
from cudascale.steps import LUT_HIGH, LUT_LOW, LUT_SHIFT


def _interpolate(b: Builder, value: ir.Value, table: ir.Value) -> ir.Value:
    """Looks a vector up as `steps` describes. NaN reads the first knot and comes out as NaN."""
    bits = b.bitcast(vectors.saturate(b, value, F32(LUT_LOW), F32(LUT_HIGH)), WORDS)
    bits = b.sub(bits, spread(b, I32(int(np.float32(LUT_LOW).view(np.int32)))))
    index = b.lshr(bits, spread(b, I32(LUT_SHIFT)))
    fraction = b.sitofp(b.and_(bits, spread(b, I32(2**LUT_SHIFT - 1))), FLOATS)
    # One load fetches both knots.
    pairs = ir.VectorType(I64, LANES)(None)
    for lane in range(LANES):
        knot = vectors.at(b, table, b.zext(b.extract_element(index, I32(lane)), I64), 4)
        pairs = b.insert_element(pairs, vectors.read(b, knot, I64), I32(lane))
    knots = b.bitcast(pairs, ir.VectorType(F32, 2 * LANES))
    low, high = (vectors.shuffle(b, knots, knots, range(first, 2 * LANES, 2)) for first in (0, 1))
    result = vectors.multiply_add(b, b.fsub(high, low), b.fmul(fraction, spread(b, F32(2.0**-LUT_SHIFT))), low)
    return b.select(b.fcmp_unordered("uno", value, value), value, result)


_look_up = operation()(_interpolate)


@operation()
def _look_up_mirrored(b: Builder, value: ir.Value, table: ir.Value, floor: ir.Value) -> ir.Value:
    """Values below `floor`, which is zero or minus infinity, give `-table(-value)`."""
    mirrored = b.fcmp_ordered("<", value, spread(b, floor))
    result = _interpolate(b, b.select(mirrored, b.fneg(value), value), table)
    return b.select(mirrored, b.fneg(result), result)


@operation()
def _divide_visible(b: Builder, value: ir.Value, alpha: ir.Value, gate: ir.Value, threshold: ir.Value) -> ir.Value:
    hidden = b.or_(*(b.fcmp_ordered("<", tested, spread(b, threshold)) for tested in (alpha, gate)))
    return b.select(hidden, FLOATS(None), b.fdiv(value, alpha))


@operation(vectors.quad)
def load_bias(b: Builder, bias: ir.Value, pitch: ir.Value, y: ir.Value, index: ir.Value) -> ir.Value:
    """What to add to four vectors of a tile, from a `tables.Bias`."""
    row = vectors.at(b, bias, b.and_(y, I64(LANES - 1)), pitch)
    return vectors.read(b, vectors.at(b, row, b.and_(index, I64(LANES - 1)), VECTOR_BYTES), vectors.QUAD)


@kernel
def combine() -> Callable[..., None]:
    """Adds `terms` tiles, each times its gain, to the bias."""

    def run(
        scratch: int, _picture: int, y: int, _x: int, count: int,
        sources: int, gains: int, terms: int, bias: int, bias_pitch: int, target: int,
    ) -> None:  # fmt: skip
        for i in range(0, count, 4):
            total = load_bias(bias, bias_pitch, y, i)
            for term in range(terms):
                total = fma(
                    load_quad(scratch + int32_at(sources, term) + i * VECTOR_BYTES), float_at(gains, term), total
                )
            store(scratch + target + i * VECTOR_BYTES, total)

    return run


@kernel
def clamp() -> Callable[..., None]:
    def run(scratch: int, _picture: int, _y: int, _x: int, count: int, tile: int, low: int, high: int) -> None:
        for i in range(scratch, scratch + count * VECTOR_BYTES, VECTOR_BYTES):
            store(i + tile, at_most(at_least(load(i + tile), as_float(low)), as_float(high)))

    return run


@kernel
def curve() -> Callable[..., None]:
    def run(scratch: int, _picture: int, _y: int, _x: int, count: int, tile: int, table: int, floor: int) -> None:
        for i in range(scratch, scratch + count * VECTOR_BYTES, VECTOR_BYTES):
            store(i + tile, _look_up_mirrored(load(i + tile), table, as_float(floor)))

    return run


@kernel
def gain() -> Callable[..., None]:
    """Multiplies three tiles by what `table` gives for their weighted sum, or their maximum if `weights` is null."""

    def run(
        scratch: int, _picture: int, _y: int, _x: int, count: int,
        first: int, second: int, third: int, table: int, weights: int,
    ) -> None:  # fmt: skip
        for i in range(scratch, scratch + count * VECTOR_BYTES, VECTOR_BYTES):
            red, green, blue = load(i + first), load(i + second), load(i + third)
            if weights:
                level = multiply(red, float_at(weights, 0))
                level = fma(blue, float_at(weights, 2), fma(green, float_at(weights, 1), level))
            else:
                level = at_least(at_least(red, green), blue)
            factor = _look_up(level, table)
            store(i + first, multiply(red, factor))
            store(i + second, multiply(green, factor))
            store(i + third, multiply(blue, factor))

    return run


@kernel
def weigh() -> Callable[..., None]:
    def run(scratch: int, _picture: int, _y: int, _x: int, count: int, tile: int, alpha: int) -> None:
        for i in range(scratch, scratch + count * VECTOR_BYTES, QUAD_BYTES):
            store(i + tile, multiply(load_quad(i + tile), load_quad(i + alpha)))

    return run


@kernel
def unweigh() -> Callable[..., None]:
    def run(
        scratch: int, _picture: int, _y: int, _x: int, count: int, tile: int, alpha: int, gate: int, threshold: int
    ) -> None:
        for i in range(scratch, scratch + count * VECTOR_BYTES, VECTOR_BYTES):
            store(i + tile, _divide_visible(load(i + tile), load(i + alpha), load(i + gate), as_float(threshold)))

    return run
