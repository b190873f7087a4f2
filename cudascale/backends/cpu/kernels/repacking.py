"""Runs a pass that changes no value by moving its samples as integers, a row at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from cudascale.backends.cpu import tables
from cudascale.backends.cpu.jit import vectors
from cudascale.backends.cpu.jit.compiling import kernel
from cudascale.backends.cpu.jit.vectors import I64, VECTOR_BYTES, Builder, at, least, operation, read, write
from cudascale.backends.cpu.kernels.driver import Code, locate
from cudascale.backends.cpu.lower.surfaces import Surface, moved
from cudascale.plan.layout import Plane, Samples
from cudascale.plan.plan import Pass
from cudascale.plan.steps import SLOTS, Affine, Snap

_AHEAD = 2048  # bytes that loads and stores prefetch


def origins(one: Pass, source: Surface, target: Surface) -> list[Samples] | None:
    """The source samples that each of the pass's components repeats, or None if any has to be computed."""
    steps = [step for step in one.steps if not isinstance(step, Snap)]
    if (source.format.sample, source.format.depth) != (target.format.sample, target.format.depth):
        return None
    if len(steps) > 1 or not isinstance(steps[0], Affine):
        return None
    unchanged = {
        component: moved(source.layout.components[component], read.left, read.top)
        for read in one.inputs
        if tables.is_unchanged(read.x) and tables.is_unchanged(read.y)
        for component in read.components
    }
    found = []
    for row, output in zip(steps[0].matrix * 2**source.format.shift, one.outputs):
        slot = int(row.argmax())
        is_clamped = target.format.is_float and (output.low, output.high) != (-math.inf, math.inf)
        if slot not in unchanged or is_clamped or np.abs(row - np.eye(SLOTS + 1)[slot]).max() > 1e-9:
            return None
        found.append(unchanged[slot])
    return found


def row_code(origins: Sequence[Samples], planes: Sequence[Plane], width: int, source: Surface, target: Surface) -> Code:
    """`origins` are in the order that the members of `planes` count in."""
    code = Code()
    size = source.size
    for run in (run for plane in planes for run in _runs(origins, plane, width, size)):
        for index, samples in enumerate(run.sources):
            code.add(locate(), samples, pitch=samples.pitch, index=index)
        source_step, step = run.sources[0].pixel_stride // size, run.target.pixel_stride // size
        is_compact = 0 < source_step <= 4 and 0 < step <= 4
        known_steps = (source_step, step) if is_compact else (0, 0)
        code.add(
            repack(size, sum(1 << channel for channel in run.channels), *known_steps),
            run.target,
            pitch=run.target.pitch, width=run.width, source_step=source_step, step=step,
            mask=-1 if source.format.is_float else source.format.storage_max,
            down=source.format.shift, up=target.format.shift,
        )  # fmt: skip
    return code


class _Run(NamedTuple):
    """Rows of one step, which become these channels of the target's pixels."""

    sources: Sequence[Samples]
    channels: Sequence[int]
    target: Samples
    width: int


def _runs(origins: Sequence[Samples], plane: Plane, width: int, size: int) -> list[_Run]:
    sources = [origins[member] for member in plane.members]
    target = plane.samples
    if len({samples.pixel_stride for samples in sources}) > 1:
        return [_Run([samples], [channel], target, width) for samples, channel in zip(sources, plane.channels)]
    in_order = [sources[0]._replace(offset=sources[0].offset + channel * size) for channel in plane.channels]
    if sources == in_order and sources[0].pixel_stride == target.pixel_stride == len(sources) * size:
        # Whole pixels keep their order, so a row is copied as one long channel.
        return [
            _Run(
                [sources[0]._replace(pixel_stride=size)], [0], target._replace(pixel_stride=size), width * len(sources)
            )
        ]
    return [_Run(sources, plane.channels, target, width)]


@kernel
def repack(size: int, owned: int, known_source_step: int, known_step: int) -> Callable[..., None]:
    """Moves the rows that `locate` found to the channels whose bits are set in `owned`.

    Steps count samples. Where they are known, all but the last pixel move as vectors; otherwise both are zero.
    """
    stored, block = ir.IntType(8 * size), VECTOR_BYTES // size
    channels = [channel for channel in range(4) if owned >> channel & 1]
    # Each lane of a block's lines in the target, as a lane of the sources end to end. Gaps are negative.
    lanes = np.full((block, max(known_step, channels[-1] + 1)), -1)
    lanes[:, channels] = np.arange(len(channels) * block).reshape(-1, block).T

    def rows(b: Builder, scratch: ir.Value) -> list[ir.Value]:
        return [read(b, at(b, scratch, index, 8), I64) for index in range(len(channels))]

    def lines(b: Builder, row: ir.Value, x: ir.Value, step: int) -> Iterator[ir.Value]:
        for line in range(step):
            start = at(b, at(b, row, x, step * size), line, VECTOR_BYTES)
            vectors.fetch_ahead(b, b.add(start, I64(_AHEAD)))
            yield start

    def recode(b: Builder, samples: ir.Value, *coding: ir.Value) -> ir.Value:
        """Only 16-bit samples have unused bits."""
        if size != 2:
            return samples
        mask, down, up = (vectors.spread(b, b.trunc(value, stored), samples.type.count) for value in coding)
        return b.shl(b.lshr(b.and_(samples, mask), down), up)

    @operation(types.void)
    def move_block(b: Builder, scratch: ir.Value, target: ir.Value, x: ir.Value, *coding: ir.Value) -> None:
        parts = []
        for row in rows(b, scratch) if known_step else ():
            pixels = [read(b, start, ir.VectorType(stored, block)) for start in lines(b, row, x, known_source_step)]
            parts.append(recode(b, vectors.pick(b, pixels, np.arange(block) * known_source_step), *coding))
        for start, order in zip(lines(b, target, x, known_step), lanes.reshape(-1, block)):
            mask = ir.VectorType(ir.IntType(1), block)((order >= 0).tolist())
            vectors.write_masked(b, start, vectors.pick(b, parts, order.clip(0)), mask)

    @operation(types.void)
    def move_pixels(b: Builder, *values: ir.Value) -> None:
        scratch, target, first, width, source_step, step, *coding = values
        sources = rows(b, scratch)
        with vectors.loop(b, first, width) as x:
            for channel, row in zip(channels, sources):
                sample = read(b, at(b, row, b.mul(x, source_step), size), ir.VectorType(stored, 1))
                write(b, at(b, target, at(b, I64(channel), x, step), size), recode(b, sample, *coding))

    def run(
        scratch: int, picture: int, y: int, _x: int, _count: int,
        pitch: int, width: int, source_step: int, step: int, mask: int, down: int, up: int,
    ) -> None:  # fmt: skip
        # A block that took in the last pixel would read the gap after it.
        target = picture + y * pitch
        stop = width - 1 if known_step and width > block else 0
        for x in range(0, stop, block):
            move_block(scratch, target, least(x, stop - block), mask, down, up)
        move_pixels(scratch, target, stop, width, source_step, step, mask, down, up)

    return run
