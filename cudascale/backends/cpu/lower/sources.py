"""Chooses the kernels that read and filter the inputs of a pass."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from cudascale.backends.cpu import tables
from cudascale.backends.cpu.jit.compiling import has_wide_registers
from cudascale.backends.cpu.jit.vectors import LANES, VECTOR_BYTES
from cudascale.backends.cpu.kernels import filtering
from cudascale.backends.cpu.kernels.driver import Code, locate
from cudascale.backends.cpu.kernels.mixing import Mix, add_mix
from cudascale.backends.cpu.lower.arithmetic import Fill
from cudascale.backends.cpu.lower.surfaces import NO_RING, Fold, Surface, moved
from cudascale.core.filters import Table
from cudascale.core.formats import SAMPLE_BYTES, PixelFormat
from cudascale.plan.layout import Plane, Samples
from cudascale.plan.plan import PassInput

# Adds the instruction that filters across, given `is_shared`, `is_long` and the settings.
AddAcross = Callable[..., None]


def down_table(read: PassInput, source: Surface) -> Table:
    """Pairs of rows share their loads, except where the zero weights that this adds could spread a NaN."""
    table = tables.table(read.y)
    return table if source.may_hold_nan or table.weights.shape[1] == 1 else tables.grouped(read.y, 2)


def is_regular(read: PassInput) -> bool:
    """Whether it keeps or halves its width, with up to two taps each way."""
    is_aligned = tables.is_unchanged(read.x) or tables.halving(read.x) is not None
    return is_aligned and tables.table(read.y).weights.shape[1] <= 2


def suits_rows(read: PassInput, source: Surface) -> bool:
    """Whether `filter_row` can read this input."""
    return is_regular(read) and all(map(source.is_compact, read.components))


def row_fills(tile: Code, read: PassInput, source: Surface) -> dict[int, Fill]:
    fills: dict[int, Fill] = {}
    shares = tables.halving(read.x)
    for component in read.components:
        picture = moved(source.layout.components[component], read.left)
        fills[component] = partial(
            tile.add,
            filtering.filter_row(source.format.sample, picture.pixel_stride // source.size, 1 if shares is None else 2),
            picture,
            length=(read.x.size - 1) * picture.pixel_stride + source.size,
            shares=0 if shares is None else shares,
            **_downwards(read, picture, source.format, source.rings[component], tables.table(read.y)),
        )
    return fills


def strip_fills(
    strip: Code, add: AddAcross, read: PassInput, source: Surface, mix: Mix | None, columns: int
) -> tuple[dict[int, Fill], int]:
    """Also returns where in scratch the transposed strip ends, given that it starts at `columns`."""
    taps = tables.table(read.x).weights.shape[1]
    # Gathering is slow, but pays where single taps skip most columns.
    is_picked = taps == 1 and abs(read.x.ratio) > 3
    # Loads are the limit. A tap of four outputs takes eight, or five if they share a window.
    is_shared = not source.may_hold_nan and taps <= filtering.LONG and 5 * tables.span(read.x, 4) < 8 * taps
    weights, offsets = tables.in_quads(read.x, is_shared, is_picked)
    across = partial(add, is_shared, taps > filtering.LONG, weights=weights, offsets=offsets, taps=weights.shape[1])
    width = read.x.outputs if is_picked else read.x.size
    starts: dict[int, int] = {}
    for plane, fold in _planes(read, source):
        _add_filter_down(strip, read, plane, fold, source, is_picked, columns)
        for component in plane.members:
            starts[component] = columns
            columns += width * VECTOR_BYTES
        columns += VECTOR_BYTES
    strips = [starts[component] for component in read.components]
    if mix:
        add_mix(strip, mix, strips, width)
    slots = range(len(mix.gains)) if mix else read.components
    return {slot: partial(across, columns=start) for slot, start in zip(slots, strips)}, columns


def _planes(read: PassInput, source: Surface) -> Iterator[tuple[Plane, Fold | None]]:
    """The planes that hold an input, with the components themselves as their members."""
    stored = [component for component in read.components if not source.is_folded(component)]
    for plane in source.planes(stored):
        yield plane._replace(members=tuple(stored[member] for member in plane.members)), None
    yield from ((fold.plane, fold) for fold in source.folds if set(fold.plane.members) & set(read.components))


def _add_filter_down(
    strip: Code, read: PassInput, plane: Plane, fold: Fold | None, source: Surface, is_picked: bool, columns: int
) -> None:
    picture = moved(plane.samples, read.left)
    width = read.x.size
    down = down_table(read, source)
    pixel_format, ring = (fold.format, NO_RING) if fold else (source.format, source.rings[plane.members[0]])
    if fold and fold.alpha_plane:
        strip.add(locate(), moved(fold.alpha_plane, read.left), pitch=0, index=0)
    size = SAMPLE_BYTES[pixel_format.sample]
    step = picture.pixel_stride // size
    positions: np.ndarray | int = 0
    if is_gathered := is_picked or abs(step) > 4 or abs(step) * (width - 1) < LANES - 1:
        starts = tuple(channel * size for channel in plane.channels)
        positions, places = tables.gathered(read.x, is_picked, picture.pixel_stride, starts)
    else:
        places = tables.side_by_side(width, step, plane.channels)
        picture = moved(picture, width - 1 if step < 0 else 0)  # A mirrored view is read from its lowest address.
    rows = down.weights.ndim - 1
    is_long = down.weights.shape[1] > filtering.LONG
    block = LANES if is_gathered else _block(len(places), rows)
    folding = (len(fold.levels), fold.alpha_channel) if fold else (0, None)
    strip.add(
        filtering.filter_down(pixel_format.sample, block, rows, is_gathered, is_long, *folding),
        picture,
        height=read.y.outputs, samples=len(places), positions=positions, columns=columns, places=places,
        next_strip=round(LANES * read.y.ratio) * picture.pitch, levels=fold.levels if fold else 0,
        **_downwards(read, picture, pixel_format, ring, down),
    )  # fmt: skip


def _block(samples: int, rows: int) -> int:
    """How many columns to filter down at once: as many as the registers hold, unless the last block wastes too much."""
    widest = LANES * (4 if rows == 1 or has_wide_registers() else 2)
    if samples < 2 * LANES:
        return LANES
    return widest if samples >= widest and -samples % widest < max(2 * LANES, samples // 8) else 2 * LANES


def _downwards(
    read: PassInput, picture: Samples, pixel_format: PixelFormat, ring: int, down: Table
) -> dict[str, int | np.ndarray]:
    """The settings that say which rows an output row is made from."""
    return {
        "pitch": picture.pitch,
        "top": read.top,
        "ring": ring,
        "mask": pixel_format.storage_max,
        "weights": down.weights,
        "offsets": down.offsets,
        "taps": down.weights.shape[1],
    }
