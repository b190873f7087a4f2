"""Turns a pass, and the layouts of its pictures, into jobs."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from cudascale.cpu import filtering, pointwise, storing, tables
from cudascale.cpu.arithmetic import TILES_END, Arithmetic, Fill
from cudascale.cpu.driver import Code, Job
from cudascale.cpu.vectors import LANES, VECTOR_BYTES
from cudascale.filters import Axis
from cudascale.formats import SAMPLE_BYTES, PixelFormat
from cudascale.layout import Layout, Plane, Samples, group_planes
from cudascale.plan import Input, Pass, Stage
from cudascale.steps import SLOTS, Affine

NO_RING = -1


class Side(NamedTuple):
    """The source or target of a stage. Row `y` of component `i` is kept in row `y & rings[i]`."""

    format: PixelFormat
    layout: Layout
    rings: Sequence[int] = (NO_RING,) * SLOTS

    @property
    def size(self) -> int:
        return SAMPLE_BYTES[self.format.sample]


class Box(NamedTuple):
    """Part of a pass's grid, in the source's orientation."""

    left: int
    top: int
    width: int
    height: int


def without_bars(one: Pass) -> tuple[Pass, Box]:
    """The pass that makes only the picture, and where in the grid that lies."""
    x, y = one.inputs[0].x, one.inputs[0].y
    inputs = tuple(read._replace(x=_bare(read.x), y=_bare(read.y)) for read in one.inputs)
    return one._replace(inputs=inputs), Box(x.before, y.before, x.count, y.count)


def whole_grid(one: Pass) -> Box:
    return Box(0, 0, one.inputs[0].x.outputs, one.inputs[0].y.outputs)


def _bare(axis: Axis) -> Axis:
    return axis._replace(before=0, after=0)


def bar_jobs(stage: Stage, one: Pass, target: Side) -> Iterator[Job]:
    """Jobs that fill the grid around the picture with the background."""
    (left, top, width, height), grid = without_bars(one)[1], whole_grid(one)
    background = Affine(np.array([[*[0] * SLOTS, output.background] for output in one.outputs]))
    outputs = tuple(output._replace(low=-math.inf, high=math.inf, dithered=False) for output in one.outputs)
    for box in (
        Box(0, 0, grid.width, top),
        Box(0, top, left, height),
        Box(left + width, top, grid.width - left - width, height),
        Box(0, top + height, grid.width, grid.height - top - height),
    ):
        if box.width and box.height:
            yield filter_job(stage, Pass((), (background,), one.components, outputs), box, target, target)[0]


def filter_job(stage: Stage, one: Pass, box: Box, source: Side, target: Side) -> tuple[Job, int]:
    """The job that makes `box`, and how many bytes of scratch it uses."""
    strip, tile, fills, end = Code(), Code(), dict[int, Fill](), TILES_END
    for read in one.inputs:
        for plane in group_planes(source.layout, read.components, source.format):
            end = _add_filters(strip, tile, fills, read, plane, source, end)
    column, row = (box.top, box.left) if stage.transposed else (box.left, box.top)
    dither = tables.Dither(column % LANES, row % LANES, stage.transposed)
    tiles = Arithmetic(tile, fills).run(one.steps, one.outputs, dither)
    for result, output in zip(tiles, one.outputs):
        if target.format.is_float and (output.low, output.high) != (-math.inf, math.inf):
            tile.add(pointwise.clamp(), tile=result, low=float(output.low), high=float(output.high))
    for plane in group_planes(target.layout, one.components, target.format):
        ring = target.rings[one.components[plane.members[0]]]
        plane = plane._replace(samples=_moved(plane.samples, column, row))
        _add_store(tile, plane, tiles, target, ring, box.height, stage.transposed)
    return Job(box.width, box.height, strip, tile), end


def copy_jobs(one: Pass, source: Side, target: Side) -> Iterator[Job]:
    """Jobs for a pass that changes no bit."""
    _, _, width, height = whole_grid(one)
    sources, targets = (group_planes(side.layout, one.components, side.format) for side in (source, target))
    pairs = [(first.samples, second.samples, 0) for first, second in zip(sources, targets)]
    if [plane[1:] for plane in sources] != [plane[1:] for plane in targets] or any(
        plane.samples.step != len(plane.members) * source.size for plane in (*sources, *targets)
    ):
        pairs = [(source.layout.components[i], target.layout.components[i], source.size) for i in one.components]
    for first, second, size in pairs:
        code = Code()
        code.add(storing.locate(), first)
        strides = {"source_step": first.step, "source_pitch": first.pitch, "step": second.step, "pitch": second.pitch}
        code.add(storing.copy(size), second, **strides, height=height)
        yield Job(width, height, code, Code())


def _moved(samples: Samples, column: int, row: int) -> Samples:
    return samples._replace(offset=samples.offset + column * samples.step + row * samples.pitch)


def _add_filters(
    strip: Code, tile: Code, fills: dict[int, Fill], read: Input, plane: Plane, source: Side, columns: int
) -> int:
    """Filters a plane down into scratch from `columns` on, and returns where that ends."""
    across, down = tables.weights(read.x), tables.weights(read.y)
    picture, size = _moved(plane.samples, read.left, read.top), source.size
    ring = source.rings[read.components[plane.members[0]]]
    # A mirrored view is read from its lowest address, and its columns are then taken in reverse.
    step, channels, offsets = picture.step // size, plane.channels, across.offsets
    behind = max(-step, 0) * (read.x.size - 1)
    samples = abs(step) * (read.x.size - 1) + channels[-1] + 1
    positions: int | np.ndarray = 0
    if is_gathered := samples < LANES or abs(step) > 4:
        bytes_in = np.add.outer(np.arange(read.x.size) * picture.step, np.array(channels) * size)
        positions = tables.padded(bytes_in.ravel())
        samples, step, channels, behind = len(positions), len(channels), tuple(range(len(channels))), 0
    block = LANES if is_gathered or samples < 4 * LANES else 4 * LANES
    if ring != NO_RING:  # A ring wraps round, so a crop cannot be folded into its address.
        picture, down = _moved(picture, 0, -read.top), down._replace(offsets=down.offsets + read.top)
    strip.add(
        filtering.filter_down(source.format.sample, block, is_gathered, down.taps > filtering.LONG),
        picture._replace(offset=picture.offset - behind * size),
        pitch=picture.pitch, ring=ring, mask=source.format.storage_max, samples=samples, positions=positions,
        weights=down.weights, offsets=down.offsets, taps=down.taps, height=read.y.outputs, columns=columns,
    )  # fmt: skip
    for member, channel in zip(plane.members, channels):
        fills[read.components[member]] = partial(
            tile.add,
            filtering.filter_across(across.taps > filtering.LONG),
            columns=columns + (behind + channel) * VECTOR_BYTES, step=step * VECTOR_BYTES,
            weights=across.weights, offsets=offsets, taps=across.taps,
        )  # fmt: skip
    return columns + samples * VECTOR_BYTES


def _add_store(
    code: Code, plane: Plane, tiles: list[int], target: Side, ring: int, height: int, transposed: bool
) -> None:
    picture, sample, size = plane.samples, target.format.sample, target.size
    common = {"height": height, "peak": target.format.peak, "shift": target.format.shift}
    if not 0 < picture.step <= 4 * size:
        step, pitch = (picture.pitch, picture.step) if transposed else (picture.step, picture.pitch)
        code.add(
            storing.store_scattered(sample), picture, step=step, pitch=pitch, tile=tiles[plane.members[0]], **common
        )
        return
    by_channel = {channel: tiles[member] for channel, member in zip(plane.channels, plane.members)}
    pixel = tuple(map(by_channel.get, range(picture.step // size)))
    order, owned = tables.interleaving(pixel, size)
    code.add(
        storing.store_rows(sample, len(pixel)) if transposed else storing.store_columns(sample),
        picture,
        step=picture.step, pitch=picture.pitch, ring=ring, order=order, owned=owned, is_dense=None not in pixel, **common,
    )  # fmt: skip
