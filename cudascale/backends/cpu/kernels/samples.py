"""Turns vectors of stored samples into float32 and back."""

import numpy as np
from llvmlite import ir

from cudascale.backends.cpu.jit.compiling import converts_float16
from cudascale.backends.cpu.jit.vectors import F32, FLOATS, I32, LANES, WORDS, Builder, replace_where, smaller, spread
from cudascale.core.formats import SAMPLE_BYTES

_HALVES = ir.VectorType(ir.HalfType(), LANES)
_REBIAS = 127 - 15  # between the exponents of float32 and float16


def stored_type(sample: str) -> ir.VectorType:
    """A vector of samples as raw bits."""
    return ir.VectorType(ir.IntType(8 * SAMPLE_BYTES[sample]), LANES)


def decode(b: Builder, sample: str, stored: ir.Value, mask: ir.Value) -> ir.Value:
    """Only the bits in `mask` count, in a 16-bit integer."""
    if sample == "float32":
        return b.bitcast(stored, FLOATS)
    if sample == "float16":
        return b.fpext(b.bitcast(stored, _HALVES), FLOATS) if converts_float16() else _from_float16(b, stored)
    if sample == "uint16":
        stored = b.and_(stored, spread(b, b.trunc(mask, stored.type.element)))
    return b.sitofp(b.zext(stored, WORDS), FLOATS)


def encode(b: Builder, sample: str, value: ir.Value, peak: ir.Value, shift: ir.Value) -> ir.Value:
    """Gives each sample in the low bits of a 32-bit word. Integers are clamped to `peak`; all round ties to even."""
    if sample == "float32":
        return b.bitcast(value, WORDS)
    if sample == "bfloat16":
        return _keeping_nan(b, value, _drop_bits(b, b.bitcast(value, WORDS), 16))
    if sample == "float16":
        if not converts_float16():
            return _keeping_nan(b, value, _to_float16(b, value))
        return b.zext(b.bitcast(b.fptrunc(value, _HALVES), stored_type(sample)), WORDS)
    # From 2**23 on, floats are whole numbers, so the sum holds the rounded value in its low bits.
    whole = b.bitcast(b.fadd(replace_where(b, value, "<", F32(0), nan=True), FLOATS(2.0**23)), WORDS)
    whole = smaller(b, whole, b.add(spread(b, b.trunc(peak, I32)), bits_of(2**23)))
    if sample == "uint8":
        return b.and_(whole, WORDS(0xFF))
    return b.shl(b.and_(whole, WORDS(0xFFFF)), spread(b, b.trunc(shift, I32)))


def bits_of(number: float) -> ir.Value:
    return WORDS(int(np.float32(number).view(np.int32)))


def _drop_bits(b: Builder, bits: ir.Value, count: int) -> ir.Value:
    """Shifts right, rounding ties to even."""
    odd = b.and_(b.lshr(bits, WORDS(count)), WORDS(1))
    return b.lshr(b.add(b.add(bits, WORDS(2 ** (count - 1) - 1)), odd), WORDS(count))


def _keeping_nan(b: Builder, value: ir.Value, encoded: ir.Value) -> ir.Value:
    return b.select(b.fcmp_unordered("uno", value, value), WORDS(0x7FFF), encoded)


def _from_float16(b: Builder, stored: ir.Value) -> ir.Value:
    bits = b.zext(stored, WORDS)
    size = b.and_(bits, WORDS(0x7FFF))
    scaled = b.bitcast(b.fmul(b.bitcast(b.shl(size, WORDS(13)), FLOATS), FLOATS(2.0**_REBIAS)), WORDS)
    scaled = b.select(b.icmp_signed("<", size, WORDS(0x7C00)), scaled, b.or_(scaled, bits_of(np.inf)))
    return b.bitcast(b.or_(scaled, b.shl(b.xor(bits, size), WORDS(16))), FLOATS)


def _to_float16(b: Builder, value: ir.Value) -> ir.Value:
    bits = b.bitcast(value, WORDS)
    size = b.and_(bits, WORDS(0x7FFFFFFF))
    normal = smaller(b, _drop_bits(b, b.sub(size, WORDS(_REBIAS << 23)), 13), WORDS(0x7C00))
    # Next to a half, float32's last bit is worth the smallest float16.
    tiny = b.sub(b.bitcast(b.fadd(b.bitcast(size, FLOATS), FLOATS(0.5)), WORDS), bits_of(0.5))
    return b.or_(
        b.select(b.icmp_signed("<", size, bits_of(2**-14)), tiny, normal), b.lshr(b.xor(bits, size), WORDS(16))
    )
