"""Applies a pass's matrix between the two axes, where that leaves fewer components to filter across."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from cudascale.backends.cpu.jit import vectors
from cudascale.backends.cpu.jit.compiling import kernel
from cudascale.backends.cpu.jit.vectors import F32, FLOATS, I64, VECTOR_BYTES, Builder, at, operation, read
from cudascale.backends.cpu.kernels.driver import Code
from cudascale.plan.plan import PassInput
from cudascale.plan.steps import SLOTS, Affine, Snap, Step

_FINEST = 1.5 * 2**4  # the magic, for a peak of 1, of the finest grid that still hides a filter's error


class Mix(NamedTuple):
    """An early matrix: slot `i` is filtered across from `gains[i] @ components`, and `steps` replace the pass's."""

    gains: np.ndarray
    magic: float
    steps: tuple[Step, ...]


def plan_mix(inputs: Sequence[PassInput], steps: Sequence[Step], peak: int) -> Mix | None:
    match inputs, steps:
        case [source], [Affine(matrix)]:
            magic = 0.0
        case [source], [Snap(coarse), Affine(matrix)] if coarse / 4 >= _FINEST * peak:
            magic = coarse / 4  # Three snaps on this grid move a value less than the plan's one.
        case _:
            return None
    gains = matrix[:, source.components]
    outputs, components = gains.shape
    # Mixing a source column costs about as much as filtering an output column.
    if not gains.all() or abs(source.x.ratio) * outputs > components - outputs:
        return None
    # A mix stays within the source's range, which the grid suits.
    sizes, rest = np.abs(gains).sum(axis=1), np.zeros_like(matrix)
    rest[:, :outputs], rest[:, SLOTS] = np.diag(sizes), matrix[:, SLOTS]
    return Mix(np.ascontiguousarray(gains / sizes[:, None], np.float32), magic, (Snap(magic), Affine(rest)))


def add_mix(strip: Code, mix: Mix, sources: Sequence[int], width: int) -> None:
    """Overwrites the first of the transposed strips at `sources` with the mixes."""
    strip.add(
        _mix(*mix.gains.shape), sources=np.array(sources, np.int32), gains=mix.gains, magic=mix.magic, width=width
    )


@kernel
def _mix(outputs: int, components: int) -> Callable[..., None]:
    """Snaps before and after, so that a flat picture is still flat and on the grid when it is filtered across."""

    @operation(types.void)
    def mix_columns(b: Builder, *values: ir.Value) -> None:
        scratch, sources, gains, magic, width = values
        strips = [b.add(scratch, vectors.read_index(b, sources, i)) for i in range(components)]
        factors = [read(b, at(b, gains, i, 4), F32) for i in range(outputs * components)]
        magic = vectors.spread(b, vectors.float_from_bits(b, magic))
        with vectors.loop(b, I64(0), width) as x:
            columns = [at(b, strip, x, VECTOR_BYTES) for strip in strips]
            snapped = [b.fsub(b.fadd(read(b, column, FLOATS), magic), magic) for column in columns]
            for output in range(outputs):
                total = FLOATS(None)
                for value, factor in zip(snapped, factors[output * components :]):
                    total = vectors.multiply_add(b, value, factor, total)
                vectors.write(b, columns[output], b.fsub(b.fadd(total, magic), magic))

    def run(
        scratch: int, _picture: int, _y: int, _x: int, _count: int, sources: int, gains: int, magic: int, width: int
    ) -> None:
        mix_columns(scratch, sources, gains, magic, width)

    return run
