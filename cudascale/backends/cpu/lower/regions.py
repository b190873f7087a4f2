"""Turns a pass, and the layouts of its pictures, into regions for the native loop."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cudascale.backends.cpu import tables
from cudascale.backends.cpu.jit.vectors import LANES
from cudascale.backends.cpu.kernels import filtering, pointwise, repacking, storing
from cudascale.backends.cpu.kernels.driver import Code, Region
from cudascale.backends.cpu.kernels.mixing import plan_mix
from cudascale.backends.cpu.lower import sources
from cudascale.backends.cpu.lower.arithmetic import Arithmetic, Fill
from cudascale.backends.cpu.lower.surfaces import Surface, moved
from cudascale.core.integers import ceil_div
from cudascale.plan.layout import Plane
from cudascale.plan.plan import Pass, PassInput
from cudascale.plan.steps import SLOTS, Affine, Snap


class Box(NamedTuple):
    """Part of a pass's grid, in the source's orientation."""

    left: int
    top: int
    width: int
    height: int
    transposed: bool

    @property
    def corner(self) -> tuple[int, int]:
        """The column and row of the target where it starts."""
        return (self.top, self.left) if self.transposed else (self.left, self.top)


class Filtered(NamedTuple):
    """A region that filters, and what its launch must know about it."""

    region: Region
    scratch_end: int
    is_mixed: bool


def without_bars(one: Pass) -> Pass:
    """The pass for the picture alone."""
    inputs = tuple(
        read._replace(x=read.x._replace(before=0, after=0), y=read.y._replace(before=0, after=0)) for read in one.inputs
    )
    return one._replace(inputs=inputs)


def divide(one: Pass, transposed: bool, constant_bars: bool) -> Iterator[tuple[Pass, Box]]:
    """The pass and its grid, or with constant bars a pass for the picture and one without inputs for each bar."""
    x, y = one.inputs[0].x, one.inputs[0].y
    if not constant_bars:
        yield one, Box(0, 0, x.outputs, y.outputs, transposed)
        return
    yield without_bars(one), Box(x.before, y.before, x.count, y.count, transposed)
    background = Affine(np.array([[*[0] * SLOTS, output.background] for output in one.outputs]))
    outputs = tuple(output._replace(low=-math.inf, high=math.inf, dithered=False) for output in one.outputs)
    for left, top, width, height in (
        (0, 0, x.outputs, y.before),
        (0, y.before, x.before, y.count),
        (x.before + x.count, y.before, x.after, y.count),
        (0, y.before + y.count, x.outputs, y.after),
    ):
        if width and height:
            yield Pass((), (background,), one.components, outputs), Box(left, top, width, height, transposed)


def repack_region(one: Pass, box: Box, source: Surface, target: Surface) -> Region | None:
    """The region that makes `box` with no arithmetic, if there is one."""
    if box.transposed or not (origins := repacking.origins(one, source, target)):
        return None
    planes = [plane._replace(samples=moved(plane.samples, *box.corner)) for plane in target.planes(one.components)]
    return Region(0, box.height, 1, repacking.row_code(origins, planes, box.width, source, target), Code())


def filter_region(one: Pass, box: Box, source: Surface, target: Surface, columns: int) -> Filtered:
    """The region that makes `box` using scratch from `columns` on."""
    steps = [step for step in one.steps if not isinstance(step, Snap)]
    inputs = [
        read for read in one.inputs if not isinstance(steps[0], Affine) or steps[0].matrix[:, read.components].any()
    ]
    in_rows = (
        not box.transposed
        and box.width >= 4 * LANES
        and all(sources.suits_rows(read, source) for read in inputs)
        and all(map(target.is_compact, one.components))
    )
    strip, tile = Code(), Code()
    fills: dict[int, Fill] = {}
    mix = None if all(map(sources.is_regular, inputs)) else plan_mix(inputs, one.steps, source.format.storage_max)
    filtered = len(mix.gains) if mix else sum(len(read.components) for read in inputs)
    is_direct = (
        not in_rows and len(steps) == filtered == 1 and _suits_direct_store(inputs[0], one.components, box, target)
    )

    def add_across(is_shared: bool, is_long: bool, **settings: Any) -> None:
        if not is_direct:
            tile.add(filtering.filter_across(is_shared, is_long), **settings)
            return
        picture = moved(target.layout.components[one.components[0]], *box.corner)
        store = filtering.filter_across_and_store(target.format.sample, is_shared)
        tile.add(store, picture, pitch=picture.pitch, height=box.height, **_coding(target), **settings)

    for read in inputs:
        if in_rows:
            fills |= sources.row_fills(tile, read, source)
        else:
            more, columns = sources.strip_fills(strip, add_across, read, source, mix, columns)
            fills |= more
    column, row = box.corner
    dither = tables.Dither(column % LANES, row % LANES, box.transposed, in_rows)
    tiles = Arithmetic(tile, fills).run(mix.steps if mix else one.steps, one.outputs, dither)
    for result, output in zip(tiles, one.outputs):
        if target.format.is_float and (output.low, output.high) != (-math.inf, math.inf):
            tile.add(pointwise.clamp(), tile=result, low=float(output.low), high=float(output.high))
    for plane in () if is_direct else target.planes(one.components):
        _add_store(tile, plane, tiles, target, one.components[plane.members[0]], box, in_rows)
    if in_rows:
        region = Region(ceil_div(box.width, LANES), box.height, 1, strip, tile)
    else:
        region = Region(box.width, box.height, LANES, strip, tile)
    return Filtered(region, scratch_end=columns, is_mixed=mix is not None and not in_rows)


def _suits_direct_store(read: PassInput, components: Sequence[int], box: Box, target: Surface) -> bool:
    """Whether the one component that is filtered becomes one integer plane."""
    return (
        len(components) == 1
        and tables.table(read.x).weights.shape[1] <= filtering.LONG
        and target.layout.components[components[0]].pixel_stride == target.size
        and not (box.transposed or target.format.is_float)
    )


def _coding(target: Surface) -> dict[str, int]:
    return {"peak": target.format.peak, "shift": target.format.shift}


def _add_store(
    code: Code, plane: Plane, tiles: list[int], target: Surface, component: int, box: Box, in_rows: bool
) -> None:
    picture, sample = moved(plane.samples, *box.corner), target.format.sample
    step, pitch = (picture.pitch, picture.pixel_stride) if box.transposed else (picture.pixel_stride, picture.pitch)
    coding = _coding(target) | {"ring": target.rings[component]}
    if not target.is_compact(component):
        tile = tiles[plane.members[0]]
        code.add(
            storing.store_scattered(sample), picture, step=step, pitch=pitch, height=box.height, tile=tile, **coding
        )
        return
    by_channel = {channel: tiles[member] for channel, member in zip(plane.channels, plane.members)}
    pixel = tuple(map(by_channel.get, range(picture.pixel_stride // target.size)))
    order, owned = tables.interleaving(pixel, target.size)
    if in_rows or box.transposed:
        store = storing.store_rows(sample, len(pixel))
        shape = {"x_bytes": step * (LANES if in_rows else 1), "y_bytes": pitch, "transposed": box.transposed}
        shape["width"] = box.width if in_rows else box.height
    else:
        store, shape = storing.store_columns(sample), {"step": step, "pitch": pitch, "height": box.height}
    code.add(store, picture, order=order, owned=owned, **shape, **coding)
