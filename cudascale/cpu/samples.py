"""Turns vectors of stored samples into float32 and back."""

from llvmlite import ir

from cudascale.cpu.vectors import F32, FLOATS, LANES, WORDS, Builder, replace_where, smaller, spread
from cudascale.formats import SAMPLE_BYTES

_BITS_OF_2_23 = 0x4B000000
_HALVES = ir.VectorType(ir.HalfType(), LANES)


def stored_type(sample: str) -> ir.VectorType:
    """A vector of samples as raw bits."""
    return ir.VectorType(ir.IntType(8 * SAMPLE_BYTES[sample]), LANES)


def decode(b: Builder, sample: str, stored: ir.Value, mask: ir.Value) -> ir.Value:
    """Only the bits in `mask` count, in a 16-bit integer."""
    if sample == "float32":
        return b.bitcast(stored, FLOATS)
    if sample == "float16":
        return b.fpext(b.bitcast(stored, _HALVES), FLOATS)
    if sample == "uint16":
        stored = b.and_(stored, spread(b, b.trunc(mask, stored.type.element)))
    return b.sitofp(b.zext(stored, WORDS), FLOATS)


def encode(b: Builder, sample: str, value: ir.Value, peak: ir.Value, shift: ir.Value) -> ir.Value:
    """Gives each sample in the low bits of a 32-bit word. Integers are clamped to `peak`; all round ties to even."""

    def words(number: int) -> ir.Value:
        return spread(b, WORDS.element(number))

    if sample == "float16":
        return b.zext(b.bitcast(b.fptrunc(value, _HALVES), stored_type(sample)), WORDS)
    bits = b.bitcast(value, WORDS)
    if sample == "float32":
        return bits
    if sample == "bfloat16":
        odd = b.and_(b.lshr(bits, words(16)), words(1))
        rounded = b.lshr(b.add(b.add(bits, words(0x7FFF)), odd), words(16))
        return b.select(b.fcmp_unordered("uno", value, value), words(0x7FC0), rounded)
    # From 2**23 on, floats are whole numbers, so the sum holds the rounded value in its low bits.
    whole = b.bitcast(b.fadd(replace_where(b, value, "<", F32(0), nan=True), spread(b, F32(2**23))), WORDS)
    whole = smaller(b, whole, b.add(spread(b, b.trunc(peak, WORDS.element)), words(_BITS_OF_2_23)))
    if sample == "uint8":
        return b.and_(whole, words(0xFF))
    return b.shl(b.and_(whole, words(0xFFFF)), spread(b, b.trunc(shift, WORDS.element)))
